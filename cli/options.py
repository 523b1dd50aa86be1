"""The arguments that several commands share, and what turns them into a run."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from ..diagrams.catalog import load_plugin
from ..diagrams.document import read_typed
from ..diagrams.loading import load
from ..engine import (
    RESULT_FILE,
    SOLVERS,
    Diagram,
    DiagramError,
    claim,
    field_values,
    has_content,
    map_leaves,
    protect,
)


def option(text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


Source = Annotated[
    str, typer.Argument(metavar="FILE_OR_EXAMPLE", help="A YAML file, or a name from 'examples'.")
]
Sets = Annotated[
    list[str] | None, option("Set a parameter, such as kp=500 or pid.ki=40.", "NAME=VALUE", "--set")
]
Plugins = Annotated[list[Path] | None, option("Load your own block types.", "FILE.py", "--plugin")]
Stop = Annotated[str | None, option("When the run ends, such as '10 s'.", "TIME")]
Step = Annotated[str | None, option("The time between ticks, such as '1 ms'.", "TIME")]
Solver = Annotated[str | None, option(f"One of {', '.join(SOLVERS)}.", "NAME")]
Tolerance = Annotated[float | None, option("The relative error of a step of auto.", "NUMBER")]
AbsoluteTolerance = Annotated[
    float | None,
    option(
        "The absolute error of a step.", "NUMBER", "--absolute-tolerance", "--absolute_tolerance"
    ),
]
MaxSteps = Annotated[
    int | None, option("The most steps of auto in one tick.", "N", "--max-steps", "--max_steps")
]
Seed = Annotated[int | None, option("The seed of all random numbers.", "N")]
Dtype = Annotated[str, option("The precision; by default float64.", "float64|float32")]
Record = Annotated[list[str] | None, option("Record a signal, or 'all'.", "SIGNAL")]
RecordEvery = Annotated[
    str | None, option("Keep only a row each TIME.", "TIME", "--record-every", "--record_every")
]
TimeColumn = Annotated[str | None, option("The log's column of time.", "COLUMN", "--time")]
SampleTime = Annotated[
    str | None, option("The model's step: the time between rows, or a multiple of it.", "TIME")
]
Out = Annotated[Path | None, option("Save to a .csv, .npz, .mat or .parquet file.", "FILE")]
Plot = Annotated[Path | None, option("Save a plot to a .png, .svg or .pdf file.", "FILE")]


def solving(
    solver: str | None,
    tolerance: float | None,
    absolute_tolerance: float | None,
    max_steps: int | None,
) -> dict[str, Any]:
    """The solver's options, by the names that a run takes."""
    return {
        "solver": solver,
        "tolerance": tolerance,
        "absolute_tolerance": absolute_tolerance,
        "max_steps": max_steps,
    }


def check_outputs(out: Path | None, plot: Path | None) -> None:
    """Refuse before the work a file that must not or could not be written after it."""
    if out:
        claim(out, RESULT_FILE)
    if plot:
        from ..scope.plots import PLOT

        claim(plot, PLOT)


def unless_taken(path: Path | None) -> Path | None:
    """Where work that came to nothing may be saved: not over an earlier result."""
    if path and has_content(path.expanduser()):
        print(f"Kept the earlier {path}, since there is nothing to replace it with")
        return None
    return path


def save_plot(figure: Any, path: Path) -> None:
    from ..scope.plots import save_figure

    save_figure(figure, path)
    print(f"Saved the plot to {path}")


def open_diagram(source: str, plugins: Iterable[Path] | None, check_wires: bool = True) -> Diagram:
    for plugin in plugins or ():
        load_plugin(plugin)
        protect(plugin)
    diagram = load(source, check_wires)
    protect_named(diagram)
    return diagram


def protect_named(values: Any) -> None:
    """Protect each file that values name, or the diagrams among them. Any text may be a path."""
    waiting = [values]
    diagrams: set[int] = set()
    paths: set[Path | str] = set()

    def visit(value: Any) -> None:
        if isinstance(value, Path | str):
            paths.add(value)
        elif isinstance(value, Diagram) and id(value) not in diagrams:
            diagrams.add(id(value))
            waiting.append(value.path)
            waiting.extend(field_values(entry.block) for entry in value.entries.values())
            waiting.extend(parameter.details() for parameter in value.parameters.values())

    while waiting:
        map_leaves(waiting.pop(), visit)
    protect(*paths)


def assignments(items: Iterable[str] | None, flag: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for item in items or ():
        name, equals, text = item.partition("=")
        if not equals or not text.strip():
            raise DiagramError(f"{flag} {item}: write NAME=VALUE, with no space around the =")
        found[name.strip()] = text.strip()
    return found


def overrides(sets: Iterable[str] | None) -> dict[str, Any]:
    values = {name: read_typed(text) for name, text in assignments(sets, "--set").items()}
    protect_named(values)
    return values
