"""Seeded random numbers for one thread, without access to torch's global generator."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

# Functions and methods with a `generator` parameter, without the suffix `_` or `_like`. The
# initializers of `torch.nn.init` that are not listed call one of these.
_SAMPLING_FUNCTIONS = frozenset(
    {
        *("bernoulli", "binomial", "cauchy", "exponential", "geometric", "kaiming_uniform"),
        *("log_normal", "multinomial", "normal", "poisson", "rand", "randint", "randn"),
        *("random", "randperm", "uniform"),
    }
)


class LocalGeneratorMode(TorchFunctionMode):
    """Passes its own CPU generator to the sampling calls of the current thread.

    `torch.random.fork_rng` saves, seeds and restores the global generator, which corrupts the
    random stream of every other thread.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(seed)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "").removesuffix("_").removesuffix("_like")
        if name in _SAMPLING_FUNCTIONS and kwargs.get("generator") is None:
            kwargs = kwargs | {"generator": self.generator}
        return func(*args, **kwargs)
