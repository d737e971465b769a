"""Scalar and vector helpers for the sparse loops in Numba."""

import functools
from types import SimpleNamespace

import numpy as np


@functools.cache
def scalar_helpers():
    import numba

    jit = numba.njit(fastmath=True, error_model="numpy", forceinline=True)
    f32, i32 = np.float32, np.int32

    @jit
    def span(ptr, t, parts):
        """The rows of part t, when all parts get about as many entries."""
        n, nnz = len(ptr) - 1, np.int64(ptr[-1])
        lo = np.searchsorted(ptr, nnz * np.int64(t) // parts)
        return lo, n if t == parts - 1 else np.searchsorted(ptr, nnz * (np.int64(t) + 1) // parts)

    @numba.njit(fastmath={"contract"}, forceinline=True, _nrt=False)  # no reference counts in each row
    def row_dot(ptr, cols, data, i, x):
        p, end, one, even, odd = np.uint64(ptr[i]), np.uint64(ptr[i + 1]), np.uint64(1), 0.0, 0.0
        while p + one < end:  # on short rows, two at a time beats what LLVM makes of the plain loop
            even += data[p] * x[cols[p]]
            odd += data[p + one] * x[cols[p + one]]
            p += one + one
        if p < end:
            even += data[p] * x[cols[p]]
        return even + odd

    @numba.njit
    def close_gaps(parts, ptr, cols, data):
        """Join the pieces of a result. A part is (first row, end row, first entry, end entry)."""
        ptr[0], size = 0, parts[0, 3]
        for lo, hi, start, end in parts[1:]:
            for p in range(np.uint64(end - start)):
                cols[np.uint64(size) + p] = cols[np.uint64(start) + p]
                data[np.uint64(size) + p] = data[np.uint64(start) + p]
            ptr[lo + 1 : hi + 1] -= np.uint32(start - size)
            size += end - start

    # Without SVML, Numba calls libm one element at a time. These vectorise; they take positive, normal
    # numbers (log) or numbers up to zero (exp).

    @jit
    def log64(x):
        bits = np.float64(x).view(np.int64)
        e = (bits - 0x3FE6A09E667F3BCD) >> 52
        m = np.int64(bits - (e << 52)).view(np.float64)
        s = (m - 1) / (m + 1)
        z = s * s
        tail = 1 / 9 + z * (1 / 11 + z * (1 / 13 + z * (1 / 15 + z * (1 / 17))))
        return i32(e) * 0.6931471805599453 + 2 * s * (1 + z * (1 / 3 + z * (1 / 5 + z * (1 / 7 + z * tail))))

    @jit
    def log32(x):
        bits = f32(x).view(i32)
        e = i32(i32(bits - 0x3F3504F3) >> 23)
        m = i32(bits - (e << 23)).view(f32)
        s = (m - f32(1)) / (m + f32(1))
        z = s * s
        return f32(e) * f32(0.69314718) + s * (f32(2) + z * (f32(2 / 3) + z * (f32(2 / 5) + z * f32(2 / 7))))

    @jit
    def exp32(x):
        x = max(x, f32(-87))
        k = np.floor(x * f32(1.44269504) + f32(0.5))
        r = x - k * f32(0.69314718)
        tail = f32(1 / 6) + r * (f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720)))
        return (f32(1) + r * (f32(1) + r * (f32(0.5) + r * tail))) * i32((i32(k) + 127) << 23).view(f32)

    return SimpleNamespace(span=span, row_dot=row_dot, close_gaps=close_gaps, log64=log64, log32=log32, exp32=exp32)


@functools.cache
def row_helpers(k):
    """zero, load, store, fma and dot on rows of k float32 values, which stay in SIMD registers."""
    from llvmlite import ir
    from numba import types
    from numba.core import cgutils
    from numba.extending import intrinsic, models, register_model

    assert k % 8 == 0
    vector, fast = ir.VectorType(ir.FloatType(), 8), ("fast",)
    vectors = ir.ArrayType(vector, k // 8)  # LLVM would split one vector of 24 or 48 into scalars

    class Row(types.Type):
        pass

    register_model(Row)(lambda manager, kind: models.PrimitiveModel(manager, kind, vectors))
    row, unpack = Row(f"row{k}"), cgutils.unpack_tuple

    def pointers(context, b, kind, array, i):
        first = b.gep(context.make_array(kind)(context, b, array).data, [b.mul(i, i.type(k))])
        return [b.bitcast(b.gep(first, [i.type(c)]), vector.as_pointer()) for c in range(0, k, 8)]

    @intrinsic
    def zero(_):
        return row(), lambda *_: vectors(None)

    @intrinsic
    def load(_, X, i):
        def emit(c, b, sig, args):
            return cgutils.pack_array(b, [b.load(p, align=4) for p in pointers(c, b, X, *args)])

        return row(X, types.int64), emit

    @intrinsic
    def store(_, X, i, v):
        def emit(c, b, sig, args):
            for part, p in zip(unpack(b, args[2], k // 8), pointers(c, b, X, *args[:2])):
                b.store(part, p, align=4)

        return types.none(X, types.int64, row), emit

    @intrinsic
    def fma(_, a, v, w):
        def emit(c, b, sig, args):
            one = b.insert_element(vector(None), args[0], ir.IntType(32)(0))
            spread = b.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), 8)(None))
            pairs = zip(unpack(b, args[1], k // 8), unpack(b, args[2], k // 8))
            return cgutils.pack_array(b, [b.fadd(b.fmul(spread, x, flags=fast), y, flags=fast) for x, y in pairs])

        return row(types.float32, row, row), emit

    @intrinsic
    def dot(_, v, w):
        def emit(c, b, sig, args):
            total = vector(None)
            for x, y in zip(unpack(b, args[0], k // 8), unpack(b, args[1], k // 8)):
                total = b.fadd(b.fmul(x, y, flags=fast), total, flags=fast)
            kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), vector])
            across = cgutils.get_or_insert_function(b.module, kind, "llvm.vector.reduce.fadd.v8f32")
            return b.call(across, [ir.FloatType()(0), total], fastmath=fast)

        return types.float32(row, row), emit

    return zero, load, store, fma, dot
