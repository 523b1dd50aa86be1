"""One run against other simulators: `python benchmarks/against_peers.py [PEER]...`.

Each case is a process of its own, held to one core. A peer is installed from PyPI into
`.envs/` on first use. The scripts in `peers/` say how each is driven.
"""

import functools
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import models
import numpy as np
from peers.with_blockloop import chain_diagram
from timing import best_times, table

import blockloop as bl

HERE = Path(__file__).resolve().parent
LIMIT = 60
"""Seconds for one case: the import, the build and four runs."""
SIZES = None, 50, 500, 5000
"""The quadrotor, then the chains."""
PINS = {
    # Archimedes 0.5.0 needs a package whose only release is yanked.
    "archimedes": "archimedes==0.4.4 casadi==3.8.2",
    "jaxonomy": "jaxonomy==3.4.1 jax==0.9.2 jaxlib==0.9.2",
    "drake": "drake==1.51.1",
    "pathsim": "pathsim==0.32.1",
    "control": "control==0.10.2 scipy==1.17.1",
    "bdsim": "bdsim==1.5.0 scipy==1.17.1",
    "do_mpc": "do-mpc==5.1.2",
    "pykoopman": "numpy==1.26.0 scipy==1.11.2 scikit-learn==1.1.3 pydmd==0.4.1 derivative==0.6.3 "
    "optht==0.2.0 prettytable==3.9.0 matplotlib<3.10 setuptools<80 torch==2.13.0 lightning",
    "sysidentpy": "sysidentpy==0.9.0 numpy==2.3.5",
}
WITHOUT_DEPENDENCIES = {"pykoopman": "pykoopman==1.2.1"}
"""It asks for several GB of packages that fitting does not use."""


@dataclass(frozen=True)
class Peer:
    package: str
    method: str
    steps: tuple[int, ...]
    """For each of the sizes."""
    stepped: bool = True
    """Whether it has a call that takes one step."""
    tolerances: tuple[float, float] = 1e-8, 1e-8
    """For the quadrotor and for the chains."""
    variant: str = ""


# Archimedes takes longer to build a longer scan, so its chains run few steps.
# Drake and bdsim delay a signal between two rates by a sample, which moves the quadrotor.
PEERS = {
    "blockloop": Peer("blockloop", "RK4", (500_000, 500_000, 50_000, 5000)),
    "archimedes": Peer("archimedes", "RK4 by hand", (100_000, 10_000, 1000, 200)),
    "archimedes-jit": Peer(
        "archimedes", "RK4 by hand", (100_000, 10_000, 1000, 200), False, variant="_jit"
    ),
    "jaxonomy": Peer("jaxonomy", "RK4", (100_000, 20_000, 1000, 100)),
    "drake": Peer("drake", "RK3", (20_000, 2000, 100, 5), tolerances=(0.02, 1e-4)),
    "pathsim": Peer("pathsim", "RK4", (10_000, 300, 30, 3)),
    "control": Peer(
        "control", "RK4 by hand; expm for chains", (20_000, 50_000, 20_000, 500), True, (1e-8, 1e-4)
    ),
    "bdsim": Peer("bdsim", "RK23", (3000, 200, 20, 3), False, (0.02, 1e-4)),
}


class NoFigure(Exception):
    """Its text goes in the table in place of a figure."""


@functools.cache
def python_for(package):
    """The Python of a package's environment, or None if it cannot be installed."""
    if package == "blockloop":
        return sys.executable
    folder, pins = HERE / ".envs" / package, PINS[package]
    pins += " numpy==2.4.6" * ("numpy==" not in pins)
    python, stamp = folder / "bin" / "python", folder / "installed"
    if not stamp.exists() or stamp.read_text() != pins:
        print(f"Installing {pins}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        command = [python, "-m", "pip", "install", *pins.split()]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            print(done.stderr[-2000:], file=sys.stderr)
            return None
        if package in WITHOUT_DEPENDENCIES:
            subprocess.run(
                [*command[:4], "-q", "--no-deps", WITHOUT_DEPENDENCIES[package]], check=True
            )
        stamp.write_text(pins)
    return python


def hold_to_one_core():
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def launch(package, *arguments):
    if not (python := python_for(package)):
        raise NoFigure("cannot be installed")
    command = [python, "-m", f"peers.with_{package}", *map(str, arguments)]
    options = {"cwd": HERE, "timeout": LIMIT, "preexec_fn": hold_to_one_core}
    try:
        return subprocess.run(command, stdout=subprocess.PIPE, check=True, **options).stdout
    except subprocess.TimeoutExpired:
        raise NoFigure(f"over {LIMIT} s") from None
    except subprocess.CalledProcessError:
        raise NoFigure("failed") from None


def measure(package, *arguments):
    return json.loads(launch(package, *arguments).splitlines()[-1])


@functools.cache
def simulation_of(size):
    return bl.Simulation(chain_diagram(size) if size else models.quadrotor(), stop="500 s")


def difference(peer, size, ticks, rows):
    """The largest difference from blockloop's rows at the same ticks, which must be small."""
    simulation = simulation_of(size)
    simulation.advance(f"{max(0, ticks[-1] - simulation.tick)} ms")
    largest = abs(simulation.result().rows[ticks] - np.array(rows)).max()
    assert largest < peer.tolerances[bool(size)], f"{peer.package} differs by {largest}"
    return f"{largest:.0e}"


def compare_runs(peers, size, hopeless):
    """Print one model's table. Adds to `hopeless` those for which a larger chain is no use."""
    columns = "µs/step", "Ratio", "Build, s", "Largest difference", "Solver", "Version"
    row = table(f"Peers: {f'chain of {size}' if size else 'quadrotor'}", "Simulator", *columns)
    seconds = {}
    for name, peer in peers.items():
        steps = peer.steps[SIZES.index(size)]
        case = (
            (f"chain{peer.variant}", steps, size) if size else (f"quadrotor{peer.variant}", steps)
        )
        try:
            if name in hopeless:
                raise NoFigure(hopeless[name])
            report = measure(peer.package, *case)
        except NoFigure as reason:
            if name == "blockloop":
                raise
            if size:
                hopeless.setdefault(name, f"{reason} at {size}")
            row(name, reason, *[""] * 5)
            continue
        step = seconds[name] = report["step"]
        largest = difference(peer, size, report["ticks"], report["rows"])
        figures = step * 1e6, step / seconds["blockloop"], round(report["build"], 2)
        row(name, *figures, largest, peer.method, report["version"])
    return seconds


def whole_process(peer, step):
    if step * 20_000 > 10:
        raise NoFigure("over 10 s")
    arguments = peer.package, f"quadrotor{peer.variant}", 20_000, "--once"
    return best_times(lambda: launch(*arguments), repeats=2)[0]


def single_step(peer):
    if not peer.stepped:
        raise NoFigure("")
    report = measure(peer.package, "stepped", 5000)
    difference(peer, None, [5000], [report["last"]])
    return report["step"] * 1e6


def or_reason(function, *arguments):
    try:
        return function(*arguments)
    except NoFigure as reason:
        return reason


def jaxonomy_batch(runs=1024, steps=2000):
    """Seconds per step and run of the quadrotor under `jit(vmap)`, on one core."""
    report = measure("jaxonomy", "batch", steps, runs)
    difference(PEERS["jaxonomy"], None, [steps], [report["last"]])
    return report["step"] / runs


def main(names=()):
    if unknown := set(names) - set(PEERS):
        sys.exit(f"no peer named {', '.join(sorted(unknown))}. Choose from {', '.join(PEERS)}")
    peers = {name: PEERS[name] for name in ["blockloop", *(names or PEERS)]}
    for peer in peers.values():
        python_for(peer.package)
    # This fills blockloop's cache of kernels, a cost paid once for each installation.
    simulation_of(None)

    hopeless = {}
    seconds, *_ = [compare_runs(peers, size, hopeless) for size in SIZES]

    columns = "Whole process for 20 s, s", "One step from Python, µs"
    row = table("Peers: the quadrotor's overheads", "Simulator", *columns)
    for name, step in seconds.items():
        row(name, or_reason(whole_process, peers[name], step), or_reason(single_step, peers[name]))

    if "jaxonomy" in seconds:
        row = table("Peers: 1,024 quadrotors on one core", "Simulator", "ns per step and run")
        row("jaxonomy", or_reason(lambda: jaxonomy_batch() * 1e9))


if __name__ == "__main__":
    main(sys.argv[1:])
