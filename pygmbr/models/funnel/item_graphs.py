"""Sparse item-item graphs: each item's nearest neighbors by co-occurrence or transition.

A model of saved format 1 recomputes them on loading. Ties between neighbors are frequent, so its
lists depend on the exact rounding, and on the layout of the blocks that `argpartition` reads.
"""

from collections.abc import Callable, Iterable
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from pygmbr.models.funnel.config import FeatureConfig, GraphName
from pygmbr.models.funnel.pairs import PairTable
from pygmbr.ops.arrays import Floats, Indices, Mask, argsort_keys, expand_ranges

CHUNK_WIDTH = 16
# The maximum entries in one block of a sparse product, so that memory is not items × items.
_BLOCK_ENTRIES = 1 << 22
_TRANSITION_WINDOW = 5
# Added to the squared column norms of `target_target`, so that one shared buyer of two rare items
# does not outrank many shared buyers of two common ones.
_TARGET_SHRINKAGE = 10.0
# The similarity of equal attributes, which is about that of a close neighbor by co-occurrence.
_ATTRIBUTE_SIMILARITY = 0.25


class ItemGraph(NamedTuple):
    """Neighbor lists in chunks of `CHUNK_WIDTH`: nearly as compact as CSR, and faster to gather.

    There is one row per item, and a last, empty row for unknown items. In a stack of graphs, item
    `i` of graph `g` has the row `g * (items + 1) + i`.
    """

    chunk_rowptr: Indices
    neighbor: NDArray[np.int32]
    """`(chunks, CHUNK_WIDTH)`. Padding repeats the chunk's first neighbor."""
    similarity: Floats
    """The same shape. Padding is 0."""

    def list_chunks(self, rows: Indices) -> tuple[Indices, Indices]:
        """For each chunk of `rows`, return its row's index in `rows` and its own index."""
        starts = self.chunk_rowptr[rows]
        return expand_ranges(starts, self.chunk_rowptr[1:][rows] - starts)

    def to_scipy(self) -> sp.csr_array:
        rowptr = (self.chunk_rowptr * CHUNK_WIDTH).astype(np.int32)
        shape = len(rowptr) - 1, len(rowptr) - 1
        return sp.csr_array((self.similarity.ravel(), self.neighbor.ravel(), rowptr), shape=shape)

    def get_first_graph(self, item_count: int) -> ItemGraph:
        rowptr = self.chunk_rowptr[: item_count + 2]
        return ItemGraph(rowptr, self.neighbor[: rowptr[-1]], self.similarity[: rowptr[-1]])


def build_item_graphs(
    table: PairTable, item_count: int, config: FeatureConfig, cosine_graph: ItemGraph | None = None
) -> tuple[ItemGraph, sp.csr_array]:
    """Return the stack of `config.graph_names`, and the pairs that define the graph `cosine`.

    Args:
        cosine_graph: that graph, if it is known from another table with the same such pairs.
    """
    table, _ = table.truncate_rows(config.max_history_length)
    stage_mask, k = table.stage_mask, config.neighbor_count
    pairs = table.to_matrix(np.ones(len(table), bool), item_count)
    target, interactions = table.to_matrix(stage_mask[:, -1], item_count), pairs
    if config.visits_only:
        interactions = table.to_matrix(stage_mask[:, :-1].any(1), item_count)

    def build_graph(name: GraphName) -> ItemGraph:
        match name:
            case "cosine":
                return cosine_graph or _build_cosine_graph(interactions, config)
            case "target_later":
                later = table.to_matrix(stage_mask[:, 1:].any(1), item_count)
                return compute_cosine_neighbors(target, later, k // 2)
            case "target_all":
                return compute_cosine_neighbors(target, pairs, k // 2)
            case "transition":
                return compute_transition_neighbors(table, item_count, k // 2)
            case "target_target":
                return compute_cosine_neighbors(target, target, k // 2, _TARGET_SHRINKAGE)

    return _stack_graphs(map(build_graph, config.graph_names)), interactions


def compute_cosine_neighbors(
    receiving: sp.csr_array, sending: sp.csr_array, k: int, shrinkage: float = 0.0
) -> ItemGraph:
    """Find the top `k` cosines between columns, with each user's row scaled by `degree^-1/4`."""
    degree = np.maximum(np.diff(receiving.indptr), np.diff(sending.indptr))
    damping = (torch.from_numpy(degree).clamp(min=1) ** -0.25).numpy()
    left = _normalize_columns(receiving, damping, shrinkage).T.tocsr()
    right = _normalize_columns(sending, damping, shrinkage)
    widths = np.minimum(left.sign() @ np.diff(right.indptr), left.shape[0]).astype(np.int64)
    return _select_neighbors(lambda rows: left[rows] @ right, widths, k)


def compute_transition_neighbors(table: PairTable, item_count: int, k: int) -> ItemGraph:
    """Find the `k` items that most often precede each item. Those that follow it count half."""
    assert table.recency_rank is not None
    # Each history is laid out latest first, and is followed by a window of padding.
    window = _TRANSITION_WINDOW
    extents = np.where(table.lengths > 1, table.lengths + window, 0)
    is_linked = extents[table.row] > 0
    position = ((extents.cumsum() - extents)[table.row] + table.recency_rank)[is_linked]
    sequence = np.full(extents.sum() + 2 * window + 1, -1, np.int32)
    sequence[position + window] = item = table.item[is_linked]
    position, counts = position[argsort_keys(item)], np.bincount(item, minlength=item_count)
    starts, contexts = counts.cumsum() - counts, sliding_window_view(sequence, 2 * window + 1)
    degree = np.bincount(table.item, minlength=item_count)
    scale = 1 / np.sqrt(np.maximum(degree, 1).astype(np.float32))
    del item, is_linked

    def compute_block(rows: Indices) -> sp.csr_array:
        row, index = expand_ranges(starts[rows], counts[rows])
        context = contexts[position[index]]

        def count_transitions(offset: int) -> sp.csr_array:
            (linked,) = (context[:, window + offset] >= 0).nonzero()
            weight = np.full(len(linked), 1 / abs(offset), np.float32)
            entries = row[linked].astype(np.int32), context[linked, window + offset]
            return sp.csr_array((weight, entries), shape=(len(rows), item_count))

        earlier, later = (
            reduce(add, (count_transitions(sign * lag) for lag in range(1, window + 1)))
            for sign in (1, -1)
        )
        block = earlier + later / 2
        block.data *= scale[block.indices]
        block.data *= scale[rows].repeat(np.diff(block.indptr))
        return block

    # The whole matrix is ten times as large as the log, so a first pass only measures its rows.
    blocks = np.array_split(np.arange(item_count), 2 * window * len(position) // _BLOCK_ENTRIES + 1)
    widths = np.concatenate([np.diff(compute_block(rows).indptr) for rows in blocks])
    return _select_neighbors(compute_block, widths.astype(np.int64), k)


def compute_attribute_neighbors(
    term_vectors: sp.csr_array, is_query: Mask, degree: Indices, k: int
) -> ItemGraph:
    """Find the top `k` by attribute cosine times popularity, for the items in `is_query`.

    A term links to its `k` best items only, so the cost is not quadratic in a category's size.
    """
    popularity = np.log1p(degree, dtype=np.float32)
    popularity *= _ATTRIBUTE_SIMILARITY / popularity.max(initial=1)
    left, right = (
        sp.diags_array(weight, dtype=np.float32) @ term_vectors for weight in (is_query, popularity)
    )
    entries = right.T.tocsr().tocoo()
    order = np.lexsort((entries.col, -entries.data, entries.row))
    _, rank = expand_ranges(0, np.bincount(entries.row))
    kept = order[rank < k]
    right = sp.csr_array(
        (entries.data[kept], (entries.row[kept], entries.col[kept])), entries.shape
    )
    widths = (left.sign() @ np.diff(right.indptr)).astype(np.int64)
    return _select_neighbors(lambda rows: left[rows] @ right, widths, k)


def _build_cosine_graph(interactions: sp.csr_array, config: FeatureConfig) -> ItemGraph:
    """An item that co-occurs with no other, such as a new one, gets neighbors by attributes."""
    graph = compute_cosine_neighbors(interactions, interactions, config.neighbor_count)
    if config.term_vectors is None:
        return graph
    chunk_counts = np.diff(graph.chunk_rowptr)
    degree = np.bincount(interactions.indices, minlength=interactions.shape[1])
    added = compute_attribute_neighbors(
        config.term_vectors, chunk_counts[:-1] == 0, degree, config.neighbor_count // 2
    )
    index = graph.chunk_rowptr[:-1].repeat(np.diff(added.chunk_rowptr))
    return ItemGraph(
        graph.chunk_rowptr + added.chunk_rowptr,
        np.insert(graph.neighbor, index, added.neighbor, 0),
        np.insert(graph.similarity, index, added.similarity, 0),
    )


def _stack_graphs(graphs: Iterable[ItemGraph]) -> ItemGraph:
    rowptrs, neighbors, similarities = zip(*graphs, strict=True)
    rowptr = np.cumulative_sum(np.concatenate([*map(np.diff, rowptrs)]), include_initial=True)
    neighbor = np.concatenate(neighbors)
    del neighbors  # The next copy can reuse their memory.
    return ItemGraph(rowptr, neighbor, np.concatenate(similarities))


def _normalize_columns(pairs: sp.csr_array, row_weight: Floats, shrinkage: float) -> sp.csr_array:
    weight = row_weight.repeat(np.diff(pairs.indptr))
    squared_norms = np.zeros(pairs.shape[1], np.float32)
    np.add.at(squared_norms, pairs.indices, weight**2)
    weight *= 1 / np.sqrt((squared_norms + shrinkage)[pairs.indices])
    return sp.csr_array((weight, pairs.indices, pairs.indptr), shape=pairs.shape)


def _select_neighbors(
    compute_block: Callable[[Indices], sp.csr_array], widths: Indices, k: int
) -> ItemGraph:
    """Select the `k` largest off-diagonal entries in each row of a square matrix.

    Args:
        compute_block: returns the given rows of the matrix.
        widths: an upper bound on the nonzeros of each row.
    """
    k = max(1, min(k, int(widths.max())))
    # Rows of similar width share a block, to minimize padding.
    order, start = np.argsort(-widths, kind="stable")[: np.count_nonzero(widths)], 0
    shape = len(order), k + -k % CHUNK_WIDTH
    item, value = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
    nonempty_rows = np.sort(order)
    while start < len(order):
        rows = order[start : start + max(1, _BLOCK_ENTRIES // int(widths[order[start]]))]
        start += len(rows)
        block = compute_block(rows)
        lengths = np.diff(block.indptr)
        block.data[block.indices == np.repeat(rows, lengths)] = 0
        is_valid = np.arange(max(k, lengths.max())) < lengths[:, None]
        padded = np.zeros(is_valid.shape, np.float32)
        padded[is_valid] = block.data
        # In column order, a row's entries precede its padding.
        top_index = np.sort(np.argpartition(padded, -k, axis=1)[:, -k:], axis=1)
        output_rows = np.searchsorted(nonempty_rows, rows)
        value[output_rows, :k] = np.take_along_axis(padded, top_index, axis=1)
        item[output_rows, :k] = block.indices.take(top_index + block.indptr[:-1, None], mode="clip")
    # Each copy replaces its source at once, since these are the largest arrays of training.
    is_used = value.reshape(len(order), shape[1] // CHUNK_WIDTH, CHUNK_WIDTH).any(2)
    neighbor = item.reshape(-1, CHUNK_WIDTH)[is_used.ravel()]
    del item
    similarity = value.reshape(-1, CHUNK_WIDTH)[is_used.ravel()]
    del value
    np.copyto(neighbor, neighbor[:, :1].copy(), where=similarity == 0)
    chunk_counts = np.zeros(len(widths) + 2, np.int64)
    chunk_counts[nonempty_rows + 1] = is_used.sum(1)
    return ItemGraph(chunk_counts.cumsum(), neighbor, similarity)
