from unittest.mock import Mock

import pytest
import torch

import pygmbr
from pygmbr import PygmbrError
from pygmbr.defaults import list_choices
from pygmbr.training import memory

EMBEDDING_MODELS = [n for n in list_choices("model") if hasattr(pygmbr.create_model(n), "dim")]


@pytest.fixture(scope="module")
def split():
    return pygmbr.load_dataset("demo", users=30, items=20)


@pytest.mark.parametrize("dim", [32 * 10**10, 32 * 10**25])
@pytest.mark.parametrize("name", EMBEDDING_MODELS)
def test_huge_dim_names_option(name, dim, split):
    with pytest.raises(PygmbrError, match=rf"fit in memory.*Lower model\.dim \(now {dim}\)\.$"):
        pygmbr.fit(pygmbr.create_model(name, dim=dim), split)


def test_optimizer_state_counts_toward_container_limit(split, tmp_path, monkeypatch):
    """The 50 x 1000 embedding takes 200 kB, so it alone is below the limit."""
    (tmp_path / "memory.max").write_text("500000\n")
    monkeypatch.setattr(memory, "_CGROUP_LIMIT_PATH", tmp_path / "memory.max")
    pygmbr.fit(pygmbr.MFBPR(dim=100), split, max_epochs=1, device="cpu")
    with pytest.raises(PygmbrError, match=r"needs at least.*model\.dim \(now 1000\)"):
        pygmbr.fit(pygmbr.MFBPR(dim=1000), split, max_epochs=1, device="cpu")


@pytest.mark.parametrize("negatives", [10**15, 10**18])
def test_allocation_failure_during_epoch_names_option(negatives, split):
    with pytest.raises(PygmbrError, match=r"Lower model\.negatives"):
        pygmbr.fit(pygmbr.MFBPR(negatives=negatives), split)


@pytest.mark.parametrize(
    ("error", "expected"),
    [(torch.OutOfMemoryError("CUDA"), PygmbrError), (RuntimeError("shape"), RuntimeError)],
)
def test_only_allocation_errors_are_translated(error, expected, split, monkeypatch):
    monkeypatch.setattr(pygmbr.MFBPR, "loss", Mock(side_effect=error))
    with pytest.raises(expected):
        pygmbr.fit("mfbpr", split)
