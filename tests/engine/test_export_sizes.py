"""Sizes on the edge between unrolled and looped C, under the sanitizers and valgrind."""

import shutil
import subprocess

import numpy as np
import pytest
from c_code import cc, side_by_side, simulated_as_exported
from helpers import diagram, wave

import blockloop as bl
from blockloop import blocks as b

_MAIN = """
#include <stdio.h>
#include <stdlib.h>
#include "model.h"
int main(void) {
    /* On the heap and not cleared, so that each stray access shows. */
    model_state *state = malloc(sizeof *state);
    model_outputs *out = malloc(sizeof *out);
    static model_inputs in;
    model_parameters parameters;
    model_defaults(&parameters);
    model_init(state, &parameters);
    for (int n = 0; n < %d && !model_step(state, &in, out); n++)
        fwrite(out, sizeof *out, 1, stdout);
    free(state);
    free(out);
    return 0;
}
"""
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]


def assert_clean(d, folder, dtype="float64", valgrind=False, tolerance=None, **options):
    """The exported program gives the simulation's signals, and its checker finds nothing."""
    result = simulated_as_exported(d, **options)
    wanted = side_by_side(result, result.signals)
    _, source = bl.export_c(d, folder, name="model", dtype=dtype, record=result.signals, **options)
    (folder / "main.c").write_text(_MAIN % len(wanted))
    cc(*([] if valgrind else SANITIZERS), source, folder / "main.c", "-o", folder / "main")
    checker = ["valgrind", "-q", "--error-exitcode=1"] if valgrind else []
    done = subprocess.run([*checker, folder / "main"], capture_output=True)
    assert not done.returncode, done.stderr.decode()
    rows = np.frombuffer(done.stdout, dtype).reshape(-1, wanted.shape[1])
    tolerance = tolerance or (1e-9 if dtype == "float64" else 1e-4)
    np.testing.assert_allclose(rows, wanted, rtol=tolerance, atol=tolerance)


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
