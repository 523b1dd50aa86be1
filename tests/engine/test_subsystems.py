import numpy as np
import pytest
from helpers import close, diagram, run, samples

import blockloop as bl
from blockloop import blocks as b


def wrapping(block, **parameters):
    inner = diagram(None, None, u=b.Input(), lag=(block, "u"), y=(b.Output(), "lag"))
    for name, value in parameters.items():
        inner.parameter(name, value)
    return inner


def test_independent_paths_through_a_subsystem_make_no_loop():
    inner = wrapping(b.TransferFunction([1], [1, 1]))
    inner.add("v", b.Input())
    inner.add("gain", b.Gain(-1), "v")
    inner.add("z", b.Output(), "gain")
    d = diagram(sum=(b.Sum(), [1, "both.z"]), both=(inner, {"u": "sum", "v": "both.y"}))
    result = run(d)
    assert result["both.y"][-1] == pytest.approx(0.432332, abs=1e-6)
    assert np.array_equal(result["both/lag"], result["both.y"])


def test_each_copy_has_its_own_parameters_and_random_numbers():
    inner = wrapping(b.Gain("$k"), k=1)
    inner.add("noise", b.Noise(sample_time=0.01))
    d = diagram(plain=(inner, [[1, 2]]), other=(inner, 1), third=(inner, 1))
    d.add("tied", inner, 1, parameters={"k": 2 * d.parameter("k", 5)})
    result = run(d, parameters={"other.k": 3, "third/lag.gain": 4})
    assert [result[name][0].tolist() for name in d.entries] == [[1, 2], 3, 4, 10]
    assert result["plain/noise"][0] != result["other/noise"][0]
    simulation = bl.Simulation(d)
    simulation.set("k", 7)
    simulation.set("other/k", 8)
    assert (simulation["tied"], simulation["other"]) == (14, 8)


def test_deep_nesting_costs_nothing_at_run_time():
    def operations(depth):
        block = b.LowPass(1)
        for _ in range(depth):
            block = wrapping(block)
        plan = bl.Simulation(
            diagram(t=b.Clock(), y=(block, "t")), record="y"
        ).compilation.executable.plan
        return [len(unit.nodes) for function in plan.routines.values() for unit in function.units]

    assert operations(60) == operations(0)


def test_a_subsystems_rate_goes_to_blocks_that_neither_flow_nor_have_one():
    inner = wrapping(b.Gain(1))
    inner.add("own", b.Gain(1, sample_time=2), "u")
    inner.add("flows", b.Integrator(), "u")
    d = diagram(1, 4, t=b.Clock())
    d.add("s", wrapping(inner), "t", sample_time=3)
    result = run(d)
    assert result["s"].tolist() == [0, 0, 0, 3, 3]
    assert result["s/lag/own"].tolist() == [0, 0, 2, 2, 4]
    close(result["s/lag/flows"], result.time**2 / 2)


def test_a_disabled_subsystem_freezes_its_states_and_holds_its_outputs():
    calls = []
    inner = wrapping(b.Integrator())
    inner.add("count", b.DiscreteIntegrator(), 1)
    inner.add("late", b.Delay(40), "count")
    inner.add("echo", b.Output(), "u")
    inner.add("call", b.Callback(lambda t, u: calls.append(t)), "u")
    inner.add("check", b.Assert(), "outer")
    inner.add("outer", b.Input())
    d = diagram(1, 6, on=samples([0, 1, 1, 0, -1, 1, 1]), t=b.Clock())
    d.add("s", inner, {"u": "t", "enable": "on", "outer": "on"})
    result = run(d)
    assert result["s.echo"].tolist() == [0, 1, 2, 2, 2, 5, 6]
    assert result["s/count"].tolist() == [0, 0, 1, 1, 1, 2, 3]
    close(result["s/lag"], [0, 0, 1.5, 4, 4, 4, 9.5])
    assert calls == [1, 2, 5, 6] * 2


def test_an_outer_enable_overrules_an_inner_one():
    outer = diagram(
        None, None, y=(b.Output(), "s"), s=(wrapping(b.Integrator()), {"u": 1, "enable": 1})
    )
    result = run(diagram(1, 3, on=samples([1, 0, 0, 1]), o=(outer, {"enable": "on"})))
    close(result["o/s/lag"], [0, 1, 1, 1])


def test_bad_subsystems_are_refused():
    inner = wrapping(b.Gain("$gain"), gain=1)
    with pytest.raises(bl.DiagramError, match="'s': input 'u' is not connected"):
        bl.simulate(diagram(s=inner))
    with pytest.raises(bl.DiagramError, match="Did you mean 'gain'"):
        bl.simulate(diagram(s=(b.Subsystem(inner, {"gian": 1}), 1)))
    inner.add("itself", inner, 1)
    with pytest.raises(bl.DiagramError, match="includes itself"):
        bl.simulate(diagram(s=(inner, 1)))
    doubling = wrapping(b.Gain(1))
    for _ in range(40):
        doubling = diagram(u=b.Input(), a=(doubling, "u"), b=(doubling, "u"))
    with pytest.raises(bl.DiagramError, match="over 300,000 blocks"):
        bl.simulate(doubling)


def test_a_block_that_would_fail_while_disabled_records_the_same_in_both_modes():
    class Doubling(bl.Block):
        def output(self, t, x, u):
            if u < 0:
                raise ValueError("negative")
            return 2 * u + t

    d = diagram(1, 3, u=samples([2, 1, -1, -2]))
    d.add("s", wrapping(Doubling()), {"u": "u", "enable": "u"})
    result = run(d, record=["s/lag", "s"])
    assert result["s/lag"].tolist() == [4, 3, 0, -1]
    assert result["s"].tolist() == [4, 3, 3, 3]
