import contextlib
from unittest import mock

import numpy as np
import pytest
from c_code import exported, side_by_side
from helpers import close, diagram, run
from hypothesis import given, settings
from hypothesis import strategies as st

import blockloop as bl
from blockloop import blocks as b
from blockloop.engine.backend import continuous, gate_choice, updates


def feedback(plant):
    return diagram(0.01, 1, error=(b.Sum("+-"), [1, "plant"]), plant=(plant, "error"))


def test_a_singular_loop_is_refused_with_its_signals_in_order():
    d = diagram(a=(b.Sum(), [1, "c"]), b=(b.Gain(2), "a"), c=(b.StateSpace(-1, 1, 1, 0.5), "b"))
    with pytest.raises(bl.DiagramError, match="algebraic loop: a -> b -> c -> a"):
        bl.simulate(d)


class Linear(bl.Block):
    d: float = 0.0

    def output(self, t, x, u):
        return x + self.d * u

    def derivative(self, t, x, u):
        return u - x


@pytest.mark.parametrize(
    "plant", [b.StateSpace(-1, 1, 1, 0), b.TransferFunction([0, 1], [0, 1, 1]), Linear()]
)
def test_a_loop_without_feedthrough_runs(plant):
    assert run(feedback(plant))["plant"][-1] == pytest.approx(0.432332, abs=1e-6)


@pytest.mark.parametrize("plant", [b.StateSpace(-1, 1, 1, "$d"), Linear("$d")])
def test_a_zero_that_removes_feedthrough_is_structural(plant):
    d = feedback(plant)
    d.parameter("d", 0)
    assert run(d)["plant"][-1] == pytest.approx(0.432332, abs=1e-6)
    with pytest.raises(bl.DiagramError, match="structural"):
        bl.Simulation(d).set("d", 1)
    assert bl.simulate(d, {"d": 1})["plant"][-1] == pytest.approx(2 / 3 - np.exp(-1.5) / 6)


def test_feedthrough_is_found_for_each_port():
    class Mass(bl.Block):
        outputs = ("position", "acceleration")

        def initial_state(self):
            return np.array([1.0, 0.0])

        def output(self, t, x, force):
            a, b = force
            if a + b > 5:
                raise ValueError
            return x[0], a + b

        def derivative(self, t, x, force):
            return np.array([x[1], np.sum(force)])

    result = run(diagram(m=(Mass(), "spring"), spring=(b.Gain([-0.5, -0.5]), "m.position")))
    close(result["m.acceleration"], -np.cos(result.time), atol=1e-9)


def test_a_scalar_state_grows_around_a_loop():
    rotate = b.Gain([[0, 1], [-1, 0]])
    d = diagram(x=(b.Integrator(1), "rate"), rate=(rotate, "x"), last=(b.UnitDelay(), "x[1]"))
    result = run(d)
    close(result["x"][:, 0], np.cos(result.time) + np.sin(result.time), atol=1e-9)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"y": b.Gain(2)}, r"'y': input 'u' is not connected"),
        ({"y": (b.Sum(), [1])}, r"input 'u2' is not connected"),
        (
            {"plant": b.Clock(), "y": (b.Gain(2), "plnat")},
            r"no block 'plnat'. Did you mean 'plant'",
        ),
        ({"r": b.Trajectory(), "y": (b.Gain(2), "r")}, r"several outputs.*r\.position"),
        ({"r": b.Trajectory(), "y": (b.Gain(2), "r.postion")}, r"Did you mean 'position'"),
        ({"r": b.Trajectory(), "y": (b.Gain(2), "r.position[3]")}, r"has the shape \(3,\)"),
        ({"y": (b.Sum(), [[1, 2], [1, 2, 3]])}, r"'y'.*\(2,\) and \(3,\)"),
        ({"y": (b.Sum(), [[1], [1, 2, 3]])}, r"only a scalar"),
        ({"y": (b.Integrator([0, 0]), [[1, 2, 3]])}, r"state has the shape \(2,\)"),
        ({"z": (b.Gain(1), "y[1]"), "y": (b.Gain([1, 2]), [[1, 2, 3]])}, r"block 'y'"),
        ({"m": (b.Mux(), [1, "y"]), "y": (b.UnitDelay(), "m")}, r"grows each time round a loop"),
        ({"y": (b.Gain("$k"), 1)}, r"no parameter 'k'"),
    ],
)
def test_bad_wiring_names_its_cause(entries, message, compiled):
    with pytest.raises(bl.DiagramError, match=message):
        bl.simulate(diagram(**entries), compiled=compiled)


def test_wires_can_be_made_later():
    d = diagram(t=b.Clock(), sum=b.Sum("+-"), scope=b.Scope())
    for source, target in [(1, "sum.u2"), ("t", "sum"), ("sum", "scope.speed"), ("t", "scope")]:
        d.connect(source, target)
    assert run(d).signals == ["sum", "t"]
    assert run(d)["sum"][0] == -1
    with pytest.raises(bl.DiagramError, match="already wired"):
        d.connect("t", "sum.u1")


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_long_chain_of_like_blocks_is_rolled_into_loops_and_stays_right(shuffled):
    count, rng = 90, np.random.default_rng(0)
    d = bl.Diagram(step=0.01, stop=0.1)
    spring = d.parameter("k", 3)
    for i in rng.permutation(count) if shuffled else range(count):
        neighbours = {"left": f"x{i - 1}" if i else 1, "right": f"x{(i + 1) % count}"}
        d.add(f"f{i}", b.Expression("sin(left - x) + right - x"), {"x": f"x{i}", **neighbours})
        d.add(f"a{i}", b.Gain(spring * (2 + i % 5)), f"f{i}")
        d.add(f"v{i}", b.Integrator(), f"a{i}")
        d.add(f"x{i}", b.Integrator(np.cos(i)), f"v{i}")
    run(d)
    units = bl.Simulation(d).compilation.executable.plan.routines["derivative"].units
    assert sum(len(unit.nodes) for unit in units) < 30


RATES = st.sampled_from([{}, {"sample_time": 0.02}, {"sample_time": 0.03, "sample_offset": 0.01}])
NUMBERS = st.sampled_from([-1.5, 0.3, 2.0, "$k", [0.5, -0.25]])


@st.composite
def diagrams(draw):
    d = diagram(0.01, 0.15, s0=b.Sine(frequency=3), s1=b.Noise(sample_time=0.04))
    d.solver = draw(st.sampled_from(["euler", "heun", "rk3", "rk4"]))
    add_blocks(draw, d, draw(st.integers(2, 9)))
    return d


@st.composite
def subsystems(draw, depth):
    """Its inputs are `s0` and `s1`, and its output is one of its signals."""
    d = diagram(None, None, s0=b.Input(), s1=b.Input())
    count = draw(st.integers(2, 6))
    add_blocks(draw, d, count)
    sources = [f"s{i}" for i in range(count + 2)]
    if depth and draw(st.booleans()):
        sources.append(add_subsystem(draw, d, "inner", sources, depth - 1))
    d.add("y", b.Output(), draw(st.sampled_from(sources[::-1])))
    return d


def add_subsystem(draw, d, name, sources, depth):
    switch = b.Pulse(draw(st.sampled_from([0.02, 0.05, 0.08])), amplitude="$k")
    on = draw(st.sampled_from([switch, b.Step(0.06)]))
    wires = {port: draw(st.sampled_from(sources)) for port in ("s0", "s1")}
    inner, rate = draw(subsystems(depth)), draw(RATES)
    wires["enable"] = d.add(f"{name}_on", on)
    d.add(name, inner, wires, parameters={"k": "$k"}, **rate)
    return name


@st.composite
def gated_diagrams(draw):
    """Subsystems that `k` disables when it turns negative. A wire may reach into the first."""
    d = draw(diagrams())
    sources = list(d.entries)
    for name in ("a", "b")[: draw(st.integers(1, 2))]:
        sources.append(add_subsystem(draw, d, name, sources, depth=2))
    d.add("after", b.Integrator(), draw(st.sampled_from([sources[-1], "a/s2", "a/s3"])))
    inside = draw(st.sampled_from(["after", "a/s2", "a/s3"]))
    d.record = list(dict.fromkeys(["after", sources[-1], inside]))
    return d


def add_blocks(draw, d, count):
    """Blocks with feedthrough read only earlier ones, so that no loop is algebraic."""
    d.parameter("k", 0.7)
    for i in range(2, count + 2):
        earlier, anywhere = (st.integers(0, end).map("s{}".format) for end in (i - 1, count + 1))
        number, rate = draw(NUMBERS), draw(RATES)
        block, sources = draw(
            st.sampled_from(
                [
                    (b.Gain(number, **rate), [earlier]),
                    (b.Sum("+-", **rate), [earlier, earlier]),
                    (b.Expression("tanh(a) * cos(b + t)", **rate), [earlier, earlier]),
                    (b.PID(number, 2, 0.01, lower=-1, upper=1, **rate), [earlier]),
                    (b.RateLimiter(3, **rate), [earlier]),
                    (b.MovingAverage(3, **rate), [earlier]),
                    (b.Integrator(number), [anywhere]),
                    (b.Integrator(number, -1.6, 2.1), [anywhere, earlier]),
                    (b.TransferFunction([1], [1, 2, "$k"]), [anywhere]),
                    (b.TransportDelay(0.025, number), [anywhere]),
                    (b.UnitDelay(number, **rate), [anywhere]),
                    (b.Delay(40, number, **rate), [anywhere]),
                ]
            )
        )
        d.add(f"s{i}", block, [draw(source) for source in sources])


@given(diagrams(), st.data())
def test_compiled_equals_interpreted_on_random_diagrams(d, data):
    everything = run(d)
    signal = data.draw(st.sampled_from(everything.signals))
    sparse = bl.simulate(d, record=[signal], record_every=0.04)
    assert np.array_equal(sparse[signal], everything[signal][[0, 4, 8, 12, 15]])


@given(diagrams(), st.integers(0, 14))
def test_stepping_and_setting_agree_on_random_diagrams(d, ticks):
    results = []
    for compiled in (True, False):
        simulation = bl.Simulation(d, compiled=compiled)
        simulation.advance(ticks * 0.01)
        before = simulation["s2"]
        simulation.set("k", -0.2)
        results.append(np.append(simulation.run().rows, before))
    close(*results, atol=1e-10)


@contextlib.contextmanager
def gating_everything():
    """Without it, small subsystems get no branches."""
    with (
        mock.patch.object(gate_choice, "_LEAST_WORK", 1),
        mock.patch.object(continuous, "_LEAST_STATES", 1),
        mock.patch.object(updates, "_LEAST_CHECKED", 1),
    ):
        yield


@settings(max_examples=6)
@given(gated_diagrams(), st.integers(0, 9), st.integers(0, 4))
def test_skipping_disabled_subsystems_changes_nothing(d, until_off, until_on):
    results = []
    for compiled in (True, False):
        with gating_everything():
            simulation = bl.Simulation(d, compiled=compiled)
        read = []
        for ticks, k in ((until_off, -0.2), (until_on, 0.4)):
            simulation.advance(ticks * 0.01)
            read += [simulation["a/s2"], simulation["a"]]
            simulation.set("k", k)
            read += [simulation["a/s3"], simulation["a"]]
        results.append(np.concatenate([simulation.run().rows, *read], axis=None))
    close(*results, atol=1e-10)


@settings(max_examples=3)
@given(gated_diagrams())
def test_lanes_and_c_skip_disabled_subsystems_alike(tmp_path_factory, d):
    values = [0.7, -0.2]
    expected = [bl.simulate(d, {"k": k}, compiled=False) for k in values]
    with gating_everything():
        runs = bl.sweep(d, {"k": values})
        rows = side_by_side(expected[0], d.record)
        close(exported(d, tmp_path_factory.mktemp("c"), rows.shape), rows, atol=1e-10)
    for signal in d.record:
        close(runs[signal], [result[signal] for result in expected], atol=1e-10)


def test_replace_changes_a_block_or_some_of_its_wires():
    d = bl.Diagram(step=1, stop=1)
    d.add("y", b.Sum("+-"), [5, 2])
    d.replace("y", inputs={"u2": 1})
    assert bl.simulate(d)["y"][0] == 4
    d.replace("y", b.Sum("++"))
    assert bl.simulate(d)["y"][0] == 6
    with pytest.raises(bl.DiagramError, match="has no input"):
        d.replace("y", b.Gain(2))
    assert bl.simulate(d)["y"][0] == 6
