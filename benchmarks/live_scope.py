"""The live window's frame rate and the cost of watching: `python benchmarks/live_scope.py`."""

import os
import time

import numpy as np
import wide
from timing import best_times, rerun, table

import blockloop as bl
from blockloop import blocks

_SECONDS = 0.5
"""About how long each unpaced run takes."""
os.environ.setdefault("QT_QPA_PLATFORM", "xcb" if os.environ.get("DISPLAY") else "offscreen")


def twelve_signals():
    d = bl.Diagram(step="1 ms", solver="rk4", stop="inf")
    for number in range(3):
        d.add(f"sine{number}", blocks.Sine(frequency=np.arange(1, 5) / 3, bias=[0, 2, 4, 6]))
        d.add(f"noise{number}", blocks.Noise([0.1] * 4, sample_time="1 ms"))
        d.add(f"signal{number}", blocks.Sum(), [f"sine{number}", f"noise{number}"])
        d.add(f"scope{number}", blocks.Scope(), f"signal{number}")
    return d


def spin(application, until):
    from PySide6.QtCore import QEventLoop

    while not until():
        application.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)


def frame_rate(application, window, seconds=2):
    """Frames painted each second, with the window's timer running flat out."""
    frames, interval = [], window.timers[0].interval()
    paints = window.traces.views[0].plot.scene().sigPrepareForPaint
    paints.connect(count := lambda: frames.append(time.perf_counter()))
    window.timers[0].setInterval(0)
    started = time.perf_counter()
    spin(application, lambda: time.perf_counter() - started > seconds)
    window.timers[0].setInterval(interval)
    paints.disconnect(count)
    return len(frames) / seconds


def main():
    from PySide6.QtWidgets import QApplication

    from blockloop.scope.window.main import Window
    from blockloop.scope.window.session import Session

    application = QApplication.instance() or QApplication([])

    def open_window(diagram, speed):
        window = Window(Session(diagram, {}, {"speed": speed}))
        window.resize(1500, 940)
        window.show()
        return window

    row = table("Frames a second, 12 signals at 1 kHz", "Samples so far", "Last 10 s", "Whole run")
    window = open_window(twelve_signals(), 1)
    for samples in (20_000, 10_000_000):
        window.session.set_speed(samples / 1000)
        spin(application, lambda samples=samples: len(window.session.run.history) >= samples)
        window.session.set_speed(1)
        rates = []
        for span in (10, None):
            window.traces.follow(span)
            rates.append(frame_rate(application, window))
        row(f"{samples:,}", *rates)
    window.close()

    row = table(
        "Unpaced in the window",
        "Model",
        "Headless, ns/step",
        "Live, ns/step",
        "Share of headless speed",
    )
    diagrams = {name: bl.load(name) for name in ("quadrotor_pd", "dc_motor")}
    diagrams |= {f"{kind.__name__} × 10": wide.model(kind, 10) for kind in wide.KINDS}
    for name, diagram in diagrams.items():
        diagram.stop = 10
        steps = round(10_000 * _SECONDS / best_times(rerun(bl.Simulation(diagram)), repeats=2)[0])
        diagram.stop = steps / 1000
        window, headless = open_window(diagram, np.inf), rerun(bl.Simulation(diagram))

        def live(session=window.session):
            session.restart()
            session.wait()
            spin(application, lambda: session.finished)

        live()
        without, watched = best_times(headless, live, repeats=3)
        row(name, without / steps * 1e9, watched / steps * 1e9, without / watched)
        window.close()


if __name__ == "__main__":
    main()
