"""The disk cache: hits, damage, trust and bounds."""

import os
import stat

import pytest

from plait.runtime import cache, cache_directory, cache_usage, cached_object, clear_cache


def fetch(key="key", code=b"code"):
    return cached_object(key, lambda: code)


def test_an_entry_is_built_once_in_a_private_folder(private_cache):
    assert [fetch(), fetch(code=b"new"), fetch("other", b"new")] == [(b"code", False), (b"code", True), (b"new", False)]
    assert cache_directory() == private_cache and stat.S_IMODE(private_cache.stat().st_mode) == 0o700


def test_another_process_finds_it_unless_its_cpu_differs(run_python):
    script = "from plait.runtime import cached_object; print(cached_object('key', bytes)[1])"
    cpu = "nehalem" if os.uname().machine == "x86_64" else "generic"
    assert [run_python(script), run_python(script), run_python(script, PLAIT_CPU=cpu)] == ["False", "True", "False"]


def test_a_change_to_plait_makes_entries_stale(monkeypatch):
    fetch()
    monkeypatch.setattr(cache, "_code_fingerprint", lambda: "edited")
    assert fetch() == (b"code", False)


@pytest.mark.parametrize("damage", [lambda _: b"", lambda data: data[:-1], lambda data: data[:-1] + b"!"])
def test_a_damaged_entry_is_rebuilt(private_cache, damage):
    fetch()
    (entry,) = private_cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [fetch(), fetch()] == [(b"code", False), (b"code", True)]


def test_a_folder_that_others_can_write_is_not_trusted(private_cache):
    fetch()
    private_cache.chmod(0o777)
    assert fetch() == (b"code", False)


def test_a_folder_of_another_user_is_not_trusted(private_cache, monkeypatch):
    fetch()
    monkeypatch.setattr(os, "geteuid", lambda: private_cache.stat().st_uid + 1)
    assert fetch() == (b"code", False)


def test_an_unusable_folder_fails_nothing(private_cache):
    private_cache.write_text("a file is in the way")
    assert (fetch(), cache_usage(), clear_cache()) == ((b"code", False), (0, 0), 0)


def test_a_failed_write_leaves_nothing_behind(private_cache, monkeypatch):
    def refuse(*_):
        raise OSError("no space left on device")

    monkeypatch.setattr(os, "replace", refuse)
    assert fetch() == (b"code", False) and not list(private_cache.iterdir())


@pytest.mark.parametrize(("bound", "value"), [("MAXIMUM_ENTRIES", 2), ("MAXIMUM_BYTES", 50)])
def test_the_least_recently_used_entry_is_evicted(private_cache, monkeypatch, bound, value):
    monkeypatch.setattr(cache, bound, value)
    fetch("used"), fetch("idle")
    for entry in private_cache.iterdir():
        os.utime(entry, (0, 0))
    fetch("used"), fetch("new")
    assert cache_usage()[0] == 2
    assert [fetch(key)[1] for key in ("used", "new", "idle")] == [True, True, False]


def test_clearing_spares_other_files(private_cache):
    fetch("one"), fetch("two")
    (private_cache / "notes.plait").write_text("mine")
    assert cache_usage() == (2, 48) and clear_cache() == 2
    assert [file.name for file in private_cache.iterdir()] == ["notes.plait"]
