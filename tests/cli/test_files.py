"""No command destroys a file that it reads, or one that is the user's own."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
from matplotlib.figure import Figure

import blockloop as bl
from blockloop.blocks.trained import MODEL, save_model
from blockloop.engine.host.files import claim, one_command, protect
from blockloop.scope.plots import OWN_PLOT

FORMATS = ["csv", "npz", "mat", "parquet"]
PLAYER = "{step: 1, stop: 1, parameters: {log: log.csv}, blocks: {u: {type: FromFile, %s}}}"
LOGARITHM = """{step: 1, stop: 3, parameters: {k: 1}, blocks: {
    k: {type: Constant, value: $k}, y: {type: Expression, expr: log(k), inputs: [k]}}}"""


def contents():
    files = [path for path in Path().rglob("*") if path.is_file() and path.suffix != ".pyc"]
    return {path: path.read_bytes() for path in files}


@pytest.fixture
def refused(command):
    """Runs a command that must fail and leave every file as it was. Returns its message."""

    def run(line):
        before = contents()
        message = command(line, fails=True)
        assert contents() == before
        return message

    return run


@pytest.mark.parametrize(
    "line",
    [
        "run d.yaml --out log.csv",
        "run d.yaml --out folder/../log.csv",
        "run d.yaml --out soft.csv",
        "run d.yaml --out hard.csv",
        "run folder/outer.yaml --out log.csv",
        "run by_parameter.yaml --out log.csv",
        "run d.yaml --set u.path=other.csv --out other.csv",
        "sweep d.yaml --runs 2 --out log.csv",
        "sweep d.yaml --vary u.path=log.csv,other.csv --out other.csv",
        "draw d.yaml --out diagram.svg",
        "run d.yaml --plugin mine.py --out plugin.csv",
    ],
)
def test_a_file_that_is_read_is_not_replaced(refused, line):
    Path("folder").mkdir()
    for name in ("log.csv", "other.csv"):
        Path(name).write_text("time,u\n0,1\n1,2\n")
    Path("mine.py").touch()
    Path("d.yaml").write_text(PLAYER % "path: log.csv, column: u")
    Path("by_parameter.yaml").write_text(PLAYER % "path: $log, column: u")
    Path("folder/outer.yaml").write_text("blocks: {inner: {type: Subsystem, file: ../d.yaml}}")
    Path("hard.csv").hardlink_to("log.csv")
    for link, target in [("soft.csv", "log.csv"), ("diagram.svg", "d.yaml")]:
        Path(link).symlink_to(target)
    Path("plugin.csv").symlink_to("mine.py")
    assert "this command reads it" in refused(line)


@pytest.mark.parametrize("suffix", FORMATS)
def test_an_older_result_is_replaced(command, suffix):
    Path("d.yaml").write_text(LOGARITHM)
    out = Path(f"r.{suffix}")
    out.touch()
    for line in ("run d.yaml --set k=1e-300", "sweep d.yaml --vary k=-1,1e21", "run d.yaml"):
        before = out.read_bytes()
        command(f"{line} --out {out}")
        assert out.read_bytes() != before


def test_a_file_that_is_no_result_is_not_replaced(refused):
    table = pd.DataFrame({"time": [0.0, 0.5], "speed": [1.5, 2.0]})
    table.to_csv("pandas.csv", index=False)
    table.to_parquet("pandas.parquet")
    Path("logger.csv").write_text("Zeit;Drehzahl\n0;1\n")
    Path("excel.csv").write_bytes(b"time,speed\r\n0,1\r\n")
    Path("damaged.mat").write_text("x")
    np.savez("arrays.npz", speed=[1, 2])
    scipy.io.savemat("arrays.mat", {"speed": [1, 2]})
    save_model("actor.npz", "actor", {}, {})
    for path in contents():
        assert "no result as blockloop wrote it" in refused(f"run thermostat --out {path}")


@pytest.mark.parametrize("suffix", ["png", "svg", "pdf"])
def test_only_a_plot_is_replaced_by_a_plot(command, refused, suffix):
    path = Path(f"p.{suffix}")
    path.write_text("a photograph")
    assert "Choose another name" in refused(f"run thermostat --plot {path}")
    Figure().savefig(path)
    with pytest.raises(bl.DiagramError, match="will not replace"):
        claim(path, OWN_PLOT)
    command(f"run thermostat --stop 9 --plot {path}")
    assert claim(path, OWN_PLOT) == path


def test_only_a_drawing_is_replaced_by_a_drawing(command, refused):
    for name in ("d.svg", "d.png") * 2:
        command(f"draw van_der_pol --out {name}")
    Path("d.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg"/>')
    assert "no drawing" in refused("draw van_der_pol --out d.svg")


@pytest.mark.parametrize("line", ["run d.yaml --set k=-1", "sweep d.yaml --vary k=-1,-2"])
def test_a_failure_at_the_start_keeps_the_older_result(command, refused, line):
    Path("d.yaml").write_text(LOGARITHM)
    command("run d.yaml --out r.csv --plot r.svg")
    assert "will not replace" not in refused(f"{line} --out r.csv --plot r.svg")
    command(f"{line} --out new.csv --plot new.svg", fails=True)
    assert "time," in Path("new.csv").read_text()


def test_ctrl_c_before_the_first_step_keeps_the_older_result(command, refused, monkeypatch):
    def interrupt(simulation, progress):
        raise bl.Interrupted(simulation.result())

    command("run thermostat --out r.csv")
    monkeypatch.setattr(bl.Simulation, "run", interrupt)
    refused("run thermostat --out r.csv")


def test_two_outputs_do_not_share_a_file(refused):
    Path("p.png").symlink_to("r.csv")
    assert "are one file" in refused("run thermostat --out r.csv --plot p.png")


def test_a_claim_may_come_before_the_reading(tmp_path):
    save_model(path := tmp_path / "m.npz", "actor", {}, {})
    with one_command(), pytest.raises(bl.DiagramError, match="reads it"):
        protect(claim(path, MODEL))
    with one_command():
        protect(path)
        protect(claim(path, MODEL, even_if_read=True))


@pytest.mark.parametrize("name", ["motor.c", "motor.h"])
def test_export_replaces_only_its_own_unedited_files(command, refused, name):
    line, path = "export dc_motor --subsystem motor --out .", Path(name)
    path.write_text("int by_hand;\n")
    assert f"will not replace '{name}'" in refused(line)
    with pytest.raises(bl.DiagramError, match="will not replace"):
        bl.export_c(bl.load("dc_motor"), ".", subsystem="motor")
    path.unlink()
    command(line)
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))  # As Git may check it out.
    command(f"{line} --dtype float32")
    path.write_text(path.read_text().replace("float", "volatile float"))
    assert "unedited" in refused(line)


def test_export_replaces_the_files_of_version_0_2(command):
    mark = "/* Written by blockloop."
    Path("m.h").write_text(f"/* A motor. */\n{mark} Call m_step every 1 ms. */\n")
    Path("m.c").write_text(f"{mark} To change it, change the diagram and export again. */\n")
    command("export dc_motor --name m --out .")
    assert "m_init" in Path("m.c").read_text()
