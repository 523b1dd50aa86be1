import numpy as np
import pytest
from helpers import diagram

import blockloop as bl
from blockloop import blocks as b
from blockloop.diagrams.catalog import EXAMPLES

CLEAN = """\
step: 1e-3
stop: 1 s
parameters:
  mass: 2
blocks:
  on: {type: Step, time: 500 ms}
  no: {type: Gain, gain: -1 / $mass, inputs: on}
  y: {type: Integrator, inputs: no}
"""


@pytest.fixture
def load(tmp_path):
    def write_and_load(text, name="model.yaml"):
        (tmp_path / name).write_bytes(text.encode())
        return bl.load(tmp_path / name)

    return write_and_load


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("Gain", "gain").replace("type", "Type"),
        CLEAN.replace("mass", "масса").replace(" no", " 増幅 1"),
        f"# A title\n---\nformat: 1\n\n{CLEAN}...\n",
    ],
)
def test_a_file_as_people_save_it(load, text):
    assert bl.simulate(load(text))["y"][-1] == pytest.approx(-0.25)


BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  y:", "  on:", r"model.yaml:8: 'on' is given twice, on line 6 and line 8"),
        ("  mass: 2", "  mass: 2\n  mass: 3", r"line 4 and line 5"),
        ("gain:", "gian:", r":7: block 'no'.*Did you mean 'gain'"),
        ("Integrator", "Integrater", r":8: block 'y'.*Did you mean 'Integrator'"),
        ("inputs: no", "inputs: noo", r":8: block 'y'.*Did you mean 'no'"),
        ("inputs: no", "inputs: [on, no[2]]", r":8: .*quote it"),
        ("gain: -1 / $mass", "ops: */", r":7: .*quote it"),
        ("$mass", "$mas", r":7: .*Did you mean 'mass'"),
        ("-1 / $mass", "$mass * mass", r":7: .*Write '\$mass'"),
        ("mass: 2", "mass: 0", r":7: .*divide by zero"),
        ("mass: 2", "mass: .nan", r":4: .*NaN"),
        ("mass: 2", "mass: $mass", r":4: .*depends on itself"),
        ("mass: 2", "mass: {value: 2, rnage: [1, 3]}", r":4: .*Did you mean 'range'"),
        ("-1 / $mass", "$mass ** 9 ** 9 ** 9", r":7: .*overflow"),
        ("-1 / $mass", "!!python/object/apply:os.getcwd []", r":7: the tag"),
        ("-1 / $mass", "[" * 5000 + "]" * 5000, r":7: values nest deeper"),
        ("step: 1e-3", BOMB, r"aliases add over"),
        ("step: 1e-3", "step: fast", r":1: step = 'fast'"),
        ("step: 1e-3", "solver: rk4", r"model.yaml:\d+: the diagram has no step"),
        ("stop:", "stpo:", r":2: .*Did you mean 'stop'"),
        ("stop: 1 s", "format: 2", r":2: .*Upgrade"),
        ("stop: 1 s", "stop: 1\nrecord: [z]", r":3: record: there is no block 'z'"),
        ("{type: Step, time: 500 ms}", "Step", r":6: block 'on' should be like"),
        ("  on:", "\ton:", r":6: .*tabs"),
        (
            "{type: Step, time: 500 ms}",
            "{type: Subsystem, file: model.yaml}",
            r":6: .*includes itself",
        ),
        ("{type: Step, time: 500 ms}", "{type: Subsystem, file: gone.yaml}", r":6: .*cannot read"),
        ("{type: Step, time: 500 ms}", "{type: Callback, function: os.getcwd}", r":6: .*callable"),
        (CLEAN, "", r"no diagram"),
    ],
    ids=lambda value: value[:20],
)
def test_an_error_gives_the_file_the_line_and_the_remedy(load, old, new, message):
    with pytest.raises(bl.DiagramError, match=message):
        bl.simulate(load(CLEAN.replace(old, new)))


def test_paths_are_relative_to_the_file_that_holds_them(tmp_path, load, monkeypatch):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/log.csv").write_text("time,u\n0,1\n1,1\n")
    (tmp_path / "parts/part.yaml").write_text(
        "parameters: {k: 1}\nblocks:\n  log: {type: FromFile, path: log.csv, column: u}\n"
        "  gain: {type: Gain, gain: $k, inputs: log}\n  y: {type: Output, inputs: gain}\n"
    )
    d = load(CLEAN + "  part: {type: Subsystem, file: parts/part.yaml, parameters: {k: 3 * $mass}}")
    monkeypatch.chdir(tmp_path / "parts")
    bl.save(d, "copy.yaml")
    assert "path: log.csv" in (tmp_path / "parts/copy.yaml").read_text()
    assert bl.simulate(d)["part"][0] == bl.simulate(bl.load("copy.yaml"))["part"][0] == 6


@pytest.mark.parametrize("name", EXAMPLES)
def test_saving_loses_nothing(name, tmp_path):
    d = bl.load(name)
    bl.save(d, tmp_path / "copy.yaml")
    assert (tmp_path / "copy.yaml").read_text().startswith("format: 1\n")
    assert bl.load(tmp_path / "copy.yaml") == d


def test_awkward_names_and_values_are_saved_as_they_are(tmp_path):
    names = ["true", "1e3", "null", "a: b", "#x", "<<", "*", "'"]
    d = diagram("1/600 s", np.inf, **{name: b.Constant(0.1 + 0.2) for name in names})
    k = d.parameter("k", np.array([1e-300, 2]))
    d.add("y", b.Sum("+" * 10), [*names, -(k[0] ** 2), np.array([1, 2])])
    d.add("z", b.Saturation(-np.inf, [k[1], 3]), [[1, k[0]]])
    d.description = "two\nlines, $5"
    bl.save(d, tmp_path / "copy.yaml")
    loaded = bl.load(tmp_path / "copy.yaml")
    assert loaded == d
    assert np.array_equal(bl.simulate(loaded, stop=0).rows, bl.simulate(d, stop=0).rows)


def test_a_users_type_is_known_by_its_latest_class_and_library_names_win(load):
    for value in (1.0, 2.0):
        for name in ("Mine", "Gain"):
            type(name, (bl.Block,), {"inputs": (), "output": lambda self, t, x, value=value: value})
    result = bl.simulate(load(CLEAN + "  mine: {type: Mine}"))
    assert (result["mine"][0], result["no"][-1]) == (2, -0.5)
