"""`blockloop run`."""

from __future__ import annotations

import collections
import sys
import time
from typing import Annotated, Any

import numpy as np
import typer

from ..engine.errors import Interrupted, SimulationError, listed
from ..engine.files import check_writable
from ..engine.result import Result
from ..engine.simulation import Simulation
from ..engine.tables import FORMATS
from ..engine.timing import format_time
from . import options
from .report import print_table, progress_bar, rate_of

_MOST_ROWS = 30


def run(
    source: options.Source,
    sets: options.Sets = None,
    stop: options.Stop = None,
    step: options.Step = None,
    solver: options.Solver = None,
    seed: options.Seed = None,
    record: options.Record = None,
    record_every: options.RecordEvery = None,
    out: options.Out = None,
    plugins: options.Plugins = None,
    compiled: Annotated[
        bool,
        options.option("Interpret the blocks to debug them.", None, "--compiled/--interpreted"),
    ] = True,
) -> None:
    """Run a diagram and print a summary."""
    if out:
        check_writable(out, FORMATS)
    diagram = options.open_diagram(source, plugins)
    settings: dict[str, Any] = {"stop": stop, "step": step, "solver": solver, "seed": seed}
    settings |= {"record": record, "record_every": record_every}
    started = time.perf_counter()
    simulation = Simulation(diagram, options.overrides(sets), compiled=compiled, **settings)
    built = time.perf_counter()
    failure: Interrupted | SimulationError | None = None
    try:
        with progress_bar(simulation.settings.stop, "Simulating") as progress:
            result = simulation.run(progress)
    except (Interrupted, SimulationError) as error:
        result, failure = error.result, error
    if not failure:
        _summarise(source, simulation, result, built - started, time.perf_counter() - built)
    if out:
        result.save(out)
        print(f"Saved {len(result.rows):,} rows to {out}")
    if isinstance(failure, Interrupted):
        print(f"Interrupted at t = {simulation.time:g} s.", file=sys.stderr)
        raise typer.Exit(130)
    if failure:
        raise failure


def _summarise(
    source: str, simulation: Simulation, result: Result, compiling: float, running: float
) -> None:
    model, settings = simulation.model, simulation.settings
    print(f"{source}: {simulation.diagram.description}".removesuffix(": "))
    print(
        f"{simulation.tick:,} steps of {format_time(settings.step)} with {settings.solver}, "
        f"to t = {simulation.time:g} s. Compiled in {compiling:.2f} s and ran in {running:.2g} s: "
        f"{simulation.time / running:,.0f} x real time."
    )
    rates = collections.defaultdict(list)
    for instance in sorted(model.instances.values(), key=lambda i: (i.held, i.clock, i.inherited)):
        if (instance.held or instance.flows) and "$" not in instance.name:
            rates[rate_of(model, instance)].append(instance.name)
    if rates:
        print()
        print_table([("Rate", "Blocks"), *((rate, listed(names)) for rate, names in rates.items())])
    groups = {panel.name: list(panel.wires.values()) for panel in result.columns.panels}
    shown = [wire for wires in groups.values() for wire in wires]
    groups["(recorded)"] = [wire for wire in result.columns.wires if wire not in shown]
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
