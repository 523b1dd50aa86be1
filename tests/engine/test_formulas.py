"""Text, expressions and handles mean what their writer means, or are refused."""

import pickle
import re
from typing import Annotated

import numpy as np
import pytest
from c_code import exported
from helpers import close, diagram, run
from pydantic import AfterValidator, field_validator

import blockloop as bl
from blockloop import blocks as b


def value(d, signal="y", parameters=None):
    return run(d, parameters=parameters)[signal][-1]


def with_parameter(given, block):
    d = diagram(1, 1, y=block)
    d.parameter("p", given)
    return d


@pytest.mark.parametrize("text", ["50 Hz", "2 H", "2 m", "5 mS", "1 S", "9 rpm", "90 deg", "10 k"])
def test_a_formula_takes_no_other_quantity_for_a_time(text):
    with pytest.raises(bl.DiagramError, match=f"'{text}' is neither a number nor a time"):
        bl.simulate(with_parameter(text, b.Constant("2 * pi * $p")))


@pytest.mark.parametrize(("text", "seconds"), [("5 ms", 0.005), ("2 Min", 120), ("4 µs", 4e-6)])
def test_a_time_counts_in_seconds(text, seconds):
    close(value(with_parameter(text, b.Constant("2 * $p"))), 2 * seconds)
    close(value(with_parameter(text, b.Expression("2 * $p"))), 2 * seconds)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("x & 4", [4, 0, 0, 4]),
        ("6 & x", [6, 0, 2, 4]),
        ("x | 4", [-2, 4, 7, 5]),
        ("x > 3 | x < -1", [1, 0, 0, 1]),
        ("x < 0 | x > 1 & x < 4", [1, 0, 1, 0]),
        ("0 <= x < 4 & x ~= 3", [0, 1, 0, 0]),
        ("(x & 1) > 0 && ~(x > 4)", [0, 0, 1, 0]),
        ("(x > 0) + (x > 3) - (not x)", [0, -1, 1, 2]),
        ("round(x / 3, 1) # a third\n + 1", [0.3, 1, 2, 2.7]),
        ("x * norm([1, -2], 1)", [-6, 0, 9, 15]),
    ],
)
def test_an_expression_and_a_formula_give_what_is_meant(text, values):
    close(value(diagram(1, 1, y=(b.Expression(text), [[-2, 0, 3, 5]]))), values)
    for x, wanted in zip([-2, 0, 3, 5], values, strict=True):
        d = with_parameter(x, b.Constant(text.replace("x", "$p")))
        close(bl.simulate(d, compiled=False)["y"], wanted)


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("w & 4 == 4", "need brackets"),
        ("a > 0 == b > 0", "each in brackets"),
        ("a > 0 and 5 or 3", "a if c else b"),
        ("norm(a, b)", r"norm\(\[a, b\]\)"),
        ("mean(a, b)", "it takes 1"),
        ("clip(a, 0, 1, b)", "it takes 3"),
        ("[a -b]", "commas"),
    ],
)
def test_an_expression_with_two_readings_opens_but_does_not_compile(text, remedy, tmp_path):
    block = b.Expression(text)
    formula = b.Constant(re.sub(r"\b[abw]\b", "$p", text))
    for d in diagram(1, 1, y=(block, [1] * len(block.input_ports(0)))), with_parameter(1, formula):
        bl.save(d, tmp_path / "d.yaml")
        loaded = bl.load(tmp_path / "d.yaml")
        assert loaded == d
        for compiled in (True, False):
            with pytest.raises(bl.DiagramError, match=rf"d.yaml:\d+: .*{remedy}"):
                bl.Simulation(loaded, compiled=compiled)


@pytest.mark.parametrize("compiled", [True, False])
def test_logic_on_signals_that_are_no_conditions_fails(compiled):
    d = diagram(1, 5, t=b.Clock(), y=(b.Expression("a & c"), {"a": "t", "c": 1}))
    with pytest.raises(bl.SimulationError, match=r"t = 2 s: .* take conditions") as caught:
        bl.simulate(d, compiled=compiled)
    close(caught.value.result["y"], [0, 1])


def test_inputs_by_position_must_agree_with_their_names():
    d = diagram(1, 1, x=b.Constant(7), y=b.Constant(2), z=(b.Expression("y - x"), ["x", "y"]))
    with pytest.raises(bl.DiagramError, match="as a mapping"):
        bl.simulate(d)
    for inputs, wanted in [(["y", "x"], -5), (["x", "x"], 0), ({"y": "x", "x": "y"}, 5)]:
        d.replace("z", inputs=inputs)
        assert value(d, "z") == wanted
    d.add("later", b.Expression("y - x"))
    with pytest.raises(bl.DiagramError, match="as a mapping"):
        d.connect("x", "later")
    with pytest.raises(bl.DiagramError, match="'pi' is a constant"):
        d.add("sum", b.Expression("pi + 1"), {"pi": "x"})


@pytest.mark.parametrize(
    ("text", "inputs", "wanted"),
    [
        ("e**(-t)", ["A"], "write exp"),
        ("u * (1 - e ** (-2 * t))", ["A", "B"], "write exp"),
        ("u2 - u1", ["A", "B"], "as a mapping"),
        ("b - a", ["A", "B"], "as a mapping"),
        ("e**2 * t", ["A"], 49),
        ("e**n", ["A", "B"], 49),
        ("u1 - u2", ["A", "B"], 5),
        ("e**(-t)", {"e": "B"}, 0.5),
    ],
)
def test_a_position_that_is_in_doubt_is_refused(text, inputs, wanted):
    d = diagram(1, 1, A=b.Constant(7), B=b.Constant(2), y=(b.Expression(text), inputs))
    if isinstance(wanted, str):
        with pytest.raises(bl.DiagramError, match=wanted):
            bl.simulate(d)
    else:
        close(value(d), wanted)


def test_a_handle_in_an_override_means_its_own_parameter():
    outer, inner = bl.Diagram(1, 1), bl.Diagram()
    k10, k2 = outer.parameter("k", 10), inner.parameter("k", 2)
    inner.add("y", b.Output(), inner.add("gain", b.Gain(k2), 1))
    outer.add("y", inner)
    assert value(outer, parameters={"y/gain.gain": k10 * k2}) == 20
    assert value(outer, parameters={"y.k": k10 + 1}) == 11
    simulation = bl.Simulation(outer, {"y/gain.gain": k10})
    simulation.set("k", 30)
    assert simulation["y"] == 30
    assert list(outer.parameters) == ["k"]


def test_a_handle_is_not_hidden_by_a_subsystems_parameter(tmp_path):
    outer, middle, inner = bl.Diagram(1, 1), bl.Diagram(), bl.Diagram()
    k10, k3, k2 = outer.parameter("k", 10), middle.parameter("k", 3), inner.parameter("k", 2)
    inner.parameter("outer_k", k10 + 1)
    inner.add("y", b.Output(), inner.add("all", b.Gain([k10 * k2, k3, "$outer_k"]), k10 / 10))
    middle.add("y", b.Output(), middle.add("s", inner))
    outer.add("y", middle)
    bl.save(outer, tmp_path / "d.yaml")
    assert bl.load(tmp_path / "d.yaml") == outer
    for d in (outer, pickle.loads(pickle.dumps(outer)), bl.load(tmp_path / "d.yaml")):
        close(value(d), [20, 3, 11])
        simulation = bl.Simulation(d)
        simulation.set("k", 20)
        close(simulation["y"], [80, 6, 42])


def test_a_handle_of_an_unrelated_diagram_is_refused(tmp_path):
    d = with_parameter(2, b.Constant(bl.Diagram().parameter("p", 10)))
    for use in (bl.simulate, lambda d: bl.save(d, tmp_path / "d.yaml")):
        with pytest.raises(bl.DiagramError, match="another diagram's parameter 'p' = 10"):
            use(d)


def test_numpy_functions_of_a_handle_see_the_whole_array():
    d = bl.Diagram(1, 1)
    v = d.parameter("v", [3, 4])
    d.add("y", b.Constant([np.dot(v, v), np.linalg.norm(v), np.mean(v)]))
    close(value(d), [25, 5, 3.5])
    d.add("text", b.Expression(f"2 * {v + 1}"))
    close(value(d, "text"), [8, 10])
    with pytest.raises(bl.DiagramError, match="no value until the run"):
        np.transpose(v)


def test_later_edits_reach_neither_a_diagram_nor_a_simulation():
    row, wire, record = np.array([1.0, 2.0]), np.array([1.0, 1.0]), ["first"]
    inner = diagram(None, None, gain=(b.Gain([row]), {"u": wire}), y=(b.Output(), "gain"))
    d = diagram(1, 2, first=inner)
    inner.replace("gain", b.Gain(5), 1)
    d.add("second", inner, sample_time=1)
    row[:], wire[:] = 0, 0
    assert (value(d, "first"), value(d, "second")) == (3, 5)
    simulation = bl.Simulation(d, record=record)
    record.append("second")
    simulation.set("second/gain.gain", 7)
    assert simulation.run().signals == ["first"]
    assert (simulation["first"], simulation["second"]) == (3, 7)


@pytest.mark.parametrize(
    "block", [b.PID(25, 5), b.LowPass(1), b.Derivative(5), b.Butterworth(2, 1)], ids=repr
)
def test_a_block_with_a_discrete_twin_takes_its_subsystems_rate(block):
    def loop(controller):
        plant = b.TransferFunction([1], [1, 1])
        return diagram(e=(b.Sum("+-"), [1, "y"]), u=(controller, "e"), y=(plant, "u"))

    nested = block
    for timing in ({}, {"sample_time": "100 ms"}):
        inner = diagram(None, None, u=b.Input(), c=(nested, "u"), y=(b.Output(), "c"))
        nested = b.Subsystem(inner, **timing)
    y = run(loop(nested))["y"]
    close(y, run(loop(block.with_parameters(sample_time=0.1)))["y"])
    assert (abs(y[-1]) > 10) == isinstance(block, b.PID)


class Heading(bl.Block):
    angle: Annotated[float, AfterValidator(np.deg2rad)] = 0

    inputs = ()

    def output(self, t, x):
        return self.angle


@pytest.mark.parametrize("name", ["y.angle", "p"])
def test_a_validator_converts_once_whatever_the_first_value(name, tmp_path):
    d, right = with_parameter(0, Heading("$p") if name == "p" else Heading()), np.pi / 2
    for compiled in (True, False):
        simulation = bl.Simulation(d, {name: 0}, compiled=compiled)
        for degrees in (45, 0, 90):
            simulation.set(name, degrees)
            close(simulation["y"], np.deg2rad(degrees))
        close(bl.sweep(d, {name: [0, 90]}, keep="last", compiled=compiled)["y"], [0, right])
    batch = bl.Batch(d, 2, {name: 0})
    batch.set(name, [90, 180])
    close(batch["y"], [right, np.pi])
    bl.export_c(d, tmp_path, name="fixed", parameters={name: 0})
    assert "char unused" in (tmp_path / "fixed.h").read_text().split("fixed_parameters")[0]
    close(exported(d, tmp_path, 1, parameters={name: 90}), [right])


def test_exported_code_cannot_go_round_a_validator(tmp_path):
    class Limited(Heading):
        angle: Annotated[float, AfterValidator(lambda angle: min(angle, 1e6))] = 0

    header, _ = bl.export_c(with_parameter(1, Limited("$p")), tmp_path)
    assert "double p;" not in header.read_text()


def test_a_validator_that_would_not_run_is_refused():
    with pytest.raises(bl.DiagramError, match="would never run"):

        class Decorated(bl.Block):
            angle: float = 0
            to_radians = field_validator("angle")(lambda angle: np.deg2rad(angle))


def test_a_validator_converts_once_in_copies_files_and_tuning(tmp_path):
    d = diagram(1, 1, y=Heading(30).with_parameters(sample_time=1))
    d.add("cost", b.Expression("(y - pi / 2)**2"), "y")
    bl.save(d, tmp_path / "d.yaml")
    close(value(bl.load(tmp_path / "d.yaml")), np.pi / 6)
    tuned = bl.tune(d, {"y.angle": (0, 180)}, "cost")
    close(tuned.parameters["y.angle"], 90, atol=1e-3)
    close(tuned.initial_cost, (np.pi / 3) ** 2)
    with pytest.raises(bl.DiagramError, match="passes through the validator"):
        bl.trim(d, {"y": 1}, free=["y.angle"])
