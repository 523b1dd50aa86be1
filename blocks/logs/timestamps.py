"""Dates and times of day as seconds."""

from __future__ import annotations

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from .table import Table

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = rf"\d+[-/.]\d+[-/.]\d|\d+[-/. ]+{_MONTH}[-/., ]+\d|{_MONTH}[-/ ]+\d+[-/, ]+\d"
_DURATION = r"\d+ days? \d+:\d\d:[\d.]+|[\d.]+ (?:sec|min|hr)"
STAMP = rf"{_DURATION}|(?:[A-Z][a-z]+,? )?(?:{_DATE}|\d+:\d\d|\d{{8}}[T ]\d\d:?\d\d).*"
"""A duration, or a date or a time of day, perhaps after the day of the week."""
HOUR, DAY = 3600, 86_400


def is_stamps(cells: Any) -> bool:
    return cells.dtype.kind in "mM" or bool(re.fullmatch(STAMP, str(cells.iloc[0])))


def is_local(cells: Any) -> bool:
    """Whether the stamps name no time zone, so that they follow the clocks when those change."""
    return not re.search(r":\d\d\S* ?(Z|UTC|GMT|[-+]\d\d:?\d*)$", str(cells.iloc[0]))


def seconds_of(table: Table, column: int, date: int | None) -> np.ndarray:
    """From the first row. `date` is the column of the dates, where they have their own."""
    cells = table.column(column)
    if cells.dtype.kind in "mM":
        seconds = _elapsed(cells)
    elif date is None:
        seconds = _from_text(table, cells.astype(str))
    else:
        seconds = _from_text(table, table.column(date).astype(str) + " " + cells.astype(str))
    return table.checked(column, seconds, "time like the others")


def _from_text(table: Table, text: Any) -> np.ndarray:
    """NaN for each cell that is not written as the first one is."""
    if re.fullmatch(_DURATION, text.iloc[0]):
        return _elapsed(pd.to_timedelta(text, errors="coerce"))
    text = text.str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    if re.fullmatch(r"\d+:\d\d", text.iloc[0]):
        raise table.error(f"{text.iloc[0]} may be hours or minutes. Write h:mm:ss, or seconds", 0)
    if re.fullmatch(r"\d+(:\d\d)+(\.\d+)?", text.iloc[0]):
        return _clock_times(text)
    readings = [_elapsed(_dates(text, day_first)) for day_first in (False, True)]
    whole = [seconds for seconds in readings if not np.isnan(seconds).any()]
    rising = [seconds for seconds in whole if (np.diff(seconds) >= 0).all()] or whole
    if len(rising) == 2 and not np.array_equal(rising[0], rising[1]):
        row = int(np.argmax(rising[0] != rising[1]))
        raise table.error(
            f"{text.iloc[row]} may have its day or its month first. Write 2027-01-31", row
        )
    return min(rising or readings, key=lambda seconds: np.isnan(seconds).sum())


def _dates(text: Any, day_first: bool) -> Any:
    first = text.iloc[0]
    day_first = day_first and not first[:4].isdigit()
    with warnings.catch_warnings(action="ignore"):
        guessed = guess_datetime_format(first, dayfirst=day_first or "." in first[:3])
        spelling = "ISO8601" if re.match(r"\d{4}[-/](?!.*[AP]M)", first) else guessed or "mixed"
        dates = pd.to_datetime(text, format=spelling, errors="coerce", utc=True, dayfirst=day_first)
        if dates.isna().any() and spelling not in ("ISO8601", "mixed"):
            # Whole seconds are often written without their fraction.
            old, new = (".%f", "") if "%f" in spelling else ("%S", "%S.%f")
            others = pd.to_datetime(
                text, format=spelling.replace(old, new), errors="coerce", utc=True
            )
            dates = dates.dt.as_unit("ns").fillna(others)
    return dates


def _clock_times(text: Any) -> np.ndarray:
    padded = text.where(text.str.count(":") > 1, "0:" + text)
    seconds = _elapsed(pd.to_timedelta(padded, errors="coerce"))
    # Past midnight the clock starts again.
    return np.asarray(seconds + DAY * np.cumsum(np.diff(seconds, prepend=0) < -0.9 * DAY))


def _elapsed(times: Any) -> np.ndarray:
    return np.asarray(((times - times.iloc[0]) / pd.Timedelta(1, "s")).to_numpy(float))
