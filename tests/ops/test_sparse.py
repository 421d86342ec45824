import pytest
import torch

from pygmbr.ops.lookup import select_rows
from pygmbr.ops.sparse import CSRIndex
from tests.gradients import assert_close_with_gradients


@pytest.mark.parametrize("count", [0, 10, 20_000])
def test_select_rows_accumulates_gradients_of_duplicate_rows(count):
    torch.manual_seed(count)
    rows, x = torch.randint(1, 49, (count,)), torch.randn(50, 3, requires_grad=True)
    assert_close_with_gradients(select_rows(x, rows), x[rows], x, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_slice_and_transpose_keep_duplicate_entries(seed):
    torch.manual_seed(seed)
    row, col = torch.randint(6, (10 * seed,)).sort().values, torch.randint(4, (10 * seed,))
    index, selected_rows = CSRIndex.from_sorted_coo(row, col, (7, 5)), torch.tensor([5, 0, 5, 6])
    transposed, order = index.transposed
    assert order.tolist() == col.argsort(stable=True).tolist() and transposed.shape == (5, 7)
    assert transposed.col.tolist() == row[order].tolist()
    assert transposed.row.tolist() == col[order].tolist()
    sliced, entries = index.select_rows(selected_rows)
    assert entries.tolist() == [n for r in selected_rows for n in range(len(row)) if row[n] == r]
    assert sliced.col.tolist() == col[entries].tolist()
    assert selected_rows[sliced.row].tolist() == row[entries].tolist()
