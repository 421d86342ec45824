"""Comparing options in the nested layout of `conf/config.yaml`, which `config.json` stores."""

from collections.abc import Mapping
from typing import Any

from pygmbr.defaults import INCIDENTAL_TRAINER_OPTIONS, load_group_defaults, load_root_defaults

INCIDENTAL_OPTIONS = (
    "output_dir",
    "model_dir",
    "logger",
    "experiment",
    "dataset.url",
    "dataset.sources",
    "dataset.biased_validation",
    "settings",
    *INCIDENTAL_TRAINER_OPTIONS,
)
"""Prefixes of the options that do not affect a run's results."""


def flatten_options(options: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested options under the dotted names of the command line."""
    flat: dict[str, Any] = {}
    for name, value in options.items():
        key = f"{prefix}{name}"
        flat |= flatten_options(value, f"{key}.") if isinstance(value, dict) else {key: value}
    return flat


def list_changed_dataset_options(options: Mapping[str, Any]) -> list[str]:
    """Return the options that make the data or its split differ from the named data set's."""
    dataset = options["dataset"]
    defaults = load_root_defaults()["dataset"] | load_group_defaults("dataset", dataset["name"])
    expected, actual = flatten_options(defaults, "dataset."), flatten_options(dataset, "dataset.")
    changed = [
        name
        for name, value in actual.items()
        # A single behavior equals a list of one.
        if expected.get(name) not in (value, [value]) and not name.startswith(INCIDENTAL_OPTIONS)
    ]
    return changed if options["split"] in (None, defaults["default_split"]) else [*changed, "split"]
