"""The solver `auto` against `rk4`: `python benchmarks/auto_costs.py [TABLE]...`."""

import sys
import time

import numpy as np
from models import WORKLOADS, quadrotor, servo, van_der_pol
from stiff_models import motor, ode
from timing import best_times, process, rerun, table

import blockloop as bl
from blockloop import blocks
from blockloop.analysis.sweep import Sweeper

SOLVERS = "auto", "rk4"
RUNS = 128


class Ball(bl.Block):
    restitution: float = 0.7

    inputs = ()

    def initial_state(self):
        return np.array([1.0, 0.0])

    def derivative(self, t, x):
        return np.array([x[1], -9.81])

    def jump(self, t, x):
        return np.array([0, -self.restitution * x[1]]) if x[0] <= 0 and x[1] < 0 else x


def ball():
    d = bl.Diagram(step="1 ms", stop=10, record=["ball[0]"])
    d.add("ball", Ball())
    return d


def rubbing(masses=1):
    """Masses on springs in a row. A sine pushes them, and they stick and slip."""
    springs = 20 * (np.eye(masses, k=1) + np.eye(masses, k=-1) - 2 * np.eye(masses))
    d = bl.Diagram(step="1 ms", stop=10, record=["place"])
    d.add("push", blocks.Sine(np.full(masses, 12.0), 0.5, np.arange(masses)))
    d.add("springs", blocks.Expression(f"{springs.tolist()} @ x"), {"x": "place"})
    d.add("friction", blocks.Friction(8), "speed")
    d.add("force", blocks.Sum("++-"), ["push", "springs", "friction"])
    d.add("speed", blocks.Integrator(np.zeros(masses)), "force")
    d.add("place", blocks.Integrator(np.zeros(masses)), "speed")
    return d


def relay():
    d = bl.Diagram(step="1 ms", stop=10, record=["x"])
    d.add("push", blocks.Sine(1.2, 0.5))
    d.add("rate", blocks.Expression("u - sign(x)"), {"u": "push", "x": "x"})
    d.add("x", blocks.Integrator(0.75), "rate")
    return d


def buck():
    d = bl.Diagram(step="20 us", stop="40 ms", record=["voltage"], record_every="20 us")
    d.add("switch", blocks.Pulse("20 us", duty=0.33, amplitude=24))
    d.add("coil", blocks.Expression("(u - v) / 20e-6"), {"u": "switch", "v": "voltage"})
    d.add("current", blocks.Integrator(lower=0), "coil")
    d.add("load", blocks.Expression("(i - v / 50) / 100e-6"), {"i": "current", "v": "voltage"})
    d.add("voltage", blocks.Integrator(), "load")
    return d


def reruns(d, **options):
    """A job for each of `SOLVERS`, with all its code compiled."""
    jobs = [rerun(bl.Simulation(d, solver=solver, **options)) for solver in SOLVERS]
    jobs[0]()
    return jobs


def smooth():
    times = "`auto`, ns/step", "`rk4`, ns/step", "Ratio", "Ticks redone"
    compiles = "`auto`'s compile, s", "Ratio", "With the first ticks, s", "Ratio"
    row = table("Smooth models", "Model", *times, *compiles)
    for name, workload in WORKLOADS.items():
        d, steps = workload.build(), workload.steps // 4
        jobs = reruns(d, stop=steps / 1000)
        auto, rk4 = best_times(*jobs)
        cells = [auto / steps * 1e9, rk4 / steps * 1e9, auto / rk4, jobs[0]().solver.redone_ticks]
        for start in (bl.Simulation, bl.simulate):
            jobs = [lambda f=start, d=d, s=s: f(d, solver=s, stop=0.1) for s in SOLVERS]
            auto, rk4 = best_times(*jobs, repeats=1 if workload.size == 5000 else 3)
            cells += [auto, auto / rk4]
        row(name, *cells)


def start_up():
    row = table("The process `blockloop run quadrotor_pd`", "`auto`, s", "`rk4`, s", "Ratio")
    jobs = (process("-m", "blockloop", "run", "quadrotor_pd", "--solver", s) for s in SOLVERS)
    auto, rk4 = best_times(*jobs)
    row(auto, rk4, auto / rk4)


def converter():
    """`rk4` gets steps that put each edge on a tick, which is its best case."""
    row = table("The buck converter", "Solver", "Step, ns", "Error", "Time, ms", "Over `auto`'s")
    exact = bl.simulate(buck(), solver="auto", tolerance=1e-11)["voltage"]

    def error_of(job):
        return abs(job()["voltage"] - exact).max() / exact.max()

    ours, _ = reruns(buck())
    row("`auto`", "20,000", f"{error_of(ours):.1e}", best_times(ours)[0] * 1e3, "")
    for step in (200, 100, 50, 20, 10, 5, 2, 1):
        job = rerun(bl.Simulation(buck(), solver="rk4", step=step / 1e9))
        auto, rk4 = best_times(ours, job, repeats=3)
        row("`rk4`", step, f"{error_of(job):.1e}", rk4 * 1e3, rk4 / auto)
        if error_of(job) <= error_of(ours):
            break


def endless():
    row = table("Endless switching", "Model", "`auto`, ns/tick", "`rk4`, ns/tick", "Ratio")
    models = {"ball": ball(), "friction": rubbing(), "three masses": rubbing(3), "relay": relay()}
    for name, d in models.items():
        auto, rk4 = best_times(*reruns(d))
        row(name, auto * 1e5, rk4 * 1e5, auto / rk4)


def coupled_oscillators(y):
    x, v = np.split(y, 2)
    return np.append(v, 1000 * (1 - x * x) * v - 2 * x + np.roll(x, 1))


def late_compiles():
    row = table("Compiled when first needed, for 30 states", "Path", "Time, s")
    stiff = ode(coupled_oscillators, np.append(np.linspace(1.5, 2, 15), np.zeros(15)))
    for name, d, step in (("stiff", stiff, 10), ("sliding", rubbing(15), 0.01)):
        times = []
        for _ in range(3):
            simulation = bl.Simulation(d, solver="auto", step=step, stop=10)
            started = time.perf_counter()
            report = simulation.run().solver
            times.append(time.perf_counter() - started - best_times(rerun(simulation))[0])
        assert report.stiff_steps or report.sliding
        row(name, min(times))


def lanes_gain(d, values, **options):
    """The time of single runs over that of a batch, on one core."""
    ((name, levels),) = values.items()
    sweeper = Sweeper(d, {}, "last", threads=1, **options)
    cases = sweeper.cases(values, False, None)
    few = levels[RUNS // 16 :: RUNS // 8]
    simulation = bl.Simulation(d, {name: few[0]}, record_every=options["stop"], **options)

    def singly():
        for level in few:
            simulation.set(name, level)
            rerun(simulation)()

    single, batch = best_times(singly, lambda: sweeper.run(cases), repeats=4)
    return (single / len(few)) / (batch / RUNS)


def batches():
    row = table("The gain from lanes", "Model", "`auto`", "`rk4`", "Share kept")
    spread = np.linspace(0.8, 1.2, RUNS)
    models = {
        "quadrotor": (quadrotor(), "attitude_kp", 5, 0.001),
        "van der Pol": (van_der_pol(), "x.initial", 2, 0.001),
        "servo": (servo(), "current.kp", 0.5, 0.001),
        "stiff motor": (motor(), "voltage.kp", 0.05, 1e-6),
        "ball": (ball(), "ball.restitution", 0.7, 0.001),
        "friction": (rubbing(), "friction.coulomb", 8, 0.001),
    }
    for name, (d, swept, value, stable_step) in models.items():
        values = {swept: value * spread}
        auto = lanes_gain(d, values, solver="auto", step=0.001, stop=10)
        rk4 = lanes_gain(d, values, solver="rk4", step=stable_step, stop=stable_step * 10_000)
        row(name, auto, rk4, auto / rk4)


TABLES = {f.__name__: f for f in (smooth, start_up, converter, endless, late_compiles, batches)}


def main(names=()):
    for name in names or TABLES:
        TABLES[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
