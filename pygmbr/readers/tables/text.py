"""Decompression and decoding of text files."""

import bz2
import codecs
import gzip
import lzma
import re
from collections.abc import Iterable, Iterator
from compression import zstd
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pygmbr.readers.errors import Location, ReadError
from pygmbr.readers.limits import MAX_LINE_BYTES
from pygmbr.readers.tables.base import escape_path

_OPENERS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"\x28\xb5\x2f\xfd": zstd.open,
    rb"\xfd7zXZ": lzma.open,
    rb"BZh\d1AY&SY": bz2.open,
}
_CHUNK_SIZE = 2**20


def parse_encoding(encoding: str | None) -> str:
    """Validate `dataset.encoding` and return the codec's canonical name."""
    try:
        b"a\0\0\0".decode(name := str(encoding or "utf-8"), "ignore")  # Rejects non-text codecs.
    except LookupError, ValueError:
        raise ReadError(
            f"dataset.encoding={encoding} is not a text encoding, such as utf-8 or cp1252.",
            parameter="dataset.encoding",
        ) from None
    return codecs.lookup(name).name.removesuffix("-sig")


class TextFile:
    """A possibly compressed text file."""

    def __init__(self, path: Path, encoding: str) -> None:
        self.path, self.encoding = path, encoding
        with path.open("rb") as file:
            magic = file.read(10)
        self._opener = next((o for p, o in _OPENERS.items() if re.match(p, magic)), open)
        self._staging_directory: TemporaryDirectory[str] | None = None

    def iter_lines(self, is_limited: bool = True) -> Iterator[str]:
        """Yield the lines with their terminators; `is_limited` enforces `MAX_LINE_BYTES`."""
        limit = MAX_LINE_BYTES if is_limited else -1
        for number, line in enumerate(self._iter_text("readline", limit), 1):
            if len(line) == limit:
                reason = f"longer than the limit of {MAX_LINE_BYTES:,} bytes."
                raise ReadError(reason, Location(str(self.path), number))
            if not line.isascii() and _find_undecodable_byte(line):
                raise self._create_decoding_error(number)
            yield line

    def iter_chunks(self) -> Iterator[str]:
        """Yield the text in large pieces, regardless of line boundaries."""
        line_number = 1
        for chunk in self._iter_text("read", _CHUNK_SIZE):
            if not chunk.isascii() and (match := _find_undecodable_byte(chunk)):
                raise self._create_decoding_error(line_number + chunk.count("\n", 0, match.start()))
            line_number += chunk.count("\n")
            yield chunk

    def read_prefix(self) -> str:
        """Return the start of the text, without checking its encoding."""
        return next(self._iter_text("read", 2**16), "")

    def has_final_terminator(self) -> bool:
        """Return False if the last value may be truncated. A decompressor detects that itself."""
        if self._opener is not open or self.encoding.startswith(("utf-16", "utf-32")):
            return True
        with self.path.open("rb") as file:
            file.seek(-1, 2)
            return file.read() in b'\r\n"'

    def stage(self, replacement: Iterable[str] | None = None) -> dict[str, str]:
        """Return DuckDB's `path` and `compression` for the text, or for `replacement`.

        DuckDB reads UTF-8, plain or gzipped, in place. Any other text is decoded to a temporary
        file first; DuckDB's own zstd reader accepts a truncated file without an error.
        """
        is_native = self.encoding == "utf-8" and self._opener in (open, gzip.open)
        if replacement is not None or (self._staging_directory is None and not is_native):
            self.close()
            self._staging_directory = TemporaryDirectory(prefix="pygmbr-")
            staged = Path(self._staging_directory.name, "text")
            with staged.open("w", encoding="utf-8", newline="") as file:
                file.writelines(self.iter_chunks() if replacement is None else replacement)
        if self._staging_directory is not None:
            staged = Path(self._staging_directory.name, "text")
            return {"path": escape_path(staged), "compression": "none"}
        compression = "none" if self._opener is open else "gzip"
        return {"path": escape_path(self.path), "compression": compression}

    def close(self) -> None:
        if self._staging_directory is not None:
            self._staging_directory.cleanup()
            self._staging_directory = None

    def _iter_text(self, method: str, size: int) -> Iterator[str]:
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        try:
            with self._opener(
                self.path, "rt", encoding=encoding, errors="surrogateescape", newline=""
            ) as file:
                yield from iter(partial(getattr(file, method), size), "")
        except UnicodeError:
            raise self._create_decoding_error(None) from None

    def _create_decoding_error(self, line: int | None) -> ReadError:
        return ReadError(
            f"not {self.encoding.upper()} text.",
            Location(str(self.path), line),
            parameter="dataset.encoding",
            remedy="Set dataset.encoding to the file's encoding, such as cp1252 or utf-16.",
        )


def _find_undecodable_byte(text: str) -> re.Match[str] | None:
    return re.search("[\udc80-\udcff]", text)
