"""Validation of a dataclass's options against their type annotations."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pygmbr.errors import PygmbrError, create_choice_error


@dataclass(frozen=True)
class Between:
    low: float
    high: float = math.inf


Count = Annotated[int, Between(1)]
NonNegativeInt = Annotated[int, Between(0)]
NonNegativeFloat = Annotated[float, Between(0)]
UnitInterval = Annotated[float, Between(0, 1)]

_TYPE_DESCRIPTIONS = {
    int: "an integer",
    float: "a number",
    bool: "true or false",
    NoneType: "null",
}


def check_names(options_class: type, options: Mapping[str, Any], prefix: str) -> None:
    """Reject keyword arguments that the dataclass `options_class` does not have."""
    valid = [field.name for field in fields(options_class)]
    for name in options:
        if name not in valid:
            raise create_choice_error(f"{prefix} option", name, valid)


def check_values(instance: Any, prefix: str = "") -> None:
    hints = get_type_hints(type(instance), include_extras=True)
    for field in fields(instance):
        name = f"{prefix}.{field.name}" if prefix else field.name
        check_value(name, getattr(instance, field.name), hints[field.name])


def check_value(name: str, value: object, hint: Any) -> None:
    if not _matches_type(value, hint):
        raise PygmbrError(f"{name} must be {_describe_type(hint)}, not {value!r}.")


def _matches_type(value: Any, hint: Any) -> bool:
    origin, args = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return any(_matches_type(value, member) for member in args)
    if origin is Literal:
        return value in args
    if origin is Annotated:
        return _matches_type(value, args[0]) and args[1].low <= value <= args[1].high
    if origin in (list, tuple):
        return isinstance(value, list | tuple) and all(
            _matches_type(entry, args[0]) for entry in value
        )
    if hint in (int, float):
        number_type = Integral if hint is int else Real
        return (
            isinstance(value, number_type) and not isinstance(value, bool) and math.isfinite(value)
        )
    return isinstance(value, hint)


def _describe_type(hint: Any) -> str:
    origin, args = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return " or ".join(_describe_type(member) for member in args)
    if origin is Literal:
        return " or ".join(map(str, args))
    if origin is Annotated:
        low, high = args[1].low, args[1].high
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        return f"{_describe_type(args[0])} {bounds}"
    if origin in (list, tuple):
        return f"a list, each entry {_describe_type(args[0])}"
    return _TYPE_DESCRIPTIONS.get(hint, "a string")
