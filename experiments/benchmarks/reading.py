"""Time and peak memory of turning generated logs into a graph.

    python experiments/benchmarks/reading.py 5_000_000 50_000_000

Each size is measured in a new process, so that earlier sizes do not affect its peak memory.
"""

import argparse
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import duckdb

from pygmbr.data.split import Split, split_events
from pygmbr.readers.events import read_events

# Each step takes the result of the one before; the first takes the path.
STEPS: dict[str, Callable[[Any], Any]] = {
    "read": read_events,
    "split": split_events,
    "graph": Split.graph,
}

_SECONDS = "1700000000 + (range * 7776000 // $rows)"
TIMES = {
    "unix": _SECONDS,
    "iso": f"strftime(make_timestamp(({_SECONDS}) * 1000000), '%Y-%m-%dT%H:%M:%SZ')",
    "us": f"strftime(make_timestamp(({_SECONDS}) * 1000000), '%m/%d/%Y %I:%M:%S %p')",
}


def generate_log(path: Path, rows: int, times: str) -> None:
    """Write 90 days of events: one user per 50 rows, one item per 500, with skewed popularity."""
    duckdb.connect().execute("SET enable_progress_bar = false").execute(
        f"""COPY (
            SELECT 'u' || hash(range, 'user') % ($rows // 50 + 1) AS user_id,
                'sku-' || (pow(hash(range * 31 + 7) / 2 ** 64, 3) * $rows / 500)::INT AS item_id,
                CASE WHEN range % 20 = 0 THEN 'buy' WHEN range % 20 < 4 THEN 'cart' ELSE 'view' END
                    AS event_type,
                {TIMES[times]} AS timestamp
            FROM range($rows)
        ) TO $path""",
        {"rows": rows, "path": str(path)},
    )


def measure_steps(path: Path) -> None:
    result: Any = path
    for name, step in STEPS.items():
        start = time.perf_counter()
        result = step(result)
        seconds = time.perf_counter() - start
        unit = 1 if sys.platform == "darwin" else 1024
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**30
        print(f"{name}: {seconds:.1f} s, peak {peak:.2f} GiB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="*", default=[5_000_000])
    parser.add_argument("--times", choices=TIMES, default="unix")
    parser.add_argument("--format", choices=["csv", "csv.gz", "jsonl", "parquet"], default="csv")
    options = parser.parse_args()
    executor = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with executor, tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / f"events.{options.format}"
        for rows in options.rows:
            executor.submit(generate_log, path, rows, options.times).result()
            print(f"{rows:,} generated events, {path.stat().st_size / 2**20:,.0f} MiB", flush=True)
            executor.submit(measure_steps, path).result()


if __name__ == "__main__":
    main()
