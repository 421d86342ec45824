"""Adapting torch's threads to a CPU quota, and to other processes that compete for the CPUs.

GNU OpenMP, which torch uses on Linux, spins for milliseconds at each barrier. If the awaited thread
has been preempted, every operation takes that long. A permanently lower `GOMP_SPINCOUNT` slows an
idle machine, and fewer threads would change a seed's result. However, the runtime barely spins
while it manages more threads than there are CPUs, so an extra, sleeping thread pool turns spinning
off for as long as it exists.
"""

import ctypes
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Event, Lock, Thread

import psutil
import torch

_POLL_SECONDS = 0.2
# The shortfall, in CPUs, from which torch's threads count as contended.
_MIN_CPU_SHORTFALL = 0.25

_adaptation_lock = Lock()


@contextmanager
def adapt_threads() -> Iterator[None]:
    """Fit a long computation to the CPUs that it can get. Nested calls do nothing."""
    if not _adaptation_lock.acquire(blocking=False):
        yield
        return
    try:
        with _limit_threads_to_quota(), _limit_spinning_under_load():
            yield
    finally:
        _adaptation_lock.release()


def map_in_threads[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Apply `function` to `items`, with each of torch's threads working on an item of its own.

    It suits work in NumPy, and tensors that are too small for torch to split.
    """
    thread_count = torch.get_num_threads()
    if min(thread_count, len(items)) < 2:
        return list(map(function, items))
    try:
        with ThreadPoolExecutor(thread_count, "pygmbr", torch.set_num_threads, (1,)) as executor:
            return list(executor.map(function, items))
    finally:
        # The workers also changed the default of every thread that starts later.
        torch.set_num_threads(thread_count)


@contextmanager
def _limit_threads_to_quota() -> Iterator[None]:
    """Use no more threads than a container's quota, unless the user has set their number."""
    # Imported late, because most commands never need it.
    from joblib import cpu_count

    thread_count, usable_count = torch.get_num_threads(), cpu_count()
    is_configured = "OMP_NUM_THREADS" in os.environ or "MKL_NUM_THREADS" in os.environ
    # torch's default is one thread per core, so another value is from `torch.set_num_threads`.
    is_default = thread_count in (psutil.cpu_count(logical=False), os.process_cpu_count())
    if is_configured or not is_default or thread_count <= usable_count:
        yield
        return
    torch.set_num_threads(usable_count)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


@contextmanager
def _limit_spinning_under_load() -> Iterator[None]:
    """Watch the CPU load in the background, unless the user has set OpenMP's wait policy."""
    thread_count, runtime = torch.get_num_threads(), _find_gnu_openmp()
    is_configured = "OMP_WAIT_POLICY" in os.environ or "GOMP_SPINCOUNT" in os.environ
    if runtime is None or thread_count == 1 or is_configured:
        yield
        return
    stopped = Event()
    monitor = Thread(target=_monitor_load, args=(runtime, thread_count, stopped), daemon=True)
    monitor.start()
    try:
        yield
    finally:
        stopped.set()
        monitor.join()


def _find_gnu_openmp() -> ctypes.CDLL | None:
    if sys.platform == "linux":
        with suppress(OSError):
            return ctypes.CDLL("libgomp.so.1", mode=os.RTLD_NOLOAD)
    return None


def _monitor_load(runtime: ctypes.CDLL, thread_count: int, stopped: Event) -> None:
    cpus = os.sched_getaffinity(0)

    def wait_for_contention(expected: bool) -> None:
        while not stopped.is_set():
            available_cpus = _measure_available_cpus(cpus, stopped)
            if (thread_count - available_cpus > _MIN_CPU_SHORTFALL) == expected:
                return

    def hold_sleeping_pool() -> None:
        # A pool lives as long as the thread that created it. `getpid` is an empty parallel region.
        runtime.GOMP_parallel(ctypes.CDLL(None).getpid, None, len(cpus) + 1, 0)
        wait_for_contention(False)

    wait_for_contention(True)
    while not stopped.is_set():
        pool_owner = Thread(target=hold_sleeping_pool, daemon=True)
        pool_owner.start()
        pool_owner.join()
        wait_for_contention(True)


def _measure_available_cpus(cpus: set[int], stopped: Event) -> float:
    """Return how many of `cpus` were idle or running this process during one polling interval."""

    def get_available_seconds() -> float:
        times = enumerate(psutil.cpu_times(percpu=True))
        return time.process_time() + sum(t.idle + t.iowait for cpu, t in times if cpu in cpus)

    start_time, start_seconds = time.monotonic(), get_available_seconds()
    stopped.wait(_POLL_SECONDS)
    return (get_available_seconds() - start_seconds) / (time.monotonic() - start_time)
