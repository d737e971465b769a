"""Writes the function through which a kernel hands its lanes to the inner loop of a ufunc, all in one call."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from plait.codegen.llvm_types import llvm_type
from plait.ir.expression import part_dtype
from plait.runtime.loops import elementwise_symbol


def _picks(numbers: Iterable[int]) -> str:
    listed = [f"i32 {number}" for number in numbers]
    return f"<{len(listed)} x i32> <{', '.join(listed)}>"


def wrapper_for(loop: str, lanes: int, declare: Callable[[str], None]) -> tuple[str, str]:
    """The result type and the name of a function from the real operands of a loop, such as `numpy.exp:D->D`, to a
    structure of its real results.
    """
    symbol = elementwise_symbol(loop)
    inputs, outputs = ([*map(np.dtype, codes)] for codes in loop.partition(":")[2].split("->"))
    count = len(inputs) + len(outputs)
    before = [f"%operands = alloca [{count} x ptr]", f"%steps = alloca [{count} x i64]", "%count = alloca i64"]
    before.append(f"store i64 {lanes}, ptr %count")
    parameters: list[str] = []
    results: list[str] = []
    after: list[str] = []
    for number, dtype in enumerate(inputs + outputs):
        part, width, name = part_dtype(dtype), 1 + (dtype.kind == "c"), f"%operand{number}"
        own, vector, whole = llvm_type(part, lanes), *(f"<{n * lanes} x {llvm_type(part)}>" for n in (1, width))
        before += [
            f"{name} = alloca {whole}",
            f"{name}.place = getelementptr ptr, ptr %operands, i64 {number}",
            f"store ptr {name}, ptr {name}.place",
            f"{name}.step = getelementptr i64, ptr %steps, i64 {number}",
            f"store i64 {dtype.itemsize}, ptr {name}.step",
        ]
        if number < len(inputs):
            parameters += [f"{own} {name}.part{k}" for k in range(width)]
            before += [f"{name}.vector{k} = bitcast {own} {name}.part{k} to {vector}" for k in range(width)]
            zipped = _picks(k * lanes + lane for lane in range(lanes) for k in range(width))
            before += [
                f"{name}.whole = shufflevector {vector} {name}.vector0, {vector} {name}.vector{width - 1}, {zipped}",
                f"store {whole} {name}.whole, ptr {name}",
            ]
            continue
        after.append(f"{name}.whole = load {whole}, ptr {name}")
        for k in range(width):
            picked = _picks(range(k, width * lanes, width))
            after.append(f"{name}.vector{k} = shufflevector {whole} {name}.whole, {whole} poison, {picked}")
            after.append(f"{name}.part{k} = bitcast {vector} {name}.vector{k} to {own}")
            results.append(f"{own} {name}.part{k}")
    structure, packed = f"{{{', '.join(result.rpartition(' ')[0] for result in results)}}}", "poison"
    for number, result in enumerate(results):
        after.append(f"%packed{number} = insertvalue {structure} {packed}, {result}, {number}")
        packed = f"%packed{number}"
    call = [
        f"%data = load ptr, ptr @{symbol}.data",
        f"call void @{symbol}(ptr %operands, ptr %count, ptr %steps, ptr %data)",
    ]
    body = "\n  ".join([*before, *call, *after, f"ret {structure} {packed}"])
    declare(f"declare void @{symbol}(ptr, ptr, ptr, ptr) nounwind")
    declare(f"@{symbol}.data = external global ptr")
    wrapper = f"@lanes{lanes}_{symbol.removeprefix('plait_')}"
    declare(f"define internal {structure} {wrapper}({', '.join(parameters)}) noinline nounwind {{\n  {body}\n}}")
    return structure, wrapper
