from library_tables import agrees, refuses, rows


@rows("""
    a.T, cube.transpose(1, 0, 2), np.moveaxis(cube, 0, -1), cube.swapaxes(0, 2), cube.mT, np.expand_dims(a, (0, 2)), v.T
    row.squeeze(), np.squeeze(column, 1), np.flip(a)
    np.flip(cube, 1), np.broadcast_to(row, (nine, 7)), single.squeeze()
    a.reshape(-1), a.reshape(7, 6), fortran.reshape(-1)
    fortran.reshape(3, 2, 7), strided.reshape(2, 21), point.reshape(1, 1)
    a.reshape(7, 6, order="F"), fortran.reshape(42, order="A"), cube[:, :, :4].reshape(30, 4), hollow.reshape(7, 0)
    a.ravel(), fortran.ravel(), fortran.ravel("K")
    strided.ravel("K"), turned.flatten("F"), v[::2].ravel(), column.T.ravel()
    a.diagonal(), cube.diagonal(-1, 2, 0), a.diagonal(nine), np.lib.stride_tricks.sliding_window_view(a, (2, 3))
    a.shape, a.ndim, a.size, a.dtype, a32.itemsize, a.nbytes, len(a), np.shape(half), np.size(a, 1), v.real, v[0].shape
    np.zeros(nine), np.ones((two, 5), int, "F"), np.full((2, nine), half)
    np.full(3, 2, np.uint8), np.zeros(()), np.zeros(zero)
    np.zeros_like(fortran), np.ones_like(turned, bool)
    np.full_like(ints, 2.7), np.full((6, 7), a[0]), np.empty_like(a).shape
    np.zeros_like(strided), np.zeros_like(fortran, shape=(2, 5)), np.ones_like(half), np.zeros_like(fortran, order="C")
    np.array(a), np.asarray(a), np.asarray(a, np.float32)
    np.array([[1, half], [two, 3]]), np.array([v, ints]), np.array(two)
    np.array(v, ndmin=3), np.array(half, ndmin=1), np.array(fortran, ndmin=3), np.array([]), np.array([v32[0], 1])
    fortran.copy(), np.copy(fortran), np.ascontiguousarray(fortran)
    np.asfortranarray(a), np.ascontiguousarray(a), v[0].copy()
    a.astype(int), fortran.astype(np.float32), v.astype(float, copy=False), special.astype(bool), ints.astype(np.uint8)
    np.arange(nine), np.arange(2, nine, 3), np.arange(nine, minus, -2)
    np.arange(0, 1, 0.1), np.arange(minus), np.arange(half, 4)
    np.arange(nine, dtype=np.float32), np.linspace(0, 1, nine), np.linspace(half, 3, 7, False), np.linspace(1, 2, one)
    np.linspace(0, 10, 4, dtype=int), np.linspace(v32[0], 1, zero)
    np.eye(nine), np.eye(3, 5, minus + 2, int), np.identity(two)
    a.fill(half); None
    np.float32(half), np.int8(nine), np.float64(ints), np.bool_(two), v[1].item(), single.item(), int(v[0])
""")
def test_result(row):
    agrees(row, exact=True)


@rows("""
    a.reshape(5, -1)
    a.reshape(-1, -1)
    hollow.reshape(0, -1)
    a.transpose(0, 0)
    a.squeeze(0)
    np.broadcast_to(a, (7, 7))
    v.diagonal()
    v.mT
    len(point)
    np.zeros(minus)
    np.zeros(half)
    np.array([v, single])
    np.array([300], np.int8)
    np.full(3, v)
    np.arange(0, 5, zero)
    np.linspace(0, 1, minus)
    np.int8(nine * 100)
    v.item()
""")
def test_error(row):
    agrees(row, raises=True)


@rows("""
    v.astype(">f8")
    np.zeros(3, object)
""")
def test_refusal(row):
    refuses(row)
