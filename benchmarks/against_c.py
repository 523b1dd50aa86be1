"""One run against hand-written C: `python benchmarks/against_c.py [WORKLOAD]...`."""

import ctypes
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from models import WORKLOADS
from timing import best_times, rerun, table

import blockloop as bl


def build_c(workload, *flags):
    """The C twin as a function from a number of steps and of columns to its rows."""
    source = Path(__file__).with_name("c") / workload.source
    size = [f"-DN={workload.size}"] if workload.size else []
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/model.so"
        options = ["-O3", "-march=native", "-shared", "-fPIC", *flags, *size]
        subprocess.run(["cc", *options, source, "-o", library, "-lm"], check=True)
        function = ctypes.CDLL(library).run

    def run(steps, columns):
        rows = np.empty((steps + 1, columns))
        function(ctypes.c_long(steps), ctypes.c_void_p(rows.ctypes.data))
        return rows

    return run


def compare(workload):
    diagram, steps, in_c = workload.build(), workload.steps, build_c(workload)
    (compiling,) = best_times(lambda: bl.Simulation(diagram), repeats=2)
    ours = rerun(bl.Simulation(diagram, stop=steps / 1000))
    rows = ours().rows
    difference = abs(rows - in_c(steps, rows.shape[1]))[:20_000].max()
    assert difference < 1e-6, f"the trajectories differ by {difference}"
    mine, theirs = best_times(ours, lambda: in_c(steps, rows.shape[1]))
    return compiling, mine / steps * 1e9, theirs / steps * 1e9, mine / theirs, f"{difference:.0e}"


def main(names=()):
    columns = "Compile, s", "blockloop, ns/step", "C, ns/step", "Ratio", "Largest difference"
    row = table("One run against C", "Model", *columns)
    for name in names or WORKLOADS:
        row(name, *compare(WORKLOADS[name]))


if __name__ == "__main__":
    main(sys.argv[1:])
