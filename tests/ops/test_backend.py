from types import SimpleNamespace

import pytest
import torch

import pygmbr
from pygmbr.errors import PygmbrError
from pygmbr.nn.adjacency import adjacency, biadjacency
from pygmbr.ops.sparse import SparseMatrix
from tests.helpers import create_small_graph


@pytest.fixture
def split():
    return pygmbr.load_dataset("demo", users=60, items=40)


@pytest.fixture
def products(monkeypatch):
    """Replaces `torch_sparse` with dense products, and lists the matrices that use it."""
    matrices = []

    def get_sparse_tensor(matrix):
        matrices.append(matrix)
        return SimpleNamespace(to=lambda dtype: matrix.csr.to_dense().to(dtype))

    monkeypatch.setattr("pygmbr.ops.backend.find_spec", lambda _: True)
    monkeypatch.setattr(SparseMatrix, "_sparse_tensor", property(get_sparse_tensor))
    return matrices


def test_backend_reaches_derived_matrices_of_its_graph_only(products):
    graph = create_small_graph()
    configured = graph.with_backend("torch_sparse")
    pairs = (configured.all_pairs() - configured.target_pairs()).to("cpu")
    matrix = adjacency(pairs, "row")
    derived = [
        matrix.t,
        matrix.select_rows(torch.tensor([1])),
        matrix.with_values(matrix.value),
        biadjacency(configured.get_interactions([])),
    ]
    assert {each.index.backend for each in derived} == {"torch_sparse"}
    adjacency(graph.target_pairs()) @ torch.ones(graph.num_nodes, 2)
    assert not products


@pytest.mark.parametrize(
    "name", ["lightgcn", "gcmc", "ease", "cascadingrank", "funnel", "sagittarius"]
)
def test_fit_and_refit_use_the_backend(name, split, products, monkeypatch):
    monkeypatch.delattr(torch.nn.functional, "embedding_bag")
    options = {"protocol": "refit", "max_epochs": 1, "device": "cpu"}
    recommender = pygmbr.fit(name, split, backend="torch_sparse", **options)
    assert products
    products.clear()
    pygmbr.refit(recommender, split, backend="torch_sparse").recommend()
    assert products


def test_missing_backend_raises(split, monkeypatch):
    monkeypatch.setattr("pygmbr.ops.backend.find_spec", lambda _: None)
    with pytest.raises(PygmbrError, match="pip install --no-build-isolation"):
        pygmbr.fit("lightgcn", split, backend="torch_sparse")


@pytest.mark.extras
@pytest.mark.parametrize("name", ["bcipm", "sagittarius", "funnel"])
def test_torch_sparse_gives_the_same_loss(name, split, monkeypatch):
    expected = pygmbr.fit(name, split, max_epochs=1).trained.history[0]["loss"]
    monkeypatch.delattr(torch.nn.functional, "embedding_bag")
    actual = pygmbr.fit(name, split, max_epochs=1, backend="torch_sparse")
    assert actual.trained.history[0]["loss"] == pytest.approx(expected, rel=1e-2)
