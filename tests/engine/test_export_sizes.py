"""Sizes on the edge between unrolled and looped C, under the sanitizers and valgrind."""

import shutil

import numpy as np
import pytest
from c_code import assert_clean
from helpers import diagram, wave

from blockloop import blocks as b


def of_size(size):
    d = diagram(
        stop=0.2,
        u=wave(size),
        given=b.Input(np.zeros(size)),
        tuned=b.Sine(1, "$k"),
        error=(b.Sum("++-"), ["u", "given", "lag"]),
        gain=(b.Gain("$k"), "error"),
        lag=(b.Integrator("$k", upper=1.5), "gain"),
        held=(b.ZeroOrderHold(sample_time=0.03), "lag"),
        total=(b.DiscreteIntegrator(), "held"),
        before=(b.UnitDelay(), "total"),
        line=(b.Delay(size), "u[0]"),
        average=(b.MovingAverage(3), "held"),
    )
    d.parameter("k", np.linspace(1, 2, size))
    return d


@pytest.mark.parametrize(
    ("size", "solver", "dtype"),
    [
        (31, "heun", "float64"),
        (32, "rk4", "float64"),
        (32, "heun", "float32"),
        (33, "euler", "float32"),
        (64, "euler", "float64"),
    ],
)
def test_each_size_is_its_simulation_under_the_sanitizers(size, solver, dtype, tmp_path):
    assert_clean(of_size(size), tmp_path, dtype, solver=solver)


@pytest.mark.skipif(not shutil.which("valgrind"), reason="needs valgrind")
def test_32_states_read_nothing_uninitialised(tmp_path):
    assert_clean(of_size(32), tmp_path, valgrind=True)
    assert "double x[32];" in (tmp_path / "model.h").read_text()
