import gc
import os
import subprocess
import sys
import weakref
from typing import Annotated

import numpy as np
import pandas as pd
import pyqtgraph as pg
import pytest
import shiboken6
from helpers import DISTINCT_EXAMPLES, diagram, interrupted
from pydantic import AfterValidator
from PySide6 import QtCore, QtWidgets

import blockloop as bl
from blockloop import blocks as b
from blockloop.scope.window.main import Window
from blockloop.scope.window.session import Session

FILE = """\
step: 10 ms
stop: 2 s
parameters:
  slope: {value: 1, range: [0, 10]}  # per second
  rate: 100 ms
blocks:
  hidden: {type: Constant, value: $slope}
  y: {type: Integrator, inputs: hidden}
  held: {type: ZeroOrderHold, sample_time: $rate, inputs: y}
  scope: {type: Scope, unit: m, inputs: [y, held]}
"""


@pytest.fixture
def open_window(qtbot):
    def make(d, speed=np.inf, **options):
        window = Window(Session(d, {}, {"speed": speed, **options}))
        qtbot.addWidget(window)
        window.show()
        return window

    return make


@pytest.fixture
def path(tmp_path):
    (tmp_path / "ramp.yaml").write_text(FILE)
    return tmp_path / "ramp.yaml"


def finish(qtbot, window):
    window.session.wait()
    qtbot.waitUntil(lambda: window.session.finished)
    window.refresh()
    return window.session.run.result()


def step(window, count):
    for _ in range(count):
        window.buttons["Step"].trigger()
    window.session.wait()


def type_into(qtbot, window, name, text):
    field = window.sliders.controls[name].field
    field.selectAll()
    qtbot.keyClicks(field, text)
    qtbot.keyClick(field, QtCore.Qt.Key.Key_Return)


def drawn(window, panel=0, curve=0, faint=False):
    return window.traces.views[panel].items[faint][curve].getData()


@pytest.mark.parametrize("name", [name for name in DISTINCT_EXAMPLES if "koopman" not in name])
def test_a_live_run_gives_the_bits_of_simulate(qtbot, open_window, name):
    result, expected = finish(qtbot, open_window(bl.load(name))), bl.simulate(bl.load(name))
    assert np.array_equal(result.rows, expected.rows)
    assert np.array_equal(result.time, expected.time)
    assert result.solver == expected.solver


def test_a_slider_acts_on_the_next_tick_without_a_compile(qtbot, open_window, path, compiles):
    window = open_window(bl.load(path), speed=1e-9)
    step(window, 50)
    window.sliders.controls["slope"].slider.setValue(300)
    step(window, 150)
    assert finish(qtbot, window)["y"][[50, 51, 200]] == pytest.approx([0.5, 0.53, 5])
    window.buttons["Restart"].trigger()
    window.speed.activated.emit(window.speed.count() - 1)
    assert finish(qtbot, window)["y"][-1] == pytest.approx(6)
    assert drawn(window, faint=True)[1][-1] == pytest.approx(5)
    assert len(compiles) == 1


def test_a_slider_passes_through_a_validator_once(qtbot, open_window, compiles):
    class Bearing(bl.Block):
        angle: Annotated[float, AfterValidator(np.deg2rad)] = 0

        def output(self, t, x, u):
            return self.angle

    d = diagram(1, 3)
    d.add("y", Bearing(d.parameter("degrees", 0, range=(0, 180))), 0)
    window = open_window(d, speed=1e-9)
    for notch in (1000, 500):
        step(window, 1)
        window.sliders.controls["degrees"].slider.setValue(notch)
    step(window, 1)
    assert finish(qtbot, window)["y"] == pytest.approx([0, np.pi, np.pi / 2, np.pi / 2])
    window.buttons["Restart"].trigger()
    step(window, 3)
    assert finish(qtbot, window)["y"] == pytest.approx([np.pi / 2] * 4)
    assert (float(window.sliders.controls["degrees"].field.text()), len(compiles)) == (90, 1)


def test_a_paced_run_is_never_ahead_of_the_clock_and_can_pause(qtbot, open_window, path):
    clock = QtCore.QElapsedTimer()
    clock.start()
    window = open_window(bl.load(path), speed=1, stop="inf")
    qtbot.waitUntil(lambda: window.session.run.simulation.time > 0.2)
    window.buttons["Pause"].trigger()
    window.session.wait()
    paused_at = window.session.run.simulation.time
    assert paused_at <= clock.elapsed() / 1000
    qtbot.wait(50)
    assert window.session.run.simulation.time == paused_at


def test_a_structural_value_reruns_and_a_bad_one_is_shown(qtbot, open_window, path):
    window = open_window(bl.load(path))
    type_into(qtbot, window, "rate", "1 s")
    assert len(set(finish(qtbot, window)["held"])) == 3
    x, y = drawn(window, curve=1)
    assert not (np.diff(x) * np.diff(y)).any(), "a sampled signal is drawn as stairs"
    type_into(qtbot, window, "slope", "steep")
    finish(qtbot, window)
    assert "steep" in window.banner.text()
    assert window.sliders.controls["slope"].field.text() == "1"


def test_clicking_a_block_shows_its_whole_past(qtbot, open_window, path):
    window = open_window(bl.load(path), speed=1e-9)
    step(window, 3)
    window.session.set("slope", 4)
    step(window, 3)
    centre = window.sketch.mapFromScene(QtCore.QRectF(*window.sketch.boxes["hidden"]).center())
    qtbot.mouseClick(window.sketch.viewport(), QtCore.Qt.MouseButton.LeftButton, pos=centre)
    qtbot.waitUntil(lambda: len(window.traces.views) == 2 and len(window.session.run.history) == 6)
    assert window.session.run.result()["hidden"].tolist() == [1, 1, 1, 4, 4, 4]


def test_zoom_is_linked_and_cursors_read_differences(qtbot, open_window):
    window = open_window(bl.load("cruise_control"))
    result = finish(qtbot, window)
    first, second = window.traces.timed
    first.box.setXRange(1, 2, padding=0)
    first.box.sigRangeChangedManually.emit([True, False])
    window.buttons["Cursors"].trigger()
    window.cursors.move_to(0, 1.5)
    window.cursors.move_to(1, 2)
    window.refresh()
    assert second.box.viewRange()[0] == [1, 2]
    row = [window.cursors.item(2, column).text() for column in range(4)]
    assert row[0] == "car"
    assert float(row[3]) == pytest.approx(result["car"][2000] - result["car"][1500], rel=1e-4)


@pytest.fixture
def abandoned(qapp):
    """Finds Qt's objects that are left to the garbage collector, which runs on any thread."""

    def find():
        qapp.sendPostedEvents(None, QtCore.QEvent.Type.DeferredDelete)
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
        gc.set_debug(0)
        found = [o for o in gc.garbage if isinstance(o, QtCore.QObject) and shiboken6.isValid(o)]
        gc.garbage.clear()
        return found

    gc.collect()
    gc.disable()
    yield find
    gc.enable()


def test_cursors_and_panels_leave_nothing_for_another_thread_to_free(
    qtbot, open_window, path, abandoned
):
    window = open_window(bl.load(path))
    for _ in range(3):
        window.buttons["Cursors"].trigger()
    for change in (window.session.restart, lambda: window.session.watch("hidden")):
        change()
        finish(qtbot, window)
    items = [item for view in window.traces.timed for item in view.plot.scene().items()]
    lines = [weakref.ref(item) for item in items if isinstance(item, pg.InfiniteLine)]
    del items
    window.buttons["Cursors"].trigger()
    assert [line() for line in lines] == [None] * 4
    assert abandoned() == []


def test_a_closed_window_is_freed_at_once(qapp, path, abandoned):
    before = set(qapp.allWidgets())
    QtCore.QTimer.singleShot(50, QtWidgets.QApplication.closeAllWindows)
    bl.live(bl.load(path))
    assert set(qapp.allWidgets()) <= before
    assert abandoned() == []


def test_saving_the_file_reruns_it_and_an_error_keeps_the_window(qtbot, open_window, path):
    window = open_window(bl.load(path))
    finish(qtbot, window)
    path.write_text(FILE.replace("inputs: hidden", "inputs: hiden"))
    qtbot.waitUntil(lambda: "ramp.yaml:8" in window.banner.text())
    assert drawn(window)[1][-1] == pytest.approx(2)
    path.write_text(FILE.replace("value: 1,", "value: 7,"))
    qtbot.waitUntil(lambda: window.sliders.controls["slope"].field.text() == "7")
    assert finish(qtbot, window)["y"][-1] == pytest.approx(14)
    assert not window.banner.isVisible()


def test_values_data_and_picture_are_saved(qtbot, open_window, path, tmp_path):
    window = open_window(bl.load(path))
    type_into(qtbot, window, "slope", "2.5")
    finish(qtbot, window)
    window.buttons["Write parameters"].trigger()
    assert path.read_text() == FILE.replace("value: 1,", "value: 2.5,")
    window.save_data(tmp_path / "run.csv")
    window.save_picture(tmp_path / "run.png")
    assert pd.read_csv(tmp_path / "run.csv")["y"].iloc[-1] == pytest.approx(5)
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


def test_a_failed_run_keeps_its_traces(qtbot, open_window):
    d = diagram(0.01, 2, **{"<b>x": (b.Integrator(1), "f"), "f": (b.Expression("x**2"), "<b>x")})
    window = open_window(d)
    finish(qtbot, window)
    window.grab()
    assert "without bound" in window.banner.text()
    assert len(drawn(window)[0]) > 100
    assert "&lt;b&gt;x" in window.traces.views[0].legend.text()


def test_live_returns_the_run_once_the_window_is_closed(qapp):
    def close_when_finished():
        for window in qapp.topLevelWidgets():
            if isinstance(window, Window) and window.session.finished:
                window.close()

    timer = QtCore.QTimer(interval=10, timeout=close_when_finished)
    timer.start()
    assert bl.live(diagram(t=b.Clock()), speed=100)["t"][-1] == 1
    timer.stop()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
@pytest.mark.parametrize("display", [{}, {"QT_QPA_PLATFORM": "missing"}])
def test_without_a_display_live_names_plot(display):
    names = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    environment = {key: value for key, value in os.environ.items() if key not in names} | display
    arguments = [sys.executable, "-m", "blockloop", "run", "van_der_pol", "--live"]
    process = subprocess.run(arguments, env=environment, capture_output=True, text=True)
    assert process.returncode == 1
    assert "--plot" in process.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_closes_the_window_cleanly(tmp_path):
    plugin = (
        "from blockloop.scope.window.main import Window\n"
        "Window.showEvent = lambda self, event: print(flush=True)"
    )
    process = interrupted("run van_der_pol --stop inf --live", plugin, tmp_path)
    assert b"Traceback" not in process.stderr
    assert process.returncode == 130
