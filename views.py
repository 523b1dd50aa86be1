"""Connects each type that can show itself to the code that draws it, which loads on first use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .analysis.linear_model import LinearModel
from .analysis.runs import Runs
from .engine import Diagram, Result, figure_of, svg_of


@figure_of.register(Result)
def _plot_results(*results: Result, labels: Sequence[str]) -> Any:
    from .scope.plots import plot

    return plot(*results, labels=labels)


@figure_of.register(Runs)
def _plot_runs(runs: Runs, signals: Sequence[str], against: str | None) -> Any:
    from .analysis.plots import plot_runs

    return plot_runs(runs, signals, against, managed=True)


@figure_of.register(LinearModel)
def _plot_bode(model: LinearModel) -> Any:
    from .analysis.plots import plot_bode

    return plot_bode(model, managed=True)


@svg_of.register(Diagram)
def _draw(diagram: Diagram) -> str:
    from .scope.drawing import svg_of as draw

    return draw(diagram)
