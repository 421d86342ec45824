"""Evaluation of an item filter as a mask over the rows of `ItemAttributes`."""

import math
from contextlib import suppress
from datetime import UTC, datetime
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pygmbr.data.filter_syntax import Expression, FilterError, Predicate, Token, parse_filter
from pygmbr.data.items import ItemAttributes, describe_type
from pygmbr.errors import PygmbrError

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
# Three decimals may be a thousands group.
_PLAIN_NUMBER_PATTERN = r"^-?\d+(\.(\d\d?|\d{4,}))?$"


def compute_filter_mask(expression: str, attributes: ItemAttributes) -> NDArray[np.bool_]:
    """Return a mask of the rows for which `expression` is true. A blank one selects every row.

    As in SQL, a comparison with a missing value is unknown, and so is its negation. A condition
    on a list holds if it holds for any element.

    Raises:
        FilterError: the syntax, a column or a literal's type is invalid.
    """
    if not expression.strip():
        return np.ones(len(attributes), dtype=bool)
    mask = _evaluate_expression(parse_filter(expression), attributes)
    return mask.fill_null(False).to_numpy(zero_copy_only=False)


def _evaluate_expression(expression: Expression, attributes: ItemAttributes) -> pa.BooleanArray:
    if isinstance(expression, Predicate):
        return _evaluate_predicate(expression, attributes)
    masks = (_evaluate_expression(operand, attributes) for operand in expression.operands)
    if expression.operator == "not":
        return pc.invert(next(masks))
    return reduce(pc.and_kleene if expression.operator == "and" else pc.or_kleene, masks)


def _evaluate_predicate(predicate: Predicate, attributes: ItemAttributes) -> pa.BooleanArray:
    try:
        column = attributes.encode_column(predicate.column.text)
    except PygmbrError as error:
        raise FilterError(str(error), predicate.column.position) from None
    is_known, mask = np.zeros((2, len(attributes)), dtype=bool)
    if predicate.operator == "null":
        is_known[column.rows] = True
        return pa.array(~is_known)
    if len(column.values):  # A column of nulls has no type to check the literals against.
        matches = _match_values(predicate, column.values)
        for target, selection in (is_known, matches.is_valid()), (mask, matches.fill_null(False)):
            target[column.rows[selection.to_numpy(zero_copy_only=False)[column.codes]]] = True
    return pa.array(mask, mask=~is_known)


def _match_values(predicate: Predicate, values: pa.Array) -> pa.BooleanArray:
    """Test the distinct values of the predicate's column."""
    operator, first = predicate.operator, predicate.literals[0]
    if operator in ("like", "ilike"):
        texts = values.cast(pa.large_string())
        return pc.match_like(texts, first.text, ignore_case=operator == "ilike")
    is_ordering = operator not in ("equal", "in")
    if is_ordering and pa.types.is_large_string(values.type):
        values = _parse_numbers(predicate, values)
    literals = [_convert_literal(token, predicate.column, values) for token in predicate.literals]
    if pa.types.is_integer(values.type):
        values = values.cast(pa.float64(), safe=False)
    operands = pa.array(literals, values.type)
    if operator == "in":
        return pc.is_in(values, operands)
    if operator == "between":
        return pc.and_(pc.greater_equal(values, operands[0]), pc.less_equal(values, operands[1]))
    return pc.call_function(operator, [values, operands[0]])


def _parse_numbers(predicate: Predicate, texts: pa.Array) -> pa.Array:
    """Return numbers for a text column of numbers and words, such as `1995` and `unknown`.

    Other text has no order: by character, `price < 500` would hold for '1,299'.
    """
    is_number = pc.match_substring_regex(texts, _PLAIN_NUMBER_PATTERN)
    ambiguous = texts.filter(pc.and_not(pc.match_substring_regex(texts, r"\d"), is_number))
    if ambiguous or not pc.any(is_number).as_py():
        raise FilterError(
            f"only numbers and times have an order, and the column '{predicate.column.text}' "
            f"holds text, such as {(ambiguous or texts)[0].as_py()[:40]!r}.",
            predicate.column.position,
        )
    return pc.if_else(is_number, texts, None).cast(pa.float64())


def _convert_literal(literal: Token, column: Token, values: pa.Array) -> object:
    """Return a literal as a value of the column's type. Quotes around a code are optional."""
    text = literal.text
    with suppress(KeyError, OverflowError, ValueError):
        if pa.types.is_large_string(values.type):
            if literal.kind != "boolean":
                return text
        elif pa.types.is_boolean(values.type):
            return _BOOLEANS[text.lower()]
        elif pa.types.is_timestamp(values.type):
            time = datetime.fromisoformat(text)
            return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
        elif not math.isnan(number := float(_BOOLEANS.get(text.lower(), text))):
            return number
    example = " such as '2024-01-31 12:00'" if pa.types.is_timestamp(values.type) else ""
    raise FilterError(
        f"cannot compare the column '{column.text}' with {text[:40]!r}: "
        f"it holds {describe_type(values.type)}{example}.",
        literal.position,
    )
