"""Carries out the runs of an ensemble on this machine: on its cores, its GPU, or as Python."""

from __future__ import annotations

import concurrent.futures
import os
import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..engine import Cases, Ensemble, Fault, Lockstep, Simulation, SimulationError, restoring_ctrl_c

Deliver = Callable[[slice, "Chunk"], None]
"""Takes some finished runs, and their place among the cases."""
_FIRST_TICKS = 64


class Cause(NamedTuple):
    block: str
    text: str
    is_failure: bool
    is_nan: bool = False

    @classmethod
    def of(cls, fault: Fault) -> Cause:
        return cls(fault.block, fault.describe(), fault.is_failure, fault.is_nan)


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
        self.width, self.most_runs = ensemble.capacity()
        self.pacer = ensemble.pacer(self.width, _FIRST_TICKS)
        self.progress = 0.0
        """The runs' worth of work done in the present chunk."""

    def next_size(self) -> int:
        """As many runs as take about one slice."""
        runs = min(self.pacer.steps // (self.ensemble.settings.last_tick + 1), self.most_runs)
        return max(1, runs // self.width) * self.width

    def run(
        self,
        cases: Cases,
        rows: np.ndarray | None = None,
        report: Callable[[float], object] | None = None,
    ) -> Chunk | None:
        """The finished runs, or None if the sweep was cancelled. They are written to `rows`."""
        runs, end = self.ensemble.start(cases), self.ensemble.settings.last_tick

        def advance(until: int) -> None:
            runs.advance(until, last=until == end)

        for _ in self.pacer.slices(advance, 0, end, max(len(cases), self.width)):
            if self.ensemble.cancelled.is_set():
                return None
            if runs.tick == end or runs.all_ended:
                break
            self.progress = len(cases) * runs.tick / end
            if report:
                report(self.progress)
        self.progress = 0
        return self._collect(runs, rows)

    def _collect(self, runs: Lockstep, rows: np.ndarray | None) -> Chunk:
        ensemble, settings = self.ensemble, self.ensemble.settings
        endings = runs.endings()
        ticks = np.where(endings.which < 0, settings.last_tick, endings.ticks)
        kept = 1 if ensemble.last_only else ensemble.rows
        rows = np.empty((runs.count, kept, len(ensemble.columns.labels))) if rows is None else rows
        runs.copy_rows(rows, slice(-kept, None))
        if ensemble.last_only:
            if not ticks.all():
                at_start = np.empty(rows.shape)
                runs.copy_rows(at_start, slice(1))
                rows[ticks == 0] = at_start[ticks == 0]
            rows[endings.failed] = np.nan
        else:
            for run in np.flatnonzero(endings.which >= 0).tolist():
                is_recorded = endings.faults[endings.which[run]].recorded
                last_whole_tick = ticks[run] if is_recorded else ticks[run] - 1
                if last_whole_tick < settings.last_tick:
                    rows[run, last_whole_tick // settings.record_every + 1 :] = np.nan
        return Chunk(rows, [Cause.of(fault) for fault in endings.faults], endings.which, ticks)


def interpret(ensemble: Ensemble, cases: Cases, run: int) -> Chunk:
    """One run, with the blocks' methods called as Python."""
    options = {**ensemble.options, "seed": int(cases.seeds[run])}
    simulation = Simulation(
        ensemble.diagram, ensemble.overrides | cases.of(run), compiled=False, **options
    )
    try:
        result, has_failed = simulation.run(), False
    except SimulationError as error:
        result, has_failed = error.result, True
    causes = [Cause.of(simulation.fault)] if simulation.fault else []
    rows = np.full((ensemble.rows, len(ensemble.columns.labels)), np.nan)
    kept = slice(-1, None) if ensemble.last_only else slice(None)
    if not (has_failed and ensemble.last_only):
        for wire in ensemble.columns.wires:
            values = result.values(wire)[kept]
            rows[: len(values), ensemble.columns.of(wire)] = values
    ticks = np.array([simulation.fault.tick if simulation.fault else simulation.tick])
    return Chunk(
        rows[None, : 1 if ensemble.last_only else None], causes, np.array([len(causes) - 1]), ticks
    )


def run_on_cores(
    ensemble: Ensemble,
    cases: Cases,
    rows: np.ndarray | None,
    deliver: Deliver,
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
        except BaseException:
            cancelled.set()
            raise


def run_on_gpu(
    ensemble: Ensemble,
    cases: Cases,
    rows: np.ndarray | None,
    deliver: Deliver,
    progress: Callable[[float], object],
) -> None:
    """As `run_on_cores`. A chunk fills the card, and each launch takes it some ticks further."""
    worker = Worker(ensemble)
    for first in range(0, len(cases), worker.most_runs):
        part = slice(first, min(first + worker.most_runs, len(cases)))
        # A launch is hardly quicker with fewer runs, so the last chunk's pace tells nothing here.
        worker.pacer = ensemble.pacer(max(part.stop - first, worker.width))
        if chunk := worker.run(cases[part], None if rows is None else rows[part], progress):
            deliver(part, chunk)
        progress(0)
