"""`blockloop check`."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from ..analysis.accuracy import ACCURATE, reference_options, signal_errors, worst_error
from ..engine import ENDLESS, FINE_STEP, Result, Simulation, SimulationError, compile, format_time
from . import options
from .report import print_loops, print_table, rate_of


def check(
    source: options.Source,
    sets: options.Sets = None,
    stop: options.Stop = None,
    step: options.Step = None,
    solver: options.Solver = None,
    tolerance: options.Tolerance = None,
    absolute_tolerance: options.AbsoluteTolerance = None,
    max_steps: options.MaxSteps = None,
    record: options.Record = None,
    plugins: options.Plugins = None,
    graph: Annotated[
        bool, typer.Option("--graph", help="Print the compiler's graph instead.")
    ] = False,
) -> None:
    """Validate a diagram, list its rates and order, and measure its numerical error."""
    diagram, parameters = options.open_diagram(source, plugins), options.overrides(sets)
    settings: dict[str, Any] = {"stop": stop, "step": step, "record": record}
    settings |= options.solving(solver, tolerance, absolute_tolerance, max_steps)
    is_part = all(time is None for time in (step, stop, diagram.step, diagram.stop))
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
    for instance in instances:
        if advice := instance.block.advice():
            print(f"\nAdvice for '{instance.name}': {advice}.")
    if is_part or simulation.settings.last_tick == ENDLESS:
        print(f"\nGive {'--step and ' if is_part else ''}--stop to measure the numerical error.")
        return
    _report_accuracy(simulation, parameters, settings)


def _report_accuracy(
    simulation: Simulation, parameters: dict[str, Any], settings: dict[str, Any]
) -> None:
    own, tighter = simulation.settings, reference_options(simulation.settings)
    if own.is_adaptive:
        subject, remedy = f"auto at a tolerance of {own.tolerance:g}", "Lower the tolerance"
    else:
        subject = f"{own.solver} at a step of {format_time(own.step)}"
        remedy = "Use the solver auto, or a shorter step"
    against = f"auto at a tolerance of {tighter['tolerance']:g}"
    result, failure = _attempt(simulation)
    reference, other = _attempt(Simulation(simulation.diagram, parameters, **settings | tighter))
    if failure:
        if not other:
            print(f"\nVerdict: {subject} is NOT accurate: it fails, unlike {against}. {remedy}.")
        raise failure
    if other:
        print(f"\nThere is no verdict, since {against} fails: {other}")
        return
    errors = signal_errors(result, reference)
    if worst := worst_error(errors):
        how = f"'{worst.signal}' errs by {100 * worst.share:.3g} % of its peak. {remedy}"
        print(f"\nVerdict: {subject} is NOT accurate: {how}.")
    else:
        how = f"no signal errs by over {100 * ACCURATE:g} % of its peak"
        print(f"\nVerdict: {subject} is accurate: {how}.")
    print(f"\nNumerical error, as the largest difference from {against}:\n")
    rows = [(each.signal, f"{each.size:.2e}", f"{each.share:.2e}") for each in errors]
    print_table([("Signal", "Error", "Relative to its peak"), *rows])


def _attempt(simulation: Simulation) -> tuple[Result, SimulationError | None]:
    try:
        return simulation.run(), None
    except SimulationError as failure:
        return failure.result, failure
