"""Funnel on items that it knows only by their attributes."""

from functools import cache

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse as sp
import torch

import pygmbr
from pygmbr import Part
from pygmbr.evaluation.split_evaluator import SplitEvaluator
from pygmbr.models.funnel import Funnel
from pygmbr.models.funnel.item_graphs import compute_attribute_neighbors
from pygmbr.testing.contract import build_first_variant
from tests.helpers import create_events, generate_rows

CATEGORIES = "abcdef"
HOUR = 3600 * 10**6


@cache
def create_split():
    """Each user stays in one category, the id's prefix. The items `?-new` have no early event."""
    rng, rows = np.random.default_rng(0), []
    for user in range(300):
        category = CATEGORIES[user % 6]
        items = [f"{category}-{index}" for index in rng.choice(8, 5, replace=False)]
        if user >= 288:
            items = [f"{category}-new", items[0]]
        for index, item in enumerate(items):
            behavior = "buy" if index % 2 else "view"
            rows.append((user, item, behavior, (user * 10 + 2 * index) * HOUR))
    ids = [f"{category}-{name}" for category in CATEGORIES for name in (*range(8), "new", "unsold")]
    attributes = pa.table({"item": ids, "category": [text[0] for text in ids]})
    events = pygmbr.add_item_attributes(create_events(rows, ("view", "buy")), attributes)
    return pygmbr.split_events(events, rule="time")


@cache
def fit_model(use_attributes):
    return pygmbr.fit(Funnel(use_attributes=use_attributes), create_split())


def list_categories(recommender, item):
    events = [{"item": item, "behavior": "view"}]
    table = recommender.recommend_for_session(events, k=5, deny=[item])
    return {text[0] for text in table["item"].to_pylist()}


@pytest.mark.parametrize("name", ["new", "unsold"])
def test_session_on_untrained_item_lists_its_category(name, tmp_path):
    fit_model(True).save(tmp_path)
    for recommender in (fit_model(True), pygmbr.load(tmp_path)):
        for category in CATEGORIES:
            assert list_categories(recommender, f"{category}-{name}") == {category}
    assert len({frozenset(list_categories(fit_model(False), f"{c}-{name}")) for c in "abc"}) == 1


def test_attributes_apply_after_new_events():
    events = pa.table({"user": ["x"], "item": ["a-1"], "behavior": ["view"]})
    assert list_categories(fit_model(True).with_events(events), "b-unsold") == {"b"}


@pytest.mark.parametrize(
    "columns", [{"title": ["red", "blue"]}, {"price": [1.0, None]}, {"brand": ["acme", "acme"]}]
)
def test_attributes_do_not_change_neighbors_of_cooccurring_items(columns):
    events = create_events(generate_rows())
    attributes = pa.table({"item": ["0", "2"], **columns})
    with_attributes, without = (
        build_first_variant(Funnel(), pygmbr.split_events(log).graph()).encode()
        for log in (pygmbr.add_item_attributes(events, attributes), events)
    )
    assert all(with_attributes[name].equal(without[name]) for name in ("neighbor", "similarity"))


def test_replay_indexes_untrained_items_as_serving_does():
    split, recommender = create_split(), fit_model(True)
    items = SplitEvaluator(split, recommender.trained.graph, Part.TRAIN).labels.items
    count = len(split.events.item_attributes)
    assert count > len(recommender.items)
    assert items.ids[:count] == recommender.catalog.items.ids[:count]


def test_items_without_events_are_never_retrieved():
    listed = fit_model(True).recommend(k=60)["item"].to_pylist()
    assert listed and not any(item.endswith("unsold") for item in listed)


@pytest.mark.parametrize(("k", "term_count"), [(3, 1), (40, 3)])
def test_attribute_neighbors_match_dense_reference(k, term_count):
    """Pruning is exact if an item has one term, or if a term has at most `k` items."""
    rng = np.random.default_rng(0)
    vectors = np.zeros((40, 5), np.float32)
    vectors[np.arange(40)[:, None], rng.integers(5, size=(40, term_count))] = 1
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    degree = rng.integers(1, 50, size=40) * (np.arange(40) % 4 > 0)
    graph = compute_attribute_neighbors(sp.csr_array(vectors), degree == 0, degree, k)
    actual = torch.from_numpy(graph.to_scipy().toarray())[:-1, :-1]
    popularity = 0.25 * np.log1p(degree) / np.log1p(degree.max())
    expected = torch.from_numpy(vectors @ vectors.T * popularity * (degree == 0)[:, None]).float()
    torch.testing.assert_close(actual[actual > 0], expected[actual > 0])
    torch.testing.assert_close(actual.sum(1), expected.topk(k).values.sum(1))
