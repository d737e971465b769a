"""Compiles and runs kernels. Tensors pass as arrays over the same memory, and PyTorch allocates the results."""

from __future__ import annotations

import hashlib
import linecache
import logging
import types
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.special
import torch
from torch.fx import Node, map_arg

from plait.driver.regions import FunctionRegions, Session
from plait.driver.state import CacheInfo, CompileError, Statistics
from plait.torch_backend import assertions
from plait.torch_backend.openmp import linked_to_pytorch_threads
from plait.torch_backend.sources import Source

if TYPE_CHECKING:
    from plait.capture.region import Captured
    from plait.driver.variants import Variant

_log = logging.getLogger(__package__)
_statistics = Statistics()
_kernels: weakref.WeakValueDictionary[str, Kernel] = weakref.WeakValueDictionary()
_unsafe_view = torch.ops.aten._unsafe_view.default  # a reshape that autograd does not know for a view
_GLOBALS = {"np": np, "erf": scipy.special.erf, "erfc": scipy.special.erfc}
_GLOBALS |= {name: getattr(assertions, name) for name in ("sizes", "shaped", "provided")}


def cache_info() -> CacheInfo:
    """How many kernels the back end has compiled in this process, and how many it loaded from the disk cache."""
    return CacheInfo(_statistics.compiles, _statistics.disk_hits)


class Kernel(FunctionRegions):
    """One function, shared by all the partitions with its text."""

    def __init__(self, text: str) -> None:
        file = f"<plait kernel {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
        _log.debug("%s\n%s", file, text)
        linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
        namespace: dict[str, Any] = {"__name__": "plait_kernel", **_GLOBALS}
        exec(compile(text, file, "exec"), namespace)
        self.function: types.FunctionType = namespace.pop("kernel")
        super().__init__(Session(True, _statistics), self.function)

    def capture(self, function: types.FunctionType, values: tuple[Any, ...], *, general: bool) -> Captured:
        """The source states the sizes that are constant, and the others must not be specialised on."""
        return super().capture(function, values, general=True)

    def _add_variant(self, function: types.FunctionType, values: tuple[Any, ...]) -> Variant:
        with linked_to_pytorch_threads():
            return super()._add_variant(function, values)


class _Exported:
    """`Tensor.numpy` would forbid resizing the tensor from then on, and `Tensor.__dlpack__` takes 3 µs."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor

    def __dlpack__(self, **options: Any) -> Any:
        return torch._C._to_dlpack_versioned(self.tensor)


def launcher(source: Source, *, strict: bool) -> Callable[..., Sequence[torch.Tensor]]:
    """A function from the sizes and inputs of a partition to its outputs.

    A kernel writes nothing until its checks have passed. So where it cannot run or a check fails, PyTorch runs the
    original operations, and any error is its own.
    """
    kernel: Kernel | None = _kernels.get(source.kernel) or _kernels.setdefault(source.kernel, Kernel(source.kernel))
    layouts, count = eval(source.layouts), len(source.symbols)
    dtypes = [node.meta["val"].dtype for node in source.outputs]

    def launch(*args: Any) -> Sequence[torch.Tensor]:
        nonlocal kernel
        # Autograd may pass a gradient whose values are not those in its memory, and no guard covers gradients.
        sizes, inputs = args[:count], [x.clone() if x.is_neg() or x._is_zerotensor() else x for x in args[count:]]
        if source.overwritten is None:
            outputs = [
                torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
                for (shape, strides), dtype in zip(layouts(*sizes), dtypes)
            ]
            tensors = inputs + outputs
        else:
            outputs, tensors = [_unsafe_view(inputs[source.overwritten], layouts(*sizes)[0][0])], inputs
        try:
            arrays = [np.from_dlpack(_Exported(tensor)) for tensor in tensors]
            if (compiled := kernel) and compiled.run(compiled.function, *sizes, *arrays) is None:
                return outputs
        except CompileError as error:
            if strict:
                raise
            _log.warning("a kernel stays with PyTorch: %s", error)
            kernel = None
        except (ArithmeticError, IndexError, ValueError):
            pass
        results = _in_pytorch(source, dict(zip(source.symbols, sizes)), dict(zip(source.inputs, inputs)))
        if strict:
            raise CompileError(f"this kernel ran in PyTorch for these arguments:\n{source.kernel}")
        return [output.copy_(result) for output, result in zip(outputs, results)]

    return launch


def _in_pytorch(source: Source, sizes: dict[str, int], values: dict[Node, Any]) -> list[torch.Tensor]:
    def number(value: Any) -> int:
        if isinstance(value, int):
            return value
        return int(value.node.expr.subs({symbol: sizes[symbol.name] for symbol in value.node.expr.free_symbols}))

    def evaluate(node: Node) -> Any:
        if node not in values:
            traced = node.meta["val"]
            if isinstance(traced, int | torch.SymInt):
                values[node] = number(traced)
            elif node in source.operations:
                args, options = map_arg((node.args, node.kwargs), evaluate)
                values[node] = node.target(*args, **options)  # type: ignore[operator]
            else:  # only its shape and dtype are read
                values[node] = torch.empty([*map(number, traced.shape)], dtype=traced.dtype, device="cpu")
        return values[node]

    return [*map(evaluate, source.outputs)]
