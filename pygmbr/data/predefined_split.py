"""`split=given`: sources that come already split. Test rows are checked, and decide nothing."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pygmbr.data.events import Events, Part
from pygmbr.data.holdout import TargetPairs, assign_event_partitions
from pygmbr.data.task import Scope, is_target_repeatable
from pygmbr.errors import PygmbrError
from pygmbr.ops.arrays import mark_group_starts, mark_members

# If a smaller share of the validation pairs occurs in an auxiliary behavior, the scope is `all`.
_MAX_AUXILIARY_SHARE = 0.05


def assign_target_behavior(events: Events, target: tuple[str, ...]) -> Events:
    """Label the validation and test rows of pair files, which name no behavior."""
    if not events.held_out_is_target:
        return events
    code = np.uint8(events.behaviors.index(target[-1]))
    return replace(events, behavior=np.where(events.part == Part.TRAIN, events.behavior, code))


def merge_validation_duplicates(
    events: Events, target: tuple[str, ...], counts_repeats: bool
) -> Events:
    """Turn an event that both training and validation list into one validation event."""
    assert events.part is not None
    is_validation = events.part == Part.VALIDATION
    if not is_validation.any():
        return events
    is_candidate = events.part != Part.TEST
    if events.time is None:
        # Without times, a repeated auxiliary event cannot be told from a duplicate.
        is_candidate &= events.get_behavior_mask(target)
    keys, is_validation = _compute_event_keys(events), is_validation & is_candidate
    is_duplicate = is_candidate & ~is_validation & mark_members(keys, keys[is_validation])
    if not is_duplicate.any():
        return events
    is_replaced = is_validation & mark_members(keys, keys[is_duplicate])
    # Without times, only a training file with every validation pair is taken to duplicate them.
    if counts_repeats and events.time is None and (is_validation & ~is_replaced).any():
        return events
    note = f"Removed {is_duplicate.sum():,} validation events from the training data."
    part = np.where(is_duplicate, np.int8(Part.VALIDATION), events.part)
    return replace(events, part=part, notes=(*events.notes, note)).take(~is_replaced)


def apply_predefined_split(
    events: Events, target: tuple[str, ...], scope: Scope | None, counts_repeats: bool
) -> tuple[Events, Scope]:
    """Keep the source's parts, and hold out validation pairs if it has none."""
    if events.part is None:
        raise PygmbrError(
            "split=given needs files that come split: set dataset.test_path, "
            "or choose split=time, leave_one_out or ratio."
        )
    is_target, is_train = events.get_behavior_mask(target), events.part == Part.TRAIN
    has_validation = (events.part == Part.VALIDATION).any()
    for part in (Part.VALIDATION, Part.TEST) if has_validation else (Part.TEST,):
        if not (is_target & (events.part == part)).any():
            raise PygmbrError(
                f"The {part.name.lower()} data has no '{', '.join(target)}' event. "
                f"Check dataset.{part.name.lower()}_path and dataset.target."
            )
    notes: tuple[str, ...] = ()
    if scope is None:
        scope, reason = _infer_scope(events, is_target)
        notes = (f"Using dataset.holdout_scope={scope}: {reason}.",)
    event_part = events.part.copy()
    if not has_validation:
        train = events.take(is_train)
        event_part[is_train] = hold_out_validation(train, target, scope, counts_repeats)
    return replace(events, part=event_part, notes=(*events.notes, *notes)), scope


def check_test_overlap(events: Events, target: tuple[str, ...], exclude: tuple[str, ...]) -> Events:
    """Count the test pairs that an earlier part also holds, and raise if most are duplicates."""
    is_target = events.get_behavior_mask(target)
    target_events = events.take(is_target)
    is_test = target_events.part == Part.TEST
    keys = target_events.compute_pair_keys()
    is_repeat = np.zeros(len(keys), dtype=bool)
    is_repeat[is_test] = mark_members(keys[is_test], keys[~is_test])
    if not is_repeat.any():
        return events
    event_keys = _compute_event_keys(target_events)
    is_duplicate = is_test & mark_members(event_keys, event_keys[~is_test])
    pair_count, repeat_count, duplicate_count = (
        len(np.unique(keys[mask])) for mask in (is_test, is_repeat, is_duplicate)
    )
    overlap = f"of {pair_count:,} test pairs are also in the training or validation data"
    is_excluded = not is_target_repeatable(target, exclude)
    if 2 * duplicate_count > pair_count and (is_excluded or events.time is not None):
        raise PygmbrError(
            f"{duplicate_count:,} {overlap} of '{', '.join(target)}', so the model would be "
            "trained on its test labels. Remove them there."
        )
    if not is_excluded:
        effect = "they are scored as repeats"
        if events.time is not None and duplicate_count:
            effect += f", except for {is_duplicate.sum():,} events that duplicate earlier ones"
            events = events.take(
                np.delete(np.arange(len(events)), is_target.nonzero()[0][is_duplicate])
            )
    elif events.time is not None:
        effect = "as repeats, they are not scored"
    else:
        effect = "they are excluded from the lists and count as misses"
    note = f"{repeat_count:,} {overlap}; {effect}."
    return replace(events, notes=(*events.notes, note))


def _compute_event_keys(events: Events) -> NDArray[np.int64]:
    """Return a key per row that identifies its pair and, with times, its behavior and time."""
    keys = events.compute_pair_keys()
    if events.time is None:
        return keys
    order = np.lexsort((events.time, events.behavior, keys))
    keys[order] = mark_group_starts(
        keys[order], events.behavior[order], events.time[order]
    ).cumsum()
    return keys


def _infer_scope(events: Events, is_target: NDArray[np.bool_]) -> tuple[Scope, str]:
    """Return the scope that the validation pairs indicate, and the reason for it."""
    if events.time is not None:
        # A time cut-off also holds out the views before a purchase, which would look like `all`.
        return "target", "the default for events with times"
    keys = events.compute_pair_keys()
    validation_keys = np.unique(keys[is_target & (events.part == Part.VALIDATION)])
    if not len(validation_keys):
        return "target", (
            "the default without a validation file. "
            "Set it to all if the test pairs were removed from every behavior"
        )
    share = mark_members(validation_keys, keys[~is_target & (events.part == Part.TRAIN)]).mean()
    scope: Scope = "all" if share < _MAX_AUXILIARY_SHARE else "target"
    return scope, f"{share:.0%} of the validation pairs occur in an auxiliary behavior"


def hold_out_validation(
    train: Events, target: tuple[str, ...], scope: Scope, counts_repeats: bool
) -> NDArray[np.int8]:
    """Return parts for `train` that hold out the last pair of each user with two or more."""
    is_target = train.get_behavior_mask(target)
    pairs = TargetPairs.from_events(train, is_target, counts_repeats)
    rank, count = pairs.compute_ranks()
    is_held_out = (rank == count - 1) & (count >= 2)
    part = assign_event_partitions(train, pairs, is_held_out.astype(np.int8))
    if scope == "all":
        is_same_pair = mark_members(train.compute_pair_keys(), pairs.keys[is_held_out])
        part[is_same_pair & ~is_target] = Part.VALIDATION
    return part
