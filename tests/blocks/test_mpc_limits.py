"""An MPC's limits, weights, outputs and disturbances, under both solvers."""

import control
import numpy as np
import pytest
from back_ends import on_each_back_end
from helpers import close, diagram, run

import blockloop as bl
from blockloop import blocks as b

A, B = np.array([[1, 0.1], [0, 1]]), np.array([[0.005], [0.1]])
RATE = {"sample_time": 0.1}


@pytest.fixture(params=["active_set", "osqp"])
def options(request):
    return {"solver": request.param, **RATE}


def loop(mpc, A, B, stop=10, start=0, push=0, **wires):
    """x⁺ = Ax + Bu + push."""
    A = np.atleast_2d(A)
    d = diagram(
        0.1,
        stop,
        mpc=(mpc, {"state": "x"} | wires),
        x=(b.UnitDelay(start + np.zeros(len(A))), "next"),
    )
    B = np.reshape(B, (len(A), -1))
    driven = f"{A.tolist()} @ x + {B.tolist()} @ (u * {[1] * B.shape[1]})"
    d.add("driven", b.Expression(driven), {"x": "x", "u": "mpc"})
    d.add("next", b.Sum(), ["driven", push])
    d.record = "all"
    return d


@pytest.mark.parametrize("remedy", [{"disturbance_gain": 0.3}, {"integral_gain": 1}])
def test_a_second_input_takes_over_from_one_at_its_limit(options, remedy):
    mpc = b.MPC(0.9, [[0.1, 0.1]], u_max=[0.1, 5], **remedy, **options)
    close(bl.simulate(loop(mpc, 0.9, [0.1, 0.1], 40, reference=1))["x"][-1], 1, atol=1e-4)


def test_a_limit_that_cannot_be_kept_leaves_the_others_alone(options):
    model = 0.9 * np.eye(2), 0.1 * np.eye(2)
    mpc = b.MPC(*model, Q=100, u_min=-3, u_max=3, x_max=1, disturbance_gain=0.5, **options)
    result = bl.simulate(loop(mpc, *model, 14, push=[0.55, 0], reference=[3, 3]))
    close(result["x"][-1], [2.5, 1], atol=1e-4)
    assert result["mpc.slack"][-1] == pytest.approx(1.5, abs=1e-3)


@pytest.mark.parametrize(("Q", "unit"), [(100, 1), (1e8, 1), (1e-10, 1e6), (1e14, 1e-6)])
def test_a_soft_limit_holds_exactly_if_it_can_and_is_regained(options, Q, unit):
    mpc = b.MPC(0.9, 0.1 * unit, Q, u_min=-2, u_max=9, x_max=unit, **options)
    x = bl.simulate(loop(mpc, 0.9, 0.1 * unit, 3, start=2 * unit, reference=3 * unit))["x"] / unit
    close(x[:4, 0], [2, 1.6, 1.24, 1], atol=1e-5)
    close(x[3:], 1, atol=1e-6)


def test_outputs_are_weighed_as_in_lqr_and_reach_their_reference_within_limits(options):
    C, stable = np.array([[1, 0.5]]), 0.97 * A
    result = run(loop(b.MPC(stable, B, 3, 0.2, C=C, **options), stable, B, 1, start=[2, 0]))
    close(result["mpc"], -result["x"] @ control.dlqr(stable, B, 3 * C.T @ C, 0.2)[0][0], atol=1e-9)
    mpc = b.MPC(stable, B, 30, 0.2, C=C, y_max=1.5, x_max=[np.inf, 0.6], **options)
    result = bl.simulate(loop(mpc, stable, B, 20, reference=1))
    close(result["x"][-1] @ C.T, 1, atol=1e-6)
    assert result["x[1]"].max() == pytest.approx(0.6, abs=1e-6)
    close(bl.simulate(loop(mpc, stable, B, reference=1.8))["x"][-1] @ C.T, 1.5, atol=1e-5)


def test_a_disturbance_that_is_known_ahead_is_met_ahead(options):
    def peak(ahead):
        mpc = b.MPC(0.9, 0.1, 100, 0.01, E=0.1, u_rate=2, **options)
        d = loop(mpc, 0.9, 0.1, 8, push="push", disturbance="known")
        d.add("push", b.Step(2, after=0.1))
        d.add("known", b.Expression(f"t + 0.1 * {list(range(ahead))} > 1.95"))
        x = run(d)["x"]
        close(x[-1], 0, atol=1e-6)
        return abs(x).max()

    assert peak(20) < peak(1) / 2


def test_a_continuous_model_with_a_disturbance_gives_the_linear_result(options):
    shared = {"P": 5, "horizon": 6, "u_max": 0.3, "continuous": True, **options}
    linear = b.MPC([[0, 1], [0, 0]], [0, 1], offset=[0, -0.2], **shared)
    nonlinear = b.NonlinearMPC(
        2, model=lambda x, u, d: [x[1], u[0] + d[0]], disturbances=1, **shared
    )
    expected = bl.simulate(loop(linear, A, B, 1, [-2, 0]))
    assert expected["mpc.status"].any()
    close(run(loop(nonlinear, A, B, 1, [-2, 0], disturbance=-0.2))["x"], expected["x"], atol=1e-6)


def test_signals_replace_the_limits_and_the_weights(options):
    values = {
        "u_min": -1,
        "u_max": 0.5,
        "x_min": [-9, -0.7],
        "Q": [[5, 1], [1, 1]],
        "R": 0.3,
        "R_change": 0.2,
        "P": [4, 2],
    }
    expected = bl.simulate(loop(b.MPC(A, B, **values, **options), A, B, 3, [2, 0]))
    d = loop(b.MPC(A, B, **options), A, B, 3, [2, 0], **{name: name for name in values})
    for name, value in values.items():
        d.add(name, b.Input(value))
    close(run(d)["x"], expected["x"], atol=1e-6)
    simulation = bl.Simulation(d)
    simulation.set("u_min", -0.25)
    assert simulation.run()["mpc"].min() == pytest.approx(-0.25)


@pytest.mark.parametrize(
    ("B", "name", "weights", "limit", "output", "wanted"),
    [
        # One input cannot part two states, so they rest at the weighted mean of their references.
        ([0.5, 0.5], "Q", [9, 1], 9, "x", [1.2, 1.2]),
        ([0.5, 0.5], "Q", [0, 1], 9, "x", [3, 3]),
        ([0.5, 0.5], "Q", [1, 9], 2, "x", [2, 2]),
        # The second state is out of reach, and the first has two inputs to share its work.
        ([[0.5, 0.5], [0, 0]], "R", [1, 3], 9, "mpc", [0.75, 0.25]),
        # x₁ = u₂ − u₁ / 10 and x₂ = u₂. With u₁ at its limit, 3 (x₂ − 1.2)² + (x₂ − 3)² is least.
        ([[-0.05, 0.5], [0, 0.5]], "Q", [3, 1], 2, "x", [1.45, 1.65]),
    ],
)
def test_weights_that_are_signals_decide_the_rest(B, name, weights, limit, output, wanted):
    A = 0.5 * np.eye(2)
    mpc = b.MPC(A, B, u_min=-limit, u_max=limit, disturbance_gain=0.3, **RATE)
    d = loop(mpc, A, B, 6, reference=[1, 3], **{name: "weights"})
    d.add("weights", b.Input(weights))
    # At a rest that lies on a limit, rounding decides `status`.
    d.solver, d.record = "rk4", ["x", "mpc"]
    close(run(d)[output][-1], wanted, atol=1e-4)


def test_a_signal_that_leaves_an_integrator_unweighed_needs_the_parameter_to_agree():
    def flight(**weights):
        mpc = b.MPC(A, B, P=[0, 1], disturbance_gain=0.3, **weights, **RATE)
        d = loop(mpc, A, B, 20, reference=[0, 1], Q="weights")
        d.add("weights", b.Input([0, 5]))
        return bl.simulate(d)

    with pytest.raises(bl.SimulationError, match="Give the parameter Q the same zeros"):
        flight()
    close(flight(Q=[0, 1])["x"][-1, 1], 1, atol=1e-6)


def test_a_limit_may_have_a_row_for_each_step(options):
    ceiling = np.where(np.arange(20) < 5, 9.0, 0.2)[:, None]
    mpc = b.MPC(1, 0.1, 1000, u_min=-1, u_max=1, **options)
    result = bl.simulate(loop(mpc, 1, 0.1, 0, start=0.5, reference=5, x_max=ceiling))
    close(result["mpc.prediction"][0, :7], [0.6, 0.6, 0.5, 0.4, 0.3, 0.2, 0.2], atol=1e-6)


def test_a_failed_solve_may_go_on_with_the_last_plan(options):
    mpc = b.MPC(
        A,
        B,
        u_min=-1,
        u_max=1,
        x_max=[3, 9],
        slack_weight=None,
        on_failure="continue",
        disturbance_gain=0.2,
        **options,
    )
    d = loop(mpc, A, B, 2, [2, 0], state="seen")
    d.add(
        "seen",
        b.Expression("x + (sqrt(-1) if 0.45 < t < 0.65 else 9 if 0.65 < t < 0.75 else 0)"),
        {"x": "x"},
    )
    d.record = ["mpc", "mpc.plan", "mpc.status", "x"]
    result = run(d)
    assert np.flatnonzero(result["mpc.status"] == 2).tolist() == [5, 6, 7]
    close(result["mpc"][5:8], result["mpc.plan"][4, 1:4])


def test_running_out_of_iterations_is_a_failure():
    with pytest.raises(bl.SimulationError, match="max_iterations"):
        bl.simulate(bl.load("crane_mpc"), {"mpc.max_iterations": 3})


def test_an_mpc_runs_on_every_back_end(tmp_path):
    mpc = b.MPC(
        A, B, 50, horizon=9, u_min=-1, u_max=1, x_max=[np.inf, 0.1], disturbance_gain=0.2, **RATE
    )
    d = loop(mpc, A, B, 1.5, reference="wanted")
    d.add("u", b.Sine(1.1, 0.2, 0.4))
    d.add("wanted", b.Mux(), ["u", 0])
    d.record = ["mpc", "mpc.status", "x"]
    assert on_each_back_end(d, tmp_path)["mpc.status"].any()


def test_a_loop_with_an_mpc_is_linearised_as_its_lqr():
    d = loop(b.MPC(A, B, u_min=-1, u_max=1, **RATE), A, B, reference="r")
    d.add("r", b.Input([0, 0]))
    poles = bl.linearize(d, "r", "x").poles
    close(
        np.sort_complex(poles[abs(poles) > 1e-9]),
        np.sort_complex(control.dlqr(A, B, np.eye(2), 1)[2]),
        atol=1e-9,
    )


def test_a_stored_diagram_that_names_daqp_opens(tmp_path):
    block = "{type: MPC, A: 1, B: 1, u_max: 0.1, solver: daqp, sample_time: 1, inputs: -5}"
    (tmp_path / "old.yaml").write_text(f"format: 1\nstep: 1\nstop: 1\nblocks:\n  mpc: {block}\n")
    d = bl.load(tmp_path / "old.yaml")
    assert d.entries["mpc"].block.solver == "active_set"
    close(bl.simulate(d)["mpc"], 0.1)


def test_check_suggests_the_quicker_solver(command):
    assert "osqp" not in command("check crane_mpc --stop 0")
    assert "`solver: osqp` may be" in command("check crane_mpc --stop 0 --set mpc.horizon=300")


def test_the_koopman_example_keeps_a_tilt_limit_that_its_path_would_break():
    limits = np.array([0.1, 0.3, 0.3 + 1e-12])
    d, record = bl.load("quadrotor_koopman_mpc"), ["plant.position", "plant.attitude"]
    runs = bl.sweep(d, {"tilt_limit": limits}, record=record, record_every=0.01, solver="rk4")
    tilts = abs(runs["plant.attitude"][..., :2]).max(axis=(1, 2))
    assert (tilts < [0.18, 0.33, 0.33]).all()
    assert abs(runs["plant.position"]).max() < 5
    # Inputs that ring would amplify any difference.
    close(runs["plant.position"][1], runs["plant.position"][2], atol=1e-6)


@pytest.mark.parametrize(
    ("weights", "reference"), [({"C": [0, 1]}, 1), ({"Q": [0, 1], "disturbance_gain": 0.3}, [0, 1])]
)
def test_a_speed_is_reached_though_the_position_never_rests(weights, reference):
    d = loop(b.MPC(A, B, u_min=-1, u_max=1, **weights, **RATE), A, B, 20, reference=reference)
    close(run(d)["x"][-1, 1], 1, atol=1e-6)
