"""Generation of the labeled candidate lists that train the reranker."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pygmbr.models.funnel.batching import split_by_length
from pygmbr.models.funnel.candidates import (
    CandidateGenerator,
    CandidateLists,
)
from pygmbr.models.funnel.config import FeatureConfig
from pygmbr.models.funnel.histories import HistoryFeatures
from pygmbr.models.funnel.item_graphs import ItemGraph, build_item_graphs
from pygmbr.models.funnel.item_index import ItemIndex
from pygmbr.models.funnel.masking import MaskingRound
from pygmbr.models.funnel.pairs import EventArrays, aggregate_pairs
from pygmbr.models.funnel.retrieval import build_pool, collect_label_channels, fit_channel_weights
from pygmbr.models.funnel.sampler import CandidateStore, PackedLists, pack_lists
from pygmbr.models.funnel.spectral import (
    SpectralEncoding,
    align_topics,
    compute_singular_vectors,
    encode_spectrum,
)
from pygmbr.models.funnel.statistics import compute_item_statistics
from pygmbr.ops.arrays import Floats, Indices, Mask
from pygmbr.ops.threads import map_in_threads

# Masking stops early once both are reached, because further rounds would only repeat labels.
_LABELS_PER_TARGET_PAIR, _MIN_LIST_COUNT = 1.5, 15_000
# Queries are sorted by length within blocks of this size, and a round can end after any block.
_BLOCK_QUERY_COUNT = 1024
_CHANNEL_FIT_QUERY_COUNT = 2048
_ITEM_DROPOUT = 0.02


def iter_round_indexes(
    rounds: Iterable[MaskingRound],
    spectral: SpectralEncoding,
    shared_cosine: ItemGraph | None,
    config: FeatureConfig,
) -> Iterator[tuple[MaskingRound, ItemIndex]]:
    """Yield each round with the item side of its visible events.

    Args:
        spectral: that of the unmasked graph.
        shared_cosine: its cosine graph, if masking preserves the pairs that define both.
    """
    item_count, graphs = len(spectral.degree) - 1, None
    rank, topics = spectral.embeddings.shape[1], torch.from_numpy(spectral.topics[:-1])
    for masking_round in rounds:
        if not masking_round.shares_similarity:
            graphs = None
        if not (len(masking_round.users) and len(masking_round.visible.item)):
            continue
        table = aggregate_pairs(EventArrays.from_histories(masking_round.visible), config)[0]
        if graphs is None:
            graphs, interactions = build_item_graphs(table, item_count, config, shared_cosine)
            if shared_cosine is None:
                vectors = compute_singular_vectors(interactions, rank, config.backend)
                cosine_graph = graphs.get_first_graph(item_count)
                spectral = align_topics(
                    encode_spectrum(vectors, topics, interactions, cosine_graph, config.backend)
                )
                del vectors, cosine_graph
            del interactions
        statistics = compute_item_statistics(table, graphs.get_first_graph(item_count), config)
        del table
        yield masking_round, ItemIndex.from_parts(graphs, spectral, statistics)
        del masking_round, statistics


def collect_training_lists(
    generator: CandidateGenerator,
    rounds: Iterable[tuple[MaskingRound, ItemIndex]],
    channel_weights: Floats,
    store: CandidateStore,
    target_pair_count: int,
) -> None:
    """Store the lists that contain a label, until a limit is reached.

    The first round also fits `channel_weights`, in place.
    """
    max_entries, spectral = store.capacity, None
    remaining_labels = _LABELS_PER_TARGET_PAIR * target_pair_count
    # The store is full once the longest possible list would not fit.
    config = generator.config
    entry_limit = max(1, max_entries - config.candidate_count - config.max_history_length)
    for masking_round, index in rounds:
        if spectral is None and config.extended:
            channel_weights[:] = _fit_retrieval(generator, index, masking_round, channel_weights)
        if spectral is not None and spectral is not index.spectral:
            store.add_embeddings(spectral)
        spectral = index.spectral
        round_limit = store.entry_count + masking_round.budget_fraction * max_entries
        label_queries = partial(_label_queries, generator, index, masking_round, channel_weights)
        for block in torch.arange(len(masking_round.users)).split(_BLOCK_QUERY_COUNT):
            batches = [block[rows] for rows in split_by_length(masking_round.lengths[block])]
            # Threads finish in any order, so each batch gets its own random generator.
            jobs = list(zip(batches, torch.randint(1 << 62, (len(batches),)).tolist(), strict=True))
            for lists in filter(None, map_in_threads(label_queries, jobs)):
                store.add_lists(lists)
            if store.entry_count >= min(round_limit, entry_limit):
                break
        remaining_labels -= len(masking_round.labels)
        # They are as large as the log, so release them before the next round allocates its own.
        del masking_round, index, label_queries
        if store.entry_count >= entry_limit or (
            remaining_labels <= 0 and store.list_count >= _MIN_LIST_COUNT
        ):
            break
    if spectral is not None:
        store.add_embeddings(spectral)


def _label_queries(
    generator: CandidateGenerator,
    index: ItemIndex,
    masking_round: MaskingRound,
    channel_weights: Floats,
    job: tuple[Tensor, int],
) -> PackedLists | None:
    """Return the lists that contain a label. `job` has the queries' indices and a seed."""
    queries, seed = job
    histories = masking_round.get_queries(queries)
    history = generator.encode_histories(index, histories)
    lists, *_ = generator.retrieve_candidates(index, history, channel_weights)
    labels = lists.is_rankable & _mark_labels(masking_round, histories.user, lists.items)
    if not (has_label := labels.any(1)).any():
        return None
    lists = _drop_item_statistics(lists.take_lists(has_label), index, history, seed)
    batch = generator.compute_features(index, history, lists)
    return pack_lists(batch, index.get_rows(lists.items), labels[has_label])


def _drop_item_statistics(
    lists: CandidateLists, index: ItemIndex, history: HistoryFeatures, seed: int
) -> CandidateLists:
    """Turn random history items into unknown ones, of which the log may have no example."""
    is_dropped = np.random.default_rng(seed).random(lists.items.shape) < _ITEM_DROPOUT
    is_dropped &= lists.pair_index < len(history.pairs)
    return lists._replace(
        items=np.where(is_dropped, index.item_count, lists.items),
        retrieval_features=lists.retrieval_features * ~is_dropped[:, :, None],
    )


def _fit_retrieval(
    generator: CandidateGenerator, index: ItemIndex, masking_round: MaskingRound, weights: Floats
) -> Floats:
    def collect_channels(queries: Tensor) -> Floats:
        histories = masking_round.get_queries(queries)
        pool = build_pool(index, generator.encode_histories(index, histories), generator.config)
        return collect_label_channels(pool, _mark_labels(masking_round, histories.user, pool.items))

    batches = split_by_length(masking_round.lengths[:_CHANNEL_FIT_QUERY_COUNT])
    return fit_channel_weights(weights, np.concatenate(map_in_threads(collect_channels, batches)))


def _mark_labels(masking_round: MaskingRound, users: Tensor, items: Indices) -> Mask:
    return masking_round.labels.contains(users.unsqueeze(1), torch.from_numpy(items)).numpy()
