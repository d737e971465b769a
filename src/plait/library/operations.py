"""What a ufunc does to one element: an inlined operation where there is one, and otherwise its own inner loop."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence

import numpy as np

from plait import elementary
from plait.elementary.native import call_loop
from plait.graph.errors import Refusal
from plait.ir.expression import BOOL, COMPARISONS, INT64, UINT64, DType, Expr, apply, cast, select
from plait.runtime.loops import has_loop

Operation = Callable[..., Sequence[Expr]]

ON_TRUTH = {f"logical_{name}": f"bitwise_{name}" for name in ("and", "or", "xor")} | {"logical_not": "invert"}
_SYNONYMS = {"float_power": "power", **ON_TRUTH}
_PAIRS = {
    "divmod": ("floor_divide", "remainder"),
    "modf": ("fractional_part", "trunc"),
    "frexp": ("mantissa", "exponent"),
}

# The ufuncs of scipy.special that compile. Those that warn about their arguments, which takes Python, are left out.
_SPECIAL = """
    agm airy airye bei ber beta betainc betaincc betaincinv betaln binom boxcox boxcox1p cbrt chdtr chdtrc chdtri cosdg
    cosm1 dawsn ellipe ellipeinc ellipj ellipk ellipkinc ellipkm1 entr erf erfc erfcinv erfcx erfi erfinv eval_chebyt
    eval_chebyu eval_gegenbauer eval_genlaguerre eval_hermite eval_hermitenorm eval_jacobi eval_laguerre eval_legendre
    exp1 exp10 exp2 expi expit expm1 exprel fdtr fdtrc fresnel gamma gammainc gammaincc gammainccinv gammaincinv gammaln
    gammasgn hankel1 hankel2 huber hyp0f1 hyp2f1 i0 i0e i1 i1e inv_boxcox inv_boxcox1p iv ive j0 j1 jv jve k0 k0e k1 k1e
    kei ker kl_div kv kve log1p log_expit log_ndtr loggamma logit ndtr ndtri ndtri_exp owens_t pdtr pdtrc poch
    pseudo_huber psi rel_entr rgamma shichi sici sindg spence stdtr struve tandg voigt_profile wofz wrightomega xlog1py
    xlogy y0 y1 yv yve zetac
"""
SPECIAL_UFUNCS = frozenset(_SPECIAL.split())


def _module_of(ufunc: np.ufunc) -> str | None:
    found = (
        name for name in ("numpy", "scipy.special") if getattr(sys.modules.get(name), ufunc.__name__, None) is ufunc
    )
    return next(found, None)


def is_known_ufunc(ufunc: np.ufunc) -> bool:
    """Whether it is NumPy's or SciPy's own, so that its name tells what it does."""
    module = _module_of(ufunc)
    return module == "numpy" or (module is not None and ufunc.__name__ in SPECIAL_UFUNCS)


def _compare_across_signs(name: str, left: Expr, right: Expr) -> Expr:
    """int64 against uint64, exactly: a negative number is below every unsigned one."""
    signed, order = (left, (0, 1)) if left.dtype == INT64 else (right, (1, 0))
    return select(signed < 0, apply(name, *order), apply(name, cast(left, UINT64), cast(right, UINT64)))


def _inlined(ufunc: np.ufunc, inputs: Sequence[DType]) -> Operation | None:
    name, dtype = _SYNONYMS.get(ufunc.__name__, ufunc.__name__), inputs[0]
    if name == "ldexp":
        return lambda x, n: [apply("times_power_of_two", x, cast(n, x.dtype))]
    if len(set(inputs)) > 1:
        return (lambda *args: [_compare_across_signs(name, *args)]) if name in COMPARISONS else None
    if name in _PAIRS:
        return lambda *args: [apply(op, *args) for op in _PAIRS[name]]
    if name == "power" and dtype.kind == "f" and ufunc is np.float_power:
        return lambda *args: [c_power(*args)]
    # SciPy's complex functions are more careful than their namesakes in NumPy.
    if elementary.supports(name, dtype) and (dtype.kind != "c" or _module_of(ufunc) == "numpy"):
        return lambda *args: [apply(name, *args)]
    return None


def operation_for(ufunc: np.ufunc, dtypes: Sequence[DType]) -> Operation:
    """From the elements of the operands to those of the results, given the dtypes that NumPy resolves for both."""
    name, inputs, outputs = ufunc.__name__, dtypes[: ufunc.nin], dtypes[ufunc.nin :]
    inputs = [BOOL] * ufunc.nin if name in ON_TRUTH else inputs
    codes = ["".join(dtype.char for dtype in side) for side in (inputs, outputs)]
    known, inlined = is_known_ufunc(ufunc), _inlined(ufunc, inputs)
    if not known or not (inlined or has_loop(ufunc, "->".join(codes))):
        raise Refusal(f"{name} is not supported on {inputs[0]}")

    def operation(*elements: Expr) -> Sequence[Expr]:
        args = [*map(cast, elements, inputs)]
        return [
            *map(cast, inlined(*args) if inlined else call_loop(str(_module_of(ufunc)), name, args, codes[1]), outputs)
        ]

    return operation


def c_power(x: Expr, y: Expr) -> Expr:
    """C's `pow`, which scalars use. It differs from NumPy's square root for arrays at -0.0 and -inf."""
    differs = apply("equal", y, 0.5) & (apply("equal", x, 0) | apply("isinf", x))
    return select(differs, apply("absolute", x), apply("power", x, y))
