"""What the launcher needs of a GPU. The CUDA driver and the simulator each provide it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

# Takes a stream, blocks, threads, shared bytes, and the address of a pointer to the kernel's words.
Kernel = Callable[[int, int, int, int, int], None]


class Matrix(NamedTuple):
    """Its strides are in bytes, and one of them is the size of an element."""

    address: int
    rows: int
    columns: int
    row_stride: int
    column_stride: int


class Device(Protocol):
    """Everything is queued on a stream. Only `download` waits for it."""

    def __hash__(self) -> int: ...

    def __enter__(self) -> object:
        """Makes this the thread's device, which all but `free` need."""

    def __exit__(self, *error: object) -> None: ...

    def load(self, code: bytes) -> Callable[[int], Kernel]:
        """A module's kernels, by number."""

    def allocate(self, size: int, stream: int) -> int: ...

    def free(self, address: int, stream: int) -> None: ...

    def clear(self, address: int, size: int, stream: int) -> None: ...

    def upload(self, address: int, host: int, size: int, stream: int) -> None: ...

    def download(self, host: int, address: int, size: int, stream: int) -> None: ...

    def wait(self, stream: int) -> None: ...

    def multiply(self, itemsize: int, left: Matrix, right: Matrix, out: Matrix, stream: int) -> None: ...
