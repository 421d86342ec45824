"""The serve command. Its options are those of `conf/serve.yaml`."""

import atexit
import gc
import logging
import os
import re
import sys
from pathlib import Path

from omegaconf import DictConfig

from pygmbr.cli.arguments import StringOptions
from pygmbr.cli.launch import launch, resolve_options
from pygmbr.errors import PygmbrError
from pygmbr.options import Count, check_value

STRING_OPTIONS = StringOptions(scalars=["model_dir", "model_class", "host", "token_file"])


def main() -> None:
    launch(run_job, "serve", STRING_OPTIONS, sys.argv[1:])


def run_job(config: DictConfig) -> None:
    options = resolve_options(config)
    if not options["model_dir"]:
        raise PygmbrError("model_dir is required: add model_dir=OUTPUT_DIR_OF_A_RUN/model.")
    check_value("thread_count", options["thread_count"], Count)
    # Imported late, so that an unknown option is rejected before torch is imported.
    import torch

    try:
        from pygmbr.serving.http.server import TOKEN_VARIABLE, open_server
    except ModuleNotFoundError as error:
        raise PygmbrError(f"{error}. The server needs: pip install 'pygmbr[serve]'") from error

    torch.set_num_threads(options["thread_count"])
    # The library's messages quote ids, so only the server's own are logged.
    logging.getLogger("pygmbr").setLevel(logging.CRITICAL)
    logging.getLogger("pygmbr.serving.http").setLevel(logging.INFO)
    # A full collection would otherwise pause all requests to traverse the imported modules.
    gc.freeze()
    atexit.register(gc.unfreeze)  # Extension modules report frozen objects as leaks.
    with open_server(
        Path(options["model_dir"]).expanduser(),
        token=read_token(options["token_file"], TOKEN_VARIABLE),
        **{name: options[name] for name in ("model_class", "host", "port", "reload_seconds")},
    ) as server:
        server.run()


def read_token(token_file: str | None, variable: str) -> str | None:
    """Return the token in a file or else in the environment. An empty one is an error."""
    token = os.environ.get(variable)
    if token_file is not None:
        token = Path(token_file).expanduser().read_text("utf-8-sig", errors="replace")
    if token is None:
        return None
    if not re.fullmatch("[!-~]+", token.strip()):
        source = variable if token_file is None else "token_file"
        raise PygmbrError(f"{source} must hold one token of ASCII characters, without spaces.")
    return token.strip()
