"""Events divided into train, validation and test, and the graphs that may be trained on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pygmbr.data.behaviors import sort_behaviors
from pygmbr.data.events import Events, Part
from pygmbr.data.fingerprint import compute_fingerprint
from pygmbr.data.graph import BehaviorGraph, build_graph
from pygmbr.data.holdout import TargetPairs, split_per_user
from pygmbr.data.predefined_split import (
    apply_predefined_split,
    assign_target_behavior,
    check_test_overlap,
    merge_validation_duplicates,
)
from pygmbr.data.task import (
    Names,
    Rule,
    Scope,
    Task,
    is_target_repeatable,
    resolve_exclude,
    resolve_strengths,
    resolve_target,
)
from pygmbr.data.time_split import drop_later_events, split_by_time
from pygmbr.data.timestamps import Timestamp
from pygmbr.errors import PygmbrError
from pygmbr.ops.arrays import mark_members
from pygmbr.options import NonNegativeInt, check_value


@dataclass(frozen=True, eq=False)
class Split:
    """Events whose `part` is set, with the task. Created by `split_events`.

    Attributes:
        test_only_behaviors: those known from test events alone. Earlier graphs omit them, since
            even an empty edge type changes a model's parameters.
        start_times: of validation and test under `split=time`, in microseconds.
        has_biased_validation: whether the given validation pairs are unlike the test pairs, so that
            tuning holds out its own.
    """

    events: Events
    task: Task
    min_user_events: int = 0
    min_item_events: int = 0
    test_only_behaviors: tuple[str, ...] = ()
    start_times: tuple[int, int] | None = None
    has_biased_validation: bool = False

    def graph(self, upto: Part = Part.TRAIN) -> BehaviorGraph:
        """Build the graph of the events up to part `upto`, whose ids are its nodes."""
        events, task = self.events, self.task
        if upto < Part.TEST and self.test_only_behaviors:
            names = tuple(b for b in events.behaviors if b not in self.test_only_behaviors)
            events, task = events.select_behaviors(names), task.select_behaviors(names)
        assert events.part is not None
        is_visible = events.part <= upto
        is_kept = self._apply_minimum_counts(events, is_visible)
        if not (is_kept & events.get_behavior_mask(task.target)).any():
            raise PygmbrError(
                "No target event is left to train on. "
                f"Lower dataset.min_user_events (now {self.min_user_events}) and "
                f"dataset.min_item_events (now {self.min_item_events})."
            )
        graph = build_graph(replace(events, part=None).take(is_kept).compact_ids(), task)
        # Users below the minimum get popular items, and their own items must still be excluded.
        graph.filtered_events = events.take(is_visible & ~is_kept).compact_ids()
        return graph

    def get_held_out(self, part: Part) -> Events:
        """Return the labels of validation or test: the earliest event of each target pair."""
        events = self.events.take(self.events.get_behavior_mask(self.task.target))
        assert events.part is not None
        keys = events.compute_pair_keys()
        rows = np.flatnonzero(events.part == part)
        # An excluded repeat is no label, except in pair files, whose test set is scored as listed.
        if not self.task.counts_repeats and (self.task.rule != "given" or events.time is not None):
            rows = rows[~mark_members(keys[rows], keys[events.part < part])]
        if events.time is not None:
            rows = rows[np.argsort(events.time[rows])]
        _, first = np.unique(keys[rows], return_index=True)
        return events.take(rows[first]).compact_ids()

    def compute_fingerprint(self) -> str:
        """Return a digest of the events, parts, task and item attributes, in any row order."""
        return compute_fingerprint(
            self.events,
            self.task,
            self.min_user_events,
            self.min_item_events,
            self.events.item_attributes,
        )

    def _apply_minimum_counts(self, events: Events, mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Clear the rows of rare users and items in `mask`, until both minimum counts hold."""
        limits = (events.user, self.min_user_events), (events.item, self.min_item_events)
        while max(self.min_user_events, self.min_item_events) > 1:
            previous_count = mask.sum()
            for nodes, minimum in limits:
                mask = mask & (np.bincount(nodes, weights=mask) >= minimum)[nodes]
            if mask.sum() == previous_count:
                break
        return mask


def split_events(
    events: Events,
    *,
    target: Names = None,
    rule: Rule | None = None,
    exclude: Names = None,
    strengths: Mapping[str, float] | None = None,
    holdout_scope: Scope | None = None,
    min_user_events: int | None = None,
    min_item_events: int | None = None,
    validation_start: Timestamp | None = None,
    test_start: Timestamp | None = None,
    test_end: Timestamp | None = None,
    hold_out: bool = True,
) -> Split:
    """Divide events into train, validation and test.

    Args:
        target: the behavior to predict, or several. Default: the last if they are ordered,
            otherwise the one with a common name for a purchase.
        rule: default: `time` if a cut-off is set, `given` for events that come split, `time` for
            events with times, otherwise `leave_one_out`.
        exclude: the behaviors whose items a user is never recommended. Default: the target and
            negative feedback; for ratings, every behavior. If it has no target behavior, repeated
            target events are labels too.
        strengths: edge weights by behavior.
        holdout_scope: for `given`, whether held-out pairs were removed from the `target` only or
            from `all` behaviors. Default: what the validation pairs indicate, otherwise `target`.
        min_user_events, min_item_events: users and items with fewer events are not trained on.
        validation_start, test_start: the cut-offs of `time`: ISO 8601 text, a date or a Unix time,
            in UTC unless it has an offset.
        test_end: the time from which events are dropped, in the same formats.
        hold_out: if false, every event is a training event, unless the source comes split.
    """
    check_value("split", rule, Rule | None)
    check_value("dataset.holdout_scope", holdout_scope, Scope | None)
    check_value("dataset.min_user_events", min_user_events, NonNegativeInt | None)
    check_value("dataset.min_item_events", min_item_events, NonNegativeInt | None)
    has_cutoff = any(time is not None for time in (validation_start, test_start, test_end))
    rule = _resolve_rule(events, rule, has_cutoff)
    targets = resolve_target(events, target)
    counts_repeats = is_target_repeatable(targets, resolve_exclude(events, exclude, targets))
    if rule == "time" and events.time is None:
        raise PygmbrError(
            "split=time needs times, and these events have none. "
            "Set dataset.columns.time, or use split=leave_one_out."
        )
    if test_end is not None:
        events = drop_later_events(events, test_end)
    if events.part is not None:
        events = assign_target_behavior(events, targets)
        events = merge_validation_duplicates(events, targets, counts_repeats)
        if rule != "given":
            note = f"The source's own split is ignored: split={rule} divides all its events."
            events = replace(events, part=None, notes=(*events.notes, note))
    is_target = events.get_behavior_mask(targets)
    _check_target_events(events, targets, is_target)

    scope: Scope = "target"
    start_times = None
    if rule == "given":
        events, scope = apply_predefined_split(events, targets, holdout_scope, counts_repeats)
    elif not hold_out:
        events = replace(events, part=np.zeros(len(events), dtype=np.int8))
    else:
        pairs = TargetPairs.from_events(events, is_target, counts_repeats)
        if rule == "time":
            events, start_times = split_by_time(events, pairs, validation_start, test_start)
        else:
            events = split_per_user(events, pairs, rule)

    test_only_behaviors: tuple[str, ...] = ()
    if not events.ordered:
        counts = _count_behaviors(events, Part.VALIDATION)
        test_only_behaviors = tuple(name for name, count in counts.items() if not count)
        events = _infer_behavior_order(events, targets)
    excluded = resolve_exclude(events, exclude, targets)
    if rule == "given":
        events = check_test_overlap(events, targets, excluded)
    task = Task(targets, excluded, resolve_strengths(events, strengths), rule, scope)
    minimum_counts = min_user_events or 0, min_item_events or 0
    return Split(events, task, *minimum_counts, test_only_behaviors, start_times)


def _resolve_rule(events: Events, rule: Rule | None, has_cutoff: bool) -> Rule:
    if has_cutoff and rule not in (None, "time"):
        raise PygmbrError(
            "dataset.validation_start, dataset.test_start and dataset.test_end "
            f"need split=time, not split={rule}."
        )
    if rule is not None or has_cutoff:
        return rule or "time"
    if events.part is not None:
        return "given"
    return "leave_one_out" if events.time is None else "time"


def _check_target_events(
    events: Events, target: tuple[str, ...], is_target: NDArray[np.bool_]
) -> None:
    is_train = True if events.part is None else events.part == Part.TRAIN
    if not (is_target & is_train).any():
        present = [events.behaviors[code] for code in np.unique(events.behavior[~is_target])]
        raise PygmbrError(
            f"The target '{', '.join(target)}' has no events to train on. "
            f"Set dataset.target to one that has: {', '.join(present)}."
        )


def _count_behaviors(events: Events, upto: Part) -> dict[str, int]:
    assert events.part is not None
    counts = np.bincount(events.behavior[events.part <= upto], minlength=len(events.behaviors))
    return dict(zip(events.behaviors, counts.tolist(), strict=True))


def _infer_behavior_order(events: Events, target: tuple[str, ...]) -> Events:
    order = sort_behaviors(_count_behaviors(events, Part.TRAIN), target)
    note = f"Behaviors ordered weakest first as {', '.join(order)}; dataset.behaviors sets another."
    return replace(events.select_behaviors(order), ordered=True, notes=(*events.notes, note))
