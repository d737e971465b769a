"""Blocks, their reference counts and the pool of large ones."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import pytest

from plait.runtime import empty_pool, memory_statistics
from plait.runtime.layout import LARGE_BYTES, POOL_BYTES, POOL_ENTRIES
from plait.runtime.support import core

pytestmark = pytest.mark.usefixtures("no_leaks")


@pytest.fixture(autouse=True)
def fresh_pool(private_cache):
    empty_pool()
    yield
    empty_pool()


def reserve(owner, size):
    return ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)(core().address("plait_reserve"))(
        owner, size
    )


def retain(owner):
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(core().address("plait_retain"))(owner)


def release(*owners):
    for owner in owners:
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(core().address("plait_release"))(owner)


@pytest.mark.parametrize("size", [0, 1, 64, 1000, LARGE_BYTES, 5 << 20])
def test_blocks_are_aligned_and_usable(size):
    block = reserve(None, size)
    assert block % 64 == 0
    ctypes.memset(block, 255, size)
    release(block)


def test_only_an_unshared_block_with_room_is_reused():
    block = reserve(None, 100)
    assert reserve(block, 50) == block and reserve(block, 100) == block
    retain(block)
    other = reserve(block, 100)
    assert other != block
    before = memory_statistics().allocations
    release(block, reserve(other, 1000))
    assert memory_statistics().allocations == before + 1


@pytest.mark.parametrize("owner", [None, 0x1001])
def test_null_and_borrowed_owners_are_ignored(owner):
    retain(owner)
    release(owner, reserve(owner, 8))


@pytest.mark.parametrize("size", [-1, -(2**63), 2**63 - 1, 2**50])
def test_an_absurd_size_fails_and_releases_the_old_block(size):
    assert reserve(reserve(None, 8), size) is None


def test_the_pool_is_emptied_before_giving_up():
    release(reserve(None, LARGE_BYTES))
    assert reserve(None, 2**48) is None
    assert memory_statistics().pooled_bytes == 0


def test_the_pool_serves_close_fits_only():
    block = reserve(None, 1 << 20)
    release(block)
    smaller, larger = reserve(None, 1 << 19), reserve(None, (1 << 20) + 1)
    assert memory_statistics().pooled_bytes == 1 << 20
    assert reserve(None, (1 << 20) - 5000) == block
    release(block, smaller, larger)


def test_the_pool_keeps_the_newest_entries():
    blocks = [reserve(None, LARGE_BYTES) for _ in range(POOL_ENTRIES + 5)]
    release(*blocks)
    assert memory_statistics().pooled_bytes == POOL_ENTRIES * LARGE_BYTES
    recycled = [reserve(None, LARGE_BYTES) for _ in range(POOL_ENTRIES)]
    release(*recycled)
    assert recycled == blocks[:4:-1]


def test_the_pool_is_bounded_in_bytes():
    release(*[reserve(None, POOL_BYTES // 2) for _ in range(3)], reserve(None, POOL_BYTES + 1))
    assert memory_statistics().pooled_bytes == POOL_BYTES


def test_large_blocks_start_at_different_places_in_a_page():
    blocks = [reserve(None, 1 << 20) for _ in range(16)]
    release(*blocks)
    assert len({block % 4096 for block in blocks}) == 16


def test_the_peak_can_be_reset():
    release(reserve(None, 1 << 20))
    start = memory_statistics(reset_peak=True)
    release(reserve(None, 640), reserve(None, 6400))
    assert memory_statistics().peak_bytes == start.live_bytes + 7040


def test_threads_can_allocate_at_once(make_plan):
    plan = make_plan("""
      call void @plait_release_gil(ptr %call)
      br label %loop
    loop:
      %round = phi i64 [0, %entry], [%next, %loop]
      %shift = urem i64 %round, 20
      %bytes = shl i64 8, %shift
      %block = call ptr @plait_reserve(ptr null, i64 %bytes)
      store i64 %round, ptr %block
      call void @plait_release(ptr %block)
      %next = add i64 %round, 1
      %more = icmp ult i64 %next, 20000
      br i1 %more, label %loop, label %done
    done:
      ret i32 0""")
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(lambda _: plan(), range(4))) == [(0,)] * 4
