"""The libraries that can compute a sparse matrix product."""

from importlib.util import find_spec
from typing import Literal

from pygmbr.errors import PygmbrError
from pygmbr.options import check_value

Backend = Literal["torch", "torch_sparse"]


def check_backend(backend: Backend) -> None:
    """Raise `PygmbrError` if `backend` is unknown or not installed."""
    check_value("backend", backend, Backend)
    if backend == "torch_sparse" and not (find_spec("torch_sparse") and find_spec("torch_scatter")):
        raise PygmbrError(
            "backend=torch_sparse requires the sparse extra: "
            "pip install --no-build-isolation torch_scatter torch_sparse"
        )
