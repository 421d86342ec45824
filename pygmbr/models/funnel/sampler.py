"""Storage and batching of the labeled candidate lists of all masking rounds."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from pygmbr.models.funnel.candidates import CandidateBatch
from pygmbr.models.funnel.spectral import SpectralEncoding
from pygmbr.ops.arrays import Indices, Mask
from pygmbr.ops.indexing import compute_offsets
from pygmbr.sampling.base import Sampler, sample_permutation

# Lists are padded to a multiple of this, so that batches have few distinct shapes.
_LENGTH_MULTIPLE = 8


class LabeledCandidates(NamedTuple):
    candidates: CandidateBatch
    labels: Tensor


class _Entries(NamedTuple):
    """One row per item of a list."""

    embedding_index: Tensor
    features: Tensor
    message_features: Tensor
    is_rankable: Tensor
    labels: Tensor


class PackedLists(NamedTuple):
    lengths: Tensor
    entries: _Entries


def pack_lists(batch: CandidateBatch, item_rows: Indices, labels: Mask) -> PackedLists:
    """Drop the padding, and convert the features to half precision."""
    index = batch.is_valid.flatten().nonzero().squeeze(1)
    embedding_index, is_label = torch.from_numpy(item_rows).int(), torch.from_numpy(labels)
    features, messages = batch.features.half(), batch.message_features.half()
    padded = _Entries(embedding_index, features, messages, batch.is_rankable, is_label)
    entries = _Entries._make(column.flatten(0, 1).index_select(0, index) for column in padded)
    return PackedLists(batch.is_valid.sum(1), entries)


class CandidateStore:
    """Holds up to `capacity` list entries."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.columns: list[Tensor] = []
        self.lengths: list[Tensor] = []
        self.embeddings: list[Tensor] = []
        self.topics: list[Tensor] = []
        self.list_count = self.entry_count = self._embedded_count = 0

    def add_lists(self, lists: PackedLists) -> None:
        """Store as many of the lists as fit. `add_embeddings` must follow."""
        lengths = lists.lengths[lists.lengths.cumsum(0) <= self.capacity - self.entry_count]
        count = int(lengths.sum())
        # One allocation avoids the copy of a concatenation. Unused pages never become resident.
        self.columns = self.columns or [
            values.new_empty(self.capacity, *values.shape[1:]) for values in lists.entries
        ]
        for column, values in zip(self.columns, lists.entries, strict=True):
            column[self.entry_count : self.entry_count + count] = values[:count]
        self.lengths.append(lengths)
        self.list_count += len(lengths)
        self.entry_count += count

    def add_embeddings(self, spectral: SpectralEncoding) -> None:
        """Keep the rows of `spectral` that the lists since the previous call refer to."""
        if self.entry_count > self._embedded_count:
            index = self.columns[0][self._embedded_count : self.entry_count]
            used_rows, new_index = index.unique(return_inverse=True)
            index.copy_(new_index + sum(map(len, self.embeddings)))
            self.embeddings.append(torch.from_numpy(spectral.embeddings)[used_rows].half())
            self.topics.append(torch.from_numpy(spectral.topics)[used_rows].half())
            self._embedded_count = self.entry_count


class CandidateSampler(Sampler):
    """Yields each stored list once per epoch."""

    def __init__(self, store: CandidateStore, device: torch.device) -> None:
        self.lengths, self.embeddings, self.topics = (
            torch.cat(parts).to(device) for parts in (store.lengths, store.embeddings, store.topics)
        )
        self.offsets = compute_offsets(self.lengths)
        self.entries = _Entries._make(c[: store.entry_count].to(device) for c in store.columns)

    def __len__(self) -> int:
        return len(self.lengths)

    def iter_epoch(self, batch_size: int, generator: Generator) -> Iterator[LabeledCandidates]:
        # Bucket the lists by length to minimize padding.
        order = sample_permutation(len(self), generator)
        buckets = (self.lengths[order] - 1) // _LENGTH_MULTIPLE
        batches = order[buckets.argsort(stable=True)].split(batch_size)
        for batch_index in sample_permutation(len(batches), generator).tolist():
            yield self.sample_batch(batches[batch_index], generator)

    def sample_batch(self, examples: Tensor, generator: Generator) -> LabeledCandidates:
        lengths = self.lengths[examples].unsqueeze(1)
        max_length = int(lengths.max())
        steps = torch.arange(max_length + -max_length % _LENGTH_MULTIPLE, device=lengths.device)
        is_valid = steps < lengths
        index = (self.offsets[examples].unsqueeze(1) + steps * is_valid).flatten()
        entries = _Entries._make(
            column.index_select(0, index).unflatten(0, is_valid.shape) for column in self.entries
        )
        candidates = CandidateBatch(
            features=entries.features.float(),
            message_features=entries.message_features.float() * is_valid.unsqueeze(2),
            embeddings=torch.embedding(self.embeddings, entries.embedding_index).float(),
            topics=torch.embedding(self.topics, entries.embedding_index).float(),
            is_valid=is_valid,
            is_rankable=entries.is_rankable & is_valid,
        )
        return LabeledCandidates(candidates, entries.labels & is_valid)
