"""Checks of Funnel that a single training run cannot make.

python experiments/funnel_checks.py relabelled|new-users|scale
python experiments/funnel_checks.py new-items --model-dir runs/shop/model
"""

import argparse
import resource
import time
from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch

import pygmbr
from pygmbr import Part
from pygmbr.data.graph import build_graph
from pygmbr.data.histories import UserHistories
from pygmbr.data.vocabulary import Vocabulary
from pygmbr.evaluation.evaluator import Evaluator
from pygmbr.ranking.ranker import Ranker
from pygmbr.training.options import TrainerOptions
from pygmbr.training.protocol import train_without_validation


def check_id_invariance(dataset: str) -> None:
    """Train with `protocol=refit` on randomly permuted ids and shuffled rows."""
    split, rng = pygmbr.load_dataset(dataset), np.random.default_rng(1)
    events = split.events.take(rng.permutation(len(split.events)))

    def permute_ids(count: int, indices: np.ndarray) -> tuple[Vocabulary, np.ndarray]:
        return Vocabulary.encode(pa.array(rng.permutation(count)[indices]).cast(pa.string()))

    (users, user), (items, item) = (
        permute_ids(len(events.users), events.user),
        permute_ids(len(events.items), events.item),
    )
    split = replace(split, events=replace(events, users=users, user=user, items=items, item=item))
    metrics = pygmbr.evaluate(pygmbr.fit("funnel", split, protocol="refit"), split)
    print(f"Relabelled: HR@10 {metrics['hr@10']:.4f}, NDCG@10 {metrics['ndcg@10']:.4f}")


def check_new_users(dataset: str) -> None:
    """Train without a fifth of the users, then pass their training events as `events`."""
    split = pygmbr.load_dataset(dataset)
    events = split.events
    is_new_user = (np.random.default_rng(0).random(len(events.users)) < 0.2)[events.user]
    known_split, new_split = (
        replace(split, events=events.take(rows)) for rows in (~is_new_user, is_new_user)
    )
    recommender = pygmbr.fit("funnel", known_split)
    history = new_split.graph().events
    updated = recommender.with_events(history)
    assert updated.artifact.history is not None
    graph = build_graph(updated.artifact.history, split.task)
    evaluation = Evaluator(new_split.get_held_out(Part.TEST), graph)(
        updated.restrict_to_graph(graph).ranker
    )
    old, new = pygmbr.evaluate(recommender, known_split)["hr@10"], evaluation.metrics["hr@10"]
    print(f"HR@10: {old:.4f} for users in training, {new:.4f} for new ones ({new / old:.0%})")


def check_new_items(model_dir: str) -> None:
    """Predict the next item after a held-out event on an untrained item that has attributes.

    The model is that of a run with `split=time`, `dataset.items` and `fit_whole_log=false`.
    """
    recommender = pygmbr.load(model_dir)
    store, catalog = recommender.artifact.store, recommender.catalog
    held_out = UserHistories.from_events(store.events.take(~store.is_in_graph))
    row, item = held_out.row, held_out.item
    attribute_item_count = len(recommender.artifact.history.list_catalog_items())
    is_new = (item >= catalog.trained_count) & (item < attribute_item_count)
    has_next = (row[1:] == row[:-1]) & (item[1:] < catalog.trained_count)
    index = (is_new[:-1] & has_next).nonzero().squeeze(1)
    rows, behavior, times = torch.arange(len(index)), held_out.behavior[index], held_out.time[index]
    users = torch.full_like(rows, -1)
    # An index past the catalog is an item without attributes.
    unknown = torch.full_like(index, len(catalog))
    for label, items in (("with", item[index]), ("without", unknown)):
        sessions = UserHistories.from_columns(rows, items, behavior, times, user=users)
        lists, _ = recommender.ranker.rank_histories(sessions, 10)
        hit_rate = (lists == item[index + 1, None]).any(1).float().mean()
        print(f"HR@10 of {len(index):,} sessions, {label} attributes: {hit_rate:.4f}")


def check_scale() -> None:
    """Train once on 20 million generated events over a million items, and rank 20,000 users."""
    events = pygmbr.generate_events(users=347_000, items=1_030_000, events_per_user=50)
    graph = pygmbr.split_events(events).graph(Part.TEST)
    del events
    model, start_time = pygmbr.Funnel(), time.perf_counter()
    trained = train_without_validation(model, graph, TrainerOptions.for_model(model))
    ranker, users = Ranker.from_graph(trained.model, trained.graph), torch.arange(20_000)
    print(f"{graph.events}: trained in {time.perf_counter() - start_time:.0f} s", flush=True)
    start_time = time.perf_counter()
    ranker.rank_items(users, 10)
    throughput = len(users) / (time.perf_counter() - start_time)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{throughput:,.0f} users per second; peak {peak:.1f} GiB")


if __name__ == "__main__":
    checks = {
        "relabelled": lambda: check_id_invariance(arguments.dataset),
        "new-users": lambda: check_new_users(arguments.dataset),
        "new-items": lambda: check_new_items(arguments.model_dir),
        "scale": check_scale,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("--dataset", default="taobao-small")
    parser.add_argument("--model-dir")
    arguments = parser.parse_args()
    checks[arguments.check]()
