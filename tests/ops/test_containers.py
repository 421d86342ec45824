"""`deepcopy` and `to` on built models."""

import gc
from copy import deepcopy
from dataclasses import replace
from functools import cache
from types import FunctionType, ModuleType, SimpleNamespace

import pytest
import torch

import pygmbr
from pygmbr.defaults import list_choices
from pygmbr.models import create_model
from pygmbr.nn.adjacency import adjacency
from pygmbr.ops.containers import map_tensors
from pygmbr.sampling.edges import Triples
from tests.helpers import create_small_graph

all_models = pytest.mark.parametrize("name", list_choices("model"))


@cache
def get_graph():
    return pygmbr.load_dataset("demo", users=40, items=30).graph()


def build_model(name):
    """A model whose caches a step and scoring have filled, and that step's batch or None."""
    torch.manual_seed(0)
    graph, model = get_graph(), create_model(name)
    model = replace(model, **model.list_variants(graph)[0])
    model.build(graph)
    with torch.no_grad():
        model.solve(graph)
    sampler = model.eval().sampler(graph)
    batch = None if sampler is None else next(sampler.iter_epoch(32, torch.Generator()))
    run_step(model, batch)
    compute_scores(model)
    return model, batch


def run_step(model, batch):
    if batch is None:
        return None
    model.zero_grad()
    loss = sum(model.loss(batch).values())
    loss.backward()
    return loss.detach()


@torch.no_grad()
def compute_scores(model, device="cpu"):
    return model.score(model.encode(), torch.arange(get_graph().num_users, device=device))


def find_tensors(root):
    """Every tensor that `root` references, found through the garbage collector."""
    visited, stack, tensors = {}, [root], []
    while stack:
        value = stack.pop()
        if id(value) in visited or isinstance(value, type | ModuleType | FunctionType):
            continue
        visited[id(value)] = value
        if isinstance(value, torch.Tensor):
            tensors.append(value)
        else:
            stack += gc.get_referents(value)
    return tensors


@all_models
def test_deepcopy_is_equal_and_independent(name):
    model, batch = build_model(name)
    expected, clone = compute_scores(model), deepcopy(model)
    assert compute_scores(clone).equal(expected)
    assert run_step(clone, batch) == run_step(model, batch)
    for tensor in find_tensors(clone):
        if tensor.layout == torch.strided:
            tensor.detach().zero_()
    assert compute_scores(model).equal(expected)


@all_models
def test_to_device_moves_every_tensor(name):
    model, _ = build_model(name)
    keys = list(model.state_dict())
    assert {tensor.device.type for tensor in find_tensors(model.to("meta"))} == {"meta"}
    assert list(model.state_dict()) == keys


@all_models
def test_to_dtype_converts_floats_and_keeps_scores(name):
    model, batch = build_model(name)
    expected_scores, expected_loss = compute_scores(model), run_step(model, batch)
    model.to(torch.float64)
    assert torch.float32 not in {tensor.dtype for tensor in find_tensors(model)}
    batch = map_tensors(batch, lambda x: x.double() if x.is_floating_point() else x)
    scores, loss = compute_scores(model), run_step(model, batch)
    assert scores.dtype == torch.float64
    tolerances = {"rtol": 1e-3, "atol": 1e-4, "check_dtype": False}
    torch.testing.assert_close((scores, loss), (expected_scores, expected_loss), **tolerances)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@all_models
def test_cuda_round_trip_keeps_scores(name):
    model, _ = build_model(name)
    expected = compute_scores(model)
    model.to("cuda")
    assert {tensor.device.type for tensor in find_tensors(model)} == {"cuda"}
    for scores in compute_scores(model, "cuda"), compute_scores(deepcopy(model), "cuda"):
        # Rounding can swap two of Funnel's candidates with almost equal scores.
        assert torch.isclose(scores.cpu(), expected, rtol=1e-3, atol=1e-4).float().mean() > 0.99
    assert compute_scores(model.to("cpu")).equal(expected)


def test_to_keeps_sharing_and_does_not_modify_the_originals():
    model, graph = create_model("popularity"), create_small_graph()
    matrix = adjacency(graph.all_pairs())
    model.matrix, model.stored_graph = matrix, graph
    model.nested = {"key": SimpleNamespace(triples=Triples(*torch.eye(4)), matrices=[matrix])}
    assert model.to("cpu").matrix is matrix
    model.to("meta")
    assert model.nested["key"].matrices[0] is model.matrix
    assert model.nested["key"].triples.user.is_meta and model.stored_graph.device.type == "meta"
    assert matrix.value.is_cpu and graph.device.type == "cpu"
