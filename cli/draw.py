"""`blockloop draw`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

from ..engine import claim
from . import options


def draw(
    source: options.Source,
    out: Annotated[Path, options.option("The .svg or .png file to write.", "FILE")],
    opened: Annotated[
        bool, options.option("Show the insides of subsystems.", None, "--open")
    ] = False,
    plugins: options.Plugins = None,
) -> None:
    """Draw a diagram. The drawing marks a wiring error, and each algebraic loop."""
    from ..scope.drawing import DRAWING, save_drawing

    diagram = options.open_diagram(source, plugins, check_wires=False)
    if fault := save_drawing(diagram, claim(out, DRAWING), opened):
        print(f"The drawing marks a fault: {fault}", file=sys.stderr)
    print(f"Saved the drawing to {out}")
