"""S-MBRec (Gu et al., IJCAI 2022)."""

import math
from functools import partial
from typing import Annotated

import torch
import torch.nn.functional as F
from torch import Tensor

from pygmbr.data.graph import BehaviorGraph
from pygmbr.models.base import Losses
from pygmbr.models.search_space import LogUniform, Uniform
from pygmbr.models.triples import MatrixModel
from pygmbr.nn.adjacency import adjacency
from pygmbr.nn.conv import MeanProp
from pygmbr.nn.losses import compute_info_nce
from pygmbr.nn.parameters import WeightInit, create_block_identity_weight
from pygmbr.nn.tables import gather
from pygmbr.options import Between, Count, NonNegativeFloat
from pygmbr.sampling.edges import Triples


class SMBRec(MatrixModel):
    """One LightGCN per behavior on shared embeddings, with a star-style contrastive loss.

        X_b = Mean_L(R_b, E)
        z_u = (Σ_b softmax_b(w_b n_ub) X_b[u]) W + c
        z_i = [X_1[i] | ... | X_K[i]] W' + c'
        L   = BPR(<z_u, z_i>) + μ Σ_{b<K} NCE_τ(nrm X_K, nrm X_b) + λ RegRows(E)

    The contrastive loss is the sum of one term over a batch's users and one over its positives.

    Args:
        init: `identity` initializes `W` as `I` and `W'` as the mean, and `xavier` both at random.
        pmi_threshold: nodes whose pointwise mutual information on the target graph is above this
            are each other's positives. Without it, a node's only positive is itself.
        contrast_nodes: the maximum number of users, and of items, contrasted per step.
    """

    name = "smbrec"
    trainer_defaults = {
        "lr": 5e-2,
        "schedule": "linear",
        "steps_per_epoch": 16,
        "max_epochs": 12,
        "patience": 12,
        "validate_every": 4,
    }
    search_space = {
        "trainer.lr": LogUniform(3e-3, 0.1),
        "model.l2": LogUniform(1e-5, 3e-2),
        "model.layers": Uniform(1, 3),
        "model.mu": LogUniform(1e-3, 0.3),
        "model.temperature": LogUniform(0.1, 1.0),
    }

    negatives: Count = 4
    l2: NonNegativeFloat = 3e-3
    matrix_lr_scale: NonNegativeFloat = 3e-3
    layers: Count = 2
    init: WeightInit = "identity"
    mu: NonNegativeFloat = 3e-2
    temperature: Annotated[float, Between(0.001)] = 0.2
    pmi_threshold: float | None = None
    contrast_nodes: Count = 512

    def build(self, graph: BehaviorGraph) -> None:
        stages, dim = graph.stages(), self.dim
        self.add_table(graph)
        self.matrices = [adjacency(pairs) for pairs in stages]
        self.degree = torch.stack([pairs.user_degree for pairs in stages]).float()
        self.prop = MeanProp(self.layers)
        self.behavior_weight = torch.nn.Parameter(torch.ones(len(stages), 1))
        self.user_weight = create_block_identity_weight(dim, dim, init=self.init)
        self.item_weight = create_block_identity_weight(
            len(stages) * dim, dim, init=self.init, scale=1 / len(stages)
        )
        self.bias = torch.nn.Parameter(torch.zeros(2, dim))

    def embed(self, rows: Tensor) -> Tensor:
        return self._fuse_views(self._compute_views(), rows)

    def loss(self, batch: Triples) -> Losses:
        views = self._compute_views()
        terms = self.compute_ranking_loss(batch, partial(self._fuse_views, views))
        if len(views) > 1 and self.mu:
            terms["contrast"] = self.mu * self._compute_contrastive_loss(views, batch)
        return terms

    def _compute_views(self) -> list[Tensor]:
        return [self.prop(self.table, matrix) for matrix in self.matrices]

    def _fuse_views(self, views: list[Tensor], rows: Tensor) -> Tensor:
        sizes = self.get_split_sizes(rows)
        users, items = zip(*(x.index_select(0, rows).split(sizes) for x in views), strict=True)
        alpha = (self.behavior_weight * self.degree[:, rows[: sizes[0]]]).softmax(0)
        # Such weights are below float32 precision, and would produce slow subnormal numbers.
        alpha = F.threshold(alpha, 1e-12, 0)
        mixed = (alpha.unsqueeze(2) * torch.stack(users)).sum(0)
        return torch.cat(
            [
                mixed @ self.user_weight + self.bias[0],
                torch.cat(items, 1) @ self.item_weight + self.bias[1],
            ]
        )

    def _compute_contrastive_loss(self, views: list[Tensor], batch: Triples) -> Tensor:
        sides = [self._sample_nodes(nodes) for nodes in batch.nodes(self.num_users)[:2]]
        side_embeddings = zip(*(gather(view, *sides) for view in views), strict=True)
        opposite_counts = len(self.table) - self.num_users, self.num_users
        terms = []
        for nodes, embeddings, opposite_count in zip(
            sides, side_embeddings, opposite_counts, strict=True
        ):
            *auxiliary, target = map(F.normalize, embeddings)
            positive_mask = self._compute_positive_mask(nodes, opposite_count)
            terms += [
                compute_info_nce(target, view, self.temperature, positive_mask)
                for view in auxiliary
            ]
        return torch.stack(terms).sum()

    def _sample_nodes(self, nodes: Tensor) -> Tensor:
        nodes = nodes.unique()
        return nodes[torch.randperm(len(nodes), device=nodes.device)[: self.contrast_nodes]]

    def _compute_positive_mask(self, nodes: Tensor, opposite_count: int) -> Tensor | None:
        """Return the mask of positive pairs among `nodes`, or None for the diagonal alone.

        `opposite_count` is the number of nodes on the other side of the bipartite graph.
        """
        if self.pmi_threshold is None:
            return None
        rows = self.matrices[-1].select_rows(nodes)
        links = rows.with_values(torch.ones_like(rows.value)).csr.to_sparse_coo()
        cooccurrence = (links @ links.T).to_dense()
        degree = cooccurrence.diagonal()
        pmi = (cooccurrence / degree.outer(degree)).log() + math.log(opposite_count)
        return (pmi > self.pmi_threshold).fill_diagonal_(True)
