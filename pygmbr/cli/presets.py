"""Applying a data set's tuned settings and an experiment's variant to a job's options."""

import logging
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from pygmbr.cli.launch import resolve_options
from pygmbr.defaults import TUNED_GROUP, load_tuned_settings
from pygmbr.errors import PygmbrError, create_choice_error
from pygmbr.options import check_value
from pygmbr.runs.stored_options import list_changed_dataset_options

log = logging.getLogger(__name__)


def apply_tuned_settings(options: dict[str, Any]) -> None:
    """Replace the model's defaults by the file in `settings`, or by the data set's tuned settings.

    The latter are also put under `tuned_settings`, for `RunConfig`.
    """
    dataset_name, model_name = options["dataset"]["name"], options["model"]["name"]
    if options["settings"] is not None:
        path = Path(options["settings"]).expanduser()
        path = path / model_name / "best.yaml" if path.is_dir() else path
        _merge_settings(options, _read_settings(path))
        return
    settings = load_tuned_settings(dataset_name, model_name)
    if options["tuned"] is not True or not any(settings.values()):
        return
    if changed := list_changed_dataset_options(options):
        log.info(
            f"The tuned settings of {model_name} on {dataset_name} are not applied, "
            f"since {changed[0]} differs from the data set's default."
        )
        return
    _merge_settings(options, settings)
    options[TUNED_GROUP] = settings


def apply_experiment(options: dict[str, Any]) -> None:
    """Merge `experiment.by_model` and the selected variant into the model's options."""
    experiment, model = options["experiment"], options["model"]
    variant, variants = experiment["variant"], experiment.pop("variants")
    check_value("experiment.variant", variant, str | None)
    if variant is not None and variant not in variants:
        raise create_choice_error("variant", variant, variants)
    model |= experiment.pop("by_model").get(model["name"], {}) | variants.get(variant, {})


def _read_settings(path: Path) -> dict[str, dict[str, Any]]:
    try:
        # Unlike PyYAML, OmegaConf reads `1e-3` as a number.
        content: Any = OmegaConf.to_container(OmegaConf.load(path))
    except (yaml.YAMLError, UnicodeError) as error:
        raise PygmbrError(f"settings: {path} is not valid YAML in UTF-8: {error}") from error
    if not isinstance(content, dict) or not all(
        name in ("model", "trainer") and isinstance(section, dict)
        for name, section in content.items()
    ):
        raise PygmbrError(f"settings: {path} must have only the mappings model and trainer.")
    return content


def _merge_settings(options: dict[str, Any], settings: dict[str, dict[str, Any]]) -> None:
    # Composing again with the settings in the defaults list gives them Hydra's precedence: above
    # the model's defaults, and below the experiment file and the command line.
    ConfigStore.instance().store("selected", settings, group=TUNED_GROUP)
    hydra_config = HydraConfig.get()
    overrides = [
        *hydra_config.overrides.hydra,
        *hydra_config.overrides.task,
        f"{TUNED_GROUP}@_global_=selected",
    ]
    config = hydra.compose(hydra_config.job.config_name, overrides)
    options |= {section: resolve_options(config[section]) for section in settings}
