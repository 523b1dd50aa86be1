"""PWM, the three-phase frames, the motor and the clutch, against closed forms."""

import numpy as np
import pytest
from back_ends import driven, on_each_back_end
from helpers import close, diagram, run

import blockloop as bl
from blockloop import blocks as b

DUTIES = np.array([-1, 0, 0.03, 0.337, 0.96, 1, 2])


@pytest.mark.parametrize("step", [0.1, 0.4, 1, 2.5])
@pytest.mark.parametrize("align", ["edge", "center"])
def test_the_mean_of_a_pwm_is_its_duty_at_any_step(align, step):
    d = diagram(step, 10, pwm=(b.PWM(1, 2, align), [DUTIES.tolist()]), y=(b.Integrator(), "pwm"))
    close(bl.simulate(d)["y"][-1], 20 * np.clip(DUTIES, 0, 1), atol=1e-4)


@pytest.mark.parametrize("align", ["edge", "center"])
def test_dead_time_shortens_each_pulse_of_both_switches(align):
    d, duty = diagram(1, 3), np.clip(DUTIES, 0, 1)
    for name, is_low in (("high", False), ("low", True)):
        d.add(name, b.PWM(1, 1, align, 0.05, is_low), [DUTIES.tolist()])
        d.add(f"{name}_area", b.Integrator(), name)
    result = bl.simulate(d, record="all")
    for name, share in (("high", duty), ("low", 1 - duty)):
        wanted = np.where(share == 1, 1, np.maximum(share - 0.05, 0))
        close(np.diff(result[f"{name}_area"], axis=0)[-1], wanted, atol=1e-5)


@pytest.mark.parametrize("align", ["edge", "center"])
def test_both_switches_are_off_for_the_dead_time_whatever_the_duty_does(align):
    d = diagram(0.01, 100, duty=b.Noise(0.6, 0.5, sample_time=1))
    d.add("high", b.PWM(1, 1, align, 0.05), "duty")
    d.add("low", b.PWM(1, 1, align, 0.05, True), "duty")
    result = bl.simulate(d, record="all")
    for on, other in (("high", "low"), ("low", "high")):
        assert not (result[on] * np.convolve(result[other], np.ones(5))[:-4]).any()


@pytest.mark.parametrize("solver", ["auto", "rk4"])
def test_a_pwm_keeps_the_duty_that_the_periods_first_tick_has(solver):
    d = diagram(0.1, 1.9, duty=b.Breakpoints([0, 0.1, 1], [0.3, 0.9, 0.5], "hold", sample_time=0.1))
    d.add("pwm", b.PWM(1), "duty")
    assert (
        run(d, record="pwm", solver=solver)["pwm"].tolist() == [1] * 3 + [0] * 7 + [1] * 5 + [0] * 5
    )


def test_a_pwm_is_linearised_as_its_mean_and_refuses_a_fixed_step_of_its_period():
    d = diagram(1, 1, u=b.Input(0.3), pwm=(b.PWM(1, 24), "u"))
    d.add("y", b.TransferFunction([1], [5, 1]), "pwm")
    close(bl.linearize(d, "u", "y").frequency_response([0]).ravel(), 24, atol=1e-6)
    with pytest.raises(bl.DiagramError, match="switches only on ticks"):
        bl.simulate(d, solver="rk4")


def test_balanced_phases_stand_still_in_the_turning_frame():
    phases = b.Sine(3, 1, np.pi / 2 + 0.4 - 2 * np.pi / 3 * np.arange(3), bias=7)
    d = diagram(abc=phases, angle=b.Ramp(2 * np.pi), flat=(b.Clarke(), "abc"))
    d.add("dq", b.Park(), ["flat", "angle"])
    d.add("turned", b.Park(inverse=True), ["dq", "angle"])
    d.add("back", b.Clarke(inverse=True), "turned")
    result = run(d, record="all")
    close(result["dq"] - 3 * np.array([np.cos(0.4), np.sin(0.4)]), 0)
    close(result["back"], result["abc"] - 7)


@pytest.mark.parametrize("size", [24 / 3**0.5, 30])
def test_space_vectors_reach_the_hexagon_and_keep_their_direction(size):
    d = diagram(v=b.Sine(size, 1, [np.pi / 2, 0]), duty=(b.SpaceVectorModulation(), ["v", 24]))
    d.add("made", b.Clarke(), "duty")
    result = run(d, record="all")
    assert abs(result["duty"] - 0.5).max() == pytest.approx(0.5)
    ratio = 24 * (result["made"] @ [1, 1j]) / (result["v"] @ [1, 1j])
    close(ratio.imag, 0)
    close(ratio.real.min() * size, 24 / 3**0.5)


def test_a_shorted_motor_has_the_textbook_current_and_brakes_by_its_losses():
    R, Ld, Lq, flux, w = 0.5, 1e-3, 2e-3, 0.02, 400
    motor = b.PMSM(R, [Ld, Lq], flux, 4, 1e9, speed=w / 4)
    result = run(diagram(1e-3, 0.1, m=(motor, 0)), record="all")
    close(result["m.dq"][-1], -w * flux * np.array([w * Lq, R]) / (R**2 + w**2 * Ld * Lq), 1e-4)
    close(result["m.torque"][-1] * w / 4, -R * np.sum(result["m.current"][-1] ** 2), 1e-3)


def clutch(solver, step=0.001):
    """2 N·m drive 1 kg·m² from 10 rad/s. A clutch of 5 N·m joins it to 3 kg·m² at rest."""
    d = diagram(step, 5, drive=b.Breakpoints([0, 3, 4], [2, 9, 14], "hold"))
    d.add("clutch", b.Clutch([1, 3], speed=[10, 0], static_ratio=1.5), ["drive", 5])
    return run(d, record="all", solver=solver)


@pytest.mark.parametrize(("solver", "step"), [("auto", 0.25), ("rk4", 0.005)])
def test_a_clutch_slips_locks_holds_past_its_sliding_torque_and_breaks_away(solver, step):
    result = clutch(solver, step)
    t, meeting = result.time, 10 / (3 + 5 / 3)
    assert np.array_equal(result["clutch.locked"], (t > meeting) & (t < 4))
    together = (10 + 2 * 3 + 9) / 4
    close(result["clutch"][-1], [together + 9, together + 5 / 3], atol=1e-6)
    close(result["clutch.torque"][np.isin(t, [1, 2.5, 3.5, 4.5])], [5, 1.5, 6.75, 5])


def test_a_clutch_that_cannot_hold_slips_the_other_way():
    d = diagram(0.5, 2, clutch=(b.Clutch(speed=[1, 0]), [-5, 1]))
    close(bl.simulate(d)["clutch"][-1] @ [1, -1], -3 * (2 - 1 / 7), atol=1e-5)


def test_a_body_rests_at_its_stop_until_it_is_pulled_away():
    d = diagram(0.25, 4, push=b.Step(2.1, 2, -2))
    d.add("stop", b.SecondOrderIntegrator(upper=1.2), "push")
    d.add("slow", b.SecondOrderIntegrator(max_speed=0.6), 2)
    d.add("ball", b.SecondOrderIntegrator(1, lower=0, restitution=0.5), -2)
    result = run(d, record="all")
    t = result.time
    close(result["stop"], np.minimum(t**2, 1.2) - np.maximum(t - 2.1, 0) ** 2, atol=1e-5)
    close(result["slow"], np.where(t < 0.3, t**2, 0.6 * t - 0.09), atol=1e-5)
    close(result["ball"][[6, 9, -1]], [0.25, 0.0625, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("block", "inputs"),
    [
        (b.PWM(0.07, align="center", dead_time=0.004), "u"),
        (b.Clutch(speed=[0.3, 0], static_ratio=1.2), ["u", 0.7]),
        (b.SecondOrderIntegrator(upper=0.01, restitution=0.5), "u"),
    ],
)
@pytest.mark.parametrize("solver", ["auto", "rk4"])
def test_they_run_on_every_back_end(block, inputs, solver, tmp_path):
    d = driven(b.Integrator())
    d.add("block", block, inputs)
    d.replace("y", inputs="block")
    d.step, d.solver = 0.02, solver
    assert on_each_back_end(d, tmp_path, 1e-6)["y"].any()
