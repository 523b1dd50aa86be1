"""Opens the live window, if there is a display to open it on."""

from __future__ import annotations

import gc
import os
import signal
import subprocess
import sys
import threading
from typing import Any

from ...engine import Diagram, DiagramError, Interrupted, Result
from .session import Session

_PROBE = "from PySide6.QtWidgets import QApplication; QApplication([])"


def _check_display() -> None:
    """Qt aborts a process that has no display, so another process tries first."""
    settings = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    cause = "there is no display"
    if sys.platform != "linux" or any(map(os.environ.get, settings)):
        probe = subprocess.run([sys.executable, "-c", _PROBE], capture_output=True, text=True)
        if not probe.returncode:
            return
        reasons = [line for line in probe.stderr.splitlines() if line.startswith(("qt.", "Import"))]
        cause = f"Qt cannot open a display ({' '.join(reasons[:2])})"
    raise DiagramError(
        f"{cause}, so the live scope cannot open. Save a plot with --plot FILE.png, or "
        "result.plot()"
    )


def run_window(diagram: Diagram, values: dict[str, Any], options: dict[str, Any]) -> Result:
    if threading.current_thread() is not threading.main_thread():
        raise DiagramError("Qt needs the main thread. Call bl.live from there")
    widgets = sys.modules.get("PySide6.QtWidgets")
    if not (widgets and widgets.QApplication.instance()):
        _check_display()
    from PySide6 import QtCore, QtWidgets

    from .main import Window

    application = QtWidgets.QApplication.instance() or QtWidgets.QApplication([])
    interrupts: list[int] = []
    session = Session(diagram, values, options)
    # The window's timer lets Python run, and so see the signal.
    before = signal.signal(signal.SIGINT, lambda number, frame: interrupts.append(number))
    try:
        window = Window(session)
        window.show()
        while window.isVisible() and not interrupts:
            application.processEvents(QtCore.QEventLoop.ProcessEventsFlag.WaitForMoreEvents)
        window.close()
    finally:
        signal.signal(signal.SIGINT, before)
        session.close()
    # Qt's objects must die on Qt's thread, not on whichever next collects garbage.
    window.deleteLater()
    application.sendPostedEvents(window, QtCore.QEvent.Type.DeferredDelete)
    del window
    gc.collect()
    if interrupts:
        raise Interrupted(session.run.result())
    return session.run.result()
