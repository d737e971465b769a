"""Translates one operation to NumPy source, by its rule or through PyTorch's decomposition into others.

Decomposing here, and not while AOTAutograd traces, has two gains. An operation is decomposed only if all its parts
have rules, so whatever stays with PyTorch keeps its own kernel. And it is decomposed once for all of a model's layers.
"""

from __future__ import annotations

import contextlib
import inspect
import re
from dataclasses import dataclass
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OpOverload
from torch._subclasses import FakeTensorMode
from torch.fx import Node, map_arg
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from plait.torch_backend import losses, movement, pointwise, products, reductions  # noqa: F401 (they register rules)
from plait.torch_backend.rules import rule_for
from plait.torch_backend.terms import Term, Unsupported, ratio, size, term

# Elementwise operations are decomposed too. Others, such as pooling and resampling, are faster in PyTorch's kernels.
_DECOMPOSED = """
    native_layer_norm native_layer_norm_backward native_group_norm native_group_norm_backward _fused_rms_norm
    _fused_rms_norm_backward _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training native_batch_norm_backward native_dropout_backward
    _softmax _safe_softmax _log_softmax _softmax_backward_data _log_softmax_backward_data logsumexp
    linalg_vector_norm std std_mean nansum aminmax count_nonzero
    nll_loss_forward mse_loss mse_loss_backward smooth_l1_loss huber_loss
    binary_cross_entropy_with_logits log_sigmoid_forward log_sigmoid_backward
    gelu gelu_backward silu_backward glu glu_backward elu_backward leaky_relu_backward hardtanh_backward hardswish
    hardsigmoid_backward softplus_backward mish_backward _prelu_kernel _prelu_kernel_backward
    masked_fill rsub stack tril triu roll select_backward slice_backward
"""
DECOMPOSED = {f"aten::{name}" for name in _DECOMPOSED.split()}
NAME = re.compile(r"\$(\w+)")


@dataclass(frozen=True)
class Translation:
    """Assignments over the tensors `$a0, $a1 ...` among the arguments, the temporaries `$t0, $t1 ...` and sizes."""

    assignments: dict[str, str]
    results: tuple[str, ...]

    @property
    def free_names(self) -> list[str]:
        texts = " ".join([*self.assignments.values(), *(f"${name}" for name in self.results)])
        return [name for name in dict.fromkeys(NAME.findall(texts)) if name not in self.assignments]


def tensor_arguments(node: Node) -> dict[str, Node]:
    """By the names that a translation has for them."""
    tensors = [each for each in node.all_input_nodes if isinstance(each.meta.get("val"), torch.Tensor)]
    return {f"a{number}": each for number, each in enumerate(tensors)}


class Translator:
    """For the nodes of one graph."""

    def __init__(self) -> None:
        self._known: dict[str, Translation | str] = {}

    def translate(self, node: Node) -> Translation:
        if not isinstance(node.target, OpOverload) or any("val" not in each.meta for each in node.all_input_nodes):
            raise Unsupported("it is not an operation on tensors")
        _require_translatable(node.target)
        writer = _Writer({name: each.meta["val"] for name, each in tensor_arguments(node).items()})
        args, options = map_arg((node.args, node.kwargs), lambda each: each.meta["val"])
        if any(isinstance(each, torch.SymFloat) for each in tree_leaves((args, options))):
            # SymPy regroups its arithmetic, and only a decomposition may round otherwise than the user's code.
            raise Unsupported("it has a symbolic number that is not an integer")
        key = f"{node.target} {writer.source_of((args, dict(options)))}"
        if key not in self._known:
            try:
                self._known[key] = writer.translate(node.target, args, options, node.meta.get("val"))
            except Unsupported as refusal:
                self._known[key] = str(refusal)
        if isinstance(known := self._known[key], str):
            raise Unsupported(known)
        return known


def _require_translatable(operation: OpOverload) -> None:
    wanted = torch.Tag.pointwise in operation.tags or operation._schema.name in DECOMPOSED
    if not rule_for(operation) and not (wanted and operation in decomposition_table):
        raise Unsupported(f"plait has no rule for {operation}")


def _in_schema_order(operation: OpOverload, args: Any, options: Any) -> tuple[list[Any], dict[str, Any]]:
    """The arguments with their defaults. Only those that must be given by name keep their names."""
    parameters = operation._schema.arguments
    values = [*args, *(options.get(each.name, each.default_value) for each in parameters[len(args) :])]
    return (
        [value for value, each in zip(values, parameters) if not each.kwarg_only],
        {each.name: value for value, each in zip(values, parameters) if each.kwarg_only},
    )


class _Writer(TorchDispatchMode):
    """Writes down the operations that a decomposition performs on fake tensors."""

    def __init__(self, arguments: dict[str, torch.Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.assignments: dict[str, str] = {}
        self.names = {id(tensor): (name, tensor) for name, tensor in arguments.items()}  # kept alive, to keep the id

    def name_of(self, tensor: object) -> str:
        if id(tensor) not in self.names:
            raise Unsupported("its decomposition makes a constant tensor")
        return self.names[id(tensor)][0]

    def source_of(self, arguments: Any) -> Any:
        def convert(value: Any) -> Any:
            if isinstance(value, torch.SymBool):
                raise Unsupported("it has a symbolic truth value")
            if isinstance(value, torch.SymFloat):
                return ratio(value.node.expr)
            if isinstance(value, torch.Tensor):
                return term(value, f"${self.name_of(value)}")
            return size(value) if isinstance(value, torch.SymInt) else value

        return tree_map(convert, arguments)

    def translate(self, operation: OpOverload, args: Any, options: Any, result: Any) -> Translation:
        if rule_for(operation):
            self.write(operation, args, options, result)
        else:
            result, expected = self.decompose(operation, args, options), result
            if _signature(result) != _signature(expected):
                raise Unsupported("its decomposition gives other shapes or dtypes")
        results = tuple("" if each is None else self.name_of(each) for each in tree_leaves(result))
        return Translation(self.assignments, results)

    def decompose(self, operation: OpOverload, args: Any, options: Any) -> Any:
        """It may add no guard: a backward graph can be compiled after Dynamo has collected them."""
        fake: FakeTensorMode | None = torch._guards.detect_fake_mode([tensor for _, tensor in self.names.values()])
        if fake is None:
            raise Unsupported("it has no tensor to decompose with")
        unguarded = fake.shape_env.error_on_new_guards() if fake.shape_env else contextlib.nullcontext()
        try:
            with torch.no_grad(), torch._C._DisableAutocast(), enable_python_dispatcher(), unguarded, fake, self:
                return decomposition_table[operation](*args, **options)
        except Unsupported:
            raise
        except Exception as error:
            raise Unsupported(f"its decomposition raised {type(error).__name__}: {error}") from None

    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = kwargs or {}
        if not any("Tensor" in str(each.type) for each in func._schema.returns) and func.namespace == "prim":
            return func(*args, **options)
        if not rule_for(func) and func._can_decompose():  # under inference mode, composite operations get this far
            with self:
                return func.decompose(*args, **options)
        _require_translatable(func)
        if not rule_for(func):
            with self:
                return decomposition_table[func](*args, **options)
        result = func(*args, **options)
        self.write(func, args, options, result)
        return result

    def write(self, operation: OpOverload, args: Any, options: Any, result: Any) -> None:
        tensors, rule = tree_leaves(result), rule_for(operation)
        if rule is None or not all(isinstance(each, torch.Tensor) for each in tensors):
            raise Unsupported("its result is not a tensor")
        if options.get("pin_memory"):
            raise Unsupported("its result is in pinned memory")
        positional, named = self.source_of(_in_schema_order(operation, args, options))
        described = tree_map(lambda tensor: term(tensor, ""), result)
        try:
            inspect.signature(rule).bind(described, *positional, **named)
        except TypeError:
            raise Unsupported(f"plait has no rule for {operation}") from None
        written = rule(described, *positional, **named)
        if isinstance(written, dict):
            self.assignments |= written
            written = [f"${name}" for name in written][-len(tensors) :]
        for tensor, text in zip(tensors, [written] if isinstance(written, str) else written, strict=True):
            name = f"t{len(self.assignments)}"
            self.assignments[name] = text if tensor.dim() else f"np.asarray({text})"  # NumPy would give a scalar
            self.names[id(tensor)] = name, tensor


def _signature(result: Any) -> list[Term | None]:
    return [each if each is None else term(each, "") for each in tree_leaves(result)]
