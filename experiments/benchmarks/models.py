"""Every model's step, epoch and evaluation at its default settings, as a Markdown table.

`python experiments/benchmarks/models.py beibei yelp ml10m [--models bcipm]`

An epoch is the median step times the number of steps, and ranking is extrapolated from 2,000 users.
"""

import argparse
import time
from dataclasses import replace

import torch
from timing import (
    build_device_graph,
    create_step_function,
    describe_hardware,
    get_peak_gib,
    load_benchmark_data,
    measure_median_seconds,
    reset_peak_memory,
)

from pygmbr.data.graph import BehaviorGraph
from pygmbr.defaults import list_choices
from pygmbr.errors import PygmbrError
from pygmbr.models import create_model
from pygmbr.ops.cpu import disable_malloc_trim, enable_onednn_matmul
from pygmbr.ranking.ranker import Ranker
from pygmbr.training.options import TrainerOptions

RANKED_USER_COUNT = 2000
COLUMNS = "Data", "`model`", "Setup, s", "Step, ms", "Epoch, s", "Ranking all, s", "Peak GiB"


def measure_model(name: str, graph: BehaviorGraph, repeats: int) -> list[str]:
    reset_peak_memory()
    model = create_model(name)
    model = replace(model, **model.list_variants(graph)[0])
    started = time.perf_counter()
    with disable_malloc_trim():
        model.build(graph)
        model.to(graph.device)
        with torch.no_grad():
            model.solve(graph)
        sampler = model.sampler(graph)
        cells = [f"{time.perf_counter() - started:.1f}", "", ""]
        if sampler is not None:
            batch_size = TrainerOptions.for_model(name).resolve_batch_size(len(sampler))
            with enable_onednn_matmul(model.has_static_shapes):
                step = measure_median_seconds(
                    create_step_function(model, sampler, batch_size), repeats, 1
                )
            cells[1:] = f"{step * 1e3:.1f}", f"{step * sampler.count_steps(batch_size):.1f}"
        started = time.perf_counter()
        ranker = Ranker.from_graph(model, graph)
        encode_seconds = time.perf_counter() - started
        users = torch.arange(min(RANKED_USER_COUNT, graph.num_users))
        ranking = measure_median_seconds(
            lambda: ranker.rank_items(users, 50), 1, int(graph.device.type != "cpu")
        )
    return [
        *cells,
        f"{encode_seconds + ranking * graph.num_users / len(users):.1f}",
        f"{get_peak_gib():.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--models", nargs="+", default=list_choices("model"))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print(describe_hardware(), end="\n\n")
    print("| " + " | ".join(COLUMNS) + " |", "|---|---" + "|--:" * 5 + "|", sep="\n")
    for data in arguments.data:
        split, label = load_benchmark_data(data)
        graph = build_device_graph(split)
        for name in arguments.models:
            try:
                cells = measure_model(name, graph, arguments.repeats)
            except PygmbrError as error:
                cells = [f"error: {error}"]
            print(f"| {label} | `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
