"""The parser of item filters, such as `category = 'sofa' and price < 500`.

    expression = term {"or" term}
    term       = factor {"and" factor}
    factor     = "not" factor | "(" expression ")" | column [condition]
    condition  = operator literal | "is" ["not"] "null" | ["not"] ("like" | "ilike") text
               | ["not"] "in" "(" literal {"," literal} ")"
               | ["not"] "between" literal "and" literal

The grammar has no functions, subqueries or statements, and no SQL engine sees the text.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pygmbr.errors import PygmbrError

MAX_FILTER_LENGTH = 4096
MAX_PREDICATE_COUNT = 32
MAX_NESTING_DEPTH = 16
# A pattern scans every distinct value, and each `_` can double the states of its automaton.
MAX_PATTERN_COUNT = 8
MAX_PATTERN_LENGTH = 100
MAX_UNDERSCORE_COUNT = 8

_TOKEN_PATTERN = re.compile(
    r"""(?P<text>'(?:[^']|'')*+')
    |(?P<column>"(?:[^"]|"")*+")
    |(?P<number>[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.]))
    |(?P<word>[^\W\d][\w.]*)
    |(?P<symbol><=|>=|<>|!=|==|[=<>(),])
    |(?P<invalid>\w+|\S)""",
    re.VERBOSE,
)
_KEYWORDS = {"and", "or", "not", "in", "is", "null", "like", "ilike", "between"}
_COMPARISONS = {
    "=": "equal",
    "==": "equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}


class FilterError(PygmbrError):
    """An invalid filter.

    Attributes:
        position: the 1-based index of the character at which the error starts.
    """

    parameter = "filter"

    def __init__(self, reason: str, position: int | None = None) -> None:
        super().__init__(f"filter, position {position}: {reason}" if position else reason)
        self.position = position


class Token(NamedTuple):
    """`kind` is `text`, `number`, `boolean`, `column`, `end`, or the keyword or symbol itself."""

    kind: str
    text: str
    position: int


@dataclass(frozen=True)
class Predicate:
    """A test of one column by a comparison, `in`, `between`, `like`, `ilike` or `null`."""

    column: Token
    operator: str
    literals: tuple[Token, ...] = ()


@dataclass(frozen=True)
class Operation:
    """`and` or `or` of several operands, or `not` of one."""

    operator: str
    operands: tuple[Expression, ...]


type Expression = Predicate | Operation


def parse_filter(text: str) -> Expression:
    """Return the syntax tree of a filter, or raise `FilterError`."""
    if len(text) > MAX_FILTER_LENGTH:
        raise FilterError(
            f"longer than the limit of {MAX_FILTER_LENGTH:,} characters.", MAX_FILTER_LENGTH + 1
        )
    if surrogate := re.search("[\ud800-\udfff]", text):
        raise FilterError("not valid Unicode.", surrogate.start() + 1)
    parser = _Parser([*_iter_tokens(text), Token("end", "", len(text) + 1)])
    expression = parser.parse_expression(depth=0)
    parser.expect_token({"end"}, "'and', 'or' or the end")
    return expression


def _iter_tokens(text: str) -> Iterator[Token]:
    for match in _TOKEN_PATTERN.finditer(text):
        kind, value, position = str(match.lastgroup), match[0], match.start() + 1
        if kind == "invalid" and value in "'\"":
            raise FilterError(f"the quote {value} is not closed.", position)
        if kind in ("text", "column"):
            value = value[1:-1].replace(2 * value[0], value[0])
        elif kind == "symbol" or value.lower() in _KEYWORDS:
            kind = value.lower()
        elif kind == "word":
            kind = "boolean" if value.lower() in ("true", "false") else "column"
        yield Token(kind, value, position)


def _negate_expression(expression: Expression, is_negated: object = True) -> Expression:
    return Operation("not", (expression,)) if is_negated else expression


class _Parser:
    def __init__(self, tokens: list[Token]) -> None:
        self.tokens = tokens
        self.index = self.predicate_count = self.pattern_count = 0

    def accept_token(self, *kinds: str) -> Token | None:
        """Consume and return the next token if it is of one of `kinds`."""
        if (token := self.tokens[self.index]).kind not in kinds:
            return None
        self.index += 1
        return token

    def expect_token(self, kinds: set[str], description: str) -> Token:
        if token := self.accept_token(*kinds):
            return token
        token = self.tokens[self.index]
        found = "the end" if token.kind == "end" else repr(token.text[:40])
        raise FilterError(f"expected {description}, found {found}.", token.position)

    def parse_expression(self, depth: int) -> Expression:
        return self._parse_chain(
            "or", lambda: self._parse_chain("and", lambda: self._parse_factor(depth))
        )

    def _parse_chain(self, operator: str, parse_operand: Callable[[], Expression]) -> Expression:
        operands = [parse_operand()]
        while self.accept_token(operator):
            operands.append(parse_operand())
        return Operation(operator, tuple(operands)) if len(operands) > 1 else operands[0]

    def _parse_factor(self, depth: int) -> Expression:
        token = self.expect_token({"not", "(", "column"}, "a column name")
        if token.kind == "column":
            self.predicate_count += 1
            if self.predicate_count > MAX_PREDICATE_COUNT:
                reason = f"more conditions than the limit of {MAX_PREDICATE_COUNT}. Use 'in'."
                raise FilterError(reason, token.position)
            return self._parse_condition(token)
        if depth == MAX_NESTING_DEPTH:
            raise FilterError(f"nested deeper than the limit of {depth} levels.", token.position)
        if token.kind == "not":
            return _negate_expression(self._parse_factor(depth + 1))
        expression = self.parse_expression(depth + 1)
        self.expect_token({")"}, "'and', 'or' or ')'")
        return expression

    def _parse_condition(self, column: Token) -> Expression:
        if self.tokens[self.index].kind in ("and", "or", ")", "end"):
            return Predicate(column, "equal", (Token("boolean", "true", column.position),))
        if token := self.accept_token(*_COMPARISONS, "!=", "<>"):
            operator = _COMPARISONS.get(token.kind, "equal")
            predicate = Predicate(column, operator, (self._parse_literal(),))
            return _negate_expression(predicate, token.kind not in _COMPARISONS)
        if self.accept_token("is"):
            negation = self.accept_token("not")
            self.expect_token({"null"}, "'null'")
            return _negate_expression(Predicate(column, "null"), negation)
        negation = self.accept_token("not")
        operator = self.expect_token(
            {"in", "between", "like", "ilike"}, "an operator such as =, <, in, like or between"
        ).kind
        if operator == "in":
            self.expect_token({"("}, "'('")
            literals = [self._parse_literal()]
            while self.expect_token({",", ")"}, "',' or ')'").kind == ",":
                literals.append(self._parse_literal())
        elif operator == "between":
            literals = [self._parse_literal()]
            self.expect_token({"and"}, "'and'")
            literals.append(self._parse_literal())
        else:
            literals = [self._parse_pattern()]
        return _negate_expression(Predicate(column, operator, tuple(literals)), negation)

    def _parse_pattern(self) -> Token:
        token = self.expect_token({"text"}, "a pattern in single quotes")
        self.pattern_count += 1
        underscore_count = re.sub(r"(?s)\\.", "", token.text).count("_")
        for description, count, limit in (
            ("patterns", self.pattern_count, MAX_PATTERN_COUNT),
            ("characters in a pattern", len(token.text), MAX_PATTERN_LENGTH),
            ("wildcards _ in a pattern", underscore_count, MAX_UNDERSCORE_COUNT),
        ):
            if count > limit:
                raise FilterError(f"more {description} than the limit of {limit}.", token.position)
        return token

    def _parse_literal(self) -> Token:
        if token := self.accept_token("null"):
            raise FilterError("no value equals null. Use 'is null'.", token.position)
        return self.expect_token(
            {"text", "number", "boolean"}, "a number, true, false or text in single quotes"
        )
