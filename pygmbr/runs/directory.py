"""The output directory of a run. One run never overwrites the results of another."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from pygmbr.errors import PygmbrError
from pygmbr.files import write_atomically, write_json

if TYPE_CHECKING:
    # The report reads run directories without importing torch.
    from pygmbr.runs.config import RunConfig

FORMAT_VERSION = 1
_ARCHIVE_DIRECTORY = "previous"
# `metrics.json` marks a finished run, so it is deleted first.
_RESULT_FILES = (
    "metrics.json",
    "history.json",
    "test_top_k.parquet",
    "test_labels.parquet",
    "test_per_user.parquet",
    "baselines_per_user.parquet",
    "item_titles.parquet",
)


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def is_archived(self) -> bool:
        """Whether a later run has replaced this one."""
        parent = self.path.parent
        return parent.name == _ARCHIVE_DIRECTORY and (parent.parent / "config.json").exists()

    def read_json(self, name: str) -> Any:
        """Return the content of `<name>.json`, or None if the file does not exist."""
        path = self.path / f"{name}.json"
        try:
            return json.loads(path.read_bytes()) if path.exists() else None
        except ValueError as error:
            raise PygmbrError(f"{path} is damaged: {error}.") from error

    def write_table(self, name: str, table: pa.Table) -> None:
        with write_atomically(self.path / f"{name}.parquet") as path, path.open("wb") as file:
            pq.write_table(table, file)

    @contextmanager
    def acquire_lock(
        self, config: RunConfig, fingerprint: str, write_message: Callable[[str], None]
    ) -> Iterator[None]:
        """Lock the directory for this run, and archive a run of the same options on other data.

        Raises if the directory has the output of other options.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise PygmbrError(f"{self.path} is locked by another run.") from None
        with lock:
            stored = self.read_json("config")
            outputs = [self.model, self.path / "metrics.json", *self.checkpoints.glob("*.pt")]
            is_foreign = stored is not None and "fingerprint" not in stored
            has_output = is_foreign or any(path.exists() for path in outputs)
            if has_output:
                self._check_same_options(stored, config, fingerprint)
            if not has_output or stored["fingerprint"] != fingerprint:
                if (self.path / "metrics.json").exists():
                    archive = self._archive_results(stored["fingerprint"])
                    write_message(f"The data or its split changed; the last run is in {archive}")
                self._delete_results()
                header = {"format_version": FORMAT_VERSION, "fingerprint": fingerprint}
                write_json(self.path / "config.json", header | {"options": config.stored_options})
            (self.path / "failure.json").unlink(missing_ok=True)
            try:
                yield
            except Exception as error:
                self.record_failure(config.stored_options, error)
                raise

    def record_failure(self, options: dict[str, Any], error: Exception) -> None:
        """Write `failure.json` for the report. A write error must not mask `error`."""
        with suppress(PygmbrError):
            failure = {"error": describe_error(error), "options": options}
            write_json(self.path / "failure.json", failure)

    def write_results(self, metrics: dict[str, Any], history: list[dict[str, Any]]) -> None:
        """Write `metrics.json`, which marks the run as finished, and delete the checkpoints."""
        write_json(self.path / "history.json", history)
        write_json(self.path / "metrics.json", metrics)
        self._delete_checkpoints()

    def archive_run(self) -> Path | None:
        """Free the directory for other options. Return the archive, if the run had finished."""
        archive = None
        if (self.path / "metrics.json").exists():
            archive = self._archive_results(self.read_json("config")["fingerprint"])
        self._delete_results()
        shutil.rmtree(self.model, ignore_errors=True)
        return archive

    def _archive_results(self, fingerprint: str) -> Path:
        """Copy the finished run to a subdirectory that is named after its end time, in UTC."""
        end_time = datetime.fromtimestamp((self.path / "metrics.json").stat().st_mtime, UTC)
        archive = self.path / _ARCHIVE_DIRECTORY / f"{end_time:%Y-%m-%dT%H-%M-%S}-{fingerprint[:8]}"
        # It exists if a process was killed between this copy and `_delete_results`.
        if not archive.exists():
            staging = archive.with_name(".staging")
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir(parents=True)
            if self.model.exists():
                shutil.copytree(self.model, staging / self.model.name)
            for name in (*_RESULT_FILES, "config.json"):
                if (self.path / name).exists():
                    shutil.copy2(self.path / name, staging)
            staging.rename(archive)
        return archive

    def _delete_results(self) -> None:
        """`model/` stays: it may be in use until the new model replaces it."""
        for name in _RESULT_FILES:
            (self.path / name).unlink(missing_ok=True)
        self._delete_checkpoints()

    def _delete_checkpoints(self) -> None:
        for checkpoint in self.checkpoints.glob("*.pt"):
            checkpoint.unlink()
        if self.checkpoints.is_dir() and not any(self.checkpoints.iterdir()):
            self.checkpoints.rmdir()

    def _check_same_options(
        self, stored: dict[str, Any] | None, config: RunConfig, fingerprint: str
    ) -> None:
        remedy = "Choose another output_dir"
        if stored is None or "fingerprint" not in stored:
            raise PygmbrError(f"{self.path} holds files that a run would overwrite. {remedy}.")
        is_same_data = stored["fingerprint"] == fingerprint
        if differences := config.list_differences(stored["options"], is_same_data):
            raise PygmbrError(
                f"{self.path} holds a run with {'; '.join(differences)}. {remedy}, or pass the "
                "stored values: defaults can change between releases."
            )


def describe_error(error: Exception) -> str:
    return str(error) if isinstance(error, PygmbrError) else f"{type(error).__name__}: {error}"
