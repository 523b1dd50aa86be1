"""Carries out the runs of an ensemble on a GPU."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..engine.backend.c.text import Dialect
from ..engine.runtime.gpu import BLOCK, Threads
from .cases import Cases
from .ensemble import Ensemble
from .workers import Chunk, Worker


class _CardWorker(Worker):
    def __init__(
        self, ensemble: Ensemble, dialect: Dialect, report: Callable[[float], object]
    ) -> None:
        self._kernel, self._report = ensemble.kernel(dialect), report
        super().__init__(ensemble)

    def _capacity(self) -> tuple[int, int]:
        return BLOCK, self._kernel.most_runs(self.ensemble.rows)

    def _start(self, cases: Cases) -> Threads:
        # A launch is hardly quicker with fewer runs, so the last chunk's pace tells nothing here.
        self._steps_per_slice = max(len(cases), self.width)
        return Threads(self._kernel, self.ensemble.rows, *self.ensemble.values(cases))

    def _note(self, progress: float) -> None:
        self._report(progress)


def run_on_card(
    ensemble: Ensemble,
    cases: Cases,
    rows: np.ndarray | None,
    deliver: Callable[[slice, Chunk], None],
    progress: Callable[[float], object],
    dialect: Dialect,
) -> None:
    """As `run_locally`. A chunk fills the card, and each launch takes it some ticks further."""
    worker = _CardWorker(ensemble, dialect, progress)
    for first in range(0, len(cases), worker.most_runs):
        part = slice(first, min(first + worker.most_runs, len(cases)))
        if chunk := worker.run(cases[part], None if rows is None else rows[part]):
            deliver(part, chunk)
        progress(0)
