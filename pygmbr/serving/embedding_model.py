"""A substitute for a saved zoo model whose score is an inner product."""

from typing import Any

from pygmbr.defaults import ZOO_CLASS_NAMES
from pygmbr.models import get_model_identity
from pygmbr.models.base import Model

_RANKING_METHOD_PREFIXES = ("score", "explain", "get_item_prior")


class SavedEmbeddingModel(Model):
    """Scores a saved encoding as `Model` does. Loading it imports neither the original nor PyG."""

    @classmethod
    def from_manifest(cls, name: str, options: dict[str, Any]) -> SavedEmbeddingModel:
        model = cls()
        vars(model).update(options, name=name, saved_options=options)
        return model

    def get_options(self) -> dict[str, Any]:
        return dict(vars(self)["saved_options"])


def get_saved_identity(model: Model) -> str:
    return model.name if isinstance(model, SavedEmbeddingModel) else get_model_identity(type(model))


def is_substitutable(model: Model) -> bool:
    """Whether `model` is in the zoo, and ranks with nothing but the methods of `Model`."""
    has_own_ranking = any(
        name.startswith(_RANKING_METHOD_PREFIXES) and callable(value)
        for base in type(model).__mro__
        if base is not Model
        for name, value in vars(base).items()
    )
    is_in_zoo = get_saved_identity(model) in ZOO_CLASS_NAMES
    return is_in_zoo and not (model.is_inductive or has_own_ranking)
