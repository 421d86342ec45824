"""Loading and splitting a data set from its options, as in `conf/dataset/`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pygmbr.data.split import Split, split_events
from pygmbr.data.task import Rule
from pygmbr.datasets.registry import load_events
from pygmbr.defaults import load_group_defaults, load_root_defaults
from pygmbr.errors import create_choice_error
from pygmbr.options import check_value

_SPLIT_OPTIONS = ("exclude", "strengths", "holdout_scope", "min_user_events", "min_item_events")
_CUTOFF_OPTIONS = ("validation_start", "test_start", "test_end")


def load_dataset(name: str, split: Rule | None = None, **options: Any) -> Split:
    """Load a named data set, `demo`, `file` or `folder`. `options` are those under `dataset.`."""
    defaults = load_root_defaults()["dataset"] | load_group_defaults("dataset", name)
    for option in options:
        if option not in defaults:
            raise create_choice_error(f"{name} option", option, defaults)
    return split_dataset(defaults | options, split)


def split_dataset(options: Mapping[str, Any], rule: Rule | None, hold_out: bool = True) -> Split:
    cutoffs = {name: options[name] for name in _CUTOFF_OPTIONS if options[name] is not None}
    check_value("dataset.biased_validation", options["biased_validation"], bool)
    split = split_events(
        load_events(options),
        target=options["target"],
        rule=rule or ("time" if cutoffs else options["default_split"]),
        hold_out=hold_out,
        **cutoffs,
        **{name: options[name] for name in _SPLIT_OPTIONS},
    )
    is_biased = options["biased_validation"] and split.task.rule == "given"
    return replace(split, has_biased_validation=is_biased)
