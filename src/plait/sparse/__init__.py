"""The sparse compiler: level formats, merge lattices and the loops they give, and `scipy.sparse` defined over them.

Importing it fills the library's tables. Capture does that when it first meets something sparse.
"""

from plait.sparse import (
    constructors,
    dense_matrices,
    diagonals,
    einsum,
    indexing,
    methods,
    operators,
    reductions,
    stacking,
    tensor_operations,
)

__all__ = [
    "constructors",
    "dense_matrices",
    "diagonals",
    "einsum",
    "indexing",
    "methods",
    "operators",
    "reductions",
    "stacking",
    "tensor_operations",
]
