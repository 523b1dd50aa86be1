"""A NaN that decides something fails the run at its origin, on every back end."""

import re

import numpy as np
import pytest
from c_code import exported
from helpers import close, diagram, run

import blockloop as bl
from blockloop import blocks as b

PASSES = diagram(None, None, u=b.Input(1), y=(b.Output(), "u"))
DECIDERS = {
    "switch": (b.Switch(), [1, "u", 2]),
    "relay": (b.Relay(), "u"),
    "stop": (b.Stop(), "low"),
    "assert": (b.Assert(), "u"),
    "enable": (PASSES, {"enable": "u"}),
    "reset": (b.Integrator(), {"u": 1, "reset": "u"}),
    "comparison": (b.Expression("u > 1"), "u"),
    "where": (b.Expression("where(u, 1, 2)"), "u"),
    "logic": (b.Expression("1 if not (u < 0 or u > 9) else 2"), "u"),
    "rate limiter": (b.RateLimiter(1), "u"),
    "dead zone": (b.DeadZone(-1, 1), "u"),
    "table": (b.Lookup1D([0, 1], [2, 3], "hold"), "u"),
    "peak": (b.Statistic("peak"), "u"),
}


def failing(*decider):
    """`root` is NaN from t = 0.5, unless `end` is later."""
    d = diagram(0.1, 1, u=(b.Gain(2), "root"), low=(b.Gain(-1), "root"), y=decider, t=b.Clock())
    d.parameter("end", 0.47)
    d.add("root", b.Expression("sqrt($end - t)"))
    d.record = ["t", "y"] if d.entries["y"].block.outputs else ["t"]
    return d


def failure(d, compiled):
    with pytest.raises(bl.SimulationError, match="NaN") as caught:
        bl.simulate(d, compiled=compiled)
    return caught.value.block, caught.value.time, len(caught.value.result.time)


@pytest.mark.parametrize("name", DECIDERS)
def test_a_decision_on_nan_fails_at_the_origin(name):
    d = failing(*DECIDERS[name])
    assert failure(d, True) == failure(d, False) == ("root", 0.5, 5)


@pytest.mark.parametrize("name", ["switch", "stop"])
def test_in_a_sweep_and_in_c(name, tmp_path):
    d = failing(*DECIDERS[name])
    runs = bl.sweep(d, {"end": [2, 0.47, 3]})
    assert runs.failed.tolist() == [False, True, False]
    assert re.match("block 'y' at t = 0.5 s: .*NaN.* arose in block 'root'", runs.causes[1])
    assert runs.causes == bl.sweep(d, {"end": [2, 0.47, 3]}, compiled=False).causes
    np.testing.assert_allclose(
        exported(d, tmp_path, (9, len(d.record)), record=d.record)[4:, 0], [0.4, np.nan]
    )


def test_the_origin_is_found_inside_a_step_and_not_in_the_other_branch():
    d = failing(b.Switch(), ["other", "u", 2])
    d.add("other", b.Expression("log(0.2 - t) if t > 0.48 else 1"))
    d.record = [d.add("x", b.Integrator(), "y")]
    assert failure(d, True) == failure(d, False) == ("root", 0.5, 5)


def test_the_origin_is_where_the_redone_tick_meets_nan():
    """RK4's stages pass over the NaN of `root`, and overshoot into one of `pull`."""
    d = diagram(1, 3, x=(b.Integrator(1), "sum"), sum=(b.Sum(), ["pull", "root"]))
    d.add("pull", b.Expression("1 - 9 * x + log(x) / 1000"), "x")
    d.add("root", b.Expression("sqrt(abs(t - 0.25) - 0.1)"))
    assert failure(d, True) == failure(d, False) == ("root", 1, 1)


def test_nan_that_is_not_chosen_is_harmless():
    d = failing(b.Switch(), [1, "u", 2])
    d.add("early", b.Expression("t < 0.45"))
    d.add("inner", diagram(None, None, u=b.Input(), y=(b.Output(), "u")), {"u": "u", "enable": 1})
    d.record = [
        d.add("outer", b.Switch(), ["y", "early", 7]),
        d.add("latched", b.Switch(), ["inner", "early", 7]),
        d.add("guarded", b.Expression("7 * (t > 0.45 or u > 0) * (not (t < 0.45 and u < 0))"), "u"),
        d.add("tested", b.Expression("7 if u != u and isnan(u) else u"), "u"),
    ]
    close(run(d).rows[5:], 7)


@pytest.mark.parametrize("start", [0, 0.2])
def test_nan_in_a_discrete_state_is_reported_on_the_tick_of_its_update(start):
    class Root(bl.Block):
        def update(self, t, x, u):
            return np.sqrt(start - t - 0.05)

    d = diagram(0.1, 1, y=(Root(), 1))
    assert failure(d, True) == failure(d, False) == ("y", start, round(10 * start) + 1)


@pytest.mark.parametrize(
    "reader",
    [b.Gain(np.ones(600)), b.Integrator(), b.Integrator(np.zeros(40)), b.Delay(50), b.UnitDelay()],
    ids=lambda block: type(block).__name__,
)
def test_the_origin_is_named_whatever_it_reaches(reader):
    d = failing(reader, "u")
    assert failure(d, True) == failure(d, False)
    assert failure(d, True)[0] == "root"


def test_a_division_by_zero_is_named_but_not_a_chance_overflow():
    d = failing(b.Integrator(), "u")
    d.replace("root", b.Expression("1 / (t - 0.5)"))
    with pytest.raises(bl.SimulationError, match=r"'y' at t = 0.5 s: .*division by zero"):
        bl.simulate(d)
    # A fixed step lands on the pole, which auto only nears.
    d.solver = "rk4"
    assert failure(d, True) == failure(d, False) == ("root", 0.5, 5)
    unstable = diagram(0.1, 100, y=(b.Integrator(1), "gain"), gain=(b.Gain(50), "y"))
    unstable.record = ["y"]
    assert failure(unstable, True)[0] == "y"
    unstable.solver = "rk4"
    assert failure(unstable, True)[0] == failure(unstable, False)[0] == "y"


def test_the_origin_is_found_after_many_sets_without_calling_python_again():
    called = []

    def sensor(t, level):
        called.append(t)
        return level

    d = diagram(1, 100, level=b.Input(1), read=(b.Callback(sensor, sample_time=1), "level"))
    d.add("root", b.Expression("sqrt(3 - x)"), d.add("sum", b.DiscreteIntegrator(), "read"))
    d.add("y", b.Integrator(), d.add("switch", b.Switch(), [1, "root", 2]))
    simulation = bl.Simulation(d, record=["y"])
    assert simulation["switch"] == 1
    simulation.reset()
    with pytest.raises(bl.SimulationError, match="arose in block 'root'"):
        for level in [0, -1, 2, 0, 1, 2, 0, 0]:
            simulation.set("level", level)
            simulation.advance()
            simulation.take_rows()
    assert called == sorted(called)


def test_the_origin_is_found_with_the_values_that_were_set():
    d = failing(b.Integrator(), "u")
    simulation = bl.Simulation(d, {"end": 2})
    simulation.advance(0.2)
    simulation.set("end", 0.47)
    with pytest.raises(bl.SimulationError, match="arose in block 'root'"):
        simulation.run()


def test_a_sweep_names_each_runs_own_origin():
    d = failing(b.Integrator(), "both")
    d.parameter("other_end", 2)
    d.add("other", b.Expression("log($other_end - t)"))
    d.add("both", b.Sum(), ["u", "other"])
    runs = bl.sweep(d, {"end": [0.8, 2, 2] * 4, "other_end": [2, 0.3, 2] * 4}, keep="last")
    origins = [re.findall(r"arose in block '(\w+)'", cause) for cause in runs.causes]
    assert origins == [["root"], ["other"], []] * 4
