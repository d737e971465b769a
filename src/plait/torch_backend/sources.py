"""Writes a partition as a NumPy function. Names follow the order of first use, so equal layers give equal text."""

from __future__ import annotations

import itertools
import re
import typing
from dataclasses import dataclass

from torch.fx import Node

from plait.torch_backend.partitions import Division, Partition, is_view, layout_source
from plait.torch_backend.terms import listed, size
from plait.torch_backend.translation import NAME, tensor_arguments

_TEMPORARY = re.compile(r"\bt\d+\b")


@dataclass(frozen=True)
class Source:
    """`kernel(*sizes, *inputs, *outputs)` fills the outputs, and `layouts(*sizes)` gives their shapes and strides."""

    kernel: str
    layouts: str
    symbols: list[str]
    inputs: list[Node]
    outputs: list[Node]
    operations: set[Node]  # the partition, and the views that it reads through
    overwritten: int | None  # the input that becomes the only output, which the kernel then does not take


def write_source(division: Division, partition: Partition, outputs: list[Node]) -> Source:
    inputs: dict[Node, str] = {}
    assignments: dict[str, str] = {}
    results: dict[Node, tuple[str, ...]] = {}
    numbers = itertools.count()

    def names_of(node: Node) -> tuple[str, ...]:
        if node not in partition and not (node in division.translations and is_view(node)):
            return (inputs.setdefault(node, f"x{len(inputs)}"),)
        if node in results:
            return results[node]
        translation = division.translations[node]
        if translation is None:
            results[node] = (names_of(node.all_input_nodes[0])[typing.cast(int, node.args[1])],)
            return results[node]
        read = division.reads(node)
        names = {name: names_of(each)[0] for name, each in tensor_arguments(node).items() if each in read}
        for name, text in translation.assignments.items():
            names[name] = f"t{next(numbers)}"
            assignments[names[name]] = NAME.sub(lambda match: names.get(match[1], match[0]), text)
        results[node] = tuple(names.get(name, "") for name in translation.results)
        return results[node]

    for node in partition:
        names_of(node)
    spent = None if outputs[1:] else division.spent_input(partition, outputs[0])
    targets = [] if spent else [f"out{number}" for number in range(len(outputs))]
    stores = [f"{target}[...] = {names_of(node)[0]}" for target, node in zip(targets, outputs)]
    if spent:
        stores = [f"{inputs[spent]}[...] = {names_of(outputs[0])[0]}.reshape({inputs[spent]}.shape)"]
    arrays = dict(zip([*inputs.values(), *targets], [*inputs, *outputs]))
    shapes = [f"shaped({name}, {listed(map(size, node.meta['val'].shape))})" for name, node in arrays.items()]
    body = [*shapes, *_used(assignments, stores), *stores]
    layouts = listed(listed(map(listed, layout_source(node.meta["val"]))) for node in outputs)

    symbols = list(dict.fromkeys(NAME.findall(" ".join([*body, layouts]))))
    sizes = [f"n{number}" for number in range(len(symbols))]
    header = [f"def kernel({', '.join([*sizes, *arrays])}):", f"sizes({', '.join(sizes)})"]
    kernel, layouts = (
        NAME.sub(lambda match: sizes[symbols.index(match[1])], text)
        for text in ("\n    ".join(header + body) + "\n", f"lambda {', '.join(sizes)}: {layouts}")
    )
    return Source(
        kernel, layouts, symbols, list(inputs), outputs, set(results), list(inputs).index(spent) if spent else None
    )


def _used(assignments: dict[str, str], stores: list[str]) -> list[str]:
    """Drops, for example, the pieces of a split that other kernels read."""
    needed, lines = set(_TEMPORARY.findall(" ".join(stores))), []
    for name, text in reversed(assignments.items()):
        if name in needed:
            needed.update(_TEMPORARY.findall(text))
            lines.append(f"{name} = {text}")
    return lines[::-1]
