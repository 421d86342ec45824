"""The validated configuration of one run."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pygmbr.data.task import Rule
from pygmbr.defaults import TUNED_GROUP, load_root_defaults
from pygmbr.errors import PygmbrError
from pygmbr.evaluation.replay import LeadTimes
from pygmbr.files import check_local_path
from pygmbr.models import create_model
from pygmbr.models.base import Model
from pygmbr.models.declared_defaults import load_model_defaults
from pygmbr.ops.backend import Backend, check_backend
from pygmbr.options import NonNegativeInt, check_value
from pygmbr.runs.stored_options import INCIDENTAL_OPTIONS, flatten_options
from pygmbr.runs.tracking import LoggerOptions
from pygmbr.training.options import TrainerOptions
from pygmbr.training.protocol import Protocol


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """The options of `conf/config.yaml`, with the data set's defaults resolved.

    Attributes:
        model_name: the value of `model=`: a zoo name or an import path.
        model: an instance that holds its options and is never built.
        dataset: the `dataset.` options, which depend on the kind of data set.
        tuned_settings: the tuned settings in effect, by dotted name.
        stored_options: every option as given, for `config.json` and the logger.
    """

    model_name: str
    model: Model
    trainer: TrainerOptions
    logger: LoggerOptions
    dataset: Mapping[str, Any]
    split: Rule | None
    protocol: Protocol
    fit_whole_log: bool
    evaluate: bool
    replay_lead_times: LeadTimes
    baseline_lists: str | None
    model_dir: Path | None
    backend: Backend
    seed: int
    tuned_settings: dict[str, Any]
    stored_options: dict[str, Any]

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> RunConfig:
        """Validate options in the layout of `conf/config.yaml`."""
        model, dataset = create_model(**options["model"]), options["dataset"]
        protocol = options["protocol"] or dataset["default_protocol"]
        fit_whole_log = options["fit_whole_log"]
        check_value("protocol", protocol, Protocol)
        check_value("fit_whole_log", fit_whole_log, bool | None)
        check_backend(options["backend"])
        check_value("seed", options["seed"], NonNegativeInt)
        check_value("tuned", options["tuned"], bool)
        check_value("evaluate", options["evaluate"], bool)
        values, tuned = flatten_options(options), flatten_options(options.get(TUNED_GROUP, {}))
        return cls(
            model_name=options["model"]["name"],
            model=model,
            trainer=TrainerOptions.for_model(model, **options["trainer"]),
            logger=LoggerOptions.from_mapping(options.get("logger", {})),
            dataset=dataset,
            split=options["split"],
            protocol=protocol,
            fit_whole_log=dataset["name"] == "file" if fit_whole_log is None else fit_whole_log,
            evaluate=options["evaluate"],
            replay_lead_times=options["replay_lead_times"],
            baseline_lists=options["baseline_lists"],
            model_dir=_resolve_model_directory(options["model_dir"]),
            backend=options["backend"],
            seed=options["seed"],
            tuned_settings={name: value for name, value in tuned.items() if values[name] == value},
            stored_options={name: value for name, value in options.items() if name != TUNED_GROUP},
        )

    @property
    def dataset_name(self) -> str:
        return self.dataset["name"]

    def list_differences(self, stored_options: Mapping[str, Any], is_same_data: bool) -> list[str]:
        """Describe each option that makes a stored run differ from this one.

        An option outside `dataset.` that an earlier release did not store counts as its default.
        If `is_same_data` (the fingerprints are equal), so does a data set option stored as null.
        """
        stored = (
            flatten_options(load_root_defaults() | {"dataset": {}})
            | flatten_options(load_model_defaults(self.model_name))
            | flatten_options(stored_options)
        )
        if is_same_data:
            stored = {
                n: v for n, v in stored.items() if v is not None or not n.startswith("dataset.")
            }
        if stored["model.name"] != self.model_name:
            return [f"model={stored['model.name']}, not {self.model_name}"]
        return [
            f"{name}={stored[name]}, not {value}"
            for name, value in flatten_options(self.stored_options).items()
            if stored.get(name, value) != value and not name.startswith(INCIDENTAL_OPTIONS)
        ]


def _resolve_model_directory(value: str | None) -> Path | None:
    """Reject, before training, a `model_dir` that cannot be a local directory."""
    if value is None:
        return None
    path = Path(value).expanduser()
    check_local_path(path)
    if not value or any(parent.is_file() for parent in (path, *path.parents)):
        raise PygmbrError(f"model_dir must be a directory, not {value!r}.")
    return path
