from library_tables import agrees, refuses, rows, signed


@rows("""
    a.sum(), a.sum(0), fortran.sum(1), turned.sum((0, 2)), turned.sum(1), turned.max(0, keepdims=True), strided.min(-1)
    small.sum(), octets.prod(), flags.sum(), table.sum(0, np.int8), v32.sum(), a32.sum(0, np.float64), v.sum(dtype=int)
    hollow.sum(0), hollow.max(1), empty.prod(), empty.all()
    empty.any(), point.sum(), np.sum(half), a.sum(()), row.sum(0)
    special.max(), special.min(), special.argmax(), special[:4].argmin(), gaps.argmax(0), gaps.max(1), flags.argmin()
    fortran.argmax(), turned.argmin(1), a.argmax(1, keepdims=True), mask.any(0), v.all(), mask.max(1), np.sum([v, w])
    np.add.reduce(a), np.bitwise_xor.reduce(table, 1), np.logical_xor.reduce(v), np.fmax.reduce(gaps), np.amax(octets)
    a.sum(1, where=mask), a.max(0, initial=half), empty.min(initial=3), a.min(where=mask[0], initial=np.inf)
    table.sum(initial=2.7), v32.sum(initial=nine, where=flags), mask.all(1, where=a > 0), v.prod(where=False)
    a.sum(0, out=b[1]), np.max(a, 1, out=a[:, 0]), a.argmax(0, out=ints[:7]), v.mean(out=point), a.std(0, out=w[:7])
    a.mean(), table.mean(0), a32.mean(1, keepdims=True), flags.mean(), a.mean(0, np.float32), a.mean(1, where=mask)
    a.var(), a32.std(0, ddof=1), table.var(1, keepdims=True), single.var(ddof=two), empty.mean(), hollow.std(0)
    a.var(0, np.float32), a32.std(dtype=np.float64), a.var(1, where=mask), flags.var(), turned.std(1), v.var(ddof=half)
    np.nansum(gaps), np.nanmean(gaps, 0), np.nanmax(gaps, 0), np.nanmin(gaps), np.nanprod(gaps, 1), np.nansum(ints)
    np.nanvar(gaps, 1), np.nanstd(gaps, 0), np.nanvar(gaps, 1, ddof=6), np.nanstd(table, 0), np.nanmean(special)
    np.nanmean(v32), np.nanvar(a32, dtype=np.float64), np.nanmax(table, 1), np.nanmean(gaps, where=gaps != 1)
    np.count_nonzero(special), np.count_nonzero(mask, 0), np.ptp(a, 1), np.ptp(small), np.average(table, 0)
    np.average(v, weights=w), np.average(table, 1, ints[:7])
    np.average(a32, 0, b, keepdims=True), np.average(v32, 0, ints)
    np.average(a, (0, 1), b), np.average(v, -1, ints), point.var(), small.mean(dtype=np.int8), v.mean(())
    np.linalg.norm(a), np.linalg.norm(table, axis=1), np.linalg.norm(v, 1), np.linalg.norm(a32, np.inf, 0, True)
    np.linalg.norm(a, -np.inf, 1), np.linalg.norm(v, half * 3), np.linalg.norm(special, half * 0)
    scipy.special.softmax(a, 1), scipy.special.softmax(ints), scipy.special.log_softmax(a32, 0)
    scipy.special.logsumexp(a), scipy.special.logsumexp(a32, 1, keepdims=True), scipy.special.logsumexp(table, 0)
    x = np.add.outer(special, special[:2]); scipy.special.logsumexp(x, 1), scipy.special.log_softmax(x, 1)
    scipy.special.logsumexp([0, -40]), scipy.special.logsumexp(half), scipy.special.logsumexp(gaps, (0, 1))
    v.cumsum(), np.cumsum(a), np.cumsum(a, 0), fortran.cumsum(0), np.cumsum(turned, 1), small.cumsum(), np.cumsum(empty)
    np.cumprod(w), flags.cumsum(), np.cumsum(v32, dtype=float)
    np.cumsum(hollow, 0), np.cumsum(half), np.nancumsum(gaps, 1)
    np.maximum.accumulate(special), np.minimum.accumulate(table)
    np.logical_or.accumulate(v), np.subtract.accumulate(a, 1)
    np.cumsum(v, out=v), np.cumsum(labels, out=ints)
    1 / np.cumsum(-np.zeros(3)), np.cumsum(column, 1), w[flags].cumsum()
    np.logaddexp.accumulate(w), np.divide.accumulate(b)
    np.fmin.accumulate(gaps, 1), np.add.accumulate(flags, dtype=bool)
""")
def test_result(row):
    agrees(row)


@rows("""
    empty.max()
    hollow.argmin(0)
    a.sum(2)
    a.sum((0, 0))
    a.max(where=mask)
    a.sum(where=flags)
    a.sum(where=b)
    a.sum(0, out=v)
    small.max(initial=300)
    np.bitwise_or.reduce(v)
    np.nanmax(empty)
    np.ptp(flags)
    np.average(v, weights=w * 0)
    np.average(v, weights=single)
    np.average(a, 0, v)
    np.cumsum(a, 2)
    np.subtract.accumulate(flags)
""")
def test_error(row):
    agrees(row, raises=True)


@rows("""
    a32.sum(0, out=b[0])
    np.nansum(v, None, None, None, False, None)
    scipy.special.logsumexp(v, b=w)
""")
def test_refusal(row):
    refuses(row)


def test_long_scans_agree_when_divided_among_threads():
    agrees("a.cumsum(0), a.cumsum(1), np.cumsum(a * 3)", exact=True, a=signed(700, 600) / 7)
