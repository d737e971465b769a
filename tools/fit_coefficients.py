"""Fits the polynomials and rational functions of `plait.elementary`, and rewrites its `coefficients.py`.

Run it from the repository's root, as `python tools/fit_coefficients.py`. Each fit is a minimax one, by Remez exchange
on a grid. Coefficients are then rounded one at a time, and those still free make up for each rounding.
"""

from __future__ import annotations

import functools
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import mpmath as mp

OUTPUT = Path(__file__).parent.parent / "src/plait/elementary/coefficients.py"
PRECISIONS = {32: 24, 64: 53}
GRID_POINTS = 500

Function = Callable[[mp.mpf], mp.mpf]


class Shape(NamedTuple):
    """An interval, the number of coefficients, and how many more a denominator has besides its constant 1."""

    low: float
    high: float
    top: int
    bottom: int = 0


class Fit(NamedTuple):
    """`weight` turns an error in `target` into the relative error of the function that it serves."""

    name: str
    formula: str
    target: Function
    weight: Function
    shapes: dict[int, Shape]


def of_root(function: Function) -> Function:
    return lambda z: function(mp.sqrt(z))


def odd_series(name: str, formula: str, function: Function, shapes: dict[int, Shape]) -> Fit:
    """function(r) = r + r**3 * P(r**2)"""
    target, weight = of_root(lambda r: (function(r) - r) / r**3), of_root(lambda r: r**3 / function(r))
    return Fit(name, formula, target, weight, shapes)


def gaussian_tail(name: str, formula: str, scaled: Function, slope: float, shapes: dict[int, Shape]) -> Fit:
    """scaled(a) = 1 / (1 + a * (slope + P(a) / Q(a)))"""
    return Fit(name, formula, lambda a: (1 / scaled(a) - 1) / a - slope, lambda a: a * scaled(a), shapes)


def erfcx(a: mp.mpf) -> mp.mpf:
    return mp.erfc(a) * mp.exp(a * a)


@functools.cache
def digamma_root() -> mp.mpf:
    return mp.findroot(mp.digamma, 1.5)


def logarithm(name: str, weight: Function, counts: tuple[int, int]) -> Fit:
    shapes = {width: Shape(0, 0.02944, count) for width, count in zip(PRECISIONS, counts)}
    target = of_root(lambda s: 2 * (mp.atanh(s) - s) / s**3)
    return Fit(name, "log((1 + s) / (1 - s)) = 2 s + s**3 P(s**2)", target, weight, shapes)


def corrected_line(
    name: str, formula: str, curve: Function, height: float, slope: float, shapes: dict[int, Shape]
) -> Fit:
    """curve(t) = height + slope * t + P(t) / Q(t)"""
    return Fit(name, formula, lambda t: curve(t) - height - slope * t, lambda t: 1 / curve(t), shapes)


def asymptotic(name: str, formula: str, target: Function, weight: Function, counts: tuple[int, int]) -> Fit:
    """A series in 1 / x**2, from x = 8 on."""
    shapes = {width: Shape(0, 1 / 64, count) for width, count in zip(PRECISIONS, counts)}
    return Fit(name, formula, of_root(lambda r: target(1 / r)), of_root(lambda r: weight(1 / r)), shapes)


FITS = [
    Fit(
        "EXP",
        "exp(r) = 1 + r P(r)",
        lambda r: mp.expm1(r) / r,
        lambda r: abs(r) / mp.exp(r),
        {32: Shape(-0.3466, 0.3466, 5), 64: Shape(-0.3466, 0.3466, 10)},
    ),
    Fit(
        "EXP_RATIO",
        "expm1(r) = 2 r / (2 - r + r**2 P(r**2))",
        of_root(lambda r: (r * mp.coth(r / 2) - 2) / r**2),
        lambda z: z / 2,
        {32: Shape(0, 0.1202, 2), 64: Shape(0, 0.1202, 5)},
    ),
    logarithm("LOG", lambda z: z / 2, (2, 6)),
    logarithm("LOG_PRECISE", lambda z: z / 2, (3, 7)),
    # A power magnifies the logarithm's error by up to about 2**7, while that of the series stays relative.
    logarithm("LOG_FOR_POWER", lambda z: z**1.5, (4, 8)),
    # It leans up by half a rounding error at pi / 2, so that the result reaches 1 there however it rounds.
    odd_series(
        "SIN",
        "sin(r) = r + r**3 P(r**2)",
        lambda r: mp.sin(r) + 2**-56 * r**3,
        {32: Shape(0, 2.49, 4), 64: Shape(0, 2.4675, 8)},
    ),
    odd_series(
        "TAN",
        "tan(r) = r + r**3 P(r**2) / Q(r**2)",
        mp.tan,
        {32: Shape(0, 0.63, 2, 1), 64: Shape(0, 0.6169, 3, 3)},
    ),
    odd_series("ARCSIN", "arcsin(r) = r + r**3 P(r**2)", mp.asin, {32: Shape(0, 0.25, 5), 64: Shape(0, 0.25, 12)}),
    odd_series(
        "ARCTAN",
        "arctan(r) = r + r**3 P(r**2) / Q(r**2)",
        mp.atan,
        {32: Shape(0, 1, 3, 3), 64: Shape(0, 1, 6, 6)},
    ),
    Fit(
        "CUBE_ROOT",
        "cbrt(v) is roughly P(v)",
        mp.cbrt,
        lambda v: 1 / mp.cbrt(v),
        {32: Shape(0.35, 2.83, 6), 64: Shape(0.35, 2.83, 5)},
    ),
    Fit(
        "ERF",
        "erf(a) = -expm1(-a - a P(a) / Q(a))",
        lambda a: -mp.log(mp.erfc(a)) / a - 1,
        lambda a: a * mp.erfc(a) / mp.erf(a),
        {32: Shape(0, 3.95, 8), 64: Shape(0, 5.95, 9, 7)},
    ),
    gaussian_tail(
        "ERFC",
        "erfc(a) = exp(-a**2) / (1 + a (1.5 + P(a) / Q(a)))",
        erfcx,
        1.5,
        {32: Shape(0, 10.1, 5, 4), 64: Shape(0, 27.3, 10, 10)},
    ),
    gaussian_tail(
        "NDTR",
        "2 ndtr(-a) = exp(-a**2 / 2) / (1 + a (1 + P(a) / Q(a)))",
        lambda a: erfcx(a / mp.sqrt(2)),
        1,
        {32: Shape(0, 14.2, 5, 4), 64: Shape(0, 38.6, 10, 10)},
    ),
    corrected_line(
        "GAMMALN",
        "gammaln(x) = (x - 1) (x - 2) / (1.25 + t / 2 + P(t) / Q(t)), t = x - 1/2",
        lambda t: (t - 0.5) * (t - 1.5) / mp.loggamma(t + 0.5),
        1.25,
        0.5,
        {32: Shape(0, 7.5, 6, 5), 64: Shape(0, 7.5, 12, 11)},
    ),
    asymptotic(
        "STIRLING",
        "gammaln(x) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(1 / x**2) / x",
        lambda x: x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2),
        lambda x: 1 / (x * mp.loggamma(x)),
        (2, 6),
    ),
    corrected_line(
        "DIGAMMA",
        "psi(1 + t) = (1 + t - root) / (7/8 + 5/16 t + P(t) / Q(t))",
        lambda t: (1 + t - digamma_root()) / mp.digamma(1 + t),
        0.875,
        0.3125,
        {32: Shape(0, 7, 5, 4), 64: Shape(0, 7, 9, 8)},
    ),
    asymptotic(
        "DIGAMMA_SERIES",
        "psi(x) = log(x) - 1 / (2 x) - P(1 / x**2) / x**2",
        lambda x: x * x * (mp.log(x) - 1 / (2 * x) - mp.digamma(x)),
        lambda x: 1 / (x * x * mp.digamma(x)),
        (2, 6),
    ),
]


class Problem:
    """One fit at one width. A solution lists the numerator's coefficients and then the denominator's."""

    def __init__(self, fit: Fit, shape: Shape) -> None:
        self.shape = shape
        spread = [mp.sin(mp.pi * (i + 0.5) / GRID_POINTS / 2) ** 2 for i in range(GRID_POINTS)]
        # Over a long interval, the error oscillates evenly in a / (a + 4) rather than in a.
        stretch = (shape.high - shape.low) / 4
        self.grid = [shape.low + (shape.high - shape.low) * t / (1 + stretch * (1 - t)) for t in spread]
        self.targets = [fit.target(x) for x in self.grid]
        self.weights = [fit.weight(x) for x in self.grid]

    def denominator(self, solution: list[mp.mpf], i: int) -> mp.mpf:
        return mp.polyval([*solution[: self.shape.top - 1 : -1], 1], self.grid[i])

    def error(self, solution: list[mp.mpf], i: int) -> mp.mpf:
        numerator = mp.polyval(solution[self.shape.top - 1 :: -1], self.grid[i])
        return self.weights[i] * (numerator / self.denominator(solution, i) - self.targets[i])

    def gradient(self, solution: list[mp.mpf], i: int) -> list[mp.mpf]:
        """Of the error, with respect to each coefficient, near an exact fit."""
        x, scale = self.grid[i], self.weights[i] / self.denominator(solution, i)
        top = [scale * x**power for power in range(self.shape.top)]
        return top + [-scale * self.targets[i] * x ** (power + 1) for power in range(self.shape.bottom)]

    def levelled(self, solution: list[mp.mpf], nodes: list[int]) -> list[mp.mpf]:
        """The solution whose errors at the nodes are equal in size and alternate in sign."""
        for _ in range(4 if self.shape.bottom else 1):
            rows = [[*self.gradient(solution, i), (-1) ** place] for place, i in enumerate(nodes)]
            sides = [self.weights[i] * self.targets[i] / self.denominator(solution, i) for i in nodes]
            solution = list(mp.lu_solve(rows, sides))[:-1]
        return solution

    def peaks(self, solution: list[mp.mpf], count: int) -> list[int]:
        """Where the error is largest in each run of one sign."""
        errors = [self.error(solution, i) for i in range(GRID_POINTS)]
        found = [0]
        for i, error in enumerate(errors):
            if error * errors[found[-1]] < 0:
                found.append(i)
            elif abs(error) > abs(errors[found[-1]]):
                found[-1] = i
        while len(found) > count:
            found.pop(0 if abs(errors[found[0]]) < abs(errors[found[-1]]) else -1)
        return found

    def solve(self, precision: int) -> list[mp.mpf]:
        count = self.shape.top + self.shape.bottom
        nodes = [GRID_POINTS * (place + 1) // (count + 2) for place in range(count + 1)]
        solution = [mp.mpf(0)] * count
        for _ in range(20):
            solution = self.levelled(solution, nodes)
            previous, nodes = nodes, self.peaks(solution, count + 1)
            if nodes == previous:
                break
        gradients = [self.gradient(solution, i) for i in nodes]
        for index in range(count):
            with mp.workprec(precision):
                rounded = +solution[index]
            shift, solution[index] = rounded - solution[index], rounded
            if index + 1 < count:
                free = mp.matrix([row[index + 1 :] for row in gradients])
                moves = mp.lu_solve(free, [-shift * row[index] for row in gradients])
                solution[index + 1 :] = [value + move for value, move in zip(solution[index + 1 :], moves)]
        return solution


def source_of(fit: Fit) -> str:
    """The tables of one fit, under a comment that gives the formula and the errors."""
    numerators, denominators, errors = {}, {}, []
    for width, shape in fit.shapes.items():
        problem = Problem(fit, shape)
        solution = problem.solve(PRECISIONS[width])
        numerators[width] = tuple(map(float, solution[: shape.top]))
        denominators[width] = (1.0, *map(float, solution[shape.top :]))
        worst = max(abs(problem.error(solution, i)) for i in range(GRID_POINTS))
        errors.append(f"2**{float(mp.log(worst, 2)):.1f}")
    heading = f"# {fit.formula}, to {' and '.join(errors)}"
    print(fit.name, heading)
    text = f"{heading}\n{fit.name}: Table = {numerators}\n"
    if any(shape.bottom for shape in fit.shapes.values()):
        text += f"{fit.name}_DENOMINATOR: Table = {denominators}\n"
    return text


def main() -> None:
    mp.mp.dps = 100
    header = '"""Minimax coefficients, each with its relative error. Written by tools/fit_coefficients.py."""\n\n'
    OUTPUT.write_text(header + "\n".join(["from plait.elementary.floats import Table\n", *map(source_of, FITS)]))
    subprocess.run([sys.executable, "-m", "ruff", "format", "--quiet", OUTPUT], check=True)


if __name__ == "__main__":
    main()
