"""Running the jobs of a Hydra multirun as the trials of a sweep."""

import sys
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from pygmbr.cli.launch import print_message
from pygmbr.runs.stored_options import INCIDENTAL_OPTIONS


class Summary(Callback):
    """Prints a sweep's best trial, and exits with an error if any trial failed."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        from pygmbr.runs.sweep import SweepDirectory

        self.sweep = SweepDirectory(Path(config.hydra.sweep.dir).resolve())
        self.sweep.clear_errors()

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        errors = self.sweep.get_errors()
        try:
            print_message(f"\n{self.sweep.describe_best_trials()}")
        finally:
            # Hydra turns any other exception of a callback into a warning.
            if errors:
                lines = (f"  {trial}: {error}" for trial, error in errors.items())
                sys.exit("\n".join([f"Error: {len(errors)} of the trials failed.", *lines]))


def run_sweep_job(options: dict[str, Any]) -> None:
    from pygmbr.runs.sweep import SweepDirectory
    from pygmbr.runs.trial import run_trial

    hydra_config = HydraConfig.get()
    sweep = SweepDirectory(Path(hydra_config.sweep.dir).resolve())
    overrides = sorted(
        override
        for override in hydra_config.overrides.task
        if override.startswith("experiment") or not override.startswith(INCIDENTAL_OPTIONS)
    )
    trial, output_directory = " ".join(overrides), Path(hydra_config.runtime.output_dir)
    if str(hydra_config.sweep.subdir) == str(hydra_config.job.num):
        output_directory = sweep.assign_directory(trial, hydra_config.job.num)
    run_trial(options, trial, output_directory, sweep, print_message)
