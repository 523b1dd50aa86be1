"""The solver `auto` on smooth and stiff systems: closed forms, published values and SciPy."""

import numpy as np
import pytest
from helpers import diagram
from scipy.integrate import solve_ivp
from scipy.special import gammainc, sici
from systems import arenstorf, brusselator, hires, ode, robertson, together

import blockloop as bl
from blockloop import blocks as b

SCALES = np.array([1, 1e-9, 1e9])


def near(actual, desired, atol):
    np.testing.assert_allclose(actual, desired, rtol=0, atol=atol)


def last(d, **options):
    return bl.simulate(d, **options)["x"][-1]


def test_smooth_ticks_have_the_bits_of_rk4():
    d = ode(lambda t, x: np.array([x[1], np.sin(t) - x[0] - abs(x[0] + 5)]), [1, 1], 0.001, 0.5)
    result = bl.simulate(d)
    assert result.solver.redone_ticks == 0
    assert np.array_equal(result.rows, bl.simulate(d, solver="rk4").rows)


@pytest.mark.parametrize("scale", SCALES)
def test_a_step_that_rk4_cannot_take_in_any_units(scale):
    d = diagram(
        u=b.Constant(scale),
        error=(b.Sum("+-"), ["u", "lag"]),
        gain=(b.Gain(280), "error"),
        lag=(b.Integrator(), "gain"),
        ringing=(b.TransferFunction([9e4], [1, 0, 9e4]), "u"),
    )
    result = bl.simulate(d, solver="auto")
    near(result["lag"] / scale, 1 - np.exp(-280 * result.time), 1e-6)
    near(result["ringing"] / scale, 1 - np.cos(300 * result.time), 1e-4)


def test_a_sine_with_the_period_of_the_tick_is_seen():
    d = diagram(0.02, 1, u=b.Sine(SCALES, 50), square=(b.Expression("u**2"), "u"))
    d.add("x", b.Integrator(np.zeros(3)), "square")
    near(last(d, solver="auto") / SCALES**2, 0.5, 1e-6)


def test_states_that_leave_zero_or_hold_only_noise_do_not_stall():
    phases = 2 * np.pi / 3 * np.arange(3)
    d = together(
        0.01,
        5,
        lags=(lambda t, x: np.vstack([SCALES, x[:-1]]) - x, np.zeros((6, 3))),
        root=(lambda t, x: np.sqrt(np.maximum(t - 0.333, 0)), 0),
        noise=(lambda t, x: np.sum(np.sin(31 * t + phases)), 0),
    )
    result = bl.simulate(d)
    near(result["lags"][:, 5] / SCALES, np.outer(gammainc(6, result.time), np.ones(3)), 1e-7)
    near(result["root"], np.maximum(result.time - 0.333, 0) ** 1.5 / 1.5, 1e-6)
    near(result["noise"], 0, 1e-12)
    assert result.solver.steps < 1000


def test_robertson_in_one_tick_and_in_any_units():
    published = np.array([2.083340149701255e-8, 8.333360770334713e-14, 0.9999999791665050])
    d = ode(robertson, [1, 0, 0], 1e11, 1e11, tolerance=1e-8, absolute_tolerance=1e-18)
    near(last(d) / published, 1, 1e-6)
    d = ode(lambda t, y: robertson(t, y / SCALES) * SCALES, np.outer([1, 0, 0], SCALES), 4, 40)
    near(last(d) / SCALES / [[0.7158270687], [9.185534765e-6], [0.2841637457]], 1, 1e-5)


def test_van_der_pol_changes_method_both_ways():
    d = ode(lambda t, x: np.array([x[1], 1000 * (1 - x[0] ** 2) * x[1] - x[0]]), [2, 0], 2, 2000)
    result = bl.simulate(d)
    near(result["x"][-1] / [1.706167732170469, -8.928097010248125e-4], 1, 1e-4)
    assert result.solver.stiff_stretches >= 3
    assert 0 < result.solver.stiff_steps < result.solver.steps < 3000


def test_a_stiff_step_does_not_hold_a_state_in_a_layer_that_it_leaves():
    """Friction that is smoothed by a steep `tanh` breaks away when the push passes 1."""
    result = bl.simulate(ode(lambda t, x: 1.3 * np.sin(t) - np.tanh(1e10 * x), 0, 0.25, 2))
    start = np.arcsin(1 / 1.3)
    t = np.maximum(result.time, start)
    near(result["x"], 1.3 * (np.cos(start) - np.cos(t)) - (t - start), 1e-6)


def test_hires():
    published = [
        *(7.371312573325668e-4, 1.442485726316185e-4, 5.888729740967575e-5, 1.175651343283149e-3),
        *(2.386356198831331e-3, 6.238968252742796e-3, 2.849998395185769e-3, 2.850001604814231e-3),
    ]
    d = ode(hires, [1, 0, 0, 0, 0, 0, 0, 0.0057], 321.8122, 321.8122, tolerance=1e-9)
    near(last(d) / published, 1, 1e-6)


def test_the_brusselator_with_a_thousand_states():
    """Hairer and Wanner's values, of every seventh state with u and v in turns."""
    result = bl.simulate(ode(*brusselator(500, wave=0.5), 10, 10))
    in_turns = result["x"][-1].reshape(2, -1).T.ravel()
    near(in_turns[:22:7], [0.9949197002, 3.0213845768, 0.9594350194, 3.0585989778], 1e-5)
    assert result.solver.steps < 300


def test_arenstorfs_orbit_closes():
    start, period = [0.994, 0, 0, -2.00158510637908252], 17.0652165601579626
    near(last(ode(arenstorf, start, period, period, tolerance=1e-11)), start, 1e-5)


def test_an_absolute_tolerance_follows_a_state_far_below_its_peak():
    d = ode(lambda t, x: -x, 1, 10, 40)
    result = bl.simulate(d, absolute_tolerance=1e-30)
    near(result["x"] / np.exp(-result.time), 1, 1e-4)
    assert bl.simulate(d, absolute_tolerance=1e-3).solver.steps < result.solver.steps / 3


class Kinked(bl.Block):
    """Three states that settle at their `rates`, with a limit, a kink and two steps."""

    rates: bl.Array = np.ones(3)
    weights: bl.Array = np.ones((4, 3))

    inputs = ()

    def initial_state(self):
        return np.zeros(3)

    def derivative(self, t, x):
        return kinked(t, x, self.rates, self.weights)


def kinked(t, x, rates, weights):
    """The steps do not act on what they test, since Radau cannot slide."""
    forcing, limited, bent, stepped = weights
    steps = np.array([np.floor(1.7 * t), 0, np.sign(np.sin(2.3 * t + 1) - 0.4)])
    others = limited * np.clip(2 * np.roll(x, 1), -0.5, 0.5) + bent * abs(np.roll(x, 2)) / 3
    return rates * (np.sin(3 * forcing * t + 1) + others / 3 + stepped * steps - x - x**3)


def test_random_stiff_and_switching_systems_agree_with_radau():
    random = np.random.default_rng(16)
    rates, weights = 10 ** random.uniform(0, 5, (4, 3)), random.uniform(-1, 1, (4, 4, 3))
    d = diagram(0.25, 1.25, x=Kinked())
    runs = bl.sweep(d, {"x.rates": rates, "x.weights": weights}, solver="auto")
    for x, *system in zip(runs["x"], rates, weights, strict=True):
        limits = {"rtol": 1e-6, "atol": 1e-7, "t_eval": np.arange(6) / 4}
        wanted = solve_ivp(kinked, (0, 1.25), np.zeros(3), "Radau", args=system, **limits)
        near(x, wanted.y.T, 1e-5)


def test_a_stiff_state_leaves_rest_by_a_stable_step():
    d = ode(lambda t, x: np.array([1e8 * (np.sin(t) - x[0]), x[0] ** 2]), [0, 0], 1, 3)
    near(last(d)[1], 1.5 - np.sin(6) / 4, 1e-5)


def test_a_step_that_overflows_is_redone():
    def current(v):
        return (5 - v) / 1e3 - 1e-12 * (np.exp(v / 0.025852) - 1)

    near(current(last(ode(lambda t, v: current(v) / 1e-6, 0, 1e-3, 0.01))), 0, 1e-7)


def test_a_sine_whose_phase_may_wrap_is_not_missed():
    d = ode(lambda t, x: [0, np.sin(120 * np.pi * t + np.arctan2(x[0], 1))], [1, 0], 0.1, 0.5)
    near(last(d)[1], 0, 1e-7)


@pytest.mark.parametrize("step", [0.01, 3])
def test_no_step_passes_a_pole(step):
    """Monod's law uses the substrate up. Beyond its pole it would go on below 0."""
    result = bl.simulate(ode(lambda t, s: -s / (1e-7 + s), 1, step, 3))
    np.testing.assert_allclose(result["x"], np.maximum(1 - result.time, 0), atol=1e-5)


def test_a_divisor_may_pass_0_where_the_quotient_is_smooth(compiled):
    d = ode(lambda t, x: np.array([np.sin(x[1] - 1) / (x[1] - 1), 1]), [0, 0.013], 0.1, 3)
    exact = sici(2.013)[0] + sici(0.987)[0]
    assert bl.simulate(d, compiled=compiled)["x"][-1, 0] == pytest.approx(exact, abs=1e-6)


def test_friction_that_is_only_nearly_a_switch_holds_still():
    result = bl.simulate(ode(lambda t, v: 0.5 * np.sin(t) - v / (abs(v) + 1e-6), 1, 0.5, 6))
    assert abs(result["x"][4:]).max() < 2e-6


def test_a_fast_lag_far_from_0_has_a_smooth_slope():
    d = diagram(
        0.01,
        2,
        rate=(b.Expression("1000 * (1000 + 0.1 * t - x)"), {"x": "x"}),
        x=(b.Integrator(1000), "rate"),
    )
    np.testing.assert_allclose(bl.simulate(d)["rate"][30:], 0.1, rtol=1e-6)


def test_a_loop_follows_its_root_within_a_long_tick(compiled):
    d = diagram(
        0.5,
        4,
        z=(b.Solve(), "miss"),
        miss=(b.Expression("sin(z - 3 * t)"), {"z": "z"}),
        area=(b.Integrator(), "z"),
    )
    result = bl.simulate(d, compiled=compiled)
    np.testing.assert_allclose(result["z"], 3 * result.time, atol=1e-12)
    np.testing.assert_allclose(result["area"], 1.5 * result.time**2, atol=1e-9)
