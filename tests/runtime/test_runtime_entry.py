"""The entry's guards, its conversion of arguments and results, and who owns what afterwards."""

import gc
import pickle
import sys
import weakref

import numpy as np
import pytest

from plait import runtime
from plait.runtime import Slot
from plait.runtime.loader import LoadedCode

pytestmark = pytest.mark.usefixtures("no_leaks")

F8 = np.dtype(np.float64)
INT = Slot("python", np.dtype(np.int64))


def array(rank, kind="array", dtype=F8):
    return Slot(kind, np.dtype(dtype), rank)


def copying(count):
    return "\n".join(f"%w{n} = load i64, ptr %in[{n}]\nstore i64 %w{n}, ptr %out[{n}]" for n in range(count))


def describing(*outputs, writeable=1):
    """Hands over one reference to %owner for each (byte offset from %data, shape, strides)."""
    lines, word = [], 0
    for number, (offset, shape, strides) in enumerate(outputs):
        lines += ["call void @plait_retain(ptr %owner)", f"%data{number} = getelementptr i8, ptr %data, i64 {offset}"]
        for value in ["ptr %owner", f"ptr %data{number}", *(f"i64 {n}" for n in (writeable, *shape, *strides))]:
            lines.append(f"store {value}, ptr %out[{word}]")
            word += 1
    return "\n".join([*lines, "call void @plait_release(ptr %owner)", "ret i32 0"])


FROM_INPUT = "%owner = load ptr, ptr %in[0]\n%data = load ptr, ptr %in[1]\n"
FROM_BLOCK = """
%owner = call ptr @plait_reserve(ptr null, i64 48)
%data = getelementptr i8, ptr %owner, i64 0
store <6 x double> <double 0.0, double 1.0, double 2.0, double 3.0, double 4.0, double 5.0>, ptr %data, align 64
"""


@pytest.fixture
def echo(make_plan):
    return lambda slot, output=None: make_plan(copying(slot.words) + "\nret i32 0", [slot], [[output or slot]])


@pytest.mark.parametrize(
    ("dtype", "accepted", "refused"),
    [
        (bool, [True, False], [1, np.True_, None]),
        (np.int64, [0, -1, 2**63 - 1, -(2**63)], [2**63, -(2**63) - 1, True, 1.0, np.int64(1)]),
        (np.float64, [1.5, -0.0, float("inf")], [1, np.float64(1), "1"]),
    ],
)
def test_python_scalars_match_exactly(echo, dtype, accepted, refused):
    plan = echo(Slot("python", np.dtype(dtype)))
    assert [repr(plan(value)) for value in accepted] == [repr((0, value)) for value in accepted]
    assert [plan(value) for value in refused] == [None] * len(refused)


@pytest.mark.parametrize("code", "?bhilBHILefd")
def test_numpy_scalars_round_trip(echo, code):
    dtype = np.dtype(code)
    plan, value = echo(Slot("numpy", dtype)), np.array(-3).astype(dtype)[()]
    _, result = plan(value)
    assert type(result) is dtype.type and result == value
    assert plan(value.item()) is None and plan(np.array(value)) is None


def test_an_array_arrives_as_words(make_plan):
    plan = make_plan(copying(7) + "\nret i32 0", [array(2)], [[INT] * 7])
    x = np.zeros((4, 6))[::-1, ::2]
    assert plan(x) == (0, id(x) | 1, x.ctypes.data, 1, 4, 3, -48, 16)
    x.flags.writeable = False
    assert plan(x)[3] == 0


def test_array_guards(echo):
    plan, x = echo(array(1)), np.zeros(3)
    for refused in (np.zeros((3, 1)), x.astype("f4"), x.astype("i8"), x.astype(">f8"), np.ma.array(x), [0.0], 0.0):
        assert plan(refused) is None
    assert plan() is None and plan(x, x) is None
    for accepted in (pickle.loads(pickle.dumps(x)), np.zeros(25, np.uint8)[1:].view(F8), np.zeros(0)):
        assert plan(accepted)[1] is accepted


@pytest.mark.parametrize("x", [np.array(2.0), np.ones((2, 3), np.complex128).T, np.ones((1, 2, 3), np.float16)])
def test_an_input_returns_as_itself_or_as_a_view(echo, x):
    slot = array(x.ndim, dtype=x.dtype)
    same, view = echo(slot), echo(slot, array(x.ndim, "view", x.dtype))
    owner = x if x.base is None else x.base
    counts = sys.getrefcount(x), sys.getrefcount(owner), sys.getrefcount(x.dtype)
    for _ in range(100):
        assert same(x)[1] is x
        assert view(x)[1] is not x and view(x)[1].base is owner
    assert (sys.getrefcount(x), sys.getrefcount(owner), sys.getrefcount(x.dtype)) == counts


@pytest.mark.parametrize("word", [0, 1])
@pytest.mark.parametrize("base", [False, True])
def test_a_view_is_writeable_only_if_the_word_and_the_base_are(make_plan, word, base):
    plan = make_plan(FROM_INPUT + describing((8, [2], [16]), writeable=word), [array(1)], [[array(1)]])
    x = np.arange(5.0)
    x.flags.writeable = base
    _, view = plan(x)
    assert view.tolist() == [1, 3] and view.base is x and view.flags.writeable == bool(word and base)


@pytest.mark.parametrize(
    ("offset", "shape", "strides", "owns"),
    [
        (0, (), (), True),
        (0, (2, 3), (24, 8), True),
        (0, (2, 3), (8, 16), True),
        (0, (3, 1, 2), (8, 800, 24), True),
        (0, (0, 3), (0, 0), True),
        (0, (3,), (16,), False),
        (0, (2, 2), (8, 8), False),
        (0, (2, 3), (0, 8), False),
        (8, (5,), (8,), False),
        (40, (6,), (-8,), False),
    ],
)
def test_a_dense_result_owns_its_block(make_plan, offset, shape, strides, owns):
    _, result = make_plan(FROM_BLOCK + describing((offset, shape, strides)), [], [[array(len(shape))]])()
    np.testing.assert_array_equal(result, np.ndarray(shape, F8, np.arange(6.0), offset, strides), strict=True)
    assert result.flags.owndata == owns and result.flags.writeable and result.flags.aligned
    assert result.base is None if owns else result.base.tolist() == [0, 1, 2, 3, 4, 5]


def test_outputs_share_one_wrapper_whatever_their_order(make_plan):
    whole, turned = (0, (2, 3), (24, 8)), (0, (3, 2), (8, 24))
    slots = [array(2, "view"), array(2), array(2), array(2)]
    _, view, first, second, other = make_plan(FROM_BLOCK + describing(turned, whole, whole, turned), [], [slots])()
    assert first is second and first.flags.owndata and view.base is first and other.base is first
    del first, second, other
    assert view.tolist() == [[0, 3], [1, 4], [2, 5]]


def test_a_result_outlives_its_plan_and_behaves_as_any_array(make_plan):
    _, result = make_plan(FROM_BLOCK + describing((0, [6], [8])), [], [[array(1)]])()
    gc.collect()
    result.resize(100_000, refcheck=False)
    assert result[:7].tolist() == [0, 1, 2, 3, 4, 5, 0]
    result.resize(2, refcheck=False)
    assert pickle.loads(pickle.dumps(result)).tolist() == [0, 1]


def test_data_without_an_owner_is_copied(make_plan):
    body = "%owner = inttoptr i64 0 to ptr\n%data = getelementptr i8, ptr @pair, i64 0\n" + describing((0, [2], [8]))
    _, result = make_plan(body, [], [[array(1)]], "@pair = internal constant [2 x double] [double 1.0, double 2.0]")()
    assert result.tolist() == [1, 2] and result.flags.owndata


def test_a_failed_export_releases_every_output(make_plan):
    good, negative = (0, [6], [8]), (0, [-1], [8])
    with pytest.raises(ValueError, match="negative"):
        make_plan(FROM_BLOCK + describing(good, negative, good), [], [[array(1)] * 3])()


def test_statuses(make_plan):
    body = copying(1) + "\ncall void @plait_release_gil(ptr %call)\n%status = trunc i64 %w0 to i32\nret i32 %status"
    plan = make_plan(body, [INT], [[], [INT]])
    assert (plan(0), plan(1), plan(runtime.MISS)) == ((0,), (1, 1), None)
    with pytest.raises(MemoryError):
        plan(runtime.OUT_OF_MEMORY)
    with pytest.raises(SystemError):
        plan(2)


def test_the_code_dies_with_the_builtin(make_plan):
    plan = make_plan("ret i32 0")
    code = weakref.ref(next(part for part in plan.__self__ if isinstance(part, LoadedCode)))
    del plan
    assert code() is None


@pytest.mark.parametrize(
    "slot", [Slot("list", F8), array(1, "view"), array(1, dtype=object), Slot("python", np.dtype("f4"))]
)
def test_impossible_inputs_are_rejected(make_plan, slot):
    with pytest.raises(ValueError):
        make_plan("ret i32 0", [slot])
