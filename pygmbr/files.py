"""Atomic writes to local files: a reader finds the old content or the new, never a prefix."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from pygmbr.errors import PygmbrError

# Hadoop URIs may have one slash (`dbfs:/x`), and `Path` collapses two. One letter is a drive.
_URI_PATTERN = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:/")


def is_uri(location: str | os.PathLike[str]) -> bool:
    return bool(_URI_PATTERN.match(os.fspath(location)))


def check_local_path(path: Path) -> None:
    """Raise for a URI, which `Path` would treat as a local directory named after its scheme."""
    if is_uri(path):
        raise PygmbrError(f"Cannot write to a {path.parts[0]} URI. Use a local or mounted path.")


def get_temporary_path(path: Path) -> Path:
    """Return the hidden sibling of `path` in which this process stages its new content."""
    return path.with_name(f".{path.name}.{os.getpid()}.part")


def list_orphaned_paths(path: Path) -> list[Path]:
    """Return the temporary paths of `path` that belong to processes which have exited."""
    pattern = re.compile(rf"\.{re.escape(path.name)}\.(\d{{1,9}})\.part")
    return [
        sibling
        for sibling in path.parent.glob(".*.part")
        if (match := pattern.fullmatch(sibling.name)) and not psutil.pid_exists(int(match[1]))
    ]


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and rename it to `path` if the block succeeds."""
    check_local_path(path)
    temporary_path = get_temporary_path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise PygmbrError(f"Could not write {path}: {error.strerror or error}.") from error


def write_json(path: Path, content: Any) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
