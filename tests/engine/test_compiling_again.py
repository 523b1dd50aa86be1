"""The first `set` of a block's own number compiles again, and must change nothing else."""

import functools
import types

import numpy as np
import pandas as pd
import pytest
import scipy.interpolate
import scipy.linalg
import scipy.stats
from helpers import block_of, diagram, run

import blockloop as bl
from blockloop import blocks as b

TABLE = np.array([3.0, 1.0, 4.0])
GAIN, CONFIG, OPTIONS = 2.0, {"gain": 1.0}, types.SimpleNamespace(gain=1.0)


class Scaled(bl.Block):
    offset: float = 0.0
    factor = 1.0

    @functools.cached_property
    def design(self):
        return TABLE[0] * OPTIONS.gain

    def output(self, t, x, u):
        return u * GAIN * CONFIG["gain"] * self.factor + self.design + self.offset


def test_compiling_again_sees_variables_as_they_first_stood(monkeypatch):
    sim = bl.Simulation(diagram(u=b.Constant(1), y=(Scaled(), "u")))
    start = sim.snapshot()
    monkeypatch.setitem(globals(), "GAIN", 50.0)
    monkeypatch.setitem(CONFIG, "gain", 60.0)
    monkeypatch.setattr(OPTIONS, "gain", 70.0)
    monkeypatch.setattr(Scaled, "factor", 80.0)
    TABLE[0] = 90
    try:
        sim.set("u.value", 2)
        sim.set("y.offset", 0.5)
        assert sim["y"] == 2 * 2 + 3 + 0.5
        sim.restore(start)
        assert sim["y"] == 2 + 3
        assert (GAIN, CONFIG["gain"], OPTIONS.gain, Scaled.factor, TABLE[0]) == (50, 60, 70, 80, 90)
    finally:
        TABLE[0] = 3


def test_compiling_again_does_not_take_in_a_changed_table_of_pandas():
    table = pd.DataFrame({"k": [2.0]})
    sim = bl.Simulation(diagram(u=b.Constant(1), y=(block_of(lambda u: table["k"][0] * u), "u")))
    table["k"] = 3.0
    with pytest.raises(bl.DiagramError, match="'y': a file or an object that it reads has changed"):
        sim.set("u.value", 5)
    assert sim["y"] == 2


def test_compiling_again_does_not_take_in_a_changed_file(tmp_path, compiled):
    (log := tmp_path / "log.csv").write_text("time,u\n0,1\n1,1\n")
    d = diagram(u=b.FromFile(log, "u"), y=(b.Gain(2), "u"))
    d.add("z", b.Gain(d.parameter("k", 1.0)), "u")
    sim = bl.Simulation(d, compiled=compiled)
    assert sim["y"] == 2
    log.write_text("time,u\n0,50\n1,50\n")
    sim.set("k", 3)
    assert sim["z"] == 3
    with pytest.raises(bl.DiagramError, match="'u': a file or an object that it reads has changed"):
        sim.set("y.gain", 3)
    assert run(d)["y"][0] == 100


def test_a_cached_property_that_is_not_repeatable_keeps_its_value():
    class Biased(bl.Block):
        gain: float = 1.0

        @functools.cached_property
        def bias(self):
            return scipy.stats.norm.rvs()

        def output(self, t, x, u):
            return self.gain * u + self.bias

    sim = bl.Simulation(diagram(u=b.Constant(0), y=(Biased(), "u")))
    bias = sim["y"]
    sim.set("u.value", 1)
    assert sim["y"] == 1 + bias
    with pytest.raises(bl.DiagramError, match="not repeatable"):
        sim.set("y.gain", 2)


def test_a_list_that_a_call_reads_is_not_rewound():
    readings, lengths = [], []

    class Counting(bl.Block):
        def check_timing(self, step, stop):
            lengths.append(len(readings))

        def output(self, t, x, u):
            return self.context.call(lambda: len(readings) + 0 * len(lengths), ()) + u

    sim = bl.Simulation(diagram(u=b.Constant(0), y=(Counting(sample_time=0.01), "u")))
    readings.append(1)
    sim.set("u.value", 1)
    assert (lengths, sim["y"]) == ([0, 1], 2)


@pytest.mark.parametrize("name", ["quadrotor_koopman_mpc", "quadrotor_ddpg_pd"])
def test_a_diagram_with_a_trained_model_compiles_again(name):
    sim = bl.Simulation(bl.load(name), solver="rk4")
    other = bl.Simulation(bl.load(name), solver="rk4", seed=5)
    other.advance("50 ms")
    sim.restore(other.snapshot())
    np.testing.assert_array_equal(sim["plant.position"], other["plant.position"])
