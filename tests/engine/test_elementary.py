import numpy as np
import pytest
from helpers import diagram

import blockloop as bl
from blockloop import blocks as b

COUNT = 40_000
RNG = np.random.default_rng(1)
EDGES = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 5e-324, 1e-310, 1.7e308, 709.7, -745, -800]


def arguments():
    signs = RNG.choice([-1, 1], COUNT)
    near_turns = np.arange(COUNT) * 997.0 * np.pi / 2
    scales = [RNG.uniform(-1, 1, COUNT), RNG.uniform(-30, 30, COUNT), RNG.uniform(-750, 750, COUNT)]
    wide = [signs * 10 ** RNG.uniform(-12, 9, COUNT), signs * 10 ** RNG.uniform(-308, 308, COUNT)]
    edges = np.array(np.meshgrid(EDGES, EDGES)).reshape(2, -1)
    values = np.concatenate([*scales, *wide, near_turns])
    return np.hstack([edges, [values, RNG.permutation(values)], [values, np.roll(values, 1)]])


@pytest.mark.parametrize(
    "name",
    [
        "sin",
        "cos",
        "tan",
        "exp",
        "expm1",
        "log",
        "log1p",
        "tanh",
        "sinh",
        "cosh",
        "asinh",
        "asin",
        "acos",
        "atan",
        "atan2",
        "hypot",
        "fmod",
    ],
)
def test_functions_are_within_four_ulp_over_the_whole_range(name):
    function = getattr(np, name)
    values = arguments()[: function.nin]

    class Apply(bl.Block):
        inputs = ()

        def output(self, t, x):
            return function(*np.where(t < 1, values, 0))

    simulation = bl.Simulation(diagram(y=Apply(), t=b.Clock()), record="t")
    with np.errstate(all="ignore"):
        actual, exact = simulation["y"], function(*values.astype(np.longdouble))
        rounded = exact.astype(float)
        finite = np.isfinite(rounded)
        ulps = abs(actual - exact)[finite] / np.spacing(np.minimum(abs(rounded[finite]), 1e308))
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    assert ulps.max() <= 4
