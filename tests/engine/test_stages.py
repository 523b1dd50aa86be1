"""The compiler's stages stay as they were made, and long runs return to Python often enough."""

import dataclasses

import numpy as np
import pytest
from helpers import close, diagram

import blockloop as bl
from blockloop import blocks as b
from blockloop.engine.compiler import Mode, compile
from blockloop.engine.frontend.part import Selection
from blockloop.engine.runtime.cases import Cases
from blockloop.engine.runtime.ensemble import Ensemble
from blockloop.engine.runtime.staggered import StaggeredLanes


def test_later_stages_leave_the_earlier_ones_alone():
    d = diagram(u=b.Input(), y=(b.Expression("u + 0 * y"), {"u": "u", "y": "y"}))
    d.add("lag", b.TransportDelay(d.parameter("time", 0.05)), "u")
    stages = compile(d)
    nodes = list(stages.traced.graph.nodes)
    assert len(stages.executable.plan.graph.nodes) > len(nodes)
    assert stages.traced.graph.nodes == nodes
    assert (stages.model.structural, stages.traced.model.structural) == (set(), {"time"})
    assert stages.traced.model.instances["y"].in_loop
    assert not stages.model.instances["y"].in_loop
    for stage in (stages.model, stages.traced, stages.columns, stages.executable):
        with pytest.raises(dataclasses.FrozenInstanceError):
            stage.name = "other"


def test_a_part_has_only_its_own_blocks_and_the_model_keeps_all():
    d = diagram(u=b.Sine(), y=(b.Sum("++"), ["u", 1]))
    stages = compile(d, mode=Mode.EXPORT, selection=Selection(["y"], by_record=False))
    assert [port.block for port in stages.part.sensed] == ["u"]
    assert {i.owner or i.name for i in stages.traced.model.instances.values()} == {"y"}
    assert "u" in stages.model.instances


def test_what_is_set_belongs_to_the_run(compiled):
    d = diagram(1, 2)
    d.add("y", b.Sine(d.parameter("a", 0.0), bias=d.parameter("c", 1.0), frequency=0, phase=1))
    simulation = bl.Simulation(d, compiled=compiled)
    simulation.set("c", 3.0)
    simulation.set("a", 2.0)
    close(simulation["y"], 3 + 2 * np.sin(1))
    assert (
        simulation.model.definitions["c"].value == simulation.model.instances["y"].block.bias == 1
    )


class Halvings(bl.Block):
    """Counts how often its input can be halved: few passes, of the ten million that it may take."""

    def output(self, t, x, u):
        return self.context.while_loop(
            lambda left, count: left > 1,
            lambda left, count: (left / 2, count + 1),
            u,
            0.0,
            limit=10**7,
        )[1]


def halvings():
    return diagram(1, 128, t=b.Clock(), y=(Halvings(), "t"))


def test_a_slice_is_bounded_by_what_its_loops_could_cost():
    times = []
    result = bl.Simulation(halvings()).run(times.append)
    assert result["y"][-1] == 7
    assert np.diff([0, *times, 128]).max() == 10


def test_staggered_runs_go_on_across_slices():
    ensemble = Ensemble(halvings(), {}, {"record": ["t", "y"]}, last_only=True)
    lanes = StaggeredLanes(ensemble, 3)
    lanes.restart(np.arange(3), Cases({}, np.zeros(3)), until=8)
    lanes.advance(8)
    lanes.restart(np.array([1]), Cases({}, np.zeros(1)), until=0)
    lanes.advance(16)
    close(lanes.columns(), [[32, 16, 32], [5, 4, 5]])
