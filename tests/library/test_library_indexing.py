from library_tables import agrees, refuses, rows


@rows("""
    v[3], v[minus], a[1, -1], a[2], a[:, two], a[..., None, 1], point[()], point[...], cube[1, ..., ::2], a[point.ndim]
    v[2:], v[:-3], v[::-1], v[nine:two:-2], v[minus:], v[40:], v[-40:nine], v[5:2], empty[1:], v[::nine], a[::-2, 1:-1]
    v[picks], a[picks], a[:, picks], a[picks, labels]
    fortran[picks], fortran[:, picks], v[table % 9], v[[1, -1]], v[[]]
    cube[labels[:3] % 5, :, picks[:3]], cube[:, labels, picks], cube[1, :, picks], a[labels[:, None], picks], v[nothing]
    v[flags], a[mask], fortran[mask], a[mask[:, 0]], a[:, mask[0]], cube[:, mask], empty[empty > 0], v[octets % 19]
    v[1:] = v[:-1]; w[::-1] = w; a[1] = 2; b[:, 2:4] = column; ints[3] = 2.9; table[...] = a; None
    v[picks] = w; a[labels, picks] = 1; b[:, picks] = v; ints[labels] += 1; labels[labels] = labels[::-1]; None
    v[flags] = 0; a[mask] = b[mask]; w[flags] *= 2; b[mask[:, 0]] = row; ints[ints > 0] = single; None
    square += square.T; v[:-1] -= v[1:]; a /= a[0]; b[None] = cube[:1]; w[:3] = [1, 2, half]; None
    np.take(v, picks), a.take(picks, 1), np.take(fortran, table % 6, 0)
    np.take(a, nine), np.take(a, 2, 0), v.take(nothing)
    np.take(v, ints, mode="wrap"), np.take(a, ints, 1, mode="clip")
    np.take(v, picks, out=w), np.take(turned, [1, 2], 1)
    np.take_along_axis(a, table % 7 - 3, 1)
    np.take_along_axis(a, labels[None, :7], 0), np.take_along_axis(a, picks, None)
    np.take_along_axis(row, table % 7, 1), np.take_along_axis(fortran, (table % 6).copy("F"), 0)
    np.put_along_axis(a, a.argmax(1, keepdims=True), 0, 1); np.put_along_axis(b, table % 6, fortran, 0); None
    np.compress(flags, v), np.compress([1, 0, 1], a, 1), a.compress(mask[0, :5], 0), np.flatnonzero(fortran > 0)
    np.argwhere(mask), np.argwhere(special), np.where(flags), np.where(turned > 0), mask.nonzero(), np.argwhere(hollow)
    np.select([v > 2, v < 0], [w, 1], half), np.select([fortran > 0], [table])
    np.select([True], [1]), np.select([flags], [v32])
    np.copyto(a, row); np.copyto(v32, w, where=flags); np.copyto(octets, nine); np.copyto(ints, v, "unsafe"); None
    np.putmask(v, flags, w); np.putmask(a, mask, half); None
    np.putmask(fortran, mask, [1, 2, 3]); np.putmask(w, ints, v32[:5]); None
    np.fill_diagonal(a, 0); np.fill_diagonal(square, v); None
    np.fill_diagonal(fortran.T, [1, 2]); np.fill_diagonal(table, half); None
    np.diag(v), np.diag(small, 2), np.diag(v, minus)
    np.diag(a, 1), np.diag(empty, 1), np.diag(single, -1), np.diag(flags)
    np.triu(a), np.tril(a, minus), np.triu(fortran, 1), np.tril(cube), np.triu(v), np.tril(mask, 2), np.triu(gaps, nine)
""")
def test_result(row):
    agrees(row, exact=True)


@rows("""
    v[19]
    v[ints]
    a[1, 2, 3]
    v[half]
    v[w]
    v[mask[0]]
    a[picks, picks[:3]]
    v[::zero]
    empty[labels]
    v[ints] = 1; None
    v[flags] = w; None
    a[0] = v; None
    small[0] = 300; None
    ints[0] = np.nan; None
    np.broadcast_to(v, (2, 19))[0] = 1; None
    np.take(v, ints)
    np.take(empty, picks, mode="clip")
    np.take_along_axis(a, table, 1)
    np.take_along_axis(a, picks, 1)
    np.take_along_axis(a, table[:4] % 7, 1)
    np.put_along_axis(a, table, 1, 1)
    np.compress(flags, a, 0)
    np.select([v], [w])
    np.copyto(ints, half)
    np.copyto(octets, minus)
    np.copyto(v, a)
    np.putmask(v, mask, 1)
    np.diag(cube)
""")
def test_error(row):
    agrees(row, raises=True)


@rows("""
    a[0] = [[1, 2, 3, 4, 5, 6, 7]]; None
    v[True]
    np.fill_diagonal(a, 1, wrap=True)
""")
def test_refusal(row):
    refuses(row)
