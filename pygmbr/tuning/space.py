"""Sampling a model's search space, and applying a sampled point to its options."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from optuna import Trial

from pygmbr.defaults import INCIDENTAL_TRAINER_OPTIONS, load_root_defaults
from pygmbr.errors import PygmbrError, create_choice_error
from pygmbr.models.base import Model
from pygmbr.models.declared_defaults import load_model_defaults
from pygmbr.models.search_space import LogUniform, SearchSpace, Uniform
from pygmbr.training.options import TrainerOptions

type Values = dict[str, Any]
"""Option values by dotted name, such as `model.l2`."""


@dataclass(frozen=True, eq=False)
class OptionSpace:
    """The options of the first trial, and the domains of those that later trials vary.

    Optuna stores a choice as JSON text, since its categories cannot be lists.
    """

    model: Model
    trainer: TrainerOptions
    domains: SearchSpace

    def __post_init__(self) -> None:
        initial_values = self.get_initial_values()
        for name, domain in self.domains.items():
            if name not in initial_values:
                raise create_choice_error("search_space option", name, initial_values)
            if not _is_valid_domain(domain):
                raise PygmbrError(
                    f"search_space['{name}'] must be a list of choices, or a Uniform or LogUniform "
                    f"with low < high, where a LogUniform has low > 0; not {domain!r}."
                )
            for value in (domain.low, domain.high) if isinstance(domain, Uniform) else domain:
                self.apply_values({name: value})

    @classmethod
    def from_model(
        cls, model: Model, trainer: TrainerOptions, fixed_names: Collection[str]
    ) -> OptionSpace:
        """Return the model's declared space without the options in `fixed_names`."""
        declared = model.search_space.items()
        return cls(model, trainer, {n: domain for n, domain in declared if n not in fixed_names})

    def get_initial_values(self) -> Values:
        """Return the options that affect training, with the types that JSON gives them."""
        values = _flatten_sections(self.model.get_options(), asdict(self.trainer))
        return {name: v for name, v in values.items() if name not in INCIDENTAL_TRAINER_OPTIONS}

    def list_changed_values(self) -> Values:
        """Return the initial values that differ from the defaults of the model's class."""
        declared = load_model_defaults(self.model.name)
        trainer_defaults = load_root_defaults()["trainer"] | declared["trainer"]
        defaults = _flatten_sections(declared["model"], trainer_defaults)
        return {name: v for name, v in self.get_initial_values().items() if v != defaults[name]}

    def apply_values(self, values: Values) -> tuple[Model, TrainerOptions]:
        sections = group_by_section(values)
        return replace(self.model, **sections["model"]), replace(
            self.trainer, **sections["trainer"]
        )

    def encode_initial_point(self) -> dict[str, Any]:
        """Return the initial values as Optuna parameters, except those outside their domain."""
        initial_values = self.get_initial_values()
        parameters: dict[str, Any] = {}
        for name, domain in self.domains.items():
            value = initial_values[name]
            if isinstance(domain, Uniform):
                number_type = int if _has_integer_bounds(domain) else int | float
                if isinstance(value, number_type) and domain.low <= value <= domain.high:
                    parameters[name] = value
            elif json.dumps(value) in _encode_choices(domain):
                parameters[name] = json.dumps(value)
        return parameters

    def suggest_value(self, trial: Trial, name: str) -> Any:
        domain = self.domains[name]
        if not isinstance(domain, Uniform):
            return json.loads(trial.suggest_categorical(name, _encode_choices(domain)))
        is_log = isinstance(domain, LogUniform)
        if _has_integer_bounds(domain):
            return trial.suggest_int(name, int(domain.low), int(domain.high), log=is_log)
        value = trial.suggest_float(name, domain.low, domain.high, log=is_log)
        # Three significant digits keep `best.yaml` readable.
        return min(max(float(f"{value:.3g}"), domain.low), domain.high)


def group_by_section(values: Values) -> dict[str, dict[str, Any]]:
    """Return `values` in the layout of `conf/tuned_settings`."""
    sections: dict[str, dict[str, Any]] = {"model": {}, "trainer": {}}
    for name, value in values.items():
        section, _, option = name.partition(".")
        sections[section][option] = value
    return sections


def _flatten_sections(model: Mapping[str, Any], trainer: Mapping[str, Any]) -> Values:
    values = {f"model.{name}": value for name, value in model.items()}
    values |= {f"trainer.{name}": value for name, value in trainer.items()}
    return convert_to_json_types(values)


def convert_to_json_types(values: Values) -> Values:
    """Convert tuples to lists, and NumPy scalars to Python numbers."""
    return json.loads(json.dumps(values, default=lambda scalar: scalar.item()))


def _is_valid_domain(domain: object) -> bool:
    if isinstance(domain, Uniform):
        return domain.low < domain.high and (domain.low > 0 or not isinstance(domain, LogUniform))
    return isinstance(domain, list) and bool(domain)


def _has_integer_bounds(domain: Uniform) -> bool:
    return isinstance(domain.low, int) and isinstance(domain.high, int)


def _encode_choices(choices: Sequence[Any]) -> list[str]:
    return [json.dumps(choice) for choice in choices]
