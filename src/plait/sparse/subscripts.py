"""The subscripts of `plait.einsum`: letters, or in brackets affine expressions of them such as (2*i+k-1)."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from plait.graph.builder import Graph
from plait.graph.errors import Invalid
from plait.ir import index
from plait.ir.buffer import Shape
from plait.ir.expression import FALSE, ZERO, Expr, constant
from plait.sparse.entries import Entries, solve

_SUBSCRIPT = re.compile(r"[A-Za-z]|\(([^()]*)\)")
_TERM = re.compile(r"([+-])(?:(?:([0-9]{1,12})\*?)?([A-Za-z])|([0-9]{1,12}))")


class Subscript(NamedTuple):
    scales: dict[str, int]
    offset: int

    @property
    def letter(self) -> str | None:
        return next(iter(self.scales)) if not self.offset and list(self.scales.values()) == [1] else None

    def at(self, places: Mapping[str, Expr]) -> Expr:
        """Its value, less the terms of letters that have no place."""
        return sum(
            (places[each] * scale for each, scale in self.scales.items() if each in places), constant(self.offset)
        )


def _wrong(message: str) -> Invalid:
    return Invalid(ValueError(f"einsum: {message}"))


def _subscript(text: str) -> Subscript:
    signed = text if text.startswith(("+", "-")) else f"+{text}"
    if _TERM.sub("", signed):
        raise _wrong(f"({text}) is not a sum of whole multiples of letters and of a whole number")
    scales, offset = dict[str, int](), 0
    for sign, scale, letter, number in _TERM.findall(signed):
        if letter:
            scales[letter] = scales.get(letter, 0) + int(sign + (scale or "1"))
        else:
            offset += int(sign + number)
    return Subscript({letter: scale for letter, scale in scales.items() if scale}, offset)


def parse(text: str, ranks: Sequence[int]) -> tuple[list[list[Subscript]], str]:
    """The subscripts of each operand, and the letters of the result."""
    inputs, arrow, result = text.replace(" ", "").partition("->")
    if unknown := _SUBSCRIPT.sub("", inputs).replace(",", ""):
        raise _wrong(f"subscripts are letters, or affine expressions in brackets; {unknown!r} is neither")
    operands = [[_subscript(each[0].strip("()")) for each in _SUBSCRIPT.finditer(part)] for part in inputs.split(",")]
    if [*map(len, operands)] != list(ranks):
        raise _wrong(f"the subscripts are for operands with {[*map(len, operands)]} axes, but these have {list(ranks)}")
    letters = [letter for operand in operands for subscript in operand for letter in subscript.scales]
    result = result if arrow else "".join(sorted(letter for letter in letters if letters.count(letter) == 1))
    if len(set(result)) < len(result) or not set(result) <= set(letters):
        raise _wrong(f"the result {result!r} must be distinct letters that the operands have")
    return operands, result


def extents_of(graph: Graph, axes: Sequence[tuple[Subscript, Expr]], given: Mapping[str, Expr]) -> dict[str, Expr]:
    """A letter that is no axis by itself runs as far as its subscript stays in range, as in a valid convolution."""
    extents = dict(given)
    for subscript, size in axes:
        if (letter := subscript.letter) is not None:
            graph.check(
                index.equal(extents.setdefault(letter, size), size), ValueError(f"einsum: the sizes of {letter} differ")
            )

    def reach(subscript: Subscript, sign: int) -> Expr:
        return subscript.at(
            {k: extents[k] - 1 for k, scale in subscript.scales.items() if scale * sign > 0 and k in extents}
        )

    for subscript, size in [*axes] * len(axes):
        unknown = [letter for letter in subscript.scales if letter not in extents]
        if len(unknown) == 1 and (scale := subscript.scales[unknown[0]]) > 0:
            extents[unknown[0]] = index.maximum(index.divide(size - 1 - reach(subscript, 1), scale)[0] + 1, 0)
    for subscript, size in (pair for pair in axes if pair[0].letter is None):
        if missing := [letter for letter in subscript.scales if letter not in extents]:
            raise _wrong(f"the extent of {' and '.join(missing)} is unknown; pass shape=")
        unused = FALSE
        for letter in subscript.scales:
            unused |= index.equal(extents[letter], 0)
        inside = index.less_equal(ZERO, reach(subscript, -1)) & index.less(reach(subscript, 1), size)
        graph.check(inside | unused, ValueError("einsum: a subscript runs outside its axis"))
    return extents


def solved(
    graph: Graph, entries: Entries, subscripts: Sequence[Subscript], extents: Mapping[str, Expr], last: Sequence[str]
) -> tuple[Entries, dict[str, Expr]]:
    """The letters at each entry. Of those in one subscript all but one get loops; that one is from `last` if any is."""
    places: dict[str, Expr] = {}
    indices: Shape = entries.indices
    for subscript, at in sorted(zip(subscripts, indices), key=lambda pair: pair[0].letter is None):
        unknown = sorted((letter for letter in subscript.scales if letter not in places), key=last.__contains__)
        for letter in unknown[:-1]:
            entries, places[letter] = entries.spread(graph, extents[letter])
        if not unknown:
            entries = entries.where(index.equal(at, subscript.at(places)))
        elif subscript.letter is not None:
            places[subscript.letter] = at
        else:
            letter = unknown[-1]
            places[letter], inside = solve(
                at, subscript.at(places), constant(subscript.scales[letter]), extents[letter]
            )
            entries = entries.where(inside)
    return entries, places
