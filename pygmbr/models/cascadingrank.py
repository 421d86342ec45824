"""CascadingRank (Ko et al., 2025)."""

from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor

from pygmbr.data.graph import BehaviorGraph
from pygmbr.errors import PygmbrError
from pygmbr.models.base import Encoding, Model
from pygmbr.models.search_space import Uniform
from pygmbr.nn.adjacency import biadjacency
from pygmbr.nn.conv import SumConv
from pygmbr.ops.interaction_matrix import InteractionMatrix
from pygmbr.options import UnitInterval

# The authors' (α, β) for their three data sets. In each, α + β is `_RESTART_PROBABILITY`.
_PUBLISHED_WEIGHTS = (0.0, 0.9), (0.3, 0.6), (0.7, 0.2)
_RESTART_PROBABILITY = 0.9
_MAX_ITERATIONS = 200
# Users per power iteration. On the CPU, their score columns must fit in the cache.
_CPU_BATCH_SIZE, _GPU_BATCH_SIZE = 64, 1024


class CascadingRank(Model):
    """Personalized PageRank on each behavior's graph, restarting from the previous behavior's.

        r_b = γ S_b r_b + α q_b + β r_{b-1}         γ = 1 - α - β;  r_0 = q_1;  s(u, i) = r_K[i]

    The query `q_b` is 1 at the user and `1 / n_ub` at each of their `n_ub` items in `R_b`.
    The model has no parameters.

    The user and item blocks of `r_b` are updated alternately, so that each iteration multiplies the
    error by `γ`. The iteration count is fixed: the smallest `n` with `γ^n ≤ tolerance`.

    Args:
        alpha, beta: validation selects among three pairs. If only one is `auto`, `γ` is 0.1.
        tolerance: a user's scores are within `2 K tolerance` of the fixed point, in Euclidean norm.
    """

    name = "cascadingrank"
    is_inductive = True
    # Ranking is all of its cost, and each variant repeats it.
    trainer_defaults = {"validation_users": 5000}
    search_space = {"model.alpha": Uniform(0.0, 0.9)}

    alpha: UnitInterval | Literal["auto"] = "auto"
    beta: UnitInterval | Literal["auto"] = "auto"
    tolerance: UnitInterval = 1e-3

    def list_variants(self, graph: BehaviorGraph) -> list[dict[str, Any]]:
        alpha, beta = self.alpha, self.beta
        if alpha != "auto":
            settings = [(alpha, _get_complementary_weight(alpha) if beta == "auto" else beta)]
        elif beta != "auto":
            settings = [(_get_complementary_weight(beta), beta)]
        else:
            # With one stage, only α + β matters.
            settings = list(_PUBLISHED_WEIGHTS if graph.auxiliary else _PUBLISHED_WEIGHTS[:1])
        return [{"alpha": alpha, "beta": beta} for alpha, beta in settings]

    def build(self, graph: BehaviorGraph) -> None:
        alpha, beta = self.list_variants(graph)[0].values()
        self.query_weight, self.cascade_weight = alpha, beta
        gamma = round(1 - alpha - beta, 12)
        if not 0 <= gamma < 1:
            raise PygmbrError(
                f"model.alpha + model.beta must be above 0 and at most 1, not {alpha + beta:g}."
            )
        counts = range(_MAX_ITERATIONS + 1)
        sufficient_counts = [n for n in counts if gamma**n <= self.tolerance * (1 + 1e-9)]
        if not sufficient_counts:
            raise PygmbrError(
                f"cascadingrank does not converge in {_MAX_ITERATIONS} iterations with "
                f"model.alpha={alpha}, model.beta={beta} and model.tolerance={self.tolerance}. "
                "Increase one of them."
            )
        self.iteration_count = sufficient_counts[0]
        self.stages = graph.stages()
        matrices = [
            biadjacency(p, gamma * (p.user_degree[p.user] * p.item_degree[p.item]).rsqrt())
            for p in self.stages
        ]
        # Per stage: the matrix that updates the user block, and the one for the item block.
        self.matrices = [[replace(m, has_column_blocks=True) for m in (s, s.t)] for s in matrices]
        self.conv = SumConv()

    def encode(self) -> Encoding:
        return {}

    def score(self, encoding: Encoding, users: Tensor) -> Tensor:
        scores = self.matrices[0][0].value.new_empty(len(users), self.stages[0].num_items)
        batch_size = _CPU_BATCH_SIZE if users.is_cpu else _GPU_BATCH_SIZE
        for start in range(0, len(users), batch_size):
            batch = slice(start, start + batch_size)
            scores[batch] = self._run_power_iteration(users[batch]).T
        return scores

    def _run_power_iteration(self, users: Tensor) -> Tensor:
        """Return the item block of `r_K`, with one column per user."""
        first_stage = self.stages[0]
        blocks = [
            self.matrices[0][0].value.new_zeros(size, len(users))
            for size in (first_stage.num_users, first_stage.num_items)
        ]
        for pairs, matrices in zip(self.stages, self.matrices, strict=True):
            if pairs is first_stage:
                _add_query(blocks, pairs, users, self.query_weight + self.cascade_weight)
            else:
                for block in blocks:
                    block.mul_(self.cascade_weight)
                _add_query(blocks, pairs, users, self.query_weight)
            restart = list(blocks)
            for remaining in range(self.iteration_count, 0, -1):
                # The item block holds the scores, so it is updated last.
                side = remaining % 2
                propagated = self.conv(blocks[1 - side], matrices[side])
                blocks[side] = propagated.add_(restart[side])
        return blocks[1]


def _add_query(
    blocks: list[Tensor], pairs: InteractionMatrix, users: Tensor, weight: float
) -> None:
    blocks[0][users, torch.arange(len(users), device=users.device)] += weight
    column, item = pairs.get_user_rows(users)
    blocks[1][item, column] += weight / pairs.user_degree[users][column]


def _get_complementary_weight(weight: float) -> float:
    return round(max(_RESTART_PROBABILITY - weight, 0.0), 12)
