"""Stiff problems against CVODE and numbalsoda: `python benchmarks/stiff.py [PROBLEM]...`.

It needs SUNDIALS, installed or under the folder that `SUNDIALS_PREFIX` names, and numbalsoda.
Each solver's tolerance is tightened until it meets an error twice in a row, so that luck does not
count. The error is the largest of any state, relative to that state's size in the rows.
"""

import ctypes
import functools
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from stiff_models import PROBLEMS, brusselator
from timing import best_times, rerun, table

import blockloop as bl

ERRORS = 1e-4, 1e-7
TOLERANCES = 10 ** -np.arange(2, 13.1, 0.5)
ABSOLUTE = 100, 1, 1e-2, 1e-4
"""The absolute tolerances that the peers try, over blockloop's."""


def build_c(problem):
    source, prefix = Path(__file__).with_name("c") / "stiff.c", os.environ.get("SUNDIALS_PREFIX")
    options = ["-O3", "-march=native", "-shared", "-fPIC", f"-D{problem.macro}"]
    if prefix:
        options += [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
    with tempfile.TemporaryDirectory() as folder:
        files = source, "-o", f"{folder}/stiff.so", "-lsundials_cvode", "-lm"
        subprocess.run(["cc", *options, f"-DSTATES={problem.start.size}", *files], check=True)
        library = ctypes.CDLL(f"{folder}/stiff.so")
    # It fails at some loose tolerances, which the search only needs to know.
    os.environ["SUNLOGGER_WARNING_FILENAME"] = os.environ["SUNLOGGER_ERROR_FILENAME"] = os.devnull
    library.prepare()
    return library


def with_cvode(problem, library, tolerance, absolute):
    """A job that returns the seconds of one solve, and its rows."""
    start, rows = problem.start[problem.order].copy(), np.empty((problem.ticks, problem.start.size))
    step, *limits = map(ctypes.c_double, (problem.step, tolerance, tolerance * absolute))
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (start, rows)]
    arguments = pointers[0], step, ctypes.c_long(problem.ticks), *limits, pointers[1]

    def job(start=start):
        started = time.perf_counter()
        is_done = library.solve(*arguments)
        return time.perf_counter() - started, rows if is_done else np.nan

    return job


def with_lsoda(problem, library, tolerance, absolute):
    from numbalsoda import lsoda

    address = ctypes.cast(library.equations, ctypes.c_void_p).value
    times, data = np.array([0.0, problem.step]), np.zeros(1)
    arguments = address, problem.start, times, data, tolerance, tolerance * absolute, 100_000

    def job():
        started = time.perf_counter()
        rows, is_done = lsoda(*arguments)
        return time.perf_counter() - started, rows[1:] if is_done else np.nan

    return job


def with_blockloop(problem, tolerance):
    options = {"step": problem.step, "stop": problem.step * problem.ticks, "tolerance": tolerance}
    if problem.absolute:
        options["absolute_tolerance"] = tolerance * problem.absolute
    simulation = bl.Simulation(problem.build(), solver="auto", **options)

    def job():
        simulation.reset()
        started = time.perf_counter()
        try:
            simulation.advance(options["stop"])
        except bl.SimulationError:
            return np.inf, np.nan
        return time.perf_counter() - started, simulation.result()["x"][1:][:, problem.order]

    job.simulation = simulation
    return job


def least_seconds(*jobs, seconds=1.0):
    """They take turns, and each runs twice in a row, so that its code is in the cache."""
    times, end = [], time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        times.append([min(job()[0], job()[0]) for job in jobs])
    return np.min(times, axis=0)


def loosest(solver, exact):
    """For each of `ERRORS` that it can meet: the job with the loosest tolerance that does."""

    def tried(tolerance):
        job = solver(tolerance)
        return job, np.max(abs(job()[1] - exact) / abs(exact).max(axis=0))

    found = {}
    for (job, error), (_, next_error) in itertools.pairwise(map(tried, TOLERANCES)):
        for wanted in ERRORS:
            if error <= wanted and next_error <= wanted:
                found.setdefault(wanted, job)
        if len(found) == len(ERRORS):
            break
    return found


def tuned(peer, problem, library, exact):
    """The same for a peer, with the absolute tolerance that makes it quickest."""
    ratios = np.multiply(ABSOLUTE, problem.absolute or 1)
    tries = [loosest(functools.partial(peer, problem, library, absolute=r), exact) for r in ratios]
    best = {}
    for error in ERRORS:
        jobs = [found[error] for found in tries if error in found]
        best[error] = jobs[np.argmin(least_seconds(*jobs, seconds=0.1))]
    return best


def compare(name, row):
    problem = PROBLEMS[name]
    library = build_c(problem)
    exact = with_cvode(problem, library, 1e-13, 1e-10 if problem.absolute else 1e-2)()[1]
    # numbalsoda has no banded matrix, and cannot be restarted by a controller.
    peers = [with_cvode] if name in ("Brusselator", "motor") else [with_cvode, with_lsoda]
    theirs = [tuned(peer, problem, library, exact) for peer in peers]
    for error, job in loosest(functools.partial(with_blockloop, problem), exact).items():
        least_seconds(job, seconds=0.3)  # Its code is optimized once it has been in use.
        ours, *others = least_seconds(job, *(each[error] for each in theirs)) * 1e6
        (whole,) = best_times(rerun(job.simulation), repeats=10)
        report, lsoda = job.simulation.result().solver, others[1] if others[1:] else ""
        steps = f"{report.steps:,} ({report.rejected_steps:,}, {report.stiff_steps:,})"
        tolerance = f"{job.simulation.settings.tolerance:.0e}"
        figures = ours, others[0], lsoda, ours / min(others), whole * 1e6
        row(name, f"{error:.0e}", *figures, tolerance, steps)


def growth():
    row = table("The Brusselator by size", "States", "Compile, s", "Steps", "ns per step and state")
    for states in (100, 1000, 10_000):
        started = time.perf_counter()
        job = with_blockloop(brusselator(states), 1e-6)
        job()
        first, (seconds,) = time.perf_counter() - started, least_seconds(job)
        steps = job.simulation.result().solver.steps
        row(f"{states:,}", first - seconds, steps, seconds / steps / states * 1e9)


def main(names=()):
    times = "blockloop, µs", "CVODE, µs", "numbalsoda, µs", "Ratio to the faster"
    ours = "With `reset` and `Result`, µs", "Tolerance", "Steps (rejected, stiff)"
    row = table("Stiff problems, at equal error", "Problem", "Error", *times, *ours)
    for name in names or PROBLEMS:
        compare(name, row)
    if not names or "Brusselator" in names:
        growth()


if __name__ == "__main__":
    main(sys.argv[1:])
