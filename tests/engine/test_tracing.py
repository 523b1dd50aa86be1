import functools
import math
import random

import numpy as np
import pytest
from helpers import M, assert_like_numpy, block_of, close, diagram, run, wave
from numpy import array, zeros

import blockloop as bl
from blockloop import blocks as b

TABLE = np.array([3.0, 1.0, 4.0, 1.0, 5.0])


def assigned(u):
    y = np.zeros((2, 3))
    y[0] = u[:3]
    view = y[1]
    view[1:] += u[0]
    y[y > 1] = 7
    np.fill_diagonal(y, u[1])
    copy = M.copy()
    copy[0, 0] = u[2]
    return y @ copy


def branches(u):
    if u[0] > 1 or not u[1] < 0:
        return np.sqrt(abs(u))
    if -1 < u[2] < 1:
        return 0.0 * u
    return u * max(u[0], u[1], 0.5) + min(u)


def counts(u):
    total = 0
    for value in u:
        if value > 0:
            total += value
    return total


def untaken_nan(u):
    return np.log(u[0]) if u[0] > 0 else -1.0


def written_at_a_signal(u):
    y = np.ones(5)
    y[int(abs(u[0]) * 2)] = u[1]
    if u[2] > 0:
        y[int(u[1])] += 1
    return y


def imports_inside(u):
    import numpy

    return numpy.linalg.solve(numpy.array([[u[0], 3], [-3, u[1] + 9]]), array([1, u[2]]) + zeros(2))


SMALL = [
    assigned, branches, counts, untaken_nan, written_at_a_signal, imports_inside,
    lambda u: np.array([[u[0], 1], [2, u[1]]]).T @ u[:2],
    lambda u: np.linalg.solve(M + np.outer(u, u), u),
    lambda u: np.linalg.solve([[0, u[0]], [u[1], 1]], np.eye(2)),
    lambda u: np.linalg.inv(M + np.diag(u) / 3) * np.linalg.det(M * u),
    lambda u: np.linalg.cholesky(np.eye(3) + np.outer(u, u)),
    lambda u: np.linalg.matrix_power(np.outer(u, u), 2) + np.trace(M * u),
    lambda u: np.cross(u, [1, 2, u[0]]) / np.linalg.norm([u[0], u[1]]),
    lambda u: np.block([[M, u[:, None]], [u, 1]]),
    lambda u: np.r_[u, 1, u[0]] + np.hstack([u[::-1], u[0], 2]),
    lambda u: np.stack([u, u**2], axis=1).reshape(2, 3).sum(axis=0),
    lambda u: np.einsum("i,ij->j", u, M) + np.kron(u, [1, 2])[:3],
    lambda u: np.convolve(u, u) + np.polyval(u, 0.5),
    lambda u: np.array([np.argmax(u), np.argmin(u), np.median(u), np.ptp(u)]),
    lambda u: np.sort(u) + np.cumsum(u) + np.cumprod(u),
    lambda u: TABLE[int(u[0])] + M[int(abs(u[1])), int(abs(u[2]))] + M[:, int(u[0])],
    lambda u: float(u[0] > 0) + round(u[1]) + abs(u[2]) + sum(u),
    lambda u: np.select([u > 1, u < -1], [u, -u], 0.5),
    lambda u: np.clip(np.array([u[0], u[1]]), [-1, 0], u[2] + 3),
    lambda u: np.full(3, u[0]) + np.zeros_like(u) + np.ones_like(u) + np.asarray(u, dtype=float),
    lambda u: np.sin([u[0], u[1]]) + np.sum([u[0], u[1]]) + np.maximum.reduce(u),
    lambda u: np.insert(np.delete(u, 0), 1, u[0]) + np.append(u[1:], 4),
]  # fmt: skip
ANY_SIZE = [
    lambda u: (u + 1) * (2 - u) / (3 + u) - u**3 + 2**u + (u + 3) ** -2 + (u + 3) ** 1.5,
    lambda u: u % 0.7 + u // 0.7 + np.fmod(u, -0.3) + u % -0.7,
    lambda u: np.floor(u) + np.ceil(u) + np.trunc(u) + np.round(u, 1) + np.sign(u) + np.sinc(u),
    lambda u: np.arcsin(u / 3) + np.arccos(u / 3) + np.arctan(u) + np.arctan2(u, u[::-1]),
    lambda u: np.sinh(u) + np.cosh(u) + np.tanh(u) + np.arcsinh(u) + np.tan(u / 2) + np.cbrt(u),
    lambda u: np.log(u + 3) + np.log10(u + 3) + np.log1p(u + 2) + np.expm1(u) + np.hypot(u, 1),
    lambda u: np.where((u > 0) & ~(u > 1) | (u <= -1.5), u, np.deg2rad(u)) + (u >= 0),
    lambda u: np.maximum(u, 0) + np.minimum(0.5, u) + u.clip(-1, 1) + np.heaviside(u, 0.5),
    lambda u: np.array([u.sum(), u.mean(), u.std(), u.max(), u.min(), u @ u, np.prod(u / 2)]),
    lambda u: np.array([np.any(u > 1.9), np.all(u > -1.9), np.linalg.norm(u, 1)]),
    lambda u: np.concatenate([u[1:], u[:1]]) - np.roll(u, 2) + np.diff(u, prepend=0),
    lambda u: np.outer(u, u[:2]).T @ u + (np.outer(u[:2], u) * u).sum(axis=1),
    lambda u: np.cos(np.arange(len(u) ** 2.0)).reshape(len(u), -1) @ u,
    lambda u: np.outer(u, u) @ np.outer(u, u[::-1])[:, :3] / len(u),
    lambda u: np.interp(u, [-1, 0, 0.5, 1.5], [2, 0, 1, 4]) + np.interp(u, [0, 1], [0, 1], -5, 5),
    lambda u: np.interp(u, np.linspace(-1.5, 1.5, 300), np.sin(np.arange(300))),
    lambda u: np.interp(u, np.linspace(-1.2, 1.2, 300) ** 3, np.sin(np.arange(300))),
    lambda u: np.searchsorted(np.linspace(-1, 1, 21), np.round(u, 1)) + TABLE[u.astype(int)],
]


@pytest.mark.parametrize("function", SMALL)
def test_small_arrays_compile_to_what_numpy_gives(function):
    assert_like_numpy(function)


@pytest.mark.parametrize("size", [3, 11, 75])
@pytest.mark.parametrize("function", ANY_SIZE)
def test_unrolled_and_looped_arrays_compile_to_what_numpy_gives(function, size):
    assert_like_numpy(function, size)


def test_nan_and_infinity_keep_their_meaning():
    def function(u):
        nan, inf = (u[0] - u[0]) / (u[0] - u[0]), 1 / (u[0] - u[0])
        values = [np.maximum(nan, 1), np.minimum(1, nan), np.maximum(u[0], nan), 0 * inf]
        return np.isnan(np.array([*values, np.clip(nan, 0, 1), np.fmax(nan, 1), np.sign(nan)]))

    with np.errstate(all="ignore"):
        assert_like_numpy(function)


def test_a_large_network_stays_a_small_graph():
    weights = [
        np.random.default_rng(0).normal(size=s) / 9 for s in ((128, 9), (128, 128), (3, 128))
    ]

    def network(u):
        return np.tanh(weights[2] @ np.maximum(weights[1] @ np.maximum(weights[0] @ u + 0.1, 0), 0))

    assert_like_numpy(network, 9)
    d = diagram(u=wave(9), y=(block_of(network), "u"))
    assert len(bl.Simulation(d).compilation.program.graph.nodes) < 300


def test_helpers_properties_and_super_are_traced():
    class Base(bl.Block):
        gain: float = 2.0
        offsets: np.ndarray = np.array([1.0, 2.0])

        @functools.cached_property
        def doubled(self):
            return 2 * self.gain if self.gain > 0 else 0.0

        @staticmethod
        def pair(a):
            y = np.zeros(2)
            y[0] = a
            return y

        def output(self, t, x, u):
            return self.pair(u) * self.doubled + self.offsets

    class Child(Base):
        def output(self, t, x, u):
            return np.clip(super().output(t, x, u), 0, 8)

    d = diagram()
    d.add("y", Child(gain=d.parameter("k", 1.0), offsets=[1, 3]), 1.5)
    sim = bl.Simulation(d)
    assert (
        sim["y"].tolist() == [4, 3] == Child(gain=1, offsets=[1, 3]).output(0, None, 1.5).tolist()
    )
    sim.set("k", -1)
    assert sim["y"].tolist() == [1, 3]
    assert np.zeros.__module__ == "numpy"


def loops(u):
    while u > 0:
        u = u - 1
    return u


def many_ifs(u):
    return sum(1 if np.sin(u * k) > 0 else 0 for k in range(1, 20))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda u: math.sin(u), r"np\.sin(.|\n)*math\.sin\(u\)"),
        (loops, r"`for`(.|\n)*while u > 0"),
        (many_ifs, r"np\.where"),
        (lambda u: np.linalg.eigvals(M * u), r"eigvals.*Callback"),
        (lambda u: u + np.random.normal(), r"context\.normal"),
        (lambda u: u + random.random(), r"context\.normal"),
        (lambda u: u + np.random.default_rng().normal(), r"context\.normal"),
        (lambda u: TABLE[u > TABLE], r"np\.where"),
        (lambda u: undefined_name, r"NameError(.|\n)*test_tracing\.py"),  # noqa: F821
    ],
)
def test_what_cannot_compile_shows_the_line_and_the_remedy(function, message):
    with pytest.raises(bl.DiagramError, match=message):
        bl.simulate(diagram(t=b.Clock(), y=(block_of(function), "t")))


def test_the_interpreter_runs_plain_python_with_numbers(capsys):
    class Talker(bl.Block):
        def output(self, t, x, u):
            return math.tanh(x)

        def derivative(self, t, x, u):
            print(f"u={u:.1f}")
            return 1 - math.sin(u)

    d = diagram(0.5, 1, y=(Talker(), "y"))
    result = bl.simulate(d, compiled=False, solver="euler")
    close(result["y"][1], math.tanh(0.5))
    assert capsys.readouterr().out.endswith("u=0.0\nu=0.5\n")


@pytest.mark.parametrize("method", ["output", "update", "derivative"])
def test_a_raise_stops_the_run_only_when_it_is_taken(method, compiled):
    def guarded(self, t, x, u):
        if u > 0.504:
            raise ValueError("the tank overflows")
        return u

    tank = type("Tank", (bl.Block,), {method: guarded})()
    d = diagram(t=b.Clock(), tank=(tank, "t"))
    assert bl.simulate(d, stop=0.5, compiled=compiled).time[-1] == 0.5
    # The solver finds the instant at which a derivative raises.
    when = r"0\.50400\d*" if method == "derivative" else r"0\.51"
    with pytest.raises(
        bl.SimulationError, match=f"'tank' at t = {when} s: the tank overflows"
    ) as failure:
        bl.simulate(d, compiled=compiled)
    assert failure.value.result.time[-1] == pytest.approx(0.505, abs=0.006)


def test_an_index_out_of_range_fails_the_run(compiled):
    d = diagram(1, 9, t=b.Clock(), y=(block_of(lambda u: TABLE[int(u)]), "t"))
    with pytest.raises(bl.SimulationError, match="t = 5 s: IndexError"):
        bl.simulate(d, compiled=compiled)


def test_a_state_of_named_parts_flows_and_jumps():
    class Ball(bl.Block):
        inputs = ()
        outputs = ("height", "bounces")

        def initial_state(self):
            return {"motion": np.array([1.0, 0.0]), "bounces": 0}

        def output(self, t, x):
            return x["motion"][0], x["bounces"]

        def derivative(self, t, x):
            return {"motion": np.array([x["motion"][1], -9.81])}

        def update(self, t, x):
            height, speed = x["motion"]
            if height <= 0 and speed < 0:
                return {"motion": np.array([0, -0.7 * speed]), "bounces": x["bounces"] + 1}
            return {}

    result = run(diagram(0.001, 1, ball=Ball()), solver="euler")
    close(result["ball.height"][-1], 0.23664368699999475)
    assert result["ball.bounces"][-1] == 1


@pytest.mark.parametrize("size", [2, 50])
def test_updates_read_the_state_from_before_any_of_them(size):
    class Swap(bl.Block):
        inputs = ()

        def initial_state(self):
            return {"a": np.arange(size) * 1.0, "b": np.ones(size)}

        def output(self, t, x):
            return x["a"]

        def update(self, t, x):
            return {"a": x["b"], "b": np.roll(x["a"], 1)}

    close(run(diagram(1, 2, y=Swap()))["y"][2], np.roll(np.arange(size), 1))


def test_a_block_cannot_keep_state_in_itself():
    class Forgetful(bl.Block):
        def output(self, t, x, u):
            self.last = u

    with pytest.raises(bl.DiagramError, match="frozen"):
        bl.simulate(diagram(y=(Forgetful(), 1)))


def test_a_change_of_code_or_of_a_global_shows_in_the_next_run(monkeypatch):
    d = diagram(y=(block_of(lambda u: u * TABLE[0]), 2))
    assert bl.simulate(d)["y"][0] == 6
    monkeypatch.setitem(globals(), "TABLE", np.array([5.0]))
    assert bl.simulate(d)["y"][0] == 10
    monkeypatch.setattr(type(d.entries["y"].block), "output", lambda self, t, x, u: -u)
    assert bl.simulate(d)["y"][0] == -2


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("stretch", [1e-9, 2, 12], ids=["even", "uneven", "very uneven"])
def test_searching_a_table_is_exact_at_and_beside_its_knots(side, stretch):
    knots = np.sinh(np.linspace(-stretch, stretch, 60)) + stretch / 3
    points = np.concatenate([np.nextafter(knots, way) for way in (-np.inf, knots, np.inf)])
    points = np.concatenate([points, (knots[1:] + knots[:-1]) / 2, [-1e300, 1e300]])

    class Search(bl.Block):
        def output(self, t, x, u):
            return np.searchsorted(knots, u, side=side)

    d = bl.Diagram(step=1, stop=1)
    d.add("y", Search(), d.add("u", bl.blocks.Input(points)))
    assert np.array_equal(bl.simulate(d)["y"][0], np.searchsorted(knots, points, side=side))
