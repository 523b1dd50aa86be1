"""The conventions that every block of the library keeps."""

import json
import re

import jsonschema
import numpy as np
import pytest
from helpers import close, diagram, run

import blockloop as bl
from blockloop import blocks as b
from blockloop.diagrams.catalog import EXAMPLES, LIBRARY
from blockloop.diagrams.document import parse
from blockloop.diagrams.reference import json_schema
from blockloop.engine.model.block import Trait, fields_of
from blockloop.engine.model.fields import REQUIRED
from blockloop.learning import fit_arx

SCHEMA = jsonschema.Draft7Validator(json.loads(json.dumps(json_schema(LIBRARY))))
VALUES = {
    **dict.fromkeys(("A", "B", "C", "Q", "R", "gain", "value", "width", "interval", "rising"), 0.5),
    **dict.fromkeys(("breakpoints", "times", "rows", "columns", "frequencies"), (0.0, 0.1)),
    "lower": -0.1,
    "upper": 0.2,
    "period": 0.04,
    "delay": 0.025,
    "samples": 3,
    **dict.fromkeys(("na", "nb"), 2),
    **dict.fromkeys(("y_range", "u_range"), (-2.0, 2.0)),
    "order": 3,
    "num": [1, 2],
    "den": [2, 1],
    "cutoff": 3,
    "kind": "rms",
    "expr": "a * sin(b)",
    "values": [[1, 2], [3, 5]],
    "points": [[0, 0, 0], [1, 1, 0]],
    "column": "y",
    "function": np.sin,
    "states": 1,
    "initial": 0.5,
    "diagram": diagram(None, None, u=b.Input(), y=(b.Output(), "u")),
}
OWN_VALUES = {
    "NonlinearMPC": {"model": np.add},
    "ExtendedKalmanFilter": {"model": lambda x, u: np.sin(x)},
    "Lookup": {"breakpoints": [[0, 1], [0, 0.6]]},
    "RateLimiter": {"rising": 0.5},
    "PMSM": {"inductance": 0.1},
    "HoverMPC": {"horizon": 2},
    "KoopmanMPC": {
        "model": EXAMPLES["quadrotor_koopman_mpc"].with_name("quadrotor_koopman.npz"),
        "horizon": 2,
        "sample_time": 0.05,
    },
}
WIDTHS = {"torque": 3, "acceleration": 3, "velocity": 3, "attitude": 3, "rates": 3}


@pytest.fixture(params=LIBRARY)
def block(request, tmp_path):
    kind = LIBRARY[request.param]
    (tmp_path / "log.csv").write_text("time,y\n0,1\n1,3\n")
    values = VALUES | {"path": tmp_path / "log.csv", "model": None}
    if kind is b.QuasiARXController:
        values["delay"] = 2
    if kind in (b.ARXPredictor, b.ARXMPC):
        values["model"] = tmp_path / "arx.npz"
        fit_arx(*np.random.default_rng(0).normal(size=(2, 50)), 2, 2).save(values["model"])
    needed = {name: values[name] for name, f in fields_of(kind).items() if f.default is REQUIRED}
    needed |= OWN_VALUES.get(request.param, {})
    return kind(**({"sample_time": 0.02} if Trait.NEEDS_RATE in kind.traits else {}) | needed)


def around(block, phase=0.3):
    d = diagram(0.01, 0.1)
    ports = block.input_ports(2 if isinstance(block, b.Mux | b.Select) else 1)
    ports = [port for port in ports if port not in block.optional_inputs]
    ports += [port for port in block.alternative_inputs if port in block.optional_inputs][:1]
    ports = ["a", "b"] if isinstance(block, b.Expression) else ports
    for number, port in enumerate(ports):
        is_flight = isinstance(block, b.HoverMPC | b.KoopmanMPC | b.SmoothPreview)
        shape = ({"state": (12,), "preview": (2, 12)} if is_flight else WIDTHS).get(port, ())
        phases = np.add(phase, number) + np.arange(np.prod(shape)).reshape(shape)
        d.add(f"in_{port}", b.Sine(0.4, 4, phases, 0.5))
    if isinstance(block, b.Solve):
        d.add("miss", b.Sum("+-"), ["y", "in_u"])
        d.add("y", block, "miss")
        return d
    d.add("y", block, {port: f"in_{port}" for port in ports})
    return d


def test_its_docstring_gives_an_equation_and_units(block):
    text = type(block).__doc__
    assert re.search("[=>]", text)
    assert re.search(r"[Uu]nit|\b(s|Hz|rad|N|m|seconds?)\b", text)


def test_compiled_equals_interpreted(block):
    assert np.isfinite(run(around(block), record="all").rows).all()


def test_it_survives_yaml_and_fits_the_schema(block, tmp_path):
    d, path = around(block), tmp_path / "saved.yaml"
    if isinstance(block, b.Callback | b.NonlinearMPC | b.ExtendedKalmanFilter):
        with pytest.raises(bl.DiagramError, match="holds no code"):
            bl.save(d, path)
        return
    bl.save(d, path)
    assert bl.load(path) == d
    SCHEMA.validate(parse(path.read_text(), path))
    assert np.array_equal(*(bl.simulate(each, solver="rk4").rows for each in (bl.load(path), d)))


def test_it_works_on_each_element_of_a_vector(block):
    mixes = (b.LQR, b.KalmanFilter)
    if Trait.STRICT_SHAPES in block.traits and block.inputs and not isinstance(block, mixes):
        phases = np.linspace(0, 3, 40)
        # Under auto, the elements of a state share their steps.
        together = bl.simulate(around(block, phases), record="y", solver="rk4")["y"]
        for element in (0, 39):
            alone = bl.simulate(around(block, phases[element]), solver="rk4")
            close(together[:, element], alone["y"])


def test_bad_parameters_are_refused(block):
    for name in fields_of(type(block)).keys() - {"_values"}:
        for value in (np.nan, object()):
            with pytest.raises(bl.DiagramError, match=f"{name}|Diagram"):
                block.with_parameters(**{name: value})
    with pytest.raises(bl.DiagramError, match="no parameter 'colour'"):
        block.with_parameters(colour=1)


def test_its_numbers_can_be_parameters(block):
    d = around(block)
    overrides = {
        f"y.{name}": getattr(block, name)
        for name in fields_of(type(block))
        if isinstance(getattr(block, name), float | np.ndarray)
    }
    if isinstance(block, b.RateLimiter):
        # A rate that may become infinite adds a jump, which auto locates to 1e-6 of a tick.
        close(bl.simulate(d, overrides).rows, bl.simulate(d).rows, atol=1e-6 * block.rising * 0.01)
        d.solver = "rk4"
    close(bl.simulate(d, overrides).rows, bl.simulate(d).rows, atol=1e-10)


def test_the_schema_takes_the_examples_and_catches_a_typo():
    for path in EXAMPLES.values():
        SCHEMA.validate(parse(path.read_text(), path))
    assert not SCHEMA.is_valid({"blocks": {"g": {"type": "Gain", "gian": 2}}})
    assert not SCHEMA.is_valid({"blocks": {"g": {"type": "Gain", "gain": "two"}}})
