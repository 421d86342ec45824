"""Logging of a run to Weights & Biases. A W&B failure stops the logging, never the run."""

import logging
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import pyarrow as pa

from pygmbr.files import write_atomically
from pygmbr.options import check_names, check_values
from pygmbr.training.trainer import MAIN_PHASE, EpochMetrics

log = logging.getLogger(__name__)

type ClientMode = Literal["online", "offline", "disabled"]

TABLE_KEY = "recommendations"
RUN_ID_FILE = "wandb-id.txt"
_TIMEOUT_SECONDS = 60
_CLIENT_SETTINGS: dict[str, Any] = {
    # Record only what this module logs. The console output, for example, contains raw ids.
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "host": "",
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
    "silent": True,
    "init_timeout": _TIMEOUT_SECONDS,
    "finish_timeout": _TIMEOUT_SECONDS,
    # A killed process loses at most this many seconds of records.
    "x_transaction_log_flush_interval": 1,
}


@dataclass(frozen=True)
class LoggerOptions:
    """The options under `logger.`, documented in `conf/logger/wandb.yaml`."""

    name: Literal["none", "wandb"] = "none"
    mode: Literal["offline", "online"] = "online"
    project: str = "pygmbr"
    entity: str | None = None
    group: str | None = None
    share_ids: bool = False

    def __post_init__(self) -> None:
        check_values(self, "logger")

    @classmethod
    def from_mapping(cls, options: Mapping[str, Any]) -> LoggerOptions:
        check_names(cls, options, "logger")
        return cls(**options)


def import_wandb() -> ModuleType:
    """Import the client with its error reporting off, unless the user has enabled that."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    return wandb


def get_client_mode() -> ClientMode:
    """Return the mode set by `WANDB_MODE`, `wandb offline` or `wandb disabled`.

    Unless it is `online`, `wandb.login()` returns False whether or not there is an API key.
    """
    match import_wandb().setup().settings.mode:
        case "disabled":
            return "disabled"
        case "offline" | "dryrun":
            return "offline"
    return "online"


class Tracker:
    """A context manager that logs one W&B run. With `logger=none` it does nothing.

    Args:
        run_directory: stores the W&B run id, so that a resumed job continues the same W&B run.
        config: the nested options of the run.
        sweep_name: the W&B group, unless `options.group` is set.
    """

    def __init__(
        self,
        options: LoggerOptions,
        run_directory: Path,
        config: dict[str, Any],
        sweep_name: str | None = None,
    ) -> None:
        self._options, self._run_directory, self._config = options, run_directory, config
        self._group = options.group or sweep_name
        self._run: Any = None
        self._is_active = False

    def __enter__(self) -> Tracker:
        if self._options.name == "wandb":
            with self._suppress_errors():
                self._start_run()
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *details: object) -> None:
        if self._run is not None:
            with self._suppress_errors():
                is_offline, sync_directory = self._run.offline, self._run.settings.sync_dir
                self._run.finish(exit_code=int(exception_type is not None))
                if is_offline:
                    log.info(f"W&B logged offline. To upload the run: wandb sync {sync_directory}")

    def log_epoch(self, epoch_metrics: EpochMetrics) -> None:
        if not self._is_active:
            return
        values = dict(epoch_metrics)
        phase, epoch = values.pop("phase"), values.pop("epoch")
        prefix = "" if phase == MAIN_PHASE else f"{phase}/"
        with self._suppress_errors():
            self._run.log({"epoch": epoch} | {prefix + name: values[name] for name in values})

    def log_summary(self, values: dict[str, Any]) -> None:
        if self._is_active:
            with self._suppress_errors():
                self._run.summary.update(values)

    def log_results(self, metrics: dict[str, Any], recommendations: pa.Table) -> None:
        """Log the content of `metrics.json` and a sample of `recommendations`."""
        summary = {name: metrics[name] for name in ("epochs", "best_epoch")} | {
            f"{section}/{name}": value
            for section in ("validation", "test", "seconds", "data")
            for name, value in metrics.get(section, {}).items()
        }
        self.log_summary(summary)
        if self._is_active:
            with self._suppress_errors():
                self._run.log({TABLE_KEY: self._create_table(recommendations)})

    def _create_table(self, recommendations: pa.Table) -> Any:
        columns = recommendations.select(["user", "item", "rank", "score"]).to_pydict()
        if not self._options.share_ids:
            for name in ("user", "item"):
                columns[name] = _pseudonymize_ids(columns[name], prefix=name)
        rows = [list(row) for row in zip(*columns.values(), strict=True)]
        table = import_wandb().Table(list(columns), rows)
        if self._run.offline:
            # An unbound table is also logged as an artifact, whose record holds an absolute path
            # outside the run directory. A bound one is only a file of the run.
            table.bind_to_run(self._run, TABLE_KEY, "summary")
        return table

    def _start_run(self) -> None:
        client_mode = get_client_mode()
        if client_mode == "disabled":
            log.info("W&B is disabled by WANDB_MODE or `wandb disabled`; this run is not logged.")
            return
        if client_mode == self._options.mode == "online":
            try:
                if import_wandb().login(prompt=False, verify=False):
                    self._run = self._create_run("online")
                else:
                    log.warning("W&B has no API key, so this run logs offline. See `wandb login`.")
            except Exception as error:
                log.warning(f"W&B could not connect, so this run logs offline: {error}")
        self._run = self._run or self._create_run("offline")
        self._run.define_metric("*", step_metric="epoch")
        self._is_active = True

    def _create_run(self, mode: ClientMode) -> Any:
        wandb = import_wandb()
        id_path = self._run_directory / RUN_ID_FILE
        if not id_path.exists():
            with write_atomically(id_path) as temporary_path:
                temporary_path.write_text(uuid.uuid4().hex[:12])
        model_name, dataset_name = (self._config[group]["name"] for group in ("model", "dataset"))
        return wandb.init(
            project=self._options.project,
            entity=self._options.entity,
            group=self._group,
            id=id_path.read_text().strip(),
            name=f"{model_name}-{dataset_name}-{self._run_directory.name}",
            config=self._config,
            dir=os.environ.get("WANDB_DIR") or self._run_directory,
            mode=mode,
            resume="allow",
            reinit="create_new",
            settings=wandb.Settings(**_CLIENT_SETTINGS),
        )

    @contextmanager
    def _suppress_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._is_active = False
            log.warning(f"W&B failed, and the run continues without it: {error}")


def _pseudonymize_ids(ids: list[str], prefix: str) -> list[str]:
    """Replace each id by `prefix` and its number in order of first occurrence."""
    numbers = {raw_id: number for number, raw_id in enumerate(dict.fromkeys(ids), 1)}
    return [f"{prefix} {numbers[raw_id]}" for raw_id in ids]
