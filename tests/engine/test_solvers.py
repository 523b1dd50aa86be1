"""`rk3` has a stage at three quarters of the step, and none at its end."""

import sys

import numpy as np
import pytest
from c_code import exported, host_cupy
from helpers import close, diagram, run
from scipy.integrate import RK23

import blockloop as bl
from blockloop import blocks as b


def test_rk3_takes_the_steps_of_scipys_bogacki_shampine_on_every_back_end(tmp_path, monkeypatch):
    start, step = np.linspace(0.5, 1, 40), 0.125
    oracle = RK23(lambda t, x: np.cos(t) - x**2, 0, start, 1, step, 1, 1, first_step=step)
    expected = [start]
    while oracle.status == "running":
        oracle.step()
        expected.append(oracle.y)
    d = diagram(step, 1, f=(b.Expression("cos(t) - x**2"), "x"), x=(b.Integrator(start), "f"))
    d.solver, d.record = "rk3", ["x"]
    monkeypatch.setitem(sys.modules, "cupy", host_cupy(tmp_path))
    close(run(d)["x"], expected)
    close(bl.sweep(d, runs=3)["x"][2], expected)
    close(bl.sweep(d, runs=3, device="cuda")["x"][2], expected)
    close(exported(d, tmp_path, (9, 40)), expected)
    close(exported(d, tmp_path, (9, 40), dtype="float32"), expected, atol=3e-7)


@pytest.mark.parametrize(
    ("source", "integral"),
    [
        (b.Step(1), lambda t: np.maximum(t - 1, 0)),
        (b.Pulse(2), lambda t: t // 2 + np.minimum(t % 2, 1)),
        (b.Breakpoints([0, 1], [1, 3], "hold"), lambda t: t + 2 * np.maximum(t - 1, 0)),
        (b.Breakpoints([0, 1], [0, 1], repeat=True), lambda t: (t // 1 + (t % 1) ** 2) / 2),
        (b.Expression("3 * t**2"), lambda t: t**3),
    ],
)
def test_rk3_integrates_edges_and_parabolas_exactly(source, integral):
    result = run(diagram(0.25, 3, u=source, x=(b.Integrator(), "u")), solver="rk3")
    close(result["x"], integral(result.time))


@pytest.mark.parametrize("delay", [1, 1.6, 1.75, 2.9])
def test_rk3_reads_a_delayed_ramp_between_ticks(delay):
    d = diagram(1, 8, t=b.Clock(), late=(b.TransportDelay(delay), "t"), x=(b.Integrator(), "late"))
    result = run(d, solver="rk3")
    close(np.diff(result["x"])[3:], result.time[3:-1] + 0.5 - delay)


def test_rk3_is_refused_just_beyond_its_stable_region():
    # 1 + z + z**2 / 2 + z**3 / 6 is -1 at z = -2.5127.
    lag = diagram(1, 9, y=(b.StateSpace(-2.51, 1, 1), 1))
    assert np.abs(run(lag, solver="rk3")["y"]).max() < 1
    with pytest.raises(bl.DiagramError, match="rk3 would make its stable pole"):
        bl.simulate(diagram(1, 9, y=(b.StateSpace(-2.52, 1, 1), 1)), solver="rk3")
