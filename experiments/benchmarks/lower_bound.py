"""A step's time against its lower bound: its sparse and dense products and optimizer update.

`python experiments/benchmarks/lower_bound.py taobao-small bcipm:1024 bcipm sagittarius`

A number after the colon replaces the model's default batch size.
"""

import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import torch
from timing import (
    create_step_function,
    describe_hardware,
    load_benchmark_data,
    measure_baseline_step,
    measure_median_seconds,
)
from torch.utils._python_dispatch import TorchDispatchMode

from pygmbr.data.graph import BehaviorGraph
from pygmbr.models import create_model
from pygmbr.ops.cpu import disable_malloc_trim, enable_onednn_matmul
from pygmbr.training.options import TrainerOptions

KERNELS = {"Sparse": "embedding_bag", "Dense": "mm", "Adam": "fused_adam"}


class KernelRecorder(TorchDispatchMode):
    """Records the calls of each of `KERNELS`, with their arguments."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: dict[str, list[Callable]] = defaultdict(list)

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        call = partial(kernel, *args, **kwargs or {})
        for kind, substring in KERNELS.items():
            if substring in kernel.name():
                self.calls[kind].append(call)
        return call()


def replay_calls(calls: list[Callable]) -> None:
    for call in calls:
        call()


def measure_step_and_kernels(
    name: str, batch_size: int, graph: BehaviorGraph
) -> tuple[int, list[float]]:
    """The batch size, and the seconds of a step and of each kind of kernel in it."""
    model = create_model(name)
    model.build(graph)
    sampler = model.sampler(graph)
    batch_size = batch_size or TrainerOptions.for_model(name).resolve_batch_size(len(sampler))
    step = create_step_function(model, sampler, batch_size)
    seconds = [measure_median_seconds(step, 11)]
    with KernelRecorder() as recorder:
        step()
    with torch.no_grad(), enable_onednn_matmul():
        for calls in (recorder.calls[kind] for kind in KERNELS):
            seconds.append(measure_median_seconds(partial(replay_calls, calls), 5))
    return batch_size, seconds


def main() -> None:
    data, *jobs = sys.argv[1:]
    split, label = load_benchmark_data(data)
    graph = split.graph()
    print(f"{label}; {describe_hardware()}")
    if data == "taobao-small":
        print(f"baseline step: {measure_baseline_step(graph) * 1e3:.0f} ms")
    print(f"\n| `model` | Batch | Step, ms | {' | '.join(KERNELS)} | Step / lower bound |")
    print("|---" + "|--:" * 6 + "|")
    for name, _, batch_size in (job.partition(":") for job in jobs):
        with disable_malloc_trim():
            batch_size, seconds = measure_step_and_kernels(name, int(batch_size or 0), graph)
        cells = " | ".join(f"{part * 1e3:.1f}" for part in seconds)
        print(f"| `{name}` | {batch_size:,} | {cells} | {seconds[0] / sum(seconds[1:]):.1f} |")


if __name__ == "__main__":
    main()
