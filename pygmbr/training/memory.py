"""Turning a model that does not fit in memory into an error that names the option to lower."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import psutil
import torch
from torch.overrides import TorchFunctionMode

from pygmbr.data.graph import BehaviorGraph
from pygmbr.errors import PygmbrError
from pygmbr.models.base import Model

# The weights, gradients, Adam's two moments, the best weights, and a checkpoint's buffer of three.
_TRAINING_COPY_COUNT = 8
_CGROUP_LIMIT_PATH = Path("/sys/fs/cgroup/memory.max")
_TENSOR_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn, torch.eye)
# On the CPU, torch reports these failures as a plain RuntimeError or TypeError.
_ALLOCATION_MESSAGES = (
    "can't allocate memory",
    "not enough memory",
    "bad_alloc",
    "size calculation overflowed",
    "Overflow when unpacking",
    "integer multiplication overflow",
)


def build_within_memory(model: Model, graph: BehaviorGraph, device: torch.device) -> None:
    """Call `model.build`, and raise MemoryError if training it would exhaust the host's memory.

    The kernel grants such an allocation and kills the process once it is written to, so each
    tensor is checked before it is created.
    """
    has_gradients = type(model).sampler is not Model.sampler
    copy_count = _TRAINING_COPY_COUNT if has_gradients and device.type == "cpu" else 1
    limit = _AllocationLimit(get_available_memory(), copy_count)
    with limit:
        model.build(graph)
    limit.check_size(sum(parameter.nbytes for parameter in model.parameters()))


def get_available_memory() -> int:
    """Return the free bytes of RAM and swap, or a container's limit if that is lower."""
    available = psutil.virtual_memory().available + psutil.swap_memory().free
    # The file is absent outside a container, and holds "max" if there is no limit.
    with suppress(OSError, ValueError):
        available = min(available, int(_CGROUP_LIMIT_PATH.read_text()))
    return available


@contextmanager
def translate_allocation_errors(model: Model, batch_size: int | str) -> Iterator[None]:
    """Reraise an allocation failure as a PygmbrError that lists the size options."""
    try:
        yield
    except (MemoryError, RuntimeError, TypeError) as error:
        is_memory_error = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not is_memory_error and not any(text in str(error) for text in _ALLOCATION_MESSAGES):
            raise
        detail = f" ({error})" if isinstance(error, MemoryError) and str(error) else ""
        options = " or ".join(_list_size_options(model, batch_size))
        raise PygmbrError(
            f"{model.name} does not fit in memory{detail}. Lower {options}."
        ) from error


def _list_size_options(model: Model, batch_size: int | str) -> list[str]:
    """Return the integer options that exceed their default, or else all of them."""
    defaults = {f.name: f.default for f in fields(model) if isinstance(f.default, int)}
    sizes = {name: value for name, value in model.get_options().items() if type(value) is int}
    raised = {n: v for n, v in sizes.items() if v > defaults.get(n, 0)}
    options = [f"model.{name} (now {value})" for name, value in (raised or sizes).items()]
    if not raised or batch_size != "auto":
        options.append(f"trainer.batch_size (now {batch_size})")
    return options


class _AllocationLimit(TorchFunctionMode):
    """Rejects a new floating-point tensor if `copy_count` copies exceed `available_bytes`."""

    def __init__(self, available_bytes: int, copy_count: int) -> None:
        super().__init__()
        self.available_bytes, self.copy_count = available_bytes, copy_count

    def check_size(self, byte_count: int) -> None:
        if (required := byte_count * self.copy_count) > self.available_bytes:
            raise MemoryError(
                f"training needs at least {required / 1e9:,.1f} GB, "
                f"and {self.available_bytes / 1e9:,.1f} GB are available"
            )

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func in _TENSOR_FACTORIES and args:
            shape = args[0] if isinstance(args[0], Sequence) else args
            if func is torch.eye:
                shape = args[0], args[-1]
            dtype = kwargs.get("dtype") or torch.get_default_dtype()
            if getattr(dtype, "is_floating_point", False):
                self.check_size(math.prod(map(int, shape)) * dtype.itemsize)
        return func(*args, **kwargs)
