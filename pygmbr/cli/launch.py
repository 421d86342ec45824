"""Running a job under Hydra, with input errors reported without a traceback."""

import gc
import logging
import os
import sys
from argparse import Action, ArgumentParser
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, cast
from unittest.mock import patch

import hydra
from hydra import version
from hydra._internal.utils import _run_hydra, get_args_parser
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pygmbr.cli.arguments import StringOptions
from pygmbr.defaults import CONF_DIR, list_choices
from pygmbr.errors import PygmbrError, create_choice_error

_DISABLE_HYDRA_LOGGING = ["hydra/job_logging=none", "hydra/hydra_logging=none"]


def is_sweep(arguments: list[str]) -> bool:
    has_experiment = any(a.startswith("experiment=") and a != "experiment=null" for a in arguments)
    return has_experiment or bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(arguments))


def launch(
    job: Callable[[DictConfig], Any],
    config_name: str,
    string_options: StringOptions,
    arguments: list[str],
) -> None:
    """Compose `conf/<config_name>.yaml` with the command line's arguments, and run `job` on it."""
    quoted = [
        string_options.quote_argument(argument, is_sweep(arguments)) for argument in arguments
    ]
    # argparse needs the overrides to be contiguous, so `-m` is moved to the front.
    quoted.sort(key=lambda argument: argument not in ("-m", "--multirun"))
    index = next((i for i, argument in enumerate(quoted) if "=" in argument), 0)
    with patch.object(ArgumentParser, "add_argument", _add_argument_with_string_help):
        parser = get_args_parser()
    parsed = parser.parse_args([*quoted[:index], *_DISABLE_HYDRA_LOGGING, *quoted[index:]])
    # Hydra then raises errors instead of printing them.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    enable_logging()

    @wraps(job)
    def run_job(config: DictConfig) -> Any:
        # Hydra prints a line of its own before any exception but SystemExit.
        with exit_on_user_error():
            return job(config)

    with exit_on_user_error():
        try:
            # The body of `hydra.main`, which would create the parser and run the job in one call.
            version.setbase("1.3")
            _run_hydra(parsed, parser, run_job, str(CONF_DIR), config_name)
        except (HydraException, OmegaConfBaseException) as error:
            sys.exit(f"Error: {_describe_hydra_error(error, config_name, quoted)}")


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    try:
        yield
    except (PygmbrError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """For the imports of torch and PyG, which create many objects and little garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def resolve_options(config: DictConfig) -> dict[str, Any]:
    """Return `config` as plain dictionaries and lists, with interpolations resolved."""
    return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))


def print_message(message: str) -> None:
    print(message, flush=True)


def enable_logging() -> None:
    """Send the package's log to standard error as plain lines."""
    logger = logging.getLogger("pygmbr")
    if not logger.handlers:
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.INFO)
        logger.propagate = False


def _add_argument_with_string_help(parser: ArgumentParser, *names: str, **options: Any) -> Action:
    """Hydra 1.3 gives one flag an object as its help, which Python 3.14's argparse rejects."""
    if options.get("help") is not None:
        options["help"] = str(options["help"])
    return super(ArgumentParser, parser).add_argument(*names, **options)


def _describe_hydra_error(error: Exception, config_name: str, arguments: list[str]) -> object:
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.partition("/")
        if list_choices(group):
            return create_choice_error(group, name, list_choices(group))
    if isinstance(error, OverrideParseException):
        return f"Cannot parse '{error.override}'. Write option=value, and a list as option=[a,b]."
    if str(error).startswith("Ambiguous value"):
        return f"{str(error).splitlines()[0]}. Add -m to sweep, or write a list as [a,b]."
    return _find_unknown_option(config_name, arguments) or " ".join(str(error).splitlines()[:2])


def _find_unknown_option(config_name: str, arguments: list[str]) -> PygmbrError | None:
    """Return the error for the first override that the selected config groups do not have."""
    groups = [a for a in arguments if "=" in a and list_choices(a.partition("=")[0].lstrip("+"))]
    try:
        with hydra.initialize_config_dir(str(CONF_DIR), version_base="1.3"):
            valid_options = OmegaConf.to_container(
                hydra.compose(config_name, [a.split(",")[0] for a in groups])
            )
    except HydraException:
        valid_options = None
    for argument in arguments:
        if (
            "=" in argument
            and argument not in groups
            and not argument.startswith(("hydra", "+", "~", "-"))
        ):
            node, prefix = valid_options, ""
            for key in argument.partition("=")[0].split("."):
                if isinstance(node, dict) and key not in node:
                    return create_choice_error(
                        "option", prefix + key, (f"{prefix}{name!s}" for name in node)
                    )
                node, prefix = node[key] if isinstance(node, dict) else None, f"{prefix}{key}."
    return None
