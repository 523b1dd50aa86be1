"""Makes the pictures of the README, and the log of the fit_spring example: `make docs`."""

import math
import os
from pathlib import Path

import blockloop as bl
from blockloop import blocks

HERE = Path(__file__).resolve().parent


def spring_log():
    d = bl.Diagram(step="2 ms", stop=8, record=["force", "position"], record_every="20 ms")
    d.add("force", blocks.PRBS(5, amplitude=2, sample_time=0.4))
    d.add("spring", blocks.TransferFunction([1], [2, 1.5, 48]), "force")
    d.add("noise", blocks.Noise(0.002, sample_time="20 ms"))
    d.add("position", blocks.Sum(), ["spring", "noise"])
    log = bl.simulate(d).to_pandas().round(4)
    log.to_csv(HERE.parent / "diagrams/examples/spring_test.csv", index=False)


def window():
    os.environ["QT_QPA_PLATFORM"] = "offscreen"
    from PySide6.QtWidgets import QApplication

    from blockloop.scope.window.main import Window
    from blockloop.scope.window.session import Session

    application = QApplication([])
    session = Session(
        bl.load("quadrotor_pd"), {"position_kd": 1.2}, {"speed": math.inf, "stop": 10}
    )
    shown = Window(session)
    shown.resize(1440, 860)
    shown.show()
    for change in (lambda: None, lambda: session.set("position_kd", 3)):
        change()
        session.wait()
        while not session.finished:
            application.processEvents()
    for _ in range(5):
        shown.refresh()
        application.processEvents()
    shown.grab().save(str(HERE / "window.png"))
    shown.close()


if __name__ == "__main__":
    spring_log()
    bl.draw(bl.load("dc_motor"), HERE / "dc_motor.svg", opened=True)
    window()
