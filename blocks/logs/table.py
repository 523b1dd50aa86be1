"""The table that every format of log is read into."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ...engine.errors import DiagramError
from .numbers import MISSING, Unclear, has_decimal_comma, to_numbers


class Unreadable(ValueError):
    """A file that is whole, but holds its data in a way that is not read."""


@dataclass(frozen=True, eq=False)
class Table:
    """Columns that share their rows: a text file, a sheet, a logged signal or a topic.

    A column is read only when it is used, so the others may hold anything.
    """

    path: Path
    cells: Any
    """A DataFrame, indexed by the number that each row has in its file."""
    name: str = ""
    time: int | None = None
    """The column that holds the time, where the format says so."""
    begin: float | None = None
    """When the recording began, where the tables of a file share a clock."""

    @functools.cached_property
    def names(self) -> list[str]:
        return list(self.cells.columns)

    def full_name(self, column: int) -> str:
        return f"{self.name}.{self.names[column]}" if self.name else self.names[column]

    def column(self, column: int) -> Any:
        return self.cells.iloc[:, column]

    def error(self, message: str, row: int | None = None, key: str = "") -> DiagramError:
        part = f", in '{self.name}'" if self.name else ""
        line = "" if row is None else f", line {self.cells.index[row]}"
        return DiagramError(f"the log '{self.path}'{part}{line}: {message}", key)

    def numbers(self, column: int) -> np.ndarray:
        cells, name = self.column(column), self.names[column]
        try:
            values = to_numbers(cells, cells.dtype.kind == "O" and self._has_decimal_comma)
        except Unclear as error:
            raise self.error(f"'{name}': {error}", error.row) from None
        is_finite = np.isfinite(values)
        if is_finite.all():
            return values
        row = int(is_finite.argmin())
        cell = cells.iloc[row]
        if pd.isna(cell) is True or str(cell).strip().casefold() in MISSING:
            raise self.error(f"'{name}' has a gap. Fill it in, or delete the row", row)
        raise self.error(f"'{name}' holds '{cell}', which is no finite number. Correct it", row)

    @functools.cached_property
    def _has_decimal_comma(self) -> bool:
        return has_decimal_comma(self.cells)


def numbered(columns: Any) -> Any:
    """A DataFrame whose rows count from 1."""
    cells = pd.DataFrame(columns, copy=False)
    return cells.set_axis(range(1, len(cells) + 1))
