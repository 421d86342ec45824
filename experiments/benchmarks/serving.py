"""Serving a generated model: the top 10 of all users to Parquet, and one user's latency."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from timing import describe_hardware, measure_median_seconds

import pygmbr
from pygmbr.data.task import Task
from pygmbr.data.vocabulary import Vocabulary
from pygmbr.models.base import split_nodes
from pygmbr.ops.interaction_matrix import InteractionMatrix
from pygmbr.ranking.ranker import Ranker
from pygmbr.serving.artifact import ModelArtifact
from pygmbr.serving.catalog import ItemCatalog


def save_generated_model(directory: Path, users: int, items: int, dim: int, purchases: int) -> None:
    """Save a LightGCN with random embeddings and purchases."""
    torch.manual_seed(0)
    embedding = torch.randn(users + items, dim)
    buyer = torch.arange(users).repeat_interleave(purchases)
    bought = InteractionMatrix.from_indices(
        buyer, torch.randint(items, buyer.shape), users + 1, items
    )
    user_ids, item_ids = (
        Vocabulary(pa.array((f"{prefix}{n}" for n in range(count)), pa.large_string()))
        for prefix, count in (("u", users), ("i", items))
    )
    model, encoding = pygmbr.LightGCN(dim=dim), split_nodes(embedding, users)
    ranker = Ranker(model, encoding, users, bought, bought.item_degree.float())
    task = Task(("buy",), ("buy",), {}, "time")
    artifact = ModelArtifact(
        ranker=ranker,
        users=user_ids,
        catalog=ItemCatalog(item_ids, items),
        weights={"table": embedding},
        task=task,
        behaviors=("buy",),
        reader_options={},
        last_part=pygmbr.Part.TEST,
        fingerprint=None,
    )
    pygmbr.Recommender(artifact).save(directory)


def measure_all_users(model_dir: Path, output: Path) -> None:
    """Run the command, so that time and memory include startup and loading."""
    command = [sys.executable, "-m", "pygmbr.recommend", f"model_dir={model_dir}"]
    started = time.perf_counter()
    with subprocess.Popen([*command, f"output={output}"]) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The command failed.")
    seconds, rows = time.perf_counter() - started, pq.read_metadata(output).num_rows
    print(
        f"Top 10 for all users: {rows:,} rows, {seconds:.1f} s, {usage.ru_maxrss / 2**20:.2f} GiB"
    )


def measure_start_up(model_dir: Path, repeats: int = 5) -> None:
    def measure_command(*arguments: str) -> float:
        command = [sys.executable, *arguments]
        return measure_median_seconds(lambda: subprocess.check_output(command), repeats, 1)

    seconds = measure_command("-m", "pygmbr.recommend", f"model_dir={model_dir}", "users=[u1]")
    ratio = seconds / measure_command("-c", "import torch")
    print(f"The command for one user: {seconds:.2f} s, {ratio:.2f} times `import torch`")


def measure_one_user(model_dir: Path, repeats: int = 200) -> None:
    started = time.perf_counter()
    recommender = pygmbr.load(model_dir)
    print(f"Loading {recommender}: {time.perf_counter() - started:.2f} s")
    ranker = recommender.ranker
    user_indices = np.random.default_rng(0).integers(ranker.known_user_count, size=repeats + 4)
    users = iter(recommender.users.ids.take(user_indices).to_pylist())
    first = measure_median_seconds(lambda: recommender.recommend(next(users)), 1, warmup_count=0)
    median = measure_median_seconds(lambda: recommender.recommend(next(users)), repeats)
    print(f"One user's list: median {1e3 * median:.2f} ms; the first call {1e3 * first:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=1_000_000)
    parser.add_argument("--items", type=int, default=100_000)
    parser.add_argument("--dim", type=int, default=64)
    parser.add_argument("--purchases", type=int, default=20, help="excluded items per user")
    parser.add_argument("--model-dir", type=Path, help="time this saved model instead")
    parser.add_argument("--one-user", action="store_true", help="skip the lists for all users")
    options = parser.parse_args()
    print(describe_hardware(), flush=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        model_dir = options.model_dir or Path(temporary_directory, "model")
        if not options.model_dir:
            sizes = options.users, options.items, options.dim, options.purchases
            # In a separate process, since a child's peak memory starts from its parent's.
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                pool.submit(save_generated_model, model_dir, *sizes).result()
        if not options.one_user:
            measure_all_users(model_dir, Path(temporary_directory, "lists.parquet"))
        measure_one_user(model_dir)
        measure_start_up(model_dir)


if __name__ == "__main__":
    main()
