"""The panels of the live window."""

from __future__ import annotations

import html
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6 import QtCore, QtGui, QtWidgets

from ..history import Trace
from ..panels import Curve, Panel
from .session import Run

_INK = "#2b2f36"
_PATH_POINTS = 3000


class Traces(QtWidgets.QWidget):
    """A column of panels against time, and one of XY panels."""

    zoomed = QtCore.Signal()

    def __init__(self) -> None:
        super().__init__()
        self.rolling: float | None = None
        """The span that rolls by, in seconds; None for the whole run."""
        self.following = True
        self.views: list[PanelView] = []
        self._run: Run | None = None
        self._previous: Run | None = None
        self._drawn: Any = None
        self._grid = QtWidgets.QHBoxLayout(self)
        self._sides = [QtWidgets.QVBoxLayout(), QtWidgets.QVBoxLayout()]
        for side in self._sides:
            self._grid.addLayout(side)

    @property
    def timed(self) -> list[PanelView]:
        return [view for view in self.views if not view.panel.x_label]

    def show_runs(self, run: Run, previous: Run | None) -> None:
        if [view.panel for view in self.views] != run.panels:
            for view in self.views:
                view.setParent(None)
                view.deleteLater()
            self.views = [PanelView(panel) for panel in run.panels]
            for view in self.views:
                self._sides[bool(view.panel.x_label)].addWidget(view, 1)
            for view in self.timed:
                view.box.sigRangeChangedManually.connect(self._zoom)
                view.box.sigXRangeChanged.connect(self._link)
            self._grid.setStretch(0, 5 * bool(self.timed))
            self._grid.setStretch(1, 2 * (len(self.timed) < len(self.views)))
            for view in self.timed[-1:]:
                view.plot.setLabel("bottom", "time (s)")
        if previous:
            previous.history.absorb()
        self._run, self._previous, self._drawn = run, previous, None

    def _zoom(self) -> None:
        self.following = False
        self.zoomed.emit()

    def _link(self, source: Any, span: tuple[float, float]) -> None:
        for view in self.timed:
            if view.box is not source and tuple(view.box.viewRange()[0]) != tuple(span):
                view.box.setXRange(*span, padding=0)

    def follow(self, rolling: float | None) -> None:
        self.rolling, self.following, self._drawn = rolling, True, None
        for view in self.views:
            view.fits = True

    def span(self) -> tuple[float, float]:
        if self._run is None or (self.timed and not self.following):
            return tuple(self.timed[0].box.viewRange()[0]) if self.timed else (0, 1)
        now, stop = self._run.history.end_time, self._run.settings.stop
        if self.rolling:
            return max(now - self.rolling, 0), max(now, self.rolling)
        # An endless run's axis grows in jumps, so that its traces keep still.
        grown = 10 * 1.5 ** np.ceil(np.log(max(now / 10, 1)) / np.log(1.5))
        return 0, float(stop if 0 < stop < np.inf else grown)

    def refresh(self) -> None:
        if self._run is None:
            return
        span, pixels = self.span(), max(int(self.timed[0].box.width()), 200) if self.timed else 200
        state = span, pixels, len(self._run.history)
        if state == self._drawn:
            return
        runs: list[tuple[Run | None, bool]] = [(self._run, False)]
        if not self._drawn or state[:2] != self._drawn[:2]:
            runs.append((self._previous, True))
        self._drawn = state
        for run, is_faint in runs:
            trace = run.history.trace(*span, pixels) if run else None
            path = (
                run and len(self.timed) < len(self.views) and run.history.path(*span, _PATH_POINTS)
            )
            panels = {panel.title: panel for panel in run.panels} if run else {}
            for view in self.views:
                view.draw(panels.get(view.panel.title), trace, path, is_faint)
        for view in self.views:
            view.fit(span if self.following else None)


def _unbroken(text: str) -> str:
    return html.escape(text).replace(" ", "&nbsp;")


class PanelView(QtWidgets.QWidget):
    def __init__(self, panel: Panel) -> None:
        super().__init__()
        self.panel = panel
        self.fits = True
        """Whether the ranges follow the data."""
        self.plot = pg.PlotWidget(background="white", enableMenu=False)
        self.box = self.plot.getViewBox()
        self.box.disableAutoRange()
        self.box.sigRangeChangedManually.connect(self._release)
        self.plot.hideButtons()
        for side, label in (("left", panel.y_label), ("bottom", panel.x_label)):
            axis = self.plot.getAxis(side)
            axis.enableAutoSIPrefix(False)
            axis.setPen("#9aa1a9")
            axis.setTextPen(_INK)
            axis.setStyle(maxTickLevel=0 if side == "bottom" else 1)
            axis.setGrid(45)
            axis.setLabel(html.escape(label) or None)
        self.plot.getAxis("left").setWidth(62)
        self.box.setAspectLocked(panel.same_scale)
        self.items = {
            faint: [self._item(c, faint) for c in panel.curves] for faint in (True, False)
        }
        self._bounds: dict[bool, list[Any]] = {True: [], False: []}
        has_legend = len(panel.curves) > 1 or not panel.x_label
        keys = [
            f'<span style="color:{c.colour}">■</span>&nbsp;{_unbroken(c.label)}'
            for c in panel.curves
            if has_legend
        ]
        self.legend = QtWidgets.QLabel(
            " &nbsp; ".join([f"<b>{html.escape(panel.title)}</b>", *keys])
        )
        self.legend.setTextFormat(QtCore.Qt.TextFormat.RichText)
        self.legend.setWordWrap(True)
        self.legend.setIndent(62)
        layout = QtWidgets.QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(0)
        layout.addWidget(self.legend)
        layout.addWidget(self.plot, 1)

    def _item(self, curve: Curve, is_faint: bool) -> Any:
        colour = QtGui.QColor(curve.colour)
        if is_faint:
            # Paler, not transparent: blending is slow.
            colour = QtGui.QColor(
                *(round(0.3 * c + 0.7 * 240) for c in (colour.red(), colour.green(), colour.blue()))
            )
        item = pg.PlotCurveItem(pen=pg.mkPen(colour, width=1), skipFiniteCheck=True)
        self.box.addItem(item, ignoreBounds=True)
        return item

    def _release(self) -> None:
        self.fits = False

    def draw(self, panel: Panel | None, trace: Trace | None, path: Any, is_faint: bool) -> None:
        """Draw the curves that `panel`, of this run or the previous one, shares with this view."""
        curves = {curve.label: curve for curve in panel.curves} if panel else {}
        self._bounds[is_faint] = []
        for own, item in zip(self.panel.curves, self.items[is_faint], strict=True):
            curve = curves.get(own.label)
            if curve is None or trace is None or not len(trace.time):
                item.clear()
                continue
            x, y = trace.time, trace.values[:, curve.column]
            if curve.x_column is not None:
                x, y = path[:, curve.x_column], path[:, curve.column]
            elif curve.stairs and trace.is_exact:
                x, y = np.repeat(x, 2)[1:], np.repeat(y, 2)[:-1]
            # Qt cannot draw the numbers that a diverging run ends with.
            x, y = np.clip(x, -1e30, 1e30), np.clip(y, -1e30, 1e30)
            item.setData(x, y, skipFiniteCheck=True)
            self._bounds[is_faint] += [(x.min(), y.min(), x.max(), y.max())] if len(x) else []

    def fit(self, span: tuple[float, float] | None) -> None:
        if span and not self.panel.x_label:
            self.box.setXRange(*span, padding=0)
        # A previous run that diverged must not flatten this one.
        bounds = np.array(
            self._bounds[False] + [b for b in self._bounds[True] if np.max(np.abs(b)) < 1e9]
        )
        if not self.fits or not len(bounds):
            return
        low, high = bounds[:, :2].min(axis=0), bounds[:, 2:].max(axis=0)
        size = np.maximum(high - low, 1e-9 * abs(high) + 1e-12)
        size = np.where(high > low, size, np.maximum(abs(high), 1))
        shown = np.array(self.box.targetRange())
        axes = slice(0 if self.panel.x_label else 1, 2)
        # The axes move only when they must, since that is most of the cost of a frame.
        is_outside = (low < shown[:, 0]) | (high > shown[:, 1])
        is_lost = size < 0.4 * (shown[:, 1] - shown[:, 0])
        if is_outside[axes].any() or is_lost[axes].all():
            ranges = np.column_stack([low - 0.1 * size, high + 0.1 * size]).tolist()
            self.box.setRange(
                xRange=ranges[0] if self.panel.x_label else None, yRange=ranges[1], padding=0
            )
