"""The results of a sweep."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..engine import (
    Cases,
    Columns,
    PathLike,
    Settings,
    Wire,
    allocate,
    figure_of,
    listed,
    save_table,
    select_columns,
    unique_names,
)
from .workers import Cause, Chunk

_NOT_RUN = Cause("", "the sweep was interrupted before this run ended", True)


class Runs:
    """`runs[signal]` has the shape (runs, rows, ...), or (runs, ...) with `keep="last"`.

    A run's rows are NaN from where it failed or was stopped. With `keep="last"` a stopped run keeps
    the values at its stop.
    """

    def __init__(self, cases: Cases, columns: Columns, settings: Settings, last_only: bool) -> None:
        self.cases, self.columns, self.last_only = cases, columns, last_only
        every = settings.record_every
        count = 1 if last_only else -(-settings.last_tick // every) + 1
        self._rows = allocate(len(cases), count, len(columns.labels), remedy='keep="last"')
        self._has_unset_rows = False
        ticks = np.minimum(np.arange(count) * float(every), settings.last_tick)
        self.time = np.array([settings.stop]) if last_only else settings.time(ticks)
        self.end_time = np.full(len(cases), np.nan)
        """When each run ended."""
        self._causes = {_NOT_RUN: 0}
        self._which = np.zeros(len(cases), dtype=np.int32)

    def take(self, runs: Any, chunk: Chunk, settings: Settings) -> None:
        """Store finished runs."""
        if not np.may_share_memory(chunk.rows, self._rows):
            self._rows[runs] = chunk.rows
        numbers = [self._causes.setdefault(cause, len(self._causes)) for cause in chunk.causes]
        self._which[runs] = np.array([*numbers, -1])[chunk.which]
        self.end_time[runs] = settings.time(chunk.ticks)

    def refuse(self, run: int, reason: str) -> None:
        """Mark a run that could not start."""
        self.set_cause(run, Cause("", reason, True))
        self._rows[run] = np.nan

    def set_cause(self, run: int, cause: Cause) -> None:
        self._which[run] = self._causes.setdefault(cause, len(self._causes))

    def failed_by_nan(self, runs: np.ndarray) -> np.ndarray:
        is_nan = np.array([*(cause.is_nan for cause in self._causes), False])
        return np.extract(is_nan[self._which[runs]], runs)

    def abandon(self) -> None:
        """Give up the runs that did not finish."""
        self._has_unset_rows = True

    @property
    def rows(self) -> np.ndarray:
        """By (run, row, column)."""
        if self._has_unset_rows:
            # Only now: to touch gigabytes of fresh memory would hold Ctrl-C up for seconds.
            self._rows[~self.finished] = np.nan
            self._has_unset_rows = False
        return self._rows

    def last_rows(self) -> np.ndarray:
        """The last row of each run that did not fail."""
        return np.asarray(self._rows[~self.failed, -1])

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """Each swept or drawn parameter's value in each run."""
        return self.cases.values

    @property
    def seeds(self) -> np.ndarray:
        return self.cases.seeds

    @property
    def finished(self) -> np.ndarray:
        """A mask of the runs that were carried out. Only Ctrl-C leaves others."""
        return np.asarray(self._which != 0)

    @property
    def failed(self) -> np.ndarray:
        return np.array([*(cause.is_failure for cause in self._causes), False])[self._which]

    @property
    def stopped(self) -> np.ndarray:
        """A mask of the runs that a block ended normally."""
        return np.asarray((self._which >= 0) & ~self.failed)

    @property
    def causes(self) -> list[str]:
        """Why each run ended early, or ""."""
        texts, causes = [""] * len(self), list(self._causes)
        for run in np.flatnonzero(self._which >= 0).tolist():
            block, text, *_ = causes[self._which[run]]
            place = f"block '{block}' at t = {self.end_time[run]:.12g} s: " if block else ""
            texts[run] = place + text
        return texts

    def cause_counts(self) -> dict[str, int]:
        """How many runs each cause ended."""
        counts = np.bincount(self._which + 1, minlength=len(self._causes) + 1)[1:].tolist()
        texts = (f"block '{c.block}': {c.text}" if c.block else c.text for c in self._causes)
        return {text: count for text, count in zip(texts, counts, strict=True) if count}

    @property
    def signals(self) -> list[str]:
        return self.columns.signals

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, signal: str) -> np.ndarray:
        return self.values(self.columns.resolve(signal))

    def values(self, wire: Wire) -> np.ndarray:
        return select_columns(
            self.rows[:, 0] if self.last_only else self.rows, self.columns.of(wire)
        )

    def _per_run(self) -> dict[str, np.ndarray]:
        """What describes each run."""
        given = {
            name: np.array([str(item) for item in values]) if values.dtype == object else values
            for name, values in self.parameters.items()
        }
        marks = {"seed": self.seeds, "failed": self.failed, "stopped": self.stopped}
        return _joined(
            {"run": np.arange(len(self))}, given, marks | {"cause": np.array(self.causes)}
        )

    def _arrays(self) -> dict[str, np.ndarray]:
        times = {"time": self.time, "end_time": self.end_time}
        return _joined(
            times, {wire.text: self.values(wire) for wire in self.columns.wires}, self._per_run()
        )

    def _flat_columns(self) -> dict[str, np.ndarray]:
        described = {
            _element_name(name, index): np.repeat(values[:, *index], len(self.time))
            for name, values in self._per_run().items()
            for index in np.ndindex(values.shape[1:])
        }
        time = self.end_time if self.last_only else np.tile(self.time, len(self))
        signals = dict(zip(self.columns.labels, self.rows.reshape(len(time), -1).T, strict=True))
        return _joined({"run": described.pop("run"), "time": time}, signals, described)

    def to_pandas(self) -> Any:
        """A DataFrame with a line for each row of each run, and that run's parameters on it."""
        import pandas

        return pandas.DataFrame(self._flat_columns())

    def save(self, path: PathLike) -> None:
        """Write a `.csv`, `.npz`, `.mat` or `.parquet` file, with the parameters."""
        save_table(path, self._arrays, self._flat_columns)

    def plot(self, *signals: str, against: str | None = None) -> Any:
        """A fan of percentiles for each signal, or its last value `against` a parameter."""
        return figure_of(self, signals, against)

    def __repr__(self) -> str:
        return f"<{len(self):,} runs of {listed(self.signals)}; {self.failed.sum():,} failed>"


def _element_name(name: str, index: tuple[int, ...]) -> str:
    return f"{name}[{','.join(map(str, index))}]" if index else name


def _joined(*parts: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    names = unique_names(name for part in parts for name in part)
    return dict(zip(names, (value for part in parts for value in part.values()), strict=True))
