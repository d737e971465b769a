"""Maps object code into this process and links it against the process's symbols."""

from __future__ import annotations

import marshal
import struct
from collections.abc import Iterator

from plait.runtime.machine import LLVM_LOCK, host_target, llvm, new_machine

_JOINED = b"plait pieces"


def joined(pieces: list[bytes]) -> bytes:
    """Several objects as one, for `LoadedCode`. They may refer to each other."""
    return _JOINED + marshal.dumps(pieces)


class LoadedCode:
    """Executable code, which is unmapped when this object dies."""

    def __init__(self, object_code: bytes) -> None:
        with LLVM_LOCK:
            # llvmlite's own memory manager keeps all sections together, as the small code model requires.
            machine, empty = new_machine(host_target()), llvm().parse_assembly("")
            self._engine = llvm().create_mcjit_compiler(empty, machine, use_lmm=True)
            self._engine.remove_module(empty)  # an engine cannot start without one, and would take 1 ms to compile it
            pieces = marshal.loads(object_code[len(_JOINED) :]) if object_code.startswith(_JOINED) else [object_code]
            symbols = [symbol for piece in pieces for symbol in _symbols(piece)]
            wanted = {name for name, _ in symbols} - {name for name, is_defined in symbols if is_defined}
            # LLVM would link a missing symbol as null, to crash when called.
            if missing := sorted(name for name in wanted if not llvm().address_of_symbol(name)):
                raise LookupError(f"compiled code needs symbols that this process lacks: {', '.join(missing)}")
            for piece in pieces:
                self._engine.add_object_file(llvm().ObjectFileRef.from_data(piece))
            self._engine.finalize_object()

    def address(self, name: str) -> int:
        """Where the function or global variable `name` lies."""
        with LLVM_LOCK:
            address: int = self._engine.get_global_value_address(name)
        if not address:
            raise LookupError(f"compiled code does not define {name}")
        return address


def define_symbol(name: str, address: int) -> None:
    """Lets code that is loaded from now on refer to `address` as `name`."""
    with LLVM_LOCK:
        llvm().add_symbol(name, address)


def _symbols(object_code: bytes) -> Iterator[tuple[str, bool]]:
    """The names in a 64-bit ELF object, and whether it defines each. Other formats go unchecked."""
    if not object_code.startswith(b"\x7fELF\x02\x01"):
        return
    first_section, section_count = struct.unpack_from("<Q12xH", object_code, 40)
    sections = [struct.unpack_from("<4xI16xQQI", object_code, first_section + 64 * n) for n in range(section_count)]
    symbol_table = 2
    for kind, start, size, link in sections:
        if kind != symbol_table:
            continue
        names = sections[link][1]
        for name, section in struct.iter_unpack("<I2xH16x", object_code[start : start + size]):
            if name:
                yield object_code[names + name : object_code.index(0, names + name)].decode(), bool(section)
