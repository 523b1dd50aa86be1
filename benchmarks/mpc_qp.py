"""The MPCs' QP solvers: `python benchmarks/mpc_qp.py`."""

import os

os.environ["OMP_NUM_THREADS"] = "1"  # BLAS reads it on import, and all of this is on one core.

import time
from unittest import mock

import daqp
import numpy as np
from timing import best_times, rerun, table

import blockloop as bl
from blockloop import blocks
from blockloop.analysis.sweep import Sweeper
from blockloop.engine import active_set, is_live
from blockloop.engine.backend.llvm import executable

EXAMPLES = {
    "crane_mpc": {},
    "quadrotor_linear_mpc": {"tilt_limit": 0.3},
    "quadrotor_koopman_mpc": {"tilt_limit": 0.3},
}
ROUNDS, RUNS = 20, 256


def binding_problems(name):
    """The QPs of the first 6 s in which a limit binds, as the interpreter poses them."""
    with mock.patch.object(active_set, "nearest_point", wraps=active_set.nearest_point) as solver:
        bl.simulate(bl.load(name), EXAMPLES[name], stop=6, step=0.01, solver="rk4", compiled=False)
    posed = [call.args[1:] for call in solver.call_args_list if not is_live(call.args[1].lower)]
    return list({each[0].lower.tobytes(): each for each in posed}.values())


def by_daqp(constraints):
    """The solution, and the seconds that DAQP's C counts for the solve and for its setup.

    Its limits are all hard, which halves the rows of the soft ones.
    """
    rows = np.ascontiguousarray((constraints.normals * constraints.scales).T)
    size = rows.shape[1]
    ends = np.minimum(constraints.upper, 1e30), np.maximum(constraints.lower, -1e30)
    tries = [daqp.solve(np.eye(size), np.zeros(size), rows, *ends) for _ in range(5)]
    y, _, flag, _ = tries[0]
    times = (min(each[3][key] for each in tries) for key in ("solve_time", "setup_time"))
    return y if flag == 1 else None, *times


def compiled_solves(problems):
    """A job that solves each of them in turn, `ROUNDS` times."""
    _, price, limit = problems[0]

    class Solver(bl.Block):
        def output(self, t, x, k):
            def of_hit(parts):
                is_fixed = all(np.array_equal(each, parts[0]) for each in parts)
                return parts[0] if is_fixed else self.context.flow.table(np.array(parts))[k]

            k = (k % len(problems)).astype(int)
            parts = map(of_hit, zip(*(each[0] for each in problems), strict=True))
            constraints = active_set.Constraints(*parts)
            return active_set.solve(self.context.flow, constraints, price, limit)[0]

    d = bl.Diagram(step=1, stop=ROUNDS * len(problems) - 1, record="y")
    d.add("k", blocks.Clock())
    d.add("y", Solver(), "k")
    return rerun(bl.Simulation(d))


def against_daqp():
    columns = "QPs", "Unknowns", "Limits", "µs", "DAQP's solve", "Ratio", "With its setup", "Ratio"
    row = table("A QP in which a limit binds", "Example", *columns)
    for name in EXAMPLES:
        problems = [each for each in binding_problems(name) if by_daqp(each[0])[0] is not None]
        job = compiled_solves(problems)
        ours = best_times(job)[0] / ROUNDS / len(problems) * 1e6
        wanted, solves, setups = zip(*(by_daqp(each[0]) for each in problems), strict=True)
        np.testing.assert_allclose(job()["y"][: len(problems)], wanted, atol=1e-3)
        alone, whole = np.mean(solves) * 1e6, np.mean(np.add(solves, setups)) * 1e6
        sizes = len(problems), *problems[0][0].normals.shape
        row(f"`{name}`", *sizes, ours, alone, ours / alone, whole, ours / whole)


def in_lanes():
    row = table("A sweep of `crane_mpc`, a run", "Swept", "One at a time, ms", "In lanes", "Gain")
    for name, ends in [("rope", (2.5, 3.5)), ("swing_limit", (0.05, 0.15))]:
        jobs = []
        for lanes in (lambda _: 1, executable._lanes):
            sweeper = Sweeper(bl.load("crane_mpc"), {}, "last", threads=1, record="crane")
            cases = sweeper.cases({name: np.linspace(*ends, RUNS)}, False, None)

            def job(sweeper=sweeper, cases=cases, lanes=lanes):
                with mock.patch.object(executable, "_lanes", lanes):
                    return sweeper.run(cases)

            jobs.append(job)
        alone, together = (seconds / RUNS * 1e3 for seconds in best_times(*jobs))
        row(f"`{name}` from {ends[0]} to {ends[1]}", alone, together, alone / together)


def long_horizons():
    columns = "Compile and run, s", "Run again, s", "OSQP: compile and run, s", "Run again, s"
    row = table("`crane_mpc` with a longer horizon", "Horizon", *columns)
    for horizon in (30, 100, 300, 500, 1000):
        cells = []
        for solver in ("active_set", "osqp"):
            values = {"mpc.horizon": horizon, "mpc.solver": solver}
            started = time.perf_counter()
            job = rerun(bl.Simulation(bl.load("crane_mpc"), values))
            job()
            cells += time.perf_counter() - started, *best_times(job, repeats=2)
        row(horizon, *cells)


def main():
    against_daqp()
    in_lanes()
    long_horizons()


if __name__ == "__main__":
    main()
