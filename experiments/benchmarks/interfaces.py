"""The time of each command and Python function, as a Markdown table.

`python experiments/benchmarks/interfaces.py movielens-100k yelp ml10m retailrocket`

A named data set trains LightGCN for one epoch. A log of `whole_logs.py` trains Funnel once, with
its item attributes, and scores it with replay. Command times include Python's startup. The server
needs the extra `serve`, and Spark the extra `spark`.
"""

import json
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from live_load import start_server
from timing import SHAPES, describe_hardware, is_generated, measure_median_seconds
from whole_logs import LOGS, format_dataset_overrides, get_dataset_options

from pygmbr import api

BATCH_USER_COUNT = 10_000
TUNE_OPTIONS = "model=mfbpr", "trial_count=2", "trainer.max_epochs=1", "protocol=holdout"
TOKEN = "benchmark"


class Stopwatch(dict[str, float]):
    """Seconds by label."""

    def measure_call[T](self, label: str, job: Callable[..., T], /, *arguments, **options) -> T:
        start_time = time.perf_counter()
        result = job(*arguments, **options)
        self[label] = time.perf_counter() - start_time
        print(f"{label}: {self[label]:.1f} s", file=sys.stderr, flush=True)
        return result


def list_dataset_overrides(data: str) -> list[str]:
    if data in LOGS:
        options = get_dataset_options(data)
        options["items"] = str(next(Path(options["path"]).parent.glob("items.csv*")))
        return ["dataset=file", *format_dataset_overrides(options), "fit_whole_log=false"]
    if is_generated(data):
        return ["dataset=demo", *format_dataset_overrides(SHAPES[data])]
    return [f"dataset={data}"]


def run_python(*arguments: str, status: int = 0) -> None:
    process = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if process.returncode != status:
        sys.exit(process.stderr)


def run_command(module: str, *arguments: str, status: int = 0) -> None:
    run_python("-m", f"pygmbr.{module}", *arguments, status=status)


def measure_run(seconds: Stopwatch, data: str, directory: Path) -> None:
    model = ["model=funnel"] if data in LOGS else ["model=lightgcn", "trainer.max_epochs=1"]
    options = *model, *list_dataset_overrides(data), "protocol=holdout", f"output_dir={directory}"
    seconds.measure_call("`run`", run_command, "run", *options)
    stages, history = (
        json.loads((directory / f"{name}.json").read_text()) for name in ("metrics", "history")
    )
    stages, epoch_seconds = stages["seconds"], sum(epoch["seconds"] for epoch in history)
    parts = {
        "reading and splitting": stages["load"],
        "baselines": stages["baselines"],
        "the model's set-up": stages["train"] - epoch_seconds,
        "training steps": epoch_seconds,
        "validation": stages["validation"],
        "test, with any replay": stages["test"],
        "saving": stages["save"],
    }
    parts = {"imports and the rest": seconds["`run`"] - sum(parts.values())} | parts
    seconds |= {f"– {name}": value for name, value in parts.items()}


def measure_python(seconds: Stopwatch, model_dir: Path) -> tuple[list[str], str]:
    """Return the ids of a batch of users, and of an item."""
    model = seconds.measure_call("Python: `load`", api.load, model_dir)
    users, item = model.users.ids[:BATCH_USER_COUNT].to_pylist(), model.items.ids[0].as_py()
    seconds.measure_call(f"`recommend()`, up to {BATCH_USER_COUNT:,} users", model.recommend, users)
    events = [{"item": item, "behavior": model.artifact.behaviors[0]}]
    for label, job in {
        "`recommend()`, one user": partial(model.recommend, users[0]),
        "`recommend_for_session()`": partial(model.recommend_for_session, events),
        "`find_similar_items()`, one item": partial(model.find_similar_items, item),
    }.items():
        seconds[label] = measure_median_seconds(job, 20)
    return users, item


def measure_recommend(seconds: Stopwatch, model_dir: Path, users: list[str], item: str) -> None:
    directory = model_dir.parent.parent
    (directory / "users.txt").write_text("\n".join(users))
    recommend = partial(run_command, "recommend", f"model_dir={model_dir}")
    for label, job in {
        '`python -c "import torch"`': partial(run_python, "-c", "import torch"),
        "`recommend`, one user": partial(recommend, f"users=[{users[0]}]"),
    }.items():
        seconds[label] = measure_median_seconds(job, 3, 0)
    seconds.measure_call("`recommend relation=similar`, one item", recommend, f"items=[{item}]")
    recommend = partial(recommend, f"users={directory}/users.txt")
    label = f"`recommend`, up to {BATCH_USER_COUNT:,} users"
    seconds.measure_call(label, recommend, f"output={directory}/lists.parquet")
    if find_spec("pyspark"):
        spark_options = "engine=spark", f"output={directory}/lists"
        seconds.measure_call("The same with `engine=spark`", recommend, *spark_options)


def measure_server(seconds: Stopwatch, model_dir: Path, user: str) -> None:
    with ExitStack() as stack:
        server = start_server(model_dir, TOKEN)
        _, port = seconds.measure_call("`serve`, until ready", stack.enter_context, server)
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/v1/recommendations",
            json.dumps({"user": user}).encode(),
            {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"},
        )
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        seconds["HTTP, one user"] = measure_median_seconds(lambda: opener.open(request).read(), 20)


def measure_interfaces(data: str, directory: Path) -> Stopwatch:
    seconds, model_dir = Stopwatch(), directory / "run" / "model"
    seconds.measure_call("A misspelled option", run_command, "run", "model.bta=1", status=1)
    measure_run(seconds, data, model_dir.parent)
    tune_options = *TUNE_OPTIONS, *list_dataset_overrides(data), f"output_dir={directory}/tune"
    seconds.measure_call("`tune`", run_command, "tune", *tune_options)
    report_options = f"runs={directory}/run", f"output={directory}/report.html"
    seconds.measure_call("`report`", run_command, "report", *report_options)
    users, item = measure_python(seconds, model_dir)
    measure_recommend(seconds, model_dir, users, item)
    measure_server(seconds, model_dir, users[0])
    return seconds


if __name__ == "__main__":
    columns = {}
    for data in sys.argv[1:]:
        label = f"generated like `{data}`" if is_generated(data) else f"`{data}`"
        with tempfile.TemporaryDirectory() as directory:
            columns[label] = measure_interfaces(data, Path(directory))
    print(describe_hardware(), end="\n\n")
    print(f"| Seconds | {' | '.join(columns)} |\n|---{'|--:' * len(columns)}|")
    for job in columns[label]:
        cells = (f"{column[job]:.{1 if column[job] > 0.1 else 3}f}" for column in columns.values())
        print(f"| {job} | {' | '.join(cells)} |")
