"""Related items, from the users or the baskets that two items share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pygmbr.data.histories import UserHistories
from pygmbr.models.protocols import SparseScores
from pygmbr.ops.interaction_matrix import InteractionMatrix

if TYPE_CHECKING:
    import scipy.sparse

# Without it, an item that has a single user in common with the query outranks well-attested ones.
_SHRINKAGE = 20
_MAX_BASKET_GAP_MICROSECONDS = 3_600_000_000


@dataclass(frozen=True, eq=False)
class Cooccurrence:
    """`s(i, j) = (C_ij - E_ij) / sqrt((n_i + 20) (n_j + 20))`, over the pairs with `C_ij > 0`.

    A group is a user or a basket, and `n_i` is the number of groups that contain `i`. `C_ij` sums
    `1 / sqrt(size)` over the groups that contain both items. `E_ij` is its expectation if groups
    drew their items by popularity, which removes the advantage of bestsellers.
    """

    item_groups: scipy.sparse.csr_array
    weighted_group_items: scipy.sparse.csr_array
    item_degree: NDArray[np.float32]
    expectation_scale: float

    @classmethod
    def from_groups(cls, group: Tensor, item: Tensor, item_count: int) -> Cooccurrence:
        """Index events by their group and item. Repeats count once."""
        group_count = int(group.max()) + 1 if len(group) else 0
        return cls.from_pairs(InteractionMatrix.from_indices(group, item, group_count, item_count))

    @classmethod
    def from_pairs(cls, pairs: InteractionMatrix) -> Cooccurrence:
        import scipy.sparse  # A command that lists no related items does not wait for it.

        pairs = pairs.to("cpu")
        sizes = pairs.user_degree.numpy()
        weights = (sizes.clip(min=1) ** -0.5).astype(np.float32)
        entries = weights.repeat(sizes), pairs.item.numpy(), pairs.rowptr.numpy()
        weighted = scipy.sparse.csr_array(entries, (pairs.num_users, pairs.num_items))
        item_groups = weighted.T.tocsr()
        item_groups.data[:] = 1
        scale = float(weights @ (sizes * (sizes - 1))) / max(len(pairs), 1) ** 2
        return cls(item_groups, weighted, pairs.item_degree.float().numpy(), scale)

    def score_items(self, items: Tensor) -> SparseScores:
        query = items.numpy()
        counts = (self.item_groups[query] @ self.weighted_group_items).tocoo()
        query_degree, degree = self.item_degree[query[counts.row]], self.item_degree[counts.col]
        scores = counts.data - self.expectation_scale * query_degree * degree
        scores /= np.sqrt((query_degree + _SHRINKAGE) * (degree + _SHRINKAGE))
        columns = counts.row.astype(np.int64), counts.col.astype(np.int64), scores
        row, item, score = (torch.from_numpy(column) for column in columns)
        return SparseScores.from_entries(row, item, score, len(items))


def assign_baskets(histories: UserHistories) -> Tensor:
    """Return each event's basket. A gap of over an hour ends one; without times, a row is one."""
    if histories.time is None:
        return histories.row
    is_start = torch.ones_like(histories.row, dtype=torch.bool)
    is_start[1:] = (histories.row.diff() > 0) | (
        histories.time.diff() > _MAX_BASKET_GAP_MICROSECONDS
    )
    return is_start.cumsum(0) - 1
