"""Seeing a run and a diagram: the live window, saved plots and drawings.

Qt, matplotlib and Graphviz load on first use.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..engine import Diagram, PathLike, Result


def live(diagram: Diagram, parameters: Mapping[str, Any] | None = None, **options: Any) -> Result:
    """Run a diagram in a window until that is closed. Returns the rows of the last run.

    It takes the arguments of `simulate`, and `speed`, a multiple of real time.
    """
    from .window.start import run_window

    return run_window(diagram, dict(parameters or {}), options)


def draw(diagram: Diagram, path: PathLike, opened: bool = False) -> None:
    """Draw a diagram to a `.svg` or `.png` file. `opened` shows the insides of its subsystems."""
    from .drawing import save_drawing

    save_drawing(diagram, path, opened)
