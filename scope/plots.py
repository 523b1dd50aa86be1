"""Results as matplotlib figures."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from ..engine import DiagramError, FileKind, PathLike, Result, check_writable, replacing
from .history import envelope
from .panels import COLOURS, Panel, panels_of

STYLE: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.grid": True,
    "grid.alpha": 0.3,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.titlesize": 10,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
}
PLOT_FORMATS = (".png", ".svg", ".pdf")
_MAKER = "blockloop, with Matplotlib"
PLOT = FileKind("plot", PLOT_FORMATS, lambda path: b"Matplotlib" in path.read_bytes())
OWN_PLOT = FileKind("plot", PLOT_FORMATS, lambda path: _MAKER.encode() in path.read_bytes())
"""For a name that a command derives, which the user's own Matplotlib figure may have too."""
_MOST_POINTS = 100_000
_DASHES = ("-", "--", ":", "-.")


def new_figure(width: float, height: float, managed: bool) -> Any:
    """`managed` gives it to pyplot, so that `plt.show()` and notebooks show it."""
    if not managed:
        return Figure((width, height), layout="constrained")
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), layout="constrained")


def save_figure(figure: Any, path: PathLike) -> None:
    with replacing(check_writable(path, PLOT_FORMATS)) as draft, matplotlib.rc_context(STYLE):
        key = "Software" if draft.suffix == ".png" else "Creator"
        figure.savefig(draft, dpi=130, metadata={key: _MAKER})


@matplotlib.rc_context(STYLE)
def plot(*results: Result, labels: Sequence[str] = (), managed: bool = True) -> Any:
    """The panels of all the results. Those of one title are overlaid."""
    if labels and len(labels) != len(results):
        raise DiagramError(
            f"there are {len(labels)} labels for {len(results)} results. Give one each"
        )
    names = labels or [f"run {n + 1}" if len(results) > 1 else "" for n in range(len(results))]
    shown: dict[str, list[tuple[int, Panel]]] = {}
    for number, result in enumerate(results):
        for panel in panels_of(result.columns):
            shown.setdefault(panel.title, []).append((number, panel))
    if not shown:
        raise DiagramError("nothing was recorded. Add a Scope, or name signals in `record`")
    timed = [title for title, versions in shown.items() if not versions[0][1].x_label]
    paths = [title for title in shown if title not in timed]
    width = 9 * bool(timed) + 4.5 * bool(paths)
    figure = new_figure(width, max(3.2, 2.1 * len(timed), 3.6 * len(paths)), managed)
    sides = [(titles, size) for titles, size in ((timed, 1.7), (paths, 1)) if titles]
    grid = figure.add_gridspec(1, len(sides), width_ratios=[size for _, size in sides])
    for side, (titles, _) in enumerate(sides):
        column = (
            grid[side].subgridspec(len(titles), 1).subplots(sharex=titles is timed, squeeze=False)
        )
        for title, (axes,) in zip(titles, column, strict=True):
            _fill(axes, [(results[n], names[n], panel) for n, panel in shown[title]])
        if titles is timed:
            axes.set_xlabel("time (s)")
    return figure


def _fill(axes: Any, versions: list[tuple[Result, str, Panel]]) -> None:
    first = versions[0][2]
    axes.set(title=first.title, ylabel=first.y_label, xlabel=first.x_label)
    lines, texts = [], []
    # One curve has its colour to spare for telling the runs apart.
    looks = zip(versions, itertools.cycle(COLOURS), itertools.cycle(_DASHES))
    for (result, name, panel), colour, dashes in looks:
        is_alone = len(panel.curves) == 1
        for curve in panel.curves:
            x, y = result.time, result.rows[:, curve.column]
            if curve.x_column is not None:
                stride = len(y) // (10 * _MOST_POINTS) + 1
                x, y = result.rows[::stride, curve.x_column], y[::stride]
            elif len(y) > _MOST_POINTS:
                x, y, _ = envelope(x, y[:, None], y[:, None], _MOST_POINTS // 10)
            lines += axes.plot(
                x,
                y,
                color=colour if is_alone else curve.colour,
                linestyle="-" if is_alone else dashes,
                drawstyle="steps-post" if curve.stairs else "default",
            )
            if is_alone and first.x_label:
                texts.append(name)
            else:
                texts.append(f"{name}: {curve.label}" if name else curve.label)
    if first.same_scale:
        axes.set_aspect("equal", adjustable="datalim")
    if not first.x_label:
        axes.margins(x=0)
        axes.legend(
            lines, texts, loc="center left", bbox_to_anchor=(1, 0.5), ncols=-(-len(lines) // 9)
        )
    elif len(lines) > 1:
        axes.legend(lines, texts, loc="upper right")
