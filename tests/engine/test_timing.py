from fractions import Fraction

import numpy as np
import pytest
from helpers import close, diagram, run

import blockloop as bl
from blockloop import blocks as b
from blockloop.engine.model.timing import format_time, parse_time


class Counter(bl.Block):
    inputs = ()

    def update(self, t, x):
        return x + 1


def hit_ticks(signal):
    return np.flatnonzero(np.diff(signal, prepend=0)).tolist()


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("5 ms", "1/200"),
        ("250us", "1/4000"),
        ("250 µs", "1/4000"),
        ("200 Hz", "1/200"),
        ("1/600 s", "1/600"),
        (3 * 0.1, "3/10"),
        (1 / 600, "1/600"),
        ("1e-3", "1/1000"),
        (2, "2"),
    ],
)
def test_times_are_exact(text, seconds):
    assert parse_time(text) == Fraction(seconds) == parse_time(format_time(Fraction(seconds)))


@pytest.mark.parametrize("step", ["fast", 0, -1, float("nan"), "1 parsec", "1/0 s", True, "0 Hz"])
def test_a_bad_step_is_refused(step):
    with pytest.raises(bl.DiagramError, match="step"):
        bl.Diagram(step=step, stop=1)


@pytest.mark.parametrize(
    ("step", "stop", "rows"), [(0.1, 0.3, 4), (0.01, 0.07, 8), (0.1, 0.39, 4), (1, 0, 1)]
)
def test_rows_run_to_the_last_tick_at_or_before_stop(step, stop, rows):
    assert len(run(diagram(step, stop, t=b.Clock())).time) == rows


def test_time_is_the_float_nearest_to_each_tick():
    result = bl.simulate(diagram("1 ms", 100, t=b.Clock()))
    assert np.array_equal(result.time, np.arange(100_001) / 1000)
    assert np.array_equal(result["t"], result.time)


def test_hits_follow_the_offset_and_never_drift():
    d = diagram(t=b.Clock(), held=(b.ZeroOrderHold(sample_time=0.1, sample_offset=0.05), "t"))
    assert hit_ticks(run(d)["held"]) == list(range(5, 100, 10))
    assert bl.simulate(d, stop=1e5, record_every=1e4)["held"][-1] == 99999.95


def test_a_period_of_three_steps_hits_on_the_last_tick():
    result = run(diagram(0.005, 0.3, n=Counter(sample_time=0.015)))
    assert result["n"][-2:].tolist() == [19, 20]


def test_a_rate_that_does_not_fit_names_a_step_that_does():
    d = diagram("2 ms", 1, n=Counter(sample_time="5 ms"))
    with pytest.raises(bl.DiagramError, match=r"'n'.*5 ms.*step of 1 ms would fit"):
        bl.simulate(d)


@pytest.mark.parametrize("source", [b.Step(time=1), b.Pulse(period=2, delay=1)])
def test_no_stage_sees_an_edge_early(source):
    result = run(diagram(0.1, 2, u=source, y=(b.Integrator(), "u")))
    assert result["y"][10] == 0
    close(result["y"][20], 1)


def test_a_hold_keeps_its_output_between_hits():
    d = diagram(1, 6, t=b.Clock(), y=(b.ZeroOrderHold(sample_time=3), "t"), z=(b.Integrator(), "y"))
    assert run(d)["y"].tolist() == [0, 0, 0, 3, 3, 3, 6]
    close(run(d)["z"][-1], 9)


def test_outputs_follow_the_data_whatever_the_order_of_adding():
    d = diagram(c=(b.Gain(4), "b"), a=(b.Gain(2), "u"), b=(b.Gain(3), "a"), u=b.Constant(1))
    assert run(d)["c"][0] == 24


def test_a_diagram_without_continuous_state():
    d = diagram(1, 3, x=(b.UnitDelay(), "f"), f=(b.Expression("0.5 * x + 1"), "x"))
    assert run(d)["x"].tolist() == [0, 1, 1.5, 1.75]


def test_nothing_delays_a_signal_between_rates():
    fast, slow = b.ZeroOrderHold(sample_time=2), b.ZeroOrderHold(sample_time=4)
    result = run(
        diagram(1, 8, t=b.Clock(), slow=(slow, "t"), fast=(fast, "slow"), back=(slow, "fast"))
    )
    assert result["back"].tolist() == result["slow"].tolist() == [0] * 4 + [4] * 4 + [8]


def test_before_its_first_hit_a_block_shows_its_initial_state_or_zero():
    late = {"sample_time": 4, "sample_offset": 2}
    system = b.DiscreteStateSpace(1, 1, [[1], [1]], [[0], [1]], initial=5, **late)
    result = run(diagram(1, 2, delay=(b.UnitDelay(7, **late), 1), both=(system, 1)))
    assert result["delay"].tolist() == [7, 7, 7]
    assert result["both"].tolist() == [[5, 0], [5, 0], [5, 6]]


def test_a_block_that_flows_is_never_held_and_times_only_its_update():
    class Sawtooth(bl.Block):
        inputs = ()

        def derivative(self, t, x):
            return 1.0

        def update(self, t, x):
            return 0.0

    close(run(diagram(1, 6, y=Sawtooth(sample_time=3)))["y"], [0, 1, 2, 3, 1, 2, 3])
    with pytest.raises(bl.DiagramError, match="takes no sample_time"):
        bl.simulate(diagram(y=(b.Integrator(sample_time=0.1), 1)))


@pytest.mark.parametrize(
    ("first", "second", "ticks"),
    [
        (Counter(sample_time=4), Counter(sample_time=6), [0, 2, 4, 6, 8]),
        (
            Counter(sample_time=6, sample_offset=1),
            Counter(sample_time=6, sample_offset=4),
            [1, 4, 7],
        ),
        (Counter(sample_time=4), b.Constant(1), [0, 4, 8]),
        (Counter(sample_time=4), b.Step(), list(range(9))),
        (Counter(sample_time=4), b.Input(), list(range(9))),
        (b.Constant(1), b.Constant(1), list(range(9))),
    ],
)
def test_rates_are_inherited(first, second, ticks):
    d = diagram(
        1, 8, a=first, b=second, sum=(b.Sum("+++"), ["a", "b", "n"]), n=(b.UnitDelay(), "sum")
    )
    clock = bl.Simulation(d).model.instances["n"].clock
    assert [tick for tick in range(9) if clock.is_due(tick)] == ticks


def test_a_method_sees_its_resolved_sample_time():
    d = diagram(1, 8, u=b.Constant(1, sample_time=4), y=(b.DiscreteIntegrator(), "u"))
    assert run(d)["y"][::4].tolist() == [0, 4, 8]


@pytest.mark.parametrize("block", [b.ZeroOrderHold(), b.DiscreteTransferFunction([1], [1, 0])])
def test_some_blocks_need_a_rate(block):
    with pytest.raises(bl.DiagramError, match="needs a sample_time"):
        bl.simulate(diagram(y=(block, 1)))


def test_noise_is_drawn_once_a_tick_and_belongs_to_its_block():
    d = diagram(n=b.Noise(sample_time=0.01), y=(b.Integrator(), "n"))
    alone = run(d)
    close(alone["y"][-1], 0.01 * alone["n"][:-1].sum())
    d.entries = {"m": d.entries["n"], **d.entries}
    both = run(d)
    assert np.array_equal(both["n"], alone["n"])
    assert abs(np.corrcoef(both["m"], both["n"])[0, 1]) < 0.3
    assert not np.array_equal(bl.simulate(d, seed=1)["n"], alone["n"])


@pytest.mark.parametrize(("solver", "order"), [("euler", 1), ("heun", 2), ("rk3", 3), ("rk4", 4)])
def test_each_solver_has_its_order(solver, order):
    def error(step):
        d = diagram(step, 2, rate=(b.Expression("cos(t) * x"), "x"), x=(b.Integrator(1), "rate"))
        return abs(run(d, solver=solver)["x"][-1] - np.exp(np.sin(2)))

    assert np.log2(error(0.04) / error(0.02)) == pytest.approx(order, abs=0.2)


def test_dahlquist_reference_result():
    d = diagram(0.1, 10, rate=(b.Gain(-1), "x"), x=(b.Integrator(1), "rate"))
    assert run(d, solver="euler")["x"][-1] == pytest.approx(2.656139888758746e-5, rel=1e-13)


@pytest.mark.parametrize(
    "block",
    [
        b.TransferFunction([1], [0.001, 1]),
        b.StateSpace(-500, 1, 1),
        b.LowPass(100),
        b.Rotors(lag=0.003),
        b.PID(kd=1, filter=1000),
        b.Butterworth(4, 100),
        b.Derivative(400),
    ],
)
def test_a_step_that_would_make_a_stable_pole_grow_is_refused(block):
    with pytest.raises(bl.DiagramError, match=r"'lag'.*A step of (.*) fits") as refusal:
        bl.simulate(diagram(lag=(block, 1)), solver="rk4")
    fitting = str(refusal.value).split("A step of ")[1].removesuffix(" fits")
    assert np.isfinite(bl.simulate(diagram(fitting, lag=(block, 1)), solver="rk4").rows).all()


def test_unstable_and_undamped_poles_are_the_users_business():
    d = diagram(
        up=(b.TransferFunction([1], [1, -1]), 1), ring=(b.TransferFunction([1], [1, 0, 1]), 1)
    )
    assert bl.simulate(d, solver="euler")["up"][-1] == pytest.approx(np.e - 1, rel=0.01)
