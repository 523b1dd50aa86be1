"""The table that every format of log is read into, and its cells as numbers."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ...engine import DiagramError

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--")
NUMBER = r"[-+−]?(?:\d+(?:[.,' ]\d{3})*(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?"
LONG_INTEGER = r"[1-8]?\d{16,18}"
"""Too long for a float to hold exactly, as nanoseconds since 1970 are."""
_PLAIN = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_THOUSANDS = r"[-+−]?[1-9]\d{{0,2}}(?:[{0}]\d{{3}})+(?:[{1}]\d*)?"


@dataclass(frozen=True, eq=False)
class Table:
    """Columns that share their rows: a text file, a sheet, a logged signal or a topic.

    A column is read only when it is used, so the others may hold anything.
    """

    path: Path
    cells: Any
    """A DataFrame, indexed by the number that each row has in its file."""
    name: str = ""
    begin: float | None = None
    """When the recording began, where the tables of a file share a clock."""
    empty_line: int | None = None
    """The first row that was left out because all its cells are empty."""

    @functools.cached_property
    def names(self) -> list[str]:
        return list(self.cells.columns)

    def column(self, column: int) -> Any:
        cells = self.cells.iloc[:, column]
        return cells.map(str) if cells.dtype == object else cells

    def error(self, message: str, row: int | None = None, key: str = "") -> DiagramError:
        part = f", in '{self.name}'" if self.name else ""
        line = "" if row is None else f", line {self.cells.index[row]}"
        return DiagramError(f"the log '{self.path}'{part}{line}: {message}", key)

    def numbers(self, column: int) -> np.ndarray:
        cells = self.column(column)
        if cells.dtype.kind not in "biuf":
            # Arrow rounds correctly, which pandas's own quick parser does not.
            cells = self._plain_text(column).astype("float64[pyarrow]")
        return self.checked(column, cells.to_numpy(float, na_value=np.nan), "finite number")

    def checked(self, column: int, values: np.ndarray, noun: str) -> np.ndarray:
        """The values that were read from a column, if each cell gave one."""
        is_finite = np.isfinite(values)
        if is_finite.all():
            return values
        row = int(is_finite.argmin())
        cell, name = self.column(column).iloc[row], self.names[column]
        if pd.isna(cell) is True or str(cell).strip().casefold() in MISSING:
            raise self.error(f"'{name}' has a gap. Fill it in, or delete the row", row)
        raise self.error(f"'{name}' holds '{cell}', which is no {noun}. Correct it", row)

    def _plain_text(self, column: int) -> Any:
        """The cells with decimal points and no grouping; "nan" for each that is no number."""
        text = self.column(column).astype(str)
        if not self._has_decimal_comma and text.str.fullmatch(_PLAIN).all():
            return text
        text = text.str.replace("−", "-").str.replace(r"[' ](\d{3})", r"\1", regex=True)
        has_comma, has_point = _shows_decimals(text, ",", "."), _shows_decimals(text, ".", ",")
        is_comma = has_comma or (self._has_decimal_comma and not has_point)
        group, mark = (".", ",") if is_comma else (",", ".")
        grouped = text.str.fullmatch(_THOUSANDS.format(group, mark))
        if grouped.any():
            if has_comma == has_point:
                row = int(np.argmax(grouped))
                raise self.error(
                    f"'{self.names[column]}': in {text.iloc[row]} the '{group}' may mark decimals "
                    "or thousands. Save it without grouping, with a decimal point",
                    row,
                )
            text = text.where(~grouped, text.str.replace(group, ""))
        text = text.str.replace(mark, ".").str.lower().replace({"true": "1", "false": "0"})
        return text.where(text.str.fullmatch(_PLAIN), "nan")

    @functools.cached_property
    def _has_decimal_comma(self) -> bool:
        """Whether some column of numbers can be read only with a decimal comma."""
        return any(
            _shows_decimals(text, ",", ".")
            and (text.str.fullmatch(NUMBER) | text.str.lower().isin(MISSING)).all()
            for _, text in self.cells.head(2000).map(str).items()
        )


def _shows_decimals(text: Any, mark: str, other: str) -> bool:
    """Whether `mark` is a decimal mark in some cell. 1,234 alone cannot say."""
    marked = text[text.str.contains(mark, regex=False)]
    return any(
        (cells.str.fullmatch(NUMBER) & ~cells.str.fullmatch(_THOUSANDS.format(mark, other))).any()
        for cells in (marked.head(100), marked)  # The first few nearly always tell.
    )


def numbered(columns: Any) -> Any:
    """A DataFrame whose rows count from 1."""
    cells = pd.DataFrame(columns, copy=False)
    return cells.set_axis(range(1, len(cells) + 1))
