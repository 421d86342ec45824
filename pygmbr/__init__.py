"""Multi-behavior recommendation on PyTorch Geometric.

The names of `pygmbr.api` and every model class are exported here and imported on first use, so
that the command line rejects an unknown option without importing torch.
"""

import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

from pygmbr.defaults import ZOO_CLASS_NAMES

if TYPE_CHECKING:
    from pygmbr.api import *  # noqa: F403

# PyG scripts a few classes when it is imported. This package uses none of them.
warnings.filterwarnings("ignore", "`torch.jit.script` is not supported", FutureWarning)

_API = (
    "Events",
    "Model",
    "Part",
    "PygmbrError",
    "Recommender",
    "Split",
    "add_item_attributes",
    "create_model",
    "evaluate",
    "evaluate_lists",
    "find_similar_items_on_spark",
    "fit",
    "from_hetero_data",
    "generate_events",
    "load",
    "load_dataset",
    "read_events",
    "recommend_on_spark",
    "refit",
    "split_events",
    "tune_model",
)
_MODEL_NAMES = {class_name: name for name, class_name in ZOO_CLASS_NAMES.items()}


def __getattr__(name: str) -> Any:
    if name in _API:
        return getattr(import_module("pygmbr.api"), name)
    if name == "__all__":
        return [*_API, *_MODEL_NAMES]
    if name in _MODEL_NAMES:
        return import_module("pygmbr.models").get_model_class(_MODEL_NAMES[name])
    raise AttributeError(f"module 'pygmbr' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted({*globals(), *_API, *_MODEL_NAMES})
