import json
import os
import re
import subprocess
import sys

import pandas as pd
import pytest
from helpers import interrupted


def test_run_summarises_and_saves(command):
    text = command(
        "run thermostat --set set_point=25 --set room.initial=[24,26] --stop 60 --out t.csv"
        " --solver rk4"
    )
    assert all(
        part in text for part in ("60 steps", "1 s (inherited)  heater", "real time", "room[1]")
    )
    assert pd.read_csv("t.csv").iloc[0].tolist() == [0, 24, 26, 3000, 0]
    assert "The solver" not in text


def test_run_says_what_auto_did(command, tmp_path):
    (tmp_path / "d.yaml").write_text(
        "step: 0.1\nstop: 2\nblocks:\n"
        "  drive: {type: Expression, expr: -sign(x), inputs: x}\n"
        "  x: {type: Integrator, initial: 1.55, inputs: drive}\n"
        "  lag: {type: TransferFunction, num: [1], den: [1e-6, 1], inputs: x}\n"
    )
    text = command("run d.yaml")
    assert re.search(r"The solver redid \d+ of 20 ticks, in \d+ steps", text)
    assert "\nStiff stretches: " in text
    assert "\nEvents: drive (" in text
    assert "\nSlid, stuck or came to rest: drive\n" in text
    assert "Chattered" not in text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run cruise", "Did you mean 'cruise_control'"),
        ("run gone.yaml", "no file"),
        ("run cruise_control --set kq=1", "no parameter 'kq'"),
        ("run cruise_control --set kp", "NAME=VALUE"),
        ("run cruise_control --set kp=nan", "finite"),
        ("run cruise_control --absolute-tolerance 0", "above 0"),
        ("run cruise_control --stop soon", "not a time"),
        ("run cruise_control --record cars", "Did you mean 'car'"),
        ("run cruise_control --stop 1e9 --record-every 1e8 --out gone/x.csv", "cannot write"),
        ("run cruise_control --out x.xlsx", "should end in"),
        ("run cruise_control --plugin gone.py", "no Python file"),
        ("blocks Integrater", "Did you mean 'Integrator'"),
    ],
)
def test_errors_are_messages(command, line, message):
    assert message in command(line, fails=True)


def test_a_failed_run_saves_its_rows(command):
    assert "at t =" in command("run cruise_control --set kp=1e9 --out x.csv", fails=True)
    assert len(pd.read_csv("x.csv")) > 1000


def test_a_plugin_brings_its_blocks(command, tmp_path):
    source = "import blockloop as bl\nclass Seven(bl.Block):\n  inputs = ()\n"
    (tmp_path / "mine.py").write_text(source + "  def output(self, t, x): return 7.25")
    (tmp_path / "d.yaml").write_text("{step: 1, stop: 1, blocks: {y: {type: Seven}}}")
    assert "--plugin" in command("run d.yaml", fails=True)
    assert "7.25" in command("run d.yaml --plugin mine.py")


def test_check_prints_the_graph(command):
    lines = command("check dc_motor --graph").splitlines()
    assert any(re.fullmatch(r"  %\d+ = hold \(every \d+ ticks\) %\d+", line) for line in lines)
    assert any(line.startswith("derivative of motor/") for line in lines)


def test_check_lists_rates_and_measures_the_error(command):
    assert "speed_pi       PID               20 ms" in command("check dc_motor")
    errors = [
        command(f"check van_der_pol --solver rk4 --step {step} --stop 5").splitlines()[-1]
        for step in (0.1, 0.05)
    ]
    assert float(errors[0].split()[1]) / float(errors[1].split()[1]) == pytest.approx(16, rel=0.2)


def test_check_gives_a_verdict(command, tmp_path):
    line = "check van_der_pol --step 0.25 --solver"
    assert "rk4 at a step of 250 ms is NOT accurate" in command(f"{line} rk4")
    assert "Lower the tolerance" in command(f"{line} auto --tolerance 0.1")
    assert "NaN" in command("check robertson --solver rk4 --stop 1", fails=True)
    (tmp_path / "noisy.yaml").write_text(
        "stop: 1\nblocks:\n  n: {type: Noise, sample_time: 0.1}\n  y: {type: Integrator, inputs: n}"
    )
    assert "is accurate" in command("check noisy.yaml --solver auto")
    assert "is accurate" in command("check noisy.yaml --solver euler --step 0.1")
    assert "has no step" in command("check noisy.yaml --solver euler", fails=True)


def test_browsing(command):
    assert "quadrotor_pd" in command("examples")
    assert "type: Quadrotor" in command("examples quadrotor_pd")
    assert "y = gain · u" in command("blocks")
    assert (
        "Gain"
        in json.loads(command("schema"))["properties"]["blocks"]["additionalProperties"][
            "properties"
        ]["type"]["enum"]
    )


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_saves_the_rows_so_far(tmp_path):
    plugin = (
        "import blockloop as bl\nrun = bl.Simulation.run\n"
        "bl.Simulation.run = lambda self, _: run(self, lambda t: t > 1000 and print(flush=True))"
    )
    line = "run van_der_pol --stop 1e7 --record-every 100 --out x.csv"
    process = interrupted(line, plugin, tmp_path)
    assert process.returncode == 130
    assert len(pd.read_csv(tmp_path / "x.csv")) > 10


def test_a_plain_run_imports_nothing_heavy():
    code = "import sys, blockloop as bl; bl.simulate(bl.load('quadrotor_pd')); print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, check=True, text=True
    )
    assert not {"numba", "scipy", "pandas", "matplotlib", "torch"} & set(modules.stdout.split())


def test_a_run_is_saved_though_nobody_reads_its_summary(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    line = [sys.executable, "-u", "-m", "blockloop", "run", "van_der_pol", "--out", "y.csv"]
    done = subprocess.run(line, stdout=writer, stderr=subprocess.PIPE, cwd=tmp_path)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")
    assert len(pd.read_csv(tmp_path / "y.csv")) > 100


def test_plot_and_draw(command, tmp_path):
    assert "Saved the plot to p.png" in command("run bouncing_ball --plot p.png")
    assert "should end in" in command("run bouncing_ball --plot p.bmp", fails=True)
    (tmp_path / "bad.yaml").write_text("blocks: {g: {type: Gain, gain: 2, inputs: {v: plnat}}}")
    command("draw bad.yaml --out d.svg")
    assert "plnat?" in (tmp_path / "d.svg").read_text()


def test_sweep_tune_and_linearize(command, tmp_path):
    (tmp_path / "car.yaml").write_text(command("examples cruise_control"), encoding="utf-8")
    line = "sweep car.yaml --vary kp=100:900:5 --vary pid.kd=0,1 --grid --keep last --out s.csv"
    assert "10 of 10 runs" in command(f"{line} --plot s.png --against kp")
    assert pd.read_csv("s.csv")["kp"].tolist() == [100, 100, 300, 300, 500, 500, 700, 700, 900, 900]
    assert "FIRST:LAST:COUNT" in command("sweep car.yaml --vary kp=1:2:x", fails=True)
    assert "bundled" in command("tune cruise_control --vary kp=0:1 --cost ise --write", fails=True)
    assert "kp         800" in command("tune car.yaml --vary kp=0:2000 --cost ise --write")
    assert "kp: {value: 2000.0, range" in (tmp_path / "car.yaml").read_text()
    text = command("linearize car.yaml --loop pid --plot bode.svg")
    assert all(part in text for part in ("Discrete at 20 ms", "Poles", "gain margin   33.98 dB"))
    text = command("linearize car.yaml --target pid=1000 --free ref.after --at 2 --ignore ise")
    assert "ref.after           20\n" in text
