"""Downloading a named data set: verified, atomic, and once among parallel jobs."""

import hashlib
import os
import shutil
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from filelock import FileLock

from pygmbr.datasets.transfer import copy_url
from pygmbr.errors import PygmbrError
from pygmbr.files import write_atomically


@dataclass(frozen=True)
class RemoteFile:
    """One file of a data set, and how to verify it.

    Attributes:
        path: its URL, relative to a source's.
        blob, md5: the git blob id or the MD5 of the downloaded file.
        member: for a zip archive, the one file to keep.
        check: raises `ValueError` if the content is wrong; for files without a checksum.
    """

    path: str
    blob: str | None = None
    md5: str | None = None
    member: str | None = None
    check: Callable[[Path], None] | None = None

    @property
    def name(self) -> str:
        return PurePosixPath(self.member or self.path).name


@dataclass(frozen=True)
class Source:
    """An entry of `dataset.sources`: a directory of the files, or a zip archive of all of them.

    Attributes:
        blob, directory: the archive's git blob id, and the directory of the files inside it.
        differing: the archive's files that give the same split with other bytes. The archive's
            checksum covers them in place of their own.
    """

    url: str
    blob: str | None = None
    directory: str | None = None
    differing: Sequence[str] = ()


def get_raw_directory(dataset: str) -> Path:
    """Return the directory in which a named data set's files are cached."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "pygmbr"
    return Path(os.environ.get("PYGMBR_DATA") or cache).expanduser() / dataset / "raw"


def download_files(options: Mapping[str, Any], files: Sequence[RemoteFile]) -> list[Path]:
    """Return the local paths of `files`, downloading those that are not cached.

    Args:
        options: the data set's `name` and `sources`. Its `url`, if set, replaces the sources, so
            that a private mirror never falls back to a public host.
    """
    directory = get_raw_directory(options["name"])
    url = options.get("url")
    sources = [Source(str(url))] if url else [Source(**entry) for entry in options["sources"]]
    try:
        # A complete directory is not written to, so it may be read-only.
        if _list_missing(files, directory):
            directory.mkdir(parents=True, exist_ok=True)
            with FileLock(directory.parent / ".lock"):
                _download_missing(sources, files, directory)
    except OSError as error:
        raise PygmbrError(
            f"Could not cache {options['name']} in {directory}: {error.strerror or error}. "
            "Set PYGMBR_DATA to a writable directory."
        ) from error
    return [directory / file.name for file in files]


def _list_missing(files: Sequence[RemoteFile], directory: Path) -> list[RemoteFile]:
    return [file for file in files if not (directory / file.name).is_file()]


def _download_missing(
    sources: Sequence[Source], files: Sequence[RemoteFile], directory: Path
) -> None:
    """Take files from each source until it fails, and raise if any is missing after the last."""
    # The lock makes a fixed name safe, and the next attempt removes what a killed job left.
    staging_directory = directory.parent / ".download"
    failures = []
    for source in sources:
        staging_directory.mkdir(exist_ok=True)
        try:
            for index, file in enumerate(_list_missing(files, directory)):
                path = staging_directory / PurePosixPath(file.path).name
                if source.directory is None:
                    url = f"{source.url.rstrip('/')}/{file.path}"
                    copy_url(url, path)
                else:
                    url, archive = source.url, staging_directory / ".archive"
                    if index == 0:
                        copy_url(url, archive)
                        _verify_file(RemoteFile(url, source.blob), archive)
                    path = _extract_member(archive, f"{source.directory}/{file.path}")
                if file.path not in source.differing:
                    _verify_file(file, path)
                with write_atomically(directory / file.name) as temporary_path:
                    content = _extract_member(path, file.member) if file.member else path
                    shutil.move(content, temporary_path)
            return
        except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
            failures.append(
                f"Could not download {url}: {' '.join(str(error).split()).rstrip('.')}."
            )
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)
    names = (
        f"{file.name} (from {file.path})" if file.member else file.name
        for file in _list_missing(files, directory)
    )
    remedy = f"Retry later, set dataset.url to a mirror, or copy {', '.join(names)} to {directory}."
    raise PygmbrError("\n".join([*failures, remedy]))


def _extract_member(archive_path: Path, member: str) -> Path:
    with zipfile.ZipFile(archive_path) as archive:
        return Path(archive.extract(member, archive_path.parent))


def _verify_file(file: RemoteFile, path: Path) -> None:
    blob = hashlib.sha1(b"blob %d\0" % path.stat().st_size, usedforsecurity=False)
    for expected, digest in ((file.blob, blob), (file.md5, hashlib.md5(usedforsecurity=False))):
        if expected is not None:
            with path.open("rb") as content:
                while block := content.read(1 << 20):
                    digest.update(block)
            if digest.hexdigest() != expected:
                raise ValueError(f"its checksum is {digest.hexdigest()}, not {expected}")
    if file.check:
        file.check(path)
