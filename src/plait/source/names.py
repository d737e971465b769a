"""Python's scoping rules: which names a piece of syntax reads, binds and hands to nested scopes."""

import ast
from collections.abc import Iterable

from plait.source.trees import parameters_of

FRAME_READERS = frozenset({"locals", "vars", "dir", "eval", "exec"})


class Usage:
    """What some nodes do with names, as seen from the scope that they stand in."""

    def __init__(self, nodes: Iterable[ast.AST | None] = ()) -> None:
        self.reads: set[str] = set()
        self.writes: set[str] = set()
        """Bound or deleted, on some path."""
        self.deletes: set[str] = set()
        self.captures: set[str] = set()
        """Free in a nested scope that may run later."""
        self.globals: set[str] = set()
        self.nonlocals: set[str] = set()
        self.frame_readers: set[str] = set()
        """Names of builtins that look at the whole frame, unless they are shadowed."""
        pending = list(nodes)
        while pending:
            if (node := pending.pop()) is not None:
                pending.extend(self._visit(node))

    def _visit(self, node: ast.AST) -> Iterable[ast.AST | None]:
        """Record the node, and return those of its parts that run in the same scope."""
        match node:
            case ast.Name():
                self._name(node)
                return ()
            case ast.Constant():
                return ()
            case ast.BinOp():
                return node.left, node.right
            case ast.Attribute():
                return (node.value,)
            case ast.Call(func=ast.Name(id="vars" | "dir" as name), args=[first]) if type(first) is not ast.Starred:
                self.reads.add(name)
                return (first,)
            case ast.AugAssign(target=ast.Name(id=name)):
                self.reads.add(name)
            case ast.AnnAssign():
                return node.target, node.value  # a function never evaluates the annotations of its variables
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
                return self._function(node)
            case ast.ClassDef():
                return self._class(node)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                return self._comprehension(node)
            case ast.Global():
                self.globals.update(node.names)
            case ast.Nonlocal():
                self.nonlocals.update(node.names)
            case ast.alias():
                self.writes.add(node.asname or node.name.partition(".")[0])
            case ast.ExceptHandler(name=str(name)):
                self.writes.add(name)
                self.deletes.add(name)
            case ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)) | ast.MatchMapping(rest=str(name)):
                self.writes.add(name)
            case ast.stmt() if type(node).__name__ == "TypeAlias":
                self._capture_all(ast.iter_child_nodes(node))
        return ast.iter_child_nodes(node)

    def _name(self, node: ast.Name) -> None:
        if not isinstance(node.ctx, ast.Store):
            self.reads.add(node.id)
            if node.id in FRAME_READERS:
                self.frame_readers.add(node.id)
        if not isinstance(node.ctx, ast.Load):
            self.writes.add(node.id)
        if isinstance(node.ctx, ast.Del):
            self.deletes.add(node.id)

    def _capture_all(self, nodes: Iterable[ast.AST]) -> None:
        inner = Usage(nodes)
        self.captures |= inner.reads | inner.captures | inner.nonlocals

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> list[ast.AST | None]:
        parameters = parameters_of(node.args)
        outside: list[ast.AST | None] = [*node.args.defaults, *node.args.kw_defaults]
        if isinstance(node, ast.Lambda):
            inner = Usage([node.body])
        else:
            inner = Usage(node.body)
            self.writes.add(node.name)
            self._capture_all(getattr(node, "type_params", ()))
            outside += [*node.decorator_list, node.returns, *(parameter.annotation for parameter in parameters)]
        own = inner.writes | inner.globals | {parameter.arg for parameter in parameters}
        self.captures |= ((inner.reads | inner.captures) - own) | inner.nonlocals
        return outside

    def _class(self, node: ast.ClassDef) -> list[ast.AST]:
        self.writes.add(node.name)
        self._capture_all([*node.body, *getattr(node, "type_params", ())])
        # Unlike a function, a class does evaluate the annotations of its variables.
        self._capture_all(part.annotation for part in ast.walk(node) if isinstance(part, ast.AnnAssign))
        return [*node.decorator_list, *node.bases, *node.keywords]

    def _comprehension(self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp) -> list[ast.AST]:
        targets = [generator.target for generator in node.generators]
        parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        parts += [generator.iter for generator in node.generators[1:]]
        parts += [test for generator in node.generators for test in generator.ifs]
        own = Usage(targets).writes
        inner = Usage([*targets, *parts])
        self.writes |= inner.writes - own  # `:=` binds in the enclosing function
        self.captures |= inner.captures - own
        self.frame_readers |= inner.frame_readers - own
        if isinstance(node, ast.GeneratorExp):
            self.captures |= (inner.reads | inner.writes) - own
        else:
            self.reads |= inner.reads - own
        return [node.generators[0].iter]


def assigned_names(nodes: Iterable[ast.AST]) -> frozenset[str]:
    """The names that these statements may bind or delete in their own scope."""
    return frozenset(Usage(nodes).writes)


def target_names(target: ast.AST | None) -> list[str]:
    """The names that a completed assignment to this target has certainly bound."""
    match target:
        case ast.Name():
            return [target.id]
        case ast.Starred():
            return target_names(target.value)
        case ast.Tuple() | ast.List():
            return [name for element in target.elts for name in target_names(element)]
    return []


def certainly_bound(statement: ast.stmt) -> list[str]:
    """The names that a statement without blocks has certainly bound when it completes."""
    match statement:
        case ast.Assign():
            return [name for target in statement.targets for name in target_names(target)]
        case ast.AugAssign(target=target) | ast.AnnAssign(target=target, value=ast.expr()):
            return target_names(target)
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return [statement.name]
        case ast.Import() | ast.ImportFrom():
            return list(Usage([statement]).writes)
    return []
