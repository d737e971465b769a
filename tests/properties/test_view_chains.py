"""Chains of views and joins, read, returned and written through, against NumPy."""

import numpy as np
from generated_cases import Case, load
from hypothesis import given, note, settings
from hypothesis import strategies as st

EXTENTS = [0, 1, 1, 2, 2, 3, 3, 4, 5, 6, 6, 7, 8, 9, 12, 17]
LAYOUTS = ["C", "C", "C", "F", "strided", "reversed", "padded", "rotated"]


def random_slice(random):
    if random.random() < 0.3:
        return ":"
    start, stop = (random.choice(["", "", "", "", 0, 1, 2, -1, -2, 5, -7, "k", "-k"]) for _ in range(2))
    return f"{start}:{stop}:{random.choice(['', '', '', 2, 3, -1, -1, -2, -3])}"


def random_view(random, x, array):
    """The source of a view of `array`, whose name is `x`. It may be invalid."""
    rank = array.ndim
    axis, other = (random.randrange(-rank, rank) for _ in range(2))
    index = ", ".join(
        random.choice(["0", "-1", "k", "None", "..."]) if random.random() < 0.25 else random_slice(random)
        for _ in range(random.randint(1, rank))
    )
    factor = random.choice([1, 2, 2, 3, 4, f"{x}.shape[{axis}]", "k"])
    return random.choice(
        [f"{x}[{index}]"] * 5
        + [
            f"{x}.reshape(-1, {factor})",
            f"{x}.reshape({factor}, -1)",
            f"{x}.reshape({factor}, -1, 2)",
            f"{x}.reshape({x}.shape[::-1])",
            f"{x}.reshape({x}.shape[0] * {x}.shape[1], *{x}.shape[2:])",
            f"{x}.reshape(-1)",
            f"{x}.ravel()",
            f"{x}.T",
            f"{x}.transpose({random.sample(range(rank), rank)})",
            f"np.swapaxes({x}, {axis}, {other})",
            f"np.moveaxis({x}, {axis}, {other})",
            f"np.squeeze({x}, {axis})",
            f"{x}.squeeze()",
            f"np.expand_dims({x}, {axis})",
            f"np.broadcast_to({x}, ({factor}, *{x}.shape))",
            f"np.flip({x}, {random.choice([axis, None])})",
            f"np.diagonal({x}, {random.randint(-2, 2)}, {axis}, {other})",
            f"sliding_window_view({x}, {random.choice([1, 2, 3, 'k'])}, axis={axis})",
            f"np.split({x}, 2, axis={axis})[{random.randrange(2)}]",
            f"np.split({x}, [1, 3], axis={axis})[{random.randrange(3)}]",
        ]
    )


def random_copy(random, x, array):
    axis = random.randrange(-array.ndim, array.ndim)
    return random.choice(
        [
            f"np.concatenate([{x}, np.flip({x}) + 1], axis={axis})",
            f"np.concatenate([{x}[{random_slice(random)}], {x}, {x}[{random_slice(random)}]])",
            f"np.stack([{x}, {x} * 2], axis={axis})",
            f"np.roll({x}, {random.choice([1, -1, 5, 'k', '-k'])}, {random.choice([axis, None])})",
            f"np.tile({x}, {random.choice([2, 'k', (2, 1), (1, 3)])})",
            f"np.repeat({x}, {random.choice([1, 2, 3, 'k'])}, {random.choice([axis, None])})",
            f"np.pad({x}, {random.choice([1, (0, 2), (2, 1)])}, {random.choice(['constant', 'edge', 'wrap'])!r})",
            f"{x}.copy()",
            f"{x}.flatten()",
            f"{x} + 1",
            f"{x} - np.flip({x}, {axis})",
            f"{x}.sum(axis={axis}, keepdims=True)",
            f"np.cumsum({x}, axis={axis})",
        ]
    )


def random_write(random, x, earlier):
    return random.choice(
        [
            f"{x}[...] = -1",
            f"{x} += 100",
            f"{x}[{random_slice(random)}] *= 2",
            f"{x}[...] = np.flip({x})",
            f"{x} += np.flip({x}, 0)",
            f"{x}[1:] = {x}[:-1]",
            f"{x}[:-1] -= {x}[1:]",
            f"{x}[...] = np.arange({x}.size).reshape({x}.shape)",
            f"{x}[...] = {earlier}.ravel()[: {x}.size].reshape({x}.shape)",
            f"{x} -= {earlier}.sum()",
            f"{x}[{x} > 4] = 0",
        ]
    )


def view_chain(random, call_count=3):
    rank, dtype = random.randint(1, 3), random.choice(["float64", "float64", "int64", "float32", "int32", "uint8"])
    layout = random.choice(LAYOUTS)
    calls = []
    for _ in range(call_count):
        shape = tuple(random.choice(EXTENTS) for _ in range(rank))
        calls.append(f"(data({shape}, {dtype!r}, {layout!r}, high=99), {random.randint(0, 3)})")
        layout = layout if random.random() < 0.6 else random.choice(LAYOUTS)
    names = load("")
    names["x0"], names["k"] = eval(calls[0], names)
    arrays, lines, length = ["x0"], [], random.randint(2, 7)
    for _ in range(50):
        x, kind = arrays[-1] if random.random() < 0.8 else random.choice(arrays), random.random()
        if len(lines) == length or not np.ndim(names[x]) or names[x].size > 5000:
            break
        if kind < 0.2:
            line = random_write(random, x, random.choice(arrays))
        else:
            line = f"x{len(arrays)} = {(random_copy if kind < 0.42 else random_view)(random, x, names[x])}"
        try:
            exec(line, names)
        except (ValueError, IndexError, TypeError, OverflowError):
            continue
        lines.append(line)
        if kind >= 0.2:
            arrays.append(f"x{len(arrays)}")
    results = [random.choice(["{}", "{}", "{} * 2", "{}[None].sum(axis=-1)"]).format(x) for x in arrays[::-1]]
    lines.append(f"return ({', '.join(results[:1] + [each for each in results[1:] if random.random() < 0.2])},)")
    source = "def function(x0, k):\n" + "".join(f"    {line}\n" for line in lines)
    return Case(source, tuple(calls), order=not any(word in source for word in ("concatenate", "stack")))


@given(st.randoms(use_true_random=True))
def test_a_chain_of_views_does_what_numpy_does(random):
    case = view_chain(random)
    note(repr(case))
    case.check()


@settings(max_examples=settings().max_examples // 20)
@given(st.randoms(use_true_random=True))
def test_a_chain_stays_right_past_the_bound_on_variants(random):
    case = view_chain(random, call_count=30)
    note(repr(case))
    case.check()
