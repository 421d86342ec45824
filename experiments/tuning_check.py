"""Compare `pygmbr.tune_model` on BCIPM with as many random points of its paper's grid.

python experiments/tuning_check.py taobao-small [--trial-count 20] [--max-epochs 4] [--seed 0]
"""

import argparse
import random
import time
from itertools import product
from typing import Any

import pygmbr
from pygmbr.defaults import load_group_defaults
from pygmbr.training.options import TrainerOptions
from pygmbr.training.protocol import train_for_test
from pygmbr.tuning.validation import prepare_trial_data


def search_grid(split: pygmbr.Split, trial_count: int, seed: int, **schedule: Any) -> float:
    """Return the best validation NDCG@10 of distinct random points, on the data of a trial."""
    grid = load_group_defaults("experiment", "bcipm_grid")["hydra"]["sweeper"]["params"]
    axes = (
        map(float, grid[name].split(",")) for name in ("model.beta", "model.gamma", "trainer.lr")
    )
    data, scores = prepare_trial_data(split), []
    for beta, gamma, lr in random.Random(seed).sample(list(product(*axes)), trial_count):
        model = pygmbr.BCIPM(beta=beta, gamma=gamma)
        options = TrainerOptions.for_model(model, lr=lr, **schedule)
        trained = train_for_test(
            model, data.split, "holdout", options, seed, get_graph=data.get_graph
        )
        scores.append(trained.validation["ndcg@10"])
    return max(scores)


def search_with_optuna(split: pygmbr.Split, trial_count: int, seed: int, **schedule: Any) -> float:
    return pygmbr.tune_model("bcipm", split, trial_count, seed=seed, **schedule).best_trial.score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--trial-count", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    for name in ("max_epochs", "steps_per_epoch"):
        default = pygmbr.BCIPM.trainer_defaults[name]
        parser.add_argument(f"--{name.replace('_', '-')}", type=int, default=default)
    options = vars(parser.parse_args())
    split = pygmbr.load_dataset(options.pop("dataset"))
    print("| Search | Best validation NDCG@10 | Seconds | CPU seconds |\n|---|--:|--:|--:|")
    # Tuning runs first, so that it bears the process's warm-up.
    for label, search in (("tune_model", search_with_optuna), ("Random grid points", search_grid)):
        start_time, start_cpu_time = time.perf_counter(), time.process_time()
        score = search(split, progress=False, **options)
        seconds, cpu_seconds = (
            time.perf_counter() - start_time,
            time.process_time() - start_cpu_time,
        )
        print(f"| {label} | {score:.4f} | {seconds:.0f} | {cpu_seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
