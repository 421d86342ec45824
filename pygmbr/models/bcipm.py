"""BCIPM (Yan et al., SIGIR 2024)."""

import math
from functools import partial
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from pygmbr.data.graph import BehaviorGraph
from pygmbr.errors import PygmbrError
from pygmbr.models.base import Encoding, Losses, Model
from pygmbr.models.search_space import LogUniform
from pygmbr.nn.adjacency import adjacency, biadjacency
from pygmbr.nn.bipn import BIPN
from pygmbr.nn.conv import MeanProp, NormProp
from pygmbr.nn.losses import compute_user_item_norms
from pygmbr.nn.parameters import create_parameter_groups
from pygmbr.nn.tables import gather, needed, node_table
from pygmbr.ops.lookup import select_rows
from pygmbr.options import Count, NonNegativeFloat, UnitInterval
from pygmbr.sampling.behaviors import BehaviorBatch, BehaviorSampler


class BCIPM(Model):
    """Behavior-contextualized item preference modeling.

        G      = Prop(R_all, E)                                 pre-training
        a_u    = Σ_{i ∈ N_K(u)} p(u, i, K)                      `BIPN` along the target edges
        H      = G + Prop(R_K, G)                               enhancement
        s(u,i) = (1 - λ_u) <a_u, G[i]> + λ_u <H[u], H[i]>       λ_u = 1 / |N_K(u)|
        L      = β BCE(<p(u, i, b), G[i]>) + (1 - β) BPR(s) + γ Reg

    Args:
        form: `code` follows the authors' code, which produced the paper's figures, and `paper` the
            printed equations. They differ in `Prop`, the biases, `Reg` and the losses' reduction.
        pretrain: on the `unified` graph, on each behavior `separate`ly and summed, or `none`.
        auxiliary: the stages that see auxiliary behaviors: `both`, `pretraining` alone, or `none`.
        fixed_lambda: a constant λ for all users.
        leave_out_positive: exclude a training triple's positive from `a_u`, since a held-out item
            is not part of it either.
        triple_run: `BehaviorSampler`'s `run_length`. `auto` is the mean length of a target history.
        uniform_users: see `BehaviorSampler`.
        network_lr_scale: BIPN's learning rate, as a multiple of the embeddings'. `auto` is
            `2 / √n` for a mean target history of `n` items.
        init_embedding_scale: the gain of the Xavier initialization of `E`.
        init_scale, init_identity: see `BIPN`. With Xavier's gain of 1, the initial `a_u` of a long
            history is large and random, and training does not recover.
    """

    name = "bcipm"
    trainer_defaults = {
        "lr": 2.5e-3,
        "schedule": "linear",
        "steps_per_epoch": 140,
        "max_epochs": 4,
        "patience": 5,
    }
    search_space = {
        "trainer.lr": LogUniform(1e-4, 2e-2),
        "model.beta": LogUniform(1e-2, 0.9),
        "model.gamma": LogUniform(1e-5, 100),  # The paper's grid ends at 1e-2.
        "model.leave_out_positive": [True, False],
        "model.init_identity": LogUniform(2e-2, 0.3),
    }

    dim: Count = 64
    layers: Count = 2
    beta: UnitInterval = 0.03
    gamma: NonNegativeFloat = 1e-4
    negatives: Count = 1
    form: Literal["code", "paper"] = "code"
    pretrain: Literal["unified", "separate", "none"] = "unified"
    enhance: bool = True
    bipn: bool = True
    pre_filter: bool = True
    post_filter: bool = True
    auxiliary: Literal["both", "pretraining", "none"] = "both"
    fixed_lambda: UnitInterval | None = None
    leave_out_positive: bool = True
    triple_run: Count | Literal["auto"] = "auto"
    uniform_users: bool = False
    network_lr_scale: NonNegativeFloat | Literal["auto"] = "auto"
    init_embedding_scale: NonNegativeFloat = 1.0
    init_scale: NonNegativeFloat = 0.02
    init_identity: NonNegativeFloat = 0.1

    def list_variants(self, graph: BehaviorGraph) -> list[dict[str, Any]]:
        return [{"network_lr_scale": self._resolve_network_lr_scale(graph)}]

    def build(self, graph: BehaviorGraph) -> None:
        if not (self.bipn or self.enhance):
            raise PygmbrError("model.bipn and model.enhance cannot both be false.")
        self.lr_scale = self._resolve_network_lr_scale(graph)
        self.num_users, self.num_items = graph.num_users, graph.num_items
        self.stage_count = len(graph.auxiliary) + 1 if self.auxiliary == "both" else 1
        target = graph.target_pairs()
        if self.pretrain == "none":
            pretraining_pairs = []
        elif self.auxiliary == "none":
            pretraining_pairs = [target]
        else:
            pretraining_pairs = (
                [graph.all_pairs()] if self.pretrain == "unified" else graph.stages()
            )
        self.pretraining_matrices = [adjacency(pairs) for pairs in pretraining_pairs]
        self.target_matrix, self.history = adjacency(target), biadjacency(target)

        fixed_lambda = self.fixed_lambda if self.bipn and self.enhance else float(self.enhance)
        inverse_degree = 1 / target.user_degree.clamp(min=1).unsqueeze(1)
        self.lambdas = (
            inverse_degree
            if fixed_lambda is None
            else torch.full_like(inverse_degree, fixed_lambda)
        )

        is_paper_form = self.form == "paper"
        init = partial(torch.nn.init.xavier_uniform_, gain=self.init_embedding_scale)
        self.table = node_table(graph, self.dim, init)
        self.prop = (
            MeanProp(self.layers, [1 / (layer + 1) for layer in range(self.layers + 1)])
            if is_paper_form
            else NormProp([1 + 1 / layer for layer in range(1, self.layers + 1)])
        )
        if self.bipn:
            filters = self.pre_filter, self.post_filter
            gains = self.init_scale, self.init_identity
            self.network = BIPN(self.dim, self.stage_count, is_paper_form, *filters, *gains)

    def sampler(self, graph: BehaviorGraph) -> BehaviorSampler:
        stages = graph.stages()[-self.stage_count :]
        target = stages[-1]
        run = self.triple_run
        if run == "auto":
            run = round(len(target) / int(target.user_degree.count_nonzero()))
        excluded = target if self.auxiliary == "none" else graph.all_pairs()
        return BehaviorSampler(stages, excluded, self.negatives, run, self.uniform_users)

    def get_parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        return create_parameter_groups(self, [self.table], lr, self.lr_scale)

    def loss(self, batch: BehaviorBatch) -> Losses:
        nodes = self._compute_pretrained()
        lambdas = self.lambdas[batch.user]
        margin, terms = nodes.new_zeros(len(batch.user)), {}
        if self.bipn:
            cross_entropy, preference_margin = self._compute_preference_terms(nodes, batch)
            terms["bce"] = self.beta * self._reduce_loss(cross_entropy, batch.pairs.items.numel())
            margin = margin + (1 - lambdas.squeeze(1)) * preference_margin
        if self.enhance:
            triple = batch.user, batch.positive + self.num_users, batch.negative + self.num_users
            user, positive, negative = self._gather_enhanced(nodes, *triple)
            margin = margin + lambdas.squeeze(1) * (user * (positive - negative)).sum(1)
        terms["bpr"] = (1 - self.beta) * self._reduce_loss(F.softplus(-margin).sum(), len(margin))
        return terms | {"l2": self.gamma * self._compute_penalty()}

    def encode(self) -> Encoding:
        nodes, sizes = self._compute_pretrained(), [self.num_users, self.num_items]
        user_parts, item_parts = [], []
        if self.bipn:
            users, items = nodes.split(sizes)
            aggregated = self.network(users, self._get_target_stage(users), items, self.history)
            user_parts.append((1 - self.lambdas) * aggregated)
            item_parts.append(items)
        if self.enhance:
            users, items = self._compute_enhanced(nodes).split(sizes)
            user_parts.append(self.lambdas * users)
            item_parts.append(items)
        return {"user": torch.cat(user_parts, 1), "item": torch.cat(item_parts, 1)}

    def _resolve_network_lr_scale(self, graph: BehaviorGraph) -> float:
        if self.network_lr_scale != "auto":
            return self.network_lr_scale
        # `a_u` has one term per target item, so an update of BIPN moves the scores of a long
        # history further. Users are weighted by their interactions, as the triples are.
        weights, lengths = graph.all_pairs().user_degree, graph.target_pairs().user_degree
        mean_length = int((weights * lengths).sum()) / int(weights.sum())
        return round(2 / math.sqrt(max(mean_length, 1)), 3)

    def _compute_pretrained(self) -> Tensor:
        """Return `G`."""
        encoded = [self.prop(self.table, matrix) for matrix in self.pretraining_matrices]
        return sum(encoded[1:], encoded[0]) if encoded else self.table

    def _compute_enhanced(self, nodes: Tensor, rows: Tensor | None = None) -> Tensor:
        """Return `H`, or the given rows of it."""
        return select_rows(nodes, rows) + self.prop(nodes, self.target_matrix, rows)

    def _gather_enhanced(self, nodes: Tensor, *indices: Tensor) -> list[Tensor]:
        rows, inverse = needed(len(nodes), *indices)
        if len(rows) >= len(nodes) // 4:
            return gather(self._compute_enhanced(nodes), *indices)
        return gather(self._compute_enhanced(nodes, rows), *(inverse[index] for index in indices))

    def _compute_preference_terms(
        self, nodes: Tensor, batch: BehaviorBatch
    ) -> tuple[Tensor, Tensor]:
        """Return the labeled pairs' summed cross-entropy, and each triple's `<a_u, G[i] - G[j]>`.

        Each distinct item is projected once, and each distinct user's history summed once.
        """
        pairs, histories, network = batch.pairs, batch.histories, self.network
        rows, inverse = needed(self.num_items, pairs.items, histories.item)
        triple_items = batch.positive + self.num_users, batch.negative + self.num_users
        pair_users, users, items, positive, negative = gather(
            nodes, pairs.user, histories.users, rows + self.num_users, *triple_items
        )
        item_terms = network.project_items(items)
        cross_entropy = network.compute_cross_entropy(
            pair_users, pairs.behavior, items, item_terms, inverse[pairs.items]
        )

        p = network.compute_preferences(
            users, self._get_target_stage(users), item_terms, histories.row, inverse[histories.item]
        )
        aggregated = torch.zeros_like(users).index_add_(0, histories.row, p)
        aggregated = select_rows(aggregated, histories.row[histories.positive])
        if self.leave_out_positive:
            aggregated = aggregated - select_rows(p, histories.positive)
        return cross_entropy, (aggregated * (positive - negative)).sum(1)

    def _get_target_stage(self, users: Tensor) -> Tensor:
        return torch.full((len(users),), self.stage_count - 1, device=users.device)

    def _reduce_loss(self, total: Tensor, count: int) -> Tensor:
        return total if self.form == "paper" else total / max(count, 1)

    def _compute_penalty(self) -> Tensor:
        if self.form == "paper":
            return torch.stack(
                [p.square().sum() for p in self.parameters() if p.requires_grad]
            ).sum()
        users, items = compute_user_item_norms(self.table, self.num_users)
        return users / self.num_users + items / self.num_items
