import datetime

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.signal
from helpers import close, diagram
from log_files import (
    dataset,
    matlab_object,
    structure,
    timeseries,
    write_mat,
    write_ulog,
    write_xlsx,
)

import blockloop as bl
from blockloop import blocks as b
from blockloop.learning import load_arx, read_samples

T = np.array([[0.0], [1], [2]])
Y = np.array([[1.5, 10], [2, 20], [-1, 30]])
BOOT = 600_000_000


def play(path, column, step=1, **options):
    return bl.simulate(diagram(step, 2 * step, y=b.FromFile(path, column, **options)))["y"]


@pytest.mark.parametrize(
    "times",
    [
        [0, 1, 2],
        [datetime.datetime(2027, 1, 2) + datetime.timedelta(seconds=s) for s in (-1, 0, 1)],
        [datetime.time(23, 59, 59), datetime.time(0), datetime.time(0, 0, 1)],
        [datetime.datetime(1899, 12, 31) + datetime.timedelta(seconds=s) for s in (-1, 0, 1)],
        [datetime.timedelta(hours=24, seconds=s) for s in (-1, 0, 1)],
    ],
)
def test_a_workbook_with_a_title_and_any_kind_of_time(tmp_path, times):
    rows = [["", t, y, "", 7] for t, y in zip(times, [1.234, "2,5", -1], strict=True)]
    sheet = [["Pump test"], [], ["", "Time", "Flow (l/s)"], *rows, ["", "Total", 2.7]]
    path = write_xlsx(tmp_path / "log.xlsx", Notes=[["Read me"]], Run=sheet)
    close(play(path, "flow"), [1.234, 2.5, -1])


def test_a_column_that_two_sheets_have_is_named_with_its_sheet(tmp_path):
    day = datetime.datetime(2027, 1, 2)
    cold = [["Date", "Time", "u"], *([day, datetime.time(9, 0, k), k] for k in range(3))]
    hot = [["t", "u", "v"], [0, 5, 0], [2, 7, 4]]
    path = write_xlsx(tmp_path / "log.xlsx", Cold=cold, Hot=hot)
    close([play(path, name) for name in ("Cold.u", "Hot.u", "v")], [T[:, 0], [5, 6, 7], [0, 2, 4]])
    with pytest.raises(bl.DiagramError, match=r"could be Cold\.u, Hot\.u"):
        play(path, "u")


def logged(**more):
    return structure(time=T, signals=structure(values=Y, label=np.array(["v"])), **more)


SCOPE = structure(time=T, signals=np.hstack([structure(values=2 * Y), structure(values=Y)]))
SIGNAL = matlab_object(
    "Simulink.SimulationData.Signal", Name=np.array(["v"]), Values=timeseries(Y, Time_=T[:, 0])
)
EVEN = timeseries(Y.T[:, None, :], units="milliseconds", Start_=0, Increment_=1000, Length=3)


@pytest.mark.parametrize("version", ["v7", "v7.3"])
@pytest.mark.parametrize(
    ("variables", "column"),
    [
        ({"time": T, "v": Y, "gains": np.ones((7, 3000))}, "v"),
        ({"log": logged(), "time": 5 * T}, "log.signals.values"),
        ({"log": logged()}, "log"),
        ({"scope": SCOPE}, "scope.signals[1].values"),
        ({"tout": T, "log": structure(time=T[:0], signals=structure(values=Y))}, "log"),
        ({"ans": np.hstack([T, Y]).T}, ["ans[1]", "ans[2]"]),
        ({"ans": np.hstack([T, Y]).T}, [1, 2]),
        ({"v": timeseries(Y, Time_=T[:, 0])}, "v.Data"),
        ({"v": EVEN}, ["v[0]", "v[1]"]),
        ({"logsout": dataset(timeseries(T[:2], "u", Time_=[0, 9]), SIGNAL)}, "logsout.v"),
        ({"out": matlab_object("Simulink.SimulationOutput", Data=structure(tout=T, v=Y))}, "out.v"),
    ],
)
def test_what_matlab_and_simulink_save(tmp_path, variables, column, version):
    write_mat(tmp_path / "log.mat", variables, version=version)
    close(play(tmp_path / "log.mat", column), Y)


def test_a_matrix_of_another_name_asks_which_row_is_the_time(tmp_path):
    write_mat(tmp_path / "log.mat", {"rig": np.hstack([T, Y[:, :1]]).T})
    with pytest.raises(bl.DiagramError, match=r"which column holds it: rig\[0\]"):
        play(tmp_path / "log.mat", "rig[1]")
    close(play(tmp_path / "log.mat", "rig[1]", time="rig[0]"), Y[:, 0])


def test_a_timetable_and_a_file_of_version_4(tmp_path):
    table = pd.DataFrame({"v": Y[:, 0]}, pd.to_timedelta([0, 1, 2], "s").rename("Time"))
    write_mat(tmp_path / "table.mat", {"run": table})
    scipy.io.savemat(tmp_path / "old.mat", {"ans": np.hstack([T, Y]).T}, format="4")
    close(
        [play(tmp_path / "table.mat", "run.v"), play(tmp_path / "old.mat", "ans[1]")], [Y[:, 0]] * 2
    )


def test_a_mat_file_cannot_read_another_file(tmp_path):
    (tmp_path / "other").write_bytes(bytes(24))
    write_mat(tmp_path / "log.mat", {"time": T})
    with h5py.File(tmp_path / "log.mat", "a") as file:
        data = file.create_dataset("v", (1, 3), float, external=tmp_path / "other")
        data.attrs["MATLAB_class"] = np.bytes_("double")
    with pytest.raises(bl.DiagramError, match="refers to other files"):
        play(tmp_path / "log.mat", "v")


@pytest.fixture
def flight(tmp_path):
    fast, slow = np.arange(0, 40_000, 4000), np.arange(2000, 40_000, 8000)
    gyro = BOOT + fast, np.c_[fast, -fast] / 1000
    motors = BOOT + slow, slow[:, None] / 1000
    return write_ulog(tmp_path / "flight.ulg", BOOT - 50_000, gyro=gyro, motors=motors)


def test_the_topics_of_a_px4_log_share_one_clock(flight):
    close(play(flight, "gyro.xyz", 0.01), [[0, 0], [10, -10], [20, -20]])
    close(play(flight, ["motors.xyz", "gyro.xyz[1]"], 0.01), [[2, 0], [10, -10], [20, -20]])
    close(play(flight, "motors.xyz[0]", 0.01, start=600.01), [10, 20, 30])


def test_an_input_from_another_topic_is_averaged_over_each_step(flight):
    u, y, period = read_samples(flight, "motors.xyz", "gyro.xyz[0]")
    assert period == 0.004
    close(y[:4, 0], [4, 8, 12, 16])
    close(u[:4, 0], [2, 6, 10, 14], 1e-8)


def test_a_flight_with_dropouts_is_identified_with_the_option_that_is_asked_for(tmp_path, command):
    ticks, u = np.arange(400), np.random.default_rng(0).normal(size=(400, 1))
    stamps, y = BOOT + 4000 * ticks, scipy.signal.lfilter([0, 0.5], [1, -0.8], u, axis=0)
    gyro, motors = ticks != 390, (ticks < 392) | (ticks > 394)
    topics = {"gyro": (stamps[gyro], y[gyro]), "motors": (stamps[motors], u[motors])}
    write_ulog(tmp_path / "flight.ulg", BOOT, **topics)
    line = "identify arx flight.ulg --input motors.xyz --output gyro.xyz --na 1 --nb 1"
    message = " ".join(command(line, fails=True).split())
    assert "max_gap=0.016" in message
    assert "--max-gap" in message
    command(f"{line} --max-gap 0.016")
    close(np.hstack(load_arx("flight_arx.npz").coefficients()), [0.8, 0.5, 0], 1e-6)


def test_an_unused_array_may_hold_objects(tmp_path):
    np.savez(tmp_path / "log.npz", time=T[:, 0], v=Y, notes=np.array([{}, None, 1]))
    close(play(tmp_path / "log.npz", "v"), Y)


@pytest.mark.parametrize("name", ["v7.mat", "v7.3.mat", "log.npz", "log.parquet", "log.xlsx"])
def test_a_damaged_file_is_named(tmp_path, name):
    path, t = tmp_path / name, np.arange(50.0)
    if path.suffix == ".mat":
        write_mat(path, {"time": t, "v": t}, version=path.stem)
    elif path.suffix == ".xlsx":
        write_xlsx(path, Run=[["time", "v"], *zip(t, t, strict=True)])
    else:
        bl.simulate(diagram(1, 49, v=b.Clock())).save(path)
    whole = path.read_bytes()
    close(play(path, "v"), [0, 1, 2])
    for size in (0, 100, 140, len(whole) - 30):
        path.write_bytes(whole[:size])
        with pytest.raises(bl.DiagramError, match=f"{name}': it is damaged"):
            play(path, "v")


def test_a_px4_log_that_lost_power_is_read_as_far_as_it_goes_but_no_corrupt_one(flight):
    whole = flight.read_bytes()
    flight.write_bytes(whole[:-5])
    close(play(flight, "gyro.xyz[0]", 0.01), [0, 10, 20])
    flight.write_bytes(whole[:200] + bytes(40) + whole[200:])
    with pytest.raises(bl.DiagramError, match="damaged"):
        play(flight, "gyro.xyz[0]", 0.01)


@pytest.mark.parametrize("suffix", [".csv", ".npz", ".mat", ".parquet"])
def test_a_saved_matrix_with_an_early_last_row_is_read_back(tmp_path, suffix):
    path, d = tmp_path / f"run{suffix}", diagram(1, 13, m=b.Expression("[[t, 1], [2, 3]]"))
    bl.simulate(d, record_every=3).save(path)
    close(play(path, "m"), [[t, 1, 2, 3] for t in range(3)])
    _, y, period = read_samples(path, [], "m[0,0]")
    close([*y[:, 0], period], [0, 3, 6, 9, 12, 3])


def test_an_unused_column_may_hold_bytes(tmp_path):
    pd.DataFrame({"raw": [b"\xff"] * 3, "y": ["1", "2", "4"]}).to_parquet(tmp_path / "log.parquet")
    close(read_samples(tmp_path / "log.parquet", [], "y").y[:, 0], [1, 2, 4])
