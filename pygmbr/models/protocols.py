"""The optional abilities of a model. `has_ability` detects them by their method names."""

import math
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, TypeGuard, get_protocol_members

import torch
from torch import Tensor

from pygmbr.data.histories import UserHistories
from pygmbr.ops.indexing import compute_offsets

if TYPE_CHECKING:
    from pygmbr.models.base import Explanation

Encoding = dict[str, Tensor]
Relation = Literal["similar", "bought_together"]


class SparseScores(NamedTuple):
    """The scores of a few candidates per query. They rank above every other item."""

    items: Tensor
    """`(n, L)`, int64: distinct within a row, in any order, and padded with -1. `L` may be 0."""
    scores: Tensor
    """`(n, L)`: finite. The scores of the padding are ignored."""

    @classmethod
    def from_entries(cls, row: Tensor, item: Tensor, score: Tensor, row_count: int) -> SparseScores:
        """Pad distinct `(row, item)` entries, whose `row` is ascending."""
        counts = torch.bincount(row, minlength=row_count)
        shape = row_count, int(counts.max()) if row_count else 0
        column = torch.arange(len(row), device=row.device) - compute_offsets(counts)[row]
        items, scores = item.new_full(shape, -1), score.new_full(shape, -math.inf)
        items[row, column], scores[row, column] = item, score
        return cls(items, scores)

    @classmethod
    def create_empty(cls, row_count: int, device: torch.device) -> SparseScores:
        scores = torch.empty((row_count, 0), device=device)
        return cls(scores.long(), scores)

    def to_dense(self, item_prior: Tensor) -> Tensor:
        """Return the `(n, items)` scores, with `item_prior` outside the candidates."""
        dense = item_prior.repeat(len(self.items), 1)
        row, column = (self.items >= 0).nonzero(as_tuple=True)
        dense[row, self.items[row, column]] = self.scores[row, column].to(dense.dtype)
        return dense


class CandidateScorer(Protocol):
    def score_candidates(self, encoding: Encoding, users: Tensor) -> Tensor | SparseScores:
        """Score trained users without scanning the items. The ranker prefers it to `score`."""


class HistoryScorer(Protocol):
    def score_histories(
        self, encoding: Encoding, histories: UserHistories
    ) -> Tensor | SparseScores:
        """Score each row against the frozen item side, independently of the other rows.

        The ranker passes no empty row. A `Tensor` is a new `(n, items)` matrix, as from `score`.
        `SparseScores` may also list the history's items that training never saw.
        """


class HistoryExplainer(Protocol):
    def explain_histories(
        self, encoding: Encoding, histories: UserHistories, items: Tensor
    ) -> Explanation:
        """Return the explanation of `items[n]` for row `n`, as `explain` does for a user."""


class SimilarItemScorer(Protocol):
    def score_similar_items(self, encoding: Encoding, items: Tensor) -> Tensor | SparseScores:
        """Score the relation `similar` for trained items, in place of the ranker's co-occurrence.

        The ranker removes each query item from its own list.
        """


class ItemPriorProvider(Protocol):
    def get_item_prior(self, encoding: Encoding) -> Tensor:
        """Return the `(items,)` scores that complete `SparseScores`, in place of the fallback.

        They must not exceed any candidate's score.
        """


def has_ability[P](model: object, protocol: Callable[..., P]) -> TypeGuard[P]:
    """Whether `model` has the method of `protocol`, and no subclass has since replaced `score`.

    An inherited ability would otherwise bypass the subclass's own scores.
    """
    model_class: type = type(model)
    return _implements_protocol(model_class, protocol)


@cache
def _implements_protocol(model_class: type, protocol: type) -> bool:
    (method,) = get_protocol_members(protocol)
    owner = next(vars(base) for base in model_class.__mro__ if {method, "score"} & {*vars(base)})
    return method in owner
