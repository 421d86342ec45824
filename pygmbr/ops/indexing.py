"""Index arithmetic on CSR rows."""

import torch
from torch import Tensor


def compute_offsets(counts: Tensor) -> Tensor:
    """The CSR row pointer of rows with `counts` entries: a zero, then the cumulative sum."""
    return torch.cat([counts.new_zeros(1), counts.cumsum(0, dtype=counts.dtype)])


def expand_rows(rowptr: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """For each entry of the CSR rows `rows`: its row's index in `rows`, and its entry index."""
    start = rowptr[rows].long()
    counts = rowptr[rows + 1] - start
    local_row = torch.repeat_interleave(counts)
    shift = (start - compute_offsets(counts)[:-1]).index_select(0, local_row)
    return local_row, torch.arange(len(local_row), device=local_row.device) + shift
