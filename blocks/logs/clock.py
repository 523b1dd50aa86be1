"""Decides on the time of a table's rows. Where the column or its unit is in doubt, it asks."""

from __future__ import annotations

import contextlib
import functools
import math
import re
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from ...engine import DiagramError, listed, parse_time, shown
from . import timestamps
from .names import TIME_UNITS, plain, split_unit, time_rank, unit_of
from .table import LONG_INTEGER, Table
from .timestamps import DAY, HOUR

_EPOCH = 5e8
"""Seconds from which a time is a date: 1985 onward in Unix time."""
_SERIAL_DATE = re.compile(r"[3-6]\d{4}([.,]\d*)?")
"""A spreadsheet's count of days, from 1982 to 2091."""


@dataclass(frozen=True)
class Times:
    """The time of each row. Dates and times of day count from the first."""

    seconds: np.ndarray
    begin: float = 0.0
    """The time at which a run begins, unless it says otherwise."""
    is_dated: bool = False
    is_local: bool = False
    """Whether it follows the clocks when they change."""


@functools.lru_cache(maxsize=2)
def read_times(table: Table, column: int | None, unit: str | None, step: float | None) -> Times:
    """Times that never fall. The arguments are the user's `time`, `time_unit` and `time_step`."""
    if len(table.cells) < 2:
        raise table.error("it has one row. Give two or more")
    if step is not None:
        if column is not None or unit:
            raise table.error("time_step replaces the time column. Leave out time and time_unit")
        if table.empty_line is not None:
            raise table.error(
                f"line {table.empty_line} is empty, and no time column shows whether a sample is "
                "missing there. Fill it in, or delete it"
            )
        return Times(_scaled(np.arange(len(table.cells)), parse_time(step)))
    columns = _time_columns(table) if column is None else [column]
    if not columns:
        raise table.error(
            "no column is called 'time'. Give time_step, the time between the rows, or say with "
            f"time which column holds it: {listed(filter(None, table.names))}",
            key="time_step",
        )
    times, *others = (_times_in(table, each, unit, column is not None) for each in columns)
    if not all(np.allclose(other.seconds, times.seconds, atol=0) for other in others):
        names = listed(f"'{table.names[each]}' (column {each})" for each in columns)
        raise table.error(f"the time could be {names}. Choose one with time", key="time")
    _check_order(table, columns[0], times)
    return times


def may_have_time(table: Table) -> bool:
    """Whether it has a time column, or one that rises and whose name could mean time."""
    return bool(_time_columns(table)) or any(
        _rises(table, column)
        for column, name in enumerate(table.names)
        if "time" in plain(name) or (column, name) == (0, "T")
    )


def _time_columns(table: Table) -> list[int]:
    """Those whose name is the surest; else the first column, if it shows that it is the time."""
    ranks = {column: time_rank(name) for column, name in enumerate(table.names)}
    named = {c: rank for c, rank in ranks.items() if rank is not None and _is_filled(table, c)}
    if named:
        return [column for column, rank in named.items() if rank == min(named.values())]
    first = next((column for column in ranks if _is_filled(table, column)), 0)
    name = table.names[first]
    if timestamps.is_stamps(table.column(first)):
        return [first]
    if not _rises(table, first):
        return []
    has_unit = split_unit(name)[1] in TIME_UNITS and re.search(r"[)\]]$|(?i:time)", name)
    # Without a header, whole numbers could count rows, or milliseconds.
    values = table.numbers(first)
    return [first] if has_unit or (name == "0" and values[0] == 0 and (values % 1).any()) else []


def _is_filled(table: Table, column: int) -> bool:
    return bool((table.column(column) != "").any())


def _rises(table: Table, column: int) -> bool:
    try:
        steps = np.diff(table.numbers(column))
    except DiagramError:
        return False
    return bool((steps >= 0).all() and steps.any())


def _times_in(table: Table, column: int, unit: str | None, is_chosen: bool) -> Times:
    cells, date = table.column(column), _date_beside(table, column)
    if timestamps.is_stamps(cells):
        seconds = timestamps.seconds_of(table, column, date)
        return Times(seconds, is_dated=True, is_local=timestamps.is_local(cells))
    values = table.numbers(column)
    if date is not None and _is_serial(table, date) and values.max() < 1:
        return _days(table.numbers(date) + values)
    scale = _scale(table, column, values, unit, is_chosen)
    if scale == DAY and _is_serial(table, column):
        return _days(values)
    if values[0] * scale >= _EPOCH:
        elapsed = since(values, values[0])
        if re.fullmatch(LONG_INTEGER, str(cells.iloc[0])):
            with contextlib.suppress(ValueError, OverflowError):
                elapsed = np.asarray(cells.astype("int64")) - int(cells.iloc[0])
        return Times(_scaled(elapsed, scale), is_dated=True)
    seconds = _scaled(values, scale)
    if table.begin is not None:
        return Times(seconds, table.begin)
    is_since_boot = "stamp" in plain(table.names[column]) and 2 * seconds[0] > seconds[1]
    return Times(seconds, float(seconds[0]) if is_since_boot else 0.0)


def _date_beside(table: Table, column: int) -> int | None:
    """The column of dates, where `column` has only the time of day."""
    if not re.match(r"\d+:|0([.,]|$)", str(table.column(column).iloc[0])):
        return None
    names = [plain(split_unit(name)[0]) for name in table.names]
    dates = (date for date, name in enumerate(names) if name in ("date", "datum", "fecha"))
    return next((date for date in dates if date != column), None)


def _is_serial(table: Table, column: int) -> bool:
    return bool(_SERIAL_DATE.fullmatch(str(table.column(column).iloc[0])))


def _days(days: np.ndarray) -> Times:
    return Times(np.round((days - days[0]) * DAY, 3), is_dated=True, is_local=True)


def _scale(
    table: Table, column: int, values: np.ndarray, unit: str | None, is_chosen: bool
) -> Fraction:
    """The seconds in one of the column's units."""
    name = table.names[column]
    written = unit_of(name)
    if unit:
        scale = _parse_unit(unit)
        if TIME_UNITS.get(written, scale) != scale:
            raise table.error(f"'{name}' is in {written}, but time_unit is '{unit}'. Leave it out")
        return scale
    if written in TIME_UNITS:
        return TIME_UNITS[written]
    if plain(name).startswith("date") and _is_serial(table, column):
        return Fraction(DAY)
    is_stamp = bool(re.search("stamp|^date", plain(name)))
    if is_chosen and (values % 1).any() and not _is_serial(table, column):
        is_stamp = False
    if written or values[0] > 100 * _EPOCH or (is_stamp and not _is_unix_seconds(values)):
        raise table.error(
            f"the unit of '{name}' is unknown: it goes from {values[0]:.15g} to {values[1]:.15g}. "
            "Give time_unit: ns, us, ms, s, min, h, or d for days",
            key="time_unit",
        )
    return Fraction(1)


def _parse_unit(unit: str) -> Fraction:
    with contextlib.suppress(ValueError):
        if (scale := TIME_UNITS.get(plain(unit)) or parse_time(unit)) > 0:
            return scale
    raise DiagramError(
        f"time_unit = {shown(unit)}: write ns, us, ms, s, min, h or d, or a time such as '10 ms'",
        "time_unit",
    )


def _is_unix_seconds(values: np.ndarray) -> bool:
    """Microseconds since boot pass through the same range, but in steps of thousands."""
    step = float(np.median(np.diff(values)))
    is_usual_step = step < 100 or (step % 60 == 0 and DAY % step == 0)
    return bool(1e9 <= values[0] < 4e9 and is_usual_step)


def since(values: np.ndarray, origin: float) -> np.ndarray:
    """The differences, without the digits that floats of this size could not hold."""
    if origin == 0:
        return values
    resolution = np.spacing(abs(values).max())
    return np.asarray(np.round(values - origin, math.floor(-math.log10(4 * resolution))))


def _scaled(values: np.ndarray, scale: Fraction) -> np.ndarray:
    return np.asarray(values * float(scale.numerator) / float(scale.denominator))


def _check_order(table: Table, column: int, times: Times) -> None:
    steps = np.diff(times.seconds)
    is_back = steps < 0
    if times.is_local and np.median(steps) == HOUR:
        # An hour of the night comes twice when the clocks go back. That is no jump.
        is_night = table.column(column).astype(str).str.contains(r"(?<![\d:])0?[0-3]:")
        is_back |= (steps == 0) & is_night.to_numpy(bool)[1:]
    if is_back.any():
        row = int(is_back.argmax())
        before, after = table.column(column).iloc[row : row + 2]
        remedy = "Sort or delete the rows"
        if times.is_local:
            remedy += ". If the clocks went back, write the times in UTC or with their offset"
        raise table.error(f"time runs backwards, from {before} to {after}. {remedy}", row + 1)
