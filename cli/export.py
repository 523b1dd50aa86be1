"""`blockloop export`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from ..engine import export_c
from . import options
from .options import option


def export(
    source: options.Source,
    out: Annotated[Path, option("The folder to write NAME.h and NAME.c to.", "DIR")],
    subsystem: Annotated[
        list[str] | None, option("Export only this subsystem or block. It can be repeated.", "NAME")
    ] = None,
    name: Annotated[
        str | None, option("The name of the files and the prefix in C.", "NAME", "--name")
    ] = None,
    dtype: options.Dtype = "float64",
    sets: options.Sets = None,
    step: options.Step = None,
    solver: options.Solver = None,
    tolerance: options.Tolerance = None,
    absolute_tolerance: options.AbsoluteTolerance = None,
    max_steps: options.MaxSteps = None,
    seed: options.Seed = None,
    record: Annotated[
        list[str] | None, option("Output this signal, not the Output blocks.", "SIGNAL")
    ] = None,
    plugins: options.Plugins = None,
) -> None:
    """Write a diagram, or a part of it, as C99."""
    diagram = options.open_diagram(source, plugins)
    settings: dict[str, Any] = {"step": step, "seed": seed, "record": record}
    settings |= options.solving(solver, tolerance, absolute_tolerance, max_steps)
    settings |= {"name": name, "dtype": dtype, "parameters": options.overrides(sets)}
    header, code = export_c(diagram, out, subsystem=subsystem or (), notify=print, **settings)
    print(f"Saved {header} and {code}")
