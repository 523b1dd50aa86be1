"""The recorded signals of one run."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..errors import UnknownSignal, listed
from ..frontend.columns import Columns
from ..host.files import PathLike
from ..host.views import figure_of
from ..model.settings import Settings
from ..model.signals import Wire
from .result_files import save_table, unique_names
from .solver_report import SolverReport


class Result:
    """`result.time` and `result[signal]` are arrays with a row per recorded tick."""

    def __init__(
        self,
        columns: Columns,
        rows: np.ndarray,
        settings: Settings,
        last_tick: int,
        first_row: int,
        solver: SolverReport | None = None,
    ) -> None:
        self.solver = solver
        """What the solver did. A run of a sweep has None."""
        self.columns = columns
        self.rows = rows
        self.settings = settings
        self._last_tick = last_tick
        self._first_row = first_row

    @functools.cached_property
    def time(self) -> np.ndarray:
        numbers = np.arange(self._first_row, self._first_row + len(self.rows), dtype=float)
        ticks = np.minimum(numbers * self.settings.record_every, self._last_tick)
        times: np.ndarray = self.settings.time(ticks)
        return times

    @property
    def end_time(self) -> float:
        """The time of the last row."""
        tick = (self._first_row + len(self.rows) - 1) * self.settings.record_every
        return float(self.settings.time(min(tick, self._last_tick)))

    @property
    def signals(self) -> list[str]:
        return self.columns.signals

    def __getitem__(self, signal: str) -> np.ndarray:
        if signal == "time" and signal not in self.columns.names.outputs:
            return self.time
        return self.values(self.columns.resolve(signal))

    def values(self, wire: Wire) -> np.ndarray:
        return select_columns(self.rows, self.columns.of(wire))

    def __contains__(self, signal: str) -> bool:
        try:
            self.columns.of(self.columns.resolve(signal))
        except UnknownSignal:
            return False
        return True

    def __iter__(self) -> Iterator[str]:
        return iter(self.signals)

    def save(self, path: PathLike) -> None:
        """Write a `.csv`, `.npz`, `.mat` or `.parquet` file."""
        save_table(path, self._arrays, self._flat_columns)

    def plot(self, *others: Result, labels: Sequence[str] = ()) -> Any:
        """A matplotlib figure with a panel for each scope. `others` are overlaid, with `labels`."""
        return figure_of(self, *others, labels=labels)

    def to_pandas(self) -> Any:
        """A DataFrame with the columns of the CSV file."""
        import pandas

        return pandas.DataFrame(self._flat_columns())

    def _arrays(self) -> dict[str, np.ndarray]:
        arrays = {wire.text: self.values(wire) for wire in self.columns.wires}
        return self._after_time(arrays, arrays.values())

    def _flat_columns(self) -> dict[str, np.ndarray]:
        return self._after_time(self.columns.labels, self.rows.T)

    def _after_time(self, names: Iterable[str], arrays: Iterable[Any]) -> dict[str, np.ndarray]:
        return dict(zip(unique_names(["time", *names]), [self.time, *arrays], strict=True))

    def __repr__(self) -> str:
        return f"<Result with {len(self.rows):,} rows of {listed(self.signals)}>"


def select_columns(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The last axis of `rows` at `columns`: a view where they are consecutive."""
    flat = columns.ravel()
    is_run = bool((np.diff(flat) == 1).all())
    picked = rows[..., flat[0] : flat[-1] + 1] if is_run else rows[..., flat]
    return picked.reshape(rows.shape[:-1] + columns.shape)
