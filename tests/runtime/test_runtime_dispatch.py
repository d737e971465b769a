"""The native way from a call to its plan: steps, the chooser, and the bypass of the jitted function's frame."""

import gc
import operator
import sys
import types
import weakref

import numpy as np
import pytest
from oracle import assert_same, grid

import plait
from plait import runtime

MISS = object()


def variant_of(add_steps, value_count=1):
    steps = runtime.Steps(value_count)
    add_steps(steps)
    steps.finish(steps.constant("passed"))
    return steps.load(MISS)


@pytest.mark.parametrize(
    ("add_steps", "passing", "missing"),
    [
        (lambda s: s.require_identity(1, s.constant(None), True), [None], [0]),
        (lambda s: s.require_identity(1, s.constant(None), False), [0], [None]),
        (lambda s: s.require_type(1, s.constant(int)), [1], [True, 1.0]),
        (lambda s: s.require_length(1, 2), ["ab"], ["a", 2]),
        (lambda s: s.require_comparison(1, "==", s.constant(300)), [300, 300.0], [301, np.ones(2)]),
        (lambda s: s.require_comparison(1, "<=", s.constant(3)), [2, 3], [4, "a"]),
        (lambda s: s.require_comparison(1, ">", s.constant(3)), [4], [3, None]),
        (lambda s: s.require_membership(1, s.constant("a"), True), [{"a": 1}], [{}, 1]),
        (lambda s: s.require_membership(1, s.constant("a"), False), [{}], [{"a": 1}, 1]),
        (lambda s: s.item(s.attribute(1, "shape"), 1), [np.ones((2, 2))], [np.ones(2), 1]),
        (lambda s: s.converted(int, 1), ["1"], ["a"]),
    ],
)
def test_a_failed_test_or_a_path_that_leads_nowhere_is_a_miss(add_steps, passing, missing):
    variant = variant_of(add_steps)
    assert [variant(None, (value,)) for value in passing + missing] == ["passed"] * len(passing) + [MISS] * len(missing)
    assert variant(None, ()) is MISS


def test_other_errors_and_those_after_the_plan_are_raised():
    with pytest.raises(ZeroDivisionError):
        variant_of(lambda s: s.converted(operator.truediv, 1, 1))(None, (0,))
    with pytest.raises(ValueError, match="literal"):
        variant_of(lambda s: s.call(int, [1]))(None, ("a",))
    with pytest.raises(ValueError, match="literal"):
        variant_of(lambda s: s.run(int, [1], 0))(None, ("a",))


def test_each_exit_of_a_wrapped_plan_has_its_own_result():
    steps = runtime.Steps(1)
    taken = steps.run(lambda answer: answer, [1], 2)
    steps.after_exits([1])
    steps.finish(steps.pack([taken + 2, taken + 1]))
    steps.after_exits([0, 2])
    steps.finish(taken)
    variant = steps.load(MISS)
    assert [variant(None, (answer,)) for answer in [(1, "a", "b"), (0,), (2,), None]] == [("b", "a"), 0, 2, MISS]


def python_frames_in(call):
    names = []
    sys.setprofile(lambda frame, event, _: names.append(frame.f_code.co_name) if event == "call" else None)
    try:
        call()
    finally:
        sys.setprofile(None)
    return names[1:]


def test_a_compiled_call_runs_no_python():
    jitted, arguments = plait.jit(lambda x, box: (np.exp(x) * box.scale, x.sum()), strict=True), [grid(9)]
    arguments.append(types.SimpleNamespace(scale=2.0))
    jitted(*arguments)
    assert python_frames_in(lambda: jitted(*arguments)) == []


def test_every_kind_of_call_is_right_after_the_bypass():
    def scaled(x, factor=2.0):
        return x * factor

    def shifted(x, factor, shift=1.0):
        return x * factor + shift

    x, huge = grid(9), np.full(9, 1e308)

    def bypassed():
        jitted = plait.jit(scaled)
        jitted(*(x, 3.0))
        return jitted

    assert_same(bypassed()(*(x,)), x * 2)
    assert_same(bypassed()(*(x,), factor=5.0), x * 5)
    assert_same(bypassed()(*(x.astype("f4"), 3.0)), x.astype("f4") * 3)
    assert bypassed()(*([1], 2)) == [1, 1]
    with pytest.raises(TypeError, match="positional"):
        bypassed()(*(x, 1.0, 2.0))
    jitted = bypassed()
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        jitted(*(huge, 3.0))
    jitted = bypassed()
    scaled.__code__, scaled.__defaults__ = shifted.__code__, shifted.__defaults__
    assert_same([jitted(*(x, 3.0)) for _ in range(3)], [x * 3 + 1] * 3)


def test_a_plain_object_is_returned_after_one_run():
    def bump(x, token):
        x += 1
        return token

    jitted, x, token = plait.jit(bump, strict=True), np.zeros(9), object()
    assert all(jitted(*(x, token)) is token for _ in range(4))
    assert_same(x, np.full(9, 4.0))


def test_calls_leave_no_reference_behind(no_leaks):
    box = types.SimpleNamespace(weights=grid(9), index=2)
    jitted, x = plait.jit(lambda x, box, k=1: (x * box.weights, box, [x[box.index] * k]), strict=True), grid(9)

    def counts_after_calls():
        for box.index in (2, 3, 99):
            for arguments, options in [((x, box, 1), {}), ((x, box), {}), ((x,), {"box": box}), ((x[::2], box, 1), {})]:
                try:
                    jitted(*arguments, **options)
                except (IndexError, ValueError):
                    assert box.index == 99 or len(arguments[0]) != 9
        gc.collect()
        return [sys.getrefcount(each) for each in (x, box, box.weights, jitted.__wrapped__, plait.driver.state.MISS)]

    assert counts_after_calls() == counts_after_calls()


def test_what_a_function_closes_over_dies_with_it_and_without_the_collector():
    def make():
        weights = grid(9)
        jitted = plait.jit(lambda x: x * weights, strict=True)
        jitted(weights), jitted(weights)
        gc.collect()  # the compiler's own garbage
        return jitted, weakref.ref(weights)

    jitted, weights = make()
    del jitted
    assert weights() is None
