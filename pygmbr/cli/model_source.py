"""Hydra's config group `model`, generated from the model classes."""

from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import OmegaConf

from pygmbr.defaults import ZOO_CLASS_NAMES
from pygmbr.models.declared_defaults import load_model_defaults

_GROUP = "model"


def register_model_source() -> None:
    """Add the group `model` to the configurations that Hydra composes from now on."""
    plugins = Plugins.instance()
    plugins.register(ModelConfigSource)
    plugins.register(ModelSearchPath)


class ModelSearchPath(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        search_path.append("pygmbr", f"{ModelConfigSource.scheme()}://")


class ModelConfigSource(ConfigSource):
    """Has the config `model/NAME` for each zoo name and for any import path."""

    @staticmethod
    def scheme() -> str:
        return "models"

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return config_path in ("", _GROUP)

    def is_config(self, config_path: str) -> bool:
        group, _, name = config_path.partition("/")
        return group == _GROUP and (name in ZOO_CLASS_NAMES or "." in name)

    def load_config(self, config_path: str) -> ConfigResult:
        config = OmegaConf.create(load_model_defaults(config_path.partition("/")[2]))
        return ConfigResult(self.provider, self.full_path(), config, {"package": "_global_"})

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        if config_path == _GROUP:
            return [] if results_filter == ObjectType.GROUP else sorted(ZOO_CLASS_NAMES)
        return [] if results_filter == ObjectType.CONFIG else [_GROUP]
