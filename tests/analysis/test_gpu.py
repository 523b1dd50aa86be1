"""The GPU's driver and kernel, with the kernel compiled for the host."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from c_code import host_cupy
from helpers import diagram
from typer.testing import CliRunner

import blockloop as bl
from blockloop import blocks as b
from blockloop.cli.main import app
from blockloop.engine.runtime import pacing


@pytest.fixture
def cupy(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", host_cupy(tmp_path, free=1 << 20))
    return sys.modules["cupy"]


def assert_like_cpu(d, values=None, dtype="float64", tolerance=1e-9, **options):
    cpu = bl.sweep(d, values, **options)
    gpu = bl.sweep(d, values, device="cuda", dtype=dtype, **options)
    np.testing.assert_allclose(gpu.rows, cpu.rows, rtol=tolerance, atol=tolerance)
    assert gpu.causes == cpu.causes
    assert np.array_equal(gpu.end_time, cpu.end_time)
    assert np.array_equal(gpu.failed, cpu.failed)
    return gpu


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 2e-3)])
def test_random_flights_are_those_of_the_cpu(cupy, dtype, tolerance):
    d = bl.load("quadrotor_excitation")
    assert_like_cpu(d, None, dtype, tolerance, runs=9, stop=0.52, record="state")


@pytest.mark.parametrize("options", [{"keep": "last"}, {}, {"record_every": 0.07}])
def test_runs_fail_and_stop_as_on_the_cpu(cupy, options):
    d = diagram(0.01, 2, x=(b.Integrator(), "f"), f=(b.Expression("x**2"), "x"), t=b.Clock())
    d.add("near", b.Expression("-1 < x < -0.5"), "x")
    d.add("end", b.Stop(), "near")
    d.add("allowed", b.Expression("not -10 < x < -5"), "x")
    d.add("guard", b.Assert(), "allowed")
    d.add("root", b.Expression("sqrt(abs(x - 0.3) - 0.01)"), "x")
    values = {"x.initial": [0.1, 1, -2, -0.6, 0.2, -20]}
    runs = assert_like_cpu(d, values, tolerance=1e-6, record=["x", "t", "root"], **options)
    assert runs.failed[[1, 5]].all()
    assert runs.stopped[[2, 3]].all()


def lag():
    d = diagram(0.01, 10, error=(b.Sum("+-"), ["noise", "x"]), x=(b.Integrator(), "error"))
    d.add("noise", b.Noise(sample_time=0.02))
    # These tests are about the launches, and the kernel of rk4 compiles far sooner.
    d.record, d.solver = ["x"], "rk4"
    return d


def test_float32_keeps_small_increments_and_swept_edges(cupy):
    d = diagram(1e-4, 1, u=b.Input(0.2), flow=(b.Integrator(1000), "u"), edge=b.Step(0.1))
    d.add("sum", b.DiscreteIntegrator(initial=1000, sample_time=1e-4), "u")
    values = {"u.value": [0.2, 0.1], "edge.time": [0.1, 0.3]}
    assert_like_cpu(d, values, "float32", 1e-7, record="all", record_every=0.1)


def test_work_is_split_to_fit_the_card(cupy):
    shares = []
    assert_like_cpu(lag(), runs=100)
    assert max(sum(a.nbytes for a in args[:4]) for args in cupy.launches) < 1 << 19
    bl.sweep(lag(), runs=100, device="cuda", progress=shares.append)
    assert shares == sorted(shares)
    assert 0 < shares[0] < 0.3
    assert shares[-1] == 1
    with pytest.raises(bl.DiagramError, match=r"the card's free.*record_every"):
        bl.sweep(lag(), runs=1, device="cuda", stop=1000)


def test_launches_stay_short_in_a_small_last_chunk(cupy, monkeypatch):
    """On this card a tick takes 1 ms, whether one thread runs or all."""

    def ticks():
        return [int(until - first) for *_, first, until, _ in cupy.launches]

    monkeypatch.setattr(pacing, "time", SimpleNamespace(perf_counter=lambda: sum(ticks()) / 1e3))
    cupy.cuda.runtime.memGetInfo = lambda: (1 << 21, 1 << 21)
    bl.sweep(lag(), runs=10_000, device="cuda", keep="last", stop=0.01)
    chunk = max(count for *_, count, _, _, _ in cupy.launches)
    cupy.launches.clear()
    bl.sweep(lag(), runs=chunk + 1, device="cuda", keep="last", stop=2)
    assert chunk > 4000
    assert cupy.launches[-1][4] == 1
    assert 25 < max(ticks()) < 40


def test_a_run_is_refused_if_the_drivers_reserve_would_not_fit(cupy):
    card = {"multiProcessorCount": 128, "maxThreadsPerMultiProcessor": 1536}
    vars(cupy.cuda.runtime).update(
        getDevice=lambda: 0, getDeviceProperties=lambda _: card, memGetInfo=lambda: (24e9, 24e9)
    )

    def delay(samples):
        return diagram(1, 9, u=b.Clock(), y=(b.Delay(samples, sample_time=1), "u"))

    wide = diagram(1, 9, u=b.Clock(), y=(b.Integrator(initial=np.zeros(6000)), "u"))
    with pytest.raises(bl.DiagramError, match=r"240 kB.*196,608 threads: 47.2 GB.*device 'cpu'"):
        bl.sweep(wide, runs=2, device="cuda", solver="rk4")
    assert_like_cpu(delay(5000), runs=2)
    assert_like_cpu(delay(100_000), runs=3)


def test_ctrl_c_keeps_the_finished_runs(cupy):
    def interrupt(share):
        if share > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(bl.Interrupted) as caught:
        bl.sweep(lag(), runs=100, device="cuda", progress=interrupt)
    runs = caught.value.result
    assert 0 < runs.finished.sum() < 100
    assert np.array_equal(np.isfinite(runs["x"]).all(axis=1), runs.finished)


def test_structural_values_get_a_kernel_each(cupy):
    assert_like_cpu(lag(), {"noise.sample_time": [0.01, 0.05, 0.01]}, keep="last")


def test_tune_and_the_commands_use_the_card(cupy):
    d = diagram(1, 1, u=b.Input(), cost=(b.Expression("(u - 2)**2"), "u"))
    best = bl.tune(d, {"u.value": (0, 5)}, "cost", device="cuda")
    assert best.parameters["u.value"] == pytest.approx(2, abs=1e-4)
    cupy.launches.clear()
    arguments = "sweep dc_motor --runs 2 --keep last --device cuda --dtype float32".split()
    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert cupy.launches[0][0].dtype == np.float32


def test_what_is_missing_is_named(cupy, monkeypatch):
    def no_driver():
        raise RuntimeError("cudaErrorInsufficientDriver")

    d = diagram(u=b.Clock(), mine=(b.Callback(np.sin), "u"))
    with pytest.raises(bl.DiagramError, match="block 'mine' calls Python"):
        bl.sweep(d, runs=2, device="cuda")
    with pytest.raises(bl.DiagramError, match="float64 only"):
        bl.sweep(d, runs=2, dtype="float32")
    with pytest.raises(bl.DiagramError, match="compiled=False"):
        bl.sweep(d, runs=2, device="cuda", compiled=False)
    cupy.cuda.runtime.getDeviceCount = no_driver
    with pytest.raises(bl.DiagramError, match=r"NVIDIA card.*InsufficientDriver"):
        bl.sweep(lag(), runs=2, device="cuda")
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(bl.DiagramError, match="needs CuPy"):
        bl.sweep(lag(), runs=2, device="cuda")
