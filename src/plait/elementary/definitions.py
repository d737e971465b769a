"""The table of operations: which are primitive, how the others are defined, and what each costs."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial

from plait.elementary import (
    arithmetic,
    complex_numbers,
    division,
    exponential,
    floats,
    gamma,
    logarithm,
    power,
    special,
    trigonometry,
)
from plait.ir.expression import COMPARISONS, FLOAT16, FLOAT32, DType, Expr, Variable, apply, cast, constant, libm

# A definition takes the operands. It may return None for operands that are best left to the primitive.
Definition = Callable[..., Expr | None]

# The kinds of dtype for which the code generator has an instruction.
_PRIMITIVES = {
    **dict.fromkeys((*COMPARISONS, "add", "multiply"), "fiub"),
    **dict.fromkeys(("subtract", "negative"), "fiu"),
    **dict.fromkeys(("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "maximum", "minimum"), "iub"),
    **dict.fromkeys(("left_shift", "right_shift", "truncated_divide", "fmod", "count_ones"), "iu"),
    **dict.fromkeys(("divide", "fma", "sqrt", "floor", "ceil", "trunc", "rint", "copysign"), "f"),
    "absolute": "fi",
    **dict.fromkeys(("add_overflows", "subtract_overflows", "multiply_overflows"), "i"),
}

# Each row gives names, kinds of dtype and their definition.
_ROWS: list[tuple[str, str, Definition]] = [
    ("positive conjugate", "fiu", arithmetic.identity),
    ("floor ceil trunc", "iub", arithmetic.identity),
    ("absolute", "ub", arithmetic.identity),
    ("fabs", "f", floats.absolute),
    ("sign", "fiu", arithmetic.sign),
    ("signbit", "f", floats.signbit),
    ("square", "fiu", arithmetic.square),
    ("reciprocal", "fiu", arithmetic.reciprocal),
    ("divide", "f", arithmetic.divide),
    ("fma", "iub", arithmetic.multiply_then_add),
    ("maximum", "f", arithmetic.maximum),
    ("minimum", "f", arithmetic.minimum),
    ("fmax", "fiub", arithmetic.fmax),
    ("fmin", "fiub", arithmetic.fmin),
    ("isnan", "f", floats.isnan),
    ("isinf", "f", arithmetic.isinf),
    ("isfinite", "f", arithmetic.isfinite),
    ("isnan isinf", "iub", arithmetic.never),
    ("isfinite", "iub", arithmetic.always),
    ("fractional_part", "f", arithmetic.fractional_part),
    ("mantissa", "f", arithmetic.mantissa),
    ("exponent", "f", arithmetic.exponent),
    ("times_power_of_two", "f", arithmetic.times_power_of_two),
    ("scale", "f", exponential.scale),
    ("bitwise_count", "iu", arithmetic.bitwise_count),
    ("heaviside", "f", arithmetic.heaviside),
    ("radians deg2rad", "f", arithmetic.radians),
    ("degrees rad2deg", "f", arithmetic.degrees),
    ("floor_divide", "iu", division.integer_floor_divide),
    ("floor_divide", "f", division.floor_divide),
    ("remainder", "iu", division.integer_remainder),
    ("remainder", "f", division.remainder),
    ("fmod", "iu", division.integer_fmod),
    ("fmod", "f", division.fmod),
    ("power", "iu", power.integer_power),
]
# These are for floats alone, and each is named after its ufunc.
_APPROXIMATIONS: list[Definition] = [
    *(exponential.exp, exponential.exp2, exponential.exp10, exponential.expm1),
    *(exponential.sinh, exponential.cosh, exponential.tanh),
    *(logarithm.log, logarithm.log2, logarithm.log10, logarithm.log1p, logarithm.logaddexp, logarithm.logaddexp2),
    *(logarithm.arcsinh, logarithm.arccosh, logarithm.arctanh),
    *(trigonometry.sin, trigonometry.cos, trigonometry.tan),
    *(trigonometry.arcsin, trigonometry.arccos, trigonometry.arctan, trigonometry.arctan2),
    *(power.power, power.cbrt, power.hypot),
    *(special.erf, special.erfc, special.ndtr, special.expit, special.log_expit, special.logit),
    *(gamma.gammaln, gamma.psi),
    *(special.xlogy, special.xlog1py, special.entr),
]
_DEFINITIONS = {(name, kind): rule for names, kinds, rule in _ROWS for name in names.split() for kind in kinds}
_DEFINITIONS |= {(rule.__name__, "f"): rule for rule in _APPROXIMATIONS}
_DEFINITIONS |= {(name, "f"): rule for name, rule in complex_numbers.PARTS.items()}

# What replaces a floating-point definition that relies on a fused multiply-add, where there is none.
_WITHOUT_FMA: dict[str, Definition] = {
    "fma": arithmetic.multiply_then_add,
    "power": power.power_without_fma,
    "exp10": lambda x: libm("pow", constant(10, x.dtype), x),
    "erfc": partial(special.erfc, has_fma=False),
    "ndtr": partial(special.ndtr, has_fma=False),
    **{name: partial(libm, name) for name in ("fmod", "sin", "cos", "tan")},
}

_BINARY = COMPARISONS | {
    *("add", "subtract", "multiply", "divide", "floor_divide", "truncated_divide", "remainder", "fmod", "power"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift", "copysign", "heaviside"),
    *("maximum", "minimum", "fmax", "fmin", "add_overflows", "subtract_overflows", "multiply_overflows"),
    *("arctan2", "hypot", "logaddexp", "logaddexp2", "xlogy", "xlog1py", "times_power_of_two"),
    *complex_numbers.PARTS,
}

# In units of one vector addition, from the throughputs of Zen 3. Whatever is not listed counts as one.
_COSTS = {"constant": 0, "variable": 0, "bitcast": 0, "divide": 6, "sqrt": 8, "truncated_divide": 40, "fmod": 40}
_COSTS["libm"] = 200


def expand(expr: Expr, has_fma: bool) -> Expr | None:
    """The definition of a composite operation, which may use other composite ones, or None for any other node."""
    if not expr.args:
        return None
    kind = expr.args[0].dtype.kind
    if expr.args[0].dtype == FLOAT16 and supports(expr.op, FLOAT16):
        # As in NumPy, each operation works in float32 and rounds again. Here the first of two zeros is the extreme one.
        args = expr.args[::-1] if expr.op in ("maximum", "minimum", "fmax", "fmin") else expr.args
        return cast(apply(expr.op, *(cast(arg, FLOAT32) for arg in args)), expr.dtype)
    definition = _DEFINITIONS.get((expr.op, kind))
    if kind == "f" and not has_fma:
        definition = _WITHOUT_FMA.get(expr.op, definition)
    return definition(*expr.args) if definition else None


def supports(name: str, dtype: DType) -> bool:
    """Whether the ufunc with this `__name__` can be compiled for operands that all have this dtype."""
    if not dtype.isnative or dtype.char in "gG":
        return False
    if dtype.kind == "c":
        return name in complex_numbers.DEFINITIONS
    return dtype.kind in _PRIMITIVES.get(name, "") or (name, dtype.kind) in _DEFINITIONS


@cache
def cost(name: str, dtype: DType) -> int:
    """Roughly how many vector instructions the operation takes on its usual path."""
    if name == "libm":
        return _COSTS[name]
    count = 3 if name in ("fma", "scale") else 2 if name in _BINARY else 1
    pending = [apply(name, *(Variable("x", dtype) for _ in range(count)))]
    seen: set[Expr] = set()
    total = 0
    while pending:
        current = pending.pop()
        if current in seen:
            continue
        seen.add(current)
        if (definition := expand(current, has_fma=True)) is not None:
            pending.append(definition)
        else:
            total += _COSTS.get(current.op, 1)
            pending.extend(current.args[::2] if current.op == "rarely" else current.args)
    return total
