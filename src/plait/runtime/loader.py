"""Maps object code into this process and links it against the process's symbols."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from plait.runtime.machine import LLVM_LOCK, host_target, llvm, new_machine


class LoadedCode:
    """Executable code, which is unmapped when this object dies."""

    def __init__(self, object_code: bytes) -> None:
        with LLVM_LOCK:
            # llvmlite's own memory manager keeps all sections together, as the small code model requires.
            machine = new_machine(host_target())
            self._engine = llvm().create_mcjit_compiler(llvm().parse_assembly(""), machine, use_lmm=True)
            # LLVM would link a missing symbol as null, to crash when called.
            if missing := [name for name in _undefined_symbols(object_code) if not llvm().address_of_symbol(name)]:
                raise LookupError(f"compiled code needs symbols that this process lacks: {', '.join(missing)}")
            self._engine.add_object_file(llvm().ObjectFileRef.from_data(object_code))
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


def _undefined_symbols(object_code: bytes) -> Iterator[str]:
    """The names that a 64-bit ELF object imports. Other formats go unchecked."""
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
            if name and not section:
                yield object_code[names + name : object_code.index(0, names + name)].decode()
