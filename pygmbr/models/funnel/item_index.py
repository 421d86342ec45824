"""The frozen item side, against which every history is scored. It stays on the CPU."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from pygmbr.data.histories import UserHistories
from pygmbr.models.funnel.config import FeatureConfig
from pygmbr.models.funnel.item_graphs import ItemGraph, build_item_graphs
from pygmbr.models.funnel.pairs import EventArrays, aggregate_pairs
from pygmbr.models.funnel.spectral import SpectralEncoding, encode_spectrum
from pygmbr.models.funnel.statistics import ItemStatistics, compute_item_statistics
from pygmbr.models.protocols import Encoding
from pygmbr.ops.arrays import Floats, Indices
from pygmbr.ops.backend import Backend


class ItemIndex(NamedTuple):
    """`popular_filter` and the fields of the other parts are the keys of Funnel's encoding."""

    graphs: ItemGraph
    spectral: SpectralEncoding
    statistics: ItemStatistics
    popular_filter: Floats
    """`(rank, popular items)`: the receiving side of the low-pass filter."""

    @classmethod
    def from_parts(
        cls, graphs: ItemGraph, spectral: SpectralEncoding, statistics: ItemStatistics
    ) -> ItemIndex:
        items = statistics.popular_items
        receiving = spectral.sending[items] * spectral.degree[items]
        return cls(graphs, spectral, statistics, receiving.T.copy())

    @classmethod
    def from_encoding(cls, encoding: Encoding) -> ItemIndex:
        arrays = {name: tensor.numpy() for name, tensor in encoding.items()}
        parts = ItemGraph, SpectralEncoding, ItemStatistics
        values = (part._make(arrays[name] for name in part._fields) for part in parts)
        return cls._make([*values, arrays["popular_filter"]])

    def to_encoding(self) -> Encoding:
        arrays = self.graphs._asdict() | self.spectral._asdict() | self.statistics._asdict()
        arrays["popular_filter"] = self.popular_filter
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    @property
    def item_count(self) -> int:
        return len(self.spectral.degree) - 1

    def get_rows(self, items: Indices) -> Indices:
        """Map the padding -1 and the items that training never saw to the row `item_count`."""
        return np.where(items < 0, self.item_count, np.minimum(items, self.item_count))


class ItemSimilarity(NamedTuple):
    """The graph `cosine`, and the pairs that define it and the singular vectors."""

    graph: ItemGraph
    interactions: sp.csr_array

    @classmethod
    def from_histories(
        cls, histories: UserHistories, item_count: int, config: FeatureConfig
    ) -> ItemSimilarity:
        table = aggregate_pairs(EventArrays.from_histories(histories), config)[0]
        return cls(*build_item_graphs(table, item_count, replace(config, propagate=False)))

    def encode_spectrum(
        self, vectors: Tensor, topics: Tensor, backend: Backend
    ) -> SpectralEncoding:
        vectors, topics = (x.to("cpu", torch.float32) for x in (vectors, topics))
        return encode_spectrum(vectors, topics, self.interactions, self.graph, backend)


class ItemSide(NamedTuple):
    """What an `ItemIndex` takes from the events. The rest derives from the model's state."""

    graphs: ItemGraph
    similarity: ItemSimilarity
    statistics: ItemStatistics

    @classmethod
    def from_histories(
        cls,
        histories: UserHistories,
        item_count: int,
        config: FeatureConfig,
        cosine_graph: ItemGraph | None = None,
    ) -> ItemSide:
        table = aggregate_pairs(EventArrays.from_histories(histories), config)[0]
        graphs, interactions = build_item_graphs(table, item_count, config, cosine_graph)
        similarity = ItemSimilarity(graphs.get_first_graph(item_count), interactions)
        return cls(graphs, similarity, compute_item_statistics(table, similarity.graph, config))

    def build_index(self, vectors: Tensor, topics: Tensor, backend: Backend) -> ItemIndex:
        spectral = self.similarity.encode_spectrum(vectors, topics, backend)
        return ItemIndex.from_parts(self.graphs, spectral, self.statistics)
