import numpy as np
import pytest
import scipy.signal
from helpers import close, diagram, response, run, samples

import blockloop as bl
from blockloop import blocks as b


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (b.Step(0.25, -1, 2), lambda t: np.where(t >= 0.3, 2, -1)),
        (b.Step(3 * 0.1), lambda t: t >= 0.3),
        (b.Ramp(2, 0.3), lambda t: 2 * np.maximum(t - 0.3, 0)),
        (b.Sine(2, 3, 0.5, 1), lambda t: 1 + 2 * np.sin(6 * np.pi * t + 0.5)),
        (b.Pulse(0.3, 1 / 3, 2, 0.1), lambda t: 2 * (np.round(t * 10) % 3 == 1)),
        (b.Chirp(1, 4, 9), lambda t: scipy.signal.chirp(t, 1, 9, 4, phi=-90)),
        (
            b.Chirp(1, 4, 9, sweep="logarithmic"),
            lambda t: scipy.signal.chirp(t, 1, 9, 4, "log", -90),
        ),
        (
            b.Multisine([1, 2], [1, 3], 0),
            lambda t: np.sin(2 * np.pi * t) + 3 * np.sin(4 * np.pi * t),
        ),
        (b.Breakpoints([1, 2, 4], [0, 1, 5]), lambda t: np.interp(t, [1, 2, 4], [0, 1, 5])),
        (b.Breakpoints([0, 0.3], [0, 3], repeat=True), lambda t: np.round(t * 10) % 3),
    ],
)
def test_sources(source, expected):
    result = run(diagram(0.1, 9, y=source))
    close(result["y"], expected(result.time), atol=1e-11)


@pytest.mark.parametrize("order", range(2, 21))
def test_prbs_has_the_longest_period(order):
    period = 2**order - 1
    y = bl.simulate(diagram(1, 2 * period - 1, y=b.PRBS(order, sample_time=1)))["y"]
    assert np.array_equal(y[:period], y[period:])
    assert y[:period].sum() == 1


def test_noise_is_white_and_gaussian():
    d = diagram(
        0.01,
        1000,
        n=b.Noise([2, 2], 1, sample_time=0.01),
        w=b.BandLimitedNoise(0.04, sample_time=0.01),
    )
    result = bl.simulate(d)
    draws = np.column_stack([(result["n"] - 1) / 2, result["w"] / 2])
    assert scipy.stats.kstest(draws.ravel(), "norm").pvalue > 0.01
    close(np.cov(np.hstack([draws[1:], draws[:-1]]).T), np.eye(6), atol=0.02)


@pytest.mark.parametrize(
    ("block", "inputs", "expected"),
    [
        (b.Gain([[1, 2], [3, 4]]), [[1, 1]], [3, 7]),
        (b.Gain([[1, 2]]), [[1, 1]], 3),
        (b.Gain([1, 2]), [[3, 4]], [3, 8]),
        (b.Sum("-+-"), [1, [5, 6], 2], [2, 3]),
        (b.Product("/*"), [4, 2], 0.5),
        (b.Mux(), [1, [2, 3]], [1, 2, 3]),
        (b.Switch(0.5), [1, [0.5, 0.6], 2], [2, 1]),
        (b.PD(2, 3), {"error": 1, "rate": 10, "kd": 5}, 52),
        (b.Lookup2D([0, 1, 3], [0, 2], [[0, 2], [1, 5], [9, 9]]), [[0.5, 2, 9], 1], [2, 6, 9]),
        (b.Expression("lambda * µ - (a > 1) - (a > 0)"), [2, 3, 4], 4),
        (
            b.Expression("[norm(v), v @ v, max(v), min(v[0], 1), v[-1] if 0 < v[0] < 1 else pi]"),
            [[3, 4]],
            [5, 25, 4, 1, np.pi],
        ),
        (b.Expression("sin(t) * a"), [np.pi / 2, 3], 3),
    ],
)
def test_algebra(block, inputs, expected):
    y = run(diagram(1, 0, y=(block, inputs)))["y"][0]
    assert np.shape(y) == np.shape(expected)
    close(y, expected)


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os')",
        "x.real",
        "x ^ 2",
        "sine(x)",
        "x +",
        "(lambda: 1)()",
        "'a'",
        "sin(x, y)",
        "-" * 5000 + "x",
    ],
)
def test_an_expression_is_only_arithmetic(text):
    with pytest.raises(bl.DiagramError, match="expr"):
        b.Expression(text)


@pytest.mark.parametrize(
    ("block", "u", "expected"),
    [
        (b.DiscreteIntegrator(), [0, 1, 2, 3], [0, 0, 1, 3]),
        (b.DiscreteIntegrator(method="backward"), [0, 1, 2, 3], [0, 1, 3, 6]),
        (b.DiscreteIntegrator(method="trapezoid"), [0, 1, 2, 3], [0, 0.5, 2, 4.5]),
        (b.Saturation(-1, 2), [-3, 0, 3], [-1, 0, 2]),
        (b.DeadZone(-1, 2), [-3, 1, 3], [-2, 0, 1]),
        (b.Relay(-1, 1, 5, 2), [0, 1, 0, -1, 0], [2, 5, 5, 2, 2]),
        (b.Quantizer(0.5), [0.25, -0.25, 0.7], [0.5, -0.5, 0.5]),
        (b.Backlash(2), [0.5, 3, 2, 0], [0, 2, 2, 1]),
        (b.Friction(1, 2), [-1, 0, 3], [-3, 0, 7]),
        (b.WrapAngle(), [1, 4, -10], [1, 4 - 2 * np.pi, 4 * np.pi - 10]),
        (b.Lookup1D([0, 1, 3], [0, 2, 3]), [-1, 0.5, 2, 4], [0, 1, 2.5, 3]),
        (b.Delay(2, 9), [1, 2, 3, 4], [9, 9, 1, 2]),
        (b.Delay(49), np.arange(200), np.maximum(np.arange(200) - 49, 0)),
        (b.MovingAverage(2), [2, 4, 8, 0], [2, 3, 6, 4]),
        (b.Statistic("peak"), [1, -3, 2], [1, 3, 3]),
        (b.Statistic("rms"), [1, -7, 0], [0, 1, 5]),
        (b.Statistic("mean", start=1), [9, 2, 4, 0], [0, 0, 2, 3]),
        (b.Statistic("itae"), [-2, 2, 0], [0, 1, 4]),
        (b.Integrator(0, -1, 1.5), [1, 1, 1, -1, -9, 0], [0, 1, 1.5, 1.5, 0.5, -1]),
    ],
)
def test_responses(block, u, expected):
    close(response(block, u), expected)


def test_under_a_fixed_solver_a_rate_limiter_moves_on_ticks():
    d = diagram(1, 4, u=samples([5, 9, 9, 0, 4]), y=(b.RateLimiter(1, 2), "u"))
    close(run(d, solver="rk4")["y"], [5, 6, 7, 5, 4])


def test_a_moving_average_recovers_from_a_huge_value():
    assert response(b.MovingAverage(4), [1, 1e20, *[1] * 10])[-1] == 1


def test_an_integrator_resets_on_a_rising_edge():
    d = diagram(1, 5, reset=samples([0, 0, 1, 1, -1, 1]), y=(b.Integrator(10), [1, "reset"]))
    result = run(d, record=["y", "y.state"])
    close(result["y"], [10, 11, 10, 11, 12, 10])
    close(result["y.state"], [10, 11, 12, 11, 12, 13])


def test_an_integrator_starts_from_its_initial_input_and_resets_only_on_ticks():
    d = diagram(1, 3, reset=b.Expression("t - 1.2"), y=(b.Integrator(), [1, "reset", 5]))
    result = run(d, record=["y", "y.state"], solver="rk4")
    close(result["y"], [5, 6, 5, 6])
    close(result["y.state"], [5, 6, 7, 6])


@pytest.mark.parametrize("delay", [0.01, 0.035, 0.5])
def test_a_transport_delay_interpolates_a_continuous_input(delay):
    d = diagram(t=b.Clock(), y=(b.TransportDelay(delay), "t"), area=(b.Integrator(), "y"))
    result = run(d, stop=delay + 0.2)
    close(result["y"], np.maximum(result.time - delay, 0))
    close(result["area"][-1], (result.time[-1] - delay) ** 2 / 2, atol=1e-5)


def test_transport_delays_keep_an_edge_sharp():
    delay = b.TransportDelay(0.1, initial=0)
    d = diagram(u=b.Step(0.1), a=(delay, "u"), y=(delay, "a"), area=(b.Integrator(), "y"))
    result = run(d, step=0.025, stop=0.5)
    close(result["area"], np.maximum(result.time - 0.3, 0))
    with pytest.raises(bl.DiagramError, match="below one step"):
        bl.simulate(d, step=0.2, solver="rk4")


def test_a_delay_equation_has_its_closed_form():
    d = diagram(
        0.05,
        2,
        x=(b.Integrator(1), "rate"),
        late=(b.TransportDelay(1, 1), "x"),
        rate=(b.Gain(-1), "late"),
    )
    close(run(d)["x"][-1], -0.5)


def test_stop_and_assert(compiled):
    d = diagram(late=b.Expression("t > 0.255"), t=b.Clock(), end=(b.Stop(), "late"))
    assert bl.simulate(d, record_every=0.1, compiled=compiled)["t"].tolist() == [0, 0.1, 0.2, 0.26]
    d = diagram(early=b.Expression("t < 0.255"), check=(b.Assert("too late"), "early"))
    with pytest.raises(bl.SimulationError, match=r"'check' at t = 0\.26 s: too late"):
        bl.simulate(d, compiled=compiled)


def test_a_callback_runs_once_for_each_hit(compiled):
    seen = []

    def function(u):
        seen.append(u)
        return [u, len(seen)]

    d = diagram(
        1, 6, t=b.Clock(), y=(b.Callback(function, sample_time=3), "t"), z=(b.Integrator(), "y")
    )
    simulation = bl.Simulation(d, compiled=compiled)
    simulation.advance(3)
    assert simulation["y"].tolist() == [3, 2]
    close(simulation.run()["z"][-1], [9, 9])
    assert seen == [0, 3, 6]


def test_a_callbacks_array_can_be_indexed_and_its_error_is_reported(compiled):
    d = diagram(1, 3, f=b.Callback(lambda t: [t, 1 / (2 - float(t))]), y=(b.Gain(2), "f[1]"))
    with pytest.raises(bl.SimulationError, match="'f' at t = 2 s: ZeroDivisionError") as failure:
        bl.simulate(d, compiled=compiled)
    assert failure.value.result["y"].tolist() == [1, 2]


def test_ctrl_c_in_a_callback_is_not_swallowed(compiled):
    def function(t):
        if t == 2:
            raise KeyboardInterrupt

    with pytest.raises(bl.Interrupted) as stopped:
        bl.simulate(diagram(1, 5, f=b.Callback(function)), compiled=compiled)
    assert stopped.value.result.time.tolist() == [0, 1]


@pytest.mark.parametrize("width", [1, 40])
def test_an_edge_stays_sharp_in_a_vector_with_a_continuous_signal(width):
    d = diagram(edge=b.Step(0.1, after=np.ones(width)), t=b.Clock(), both=(b.Mux(), ["t", "edge"]))
    d.add("turned", b.Gain(2), "both[::-1]")
    d.add("late", b.TransportDelay(0.1), "turned")
    d.add("later", b.TransportDelay(0.1), "late[0]")
    d.add("area", b.Integrator(), d.add("all", b.Mux(), ["later", "late[-1]"]))
    result = run(d, step=0.025, stop=0.5)
    close(result["area[0]"], 2 * np.maximum(result.time - 0.3, 0))
    close(result["area[1]"], np.maximum(result.time - 0.1, 0) ** 2)


def test_a_block_can_ask_whether_its_input_is_continuous():
    class Asking(bl.Block):
        def output(self, t, x, u):
            return 1.0 if self.context.continuous["u"] else 0.0

    d = diagram(t=b.Clock(), edge=b.Step(), both=(b.Mux(), ["t", "edge"]))
    signals = [d.add(f"y{i}", Asking(), name) for i, name in enumerate(["both", "both[1]"])]
    assert run(d, record=signals).rows[-1].tolist() == [1, 0]
