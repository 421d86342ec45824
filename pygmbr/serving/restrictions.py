"""Validation of `ListOptions`, and their conversion to the ranker's arguments."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from pygmbr.data.events import normalize_behavior_name
from pygmbr.data.vocabulary import Vocabulary
from pygmbr.errors import create_choice_error
from pygmbr.models.base import Model
from pygmbr.models.protocols import Relation
from pygmbr.options import Count, check_value
from pygmbr.ranking.group_cap import GroupCap
from pygmbr.serving.artifact import ModelArtifact
from pygmbr.serving.catalog import ItemCatalog
from pygmbr.serving.ids import Ids, parse_ids
from pygmbr.serving.queries import ListOptions, QueryError, wrap_query_errors

logger = logging.getLogger("pygmbr")


@dataclass(frozen=True, kw_only=True)
class Restrictions:
    """The valid restrictions of `ListOptions`, with ids as the catalog spells them.

    They are hashable, so that equal ones share a batch, and small enough to send to Spark workers.
    """

    allow: tuple[str, ...] | None
    deny: tuple[str, ...]
    filter: str
    excluded_behaviors: tuple[int, ...]
    group_by: str | None
    max_per_group: int

    def create_deny_mask(
        self, catalog: ItemCatalog, new_items: Sequence[str] = ()
    ) -> Tensor | None:
        """Return the ranker's `denied`, over the catalog and then `new_items`."""
        if self.allow is None and not self.deny:
            return catalog.get_filter_denials(self.filter) if self.filter else None
        mask = torch.full((len(catalog) + len(new_items),), self.allow is not None)
        for ids, is_denied in ((self.allow or (), False), (self.deny, True)):
            indices = catalog.items.lookup_indices(ids)
            mask[indices[indices >= 0]] = is_denied
            if new_items:
                listed = set(ids)
                mask[[n for n, i in enumerate(new_items, len(catalog)) if i in listed]] = is_denied
        if self.filter:
            # The ranker denies the items past the mask's end, which have no attributes.
            return mask[: len(catalog)] | catalog.get_filter_denials(self.filter)
        return mask

    def create_cap(self, catalog: ItemCatalog) -> GroupCap | None:
        if self.group_by is None:
            return None
        return GroupCap(catalog.get_groups(self.group_by), self.max_per_group)

    def log_unknown_items(self, catalog: ItemCatalog) -> None:
        log_unknown_items("allow", self.allow or (), catalog)
        log_unknown_items("deny", self.deny, catalog)


def resolve_restrictions(
    options: ListOptions, artifact: ModelArtifact, relation: Relation | None = None
) -> Restrictions:
    """Validate every field of `options`, before any ranking starts. Raises `QueryError`."""
    catalog, model = artifact.catalog, artifact.ranker.model
    with wrap_query_errors("k"):
        check_value("k", options.k, Count)
    if relation is not None:
        with wrap_query_errors("relation"):
            check_value("relation", relation, Relation)
            # Without events, the ranker relates the items of the excluded pairs.
            if artifact.task.exclude != artifact.task.target:
                artifact.require_store(f"relation={relation}")
    if options.explain is not False:
        with wrap_query_errors("explain"):
            check_value("explain", options.explain, bool)
            if type(model).explain is Model.explain:
                model.explain({}, torch.empty(0), torch.empty(0))  # The base implementation raises.
    expression = ""
    if options.filter is not None:
        with wrap_query_errors("filter"):
            check_value("filter", options.filter, str)
            if expression := options.filter.strip():
                catalog.get_filter_denials(expression)
    if options.group_by is not None or options.max_per_group is not None:
        _check_cap(options, catalog)
    return Restrictions(
        allow=None if options.allow is None else _parse_items(options.allow, "allow", catalog),
        deny=() if options.deny is None else _parse_items(options.deny, "deny", catalog),
        filter=expression,
        excluded_behaviors=_resolve_behaviors(options.exclude, artifact),
        group_by=options.group_by,
        max_per_group=min(int(options.max_per_group or 0), len(catalog)),
    )


def resolve_query_ids(
    ids: Ids | None, parameter: str, vocabulary: Vocabulary
) -> tuple[pa.Array, np.ndarray]:
    """Return the distinct `ids`, by default all, and their indices. An unknown id has -1."""
    if ids is None:
        return vocabulary.ids, np.arange(len(vocabulary))
    with wrap_query_errors(parameter):
        texts = parse_ids(ids, parameter, vocabulary)
    return pa.array(texts, pa.large_string()), vocabulary.lookup_indices(texts)


def log_unknown_items(parameter: str, ids: Sequence[str], catalog: ItemCatalog) -> None:
    is_unknown = catalog.items.lookup_indices(ids) < 0
    if unknown_count := int(is_unknown.sum()):
        # A stock list often contains new items; one with no known item is likely an error.
        logger.log(
            logging.WARNING if unknown_count == len(ids) else logging.INFO,
            "%s: %d of the %d items are unknown to the model, such as '%s'.",
            *(parameter, unknown_count, len(ids), ids[int(is_unknown.argmax())]),
        )


def _check_cap(options: ListOptions, catalog: ItemCatalog) -> None:
    if options.group_by is None or options.max_per_group is None:
        raise QueryError(
            "group_by and max_per_group are used together, as in group_by=brand max_per_group=2.",
            "group_by" if options.group_by is None else "max_per_group",
        )
    with wrap_query_errors("max_per_group"):
        check_value("max_per_group", options.max_per_group, Count)
    with wrap_query_errors("group_by"):
        check_value("group_by", options.group_by, str)
        catalog.get_groups(options.group_by)


def _parse_items(ids: object, parameter: str, catalog: ItemCatalog) -> tuple[str, ...]:
    with wrap_query_errors(parameter):
        return tuple(parse_ids(ids, parameter, catalog.items))


def _resolve_behaviors(labels: object, artifact: ModelArtifact) -> tuple[int, ...]:
    """Return the indices of the behaviors in `labels` that the model does not always exclude."""
    if labels is None:
        return ()
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        labels = [labels]
    names = {normalize_behavior_name(label) for label in labels} - {*artifact.task.exclude}
    with wrap_query_errors("exclude"):
        if unknown := names - {*artifact.behaviors}:
            raise create_choice_error("behavior in exclude:", min(unknown), artifact.behaviors)
        if names:
            artifact.require_store("exclude")
    return tuple(sorted(map(artifact.behaviors.index, names)))
