"""MEMBER (Kim et al., CIKM 2025)."""

from functools import partial
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from pygmbr.data.graph import BehaviorGraph
from pygmbr.models.base import Encoding, Losses, Model
from pygmbr.models.search_space import LogUniform, Uniform
from pygmbr.nn.adjacency import adjacency, biadjacency
from pygmbr.nn.conv import MeanProp, NormProp
from pygmbr.nn.losses import bpr, compute_info_nce, compute_sampled_scores
from pygmbr.nn.stages import require_auxiliary
from pygmbr.nn.tables import gather, needed, node_table
from pygmbr.ops.indexing import expand_rows
from pygmbr.ops.lookup import select_rows
from pygmbr.options import Between, Count, NonNegativeFloat, UnitInterval
from pygmbr.sampling.edges import Triples
from pygmbr.sampling.experts import ExpertSampler, ViewBatch

Temperature = Annotated[float, Between(1e-3)]
_EXPERTS = "visited", "unvisited"


class MEMBER(Model):
    """One expert for the items that a user has visited, and another for the rest.

        G, Y    = Prop(R_all, E_global), mean over b of X_b = Prop(R_b, E_local)
        s(u, i) = μ <G[u], G[i]> + (1 - μ) <Y[u], Y[i]>     with the pair's expert's embeddings

    An epoch has three passes. The first contrasts the visited expert's `Y` with its encoding of the
    visited purchases. The second contrasts the unvisited expert's `G` with its encoding of all
    other pairs, and has each of its `X_b` predict the earlier behaviors. The third ranks, by
    `-ln σ(s(u, i) - negative_weight s(u, j))`.

    Args:
        visited_global_layers: the depth of the visited expert's `G`. Other encoders use `layers`.
        form: `Prop` sums unit-length layers in the authors' `code`, and is a mean in the `paper`.
        visited_mix, unvisited_mix: `μ`.
        sample_size: the number of users, items or pairs per self-supervised term.
        l2: the weight of the norms of the visited expert's `G` and `Y`.
    """

    name = "member"
    trainer_defaults = {
        "lr": 1e-2,
        "schedule": "linear",
        "steps_per_epoch": 8,
        "max_epochs": 12,
        "patience": 10,
        "validate_every": 2,
    }
    search_space = {
        "trainer.lr": LogUniform(1e-3, 5e-2),
        "model.visited_mix": Uniform(0.1, 0.9),
        "model.unvisited_mix": Uniform(0.1, 0.9),
        "model.visited_contrast": LogUniform(1e-2, 1.0),
        "model.unvisited_contrast": LogUniform(1e-2, 1.0),
        "model.generative": LogUniform(1e-2, 1.0),
        "model.negative_weight": Uniform(1.0, 2.0),
    }

    dim: Count = 32
    layers: Count = 2
    visited_global_layers: Count = 4
    form: Literal["code", "paper"] = "code"
    init_std: NonNegativeFloat = 0.1
    visited_mix: UnitInterval = 0.5
    unvisited_mix: UnitInterval = 0.6
    visited_contrast: NonNegativeFloat = 0.1
    unvisited_contrast: NonNegativeFloat = 0.1
    visited_temperature: Temperature = 0.8
    unvisited_temperature: Temperature = 0.7
    generative: NonNegativeFloat = 0.1
    negative_weight: NonNegativeFloat = 1.0
    sample_size: Count = 1024
    l2: NonNegativeFloat = 5e-4

    def build(self, graph: BehaviorGraph) -> None:
        require_auxiliary(self.name, graph)
        self.sizes = [graph.num_users, graph.num_items]
        self.visits = graph.get_interactions(graph.auxiliary)
        self.unified = adjacency(graph.all_pairs())
        self.matrices = [adjacency(pairs) for pairs in graph.stages()]
        init = partial(torch.nn.init.normal_, std=self.init_std)
        self.global_tables, self.local_tables = (
            torch.nn.ParameterDict({name: node_table(graph, self.dim, init) for name in _EXPERTS})
            for _ in range(2)
        )
        self.prop, self.deep_prop = (
            NormProp([1 + 1 / layer for layer in range(1, depth + 1)])
            if self.form == "code"
            else MeanProp(depth)
            for depth in (self.layers, self.visited_global_layers)
        )

    def sampler(self, graph: BehaviorGraph) -> ExpertSampler:
        converted = graph.target_pairs() & self.visits
        views = adjacency(converted), adjacency(graph.all_pairs() - converted)
        return ExpertSampler(
            graph.stages(), dict(zip(_EXPERTS, views, strict=True)), self.sample_size
        )

    def loss(self, batch: ViewBatch | Triples) -> Losses:
        if isinstance(batch, Triples):
            return self._compute_ranking_loss(batch)
        contrast = self._compute_contrastive_loss(batch)
        if batch.expert == "visited":
            return {"visited_contrast": self.visited_contrast * contrast}
        return {
            "unvisited_contrast": self.unvisited_contrast * contrast,
            "generative": self.generative * self._compute_generative_loss(batch),
        }

    def encode(self) -> Encoding:
        embeddings = {}
        for expert in _EXPERTS:
            (g_users, g_items), (y_users, y_items) = (
                x.split(self.sizes)
                for x in (self._encode_global(expert), self._encode_local(expert))
            )
            mix = self._get_mix(expert)
            users = torch.cat([mix * g_users, (1 - mix) * y_users], 1)
            embeddings[expert] = users, torch.cat([g_items, y_items], 1)
        visits = biadjacency(self.visits).index
        return {
            "user": embeddings["unvisited"][0],
            "item": embeddings["unvisited"][1],
            "visit_rowptr": visits.rowptr,
            "visit_item": visits.col,
            "visit_score": visits.sddmm(*embeddings["visited"]),
        }

    def score(self, encoding: Encoding, users: Tensor) -> Tensor:
        scores = super().score(encoding, users)
        row, visit_index = expand_rows(encoding["visit_rowptr"], users)
        scores[row, encoding["visit_item"][visit_index]] = encoding["visit_score"][visit_index]
        return scores

    def _encode_global(self, expert: str, rows: Tensor | None = None) -> Tensor:
        """Return `G`, restricted to `rows` if given."""
        prop = self.deep_prop if expert == "visited" else self.prop
        return prop(self.global_tables[expert], self.unified, rows)

    def _encode_local(self, expert: str, rows: Tensor | None = None) -> Tensor:
        """Return `Y`, restricted to `rows` if given."""
        first, *others = (self.prop(self.local_tables[expert], m, rows) for m in self.matrices)
        return sum(others, first) / len(self.matrices)

    def _get_mix(self, expert: str) -> float:
        return self.visited_mix if expert == "visited" else self.unvisited_mix

    def _compute_ranking_loss(self, batch: Triples) -> Losses:
        triple = batch.nodes(self.sizes[0])
        rows, row_index = needed(sum(self.sizes), *triple)
        indices = [row_index[nodes] for nodes in triple]
        # The penalty reads every row of the visited expert.
        regularized = self._encode_global("visited"), self._encode_local("visited")
        encoded = {
            "visited": [select_rows(x, rows) for x in regularized],
            "unvisited": [
                self._encode_global("unvisited", rows),
                self._encode_local("unvisited", rows),
            ],
        }
        scores = []
        for expert, parts in encoded.items():
            g, y = (torch.cat(compute_sampled_scores(x, *indices), 1) for x in parts)
            scores.append(y.lerp(g, self._get_mix(expert)))
        items = torch.cat([batch.positive.unsqueeze(1), batch.negatives], 1)
        visited = self.visits.contains(batch.user.unsqueeze(1), items)
        positive, negative = torch.where(visited, scores[0], scores[1]).unbind(1)
        norms = [part.norm() / len(part) for x in regularized for part in x.split(self.sizes)]
        return {
            "bpr": bpr(positive, self.negative_weight * negative).mean(),
            "l2": self.l2 * torch.stack(norms).sum(),
        }

    def _compute_contrastive_loss(self, batch: ViewBatch) -> Tensor:
        expert, rows = batch.expert, torch.cat([batch.users, batch.items + self.sizes[0]])
        if expert == "visited":
            full_view, embedding = self._encode_local(expert, rows), self.local_tables[expert]
            temperature = self.visited_temperature
        else:
            full_view, embedding = self._encode_global(expert, rows), self.global_tables[expert]
            temperature = self.unvisited_temperature
        views = full_view, self.prop(embedding, batch.matrix, rows)
        first, second = (F.normalize(x).split([len(batch.users), len(batch.items)]) for x in views)
        user_loss, item_loss = (
            compute_info_nce(*side, temperature) for side in zip(first, second, strict=True)
        )
        return (user_loss + item_loss) / 2

    def _compute_generative_loss(self, batch: ViewBatch) -> Tensor:
        embedding, terms = self.local_tables["unvisited"], []
        for stage, matrix in enumerate(self.matrices):
            earlier = [links for index, links in batch.link_batches.items() if index < stage]
            nodes = self.prop(embedding, matrix) if earlier else embedding
            for user, item, label in earlier:
                users, items = gather(nodes, user, item + self.sizes[0])
                terms.append(F.binary_cross_entropy_with_logits((users * items).sum(1), label))
        return torch.stack(terms).mean() if terms else embedding.new_zeros(())
