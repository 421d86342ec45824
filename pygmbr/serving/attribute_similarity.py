"""Similarity by item attributes, for items whose events relate them to no other item."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pygmbr.data.item_terms import compute_term_vectors
from pygmbr.data.items import ItemAttributes
from pygmbr.ranking.exclusions import Exclusions
from pygmbr.ranking.group_cap import GroupCap
from pygmbr.ranking.queries import Route, rank_queries
from pygmbr.ranking.selection import TopK

# Items often have equal attributes. This bonus for the fallback's rank orders them.
_MAX_POPULARITY_BONUS = 1e-3


@dataclass(frozen=True, eq=False)
class AttributeSimilarity:
    """The cosine between the vectors of `compute_term_vectors`.

    Attributes:
        vectors, transposed: one unit row per item, and the transpose.
    """

    vectors: sparse.csr_array
    transposed: sparse.csr_array
    bonus: Tensor

    @classmethod
    def from_attributes(cls, attributes: ItemAttributes, popularity: Tensor) -> AttributeSimilarity:
        """`attributes` has one row per catalog item, and `popularity` one per trained item."""
        vectors = compute_term_vectors(attributes)
        popularity, bonus = popularity.cpu(), torch.zeros(len(attributes))
        rank = torch.searchsorted(popularity.sort().values, popularity, right=True)
        bonus[: len(rank)] = _MAX_POPULARITY_BONUS * rank / len(rank)
        return cls(vectors, vectors.T.tocsr(), bonus)

    def rank_items(
        self, items: Tensor, k: int, denied: Tensor | None, cap: GroupCap | None
    ) -> TopK:
        """Return lists as `Ranker.rank_similar_items` does, for catalog indices."""
        own = Exclusions.from_query_items(items.numpy(), len(self.bonus))
        route = Route(np.ones(len(items), bool), lambda rows: self._score_items(items[rows]), None)
        return rank_queries([route], own, k, denied, cap)

    def _score_items(self, items: Tensor) -> Tensor:
        cosine = torch.from_numpy((self.vectors[items.numpy()] @ self.transposed).toarray())
        return torch.where(cosine > 0, cosine + self.bonus, -torch.inf)
