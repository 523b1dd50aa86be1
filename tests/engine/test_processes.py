"""Ctrl-C, forks and the kernel's cache."""

import ctypes
import functools
import json
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import osqp
import pytest
from helpers import close, diagram

import blockloop as bl
from blockloop import blocks as b
from blockloop.engine.backend.llvm import executable, jit

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")


def lag():
    return diagram(u=b.Constant(1), e=(b.Sum("+-"), ["u", "x"]), x=(b.Integrator(), "e"))


def lag_is_right():
    return bl.sweep(lag(), runs=1)["x"][0, -1] == pytest.approx(1 - np.exp(-1))


@functools.cache
def crane():
    d = bl.load("crane_mpc")
    d.replace("mpc", d.entries["mpc"].block.with_parameters(solver="osqp"))
    return d


def limited_input():
    """The free optimum is far above 0.1."""
    mpc = b.MPC(1, 1, horizon=1, u_max=0.1, solver="osqp", sample_time=1)
    return bl.simulate(diagram(1, 0, mpc=(mpc, -5)))["mpc.control"][0]


def installed_handler():
    """The address of the C function that Ctrl-C calls. `signal.getsignal` only remembers."""
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    return get(signal.SIGINT)


@pytest.fixture
def ctrl_c_inside_osqp(monkeypatch):
    """The first solve is made endless, and Ctrl-C comes once OSQP's handler is in place."""
    solve, pythons = osqp.OSQP.solve, installed_handler()

    def press():
        while installed_handler() == pythons:
            pass
        os.kill(os.getpid(), signal.SIGINT)

    def endless(problem, **options):
        monkeypatch.setattr(osqp.OSQP, "solve", solve)
        usual = {key: getattr(problem.settings, key) for key in ("max_iter", "check_termination")}
        problem.update_settings(max_iter=10**9, check_termination=0)
        threading.Thread(target=press).start()
        try:
            return solve(problem, **options)
        finally:
            problem.update_settings(**usual)

    monkeypatch.setattr(osqp.OSQP, "solve", endless)
    yield
    assert installed_handler() == pythons


@pytest.mark.parametrize(
    "job",
    [
        lambda: bl.simulate(crane()),
        lambda: bl.simulate(crane(), {"ref.time": 0.1}, compiled=False),
        lambda: bl.sweep(crane(), runs=400, threads=3, keep="last"),
    ],
    ids=["compiled", "interpreted", "sweep"],
)
def test_ctrl_c_inside_osqp_interrupts(ctrl_c_inside_osqp, job):
    with pytest.raises(bl.Interrupted):
        job()


def test_a_solve_is_repeated_if_the_program_carries_on_after_ctrl_c(ctrl_c_inside_osqp):
    presses = []
    before = signal.signal(signal.SIGINT, lambda *_: presses.append(1))
    try:
        control = limited_input()
    finally:
        signal.signal(signal.SIGINT, before)
    close(control, 0.1, atol=1e-9)
    assert presses == [1]


def test_a_threaded_sweep_leaves_ctrl_c_with_python():
    def steal(u):
        ctypes.pythonapi.PyOS_setsig(signal.SIGINT, ctypes.c_void_p(signal.SIG_IGN))
        return u

    before = installed_handler()
    bl.sweep(diagram(1, 1, u=b.Clock(), y=(b.Callback(steal), "u")), runs=2)
    assert installed_handler() == before


def test_ctrl_c_ends_a_sweep_without_waiting_for_its_calls():
    calls, cancelled = [], threading.Event()

    def slow(t):
        if t > 0:
            calls.append(t)
            cancelled.wait()
            threading.Event().wait(0.01)
        return t

    def interrupt(share):
        if calls:
            cancelled.set()
            raise KeyboardInterrupt

    with pytest.raises(bl.Interrupted) as stopped:
        d = diagram(1, 50, t=b.Clock(), y=(b.Callback(slow), "t"))
        bl.sweep(d, runs=2, threads=1, progress=interrupt)
    assert len(calls) < 50
    assert not stopped.value.result.finished.any()


def test_ctrl_c_in_a_callback_of_a_batch_fails_no_run():
    presses = [signal.SIGINT]

    def press(t):
        if t == 5 and presses:
            signal.raise_signal(presses.pop())
        return 1

    d = diagram(1, 100, t=b.Clock(), u=(b.Callback(press), "t"), x=(b.Integrator(), "u"))
    batch = bl.Batch(d, 3)
    with pytest.raises(KeyboardInterrupt):
        batch.advance(100)
    assert 5 <= batch.time < 100
    close(batch["x"], batch.time)
    batch.advance(100 - batch.time)
    close(batch["x"], 100)


def child_succeeds(job):
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(20)
        try:
            os._exit(0 if job() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    ("owner", "name"),
    [(jit.llvm, "parse_assembly"), (bl.engine.compiler, "link"), (osqp.OSQP, "solve")],
)
def test_a_child_runs_though_another_thread_was_at_work(monkeypatch, owner, name):
    inside, original = threading.Event(), getattr(owner, name)

    def linger(*args, **kwargs):
        if not inside.is_set():
            inside.set()
            threading.Event().wait(0.1)
        return original(*args, **kwargs)

    def job():
        return lag_is_right() and limited_input() > 0.099

    monkeypatch.setattr(owner, name, linger)
    (thread := threading.Thread(target=job)).start()
    inside.wait()
    assert child_succeeds(job)
    thread.join()


def test_a_child_runs_though_another_thread_was_importing_for_a_block(tmp_path, monkeypatch):
    (tmp_path / "heavy_tables.py").write_text("import time\ntime.sleep(0.2)\nGAIN = 3")
    monkeypatch.syspath_prepend(tmp_path)

    class Table(bl.Block):
        def output(self, t, x, u):
            import heavy_tables

            return heavy_tables.GAIN

    def job():
        return bl.simulate(diagram(y=(Table(), 0)))["y"][-1] == 3

    (thread := threading.Thread(target=job)).start()
    while "heavy_tables" not in sys.modules and thread.is_alive():
        thread.join(0.001)
    assert child_succeeds(job)
    thread.join()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """A sound cache file of its own, and a list that grows by one with each rebuild."""
    kernel, builds = jit._kernel("auto"), []
    monkeypatch.setattr(jit.platformdirs, "user_cache_path", lambda _: tmp_path)
    monkeypatch.setattr(jit, "_kernel", jit._kernel.__wrapped__)
    monkeypatch.setattr(jit, "_build_kernel", lambda _: builds.append(1) or kernel)
    jit._kernel("auto")
    builds.clear()
    return next(tmp_path.iterdir()), builds


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 2],
        lambda text: b"",
        lambda text: bytes(range(256)),
        lambda text: b"[" * 100_000,
        lambda text: b"{}",
        lambda text: b"null",
        lambda text: json.dumps(json.loads(text)["kernel"]).encode(),
        lambda text: text.replace(b"define", b"defile"),
        lambda text: text.replace(b"5.000000e-01", b"4.000000e-01"),
    ],
)
def test_a_damaged_kernel_cache_is_rebuilt(cache, damage):
    file, builds = cache
    sound = file.read_bytes()
    file.write_bytes(damage(sound))
    assert lag_is_right()
    assert (builds, file.read_bytes()) == ([1], sound)


def test_a_changed_solver_gets_a_new_kernel(cache, monkeypatch, tmp_path):
    _, builds = cache
    script, solvers = jit._KERNEL_SOURCES
    (changed := tmp_path / "solvers.py").write_text(solvers.read_text() + "\n")
    monkeypatch.setattr(jit, "_KERNEL_SOURCES", (script, changed))
    jit._kernel("auto")
    assert builds == [1]


def test_a_broken_numba_is_named(monkeypatch):
    failed = subprocess.CompletedProcess([], 1, "", "Traceback\nImportError: numba needs NumPy\n")
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: failed)
    with pytest.raises(bl.DiagramError, match=r"\(ImportError: numba needs NumPy\).*pip check"):
        jit._build_kernel("rk4")


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_as_a_call_of_python_begins_interrupts(monkeypatch):
    call = executable._Caller.__call__

    def press(self, number, tick, *addresses):
        if tick == 5:
            raise KeyboardInterrupt
        return call(self, number, tick, *addresses)

    monkeypatch.setattr(executable._Caller, "__call__", press)
    with pytest.raises(bl.Interrupted) as stopped:
        bl.simulate(diagram(1, 10, t=b.Clock(), y=(b.Callback(lambda t: t), "t")))
    close(stopped.value.result["y"], range(5))
