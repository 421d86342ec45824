"""Dense reference implementations of the models' shared notation, independent of the package."""

import torch
import torch.nn.functional as F


def get_interactions(graph, *behaviors):
    """Return `R`, the binary users × items matrix of the union of `behaviors`."""
    matrix = torch.zeros(graph.num_users, graph.num_items)
    for behavior in behaviors:
        user, item = graph["user", behavior, "item"].edge_index
        matrix[user, item] = 1
    return matrix


def get_stages(graph):
    """Return `R_1 .. R_K`, where `R_K` is the union of the targets."""
    target = graph.task.target
    auxiliary = [get_interactions(graph, name) for name in graph.behaviors if name not in target]
    return [*auxiliary, get_interactions(graph, *target)]


def build_adjacency(r):
    """Return `A(R) = [[0, R], [Rᵀ, 0]]`."""
    users, items = r.shape
    top = torch.cat([r.new_zeros(users, users), r], 1)
    return torch.cat([top, torch.cat([r.T, r.new_zeros(items, items)], 1)])


def build_symmetric_adjacency(r):
    """Return `S(R) = D^-1/2 A D^-1/2`."""
    a = build_adjacency(r)
    scale = a.sum(1).clamp(min=1) ** -0.5
    return scale[:, None] * a * scale


def build_mean_adjacency(r):
    """Return `T(R) = D^-1 A`."""
    a = build_adjacency(r)
    return a / a.sum(1, keepdim=True).clamp(min=1)


def propagate_mean(r, x, layers):
    s = build_symmetric_adjacency(r)
    return sum(torch.linalg.matrix_power(s, n) @ x for n in range(layers + 1)) / (layers + 1)


def propagate_normalized(r, x, weights):
    s, total = build_symmetric_adjacency(r), x
    for weight in weights:
        x = F.normalize(s @ x, dim=1)
        total = total + weight * x
    return total


def split_embeddings(graph, embeddings):
    """Return the user rows and the item rows."""
    return embeddings[: graph.num_users], embeddings[graph.num_users :]


def compute_scores(graph, embeddings):
    users, items = split_embeddings(graph, embeddings)
    return users @ items.T


def compute_bpr_terms(scores, triples):
    u, i, j = triples.user[:, None], triples.positive[:, None], triples.negatives
    return -F.logsigmoid(scores[u, i] - scores[u, j])


def compute_row_penalty(graph, embeddings, triples):
    """Return `RegRows`: half the squared norms of the batch's rows, per example."""
    p, q = split_embeddings(graph, embeddings**2)
    total = p[triples.user].sum() + q[triples.positive].sum() + q[triples.negatives].sum()
    return total / (2 * len(triples.user))


def compute_norm_penalty(graph, embeddings):
    """Return `(‖P‖ + ‖Q‖) / items`."""
    return sum(x.sum().sqrt() for x in split_embeddings(graph, embeddings**2)) / graph.num_items


def compute_triple_losses(graph, scores, embeddings, triples):
    """Return `BPR(scores)` and `0.1 RegRows(embeddings)`."""
    return {
        "bpr": compute_bpr_terms(scores, triples).mean(),
        "l2": 0.1 * compute_row_penalty(graph, embeddings, triples),
    }


def build_model(model, graph, seed=0):
    """Return the built model, with perturbed parameters and in eval mode, and one batch."""
    torch.manual_seed(seed)
    model.build(graph)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.add_(0.1 * torch.randn_like(parameter))
    batch = next(model.sampler(graph).iter_epoch(16, torch.Generator().manual_seed(seed)))
    return model.eval(), batch


def assert_matches_reference(model, batch, scores, losses, tolerance=1e-4):
    """Assert that the model's scores, loss terms and gradients equal the reference's."""

    def assert_close(actual, expected):
        torch.testing.assert_close(actual, expected, rtol=10 * tolerance, atol=tolerance)

    with torch.no_grad():
        assert_close(model.score(model.encode(), torch.arange(len(scores))), scores)
    actual_losses = model.loss(batch)
    assert_close(actual_losses, losses)
    parameters = [p for p in model.parameters() if p.requires_grad]
    gradients = (
        torch.autograd.grad(sum(terms.values()), parameters, materialize_grads=True)
        for terms in (actual_losses, losses)
    )
    assert_close(*gradients)
