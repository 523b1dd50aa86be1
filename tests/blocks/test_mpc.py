import control
import numpy as np
import pytest
import scipy.optimize
from helpers import close, diagram, run

import blockloop as bl
from blockloop import blocks as b

A, B = np.array([[1, 0.1], [0, 1]]), np.array([[0.005], [0.1]])
RATE = {"sample_time": 0.1}


def loop(mpc, reference=0, push=0, stop=4, start=(2, 0), A=A):
    d = diagram(0.1, stop, mpc=(mpc, ["x", reference]), u=(b.Sum(), ["mpc", push]))
    d.add("x", b.DiscreteStateSpace(A, B, np.eye(2), initial=start, **RATE), "u")
    d.record = "all"
    return d


@pytest.mark.parametrize(("A", "horizon"), [(A, 1), (A, 20), (1.5 * A, 80)])
def test_without_an_active_constraint_it_is_the_lqr(A, horizon):
    result = run(
        loop(b.MPC(A, B, [3, 1], 0.2, horizon=horizon, u_min=-1e3, u_max=1e3, **RATE), A=A)
    )
    close(result["mpc"], -result["x"] @ control.dlqr(A, B, np.diag([3, 1]), 0.2)[0][0], atol=1e-9)
    assert not result["mpc.status"].any()


@pytest.mark.parametrize("solver", ["active_set", "osqp"])
@pytest.mark.parametrize("weight", [None, 50])
def test_it_solves_the_problem_that_was_meant(solver, weight):
    wanted, Q = np.column_stack([np.linspace(1, -1, 8), np.zeros(8)]), np.array([[9, 1], [1, 0.5]])

    def rollout(v):
        u, x = np.r_[v[:5], [v[4]] * 3], [np.array([2, -0.3])]
        for each in u:
            x.append(A @ x[-1] + B[:, 0] * each)
        return u, np.array(x[1:])

    def cost(v):
        u, x = rollout(v)
        e = x - wanted
        effort = 0.1 * u @ u + 0.5 * np.sum(np.diff(u, prepend=0) ** 2)
        return np.sum(e[:-1] @ Q * e[:-1]) + 4 * e[-1] @ e[-1] + effort

    def room(v):
        u, x = rollout(v)
        return np.r_[x[:, 1] + 0.6, 3 + u, 2.8 + np.diff(u, prepend=0)]

    best = scipy.optimize.minimize(
        cost, np.zeros(5), constraints={"type": "ineq", "fun": room}, tol=1e-13
    ).x
    limits = {"x_min": [-np.inf, -0.6], "u_min": -3, "u_rate": 28, "slack_weight": weight}
    mpc = b.MPC(A, B, Q, 0.1, 4, 8, 5, R_change=0.5, solver=solver, **limits, **RATE)
    result = run(loop(mpc, wanted, stop=0, start=(2, -0.3)))
    close([result["mpc"][0], result["mpc.slack"][0]], [best[0], 0], atol=1e-5)
    close(result["mpc.plan"][0], rollout(best)[0], atol=1e-4)
    close(result["mpc.prediction"][0], rollout(best)[1], atol=1e-4)
    assert result["mpc.status"][0] == 1


def test_the_solvers_agree_and_the_limits_hold_alone_and_in_a_sweep():
    d = bl.load("crane_mpc")
    result, other = (bl.simulate(d, {"mpc.solver": solver}) for solver in ("active_set", "osqp"))
    close(result.rows, other.rows, atol=1e-5)
    assert abs(result["mpc"]).max() <= 1
    assert abs(np.diff(result["mpc"])).max() <= 0.3 + 1e-12
    assert (result["crane[0]"][-1], abs(result["crane[2]"]).max()) == pytest.approx(
        (5, 0.1), abs=0.015
    )
    assert np.array_equal(
        bl.sweep(d, {"swing_limit": [0.05, 0.1, 0.2]}, stop=3).rows[1], result.rows[:3001]
    )


@pytest.mark.parametrize("solver", ["active_set", "osqp"])
def test_an_infeasible_problem_fails_the_run(solver):
    mpc = b.MPC(A, B, u_min=-1, u_max=1, x_max=[3, 9], slack_weight=None, solver=solver, **RATE)
    with pytest.raises(bl.SimulationError, match=r"'mpc' at t = 0\.\d s: .*infeasible") as failure:
        bl.simulate(loop(mpc, push=5))
    assert abs(failure.value.result["mpc"]).max() <= 1


@pytest.mark.parametrize("option", [{"disturbance_gain": 0.3}, {"integral_gain": [0.3, 0]}])
def test_offset_free_action(option):
    plain, freed = (
        run(loop(b.MPC(0.98 * A, B, **o, **RATE), [1, 0], 0.5, 90))["x[0]"][-1]
        for o in ({}, option)
    )
    assert abs(plain - 1) > 0.1
    assert freed == pytest.approx(1, abs=1e-4)


def test_it_takes_a_linearised_model():
    model = bl.linearize(
        diagram(u=b.Input(), x=(b.StateSpace([[0, 1], [0, 0]], [0, 1], np.eye(2)), "u")), "u", "x"
    )
    expected = bl.simulate(loop(b.MPC(A, B, **RATE))).rows
    for mpc in (b.MPC(model, **RATE), b.MPC(model=control.c2d(model.to_control(), 0.1))):
        close(bl.simulate(loop(mpc)).rows, expected, atol=1e-9)


def test_a_function_as_model_gives_the_linear_result():
    options = {
        "horizon": 12,
        "control_horizon": 6,
        "P": 7,
        "u_min": -1,
        "x_min": [-9, -0.5],
        **RATE,
    }
    nonlinear = b.NonlinearMPC(2, model=lambda x, u: A @ x + B @ u, **options)
    close(
        run(loop(nonlinear, stop=1)).rows,
        bl.simulate(loop(b.MPC(A, B, **options), stop=1)).rows,
        1e-6,
    )


def test_a_nonlinear_model_lifts_a_pendulum_that_outweighs_its_motor():
    class Swinger(b.NonlinearMPC):
        def advance(self, x, u):
            rate = x[1] + 0.05 * (u[0] - 9 * np.sin(x[0]))
            return np.array([x[0] + 0.05 * rate, rate])

    d = diagram(
        0.01,
        15,
        a=(b.Expression("u - 9 * sin(x[0])"), ["mpc", "x"]),
        rates=(b.Mux(), ["x[1]", "a"]),
    )
    d.add("x", b.Integrator([0.1, 0]), "rates")
    d.add(
        "mpc",
        Swinger(2, Q=[10, 0.3], R=0.1, horizon=40, u_min=-8, u_max=8, sample_time=0.05),
        ["x", [np.pi, 0]],
    )
    close(bl.simulate(d)["x"][-1], [np.pi, 0], atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"Q": [1, -1]}, "semidefinite"),
        ({"Q": [1, 1, 1]}, "2 × 2"),
        ({"R": 0}, "a weight"),
        ({"B": [1, 2, 3]}, "shape"),
        ({"u_min": 1, "u_max": 0}, "exceed"),
        ({"x_max": [1, 2, 3]}, "2 numbers"),
        ({"control_horizon": 21}, "exceed"),
        ({"B": [1, 0], "A": 2 * np.eye(2)}, "stabilises"),
        ({"sample_time": None}, "needs a sample_time"),
    ],
)
def test_bad_problems_are_refused_before_the_run(options, message):
    with pytest.raises(bl.DiagramError, match=message):
        bl.Simulation(loop(b.MPC(**{"A": A, "B": B, **RATE} | options)))


def test_other_refusals():
    with pytest.raises(bl.DiagramError, match="sample time of 200 ms"):
        b.MPC(control.ss(A, B, np.eye(2), 0, 0.2), **RATE)
    with pytest.raises(bl.DiagramError, match="sample time of 50 ms"):
        bl.simulate(bl.load("quadrotor_koopman_mpc"), {"mpc.sample_time": 0.1})
    with pytest.raises(bl.DiagramError, match="wire one input to 'state' or 'measurement'"):
        bl.Simulation(diagram(mpc=(b.MPC(A, B, **RATE), {"reference": 0})))


@pytest.mark.parametrize(
    ("name", "error"), [("quadrotor_koopman_mpc", 0.003), ("quadrotor_linear_mpc", 0.05)]
)
def test_the_quadrotors_follow_the_eight_and_keep_their_tilt_on_a_step(name, error):
    result = bl.simulate(bl.load(name), {"yaw": 3.1})
    assert abs(result["plant.position"] - result["reference.position"])[8000:].max() < error
    step = {"reference.shape": "step", "reference.size": 7, "tilt_limit": 0.2}
    result = bl.simulate(bl.load(name), step, solver="rk4")
    close(result["plant.position"][-1], [7, 0, 1], atol=1e-3)
    assert abs(result["plant.attitude[0:2]"]).max() < 0.2 + np.radians(3)


@pytest.mark.parametrize("sampled", [False, True])
def test_a_model_from_an_operating_point_works_in_the_plants_own_signals(sampled):
    d = diagram(0.1, 30, u=b.Input(2), rate=(b.Expression("u - sqrt(h)"), ["u", "h"]))
    d.add("h", b.DiscreteIntegrator(initial=3, **RATE) if sampled else b.Integrator(3), "rate")
    moving, resting = (bl.linearize(d, "u", "h", at=at) for at in (0, bl.trim(d)))
    # u − √h is u − h / (2√h₀) − √h₀ / 2 near h₀.
    close([*moving.offset, *resting.offset], np.array([-(3**0.5) / 2, -1]) / (10 if sampled else 1))
    d.replace("u", b.MPC(resting, **RATE), ["h", 4])
    close(bl.simulate(d, {"h.initial": 4})["u"], 2, atol=1e-7)
    d.replace("u", b.MPC(resting, disturbance_gain=0.3, **RATE), ["h", 5])
    close(bl.simulate(d)["h"][-1], 5, atol=1e-6)


def test_a_linear_plant_has_no_offset_wherever_it_starts():
    plant = b.StateSpace([[0, 1], [-3, -2]], [0, 1], np.eye(2), initial=[0.3, 7])
    assert not bl.linearize(diagram(u=b.Step(), x=(plant, "u")), "u", "x", at=0.5).offset.any()


def test_integral_action_draws_an_input_back_from_its_limit_and_does_not_wind_up():
    # The model lacks the push, so it plans to go on raising an input that is already enough.
    mpc = b.MPC(0.9, 1, R=0.01, u_min=0, u_max=1.4, u_rate=0.5, integral_gain=0.3, **RATE)
    d = diagram(0.1, 200, mpc=(mpc, ["x", 20]), u=(b.Sum(), ["mpc", 1]))
    d.add("x", b.DiscreteStateSpace(0.9, 1, 1, initial=20, **RATE), "u")
    assert bl.simulate(d)["x"][-1] == pytest.approx(20, abs=1e-3)
    # After 100 s out of reach, the input leaves its limit as soon as without them.
    d.replace("mpc", inputs=["x", d.add("wanted", b.Step(100, 40, 12))])
    assert bl.simulate(d)["mpc"][1005] < 1.2


def test_a_linear_plant_stays_at_the_rest_where_it_was_linearised():
    d = diagram(0.1, 5, u=b.Input(5), x=(b.StateSpace(-1, 1, 1, initial=5), "u"))
    d.replace("u", b.MPC(bl.linearize(d, "u", "x"), **RATE), ["x", 5])
    close(bl.simulate(d)["x"], 5, atol=1e-9)
