"""Replay: lists from each user's events up to a lead time before their first label."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pygmbr.data.events import Events
from pygmbr.data.histories import UserHistories
from pygmbr.data.task import Rule
from pygmbr.errors import PygmbrError
from pygmbr.ranking.ranker import Ranker

LeadTimes = str | Sequence[str] | None

DEFAULT_LEAD_TIMES = ("1d", "1h", "1m")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def resolve_lead_times(lead_times: LeadTimes, rule: Rule) -> dict[str, int]:
    """Return the lead times in microseconds by name, longest first."""
    if lead_times is None:
        lead_times = DEFAULT_LEAD_TIMES if rule == "time" else ()
    durations = {}
    for name in lead_times if isinstance(lead_times, list | tuple) else [lead_times]:
        if not (match := re.fullmatch(r"([0-9]{1,6})([smhd])", str(name))):
            raise PygmbrError(
                "replay_lead_times must hold integers with the unit s, m, h or d, "
                f"such as [1d,30m], not {name!r}."
            )
        durations[match[0]] = int(match[1]) * _UNIT_SECONDS[match[2]] * 10**6
    if durations and rule != "time":
        raise PygmbrError(f"replay_lead_times needs split=time, not split={rule}.")
    return dict(sorted(durations.items(), key=lambda entry: -entry[1]))


@dataclass(frozen=True, eq=False)
class ReplayStep:
    """The `rows` of the users whose history grew since the previous lead time, and its content."""

    name: str
    rows: Tensor
    histories: UserHistories


def create_replay_steps(
    stored: UserHistories, later: UserHistories, held_out: Events, lead_times: dict[str, int]
) -> list[ReplayStep]:
    """Return one step per lead time. Both histories have one row per user of `held_out`.

    Args:
        stored, later: the events before and from the model's cut-off.
        lead_times: longest first.
    """
    if not lead_times:
        return []
    assert held_out.time is not None and later.time is not None
    first_label_time = np.full(len(held_out.users), np.iinfo(np.int64).max)
    np.minimum.at(first_label_time, held_out.user, held_out.time)
    time_to_label = torch.from_numpy(first_label_time)[later.row] - later.time
    steps, previous_lengths = [], torch.zeros_like(later.lengths)
    for name, lead_time in lead_times.items():
        visible = later.filter_events(time_to_label > lead_time)
        rows = (visible.lengths > previous_lengths).nonzero().squeeze(1)
        histories = stored.take(rows).concatenate(visible.take(rows))
        steps.append(ReplayStep(name, rows, histories))
        previous_lengths = visible.lengths
    return steps


def iter_replay_lists(
    ranker: Ranker, steps: list[ReplayStep], frozen_items: Tensor
) -> Iterator[Tensor]:
    """Yield every user's list at each step. A list is ranked again only if its history grew."""
    items = frozen_items
    for step in steps:
        if len(step.rows):
            updated, _ = ranker.rank_histories(step.histories, items.shape[1])
            items = items.index_copy(0, step.rows, pad_lists(updated, items.shape[1]))
        yield items


def pad_lists(items: Tensor, length: int) -> Tensor:
    return torch.nn.functional.pad(items, (0, length - items.shape[1]), value=-1)
