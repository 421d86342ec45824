"""The readers' error type. Callers use its fields and never parse its message."""

import zlib
from collections.abc import Iterator
from compression.zstd import ZstdError
from contextlib import contextmanager
from lzma import LZMAError
from typing import NamedTuple

import duckdb
import pyarrow as pa

from pygmbr.errors import PygmbrError

_DECOMPRESSION_ERRORS = (EOFError, zlib.error, LZMAError, ZstdError)


class Location(NamedTuple):
    """A position in the input. `unit` says what `line` counts."""

    source: str | None = None
    line: int | None = None
    unit: str = "line"


class ReadError(PygmbrError):
    """Invalid input or reader option.

    Attributes:
        reason: what is wrong, without the location or the remedy.
        remedy: how to fix it with the `dataset.*` options, if one applies.
        parameter: the option that the remedy refers to.
        source, line: the file and the line, row or object number, if known.
    """

    def __init__(
        self,
        reason: str,
        location: Location | None = None,
        *,
        parameter: str | None = None,
        remedy: str = "",
    ) -> None:
        self.location = source, line, unit = location or Location()
        prefix = f"{source}, {unit} {line}: " if line is not None else f"{source}: "
        super().__init__(f"{prefix if source else ''}{reason} {remedy}".rstrip())
        self.reason, self.remedy = reason, remedy
        self.parameter, self.source, self.line = parameter, source, line


def create_row_error(reason: str, location: Location, remedy: str = "") -> ReadError:
    """Return the error for a malformed row, which `on_bad_rows=skip` would drop."""
    remedy = f"{remedy} To drop malformed rows, set dataset.on_bad_rows=skip.".lstrip()
    return ReadError(reason, location, parameter="dataset.on_bad_rows", remedy=remedy)


@contextmanager
def wrap_io_errors(source: object) -> Iterator[None]:
    """Convert the errors of a corrupt or unreadable source to a `ReadError` that names it."""
    try:
        yield
    except (OSError, *_DECOMPRESSION_ERRORS, duckdb.Error, pa.ArrowException) as error:
        detail = str(error).partition("\n")[0]
        raise ReadError(f"Cannot read the data: {detail}", Location(str(source))) from error
