"""Start-up, compile time and large arrays: `python benchmarks/engine_costs.py`."""

import tempfile
import tracemalloc
from pathlib import Path
from unittest import mock

import numpy as np
from models import chain, double_pendulum, quadrotor
from timing import best_times, process, rerun, table

import blockloop as bl
from blockloop import blocks
from blockloop.engine.frontend.blocks.crosscheck import CrossCheck

WEIGHTS = [np.random.default_rng(0).normal(size=s) / 9 for s in ((128, 9), (128, 128), (3, 128))]


class Network(bl.Block):
    def output(self, t, x, u):
        hidden = np.maximum(WEIGHTS[1] @ np.maximum(WEIGHTS[0] @ u + 0.1, 0) + 0.1, 0)
        return np.tanh(WEIGHTS[2] @ hidden)


class Solver(bl.Block):
    matrix: bl.Array

    def output(self, t, x, u):
        return np.linalg.solve(self.matrix + np.diag(u), u)


def after_a_sine(block, size, steps):
    d = bl.Diagram(step="1 ms", solver="rk4", stop=steps / 1000, record=["y"])
    d.add("u", blocks.Sine(frequency=np.linspace(1, 2, size) if size else 1))
    d.add("y", block, "u")
    return d


def in_series(block, count):
    """A subsystem of like blocks."""
    inner = bl.Diagram()
    source = inner.add("u", blocks.Input())
    for i in range(count):
        source = inner.add(f"block{i}", block, source)
    inner.add("y", blocks.Output(), source)
    return inner


def enabled(inner, count=1, on=1):
    """Copies of a subsystem in series, which one signal enables."""
    d = bl.Diagram(step="1 ms", solver="rk4", stop=20, record=[f"part{count - 1}"])
    source, switch = d.add("u", blocks.Clock()), d.add("on", blocks.Input(on))
    for i in range(count):
        source = d.add(f"part{i}", inner, {"u": source, "enable": switch})
    return d


def rates(count):
    """Sampled integrators in series, with the periods 1 ms, 2 ms and so on."""
    d = bl.Diagram(step="1 ms", solver="rk4", record=[f"sum{count}"])
    source = d.add("u", blocks.Sine())
    for i in range(1, count + 1):
        source = d.add(f"sum{i}", blocks.DiscreteIntegrator(sample_time=f"{i} ms"), source)
    return d


def reporter(title):
    """Print the head of a table. Returns a function that times two jobs, and prints their row."""
    row = table(title, "What", "Time", "Baseline", "Its time", "Ratio")

    def report(what, baseline, jobs, unit, scale):
        ours, theirs = best_times(*jobs)
        row(
            what,
            f"{ours * scale:.3g} {unit}",
            baseline,
            f"{theirs * scale:.3g} {unit}",
            ours / theirs,
        )

    return report


def ratios():
    report = reporter("Costs against a baseline")
    jobs = process("-m", "blockloop", "run", "quadrotor_pd"), process("-c", "import numba")
    report("The process `blockloop run quadrotor_pd`", "`import numba`", jobs, "s", 1)
    network, flight, u = after_a_sine(Network(), 9, 20_000), quadrotor(), np.ones(9)
    jobs = lambda: bl.Simulation(network), lambda: bl.Simulation(flight)
    report("Compiling a 9-128-128-3 network", "the quadrotor", jobs, "ms", 1e3)

    def products():
        for _ in range(20_000):
            WEIGHTS[2] @ (WEIGHTS[1] @ (WEIGHTS[0] @ u))

    jobs = rerun(bl.Simulation(network)), products
    report("One step of it", "NumPy's three products", jobs, "µs", 50)
    delays = [after_a_sine(blocks.Delay(n), 0, 5_000_000) for n in (1_000_000, 100)]
    jobs = [rerun(bl.Simulation(d)) for d in delays]
    report("One step of a delay of 10⁶ samples", "a delay of 100", jobs, "ns", 200)

    def unchecked(diagram):
        with mock.patch.object(CrossCheck, "__call__", lambda *_: None):
            bl.Simulation(diagram)

    for name, d in (("the network", network), ("the double pendulum", double_pendulum())):
        jobs = lambda d=d: bl.Simulation(d), lambda d=d: unchecked(d)
        report(f"Compiling {name}", "the same, not compared with its Python", jobs, "ms", 1e3)


def structure():
    report = reporter("Enabled subsystems and rates")
    lag = blocks.TransferFunction([1], [1, 1])
    sampled = blocks.DiscreteTransferFunction([0.1, 0.1], [1, -0.9, 0.1], sample_time="1 ms")
    contents = {
        "30 sines": in_series(blocks.Expression("sin(u) + u / 2"), 30),
        "50 sampled filters": in_series(sampled, 50),
        "300 lags": in_series(lag, 300),
    }
    for name, inner in contents.items():
        jobs = [rerun(bl.Simulation(enabled(inner, on=on))) for on in (0, 1)]
        report(f"One step of a disabled subsystem of {name}", "enabled", jobs, "ns", 5e4)
    many, lags = enabled(in_series(lag, 1), 500), chain(500)
    jobs = lambda: bl.Simulation(many), lambda: bl.Simulation(lags)
    report("Compiling 500 enabled subsystems", "the chain of 500", jobs, "ms", 1e3)
    thousand = rates(1000)
    jobs = lambda: bl.Simulation(thousand), lambda: bl.Simulation(lags)
    report("Compiling 1,000 rates", "the chain of 500", jobs, "ms", 1e3)


def linear_algebra():
    row = table(
        "Solving a linear system", "Unknowns", "Compile, s", "Step, µs", "NumPy, µs", "Ratio"
    )
    for size in (8, 30, 100, 300):
        steps, u = 3_000_000 // size**2, np.ones(size)
        block = Solver(np.random.default_rng(0).normal(size=(size, size)))
        d, matrix = after_a_sine(block, size, steps), block.matrix + np.diag(u)
        compiling, ours, theirs = best_times(
            lambda d=d: bl.Simulation(d),
            rerun(bl.Simulation(d)),
            lambda a=matrix, u=u, steps=steps: [np.linalg.solve(a, u) for _ in range(steps)],
        )
        row(str(size), compiling, ours / steps * 1e6, theirs / steps * 1e6, ours / theirs)


def growth():
    row = table(
        "Growth with size", "Blocks", "Load YAML, µs/block", "Compile, µs/block", "Memory, KB/block"
    )
    for lags in (50, 500, 5000):
        diagram, count = chain(lags), 3 * lags + 1
        with tempfile.TemporaryDirectory() as folder:
            bl.save(diagram, path := Path(folder) / "chain.yaml")
            jobs = lambda path=path: bl.load(path), lambda d=diagram: bl.Simulation(d)
            loading, compiling = best_times(*jobs, repeats=2)
        tracemalloc.start()
        bl.Simulation(diagram)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        row(f"{count:,}", loading / count * 1e6, compiling / count * 1e6, peak / count / 1e3)


def main():
    ratios()
    structure()
    linear_algebra()
    growth()


if __name__ == "__main__":
    main()
