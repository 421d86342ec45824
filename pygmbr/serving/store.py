"""A directory of tensors and tables under one manifest, which is replaced atomically.

Data files are named after their content, so a new model never overwrites those of the old one.
Replacing the manifest is the one step that switches from the old model to the new.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.torch
from filelock import FileLock
from torch import Tensor

from pygmbr.errors import PygmbrError
from pygmbr.files import check_local_path, write_atomically, write_json

# Unlike format 1, format 2 has `events` for every model, `attributes`, the held-out events and
# untrained items, and an import path as `model`.
FORMAT = 2
MANIFEST = "model.json"
_FORMAT_KEY = "pygmbr_format"
_DATA_FILE_PATTERN = (
    r"(users|items|attributes|events|ranking|encoding|weights)-[0-9a-f]{16}\.(parquet|safetensors)"
)
_OWNED_FILE_PATTERN = re.compile(
    rf"{_DATA_FILE_PATTERN}|\.({_DATA_FILE_PATTERN}|model\.json)\.\d+\.part"
)

type Content = pa.Table | Mapping[str, Tensor]


def write_directory(
    directory: Path, metadata: dict[str, Any], contents: Mapping[str, Content]
) -> None:
    check_local_path(directory)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with FileLock(directory / ".pygmbr.lock"):
            if (directory / MANIFEST).exists() and _read_manifest(directory) is None:
                raise PygmbrError(f"Its {MANIFEST} is not a pygmbr manifest. Move it elsewhere.")
            try:
                files = {
                    role: _write_file(directory, role, data) for role, data in contents.items()
                }
                manifest = {_FORMAT_KEY: FORMAT, **metadata, "files": files}
                # Options may be NumPy scalars.
                manifest = json.loads(json.dumps(manifest, default=lambda number: number.item()))
                write_json(directory / MANIFEST, manifest | {"sha256": _compute_checksum(manifest)})
            finally:
                _remove_unlisted_files(directory)
    except (OSError, PygmbrError) as error:
        cause = f"{error.strerror}." if isinstance(error, OSError) else error
        raise PygmbrError(
            f"Could not save the model to {directory}; its contents are unchanged. {cause}"
        ) from error


def read_directory(directory: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the manifest and each file's content, after verifying all checksums."""
    while True:
        manifest = _read_valid_manifest(directory)
        try:
            files = manifest["files"].items()
            return manifest, {role: _read_file(directory, **entry) for role, entry in files}
        except (OSError, RuntimeError) as error:
            # If the manifest changed, a concurrent save replaced the model: retry with that one.
            if _read_manifest(directory) == manifest:
                raise PygmbrError(f"Cannot read the model in {directory}: {error}") from error


def read_model_version(directory: Path) -> str:
    """Return the version of a saved model. Only its manifest is read, so polling is cheap."""
    return get_model_version(_read_valid_manifest(directory))


def get_model_version(manifest: dict[str, Any]) -> str:
    """Return a prefix of the manifest's checksum, which covers the content of every file."""
    return manifest["sha256"][:16]


def _write_file(directory: Path, role: str, content: Content) -> dict[str, str]:
    if isinstance(content, pa.Table):
        stream = pa.BufferOutputStream()
        pq.write_table(content, stream)
        data, suffix = stream.getvalue(), "parquet"
    else:
        data, suffix = safetensors.torch.save(_separate_storages(content)), "safetensors"
    digest = hashlib.sha256(data).hexdigest()
    name = f"{role}-{digest[:16]}.{suffix}"
    with write_atomically(directory / name) as temporary_path:
        temporary_path.write_bytes(data)
    return {"name": name, "sha256": digest}


def _separate_storages(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copy only the tensors that share storage, which safetensors rejects."""
    counts = Counter(value.untyped_storage().data_ptr() for value in tensors.values())
    return {
        name: value.detach()
        .to("cpu", copy=counts[value.untyped_storage().data_ptr()] > 1)
        .contiguous()
        for name, value in tensors.items()
    }


def _read_file(directory: Path, name: str, sha256: str) -> Content:
    if not re.fullmatch(_DATA_FILE_PATTERN, name):
        raise _create_corruption_error(
            directory, f"{MANIFEST} lists the invalid file name {name!r}"
        )
    if not (directory / name).exists():
        raise FileNotFoundError(f"{name} is missing. Copy the whole directory again.")
    with (directory / name).open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != sha256:
            raise _create_corruption_error(directory, f"{name} does not match its checksum")
        if name.endswith(".parquet"):
            return pq.ParquetFile(file).read(use_threads=False)
    return safetensors.torch.load_file(directory / name)


def _read_valid_manifest(directory: Path) -> dict[str, Any]:
    if not (directory / MANIFEST).is_file():
        model_directory = directory / "model"
        hint = f"Did you mean {model_directory}?" if (model_directory / MANIFEST).is_file() else ""
        raise PygmbrError(
            f"No saved model at {directory}: {MANIFEST} is missing. "
            + (hint or "A run saves it in OUTPUT_DIR/model.")
        )
    try:
        manifest = _read_manifest(directory)
    except OSError as error:
        raise PygmbrError(f"Cannot read the model in {directory}: {error}") from error
    if manifest is None:
        raise _create_corruption_error(directory, f"{MANIFEST} is truncated or not pygmbr's")
    if manifest[_FORMAT_KEY] > FORMAT:
        raise PygmbrError(
            f"The model in {directory} has format {manifest[_FORMAT_KEY]}, and this release "
            f"reads up to {FORMAT}. Upgrade pygmbr."
        )
    if manifest.get("sha256") != _compute_checksum(manifest):
        raise _create_corruption_error(directory, f"{MANIFEST} does not match its checksum")
    return manifest


def _read_manifest(directory: Path) -> dict[str, Any] | None:
    with suppress(FileNotFoundError, ValueError):
        manifest = json.loads((directory / MANIFEST).read_bytes())
        if isinstance(manifest, dict) and isinstance(manifest.get(_FORMAT_KEY), int):
            return manifest
    return None


def _compute_checksum(manifest: dict[str, Any]) -> str:
    content = {key: value for key, value in manifest.items() if key != "sha256"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _remove_unlisted_files(directory: Path) -> None:
    """Remove the files of the replaced model, and of saves that failed or were killed."""
    with suppress(OSError):
        manifest_text = json.dumps(_read_manifest(directory))
        for path in directory.iterdir():
            if _OWNED_FILE_PATTERN.fullmatch(path.name) and path.name not in manifest_text:
                path.unlink()


def _create_corruption_error(directory: Path, cause: str) -> PygmbrError:
    return PygmbrError(f"The model in {directory} is corrupt: {cause}. Copy or train it again.")
