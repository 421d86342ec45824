"""What training, evaluation and serving require of every model."""

from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import pytest
import torch

from pygmbr import api
from pygmbr.data.events import Part
from pygmbr.data.graph import BehaviorGraph
from pygmbr.data.split import Split
from pygmbr.errors import PygmbrError
from pygmbr.evaluation.evaluator import Evaluator
from pygmbr.models import create_model
from pygmbr.models.base import Model
from pygmbr.ranking.ranker import Ranker
from pygmbr.serving.recommender import Recommender
from pygmbr.testing.abilities import AbilityContract
from pygmbr.testing.data import (
    EMPTY_BEHAVIOR,
    create_irregular_graph,
    load_demo_split,
    write_pair_files,
)
from pygmbr.training.options import TrainerOptions
from pygmbr.training.trainer import Trainer, train_step

_fitted_models: dict[tuple[type, str, int], Recommender] = {}


class ModelContract(AbilityContract):
    """Subclass it under a name that starts with `Test`, and define the fixture `model`."""

    epoch_count = 8
    """The epochs after which the model must beat `popularity` on the demo data."""

    @pytest.fixture
    def model(self) -> Model:
        """An instance with the options to test."""
        raise NotImplementedError("Define the fixture `model` in the subclass of ModelContract.")

    @pytest.fixture
    def fitted(self, model: Model) -> Recommender:
        return _get_fitted_model(model, self.epoch_count)

    def test_beats_popularity(self, fitted: Recommender) -> None:
        baseline = _get_fitted_model(create_model("popularity"), 1)
        assert fitted.trained and baseline.trained
        assert fitted.trained.validation["ndcg@10"] > baseline.trained.validation["ndcg@10"]

    def test_same_seed_gives_same_lists(self, model: Model) -> None:
        split = load_demo_split(40, 50)
        expected = _fit_model(model, split, seed=3).recommend()
        torch.rand(1)
        assert _fit_model(model, split, seed=3).recommend().equals(expected)

    def test_loaded_model_gives_same_lists(self, fitted: Recommender, tmp_path: Path) -> None:
        fitted.save(tmp_path / "model")
        assert api.load(tmp_path / "model").recommend().equals(fitted.recommend())

    @pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
    def test_gpu_model_gives_same_scores_on_cpu(self, model: Model, tmp_path: Path) -> None:
        fitted = _fit_model(model, load_demo_split(), device="cuda")
        fitted.save(tmp_path / "model")
        on_gpu, on_cpu = fitted.ranker, api.load(tmp_path / "model").ranker
        assert (on_gpu.device.type, on_cpu.device.type) == ("cuda", "cpu")
        users = torch.arange(on_cpu.known_user_count)
        actual, expected = _compute_scores(on_gpu, users), _compute_scores(on_cpu, users)
        # Rounding can swap nearly tied candidates in a model that reranks them.
        assert torch.isclose(actual, expected, rtol=1e-3, atol=1e-4).float().mean() > 0.99

    def test_scores_are_independent_of_user_batches(self, fitted: Recommender) -> None:
        ranker = fitted.ranker
        users = torch.arange(ranker.known_user_count).flip(0)
        scores = _compute_scores(ranker, users)
        assert scores.shape == (len(users), ranker.item_count) and scores.isfinite().all()
        expected = scores.clone()
        # Callers modify the scores in place, which must not affect later calls.
        scores.zero_()
        batches = [_compute_scores(ranker, batch) for batch in users.tensor_split([1, 8, 150])]
        tolerance = 1e-4 * float(expected.abs().median().clamp(min=0.1))
        torch.testing.assert_close(torch.cat(batches), expected, rtol=1e-3, atol=tolerance)

    def test_lists_omit_exactly_the_excluded_items(self, fitted: Recommender) -> None:
        graph = load_demo_split().graph()
        lists = fitted.restrict_to_graph(graph).recommend(k=graph.num_items)
        user = graph.events.users.lookup_indices(lists["user"].to_pylist())
        item = graph.events.items.lookup_indices(lists["item"].to_pylist())
        excluded = graph.target_pairs()
        assert not excluded.contains(torch.from_numpy(user), torch.from_numpy(item)).any()
        assert len(lists) == graph.num_users * graph.num_items - len(excluded)

    def test_every_parameter_gets_gradient(self, model: Model) -> None:
        graph = load_demo_split().graph()
        model = build_first_variant(model, graph)
        pending = {name: p for name, p in model.named_parameters() if p.requires_grad}
        if (sampler := model.sampler(graph)) is None:
            assert not pending
            return
        optimizer = torch.optim.Adam(model.get_parameter_groups(1e-3))
        optimized = {id(p) for group in optimizer.param_groups for p in group["params"]}
        assert {*map(id, pending.values())} <= optimized
        phases = [(phase.sampler, phase.loss) for phase in model.pretraining(graph)]
        for phase_sampler, loss in [*phases, (sampler, model.loss)]:
            for batch in phase_sampler.iter_epoch(-(-len(phase_sampler) // 3), torch.Generator()):
                train_step(loss, batch, optimizer)
                _assert_finite_gradients(model)
                pending = {n: p for n, p in pending.items() if p.grad is None or not p.grad.any()}
        assert not list(pending)

    def test_accepts_batch_size_one(self, model: Model) -> None:
        graph = create_irregular_graph(("view", "cart", "buy"), ("buy",))
        model = build_first_variant(model, graph)
        if (sampler := model.sampler(graph)) is None:
            pytest.skip("the model has no sampler")
        for batch in islice(sampler.iter_epoch(1, torch.Generator().manual_seed(0)), 12):
            torch.stack(list(model.loss(batch).values())).sum().backward()
        _assert_finite_gradients(model)

    @pytest.mark.parametrize(
        ("behaviors", "target"),
        [
            (("view", "buy"), ("buy",)),
            (("view", "fav", "cart", "buy"), ("buy",)),
            (("view", EMPTY_BEHAVIOR, "buy"), ("buy",)),
            (("view", "cart", "buy"), ("cart", "buy")),
            (("buy",), ("buy",)),
        ],
        ids=["two", "four", "empty", "union", "one"],
    )
    def test_accepts_any_behaviors(
        self, model: Model, behaviors: tuple[str, ...], target: tuple[str, ...]
    ) -> None:
        """A model may reject a single behavior, with a PygmbrError that says so."""
        graph = create_irregular_graph(behaviors, target)
        model = replace(model, **model.list_variants(graph)[0])
        try:
            Trainer(model, graph, TrainerOptions.for_model(model, max_epochs=1, device="cpu")).run()
        except PygmbrError as error:
            assert len(behaviors) == 1 and "behavior" in str(error)
            return
        with torch.no_grad():
            assert model.score(model.encode(), torch.arange(graph.num_users)).isfinite().all()

    @pytest.mark.parametrize(("has_validation", "protocol"), [(False, "holdout"), (True, "refit")])
    def test_permuting_test_items_changes_no_scored_list(
        self, model: Model, has_validation: bool, protocol: str, tmp_path: Path
    ) -> None:
        evaluations = []
        for permute_test in (False, True):
            directory = tmp_path / str(permute_test)
            write_pair_files(directory, has_validation, permute_test)
            split = api.load_dataset("folder", path=str(directory))
            fitted = _fit_model(model, split, protocol=protocol)
            assert fitted.trained
            graph = fitted.trained.graph
            evaluator = Evaluator(split.get_held_out(Part.TEST), graph)
            evaluations.append(evaluator(fitted.restrict_to_graph(graph).ranker))
        original, permuted = evaluations
        assert original.scores is not None and permuted.scores is not None
        assert original.items.equal(permuted.items) and original.scores.equal(permuted.scores)


def build_first_variant(model: Model, graph: BehaviorGraph) -> Model:
    """Return a copy of `model` with its `auto` options resolved, built and solved on `graph`."""
    model = replace(model, **model.list_variants(graph)[0])
    torch.manual_seed(0)
    model.build(graph)
    with torch.no_grad():
        model.solve(graph)
    return model


def _fit_model(model: Model, split: Split, **options: Any) -> Recommender:
    # The CPU is the default, since a GPU's summation order varies between runs.
    step_count = min(TrainerOptions.for_model(model).steps_per_epoch, 32)
    defaults: dict[str, Any] = {"max_epochs": 1, "steps_per_epoch": step_count, "device": "cpu"}
    return api.fit(model, split, **defaults | options)


def _get_fitted_model(model: Model, epoch_count: int) -> Recommender:
    key = type(model), repr(model.get_options()), epoch_count
    if key not in _fitted_models:
        _fitted_models[key] = _fit_model(model, load_demo_split(), max_epochs=epoch_count)
    return _fitted_models[key]


@torch.no_grad()
def _compute_scores(ranker: Ranker, users: torch.Tensor) -> torch.Tensor:
    return ranker.model.score(ranker.encoding, users.to(ranker.device)).cpu()


def _assert_finite_gradients(model: Model) -> None:
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)
