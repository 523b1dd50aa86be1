"""Under `auto`: failures, Ctrl-C, snapshots and the back ends."""

import pickle
import signal

import numpy as np
import pytest
from back_ends import driven, on_each_back_end
from c_code import assert_clean
from helpers import diagram
from systems import ode, together

import blockloop as bl
from blockloop import blocks as b
from blockloop.engine.runtime.solver_space import SolverSpace


class Spring(bl.Block):
    frequency: float = 1.0

    inputs = ()

    def initial_state(self):
        return {"place": 1.0, "speed": 0.0}

    def derivative(self, t, x):
        return {"place": x["speed"], "speed": -(self.frequency**2) * x["place"]}

    def output(self, t, x):
        return x["place"]


def test_a_runaway_names_block_state_and_time_and_keeps_its_rows(compiled):
    d = together(0.3, 3, calm=(lambda t, x: -x, 1), wild=(lambda t, x: x * x, [0.1, 1]))
    with pytest.raises(bl.SimulationError, match=r"'wild'.*x\[1\] cannot meet the tol") as failed:
        bl.simulate(d, compiled=compiled, tolerance=1e-4)
    assert failed.value.time == pytest.approx(1, abs=1e-3)
    rows = failed.value.result
    np.testing.assert_allclose(rows["wild"][:, 1], 1 / (1 - np.arange(4) * 0.3), rtol=1e-3)


def test_too_many_steps_fail_one_run_of_a_batch():
    d, frequencies = diagram(0.5, 2, spring=Spring()), np.array([1, 5, 1e4, 9, 3])
    runs = bl.sweep(d, {"spring.frequency": frequencies}, solver="auto", max_steps=200)
    assert runs.failed.tolist() == [False, False, True, False, False]
    assert "needs over 200 steps" in runs.causes[2]
    assert "'spring'" in runs.causes[2] and "x['" in runs.causes[2]
    wanted = np.cos(2 * frequencies[~runs.failed])
    np.testing.assert_allclose(runs["spring"][~runs.failed, -1], wanted, atol=1e-4)


def test_only_a_raise_that_the_solution_reaches_ends_the_run(compiled):
    def decay(t, x):
        if x[0] < 0:
            raise ValueError("a trial step overshot")
        if x[1] > 1.234:
            raise ValueError("the tank is full")
        return np.array([50 * (0.01 - x[0]), 1])

    with pytest.raises(bl.SimulationError, match=r"'x'.*the tank is full") as failed:
        bl.simulate(ode(decay, [1, 0], 0.5, 2), compiled=compiled)
    assert failed.value.time == pytest.approx(1.234, abs=1e-5)
    np.testing.assert_allclose(failed.value.result["x"][:, 0], [1, 0.01, 0.01], atol=1e-6)


def test_ticks_keep_what_belongs_to_them():
    class Counter(bl.Block):
        def initial_state(self):
            return {"ticks": 0.0, "updates": 0.0}

        def derivative(self, t, x, u):
            return {"ticks": self.context.tick / self.context.step}

        def update(self, t, x, u):
            return {"updates": x["updates"] + 1}

        def output(self, t, x, u):
            return np.array([x["ticks"], x["updates"]])

    d = diagram(
        0.1, 1, noise=b.Noise(sample_time=0.1), fast=(b.TransferFunction([1], [0.05, 1]), "noise")
    )
    d.add("counter", Counter(), "fast")
    result, plain = (bl.simulate(d, solver=solver) for solver in ("auto", "rk4"))
    assert result.solver.redone_ticks == 10
    assert np.array_equal(result["noise"], plain["noise"])
    np.testing.assert_allclose(result["counter"], plain["counter"], atol=1e-9)


def test_ctrl_c_works_inside_a_tick_and_the_run_goes_on_after_it(monkeypatch):
    d = diagram(1, 1, spring=Spring(frequency=1e5))
    simulation = bl.Simulation(d, solver="auto", max_steps=10**7)
    wanted, resume, presses = simulation.run(), SolverSpace.resume, [signal.SIGINT]

    def pause(self, reason):
        if presses and 0 < self.stage() < 1:
            signal.raise_signal(presses.pop())
        resume(self, reason)

    monkeypatch.setattr(SolverSpace, "resume", pause)
    simulation.reset()
    with pytest.raises(bl.Interrupted) as stopped:
        simulation.run()
    assert stopped.value.result.time.tolist() == [0]
    result = simulation.run()
    assert np.array_equal(result.rows, wanted.rows)
    assert result.solver == wanted.solver


def test_a_snapshot_goes_on_bit_for_bit_while_sliding_and_stiff():
    d = together(
        0.1,
        3,
        slides=(lambda t, x: t / 2 - np.sign(x), 0.75),
        stiff=(lambda t, x: 1e5 * (np.sin(t) - x), 0),
    )
    simulation = bl.Simulation(d)
    simulation.advance(1.5)
    snapshot, report = pickle.loads(pickle.dumps(simulation.snapshot())), simulation.result().solver
    assert report.stiff_steps and report.sliding == ("slides",)
    wanted = simulation.run()
    for twin in (simulation, bl.Simulation(d)):
        twin.restore(snapshot)
        result = twin.run()
        assert np.array_equal(result.rows, wanted.rows[15:])
        assert result.solver == wanted.solver


class Everything(bl.Block):
    """A stiff lag, a mass that sticks and slips, and a ball that comes to rest."""

    def initial_state(self):
        return np.array([0, 0.05, 0.02, 0])

    def derivative(self, t, x, u):
        lag, speed, _, climb = x
        return np.array([1e4 * (u - lag), lag - np.sign(speed), climb, -9.81])

    def jump(self, t, x, u):
        return np.array([x[0], x[1], 0, -0.4 * x[3]]) if x[2] <= 0 and x[3] < 0 else x


def everything():
    d = driven(Everything())
    d.solver = "auto"
    return d


def test_every_back_end_agrees(tmp_path):
    report = on_each_back_end(everything(), tmp_path, tolerance=1e-7).solver
    assert report.stiff_steps and report.sliding


def test_exported_float32_code_is_clean_under_the_sanitizers(tmp_path):
    assert_clean(everything(), tmp_path, "float32", tolerance=1e-3)


def test_exported_float64_code_is_clean_under_the_sanitizers(tmp_path):
    d = ode(lambda t, x: 1e4 * (np.floor(7 * t) - x), 0, 0.1, 0.5)
    assert_clean(d, tmp_path, tolerance=1e-6)


def test_a_tick_that_fails_after_ctrl_c_leaves_no_fault_behind(monkeypatch):
    simulation = bl.Simulation(diagram(1, 2, spring=Spring()), {"spring.frequency": 1.0})
    good, wanted, resume, presses = simulation.snapshot(), simulation.run(), SolverSpace.resume, []

    def pause(self, reason):
        if presses and 0 < self.stage() < 1:
            signal.raise_signal(presses.pop())
        resume(self, reason)

    monkeypatch.setattr(SolverSpace, "resume", pause)
    simulation.reset()
    simulation.set("spring.frequency", 1e7)
    presses.append(signal.SIGINT)
    with pytest.raises(bl.Interrupted):
        simulation.run()
    simulation.set("spring.frequency", 1.0)
    simulation.restore(good)
    assert np.array_equal(simulation.run().rows, wanted.rows)


@pytest.mark.parametrize("compiled", [True, False])
def test_a_raise_in_a_jump_is_located_and_cannot_be_a_normal_end(compiled):
    def at_the_top(t, x):
        if x[0] > 0.999:
            raise bl.StopRun
        return x

    d = ode(lambda t, x: np.array([x[1], -x[0]]), [0, 1], 0.3, 3, at_the_top)
    with pytest.raises(bl.SimulationError, match="Raise it in `output`") as failed:
        bl.simulate(d, compiled=compiled)
    assert failed.value.time == pytest.approx(np.arcsin(0.999), abs=1e-4)


def test_a_set_that_adds_a_switch_keeps_what_is_stuck():
    d = diagram(0.1, 3, friction=(b.Friction(coulomb=1), "speed"), edge=b.Step(2.5))
    d.add("net", b.Sum("+-"), [0.6, "friction"])
    d.add("speed", b.Integrator(0.05), "net")
    d.add("other", b.Integrator(), "edge")
    simulation = bl.Simulation(d)
    simulation.advance(2)
    simulation.set("edge.time", 2.55)
    assert simulation["friction"] == pytest.approx(0.6)
    assert simulation.run()["other"][-1] == pytest.approx(0.45)


def test_every_back_end_keeps_off_poles_and_follows_roots(tmp_path):
    d = diagram(
        0.5,
        1.5,
        u=b.Sine(1.1, 0.1, 0.4),
        turn=(b.Solve(), "miss"),
        miss=(b.Expression("sin(z - (3 + abs(u)) * t)"), {"z": "turn", "u": "u"}),
        use=(b.Expression("-z * s / (1e-6 + s)"), {"z": "turn", "s": "left"}),
        left=(b.Integrator([0.3, 1]), "use"),
    )
    result = on_each_back_end(d, tmp_path, tolerance=1e-5)
    np.testing.assert_allclose(result["turn"], (3 + abs(result["u"])) * result.time, atol=1e-12)
    np.testing.assert_allclose(result["left"][-1], 0, atol=1e-6)
