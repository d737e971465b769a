"""Random sparse matrices in every form that users have them in."""

import numpy as np
import scipy.sparse as sp
from hypothesis import strategies as st

FORMS = ("csr", "csc", "coo", "messy csr", "csr matrix", "wide csc", "bsr", "dia", "coo matrix", "messy csc")
SPECIAL = (0.0, np.nan, np.inf, -np.inf)

seeds = st.integers(0, 2**32 - 1)


def values(rng, shape, dtype=np.float64, *, special=False):
    """Small whole numbers, so that sums are exact in any order and often cancel."""
    numbers = rng.choice([-3.0, -2.0, -1.0, 1.0, 2.0, 3.0], shape)
    if special:
        pool = SPECIAL if np.dtype(dtype).kind == "f" else SPECIAL[:1]
        numbers = np.where(rng.random(shape) < 0.1, rng.choice(pool, shape), numbers)
    return numbers.astype(dtype)


def listing(rng, shape, dtype=np.float64, *, special=False, repeats=False):
    """COO in no order, with empty rows."""
    size = int(np.prod(shape))
    places = rng.choice(size, int(size * rng.choice([0, 0.1, 0.3, 0.6, 1])), replace=repeats) if size else []
    coordinates = np.unravel_index(np.asarray(places, np.int64), shape)
    kept = coordinates[0] != rng.integers(-3, shape[0] + 1)
    coordinates = tuple(each[kept].astype(np.int32) for each in coordinates)
    return sp.coo_array((values(rng, kept.sum(), dtype, special=special), coordinates), shape=shape)


def _messy(coo):
    order = np.argsort(coo.row, kind="stable")
    pointers = np.searchsorted(coo.row[order], np.arange(coo.shape[0] + 1)).astype(np.int32)
    return sp.csr_array((coo.data[order], coo.col[order], pointers), shape=coo.shape)


def matrix(rng, form, shape, dtype=np.float64, *, special=False):
    coo = listing(rng, shape, dtype, special=special, repeats="messy" in form or form == "coo")
    if "messy" in form:
        return _messy(coo) if "csr" in form else _messy(coo.T).T
    if form == "dia":
        return sp.dia_array(
            (values(rng, (3, shape[1] + rng.choice([0, 0, 0, 1])), dtype, special=special), [1, -2, 0]), shape=shape
        )
    if form == "bsr":
        return coo.tobsr(blocksize=(2, 3))
    made = getattr(sp, f"{form.split()[0]}_matrix")(coo) if "matrix" in form else coo.asformat(form.split()[-1])
    if "wide" in form:
        made.indices, made.indptr = made.indices.astype(np.int64), made.indptr.astype(np.int64)
    return made
