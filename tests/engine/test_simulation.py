import _thread
import concurrent.futures
import pickle
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.io
from helpers import close, diagram, run

import blockloop as bl
from blockloop import blocks as b


@pytest.fixture
def cruise():
    d = bl.load("cruise_control")
    d.step, d.stop = "10 ms", 2
    d.parameter("T", "20 ms")
    d.add("noise", b.Noise(sample_time="$T"))
    d.add("late", b.TransportDelay(0.5), "car")
    d.add("more", b.Scope(), ["noise", "late"])
    return d


def test_every_way_to_run_gives_the_same_bits(cruise, compiled):
    whole = bl.simulate(cruise, compiled=compiled)
    simulation = bl.Simulation(cruise, compiled=compiled)
    for _ in range(150):
        simulation.advance()
        assert simulation["car"] == whole["car"][simulation.tick]
        assert simulation["error"] == whole["ref"][simulation.tick] - simulation["car"]
    stepped = simulation.run()
    simulation.reset()
    assert np.array_equal(stepped.rows, whole.rows)
    assert np.array_equal(simulation.run().rows, whole.rows)


def test_setting_a_parameter_does_not_recompile(cruise, compiles):
    simulation = bl.Simulation(cruise)
    first = simulation.run()
    kept = first.rows.copy()
    simulation.set("kp", 300)
    simulation.set("mass", 1200)
    simulation.reset()
    second = simulation.run()
    assert len(compiles) == 1
    assert np.array_equal(first.rows, kept)
    assert np.array_equal(second.rows, bl.simulate(cruise, {"kp": 300, "mass": 1200}).rows)


def test_blocks_due_on_this_tick_see_what_is_set(compiled):
    hold = b.ZeroOrderHold(sample_time=2)
    d = diagram(1, 4, u=b.Input(), held=(hold, "u"), y=(b.Integrator(), "u"))
    simulation = bl.Simulation(d, compiled=compiled)
    for value in (1, 2, 3, 4):
        simulation.set("u", value)
        simulation.advance(1)
    result = simulation.run()
    assert result["held"].tolist() == [1, 1, 3, 3, 4]
    close(result["y"], [0, 1, 3, 6, 10])


def test_a_blocks_own_parameter_can_be_set_in_the_run(compiled):
    simulation = bl.Simulation(
        diagram(1, 4, g=(b.Gain(1), 1), y=(b.Integrator(), "g")), compiled=compiled
    )
    for gain in (10, 100):
        simulation.advance(1)
        simulation.set("g.gain", gain)
    close(simulation.run()["y"], [0, 1, 11, 111, 211])


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("T", "40 ms", "structural"),
        ("late.delay", 0.3, "structural"),
        ("error.signs", "++", "structural"),
        ("pid.sample_time", 0.04, "structural"),
        ("kpp", 1, "Did you mean 'kp'"),
        ("pid.kii", 1, "pid.ki"),
        ("kp", np.nan, "NaN"),
        ("kp", np.inf, "finite"),
        ("kp", [1, 2], "shape"),
        ("kp", "high", "numbers"),
        ("mass", 0, "structural"),
        ("mass", 1e-3, "stable pole"),
        ("noise.std", -1, "negative"),
    ],
)
def test_a_bad_set_is_refused_and_changes_nothing(cruise, name, value, message):
    cruise.solver = "rk4"
    simulation = bl.Simulation(cruise)
    simulation.advance(1.5)
    with pytest.raises(bl.DiagramError, match=message):
        simulation.set(name, value)
    assert np.array_equal(simulation.run().rows, bl.simulate(cruise).rows)


def test_a_set_may_add_a_switch(compiled):
    d = diagram(0.1, 2, t=b.Clock(), u=(b.Saturation(-1, np.inf), "t"), x=(b.Integrator(), "u"))
    simulation = bl.Simulation(d, compiled=compiled)
    simulation.advance(0.5)
    simulation.set("u.upper", 1.05)
    close(simulation.run()["x"][-1], 1.05**2 / 2 + 1.05 * 0.95, atol=1e-9)


@pytest.mark.parametrize(("first", "second"), [("rk4", "auto"), ("auto", "rk4")])
def test_a_snapshot_goes_on_under_another_solver(first, second, compiled):
    d = diagram(0.01, 1, x=(b.Integrator(1), "f"), f=(b.Gain(-1), "x"))
    before = bl.Simulation(d, solver=first)
    before.advance(0.5)
    after = bl.Simulation(d, solver=second, compiled=compiled)
    after.restore(before.snapshot())
    result = after.run()
    close(result["x"], np.exp(-np.linspace(0.5, 1, 51)), atol=1e-9)


def test_parameters_do_arithmetic_and_depend_on_each_other():
    d = diagram()
    mass = d.parameter("mass", 4)
    weight = d.parameter("weight", mass * 9.81)
    d.add("y", b.Constant([-1 / mass, np.sqrt(mass) ** 3, weight - (mass - 1)]))
    simulation = bl.Simulation(d)
    simulation.set("mass", 1)
    close(run(d)["y"][0], [-0.25, 8, 36.24])
    close(simulation["y"], [-1, 1, 9.81])


def test_a_snapshot_continues_bit_for_bit(cruise, compiled):
    simulation = bl.Simulation(cruise, seed=5, compiled=compiled)
    simulation.advance(1.23)
    simulation.set("kp", 500)
    snapshot = pickle.loads(pickle.dumps(simulation.snapshot()))
    rest = simulation.run().rows[123:]
    for other in (simulation, bl.Simulation(pickle.loads(pickle.dumps(cruise)), compiled=compiled)):
        other.restore(snapshot)
        result = pickle.loads(pickle.dumps(other.run()))
        assert result.time[0] == 1.23
        assert np.array_equal(result.rows, rest)
    with pytest.raises(bl.DiagramError, match="another diagram"):
        bl.Simulation(bl.load("cruise_control"), step="10 ms").restore(snapshot)


def test_what_is_recorded():
    d = diagram(0.1, 1, r=b.Trajectory("circle"), t=b.Clock(), y=(b.Integrator(), 1))
    assert run(d).signals == ["r.position", "r.velocity", "r.acceleration", "r.yaw", "t", "y"]
    d.add("scope", b.Scope(), "r.position[0:2]")
    result = run(d, record=["y"], record_every=0.4)
    assert result.time.tolist() == [0, 0.4, 0.8, 1]
    assert result["r.position[0:2]"].shape == (4, 2)
    close(result["r.position[1]"], np.sin(2 * np.pi * result.time / 10))
    assert "y.y" in result
    with pytest.raises(KeyError, match="not recorded"):
        result["r.position"]


def test_an_endless_run_hands_its_rows_over_in_pieces():
    simulation = bl.Simulation(diagram(1, "inf", t=b.Clock()), record_every=3)
    pieces = []
    for ticks in (1, 1, 4, 1000, 2, 3):
        simulation.advance(ticks)
        pieces.append(simulation.take_rows())
    for name in ("t", "time"):
        assert np.concatenate([p[name] for p in pieces]).tolist() == list(range(0, 1011, 3))
    with pytest.raises(bl.DiagramError, match="no end"):
        simulation.run()


@pytest.mark.parametrize(
    ("entries", "message", "last"),
    [
        (
            {"x": (b.Integrator(1), "f"), "f": (b.Expression("x**2"), "x")},
            "'x' at t = 1.0.*state",
            1.02,
        ),
        (
            {"x": b.Clock(), "f": b.Expression("1 / (t - 0.5)")},
            "'f' at t = 0.5 s: 'f' became",
            0.49,
        ),
        (
            {"x": (b.UnitDelay(1), "g"), "g": (b.Gain(1e200), "x")},
            "'x' at t = 0.01 s: its state",
            0.01,
        ),
        ({"x": (b.Delay(99), "g"), "g": b.Expression("log(0.1 - t)")}, "'x' at t = 0.1 s", 0.1),
    ],
)
def test_nan_fails_the_run_and_keeps_its_rows(entries, message, last, compiled):
    record = [name for name in entries if name == "x" or "t - 0.5" in str(entries[name])]
    # Before a runaway overflows, auto stops at its pole.
    solver = "rk4" if isinstance(entries.get("f"), tuple) else "auto"
    with pytest.raises(bl.SimulationError, match=message) as failure:
        bl.simulate(diagram(0.01, 2, **entries), record=record, compiled=compiled, solver=solver)
    assert failure.value.result.time[-1] == last
    assert np.isfinite(failure.value.result.rows).all()


def test_ctrl_c_keeps_the_rows_and_the_run_can_go_on():
    simulation = bl.Simulation(
        diagram(1, 1e13, y=(b.Integrator(), 1)), record_every=1e7, solver="euler"
    )

    def interrupt(time):
        if time > 3e7:
            threading.Thread(target=_thread.interrupt_main).start()

    with pytest.raises(KeyboardInterrupt) as stopped:
        simulation.run(interrupt)
    result = stopped.value.result
    assert len(result.time) > 3
    assert np.array_equal(result["y"], result.time)
    simulation.advance(5)
    assert simulation["y"] == simulation.time


def test_a_recording_too_large_for_memory_is_refused():
    with pytest.raises(bl.DiagramError, match=r"GB.*record_every"):
        bl.simulate(diagram(1, 1e13, t=b.Clock()))


def test_many_stiff_states_that_do_not_touch():
    rates = np.linspace(1, 1e5, 500)
    d = diagram(0.1, 1, x=(b.Integrator(np.ones(500)), "f"), f=(b.Gain(-rates), "x"))
    result = bl.simulate(d, record="x")
    assert result.solver.stiff_steps
    np.testing.assert_allclose(result["x"], np.exp(-np.outer(result.time, rates)), atol=1e-5)


def test_steps_allocate_nothing(cruise):
    simulation = bl.Simulation(cruise, stop=1e4, record_every=1e3)
    simulation.run()  # The ticks that the solver doubts compile more code.
    simulation.reset()
    tracemalloc.start()
    simulation.run()
    # Less than a byte a step. It is two checkpoints of the delay's history.
    assert tracemalloc.get_traced_memory()[1] < 500_000
    tracemalloc.stop()


def test_simulations_run_side_by_side_in_threads(cruise):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda kp: bl.simulate(cruise, {"kp": kp}), [100, 200] * 4))
    assert np.array_equal(results[0].rows, results[6].rows)
    assert np.array_equal(results[1].rows, bl.simulate(cruise, {"kp": 200}).rows)


@pytest.mark.parametrize("suffix", [".csv", ".npz", ".mat", ".parquet"])
def test_results_are_saved_without_loss(tmp_path, suffix):
    d = diagram(r=b.Trajectory("circle"), file=b.Noise(sample_time=0.01))
    result, path = bl.simulate(d, record=["file", "r.position"]), tmp_path / f"out{suffix}"
    result.save(path)
    if suffix in (".csv", ".parquet"):
        table = pd.read_csv(path, engine="pyarrow") if suffix == ".csv" else pd.read_parquet(path)
        assert list(table) == ["time", "file", *(f"r.position[{i}]" for i in range(3))]
        assert np.array_equal(table, result.to_pandas())
    elif suffix == ".npz":
        with np.load(path) as arrays:
            assert np.array_equal(arrays["r.position"], result["r.position"])
    else:
        assert np.array_equal(scipy.io.loadmat(path)["r_position"], result["r.position"])
    replay = diagram(y=b.FromFile(path, "r.position"), z=b.FromFile(path, "file", "hold"))
    assert np.array_equal(run(replay).rows, np.roll(result.rows, -1, axis=1))


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    result, path = bl.simulate(diagram(t=b.Clock())), tmp_path / "out.npz"
    path.write_text("old")

    def full_disk(*args, **kwargs):
        raise OSError("No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array", full_disk)
    with pytest.raises(OSError, match="No space"):
        result.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_names_stay_text_in_csv(tmp_path):
    bl.simulate(diagram(**{"=a,b": b.Clock(), "time": b.Constant(1)})).save(tmp_path / "out.csv")
    assert list(pd.read_csv(tmp_path / "out.csv")) == ["time", "'=a,b", "time_"]


def test_the_block_that_stops_a_run_has_its_present_value_in_the_last_row(compiled):
    class Falling(bl.Block):
        gain: float = 1.0

        def initial_state(self):
            return 2.5

        def update(self, t, x, u):
            return x - 1

        def output(self, t, x, u):
            if x < 0:
                raise bl.StopRun
            return self.gain * x + u

    d = diagram(1, 9, t=b.Clock(), y=(Falling(), "t"))
    simulation = bl.Simulation(d, {"y.gain": 2}, compiled=compiled)
    simulation.set("y.gain", 4)
    assert simulation.run()["y"].tolist() == [10, 7, 4, 1]
