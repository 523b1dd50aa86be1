"""The live window: its toolbar, its files, and the frame that refreshes its parts."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from PySide6 import QtCore, QtGui, QtWidgets

from ...diagrams.editing import is_example, write_parameters
from ...diagrams.loading import files_of, load
from ...diagrams.saving import save
from ...engine import DiagramError, check_writable, format_time, replacing
from .cursors import Cursors
from .session import Session
from .sketch import Sketch
from .sliders import Sliders
from .traces import Traces

_SPEEDS = (0.01, 0.1, 0.25, 0.5, 1, 2, 5, 10, 100, 1000, math.inf)
_SPANS = (None, 0.1, 1, 2, 5, 10, 30, 60, 600)
_FRAME_MS, _FILE_MS = 15, 250
Qt = QtCore.Qt


class Window(QtWidgets.QMainWindow):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.path = session.diagram.path
        self.traces, self.sketch, self.sliders = Traces(), Sketch(), Sliders(session)
        self.cursors = Cursors(self.traces)
        self.banner = QtWidgets.QLabel(textFormat=Qt.TextFormat.PlainText, wordWrap=True)
        self.banner.setStyleSheet("background: #ffe3e3; color: #8a1020; padding: 6px")
        self.banner.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.clock = QtWidgets.QLabel()
        self.statusBar().addPermanentWidget(self.clock)
        self._shown: tuple[Any, ...] = (None, None)
        self._stamps = self._file_stamps()
        self._build_toolbar()
        self._arrange()
        self.sketch.clicked.connect(session.watch)
        self.traces.zoomed.connect(lambda: self.view.setCurrentIndex(-1))
        self.timers = [
            self._every(_FRAME_MS, self.refresh),
            self._every(_FILE_MS, self._check_files),
        ]
        self.refresh()

    def _every(self, milliseconds: int, job: Callable[[], None]) -> QtCore.QTimer:
        timer = QtCore.QTimer(self, interval=milliseconds, timerType=Qt.TimerType.PreciseTimer)
        timer.timeout.connect(job)
        timer.start()
        return timer

    def _arrange(self) -> None:
        below = QtWidgets.QSplitter()
        for widget in (self.sliders, self.cursors, self.sketch):
            below.addWidget(widget)
        below.setSizes([330, 380, 1170])
        split = QtWidgets.QSplitter(Qt.Orientation.Vertical)
        split.addWidget(self.traces)
        split.addWidget(below)
        split.setSizes([600, 280])
        body = QtWidgets.QWidget(autoFillBackground=True)
        body.setPalette(QtGui.QPalette(QtGui.QColor("#eef0f2"), QtGui.QColor("white")))
        layout = QtWidgets.QVBoxLayout(body)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.banner)
        layout.addWidget(split, 1)
        self.setCentralWidget(body)
        self.resize(self.screen().availableSize().boundedTo(QtCore.QSize(1500, 940)))

    def _build_toolbar(self) -> None:
        bar, session = self.addToolBar("Run"), self.session
        bar.setMovable(False)
        self.buttons: dict[str, QtGui.QAction] = {}

        def button(text: str, key: str, job: Callable[[], object], checkable: bool = False) -> None:
            action = self.buttons[text] = bar.addAction(text)
            action.setShortcut(key)
            action.setToolTip(f"{text} ({key})")
            action.setCheckable(checkable)
            action.triggered.connect(lambda: job())

        def choice(
            labels: list[str], current: int, job: Callable[[int], None]
        ) -> QtWidgets.QComboBox:
            box = QtWidgets.QComboBox(placeholderText="Zoomed")
            box.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            box.addItems(labels)
            box.setCurrentIndex(current)
            box.activated.connect(job)
            bar.addWidget(box)
            return box

        button("Pause", "Space", lambda: session.play(session.finished or not session.running))
        button("Step", "S", session.step)
        button("Restart", "R", session.restart)
        speeds = sorted({*_SPEEDS, session.speed})
        names = {1: "Real time", math.inf: "As fast as possible"}
        labels = [names.get(speed, f"{speed:g} × real time") for speed in speeds]
        self.speed = choice(
            labels, speeds.index(session.speed), lambda i: session.set_speed(speeds[i])
        )
        bar.addSeparator()
        labels = [f"Last {format_time(span)}" if span else "Whole run" for span in _SPANS]
        first = _SPANS.index(10 if math.isinf(session.run.settings.stop) else None)
        self.traces.follow(_SPANS[first])
        self.view = choice(labels, first, lambda i: self.traces.follow(_SPANS[i]))
        button("Cursors", "C", lambda: self.cursors.switch(self.cursors.isHidden()), True)
        button("Open subsystems", "O", self._draw, True)
        bar.addSeparator()
        button("Write parameters", "Ctrl+S", self.write_parameters)
        data = "Data (*.csv *.npz *.mat *.parquet)"
        button("Save data", "Ctrl+D", lambda: self._save_as("run.csv", data, self.save_data))
        button(
            "Save picture",
            "Ctrl+P",
            lambda: self._save_as("run.png", "Picture (*.png)", self.save_picture),
        )

    def _draw(self) -> None:
        self.sketch.show_diagram(self.session.diagram, self.buttons["Open subsystems"].isChecked())

    def refresh(self) -> None:
        session = self.session
        run, diagram = shown = session.run, session.diagram
        if diagram is not self._shown[1]:
            self.setWindowTitle(f"{self.path.stem if self.path else 'diagram'} – blockloop")
            self.sliders.rebuild()
            self._draw()
        if run is not self._shown[0]:
            self.traces.show_runs(run, session.previous)
            self.cursors.attach()
        self._shown = shown
        run.history.absorb()
        self.traces.refresh()
        self.cursors.refresh(run)
        self.sliders.refresh()
        self.sketch.mark(session.watched)
        self.banner.setText(session.message)
        self.banner.setVisible(bool(session.message))
        state = "finished" if session.finished else "running" if session.running else "paused"
        self.buttons["Pause"].setText("Pause" if state == "running" else "Run")
        decimals = max(0, math.ceil(-math.log10(run.settings.step)))
        self.clock.setText(f"t = {run.simulation.time:.{decimals}f} s, {state}")

    def _file_stamps(self) -> dict[Path, int]:
        files = {*files_of(self.session.diagram), *filter(None, [self.path])}
        return {file: file.stat().st_mtime_ns for file in files if file.exists()}

    def _check_files(self) -> None:
        stamps, path = self._file_stamps(), self.path
        if path and any(stamp != self._stamps.get(file, stamp) for file, stamp in stamps.items()):
            self.session.reload(lambda: load(path))
        self._stamps |= stamps

    def _save_as(self, name: str, kinds: str, job: Callable[[Path], str]) -> None:
        if chosen := QtWidgets.QFileDialog.getSaveFileName(self, "Save as", name, kinds)[0]:
            self._attempt(job, Path(chosen))

    def _attempt(self, job: Callable[[Path], str], path: Path) -> None:
        try:
            self.statusBar().showMessage(job(path))
        except (DiagramError, OSError) as error:
            self.session.message = str(error)

    def save_data(self, path: Path) -> str:
        result = self.session.run.result()
        result.save(path)
        start = f", from t = {result.time[0]:g} s" if len(result.rows) and result.time[0] else ""
        return f"Saved {len(result.rows):,} rows to {path}{start}"

    def save_picture(self, path: Path) -> str:
        with replacing(check_writable(path, (".png",))) as draft:
            if not self.traces.grab().save(str(draft)):
                raise OSError(f"cannot write '{path}'. Check that the disk has room")
        return f"Saved {path}"

    def write_parameters(self) -> None:
        """Write the tuned values to the diagram's file, or to a new one if it has none."""
        if self.path and not is_example(self.path):
            self._attempt(self._write_to, self.path)
        else:
            name = self.path.name if self.path else "diagram.yaml"
            self._save_as(name, "Diagram (*.yaml)", self._write_to)

    def _write_to(self, path: Path) -> str:
        self.session.wait()
        if self.path is None:
            save(self.session.diagram, path)
        write_parameters(self.path or path, self.session.values, path)
        self.path = path
        self._stamps = self._file_stamps()
        return f"Wrote {', '.join(self.session.values) or 'no changes'} to {path}"

    def closeEvent(self, event: QtGui.QCloseEvent) -> None:
        for timer in self.timers:
            timer.stop()
        self.session.close()
        super().closeEvent(event)
