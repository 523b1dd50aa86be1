"""Many runs of one diagram, stepped together from Python."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..engine import (
    Cases,
    Diagram,
    DiagramError,
    Ensemble,
    Settings,
    postponing_ctrl_c,
    select_columns,
    whole_number,
)
from .cases import column, monte_carlo


class Batch:
    """Like `Simulation`, with a first axis of `runs` on every value.

    Each run draws its seed and the parameters that have a distribution, as in a Monte Carlo sweep.
    The signals in `record` can be read; by default all. It keeps no past rows.
    """

    def __init__(
        self,
        diagram: Diagram,
        runs: int,
        parameters: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        options["record"] = options.get("record") or "all"
        self.runs = whole_number("runs", runs)
        self._ensemble = Ensemble(diagram, dict(parameters or {}), options, last_only=True)
        self.settings: Settings = self._ensemble.settings
        self._set: dict[str, np.ndarray] = {}
        self._seed = self.settings.seed
        self._pacer = self._ensemble.pacer(self.runs)
        self._row = np.empty((runs, 1, len(self._ensemble.columns.labels)))
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Go back to time 0, keeping what was set. A `seed` draws the runs anew."""
        self._seed = self._seed if seed is None else seed
        drawn = monte_carlo(self._ensemble.model.definitions, self.runs, self._seed)
        self._check(drawn.values)
        self.cases = Cases(drawn.values | self._set, drawn.seeds)
        self._lanes = self._ensemble.lanes(self.cases)
        self._stale = True

    def _check(self, values: Mapping[str, np.ndarray]) -> None:
        for name in values:
            self._ensemble.parameters.refuse_if_structural(name)
        if refused := self._ensemble.refusals(values, all_of_them=False):
            run, error = next(iter(refused.items()))
            raise DiagramError(f"run {run}: {error}", error.key, error.blocks)

    @property
    def time(self) -> float:
        return float(self.settings.time(self._lanes.tick))

    def set(self, name: str, values: Any) -> None:
        """Change an Input block or a parameter: to one value for all runs, or to one for each."""
        table = self._ensemble.parameters
        definition = table.definition(name)
        if definition is None:
            raise DiagramError(
                f"'{name}' is no Input block or diagram parameter. "
                "To set a block's own parameter, name it in the Batch's `parameters` first"
            )
        shape = np.shape(definition.value)
        given = column(name, [values] * self.runs if np.shape(values) == shape else values)
        if given.shape != (self.runs, *shape) or given.dtype == object:
            raise DiagramError(
                f"'{name}' needs numbers of the shape {shape} or {(self.runs, *shape)}"
            )
        changed = {table.full_name(name): given}
        readers = set(table.readers(name))
        together = {k: v for k, v in self.cases.values.items() if readers & set(table.readers(k))}
        self._check(together | changed)
        self._set |= changed
        self.cases = Cases(self.cases.values | changed, self.cases.seeds)
        self._lanes.configure({}, self._ensemble.varied(together | changed))
        if self._lanes.tick == 0:
            self._lanes.restart()
        self._stale = True

    def advance(self, duration: Any = None) -> None:
        """Run on for a time, by default one step. A run that fails stays behind, as NaN."""
        self._run_to(self._lanes.tick + self.settings.ticks_in(duration))

    def _run_to(self, tick: int) -> None:
        if tick == self._lanes.tick and not self._stale:
            return
        self._stale = True
        self._pacer.run(self._advance, self._lanes.tick, tick, self.runs)
        row = min(tick, 1)
        self._lanes.copy_rows(self._row, slice(row, row + 1))
        endings = self._lanes.endings()
        self._failed, self._ended, self._stale = endings.failed, endings.which >= 0, False
        self._row[self._failed] = np.nan

    def _advance(self, tick: int) -> None:
        if self._ensemble.calls_python:
            # Inside a call of Python, Ctrl-C would only fail that one run.
            with postponing_ctrl_c():
                self._lanes.advance(tick, last=True)
        else:
            self._lanes.advance(tick, last=True)

    def __getitem__(self, signal: str) -> np.ndarray:
        self._run_to(self._lanes.tick)
        columns = self._ensemble.columns
        return select_columns(self._row[:, 0], columns.of(columns.resolve(signal))).copy()

    @property
    def failed(self) -> np.ndarray:
        self._run_to(self._lanes.tick)
        return np.asarray(self._failed)

    @property
    def stopped(self) -> np.ndarray:
        """A mask of the runs that a block has ended normally. They keep their last values."""
        return np.asarray(~self.failed & self._ended)
