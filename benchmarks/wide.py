"""Each feature on eight kinds of model, at two sizes: `python benchmarks/wide.py [KIND]...`."""

import sys
import tempfile
from pathlib import Path

import layers
import numpy as np
from engine_costs import process, rerun
from timing import best_times, table

import blockloop as bl
from blockloop import blocks
from blockloop.scope.plots import plot, save_figure

STEPS = 2000


def stable_matrix(size):
    return np.random.default_rng(1).normal(size=(size, size)) / size - np.eye(size)


def lag(d, name, source, **timing):
    return d.add(name, blocks.TransferFunction([1], [0.1, 1], **timing), source)


def linear(d, n, u):
    system = blocks.StateSpace(stable_matrix(20 * n), np.ones(20 * n), np.ones((1, 20 * n)))
    return d.add("system", system, u)


def trigonometric(d, n, u):
    for k in range(10 * n):
        rate = blocks.Expression(f"{1 + k / 100} + sin(u - x) * cos(x) - tanh(x) / 2")
        d.add(f"rate{k}", rate, {"u": u, "x": f"phase{k}"})
        u = d.add(f"phase{k}", blocks.Integrator(), f"rate{k}")
    return u


def switching(d, n, u):
    for k in range(10 * n):
        d.add(f"relay{k}", blocks.Relay(-0.01, 0.01), u)
        u = lag(d, f"lag{k}", d.add(f"switch{k}", blocks.Switch(0.5), [1, f"relay{k}", -1]))
    return u


def tables(d, n, u):
    points = np.sinh(np.linspace(-2, 2, 200))
    for k in range(10 * n):
        u = d.add(f"table{k}", blocks.Lookup1D(points, np.sin(points * (1 + k / 100))), u)
        u = lag(d, f"lag{k}", u)
    return u


def rates(d, n, u):
    for k in range(10 * n):
        u = lag(d, f"lag{k}", d.add(f"hold{k}", blocks.Gain(1, sample_time=f"{k + 2} ms"), u))
    return u


def subsystems(d, n, u):
    inner = None
    for _ in range(5 * n):
        outer = bl.Diagram()
        y = lag(outer, "lag", outer.add("u", blocks.Input()))
        outer.add("y", blocks.Output(), outer.add("inner", inner, y) if inner else y)
        inner = outer
    return d.add("nest", inner, u)


def mpc(d, n, u):
    A, B = [[0, 1], [0, 0]], [0, 1]
    options = {"horizon": 10 * n, "u_min": -5, "u_max": 5, "sample_time": "20 ms"}
    d.add("wanted", blocks.Mux(), [u, 0])
    d.add("mpc", blocks.MPC(A, B, [100, 1], continuous=True, **options), ["mass", "wanted"])
    d.add("mass", blocks.StateSpace(A, B, np.eye(2)), "mpc")
    return "mass[0]"


def network(d, n, u):
    return lag(d, "lag", d.add("layers", layers.Layers(round(64 * n**0.5), sample_time="1 ms"), u))


KINDS = (linear, trigonometric, switching, tables, rates, subsystems, mpc, network)


def model(kind, size):
    d = bl.Diagram(step="1 ms", stop=STEPS / 1000)
    u = d.add("u", blocks.Sine(amplitude=d.parameter("amplitude", 1, uniform=[0.5, 1.5])))
    d.add("scope", blocks.Scope(), d.add("y", blocks.Output(), kind(d, size, u)))
    return d


def features(d, folder):
    """By name: a job, and what to multiply its seconds by."""
    bl.save(d, path := folder / "model.yaml")
    simulation, result = bl.Simulation(d), bl.simulate(d)
    everything = bl.simulate(d, record="all")
    batch, interpreted = bl.Batch(d, 64, record=["y"]), bl.Simulation(d, compiled=False)

    def stepping():
        simulation.reset()
        for _ in range(STEPS):
            simulation.advance()

    return {
        "Load, ms": (lambda: bl.load(path), 1e3),
        "Compile, ms": (lambda: bl.Simulation(d), 1e3),
        "Step, ns": (rerun(d), 1e9 / STEPS),
        "Interpreted, µs": (lambda: interpreted.advance("20 ms"), 1e6 / 20),
        "From Python, ns": (stepping, 1e9 / STEPS),
        "In a batch, ns": (lambda: batch.advance("2 s"), 1e9 / 2000 / 64),
        "Save all, ms": (lambda: everything.save(folder / "all.csv"), 1e3),
        "Plot, ms": (lambda: save_figure(plot(result, managed=False), folder / "x.png"), 1e3),
        "Draw, ms": (lambda: bl.draw(d, folder / "x.svg", opened=True), 1e3),
        "Command, ms": (process("-m", "blockloop", "run", path, "--plugin", layers.__file__), 1e3),
    }


def main(names=()):
    row = None
    for kind in (kind for kind in KINDS if not names or kind.__name__ in names):
        for size in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                jobs = features(model(kind, size), Path(folder))
                row = row or table("Every feature", "Model", *jobs)
                times = [best_times(job, repeats=2)[0] * scale for job, scale in jobs.values()]
                row(kind.__name__ + " × 10" * (size > 1), *times)


if __name__ == "__main__":
    main(sys.argv[1:])
