"""Funnel, this project's own model. `docs/funnel.md` describes the method."""

import logging
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pygmbr.data.graph import BehaviorGraph
from pygmbr.data.histories import UserHistories
from pygmbr.errors import PygmbrError
from pygmbr.models.base import Encoding, Explanation, Losses, Model
from pygmbr.models.funnel.batching import rerank_lists, score_history_batches, split_by_length
from pygmbr.models.funnel.candidates import CandidateBatch, CandidateGenerator
from pygmbr.models.funnel.config import BehaviorSchema, FeatureConfig
from pygmbr.models.funnel.explanation import VIA_ITEM_COUNT, explain_items
from pygmbr.models.funnel.item_index import ItemIndex, ItemSide, ItemSimilarity
from pygmbr.models.funnel.masking import (
    estimate_visited_fraction,
    is_auxiliary_preserved,
    iter_masking_rounds,
)
from pygmbr.models.funnel.reranker import (
    ListwiseReranker,
    aggregate_messages,
    compute_similarity_kernels,
)
from pygmbr.models.funnel.retrieval import MAX_RETRIEVAL_SCORE, create_channel_weights
from pygmbr.models.funnel.sampler import CandidateSampler, CandidateStore, LabeledCandidates
from pygmbr.models.funnel.spectral import SpectralEncoding, compute_singular_vectors
from pygmbr.models.funnel.training_lists import collect_training_lists, iter_round_indexes
from pygmbr.models.protocols import SparseScores
from pygmbr.models.search_space import LogUniform
from pygmbr.ops.arrays import Floats, Indices
from pygmbr.options import Count, NonNegativeFloat, NonNegativeInt

log = logging.getLogger("pygmbr")

# The logit of padding and of excluded items.
_MASKED_LOGIT = -1e4
# `rank=auto` keeps an item matrix near this many numbers, within the range.
_ITEM_MATRIX_SIZE, _MIN_RANK, _MAX_RANK = 1 << 23, 32, 128
# `entries=auto`. A model of `split=time` is retrained as the log grows, so its budget is lower.
_TIME_SPLIT_ENTRIES, _PER_USER_SPLIT_ENTRIES = 2_000_000, 8_000_000
_NORMALIZATION_ENTRY_COUNT = 100_000


class Funnel(Model):
    """Generates candidates and reranks them from graph features, with no per-user parameters.

    A history's candidate list holds its own items and the best others by retrieval score.
    `ListwiseReranker` maps the features of each entry to the probability that it is the next
    target. The other retrieved items get negative scores, in retrieval order.

    Args:
        heads: the number of rerankers, whose logits are averaged.
        rank: the number of singular vectors in an item embedding. With `auto`, it falls as the
            item count grows.
        topic_inputs: the number of embedding dimensions that the reranker reads.
        neighbors: the number of nearest neighbors per item.
        history: the maximum number of items per user.
        candidates: the number of list entries from outside the history. With `auto`, it grows
            with the fraction of labels that are not in their query's history.
        retrieved_items: the number of items that retrieval ranks, the candidates included.
        popular_items: the number of items that retrieval scores besides the history's neighbors.
            For both, None means every item.
        similar_by: whether item similarity uses the auxiliary `visits` or `all` interactions.
            `auto` selects `visits` if they cover most target pairs and masking preserves them, so
            that all rounds share one similarity graph.
        rounds, entries, users_per_round: the limits of masking. `entries` counts the items of all
            training lists, and so bounds time and memory.
        memory_limit: in GiB. Training is refused if its estimated peak is higher.
        use_times, use_attributes, propagate, extended_features: for ablations.
    """

    name = "funnel"
    trainer_defaults = {
        "lr": 5e-3,
        "schedule": "linear",
        "steps_per_epoch": 1500,
        "min_batch_size": 16,
        "max_epochs": 2,
        # Scoring a user costs about as much as training on one.
        "validate_every": 2,
        "validation_users": 5000,
    }
    search_space = {
        "trainer.lr": LogUniform(2e-3, 1e-2),
        "trainer.max_epochs": [2, 3, 4],
        "model.width": [32, 48, 64],
        "model.heads": [1, 2],
        "model.topic_inputs": [0, 16, 64],
        "model.candidates": ["auto", 150],
    }
    legacy_options = {"retrieved_items": None, "popular_items": None, "extended_features": False}
    is_inductive = True
    saves_encoding = True
    has_static_shapes = True

    width: Count = 48
    heads: Count = 1
    message_rounds: NonNegativeInt = 2
    rank: Count | Literal["auto"] = "auto"
    topic_inputs: NonNegativeInt = 64
    neighbors: Count = 64
    history: Count = 256
    candidates: Count | Literal["auto"] = "auto"
    retrieved_items: Count | None = 200
    popular_items: Count | None = 2048
    similar_by: Literal["auto", "visits", "all"] = "auto"
    rounds: Count = 20
    entries: Count | Literal["auto"] = "auto"
    users_per_round: Count = 40_000
    memory_limit: NonNegativeFloat = 16.0
    use_times: bool = True
    use_attributes: bool = True
    propagate: bool = True
    extended_features: bool = True

    def list_variants(self, graph: BehaviorGraph) -> list[dict[str, Any]]:
        is_time_split = graph.task.rule == "time"
        derived: dict[str, Any] = {
            "rank": min(_MAX_RANK, max(_MIN_RANK, _ITEM_MATRIX_SIZE // graph.num_items // 16 * 16)),
            "entries": _TIME_SPLIT_ENTRIES if is_time_split else _PER_USER_SPLIT_ENTRIES,
        }
        if "auto" in (self.candidates, self.similar_by):
            visited_fraction = estimate_visited_fraction(graph)
            use_visits = visited_fraction > 0.5 and is_auxiliary_preserved(graph)
            derived["candidates"] = round(24 + 76 * (1 - visited_fraction) ** 1.5)
            derived["similar_by"] = "visits" if use_visits else "all"
        return [{name: value for name, value in derived.items() if getattr(self, name) == "auto"}]

    def build(self, graph: BehaviorGraph) -> None:
        resolved = replace(self, **self.list_variants(graph)[0])
        # An item known only by its attributes has a row, like one whose events a round masks.
        attributes = graph.events.item_attributes if self.use_attributes else None
        items = graph.events.items if attributes is None else graph.events.list_catalog_items()
        config = FeatureConfig(
            schema=BehaviorSchema.from_graph(graph),
            backend=graph.backend,
            max_history_length=self.history,
            neighbor_count=self.neighbors,
            candidate_count=int(resolved.candidates),
            popular_item_count=self.popular_items,
            use_times=self.use_times and graph.events.time is not None,
            visits_only=resolved.similar_by == "visits" and bool(graph.auxiliary),
            propagate=self.propagate,
            extended=self.extended_features,
        )
        self.candidate_generator = CandidateGenerator(
            config if attributes is None else replace(config, attributes=attributes.reindex(items))
        )
        self.trained_item_count = graph.num_items
        self.max_entries = int(resolved.entries)
        self.histories = UserHistories.from_events(graph.events).to(graph.device)
        for cache_name in ("_similarity", "_item_side"):
            vars(self).pop(cache_name, None)
        rank = min(int(resolved.rank), -(-graph.num_items // 8))
        self.vectors = torch.nn.Buffer(torch.zeros(len(items), rank, device=graph.device))
        self.topics = torch.nn.Buffer(self.vectors[:, : self.topic_inputs].clone())

        # The feature and channel counts depend on the graph, so a log of one item determines them.
        probe = self.histories.take(self.histories.lengths.argmax().unsqueeze(0))
        probe = replace(probe, item=torch.zeros_like(probe.item))
        index = ItemSide.from_histories(probe, 1, config).build_index(
            self.vectors[:1], self.topics[:1], graph.backend
        )
        weights = torch.from_numpy(create_channel_weights(index, config)).to(graph.device)
        self.channel_weights = torch.nn.Buffer(weights, persistent=self.extended_features)
        batch, *_ = self._generate_candidates(index, probe)
        batch = self._convert_batch(batch)
        self.mean = torch.nn.Buffer(torch.zeros_like(batch.features[0, 0]))
        self.scale = torch.nn.Buffer(torch.ones_like(self.mean))
        inputs = self._build_inputs(batch, compute_similarity_kernels(batch.embeddings))
        self.head = torch.nn.ModuleList(
            ListwiseReranker(inputs.shape[2], self.width, self.message_rounds)
            for _ in range(self.heads)
        )

    def solve(self, graph: BehaviorGraph) -> None:
        self._check_memory_limit(graph)
        rank = self.vectors.shape[1]
        interactions = self._similarity.interactions
        self.vectors.copy_(compute_singular_vectors(interactions, rank, graph.backend))
        embeddings = torch.from_numpy(self._encode_spectrum().embeddings)
        self.topics.copy_(F.normalize(embeddings[:-1, : self.topic_inputs], dim=1))

    def sampler(self, graph: BehaviorGraph) -> CandidateSampler | None:
        generator, seed = self.candidate_generator, int(torch.randint(1 << 31, ()))
        rounds = iter_masking_rounds(
            self.histories.to("cpu"), graph.events, graph.task, self.users_per_round, seed
        )
        shares_cosine = generator.config.visits_only and is_auxiliary_preserved(graph)
        indexed_rounds = iter_round_indexes(
            islice(rounds, self.rounds),
            self._encode_spectrum(),
            self._similarity.graph if shares_cosine else None,
            generator.config,
        )
        store, weights = CandidateStore(self.max_entries), self._get_channel_weights()
        collect_training_lists(generator, indexed_rounds, weights, store, len(graph.target_pairs()))
        self.channel_weights.copy_(torch.from_numpy(weights))
        if not store.list_count:
            log.warning(
                "Funnel has too few target events to train on, and ranks by retrieval score."
            )
            for head in self.head:
                torch.nn.init.zeros_(head.get_parameter("last.weight"))
            return None
        sampler = CandidateSampler(store, self.mean.device)
        step = -(-store.entry_count // _NORMALIZATION_ENTRY_COUNT)
        features = sampler.entries.features[::step].float()
        self.mean.copy_(features.mean(0))
        self.scale.copy_(1 / features.std(0, correction=0).clamp(min=0.25))
        return sampler

    def loss(self, batch: LabeledCandidates) -> Losses:
        targets = batch.labels / batch.labels.sum(1, keepdim=True)
        logits = self._compute_logits(batch.candidates)
        return {"softmax": -(logits.log_softmax(2) * targets).sum(2).mean()}

    def encode(self) -> Encoding:
        backend = self.candidate_generator.config.backend
        return self._item_side.build_index(self.vectors, self.topics, backend).to_encoding()

    def score(self, encoding: Encoding, users: Tensor) -> Tensor:
        return self._to_dense(self._score_lists(encoding, self.histories.take(users)))

    def score_candidates(self, encoding: Encoding, users: Tensor) -> Tensor | SparseScores:
        return self.score_histories(encoding, self.histories.take(users))

    def score_histories(
        self, encoding: Encoding, histories: UserHistories
    ) -> Tensor | SparseScores:
        scores = self._score_lists(encoding, histories)
        # Scores of every item are cheaper to rank as a matrix.
        is_dense = self.retrieved_items is None and self.popular_items is None
        return self._to_dense(scores) if is_dense else scores

    def explain(self, encoding: Encoding, users: Tensor, items: Tensor) -> Explanation:
        return self.explain_histories(encoding, self.histories.take(users), items)

    def explain_histories(
        self, encoding: Encoding, histories: UserHistories, items: Tensor
    ) -> Explanation:
        """Return the explanation of `items[n]` for row `n` of `histories`."""
        generator, index = self.candidate_generator, ItemIndex.from_encoding(encoding)
        behaviors = np.empty((len(items), len(generator.config.schema.stage)), bool)
        via, histories = np.empty((len(items), VIA_ITEM_COUNT), np.int64), histories.to("cpu")
        for rows in split_by_length(histories.lengths):
            behaviors[rows.numpy()], via[rows.numpy()] = explain_items(
                generator, index, histories.take(rows), items[rows].numpy(force=True)
            )
        return Explanation._make(torch.from_numpy(x).to(items.device) for x in (behaviors, via))

    @cached_property
    def _similarity(self) -> ItemSimilarity:
        """All that training needs of the unmasked graph."""
        config = self.candidate_generator.config
        return ItemSimilarity.from_histories(self.histories, len(self.vectors), config)

    @cached_property
    def _item_side(self) -> ItemSide:
        """Computed on demand, because a model that is loaded with its encoding never needs it."""
        config, similarity = self.candidate_generator.config, vars(self).pop("_similarity", None)
        return ItemSide.from_histories(
            self.histories, len(self.vectors), config, similarity and similarity.graph
        )

    def _encode_spectrum(self) -> SpectralEncoding:
        backend = self.candidate_generator.config.backend
        return self._similarity.encode_spectrum(self.vectors, self.topics, backend)

    def _get_channel_weights(self) -> Floats:
        return self.channel_weights.numpy(force=True).astype(np.float32)

    def _check_memory_limit(self, graph: BehaviorGraph) -> None:
        """The bytes per event, item and list entry approximate measured peaks of training."""
        item_count, rank = self.vectors.shape
        byte_counts = {
            "the libraries": 2**30,
            "the events (dataset.min_user_events)": 250 * len(graph.events),
            f"the items (model.rank={rank}, model.neighbors={self.neighbors}, "
            "dataset.min_item_events)": item_count * (40 * rank + 40 * self.neighbors),
            f"the training lists (model.entries={self.max_entries})": self.max_entries
            * (2 * len(self.mean) + 20),
        }
        if (total := sum(byte_counts.values()) / 2**30) > self.memory_limit:
            parts = (f"{count / 2**30:.1f} for {name}" for name, count in byte_counts.items())
            raise PygmbrError(
                f"Funnel needs about {total:.1f} GiB to train: {'; '.join(parts)}. "
                f"Change these options, or raise model.memory_limit (now {self.memory_limit:g})."
            )

    def _score_lists(self, encoding: Encoding, histories: UserHistories) -> SparseScores:
        score_batch = partial(self._score_batch, ItemIndex.from_encoding(encoding))
        items, scores = score_history_batches(score_batch, histories)
        return SparseScores(
            torch.from_numpy(items).to(self.mean.device), torch.from_numpy(scores).to(self.mean)
        )

    # A session's time is the dispatch of small operations, which this shortens.
    @torch.inference_mode()
    def _score_batch(self, index: ItemIndex, histories: UserHistories) -> tuple[Indices, Floats]:
        batch, items, rest_items, rest_scores = self._generate_candidates(index, histories)
        probabilities = rerank_lists(self._compute_probabilities, batch, self.mean.is_cpu)
        return (
            np.concatenate([items, rest_items], 1),
            np.concatenate([probabilities, rest_scores - MAX_RETRIEVAL_SCORE], 1, dtype=np.float32),
        )

    def _to_dense(self, scores: SparseScores) -> Tensor:
        """Drop the items that training never saw, and rank unretrieved items last."""
        item_count = self.trained_item_count
        scores = scores._replace(items=scores.items.masked_fill(scores.items >= item_count, -1))
        return scores.to_dense(self.vectors.new_full((item_count,), -4 * MAX_RETRIEVAL_SCORE))

    def _generate_candidates(
        self, index: ItemIndex, histories: UserHistories
    ) -> tuple[CandidateBatch, Indices, Indices, Floats]:
        """Return the reranker's input, its rankable items, and the other items and scores."""
        generator = self.candidate_generator
        history = generator.encode_histories(index, histories)
        lists, rest_items, rest_scores = generator.retrieve_candidates(
            index, history, self._get_channel_weights(), self.retrieved_items
        )
        batch = generator.compute_features(index, history, lists)
        return batch, np.where(lists.is_rankable, lists.items, -1), rest_items, rest_scores

    def _convert_batch(self, batch: CandidateBatch) -> CandidateBatch:
        """Convert to the device and precision of the weights."""
        weights = self.vectors
        if weights.is_cpu and weights.dtype == torch.float32:
            return batch
        return CandidateBatch._make(
            x.to(weights if x.is_floating_point() else weights.device) for x in batch
        )

    def _build_inputs(self, batch: CandidateBatch, kernels: Tensor) -> Tensor:
        features = (batch.features - self.mean).mul_(self.scale)
        aggregated = aggregate_messages(kernels, batch.message_features)
        return torch.cat([features, aggregated, 2 * batch.topics], 2)

    def _compute_probabilities(self, batch: CandidateBatch) -> Floats:
        return self._compute_logits(self._convert_batch(batch)).mean(0).softmax(1).numpy(force=True)

    def _compute_logits(self, batch: CandidateBatch) -> Tensor:
        """Return `(heads, batch, length)` logits: the retrieval score plus each head's output."""
        kernels = compute_similarity_kernels(batch.embeddings)
        inputs = self._build_inputs(batch, kernels)
        logits = torch.stack([head(inputs, kernels, batch.is_valid) for head in self.head])
        return (logits + batch.features[:, :, 0]).masked_fill(~batch.is_rankable, _MASKED_LOGIT)
