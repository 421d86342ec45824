import os
import sys
import time

import joblib
import psutil
import pytest
import torch

from pygmbr.ops import threads

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="requires GNU OpenMP")


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def get_thread_ids():
    return {thread.id for thread in psutil.Process().threads()}


@pytest.fixture
def load(monkeypatch):
    """Simulate two torch threads, and let the test set the available CPU count."""
    load = {"available_cpus": 2}

    def measure_available_cpus(cpus, stopped):
        stopped.wait(0.01)
        return load["available_cpus"]

    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 2)
    monkeypatch.setattr(threads, "_measure_available_cpus", measure_available_cpus)
    for name in ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT"):
        monkeypatch.delenv(name, raising=False)
    return load


def test_sleeping_pool_exists_only_under_load(load):
    cpu_count, initial_ids = len(psutil.Process().cpu_affinity()), get_thread_ids()

    def count_new_threads():
        return len(get_thread_ids() - initial_ids)

    with threads.adapt_threads():
        for available_cpus, pool_size in [(2, 0), (1, cpu_count + 1), (2, 0), (1, cpu_count + 1)]:
            load["available_cpus"] = available_cpus
            assert wait_until(lambda size=pool_size: count_new_threads() == 1 + size)
    assert wait_until(lambda: count_new_threads() == 0)


@pytest.mark.parametrize("name", ["OMP_WAIT_POLICY", "GOMP_SPINCOUNT"])
def test_user_wait_policy_disables_monitor(name, load, monkeypatch):
    monkeypatch.setenv(name, "1")
    initial_ids = get_thread_ids()
    with threads.adapt_threads():
        assert get_thread_ids() <= initial_ids


def test_nested_call_starts_no_monitor(load):
    with threads.adapt_threads():
        initial_ids = get_thread_ids()
        with threads.adapt_threads():
            assert get_thread_ids() <= initial_ids


@pytest.mark.parametrize(
    ("quota", "thread_count", "variable", "expected"),
    [
        (3, 16, None, 3),
        (32, 16, None, 16),
        (3, 5, None, 5),
        (3, 16, "OMP_NUM_THREADS", 16),
        (3, 16, "MKL_NUM_THREADS", 16),
    ],
)
def test_quota_limits_default_thread_count(quota, thread_count, variable, expected, monkeypatch):
    counts = [thread_count]
    monkeypatch.setattr(torch, "get_num_threads", lambda: counts[-1])
    monkeypatch.setattr(torch, "set_num_threads", counts.append)
    monkeypatch.setattr(joblib, "cpu_count", lambda: quota)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 16)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 32)
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    if variable:
        monkeypatch.setenv(variable, "16")
    with threads.adapt_threads():
        assert torch.get_num_threads() == expected
    assert torch.get_num_threads() == thread_count
