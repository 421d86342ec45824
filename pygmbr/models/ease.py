"""EASE (Steck, WWW 2019)."""

from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor

from pygmbr.data.graph import BehaviorGraph
from pygmbr.data.histories import UserHistories
from pygmbr.errors import PygmbrError
from pygmbr.models.base import Encoding, Model
from pygmbr.models.search_space import LogUniform
from pygmbr.models.trending import index_negative_behaviors
from pygmbr.nn.adjacency import biadjacency
from pygmbr.nn.conv import SumConv
from pygmbr.ops.interaction_matrix import InteractionMatrix
from pygmbr.ops.sparse import SparseMatrix
from pygmbr.options import Count, NonNegativeFloat


class EASE(Model):
    """`P = (RᵀR + λI)^-1`, `W = -P / diag(P)` with a zero diagonal, and the scores are `R W`.

    `R` is the target matrix over the items that have a target event; other items rank last. A user
    with an empty row, for whom `R W` is zero, gets the popularity ranking. In `score_histories`,
    a history without a target event uses its auxiliary events instead.

    Args:
        l2: `λ`.
        max_items: `W` is dense, and solving for it takes 4 bytes times the square of the items.
    """

    name = "ease"
    is_inductive = True
    search_space = {"model.l2": LogUniform(1.0, 5e3)}

    l2: NonNegativeFloat | Literal["auto"] = "auto"
    max_items: Count = 30_000

    def list_variants(self, graph: BehaviorGraph) -> list[dict[str, Any]]:
        # A training without validation takes the first.
        return [{"l2": l2} for l2 in (100.0, 20.0, 500.0)] if self.l2 == "auto" else [{}]

    def build(self, graph: BehaviorGraph) -> None:
        self.target, self.conv = graph.target_pairs(), SumConv()
        self.target_behaviors = [graph.behaviors.index(name) for name in graph.task.target]
        self.negative_behaviors = index_negative_behaviors(graph.task, graph.behaviors)
        # Their shapes come from the training graph, which may differ from the serving graph.
        self.register_buffer("items", torch.empty(0, dtype=torch.long))
        self.register_buffer("weight", torch.empty(0, 0))
        self.register_load_state_dict_pre_hook(_resize_buffers)

    def solve(self, graph: BehaviorGraph) -> None:
        self.items = self.target.item_degree.nonzero().squeeze(1)
        if len(self.items) > self.max_items:
            raise PygmbrError(
                f"ease needs a dense matrix over {len(self.items):,} items, which exceeds "
                f"model.max_items={self.max_items}. Use model=funnel, or increase "
                "dataset.min_item_events."
            )
        history, size = self._build_history_matrix(self.target), len(self.items)
        gram = torch.zeros(size, size, device=graph.device)
        for columns in torch.arange(size, device=graph.device).split(256):
            gram[columns] = history.t.spmm(history.t.select_rows(columns).csr.to_dense().T).T
        gram.diagonal().add_(float(self.l2))
        # LAPACK overwrites a column-major matrix, and the transpose of `gram` is one.
        matrix, error_code = gram.T, torch.empty((), dtype=torch.int32, device=graph.device)
        torch.linalg.cholesky_ex(matrix, out=(matrix, error_code))
        if error_code:
            raise PygmbrError(
                f"The Gram matrix is not positive definite with model.l2={self.l2}. Increase it."
            )
        inverse = torch.cholesky_inverse(matrix, out=matrix).T
        self.weight = inverse.div_(-inverse.diagonal().clone()).fill_diagonal_(0)

    def encode(self) -> Encoding:
        self.history = self._build_history_matrix(self.target)
        return {}

    def score(self, encoding: Encoding, users: Tensor) -> Tensor:
        return self._score_rows(self.history.select_rows(users))

    def score_histories(self, encoding: Encoding, histories: UserHistories) -> Tensor:
        histories = histories.filter_events(
            torch.isin(histories.item, self.items)
            & ~histories.get_behavior_mask(self.negative_behaviors)
        )
        is_target = histories.get_behavior_mask(self.target_behaviors)
        has_target = histories.filter_events(is_target).lengths > 0
        histories = histories.filter_events(is_target | ~has_target[histories.row])
        pairs = InteractionMatrix.from_indices(
            histories.row, histories.item, len(histories), self.target.num_items
        )
        return self._score_rows(self._build_history_matrix(pairs))

    def _score_rows(self, history: SparseMatrix) -> Tensor:
        item_scores = self.conv(self.weight, history)
        popularity = self.target.item_degree[self.items].to(item_scores.dtype)
        item_scores[history.index.rowptr.diff() == 0] = popularity
        scores = self.weight.new_full((len(item_scores), self.target.num_items), -1e9)
        return scores.index_copy_(1, self.items, item_scores)

    def _build_history_matrix(self, pairs: InteractionMatrix) -> SparseMatrix:
        """Return the matrix of `pairs`, with one column per entry of `items`."""
        pairs = pairs.take(torch.isin(pairs.item, self.items))
        matrix, column = biadjacency(pairs), torch.searchsorted(self.items, pairs.item)
        index = replace(matrix.index, col=column.int(), num_cols=len(self.items))
        return SparseMatrix(index, matrix.value)


def _resize_buffers(model: EASE, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Give the buffers the shapes in `state`, before `load_state_dict` copies into them."""
    for name, buffer in model.named_buffers():
        setattr(model, name, buffer.new_empty(state[prefix + name].shape))
