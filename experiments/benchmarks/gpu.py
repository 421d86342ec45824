"""GPU-only comparisons: sparse product kernels, and eager steps against CUDA graphs.

`BENCH_DEVICE=cuda python experiments/benchmarks/gpu.py taobao-small ml10m`
"""

import sys
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from timing import (
    BATCH_SIZE,
    DIM,
    build_device_graph,
    describe_hardware,
    load_benchmark_data,
    measure_median_seconds,
)

from pygmbr.data.graph import BehaviorGraph
from pygmbr.models import create_model
from pygmbr.nn.adjacency import adjacency
from pygmbr.training.trainer import train_step


def format_call_time(function: Callable[[], object], call_count: int = 20) -> str:
    seconds = (
        measure_median_seconds(lambda: [function() for _ in range(call_count)], 5, 1) / call_count
    )
    return f"{seconds * 1e3:.3f} ms"


def compare_spmm_kernels(graph: BehaviorGraph) -> None:
    matrix = adjacency(graph.all_pairs())
    index, x = matrix.index, torch.randn(matrix.shape[1], DIM, device="cuda")
    bag_options = {"mode": "sum", "per_sample_weights": matrix.value, "include_last_offset": True}
    kernels = {
        "embedding_bag": partial(F.embedding_bag, index.col, x, index.rowptr, **bag_options),
        "cuSPARSE, CSR": partial(torch.mm, matrix.csr, x),
        "cuSPARSE, COO": partial(torch.mm, matrix.csr.to_sparse_coo().coalesce(), x),
    }
    for name, product in kernels.items():
        print(f"one product, {name}: {format_call_time(product)}")


def compare_cuda_graph(name: str, graph: BehaviorGraph) -> None:
    """One batch is repeated, so neither time includes sampling."""
    model = create_model(name)
    model.build(graph)
    model.to("cuda")
    batch = next(model.sampler(graph).iter_epoch(BATCH_SIZE, torch.Generator("cuda")))
    optimizer = torch.optim.Adam(model.get_parameter_groups(1e-3), fused=True, capturable=True)
    step, cuda_graph = partial(train_step, model.loss, batch, optimizer), torch.cuda.CUDAGraph()
    # A graph cannot be captured on the default stream.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        eager = format_call_time(step)
    with torch.cuda.graph(cuda_graph, stream=stream):
        step()
    print(f"{name} step: {eager}; as a CUDA graph: {format_call_time(cuda_graph.replay)}")


if __name__ == "__main__":
    for data in sys.argv[1:]:
        split, label = load_benchmark_data(data)
        print(f"{label}; {describe_hardware()}")
        graph = build_device_graph(split)
        compare_spmm_kernels(graph)
        for name in ("lightgcn", "ngcf", "bcipm"):
            compare_cuda_graph(name, graph)
