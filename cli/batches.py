"""`blockloop sweep` and `blockloop tune`."""

from __future__ import annotations

import collections
import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from ..analysis import sweep as sweeping
from ..analysis import tune as tuning
from ..analysis.cases import MAX_RUNS
from ..analysis.runs import Runs
from ..diagrams.document import read_typed
from ..diagrams.editing import check_editable, write_parameters
from ..engine import DiagramError, Interrupted, SimulationError
from . import options
from .options import option
from .report import print_table, progress_bar

Draws = Annotated[int | None, option("Draw the random parameters and a seed N times.", "N")]
Threads = Annotated[int | None, option("Use N cores, not all.", "N")]
Scheduler = Annotated[str | None, option("Run on the Dask cluster at this address.", "ADDRESS")]
Device = Annotated[str, option("Run on the CPU (the default) or on a GPU.", "cpu|cuda")]
_MOST_ROWS = 30


def sweep(
    source: options.Source,
    vary: Annotated[
        list[str] | None,
        option("Values to run: kp=1,2,5, or kp=0:10:21 for 21 from 0 to 10.", "NAME=VALUES"),
    ] = None,
    grid: Annotated[
        bool, option("Run every combination, not the lists side by side.", None, "--grid")
    ] = False,
    runs: Draws = None,
    keep: Annotated[str, option("Keep all rows (the default), or the last.", "all|last")] = "all",
    sets: options.Sets = None,
    stop: options.Stop = None,
    step: options.Step = None,
    solver: options.Solver = None,
    tolerance: options.Tolerance = None,
    absolute_tolerance: options.AbsoluteTolerance = None,
    max_steps: options.MaxSteps = None,
    seed: options.Seed = None,
    record: options.Record = None,
    record_every: options.RecordEvery = None,
    out: options.Out = None,
    plot: options.Plot = None,
    against: Annotated[
        str | None, option("Plot the last values against a parameter.", "NAME")
    ] = None,
    threads: Threads = None,
    scheduler: Scheduler = None,
    device: Device = "cpu",
    dtype: options.Dtype = "float64",
    plugins: options.Plugins = None,
) -> None:
    """Run a diagram many times: over lists, a grid or random draws."""
    diagram = options.open_diagram(source, plugins)
    values = {
        name: _values(name, text) for name, text in options.assignments(vary, "--vary").items()
    }
    options.protect_named(values)
    settings: dict[str, Any] = {"stop": stop, "step": step, "seed": seed}
    settings |= options.solving(solver, tolerance, absolute_tolerance, max_steps)
    settings |= {"runs": runs, "device": device, "dtype": dtype}
    settings |= {"record": record, "record_every": record_every, "grid": grid, "keep": keep}
    settings |= {"parameters": options.overrides(sets), "threads": threads}
    options.check_outputs(out, plot)
    started = time.perf_counter()
    try:
        with _client(scheduler) as client, progress_bar(1, "Sweeping") as progress:
            results = sweeping.sweep(diagram, values, client=client, progress=progress, **settings)
    except Interrupted as interrupted:
        _report(interrupted.result, time.perf_counter() - started, out, plot, against)
        raise
    _report(results, time.perf_counter() - started, out, plot, against)
    if results.failed.all():
        raise SimulationError("every run failed")


def _values(name: str, text: str) -> Any:
    if text.count(":") != 2:
        values = read_typed(f"[{text}]")
        is_wrapped = len(values) == 1 and isinstance(values[0], list)
        return values[0] if is_wrapped else values
    low, high, count = map(read_typed, text.split(":"))
    if not (
        type(count) is int and 0 < count <= MAX_RUNS and {type(low), type(high)} <= {int, float}
    ):
        raise DiagramError(f"--vary {name}={text}: write FIRST:LAST:COUNT, as in 0:10:21")
    return np.linspace(low, high, count)


@contextlib.contextmanager
def _client(address: str | None) -> Iterator[Any]:
    if address is None:
        yield None
        return
    try:
        import distributed
    except ImportError:
        raise DiagramError("--scheduler needs Dask. Install blockloop's 'cluster' extra") from None
    try:
        client = distributed.Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise DiagramError(
            f"cannot reach the scheduler {address}: {error}. Start it with 'dask scheduler'"
        ) from None
    with client:
        yield client


def _report(
    runs: Runs, seconds: float, out: Path | None, plot: Path | None, against: str | None
) -> None:
    done, failed = runs.finished.sum(), (runs.failed & runs.finished).sum()
    print(
        f"{done:,} of {len(runs):,} runs in {seconds:.2g} s: {failed:,} failed, "
        f"{runs.stopped.sum():,} stopped early."
    )
    for cause, count in collections.Counter(runs.cause_counts()).most_common(5):
        print(f"  {count:,} x {cause}")
    last = runs.last_rows()[:, :_MOST_ROWS]
    rows: list[tuple[Any, ...]] = [("Last value of", "Min", "Median", "Max")]
    for label, values in zip(runs.columns.labels, last.T, strict=False):
        if (known := values[np.isfinite(values)]).size:
            rows.append((label, *np.percentile(known, [0, 50, 100])))
    print()
    print_table(rows)
    if runs.failed.all():
        out, plot = map(options.unless_taken, (out, plot))
    if out:
        runs.save(out)
        print(f"Saved {len(runs):,} runs to {out}")
    if plot:
        from ..analysis.plots import plot_runs

        options.save_plot(plot_runs(runs, (), against, managed=False), plot)


def tune(
    source: options.Source,
    vary: Annotated[
        list[str], option("A parameter to tune and its bounds: kp=0:2000.", "NAME=LOW:HIGH")
    ],
    cost: Annotated[str, option("The signal whose last value is minimised.", "SIGNAL")],
    runs: Draws = None,
    over: Annotated[
        str, option("Of the draws, minimise the mean (the default) or the worst.", "mean|worst")
    ] = "mean",
    write: Annotated[bool, option("Write the values into the file.", None, "--write")] = False,
    sets: options.Sets = None,
    stop: options.Stop = None,
    step: options.Step = None,
    solver: options.Solver = None,
    tolerance: options.Tolerance = None,
    absolute_tolerance: options.AbsoluteTolerance = None,
    max_steps: options.MaxSteps = None,
    seed: options.Seed = None,
    threads: Threads = None,
    scheduler: Scheduler = None,
    device: Device = "cpu",
    dtype: options.Dtype = "float64",
    plugins: options.Plugins = None,
) -> None:
    """Find the parameters that minimise a signal."""
    diagram = options.open_diagram(source, plugins)
    path = diagram.path if write else None
    if path:
        check_editable(path)
    texts = options.assignments(vary, "--vary")
    bounds = {name: [read_typed(end) for end in text.split(":")] for name, text in texts.items()}
    settings: dict[str, Any] = {"stop": stop, "step": step, "seed": seed}
    settings |= options.solving(solver, tolerance, absolute_tolerance, max_steps)
    settings |= {"runs": runs, "device": device, "dtype": dtype}
    settings |= {"parameters": options.overrides(sets), "threads": threads, "over": over}
    try:
        with _client(scheduler) as client, progress_bar(1, "Tuning") as progress:
            best = tuning.tune(diagram, bounds, cost, client=client, progress=progress, **settings)
    except Interrupted as interrupted:
        _compare(interrupted.result, cost)
        raise
    _compare(best, cost)
    for name, value in best.parameters.items():
        if np.isclose(np.expand_dims(value, -1), np.transpose(bounds[name]), atol=0).any():
            print(f"'{name}' is at a bound. Wider bounds may give a lower cost.")
    if path:
        write_parameters(path, best.parameters)
        print(f"Wrote the values to {source}")


def _compare(best: tuning.Tuned, cost: str) -> None:
    rows = [(name, best.initial_parameters[name], value) for name, value in best.parameters.items()]
    print_table([("", "Before", "After"), *rows, (f"cost: {cost}", best.initial_cost, best.cost)])
    print(f"\nThat took {best.runs:,} runs.")
