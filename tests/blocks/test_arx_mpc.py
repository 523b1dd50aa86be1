import numpy as np
import pytest
import scipy.signal
from helpers import close, diagram, run

import blockloop as bl
from blockloop import blocks as b
from blockloop.learning import fit_arx

U = np.random.default_rng(0).uniform(-2, 2, (600, 2))
NUM, DEN = [0, 0, 1, 0.5], [1, -1.5, 0.7]
MODEL = fit_arx(U[:, 0], scipy.signal.lfilter(NUM, DEN, U[:, 0]), 2, 2, 2, sample_time=1)


def test_its_moves_are_those_of_least_squares_on_the_true_step_response():
    mpc = b.ARXMPC(MODEL, horizon=8, R_change=0.5, u_trim=0, sample_time=1)
    d = diagram(1, 6, u=(mpc, ["y", 1]))
    d.add("y", b.DiscreteTransferFunction([1, 0.5], [*DEN, 0], sample_time=1), "u")
    past = [0.0]
    for _ in range(7):
        held = scipy.signal.lfilter(NUM, DEN, past + past[-1:] * 9)[-8:]
        step = scipy.signal.lfilter(NUM, DEN, np.ones(9))[1:]
        rows = np.vstack([scipy.linalg.toeplitz(step, np.zeros(8)), 0.5**0.5 * np.eye(8)])
        past.append(past[-1] + np.linalg.lstsq(rows, np.r_[1 - held, np.zeros(8)])[0][0])
    close(run(d)["u"], past[1:], atol=1e-8)


@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
def test_the_defaults_hold_two_outputs_against_a_load_in_any_unit(unit, tmp_path):
    A, B = np.diag([0.9, 0.8]), unit * np.array([[1, 0.3], [-0.2, 0.5]])
    y = scipy.signal.dlsim((A, B, np.eye(2), 0 * B, 1), U + 5)[1]
    for number in range(2):
        fit_arx(U + 5, y[:, number], 1, 1).save(tmp_path / f"{number}.npz")
    wanted = np.array([60, 9]) * unit
    mpc = b.ARXMPC([tmp_path / "0.npz", tmp_path / "1.npz"], u_min=0, u_max=8, sample_time=1)
    d = diagram(1, 300, mpc=(mpc, ["y", wanted]), u=(b.Sum(), ["mpc", [0.5, -1]]))
    d.add("y", b.DiscreteStateSpace(A, B, np.eye(2), sample_time=1), "u")
    bl.save(d, tmp_path / "loop.yaml")
    assert "[0.npz, 1.npz]" in (tmp_path / "loop.yaml").read_text()
    result = bl.simulate(bl.load(tmp_path / "loop.yaml"))
    close(result["y"][-1] / unit, [60, 9], atol=1e-6)
    assert result["mpc"].max() == pytest.approx(8)


def test_a_quasi_arx_model_tracks_where_the_linear_one_cannot():
    y = np.zeros(600)
    for t in range(599):
        y[t + 1] = 0.9 * np.sin(y[t]) + U[t, 0]
    errors = {}
    for kernel in ("linear", "additive"):
        mpc = b.ARXMPC(
            fit_arx(U[:, 0], y, 1, 1, 1, kernel), horizon=4, R_change=1e-4, sample_time=1
        )
        d = diagram(1, 80, r=b.Sine(2, 0.1), u=(mpc, ["y", "r"]), y=(b.UnitDelay(), "next"))
        d.add("next", b.Expression("0.9 * sin(y) + u"), ["y", "u"])
        result = bl.simulate(d)
        errors[kernel] = np.std(result["y"][21:] - result["r"][20:-1])
    assert errors["additive"] < min(0.02, errors["linear"] / 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_time": 2}, "sample time of 1 s"),
        ({"horizon": 1}, "delay of 2"),
        ({"model": fit_arx(U[:, 0], U[:, 1], 1, 1, 0)}, "algebraic loop"),
        ({"model": [MODEL, fit_arx(U, U[::-1, 0], 1, 1)]}, "same inputs"),
        ({"model": []}, "one or more"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(options, message):
    with pytest.raises(bl.DiagramError, match=message):
        b.ARXMPC(**{"model": MODEL, "sample_time": 1} | options)


def test_a_diagram_with_a_model_in_memory_says_how_to_save_it(tmp_path):
    with pytest.raises(bl.DiagramError, match="give the block that path"):
        bl.save(diagram(u=(b.ARXMPC(MODEL, sample_time=1), 0)), tmp_path / "loop.yaml")


@pytest.mark.parametrize("solver", ["active_set", "osqp"])
def test_noise_behind_a_dead_time_does_not_ratchet_a_soft_limit_up(solver):
    model = fit_arx(U[:, 0], scipy.signal.lfilter([0] * 6 + [0.2], [1, -0.8], U[:, 0]), 1, 1, 6)
    mpc = b.ARXMPC(model, x_max=1, sample_time=1, solver=solver)
    d = diagram(1, 300, u=(mpc, ["seen", 3]), noise=b.Noise(0.01, sample_time=1))
    d.add("y", b.DiscreteTransferFunction([0.2], [1, -0.8] + [0] * 5, sample_time=1), "u")
    d.add("seen", b.Sum(), ["y", "noise"])
    close(bl.simulate(d)["y"][-100:], 1, atol=0.05)
