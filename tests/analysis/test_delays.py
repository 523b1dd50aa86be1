"""Delays and the edge of stability in linear models."""

import control
import numpy as np
import pytest
import scipy.special
from helpers import close, diagram

import blockloop as bl
from blockloop import blocks as b
from blockloop.analysis.plots import plot_bode

W = np.array([0, 0.1, 1.3, 7.0, 300.0])


def loop(*path, step=0.01):
    """Unity feedback round blocks in series, of which the first is `c` and the last `y`."""
    d = diagram(step, r=b.Constant(0), e=(b.Sum("+-"), ["r", "y"]))
    names = ["c", *(f"p{k}" for k in range(len(path) - 2)), "y"]
    for name, block, source in zip(names, path, ["e", *names], strict=False):
        d.add(name, block, source)
    return d


@pytest.mark.parametrize(
    ("delay", "step"), [(0.04, 0.01), (0.04, 0.04), (0.04, 0.025), (5, 0.001), (3000, 0.1)]
)
def test_an_integrator_behind_a_delay_has_its_margins_at_any_step(delay, step):
    model = bl.linearize(loop(b.TransportDelay(delay), b.Integrator(), step=step), loop="e")
    gain, phase, gain_at, phase_at, stable = model.margins()
    edge = np.pi / 2 / delay
    close([np.exp(1j * phase), phase_at], [1j * np.exp(-1j * delay), 1], atol=1e-9)
    assert stable == (edge > 1)
    assert model.crossings()[0][0] == pytest.approx((edge, edge), rel=1e-9)
    close([gain, gain_at], [edge, edge], atol=1e-9)
    assert model.sample_time is None and len(model.states) <= 41


def test_an_unstable_loops_gain_margin_is_where_it_stops_growing():
    d = loop(b.Gain(20), b.TransportDelay(0.2), b.TransferFunction([1], [1, -1]))
    ((factor, _),) = bl.linearize(d, loop="e").gain_margins()
    for share in (0.98, 1.02):
        y = bl.simulate(d, stop=20, parameters={"c.gain": 20 * factor * share, "r.value": 1})["y"]
        assert (np.ptp(y[-200:]) < np.ptp(y[200:400])) == (share < 1)


@pytest.mark.parametrize(("share", "stable"), [(0.999999, True), (1, False), (1.000001, False)])
def test_stability_with_a_delay_is_exact(share, stable):
    d = loop(b.Gain(share * np.pi / 2 / 5), b.TransportDelay(5), b.Integrator())
    assert bl.linearize(d, loop="e").margins().stable == stable
    assert bl.linearize(d, "r", "y").stable == stable


def test_a_closed_loop_with_a_delay_has_its_response_and_its_leading_poles():
    model = bl.linearize(loop(b.Gain(0.6), b.TransportDelay(2), b.Integrator()), "r", "y")
    lagged = 0.6 * np.exp(-2j * W)
    close(model.frequency_response(W)[:, 0, 0], lagged / (1j * W + lagged))
    leading = max(model.poles, key=lambda pole: (pole.real, pole.imag))
    close(leading, scipy.special.lambertw(-1.2) / 2, atol=1e-9)
    close(model.to_control()(1.3j), model.frequency_response(1.3).item(), atol=1e-8)
    assert model.approximated == ["p0"] and "Padé filter stands for: p0" in repr(model)


def test_several_delays_and_several_signals():
    K = np.array([[0.3, 0.1], [-0.2, 0.4]])
    d = diagram(r=b.Constant([0, 0]), e=(b.Sum("+-"), ["r", "seen"]), c=(b.Gain(K), "e"))
    d.add("late", b.TransportDelay(0.333), "c")
    d.add("y", b.Integrator(), "late")
    d.add("first", b.TransportDelay(1.5), "y[0]")
    d.add("seen", b.Mux(), ["first", "y[1]"])
    model = bl.linearize(d, "r", "y")
    for w, found in zip(W, model.frequency_response(W), strict=True):
        G, H = K * np.exp(-0.333j * w), np.diag([np.exp(-1.5j * w), 1])
        close(found, np.linalg.solve(1j * w * np.eye(2) + G @ H, G))
    assert model.stable


def test_a_smith_predictor_hides_the_delay():
    plant = b.TransferFunction([1], [1, 1])
    d = diagram(r=b.Constant(0), e=(b.Sum("+--+"), ["r", "y", "model", "old"]))
    d.add("c", b.PID(20, 20), "e")
    d.add("model", plant, "c")
    d.add("old", b.TransportDelay(10), "model")
    d.add("late", b.TransportDelay(10), "c")
    d.add("y", plant, "late")
    model = bl.linearize(d, "r", "y")
    close(model.frequency_response(W)[:, 0, 0], 20 * np.exp(-10j * W) / (1j * W + 20), atol=1e-9)
    assert model.stable
    assert not bl.linearize(d, "r", "y", parameters={"late.delay": 9}).stable


@pytest.mark.parametrize("gain", [0.5, 0.99, 1, 2])
def test_a_loop_of_a_gain_and_a_delay(gain):
    margins = bl.linearize(loop(b.Gain(gain), b.TransportDelay(2)), loop="e").margins()
    close([margins.gain, margins.gain_frequency], [1 / gain, np.pi / 2])
    assert margins.stable == (gain < 1)


def test_a_resonance_far_beyond_the_delays_first_turns_sets_the_margin():
    plant = control.tf([0.01 * 1e6], [1, 20, 1e6])
    model = bl.linearize(loop(b.TransportDelay(5), b.TransferFunction(plant), step=1e-3), loop="e")
    assert model.margins().gain == pytest.approx(2, rel=0.005) and model.margins().stable
    assert plot_bode(model, managed=False).axes[0].texts[0].get_text().startswith("6.0")


LAG, PLANT = b.TransferFunction([5], [1, 5]), b.TransferFunction([1], [1, 1, 0])
DELAY, GAIN = b.TransportDelay(0.27), b.Gain(0.8, sample_time=0.1)


@pytest.mark.parametrize(
    "path",
    [
        (DELAY, LAG, PLANT),
        (LAG, DELAY, PLANT),
        (LAG, PLANT, DELAY),
        (b.TransportDelay(0.04), LAG, b.TransportDelay(0.11), PLANT, b.TransportDelay(0.12)),
    ],
)
def test_a_sampled_loop_is_exact_wherever_its_delay_stands(path):
    # The hold's pulse, 0.27 s late, as the difference of two step responses.
    plant = control.ss(control.tf([5], [1, 6, 5, 0]))
    late, early = control.c2d(plant, 0.03), control.c2d(plant, 0.07)
    model = bl.linearize(loop(GAIN, *path, step=0.025), loop="c")
    for w in W[1:-1]:
        z = np.exp(0.1j * w)
        pushed = late.B / z**2 + late.A @ early.B / z**3
        exact = 0.8 * plant.C @ np.linalg.solve(z * np.eye(3) - late.A @ early.A, pushed)
        close(model.frequency_response(w).item(), exact.item(), atol=1e-10)
        close(model.to_control()(z), exact.item(), atol=1e-10)
    assert model.sample_time == 0.1 and model.margins().stable and not model.approximated


@pytest.mark.parametrize("delay", [b.Delay(5000), b.TransportDelay(5)])
def test_thousands_of_samples_of_delay(delay):
    d = loop(b.Gain(0.1, sample_time=0.001), delay, b.Integrator(), step=0.001)
    model = bl.linearize(d, loop="c")
    edge = 2 * np.sin(np.pi / 2 / 10001) / 0.001
    assert model.margins().gain == pytest.approx(edge / 0.1, rel=1e-9)
    for share in (0.9999, 1.0001):
        assert bl.linearize(d, "r", "y", parameters={"c.gain": share * edge}).stable == (share < 1)
    with pytest.raises(bl.DiagramError, match="5,001 states, for the samples in 'p0'"):
        model.to_control()
    assert bl.trim(d, parameters={"r.value": 2})["y"] == pytest.approx(2)


def test_a_fast_delay_line_behind_a_slow_controller_costs_what_a_slow_one_does():
    def model(delay):
        return bl.linearize(loop(b.Gain(0.1, sample_time=2), delay, b.Integrator()), loop="c")

    fast, slow = model(b.Delay(700, sample_time=0.01)), model(b.TransportDelay(7))
    close(fast.frequency_response(W[1:3]), slow.frequency_response(W[1:3]))
    assert len(fast.states) < 10


def test_a_delay_that_the_inputs_do_not_reach_is_no_part_of_the_model():
    d = diagram(u=b.Input(), wave=b.Sine(), late=(DELAY, "wave"), both=(b.Sum(), ["u", "late"]))
    d.add("y", b.Integrator(), "both")
    assert bl.linearize(d, "u", "y").states == ["y"]


def test_a_continuous_loop_with_a_delay_inside_a_sampled_one():
    d = diagram(0.001, 4, r=b.Step(0), e=(b.Sum("+-"), ["r", "y"]), c=(GAIN, "e"))
    d.add("inner", b.Sum("+-"), ["c", "late"])
    d.add("y", b.Integrator(), "inner")
    d.add("late", DELAY, "y")
    model, result = bl.linearize(d, "r", "y"), bl.simulate(d, record_every=0.1)
    close(control.step_response(model.to_control(), result.time).outputs, result["y"], atol=1e-5)
    assert model.approximated == ["late"]


def test_a_loop_is_not_taken_where_a_hold_would_change_its_delay():
    with pytest.raises(bl.DiagramError, match="runs faster"):
        bl.linearize(loop(GAIN, PLANT, DELAY), loop="p0")
    d = loop(GAIN, PLANT, b.TransportDelay(0.3))
    close(bl.linearize(d, loop="p0").margins(), bl.linearize(d, loop="c").margins(), atol=1e-9)


@pytest.mark.parametrize(
    ("path", "error"),
    [
        ((b.TransportDelay(0.3), LAG, PLANT), 1e-9),
        ((DELAY, LAG, PLANT), 1e-9),
        ((b.TransportDelay(0.04), LAG, PLANT), 1e-9),
        ((LAG, PLANT, b.TransportDelay(0.3)), 1e-9),
        ((b.Gain(2), LAG, PLANT), 1e-9),
        ((b.Gain(2), DELAY), 1e-9),
        ((LAG, DELAY, PLANT), 0.01),
        ((LAG, PLANT, DELAY), 0.01),
    ],
)
def test_a_sampled_model_is_the_one_behind_a_hold(path, error):
    plain, held = (
        bl.linearize(loop(first, *path), "e", "y", open="e")
        for first in (b.Gain(1), b.ZeroOrderHold(sample_time=0.1))
    )
    found, exact = (model.frequency_response(W[1:3]) for model in (plain.sampled("100 ms"), held))
    np.testing.assert_allclose(found, exact, rtol=error)


@pytest.mark.parametrize(("step", "timing"), [(0.1, {}), (0.01, {"sample_time": "100 ms"})])
def test_an_mpc_of_a_continuous_plant_with_a_delay_works_about_its_operating_point(step, timing):
    d = diagram(step, 10, u=b.Input(2), late=(b.TransportDelay(0.2), "u"))
    d.add("rate", b.Expression("late - y**2 / 2"), ["late", "y"])
    d.add("y", b.Integrator(initial=1), "rate")
    model = bl.linearize(d, "u", "y", at=bl.trim(d))
    assert model.sampled(0.1).states == ["late.past inputs[0]", "late.past inputs[1]", "y"]
    d.add("newer", b.UnitDelay(sample_time=0.1), "u")
    d.add("older", b.UnitDelay(sample_time=0.1), "newer")
    d.add("state", b.Mux(), ["newer", "older", "y"])
    d.replace("u", b.MPC(model, Q=[0, 0, 10], **timing), ["state", [2, 2, 2]])
    assert bl.simulate(d)["y"][-1] == pytest.approx(2)


def test_an_mpc_gets_a_sampled_delays_past_inputs_as_states():
    d = diagram(u=b.Input(3), held=(b.ZeroOrderHold(sample_time=0.1), "u"))
    d.add("late", b.TransportDelay(0.2), "held")
    d.add("y", b.TransferFunction([1], [1, 1]), "late")
    model = bl.linearize(d, "u", "y", at=bl.trim(d))
    assert model.states == ["late.past inputs[0]", "late.past inputs[1]", "y"]
    pole = np.exp(-0.1)
    close(model.A, [[0, 0, 0], [1, 0, 0], [0, 1 - pole, pole]])
    close([*model.state_values, *model.offset], [3, 3, 3, 0, 0, 0], atol=1e-8)
    close(b.MPC(model).u_trim, 3)


@pytest.mark.parametrize(
    ("path", "stable"),
    [
        ((b.Gain(4), b.TransferFunction([1], [1, 0, 0])), False),
        ((b.Gain(8), b.TransferFunction([1], [1, 3, 3, 1])), False),
        ((b.Gain(1), b.TransferFunction([1], [1, -1])), False),
        ((b.Gain(1e-9), b.TransferFunction([1], [1, -1e-8])), False),
        ((b.Derivative(), b.Integrator()), False),
        ((b.Gain(20, sample_time=0.1), b.Integrator()), False),
        ((b.Gain(-1), b.Gain(1, sample_time=0.1), b.UnitDelay()), False),
        ((b.Gain(1e-8), b.Integrator()), True),
        ((b.Gain(1e-6, sample_time=0.01), b.Integrator()), True),
        ((b.PID(kp=2), b.Integrator()), True),
        ((b.PID(kp=2, kd=0.1, sample_time=0.1), PLANT), True),
    ],
)
def test_a_pole_on_the_edge_is_not_stable(path, stable):
    d = loop(*path)
    assert bl.linearize(d, loop="c").margins().stable == stable
    assert bl.linearize(d, "r", "y").stable == stable
