"""What the functions of a program share, and the handing over of finished kernels to LLVM."""

from __future__ import annotations

from plait.ir import statement as ir
from plait.ir.aliasing import Aliases
from plait.runtime import DECLARATIONS, Pieces, Target

_PIECE_LINES = 250  # about 6 ms in LLVM, where a further module costs 1.5


class Module:
    def __init__(self, program: ir.Program, target: Target, pieces: Pieces | None = None) -> None:
        self.target, self.aliases, self.pieces = target, Aliases(program), pieces
        self.kernels: dict[str, str] = {}  # names by text, as the checks of several sparse inputs are alike
        self.declarations: dict[str, None] = {}
        self.functions: list[str] = []
        statements = list(ir.every_statement(program.body))
        self.handled = {buffer for statement in statements for buffer in statement.handled()}

    def text(self) -> str:
        return "\n\n".join([DECLARATIONS + "\n".join(self.declarations), *self.functions]) + "\n"

    def add_kernel(self, text: str) -> str:
        """The name for a function, given its text from the parameters on."""
        if text in self.kernels:
            return self.kernels[text]
        name = self.kernels[text] = f"@kernel{len(self.kernels)}"
        self.functions.append(f"define i32 {name}{text}")
        if sum(each.count("\n") for each in self.functions) >= _PIECE_LINES:
            self.hand_over_kernels()
        return name

    def hand_over_kernels(self) -> None:
        if self.pieces is not None and self.functions:
            self.pieces.add(self.text())
            for name in [*self.kernels.values()][-len(self.functions) :]:
                self.declarations[f"declare i32 {name}(ptr, i64, ptr) nounwind"] = None
            self.functions = []
