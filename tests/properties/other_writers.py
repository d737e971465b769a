"""Writers of random programs over mixed dtypes and over sparse matrices. Their values too stay small and whole."""

from program_writer import Statements

DTYPES = "bool int8 uint8 int32 int64 float16 float32 float64 complex64 complex128".split()  # noqa: SIM905
FORMATS = ["csr_array"] * 5 + ["csc_array", "csc_array", "coo_array", "csr_matrix"]

DTYPES_PRELUDE = """\
def small(x):
    return np.where((abs(x.real) < 5) & (abs(x.imag) < 5) & (x.real == x.real // 1) & (x.imag == x.imag // 1), x, True)


"""
SPARSE_PRELUDE = """\
import scipy.sparse as sp


def pattern(shape, dtype, form, seed, canonical):
    rows, columns = np.nonzero(data(shape, seed=seed, high=3) == 0)
    values = data(len(rows), dtype, seed=seed, high=4) - 1  # zeros are stored, and sums cancel
    if canonical:
        return getattr(sp, form)((values, (rows, columns)), shape=shape)
    starts = np.searchsorted(rows, np.arange(shape[0] + 1))
    return getattr(sp, form)(sp.csr_array((values, columns * 5 // 3 % max(shape[1], 1), starts), shape=shape))


"""


class MixedDtypes(Statements):
    """Promotion, with variables whose dtype depends on the path and on the trip."""

    def scalar(self, depth):
        return self.pick("{2|-1|0.5|True|1j|s|t}", f"np.{self.random.choice(DTYPES)}(3)", self.place(""))

    def condition(self):
        return f"{self.place('')}.real {self.pick('>', '<')} {self.pick('1', '3', 's')}"

    def array(self, shape, depth):
        if depth <= 0:
            return self.place(shape) or f"np.ones(({', '.join(shape)},), np.{self.random.choice(DTYPES)})"
        wider = next((own for own in ("nm", "n3", "n33") if own[:-1] == shape), None)
        return self.pick(
            *["({x} {+|-|*} {y})", "({y} {+|-|*} {x})"] * 3,
            "({x} / {2|4.0})",
            "np.where({x} {==|!=} {y}, {y}, {x})",
            "{x}.{real|imag|conj()}",
            "np.{square|negative|conjugate|isnan}({x})",
            "abs({x}.real).astype(np.{dtype})",
            "np.concatenate(({x}[1:], {x}[:1]))",
            "small({x}).cumsum(axis=-1)",
            *["small({wide}).sum(axis=-1)", "(small({wide}) @ small({wide})[0])"] * bool(wider),
            x=lambda: self.array(shape, depth - 1),
            y=lambda: self.operand(shape, depth - 1),
            wide=lambda: self.array(wider, depth - 1),
            dtype=lambda: self.random.choice(DTYPES),
        )

    def statement(self):
        kinds = [self.assign_array, self.write_array] * 3 + [self.branch, self.stepped_loop] * 2 * (self.level < 2)
        self.random.choice(kinds)()

    def assign_array(self):
        name = self.random.choice([*self.arrays, *[self.fresh("x")] * 5])
        shape = self.arrays.get(name) or self.shape()
        self.emit(f"{name} = small({self.array(shape, self.random.randint(1, 2))})")
        self.arrays[name] = shape

    def write_array(self):
        shape = self.shape()
        text = self.pick(
            "{target}[{...|1:|::2}] = {scalar}",
            "{target}[...] {=|+=|-=} small({x}){|.real}",
            "{target}[{x}.real > 2] = 1",
            target=self.place(shape),
            x=lambda: self.array(shape, 1),
            scalar=lambda: self.scalar(0),
        )
        self.emit(text)


class Sparse(Statements):
    """Dense programs in which sparse matrices are made, changed, carried and multiplied."""

    def __init__(self, random, *, canonical, **options):
        super().__init__(random, **options)
        self.canonical = canonical
        self.matrices = {"A": "nm", "B": "nm", "C": "mm"}

    def matrix(self, shape, depth):
        if depth <= 0:
            # SciPy sums a view's duplicates in place, which leaves stray entries in the matrix behind it.
            transposed = ".T" if self.canonical else ".copy().T"
            found = [name for name, own in self.matrices.items() if own == shape]
            return self.random.choice(
                found + [f"{name}{transposed}" for name, own in self.matrices.items() if own[::-1] == shape]
            )
        return self.pick(
            *["({S} {+|-} {S})", "{S}.multiply({S})", "({left} @ {right})", "{S}"] * 2,
            "({S} * {2|0|s|t})",
            "{abs|-}({S})",
            "{S}.{maximum|minimum}({S})",
            "{S}.multiply({x} % 3)",
            "{S}.multiply(({row} % 3)[:, None])",
            "{S}.{tocsr()|tocsc()|tocoo()|copy()|power(2)|sign()|astype(np.float32)}",
            "({S} {> 0|!= 0}).astype(np.int64)",
            "(sp.diags_array({row} % 3.0) @ {S})",
            "sp.csr_array({x} % 2)",
            "sp.{triu|tril}({S})",
            S=lambda: self.matrix(shape, depth - 1),
            left=lambda: self.matrix(f"{shape[0]}m", 0),
            right=lambda: self.matrix(f"m{shape[1]}", 0),
            x=lambda: super(Sparse, self).array(shape, 0),
            row=lambda: super(Sparse, self).array(shape[0], 0),
        )

    def array(self, shape, depth):
        forms = {
            "n": ["({nm} @ ({m} % 4))", "(({m} % 4) @ {mn})", "np.asarray({nm}.sum(axis=1)).ravel()"],
            "m": ["({mn} @ ({n} % 4))", "np.asarray({nm}.sum(axis=0)).ravel()", "{mm}.diagonal()"],
            "nm": ["{nm}.toarray()", "({nm} @ (c % 4))", "((a % 4) @ {mm})", "np.asarray({nm} + b % 9)"],
        }
        if depth <= 0 or shape not in forms or self.is_hot() or self.random.random() < 0.3:
            return super().array(shape, depth)
        parts = {own: lambda own=own: self.matrix(own, self.random.randrange(3)) for own in ("nm", "mn", "mm")}
        return f"({self.pick(*forms[shape], n=lambda: self.array('n', 0), m=lambda: self.array('m', 0), **parts)} % 19)"

    def shape(self):
        return super().shape() if self.is_hot() else self.random.choice(["n", "m", "nm"])

    def statement(self):
        if self.is_hot() or self.random.random() < 0.5:
            return super().statement()
        name = self.random.choice([*self.matrices, *[self.fresh("S")] * 3 * (self.level == 1)])
        shape = self.matrices.get(name) or self.random.choice(["nm", "mm", "mn"])
        changes = ["{name}.data[:] = {name}.data % 3", "{name}.data[::2] = 0", "{name} *= -1", "t = {S}.nnz % 7"]
        changes += ["t = {S}.sum() % 7", "{name}.eliminate_zeros()"]
        if name in "ABC" and not self.canonical:  # the order and the merging of duplicates are free
            changes = ["t = {S}.sum() % 7"]
        elif name not in "ABC":
            changes = ["{name} *= -1", "t = {S}.sum() % 7"]
        assigned = "{name} = {S}.sign()" if self.loops else "{name} = {S}"
        forms = [assigned] * 6 * (name not in "ABC") + changes * (name in self.matrices)
        self.emit(self.pick(*forms, name=name, S=lambda: self.matrix(shape, self.random.randint(1, 2))))
        self.matrices[name] = shape
