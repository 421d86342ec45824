"""The prediction task, and the resolution of its options against the events."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pygmbr.data.behaviors import is_negative_feedback, is_purchase
from pygmbr.data.events import Events, normalize_behavior_name
from pygmbr.errors import PygmbrError, create_choice_error
from pygmbr.options import NonNegativeFloat, check_value

Rule = Literal["given", "time", "leave_one_out", "ratio"]
Scope = Literal["target", "all"]
Names = str | Sequence[str] | None


@dataclass(frozen=True)
class Task:
    """What to predict. Saved models store these fields by name.

    Attributes:
        target: the behaviors whose union is predicted.
        exclude: the behaviors whose items are never recommended to that user again.
        strengths: the edge weights that the user set, by behavior.
        rule, scope: how held-out pairs were chosen, and whether they were removed from the target
            only or from every behavior. A model that generates its own labels reproduces both.
    """

    target: tuple[str, ...]
    exclude: tuple[str, ...]
    strengths: dict[str, float]
    rule: Rule
    scope: Scope = "target"

    @property
    def counts_repeats(self) -> bool:
        """Whether a repeated target event is a label."""
        return is_target_repeatable(self.target, self.exclude)

    def select_behaviors(self, names: Sequence[str]) -> Task:
        """Return the task restricted to the behaviors in `names`."""
        return replace(
            self,
            target=tuple(name for name in self.target if name in names),
            exclude=tuple(name for name in self.exclude if name in names),
            strengths={name: value for name, value in self.strengths.items() if name in names},
        )


def is_target_repeatable(target: tuple[str, ...], exclude: tuple[str, ...]) -> bool:
    return set(target).isdisjoint(exclude)


def resolve_target(events: Events, target: Names) -> tuple[str, ...]:
    """Default to the last behavior if they are ordered, otherwise to the purchase behaviors."""
    if target:
        return resolve_names(events, target, "dataset.target")
    if events.ordered or len(events.behaviors) == 1:
        return events.behaviors[-1:]
    purchases = tuple(filter(is_purchase, events.behaviors))
    if not purchases:
        raise PygmbrError(
            f"Set dataset.target to the behavior to predict: {', '.join(events.behaviors)}."
        )
    return purchases


def resolve_exclude(events: Events, exclude: Names, target: tuple[str, ...]) -> tuple[str, ...]:
    """Default to negative feedback and `target` or, for ratings, to every behavior."""
    if exclude is not None:
        return resolve_names(events, exclude, "dataset.exclude")
    if events.rating is not None:
        return events.behaviors
    negative = (b for b in events.behaviors if is_negative_feedback(b) and b not in target)
    return (*negative, *target)


def resolve_strengths(events: Events, strengths: Mapping[str, float] | None) -> dict[str, float]:
    check_value("dataset.strengths", strengths or {}, Mapping)
    resolved = {}
    for label, strength in (strengths or {}).items():
        (name,) = resolve_names(events, label, "dataset.strengths")
        check_value(f"dataset.strengths.{name}", strength, NonNegativeFloat)
        resolved[name] = float(strength)
    return resolved


def resolve_names(events: Events, labels: Names, option: str) -> tuple[str, ...]:
    """Normalize and validate one label or several. The order is that of `events.behaviors`."""
    values = labels if isinstance(labels, Sequence) and not isinstance(labels, str) else [labels]
    names = [normalize_behavior_name(value) for value in values]
    for name in names:
        if name not in events.behaviors:
            raise create_choice_error(f"behavior in {option}:", name, events.behaviors)
    return tuple(name for name in events.behaviors if name in names)
