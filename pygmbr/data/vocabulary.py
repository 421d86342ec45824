"""The mapping between the input's ids and tensor indices."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Distinct text ids. Tensors refer to an id by its index in `ids`."""

    ids: pa.Array

    @classmethod
    def encode(cls, column: pa.Array | pa.ChunkedArray) -> tuple[Vocabulary, NDArray[np.int32]]:
        """Return the vocabulary of a text column without nulls, and each row's index in it.

        Ids are sorted by their hash. Indices break ties between scores, so they must not follow
        the order of rows or ids: in some public sets, a higher id means a later purchase.
        """
        encoded = pc.dictionary_encode(column)
        if isinstance(encoded, pa.ChunkedArray):
            encoded = encoded.combine_chunks()
        ids = encoded.dictionary.cast(pa.large_string())
        digests = b"".join(
            blake2b(text, digest_size=16).digest()
            for text in ids.cast(pa.large_binary()).to_pylist()
        )
        order = np.argsort(np.frombuffer(digests, dtype="S16"))
        index = np.empty(len(ids), dtype=np.int32)
        index[order] = np.arange(len(ids))
        return cls(ids.take(order)), index[encoded.indices.to_numpy()]

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"Vocabulary({len(self)} ids)"

    def lookup_indices(self, ids: Iterable[str]) -> NDArray[np.int64]:
        """Return each id's index, or -1 where it is unknown."""
        lookup = self._lookup
        return np.fromiter((lookup.get(text, -1) for text in ids), dtype=np.int64)

    def map_indices(self, other: Vocabulary) -> NDArray[np.int64]:
        """Return the index in this vocabulary of each id of `other`, or -1."""
        if len(other) >= len(self):
            return pc.index_in(other.ids, self.ids).fill_null(-1).to_numpy().astype(np.int64)
        # Building the hash table costs more than probing it, so it holds the smaller side.
        indices = np.full(len(other), -1)
        if len(other):
            inverse = other.map_indices(self)
            found = np.flatnonzero(inverse >= 0)
            indices[inverse[found]] = found
        return indices

    def extend_ids(self, other: Vocabulary) -> tuple[Vocabulary, NDArray[np.int64]]:
        """Append the new ids of `other`. Also return the index of each id of `other`."""
        indices = self.map_indices(other)
        if not len(new := np.flatnonzero(indices < 0)):
            return self, indices
        indices[new] = len(self) + np.arange(len(new))
        added = other.ids.take(new).cast(self.ids.type)
        return Vocabulary(pa.concat_arrays([self.ids, added])), indices

    def take(self, indices: NDArray[np.integer]) -> Vocabulary:
        return Vocabulary(self.ids.take(indices))

    @cached_property
    def _lookup(self) -> dict[str, int]:
        return {text: index for index, text in enumerate(self.ids.to_pylist())}
