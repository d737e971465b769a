"""What a worker runs on a chunk: straight-line NumPy source, which each process compiles once for its own CPU."""

from __future__ import annotations

import functools
import hashlib
import linecache
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Compiler:
    """`plait.jit` and its options. It is handed in, because the driver lies above this package."""

    jit: Callable[..., Callable[..., Any]]
    strict: bool
    device: str | None


@dataclass(frozen=True)
class Stage:
    """`source` defines the function `stage`. None of it is the user's text."""

    source: str
    compiler: Compiler

    def __call__(self, *operands: Any) -> Any:
        return _compiled(self)(*operands)

    def function(self) -> Callable[..., Any]:
        file = f"<stage {hashlib.blake2b(self.source.encode(), digest_size=6).hexdigest()}>"
        linecache.cache[file] = (len(self.source), None, self.source.splitlines(keepends=True), file)
        names = namespace(self.source)
        exec(compile(self.source, file, "exec"), names)
        function: Callable[..., Any] = names["stage"]
        return function


def namespace(source: str) -> dict[str, Any]:
    """The globals of generated source. SciPy's special functions are slow to import, so only on demand."""
    names: dict[str, Any] = {"__name__": "stage", "np": np}
    if "special." in source:
        import scipy.special

        names["special"] = scipy.special
    return names


@functools.lru_cache(maxsize=256)
def _compiled(stage: Stage) -> Callable[..., Any]:
    compiler = stage.compiler
    return compiler.jit(stage.function(), strict=compiler.strict, device=compiler.device)
