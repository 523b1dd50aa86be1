"""Finds the table in rows of text, among titles, notes, units and totals."""

from __future__ import annotations

import itertools
import re
import statistics
from dataclasses import dataclass
from typing import Any

from .names import TIME_UNITS, plain, time_rank
from .numbers import MISSING, NUMBER
from .timestamps import STAMP

SAMPLE = 400
"""Rows that are looked at to find the table."""
Row = list[str]
_VALUE = re.compile(rf"{NUMBER}|{STAMP}")
_COMMENT = r"%|//|#([^A-Z]|[A-Z][a-z]|$)"
"""Not a spreadsheet's error, such as #DIV/0!."""
_UNIT = re.compile(r"|-+|[(\[].*|.*[/°%].*|[mk]?(?:[mgVANWK]|Nm|Pa|Hz|bar)|Volts?|rpm|deg|rad")


@dataclass(frozen=True)
class Layout:
    names: list[str]
    """Without a header, the positions."""
    header: int
    first: int
    """The first row of data."""
    key: int
    """The first column of values, by which a row of data is known."""
    notes: set[str]
    """What stands above the data in that column."""
    fit: tuple[bool, bool, bool, int]
    """Larger for the likelier of two ways to split the same lines into cells."""

    def data(self, cells: Any) -> Any:
        """The named table, from a DataFrame of the text of all rows from `first` on."""
        key, width = cells.iloc[:, self.key], len(self.names)
        is_comment = cells.iloc[:, 0].str.match(_COMMENT) & ~key.str.fullmatch(NUMBER)
        cells = cells[(cells != "").any(axis=1) & ~is_comment & ~key.isin(self.notes)]
        end = len(cells)
        while end and _is_word(cells.iloc[end - 1, self.key]):
            end -= 1  # A closing row, such as a total
        cells = cells.iloc[:end]
        surplus = cells[(cells.iloc[:, width:] != "").any(axis=1)].iloc[:, width - 1 :]
        for line, *rest in surplus.itertuples():
            # Words may be a remark in the last column that has separators in it.
            if _is_value(rest[0]) or _is_value(_trimmed(rest)[-1]):
                raise ValueError(
                    f"line {line} has more cells than the header. If the commas are decimal, "
                    "separate the cells with semicolons"
                )
        return cells.iloc[:, :width].set_axis(self.names, axis=1)


def find_layout(rows: list[Row]) -> Layout | None:
    """None if no row holds a value."""
    filled = {number: _trimmed(row) for number, row in enumerate(rows) if any(row)}
    columns = range(min(max(map(len, filled.values()), default=0), 20))
    runs = [_longest_run(filled, column) for column in columns]
    longest = max(map(len, runs), default=0)
    if not longest:
        return None
    key = next(
        column
        for column, run in enumerate(runs)
        if len(run) >= longest / 2
        or (len(run) > 1 and run[0] and _names_time([_at(rows[run[0] - 1], column)]))
    )
    start, width = runs[key][0], statistics.mode(len(filled[number]) for number in runs[key])
    above = {n: row for n, row in filled.items() if n < start and not _is_value(_at(row, key))}
    header = _header(filled, above, width, key)
    if header is None:
        first = min(n for n, row in filled.items() if n == start or _is_whole(row, key, width))
        names = [str(column) for column in range(max(len(rows[n]) for n in runs[key]))]
    else:
        first = min(
            n for n, row in filled.items() if n > header and _holds_data(row, filled[start], key)
        )
        names = _names(rows[header], [row for n, row in above.items() if header < n < first])
    notes = {_at(row, key) for number, row in above.items() if number < first}
    is_named = header is not None and len(filled[header]) >= width
    if is_named and width == 1:
        # Lines that are split at the wrong mark can look like one column.
        is_named = _is_numbers(filled[start], 1) and not re.match(NUMBER, names[0])
    count = sum(_is_value(_at(row, key)) for row in filled.values())
    fit = (is_named and width > 1, is_named, width > 1, count)
    return Layout(names, header or 0, first, key, set(filter(_is_word, notes)), fit)


def _longest_run(rows: dict[int, Row], column: int) -> list[int]:
    """The most rows on end that have a value in the column."""
    runs = itertools.groupby(rows, lambda number: _is_value(_at(rows[number], column)))
    return max((list(run) for is_values, run in runs if is_values), key=len, default=[])


def _header(rows: dict[int, Row], above: dict[int, Row], width: int, key: int) -> int | None:
    """The row of names, among the rows above the data."""
    worded = {number: row for number, row in above.items() if any(map(_is_word, row))}
    wide = [number for number, row in worded.items() if len(row) >= width]
    # A row with values in it is more often a note, or data with a bad cell.
    clean = [n for n in wide if _names_channels(worded[n][key:]) or not _has_value(worded[n])]
    narrow = [number for number, row in worded.items() if len(row) > 1 and not _has_value(row)]
    # Words right below a row of numbers are a failed reading.
    apart = [
        n for n in clean if _names_time(worded[n]) or not _is_numbers(rows.get(n - 1, []), width)
    ]
    candidates = apart or clean or wide or narrow
    if not candidates:
        return None
    header = top = candidates[-1]
    while top - 1 in wide and not _names_time(worded[top]):
        top -= 1
    if _names_time(worded[top]) and top in clean:
        header = top
    elif header - 1 in wide and _is_units(worded[header]) and not _has_measures(worded[header - 1]):
        header -= 1
    # A logger that starts again writes its header again.
    return min(number for number, row in worded.items() if row == worded[header])


def _names(header: Row, below: list[Row]) -> list[str]:
    """Each with the unit that stands under it."""
    names = [header[0].lstrip("#% "), *header[1:]]
    remarks = [row for row in below if not re.match(_COMMENT, row[0])]
    units = next(itertools.chain(filter(_is_units, below), remarks), [])
    return [
        f"{name} ({unit.strip('()[]')})" if _is_word(unit.strip("()[]")) else name
        for name, unit in zip(names, units + [""] * len(names), strict=False)
    ]


def _names_time(row: Row) -> bool:
    return any(time_rank(cell) is not None and plain(cell) not in TIME_UNITS for cell in row)


def _names_channels(row: Row) -> bool:
    """Such as `time,1,2`, unlike the note `Time,10:30`."""
    return _names_time(row[:1]) and not _has_measures(row)


def _has_measures(row: Row) -> bool:
    """Whether it has values other than whole numbers, which may be the names of channels."""
    return any(_is_value(cell) and not cell.isdigit() for cell in row)


def _is_units(row: Row) -> bool:
    has_time = any(plain(cell.strip("#()[]")) in TIME_UNITS for cell in row)
    return has_time or all(map(_UNIT.fullmatch, row))


def _is_whole(row: Row, key: int, width: int) -> bool:
    return len(row) >= width and _is_value(_at(row, key))


def _is_numbers(row: Row, width: int) -> bool:
    return len(row) == width and all(re.fullmatch(NUMBER, cell) for cell in row)


def _holds_data(row: Row, typical: Row, key: int) -> bool:
    """Whether a row below the header is data, perhaps with one bad cell."""
    bad = sum(
        _is_word(cell) and _is_value(usual) for cell, usual in zip(row, typical, strict=False)
    )
    return _is_value(_at(row, key)) or (_has_value(row) and bad < 2 and not _is_units(row))


def _is_value(cell: str) -> bool:
    """Whether it is a number, a date or a time of day."""
    return len(cell) < 100 and bool(_VALUE.fullmatch(cell))


def _has_value(row: Row) -> bool:
    return any(map(_is_value, row))


def _is_word(cell: str) -> bool:
    return cell.casefold() not in MISSING and not _is_value(cell)


def _at(row: Row, column: int) -> str:
    return row[column] if column < len(row) else ""


def _trimmed(row: Row) -> Row:
    return row[: max(column + 1 for column, cell in enumerate(row) if cell)]
