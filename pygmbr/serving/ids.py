"""Conversion of the `users`, `allow` and `deny` arguments to a model's text ids."""

from collections.abc import Iterable
from decimal import Decimal
from numbers import Integral
from typing import Any

import numpy as np

from pygmbr.data.vocabulary import Vocabulary
from pygmbr.errors import PygmbrError
from pygmbr.readers.ids import resolve_ids

type Ids = str | int | Iterable[str | int]


def parse_ids(ids: Any, parameter: str, vocabulary: Vocabulary) -> list[str]:
    """Return one id or many as `vocabulary` spells them, in order and without duplicates."""
    if hasattr(ids, "columns"):
        raise PygmbrError(f"{parameter} takes ids, not a table. Pass one of its columns.")
    # Unlike `tolist`, NumPy's scalars keep the precision of a float column.
    if hasattr(ids, "__array__") and (array := np.asarray(ids)).dtype.kind == "f":
        ids = list(np.atleast_1d(array))
    elif hasattr(ids, "to_pylist"):
        ids = ids.to_pylist()
    elif hasattr(ids, "tolist"):
        ids = ids.tolist()
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        ids = [ids]
    texts = (value if type(value) is str else format_id(value, parameter) for value in ids)
    return list(dict.fromkeys(resolve_ids(texts, vocabulary)))


def parse_id(value: object, parameter: str, vocabulary: Vocabulary) -> str:
    return resolve_ids([format_id(value, parameter)], vocabulary)[0]


def format_id(value: object, parameter: str) -> str:
    if isinstance(value, str | Integral) and not isinstance(value, bool):
        return str(value)
    if isinstance(value, Decimal) and value.is_finite() and value == int(value):
        return str(int(value))
    # From 2 ** (nmant + 1) on, a float may be a rounded integer.
    if (
        isinstance(value, float | np.floating)
        and float(value).is_integer()
        and abs(float(value)) < 2.0 ** (np.finfo(type(value)).nmant + 1)
    ):
        return str(int(value))
    raise PygmbrError(f"{parameter} takes ids as text or exact integers, not {value}.")
