"""Keeps object code on disk between processes.

An entry is one file, named by a hash of everything that the code depends on, holding a checksum and then the code.
The cache only ever saves time: whatever goes wrong with it, the code is built again.
"""

from __future__ import annotations

import os
import re
import stat
import sys
from _blake2 import blake2b  # hashlib would load OpenSSL, in 3 ms
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from plait.runtime.machine import host_target, llvm

# Each write scans the folder, at about 3 µs an entry. Past either bound, the least recently used entries go.
MAXIMUM_ENTRIES = 2048
MAXIMUM_BYTES = 256 << 20

_DIGEST_BYTES = 20
# The optional suffix marks a write in progress, or one whose process died.
_ENTRY_NAME = re.compile(r"[0-9a-f]{40}\.plait(\.[0-9a-f]{16})?")


def cache_directory() -> Path:
    """`PLAIT_CACHE_DIR`, or else plait's folder in the user's cache. It is created, private, if it can be."""
    if chosen := os.environ.get("PLAIT_CACHE_DIR"):
        directory = Path(os.path.expanduser(chosen))
    else:
        default = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
        directory = Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or default), "plait")
    with suppress(OSError):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory


def cached_object(key_text: str, build: Callable[[], bytes]) -> tuple[bytes, bool]:
    """The object code for `key_text`, and whether it came from disk rather than from `build`."""
    key, path = _entry(key_text)
    if not _is_private(path.parent):
        return build(), False
    if (code := _read(path, key)) is not None:
        return code, True
    code = build()
    with suppress(OSError):
        _write(path, _digest(key + code) + code)
    _evict(path.parent)
    return code, False


def is_cached(key_text: str) -> bool:
    """Whether `cached_object` is likely to do without building."""
    _, path = _entry(key_text)
    return _is_private(path.parent) and os.path.exists(path)


def _entry(key_text: str) -> tuple[bytes, Path]:
    key = _digest(f"{_code_fingerprint()} {llvm().llvm_version_info} {host_target()} {key_text}".encode())
    return key, cache_directory() / f"{key.hex()}.plait"


def clear_cache() -> int:
    """Removes plait's entries, and no other files. Returns how many went."""
    return sum(_remove(path) for _, _, path in _entries(cache_directory()))


def cache_usage() -> tuple[int, int]:
    """The number of entries, and their size in bytes."""
    entries = _entries(cache_directory())
    return len(entries), sum(size for _, size, _ in entries)


def _is_private(directory: Path) -> bool:
    """Entries get executed, so nobody else may be able to plant one."""
    try:
        status = directory.stat()
    except OSError:
        return False
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=_DIGEST_BYTES).digest()


@cache
def _code_fingerprint() -> str:
    """Changes when any of plait's files does, by the test that Python applies to its bytecode."""
    package = os.path.dirname(os.path.dirname(__file__))
    return _digest(repr(sorted(_source_stamps(package))).encode()).hex()


def _source_stamps(folder: str) -> list[tuple[str, int, int]]:
    stamps = []
    with suppress(OSError), os.scandir(folder) as files:
        for file in files:
            if (name := file.name).endswith((".py", ".ll")):
                status = file.stat()
                stamps.append((name, status.st_size, status.st_mtime_ns))
            elif name != "__pycache__" and file.is_dir():
                stamps += _source_stamps(file.path)
    return stamps


def _read(path: Path, key: bytes) -> bytes | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, code = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    if checksum != _digest(key + code):
        return None
    with suppress(OSError):
        os.utime(path)  # eviction goes by this time
    return code


def _write(path: Path, content: bytes) -> None:
    partial = f"{path}.{os.urandom(8).hex()}"
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
        os.replace(partial, path)
    finally:
        _remove(partial)


def _entries(directory: Path) -> list[tuple[int, int, str]]:
    """Each entry's time of last use, size and path."""
    entries = []
    with suppress(OSError), os.scandir(directory) as files:
        for file in files:
            if _ENTRY_NAME.fullmatch(file.name):
                try:
                    status = file.stat(follow_symlinks=False)
                except OSError:  # another process has just removed it
                    continue
                entries.append((status.st_mtime_ns, status.st_size, file.path))
    return entries


def _evict(directory: Path) -> None:
    total = 0
    for count, (_, size, path) in enumerate(sorted(_entries(directory), reverse=True), start=1):
        total += size
        if count > MAXIMUM_ENTRIES or total > MAXIMUM_BYTES:
            _remove(path)


def _remove(path: str) -> bool:
    try:
        os.unlink(path)
    except OSError:
        return False
    return True
