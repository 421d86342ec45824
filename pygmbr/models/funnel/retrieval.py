"""Candidate retrieval from neighbor lists and a fixed number of popular items."""

import math
from typing import NamedTuple

import numpy as np
import torch

from pygmbr.models.funnel.config import FeatureConfig
from pygmbr.models.funnel.histories import HistoryFeatures
from pygmbr.models.funnel.item_graphs import CHUNK_WIDTH
from pygmbr.models.funnel.item_index import ItemIndex
from pygmbr.ops.arrays import Floats, Indices, Mask, expand_ranges, find_unique_pairs

# The initial weights of the low-pass filter, a popularity prior and an item graph.
_FILTER_WEIGHT, _PRIOR_WEIGHT, _GRAPH_WEIGHT = 0.5, 0.15, 1.0
# The sum of the channel weights, and so the upper bound of a retrieval score.
MAX_RETRIEVAL_SCORE = 2
_FIT_ITERATIONS = 30


class RetrievalPool(NamedTuple):
    """The items that retrieval scores: the popular ones, then each history's other neighbors.

    Its channels are the low-pass filter, the priors, then the item graphs. Each has the maximum 1.
    """

    items: Indices
    """`(rows, width)`, padded with -1."""
    filtered: Floats
    """`(rows, popular items)`."""
    priors: Floats
    """`(priors, popular items)`."""
    graph_sums: Floats
    """`(rows, graphs, width)`."""
    graph_scale: Floats
    """`(rows, graphs)`: the inverse of each maximum of `graph_sums`."""
    is_eligible: Mask
    """False for padding, and for items that are excluded or in the history."""
    history_column: Indices
    """The column of each pair of the history, and a last 0 for the padding."""

    def compute_scores(self, channel_weights: Floats) -> Floats:
        first_graph = 1 + len(self.priors)
        graph_weights = self.graph_scale * channel_weights[first_graph:]
        scores = np.vecmat(graph_weights, self.graph_sums)
        popular_scores = scores[:, : self.filtered.shape[1]]
        popular_scores += channel_weights[0] * self.filtered
        popular_scores += channel_weights[1:first_graph] @ self.priors
        return scores

    def stack_channels(self) -> Floats:
        """Return the `(rows, channels, width)` terms of `compute_scores`."""
        (row_count, width), popular_count = self.items.shape, self.filtered.shape[1]
        popular = np.zeros((row_count, 1 + len(self.priors), width), np.float32)
        popular[:, 0, :popular_count], popular[:, 1:, :popular_count] = self.filtered, self.priors
        return np.concatenate([popular, self.graph_sums * self.graph_scale[:, :, None]], 1)


def create_channel_weights(index: ItemIndex, config: FeatureConfig) -> Floats:
    weights = [_FILTER_WEIGHT] + [_PRIOR_WEIGHT] * len(index.statistics.popular_priors)
    weights += [_GRAPH_WEIGHT] * len(config.retrieval_graph_names)
    return np.array(weights, np.float32) * min(1, MAX_RETRIEVAL_SCORE / math.fsum(weights))


def build_pool(index: ItemIndex, history: HistoryFeatures, config: FeatureConfig) -> RetrievalPool:
    """Its width depends on the histories and on `popular_item_count`, not on the item count."""
    pairs, table, graphs = history.pairs, history.table, index.graphs
    row_count, graph_count = len(pairs.user), len(config.retrieval_graph_indices)
    source, graph = history.retrieval_weights.nonzero()
    owner, chunk = graphs.list_chunks(
        config.retrieval_graph_indices[graph] * (index.item_count + 1)
        + np.minimum(pairs.item[source], index.item_count)
    )
    source, graph = source[owner], graph[owner]
    value = graphs.similarity.take(chunk, 0)
    value *= history.retrieval_weights[source, graph][:, None]

    chunk_row, is_ineligible = pairs.row[source], history.is_kept | history.is_excluded
    row = np.concatenate([chunk_row.repeat(CHUNK_WIDTH), table.row[is_ineligible]])
    item = np.concatenate([graphs.neighbor.take(chunk, 0).ravel(), table.item[is_ineligible]])
    items, column = _assign_columns(index, row, item, row_count)
    neighbor_column, ineligible_column = column[: value.size], column[value.size :]
    is_eligible = items >= 0
    is_eligible[row[value.size :], ineligible_column] = False

    graph_sums = np.zeros((row_count, graph_count, items.shape[1]), np.float32)
    start = (chunk_row * graph_count + graph) * items.shape[1]
    np.add.at(graph_sums.ravel(), neighbor_column + start.repeat(CHUNK_WIDTH), value.ravel())
    return RetrievalPool(
        items=items,
        filtered=_apply_low_pass_filter(index, history),
        priors=index.statistics.popular_priors,
        graph_sums=graph_sums,
        graph_scale=1 / graph_sums.max(2, initial=1e-6),
        is_eligible=is_eligible,
        history_column=np.append(ineligible_column[history.is_kept[is_ineligible]], 0),
    )


def collect_label_channels(pool: RetrievalPool, is_label: Mask) -> Floats:
    """Return `(labels, 2, channels)`: the channels at each eligible label, and their row sums."""
    channels = np.maximum(pool.stack_channels(), 0) * pool.is_eligible[:, None]
    row, column = (is_label & pool.is_eligible).nonzero()
    return np.stack([channels[row, :, column], channels.sum(2)[row]], 1)


def fit_channel_weights(initial_weights: Floats, label_channels: Floats) -> Floats:
    """Maximize the likelihood of the labels, if an item's probability is proportional to its score.

    The updates are multiplicative, so the weights stay positive. One pseudo-label per channel
    keeps them near `initial_weights` when there are few labels.
    """
    weights = initial_weights
    for _ in range(_FIT_ITERATIONS):
        terms = label_channels * weights
        observed, expected = (terms / np.maximum(terms.sum(2, keepdims=True), 1e-12)).sum(0) + 1
        weights = weights * observed / expected
    return weights * (MAX_RETRIEVAL_SCORE / weights.sum())


def _apply_low_pass_filter(index: ItemIndex, history: HistoryFeatures) -> Floats:
    sending = index.spectral.sending.take(index.get_rows(history.padded_items), 0)
    profile = np.vecmat(history.weight[history.padded_index], sending)
    # NumPy's BLAS would start threads of its own, which compete with torch's.
    filtered = torch.mm(torch.from_numpy(profile), torch.from_numpy(index.popular_filter)).numpy()
    filtered /= filtered.max(1, keepdims=True, initial=1e-6)
    return np.maximum(filtered, -2, out=filtered)


def _assign_columns(
    index: ItemIndex, row: Indices, item: Indices, row_count: int
) -> tuple[Indices, Indices]:
    """Return the pool's items, and the column of each `(row, item)` entry."""
    popular_items = index.statistics.popular_items
    # Clipping maps the items that training never saw to the last entry.
    column = index.statistics.popular_column.take(item, mode="clip")
    (other,) = (column < 0).nonzero()
    key_row, key_item, inverse = find_unique_pairs(row[other], item[other])
    _, key_column = expand_ranges(len(popular_items), np.bincount(key_row, minlength=row_count))
    items = np.full((row_count, key_column.max(initial=len(popular_items) - 1) + 1), -1)
    items[:, : len(popular_items)] = popular_items
    items[key_row, key_column] = key_item
    column[other] = key_column[inverse]
    return items, column
