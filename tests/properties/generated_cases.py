"""A function as source text, with the arguments to call it on. A failing case prints as a script that fails."""

import itertools
import linecache
import re
from dataclasses import dataclass, replace

from oracle import check

import plait

HEADER = """\
import collections

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from oracle import assert_same, check, grid

import plait


def data(shape, dtype="float64", layout="C", seed=0, high=9):
    values = np.random.default_rng(seed).integers(0, max(high, 1), shape).astype(dtype)
    if layout == "strided":
        return np.repeat(values, 2, axis=-1)[..., ::2]
    if layout == "padded":
        return np.concatenate([values, values], axis=-1)[..., : values.shape[-1]]
    if layout == "rotated":
        return np.moveaxis(np.moveaxis(values, 0, -1).copy(), -1, 0)
    return np.flip(values.copy()) if layout == "reversed" else np.array(values, order=layout)

"""
_TWO_ERRORS = re.compile(r"<class '(Index|Value|ZeroDivision)Error'>, not <class '\w+Error'>")
_file_numbers = itertools.count()


def load(source):
    """The names that the source defines. Its functions have source that `inspect` can find."""
    name, text = f"<generated {next(_file_numbers)}>", HEADER + source
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    names = {"__name__": "generated"}
    exec(compile(text, name, "exec"), names)
    return names


@dataclass(frozen=True)
class Case:
    source: str  # defines `function`
    calls: tuple[str, ...]  # each is an expression for a tuple of arguments
    strict: bool = True
    order: bool = True
    threads: int = 1
    may_fall_back: bool = False  # whether it is no fault if `strict` refuses the program
    any_error: bool = False  # where several checks may fail at once, any of them may raise

    def __repr__(self):
        lines = [HEADER, self.source, "", f"plait.set_num_threads({self.threads})"]
        lines.append(f"compiled = plait.jit(function, strict={self.strict})")
        lines += [f"check(compiled, *{call}, exact=True, order={self.order})" for call in self.calls]
        return "\n".join(lines) + "\n"

    def check(self):
        """Returns the reason if `strict` refused the program, which has then been checked without it."""
        try:
            return self._check()
        except plait.CompileError as error:
            if error.__cause__ is not None or not self.may_fall_back:
                raise
            replace(self, strict=False)._check()
            return str(error).partition(": ")[2]

    def _check(self):
        names, threads_before = load(self.source), plait.get_num_threads()
        compiled = plait.jit(names["function"], strict=self.strict)
        plait.set_num_threads(self.threads)
        try:
            for call in self.calls:
                try:
                    check(compiled, *eval(call, names), exact=True, order=self.order)
                except AssertionError as error:
                    if not (self.any_error and _TWO_ERRORS.fullmatch(str(error))):
                        raise
        finally:
            plait.set_num_threads(threads_before)
