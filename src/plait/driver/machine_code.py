"""Gets a program's object code. The passes and the code generator are imported only if the disk cache lacks it."""

from __future__ import annotations

from contextlib import closing

import numpy as np

from plait import runtime
from plait.driver.loading import collector_paused
from plait.ir.printer import format_program
from plait.ir.statement import Program
from plait.runtime.support import core


def machine_code(program: Program) -> tuple[bytes, bool]:
    """The code, with the symbols of NumPy's that it calls defined, and whether it came from disk."""
    code, from_disk = runtime.cached_object(format_program(program), lambda: _compiled(program))
    for letter in "fd":
        if f"matmul_{letter * 2}_{letter}".encode() in code:
            runtime.ufunc_symbol(np.matmul, f"{letter * 2}->{letter}")
    return code, from_disk


@collector_paused()
def _compiled(program: Program) -> bytes:
    from plait.codegen.plan import generate_pieces
    from plait.driver.pipeline import stages

    target = runtime.host_target()
    *_, (_, scheduled) = stages(program, target)
    with closing(runtime.Pieces()) as pieces:
        generate_pieces(scheduled, target, pieces)
        return pieces.result(meanwhile=core)
