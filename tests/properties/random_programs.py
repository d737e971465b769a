"""The kinds of random program, each a function from a source of randomness to a case."""

import copy
import functools
import warnings

from generated_cases import Case, load
from other_writers import DTYPES, DTYPES_PRELUDE, FORMATS, SPARSE_PRELUDE, MixedDtypes, Sparse
from program_writer import ARGUMENTS, PRELUDE, Kernel, Objects, Statements

INPUTS = """\
def inputs(n, m, dtype, layout, overlap, s):
    a, b, c = (data(shape, dtype, layout, seed) for seed, shape in enumerate([(n, m), (n, m), (m, m)]))
    shapes = [n, n, m, (n, 3), (n, 3, 3), (3, 3)]
    u, v, w, p, q, r = (data(shape, dtype, seed=seed) for seed, shape in enumerate(shapes))
    if overlap == "same":
        b, v = a, u
    elif overlap == "shifted":
        both, rows = data(n + 1, dtype), data((n + 1, m), dtype)
        u, v, a, b = both[1:], both[:-1], rows[:-1], rows[1:]
    return a, b, c, u, v, w, p, q, r, data(n, "int64", seed=9, high=n), s, 2.0


"""


# For each writer that needs them: more definitions, parameters and results.
EXTRAS = {
    Objects: ("", ", given, table", ["own", "pair", "rows"]),
    MixedDtypes: (DTYPES_PRELUDE, "", []),
    Sparse: (SPARSE_PRELUDE, ", A, B, C", []),
}


def source_of(writer, results):
    prelude, parameters, more = EXTRAS.get(type(writer), ("", "", []))
    results = results + more
    start = ["n, m = a.shape"] + ["log, box = [], opaque(Box)()"] * writer.python
    lines = [f"    {line}" for line in start] + writer.lines + [f"    return ({', '.join(results)},)"]
    return (
        f"{PRELUDE}{prelude}{INPUTS}def function({', '.join(ARGUMENTS)}, index, s, t{parameters}):\n"
        + "\n".join(lines)
        + "\n"
    )


def runs(source, call):
    names = load(source)
    try:
        with warnings.catch_warnings(action="ignore"):
            names["function"](*eval(call, names))
    except Exception:
        return False
    return True


def random_program(random, *, control=True, large=False, strict=True, kind=Statements):
    dtype, layout = random.choice(["float64", "float64", "int64"]), random.choice(["C"] * 5 + ["F", "strided"])
    overlap = random.choice([None] * 5 + ["same", "shifted"])
    sizes = [(random.choice([5, 9, 19, 37]), random.choice([2, 5, 7, 18]))]
    if large:
        sizes.append(random.choice([(20011, 13), (50021, 2), (3001, 101)]))
    else:
        sizes += [
            (random.choice([6, 8, 16, 35]), random.choice([6, 8, 11])),
            (random.randrange(5), random.randrange(5)),
        ]
    calls = [f"inputs({n}, {m}, {dtype!r}, {layout!r}, {overlap!r}, {random.randrange(5)})" for n, m in sizes]
    options = {"large": large, "control": control, "python": not strict}
    if kind is Objects:
        calls = [f"({call} + (Box(data({n})), {{'row': data({n}), 'count': 0}}))" for call, (n, _) in zip(calls, sizes)]
    elif kind is MixedDtypes:
        dtypes = [random.choice(DTYPES) for _ in ARGUMENTS]
        calls = [f"([x.astype(d) for x, d in zip({call}, {dtypes})] + [*{call}[{len(dtypes)}:]])" for call in calls]
    elif kind is Sparse:
        canonical = options["canonical"] = random.random() < 0.8
        forms = [random.choice(FORMATS) for _ in "ABC"]
        for k, (n, m) in enumerate(sizes):
            matrices = enumerate(zip([(n, m), (n, m), (m, m)], forms))
            more = "".join(
                f"pattern({shape}, {dtype!r}, {form!r}, {seed}, {canonical}), " for seed, (shape, form) in matrices
            )
            calls[k] = f"({calls[k]} + ({more}))"
    writer = kind(random, **options)
    remaining = 1 if kind is Kernel else random.randint(2, 5)
    while remaining:
        saved = {name: copy.copy(part) for name, part in vars(writer).items() if name != "random"}
        writer.statement()
        if runs(source_of(writer, ["t"]), calls[0]):
            remaining -= 1
        else:
            vars(writer).update(saved)
    names = [name for name in writer.arrays if random.random() < (0.2 if name in ARGUMENTS else 0.9)]
    names += [name for name in getattr(writer, "matrices", ()) if name not in "ABC"]
    source = source_of(writer, names + writer.scalars[1:] + ["log", "box.value"] * (not strict))
    return Case(
        source,
        tuple(calls),
        strict,
        order=False,
        threads=random.choice([2, 3]) if large else 1,
        may_fall_back=kind in EXTRAS,
        any_error=True,
    )


def size_arithmetic(random, call_count=8):
    """Integers that become bounds, extents and indices, so that each call tests the guards left by those before."""

    def integer(depth):
        if not depth:
            return random.choice(["j", "k", "len(x)", "len(y)", "z.shape[0]", "z.shape[1]", "z.size", "1", "2", "3"])
        left, right = integer(depth - 1), integer(random.randrange(depth))
        forms = ["({} + {})", "({} - {})", "({} - {})", "({} * {})", "({} // {})", "({} % {})", "min({}, {})"]
        return random.choice([*forms, "max({}, {})", "abs({} - {})", "({0} if {0} < {1} else -{1})"]).format(
            left, right
        )

    uses = ["{}", "x[{}]", "x[{}:{}]", "y[{}::-2] + 1", "z[{}:, :{}].sum(0)", "z.ravel()[{}:{}] * 2", "x[:{}] + y[:{}]"]
    uses += ["np.arange({}, {})", "np.ones({})", "z.reshape({}, -1).sum(1)", "x + y", "z + x[:, None]", "z @ y"]
    uses += ["x[: len(x) // {0} * {0}].reshape(-1, {0})", "np.roll(x, {})", "np.diagonal(z, {})", "np.tile(x, {})"]
    loops = ["total += i", "total += x[i]", "total += x[i - {}]", "y[i // 2] += i", "total += z[i:, : {}].sum()"]
    lines = ["total = 0"]
    if random.random() < 0.5:
        lines.append(f"for i in range({integer(1)}, {integer(1)}, {random.choice([1, 1, 2, -1, -3, 'k'])}):")
        lines.append("    " + random.choice(loops).format(integer(0)))
    for opening in (f"if {integer(1)} {random.choice(['<', '==', '>='])} {integer(1)}: ", ""):
        results = [random.choice(uses).format(*(integer(random.randrange(3)) for _ in "ab")) for _ in "ab"]
        lines.append(f"{opening}return total, {', '.join(results)}")
    calls = []
    for _ in range(call_count):
        usual = random.choice([2, 5, 6, 12])
        n, m, rows, columns = (random.choice([usual] * 6 + [0, 1, 1, 3, 4, 7, 20]) for _ in range(4))
        calls.append(
            f"(grid({n}), grid({m}), grid({rows}, {columns}), {random.randint(-3, 8)}, {random.randint(-1, 4)})"
        )
    source = "def function(x, y, z, j, k):\n" + "".join(f"    {line}\n" for line in lines)
    return Case(source, tuple(calls), any_error=True)


KINDS = {
    "arrays": functools.partial(random_program, control=False),
    "control flow": random_program,
    "threads": functools.partial(random_program, large=True),
    "mixed with Python": functools.partial(random_program, strict=False),
    "divergent lanes": functools.partial(random_program, kind=Kernel),
    "objects": functools.partial(random_program, kind=Objects),
    "dtypes": functools.partial(random_program, kind=MixedDtypes),
    "sparse": functools.partial(random_program, kind=Sparse),
    "sparse threads": functools.partial(random_program, kind=Sparse, large=True),
    "sizes": size_arithmetic,
}
