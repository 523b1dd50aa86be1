"""The MPCs and the Koopman fit against their peers: `python benchmarks/mpc_speed.py`."""

import os
import tempfile

os.environ["OMP_NUM_THREADS"] = "1"  # BLAS reads it on import, and all of this is on one core.

import numpy as np
import osqp
import scipy.linalg
import scipy.sparse
from against_peers import hold_to_one_core, measure
from mpc_flights import data, learned
from timing import best_times, rerun, table

import blockloop as bl
from blockloop import blocks
from blockloop.learning import fit_koopman

STEPS, HORIZON = 4000, 20
CRANE = bl.c2d(
    blocks.StateSpace(
        [[0, 1, 0, 0], [0, 0, 0, 0], [0, 0, 0, 1], [0, 0, -3.27, 0]], [0, 1, 0, -1 / 3], np.eye(4)
    ),
    0.1,
)
Q, R = np.diag([1.0, 0, 50, 5]), np.array([[0.1]])


def targets(hold):
    """The crane is sent 2 m to and fro, every `hold` steps."""
    return 2.0 * (np.arange(STEPS) // hold % 2 == 0)


def crane_loop(hold, solver):
    d = bl.Diagram(step=0.1, stop=(STEPS - 1) / 10, record="mpc")
    d.add("ref", blocks.Pulse(0.2 * hold, amplitude=[2, 0, 0, 0]))
    limits = {"u_min": -1, "u_max": 1, "horizon": HORIZON, "solver": solver}
    d.add("mpc", blocks.MPC(CRANE.A, CRANE.B, Q, R, sample_time=0.1, **limits), ["crane", "ref"])
    d.add("crane", CRANE, "mpc")
    run = rerun(bl.Simulation(d))
    return lambda: run()["mpc"]


def python_loop(hold):
    """The same problem, condensed once, with OSQP warm-started at each step."""
    A, B = CRANE.A, CRANE.B
    powers = [np.linalg.matrix_power(A, k) for k in range(HORIZON + 1)]
    G = np.block([[powers[i - j] @ B * (j <= i) for j in range(HORIZON)] for i in range(HORIZON)])
    weights = scipy.linalg.block_diag(
        *[Q] * (HORIZON - 1), scipy.linalg.solve_discrete_are(A, B, Q, R)
    )
    F, H = G.T @ weights @ np.vstack(powers[1:]), G.T @ weights @ G + R * np.eye(HORIZON)
    problem, ones = osqp.OSQP(), np.ones(HORIZON)
    matrices = (
        scipy.sparse.csc_matrix(np.triu(H)),
        0 * ones,
        scipy.sparse.identity(HORIZON, format="csc"),
    )
    problem.setup(*matrices, -ones, ones, eps_abs=1e-6, eps_rel=1e-6, verbose=False)

    def run():
        x, controls = np.zeros(4), []
        for target in targets(hold):
            problem.update(q=F @ (x - [target, 0, 0, 0]))
            controls.append(problem.solve(raise_error=True).x[0])
            x = A @ x + B[:, 0] * controls[-1]
        return controls

    return run


def main():
    hold_to_one_core()
    row = table("MPC and Koopman speed", "What", "blockloop", "Peer", "Its time", "Times as fast")

    def report(what, ours, peer, theirs, unit="µs", scale=1e6):
        row(
            what,
            f"{ours * scale:,.1f} {unit}",
            peer,
            f"{theirs * scale:,.1f} {unit}",
            theirs / ours,
        )

    for hold in (1000, 100):
        for solver in ("active_set", "osqp"):
            jobs = crane_loop(hold, solver), python_loop(hold)
            assert np.allclose(jobs[0](), jobs[1](), atol=1e-2)
            ours, theirs = (seconds / STEPS for seconds in best_times(*jobs, repeats=3))
            report(
                f"Linear MPC step, a jump every {hold}, `{solver}`",
                ours,
                "Python loop around OSQP",
                theirs,
            )
    flight = bl.Simulation(bl.load("quadrotor_koopman_mpc"))
    (ours,) = best_times(rerun(flight))
    theirs = measure("do_mpc")
    assert theirs["miss"] < 0.05
    report(
        "Koopman MPC step, with its 50 steps of the plant", ours / 400, "do-mpc", theirs["seconds"]
    )
    x, u = data(0, rotors=True)
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, x=x, u=u)
        theirs = measure("pykoopman", file.name)["seconds"]
    jobs = (
        lambda: learned.__wrapped__(0, True),
        lambda: fit_koopman(x, u, bilinear=False, angles=[8]),
    )
    both, alike = best_times(*jobs, repeats=3)
    report(
        "160 flights, and the bilinear fit with its report",
        both,
        "PyKoopman's fit",
        theirs,
        "ms",
        1e3,
    )
    report(
        "The fit that PyKoopman makes, with a report", alike, "PyKoopman's fit", theirs, "ms", 1e3
    )


if __name__ == "__main__":
    main()
