import numpy as np
import pandas as pd
import pytest
from helpers import close, diagram, run

import blockloop as bl
from blockloop import blocks as b
from blockloop.learning import read_samples

ROWS = np.arange(20)


@pytest.fixture
def log(tmp_path):
    """Writes a log whose column `y` counts the rows."""

    def write(name, times, y=None):
        y = np.arange(len(times)) if y is None else y
        pd.DataFrame({name: times, "y": y}).to_csv(tmp_path / "log.csv", index=False)
        return tmp_path / "log.csv"

    return write


def play(path, step, steps=19, **options):
    return bl.simulate(diagram(step, steps * step, y=b.FromFile(path, "y", **options)))["y"]


def dates(start, step, zone=None):
    """As a clock in Berlin shows them."""
    times = pd.date_range(start, periods=20, freq=step, tz="Europe/Berlin")
    return times if zone else times.tz_localize(None)


@pytest.mark.parametrize(
    ("name", "times", "step"),
    [
        *((name, 4 * ROWS, 0.004) for name in ("time_msec", "Time ms", "timeMs", "time_boot_ms")),
        *((name, 4 * ROWS, 0.004) for name in ("millis", "t/ms", "T [ms]", "Time in milliseconds")),
        *((name, 4 * ROWS, 4e-6) for name in ("TimeUS", "t (µs)", "elapsed_micros")),
        *((name, 4 * ROWS, 0.004) for name in ("TIMEMS", "timemsec", "elapsedms", "t (msec.)")),
        ("Elapsed hours", ROWS / 4, 900),
        ("timestamp_us", 600_000_000 + 4000 * ROWS, 0.004),
        ("time (ns)", 1_798_761_600_123_456_789 + 1_000_000 * ROWS, 0.001),
        ("time (ns)", 1_798_761_600_123_456_789 + 125 * ROWS, 125e-9),
        ("timestamp", [f"1798761600.{k:03}" for k in ROWS + 7], 0.001),
        ("timestamp", 1_798_761_600 + 600 * ROWS, 600),
        ("when", dates("2027-03-28 01:00", "10min", zone=True), 600),
    ],
)
def test_the_unit_is_read_from_the_name_and_the_steps_are_exact(log, name, times, step):
    close(play(log(name, times), step), ROWS, 1e-11)
    assert read_samples(log(name, times), [], "y").sample_time == step


@pytest.mark.parametrize(
    ("name", "times", "unit", "step"),
    [
        ("timestamp", 600_000_000 + 4000 * ROWS, "us", 0.004),
        ("timestamp", 1_800_000_000 + 4000 * ROWS, "µs", 0.004),
        ("timestamp", 20 * ROWS, "ms", 0.02),
        ("Timestamp", 46389.5 + ROWS / 1440, "d", 60),
        ("time", 1_798_761_600_000 + 5 * ROWS, "ms", 0.005),
        ("time (ticks)", ROWS, "10 ms", 0.01),
    ],
)
def test_a_unit_in_doubt_is_asked_for(log, name, times, unit, step):
    path = log(name, times)
    for chosen in (None, name):
        with pytest.raises(bl.DiagramError, match="Give time_unit"):
            play(path, step, time=chosen)
    close(play(path, step, time_unit=unit), ROWS, 1e-9)
    assert read_samples(path, [], "y", time_unit=unit).sample_time == step


@pytest.mark.parametrize("name", ["T", "T (°C)", "T_min", "t [K]", "sample"])
def test_a_rising_first_column_is_not_taken_for_the_time(log, name):
    path = log(name, 20 + ROWS / 2)
    with pytest.raises(bl.DiagramError, match="Give time_step"):
        play(path, 0.1)
    close(play(path, 0.1, time_step="100 ms"), ROWS)
    assert read_samples(path, name, "y", time_step=0.1).sample_time == 0.1


def test_samples_ask_whether_a_first_column_called_T_is_the_time(log):
    with pytest.raises(bl.DiagramError, match="Give time_step"):
        read_samples(log("T", ROWS / 2), [], "y")
    assert read_samples(log("T", ROWS / 2), [], 1, time=0).sample_time == 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_unit": "us"}, "is in ms, but time_unit is 'us'"),
        ({"time_unit": "weeks"}, "time_unit = 'weeks'"),
        ({"time_step": 1, "time": 0}, "Leave out time and time_unit"),
        ({"time": 2}, "position from 0 to 1"),
    ],
)
def test_an_option_that_contradicts_the_log_is_refused(log, options, message):
    with pytest.raises(bl.DiagramError, match=message):
        play(log("time (ms)", ROWS), 0.001, **options)


@pytest.mark.parametrize("start", [0, 600])
def test_a_time_that_comes_twice_is_a_jump_that_no_stage_sees_early(log, start):
    path = log("time", start + np.array([0, 0.3, 0.3, 0.5, 0.5, 0.5, 0.6]), [0, 3, 5, 5, 9, 1, 0])
    played = b.FromFile(path, "y", start=start)
    result = run(diagram(0.1, 0.6, y=played, area=(b.Integrator(), "y")))
    close(result["y"], [0, 1, 2, 5, 5, 1, 0], 1e-10)
    close(result["area"], [0, 0.05, 0.2, 0.45, 0.95, 1.45, 1.5], 1e-10)
    close(play(path, 0.1, 6, start=start, interpolation="hold"), [0, 0, 0, 5, 5, 1, 0])


def test_a_vector_with_one_jump(log):
    played = b.FromFile(log("time", [0, 1, 1, 2]), ["y", "time"])
    close(run(diagram(0.5, 1.5, y=played))["y"], [[0, 0], [0.5, 0.5], [2, 1], [2.5, 1.5]])


def test_a_sample_at_a_jump_is_the_value_after_it(log):
    _, y, period = read_samples(log("time", [0, 1, 2, 2, 3]), [], "y")
    close([*y[:, 0], period], [0, 1, 3, 4, 1])


def test_stamps_that_are_coarser_than_the_rows_are_no_jumps(log):
    with pytest.raises(bl.DiagramError, match="Give time_step"):
        play(log("time", ROWS // 4), 0.25, 4)
    close(play(log("time", ROWS // 4), 0.25, time_step=0.25), ROWS)


@pytest.mark.parametrize(
    ("times", "step", "message"),
    [
        (ROWS + 999 * (ROWS > 9), 1, "line 12: time has a gap of 1000 s after t = 9 s"),
        (ROWS + 999 * (ROWS > 0), 1, "line 3: time has a gap"),
        (ROWS + 999 * (ROWS > 9) + 500 * (ROWS > 10), 1, "gap of 1000 s"),
        (ROWS + np.sin(ROWS**2) / 3 + 30 * (ROWS > 9), 1, "line 12: time has a gap"),
        (dates("2027-03-28 01:50", "1min"), 60, "clocks went forward"),
        (dates("2027-03-28 00:00", "30min"), 1800, "clocks went forward"),
        (dates("2027-10-31 01:00", "10min"), 600, "clocks went back"),
        (dates("2027-10-30 20:00", "1h"), 3600, "clocks went back"),
    ],
)
def test_a_hole_or_a_change_of_the_clocks_is_named(log, times, step, message):
    with pytest.raises(bl.DiagramError, match=message):
        play(log("time", times), step)


def test_samples_bridge_a_dropout_with_the_option_that_the_message_gives(log):
    kept = np.delete(ROWS, [7, 8])
    path = log("time (ms)", 4 * kept, kept)
    with pytest.raises(bl.DiagramError, match=r"line 9: time has a gap.*max_gap=0\.012,"):
        read_samples(path, "y", "y")
    u, y, period = read_samples(path, "y", "y", max_gap=0.012)
    close([*y[:, 0], period], [*ROWS, 0.004])
    close(u[5:10, 0], [5, 6, 6, 6, 9])
    close(read_samples(path, [], "y", max_gap="inf", sample_time="10 ms").y[:, 0], 2.5 * ROWS[:8])
    with pytest.raises(bl.DiagramError, match=r"max_gap=0\.012"):
        read_samples(path, [], "y", max_gap="10 ms")
    with pytest.raises(bl.DiagramError, match="too few"):
        read_samples(path, [], "y", max_gap=1, sample_time="1 ns")


def test_a_hole_may_be_left_out_or_bridged_on_purpose(log):
    path = log("time", ROWS + 999 * (ROWS > 9))
    close(play(path, 1, 9), ROWS[:10])
    close(play(path, 1, 9, start=1009), ROWS[10:])
    close(play(path, 509, 1, max_gap="inf"), [0, 9.5])
    with pytest.raises(bl.DiagramError, match="max_gap=1000"):
        play(path, 1, max_gap="10 min")


@pytest.mark.parametrize(
    "times",
    [
        [0, 0.001, 10, 10.001, 20, 20.001],
        np.r_[np.linspace(0, 0.01, 200), 0.01 + 5.0 ** np.arange(-6, 3)],
        np.r_[np.linspace(0, 0.01, 200), np.arange(1, 21)],
        np.ravel(np.arange(21)[:, None] + 1e-13 * np.arange(8)),
    ],
)
def test_the_uneven_steps_of_a_solver_or_a_typed_profile_are_no_holes(log, times):
    close(play(log("time", times, times), 1), ROWS, 1e-9)


@pytest.mark.parametrize(("head", "time"), [("ms,V\ntime,u", None), ("tms,u", "tms")])
def test_a_unit_counts_above_the_name_and_joined_to_it(head, time, tmp_path):
    (path := tmp_path / "log.csv").write_text(f"{head}\n0,0\n500,1\n1000,2\n")
    assert run(diagram(0.5, 1, u=b.FromFile(path, "u", time=time)))["u"].tolist() == [0, 1, 2]


def test_clocks_that_go_back_between_sparse_rows_are_named(tmp_path):
    hours = (0, 2, 3, 5, 7, 9)
    rows = "".join(f"2026-10-25 {hour:02}:00:00,1\n" for hour in hours)
    (path := tmp_path / "log.csv").write_text(f"time,u\n{rows}")
    with pytest.raises(bl.DiagramError, match="clocks went back"):
        run(diagram(3600, 8 * 3600, u=b.FromFile(path, "u")))


@pytest.mark.parametrize("rows", [2, 3, 5])
def test_a_saved_matrix_signal_keeps_its_order_however_short_the_run(rows, tmp_path):
    matrix = np.arange(6.0).reshape(2, 3)
    bl.simulate(diagram(1, rows - 1, m=b.Constant(matrix))).save(path := tmp_path / "run.mat")
    assert run(diagram(1, 1, u=b.FromFile(path, "m")))["u"][0].tolist() == [0, 1, 2, 3, 4, 5]
