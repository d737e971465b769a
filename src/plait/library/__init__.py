"""NumPy, SciPy and Python's numbers as short definitions over the graph builder, one module to a family.

Importing a module fills the tables in `tables`; capture reaches them through `protocols`.
"""

from plait.library import (
    calculus,
    contractions,
    creation,
    decompositions,
    joining,
    linalg,
    masks,
    numbers,
    pointwise,
    protocols,
    reductions,
    repeating,
    scans,
    scatters,
    searching,
    selecting,
    spectra,
    statistics,
    ufuncs,
    views,
)

__all__ = [
    "calculus",
    "contractions",
    "creation",
    "decompositions",
    "joining",
    "linalg",
    "masks",
    "numbers",
    "pointwise",
    "protocols",
    "reductions",
    "repeating",
    "scans",
    "scatters",
    "searching",
    "selecting",
    "spectra",
    "statistics",
    "ufuncs",
    "views",
]
