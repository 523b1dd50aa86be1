import numpy as np
import pytest
from helpers import diagram

import blockloop as bl
from blockloop import blocks as b


def costing(expression, **parameters):
    d = diagram(1, 1, cost=b.Expression(expression))
    for name, value in parameters.items():
        d.parameter(name, value)
    return d


def test_it_converges_where_each_run_takes_steps_of_its_own():
    """The integral of x² + x′² is least at a damping of 1/√2. RK4 at this step misses by 1e-3."""
    d = diagram(0.5, 30, x=(b.Integrator(1), "v"), v=(b.Integrator(), "a"))
    d.parameter("zeta", 0.2)
    d.add("a", b.Expression("-x - 2 * $zeta * v"), ["x", "v"])
    d.add("cost", b.Integrator(), d.add("square", b.Expression("x**2 + v**2"), ["x", "v"]))
    best = bl.tune(d, {"zeta": (0.1, 2)}, "cost")
    assert (best.parameters["zeta"], best.cost) == pytest.approx((0.5**0.5, 2**0.5), abs=2e-5)


def test_it_finds_the_closed_form_optimum_with_one_compile(compiles):
    """The ISE of a second-order step response is least at a damping of 0.5, and is 1."""
    d = diagram(
        0.02, 60, y=(b.TransferFunction([1], [1, "2 * $zeta", 1]), 1), e=(b.Sum("+-"), [1, "y"])
    )
    d.add("ise", b.Statistic("ise"), "e")
    d.parameter("zeta", 1)
    best = bl.tune(d, {"zeta": (-1, 2)}, cost="ise")
    assert (best.parameters["zeta"], best.cost, best.initial_cost) == pytest.approx(
        (0.5, 1, 1.25), abs=1e-4
    )
    assert len(compiles) == 1
    assert bl.tune(d, {"zeta": (-1, 2)}, cost="ise") == best


def test_it_passes_local_minima_and_failed_runs():
    d = costing("sum(($v - 1)**2 - 3 * cos(5 * ($v - 1))) + 0 * log($v[0] + t)", v=[3, -2])
    best = bl.tune(d, {"v": (-4, 4)}, "cost")
    assert best.parameters["v"] == pytest.approx([1, 1], abs=1e-5)


def test_refused_values_lose_and_counts_stay_whole():
    d = diagram(1, 9, t=b.Clock(), late=(b.Delay(1), "t"), noise=b.Noise(sample_time=1))
    d.add("cost", b.Expression("(late - 6)**2 + noise**2"), ["late", "noise"])
    best = bl.tune(d, {"late.samples": (1, 5), "noise.std": (-1, 1)}, "cost", generations=15)
    assert best.parameters["late.samples"] == 3
    assert 0 <= best.parameters["noise.std"] < 0.05


@pytest.mark.parametrize(("over", "expected"), [("mean", 2.5), ("worst", 5)])
def test_the_cost_can_be_the_mean_or_the_worst_of_draws(over, expected):
    d = costing("($k - $w)**2", k=0)
    d.parameter("w", 0, choice=[0, 0, 0, 10])
    assert bl.tune(d, {"k": (0, 10)}, "cost", runs=2000, over=over).parameters[
        "k"
    ] == pytest.approx(expected, abs=0.25)


def test_it_fits_a_model_to_a_log():
    best = bl.tune(bl.load("fit_spring"), {"stiffness": (1, 100), "damping": (0, 10)}, "misfit")
    assert best.parameters == pytest.approx({"stiffness": 48, "damping": 1.5}, rel=0.01)


@pytest.mark.parametrize(
    ("expression", "bounds", "message"),
    [
        ("$k", {"k": (2, 1)}, "low < high"),
        ("$k", {"k": (0, np.inf)}, "finite"),
        ("$k", {"q": (0, 1)}, "no parameter"),
        ("[$k, 1]", {"k": (0, 1)}, "is a vector"),
        ("log(-1 - $k + 0 * t)", {"k": (0, 1)}, "every run failed"),
    ],
)
def test_bad_requests(expression, bounds, message):
    with pytest.raises((bl.DiagramError, bl.SimulationError), match=message):
        bl.tune(costing(expression, k=0.5), bounds, "cost", generations=3)
