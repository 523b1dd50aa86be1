"""Two cursors across the time panels, and a table of what they read."""

from __future__ import annotations

from typing import Any

import pyqtgraph as pg
from PySide6 import QtWidgets

from .session import Run
from .traces import Traces


class Cursors(QtWidgets.QTableWidget):
    def __init__(self, traces: Traces) -> None:
        super().__init__(0, 4)
        self.traces = traces
        self.times = [0.0, 0.0]
        self._lines: list[tuple[Any, list[Any]]] = []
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
        for view, lines in self._lines:
            for line in lines if view in self.traces.views else ():
                view.box.removeItem(line)
        self._lines = []
        for view in () if self.isHidden() else self.traces.timed:
            lines = [
                pg.InfiniteLine(
                    time,
                    pen="#444",
                    movable=True,
                    label=name,
                    labelOpts={"position": 0.92, "color": "#444"},
                )
                for name, time in zip("AB", self.times, strict=True)
            ]
            for number, line in enumerate(lines):
                view.box.addItem(line, ignoreBounds=True)
                line.sigDragged.connect(
                    lambda line, number=number: self.move_to(number, line.value())
                )
            self._lines.append((view, lines))

    def move_to(self, number: int, time: float) -> None:
        self.times[number] = time
        for _, lines in self._lines:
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
