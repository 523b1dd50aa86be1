"""Carries out the runs of an ensemble on this machine's cores."""

from __future__ import annotations

import concurrent.futures
import os
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..engine.errors import SimulationError, StopRun
from ..engine.host.interrupts import restoring_ctrl_c
from ..engine.model.nan import NotFinite
from ..engine.runtime.gpu import Threads
from ..engine.runtime.lanes import Lanes
from ..engine.runtime.runner import Fault
from ..engine.runtime.simulation import Simulation
from .cases import Cases
from .ensemble import Ensemble

SLICE = 0.03
"""Seconds of work between two looks at whether to go on."""
_CHUNK_FLOATS = 1 << 20


class Cause(NamedTuple):
    block: str
    text: str
    is_failure: bool
    is_nan: bool = False

    @classmethod
    def of(cls, fault: Fault) -> Cause:
        is_failure = not isinstance(fault.error, StopRun)
        return cls(fault.block, fault.describe(), is_failure, isinstance(fault.error, NotFinite))


class Chunk(NamedTuple):
    """Some finished runs. `which` indexes `causes`, or is -1 for a run that reached its stop."""

    rows: np.ndarray
    causes: list[Cause]
    which: np.ndarray
    ticks: np.ndarray


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Worker:
    """Runs chunks one after another, and learns how large they should be."""

    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble = ensemble
        self.width, self.most_runs = self._capacity()
        self.progress = 0.0
        """The runs' worth of work done in the present chunk."""
        self._steps_per_slice = 64.0 * self.width

    def _capacity(self) -> tuple[int, int]:
        """How many runs go side by side, and the most in a chunk."""
        executable = self.ensemble.executable
        floats = Lanes.floats_per_run(executable, self.ensemble.rows)
        return executable.target.lanes, max(_CHUNK_FLOATS // floats, 1)

    def _start(self, cases: Cases) -> Lanes | Threads:
        return self.ensemble.lanes(cases)

    def _note(self, progress: float) -> None:
        self.progress = progress

    def next_size(self) -> int:
        runs = min(self._steps_per_slice / (self.ensemble.settings.last_tick + 1), self.most_runs)
        return max(1, int(runs // self.width)) * self.width

    def run(self, cases: Cases, rows: np.ndarray | None = None) -> Chunk | None:
        """The finished runs, or None if the sweep was cancelled. They are written to `rows`."""
        lanes, end = self._start(cases), self.ensemble.settings.last_tick
        padded = max(len(cases), self.width)
        while True:
            first, started = lanes.tick, time.perf_counter()
            until = min(end, first + max(1, int(self._steps_per_slice / padded)))
            lanes.advance(until, until == end)
            rate = (until - first + 1) * padded / (time.perf_counter() - started + 1e-9)
            self._steps_per_slice = min(8 * self._steps_per_slice, rate * SLICE)
            if self.ensemble.cancelled.is_set():
                return None
            if until == end or lanes.all_ended:
                self.progress = 0
                return self._collect(lanes, rows)
            self._note(len(cases) * until / end)

    def _collect(self, lanes: Lanes | Threads, rows: np.ndarray | None) -> Chunk:
        ensemble, settings = self.ensemble, self.ensemble.settings
        faults, which, ticks = lanes.endings()
        ticks = np.where(which < 0, settings.last_tick, ticks)
        shape = (
            lanes.count,
            1 if ensemble.last_only else ensemble.rows,
            len(ensemble.columns.labels),
        )
        rows = np.empty(shape) if rows is None else rows
        lanes.copy_rows(rows, slice(-shape[1], None))
        causes = [Cause.of(fault) for fault in faults]
        if ensemble.last_only:
            if not ticks.all():
                at_start = np.empty(shape)
                lanes.copy_rows(at_start, slice(1))
                rows[ticks == 0] = at_start[ticks == 0]
            rows[np.array([*(cause.is_failure for cause in causes), False])[which]] = np.nan
        else:
            for run in np.flatnonzero(which >= 0).tolist():
                whole = ticks[run] - (not faults[which[run]].recorded)
                if whole < settings.last_tick:
                    rows[run, whole // settings.record_every + 1 :] = np.nan
        return Chunk(rows, causes, which, ticks)


def interpret(ensemble: Ensemble, cases: Cases, run: int) -> Chunk:
    """One run, with the blocks' methods called as Python."""
    options = {**ensemble.options, "seed": int(cases.seeds[run])}
    simulation = Simulation(
        ensemble.diagram, ensemble.overrides | cases.of(run), compiled=False, **options
    )
    try:
        result, end = simulation.run(), None
    except SimulationError as error:
        result, end = error.result, round(error.time / simulation.settings.step)
    causes = [Cause.of(simulation.fault)] if simulation.fault else []
    rows = np.full((ensemble.rows, len(ensemble.columns.labels)), np.nan)
    kept = slice(-1, None) if ensemble.last_only else slice(None)
    for wire in ensemble.columns.wires if end is None or not ensemble.last_only else ():
        values = result.values(wire)[kept]
        rows[: len(values), ensemble.columns.of(wire)] = values
    ticks = np.array([simulation.tick if end is None else end])
    return Chunk(
        rows[None, : 1 if ensemble.last_only else None], causes, np.array([len(causes) - 1]), ticks
    )


def run_locally(
    ensemble: Ensemble,
    cases: Cases,
    rows: np.ndarray | None,
    deliver: Callable[[slice, Chunk], None],
    progress: Callable[[float], object],
    threads: int,
) -> None:
    """Call `deliver` with each finished chunk. Its rows are a part of `rows`, if that is given."""
    cancelled, lock, taken = ensemble.cancelled, threading.Lock(), 0
    cancelled.clear()
    workers = [Worker(ensemble) for _ in range(threads)]

    def work(worker: Worker) -> None:
        nonlocal taken
        while not cancelled.is_set():
            with lock:
                # Chunks shrink towards the end, so that the threads finish together.
                share = -(-(len(cases) - taken) // (2 * threads * worker.width)) * worker.width
                part = slice(taken, min(taken + min(worker.next_size(), share), len(cases)))
                taken = part.stop
            if part.start == part.stop:
                return
            if chunk := worker.run(cases[part], None if rows is None else rows[part]):
                with lock:
                    deliver(part, chunk)

    # A solver that the user's blocks call from several threads may leave its own handler.
    with restoring_ctrl_c(), concurrent.futures.ThreadPoolExecutor(threads) as pool:
        try:
            jobs = {pool.submit(work, worker) for worker in workers}
            while jobs:
                done, jobs = concurrent.futures.wait(jobs, 0.05, concurrent.futures.FIRST_EXCEPTION)
                for job in done:
                    job.result()
                progress(sum(worker.progress for worker in workers))
        finally:
            cancelled.set()
