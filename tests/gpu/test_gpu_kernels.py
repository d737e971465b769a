"""Each kind of kernel against NumPy, at sizes that take every path which the host may choose."""

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import check, grid

import plait

pytestmark = pytest.mark.usefixtures("small_limits")


def schedule_of(function, *args):
    return plait.explain(plait.jit(function, device="cuda"), *args)


def test_elementwise_kernels_take_any_length_and_alignment_with_one_compile(on_gpu):
    def function(x, y):
        return x * y + 0.1

    x = grid(3000, dtype=np.float32) / 7
    calls = [(x[start : start + n], x[5 : 5 + n]) for start, n in [(0, 2900), (1, 7), (2, 1025), (3, 0)]]
    assert on_gpu(function, *calls, exact=True).cache_info().compiles <= 2  # the empty arrays may differ
    assert [kernel.vector_width for kernel in schedule_of(function, x, x).kernels] == [4]


def test_a_divisible_split_has_no_tail():
    [kernel] = schedule_of(lambda x: x.reshape(-1, 4) + 1, grid(40, dtype=np.float32)).kernels
    assert not any(loop.tail for loop in kernel.loops)


def test_rows_go_to_lanes_warps_blocks_or_the_whole_grid_with_one_compile(on_gpu):
    def softmax(x):
        weights = np.exp(x - x.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True), x.argmax(axis=1)

    shapes = [(300, 5), (70, 37), (9, 200), (7, 300), (13, 2500), (2, 3000)]
    assert on_gpu(softmax, *((grid(*shape) / 9,) for shape in shapes)).cache_info().compiles == 1
    [kernel] = schedule_of(softmax, grid(50, 40)).kernels
    assert (len(kernel.row_buffers), kernel.temporaries) == (1, ())


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_whole_and_column_reductions(on_gpu, dtype):
    def function(x):
        return x.sum(), x.argmin(), (x > 100).any(), x.sum(axis=0), x.max(axis=0), x.argmax(axis=0)

    on_gpu(function, *((grid(*shape, dtype=dtype),) for shape in [(5, 7), (700, 9), (33, 150)]), exact=True)


def test_reductions_keep_the_first_nan_and_accept_no_rows(on_gpu):
    x = grid(40, 50)
    x[[7, 30], [41, 41]] = np.nan
    on_gpu(lambda x: (x.argmax(), x.argmin(axis=0), x.max(axis=1)), (x,))
    on_gpu(lambda x: (x.sum(), x.sum(axis=0)), (x[:0],))


def decay(x):
    for row in range(1, len(x)):
        x[row] += x[row - 1] / 2


def drift(x):
    for row in range(1, len(x)):
        x[row, 1:] += x[row - 1, :-1] / 2


def pairs(x):
    for row in range(len(x) - 1):
        x[row : row + 2] = x[row : row + 2] / 2 + 1


@pytest.mark.parametrize("function", [lambda x: x.cumsum(axis=0), lambda x: np.maximum.accumulate(x), decay])
def test_a_recurrence_down_the_rows_gets_a_thread_for_each_column(on_gpu, function, monkeypatch):
    on_gpu(function, (grid(9, 300),), (grid(40, 7),), (grid(5, 6, 7),), (grid(9, 8)[:0],), exact=True)
    monkeypatch.setattr("plait.gpu.kernels.MOST_BLOCKS", 1000)
    kernel = schedule_of(function, grid(6, 5000)).kernels[-1]
    assert kernel.threads >= 5000


@pytest.mark.parametrize("function", [drift, pairs])
def test_a_recurrence_whose_columns_meet_keeps_its_order(on_gpu, function):
    on_gpu(function, (grid(9, 300),), (grid(7, 6, 30),), exact=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x.argmax(axis=0), x.std(axis=1), x.mean(axis=0)),
        lambda x: (x - x.max(axis=1, keepdims=True)).argmin(axis=0),
        lambda x: (x.sum(axis=0), x.sum(axis=1)),
    ],
)
def test_column_reductions_beside_row_reductions_need_neither_atomics_nor_one_block(on_gpu, function, monkeypatch):
    on_gpu(function, (grid(70, 37),), (grid(5, 300),), (grid(300, 6),))
    monkeypatch.setattr("plait.gpu.kernels.MOST_BLOCKS", 1000)
    explanation = schedule_of(function, grid(900, 200))
    assert "atom" not in explanation.ir("ptx")
    assert max(kernel.threads for kernel in explanation.kernels) > 900


def test_a_transpose_goes_through_a_tile(on_gpu):
    def function(x, y):
        return np.ascontiguousarray(x.transpose(0, 2, 1)) + y

    on_gpu(function, (grid(2, 45, 70), grid(2, 70, 45)), (grid(3, 6, 5), grid(3, 5, 6)), exact=True)
    [kernel] = schedule_of(function, grid(2, 45, 70), grid(2, 70, 45)).kernels
    assert [each.shape for each in kernel.row_buffers] == [("32", "33")]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "uint8"])
def test_scatters_are_atomic(on_gpu, dtype):
    def function(total, top, at, values):
        np.add.at(total, at, values)
        np.maximum.at(top, at, values)

    values = grid(500, dtype=dtype) * dtype_scale(dtype)
    arguments = np.zeros(7, dtype), np.zeros(7, dtype), grid(500, dtype=int) % 7, values
    on_gpu(function, arguments, exact=True)
    assert schedule_of(function, *arguments).ir("scheduled").count("atomic") >= 2


def test_updates_of_a_few_places_go_through_shared_memory(on_gpu):
    def function(at, values, size):
        top, sums = np.zeros(size), np.zeros((size, 6))
        np.maximum.at(top, at, values)
        np.add.at(sums, (at, at % 6), values)
        return np.bincount(at), top, sums

    at, values = grid(1500, dtype=int) % 40 * 2, grid(1500)
    calls = [(at, values, 90), (at * 60, values, 5000), (at[:90], values[:90], 90), (at, values, 70)]
    on_gpu(function, *calls, exact=True)
    assert sum(len(kernel.row_buffers) for kernel in schedule_of(function, *calls[0]).kernels) == 3


def dtype_scale(dtype):
    return np.float32(2.0**-140) if dtype == "float32" else 1  # subnormal, which the hardware's addition would flush


def test_the_last_assignment_to_a_place_wins(on_gpu):
    def function(x, at, values):
        x[at] = values

    arguments = grid(9), grid(400, dtype=int) % 9, np.arange(400.0)
    on_gpu(function, arguments, exact=True)
    on_gpu(function, (grid(9, 3), arguments[1].reshape(20, 20), grid(20, 20, 3)), exact=True)
    assert schedule_of(function, *arguments).kernels[-1].threads > 1


def test_masks_and_running_counts_scan_in_parallel(on_gpu):
    def function(x):
        return x[x > 40], np.cumsum(x.ravel())

    on_gpu(function, *((grid(*shape, dtype=int),) for shape in [(5, 6), (90, 77), (0, 6)]), exact=True)
    assert sum(kernel.threads > 128 for kernel in schedule_of(function, grid(900, 77, dtype=int)).kernels) >= 4


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8"])
def test_a_team_scans_a_row_or_a_chunk_of_any_length(on_gpu, dtype):
    def function(x):
        return x.cumsum(axis=1), x.cumsum(), np.maximum.accumulate(x.ravel() * np.arange(x.size))

    shapes = [(300, 5), (40, 37), (3, 700), (2, 1300), (0, 9)]
    on_gpu(function, *((grid(*shape, dtype=dtype),) for shape in shapes), exact=True)
    assert all(kernel.threads > 1 for kernel in schedule_of(function, grid(90, 70, dtype=dtype)).kernels)


def test_a_scan_keeps_special_values_in_place_and_the_users_own_sum_keeps_its_order(on_gpu):
    def by_hand(x):
        out, total = np.empty_like(x), 0.0
        for i in range(len(x)):
            total += x[i]
            out[i] = total
        return out

    x = grid(900)
    x[[300, 700]] = np.inf, -np.inf
    on_gpu(lambda x: (x.cumsum(), np.signbit((x[:9] * -0.0).cumsum())), (x,), exact=True)
    on_gpu(by_hand, (1 / grid(900),), exact=True)


def test_loads_are_made_early_only_if_they_are_safe_and_current(on_gpu):
    def function(x, at, out):
        for i in plait.parallel(len(at)):
            if at[i] < len(x):
                out[i] = x[at[i]]
            out[i] += out[i] * 2
        for i in range(1, len(out)):
            out[i] = out[i - 1] / 2 + out[i] + at[i]

    on_gpu(function, *((grid(50), grid(n, dtype=int) ** 3 % 97, grid(n)) for n in (5, 130, 701)), exact=True)


def test_products_are_generated_or_left_to_cublas(on_gpu):
    def function(a, b):
        return np.maximum(a @ b, 0)

    a, b = grid(30, 40), grid(40, 20)
    on_gpu(function, (a[:5, :6].copy(), b[:6, :7].copy()), (a, b), (a.T.copy().T, b[:, 3:]), (a[::-1], b), exact=True)
    assert "blas" in schedule_of(function, a, b).ir("scheduled")


def test_batched_products_of_products(on_gpu):
    on_gpu(lambda a, b: (a @ b).transpose(0, 2, 1) @ a, (grid(3, 9, 11), grid(3, 11, 7)), exact=True)


def test_sparse_rows_of_any_length(on_gpu):
    def function(matrix, x):
        return matrix @ x

    matrices = [sp.random_array((60, 900), density=density, format="csr", rng=0) for density in (0.002, 0.05, 0.6)]
    compiled = on_gpu(function, *((matrix, grid(900)) for matrix in matrices))
    matrices[2].indices[-5] = 900
    with pytest.raises(ValueError, match="malformed"):
        compiled(matrices[2], grid(900))


def test_the_long_rows_of_a_skewed_matrix_get_whole_blocks(on_gpu):
    def function(matrix, x, features):
        image = matrix @ x
        return image, image @ image, matrix.T @ image, matrix @ features

    dense = np.eye(400, 600) * 2
    dense[[0, 1, 2, 77, 399]] = grid(5, 600) % 3
    dense[200, :33] = dense[201, :32] = 1
    arguments = sp.csr_array(dense), grid(600), grid(600, 5)
    compiled = on_gpu(function, arguments, exact=True)
    assert "searching" in schedule_of(function, *arguments).ir("scheduled")
    arguments[0].indices[-5] = 600
    with pytest.raises(ValueError, match="malformed"):
        compiled(*arguments)


def test_a_bad_index_raises_and_nothing_after_it_is_written(on_gpu):
    def function(x, at, out):
        out[0] = 1
        picked = x[at]
        out[1:] = picked

    at = grid(300, dtype=int) % 50
    on_gpu(function, (grid(50), at, np.zeros(301)), (grid(50), np.where(at == 7, 50, at), np.zeros(301)))


def test_a_bad_size_raises_before_it_is_allocated(on_gpu):
    on_gpu(lambda x, counts: np.repeat(x, counts), (grid(6), np.arange(6)), (grid(6), np.arange(6) - 9))


def test_a_thread_that_fails_leaves_with_its_team(on_gpu):
    def function(x, at):
        out = np.zeros(len(at))
        for i in plait.parallel(len(at)):
            total = 0.0
            for j in plait.parallel(at.shape[1]):
                total += x[at[i, j]]
            out[i] = total
        return out, out.sum()

    for width in (9, 400):
        good = grid(20, width, dtype=int) % 50
        bad = good.copy()
        bad[11, 5] = 50
        on_gpu(function, (grid(50), good), (grid(50), bad), exact=True)


def test_loops_in_order_run_in_one_team_or_on_the_host(on_gpu):
    def substitution(lower, b):
        x = np.zeros_like(b)
        for i in range(len(b)):
            x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]
        return x

    def sweeps(u):
        for i in range(1, len(u)):
            u[i, 1:] += u[i - 1, :-1]

    on_gpu(substitution, (grid(150, 150) + 9999 * np.eye(150), grid(150)))
    on_gpu(sweeps, (grid(9, 20),), (grid(9, 90),), exact=True)


def test_arrays_of_a_thread_and_of_a_size_that_data_decides(on_gpu):
    def function(x, counts):
        out = np.zeros(len(x))
        for i in plait.parallel(len(x)):
            row = np.cumsum(x[i])
            out[i] = row[len(row) // 2]
        for count in counts:
            out[0] += np.cumsum(np.ones(count))[-1]
        return out

    on_gpu(function, (grid(70, 30), np.array([3, 80, 7])), exact=True)


def test_a_size_that_a_kernel_derives_from_a_scalar_on_the_device(on_gpu):
    def function(x, limits):
        limit, total = int(limits.max()), 0.0
        for i in range(len(x)):
            total = total / 2 + np.cumsum(x[i, :limit])[-1]
        return total

    on_gpu(function, (grid(6, 90), np.arange(70)), exact=True)


def test_results_share_memory_as_in_numpy_and_only_elements_are_written_back(on_gpu):
    def function(x, shifted):
        x += shifted
        y = x * 2
        return x, x[::-2], y, y.T, y

    base = grid(12, 20)
    compiled = on_gpu(function, (base[1:, ::2], base[:-1, ::2]), exact=True, order=False)
    x = base[1:, ::2]
    before = base[:, 1::2].copy()
    same, _, y, _, again = compiled(x, base[:-1, ::2])
    assert same is x
    assert y is again
    assert y.flags.owndata
    np.testing.assert_array_equal(base[:, 1::2], before)


def test_print_sees_values_from_the_device(on_gpu, capsys):
    def function(x):
        for step in range(len(x) // 20):
            x = x * 2
            print(step, x.sum())

    on_gpu(function, (np.ones(40),))
    assert capsys.readouterr().out == "0 80.0\n1 160.0\n" * 4


def test_half_and_complex_numbers(on_gpu):
    z = grid(9, 30) + 1j * grid(30)
    on_gpu(lambda z, h: ((z * z).sum(axis=1), z.sum(), h * h), (z, grid(70, dtype=np.float16)), exact=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rare_arguments_need_no_c_library(device, dtype):
    def function(x, y):
        return np.sin(x), np.cos(x), np.tan(x), np.power(x, y), np.fmod(x, y)

    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    special = [0, -0.0, 1, -1, 0.5, -3, 2, 1e30, np.inf, -np.inf, np.nan, limits.max, limits.smallest_subnormal]
    wide = np.ldexp(rng.uniform(-1, 1, 2000), rng.integers(limits.minexp - 20, limits.maxexp, 2000))
    bases = rng.uniform(0.5, 1.5, 2000)
    extreme = rng.uniform(-1.05, 1.05, 2000) * limits.maxexp / np.log2(bases)
    pairs = [np.meshgrid(special, special), (wide, rng.uniform(-1.2, 1.2, 2000)), (bases, extreme)]
    x, y = (np.concatenate([np.ravel(pair[k]) for pair in pairs]).astype(dtype) for k in (0, 1))
    got = plait.jit(function, strict=True, device=device)(x, y)
    with np.errstate(all="ignore"):
        want = [each.astype(dtype) for each in function(x.astype(np.longdouble), y.astype(np.longdouble))]
    for mine, exact, ulps in zip(got, want, [4, 4, 4, 4, 0]):
        finite = np.isfinite(exact) & (exact != 0)
        np.testing.assert_array_equal(mine[~finite], exact[~finite])
        np.testing.assert_array_equal(np.signbit(mine[exact == 0]), np.signbit(exact[exact == 0]))
        np.testing.assert_array_max_ulp(mine[finite], exact[finite], ulps)


def test_what_no_kernel_can_do_runs_on_the_cpu_unless_strict(device):
    from scipy.special import gammaln

    def function(x):
        return gammaln(x) + 1

    check(plait.jit(function, device=device), grid(9))
    with pytest.raises(plait.CompileError, match=r"gammaln.* no form on a GPU"):
        plait.jit(function, strict=True, device=device)(grid(9))
    assert "gammaln" in schedule_of(function, grid(9)).uncompiled[0].reason
