"""pygmbr against RecBole, PyG and implicit, as a Markdown table: `make bench`.

Each job runs in a new process, with the same pairs, embeddings and thread count. Times are
medians. Peak memory is that of the process, including imports and data loading.
`BENCH_DEVICE=cuda` runs every library on the GPU.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
from timing import (
    BATCH_SIZE,
    DEVICE,
    DIM,
    LAYER_COUNT,
    K,
    build_device_graph,
    describe_hardware,
    get_peak_gib,
    load_benchmark_data,
    measure_baseline_step,
    measure_median_seconds,
    measure_step_seconds,
)

from pygmbr import api
from pygmbr.data.events import Events, Part
from pygmbr.data.graph import BehaviorGraph
from pygmbr.data.split import Split
from pygmbr.evaluation.evaluator import Evaluator
from pygmbr.models.base import Model
from pygmbr.models.lightgcn import LightGCN
from pygmbr.models.mfbpr import MFBPR
from pygmbr.models.ngcf import NGCF
from pygmbr.ranking.ranker import Ranker
from pygmbr.sampling.edges import EdgeSampler
from pygmbr.training.options import TrainerOptions
from pygmbr.training.trainer import Trainer

HAS_TORCH_SPARSE = find_spec("torch_sparse") is not None


class Comparison(NamedTuple):
    job: str
    result: dict
    peer: str
    peer_result: dict


class LightGCNOnAllPairs(LightGCN):
    """Samples its triples from all behaviors, as the peers do."""

    def sampler(self, graph: BehaviorGraph) -> EdgeSampler:
        return EdgeSampler(graph.all_pairs())


def measure_lightgcn_step(split: Split) -> dict:
    model = LightGCNOnAllPairs(dim=DIM, layers=LAYER_COUNT, graph="all", negatives=1)
    return {"seconds": measure_step_seconds(model, build_device_graph(split), BATCH_SIZE)}


def measure_pyg_step(split: Split, form: str) -> dict:
    return {"seconds": measure_baseline_step(build_device_graph(split), form=form)}


def measure_epoch(split: Split, model: Model, **overrides) -> dict:
    options = TrainerOptions.for_model(model, device=DEVICE, progress=False, **overrides)
    history = Trainer(model, build_device_graph(split), options).run().history
    return {"seconds": median(record["seconds"] for record in history)}


def measure_top_k(split: Split, directory: Path) -> dict:
    graph = build_device_graph(split)
    ranker = Ranker.from_graph(load_trained_model(graph, directory), graph)
    users = torch.arange(graph.num_users)
    rank = partial(ranker.rank_items, users, K)
    seconds, gib, (items, scores) = measure_median_seconds(rank, 7, 1), get_peak_gib(), rank()
    for block in users.split(256):
        expected = ranker.encoding["user"][block] @ ranker.encoding["item"].T
        expected[graph.target_pairs().get_user_rows(block)] = -math.inf
        # Scores are compared, since rounding may order nearly equal items differently.
        torch.testing.assert_close(expected.gather(1, items[block]), expected.topk(K).values)
    return {"seconds": seconds, "gib": gib, "checksum": float(scores.mean())}


def measure_evaluation(split: Split, directory: Path) -> dict:
    graph = build_device_graph(split)
    model, evaluator = (
        load_trained_model(graph, directory),
        Evaluator(get_rankable_events(split, split.graph()), graph),
    )

    def compute_ndcg() -> float:
        return evaluator(Ranker.from_graph(model, graph), (K,)).metrics[f"ndcg@{K}"]

    return {"seconds": measure_median_seconds(compute_ndcg, 7, 1), "checksum": compute_ndcg()}


def write_embeddings(split: Split, model_dir: Path | None, directory: Path) -> None:
    """Save the trained embeddings that every library ranks with. By default, LightGCN's."""
    recommender = api.load(model_dir) if model_dir else api.fit("lightgcn", split, device="cpu")
    encoding = recommender.ranker.encoding
    np.savez(directory / "embeddings.npz", **{side: x.numpy() for side, x in encoding.items()})


def load_trained_model(graph: BehaviorGraph, directory: Path) -> MFBPR:
    embeddings = np.load(directory / "embeddings.npz")
    table = np.concatenate([embeddings["user"], embeddings["item"]])
    model = MFBPR(dim=table.shape[1])
    model.build(graph)
    model.load_state_dict({"table": torch.from_numpy(table)})
    return model.to(graph.device)


def get_rankable_events(split: Split, graph: BehaviorGraph) -> Events:
    """The test pairs that every library can rank: with known ids, and not excluded."""
    events = split.get_held_out(Part.TEST)
    user, item = get_graph_indices(events, graph)
    rankable = (user >= 0) & (item >= 0) & ~graph.target_pairs().contains(user, item)
    return events.take(rankable.numpy()).compact_ids()


def get_graph_indices(events: Events, graph: BehaviorGraph) -> tuple[torch.Tensor, torch.Tensor]:
    user = graph.events.users.map_indices(events.users)[events.user]
    item = graph.events.items.map_indices(events.items)[events.item]
    return torch.from_numpy(user).long(), torch.from_numpy(item).long()


def write_peer_inputs(split: Split, directory: Path) -> str:
    """Write the pairs in the peers' formats, and describe them."""
    graph = split.graph()
    target, all_pairs = graph.target_pairs(), graph.all_pairs()
    test_pairs = get_graph_indices(get_rankable_events(split, graph), graph)
    for name, pairs in (("all", all_pairs), ("target", target)):
        (directory / name).mkdir()
        tables = {
            "user": {"user": torch.arange(graph.num_users)},
            "item": {"item": torch.arange(graph.num_items)},
            "train.inter": {"user": pairs.user, "item": pairs.item},
            "valid.inter": {"user": test_pairs[0], "item": test_pairs[1]},
            # RecBole requires a test part, which is not evaluated.
            "test.inter": {"user": test_pairs[0][:1], "item": test_pairs[1][:1]},
        }
        for suffix, columns in tables.items():
            header = "\t".join(f"{side}_id:token" for side in columns)
            rows = torch.stack(list(columns.values()), 1).tolist()
            lines = [header, *("\t".join(map(str, row)) for row in rows)]
            (directory / name / f"{name}.{suffix}").write_text("\n".join(lines))
    entries = np.ones(len(target), np.float32), target.item.numpy(), target.rowptr.numpy()
    excluded = scipy.sparse.csr_matrix(entries, (graph.num_users, graph.num_items))
    scipy.sparse.save_npz(directory / "excluded.npz", excluded)
    return (
        f"{graph.num_users:,} users, {graph.num_items:,} items, {len(all_pairs):,} pairs, "
        f"{len(target):,} of the target, {len(test_pairs[0]):,} held out"
    )


def run_job(job: Callable[..., dict], data: str, options: dict) -> dict:
    result = job(load_benchmark_data(data)[0], **options)
    return {"gib": get_peak_gib()} | result


def run_pygmbr_job(data: str, job: Callable[..., dict], **options) -> dict:
    print(f"timing {job.__name__}", file=sys.stderr)
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        return executor.submit(run_job, job, data, options).result()


def run_peer_job(python: Path, directory: Path, job: str) -> dict:
    print(f"timing {job}", file=sys.stderr)
    command = [python.absolute(), Path(__file__).absolute().with_name("peers_worker.py"), job]
    env = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    output = subprocess.check_output(command, cwd=directory, env=env, text=True)
    return json.loads(output.splitlines()[-1])


def compare_training(run: Callable[..., dict], run_peer: Callable[[str], dict]) -> list[Comparison]:
    lightgcn = partial(Comparison, "LightGCN step", run(measure_lightgcn_step))
    rows = [
        lightgcn("PyG, stock", run(measure_pyg_step, form="stock")),
        lightgcn("RecBole", run_peer("measure_recbole_lightgcn")),
    ]
    for form in ("CSR", "torch_sparse") if HAS_TORCH_SPARSE else ("CSR",):
        rows.append(lightgcn(f"PyG, {form} normalized once", run(measure_pyg_step, form=form)))

    ngcf = NGCF(dim=DIM, layers=LAYER_COUNT, negatives=1, graph="target")
    result = run(measure_epoch, model=ngcf, batch_size=BATCH_SIZE, max_epochs=3)
    rows.append(Comparison("NGCF epoch", result, "RecBole", run_peer("measure_recbole_ngcf")))
    mfbpr = MFBPR(dim=DIM, negatives=1)
    result = run(measure_epoch, model=mfbpr, batch_size=BATCH_SIZE, max_epochs=5)
    return [*rows, Comparison("MF-BPR epoch", result, "RecBole", run_peer("measure_recbole_mfbpr"))]


def compare_top_k(run: Callable[..., dict], run_peer: Callable[[str], dict]) -> list[Comparison]:
    if DEVICE != "cpu":  # implicit's wheels have no GPU code
        return []
    result, peer_result = run(measure_top_k), run_peer("measure_implicit_top_k")
    return [Comparison(f"Masked top {K}, all users", result, "implicit", peer_result)]


def format_row(comparison: Comparison) -> str:
    job, result, peer, peer_result = comparison
    checksum, peer_checksum = result.get("checksum", 0), peer_result.get("checksum", 0)
    if not math.isclose(checksum, peer_checksum, rel_tol=1e-3):
        sys.exit(f"{job}: the checksum is {checksum} for pygmbr but {peer_checksum} for {peer}.")
    speedup = f"{peer_result['seconds'] / result['seconds']:.1f}×"
    memory = f"{result['gib']:.2f} / {peer_result['gib']:.2f}"
    cells = [job, format_time(result), peer, format_time(peer_result), speedup, memory]
    return f"| {' | '.join(cells)} |"


def format_time(result: dict) -> str:
    seconds = result["seconds"]
    time = f"{seconds * 1e3:.3g} ms" if seconds < 0.999 else f"{seconds:.3g} s"
    return f"{time} ({result['note']})" if "note" in result else time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers-python", type=Path, required=True)
    parser.add_argument("--data", default="taobao-small", help="`demo` gives a quick smoke test")
    parser.add_argument("--model-dir", type=Path, help="a model of a holdout run on that data")
    parser.add_argument("--top-k-only", action="store_true")
    arguments = parser.parse_args()
    split, label = load_benchmark_data(arguments.data)
    with tempfile.TemporaryDirectory() as directory:
        sizes = write_peer_inputs(split, Path(directory))
        write_embeddings(split, arguments.model_dir, Path(directory))
        run_peer = partial(run_peer_job, arguments.peers_python, Path(directory))
        run = partial(run_pygmbr_job, arguments.data)
        run_ranking = partial(run, directory=Path(directory))
        rows = compare_top_k(run_ranking, run_peer)
        if not arguments.top_k_only:
            results = run_ranking(measure_evaluation), run_peer("measure_recbole_evaluation")
            evaluation = Comparison("Evaluation", results[0], "RecBole", results[1])
            rows = [*compare_training(run, run_peer), *rows, evaluation]
    print(f"Data: {label} ({sizes}). Dimension {DIM}, {LAYER_COUNT} layers, batch {BATCH_SIZE}.")
    print(f"Hardware: {describe_hardware()}.\n")
    print("| Job | pygmbr | Peer | Peer's time | Speedup | Peak GiB, pygmbr / peer |")
    print("|---" * 6 + "|", *(format_row(row) for row in rows), sep="\n")
    if not HAS_TORCH_SPARSE:
        print("PyG is fastest on torch_sparse: `make test-extras` installs it and adds a row.")


if __name__ == "__main__":
    main()
