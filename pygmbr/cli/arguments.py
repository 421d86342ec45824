"""Quoting ids, paths and names, so that Hydra's override grammar keeps them as typed.

Unquoted, it reads `007` and `1e3` as numbers and rejects accents, brackets and `=`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from hydra.core.override_parser.types import Quote, QuotedString

from pygmbr.errors import PygmbrError

_ENTRY = re.compile(r"""\s*(?:'[^']*'|"[^"]*")\s*(?=,|$)|(?:\[[^\]]*\]|\{[^}]*\}|[^,])+""")


@dataclass(frozen=True)
class StringOptions:
    """The options whose values are strings. `*` in a name matches any key.

    Attributes:
        scalars: one string, such as a path.
        lists: one string, or `[a,b]`.
        integers: those of `scalars` in which digits alone are an integer.
        expressions: one string, which may contain commas and quoted parts.
    """

    scalars: Sequence[str] = ()
    lists: Sequence[str] = ()
    integers: Sequence[str] = ()
    expressions: Sequence[str] = ()

    def quote_argument(self, argument: str, is_sweep: bool = False) -> str:
        key, equals, value = argument.partition("=")
        name = key.lstrip("+")
        if equals and name in self.expressions:
            # The outer quotes of `"list price" < 5 or brand = "x"` belong to the expression.
            has_inner_quote = value[:1] in value[1:-1]
            return f"{key}={_quote_value(f"'{value}'" if has_inner_quote else value, False)}"
        may_be_list = any(fnmatchcase(name, pattern) for pattern in self.lists)
        if not equals or not (may_be_list or any(fnmatchcase(name, p) for p in self.scalars)):
            return argument
        if name in self.integers and re.fullmatch(r"\d+(,\d+)*|range\(.*\)", value):
            return argument
        choices = (is_sweep and _ENTRY.findall(value)) or [value]
        return f"{key}={','.join(_quote_value(choice, may_be_list) for choice in choices)}"


def parse_map(option: str, text: str) -> dict[str, float]:
    """Parse `{view:1,add to cart:2.5}`. Hydra's own maps allow few characters in a key."""
    try:
        entries = [entry.rsplit(":", 1) for entry in _ENTRY.findall(text.strip().strip("{}"))]
        return {_strip_quotes(name.strip()): float(number) for name, number in entries}
    except ValueError:
        raise PygmbrError(f"{option} must have the form {{view:1,buy:5}}, not {text}.") from None


def _quote_value(value: str, may_be_list: bool) -> str:
    if value == "null":
        return value
    if may_be_list and value.startswith("[") and value.endswith("]"):
        entries = _ENTRY.findall(value[1:-1].strip())
        return f"[{','.join(_quote_string(entry.strip()) for entry in entries)}]"
    return _quote_string(value)


def _strip_quotes(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _quote_string(text: str) -> str:
    # OmegaConf would expand `${...}`.
    literal = re.sub(r"(\\*)\$\{", r"\1\1\\${", _strip_quotes(text))
    return QuotedString(literal, Quote.single).with_quotes()
