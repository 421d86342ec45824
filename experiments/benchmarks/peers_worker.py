"""The peers' side of `peers.py`, which runs it in their environment: `peers_worker.py JOB`.

It reads the data from the working directory, and prints its measurements as a last line of JSON.
"""

import json
import os
import sys
import warnings
from itertools import islice

import numpy as np
import scipy.sparse
from timing import BATCH_SIZE, DEVICE, DIM, LAYER_COUNT, K, get_peak_gib, measure_median_seconds

NGCF_STEPS = 20
# RecBole's default ranks one user at a time, which is many times slower than any of these.
EVALUATION_USERS = (1024, 4096, 16384) if DEVICE == "cuda" else (64, 256, 1024)


def create_recbole_trainer(model: str, data: str, **options):
    """RecBole's trainer, with its loaders of training and held-out pairs."""
    # Names that RecBole 1.2.1 needs, and that NumPy and SciPy have removed.
    np.float_, np.complex_, np.unicode_ = np.float64, np.complex128, np.str_
    scipy.sparse.dok_matrix._update = lambda matrix, entries: matrix._dict.update(entries)
    from recbole.config import Config
    from recbole.data import create_dataset, data_preparation
    from recbole.trainer import Trainer
    from recbole.utils import get_model

    options |= {
        "data_path": ".",
        "benchmark_filename": ["train", "valid", "test"],
        "load_col": {"inter": ["user_id", "item_id"], "user": ["user_id"], "item": ["item_id"]},
        "embedding_size": DIM,
        "train_batch_size": BATCH_SIZE,
        "metrics": ["Hit", "NDCG", "Recall", "MRR"],
        "topk": [K],
        "valid_metric": f"NDCG@{K}",
        "metric_decimal_place": 8,
        "gpu_id": "0" if DEVICE == "cuda" else "",
        "log_wandb": False,
    }
    config = Config(model, data, config_dict=options)
    train, held_out, _ = data_preparation(config, create_dataset(config))
    return Trainer(config, get_model(model)(config, train.dataset).to(DEVICE)), train, held_out


def measure_recbole_step(trainer, train, repeats: int) -> float:
    """One step of RecBole's training loop, including sampling."""
    batches = (batch for _ in range(repeats + 3) for batch in train)
    return measure_median_seconds(lambda: trainer._train_epoch(islice(batches, 1), 0), repeats)


def measure_recbole_lightgcn() -> dict:
    trainer, train, _ = create_recbole_trainer("LightGCN", "all", n_layers=LAYER_COUNT)
    return {"seconds": measure_recbole_step(trainer, train, 10)}


def measure_recbole_ngcf() -> dict:
    trainer, train, _ = create_recbole_trainer(
        "NGCF", "target", hidden_size_list=[DIM] * LAYER_COUNT
    )
    seconds = measure_recbole_step(trainer, train, NGCF_STEPS) * len(train)
    return {"seconds": seconds, "note": f"{NGCF_STEPS} steps scaled to {len(train)}"}


def measure_recbole_mfbpr() -> dict:
    trainer, train, _ = create_recbole_trainer("BPR", "target")
    return {"seconds": measure_median_seconds(lambda: trainer._train_epoch(train, 0), 3, 1)}


def measure_recbole_evaluation() -> dict:
    import torch

    trainer, train, held_out = create_recbole_trainer("BPR", "target")
    embeddings = np.load("embeddings.npz")
    for side in ("user", "item"):
        # RecBole reindexes the ids, with a padding row at index 0.
        indices = train.dataset.field2id_token[f"{side}_id"][1:].astype(int)
        weight = getattr(trainer.model, f"{side}_embedding").weight.data
        weight[1:] = torch.from_numpy(embeddings[side][indices])
    trials, metrics = [], {}
    for users in EVALUATION_USERS:
        trainer.config["eval_batch_size"] = users * train.dataset.item_num
        loader = type(held_out)(trainer.config, held_out.dataset, held_out._sampler)

        def run_evaluation(loader=loader) -> None:
            metrics.update(trainer.evaluate(loader, load_best_model=False))

        seconds = measure_median_seconds(run_evaluation, 3, 0)
        trials.append({"seconds": seconds, "gib": get_peak_gib(), "note": f"{users} users a batch"})
    return select_fastest(trials) | {"checksum": metrics[f"ndcg@{K}"]}


def measure_implicit_top_k() -> dict:
    from implicit.cpu.bpr import BayesianPersonalizedRanking
    from threadpoolctl import threadpool_limits

    threads, embeddings = int(os.environ["OMP_NUM_THREADS"]), np.load("embeddings.npz")
    model = BayesianPersonalizedRanking(num_threads=threads)
    model.user_factors, model.item_factors = embeddings["user"], embeddings["item"]
    excluded = scipy.sparse.load_npz("excluded.npz")
    users, trials = np.arange(excluded.shape[0]), []
    for blas in sorted({1, threads}):
        with threadpool_limits(blas, "blas"):
            seconds = measure_median_seconds(lambda: model.recommend(users, excluded, K), 3, 1)
        trials.append({"seconds": seconds, "note": f"BLAS threads: {blas}"})
    return select_fastest(trials) | {
        "checksum": float(model.recommend(users, excluded, K)[1].mean())
    }


def select_fastest(trials: list[dict]) -> dict:
    print(trials, file=sys.stderr)
    return min(trials, key=lambda trial: trial["seconds"])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    result = globals()[sys.argv.pop()]()  # RecBole parses the remaining arguments
    print(json.dumps({"gib": get_peak_gib()} | result))
