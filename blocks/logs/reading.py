"""Reads measured data: text as spreadsheets and instruments save it, or our own results."""

from __future__ import annotations

import functools
import re
import unicodedata
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ...engine.errors import DiagramError, listed, suggest
from ...engine.tables import matlab_name
from ...engine.timing import parse_time
from . import delimited
from .timestamps import rough_gaps, seconds_of

MAX_BYTES = 4_000_000_000
_TIME_NAMES = (
    *("time", "t", "timestamp", "datetime", "date time", "time stamp", "elapsed", "elapsed time"),
    *("seconds", "sec", "zeit", "temps", "tiempo", "tout", "date"),
)
_UNIT = re.compile(
    r"\s*(?:\(([^()]*)\)|\[([^\[\]]*[^\[\]\d,][^\[\]]*)\]|(?:/| in |_)\s*([mnuµμ]?s|min|h))$"
)
_UNIT_WORDS = {
    **dict.fromkeys(("secs", "second", "seconds"), "s"),
    **dict.fromkeys(("msec", "milliseconds"), "ms"),
    **dict.fromkeys(("usec", "microseconds"), "us"),
    **dict.fromkeys(("mins", "minutes"), "min"),
    **dict.fromkeys(("hr", "hours"), "h"),
}
_EPOCH = 5e8
"""Seconds from which a time is a date: 1985 onward in Unix time."""
_SERIAL_DATE = re.compile(r"[3-6]\d{4}([.,]\d*)?")
"""A spreadsheet's count of days, from 1982 to 2091."""
_GAP = "time has a gap: {}. Split the log there, or fill it in"
_UNEVEN = (
    "the times are uneven: {}. Resample the log, or if only its time stamps are rough, "
    "give the sample time"
)


def _words(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").casefold().split())


def _bare(name: str) -> str:
    """A column's name without its unit, its letter case and its spacing."""
    return _words(_UNIT.sub("", name.strip()))


@dataclass(frozen=True)
class Log:
    """A table whose index is the number of each row's line in its file."""

    path: Path
    table: Any
    decimal_comma: bool = False

    def error(self, message: str, row: int | None = None) -> DiagramError:
        place = "" if row is None else f", line {self.table.index[row]}"
        return DiagramError(f"the log '{self.path}'{place}: {message}")

    @property
    def names(self) -> list[str]:
        return [name for name in self.table.columns if name]

    def find(self, name: str) -> list[str]:
        """The column of that name, or the columns of the vector of that name."""
        elements = re.compile(rf"({re.escape(name)}|{matlab_name(name)})\[\d+\]")
        element = re.fullmatch(r"(.*)(\[\d+\])", name)
        saved_as = [matlab_name(name), *([matlab_name(element[1]) + element[2]] if element else [])]
        for matches in (
            [column for column in self.names if column == name.strip()],
            [column for column in self.names if _words(column) == _words(name)],
            [column for column in self.names if _bare(column) == _words(name)],
            [column for column in self.names if column in saved_as and self.path.suffix == ".mat"],
        ):
            if len(matches) > 1:
                raise self.error(
                    f"'{name}' could be {listed(matches)}. Rename one, or name it in full"
                )
            if matches:
                return matches
        if vector := [column for column in self.names if elements.fullmatch(column)]:
            return vector
        raise self.error(f"it has no column '{name}'. {suggest(name, self.names)}")

    def values(self, columns: str | Sequence[str]) -> np.ndarray:
        """One column, or several side by side."""
        wanted = [columns] if isinstance(columns, str) else columns
        found = [column for name in wanted for column in self.find(name)]
        values = np.column_stack([self._numbers(column) for column in found])
        return values[:, 0] if isinstance(columns, str) and len(found) == 1 else values

    def _numbers(self, column: str) -> np.ndarray:
        cells = self.table[column]
        try:
            values = delimited.to_numbers(cells, self.decimal_comma)
        except delimited.Unclear as error:
            raise self.error(f"'{column}': {error}", error.row) from None
        for row in np.flatnonzero(~np.isfinite(values))[:1].tolist():
            cell = cells.iloc[row]
            if pd.isna(cell) or str(cell).strip().casefold() in delimited.MISSING:
                raise self.error(f"'{column}' has a gap. Fill it in, or delete the row", row)
            raise self.error(
                f"'{column}' holds '{cell}', which is no finite number. Correct it", row
            )
        return values

    def time_columns(self) -> list[str]:
        """Those that hold the time, if their names show it."""
        # Sorting lets `t` win over `T`.
        by_name = {_bare(name): name for name in sorted(self.names)}
        if "date" in by_name and "time" in by_name:
            both = [by_name["date"], by_name["time"]]
            date, time = (str(self.table[name].iloc[0]) for name in both)
            if ":" in time or (_SERIAL_DATE.fullmatch(date) and re.match("0[.,]", time)):
                return both
        for name in _TIME_NAMES:
            # T alone is as often a temperature.
            if name in by_name and (
                name != "t" or by_name[name][0] == "t" or by_name[name] == self.names[0]
            ):
                return [by_name[name]]
        return []

    def times(self, column: str | None = None, may_repeat: bool = False) -> np.ndarray:
        """Seconds that rise. Dates and times of day count from the first row."""
        columns = self.find(column) if column else self.time_columns()
        if not columns:
            raise self.error(
                f"no column is called 'time'. Say which holds it: {listed(self.names)}"
            )
        cells = self.table[columns[0]]
        if cells.dtype.kind in "mM" or re.search(
            r"\d[:/]\d|\d[-. ](?!\d*[eE]-)\w+[-. ,]+\d", str(cells.iloc[0])
        ):
            try:
                seconds = seconds_of(*(self.table[name] for name in columns))
            except delimited.Unclear as error:
                raise self.error(f"'{columns[-1]}': {error}", error.row) from None
        elif _words(columns[0]).startswith("date") and _SERIAL_DATE.fullmatch(str(cells.iloc[0])):
            days = self.values(columns).sum(axis=1)
            seconds = np.round((days - days[0]) * 86_400, 3)
        else:
            seconds = self._in_seconds(columns[0])
        if len(seconds) < 2:
            raise self.error("it has one row. Give two or more")
        steps = np.diff(seconds)
        is_wrong = steps < 0 if may_repeat and steps.any() else steps <= 0
        for row in np.flatnonzero(is_wrong)[:1].tolist():
            before, after = self.table[columns[-1]].iloc[row : row + 2]
            fault = "runs backwards" if seconds[row + 1] < seconds[row] else "stands still"
            raise self.error(
                f"time {fault}, from {before} to {after}. Sort or delete the rows", row + 1
            )
        return seconds

    def period(self, column: str | None, jitter: float, is_rough: bool) -> float:
        """The time between rows, from which no step may differ by more than the share `jitter`.

        With `is_rough` the stamps may differ more, and repeat, but still not leave a gap.
        """
        seconds = self.times(column, may_repeat=is_rough)
        steps = np.diff(seconds)
        usual = float(np.median(steps[steps > 0]))
        is_wrong = rough_gaps(seconds) if is_rough else abs(steps - usual) > jitter * usual
        if is_wrong.any():
            row, are_gaps = int(is_wrong.argmax()), is_rough or steps[is_wrong].min() > 1.5 * usual
            step = f"a step of {steps[row]:.4g} s, where the usual one is {usual:.4g} s"
            raise self.error((_GAP if are_gaps else _UNEVEN).format(step), row + 1)
        # The roundest figure that the time stamps allow.
        doubt = np.ptp(steps) / len(steps) + 1e-9 * usual
        figures = (float(f"{steps.mean():.{digits}g}") for digits in range(1, 18))
        return next(figure for figure in figures if abs(figure - steps.mean()) <= doubt)

    def _in_seconds(self, column: str) -> np.ndarray:
        values, written = self._numbers(column), _UNIT.search(column)
        unit = next(filter(None, written.groups()), "s").strip().casefold() if written else "s"
        try:
            scale = parse_time(f"1 {_UNIT_WORDS.get(unit, unit)}")
        except ValueError:
            raise self.error(
                f"'{column}' has an unknown unit. Use s, ms, us, ns, min or h"
            ) from None
        if not written and values[0] > 100 * _EPOCH:
            raise self.error(f"'{column}' is too large for seconds. Add its unit: '{column} (ms)'")
        start = values[0] if values[0] * scale >= _EPOCH else 0.0
        seconds: np.ndarray = (values - start) * scale.numerator / scale.denominator
        return seconds


def read_log(path: Path) -> Log:
    """Read a `.npz`, `.mat` or `.parquet` file, or else delimited text."""
    try:
        status = path.stat()
        if status.st_size > MAX_BYTES:
            raise ValueError(
                f"it is over {MAX_BYTES // 10**9} GB. Cut it to the part that is needed"
            )
        log = _read(path.resolve(), status.st_mtime_ns, status.st_size)
    except OSError as error:
        raise DiagramError(f"cannot read the log '{path}': {error.strerror or error}") from None
    except UnicodeDecodeError:
        raise DiagramError(
            f"cannot read the log '{path}': it is not UTF-8 text. Save it again as 'CSV UTF-8'"
        ) from None
    except (ValueError, EOFError, NotImplementedError, zipfile.BadZipFile) as error:
        raise DiagramError(f"cannot read the log '{path}': {error}") from None
    if log.table.empty:
        raise log.error("it has no rows of numbers")
    return log


@functools.lru_cache(maxsize=2)
def _read(path: Path, *version: int) -> Log:
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods"):
        raise ValueError("it is a workbook. Save the sheet as CSV")
    if suffix == ".parquet":
        table = pd.read_parquet(path)
        table = table.reset_index(drop=table.index.name is None and table.index.dtype.kind == "i")
        table = table.rename(columns=lambda name: "time" if name == "index" else str(name))
    elif suffix == ".npz":
        if not zipfile.is_zipfile(path):
            raise ValueError("it is no whole .npz file")
        with np.load(path, allow_pickle=False) as archive:
            table = _table_of(dict(archive))
    elif suffix == ".mat":
        table = _table_of(_read_mat(path))
    else:
        return Log(path, *delimited.read(path))
    return Log(path, table.set_axis(range(1, len(table) + 1)))


def _read_mat(path: Path) -> dict[str, Any]:
    import scipy.io

    try:
        variables = scipy.io.loadmat(path, simplify_cells=True)
    except NotImplementedError:
        raise ValueError("it is of MATLAB's version 7.3. Save it with '-v7'") from None
    except (scipy.io.matlab.MatReadError, IndexError, TypeError):
        raise ValueError("it is no whole .mat file") from None
    flat = {name: value for name, value in variables.items() if not isinstance(value, dict)}
    for name in variables.keys() - flat.keys():
        flat |= {f"{name}.{key}": value for key, value in variables[name].items()}
    return flat


def _table_of(variables: dict[str, Any]) -> Any:
    """The arrays that are as long as most are, a column for each element."""
    arrays = {name: np.asarray(value) for name, value in variables.items()}
    arrays = {name: a for name, a in arrays.items() if a.ndim and a.dtype.kind in "biufmM"}
    lengths = [len(a) for name, a in arrays.items() if _bare(name) in _TIME_NAMES]
    rows = max(lengths or [len(a) for a in arrays.values()], default=0)
    columns = {}
    for name, array in arrays.items():
        array = array.T if array.ndim == 2 and len(array) != rows else array
        for index in np.ndindex(array.shape[1:]) if len(array) == rows else ():
            label = f"{name}[{','.join(map(str, index))}]" if array[0].size > 1 else name
            columns[label] = array[(slice(None), *index)]
    return pd.DataFrame(columns)
