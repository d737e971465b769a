"""The simulator is only worth having if it notices what would go wrong on a GPU."""

import gc
import threading

import numpy as np
import pytest
from oracle import check, grid

import plait
from plait.gpu import kernels, teams
from plait.gpu.errors import DeviceError
from plait.gpu.simulator import simulator
from plait.ir.expression import ZERO, apply
from plait.ir.statement import If


def simulated(function):
    return plait.jit(function, strict=True, device="cuda-sim")


def test_a_missing_barrier_shows_in_one_order_or_the_other(monkeypatch):
    monkeypatch.setattr(kernels._Kernel, "_meet", lambda self: [])
    compiled, x = simulated(lambda x: np.ascontiguousarray(x.T)), grid(40, 50)
    for order in ("forward", "reverse"):
        monkeypatch.setenv("PLAIT_SIM_ORDER", order)
        assert np.isnan(compiled(x)).any()


def test_a_barrier_that_some_threads_skip_is_reported(monkeypatch):
    sync = teams.Team.sync
    monkeypatch.setattr(teams.Team, "sync", lambda team: If(apply("not_equal", team.lane, ZERO), [sync(team)]))
    with pytest.raises(DeviceError, match="never came"):
        simulated(lambda x: np.ascontiguousarray(x.T))(grid(40, 50))


def test_an_access_outside_an_allocation_is_reported(monkeypatch):
    allocate = simulator().allocate
    monkeypatch.setattr(simulator(), "allocate", lambda size, stream: allocate(size - 8 * (size == 800), stream))
    with pytest.raises(DeviceError, match="outside an allocation"):
        simulated(lambda x: np.arange(len(x) * 2.0))(grid(50))


def test_an_unknown_order_is_refused(monkeypatch):
    monkeypatch.setenv("PLAIT_SIM_ORDER", "sideways")
    with pytest.raises(ValueError, match="forward or reverse"):
        simulated(lambda x: x + 1)(grid(9))


def test_memory_is_freed_on_every_exit_and_threads_may_share_a_function():
    def function(x, at, size):
        for _ in range(len(at)):
            x = np.roll(x, 1) + x.mean()
        return x[at] + np.ones(size).cumsum()[-1]

    gc.collect()
    compiled, before = simulated(function), len(simulator().allocations)
    check(compiled, grid(30), np.array([3, 30]), 5)
    with pytest.raises(MemoryError):
        compiled(grid(30), np.array([3, 4]), 2**39)
    results = []
    threads = [
        threading.Thread(target=lambda f=compiled: results.append(f(grid(30), np.arange(9), 5))) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    np.testing.assert_allclose(results, [function(grid(30), np.arange(9), 5)] * 4)
    del compiled
    gc.collect()
    assert len(simulator().allocations) == before


def test_kernels_come_back_from_the_disk_cache_apart_from_the_cpus():
    def function(x):
        return x.sum(axis=1)

    infos = [
        check(plait.jit(function, device=device), grid(5, 70)).cache_info() for device in (None, *["cuda-sim"] * 2)
    ]
    assert infos == [(1, 0), (1, 0), (0, 1)]


def test_unaligned_arrays_are_refused():
    packed = np.zeros(9, [("tag", "u1"), ("value", "f8")])
    with pytest.raises(DeviceError, match="not aligned"):
        simulated(lambda x: x + 1)(packed["value"])
