"""The YAML files of `conf/`, read without Hydra so that Python callers share its defaults."""

from pathlib import Path
from typing import Any

import yaml

from pygmbr.errors import create_choice_error

_PACKAGE = Path(__file__).resolve().parent
# A wheel carries conf/ inside the package; a checkout has it alongside.
CONF_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
# Not `tuned`: Hydra would read the option `tuned=false` as a choice from that group.
TUNED_GROUP = "tuned_settings"
INCIDENTAL_TRAINER_OPTIONS = ("trainer.device", "trainer.progress", "trainer.checkpoint_seconds")
"""The trainer's options that do not affect its results."""

ZOO_CLASS_NAMES = {
    "bcipm": "BCIPM",
    "cascadingrank": "CascadingRank",
    "crgcn": "CRGCN",
    "ease": "EASE",
    "funnel": "Funnel",
    "gcmc": "GCMC",
    "lightgcn": "LightGCN",
    "mbcgcn": "MBCGCN",
    "mbgcn": "MBGCN",
    "mbhgcn": "MBHGCN",
    "member": "MEMBER",
    "mfbpr": "MFBPR",
    "mmgcn": "MMGCN",
    "mule": "MuLe",
    "ngcf": "NGCF",
    "nmtr": "NMTR",
    "pkef": "PKEF",
    "popularity": "Popularity",
    "recent": "Recent",
    "rgcn": "RGCN",
    "sagittarius": "Sagittarius",
    "smbrec": "SMBRec",
    "trending": "Trending",
    "visited": "Visited",
}
"""The built-in models: the class that `pygmbr.models.<name>` exports, by model name."""


def list_choices(group: str) -> list[str]:
    """Return the names in a config group, such as `model` or `dataset`."""
    if group == "model":
        return sorted(ZOO_CLASS_NAMES)
    return sorted(path.stem for path in (CONF_DIR / group).glob("*.yaml"))


def load_root_defaults() -> dict[str, Any]:
    return _read_yaml(CONF_DIR / "config.yaml")


def load_group_defaults(group: str, name: str) -> dict[str, Any]:
    if name not in list_choices(group):
        raise create_choice_error(group, name, list_choices(group))
    return _read_yaml(CONF_DIR / group / f"{name}.yaml")


def load_tuned_settings(dataset: str, model: str) -> dict[str, dict[str, Any]]:
    """Return the sections `model` and `trainer` that a named data set ships for a model."""
    path = CONF_DIR / TUNED_GROUP / dataset / f"{model}.yaml"
    return {"model": {}, "trainer": {}} | (_read_yaml(path) if path.is_file() else {})


def _read_yaml(path: Path) -> dict[str, Any]:
    return yaml.safe_load(path.read_text(encoding="utf-8"))
