"""A slider and a field for each parameter of the diagram."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from PySide6 import QtCore, QtWidgets

from ...diagrams.document import read_typed
from ...diagrams.saving import as_typed
from ...engine import DiagramError
from .session import Session

_NOTCHES = 1000


class Control(QtCore.QObject):
    """One parameter. A value that is no single number has only the field."""

    def __init__(
        self, value: Any, bounds: Sequence[float] | None, send: Callable[[Any], None]
    ) -> None:
        super().__init__()
        self._send = send
        self.field = QtWidgets.QLineEdit()
        self.field.setFixedWidth(84)
        self.field.editingFinished.connect(self._typed)
        self.slider = QtWidgets.QSlider(QtCore.Qt.Orientation.Horizontal)
        self.slider.setMaximum(_NOTCHES)
        self.slider.setMinimumWidth(130)
        self.slider.setEnabled(isinstance(value, int | float) and abs(value) < 1e300)
        self.slider.valueChanged.connect(self._slid)
        self.bounds = bounds or (_bounds_around(value) if self.slider.isEnabled() else (0, 1))
        self.value: Any = None
        self.display(value)

    def display(self, value: Any) -> None:
        if self.slider.isSliderDown() or self.field.isModified() or value == self.value:
            return
        self.value = value
        self.field.setText(as_typed(value))
        self.field.setCursorPosition(0)
        if self.slider.isEnabled() and isinstance(value, int | float) and abs(value) < 1e300:
            low, high = self.bounds = min(self.bounds[0], value), max(self.bounds[1], value)
            with QtCore.QSignalBlocker(self.slider):
                self.slider.setValue(round((value - low) / (high - low) * _NOTCHES))

    def _slid(self, notch: int) -> None:
        low, high = self.bounds
        self.value = float(f"{low + (high - low) * notch / _NOTCHES:.6g}")
        self.field.setText(as_typed(self.value))
        self._send(self.value)

    def _typed(self) -> None:
        if self.field.isModified():
            self.field.setModified(False)
            self.value = None
            try:
                self._send(read_typed(self.field.text()))
            except DiagramError:
                self._send(self.field.text())


def _bounds_around(value: float) -> tuple[float, float]:
    return (min(0, 3 * value), max(0, 3 * value)) if value else (-1, 1)


class Sliders(QtWidgets.QScrollArea):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.controls: dict[str, Control] = {}
        self.setWidgetResizable(True)
        self.setFrameShape(QtWidgets.QFrame.Shape.NoFrame)
        self.rebuild()

    def _values(self) -> dict[str, Any]:
        parameters = self.session.diagram.parameters.items()
        return {name: self.session.values.get(name, item.value) for name, item in parameters}

    def rebuild(self) -> None:
        body = QtWidgets.QWidget()
        grid = QtWidgets.QGridLayout(body)
        self.controls = {}
        for row, (name, value) in enumerate(self._values().items()):
            bounds = self.session.diagram.parameters[name].range
            control = self.controls[name] = Control(
                value, bounds, functools.partial(self.session.set, name)
            )
            for column, widget in enumerate(
                (QtWidgets.QLabel(name), control.slider, control.field)
            ):
                grid.addWidget(widget, row, column)
        if not self.controls:
            grid.addWidget(QtWidgets.QLabel("Give the diagram parameters to get sliders here."))
        grid.setColumnStretch(1, 1)
        grid.setRowStretch(grid.rowCount(), 1)
        self.setWidget(body)
        self.setMinimumWidth(body.minimumSizeHint().width() + 16)

    def refresh(self) -> None:
        """Show the values that the run has, once it has taken or refused each change."""
        for name, value in self._values().items():
            if name in self.controls and self.session.is_settled:
                self.controls[name].display(value)
