"""The data that trials train and validate on."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from pygmbr.data.events import Part
from pygmbr.data.graph import BehaviorGraph
from pygmbr.data.predefined_split import hold_out_validation
from pygmbr.data.split import Split
from pygmbr.errors import PygmbrError
from pygmbr.ops.backend import Backend


class TrialData(NamedTuple):
    """A split without test events. `get_graph` is `split.graph` with a cache."""

    split: Split
    fingerprint: str
    get_graph: Callable[[Part], BehaviorGraph]


def prepare_trial_data(split: Split, backend: Backend = "torch") -> TrialData:
    """Drop the test events. Biased validation pairs are replaced by a sample of training pairs."""
    assert split.events.part is not None
    last_part = Part.TRAIN if split.has_biased_validation else Part.VALIDATION
    events = split.events.take(split.events.part <= last_part).compact_ids()
    if split.has_biased_validation:
        task = split.task
        part = hold_out_validation(events, task.target, task.scope, task.counts_repeats)
        events = replace(events, part=part)
    trial_split = replace(split, events=events)
    if not len(trial_split.get_held_out(Part.VALIDATION)):
        raise PygmbrError("Tuning needs validation pairs, and this split has none.")
    get_graph = cache(lambda part: trial_split.graph(part).with_backend(backend))
    return TrialData(trial_split, trial_split.compute_fingerprint(), get_graph)
