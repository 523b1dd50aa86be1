"""`blockloop check`."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from ..analysis.accuracy import step_errors
from ..engine import ENDLESS, FINE_STEP, Simulation, compile, format_time
from . import options
from .report import print_loops, print_table, rate_of


def check(
    source: options.Source,
    sets: options.Sets = None,
    stop: options.Stop = None,
    step: options.Step = None,
    solver: options.Solver = None,
    record: options.Record = None,
    plugins: options.Plugins = None,
    graph: Annotated[
        bool, typer.Option("--graph", help="Print the compiler's graph instead.")
    ] = False,
) -> None:
    """Validate a diagram, list its rates and order, and measure its numerical error."""
    diagram, parameters = options.open_diagram(source, plugins), options.overrides(sets)
    settings: dict[str, Any] = {"stop": stop, "step": step, "solver": solver, "record": record}
    is_part = step is None and diagram.step is None
    settings["step"] = FINE_STEP if is_part else step
    if graph:
        print(compile(diagram, parameters, settings).listing())
        return
    simulation = Simulation(diagram, parameters, **settings)
    model = simulation.model
    print(f"{source} is valid. Its blocks, in the order in which their outputs are computed:\n")
    order = dict.fromkeys([*(port.block for port in simulation.traced.order), *model.instances])
    instances = [model.instances[name] for name in order if not model.instances[name].is_implicit]
    rows = [(i.name, type(i.block).__name__, rate_of(model, i)) for i in instances]
    print_table([("Block", "Type", "Rate"), *rows])
    print_loops(simulation.traced.loops)
    if is_part or simulation.settings.last_tick == ENDLESS:
        print("\nGive --step and --stop to measure the numerical error.")
        return
    half = format_time(simulation.settings.step / 2)
    print(f"\nNumerical error, as the largest change when the step is halved to {half}:\n")
    errors = step_errors(simulation, parameters, settings)
    rows = [(name, f"{error:.2e}", f"{share:.2e}") for name, (error, share) in errors.items()]
    print_table([("Signal", "Error", "Relative to its peak"), *rows])
