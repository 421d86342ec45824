"""Device-dependent decisions, so that layers need not inspect the device themselves."""

from torch import Tensor


def requires_static_shapes(x: Tensor) -> bool:
    """Whether to avoid data-dependent shapes, which synchronize the host with the device of `x`."""
    return not x.is_cpu
