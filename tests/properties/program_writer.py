"""Writes random NumPy programs whose values stay small whole numbers, so that any order of summation is exact.

A shape is a string with a letter for each axis: "n" and "m" are sizes known at run time, and "3" is three.
"""

import re
from contextlib import contextmanager

ARGUMENTS = {"a": "nm", "b": "nm", "c": "mm", "u": "n", "v": "n", "w": "m", "p": "n3", "q": "n33", "r": "33"}
SHAPES = ["n", "n", "n", "m", "nm", "nm", "nm", "mn", "mm", "n3", "n33", "33", "3"]
PRELUDE = """\
def clamp(x, low):
    if x < low:
        return low
    return x % 7


def bump(x, amount):
    x += amount
    return x


def first_above(values, limit):
    for position in range(len(values)):
        if values[position] > limit:
            return position
    return -1


def opaque(x):
    return eval("x")


class Box:
    value = 1

    def __init__(self, row=None, count=0):
        self.row, self.count = row, count

    def __eq__(self, other):
        assert_same(vars(self), vars(other), exact=True, order=False)
        return True

    def advance(self, amount):
        self.row = (self.row + amount) % 7
        self.count += 1


Pair = collections.namedtuple("Pair", "row count")


"""


def written(shape):
    return f"({', '.join(shape)},)"


class Expressions:
    def __init__(self, random, large):
        self.random, self.large = random, large
        self.arrays, self.scalars = dict(ARGUMENTS), ["s", "t"]
        self.indices = {}  # of the enclosing loops, each with the extent that bounds it

    def pick(self, *templates, **parts):
        """One of the templates, with each `{name}` filled anew from `parts`, and each `{one|other}` by either."""

        def fill(match):
            part = parts[match[1]] if match[1] in parts else self.random.choice(match[1].split("|"))
            return part() if callable(part) else part

        return re.sub(r"\{(.*?)\}", fill, self.random.choice(templates))

    def index(self, extent):
        inside = [name for name, bound in self.indices.items() if bound == extent]
        if inside and self.random.random() < 0.9:
            forms = ["{i}"] * 8 + ["{i} - 1", "{n} - 1 - {i}", "({i} + 1) % {n}", "{i} // 2", "min({i} + 2, {n} - 1)"]
            forms += ["index[{i}]"] * 2 * (extent == "n")
            return self.pick(*forms, i=self.random.choice(inside), n=extent)
        return self.pick("0", "-1", "s % {n}", "{n} // 2", n=extent)

    def span(self):
        """A slice whose length is known only at run time."""
        forms = ["{k}:", ":{k}", "{k}:{k}", "{k} - 1 : {k} + 2", "{k}::2", "{k}::-1", "-{k}:", ":{k}:{2|-2|3}"]
        return self.pick(*forms, k=lambda: self.random.choice([*self.indices, *self.indices, "s", "index[0]", "1"]))

    def place(self, shape):
        """A variable, or a view or an element of one, with this shape. None if there is none."""
        found = []
        for name, own in self.arrays.items():
            if own == shape:
                found += [name] * 4 + [f"{name}[::-1]", f"{name}[..., ::-1]"][: self.random.randrange(3)]
            if len(own) > 1 and own[::-1] == shape:
                found.append(f"{name}.T")
            if len(own) > len(shape) and own.endswith(shape):
                found.append(f"{name}[{', '.join(map(self.index, own[: len(own) - len(shape)]))}]")
            if shape and own[:-1] == shape:
                found.append(f"{name}[..., {self.index(own[-1])}]")
        return self.random.choice(found) if found else None

    def condition(self):
        return self.pick(
            *["{x} {>|<|>=|==|!=} {y}", "{x} > {2|4|6}", "{x} % 2 == 0"] * 2,
            "{x} > 3 {and|or} {y} < 5",
            "not 1 < {x} <= 6",
            x=lambda: self.scalar(1),
            y=lambda: self.scalar(0),
        )

    def scalar(self, depth):
        if depth <= 0:
            return self.random.choice([*self.scalars, *self.indices, "2", "n", *[self.place("")] * 4])
        reductions = ["({all}.{sum|sum|max|min|argmax}() % 11)", "(({row} @ {row}) % 7)", "first_above({row}, 6)"]
        reductions += ["({all}[{span}].sum() % 11)", "len({row}[{span}])"]
        return self.pick(
            *["({x} {+|-} {x})", "({x} * ({x} % 3))", "{x}", "{min|max}({x}, {x})"] * 2,
            "({x} {//|%} {2|3|-3})",
            "{abs|int|float|-}({x})",
            "({x} if {condition} else {x})",
            "clamp({x}, 3)",
            *([] if self.is_hot() else reductions),
            x=lambda: self.scalar(depth - 1),
            condition=self.condition,
            all=lambda: self.array(self.random.choice(SHAPES), depth - 1),
            row=lambda: self.place("m"),
            span=self.span,
        )

    def is_hot(self):
        """Whether the code being written runs so often that it must not touch whole arrays."""
        return self.large and "n" in self.indices.values()

    def operand(self, shape, depth):
        """Something that broadcasts to the shape."""
        chance = self.random.random()
        if chance < 0.2:
            return self.scalar(min(depth, 1))
        if chance < 0.45 and len(shape) > 1:
            return self.array(shape[1:], depth) if chance < 0.3 else f"{self.array(shape[:-1], depth)}[..., None]"
        return self.array(shape, depth)

    def array(self, shape, depth):
        if depth <= 0:
            return self.place(shape) or f"np.ones({written(shape)})"
        kinds = [self.elementwise] * 4 + [self.rearranged] * 2 + [self.reduced, self.contracted] * (not self.is_hot())
        return self.random.choice(kinds)(shape, depth - 1) or self.elementwise(shape, depth - 1)

    def elementwise(self, shape, depth):
        return self.pick(
            *["({x} {+|-} {y})", "({y} {+|-} {x})", "({x} * ({y} % 3))", "{x}"] * 2,
            "np.{maximum|minimum}({x}, {y})",
            "np.where({x} > {y}, {y}, {y})",
            "({x} * ({y} > 3))",
            "np.{abs|negative|sign}({x})",
            "({x} {//|%} 3)",
            "{x}.astype(np.{int64|float64|int32|int16})",
            "np.clip({x}, 1, 6)",
            "({x} if {condition} else {x})",
            condition=lambda: f"{self.scalar(0)} > 3",
            x=lambda: self.array(shape, depth),
            y=lambda: self.operand(shape, depth - self.random.randrange(2)),
        )

    def rearranged(self, shape, depth):
        gathers = ["{x}[index]", "{x}[index - n]", "np.take({x}, index[::-1], axis=0)"] * (shape[0] == "n")
        return self.pick(
            *gathers,
            "{x}.copy()",
            "{x}[::-1]",
            "np.roll({x}, {1|-1|s}, axis={0|-1})",
            "np.concatenate(({x}[1:], {x}[:1]))",
            "(np.cumsum({x}, axis={0|-1}) % 13)",
            "{x}.ravel()[::-1].reshape({shape})",
            "np.{zeros|ones}_like({x})",
            "np.full({shape}, {scalar})",
            "(np.arange({size}).reshape({shape}) % 5)",
            x=lambda: self.array(shape, depth),
            scalar=lambda: self.scalar(0),
            shape=written(shape),
            size=" * ".join(shape),
        )

    def reduced(self, shape, depth):
        options = [(own, axis) for own in SHAPES for axis in range(len(own)) if own[:axis] + own[axis + 1 :] == shape]
        options += [("n33", (1, 2))] * (shape == "n") + [("n33", (0, 2))] * (shape == "3")
        if not options:
            return None
        own, axis = self.random.choice(options)
        return self.pick(
            *["({x}.sum(axis={axis}) % 17)"] * 3,
            "{x}.{max|min|max|argmax|argmin}(axis={axis})",
            "(({x} > 4).{any|all|sum}(axis={axis}) % 5)",
            x=self.array(own, depth),
            axis=str(axis),
        )

    def contracted(self, shape, depth):
        options = {
            "n": ["nm @ m", "m @ mn", "ij,ij->i nm nm", "ijk,jk->i n33 33", "ij,ij->i n3 n3"],
            "m": ["n @ nm", "mm @ m", "ij,ij->j nm nm"],
            "nm": ["nm @ mm", "i,j->ij n m"],
            "mm": ["mn @ nm", "mm @ mm"],
            "n3": ["n3 @ 33", "ijk,ik->ij n33 n3"],
            "n33": ["n33 @ n33", "33 @ n33", "ij,ik->ijk n3 n3", "ijk,ilk->ijl n33 n33"],
            "33": ["33 @ 33", "ij,ik->jk n3 n3"],
            "3": ["33 @ 3", "n @ n3"],
        }
        if shape not in options:
            return None
        first, second, third = self.random.choice(options[shape]).split()
        right = f"({self.array(third, depth)} % 4)"
        if second == "@":
            return f"(({self.array(first, depth)} @ {right}) % 19)"
        return f"(np.einsum({first!r}, {self.array(second, depth)}, {right}) % 19)"


class Statements(Expressions):
    def __init__(self, random, *, large, control, python):
        super().__init__(random, large)
        self.control, self.python = control, python
        self.lines, self.level, self.loops, self.name_count = [], 1, 0, 0

    def emit(self, text):
        self.lines += ["    " * self.level + line for line in text.splitlines()]

    def fresh(self, stem):
        self.name_count += 1
        return f"{stem}{self.name_count}"

    @contextmanager
    def block(self, head, loop=False, **indices):
        saved = dict(self.arrays), list(self.scalars), self.indices, self.level, self.loops
        self.emit(head)
        self.indices, self.level, self.loops = self.indices | indices, self.level + 1, self.loops + loop
        yield
        self.arrays, self.scalars, self.indices, self.level, self.loops = saved

    def shape(self):
        return self.random.choice(["m", "3", "33"] if self.is_hot() else SHAPES)

    def body(self):
        for _ in range(self.random.randint(1, 3)):
            self.statement()

    def statement(self):
        kinds = [self.assign_array] * 3 + [self.write_array] * 4 + [self.assign_scalar, self.write_element]
        kinds += [self.scatter] * (not self.is_hot()) + [self.python_statement] * 3 * self.python
        if self.control:
            kinds += [self.assign_scalar, self.write_element] * 4 * bool(self.indices)
            kinds += [self.swap] + [self.jump] * (self.level > 1)
            kinds += [self.branch, self.counted_loop, self.counted_loop, self.stepped_loop] * 2 * (self.level < 3)
            kinds += [self.parallel_loop] * 2 * (self.level == 1)
        self.random.choice(kinds)()

    def assign_array(self):
        name = self.random.choice([*self.arrays, *[self.fresh("x")] * 9])
        shape = self.arrays.get(name) or self.shape()
        if self.is_hot() and "n" in shape:
            return self.write_element()
        depth = self.random.randrange(3)
        self.emit(f"{name} = {self.array(shape, depth)}{' % 23' * bool(self.loops and depth)}")
        self.arrays[name] = shape

    def write_array(self):
        shape = self.shape()
        text = self.pick(
            "{target}[...] = {y}",
            "{target}[:] {+|-}= {y} % 5",
            "{target}[1:] {=|+=} {x}[:-1] % 7",
            "{target}[1:-1] = ({target}[2:] + {x}[:-2]) % 7",
            "{target}[..., :-1] = {x}[..., 1:]",
            "{target}[{|1}::2] = {x}[{|1}::2]",
            "{target}[{span}] = {scalar}",
            "{target}[{span}] {=|+=} {x}[{span}] % 7",
            "{target}[..., {span}] = {x}[..., {span}][::-1]",
            "part = {target}[{span}]\npart -= np.arange(part.size).reshape(part.shape) % 3",
            "{target}[{x} > 4] {=|+=} {scalar} % 5",
            "mask = {x} > 3\n{target}[mask] = {x}[mask] % 5",
            "np.{add|subtract|maximum}({x} % 9, {y} % 4, out={target})",
            "bump({target}, {y} % 3)",
            target=self.place(shape),
            x=lambda: self.array(shape, self.random.randrange(2)),
            y=lambda: self.operand(shape, self.random.randrange(3)),
            scalar=lambda: self.scalar(1),
            span=self.span(),
        )
        self.emit(text)

    def scatter(self):
        shape = self.random.choice(["n", "n", "nm", "n3"])
        text = self.pick(
            "np.{add|add|maximum|minimum|subtract}.at({target}, index, {x} % 5)",
            "{target}[index] {=|+=} {x} % 9",
            "v[:] = np.bincount(index, {row} % 4, n) % 11",
            "t = {x}[{row} > 3].sum() % 7",
            "index[:] = (index {+ 1|* 2}) % n",
            "index[:] = index[index]",
            target=self.place(shape),
            x=lambda: self.array(shape, self.random.randrange(2)),
            row=lambda: self.array("n", 1),
        )
        self.emit(text)

    def assign_scalar(self):
        name = self.random.choice([*self.scalars[1:], self.fresh("y")])
        updates = ["{name} {+|-}= {x} % 5", "{name} = {min|max}({name}, {x} % 29)", "{name} += 1"]
        updates += ["if {x} > {name}:\n    {name} = {x} % 31"]
        forms = ["{name} = {x} % 37", *updates * (name in self.scalars)]
        self.emit(self.pick(*forms, name=name, x=self.scalar(self.random.randrange(3))))
        self.scalars += [name] * (name not in self.scalars)

    def write_element(self):
        self.emit(f"{self.place('')} {self.pick('=', '=', '+=', '-=')} {self.scalar(self.random.randrange(3))} % 9")

    def swap(self):
        first = self.random.choice([*self.arrays, *self.scalars[1:]])
        peers = [name for name in [*self.arrays, *self.scalars[1:]] if self.arrays.get(name) == self.arrays.get(first)]
        second = self.random.choice(peers)
        sums = [] if self.is_hot() else [f"({first} + {second}) % 7"]
        self.emit(f"{first}, {second} = {second}, {self.pick(first, first, *sums)}")

    def jump(self):
        exits = ["break", "continue"] * 2 * bool(self.loops) + [f"return {self.scalar(0)}, {self.place('n')}"]
        self.emit(f"if {self.condition()}:\n    {self.random.choice(exits)}")

    def branch(self):
        for head in [f"if {self.condition()}:", "else:"][: self.random.randint(1, 2)]:
            with self.block(head):
                self.body()

    def counted_loop(self):
        name, extent = self.fresh("i"), self.random.choice("m3" if "n" in self.indices.values() else "nnnm3")
        outer = [index for index, bound in self.indices.items() if bound == extent] or ["0"]
        forms = ["{n}"] * 5 + ["1, {n}", "{n} - 1", "{n} - 1, -1, -1", "{0|1}, {n}, 2", "{outer}, {n}"]
        head = f"for {name} in range({self.pick(*forms, n=extent, outer=outer[0])}):"
        with self.block(head, loop=True, **{name: extent}):
            self.body()

    def stepped_loop(self):
        name = self.fresh("step")
        head = self.pick(
            "for {name} in range({s|s|2|5}):",
            "{name} = 0\nwhile {name} < s:\n    {name} += 1",
            "{name} = 0\nwhile {name} < 3 and ({condition}):\n    {name} += 1",
            "for {name} in w[:4]:",
            name=name,
            condition=self.condition,
        )
        with self.block(head, loop=True):
            self.body()

    def parallel_loop(self):
        """Iterations read what the loop does not write, and write only their own row or an accumulator."""
        name, rows, total, bins = (self.fresh(stem) for stem in ("i", "rows", "total", "bins"))
        self.emit(f"{rows} = np.zeros((n, m))\n{total} = {self.pick('0', '0.0')}\n{bins} = np.zeros(n)")
        update = self.random.choice(["{total} += {x} % 5", "{total} = max({total}, {x})"])
        with self.block(f"for {name} in {self.pick('plait.parallel', 'range')}(n):", **{name: "n"}):
            for _ in range(self.random.randint(1, 3)):
                text = self.pick(
                    update,
                    "if {condition}:\n    " + update,
                    "{rows}[{i}] {=|+=} {row}",
                    "{bins}[{bin}] += {x} % 3",
                    "for j in range({m|(s + 3) % m|m // 2}):\n    {rows}[{i}, j] = {rows}[{i}, j - 1] + {x}",
                    "left = index[{i}] % 5\nwhile left > 0:\n    left -= 2\n    {rows}[{i}, 0] += left",
                    x=lambda: self.scalar(2),
                    row=lambda: self.array("m", 1),
                    bin=lambda: self.index("n"),
                    condition=self.condition,
                    total=total,
                    rows=rows,
                    bins=bins,
                    i=name,
                )
                self.emit(text)
        self.arrays |= {rows: "nm", bins: "n"}
        self.scalars.append(total)

    def python_statement(self):
        if self.level < 3 and self.random.random() < 0.2:
            with self.block("try:"):
                self.body()
                self.emit("t = u[s]")
            return self.emit("except IndexError:\n    t = -1")
        text = self.pick(
            "{name} = opaque({name})",
            "t = {x} % 7 + opaque({x}) % 3 + {x} % 2",
            "log.append({x})",
            "log.append({array})",
            "box.value = {x}",
            "t = (box.value + len(log)) % 5",
            "opaque({array})[...] = {x} % 9",
            name=self.random.choice([*self.arrays, *self.scalars]),
            x=lambda: self.scalar(1),
            array=lambda: self.array(self.shape(), self.random.randrange(2)),
        )
        self.emit(text)


class Objects(Statements):
    """Attributes and entries, of an argument and of objects made here, stand wherever a variable may."""

    def __init__(self, random, **options):
        super().__init__(random, **options)
        self.arrays = {name: ARGUMENTS[name] for name in "acuwpqr"} | {"given.row": "n", "table['row']": "n"}
        self.scalars += ["given.count", "table['count']"]
        self.emit("own, pair, rows = Box(u + 1), Pair(v, 0), [u, v * 2]")

    def statement(self):
        if self.random.random() < 0.6:
            return super().statement()
        text = self.pick(
            "{given|own}.advance({x} % 5)",
            "{given|own}.{value|count} {=|+=} {x} % 5",
            "{given.row|own.row|table['row']|u} = {row} % 9",
            "own = Box({row} % 9, own.count + 1)",
            "pair = Pair({row} % 9, {x} % 5)",
            "pair = pair._replace(count={x} % 5)",
            "rows = [rows[1], {row} % 9]",
            "rows[0] {=|+=} {row} % 3",
            "u = {own.row|pair.row|rows[0]|rows[s % 2]}",
            "t = {own.count|pair.count|given.value} % 9",
            "own, given = given, own",
            x=lambda: self.scalar(1),
            row=lambda: self.array("n", self.random.randrange(2)),
        )
        self.emit(text)


class Kernel(Statements):
    """One loop with independent trips, whose branches and inner loops differ from one vector lane to the next."""

    def is_hot(self):
        return True

    def statement(self):
        if self.level == 1:
            return self.loop_over_rows()
        kinds = [self.assign_scalar] * 4 + [self.write_own] * 4 + [self.leave] * 2
        self.random.choice(kinds + [self.branch, self.branch, self.uneven_loop] * 2 * (self.level < 5))()

    def loop_over_rows(self):
        self.out, self.count = self.fresh("out"), self.fresh("count")
        dtype = self.pick("float64", "float64", "float32", "int64", "int32", "int16")
        self.emit(f"{self.out} = np.ones((n, 3), np.{dtype})\n{self.count} = 0")
        with self.block(f"for i in {self.pick('plait.parallel', 'range')}(n):", i="n"):
            self.emit(
                self.pick("y = {x}\nown = {q|q.T.T}[i, {0|1}] + 1", "y = {x}\nown = np.zeros(3)", x=self.scalar(1))
            )
            self.scalars, self.arrays["own"] = ["s", "y"], "3"
            for _ in range(self.random.randint(1, 3)):
                self.statement()
            self.emit(self.pick("{out}[i, 0] += y", "{out}[i] += own + y", out=self.out))
        self.arrays[self.out] = "n3"
        self.scalars.append(self.count)

    def write_own(self):
        text = self.pick(
            "own[{at}] {=|+=} {x} % 9",
            "own {+|-}= {row} % 5",
            "{out}[i, {at}] {=|+=} {x} % 9",
            "{out}[i] = {row} % 9",
            "y = own[{at}] + {out}[i, {at}]",
            "{count} += {1|2}",
            at=lambda: self.pick("0", "1", "2", "index[i] % 3", "int(y) % 3"),
            x=lambda: self.scalar(1),
            row=lambda: self.place("3"),
            out=self.out,
            count=self.count,
        )
        self.emit(text)

    def leave(self):
        self.emit(f"if {self.condition()}:\n    {self.pick('continue', 'break') if self.loops else 'continue'}")

    def uneven_loop(self):
        name = self.fresh("j")
        head = self.pick(
            "for {j} in range({3|m|s|index[i] % 4|int(y) % 5|i % 3, 4|index[i] % 7, 0, -2}):",
            "{j} = index[i] % 6\nwhile {j} > 0:\n    {j} -= {1|2}",
            j=name,
        )
        with self.block(head, loop=True):
            self.indices[name] = None
            self.body()
