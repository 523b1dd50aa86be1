import types

import numpy as np
import pandas as pd
import pytest
from helpers import close, diagram

import blockloop as bl
from blockloop import blocks as b
from blockloop.engine.host.text import decode_text
from blockloop.learning import read_samples


def play(tmp_path, text, stop=2, column="speed", **options):
    (tmp_path / "log.csv").write_bytes(text.encode())
    return bl.simulate(diagram(0.5, stop, y=b.FromFile(tmp_path / "log.csv", column, **options)))[
        "y"
    ]


def rows(*times, head="time,speed"):
    return "\n".join([head, *(f"{t},{v}" for t, v in zip(times, (1.5, 2, -1), strict=True))])


@pytest.mark.parametrize(
    "text",
    [
        rows(0, 0.5, 2),
        rows("０", "０．５", "２", head="time,speed\n-,-"),
        "\ufeffTime;Speed\r\n0;1,5\r\n0,5;2\r\n2;-1\r\n",
        "time\tspeed\n0\t1.5\n0.5\t2\n2\t−1",
        "  t   speed\n  0   1.5\n  .5  2\n  2   -1e0\n",
        'time,speed\n"0","1,5"\n"0,5","2"\n"2","-1"\n',
        "Rig 4, run 7\nDate,2027-01-02\n\ntime,speed,note\n0,1.5,ok\n\n,,\n0.5,2,\n2,-1,end\n\n",
        "sep=;\ntime;speed;\n0;1.5;\n0.5;2;\n2;-1;\nTotal;2.5;\n",
        "# made by a script\n# time, speed\n0, 1.5\n# paused\n0.5, 2\n2, -1\n",
        rows(0, 500, 2000, head="Time [ms],Speed (m/s)"),
        rows(0, 500, 2000, head="time_ms,speed"),
        rows(0, 500, 2000, head="time,speed\nms,m/s"),
        rows(1798761600, 1798761600.5, 1798761602, head="timestamp,speed"),
        rows("2027-01-02T23:59:59Z", "2027-01-02T23:59:59.5Z", "2027-01-03T01:00:01+01:00"),
        rows("02.01.2027 10:00:00", "02.01.2027 10:00:00.5", "02.01.2027 10:00:02"),
        rows("01/31/2027 23:59:59.0", "01/31/2027 23:59:59.5", "02/01/2027 00:00:01.0"),
        rows("23:59:59", "23:59:59.5", "00:00:01"),
        rows(*(f"2027-01-02,10:00:0{s}" for s in (0, 0.5, 2)), head="Date,Time,speed"),
        rows(0, 0.5, 2, head="Model,DSO 7\nx-axis,speed\nsecond,Volt"),
        rows(0, 0.5, 2, head="time,speed\ns,km/h\n,Avg"),
        rows(0, 0.5, 2).replace("\n", "\r") + "\0" * 100,
        rows(0, 0.5, 2, head="Channel,Gain,Range\n1,2,5\n2,2,5\n\ntime,speed"),
        rows(0, 500, 2000, head="SD card ready, 100 Hz\nmillis,speed"),
        rows(0, 500, 2000, head="time_ms,speed\nms,m/s\n"),
        rows(0, 0.5, 2, head="Model,MSO\nGain,1\nOffset,0\nSpan,2\nPoints,3\n,\nTIME,speed"),
        "Pump test\nnote, time, speed\n0, 0, 1.5\n1, 0.5, 2\n2, 2, -1",
        "timestamp,TimeUS,speed\n1798761600,6e7,1.5\n1798761600.5,6.05e7,2\n1798761602,6.2e7,-1",
        "note,time,speed\n7,0,1.5\n#2,0.5,2\nend,2,-1\n",
        'time,speed,note\n0,1.500,"3,4"\n0.5,2.000,5" pipe\n2,-1.000,slow, then fast\n',
        'time,speed,note\n0,1.5,"a\n0.5,2,x\n2,-1,"b\n',
        'time,speed,note\n0,1.5,"two\nlines"\n0.5,2,x\n2,-1,b\n',
        "Time (s) speed spare\n0 1.5 0\n0.5 2 0\n2 -1 0",
        rows("0 sec", "0.5 sec", "2 sec"),
        rows("2027-01-02 11:59:59.0 PM", "2027-01-02 11:59:59.5 PM", "2027-01-03 12:00:01.0 AM"),
        "time,speed,spare\n0,1.5,1\n0.5,2,inf\n2,-1,NaN\n",
        "time,speed\n0,1.5\ntime,speed\n0.5,2\n2,-1\n",
    ],
)
def test_a_log_as_people_save_it_gives_the_clean_result(tmp_path, text):
    close(play(tmp_path, text), [1.5, 2, 1, 0, -1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,speed\n0,1\n\n1,\n2,3", "line 4: 'speed' has a gap"),
        ("time,speed\n0,1\n1,NaN\n2,3", "line 3: 'speed' has a gap"),
        ("time,speed\n0,1\n1,fast\n2,3", "line 3: 'speed' holds 'fast'"),
        (rows("#DIV/0!", 1, 2), "line 2: 'time' holds '#DIV/0!'"),
        (rows(0, 3, 2), "line 4: time runs backwards"),
        (rows(2, 2, 2), "line 3: time stands still"),
        (rows(0, 1, 2, head="time,sped"), "no column 'speed'. Did you mean 'sped'"),
        (rows(0, 1, 2, head="when,speed"), "no column is called 'time'"),
        (rows(0, 1, 1.5), r"run \(2 s\) is longer than the log"),
        (rows(10, 11, 12), "Set start=10"),
        (rows("01/02/2027", "01/03/2027", "01/04/2027"), "day or its month first"),
        ("time;speed\n0;1,234\n1;2,000\n2;3", "decimals or thousands"),
        ("time,speed,speed\n0,1,2\n2,3,4", "could be"),
        ("time,speed\n0,1\n0,5,2,5\n1,1\n2,3", "more cells than the header"),
        ("0,1\n1,2\n2,3", "no column 'speed'. Choose from: 0, 1"),
        ("time shaft angle speed\n0 0 1\n2 0 3", "more words than the 3 columns"),
        ("time  shaft angle  speed\n0 0 1\n2 0 3", "more words than the 3 columns"),
        (rows(0, 1, 2, head="Channel,Gain\n1,2\n2,2\n\ntime,speed"), "Choose from: Channel, Gain"),
        (rows(0, 1, 2).encode("utf-16-le").decode(), "Save it as CSV, in UTF-8"),
        ("time,speed\n0,1\nERR,ERR\n1,2\n2,3", "line 3: 'time' holds 'ERR'"),
        ("", "no rows of numbers"),
    ],
)
def test_an_unclear_log_gets_a_message_that_names_the_cause(tmp_path, text, message):
    with pytest.raises(bl.DiagramError, match=message):
        play(tmp_path, text)


LABVIEW = """LabVIEW Measurement,
Writer_Version,2
Date,2027/01/02
Time,09:51:40.72
***End_of_Header***,
{0}0.000000,0.1,1.5
0.500000,0.2,2
{0}2.000000,0.3,-1
""".format(""",
Channels,2,,
Samples,3,3,
Date,2027/01/02,2027/01/02,
Time,09:51:40.72,09:51:40.72,
X_Dimension,Time,Time,
X0,0.0E+0,0.0E+0,
Delta_X,0.5,0.5,
***End_of_Header***,,,
X_Value,Voltage,Speed,Comment
""")
RIGOL = """X,CH1,Start,Increment,
Sequence,Volt,0,5e-1
0,1.5e0,
1,2e0,
2,1e0,
3,0e0,
4,-1e0,
"""


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (LABVIEW, {}),
        (LABVIEW.replace(",", "\t").replace(".", ","), {}),
        ("x-axis,1,2\nsecond,Volt,Volt\n+0.0E+00,0,1.5\n+500E-03,0,2\n2,0,-1", {"column": "2"}),
        ("time,1,2\n0,0,1.5\n0.5,0,2\n2,0,-1", {"column": 2}),
        ("0,1.5\n0.5,2\n2,-1", {"column": 1}),
        ("NaN,1.5\n1,2\n2,1\n3,0\n4,-1", {"column": 1, "time_step": 0.5}),
        ("Rig 4\n1,5;0\n2;500\n-1;2000", {"column": 0, "time": 1, "time_unit": "ms"}),
        ("Date,2027-01-02\nwhen,speed\n0,1.5\n0.5,2\n2,-1", {"time": "when"}),
        ("1.5\n2\n1\n0\n-1", {"column": 0, "time_step": 0.5}),
        ("0,1.5\n0.1,2\n0.4,1\n\n0.9,0\n1.6,-1\n,\n", {"column": 1, "time_step": 0.5}),
        ("id,speed\n1,1.5\n2,2\nx,1\n4,0\nx,-1", {"time_step": 0.5}),
        (RIGOL, {"column": "CH1", "time_step": 0.5}),
    ],
)
def test_what_instruments_write(tmp_path, text, options):
    close(play(tmp_path, text, **options), [1.5, 2, 1, 0, -1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("speed\n1\n\n3\n4\n5\n6", "line 3 is empty"),
        ("speed\n\n2\n3\n4\n5\n6", "line 2 is empty"),
        ("speed,load\n1,1\n,\n3,3\n4,4\n5,5\n6,6", "line 3 is empty"),
        ("speed,load\nNaN,NaN\n2,2\n3,3\n4,4\n5,5\n6,6", "line 2: 'speed' has a gap"),
    ],
)
def test_without_a_time_column_an_empty_row_does_not_shift_the_later_ones(tmp_path, text, message):
    with pytest.raises(bl.DiagramError, match=message):
        play(tmp_path, text, time_step=0.5)
    with pytest.raises(bl.DiagramError, match=message):
        read_samples(tmp_path / "log.csv", [], "speed")


def test_a_total_under_a_column_of_labels_is_no_sample(tmp_path):
    (tmp_path / "log.csv").write_text("run,speed\na,1\nb,2\nTotal,3")
    close(read_samples(tmp_path / "log.csv", [], "speed").y[:, 0], [1, 2])


def test_a_first_row_with_a_remark_is_no_header(tmp_path):
    close(play(tmp_path, "0,4,start\n1,2\n2,0", column=1, time=0), [4, 3, 2, 1, 0])


def test_whole_numbers_with_no_header_could_be_a_count(tmp_path):
    with pytest.raises(bl.DiagramError, match="Give time_step"):
        play(tmp_path, "0,1\n1,2\n2,3", column=1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_a_lone_sign_is_enough_to_tell_the_encoding(tmp_path, encoding):
    for name, text in (("T (°C)", "t,T (°C)\n0,1\n2,3"), ("µs", "t,µs\n0,1\n2,3")):
        path = tmp_path / f"{len(name)}.csv"
        path.write_text(text, encoding)
        close(bl.simulate(diagram(1, 2, y=b.FromFile(path, name)))["y"], [1, 2, 3])


@pytest.mark.parametrize("text", ["°", "µ€", "\x1b[0m第\0", "Ã©", "# coding: cp1252\n°C"])
def test_valid_utf_8_is_always_read_as_that(text):
    assert decode_text(text.encode()) == (text, "utf_8")


def test_grouped_thousands_are_read_where_they_are_clear(tmp_path):
    for text in ('time,speed\n0,"1,234.5"\n2,"2,000"', "time;speed\n0;1.234,5\n2;2.000"):
        close(play(tmp_path, text)[[0, -1]], [1234.5, 2000])


def test_holding_starting_late_and_a_changed_file(tmp_path):
    close(play(tmp_path, rows(10, 10.5, 12), interpolation="hold", start=10), [1.5, 2, 2, 2, -1])
    close(play(tmp_path, rows(0, 1, 2), column=["speed", "time"])[2], [2, 1])


def test_a_parquet_file_with_timestamps_as_its_index(tmp_path):
    index = pd.date_range("2027-01-02", periods=3, freq="s")
    pd.DataFrame({"speed": [1, 2, 4]}, index).to_parquet(tmp_path / "log.parquet")
    close(
        bl.simulate(diagram(1, 2, y=b.FromFile(tmp_path / "log.parquet", "speed")))["y"], [1, 2, 4]
    )


@pytest.mark.parametrize("suffix", [".npz", ".mat", ".parquet", ".xlsx", ".ulg"])
def test_a_broken_file_is_refused(tmp_path, suffix):
    (tmp_path / f"log{suffix}").write_text("not data")
    with pytest.raises(bl.DiagramError, match="cannot read the log"):
        bl.simulate(diagram(y=b.FromFile(tmp_path / f"log{suffix}", "speed")))


def test_a_pickle_in_a_log_is_never_loaded(tmp_path):
    np.savez(tmp_path / "log.npz", time=np.array([print], dtype=object))
    with pytest.raises(bl.DiagramError, match="cannot read the log"):
        bl.simulate(diagram(y=b.FromFile(tmp_path / "log.npz", "speed")))


def test_a_spreadsheets_serial_dates_count_days(tmp_path):
    days = 46389.5 + np.arange(3) / 86_400
    text = "Date,speed\n" + "".join(f"{day:.10f},{k}\n" for k, day in enumerate(days))
    close(play(tmp_path, text), [0, 0.5, 1, 1.5, 2])
    apart = text.replace("Date", "Date,Time").replace("46389.", "46389,0.")
    close(play(tmp_path, apart), [0, 0.5, 1, 1.5, 2])


def test_only_a_log_of_plain_numbers_is_read_when_memory_is_short(tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: types.SimpleNamespace(available=50))
    close(play(tmp_path, "Run 7\ntime,speed\n0,0\n2,4\n"), [0, 1, 2, 3, 4])
    with pytest.raises(bl.DiagramError, match="too large for the free memory"):
        play(tmp_path, "time;speed\n0;0\n2;4,5\n")
