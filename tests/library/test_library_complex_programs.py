"""Random programs over complex arrays, their parts and their views, with only operations that must be exact."""

import linecache
import os
import random

import numpy as np
import pytest
from oracle import check

COUNT = 600 if os.environ.get("PLAIT_TEST_PROFILE") == "long" else 8
KEYS = ["[:]", "[::-1]", "[:, ::-1]", ".T", "[picks]"]


def program(choose):
    def array(depth=2):
        if not depth:
            return choose("abc") + choose(["", "", *KEYS, "[1]", "[:, :1]"])
        first, second = array(depth - 1), array(choose([0, depth - 1]))
        return choose([
            f"({first} {choose('+-/')} {second})", f"({first} {choose('+-/')} {scalar()})", f"{first}.conj()",
            f"({first}.real + {second}.imag * 2j)", f"np.where({first}.imag > {second}.real, {first}, {scalar()})",
            f"{first}.astype(np.complex64)", f"np.roll({first}, 1, -1)", f"({first} * 1j)", f"({first} * 1).cumsum(-1)",
        ])  # fmt: skip

    def scalar():
        return choose(["s", "s", "0.5j", "3", f"{choose('abc')}[k, 2]", "(s * s)", "s.imag", "a.imag[1, k]"])

    def statement(depth):
        target, part = choose("abc"), choose([".real", ".imag"])
        simple = [
            f"{target} = {array()} + {choose('abc')}",
            f"{target} = {choose('abc')}.T",
            f"{target}{choose(KEYS[:3])} {choose(['=', '+=', '/='])} {array()}",
            f"{target}{part} = {array()}{part}",
            f"{target}{part}[k] += ({scalar()}).real",
            f"{target}[picks] = {array()}",
            f"{target}[k, 1] {choose(['=', '-='])} {scalar()}",
            f"{target}[c.real > 0] = {scalar()}",
            f"{target}[1:] = {choose('abc')}[:-1]",
            f"s = {scalar()} + {scalar()}",
            "a, b = b, a",
        ]
        if not depth or choose([True, True, False]):
            return [choose(simple)]
        header = choose(["for k in range(count):", f"if {choose('abc')}[0, k].imag > 0:"])
        return [header, *(f"    {line}" for _ in range(choose([1, 2, 3])) for line in statement(depth - 1))]

    lines = ["k = 0", *(line for _ in range(choose([2, 4, 6])) for line in statement(1)), "return a, b.imag, -c, s"]
    return "def generated(a, b, c, s, picks, count):\n" + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize("seed", range(COUNT))
def test_agrees_to_the_bit(seed):
    choose, generator, file, scope = (
        random.Random(seed).choice,
        np.random.default_rng(seed),
        f"<complex {seed}>",
        {"np": np},
    )
    text, size = program(choose), choose([3, 5, 9])
    linecache.cache[file] = (0, None, text.splitlines(True), file)
    exec(compile(text, file, "exec"), scope)
    a, b, c = (generator.normal(size=(size, 2 * size)).view(complex) for _ in range(3))
    b = choose([b, b.T, a[::-1], b.astype(np.complex64)])
    print(text)
    check(
        scope["generated"],
        a,
        b,
        c,
        choose([0.5 - 1j, np.complex64(2j)]),
        generator.permutation(size),
        3,
        exact=True,
        order=False,
    )
