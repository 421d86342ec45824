"""One epoch at default settings, with validation, on generated data of several shapes.

`python experiments/benchmarks/scaling.py bcipm,sagittarius taobao-small taobao-small-x10 ml10m`

Each measurement runs in a new process. Its peak memory includes data generation.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from timing import SHAPES, describe_hardware, get_peak_gib

from pygmbr import api


def measure_epoch(model: str, shape: str) -> str:
    import_gib = get_peak_gib()
    split = api.load_dataset("demo", **SHAPES[shape])
    trained = api.fit(model, split, max_epochs=1, progress=False).trained
    graph, seconds = trained.graph, trained.history[-1]["seconds"]
    edges = sum(graph.get_edges(name).num_edges for name in graph.behaviors)
    sizes = f"{graph.num_users:,} × {graph.num_items:,} | {edges:,}"
    peak_gib = get_peak_gib()
    return f"| `{model}` | {sizes} | {seconds:.1f} | {peak_gib:.2f} | {peak_gib - import_gib:.2f} |"


if __name__ == "__main__":
    models, *shapes = sys.argv[1:]
    print(describe_hardware(), end="\n\n")
    print("| `model` | Users × items | Edges | Epoch, s | Peak GiB | Excluding imports |")
    print("|---" + "|--:" * 5 + "|")
    for model in models.split(","):
        for shape in shapes:
            with ProcessPoolExecutor(1, get_context("spawn")) as executor:
                print(executor.submit(measure_epoch, model, shape).result(), flush=True)
