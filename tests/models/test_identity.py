"""Model lookup, stored identities and declared defaults."""

import sys

import pytest

import pygmbr
from pygmbr import LightGCN, PygmbrError
from pygmbr.defaults import list_choices
from pygmbr.models import create_model, get_model_class, get_model_identity, resolve_model_class
from pygmbr.models.declared_defaults import load_model_defaults
from pygmbr.training.options import TrainerOptions


def define_subclass(base=LightGCN, class_name="Custom", module="notebook", **attributes):
    return type(class_name, (base,), {"__module__": module, **attributes})


@pytest.mark.parametrize("name", list_choices("model"))
def test_parsed_defaults_match_class(name):
    model = create_model(name)
    assert load_model_defaults(name) == {
        "model": {"name": model.name, **model.get_options()},
        "trainer": model.trainer_defaults,
    }
    assert get_model_identity(type(model)) == name


@pytest.mark.parametrize("attributes", [{}, {"name": "lightgcn"}, {"name": "custom"}])
@pytest.mark.parametrize("class_name", ["Custom", "LightGCN"])
def test_subclass_never_resolves_to_parent(attributes, class_name):
    subclass = define_subclass(class_name=class_name, **attributes)
    identity = get_model_identity(subclass)
    assert resolve_model_class(identity) is get_model_class(subclass.name) is subclass
    assert get_model_class("lightgcn") is resolve_model_class("lightgcn") is LightGCN
    for stored, passed in [(identity, LightGCN), ("lightgcn", subclass)]:
        with pytest.raises(PygmbrError, match="was saved as"):
            resolve_model_class(stored, passed)


def test_saved_subclass_loads_with_its_own_scores(tmp_path):
    class Reversed(LightGCN):
        def score(self, encoding, users):
            return -super().score(encoding, users)

    split = pygmbr.load_dataset("demo", users=40, items=30)
    fitted = pygmbr.fit(Reversed(dim=4), split, max_epochs=1)
    fitted.save(tmp_path / "model")
    assert pygmbr.load(tmp_path / "model").recommend().equals(fitted.recommend())


def test_latest_definition_wins():
    first, second = define_subclass(name="redefined"), define_subclass(name="redefined")
    assert resolve_model_class(get_model_identity(first)) is second
    assert resolve_model_class("redefined") is type(create_model("redefined")) is second


def test_moved_class_is_accepted_but_its_subclass_is_not():
    moved = define_subclass(class_name="Moved", module="package")
    assert resolve_model_class("__main__.Moved", moved) is moved
    with pytest.raises(PygmbrError, match="was saved as"):
        resolve_model_class("package.Moved", define_subclass(moved, "Moved", "other"))


def test_stored_path_is_imported_only_when_passed(tmp_path, monkeypatch):
    (tmp_path / "stored_module.py").write_text("import pygmbr\nclass Stored(pygmbr.EASE): ...")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(PygmbrError, match=r"model_class=stored_module\.Stored"):
        resolve_model_class("stored_module.Stored")
    assert "stored_module" not in sys.modules
    assert resolve_model_class("stored_module.Stored", "stored_module.Stored").__name__ == "Stored"


def test_unannotated_override_changes_default():
    subclass = define_subclass(layers=1)
    assert subclass().get_options() == LightGCN(layers=1).get_options()
    with pytest.raises(PygmbrError, match=r"model\.layers must be"):
        subclass(layers=-1)


def test_trainer_defaults_are_inherited_and_merged():
    parent = define_subclass(name="renamed", trainer_defaults={"max_epochs": 3})
    child = define_subclass(parent, "Child", trainer_defaults={"lr": 0.5})
    assert TrainerOptions.for_model(child()) == TrainerOptions.for_model(
        "lightgcn", max_epochs=3, lr=0.5
    )
    assert LightGCN.trainer_defaults["max_epochs"] != 3


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("no_such_package.Model", "No module named 'no_such_package'"),
        ("json.Model", "has no attribute 'Model'"),
        ("json.JSONDecoder", "must be a subclass of pygmbr.Model"),
    ],
)
def test_invalid_import_path_raises(name, message):
    with pytest.raises(PygmbrError, match=message):
        create_model(name)
