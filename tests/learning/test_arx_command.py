import re

import numpy as np
import pytest
import scipy.signal
from helpers import close
from typer.testing import CliRunner

import blockloop as bl
from blockloop.cli.main import app
from blockloop.learning import load_arx, read_samples

U = np.random.default_rng(0).normal(size=200)
Y = scipy.signal.lfilter([0, 0.5], [1, -0.8], U)
TIMES = 0.02 * np.arange(200)


@pytest.fixture
def identify(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*options, header="time,pump,level", times=TIMES, u=U, y=Y):
        np.savetxt("rig.csv", np.c_[times, u, y], delimiter=",", header=header, comments="")
        arguments = ["identify", "arx", "rig.csv", "--input", "pump", "--output", "level"]
        return CliRunner().invoke(app, [*arguments, *options], catch_exceptions=False).output

    return run


def test_it_fits_without_the_end_tests_on_it_and_writes_the_model_and_a_plot(identify, tmp_path):
    # An offset on the held-out end is missed by 0.2 of it in one step, and soon by all of it.
    text = identify(y=Y + (np.arange(200) >= 150))
    model = load_arx("rig_arx.npz")
    close(np.hstack(model.coefficients()), [0.8, 0.5, 0], 1e-10)
    assert model.sample_time == 0.02
    assert (tmp_path / "rig_arx.png").read_bytes().startswith(b"\x89PNG")
    errors = [float(error) for error in re.findall(r"(?:one-step|free-run) +(\S+)", text)]
    close(errors, [np.sqrt((1 + 49 * 0.04) / 50), 1], 1e-4)


def test_a_log_without_time_is_taken_as_even(identify):
    assert "no time column" in identify("--na", "1", "--nb", "1", header="n,pump,level")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"times": TIMES + (TIMES > 1.01)}, "line 53: time has a gap"),
        ({"times": TIMES + 0.001 * U}, "times are uneven"),
        ({"u": np.ones(200)}, "input is constant"),
        ({"y": np.where(TIMES == 1, np.nan, Y)}, "line 52: 'level' has a gap"),
        ({"times": TIMES[:6], "u": U[:6], "y": Y[:6]}, "too few samples"),
        ({"header": "time,pumps,level"}, "Did you mean 'pumps'"),
    ],
)
def test_a_bad_log_is_refused_by_its_cause(identify, changes, message, tmp_path):
    with pytest.raises(bl.DiagramError, match=message):
        identify(**changes)
    assert [path.name for path in tmp_path.iterdir()] == ["rig.csv"]


def test_a_longer_sample_time_thins_the_log(identify):
    held = np.repeat(U[:100], 2)
    y = scipy.signal.lfilter([0, 0.5], [1, -0.8], held)
    identify("--sample-time", "40 ms", "--na", "1", "--nb", "1", u=held, y=y)
    close(np.hstack(load_arx("rig_arx.npz").coefficients()), [0.8**2, 0.5 * 1.8, 0], 1e-10)


@pytest.mark.parametrize(
    "times", [TIMES + 0.002 * U, np.floor(TIMES * 25) / 25, np.floor(TIMES * 64) / 64]
)
def test_a_sample_time_passes_rough_stamps_but_no_gap_and_no_other_rate(identify, times):
    identify("--sample-time", "20 ms", times=times)
    close(np.hstack(load_arx("rig_arx.npz").coefficients()), [0.8, 0.5, 0], 1e-10)
    with pytest.raises(bl.DiagramError, match="time has a gap"):
        identify("--sample-time", "20 ms", times=times + 0.06 * (TIMES > 1.01))
    with pytest.raises(bl.DiagramError, match="does not divide 30 ms"):
        identify("--sample-time", "30 ms", times=times)


def test_it_finds_a_dead_time(identify):
    identify(y=scipy.signal.lfilter([0] * 6 + [0.5], [1, -0.8], U))
    model = load_arx("rig_arx.npz")
    assert (model.na, model.nb, model.delay) == (1, 1, 6)


def test_logs_are_thinned_to_the_slowest(identify):
    np.savetxt("fast.csv", np.c_[TIMES / 2, U, Y], header="time pump level", comments="")
    assert "275 samples, 20 ms apart" in identify("fast.csv")


def test_the_options_answer_what_the_log_leaves_open(identify):
    stamps = {"header": "timestamp,pump,level", "times": 6e8 + 4000 * np.arange(200)}
    with pytest.raises(bl.DiagramError, match="--time-unit"):
        identify(**stamps)
    assert "4 ms apart" in identify("--time-unit", "us", **stamps)
    assert "5 ms apart" in identify("--time-step", "5 ms", header="T,pump,level")
    assert "20 ms apart" in identify("--time", "0", header="T,pump,level")


@pytest.mark.parametrize("name", ["rig_arx.npz", "rig_arx.png"])
def test_a_default_name_replaces_only_what_blockloop_wrote(identify, tmp_path, name):
    identify("--na", "1", "--nb", "1")
    assert "Saved the model" in identify("--na", "1", "--nb", "1")
    (tmp_path / name).write_text("mine")
    with pytest.raises(bl.DiagramError, match=f"will not replace '{name}'"):
        identify()
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize("method", ["arx --output y", "koopman --state y"])
def test_the_model_cannot_replace_a_log(command, method):
    np.savez("rig.npz", time=TIMES, u=U, y=Y)
    line = f"identify {method} rig.npz --input u --out ./rig.npz"
    assert "this command reads it" in command(line, fails=True)
    close(read_samples("rig.npz", "u", "y").y[:, 0], Y)
