"""Two cursors across the time panels, and a table of what they read."""

from __future__ import annotations

from typing import Any

import pyqtgraph as pg
from PySide6 import QtWidgets

from .session import Run
from .traces import PanelView, Traces


class Cursors(QtWidgets.QTableWidget):
    def __init__(self, traces: Traces) -> None:
        super().__init__(0, 4)
        self.traces = traces
        self.times = [0.0, 0.0]
        self._lines: dict[PanelView, list[Any]] = {}
        self.setHorizontalHeaderLabels(["Signal", "A", "B", "B − A"])
        self.setEditTriggers(self.EditTrigger.NoEditTriggers)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(20)
        self.horizontalHeader().setDefaultSectionSize(76)
        self.horizontalHeader().setSectionResizeMode(0, QtWidgets.QHeaderView.ResizeMode.Stretch)
        self.setMinimumWidth(430)
        self.hide()

    def switch(self, on: bool) -> None:
        start, end = self.traces.span()
        self.times = [start + (end - start) * share for share in (1 / 3, 2 / 3)]
        self.setVisible(on)
        self.attach()

    def attach(self) -> None:
        """Put the cursors on the present panels."""
        if self.isHidden():
            self._remove_lines()
        else:
            self._lines = {
                view: self._lines.get(view) or [self._new_line(view, number) for number in (0, 1)]
                for view in self.traces.timed
            }

    def _remove_lines(self) -> None:
        for view in self._lines.keys() & self.traces.views:
            for line in self._lines[view]:
                line.hide()
                view.box.removeItem(line)
                # This cycle would leave the line to the garbage collector, on whichever thread
                # that runs. Qt's objects must die on Qt's.
                del line.label.line
        self._lines = {}

    def _new_line(self, view: PanelView, number: int) -> Any:
        label = {"label": "AB"[number], "labelOpts": {"position": 0.92, "color": "#444"}}
        line = pg.InfiniteLine(self.times[number], pen="#444", movable=True, **label)
        view.box.addItem(line, ignoreBounds=True)
        line.sigDragged.connect(lambda line: self.move_to(number, line.value()))
        return line

    def move_to(self, number: int, time: float) -> None:
        self.times[number] = time
        for lines in self._lines.values():
            lines[number].setValue(time)

    def refresh(self, run: Run) -> None:
        if self.isHidden():
            return
        a, b = (
            run.history.row_at(time) if time <= run.history.end_time else None
            for time in self.times
        )
        readings: list[tuple[Any, ...]] = [("time (s)", self.times[0], self.times[1])]
        for curve in (curve for panel in run.panels if not panel.x_label for curve in panel.curves):
            readings.append(
                (curve.label, *(None if row is None else row[curve.column] for row in (a, b)))
            )
        self.setRowCount(len(readings))
        for row, (label, first, second) in enumerate(readings):
            numbers = first, second, None if first is None or second is None else second - first
            for column, text in enumerate(
                [label, *("" if n is None else f"{n:.5g}" for n in numbers)]
            ):
                cell = self.item(row, column)
                if cell is None or cell.text() != text:
                    self.setItem(row, column, QtWidgets.QTableWidgetItem(text))
