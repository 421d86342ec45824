"""Funnel's components against dense and brute-force references."""

from dataclasses import replace
from itertools import combinations, islice

import numpy as np
import pytest
import scipy.sparse as sp
import torch
import torch.nn.functional as F

from pygmbr.data.graph import build_graph
from pygmbr.data.histories import UserHistories
from pygmbr.data.task import Task
from pygmbr.models.funnel import Funnel, candidates, item_graphs, masking
from pygmbr.models.funnel.item_index import ItemIndex
from pygmbr.models.funnel.pairs import EventArrays, aggregate_pairs
from pygmbr.models.funnel.reranker import ListwiseReranker, compute_similarity_kernels
from pygmbr.models.funnel.retrieval import build_pool, create_channel_weights, fit_channel_weights
from pygmbr.models.funnel.spectral import compute_singular_vectors
from pygmbr.models.funnel.statistics import estimate_reference_time
from pygmbr.models.funnel.training_lists import iter_round_indexes
from pygmbr.testing.contract import build_first_variant
from tests import dense
from tests.helpers import FUNNEL, create_events, create_small_graph, generate_rows

MINUTE = 60 * 10**6
HOUR = 60 * MINUTE
DAY = 24 * HOUR


def to_dense(item_graph):
    return torch.from_numpy(item_graph.to_scipy().toarray())[:-1, :-1]


def get_sparse_interactions(graph, *behaviors):
    return sp.csr_array(dense.get_interactions(graph, *behaviors).numpy())


def compute_dense_cosines(receiving, sending, shrinkage=0):
    damping = receiving.sum(1).maximum(sending.sum(1)).clamp(min=1)[:, None] ** -0.25
    left, right = (r * damping for r in (receiving, sending))
    left, right = (
        x / (x.square().sum(0) + shrinkage).sqrt().clamp(min=1e-9) for x in (left, right)
    )
    return (left.T @ right).fill_diagonal_(0)


def encode_users(graph, **options):
    """Return an untrained model's (generator, item index, features of every user)."""
    model = build_first_variant(Funnel(**options), graph)
    generator, index = model.candidate_generator, ItemIndex.from_encoding(model.encode())
    return generator, index, generator.encode_histories(index, model.histories)


def list_events(histories):
    users = histories.user[histories.row]
    times = users * 0 if histories.time is None else histories.time
    return torch.stack([users, histories.item, histories.behavior, times], 1).tolist()


def create_masking_rounds(events, task):
    return masking.iter_masking_rounds(UserHistories.from_events(events), events, task, 100, seed=0)


def generate_timed_events():
    events = create_events(generate_rows(count=400))
    return replace(events, time=np.random.default_rng(0).permutation(len(events)) * 7 * MINUTE)


@pytest.mark.parametrize("k", [3, 20, 100])
@pytest.mark.parametrize(("receiving", "shrinkage"), [("view", 0), ("buy", 0), ("buy", 10)])
def test_neighbors_match_dense_top_k_cosines(receiving, shrinkage, k, monkeypatch):
    monkeypatch.setattr(item_graphs, "_BLOCK_ENTRIES", 100)
    graph = create_small_graph(users=30, items=40, count=300)
    pairs = get_sparse_interactions(graph, receiving), get_sparse_interactions(graph, "view")
    actual = to_dense(item_graphs.compute_cosine_neighbors(*pairs, k, shrinkage))
    expected = compute_dense_cosines(
        dense.get_interactions(graph, receiving), dense.get_interactions(graph, "view"), shrinkage
    )
    torch.testing.assert_close(actual[actual > 0], expected[actual > 0])
    torch.testing.assert_close(actual.sum(1), expected.topk(min(k, graph.num_items)).values.sum(1))


def test_cosines_are_rounded_as_in_format_1():
    """Rounding decides between tied neighbors, and so the lists of a model saved in format 1."""
    graph = create_small_graph(users=60, items=40, count=600)
    pairs, binary = graph.all_pairs(), get_sparse_interactions(graph, *FUNNEL)
    weight = (pairs.user_degree**-0.25)[pairs.user]
    weight *= torch.zeros(40).index_add_(0, pairs.item, weight.square()).rsqrt()[pairs.item]
    normalized = sp.csr_array((weight.numpy(), binary.indices, binary.indptr))
    expected = torch.from_numpy((normalized.T.tocsr() @ normalized).toarray()).fill_diagonal_(0)
    assert to_dense(item_graphs.compute_cosine_neighbors(binary, binary, 40)).equal(expected)


@pytest.mark.parametrize("block_entries", [100, 1 << 22])
def test_transitions_match_brute_force(block_entries, monkeypatch):
    monkeypatch.setattr(item_graphs, "_BLOCK_ENTRIES", block_entries)
    graph = build_graph(generate_timed_events(), Task(("buy",), ("buy",), {}, "time"))
    pairs, item_count = encode_users(graph)[2].pairs, graph.num_items
    expected = torch.zeros(item_count, item_count)
    for user in range(graph.num_users):
        items = pairs.item[pairs.row == user][pairs.time[pairs.row == user].argsort()]
        for (first, earlier), (second, later) in combinations(enumerate(items), 2):
            if (lag := second - first) <= 5:
                expected[later, earlier] += 1 / lag
                expected[earlier, later] += 0.5 / lag
    scale = graph.all_pairs().item_degree.rsqrt()
    actual = to_dense(item_graphs.compute_transition_neighbors(pairs, item_count, item_count))
    torch.testing.assert_close(actual, scale[:, None] * expected * scale)


def test_singular_vectors_match_dense_svd():
    graph = create_small_graph(users=30, items=18, count=200)
    r = dense.get_interactions(graph, *FUNNEL)
    r = r[r.sum(1) > 1]
    leading = torch.linalg.svd(r / ((r.sum(1, keepdim=True) + 3) * (r.sum(0) + 3)).sqrt()).Vh[:4].T
    vectors = compute_singular_vectors(get_sparse_interactions(graph, *FUNNEL), 4, "torch")
    torch.testing.assert_close(vectors @ vectors.T, leading @ leading.T, atol=1e-3, rtol=0)


def test_history_is_truncated_to_latest_pairs():
    rows = [("u", item, "view", time) for time, item in enumerate("abcde")] + [("u", "a", "buy", 9)]
    graph = build_graph(create_events(rows), Task(("buy",), ("buy",), {}, "time"))
    pairs = encode_users(graph, history=3)[2].pairs
    items = pairs.item[pairs.recency_rank.argsort()]
    assert graph.events.items.ids.take(items).to_pylist() == ["a", "e", "d"]


def test_recency_features_match_brute_force():
    """Times are rounded to days, so that many pairs of a user are tied."""
    events = create_events(generate_rows(count=400))
    events = replace(events, time=np.random.default_rng(0).integers(6, size=len(events)) * DAY)
    graph = build_graph(events, Task(("buy",), ("buy",), {}, "time"))
    history = encode_users(graph)[2]
    events, pairs = graph.events, history.pairs
    for index, (user, item) in enumerate(zip(pairs.row, pairs.item, strict=True)):
        user_times = pairs.time[pairs.row == user]
        times = events.time[(events.user == user) & (events.item == item)]
        later_count, tied_count = (
            (user_times > times.max()).sum(),
            (user_times == times.max()).sum(),
        )
        assert later_count <= pairs.recency_rank[index] < later_count + tied_count
        latest = events.time[events.user == user].max()
        ages = np.array([events.time.max() - times.max(), latest - times.max()]) / MINUTE
        expected = [*ages, later_count + (tied_count - 1) / 2, (latest - times.min()) / MINUTE]
        offset = 2 * len(FUNNEL)
        actual = history.pair_features[index, offset : offset + 4]
        np.testing.assert_allclose(actual, np.log1p(expected), rtol=1e-5)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("user_count", "span", "resolution"),
    [(2000, 9 * DAY, 1), (100, 60 * DAY, DAY), (40, 3650 * DAY, 1), (300, 700 * DAY, 30 * DAY)],
    ids=["dense", "dates", "sparse", "months"],
)
def test_reference_time_is_maximum_without_outliers(user_count, span, resolution, seed):
    times = np.random.default_rng(seed).integers(span, size=user_count) // resolution * resolution
    assert estimate_reference_time(times) == times.max()


@pytest.mark.parametrize(
    ("extra_days", "expected_day"),
    [
        ([4400], 0),
        ([30], 0),
        ([4400] * 5, 0),
        ([400, 4400, 30_000], 0),
        ([3], 3),
        ([3, 4400], 3),
        ([20] * 10, 20),
        ([-20_000], 0),
    ],
    ids=str,
)
def test_reference_time_ignores_unsupported_future_times(extra_days, expected_day):
    times = np.concatenate([-HOUR * np.arange(200), DAY * np.array(extra_days)])
    assert estimate_reference_time(times) == expected_day * DAY


@pytest.mark.parametrize("times", [[5], [5, 900 * DAY]])
def test_reference_time_is_maximum_without_majority(times):
    assert estimate_reference_time(np.array(times)) == times[-1]


@pytest.mark.parametrize("popular_count", [5, 1000])
def test_pool_matches_dense_propagation(popular_count):
    graph = create_small_graph(users=20, items=40, count=160)
    options = {"neighbors": 100, "use_times": False, "similar_by": "all"}
    generator, index, history = encode_users(graph, popular_items=popular_count, **options)
    pool = build_pool(index, history, generator.config)
    stages = [dense.get_interactions(graph, behavior) for behavior in FUNNEL]
    all_pairs, depth = sum(stages).sign(), torch.stack([r * (n + 1) for n, r in enumerate(stages)])
    expected = depth.amax(0) / 3 @ compute_dense_cosines(all_pairs, all_pairs)
    pool_items, cosine_sums = torch.from_numpy(pool.items), torch.from_numpy(pool.graph_sums[:, 0])
    actual = torch.zeros_like(expected).scatter_add_(1, pool_items.clamp(min=0), cosine_sums)
    torch.testing.assert_close(actual, expected)
    for user, items in enumerate(pool_items):
        assert len(items[items >= 0].unique()) == (items >= 0).sum()
        assert (
            pool.is_eligible[user] == ((items >= 0) & (all_pairs[user, items] == 0)).numpy()
        ).all()
    channels = pool.stack_channels()
    weights = np.random.default_rng(0).random(channels.shape[1], np.float32)
    np.testing.assert_allclose(pool.compute_scores(weights), weights @ channels, atol=1e-5)


def test_channel_weights_recover_generating_mixture():
    generator = torch.Generator().manual_seed(0)
    channels, expected = torch.rand(3, 50, generator=generator) ** 8, torch.tensor([1.5, 0.1, 0.4])
    labels = torch.multinomial(expected @ channels, 20_000, True, generator=generator)
    at_label = channels.T[labels]
    label_channels = torch.stack([at_label, channels.sum(1).expand_as(at_label)], 1)
    actual = fit_channel_weights(np.ones(3, np.float32), label_channels.numpy())
    np.testing.assert_allclose(actual, expected.numpy(), atol=0.05, rtol=0)


@pytest.mark.parametrize("slot_count", [4, 8192])
def test_candidate_features_match_dense_reference(slot_count, monkeypatch):
    monkeypatch.setattr(candidates, "_SLOT_COUNT", slot_count)
    graph = create_small_graph(users=20, items=40, count=160)
    options = {"neighbors": 100, "use_times": False, "similar_by": "all"}
    generator, index, history = encode_users(graph, candidates=6, **options)
    weights = create_channel_weights(index, generator.config)
    lists, *_ = generator.retrieve_candidates(index, history, weights)
    lists = lists.take_lists(lists.row % 3 > 0)
    batch = generator.compute_features(index, history, lists)

    all_pairs, cart, buy = (dense.get_interactions(graph, *b) for b in (FUNNEL, ["cart"], ["buy"]))
    cosines = [compute_dense_cosines(all_pairs, all_pairs)]
    cosines += [compute_dense_cosines(buy, r) for r in (cart.maximum(buy), all_pairs)]
    cosines.append(compute_dense_cosines(buy, buy, shrinkage=10))
    propagated = torch.stack([r @ c.T for c in cosines for r in (all_pairs, cart, buy)], 2)
    pair_offset = lists.retrieval_features.shape[2]
    offset = pair_offset + history.pair_features.shape[1]
    for row, user in enumerate(lists.row):
        is_valid = batch.is_valid[row]
        items, features = (
            torch.from_numpy(lists.items)[row, is_valid],
            batch.features[row, is_valid],
        )
        assert len(set(items.tolist())) == len(items) == all_pairs[user].sum() + 6
        assert batch.is_rankable[row, is_valid].equal(buy[user, items] == 0)
        assert features[:, pair_offset + 1].equal(cart[user, items])
        expected = (propagated[user, items] + 0.01).log()
        torch.testing.assert_close(features[:, offset : offset + expected.shape[1]], expected)


def test_reranker_matches_dense_reference_with_padding():
    torch.manual_seed(0)
    reranker, inputs, embeddings = (
        ListwiseReranker(5, 8, 2),
        torch.randn(9, 5),
        F.normalize(torch.rand(9, 4) - 0.3),
    )
    padded = reranker(
        inputs[None], compute_similarity_kernels(embeddings[None]), torch.arange(9)[None] < 6
    )[0, :6]

    cosine = (embeddings[:6] @ embeddings[:6].T).clamp(min=0.02) * (1 - torch.eye(6))
    x = F.relu(reranker.second(F.relu(reranker.first(inputs[:6]))))
    for send, receive in zip(reranker.send, reranker.receive, strict=True):
        kernels = torch.ones(6, 6), cosine**2, cosine**4, cosine**12
        aggregated = [(kernel @ send(x).exp() + 0.01).log() for kernel in kernels]
        x = x + F.relu(receive(torch.cat([x, send(x), *aggregated], 1)))
    torch.testing.assert_close(padded, reranker.last(x)[:, 0])


@pytest.mark.parametrize(
    ("rule", "scope", "has_times"),
    [
        ("given", "target", False),
        ("given", "all", False),
        ("ratio", "target", False),
        ("ratio", "target", True),
        ("leave_one_out", "target", True),
        ("time", "target", True),
    ],
)
def test_masking_follows_split_rule(rule, scope, has_times):
    events = generate_timed_events()
    events = events if has_times else replace(events, time=None)
    graph = build_graph(events, Task(("buy",), ("buy",), {}, rule, scope))
    all_events, label_sets = list_events(UserHistories.from_events(events)), set()
    buy = FUNNEL.index("buy")
    for masking_round in islice(create_masking_rounds(events, graph.task), 6):
        labels, visible = masking_round.labels, list_events(masking_round.visible)
        assert len(labels) == len(labels & graph.target_pairs()) > 0
        label_pairs = set(zip(labels.user.tolist(), labels.item.tolist(), strict=True))
        queries = masking_round.get_queries(torch.arange(len(masking_round.users)))
        for user, item, behavior, _ in visible + list_events(queries):
            assert (user, item) not in label_pairs or (behavior != buy and scope == "target")
        has_same_views = [e for e in visible if e[2] == 0] == [e for e in all_events if e[2] == 0]
        assert has_same_views == masking.is_auxiliary_preserved(graph)
        for user, item, behavior, time in all_events:
            if (user, item) in label_pairs and behavior == buy:
                assert all(e[3] <= time for e in visible if e[0] == user or rule == "time")
        label_sets.add(frozenset(label_pairs))
    assert len(label_sets) > 3


def test_queries_end_at_cutoff_or_before_first_label():
    events = generate_timed_events()
    histories, live_count = UserHistories.from_events(events), 0
    for masking_round in create_masking_rounds(events, Task(("buy",), ("buy",), {}, "time")):
        is_label = masking_round.labels.contains(histories.row, histories.item)
        is_label &= histories.behavior == FUNNEL.index("buy")
        for user in masking_round.users.unique():
            lengths = masking_round.lengths[masking_round.users == user]
            first_label_index = is_label[histories.row == user].nonzero()[0]
            assert masking_round.visible.lengths[user] in (0, lengths.min())
            assert lengths.max() <= first_label_index and len(lengths.unique()) == len(lengths)
            live_count += len(lengths) - 1
    assert live_count > 10


def test_round_item_side_is_independent_of_masked_events():
    graph = build_graph(generate_timed_events(), Task(("buy",), ("buy",), {}, "time"))
    generator, whole, _ = encode_users(graph)
    rounds = create_masking_rounds(graph.events, graph.task)
    round_count = 0
    for masking_round, index in iter_round_indexes(rounds, whole.spectral, None, generator.config):
        table, _ = aggregate_pairs(
            EventArrays.from_histories(masking_round.visible), generator.config
        )
        visits = torch.zeros(graph.num_users, graph.num_items)
        visits[table.row, table.item] = 1
        # A shared similarity graph must come from an earlier cut-off, never from a later one.
        is_edge = to_dense(index.graphs.get_first_graph(graph.num_items)) > 0
        assert is_edge.any() and (visits.T @ visits)[is_edge].all()
        assert index.statistics.reference_time == int(masking_round.visible.time.max())
        assert index.statistics.popular_items.tolist() == sorted(set(table.item))
        round_count += 1
    assert round_count > 5
