"""Rewrites docs/operations.md from the library's tables."""

import cmath
import importlib
import math
import textwrap
from pathlib import Path

import numpy as np

import plait.capture.region  # noqa: F401
from plait.capture.callbacks import DEFINITIONS
from plait.graph.values import Array, Scalar
from plait.library.operations import SPECIAL_UFUNCS
from plait.library.tables import ATTRIBUTES, FUNCTIONS, FUNCTIONS_BY_NAME, METHODS

PAGE = Path(__file__).parents[1] / "docs" / "operations.md"
MODULES = (np, np.linalg, np.lib.stride_tricks, math, cmath)
INTRODUCTION = """\
# Supported operations

The lists on this page hold {count} NumPy and SciPy callables, each counted once whatever its aliases.
`python tools/list_operations.py` writes them from the compiler's tables. A call that is not listed, or that uses an
option or a dtype which its definition does not take, runs in Python between compiled regions; `plait.explain` and
`strict=True` give the reason. [Sparse matrices](sparse.md) have a page of their own.

| Topic | What compiles |
|---|---|
| Dtypes | `bool`, integers of 8 to 64 bits, `float16`, `float32`, `float64`, `complex64` and `complex128`, in native byte order, as arrays and scalars; Python's `bool`, `int`, `float` and `complex` |
| Ufuncs | The options `out`, `dtype` and `casting`, and `where` together with `out` |
| Subscripts | Integers, slices, `None`, `...`, index arrays and masks, to read and to write |
| Complex numbers | Nearly all, apart from factorisations, searches and `clip`. A cast to a real dtype runs in Python, since NumPy warns about it |
| Factorisations | `det`, `inv`, `solve`, `cholesky`, `eigh` and `svd` of small real matrices, alone or in batches |
| `scipy.stats` | The methods below of `scipy.stats.norm`, in `float64` |
| Left to their libraries | Sorting (with `median`, `percentile` and `unique`), FFTs, large factorisations and random numbers |

[Accuracy](accuracy.md) says which functions are inlined, and which call their library's own loop from the kernel.
"""  # noqa: E501


def resolve(dotted):
    """The object with a name from `callables`, or None for an attribute of arrays."""
    module, _, name = dotted.rpartition(".")
    try:
        return getattr(importlib.import_module(module), name)
    except ImportError:
        return None


def callables():
    """The dotted names of all that compiles."""
    names = {*FUNCTIONS_BY_NAME, *(f"scipy.special.{name}" for name in SPECIAL_UFUNCS)}
    seen = set()
    for module in MODULES:
        for name, value in sorted(vars(module).items(), key=lambda item: item[0] != getattr(item[1], "__name__", "")):
            elementwise = isinstance(value, np.ufunc) and not value.signature and value is not np.isnat
            known = (
                elementwise
                or (callable(value) and value in FUNCTIONS | DEFINITIONS)
                or (type(value), "__getitem__") in METHODS
            )
            if known and id(value) not in seen and not name.startswith("_"):
                seen.add(id(value))
                names.add(f"{module.__name__}.{name}")
    owners = {Array: "numpy.ndarray", Scalar: "numpy.ndarray", np.ufunc: "numpy.ufunc"}
    names |= {f"{owners[owner]}.{name}" for owner, name in (*METHODS, *ATTRIBUTES) if owner in owners}
    return sorted(name for name in names if not any(part in name for part in ("sparse", "plait", "__")))


def count():
    names = [name for name in callables() if name.startswith(("numpy", "scipy"))]
    attributes = {f"numpy.ndarray.{name}" for _, name in ATTRIBUTES}
    return len({resolve(name) or name for name in names if name not in attributes})


def page():
    groups = {}
    for dotted in callables():
        module, _, name = dotted.rpartition(".")
        module = "numpy: ufuncs" if module == "numpy" and isinstance(getattr(np, name), np.ufunc) else module
        groups.setdefault(module, []).append(f"`{name}`")
    order = sorted(groups, key=lambda module: (not module.startswith("numpy"), not module.startswith("scipy"), module))
    sections = (f"## {module}\n\n{textwrap.fill(', '.join(groups[module]), 120)}\n" for module in order)
    return "\n".join([INTRODUCTION.format(count=count()), *sections])


if __name__ == "__main__":
    PAGE.write_text(page())
