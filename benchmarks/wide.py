"""Each feature on eight kinds of model, at two sizes: `python benchmarks/wide.py [KIND]...`."""

import collections
import sys
import tempfile
from pathlib import Path

import layers
import numpy as np
import pygraphviz
from matplotlib.figure import Figure
from ruamel.yaml import YAML
from timing import best_times, process, rerun, table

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
    d = bl.Diagram(step="1 ms", solver="rk4", stop=STEPS / 1000)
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
        "Step, ns": (rerun(bl.Simulation(d)), 1e9 / STEPS),
        "Interpreted, µs": (lambda: interpreted.advance("20 ms"), 1e6 / 20),
        "From Python, ns": (stepping, 1e9 / STEPS),
        "In a batch, ns": (lambda: batch.advance("2 s"), 1e9 / 2000 / 64),
        "Save all, ms": (lambda: everything.save(folder / "all.csv"), 1e3),
        "Plot, ms": (lambda: save_figure(plot(result, managed=False), folder / "x.png"), 1e3),
        "Draw, ms": (lambda: bl.draw(d, folder / "x.svg", opened=True), 1e3),
        "Command, ms": (process("-m", "blockloop", "run", path, "--plugin", layers.__file__), 1e3),
    }


def comparisons(d, folder, jobs):
    """By feature and baseline: two jobs of equal extent."""
    everything, batch = bl.simulate(d, record="all"), bl.Batch(d, 64, record=["y"])
    recording, (step, _) = bl.Simulation(d, record="all"), jobs["Step, ns"]
    interpreted = bl.Simulation(d, compiled=False)
    wires = [
        (w.port.block, i.name)
        for i in recording.model.instances.values()
        for w in i.wires.values()
        if w
    ]

    def bare_plot():
        figure = Figure((9, 3.2))
        figure.add_subplot().plot(everything.time, everything["y"])
        figure.savefig(folder / "x.png", dpi=130)

    def bare_drawing():
        graph = pygraphviz.AGraph(directed=True)
        graph.add_edges_from(wires)
        graph.draw(folder / "x.svg", prog="dot")

    baselines = {
        ("Load, ms", "Loading", "ruamel.yaml's `load`"): lambda: YAML(typ="safe").load(
            folder / "model.yaml"
        ),
        ("Compile, ms", "Compiling", "100 interpreted steps"): lambda: interpreted.advance(
            "100 ms"
        ),
        ("From Python, ns", "Stepping from Python", "one run"): step,
        ("Save all, ms", "Saving CSV", "pandas"): lambda: everything.to_pandas().to_csv(
            folder / "x.csv"
        ),
        ("Plot, ms", "Plotting", "bare matplotlib"): bare_plot,
        ("Draw, ms", "Drawing", "bare Graphviz"): bare_drawing,
        ("Command, ms", "The command", "`import numba`"): process("-c", "import numba"),
    }
    return {key[1:]: (jobs[key[0]][0], baseline) for key, baseline in baselines.items()} | {
        ("Recording all", "recording one signal"): (rerun(recording), step),
        ("A batch of 64", "64 runs"): (
            lambda: batch.advance("2 s"),
            lambda: [step() for _ in range(64)],
        ),
    }


def main(names=()):
    row, ratios = None, collections.defaultdict(list)
    for kind in (kind for kind in KINDS if not names or kind.__name__ in names):
        for size in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                d, name = model(kind, size), kind.__name__ + " × 10" * (size > 1)
                jobs = features(d, Path(folder))
                row = row or table("Every feature", "Model", *jobs)
                row(name, *(best_times(job, repeats=2)[0] * scale for job, scale in jobs.values()))
                for key, pair in comparisons(d, Path(folder), jobs).items():
                    ours, theirs = best_times(*pair, repeats=2)
                    ratios[key].append((ours / theirs, name))
    row = table("Worst first", "Feature", "Baseline", "Worst ratio", "On", "Median ratio")
    for key, found in sorted(ratios.items(), key=lambda item: max(item[1]), reverse=True):
        row(*key, *max(found), float(np.median([ratio for ratio, _ in found])))


if __name__ == "__main__":
    main(sys.argv[1:])
