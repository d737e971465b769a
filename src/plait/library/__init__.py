"""NumPy, SciPy and Python's numbers as short definitions over the graph builder, one module to a family.

Importing a module fills the tables in `tables`; capture reaches them through `protocols`.
"""

from plait.library import (
    contractions,
    creation,
    decompositions,
    joining,
    linalg,
    masks,
    numbers,
    protocols,
    reductions,
    repeating,
    scatters,
    searching,
    sparse,
    spectra,
    ufuncs,
    views,
)

__all__ = [
    "contractions",
    "creation",
    "decompositions",
    "joining",
    "linalg",
    "masks",
    "numbers",
    "protocols",
    "reductions",
    "repeating",
    "scatters",
    "searching",
    "sparse",
    "spectra",
    "ufuncs",
    "views",
]
