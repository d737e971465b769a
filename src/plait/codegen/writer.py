"""The text of one LLVM function, with scopes that reuse equal instructions and hoist them out of loops."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple


class Operand(NamedTuple):
    """A value that is the same in every lane unless `is_vector`, and available from scope `depth` inwards."""

    text: str
    is_vector: bool = False
    depth: int = 0


class Scope:
    def __init__(self, preheader: list[str] | None = None) -> None:
        self.known: dict[Any, Any] = {}
        self.preheader = preheader  # of a loop: where what it does not change is computed


class Writer:
    def __init__(self, declarations: dict[str, None]) -> None:
        self.declarations = declarations
        self.allocations: list[str] = []
        self.chunks: list[list[str]] = [[]]
        self.scopes = [Scope()]
        self.depth = 0  # of the innermost scope
        self._loops: list[int] = []  # the depths of the scopes that are loops
        self.floor = 0  # the depth of the operands of the pure instructions being written
        self._numbers = itertools.count()

    def declare(self, line: str) -> None:
        self.declarations[line] = None

    def line(self, text: str) -> None:
        self.chunks[-1].append(text)

    def name(self, prefix: str = "%v") -> str:
        return f"{prefix}{next(self._numbers)}"

    def here(self, text: str) -> str:
        """An instruction that must run just where it stands."""
        name = f"%v{next(self._numbers)}"
        self.chunks[-1].append(f"{name} = {text}")
        return name

    def allocate(self, kind: str, align: int = 8) -> str:
        name = self.name()
        self.allocations.append(f"{name} = alloca {kind}, align {align}")
        return name

    def home(self, floor: int) -> int:
        """The outermost scope for something whose operands are at that depth: just outside the next loop."""
        for depth in self._loops:
            if depth > floor:
                return depth - 1
        return self.depth

    def find(self, key: Any) -> Any:
        for scope in reversed(self.scopes):
            if key in scope.known:
                return scope.known[key]
        return None

    def pure(self, text: str, *operands: Operand, is_vector: bool | None = None) -> Operand:
        """An instruction that cannot trap and depends only on these operands."""
        floor, has_vector = 0, False
        for operand in operands:
            has_vector |= operand.is_vector
            if operand.depth > floor:
                floor = operand.depth
        self.floor = floor
        return Operand(self.value(text), has_vector if is_vector is None else is_vector, self.home(floor))

    def value(self, text: str) -> str:
        name: str | None = self.find(text)
        if name is None:
            name, home = self.name(), self.home(self.floor)
            preheader = self.scopes[home + 1].preheader if home < self.depth else None
            (self.chunks[-1] if preheader is None else preheader).append(f"{name} = {text}")
            self.scopes[home].known[text] = name
        return name

    def label(self) -> str:
        return self.name("b")

    def start(self, label: str) -> None:
        self.line(f"{label}:")

    def jump(self, label: str) -> None:
        """Ends the block. Whatever is written next is unreachable until a label starts."""
        self.line(f"br label %{label}")
        self.start(self.label())

    def fall_into(self, label: str) -> None:
        self.line(f"br label %{label}")
        self.start(label)

    def jump_if(self, condition: str, label: str, *, rare: bool = False) -> None:
        onwards = self.label()
        self.line(f"br i1 {condition}, label %{label}, label %{onwards}{_RARE * rare}")
        self.start(onwards)

    @contextmanager
    def scope(self) -> Iterator[None]:
        self._open(Scope())
        yield
        self._close()

    def _open(self, scope: Scope) -> None:
        self.scopes.append(scope)
        self.depth += 1
        if scope.preheader is not None:
            self._loops.append(self.depth)

    def _close(self) -> None:
        self.depth -= 1
        if self.scopes.pop().preheader is not None:
            self._loops.pop()

    @contextmanager
    def when(self, condition: str, *, rare: bool = False) -> Iterator[str]:
        """Runs what is written inside if the condition holds. Yields the label of what follows."""
        then, end = self.label(), self.label()
        self.line(f"br i1 {condition}, label %{then}, label %{end}{_RARE * rare}")
        self.start(then)
        self._open(Scope())
        yield end
        self._close()
        self.fall_into(end)

    @contextmanager
    def loop(self) -> Iterator[str]:
        """Repeats what is written inside. Yields the label to leave by."""
        preheader: list[str] = []
        self.chunks += [preheader, []]
        head, end = self.label(), self.label()
        self.fall_into(head)
        self._open(Scope(preheader=preheader))
        yield end
        self._close()
        self.line(f"br label %{head}")
        self.start(end)

    @contextmanager
    def count(self, counter: str, stop: str, step: int = 1) -> Iterator[Operand]:
        """Advances the i64 at `counter` while it is below `stop`, and leaves it at the first value that is not."""
        first = self.here(f"load i64, ptr {counter}")
        with self.when(self.here(f"icmp slt i64 {first}, {stop}")), self.loop() as end:
            current = self.here(f"load i64, ptr {counter}")
            yield Operand(current, False, self.depth)
            following = self.here(f"add nsw i64 {current}, {step}")
            self.line(f"store i64 {following}, ptr {counter}")
            self.jump_if(self.here(f"icmp sge i64 {following}, {stop}"), end)

    def counter(self, start: str) -> str:
        cell = self.allocate("i64")
        self.line(f"store i64 {start}, ptr {cell}")
        return cell

    def text(self, header: str) -> str:
        indented = "\n  ".join([f"{header} {{", *self.allocations, *itertools.chain(*self.chunks)])
        return _BEFORE_LABEL.sub("\n", indented) + "\n}"


_BEFORE_LABEL = re.compile(r"\n  (?=\w+:)")
_RARE = ', !prof !{!"branch_weights", i32 1, i32 2000}'
