"""Classes, named tuples and containers, as people write them around array code."""

import collections
import copy
import dataclasses
import enum
import functools
import threading
import types
from typing import NamedTuple

import numpy as np
import pytest
from oracle import assert_same, grid

import plait

CASES = []


def case(*args, strict=True, whole=False):
    """`whole` asks for a single region."""
    return lambda function: CASES.append(pytest.param(function, args, strict, whole, id=function.__name__)) or function


def unfolded(value, seen):
    """Plain data that shows an object's class, its attributes and which of its parts are one object."""
    if isinstance(value, np.generic | float | int | str | enum.Enum | type | None):
        return value
    if not isinstance(value, tuple):
        if id(value) in seen:
            return f"same as {seen[id(value)]}"
        seen[id(value)] = len(seen)
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, tuple | list | dict):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
    else:
        parts = [*getattr(value, "__dict__", {}).items()]
        parts += [(name, getattr(value, name)) for name in getattr(value, "__slots__", ())]
    return type(value), [(key, unfolded(part, seen)) for key, part in parts]


def outcome(function, args):
    try:
        result = function(*args)
    except plait.CompileError:
        raise
    except Exception as error:
        result = type(error)
    return copy.deepcopy(unfolded((result, args), {}))


class Pair(NamedTuple):
    low: float
    high: float = 9.0

    def width(self):
        return self.high - self.low

    @property
    def middle(self):
        return (self.low + self.high) / 2


class Vector(NamedTuple):
    x: float
    y: float

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, scale):
        return Vector(scale * self.x, scale * self.y)

    def __lt__(self, other):
        return self.y < other.y


class Noted(collections.namedtuple("Noted", "value")):
    scale = 2.0


@dataclasses.dataclass
class State:
    u: np.ndarray
    t: float = 0.0
    notes: list = dataclasses.field(default_factory=list)
    total: float = dataclasses.field(init=False)

    def __post_init__(self):
        self.total = self.u.sum()


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    u: np.ndarray
    steps: int = 0


class Mode(enum.Enum):
    FAST = 1
    SLOW = 2


class Simulation:
    steps = 0

    def __init__(self, u, dt=0.25):
        self.u, self.dt, self.t = u * 1.0, dt, 0

    def step(self):
        self.u = self.u + self.dt * np.roll(self.u, 1)
        self.t += self.dt
        self.steps += 1

    def __call__(self, x):
        return x * self.dt + self.u

    def __getitem__(self, position):
        return self.u[position] * 2

    @property
    def rate(self):
        return 1 / self.dt

    @rate.setter
    def rate(self, rate):
        self.dt = 1 / rate

    @functools.cached_property
    def first_total(self):
        return self.u.sum()


class Slotted:
    __slots__ = ("count", "u")

    def __init__(self, u):
        self.count, self.u = 0, u


X = grid(9)


@case(X, whole=True)
def named_tuples_made_and_returned(x):
    span = Pair(x.min(), high=x.max())
    return span, Pair(1, 2), (Pair(0),), span.width() * x, span.middle, span._replace(low=0), span._asdict()


@case(X, Vector(1.0, 2.0), whole=True)
def operators_of_a_named_tuple(x, v):
    total = v + 2 * Vector(x, x * 3)
    total += v
    return total, v < Vector(0.0, 5.0), Pair(1, 2) * 2


@case(X, Vector(1.0, 2.0), strict=False)
def mirrored_operator_of_a_named_tuple(x, v):
    return x + 1, Pair(0.0, 5.0) > v, len(x) * v


def with_own_scale(noted):
    noted.scale = 5.0
    return noted


@case(with_own_scale(Noted(X)), strict=False)
def named_tuple_with_attributes(noted):
    return noted.value * noted.scale


@case(X, whole=True)
def dataclasses_made_and_returned(x):
    state = State(x * 2, t=x[0])
    state.t += 1
    state.notes.append(x)
    return state, state, Frozen(state.u + 1), types.SimpleNamespace(a=state.u)


@case(X, strict=False)
def frozen_dataclass_assigned(x):
    made = Frozen(x * 2)
    made.steps = 1


@case(Frozen(X), 7, whole=True)
def dataclass_carried_by_a_loop(state, n):
    best = state
    for _ in range(n):
        state = Frozen(state.u * 3 % 11, state.steps + 1)
        if state.u[0] > best.u[0]:
            best = state
    return state.u + 0, state.steps, best.steps


@case(X, 7, whole=True)
def containers_carried_by_a_loop(x, n):
    layers, state = [x, x * 2], {"u": x, "t": 0.0}
    for _ in range(n):
        layers = [each % 5 + 1 for each in layers]
        state = {"u": state["u"] + layers[0], "t": state["t"] + 0.5}
    return layers, state


@case(X, 0, strict=False)
def carried_list_keeps_its_identity(x, n):
    first = last = [x * 2]
    for _ in range(n):
        last = [last[0] + 1]
    last.append(1)
    return first, last


@case(X, strict=False)
def chosen_object_keeps_its_identity(x):
    a, b = State(x + 1), State(x + 2)
    chosen = a if x[0] > 0 else b
    chosen.t = 5.0
    return a.t, a, chosen


@case(X, 3, strict=False)
def two_names_for_an_object_made_in_a_loop(x, n):
    a = b = None
    for _ in range(n):
        a = b = State(x + 1)
    a.t = 1.0
    return a, b


@case(Simulation(X), 5, whole=True)
def attributes_assigned_in_a_loop(simulation, n):
    simulation.rate = 8.0
    while simulation.t < n / 4:
        simulation.step()
        if simulation.u[0] > 1e9:
            simulation.diverged = True
    return simulation.u, simulation(simulation.u), simulation[2]


@case(X, 5)
def object_made_and_then_stepped(x, n):
    simulation = Simulation(x)
    for _ in range(n):
        simulation.step()
    return simulation


@case(Slotted(X), 5, whole=True)
def slots_assigned_in_a_loop(box, n):
    for _ in range(n):
        box.u += 1
        box.count += 1


@case({"u": X, "t": 0, "name": "a"}, 5, whole=True)
def entries_assigned_in_a_loop(state, n):
    for _ in range(n):
        state["u"] = state["u"] % 7 + 1
        state["t"] += 0.5
    for key, value in state.items():
        if key == "u":
            state["t"] = value.sum()
    return [*state.values()]


@case([X, X * 2, 0], 5, whole=True)
def items_assigned_in_a_loop(weights, n):
    for _ in range(n):
        for i, each in enumerate(weights[:2]):
            weights[i] = each - weights[i - 1] % 3
        weights[-1] += 1
    for each in weights:
        weights[1] = each
    return [*weights]


@case(X, strict=False)
def list_that_grows_on_the_last_trip(x):
    steps, later = [1, 2], {}
    for step in steps:
        x = x + step
        if step == 2:
            steps.append(7)
    values = later.values()
    later["a"] = 5
    return x, x * sum(values)


@case(X, 5)
def local_dict_assigned_in_a_loop(x, n):
    state = {"u": x, "t": 0}
    for _ in range(n):
        state["u"] = state["u"] % 7 + 1
    return state


@case(Simulation(X), 20, whole=True)
def failure_keeps_earlier_assignments(simulation, n):
    for i in range(n):
        simulation.step()
        simulation.last = simulation.u[i]


@case(Simulation(X), 20, strict=False)
def failure_after_a_write_keeps_earlier_assignments(simulation, n):
    for i in range(n):
        simulation.t += 1
        simulation.u[i] = i


@case(Simulation(X), 20, whole=True)
def raise_keeps_earlier_assignments(simulation, n):
    for _ in range(n):
        simulation.u += 1
        simulation.t += 1
        if simulation.u[0] > 4:
            raise ValueError("too large")


@case(Simulation(X), strict=False)
def assignment_seen_by_a_handler(simulation):
    try:
        simulation.t = simulation.u.sum()
        simulation.u[int(simulation.t)]
    except IndexError:
        return simulation.t


@case(X, Mode.SLOW, whole=True)
def enumerations(x, mode):
    return (x + 1 if mode is Mode.FAST else x * 2), mode == Mode.SLOW, mode != Mode.SLOW, mode


@case(X, whole=True)
def closure_does_not_see_a_comprehensions_variable(x):
    k = 3

    def scaled(v):
        return v * k

    return [scaled(x) + k for k in range(2)]


def scaler(x):
    k = 1
    scaled = lambda v: v * k  # noqa: E731
    if x[0] > 0:
        k = 2
        return scaled
    raise ValueError


@case(X, strict=False)
def returned_closure_sees_its_own_path(x):
    return scaler(x)(x)


@case(X, whole=True)
def assignment_expressions(x):
    while (top := x.max()) > 3:
        x = x / 2
    if (low := x.min()) < top:
        return (y := x - low) * y, top


@case(X, strict=False)
def assignment_expression_that_is_skipped(x):
    y = 1
    return x[0] > 5 and (y := x.sum()), y, x * 2


@case(grid(9, dtype=int), 3, whole=True)
def dtype_that_changes_inside_a_tuple(c, n):
    start = 0
    for _ in range(n):
        c = np.concatenate((c[1:], c[:1])) / 2
        c[start:][:1] = np.array([start, c[0]]).sum()
        start = c.argmax()
    return c


@case(X, whole=True)
def list_extended_in_place(x):
    parts = same = [x]
    parts += [x * 2]
    return same, isinstance(x[0], int | float)


@case(types.SimpleNamespace(done=False), X, whole=True)
def loop_that_sets_its_own_flag(control, x):
    while not control.done:
        x = x / 2
        control.done = bool(x.max() < 1)
    return x


@pytest.mark.parametrize(("function", "args", "strict", "whole"), CASES)
def test_same_as_python_on_every_call(function, args, strict, whole):
    compiled, ours, theirs = plait.jit(function, strict=strict), copy.deepcopy(args), copy.deepcopy(args)
    for _ in range(2):
        assert_same(outcome(compiled, ours), outcome(function, theirs))
    if whole:
        assert len(plait.explain(function, *copy.deepcopy(args)).regions) == 1
        assert sum(compiled.cache_info()) > 0


def test_a_loop_sees_another_thread_clear_its_flag():
    @plait.jit
    def spin(control, x):
        trips = 0
        while control.running and trips < 10**9:
            x, trips = x * 2 % 7 + 1, trips + 1
        return trips

    assert spin(types.SimpleNamespace(running=False), X) == 0
    control = types.SimpleNamespace(running=True)
    threading.Timer(0.5, setattr, [control, "running", False]).start()
    assert spin(control, X) < 10**9


def test_an_assignment_is_seen_through_every_name_of_the_object():
    def carry(a, b):
        a.u = a.u + 1
        return b.u * 2

    compiled = plait.jit(carry, strict=True)
    for same in (False, True, False):
        first, second = Simulation(X), Simulation(X)
        assert_same(compiled(first, first if same else second), (X + same) * 2)
        assert_same(first.u, X + 1)


def test_a_guard_does_not_compute_a_cached_property_early():
    @plait.jit
    def bumped(simulation):
        simulation.u += 1
        return simulation.first_total

    used = Simulation(X)
    assert used.first_total == bumped(used) == X.sum()
    assert bumped(Simulation(X)) == X.sum() + 9
