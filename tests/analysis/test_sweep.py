import _thread
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from helpers import DISTINCT_EXAMPLES, close, diagram
from matplotlib import pyplot

import blockloop as bl
from blockloop import blocks as b


@pytest.fixture
def cruise():
    d = bl.load("cruise_control")
    d.step, d.stop = "10 ms", 3
    d.add("noise", b.Noise(sample_time=0.02))
    return d


@pytest.mark.parametrize("name", DISTINCT_EXAMPLES)
def test_each_run_has_the_bits_of_a_single_run(name):
    d = bl.load(name)
    key, parameter = next(iter(d.parameters.items()))
    values = parameter.value * np.linspace(0.9, 1.1, 11)
    stop = 700 * bl.Simulation(d, compiled=False).settings.step
    runs = bl.sweep(d, {key: values}, stop=stop)
    for run in (0, 10):
        assert np.array_equal(runs.rows[run], bl.simulate(d, {key: values[run]}, stop=stop).rows)


def test_large_arrays_and_tables_work_in_lanes():
    A = -np.eye(40) + np.cos(np.arange(1600)).reshape(40, 40) / 40
    d = diagram(0.01, 1, u=b.Sine(frequency="$f"), late=(b.TransportDelay(0.35), "x[0:2]"))
    d.add("x", b.StateSpace(A, np.ones(40), np.eye(40)), "shaped")
    d.add("shaped", b.Lookup1D(np.linspace(-1, 1, 50) ** 3, np.sin(np.arange(50))), "u")
    d.parameter("f", 1)
    runs = bl.sweep(d, {"f": np.arange(1, 10)})
    assert np.array_equal(runs.rows[8], bl.simulate(d, {"f": 9}).rows)


def test_lane_threads_and_batch_size_change_nothing(cruise, compiles):
    kps, options = np.linspace(0, 2000, 101), {"record": ["car", "noise"]}
    whole = bl.sweep(cruise, {"kp": kps, "pid.ki": kps / 9, "ref.time": kps / 999}, **options)
    assert len(compiles) == 1
    assert whole["car"].shape == (101, 301)
    part = {name: values[:2:-7] for name, values in whole.parameters.items()}
    assert np.array_equal(bl.sweep(cruise, part, threads=1, **options).rows, whole.rows[:2:-7])
    assert np.array_equal(
        bl.sweep(cruise, part, keep="last", **options)["car"], whole["car"][:2:-7, -1]
    )
    close(
        bl.sweep(cruise, {k: v[:2] for k, v in part.items()}, compiled=False, **options).rows,
        whole.rows[[100, 93]],
    )


def test_a_grid_of_vectors_and_structural_values(compiles):
    d = diagram(1, 3, y=(b.Integrator([0, 0]), "late"), late=(b.Delay(1), 1))
    runs = bl.sweep(
        d, {"y.initial": [[0, 1], [10, 20]], "late.samples": [1, 2, 3]}, grid=True, keep="last"
    )
    assert len(compiles) == 3
    close(runs["y"], [[2, 3], [1, 2], [0, 1], [12, 22], [11, 21], [10, 20]])
    held = diagram(1, 5, t=b.Clock(), y=(b.ZeroOrderHold(sample_time=1), "t"))
    assert bl.sweep(held, {"y.sample_time": ["2 s", "3 s"]}, keep="last")["y"].tolist() == [4, 3]


def test_a_value_that_changes_a_systems_order_gets_its_own_compile():
    d = diagram(y=(b.TransferFunction([1], ["$a", 1, 1]), 1))
    d.parameter("a", 1)
    assert bl.sweep(d, {"a": [1, 0, 2]}, keep="last")["y"][1] == pytest.approx(0.632121, abs=1e-6)


def test_monte_carlo_draws_each_distribution_and_each_run_can_be_repeated(cruise):
    cruise.parameter("n", [0, 0], normal=([1, 5], 2))
    cruise.parameter("l", 1, log_uniform=(0.1, 10))
    cruise.parameter("c", 1, choice=[1, 4])
    runs = bl.sweep(cruise, runs=3000, seed=7, record=["car", "noise"], keep="last")
    drawn = runs.parameters
    assert scipy.stats.kstest(drawn["mass"], "uniform", (800, 800)).pvalue > 0.01
    assert scipy.stats.kstest(((drawn["n"] - [1, 5]) / 2).ravel(), "norm").pvalue > 0.01
    assert scipy.stats.kstest(np.log10(drawn["l"]), "uniform", (-1, 2)).pvalue > 0.01
    assert (drawn["c"].mean(), runs["noise"].std()) == pytest.approx((2.5, 1), abs=0.1)
    again = bl.simulate(cruise, runs.cases.of(42), seed=runs.seeds[42], record="noise")
    assert (again["car"][-1], again["noise"][-1]) == (runs["car"][42], runs["noise"][42])
    points = bl.sweep(cruise, {"kp": [1, 2]}, runs=3, seed=7, parameters={"c": 9})
    assert points.parameters["mass"].tolist() == drawn["mass"][:3].tolist() * 2
    assert "c" not in points.parameters
    seeded = bl.sweep(cruise, {"seed": [5, 6]}, record="noise")
    assert np.array_equal(seeded["noise"][1], bl.simulate(cruise, seed=6, record="noise")["noise"])


@pytest.mark.parametrize("keep", ["all", "last"])
def test_a_run_that_fails_or_stops_is_marked_and_spoils_no_other(keep, compiled):
    d = diagram(0.01, 2, x=(b.Integrator(), "f"), f=(b.Expression("x**2"), "x"), t=b.Clock())
    d.add("near", b.Expression("-1 < x < -0.5"), "x")
    d.add("end", b.Stop(), "near")
    d.solver = "rk4"
    runs = bl.sweep(
        d, {"x.initial": [0.1, 1, -2, -0.6, 0.2]}, keep=keep, record=["x", "t"], compiled=compiled
    )
    assert runs.failed.tolist() == [False, True, False, False, False]
    assert runs.stopped.tolist() == [False, False, True, True, False]
    assert runs.causes[1].startswith("block 'x' at t = 1.03 s: its state became NaN")
    assert runs.end_time.tolist() == [2, 1.03, 0.51, 0, 2]
    if keep == "last":
        close(runs["x"], [0.125, np.nan, -2 / 2.02, -0.6, 1 / 3], atol=1e-7)
    else:
        assert np.isfinite(runs["x"]).sum(axis=1).tolist() == [201, 103, 52, 1, 201]


def test_a_run_that_cannot_meet_its_tolerance_ends_on_its_last_tick(compiled):
    d = diagram(0.1, 1, x=(b.Integrator(), "f"), f=(b.Expression("x**2"), "x"))
    runs = bl.sweep(d, {"x.initial": [1 / 0.38, 0.5]}, record="x", compiled=compiled)
    assert runs.causes[0].startswith("block 'x' at t = 0.3 s: its state x cannot meet")
    assert runs.end_time.tolist() == [0.3, 1]
    assert np.isfinite(runs["x"]).sum(axis=1).tolist() == [4, 11]
    close(runs["x"][1, -1], 1, atol=1e-5)


def test_callbacks_run_lane_by_lane():
    calls = []

    def function(u):
        calls.append(u)
        return [u, 1 / float(u)]

    d = diagram(1, 1, y=(b.Callback(function, 2), "u"), u=b.Input())
    runs = bl.sweep(d, {"u": [1, 0, 4]}, keep="last")
    close(runs["y"], [[1, 1], [np.nan] * 2, [4, 0.25]])
    assert "ZeroDivisionError" in runs.causes[1]
    assert sorted(calls) == [0, 1, 1, 4, 4]


class Picky(bl.Block):
    gain: float = 1.0

    def output(self, t, x, u):
        return self.gain * u

    def check_parameters(self):
        if self.gain == 500:
            raise ValueError("not 500")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"values": {"kq": [1]}}, "no parameter 'kq'"),
        ({"values": {"kp": 1}}, "give a list"),
        ({"values": {"kp": [1, np.nan]}}, "NaN in run 1"),
        ({"values": {"kp": [1], "ki": [1, 2]}}, "kp has 1, ki has 2"),
        ({"values": {"noise.std": np.r_[1:500, -1, 1:500]}}, "run 499 .*negative"),
        (
            {"values": {"pid.lower": np.arange(1000), "pid.upper": np.r_[1:600, 0, 601:1001]}},
            "run 599 .*exceed",
        ),
        ({"values": {"mass": np.r_[1:300, 0.01, 1:300]}, "solver": "rk4"}, "run 299 .*stable pole"),
        ({"values": {"picky.gain": np.arange(1000)}}, "run 500 .*not 500"),
        ({"values": {"seed": [1, -1]}}, "whole number"),
        ({"runs": 0}, "from 1 on"),
        ({"runs": 10**9}, "over 100,000,000"),
        ({"runs": 10**5, "stop": 1e5}, "keep="),
        ({"runs": 1, "keep": "first"}, "'last'"),
        ({}, "nothing to sweep"),
    ],
)
def test_bad_sweeps_are_refused_before_any_run(cruise, arguments, message):
    cruise.add("picky", Picky(), 1)
    with pytest.raises(bl.DiagramError, match=message):
        bl.sweep(cruise, **arguments)


def test_a_million_runs_fit_whatever_their_length(cruise):
    tracemalloc.start()
    runs = bl.sweep(cruise, runs=1_000_000, keep="last", record="car", stop=1.5)
    assert tracemalloc.get_traced_memory()[1] < 200e6
    tracemalloc.stop()
    assert np.corrcoef(runs["car"], runs.parameters["mass"])[0, 1] < -0.95


def test_ctrl_c_keeps_the_finished_runs():
    d = diagram(1, 1e5, y=(b.Integrator(), "u"), u=b.Input())
    with pytest.raises(bl.Interrupted) as stopped:
        bl.sweep(
            d,
            {"u": np.arange(1e6)},
            keep="last",
            progress=lambda done: done and _thread.interrupt_main(),
        )
    runs = stopped.value.result
    assert 0 < runs.finished.sum() < 1e6
    close(runs["y"], np.where(runs.finished, np.arange(1e6) * 1e5, np.nan))


def test_results_are_saved_with_their_parameters_and_plotted(cruise, tmp_path):
    runs = pickle.loads(
        pickle.dumps(bl.sweep(cruise, {"kp": [1, 2, 3]}, record="car", record_every=2))
    )
    assert runs.time.tolist() == [0, 2, 3]
    for suffix in (".csv", ".parquet", ".npz", ".mat"):
        runs.save(tmp_path / f"runs{suffix}")
    table = pd.read_parquet(tmp_path / "runs.parquet")
    assert table.iloc[5, :4].to_dict() == {"run": 1, "time": 3, "car": runs["car"][1, 2], "kp": 2}
    close(pd.read_csv(tmp_path / "runs.csv")["car"], runs.to_pandas()["car"])
    with np.load(tmp_path / "runs.npz") as arrays:
        assert (arrays["kp"].tolist(), arrays["car"].shape) == ([1, 2, 3], (3, 3))
    assert np.array_equal(runs.plot().axes[0].lines[0].get_ydata(), runs["car"][1])
    assert np.array_equal(
        runs.plot("car", against="kp").axes[0].lines[0].get_ydata(), runs["car"][:, -1]
    )
    pyplot.close("all")


def test_a_batch_is_stepped_with_new_inputs():
    d = diagram(0.5, None, u=b.Input(), y=(b.Integrator("$start"), "g"), g=(b.Gain(1e300), "u"))
    d.parameter("start", 0, uniform=(1, 2))
    batch = bl.Batch(d, 3)
    start = batch["y"]
    batch.set("u", [1e-300, 1e300, 3e-300])
    batch.advance(1)
    batch.set("u", 2e-300)
    batch.advance()
    close(batch["y"] - start, [2, np.nan, 4])
    assert (batch.time, batch.failed.tolist()) == (1.5, [False, True, False])
    batch.reset(seed=1)
    assert not batch.failed.any()
    assert len({*start, *batch["y"]}) == 6
