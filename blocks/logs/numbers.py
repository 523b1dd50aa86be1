"""Cells of text as numbers, however the decimals and the thousands are marked."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--")
PLAIN = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
LONG_INTEGER = r"[1-8]?\d{16,18}"
"""Too long for a float to hold exactly, as nanoseconds since 1970 are."""
NUMBER = r"[-+−]?(?:\d+(?:[.,' ]\d{3})*(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?"
_THOUSANDS = r"[-+]?[1-9]\d{{0,2}}(?:[{0}]\d{{3}})+(?:[{1}]\d*)?"


class Unclear(ValueError):
    """A cell that cannot be read, or could be read in two ways."""

    def __init__(self, message: str, row: int) -> None:
        super().__init__(message)
        self.row = row


def has_decimal_comma(cells: Any) -> bool:
    """Whether some column of numbers can be read only with a decimal comma."""
    columns = (
        column.astype(str) for _, column in cells.head(2000).items() if column.dtype.kind == "O"
    )
    return any(
        _shows_decimals(column, ",", ".")
        and (column.str.fullmatch(NUMBER) | column.str.lower().isin(MISSING)).all()
        for column in columns
    )


def _shows_decimals(text: Any, mark: str, other: str) -> bool:
    """Whether `mark` is a decimal mark in some cell. 1,234 alone cannot say."""
    marked = text[text.str.contains(mark, regex=False)]
    thousands = "−?" + _THOUSANDS.format(mark, other)
    return any(
        (cells.str.fullmatch(NUMBER) & ~cells.str.fullmatch(thousands)).any()
        for cells in (marked.head(100), marked)  # The first few nearly always tell.
    )


def to_numbers(cells: Any, decimal_comma: bool) -> np.ndarray:
    """A column as floats, with NaN for each cell that is no number.

    `decimal_comma` is the habit of the whole table, for a column that does not show its own.
    """
    if cells.dtype.kind in "biuf":
        numbers: np.ndarray = cells.to_numpy(dtype=float, na_value=np.nan)
        return numbers
    text = cells.astype(str)
    if not decimal_comma and text.str.fullmatch(PLAIN).all():
        return _as_floats(text)
    text = text.str.replace("−", "-").str.replace("[' ](?:(\\d{3}))", r"\1", regex=True)
    has_comma, has_point = _shows_decimals(text, ",", "."), _shows_decimals(text, ".", ",")
    is_comma = has_comma or (decimal_comma and not has_point)
    group, mark = (".", ",") if is_comma else (",", ".")
    grouped = text.str.fullmatch(_THOUSANDS.format(group, mark))
    if grouped.any():
        if has_comma == has_point:
            row = int(np.argmax(grouped))
            raise Unclear(
                f"in {text.iloc[row]} the '{group}' may mark decimals or thousands. Save it "
                "without grouping, with a decimal point",
                row,
            )
        text = text.where(~grouped, text.str.replace(group, "", regex=False))
    text = text.str.replace(mark, ".", regex=False).str.lower().replace({"true": "1", "false": "0"})
    return _as_floats(text.where(text.str.fullmatch(PLAIN), "nan"))


def long_integers(cells: Any) -> np.ndarray | None:
    """The column as integers, if floats would round it."""
    is_long = re.fullmatch(LONG_INTEGER, str(cells.iloc[0]))
    if is_long and (
        cells.dtype.kind in "iu" or cells.astype(str).str.fullmatch(LONG_INTEGER).all()
    ):
        return np.asarray(cells.astype("int64"))
    return None


def _as_floats(cells: Any) -> np.ndarray:
    """Arrow rounds correctly, which pandas's own quick parser does not."""
    return np.asarray(cells.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan))
