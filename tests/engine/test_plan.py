"""What compiled code skips, and what it rolls into loops."""

import dataclasses
import sys

import numpy as np
import pytest
from c_code import exported, host_cupy, side_by_side
from helpers import close, diagram, run, samples

import blockloop as bl
from blockloop import blocks as b
from blockloop.engine.ir.graph import ONE

LAG = b.TransferFunction([1], [1, 1])
FILTER = b.DiscreteTransferFunction([0.1, 0.1], [1, -0.9, 0.1], sample_time=0.02)


def in_series(block, count):
    inner = diagram(None, None, b0=b.Input())
    for i in range(count):
        inner.add(f"b{i + 1}", block, f"b{i}")
    inner.add("y", b.Output(), f"b{count}")
    return inner


def enabled(inner, count=1):
    """Copies in series, each switched in a rhythm of its own."""
    d = diagram(0.01, 0.12, s0=b.Sine(frequency=3, phase=1))
    for i in range(1, count + 1):
        on = d.add(f"on{i}", b.Pulse(0.04 + 0.02 * (i % 3), amplitude=i))
        d.add(f"s{i}", inner, {"b0": f"s{i - 1}", "enable": on})
    d.record = [f"s{count}", "s1"] if count > 1 else ["s1"]
    return d


def nested(inner):
    outer = diagram(None, None, b0=b.Input(), y=(b.Output(), "s"), on=b.Step(0.02))
    outer.add("shared", in_series(b.Expression("sin(u)"), 3), "b0")
    outer.add("s", inner, {"b0": "shared", "enable": "on"})
    outer.add("twin", b.Integrator(), "shared")
    return outer


def plan_of(d, **options):
    return bl.Simulation(d, **options).compilation.executable.plan


LIMITED = in_series(b.Integrator(0, -1, 1), 9)


@pytest.mark.parametrize(
    "inner",
    [
        in_series(b.Expression("sin(u) + u / 2"), 9),
        in_series(FILTER, 9),
        in_series(b.Delay(40), 9),
        in_series(LAG, 40),
        LIMITED,
        in_series(b.StateSpace(0.01 - np.eye(40), np.ones(40), np.ones(40)), 1),
        nested(in_series(LAG, 9)),
    ],
)
def test_a_disabled_subsystem_leaves_no_more_work_than_an_empty_one(inner):
    def ungated(plan):
        units = [
            unit
            for name in ("outputs", "update", "derivative")
            for unit in plan.routines[name].units
        ]
        nodes = [i for unit in units if unit.gate == ONE for i in unit.nodes]
        states = sum(segment.size for segment in plan.segments if segment.gate == ONE)
        return states + sum(plan.graph.nodes[index].size for index in nodes)

    # Under auto a limit is a jump, and jumps come before the tick's gates are known.
    solver = "rk4" if inner is LIMITED else "auto"
    full, empty = (plan_of(enabled(each), solver=solver) for each in (inner, in_series(LAG, 0)))
    # An inner gate is still sampled, and a lone state is still summed.
    assert ungated(full) <= ungated(empty) + 10


def test_like_subsystems_share_a_vector_where_that_saves_more_than_their_gates():
    inner = in_series(LAG, 1)
    inner.add("wave", b.Expression("sin(u) * exp(u)"), "b1")
    inner.add("sum", b.Integrator(), "wave")
    inner.replace("y", inputs={"u": "sum"})
    assert plan_of(enabled(inner, 3)).gates.tested
    d = enabled(inner, 33)
    assert not plan_of(d).gates.tested
    for i in range(1, 34):
        d.replace(f"s{i}", inputs={"b0": f"s{i - 1}", "enable": "on1"})
    assert len(plan_of(d).gates.tested) == 1
    run(d)


def test_float32_and_the_gpu_skip_disabled_subsystems_alike(tmp_path, monkeypatch):
    inner = in_series(b.Integrator(0.1, -1, 0.11), 5)
    inner.add("sum", b.DiscreteIntegrator(np.ones(33), sample_time=0.02), "b5")
    inner.add("timer", b.Expression("t + u[0]", sample_time=0.01), "sum")
    inner.replace("y", inputs={"u": "timer"})
    d = enabled(nested(inner), 2)
    expected = run(d)
    rows = side_by_side(expected, d.record)
    close(exported(d, tmp_path, rows.shape, dtype="float32"), rows, atol=1e-6)
    monkeypatch.setitem(sys.modules, "cupy", host_cupy(tmp_path))
    close(bl.sweep(d, runs=2, device="cuda")["s2"][1], expected["s2"])


def test_a_value_that_changed_while_disabled_is_up_to_date():
    inner = in_series(b.Integrator(), 8)
    inner.add("square", b.Expression("u**2 + sin(u)"), "b0")
    inner.replace("b1", b.StateSpace(0, 3, 1), inputs={"u": "square"})
    d = diagram(1, 7, slow=b.Clock(sample_time=4), on=samples([1, 1, 0, 0, 0, 0, 1, 1]))
    d.add("s", inner, {"b0": "slow", "enable": "on"})
    assert run(d, record="s/b1")["s/b1"][-1] == pytest.approx(3 * (16 + np.sin(4)))


@pytest.mark.parametrize("method", ["derivative", "update"])
def test_an_infinite_first_state_fails_even_while_disabled(method, compiled):
    class Unbounded(bl.Block):
        def initial_state(self):
            return np.full(40, np.inf)

        def output(self, t, x, u):
            return np.sum(np.tanh(x))

    setattr(Unbounded, method, lambda self, t, x, u: x + u)
    d = diagram(1, 3, on=b.Step(2), s=(in_series(Unbounded(), 1), {"b0": 1, "enable": "on"}))
    with pytest.raises(bl.SimulationError, match="'s/b1' at t = 0 s"):
        bl.simulate(d, compiled=compiled, record="s")


@pytest.mark.parametrize(
    "inner", [in_series(LAG, 8), in_series(FILTER, 4), in_series(b.Delay(40), 1)]
)
def test_many_like_subsystems_become_loops_and_stay_right(inner):
    d = enabled(inner, 36)
    d.stop = 0.04
    simulation = bl.Simulation(d)
    plan = simulation.compilation.executable.plan
    assert any(unit.rounds for unit in plan.routines["update"].units)
    interpreted = bl.Simulation(d, compiled=False)
    close(simulation.run().rows, interpreted.run().rows)
    close(simulation["s20/b1"], interpreted["s20/b1"])


class Guarded(bl.Block):
    limit: float

    def output(self, t, x, u):
        if u > self.limit:
            raise ValueError("too high")
        return 1.01 * u


def test_a_check_in_a_loop_names_its_own_block_in_each_lane():
    d = diagram(1, 1, g0=b.Input(1))
    for i in range(60):
        d.add(f"g{i + 1}", Guarded(100), f"g{i}")
    d.record = ["g60"]
    assert any(unit.rounds for unit in plan_of(d).routines["outputs"].units)
    runs = bl.sweep(d, {"g0.value": [1, 100 / 1.01**20.5, 100 / 1.01**40.5]})
    close(runs["g60"][0], 1.01**60)
    assert "'g22'" in runs.causes[1]
    assert "'g42'" in runs.causes[2]


def test_nothing_changes_a_program_or_its_plan():
    simulation = bl.Simulation(enabled(in_series(LAG, 9)))
    compilation = simulation.compilation
    plan, nodes = compilation.executable.plan, len(compilation.program.graph.nodes)
    before = dict(plan.sizes), dict(plan.places), len(plan.graph.nodes)
    assert simulation["s1/b0"] == pytest.approx(np.sin(1))
    compilation.plan()
    assert (plan.sizes, plan.places, len(plan.graph.nodes)) == before
    assert len(compilation.program.graph.nodes) == nodes
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan.freezes_rows = True
