"""Shared data loading, timing and memory measurement, and the PyG baseline step.

The peers' environment imports this module but has neither pygmbr nor PyG, so those imports are
inside the functions that need them.
"""

from __future__ import annotations

import os
import platform
import resource
import statistics
import time
from collections.abc import Callable
from copy import copy
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from pygmbr.data.graph import BehaviorGraph
    from pygmbr.data.split import Split
    from pygmbr.models.base import Model
    from pygmbr.sampling.base import Sampler

DIM, LAYER_COUNT, BATCH_SIZE, K = 64, 2, 1024, 10
# An environment variable, so that subprocesses inherit it.
DEVICE = os.environ.get("BENCH_DEVICE", "cpu")

# Generator options that approximate the user, item and edge counts of the real data sets.
SHAPES = {
    "taobao-small": {"users": 15_449, "items": 11_953, "events_per_user": 100},
    "taobao-small-x10": {"users": 154_490, "items": 119_530, "events_per_user": 100},
    "yelp": {"users": 19_800, "items": 22_734, "events_per_user": 95},
    "ml10m": {"users": 67_788, "items": 8_704, "events_per_user": 205},
}


def is_generated(name: str) -> bool:
    root = os.environ.get("PYGMBR_DATA")
    return name in SHAPES and not (root and (Path(root) / name / "raw").is_dir())


def load_benchmark_data(name: str) -> tuple[Split, str]:
    """The data set `name` and a label. One of `SHAPES` is generated unless it is on disk."""
    from pygmbr.datasets.loading import load_dataset

    if not is_generated(name):
        return load_dataset(name), name
    return load_dataset("demo", **SHAPES[name]), f"generated in the shape of {name}"


def build_device_graph(split: Split) -> BehaviorGraph:
    return copy(split.graph()).to(DEVICE)


def describe_hardware() -> str:
    if DEVICE == "cuda":
        return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.split(":")[1].strip() for line in lines if line.startswith("model name"))
    processor = next(names, platform.machine())
    instruction_set = torch.backends.cpu.get_cpu_capability()
    thread_count = torch.get_num_threads()
    return f"{processor} ({instruction_set}), {thread_count} threads, torch {torch.__version__}"


def get_peak_gib() -> float:
    """Peak resident memory of this process, or on a GPU the peak of its tensors.

    On Linux, `ru_maxrss` would start from the parent process's peak.
    """
    if DEVICE == "cuda":
        return torch.cuda.max_memory_allocated() / 2**30
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**30  # macOS counts bytes


def reset_peak_memory() -> None:
    """On the CPU this works only on Linux."""
    if DEVICE == "cuda":
        torch.cuda.reset_peak_memory_stats()
    elif (control := Path("/proc/self/clear_refs")).exists():
        control.write_text("5")


def measure_median_seconds(
    function: Callable[[], object], repeats: int, warmup_count: int = 3
) -> float:
    seconds = []
    for _ in range(warmup_count + repeats):
        started = time.perf_counter()
        function()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds[warmup_count:])


def create_step_function(model: Model, sampler: Sampler, batch_size: int) -> Callable[[], object]:
    """A function that samples a batch and runs one training step, as the trainer does."""
    from pygmbr.training.trainer import iter_batches, train_step

    generator = torch.Generator(next(model.parameters()).device).manual_seed(0)
    batches = (batch for _ in count() for batch in iter_batches(sampler, batch_size, generator))
    optimizer = torch.optim.Adam(model.get_parameter_groups(1e-3), fused=True)
    return lambda: train_step(model.loss, next(batches), optimizer)


def measure_step_seconds(
    model: Model, graph: BehaviorGraph, batch_size: int, repeats: int = 50
) -> float:
    from pygmbr.ops.cpu import disable_malloc_trim, enable_onednn_matmul
    from pygmbr.training.trainer import GPU_PREFETCH_BATCHES

    model.build(graph)
    step = create_step_function(model.to(graph.device), model.sampler(graph), batch_size)
    # A GPU's batches are prefetched in groups, which a median of single steps would omit.
    group_size = GPU_PREFETCH_BATCHES if DEVICE == "cuda" else 1
    with disable_malloc_trim(), enable_onednn_matmul(model.has_static_shapes):
        return (
            measure_median_seconds(
                lambda: [step() for _ in range(group_size)], repeats // group_size + 4
            )
            / group_size
        )


def measure_baseline_step(graph: BehaviorGraph, repeats: int = 10, form: str = "stock") -> float:
    """One step of PyG's stock LightGCN: all behaviors as one CSR graph, 2 layers, batch 1024.

    `form="stock"` is the baseline step time. The faster forms `CSR` and `torch_sparse` normalize
    the matrix once instead of in every layer of every step.
    """
    from torch_geometric.nn import LightGCN
    from torch_geometric.nn.conv.gcn_conv import gcn_norm
    from torch_geometric.utils import to_torch_csr_tensor, to_undirected

    pairs, node_count = graph.all_pairs(), graph.num_users + graph.num_items
    edges = torch.stack([pairs.user, pairs.item + graph.num_users])
    torch.sparse.check_sparse_tensor_invariants.disable()  # the default, but without its warning
    matrix = to_torch_csr_tensor(to_undirected(edges), size=node_count)
    if form == "CSR":
        matrix, _ = gcn_norm(matrix, add_self_loops=False)
    elif form == "torch_sparse":
        from torch_sparse import SparseTensor

        matrix = gcn_norm(SparseTensor.from_torch_sparse_csr_tensor(matrix), add_self_loops=False)
    model = LightGCN(node_count, DIM, num_layers=LAYER_COUNT, normalize=form == "stock").to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

    def run_step() -> None:
        positive = edges[:, torch.randint(len(pairs), (BATCH_SIZE,), device=DEVICE)]
        negative = torch.stack(
            [positive[0], torch.randint_like(positive[0], graph.num_users, node_count)]
        )
        labels = torch.cat([positive, negative], 1)
        optimizer.zero_grad()
        ranks = model(matrix, labels).chunk(2)
        model.recommendation_loss(*ranks, node_id=labels.unique()).backward()
        optimizer.step()

    return measure_median_seconds(run_step, repeats)
