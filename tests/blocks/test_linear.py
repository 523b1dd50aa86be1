import control
import numpy as np
import pytest
import scipy.linalg
import scipy.signal as signal
from helpers import close, diagram, response, run

import blockloop as bl
from blockloop import blocks as b

U = np.random.default_rng(0).normal(size=200)


def step_response(block, step=0.01, stop=1):
    return bl.simulate(diagram(step, stop, y=(block, 1)))["y"]


def test_leading_zeros_change_nothing():
    assert step_response(b.TransferFunction([0, 1], [0, 1, 1]))[-1] == pytest.approx(
        0.632121, abs=1e-6
    )
    close(step_response(b.TransferFunction(3, 2)), 1.5)
    with pytest.raises(bl.DiagramError, match="degree"):
        b.TransferFunction([1, 0, 0], [0, 1, 1])


def test_the_published_car_and_motor():
    assert step_response(b.TransferFunction([500], [1000, 50]), 0.1, 400)[-1] == pytest.approx(10)
    y = step_response(b.TransferFunction([0.01], [0.005, 0.06, 0.1001]), 0.001, 10)
    assert np.flatnonzero(abs(y / y[-1] - 1) > 0.02)[-1] / 1000 == pytest.approx(2.07, abs=0.01)


@pytest.mark.parametrize("kind", [b.TransferFunction, b.StateSpace])
@pytest.mark.parametrize(
    "system",
    [signal.lti([2, 1, 3], [1, 2, 5]), signal.lti([2, 1, 3], [1, 2, 5]).to_zpk(),
     signal.lti([2, 1, 3], [1, 2, 5]).to_ss(), control.tf([2, 1, 3], [1, 2, 5]),
     control.ss(control.tf([2, 1, 3], [1, 2, 5]))],
)  # fmt: skip
def test_systems_of_other_libraries(kind, system):
    _, expected = signal.step(([2, 1, 3], [1, 2, 5]), T=np.arange(101) / 100)
    close(step_response(kind(system)), expected, atol=1e-8)
    close(step_response(bl.c2d(kind(system), 0.1))[::10], expected[::10])


def test_a_transfer_matrix():
    system = control.tf([[[1], [2, 0]], [[3], [1]]], [[[1, 1], [1, 2]], [[1], [1, 0]]])
    y = run(diagram(y=(b.TransferFunction(system), [[1, 2]])))["y"][-1]
    close(y, [1 - np.exp(-1) + 4 * np.exp(-2), 5], atol=1e-8)


def test_a_discrete_system_brings_its_sample_time():
    system = control.tf([1, 0.5], [2, -1, 0.3], 1)
    close(
        response(b.DiscreteTransferFunction(system), U),
        signal.lfilter([0, 1, 0.5], [2, -1, 0.3], U),
    )
    close(response(b.DiscreteStateSpace(system), U), signal.lfilter([0, 1, 0.5], [2, -1, 0.3], U))
    with pytest.raises(bl.DiagramError, match="Use DiscreteTransferFunction"):
        b.TransferFunction(system)


def test_high_orders_stay_accurate():
    zpk = signal.lti(*signal.butter(16, 30, analog=True, output="zpk"))
    exact = step_response(bl.c2d(zpk, 0.001), 0.001, 10)
    close(exact[-1], 1, atol=1e-9)
    polynomial = b.TransferFunction(zpk.to_tf())
    for block in (b.TransferFunction(zpk), polynomial, bl.c2d(polynomial, 0.001)):
        close(step_response(block, 0.001, 10), exact, atol=1e-7)


@pytest.mark.parametrize(("order", "kind"), [(1, "low"), (5, "high"), (12, "low")])
def test_butterworth_filters(order, kind):
    sections = signal.butter(order, 0.02, kind, fs=1, output="sos")
    close(
        response(b.Butterworth(order, 0.02, kind, sample_time=1), U),
        signal.sosfilt(sections, U),
        1e-9,
    )
    d = diagram(0.001, 20, u=b.Sine(frequency=2), y=(b.Butterworth(order, 2, kind), "u"))
    assert bl.simulate(d)["y"][-1000:].max() == pytest.approx(0.5**0.5, abs=1e-4)


def test_first_order_filters():
    close(step_response(b.LowPass(1 / (2 * np.pi)))[-1], 1 - np.exp(-1), atol=1e-9)
    close(step_response(b.LowPass(1 / (2 * np.pi), sample_time=0.01))[-2], 1 - np.exp(-1))
    for rate in (None, 0.1):
        close(
            run(diagram(0.01, 3, u=b.Ramp(3), y=(b.Derivative(sample_time=rate), "u")))["y"][-1],
            3,
            1e-9,
        )


def test_the_discrete_pid_follows_its_documented_formula():
    close(step_response(b.PID(1, 2, 0.1, filter=10, sample_time=0.01))[:3], [2, 1.92, 1.85])


def test_the_continuous_pid_has_its_closed_form():
    t = np.arange(101) / 100
    close(step_response(b.PID(1, 2, 0.1, filter=10)), 1 + 2 * t + np.exp(-10 * t), atol=1e-6)


@pytest.mark.parametrize("rate", ["5 ms", "20 ms", "50 ms"])
def test_the_default_filter_is_stable_at_any_rate(rate):
    assert step_response(b.PID(kp=1, kd=0.1, sample_time=rate), 0.005)[-1] == pytest.approx(1)
    with pytest.raises(bl.DiagramError, match="unstable"):
        b.PID(kd=1, filter=400, sample_time=rate)


@pytest.mark.parametrize("rate", [None, 0.1])
def test_a_pid_leaves_saturation_at_once(rate):
    pid = b.PID(1, 1, lower=-2, upper=2, sample_time=rate)
    y = bl.simulate(diagram(0.1, 101, e=b.Step(100, 1, -1), y=(pid, "e")))["y"]
    assert y[999] == 2
    assert y[1000] < 0.2


def test_lqr_gives_the_double_integrators_gain():
    y = run(diagram(y=(b.LQR([[0, 1], [0, 0]], [0, 1]), [[1, 10]])))["y"][0]
    close(y, -(1 + 10 * np.sqrt(3)))
    A, B = [[1, 0.1], [0, 1]], [[0], [0.1]]
    close(
        b.LQR(A, B, discrete=True, sample_time=0.1).gain, control.dlqr(A, B, np.eye(2), 1)[0], 1e-9
    )
    with pytest.raises(bl.DiagramError, match="stabilises"):
        b.LQR([[1, 0], [0, 1]], [1, 0])


def test_the_kalman_filter_settles_on_the_riccati_solution():
    A, B, C = np.array([[1, 0.1], [0, 0.9]]), [0, 0.1], np.array([[1.0, 0]])
    d = diagram(0.1, 3000, u=b.Sine(), w=b.Noise(sample_time=0.1), v=b.Noise(0.5, sample_time=0.1))
    d.add("push", b.Sum(), ["u", "w"])
    d.add("x", b.DiscreteStateSpace(A, B, np.eye(2), sample_time=0.1), "push")
    d.add("y", b.Sum(), ["x[0]", "v"])
    d.add("filter", b.KalmanFilter(A, C, [0, 0.01], 0.25, B, sample_time=0.1), ["y", "u"])
    result = bl.simulate(d, record=["x", "filter", "filter.covariance"])
    P = scipy.linalg.solve_discrete_are(A.T, C.T, np.diag([0, 0.01]), 0.25)
    P -= P @ C.T @ C @ P / (C @ P @ C.T + 0.25)
    close(result["filter.covariance"][-1], P, atol=1e-10)
    np.testing.assert_allclose(np.var(result["x"] - result["filter"], axis=0), np.diag(P), rtol=0.1)


def test_an_integral_controller_leaves_saturation_at_once():
    pid = b.PID(ki=3, lower=-1, upper=1, sample_time=0.05)
    assert bl.simulate(diagram(0.05, 11, e=b.Step(10, 1.3, -0.05), y=(pid, "e")))["y"][201] < 1


def sampled(A, B, discrete):
    """A model, and LQR's arguments for it."""
    if not discrete:
        return np.asarray(A), np.asarray(B), {}
    system = control.c2d(control.ss(A, B, np.eye(len(A)), 0), 0.1)
    return system.A, system.B, {"discrete": True, "sample_time": 0.1}


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("mode", [[[0, 1], [-1, 0]], [[0, 1], [0, 0]], [[0]], [[0.5]]])
def test_lqr_refuses_twin_modes_with_one_input(mode, seed, discrete):
    A, B = scipy.linalg.block_diag(mode, mode), np.tile(np.eye(len(mode))[-1], 2)[:, None]
    turn = np.linalg.qr(np.random.default_rng(seed).normal(size=A.shape))[0]
    A, B, timing = sampled(*((turn @ A @ turn.T, turn @ B) if seed else (A, B)), discrete)
    with pytest.raises(bl.DiagramError, match="stabilises"):
        b.LQR(A, B, **timing)
    with pytest.raises(bl.DiagramError, match="stabilises"):
        b.MPC(A, B, continuous=not discrete, sample_time=0.1)


@pytest.mark.parametrize("discrete", [False, True])
def test_lqr_leaves_alone_a_mode_that_is_not_weighed_unless_it_grows(discrete):
    def gain(mode):
        A, B, timing = sampled(scipy.linalg.block_diag(1, mode), [[1], [0], [0]], discrete)
        return b.LQR(A, B, [1, 0, 0], **timing).gain

    A, B, timing = sampled([[1]], [[1]], discrete)
    for mode in ([[0, 0], [0, 0]], [[0, 2], [-2, 0]], [[0, 1], [0, 0]]):
        close(gain(mode), [[b.LQR(A, B, **timing).gain.item(), 0, 0]], atol=1e-9)
    with pytest.raises(bl.DiagramError, match="stabilises"):
        gain([[0, 0], [0, 1e-3]])


@pytest.mark.parametrize("yaw", [0, 1])
def test_lqr_and_mpc_hold_a_linearised_quadrotor(yaw):
    d = diagram(0.002, 10, u=b.Input([1.4 * 9.81, 0, 0, 0]))
    d.add("plant", b.Quadrotor(attitude=[0, 0, yaw]), ["u[0]", "u[1:]"])
    parts = [f"plant.{part}" for part in ("position", "velocity", "rates", "quaternion")]
    model = bl.linearize(d, "u", parts)
    for discrete in (False, True):
        A, B, timing = sampled(model.A, model.B, discrete)
        poles = np.linalg.eigvals(A - B @ b.LQR(A, B, **timing).gain)
        assert np.all(abs(poles) < 0.99 if discrete else poles.real < -0.1)
    d.add("state", b.Mux(), parts)
    target = model.state_values + np.eye(13)[0]
    d.replace("u", b.MPC(model, horizon=3, sample_time=0.02), ["state", target])
    close(bl.simulate(d)["plant.position"][-1], [1, 0, 0], atol=0.01)


@pytest.mark.parametrize(
    ("measured", "states", "noise"),
    [
        (31, 2, "full"),
        (3, 2, "tunable"),
        (33, 4, "tunable"),
        (64, 3, "diagonal"),
        (35, 12, "full"),
    ],
)
def test_a_kalman_filter_of_any_size_follows_the_textbook(measured, states, noise):
    random = np.random.default_rng(measured)
    A, C = 0.9 * np.eye(states) + np.eye(states, k=1) / 10, random.normal(size=(measured, states))
    R = np.cov(random.normal(size=(measured, 3 * measured)))
    R = np.diag(np.diag(R)) if noise == "diagonal" else R
    d = diagram(1, 3, y=b.Sine(frequency=np.linspace(0.1, 0.4, measured), phase=1))
    given_R = np.diag(R) if noise == "diagonal" else R
    d.add("filter", b.KalmanFilter(A, C, 0.1, given_R, sample_time=1), "y")
    given = {"filter.R": R} if noise == "tunable" else {}
    result = run(d, parameters=given, record=["y", "filter", "filter.covariance"])
    x, P = np.zeros(states), np.eye(states)
    for k, y in enumerate(result["y"]):
        gain = P @ C.T @ np.linalg.inv(C @ P @ C.T + R)
        x, P = x + gain @ (y - C @ x), P - gain @ C @ P
        close(result["filter"][k], x, atol=1e-10)
        close(result["filter.covariance"][k], P, atol=1e-10)
        x, P = A @ x, A @ P @ A.T + 0.1 * np.eye(states)
    if states < 5:
        close(bl.linearize(d, "y", "filter", at=3, parameters=given).D, gain, atol=1e-10)


@pytest.mark.parametrize("gain", ["disturbance_gain", "integral_gain"])
@pytest.mark.parametrize("first", [0, "$g"])
def test_an_mpcs_gain_is_set_to_and_from_zero_in_a_run(gain, first):
    d = diagram(0.1, 4, mpc=(b.MPC(0.9, 0.1, horizon=3, sample_time=0.1, **{gain: first}), "x"))
    d.parameter("g", 0.0)
    d.add("u", b.Sum(), ["mpc", 1])
    d.add("x", b.DiscreteStateSpace(0.9, 0.1, 1, initial=5, sample_time=0.1), "u")
    runs = [bl.Simulation(d, compiled=compiled) for compiled in (True, False)]
    for simulation in runs:
        for value in (0.3, 0.0, 0.5):
            simulation.advance(1)
            simulation.set("g" if first else f"mpc.{gain}", value)
    close(runs[0].run()["mpc"], runs[1].run()["mpc"], atol=1e-9)


@pytest.mark.parametrize(
    ("field", "rate"), [("kd", None), ("kd", 0.02), ("ki", None), ("lower", 0.02)]
)
@pytest.mark.parametrize("first", [0, "$g"])
def test_a_pids_number_is_set_to_and_from_zero_in_a_run(field, rate, first):
    pid = b.PID(**{"kp": 2, "ki": 1, "sample_time": rate, field: first})
    d = diagram(0.01, 0.4, e=b.Sine(), y=(pid, "e"))
    d.parameter("g", 0.0)
    runs = [bl.Simulation(d, compiled=compiled) for compiled in (True, False)]
    for simulation in runs:
        for value in (0.0, 0.3, 0.0, 0.5):
            simulation.set("g" if first else f"y.{field}", value)
            simulation.advance(0.1)
    close(runs[0].run()["y"], runs[1].run()["y"], atol=1e-10)


def test_a_pids_filter_cannot_start_in_the_middle_of_a_run(compiled):
    simulation = bl.Simulation(diagram(y=(b.PID(kp=2), 1)), compiled=compiled)
    simulation.advance(0.1)
    with pytest.raises(bl.DiagramError, match="add a state"):
        simulation.set("y.kd", 0.3)
    assert simulation.run()["y"][-1] == 2


def test_a_kalman_filter_of_a_long_chain_follows_the_interpreter():
    A = 0.5 * np.eye(50) + 0.3 * np.eye(50, k=1) - 0.1 * np.eye(50, k=-2)
    A[7] = 0
    chain = b.KalmanFilter(A, np.eye(2, 50), Q=0.1, R=1, sample_time=1)
    d = diagram(1, 5, y=b.Constant([1, 2]), filter=(chain, "y"))
    spread = run(d, record=["filter", "filter.covariance"])["filter.covariance"]
    close(spread[-1, 7], 0.1 * np.eye(50)[7])
