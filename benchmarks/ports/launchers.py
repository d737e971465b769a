"""How the dense and small ports start each peer."""

import types

import numpy as np

f32 = np.float32


def rebound(function, **names):
    """The same code with some of its globals replaced, such as `np`."""
    return types.FunctionType(function.__code__, {**function.__globals__, **names})


def run_jax(function, args, ynn=True, **names):
    """jax.jit of `function`, with `np` standing for jax.numpy and Python scalars as constants.

    `ynn=False` stops XLA handing reductions to YNNPACK; ports say so where that measured faster.
    """
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    static = [i for i, a in enumerate(args) if not isinstance(a, np.ndarray)]
    options = None if ynn else {"xla_cpu_experimental_ynn_fusion_type": ""}
    f = jax.jit(rebound(function, np=jnp, **names), static_argnums=static, compiler_options=options)
    args = jax.block_until_ready([a if i in static else jnp.array(a) for i, a in enumerate(args)])
    return lambda: jax.block_until_ready(f(*args))


def run_torch(function, args):
    import torch

    f = torch.compile(function, dynamic=False, fullgraph=True)
    args = [torch.from_numpy(a) if isinstance(a, np.ndarray) else a for a in args]
    return lambda: f(*args)


def run_numba(function, args, **names):
    import numba

    f = numba.njit(parallel=True, fastmath=True, error_model="numpy")(rebound(function, **names))
    return lambda: f(*args)


def jax_unchanged(*works, ynn=True):
    for work in works:
        work.port("jax")(lambda *args, function=work.function: run_jax(function, args, ynn))


def numba_unchanged(*works):
    for work in works:
        work.port("numba")(lambda *args, function=work.function: run_numba(function, args))


def loops(parallel, slp=False):
    """(decorator, prange, threads) for a kernel of explicit loops. Threads only pay on large inputs.

    Ports allocate large outputs with NumPy, outside the kernel: it asks for huge pages and Numba does not.
    `slp` turns on LLVM's straight-line vectoriser, which Numba leaves off; ports say so where it measured faster.
    """
    import numba

    _register_inline()
    numba.config.SLP_VECTORIZE = slp
    jit = numba.njit(parallel=parallel, fastmath=True, error_model="numpy")
    return jit, numba.prange, numba.get_num_threads() if parallel else 1


def taichi(dtype):
    """(ti, array) on a fresh CPU runtime; `array(*shape)` types a NumPy array of such elements."""
    import taichi as ti

    real = {np.float32: ti.f32, np.float64: ti.f64}[dtype]
    ti.init(arch=ti.cpu, default_fp=real, offline_cache=False, log_level=ti.ERROR)

    def array(*shape, of=real, ndim=1):
        if shape:
            of = (ti.types.vector if len(shape) == 1 else ti.types.matrix)(*shape, of)
        return ti.types.ndarray(dtype=of, ndim=ndim)

    return ti, array


_INLINE = []


def inline(function):
    """Make a plain function callable, and always inlined, in `loops` kernels."""
    _INLINE.append(function)
    return function


def _register_inline():
    from numba.extending import register_jitable

    while _INLINE:
        register_jitable(fastmath=True, error_model="numpy", forceinline=True)(_INLINE.pop())


@inline
def share(n, part, parts):
    """One thread's part of range(n)."""
    return range(np.uint64(n * np.int64(part) // parts), np.uint64(n * (np.int64(part) + 1) // parts))
