"""Funnel beside the two-stage LightGBM ranker on three whole logs: scores, CPU time and memory.

    python experiments/benchmarks/whole_logs.py runs/whole-logs

Each log is `$PYGMBR_DATA/logs/NAME/events.parquet`, split by time, with `protocol=refit`. Each
system runs in its own process on one thread, and its cost includes importing, reading and scoring.
A finished measurement in the output directory is reused.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

LOGS: dict[str, dict[str, Any]] = {
    "kuairand": {"target": "long_view", "behaviors": ["is_click", "is_like", "long_view"]},
    "taobao-9-days": {"target": "buy"},
    "retailrocket": {"target": "transaction"},
}
LEAD_TIMES = {"1d": 86_400, "1h": 3600, "1m": 60}
"""In seconds, longest first."""
# Funnel is trained twice for its scores, and once in the nightly job.
_FUNNEL_OPTIONS = {"funnel": "fit_whole_log=false", "funnel-nightly": "evaluate=false"}
SYSTEMS = ("lightgbm", *_FUNNEL_OPTIONS)


def get_dataset_options(log: str) -> dict[str, Any]:
    path = Path(os.environ["PYGMBR_DATA"], "logs", log, "events.parquet")
    return {"path": str(path), **LOGS[log]}


def format_dataset_overrides(options: dict[str, Any]) -> list[str]:
    return [
        f"dataset.{name}={value if isinstance(value, str) else json.dumps(value)}"
        for name, value in options.items()
    ]


def create_command(system: str, log: str, directory: Path) -> list[str]:
    """Return the arguments that write `metrics.json` in `directory`."""
    if system == "lightgbm":
        script = Path(__file__).with_name("two_stage.py")
        return [sys.executable, str(script), log, "--output", str(directory / "metrics.json")]
    dataset = format_dataset_overrides(get_dataset_options(log))
    return [
        *(sys.executable, "-m", "pygmbr.run", "model=funnel", "dataset=file", *dataset),
        *("split=time", "protocol=refit", "trainer.device=cpu", _FUNNEL_OPTIONS[system]),
        f"replay_lead_times=[{','.join(LEAD_TIMES)}]",
        f"output_dir={directory}",
    ]


def measure_system(system: str, log: str, output_directory: Path) -> dict[str, Any]:
    """Return the test metrics with `cpu_seconds` and `peak_gib`, which are also stored."""
    directory = output_directory / log / system
    result_path = directory / "measurement.json"
    if not result_path.exists():
        if directory.exists():
            sys.exit(
                f"{directory} is unfinished, and resuming would understate its cost. Delete it."
            )
        directory.mkdir(parents=True)
        with (directory / "output.txt").open("w") as output:
            process = subprocess.Popen(
                create_command(system, log, directory),
                stdout=output,
                stderr=subprocess.STDOUT,
                env=os.environ | {"OMP_NUM_THREADS": "1"},
            )
            _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            sys.exit(f"{system} on {log} exited with {process.returncode}; see {output.name}.")
        result = json.loads((directory / "metrics.json").read_text()).get("test", {}) | {
            "cpu_seconds": usage.ru_utime + usage.ru_stime,
            # macOS counts bytes, and Linux KiB.
            "peak_gib": usage.ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20),
        }
        result_path.write_text(json.dumps(result, indent=2) + "\n")
    return json.loads(result_path.read_text())


def format_row(system: str, log: str, result: dict[str, Any]) -> str:
    prefixes = ["", *(f"replay/{name}/" for name in LEAD_TIMES)]
    scores = (
        f"{result[p + 'hr@10']:.4f} / {result[p + 'ndcg@10']:.4f}" if "hr@10" in result else ""
        for p in prefixes
    )
    cost = f"{result['cpu_seconds']:.0f}", f"{result['peak_gib']:.1f}"
    return f"| {' | '.join([log, system, *scores, *cost])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--logs", nargs="+", choices=LOGS, default=list(LOGS))
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=SYSTEMS)
    arguments = parser.parse_args()
    titles = ["Log", "System", "HR@10 / NDCG@10, frozen", *LEAD_TIMES, "CPU seconds", "Peak GiB"]
    print(f"| {' | '.join(titles)} |\n|---|---|{'--:|' * (len(titles) - 2)}")
    for log in arguments.logs:
        for system in arguments.systems:
            result = measure_system(system, log, arguments.output_directory)
            print(format_row(system, log, result), flush=True)


if __name__ == "__main__":
    main()
