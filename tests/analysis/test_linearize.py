import control
import numpy as np
import pytest
from helpers import close, diagram

import blockloop as bl
from blockloop import blocks as b
from blockloop.analysis.plots import plot_bode
from blockloop.engine.ir import derivatives, ops

W = np.array([0.1, 1.3, 7.0])


def assert_same_response(model, expected, atol=1e-9):
    close(
        model.frequency_response(W)[:, 0, 0], expected.frequency_response(W).complex.ravel(), atol
    )


def loop(controller, plant, step=0.01):
    return diagram(
        step, r=b.Step(), e=(b.Sum("+-"), ["r", "y"]), c=(controller, "e"), y=(plant, "c")
    )


@pytest.mark.parametrize(
    "op", sorted(derivatives.PARTIALS.keys() - {ops.Op.SELECT, ops.Op.COPY}, key=str), ids=str
)
def test_each_operations_derivative(op):
    function = op.function
    point = np.array([1.7 if op is ops.Op.ACOSH else 0.7, 0.4][: function.nin])

    class Apply(bl.Block):
        def output(self, t, x, u):
            return function(*u)

    slopes = bl.linearize(diagram(u=b.Constant(point), y=(Apply(), "u")), "u", "y").D[0]
    steps = 1e-6 * np.eye(len(point))
    close(slopes, [(function(*point + h) - function(*point - h)) / 2e-6 for h in steps], atol=1e-8)


def test_large_arrays_and_tables_are_differentiated():
    M = np.cos(np.arange(1600)).reshape(40, 40)
    d = diagram(
        u=b.Constant(np.linspace(0.1, 0.9, 40)), table=(b.Lookup1D([0, 1, 2], [0, 3, 4]), "u")
    )
    d.add("y", b.Gain(M), "table")
    close(bl.linearize(d, "u", "y").D, 3 * M)


def test_a_continuous_loop_agrees_with_python_control():
    plant, s = control.tf([2], [1, 3, 3, 1]), control.tf("s")
    pid = 1.5 + 0.5 / s + 0.2 * 100 * s / (s + 100)
    d = loop(b.PID(1.5, 0.5, 0.2), b.TransferFunction(plant))
    d.add("ise", b.Statistic("ise"), "e")
    d.add("noise", b.Noise(sample_time=0.1))
    model = bl.linearize(d, inputs=["r"], outputs=["y"])
    assert (model.sample_time, model.states) == (
        None,
        ["c.integral", "c.filtered", "y[0]", "y[1]", "y[2]"],
    )
    assert_same_response(model, control.feedback(pid * plant))
    assert_same_response(model, model.to_control())
    assert np.array_equal(model.to_scipy().A, model.A)
    assert_same_response(bl.linearize(d, "c", "c"), 1 / (1 + pid * plant))
    assert_same_response(bl.linearize(d, "r", "y", open="y"), pid * plant)
    gain, phase, *frequencies, _ = bl.linearize(d, loop="c").margins()
    close([gain, np.degrees(phase), *frequencies], control.margin(pid * plant), atol=1e-6)


def test_a_sampled_loop_is_exact_and_its_margins_include_the_sampling():
    plant = control.tf([1], [1, 1, 0])
    d = loop(b.Gain(2, sample_time=0.2), b.TransferFunction(plant), step=0.1)
    expected = 2 * control.c2d(plant, 0.2)
    model = bl.linearize(d, "r", "y")
    assert (model.sample_time, len(model.states)) == (0.2, 2)
    assert_same_response(model, control.feedback(expected))
    for signal in ("c", "e", "y"):
        gain, phase, *_ = bl.linearize(d, loop=signal).margins()
        close([gain, np.degrees(phase)], control.margin(expected)[:2], atol=1e-4)


@pytest.mark.parametrize(
    "block",
    [
        b.PID(2, 1, 0.1, sample_time=0.03, sample_offset=0.01),
        b.Delay(3, sample_time=0.02),
        b.MovingAverage(4),
        b.TransportDelay(0.07),
        b.Integrator(lower=-9, upper=9),
        b.RateLimiter(1e9, initial=None),
    ],
)
def test_a_multirate_model_steps_like_the_simulation(block):
    d = loop(b.Gain(3, sample_time=0.02), b.TransferFunction([1], [1, 2]))
    d.add("inner", block, "c")
    d.entries["y"].inputs = ["inner"]
    model = bl.linearize(d, "r", "y", at=0.6, parameters={"r.after": 0})
    y = bl.simulate(d, {"r.time": 0.6}, stop=3, record_every=model.sample_time)["y"]
    y = y[round(0.6 / model.sample_time) :]
    close(
        control.step_response(model.to_control(), np.arange(len(y)) * model.sample_time).outputs,
        y,
        1e-7,
    )


def test_margins_of_an_inner_loop_need_the_slower_one_opened():
    d = bl.load("dc_motor")
    with pytest.raises(bl.DiagramError, match="outputs of speed_pi"):
        bl.linearize(d, loop="current_pi")
    margins = bl.linearize(d, loop="current_pi", open="speed_pi").margins()
    assert (margins.gain, margins.phase_frequency) == pytest.approx((10, 40), rel=0.01)


def test_a_pendulum_at_a_time_and_at_its_equilibrium():
    d = diagram(torque=b.Input(), a=(b.Expression("torque - 9 * sin(x)"), ["torque", "x"]))
    d.add("v", b.Integrator(), "a")
    d.add("x", b.Integrator(), {"u": "v", "initial": 1})
    close(bl.linearize(d, "torque", "x").A, [[0, -9 * np.cos(1)], [1, 0]])
    close(bl.linearize(d, at=0.5).A[0, 1], -9 * np.cos(bl.simulate(d)["x"][50]))
    held = bl.trim(d, {"x": 2})
    close([held.parameters["torque"], held["v"]], [9 * np.sin(2), 0], atol=1e-9)
    close(bl.linearize(d, "torque", "x", at=held).A[0, 1], -9 * np.cos(2), atol=1e-8)
    with pytest.raises(bl.DiagramError, match="no equilibrium"):
        bl.trim(d, parameters={"torque": 10})


def test_hover():
    d = diagram(0.001, speeds=b.Input([400] * 4), rotors=(b.Rotors(initial=300), "speeds"))
    d.add("plant", b.Quadrotor(attitude=[0.2, 0.1, 0]), ["rotors.thrust", "rotors.torque"])
    hover = bl.trim(d, {"plant.position": [1, 2, 3], "plant.attitude[2]": 0})
    close(hover.parameters["speeds"], np.sqrt(1.4 * 9.81 / 4 / 1.2e-5), atol=1e-6)
    tilt = bl.linearize(d, "rotors.torque[1]", "plant.position[0]", at=hover)
    assert_same_response(tilt, control.tf([9.81 / 0.02], [1, 0, 0, 0, 0]), atol=0.1)
    closed = bl.trim(bl.load("quadrotor_pd"), parameters={"reference.shape": "hover"})
    close(closed["plant.position"], [0, 0, 1], atol=1e-8)


def test_a_callback_in_the_path_is_refused_by_name():
    d = loop(b.Callback(np.tanh), b.Integrator())
    with pytest.raises(bl.DiagramError, match="'c': it calls Python"):
        bl.linearize(d, "r", "y")
    assert_same_response(bl.linearize(d, "c", "y", open="c"), 1 / control.tf("s"))


def test_step_info_has_its_closed_forms():
    lag = bl.step_info(bl.simulate(diagram(0.01, 40, y=(b.TransferFunction([-3], [1, 1]), 1))), "y")
    close(
        [lag.rise_time, lag.settling_time, lag.overshoot, lag.final],
        [np.log(9), np.log(50), 0, -3],
        1e-4,
    )
    result = bl.simulate(
        diagram(0.001, 50, u=b.Step(2), y=(b.TransferFunction([1], [1, 1, 1]), "u"))
    )
    info, expected = (
        bl.step_info(result.time, result["y"], start=2),
        control.step_info(result["y"][2000:], result.time[:-2000]),
    )
    close(
        [info.overshoot, info.peak_time], [100 * np.exp(-np.pi / 3**0.5), np.pi / 0.75**0.5], 1e-3
    )
    close(
        [info.rise_time, info.settling_time], [expected["RiseTime"], expected["SettlingTime"]], 2e-3
    )


def test_margins_say_whether_the_closed_loop_is_stable_and_refuse_a_dead_loop():
    def margins(controller):
        plant = b.TransferFunction([1], [1, 3, 3, 1])
        d = diagram(0.01, 1, e=(b.Sum("+-"), [1, "p"]), c=(controller, "e"), p=(plant, "c"))
        return bl.linearize(d, loop="c").margins()

    assert margins(b.Gain(7.9)).stable and not margins(b.Gain(8.1)).stable
    with pytest.raises(bl.DiagramError, match="at its limit"):
        margins(b.Saturation(-0.5, 0.5))


def test_parameters_act_at_an_equilibrium():
    d = bl.load("cruise_control")
    rest = bl.trim(d, at=2, ignore=["ise"])
    stiff, usual = (
        bl.linearize(d, loop="pid", at=rest, parameters=given).margins().gain
        for given in ({"kp": 1600, "ki": 80}, {})
    )
    assert stiff == pytest.approx(usual / 2)


def test_an_unstable_plants_loop_has_a_margin_each_way_and_the_plot_marks_them():
    # (s − 1)(s + 2)(s + 3) + k is stable for k from 6 to 10.
    plant = b.TransferFunction([8], np.poly([1, -2, -3]))
    loop = bl.linearize(diagram(u=(b.Gain(-1), "y"), y=(plant, "u")), loop="u")
    close(loop.gain_margins(), [(6 / 8, 0), (10 / 8, 1)], atol=1e-9)
    labels = [text.get_text() for text in plot_bode(loop, managed=False).axes[0].texts]
    assert labels == ["-2.5 dB at 0 rad/s", "1.94 dB at 1 rad/s"]


def test_a_step_is_measured_from_where_the_signal_stood():
    time = np.linspace(0, 20, 2001)
    y = 1 - np.exp(-time) * np.cos(2 * time)
    close(bl.step_info(time, 350 + y)[:-1], bl.step_info(time, y)[:-1], atol=1e-9)
    jump = bl.step_info(time, np.where(time < 5, 7, 8 + np.exp(5 - time) / 2), start=5, final=8)
    assert jump.overshoot == pytest.approx(50)


def test_what_a_trim_found_wins_over_its_first_guess():
    d = diagram(
        u=b.Input(1), rate=(b.Expression("u**2 - 3 * h"), ["u", "h"]), h=(b.Integrator(), "rate")
    )
    rest = bl.trim(d, {"h": 3}, parameters={"u": 2.5})
    close(bl.linearize(d, "u", "h", at=rest, parameters={"u": 2.5}).B, 6, atol=1e-9)


TIME = np.linspace(0, 25, 2501)


@pytest.mark.parametrize(
    "y",
    [
        TIME - 1 + np.exp(-TIME),
        np.sqrt(TIME),
        np.log1p(TIME),
        1 - np.exp(-5 * TIME) + 0.004 * TIME,
        np.expm1(0.2 * TIME),
        1 - np.cos(TIME),
        1 - np.cos(7 * np.pi * TIME / 25),
        1 - np.exp(-TIME / 10),
        np.floor(TIME * 4 + 0.5),
    ],
)
def test_a_signal_that_is_still_moving_has_not_settled(y):
    assert np.isnan(bl.step_info(TIME, y).settling_time)
    assert np.isnan(bl.step_info(TIME, y, final=y[-1]).settling_time)


def test_a_signal_settles_with_noise_in_a_short_record_and_after_a_second_upset():
    lag = 1 - np.exp(-TIME)
    noise = np.random.default_rng(0).normal(0, 0.003, len(TIME))
    assert bl.step_info(TIME, lag + noise).settling_time == pytest.approx(np.log(50), rel=0.2)
    short = bl.step_info(TIME[:430], lag[:430], final=1)
    assert short.settling_time == pytest.approx(np.log(50), rel=1e-4)
    upset = lag - np.where(TIME < 18, 0, 0.02 * np.exp(20 - TIME))
    assert bl.step_info(TIME, upset, final=1).settling_time == pytest.approx(20, abs=1e-3)
    assert bl.step_info([0, 1, 2, 3], [0, 0.5, 1, 1]).settling_time == pytest.approx(1.96)


@pytest.mark.parametrize("num", [[-1, 1], [3, 1], [0.5, 1]])
def test_a_jump_at_the_first_sample_asks_for_the_initial_value(num):
    result = bl.simulate(diagram(0.01, 30, y=(b.TransferFunction(num, [1, 1]), 1)))
    with pytest.raises(bl.DiagramError, match="Give `initial`"):
        bl.step_info(result, "y")
    info = bl.step_info(result, "y", initial=0)
    expected = 100 * max(-num[0], 0), 100 * max(num[0] - 1, 0)
    close([info.undershoot, info.overshoot], expected, atol=1e-6)


def test_a_signal_that_rests_at_first_needs_no_initial_value():
    y = np.where(TIME < 2, 20, 25 - 5 * np.exp(2 - TIME))
    assert bl.step_info(TIME, y).rise_time == pytest.approx(np.log(9), rel=1e-4)


@pytest.mark.parametrize("num", [[1, -1, 1], [1, 0, 1], [1, 0, 0]])
def test_a_jump_to_near_the_final_value_asks_too(num):
    y = control.step_response(control.tf(num, [1, 1, 1]), TIME).outputs
    with pytest.raises(bl.DiagramError, match="Give `initial`"):
        bl.step_info(TIME, y)


@pytest.mark.parametrize("damping", [0.2, 0.5, 1])
def test_a_signal_that_starts_smoothly_from_a_level_needs_no_initial_value(damping):
    y = control.step_response(control.tf([60], [1, 2 * damping, 1]), TIME).outputs
    close(bl.step_info(TIME, 20 + y)[:-1], bl.step_info(TIME, y)[:-1], atol=1e-9)


def test_a_state_cannot_have_jumped():
    d = diagram(0.01, 30, error=(b.Sum("+-"), [20, "tea"]), loss=(b.Gain(1), "error"))
    d.add("tea", b.Integrator(initial=90), "loss")
    d.add("sensor", b.Gain(2), "tea")
    assert bl.step_info(bl.simulate(d), "sensor").rise_time == pytest.approx(np.log(9), rel=1e-4)


def test_a_dying_oscillation_is_no_drift():
    y = control.step_response(control.tf([1], [1, 0.2, 1]), 2 * TIME).outputs
    for rows in range(2200, 2501, 20):
        info = bl.step_info(2 * TIME[:rows], y[:rows], final=1)
        assert info.settling_time == pytest.approx(38.38, abs=0.01)


@pytest.mark.parametrize("rate", [1e-8, 1e-6, 1e7])
def test_margins_do_not_depend_on_the_unit_of_time(rate):
    def margins(num, den):
        plant = b.TransferFunction(num, den)
        d = diagram(0.01 / rate, 1 / rate, u=(b.Gain(-1), "y"), y=(plant, "u"))
        return bl.linearize(d, loop="u").margins()

    found = margins([rate], [1, 0])
    close([found.phase, found.phase_frequency / rate], [np.pi / 2, 1], atol=1e-9)
    found = margins([1e4 * rate**3], np.poly([-rate] * 3))
    close([found.gain, found.gain_frequency / rate], [8e-4, 3**0.5], atol=1e-9)
