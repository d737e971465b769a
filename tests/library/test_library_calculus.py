from library_tables import agrees, refuses, rows


@rows("""
    np.diff(v), np.diff(fortran, 2, 0), np.diff(flags)
    np.diff(octets), np.diff(single), np.diff(empty), np.diff(w[flags])
    np.diff(ints, prepend=0), np.diff(a, append=column), np.diff(v32, prepend=half, append=[1, 2]), np.diff(a, 1, 0, 0)
    np.trapezoid(v), np.trapezoid(a, dx=half, axis=0), np.trapezoid(v32, w), np.trapezoid(table, b), np.trapezoid(empty)
    np.trapezoid(a, w[:6], axis=0), np.trapezoid(flags), np.trapezoid(single)
    np.gradient(v), np.gradient(fortran, half)
    np.gradient(octets, two), np.gradient(a32, 0.1, w[1]), np.gradient(v[:2])
    np.gradient(cube, axis=1), np.gradient(turned, 3, axis=(2, 0))
    np.polyval([1, -2, half], v), np.polyval(w, fortran)
    np.polyval(ints[:3], two), np.polyval(labels, small), np.polyval(w, half)
    np.polyval([2, 1], special), np.polyval(v32[:5], a32), np.polyval(w, empty)
    np.convolve(v, w[:4]), np.convolve(v, w[:6], "same"), np.convolve(ints[:5], v32, "valid"), np.convolve(small, small)
    np.correlate(v, w[:5]), np.correlate(w[:6], v, "same"), np.correlate(w[:5], v, "full"), np.convolve(v, 2)
    np.convolve(w, special[:3]), np.convolve(flags, flags[:3])
    np.convolve(w[:6], v, "same"), np.correlate(v, w, "same")
""")
def test_result(row):
    agrees(row)


@rows("""
    np.diff(a, axis=2)
    np.diff(a, prepend=v)
    np.gradient(single)
    np.trapezoid(v, w[:5])
    np.convolve(v, empty)
""")
def test_error(row):
    agrees(row, raises=True)


@rows("""
""")
def test_refusal(row):
    refuses(row)
