"""`jump` under a fixed solver, where it runs on ticks."""

import numpy as np
import pytest
from back_ends import driven, on_each_back_end
from helpers import diagram

import blockloop as bl
from blockloop import blocks


class Wrapping(bl.Block):
    """An integrator that counts its laps."""

    def initial_state(self):
        return {"angle": 0.0, "laps": 0}

    def output(self, t, x, u):
        return x["angle"] + 100 * x["laps"]

    def derivative(self, t, x, u):
        return {"angle": 30 * u}

    def jump(self, t, x, u):
        if x["angle"] >= 1:
            return {"angle": x["angle"] - 1, "laps": x["laps"] + 1}
        return x


class Highest(bl.Block):
    def initial_state(self):
        return 0.0

    def jump(self, t, x, u):
        return np.maximum(x, u)


@pytest.mark.parametrize("compiled", [True, False])
def test_a_jump_repeats_before_the_outputs(compiled):
    d = diagram(0.125, 0.25, y=(Wrapping(), 1))
    result = bl.simulate(d, solver="rk4", compiled=compiled)
    assert result["y"].tolist() == [0, 300.75, 700.5]


def test_jumps_agree_on_each_back_end(tmp_path):
    d = driven(Wrapping())
    d.solver = "rk4"
    assert on_each_back_end(d, tmp_path)["y"].max() > 100


@pytest.mark.parametrize("compiled", [True, False])
def test_a_jump_sees_what_is_sampled_on_its_tick(compiled):
    hold = blocks.ZeroOrderHold(sample_time=2, sample_offset=1)
    d = diagram(1, 4, t=blocks.Clock(), held=(hold, "t"), y=(Highest(), "held"))
    assert bl.simulate(d, solver="rk4", compiled=compiled)["y"].tolist() == [0, 1, 1, 3, 3]


@pytest.mark.parametrize("compiled", [True, False])
def test_an_endless_jump_names_its_block(compiled):
    class Restless(bl.Block):
        inputs = ()

        def initial_state(self):
            return 0.0

        def jump(self, t, x):
            return x + 1 if t >= 2 else x

    d = diagram(1, 4, calm=(Highest(), 1), restless=Restless())
    with pytest.raises(
        bl.SimulationError, match=r"'restless' at t = 2 s: its jump still"
    ) as raised:
        bl.simulate(d, solver="rk4", compiled=compiled)
    assert len(raised.value.result.rows) == 2


@pytest.mark.parametrize("compiled", [True, False])
def test_under_auto_jumps_come_between_ticks_though_no_state_flows(compiled):
    d = diagram(0.5, 1, u=blocks.Sine(1, 3 / (2 * np.pi)), relay=(blocks.Relay(-2, 0.999), "u"))
    assert bl.simulate(d, solver="auto", compiled=compiled)["relay"].tolist() == [0, 0, 1]
    d.add("peak", Highest(), "u")
    peak = bl.simulate(d, solver="auto", compiled=compiled)["peak"]
    np.testing.assert_allclose(peak, [0, np.sin(1.5), 1], atol=1e-6)
