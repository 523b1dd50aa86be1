"""The ways in which people structure a block's code."""

import collections
import dataclasses
import functools
import numbers

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from helpers import M, assert_like_numpy, block_of, close, diagram, response, run

import blockloop as bl
from blockloop import blocks as b

GEARS = (3, 2, 1, 1)
TABLES = {"gains": np.array([1, 2, 4]), "pad": lambda u: np.r_[u, np.zeros(1)]}


@dataclasses.dataclass(frozen=True)
class Body:
    inertia: np.ndarray

    def loaded(self, load):
        if load > 100:
            raise ValueError("too heavy")
        inertia = self.inertia.copy()
        inertia[0, 0] += float(load)
        return Body(inertia)

    def __call__(self, torque):
        return np.linalg.solve(self.inertia, torque)


BODY = Body(M + 3 * np.eye(3))


def through_a_view(u):
    table = np.zeros((3, 40))
    table[int(abs(u[0]))][1:][2] = u[1]
    table[int(abs(u[2]))] += 1
    return table[:, :4]


def without_else(u):
    if abs(u[0]) <= 1:
        y = 0.0
    elif u[0] > 1:
        return u[0] - 1
    elif u[0] < -1:
        y = u[0] + 1
    return y


def handles_a_singular_matrix(u):
    try:
        return np.linalg.solve(np.diag(u > 0) * 2.0, u)
    except np.linalg.LinAlgError:
        return -u


def asks_for_types(u):
    kinds = [isinstance(u, np.ndarray), isinstance(u[0], numbers.Real), isinstance(u[0], float)]
    return np.array(
        [*kinds, isinstance(M, np.ndarray), hasattr(u[0], "__len__"), np.isscalar(u[0])]
    )


@pytest.mark.parametrize(
    "function",
    [
        through_a_view,
        without_else,
        handles_a_singular_matrix,
        asks_for_types,
        lambda u: BODY.loaded(u[0])(u) + functools.partial(BODY.loaded, 1)()(u),
        lambda u: TABLES["pad"](u) * TABLES["gains"][int(u[0])] + GEARS[int(u[1])],
        lambda u: np.linspace(0, u[0], 4) + np.linspace(u[1], 1, 4, endpoint=False),
        lambda u: (float(u[0]) > 0) + (float(u[1]) > 1) + np.cumsum(u > 0),
        lambda u: np.cross((0, 0, 1), u) + np.dot((1, 2, 3), u) + np.poly1d([1, 2, 3])(u),
        lambda u: np.divide(1, u, out=np.full(3, 9.0), where=u > 0) + np.full(3, u[0], dtype=int),
        lambda u: np.pad(u, (1, 2), constant_values=5) + np.average(u, weights=[1, 2, 3]),
        lambda u: np.argsort(np.round(u)) + scipy.special.expit(u) + np.zeros_like(u, shape=(2, 3)),
    ],
)
def test_it_compiles_to_what_numpy_gives(function):
    assert_like_numpy(function)


@pytest.mark.parametrize(
    "function",
    [
        np.median,
        np.cumsum,
        lambda u: np.einsum("ij,j", np.outer(u, np.arange(200)), u) / 1000,
        lambda u: np.convolve(u, np.hanning(50), "same"),
    ],
)
def test_long_vectors_stay_loops(function):
    assert_like_numpy(function, 200)
    d = diagram(u=b.Input(np.zeros(200)), y=(block_of(function), "u"))
    assert len(bl.Simulation(d).traced.graph.nodes) < 1500


def test_masks_flags_and_counters_keep_their_types():
    class Latch(bl.Block):
        mask: np.ndarray = np.array([False, True])
        order: np.ndarray = np.array([0, 1])

        def initial_state(self):
            return {"on": False, "count": 0}

        def output(self, t, x, u):
            y = np.array([u, M[0][x["count"]]])[self.order]
            y[self.mask] *= x["on"]
            return y

        def update(self, t, x, u):
            return {"on": (u > 1) | (x["on"] & (u > -1)), "count": (x["count"] + 1) % 3}

    assert response(Latch(order=[1, 0]), [2, 0.5, -3, 1]).tolist() == [
        [2, 0],
        [1, 0.5],
        [0, -3],
        [2, 0],
    ]


class Accumulator:
    total = 0.0

    def add(self, value):
        self.total += value
        return self.total


@pytest.mark.parametrize(
    ("make", "use"),
    [
        (Accumulator, lambda hidden, u: hidden.add(u)),
        (lambda: collections.deque([0.0]), lambda hidden, u: hidden.append(u) or hidden.popleft()),
        (lambda: np.random.default_rng(0), lambda hidden, u: u + hidden.normal()),
        (lambda: np.zeros(2), lambda hidden, u: hidden.fill(u) or u),
    ],
)
def test_state_that_hides_outside_x_is_refused(make, use):
    class Hiding(bl.Block):
        @functools.cached_property
        def hidden(self):
            return make()

        def output(self, t, x, u):
            return use(self.hidden, u)

    with pytest.raises(bl.DiagramError, match=r"state x|context\.normal|read-only"):
        bl.simulate(diagram(t=b.Clock(), y=(Hiding(), "t")))


def with_fallback(u):
    try:
        return np.linalg.pinv(M * u)
    except Exception:
        return np.zeros((3, 3))


@pytest.mark.parametrize(
    "function",
    [with_fallback, lambda u: scipy.linalg.inv(M * u + 1), lambda u: np.array([0, 0]).fill(u)],
)
def test_what_cannot_compile_is_refused_and_never_replaced(function):
    with pytest.raises(bl.DiagramError):
        bl.simulate(diagram(t=b.Clock(), y=(block_of(function), "t")))


def test_the_interpreter_runs_scipy():
    d = diagram(y=(block_of(scipy.linalg.inv), [M]))
    close(bl.simulate(d, compiled=False)["y"][0] @ M, np.eye(3))


def test_a_design_in_a_cached_property_is_plain_python():
    class Designed(bl.Block):
        poles: "UndefinedName" = None  # noqa: F821

        @functools.cached_property
        def gains(self):
            gains = np.array(self.poles)
            np.add.at(gains, [0, 0], 1)
            return gains

        def output(self, t, x, u):
            return self.gains[int(u)]

    assert run(diagram(y=(Designed([1, 2]), 0)), parameters={"y.poles": range(5, 7)})["y"][0] == 7


def test_mistakes_in_a_class_are_named():
    with pytest.raises(bl.DiagramError, match="the method is 'derivative'"):
        type("Typo", (bl.Block,), {"derivatives": lambda self, t, x, u: u})
    with pytest.raises(bl.DiagramError, match="@dataclass"):
        diagram(y=dataclasses.dataclass(type("Decorated", (bl.Block,), {}))())
