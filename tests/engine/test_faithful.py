"""A compiled block does what its Python does, or is refused."""

import contextlib
import dataclasses
import decimal
import logging
import math
import sys
import types

import numpy as np
import pandas as pd
import pytest
import scipy.interpolate
import scipy.linalg
import scipy.stats
from helpers import M, block_of, close, diagram, refusal, response, samples

import blockloop as bl
from blockloop import blocks as b
from blockloop.engine.tracing import dispatch, functions

TABLE = np.array([3.0, 1.0, 4.0])
CURVE = scipy.interpolate.interp1d([0, 1, 2], [0, 10, 40])
OPTIONS = types.SimpleNamespace(gain=1.0)


def falling_back(function, errors, fallback=-1.0):
    def guarded(u):
        try:
            return function(u)
        except errors:
            return fallback

    return block_of(guarded)


@dataclasses.dataclass(frozen=True)
class Motor:
    kv: float


BIG = Motor(900)
LIMITS = {BIG: 40}


def through_a_window(u):
    a = np.zeros(4)
    windows = np.lib.stride_tricks.sliding_window_view(a, 2)
    a[1] = u
    return windows.sum()


def by_its_class(u):
    match u * np.ones(2):
        case np.ndarray():
            return u
    return -1


def clipped_in_place(u):
    a = np.array([u, -u])
    np.clip(a, -1, 1, a)
    return a


@pytest.mark.parametrize(
    ("function", "values", "wanted"),
    [
        (lambda u: (u / 2).is_integer(), [0, 1, 2, 3], [1, 0, 1, 0]),
        (lambda u: np.array([u]).astype(np.int16)[0], [50_000, -1.5], [-15_536, -1]),
        (lambda u: np.uint8(u) + np.uint8(200), [100, 1], [44, 201]),
        (lambda u: (u > 0) + (u > 1), [2, 0], [1, 0]),
        (lambda u: (float(u) > 0) + (float(u) > 1), [2, 0], [2, 0]),
        (lambda u: np.diff(u * np.array([1, -1, 1, -1]) > 0).sum(), [1, 0], [3, 0]),
        (clipped_in_place, [3, 0.5], [[1, -1], [0.5, -0.5]]),
        (lambda u: np.interp(u, [0, 0, 1], [0, 1, 5]), [-1, 0, 0.5], [0, 1, 3]),
        (lambda u: np.var([u, 0], None, None, None, 1), [2, 4], [2, 8]),
        (lambda u: np.sum([u, u], dtype=int), [1.6, -2.5], [2, -4]),
        (lambda u: np.insert(np.array([1, 2]), 0, u)[0], [1.6, 2.5], [1, 2]),
        (lambda u: np.subtract.reduce(np.full(40, u)), [1, 2], [-38, -76]),
        (lambda u: round(float(u), 2), [0.005, 2.675, 0.125], [0.01, 2.67, 0.12]),
        (lambda u: np.arctan2(int(u), -1), [-0.5, 0.5], [math.pi, math.pi]),
        (lambda u: np.int64(7) // np.int64(u), [0, 2], [0, 3]),
        (lambda u: 2 ** int(u), [-1, 3], [0.5, 8]),
        (lambda u: min(2 ** int(u), 1000), [3, 60], [8, 1000]),
        (lambda u: np.allclose(u, 50) is True, [50, 0], [1, 0]),
        (lambda u: min(np.int16(u), 20_000) * 2, [100, 30_000], [200, 40_000]),
        (
            lambda u: np.where(u > 0, np.float32(0.1), 0.25) == np.float64(np.float32(0.1)),
            [1, 0],
            [1, 0],
        ),
        (lambda u: LIMITS.get(BIG, 10) * u, [1, 2], [40, 80]),
        (lambda u: LIMITS[Motor(900)] * u, [1, 2], [40, 80]),
        (by_its_class, [1, 2], [1, 2]),
        (through_a_window, [1, 2], [2, 4]),
        (lambda u: type(float(u)) is float and isinstance(int(u), int), [0, 1], [1, 1]),
    ],
)
def test_types_and_arguments_mean_what_they_do_to_numpy(function, values, wanted):
    assert response(block_of(function), values).tolist() == wanted


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda u: np.array([u], dtype=np.float32), "float32"),
        (lambda u: np.sin(u > 0), "float16"),
        (lambda u: (M * u).nbytes, "nbytes"),
        (lambda u: np.sum(TABLE * u, where=TABLE > 1), "'where'"),
        (lambda u: np.add(u, 1, dtype=int, casting="unsafe"), "dtype"),
        (lambda u: np.nan_to_num(TABLE * u, copy=False), "'copy'"),
        (lambda u: np.clip(u, 0, 1, out=u), "`out`"),
        (lambda u: np.add(TABLE, u, out=np.zeros(3, int)), "dtype=float"),
        (lambda u: (M * u).T.ravel("K"), "order"),
        (lambda u: np.sum(u * np.ma.masked_less(TABLE, 2)), "MaskedArray"),
        (lambda u: (TABLE * u * pd.Series(TABLE)).sum(), "Series"),
        (lambda u: (u > 0) - (u > 1), "boolean subtract"),
        (lambda u: TABLE[u], r"x\[int\(i\)\]"),
        (lambda u: {0: 1.0}.get(u, 2.0), "key of a dict"),
        (lambda u: {"gear4": 1.0}.get(f"gear{int(u)}", 0), "cannot become text"),
        (lambda u: ~(float(u) > 0), "Write `not`"),
        (lambda u: np.interp(u, TABLE, TABLE), "should rise"),
        (lambda u: np.linalg.norm(np.ones((2, 2, 2)) * u, 1, (1, 2)), "norm"),
    ],
)
def test_what_is_not_modelled_is_refused_at_its_line(function, message):
    with pytest.raises(bl.DiagramError, match=rf"(?s){message}.*test_faithful.*lambda u:"):
        response(block_of(function), [0, 1])


@pytest.mark.parametrize(
    ("function", "errors", "values", "wanted"),
    [
        (lambda u: 1 / float(u), ZeroDivisionError, [0, 4], [-1, 0.25]),
        (lambda u: 7 % int(u), ArithmeticError, [0.5, 4], [-1, 3]),
        (lambda u: TABLE[int(u)], IndexError, [3, 2], [-1, 4]),
        (lambda u: int(np.sqrt(u)), ValueError, [-1, 9], [-1, 3]),
        (lambda u: 10 ** float(u), OverflowError, [400, 2], [-1, 100]),
        (lambda u: np.int8(int(u)), OverflowError, [128, 127], [-1, 127]),
        (lambda u: len(u), TypeError, [0, 1], [-1, -1]),
        (lambda u: 1 / max(u, 0.0), ZeroDivisionError, [-1, 2], [-1, 0.5]),
        (lambda u: u * float("auto"), ValueError, [0, 1], [-1, -1]),
        (lambda u: u * OPTIONS.limit, AttributeError, [0, 1], [-1, -1]),
    ],
)
def test_a_handler_runs_when_it_would_in_python(function, errors, values, wanted):
    close(response(falling_back(function, errors), values), wanted)


def test_a_parameter_that_is_set_to_zero_reaches_the_handler(compiled):
    class Inverse(bl.Block):
        tau: float

        def output(self, t, x, u):
            with contextlib.suppress(ZeroDivisionError):
                return 1 / self.tau
            return -1

    sim = bl.Simulation(diagram(y=(Inverse(4), 1)), compiled=compiled)
    sim.set("y.tau", 0)
    assert sim["y"] == -1


def test_a_power_of_pythons_that_overflows_ends_the_run(compiled):
    d = diagram(1, 1, u=samples([1, 400]), y=(block_of(lambda u: min(10 ** float(u), 9)), "u"))
    with pytest.raises(bl.SimulationError, match="t = 1 s: OverflowError"):
        bl.simulate(d, compiled=compiled)


def test_what_python_raises_without_a_handler_ends_the_run(compiled):
    d = diagram(1, 1, u=samples([1, 0]), y=(block_of(lambda u: min(1 / float(u), 9)), "u"))
    with pytest.raises(bl.SimulationError, match="t = 1 s: ZeroDivisionError"):
        bl.simulate(d, compiled=compiled)


@pytest.mark.parametrize(
    ("function", "errors"),
    [
        (lambda u: float(CURVE(u)), ValueError),
        (lambda u: float(CURVE(u - 1e7)) if u > 1e7 else 0.0, Exception),
        (lambda u: float(decimal.Decimal(u)), TypeError),
        (math.sqrt, BaseException),
    ],
)
def test_a_handler_cannot_hide_what_does_not_compile(function, errors):
    assert "test_faithful.py" in refusal(falling_back(function, errors))
    assert sys.gettrace() is None or "blockloop" not in sys.gettrace().__module__


def test_the_interpreter_takes_no_handler_for_the_blocks_feedthrough():
    table = falling_back(lambda u: float(CURVE(u)), ValueError)
    d = diagram(1, 2, y=(table, "u"), u=samples([0.5, 1.5, 9]))
    assert bl.simulate(d, compiled=False)["y"].tolist() == [5, 25, -1]


def test_trapping_floating_point_errors_is_refused():
    def inverse(u):
        with np.errstate(divide="raise"):
            return 1 / u

    assert "does not trap" in refusal(falling_back(inverse, FloatingPointError))


class Generator(bl.Block):
    modulus: int

    def initial_state(self):
        return 1

    def update(self, t, x, u):
        return (1_103_515_245 * x + 12_345) % self.modulus


def test_an_integer_is_exact_or_ends_the_run():
    assert response(Generator(2**16), [0, 0, 0]).tolist() == [1, 32_422, 45_287]
    d = diagram(1, 2, y=(Generator(2**31), 0))
    assert bl.simulate(d, compiled=False)["y"][-1] == 377_401_575
    with pytest.raises(bl.SimulationError, match=r"(?s)2\*\*53.*self.modulus"):
        bl.simulate(d)


def test_a_state_keeps_its_type_only_while_its_updates_do():
    class Mixed(bl.Block):
        def initial_state(self):
            return {"sums": np.array([0, 0]), "encoder": np.int8(126), "on": False, "level": 0}

        def output(self, t, x, u):
            return np.array([x["sums"][0], x["encoder"], ~x["on"]])

        def derivative(self, t, x, u):
            return {"level": u}

        def update(self, t, x, u):
            x["sums"][0] += u
            return {"sums": x["sums"], "encoder": x["encoder"] + 1, "on": ~x["on"]}

    assert response(Mixed(), [0.5] * 3).tolist() == [[0, 126, 1], [0.5, 127, 0], [1, -128, 1]]


@pytest.mark.parametrize(
    ("start", "update", "output", "wanted"),
    [
        (False, lambda x, u: bool(u), lambda x: x + x, [0, 2, 2]),
        (False, lambda x, u: u > 0, lambda x: x + x, [0, 1, 1]),
        (False, lambda x, u: (u > 0) & ~x, lambda x: x, [0, 1, 0]),
        (False, lambda x, u: x + u / 2, lambda x: x, [0, 0.5, 1]),
        (0, lambda x, u: x + np.int16(20_000), lambda x: x, [0, 20_000, -25_536]),
        (0, lambda x, u: x + 1, lambda x: 2**-x, [1, 0.5, 0.25]),
        (0, lambda x, u: x + 2**22, lambda x: x**3 / 2**66, [0, 1, 8]),
    ],
)
def test_a_state_is_pythons_number_while_the_methods_return_those(start, update, output, wanted):
    methods = {
        "initial_state": lambda self: start,
        "update": lambda self, t, x, u: update(x, u),
        "output": lambda self, t, x, u: output(x),
    }
    assert response(type("Typed", (bl.Block,), methods)(), [1, 1, 1]).tolist() == wanted


def test_a_compiled_runs_counter_indexes_in_the_interpreter():
    class Cycle(bl.Block):
        def initial_state(self):
            return 0

        def output(self, t, x, u):
            return TABLE[x]

        def update(self, t, x, u):
            return (x + 1) % 3

    d = diagram(1, 3, y=(Cycle(), 0))
    first, second = bl.Simulation(d), bl.Simulation(d, compiled=False)
    first.advance()
    second.restore(first.snapshot())
    assert second.run()["y"].tolist() == [1, 4, 3]


@pytest.mark.parametrize(
    "made",
    [
        lambda a: a * 2,
        lambda a: a.T * 2,
        lambda a: a.T + a,
        lambda a: a.T @ a,
        lambda a: np.abs(a.T),
        lambda a: np.where(a.T > 0, a.T, 0),
        lambda a: np.clip(a.T, 0, 500),
        lambda a: np.array(a.T),
        lambda a: np.array(a, order="F"),
        lambda a: np.zeros_like(a.T),
        lambda a: np.zeros((2, 2), order="F"),
        lambda a: np.ones((2, 2)).T * 2,
        lambda a: a.T.astype(int),
        lambda a: a.T.copy(),
        lambda a: np.cumsum(a.T, axis=0),
    ],
)
def test_a_ravel_is_a_view_just_where_numpys_is(made):
    def written(u):
        matrix = made(u * np.array([[1.0, 2.0], [3.0, 4.0]]))
        matrix.ravel()[1] = -7
        return matrix[0, 1]

    assert response(block_of(written), [3, 5]).tolist() == [written(3.0), written(5.0)]


def test_identity_with_numpys_booleans_is_refused_on_any_branch():
    def rarely(u):
        return (u > 0) is np.True_ if np.sin(u) ** 2 < 1e-20 else 0

    assert "`is np.True_`" in refusal(block_of(rarely))


def through_an_alias(u):
    y, total = np.where(u > 0, u, -u), np.zeros(())
    aliases, number = (y, total), float(y)
    y += 1
    total += u
    return np.array([*aliases, number])


def test_an_array_with_no_axes_is_written_in_place():
    assert response(block_of(through_an_alias), [2, -3]).tolist() == [[3, 2, 2], [4, -3, 3]]


def by_its_class(u):
    return u + (u.__class__ is np.float64)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (by_its_class, r"u = 0.382, output gives 1.382\d* in Python, but 0.382 when compiled"),
        (lambda u: u.__class__ is np.float64, "gives True in Python, but 0.0"),
        (lambda u: by_its_class(u) if 70.2 < u < 80.5 else 0, r"u = 7\d"),
        (lambda u: by_its_class(u) if abs(u - 50) < 1 else u, r"u = (49|50)"),
        (lambda u: [1, 2] * u, "raises TypeError"),
    ],
)
def test_a_graph_that_differs_from_its_python_is_refused_with_both_values(function, message):
    with pytest.raises(bl.DiagramError, match=rf"(?s){message}.*helpers.py.*def output"):
        response(block_of(function), [0, 1])


def test_the_interpreter_runs_a_block_whose_graph_differs():
    d = diagram(1, 1, y=(block_of(lambda u: by_its_class(u) > 1), "u"), u=samples([1, -1]))
    assert bl.simulate(d, compiled=False)["y"].tolist() == [1, 0]


@pytest.mark.parametrize("method", ["output", "update", "derivative"])
@pytest.mark.parametrize("place", ["plain", "long", "scan", "call"])
def test_a_wrong_rule_of_the_tracer_does_not_get_through(method, place, monkeypatch):
    def wrong(self, t, x, u):
        if place == "scan":
            return self.context.scan(lambda k, a: ([np.sinc(a + k * u)], []), 1000, u)[0]
        if place == "call":
            return self.context.call(abs, (), np.sinc(u))
        return np.sum(np.sinc(u * np.ones((40, 40)) @ np.arange(40) if place == "long" else u))

    if method == "derivative" and place in ("scan", "call"):
        place = "plain"
    timing = {} if method == "derivative" else {"sample_time": 1}
    block = type("Wrong", (bl.Block,), {method: wrong})(**timing)
    assert np.isfinite(response(block, [0.3, 0.4])).all()
    monkeypatch.setitem(dispatch._RULES, np.sinc, lambda t, x: functions._sinc(t, x) * 1.001)
    assert f"{method} gives" in refusal(block)


@pytest.mark.parametrize(
    "function",
    [
        lambda u: np.sum(u * np.sin(np.arange(500.0))) - u * np.sum(np.sin(np.arange(500.0))),
        lambda u: np.floor(np.sum(np.full(100, u / 100))),
        lambda u: np.linalg.solve(scipy.linalg.hilbert(11) + 0 * u, np.ones(11)),
        lambda u: np.fmax(np.eye(2) @ np.sqrt(np.array([u, -u])), 0),
        lambda u: np.argsort(np.round(u * np.sin(np.arange(20)))),
        lambda u: 1 / max(u, 0),
        lambda u: np.arctan2(*(np.diag([-1, -1]) @ np.array([u, 2 * u]))),
        lambda u: np.sum(np.full(10, 0.1) * u) == u,
    ],
)
def test_rounding_and_open_choices_are_no_difference(function):
    assert np.isfinite(bl.simulate(diagram(y=(block_of(function), "u"), u=b.Input(0.7)))["y"]).all()


def test_what_a_block_prints_of_trial_numbers_is_not_shown(capsys):
    bl.Simulation(diagram(t=b.Clock(), y=(block_of(lambda u: print(f"{u:.1f}") or u), "t")))
    assert set(capsys.readouterr().out.split()) == {"<signal>"}


def test_what_a_block_logs_of_trial_numbers_is_not_shown(caplog):
    def logging_block(u):
        if u > 2:
            logging.warning("overspeed: %s", u)
        return u

    bl.Simulation(diagram(t=b.Clock(), y=(block_of(logging_block), "t")))
    logging.warning("afterwards")
    assert set(caplog.messages) == {"overspeed: <signal>", "afterwards"}


def test_a_signal_may_be_in_a_message_that_a_helper_raises():
    def require(condition, message):
        if not condition:
            raise ValueError(message)

    checked = block_of(lambda u: require(u < 100, f"too big: {u}") or u)
    assert response(checked, [1, 2]).tolist() == [1, 2]
