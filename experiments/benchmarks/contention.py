"""A whole run on an idle machine, and beside a process that occupies one core.

`python experiments/benchmarks/contention.py model=lightgcn dataset=taobao-small`
"""

import os
import subprocess
import sys
import tempfile
import time

from timing import describe_hardware


def measure_run_seconds(environment: dict[str, str]) -> float:
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "pygmbr.run", *sys.argv[1:], f"output_dir={directory}"]
        start_time = time.perf_counter()
        subprocess.run(command, env=os.environ | environment, capture_output=True, check=True)
        return time.perf_counter() - start_time


def print_row(load: str, environment: dict[str, str]) -> None:
    setting = " ".join(f"`{name}={value}`" for name, value in environment.items()) or "Default"
    print(f"| {load} | {setting} | {measure_run_seconds(environment):.0f} |", flush=True)


if __name__ == "__main__":
    print(f"{describe_hardware()}\n\n| Machine | Setting | Seconds |\n|---|---|--:|")
    print_row("Idle", {})
    # This is OpenMP's own default. Setting it turns the adaptation off.
    print_row("Idle", {"GOMP_SPINCOUNT": "300000"})
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as competitor:
        try:
            print_row("One core busy", {})
            print_row("One core busy", {"OMP_NUM_THREADS": "1"})
        finally:
            competitor.kill()
