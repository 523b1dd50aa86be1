"""`blockloop run`."""

from __future__ import annotations

import collections
import time
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from .. import scope
from ..engine import Diagram, Interrupted, Result, Simulation, SimulationError, format_time, listed
from . import options
from .report import print_loops, print_solver, print_table, progress_bar, rate_of

_MOST_ROWS = 30


def run(
    source: options.Source,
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
    live: Annotated[bool, options.option("Watch and tune it in a window.", None, "--live")] = False,
    plugins: options.Plugins = None,
    compiled: Annotated[
        bool,
        options.option("Interpret the blocks to debug them.", None, "--compiled/--interpreted"),
    ] = True,
) -> None:
    """Run a diagram and print a summary."""
    diagram, parameters = options.open_diagram(source, plugins), options.overrides(sets)
    options.check_outputs(out, plot)
    settings: dict[str, Any] = {"stop": stop, "step": step, "seed": seed}
    settings |= options.solving(solver, tolerance, absolute_tolerance, max_steps)
    settings |= {"record": record, "record_every": record_every, "compiled": compiled}
    try:
        result = (scope.live if live else _run)(diagram, parameters, **settings)
    except (Interrupted, SimulationError) as failure:
        if len(failure.result.rows) <= 1:  # It did not get past its start.
            out, plot = map(options.unless_taken, (out, plot))
        _save(failure.result, out, plot)
        raise
    _save(result, out, plot)


def _run(diagram: Diagram, parameters: dict[str, Any], **settings: Any) -> Result:
    started = time.perf_counter()
    simulation = Simulation(diagram, parameters, **settings)
    built = time.perf_counter()
    with progress_bar(simulation.settings.stop, "Simulating") as progress:
        result = simulation.run(progress)
    late = result.solver.compile_seconds if result.solver else 0.0
    _summarise(simulation, result, built - started + late, time.perf_counter() - built - late)
    return result


def _save(result: Result, out: Path | None, plot: Path | None) -> None:
    if out:
        result.save(out)
        print(f"Saved {len(result.rows):,} rows to {out}")
    if plot:
        from ..scope import plots

        options.save_plot(plots.plot(result, managed=False), plot)


def _summarise(simulation: Simulation, result: Result, compiling: float, running: float) -> None:
    model, settings = simulation.model, simulation.settings
    if simulation.diagram.description:
        print(simulation.diagram.description)
    speed = simulation.time / running
    print(
        f"{simulation.tick:,} steps of {format_time(settings.step)} with {settings.solver}, "
        f"to t = {simulation.time:g} s. Compiled in {compiling:.2f} s and ran in {running:.2g} s: "
        f"{speed:,.{0 if speed >= 10 else 2}f} x real time."
    )
    rates = collections.defaultdict(list)
    for instance in sorted(model.instances.values(), key=lambda i: (i.held, i.clock, i.inherited)):
        if (instance.held or instance.flows) and not instance.is_implicit:
            rates[rate_of(model, instance)].append(instance.name)
    if rates:
        print()
        print_table([("Rate", "Blocks"), *((rate, listed(names)) for rate, names in rates.items())])
    print_loops(simulation.traced.loops)
    if result.solver:
        print_solver(result.solver, simulation.tick)
    groups = {shown.name: list(shown.wires.values()) for shown in result.columns.scopes}
    scoped = [wire for wires in groups.values() for wire in wires]
    groups["(recorded)"] = [wire for wire in result.columns.wires if wire not in scoped]
    columns = [
        (name, column)
        for name, wires in groups.items()
        for wire in wires
        for column in np.ravel(result.columns.of(wire)).tolist()
    ]
    rows: list[tuple[object, ...]] = [("Scope", "Signal", "Min", "Max", "Last")]
    for number, (name, column) in enumerate(columns[:_MOST_ROWS]):
        values, is_first = result.rows[:, column], not number or columns[number - 1][0] != name
        label = result.columns.labels[column]
        rows.append((name * is_first, label, values.min(), values.max(), values[-1]))
    print()
    print_table(rows)
    if len(columns) > _MOST_ROWS:
        print(f"... and {len(columns) - _MOST_ROWS:,} more")
