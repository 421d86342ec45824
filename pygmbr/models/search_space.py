"""The types in which a model declares the options that `pygmbr.tune` searches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Uniform:
    """Numbers from `low` to `high` inclusive. They are integers if both bounds are."""

    low: float
    high: float


@dataclass(frozen=True)
class LogUniform(Uniform):
    """Like `Uniform`, on a logarithmic scale. `low` must be positive."""


type SearchSpace = Mapping[str, Uniform | Sequence[Any]]
"""A range or a list of choices by dotted option name, such as `model.l2` or `trainer.lr`."""
