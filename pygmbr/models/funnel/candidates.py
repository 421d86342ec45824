"""Candidate lists and their features: one code path for training, stored users and sessions."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pygmbr.data.histories import UserHistories
from pygmbr.models.funnel.config import FeatureConfig
from pygmbr.models.funnel.histories import HistoryFeatures, compute_history_features
from pygmbr.models.funnel.item_graphs import CHUNK_WIDTH
from pygmbr.models.funnel.item_index import ItemIndex
from pygmbr.models.funnel.pairs import PairTable
from pygmbr.models.funnel.retrieval import build_pool
from pygmbr.models.funnel.spectral import SpectralEncoding
from pygmbr.nn.conv import SumConv
from pygmbr.ops.arrays import Floats, Indices, Mask, decode_rank_keys, encode_rank_keys, find_keys
from pygmbr.ops.sparse import CSRIndex, SparseMatrix

# The slots per history of the hash table that precedes the binary search. A power of two.
_SLOT_COUNT = 1 << 12


class CandidateLists(NamedTuple):
    """Each list has the retrieved items, then those of the history."""

    row: Indices
    """The list's row in the histories."""
    items: Indices
    """Padded with -1."""
    pair_index: Indices
    """Indices into the matrices of `HistoryFeatures`."""
    retrieval_features: Floats
    """Feature 0 is the retrieval score. All are 0 for an item that training never saw."""
    is_rankable: Mask
    """Neither padding nor excluded."""

    def take_lists(self, mask: Mask) -> CandidateLists:
        return CandidateLists._make(column[mask] for column in self)


class CandidateBatch(NamedTuple):
    """The reranker's input: `(lists, length, ...)` tensors."""

    features: Tensor
    """Feature 0 is the retrieval score."""
    message_features: Tensor
    """As in `HistoryFeatures`."""
    embeddings: Tensor
    topics: Tensor
    is_valid: Tensor
    """False for padding."""
    is_rankable: Tensor


class CandidateGenerator(torch.nn.Module):
    """Retrieves candidates from an `ItemIndex`, and computes their features, on the CPU."""

    def __init__(self, config: FeatureConfig) -> None:
        super().__init__()
        self.config, self.conv = config, SumConv()

    def encode_histories(self, index: ItemIndex, histories: UserHistories) -> HistoryFeatures:
        return compute_history_features(histories, index.statistics.reference_time, self.config)

    def retrieve_candidates(
        self,
        index: ItemIndex,
        history: HistoryFeatures,
        channel_weights: Floats,
        retrieved_count: int | None = 0,
    ) -> tuple[CandidateLists, Indices, Floats]:
        """Return the lists, and the other items of the best `retrieved_count` with their scores.

        With None, those are all other items of the pool. They are padded with -1.
        """
        pool = build_pool(index, history, self.config)
        scores, count = pool.compute_scores(channel_weights), self.config.candidate_count
        top_count = min(scores.shape[1], max(count, retrieved_count or 0))
        keys = encode_rank_keys(
            np.where(pool.is_eligible, scores, -np.inf), np.arange(scores.shape[1])
        )
        keys.partition(top_count - 1)
        top_column, top_scores = decode_rank_keys(np.sort(keys[:, :top_count]))
        row = np.arange(len(scores))[:, None]
        top_items = np.where(top_scores > -np.inf, pool.items[row, top_column], -1)
        rest = top_items[:, count:], top_scores[:, count:]
        if retrieved_count is None:
            pool.is_eligible[row, top_column] = False
            rest = np.where(pool.is_eligible, pool.items, -1), scores

        retrieved_items, history_index = top_items[:, :count], history.padded_index
        items = np.concatenate([retrieved_items, history.padded_items], 1)
        no_pair = np.full(retrieved_items.shape, len(history.pairs))
        pair_index = np.concatenate([no_pair, history_index], 1)
        column = np.concatenate([top_column[:, :count], pool.history_column[history_index]], 1)
        features = scores[row, column][:, :, None]
        if self.config.extended:
            features = np.concatenate(
                [features, np.log1p(100 * pool.graph_sums[row, :, column])], 2
            )
        is_excluded = np.append(history.is_excluded[history.is_kept], False)[pair_index]
        is_rankable = (items >= 0) & ~is_excluded
        return CandidateLists(row[:, 0], items, pair_index, features, is_rankable), *rest

    def compute_features(
        self, index: ItemIndex, history: HistoryFeatures, lists: CandidateLists
    ) -> CandidateBatch:
        item_rows, spectral = index.get_rows(lists.items), index.spectral
        messages = history.message_features.take(lists.pair_index, 0)
        features = [lists.retrieval_features, history.pair_features.take(lists.pair_index, 0)]
        if self.config.propagate:
            matrix = self.build_history_adjacency(index, history.pairs, lists.row, item_rows)
            sums = self.conv(torch.from_numpy(history.message_features), matrix).numpy()
            features.append(np.log(sums.reshape(*item_rows.shape, -1) + 0.01))
        features += [
            _apply_band_filters(item_rows, messages[:, :, [0, -1]], spectral),
            index.statistics.features.take(item_rows, 0),
            history.row_features[lists.row, None].repeat(item_rows.shape[1], 1),
        ]
        arrays = (
            np.concatenate(features, 2),
            messages,
            spectral.embeddings.take(item_rows, 0),
            spectral.topics.take(item_rows, 0),
            lists.items >= 0,
            lists.is_rankable,
        )
        return CandidateBatch._make(map(torch.from_numpy, arrays))

    def build_history_adjacency(
        self, index: ItemIndex, pairs: PairTable, row: Indices, item_rows: Indices
    ) -> SparseMatrix:
        """Return the edges of the item graphs that lead from a history to the items of its list.

        The matrix has a row per (list, item, graph), and the columns of `HistoryFeatures`.
        """
        graphs, graph_count = index.graphs, len(self.config.graph_names)
        graph_rows = (
            item_rows[:, :, None] + np.arange(graph_count) * (index.item_count + 1)
        ).ravel()
        target, chunk = graphs.list_chunks(graph_rows)
        chunk_row = row.repeat(item_rows.shape[1] * graph_count)[target]
        entry, source = _find_pairs(pairs, chunk_row, graphs.neighbor.take(chunk, 0))
        owner = entry // CHUNK_WIDTH
        value = graphs.similarity.take((chunk[owner] - owner) * CHUNK_WIDTH + entry)
        rowptr = np.bincount(target[owner] + 1, minlength=len(graph_rows) + 1).cumsum(
            dtype=np.int32
        )
        csr = CSRIndex(
            torch.from_numpy(rowptr),
            torch.from_numpy(source),
            len(pairs) + 1,
            backend=self.config.backend,
        )
        return SparseMatrix(csr, torch.from_numpy(value))


def _find_pairs(
    pairs: PairTable, row: Indices, items: NDArray[np.int32]
) -> tuple[Indices, NDArray[np.int32]]:
    """Return the flat indices of the `items` that may be in their `row`, and each one's pair.

    A false positive gets the pair `len(pairs)`, whose features are zero.
    """
    # A slot holds the index of one of its pairs, plus 1.
    slots = np.zeros(len(pairs.user) * _SLOT_COUNT, np.int32)
    slots[pairs.row * _SLOT_COUNT + (pairs.item & _SLOT_COUNT - 1)] = np.arange(1, len(pairs) + 1)
    found = slots.take((items & _SLOT_COUNT - 1) + (row * _SLOT_COUNT)[:, None]).ravel()
    (entry,) = (found > 0).nonzero()
    pair, item = found[entry] - 1, items.take(entry)
    (collisions,) = (pairs.item.take(pair) != item).nonzero()
    keys = pairs.row.take(pair[collisions]) << 32 | item[collisions]
    pair[collisions] = find_keys(pairs.keys, keys) % (len(pairs) + 1)
    return entry, pair


def _apply_band_filters(item_rows: Indices, messages: Floats, spectral: SpectralEncoding) -> Floats:
    """Filter the history by each frequency band, excluding each item's own contribution."""
    sending = spectral.sending.take(item_rows, 0)
    band_profiles = (messages.mT @ sending)[:, :, None] * spectral.band_masks
    total = sending @ band_profiles.reshape(len(sending), -1, sending.shape[2]).mT
    total *= spectral.degree.take(item_rows, 0)
    diagonal = messages[:, :, :, None] * spectral.band_norms.take(item_rows, 0)[:, :, None]
    scores = 20 * (total - diagonal.reshape(total.shape))
    return scores / np.sqrt(1 + np.abs(scores))
