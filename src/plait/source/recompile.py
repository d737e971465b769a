"""Compile a definition in the surroundings of a live code object, and tell whether the two agree."""

import __future__

import ast
import dis
import inspect
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType

from plait.source.trees import at_line, function_definition, positional_parameters, replaced, without_location

_EMPTY_CLASS: ast.ClassDef = without_location("class Class: pass")
_FLAGS_OF_MEANING = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE
_NAME_LOADS = ("LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME", "LOAD_CLASSDEREF", "LOAD_FROM_", "STORE_FAST_")


def compile_like(
    node: ast.FunctionDef | ast.Lambda,
    code: CodeType,
    *,
    class_name: str | None = None,
    imported: Iterable[str] = (),
    extra_free_names: Sequence[str] = (),
) -> CodeType:
    """The code of `node`, with the file, names and free variables of `code`.

    `node` must have no defaults, decorators or annotations, which belong to the enclosing scope.
    """
    # Names that nobody can spell keep the scaffolding from capturing any of the function's globals.
    statement: ast.stmt = ast.Expr(node) if isinstance(node, ast.Lambda) else replaced(node, name="<function>")
    depth = 2
    if class_name is not None:
        declaration = [] if class_name in code.co_freevars else [ast.Global([class_name])]
        body: list[ast.stmt] = [*declaration, replaced(_EMPTY_CLASS, name=class_name, body=[statement])]
        depth += 1
    else:
        body = [statement]
    scope = function_definition("<scope>", positional_parameters([*code.co_freevars, *extra_free_names]), body)
    module = ast.Module([*(ast.Import([ast.alias(name)]) for name in imported), scope], [])
    flags = code.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):  # the user saw them when the file was first compiled
        result: CodeType = compile(at_line(module, node.lineno), code.co_filename, "exec", flags, dont_inherit=True)
    for _ in range(depth):
        (result,) = nested_code(result)
    result = _requalified(result, result.co_qualname, code.co_qualname)
    return result.replace(co_name=code.co_name)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    return (constant for constant in code.co_consts if isinstance(constant, CodeType))


def _requalified(code: CodeType, old: str, new: str) -> CodeType:
    """Replace the prefix of every qualified name, including the constant that a class body stores."""
    if not code.co_qualname.startswith(old):
        return code
    name = new + code.co_qualname.removeprefix(old)
    constants = list(code.co_consts)
    for index, constant in enumerate(constants):
        if isinstance(constant, CodeType):
            constants[index] = _requalified(constant, old, new)
        elif isinstance(constant, str) and constant == code.co_qualname:
            constants[index] = name
    return code.replace(co_qualname=name, co_consts=tuple(constants))


def imported_names(code: CodeType) -> set[str]:
    """Names that the compiler may have known as imports, for which it compiles `name.method()` differently."""
    receivers: dict[bool, set[str]] = {False: set(), True: set()}
    operations = set()
    pending = [code]
    while pending:
        code = pending.pop()
        pending.extend(nested_code(code))
        name = None
        for instruction in dis.get_instructions(code):
            operations.add(instruction.opname)
            if instruction.opname == "EXTENDED_ARG" and not instruction.is_jump_target:
                continue
            if name is not None and instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                flagged = sys.version_info >= (3, 12) and bool((instruction.arg or 0) & 1)
                if not instruction.is_jump_target:
                    receivers[flagged or instruction.opname == "LOAD_METHOD"].add(name)
            name = instruction.argval if instruction.opname.startswith(_NAME_LOADS) else None
            if isinstance(name, tuple):
                name = name[-1]
    # Any mention of `super` at the top of a module turns off the instruction for `super().name`.
    plain_super = set() if "LOAD_SUPER_ATTR" in operations else {"super"}
    return (receivers[False] | plain_super) - receivers[True]


def fingerprint(value: object) -> object:
    """Equal for constants or code that behave alike. Plain equality confuses 1 with 1.0 and 0.0 with -0.0."""
    if isinstance(value, CodeType):
        names = value.co_names, value.co_varnames, value.co_cellvars, value.co_freevars
        return value.co_code, value.co_exceptiontable, names, signature(value), fingerprint(value.co_consts)
    if isinstance(value, tuple | frozenset):
        return type(value)(map(fingerprint, value))
    return type(value), repr(value) if isinstance(value, float | complex) else value


def signature(code: CodeType) -> tuple[int, ...]:
    return code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags & _FLAGS_OF_MEANING
