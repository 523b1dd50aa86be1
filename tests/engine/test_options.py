"""The solver's options, and the step that a diagram may leave out."""

from fractions import Fraction

import numpy as np
import pytest
from helpers import diagram

import blockloop as bl
from blockloop import blocks as b
from blockloop.engine import compile


def settings(d, parameters=None, **options):
    return compile(d, parameters, options).model.settings


def lag(step=0.01, stop=1):
    return diagram(step, stop, y=(b.TransferFunction([1], [1, 1]), 1))


def test_they_are_saved_and_may_be_formulas(tmp_path):
    d = bl.Diagram(stop=1, solver="auto", tolerance="$tol", absolute_tolerance=1e-18, max_steps=50)
    d.parameter("tol", 1e-8)
    d.add("t", b.Clock())
    bl.save(d, tmp_path / "d.yaml")
    loaded = bl.load(tmp_path / "d.yaml")
    assert loaded == d
    found = settings(loaded, {"tol": 1e-4})
    assert (found.tolerance, found.absolute_tolerance, found.max_steps) == (1e-4, 1e-18, 50)
    assert settings(loaded, tolerance=1e-3).tolerance == 1e-3


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("tolerance", [0, -1, 1, np.nan, "tight", [1e-6]]),
        ("absolute_tolerance", [0, np.inf, True, 10**400]),
        ("max_steps", [0, 2.5, np.inf, np.nan, "many"]),
    ],
)
def test_bad_values_are_refused(name, values):
    for value in values:
        with pytest.raises(bl.DiagramError, match=f"{name} = .*should be"):
            bl.Diagram(**{name: value})
        with pytest.raises(bl.DiagramError, match=f"{name} = .*should be"):
            settings(lag(), **{name: value})


def test_a_fixed_solver_reads_no_tolerance():
    plain = bl.simulate(lag(), solver="rk4")
    assert np.array_equal(
        bl.simulate(lag(), solver="rk4", tolerance=1e-14, max_steps=1).rows, plain.rows
    )


@pytest.mark.parametrize(
    ("stop", "timing", "options", "step"),
    [
        (10, None, {}, "1/100"),
        (1e11, None, {}, "1e8"),
        (10, (0.02, 0), {}, "1/500"),
        (10, (0.01, 0), {}, "1/100"),
        (100, (0.03, 0.005), {}, "1/200"),
        (2, ("600 Hz", 0), {}, "1/600"),
        (10, None, {"record_every": 0.025}, "1/200"),
    ],
)
def test_the_step_that_is_left_out(stop, timing, options, step):
    d = lag(None, stop)
    if timing:
        d.add("held", b.ZeroOrderHold(sample_time=timing[0], sample_offset=timing[1]), "y")
        d.add("late", b.UnitDelay(), "held")
    d.add("stop", b.Stop(), 0)
    assert settings(d, solver="auto", **options).step == Fraction(step)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "heun", "stop": 1}, "which heun needs"),
        ({"stop": "inf"}, "stop = inf"),
        ({"stop": 0}, "stop = 0"),
        ({}, "no stop"),
        ({"stop": 20 * np.pi}, "divides its stop and its sample times"),
    ],
)
def test_where_the_step_is_required(options, message):
    d = diagram(None, None, noise=b.Noise(sample_time=0.01))
    with pytest.raises(bl.DiagramError, match=f"has no step.*{message}.*Give"):
        settings(d, **{"solver": "auto"} | options)


@pytest.mark.parametrize("source", [b.Sine(), b.Constant(1), b.Input()])
def test_a_block_that_counts_ticks_needs_the_step(source):
    d = diagram(None, 1, u=source, late=(b.UnitDelay(), "u"))
    with pytest.raises(bl.DiagramError, match=r"'late'.*Give the block a sample_time"):
        settings(d, solver="auto")


def test_only_a_fixed_solver_refuses_an_unstable_step():
    d = diagram(1, 2, y=(b.TransferFunction([1], [1e-3, 1]), 1))
    assert settings(d, solver="auto").is_adaptive
    with pytest.raises(bl.DiagramError, match="Use the solver auto"):
        settings(d, solver="rk4")


def test_an_export_says_that_it_chose_rk4(tmp_path):
    def notes(d, **options):
        said = []
        header, _ = bl.export_c(d, tmp_path, notify=said.append, **options)
        assert ("rk4" in header.read_text()) == bool(said)
        return said

    assert "rk4" in notes(lag())[0]
    assert not notes(lag(), solver="euler")
    # The plant is too fast for rk4 at this step, but it is not exported.
    d = diagram(1, 2, plant=(b.TransferFunction([1], [1e-3, 1]), 1), gain=(b.Gain(2), "plant"))
    assert not notes(d, subsystem="gain")
