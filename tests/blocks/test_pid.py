"""The PID's weights, windup, tracking, reset and scheduling; LQR's cross term; prewarping."""

import control
import numpy as np
import pytest
from back_ends import driven, on_each_back_end
from helpers import close, diagram, run

import blockloop as bl
from blockloop import blocks as b

TIMINGS = [{}, {"sample_time": 0.01}]


def test_the_weights_give_the_response_of_two_degrees_of_freedom():
    pid = b.PID(2, 3, 0.5, 20, b=0.6, c=0.2)
    d = diagram(0.01, 5, pid=(pid, {"u": 1, "measurement": "y", "feedforward": 0.3}))
    d.add("y", b.TransferFunction([1], [1, 2, 1]), "pid")
    result, s = run(d, record="y"), control.tf("s")
    plant, slope = 1 / (s + 1) ** 2, 0.5 * 20 * s / (s + 20)
    loop = control.feedback(plant, 2 + 3 / s + slope) * (1.2 + 3 / s + 0.2 * slope + 0.3)
    close(result["y"], control.step_response(loop, result.time).outputs, atol=1e-5)


@pytest.mark.parametrize("timing", TIMINGS)
@pytest.mark.parametrize(
    ("options", "stored"),
    [
        ({}, 0),
        ({"anti_windup": "none"}, 2 * 10),
        ({"anti_windup": "back_calculation"}, 1),
        ({"anti_windup": "back_calculation", "tracking": 4}, 1 - 2 + 2 / 4),
    ],
)
def test_what_a_long_saturation_leaves_in_the_integral(options, stored, timing):
    pid = b.PID(1, 1, lower=-100, upper=1, **options, **timing)
    d = diagram(0.01, 10, e=b.Step(10, 2, -30), y=(pid, "e"))
    close(bl.simulate(d)["y"][-1], stored - 30, atol=1e-4)


@pytest.mark.parametrize("timing", TIMINGS)
def test_a_change_from_manual_control_has_no_bump(timing):
    d = diagram(0.01, 20, auto=b.Step(5))
    d.add("pid", b.PID(3, 2, **timing), {"u": 1, "measurement": "y", "track": "drive"})
    d.add("drive", b.Switch(), ["pid", "auto", 0.4])
    d.add("y", b.TransferFunction([1], [1, 1]), "drive")
    result = run(d, record=["drive", "y"])
    assert abs(np.diff(result["drive"])).max() < 0.015
    close(result["y"][-1], 1, atol=1e-3)


@pytest.mark.parametrize("timing", TIMINGS)
def test_wired_gains_replace_the_parameters_and_a_new_ki_makes_no_jump(timing):
    wires = {"u": "e", "kp": 2, "ki": 3, "kd": 0.1}
    d = diagram(0.01, 2, e=b.Sine(), gain=b.Step(1, 1, 5), wired=(b.PID(9, **timing), wires))
    d.add("plain", b.PID(2, 3, 0.1, **timing), "e")
    d.add("scheduled", b.PID(initial=7, **timing), {"u": 1, "ki": "gain"})
    result = run(d, record="all")
    close(result["wired"], result["plain"])
    close(result["scheduled"], 7 + result.time + 4 * np.maximum(result.time - 1, 0))


@pytest.mark.parametrize("solver", ["auto", "rk4"])
@pytest.mark.parametrize(
    "kind",
    [
        lambda **options: b.Integrator(**options),
        lambda **options: b.DiscreteIntegrator(sample_time=0.1, **options),
        lambda **options: b.PID(ki=1, **options),
        lambda **options: b.PID(ki=1, sample_time=0.1, **options),
    ],
)
def test_each_integral_restarts_on_the_edge_that_it_was_given(kind, solver):
    d = diagram(0.1, 2.9, high=b.Pulse(2, delay=1))
    for edge in ("rising", "falling", "either", "level"):
        d.add(edge, kind(initial=5, reset_on=edge), {"u": 1, "reset": "high"})
    result = run(d, record="all", solver=solver)
    t = result.time
    close(result["rising"], 5 + t - (t >= 1))
    close(result["falling"], 5 + t - 2 * (t >= 2))
    close(result["either"], 5 + t - (t >= 1) - (t >= 2))
    close(result["level"], 5 + (t - 2 * (t >= 2)) * (result["high"] == 0))


@pytest.mark.parametrize("edge", ["falling", "level"])
@pytest.mark.parametrize(("kind", "options"), [(b.Integrator, {}), (b.PID, {"ki": 1})])
def test_a_reset_between_ticks_is_located(kind, options, edge):
    block = kind(reset_on=edge, **options)
    d = diagram(0.1, 1, high=b.Pulse(2, 0.16, delay=0.23), y=(block, {"u": 1, "reset": "high"}))
    close(bl.simulate(d)["y"][-1], 0.45, atol=1e-6)


@pytest.mark.parametrize("timing", [{}, {"sample_time": 0.1}])
def test_a_pid_with_every_input_runs_on_every_back_end(timing, tmp_path):
    pid = b.PID(filter=5, upper=0.5, anti_windup="back_calculation", tracking=3, **timing)
    d = driven(pid)
    d.add("late", b.Step(0.25))
    ports = {"measurement": 0.2, "feedforward": 0.1, "track": 0.3, "kp": 1, "ki": "u", "kd": 0.1}
    d.replace("y", inputs=ports | {"reset": "late"})
    assert np.ptp(on_each_back_end(d, tmp_path, 1e-7)["y"]) > 0.1


@pytest.mark.parametrize("discrete", [False, True])
def test_lqr_takes_a_cross_term(discrete):
    A, B, N = np.array([[0.9, 1], [0, 1.1]]), np.array([[0], [1]]), np.array([[0.3], [-0.2]])
    lqr = b.LQR(A, B, N=N.ravel(), discrete=discrete, sample_time=1)
    close(lqr.gain, (control.dlqr if discrete else control.lqr)(A, B, np.eye(2), 1, N)[0], 1e-9)
    with pytest.raises(bl.DiagramError, match="lets the cost be negative"):
        b.LQR(A, B, N=[2, 0])


def test_prewarping_keeps_a_notch_where_it_is():
    notch = b.TransferFunction([1, 0, 400], [1, 10, 400])
    sampled = bl.c2d(notch, 0.1, "tustin", prewarp=20)
    system = control.ss(sampled.A, sampled.B, sampled.C, sampled.D, 0.1)
    close(abs(system([np.exp(2j), 1])), [0, 1], atol=1e-9)
    for method, prewarp, message in [("zoh", 1, "needs the method"), ("tustin", 40, "below 31.4")]:
        with pytest.raises(bl.DiagramError, match=message):
            bl.c2d(notch, 0.1, method, prewarp)
