"""The node embedding table, with the user rows first and the item rows after them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from pygmbr.ops.device import requires_static_shapes
from pygmbr.ops.lookup import select_rows

if TYPE_CHECKING:
    from pygmbr.data.graph import BehaviorGraph


def node_table(
    graph: BehaviorGraph, dim: int, init: Callable[[Tensor], Any] = torch.nn.init.xavier_uniform_
) -> torch.nn.Parameter:
    """Users and items are initialized separately, since Xavier bounds depend on the row count."""
    embedding = torch.empty(graph.num_users + graph.num_items, dim)
    init(embedding[: graph.num_users])
    init(embedding[graph.num_users :])
    return torch.nn.Parameter(embedding)


def gather(embedding: Tensor, *indices: Tensor) -> list[Tensor]:
    """`embedding[index]` for each index, in one lookup so that backward allocates one gradient."""
    rows = select_rows(embedding, torch.cat([index.flatten() for index in indices]))
    parts = rows.split([index.numel() for index in indices])
    return [
        part.view(*index.shape, *embedding.shape[1:])
        for part, index in zip(parts, indices, strict=True)
    ]


def needed(size: int, *indices: Tensor) -> tuple[Tensor, Tensor]:
    """Sorted rows that include every value of `indices`, and a map from a value to its index.

    On the CPU these are the distinct values. On a GPU they are all `size` rows, since finding
    the distinct values would synchronize with the device.
    """
    if requires_static_shapes(indices[0]):
        rows = torch.arange(size, device=indices[0].device)
        return rows, rows
    is_present = torch.zeros(size, dtype=torch.bool)
    for index in indices:
        is_present.index_fill_(0, index.flatten(), True)
    return is_present.nonzero().squeeze(1), is_present.cumsum(0) - 1


def count_users_and_items(rows: Tensor, num_users: int, num_nodes: int) -> list[int]:
    """The numbers of user rows and of item rows in `rows`, for `Tensor.split`."""
    user_count = num_users if len(rows) == num_nodes else int((rows < num_users).sum())
    return [user_count, len(rows) - user_count]
