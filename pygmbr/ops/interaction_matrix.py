"""A set of (user, item) pairs: the binary matrices `R` of the models' equations."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pygmbr.ops.backend import Backend
from pygmbr.ops.indexing import expand_rows


@dataclass(frozen=True, eq=False)
class InteractionMatrix:
    """Distinct pairs, sorted by user and then item. Supports `|`, `&` and `-`."""

    keys: Tensor
    """`user * num_items + item`, ascending."""
    num_users: int
    num_items: int
    backend: Backend = "torch"
    """The backend of the sparse matrices that are built from these pairs."""

    @classmethod
    def from_indices(
        cls, user: Tensor, item: Tensor, num_users: int, num_items: int
    ) -> InteractionMatrix:
        return cls(deduplicate_keys(user.long() * num_items + item), num_users, num_items)

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def user(self) -> Tensor:
        return self.keys // self.num_items

    @cached_property
    def item(self) -> Tensor:
        return self.keys % self.num_items

    @cached_property
    def rowptr(self) -> Tensor:
        """The pairs of user `u` are `rowptr[u]:rowptr[u + 1]`."""
        first_keys = torch.arange(self.num_users + 1, device=self.keys.device) * self.num_items
        return torch.searchsorted(self.keys, first_keys)

    @cached_property
    def user_degree(self) -> Tensor:
        return self.rowptr.diff()

    @cached_property
    def item_degree(self) -> Tensor:
        return torch.bincount(self.item, minlength=self.num_items)

    def find(self, user: Tensor, item: Tensor) -> Tensor:
        """The index of each pair, or -1 if it is absent. The arguments broadcast."""
        return self._find_keys(user * self.num_items + item)

    def contains(self, user: Tensor, item: Tensor) -> Tensor:
        return self.find(user, item) >= 0

    def get_user_rows(self, users: Tensor) -> tuple[Tensor, Tensor]:
        """The pairs of `users`, as (index into `users`, item)."""
        row, index = expand_rows(self.rowptr, users)
        return row, self.item.index_select(0, index)

    def take(self, mask: Tensor) -> InteractionMatrix:
        return self._replace_keys(self.keys[mask])

    def to(self, device: torch.device | str) -> InteractionMatrix:
        return self._replace_keys(self.keys.to(device))

    def __or__(self, other: InteractionMatrix) -> InteractionMatrix:
        return self._replace_keys(deduplicate_keys(torch.cat([self.keys, other.keys])))

    def __and__(self, other: InteractionMatrix) -> InteractionMatrix:
        return self.take(other._find_keys(self.keys) >= 0)

    def __sub__(self, other: InteractionMatrix) -> InteractionMatrix:
        return self.take(other._find_keys(self.keys) < 0)

    def _replace_keys(self, keys: Tensor) -> InteractionMatrix:
        return replace(self, keys=keys)

    def _find_keys(self, keys: Tensor) -> Tensor:
        if not len(self):
            return torch.full_like(keys, -1)
        index = torch.searchsorted(self.keys, keys.contiguous()).clamp_(max=len(self) - 1)
        return torch.where(self.keys[index] == keys, index, -1)


def deduplicate_keys(keys: Tensor) -> Tensor:
    """Return the distinct keys in ascending order. On the CPU, NumPy sorts faster than torch."""
    ordered = torch.from_numpy(np.sort(keys.numpy())) if keys.is_cpu else keys.sort().values
    return ordered.unique_consecutive()
