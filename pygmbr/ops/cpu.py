"""Process-wide settings of the allocator and of matrix products, for training and the server."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache

import pyarrow as pa
import torch
from torch.backends import mkldnn

# Parameter numbers of glibc's `mallopt`.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_MIB = 1 << 20

_is_onednn_enabled = ContextVar("is_onednn_enabled", default=False)


def release_free_memory() -> None:
    """Return the memory that Arrow's and glibc's allocators retain to the kernel."""
    pa.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def disable_malloc_trim() -> Iterator[None]:
    """Stop glibc from returning the memory of each freed large tensor to the kernel.

    Every step allocates the same sizes, and their page faults take longer than the arithmetic.
    Where sizes vary, as in a model's set-up, it would fragment the heap instead.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, 2047 * _MIB)
    try:
        yield
    finally:
        # The upper limits of glibc's dynamic thresholds.
        libc.mallopt(_M_MMAP_MAX, 65536)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * _MIB)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 * _MIB)
        release_free_memory()


@contextmanager
def enable_onednn_matmul(has_static_shapes: bool = True) -> Iterator[None]:
    """Multiply float32 matrices with oneDNN, over twice as fast as MKL on AMD's AVX-512 CPUs.

    Torch selects oneDNN only if its global precision flag allows bfloat16, so the flag is set only
    on CPUs where oneDNN still computes in float32.

    Args:
        has_static_shapes: whether all products qualify, or only those inside `mark_static_shapes`.
            oneDNN compiles and caches a kernel for each distinct shape.
    """
    is_enabled = supports_onednn_matmul() and _is_float32_exact()
    with _is_onednn_enabled.set(is_enabled), mark_static_shapes(has_static_shapes):
        yield


def mark_static_shapes(is_static: bool = True) -> AbstractContextManager[None]:
    """Declare that the shapes of the enclosed matrix products repeat from step to step.

    It has no effect, and sets no flag, outside the current thread's `enable_onednn_matmul`.
    """
    return _set_bfloat16_precision() if is_static and _is_onednn_enabled.get() else nullcontext()


@cache
def supports_onednn_matmul() -> bool:
    """Whether oneDNN is available on a CPU with AVX-512 and without AMX, which uses bfloat16."""
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return has_avx512 and mkldnn.is_available() and not torch.cpu.get_capabilities()["amx_bf16"]


@cache
def _is_float32_exact() -> bool:
    """Whether a product is still exact in float32 when bfloat16 is allowed."""
    x = torch.rand(256, 256, generator=torch.Generator().manual_seed(0))
    with _set_bfloat16_precision():
        return (x @ torch.eye(256)).equal(x)


@contextmanager
def _set_bfloat16_precision() -> Iterator[None]:
    flags = mkldnn.matmul  # type: ignore[attr-defined]
    previous_precision, flags.fp32_precision = flags.fp32_precision, "bf16"
    try:
        yield
    finally:
        flags.fp32_precision = previous_precision
