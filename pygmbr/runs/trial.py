"""One trial of a sweep, in a process that may run many."""

import gc
import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from pygmbr.errors import PygmbrError
from pygmbr.runs.config import RunConfig
from pygmbr.runs.directory import RunDirectory, describe_error
from pygmbr.runs.pipeline import PreparedData, prepare_data, run_pipeline
from pygmbr.runs.sweep import SweepDirectory

log = logging.getLogger(__name__)
# At most one entry, so that memory does not grow with the number of data sets.
_data_cache: dict[str, PreparedData] = {}


def run_trial(
    options: dict[str, Any],
    trial: str,
    output_directory: Path,
    sweep: SweepDirectory,
    write_message: Callable[[str], None],
) -> None:
    """Run a trial. An error is recorded in `sweep` and not raised, so other trials continue."""

    def get_cached_data(config: RunConfig) -> PreparedData:
        key = json.dumps([str(sweep.path), config.dataset, config.split, config.evaluate])
        if key not in _data_cache:
            _data_cache.clear()
            _data_cache[key] = prepare_data(config)
        return _data_cache[key]

    write_message(f"\nTrial {output_directory.name}: {trial}")
    try:
        if options["model_dir"] is not None:
            raise PygmbrError("model_dir needs a single run: each trial would replace the last.")
        with _acquire_gpu(sweep.path):
            config, sweep_name = RunConfig.from_options(options), "/".join(sweep.path.parts[-2:])
            run_pipeline(config, output_directory, write_message, get_cached_data, sweep_name)
    except Exception as error:
        log.error(f"Error: {error}", exc_info=not isinstance(error, PygmbrError | OSError))
        sweep.record_error(trial, describe_error(error))
        # A run that has written config.json has recorded its own failure.
        if not (output_directory / "config.json").exists():
            RunDirectory(output_directory).record_failure(options, error)
    # Models have reference cycles, and tensor sizes do not count toward Python's GC thresholds.
    gc.collect()


@contextmanager
def _acquire_gpu(lock_directory: Path) -> Iterator[None]:
    """Lock the lowest free slot. Slots are assigned to the GPUs round-robin."""
    gpu_count = torch.cuda.device_count()
    if gpu_count < 2:
        yield
        return
    for slot in count():
        with suppress(Timeout):
            lock = FileLock(lock_directory / f".gpu-{slot}.lock").acquire(blocking=False)
            break
    with lock, torch.cuda.device(slot % gpu_count):
        yield
