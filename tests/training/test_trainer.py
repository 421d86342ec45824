from unittest.mock import Mock

import pytest
import torch

import pygmbr
from pygmbr.data.events import Part
from pygmbr.errors import PygmbrError
from pygmbr.models import create_model
from pygmbr.models.lightgcn import LightGCN
from pygmbr.ranking.ranker import Ranker
from pygmbr.training import trainer as trainer_module
from pygmbr.training.options import TrainerOptions
from pygmbr.training.trainer import Trainer
from tests.helpers import create_small_graph


def create_trainer(name="lightgcn", checkpoint=None, validate=None, **options):
    options = {"batch_size": 16, "checkpoint_seconds": 0, "validate_every": 1} | options
    # Only the CPU repeats a run exactly.
    settings = TrainerOptions.for_model(name, device="cpu", **options)
    graph = create_small_graph(users=30, items=20, count=300)
    return Trainer(create_model(name), graph, settings, validate=validate, checkpoint=checkpoint)


def test_early_stopping_restores_best_epoch():
    scores, embeddings = iter([0.1, 0.3, 0.2, 0.25, 0.9]), []

    def validate(model):
        embeddings.append(model.table.detach().clone())
        return {"hr@10": 0.0, "ndcg@10": next(scores)}

    trainer = create_trainer(validate=validate, patience=2)
    state = trainer.run()
    assert (state.epoch, state.best_epoch) == (4, 2)
    assert trainer.model.table.equal(embeddings[1])


def test_trains_under_no_grad():
    reference, under_no_grad = create_trainer(max_epochs=1), create_trainer(max_epochs=1)
    reference.run()
    with torch.no_grad():
        under_no_grad.run()
        assert not torch.is_grad_enabled()
    assert under_no_grad.model.table.equal(reference.model.table)


@pytest.mark.parametrize("name", ["bcipm", "sagittarius", "funnel", "mbgcn"])
@pytest.mark.parametrize("fraction", [0.15, 0.9])
def test_resumed_training_equals_uninterrupted(name, fraction, tmp_path, monkeypatch):
    steps, limit, step = [], None, trainer_module.train_step

    def count_step(*arguments):
        if len(steps) == limit:
            raise KeyboardInterrupt
        steps.append(1)
        return step(*arguments)

    monkeypatch.setattr(trainer_module, "train_step", count_step)
    uninterrupted = create_trainer(name, max_epochs=3, batch_size=40)
    expected = uninterrupted.run()
    total, limit = len(steps), int(fraction * len(steps))
    steps.clear()
    with pytest.raises(KeyboardInterrupt):
        create_trainer(name, tmp_path / "state.pt", max_epochs=3, batch_size=40).run()
    steps.clear()
    limit, resumed = None, create_trainer(name, tmp_path / "state.pt", max_epochs=3, batch_size=40)
    assert [r["loss"] for r in resumed.run().history] == [r["loss"] for r in expected.history]
    torch.testing.assert_close(
        resumed.model.state_dict(), uninterrupted.model.state_dict(), rtol=0, atol=0
    )
    assert len(steps) < total or fraction < 0.5


def test_non_finite_loss_raises():
    with pytest.raises(PygmbrError, match=r"loss became (nan|inf) in epoch 1.*trainer\.lr"):
        create_trainer(lr=1e30).run()


def test_corrupt_checkpoint_raises(tmp_path):
    (tmp_path / "state.pt").write_bytes(b"PK half of one")
    with pytest.raises(PygmbrError, match=r"state\.pt is corrupt"):
        create_trainer(checkpoint=tmp_path / "state.pt").run()


def test_refit_uses_validation_events_and_best_epoch():
    split = pygmbr.load_dataset("demo", users=80, items=60)
    options = {"max_epochs": 30, "patience": 2, "validate_every": 1, "lr": 0.1, "device": "cpu"}
    trained = pygmbr.fit(LightGCN(), split, protocol="refit", **options).trained
    assert trained.best_epoch < trained.epochs
    retrainer = Trainer(
        LightGCN(), split.graph(Part.VALIDATION), trained.options, epoch_count=trained.best_epoch
    )
    retrainer.run()
    torch.testing.assert_close(trained.model.table, retrainer.model.table)


def test_preserves_global_rng_state():
    before = torch.get_rng_state()
    create_trainer(max_epochs=1).run()
    assert torch.get_rng_state().equal(before)


def test_checkpoint_of_other_parameters_raises(tmp_path):
    create_trainer("rgcn", tmp_path / "state.pt", max_epochs=1).run()
    with pytest.raises(PygmbrError, match="another version of lightgcn"):
        create_trainer("lightgcn", tmp_path / "state.pt").run()


@pytest.mark.parametrize(("name", "is_unused"), [("visited", True), ("sagittarius", False)])
def test_unused_strengths_warn(name, is_unused, monkeypatch):
    monkeypatch.setattr("pygmbr.training.protocol.log", log := Mock())
    split = pygmbr.load_dataset("demo", users=30, items=20, strengths={"buy": 5})
    pygmbr.fit(name, split, max_epochs=1)
    assert log.warning.call_count == is_unused


def test_variants_are_selected_on_sample_and_reported_on_all_users(monkeypatch):
    split = pygmbr.load_dataset("demo", users=80, items=40)
    user_counts, rank_items = [], Ranker.rank_items

    def count_users(ranker, users, k):
        user_counts.append(len(users))
        return rank_items(ranker, users, k)

    monkeypatch.setattr(Ranker, "rank_items", count_users)
    trained = pygmbr.fit("ease", split, validation_users=5).trained
    user_count = len(split.get_held_out(Part.VALIDATION).users)
    assert user_counts == [5, 5, 5, user_count]
    assert trained.validation == pygmbr.fit(trained.model, split).trained.validation
