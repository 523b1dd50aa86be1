"""Runs one diagram on every back end."""

import sys
from unittest import mock

import numpy as np
from c_code import exported, host_cupy, side_by_side
from helpers import diagram

import blockloop as bl
from blockloop import blocks

LEVELS = [0.3, -1.7, 2.9, 0.9, -0.4, 1.6, 4.2, -2.6, 0.05]
"""More than one vector of lanes."""


def driven(block, size=None):
    """`y` is the block, on a sine whose size is the parameter `u.amplitude`."""
    phase = 0.4 if size is None else np.linspace(0.4, 5, size)
    d = diagram(0.1, 0.5, u=blocks.Sine(1.1, 0.7, phase), y=(block, "u"))
    d.record = ["y"]
    return d


def on_each_back_end(d, folder=None, tolerance=1e-9):
    """The compiled result, once the interpreter and lanes agree; with a folder, C and CUDA too."""

    def agree(rows, wanted):
        np.testing.assert_allclose(rows, wanted, rtol=tolerance, atol=tolerance)

    result, values = bl.simulate(d), {"u.amplitude": LEVELS}
    agree(result.rows, bl.simulate(d, compiled=False).rows)
    runs = bl.sweep(d, values)
    simulation = bl.Simulation(d, {"u.amplitude": 1.0})
    for level, rows in zip(LEVELS, runs.rows, strict=True):
        simulation.reset()
        simulation.set("u.amplitude", level)
        agree(rows, simulation.run().rows)
    if folder:
        wanted = side_by_side(result, result.signals)
        agree(exported(d, folder, wanted.shape, solver=result.settings.solver), wanted)
        with mock.patch.dict(sys.modules, cupy=host_cupy(folder)):
            agree(bl.sweep(d, values, device="cuda").rows, runs.rows)
    return result
