"""The `blockloop` command."""

from __future__ import annotations

import contextlib
import gc
import sys
import warnings

import typer

from ..engine import DiagramError, SimulationError, one_command
from . import (
    batches,
    browse,
    check,
    draw,
    export,
    identify_arx,
    identify_koopman,
    linear,
    run,
    train,
)
from .report import LastingOutput

app = typer.Typer(
    help="Simulate block diagrams at the speed of C.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    run.run,
    check.check,
    draw.draw,
    batches.sweep,
    batches.tune,
    linear.linearize,
    export.export,
    train.train,
    browse.examples,
    browse.blocks,
    browse.schema,
):
    app.command()(command)
identify = typer.Typer(help="Fit a model to data.", no_args_is_help=True, rich_markup_mode=None)
identify.command()(identify_koopman.koopman)
identify.command()(identify_arx.arx)
app.add_typer(identify, name="identify")


@app.callback()
def _guard_files(context: typer.Context) -> None:
    context.with_resource(one_command())


def main() -> None:
    # The imports last until the exit, so searching them for garbage would waste a tenth of a run.
    gc.freeze()
    # A name in any script must not stop a console that cannot show it.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        with contextlib.redirect_stdout(LastingOutput(sys.stdout)):
            app()
    except (DiagramError, SimulationError, OSError) as error:
        sys.exit(f"error: {error}")
