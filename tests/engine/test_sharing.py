"""Like blocks share their tracing, and must not show it."""

import numpy as np
import pytest
from helpers import close, diagram, run

import blockloop as bl
from blockloop import blocks as b

NUMBERS = [2.0, 3.0, 0.5, 7.0, 1.0, -1.0, 0.0, 2.0, 1e-3, -4.0]


def many(blocks, *inputs):
    d = diagram(0.1, 1, t=b.Clock())
    for number, block in enumerate(blocks):
        d.add(f"y{number}", block, list(inputs))
    return d


def test_like_blocks_are_not_all_traced(monkeypatch):
    calls, output = [], b.Gain.output
    monkeypatch.setattr(b.Gain, "output", lambda *args: calls.append(1) or output(*args))
    gains = [*NUMBERS, *np.arange(10.0, 50.0)]
    result = bl.simulate(many(map(b.Gain, gains), "t"))
    close(result.rows[:, 1:], np.outer(result.time, gains))
    assert len(calls) < 10


@pytest.mark.parametrize(
    "make",
    [
        lambda k: b.PID(1.5, 2.0, abs(k), sample_time=0.1),
        lambda k: b.Saturation(k - 1, k + 0.25),
        lambda k: b.Integrator(k),
        lambda k: b.TransferFunction([k, 1.0], [1.0, 2.0, 1 + abs(k)]),
        lambda k: b.Lookup1D([0.1, 0.3, 0.4 + abs(k)], [1.0, k, 2.0]),
        lambda k: b.TransportDelay(0.1 + abs(k) / 10),
    ],
)
def test_each_has_the_rows_that_it_has_alone(make):
    """Under auto they would share their steps."""
    together = run(many(map(make, NUMBERS), "t"), solver="rk4")
    for number in (4, 6, 9):
        alone = bl.simulate(many([make(NUMBERS[number])], "t"), compiled=False, solver="rk4")
        close(together[f"y{number}"], alone["y0"])


def test_each_keeps_its_own_draws_and_calls():
    noise = run(many([b.Noise(sample_time=0.1)] * 8))
    assert len(set(noise.rows[-1, 1:])) == 8
    ticks = []
    bl.simulate(many([b.Callback(ticks.append)] * 8, "t"), stop=0)
    assert len(ticks) == 8


def test_a_fault_names_its_own_block():
    d = many([b.Assert()] * 8, 1)
    d.replace("y6", inputs=0)
    with pytest.raises(bl.SimulationError, match="'y6'"):
        bl.simulate(d)
