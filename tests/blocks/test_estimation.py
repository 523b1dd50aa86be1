"""The extended Kalman filter, and MPCs under sensor noise."""

import numpy as np
import pytest
import scipy.linalg
from back_ends import driven, on_each_back_end
from c_code import exported
from helpers import close, diagram, run

import blockloop as bl
from blockloop import blocks as b

A, B = np.array([[1, 0.1], [0, 1]]), np.array([[0.005], [0.1]])
RATE = {"sample_time": 0.1}


def test_on_a_linear_model_the_extended_filter_is_the_plain_one():
    C, noises = np.array([[1, 0], [1, 2]]), {"Q": [0.1, 0.2], "R": [[1, 0.3], [0.3, 2]], **RATE}
    d = diagram(0.1, 2, y=b.Noise([1, 1], **RATE), u=b.Sine())
    d.add("plain", b.KalmanFilter(A, C, B=B, initial=[1, 2], **noises), ["y", "u"])
    extended = b.ExtendedKalmanFilter(
        [1, 2], model=lambda x, u: A @ x + B @ u, sensor=lambda x: C @ x, **noises
    )
    d.add("extended", extended, ["y", "u"])
    result = run(d, record="all")
    for port in ("estimate", "covariance"):
        close(result[f"extended.{port}"], result[f"plain.{port}"], atol=1e-12)


def test_it_finds_a_spinning_pendulums_gravity_from_a_wrapped_angle():
    def slopes(x, u):
        return [x[1], -x[2] * np.sin(x[0]), 0]

    d = diagram(0.01, 20, x=(b.Integrator([0, 7]), "rates"), noise=b.Noise(0.02, sample_time=0.05))
    d.add("rates", b.Expression("[x[1], -9.81 * sin(x[0])]"), "x")
    d.add("seen", b.WrapAngle(), d.add("noisy", b.Sum(), ["x[0]", "noise"]))
    known = {"model": slopes, "sensor": lambda x: x[0], "continuous": True, "angles": [0]}
    d.add(
        "filter",
        b.ExtendedKalmanFilter([0, 5, 5], 1e-8, 0.02**2, covariance=25, sample_time=0.05, **known),
        "seen",
    )
    result = bl.simulate(d)
    assert result["x[0]"][-1] > 60
    close(result["filter"][-1], [*result["x"][-1], 9.81], atol=0.05)


def test_it_runs_on_every_back_end(tmp_path):
    known = {"model": lambda x, u: -(x**3), "sensor": np.tanh, "continuous": True}
    on_each_back_end(driven(b.ExtendedKalmanFilter(0.5, 0.1, 0.2, **known, **RATE)), tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": None}, "give a function"),
        ({"model": lambda x, u: x[0]}, "1 values for 2 states"),
        ({"sensor": lambda x: x[0]}, "the sensor's 1 elements"),
        ({"R": [1, 1, 1]}, "fit the sensor's 2"),
        ({"angles": [2]}, "angles should list"),
    ],
)
def test_a_filter_that_does_not_fit_is_refused(options, message):
    given = {"initial": [0, 0], "Q": 1, "R": 1, "model": lambda x, u: x, **RATE} | options
    with pytest.raises(bl.DiagramError, match=message):
        bl.Simulation(diagram(0.1, f=(b.ExtendedKalmanFilter(**given), [[1, 2]])))


def cart(mpc, port, noise=0, push=0, stop=60, unit=1, start=(0, 0)):
    """With `C`, only the position is measured."""
    C = np.eye(2) if mpc.C is None else mpc.C
    d = diagram(
        0.1, stop, mpc=(mpc, {port: "seen", "reference": C @ [unit, 0]}), u=(b.Sum(), ["mpc", push])
    )
    d.add("x", b.DiscreteStateSpace(A, unit * B, np.eye(2), initial=start, **RATE), "u")
    d.add("noise", b.Noise(noise * unit * np.ones(len(C)), **RATE))
    d.add("seen", b.Expression(f"{C.tolist()} @ x + n"), {"x": "x", "n": "noise"})
    d.record = ["x", "mpc", "mpc.estimate"]
    return d


@pytest.mark.parametrize("unit", [1e-4, 1e4])
@pytest.mark.parametrize("C", [None, [[1, 0]]])
def test_with_a_measurement_the_defaults_leave_no_offset_in_any_unit(C, unit):
    mpc = b.MPC(A, unit * B, 10 / unit**2, C=C, u_min=-3, u_max=3, disturbance_gain=0.3, **RATE)
    d = cart(mpc, "measurement", push=0.5, unit=unit, start=(-2 * unit, unit), stop=100)
    close(bl.simulate(d)["x"][-1] / unit, [1, 0], atol=1e-4)
    run(d, stop=2)


def test_the_estimate_is_better_than_the_measurement():
    mpc = b.MPC(A, B, 10, C=[[1, 0]], measurement_noise=0.05, **RATE)
    result = bl.simulate(cart(mpc, "measurement", 0.05, start=(3, -1)))
    assert np.all(np.std((result["mpc.estimate"] - result["x"])[100:], axis=0) < 0.025)


@pytest.mark.parametrize(
    ("port", "C"), [("state", None), ("measurement", None), ("measurement", [[1, 0]])]
)
def test_removing_offset_does_not_amplify_noise(port, C):
    d = cart(b.MPC(A, B, 10, C=C, disturbance_gain=0.3, **RATE), port, 0.05, "push", stop=300)
    d.add("push", b.Constant(0))
    runs = bl.sweep(d, {"mpc.disturbance_gain": [0, 0.3, 0.3], "push.value": [0, 0, 0.5]})
    plain, freed, pushed = np.sqrt(np.mean((runs["x"][:, 500:, 0] - 1) ** 2, axis=1))
    assert max(freed, pushed) < 1.5 * plain


@pytest.mark.parametrize(
    ("name", "port", "error"),
    [
        ("koopman", "measurement", 0.015),
        ("koopman", "state", 0.017),
        ("linear", "measurement", 0.06),
        ("linear", "state", 0.06),
    ],
)
def test_the_quadrotors_fly_with_noisy_sensors_and_hover_in_wind(name, port, error):
    d = bl.load(f"quadrotor_{name}_mpc")
    d.replace("mpc", inputs={port: "measured"})
    d.add("wind", b.Constant([0, 0, 0]))
    d.connect("wind", "plant.force")
    d.record, d.record_every = ["plant.position", "reference.position"], 0.05
    runs = bl.sweep(d, parameters={"noise": 1}, runs=20)
    miss = (runs["plant.position"] - runs["reference.position"])[:, 80:]
    assert np.sqrt((miss**2).sum(axis=2).mean(axis=1)).max() < error
    hover = {"reference.shape": "step", "reference.size": 0.01, "wind.value": [0.9, -0.6, 0]}
    runs = bl.sweep(d, {"noise": [0, 1]}, parameters=hover, stop=40, solver="rk4")
    quiet, noisy = (runs["plant.position"] - runs["reference.position"])[:, 200:]
    assert abs(quiet).max() < 1e-5
    assert abs(noisy.mean(axis=0)).max() < 0.004


def test_the_covariance_of_an_unstable_plant_stays_the_riccati_solution():
    A, C = np.array([[1.05, 0.3], [-0.2, 1.1]]), np.array([[1.0, 0.3]])
    d = diagram(
        1, 2000, y=b.Constant(0), filter=(b.KalmanFilter(A, C, 0.1, 0.7, sample_time=1), "y")
    )
    P = scipy.linalg.solve_discrete_are(A.T, C.T, 0.1 * np.eye(2), 0.7)
    wanted = P - P @ C.T @ C @ P / (C @ P @ C.T + 0.7)
    close(bl.simulate(d, record="filter.covariance")["filter.covariance"][-1], wanted, atol=1e-12)


def test_a_noisy_flight_in_float32_is_the_simulations(tmp_path):
    d, values = bl.load("quadrotor_linear_mpc"), {"noise": 1}
    wanted = bl.simulate(d, values, solver="rk4")["plant.position"]
    options = {"dtype": "float32", "record": "plant.position", "parameters": values}
    close(exported(d, tmp_path, wanted.shape, **options), wanted, atol=1e-3)


@pytest.mark.parametrize(("error", "noise"), [(1.1, 0), (1, 0.02)])
def test_a_plant_of_high_order_starts_calmly(error, noise):
    rng = np.random.default_rng(41)
    A = 0.9 * np.eye(40) + 0.01 * rng.normal(size=(40, 40))
    B, C, wanted = 0.1 * rng.normal(size=(40, 6)), rng.normal(size=(4, 40)), [1, -1, 0.5, 0]
    mpc = b.MPC(A, B, C=C, R=0.01, horizon=10, disturbance_gain=0.2, sample_time=1)
    d = diagram(1, 50, noise=b.Noise(std=[noise] * 4, sample_time=1))
    d.add("y", b.DiscreteStateSpace(A, error * B, C, sample_time=1), "mpc")
    d.add("sensor", b.Sum(), ["y", "noise"])
    d.add("mpc", mpc, {"measurement": "sensor", "reference": wanted})
    assert abs(bl.simulate(d)["y"][3:] - wanted).max() < 0.1


@pytest.mark.parametrize("C", [None, 1])
def test_integral_action_removes_the_offset_of_the_plant_and_not_of_the_estimate(C):
    mpc = b.MPC(1, 0.1, C=C, y_max=1.1, integral_gain=0.3, sample_time=0.1)
    d = diagram(0.1, 60, mpc=(mpc, {"measurement": "x", "reference": 1}))
    d.add("rate", b.Sum(), ["mpc", -0.5])
    d.add("x", b.Integrator(), "rate")
    close(bl.simulate(d)["x"][-1], 1, atol=1e-3)
