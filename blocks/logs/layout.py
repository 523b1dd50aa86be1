"""Finds the table in rows of text, among titles, notes, units and totals."""

from __future__ import annotations

import itertools
import re
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .names import TIME_UNITS, is_time_name, plain, split_unit
from .table import MISSING, NUMBER, Table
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
    above: list[Row]
    """The rows above the data."""
    names: list[str]
    """Without a header, the positions."""
    key: int
    """The column by which a row of data is known: the time, or the first that holds values."""
    count: int
    """The rows of data among those that were looked at."""
    clarity: tuple[bool, bool]
    """Whether all columns have names, and whether there are several."""

    def table(self, path: Path, cells: Any, name: str = "") -> Table:
        """From a DataFrame of the text of all rows below `above`."""
        key, count = cells.iloc[:, self.key], len(self.names)
        is_comment = cells.iloc[:, 0].str.match(_COMMENT) & ~key.str.fullmatch(NUMBER)
        # A logger that starts again writes its notes and its header again.
        notes = [_at(row, self.key) for row in self.above if _is_word(_at(row, self.key))]
        cells = cells[~is_comment & ~key.isin(notes)]
        is_empty = (cells == "").all(axis=1)
        empty_lines, cells = cells.index[is_empty], cells[~is_empty]
        cells = self._without_totals(cells)
        longer = cells[(cells.iloc[:, count:] != "").any(axis=1)]
        for line, *rest in longer.iloc[:, count - 1 :].itertuples():
            # Words alone are a remark in the last column that has separators in it.
            if any(map(_is_value, rest)):
                raise ValueError(
                    f"line {line} has more cells than the header. If the commas are decimal, "
                    "separate the cells with semicolons"
                )
        empty_line = min(empty_lines[empty_lines < cells.index.max()], default=None)
        cells = cells.iloc[:, :count].set_axis(self.names, axis=1)
        return Table(path, cells, name, empty_line=empty_line)

    def _without_totals(self, cells: Any) -> Any:
        """Last rows that begin with a word are no data, unless earlier rows have words there."""
        end, leading = len(cells), cells.iloc[:, : self.key + 1]
        while end and _is_total(leading.iloc[end - 1].tolist()):
            end -= 1
        return cells if any(map(_is_word, leading.iloc[: min(end, SAMPLE), -1])) else cells[:end]


def find_layout(rows: list[Row]) -> Layout | None:
    """None if no row holds a value."""
    key = _first_column_of_values(rows)
    if key is None:
        return None
    # Notes may hold values too, but they differ from the data in width or by a word in front.
    shapes = {
        number: (_width(row), _is_word(row[0]))
        for number, row in enumerate(rows)
        if _is_value(_at(row, key))
    }
    usual = statistics.mode(reversed(shapes.values()))
    data = [number for number, shape in shapes.items() if shape == usual]
    start, width = data[0], usual[0]
    header = _header(rows[:start], width, key)
    if header is None:
        positions = [str(column) for column in range(max(len(rows[n]) for n in shapes))]
        wordless = [n for n in range(start) if any(rows[n]) and not any(map(_is_word, rows[n]))]
        first = min([*shapes, *wordless])
        return Layout(rows[:first], positions, key, len(data), (False, width > 1))
    first = next((n for n in range(header + 1, start) if _is_data(rows[n], width)), start)
    below = [row for row in rows[header + 1 : first] if any(row)]
    remarks = [row for row in below if _is_units(row) or not re.match(_COMMENT, row[0])]
    if header and _is_above_time(rows[header - 1], rows[header]):
        remarks.append(rows[header - 1])
    names = _names(rows[header], remarks[0] if remarks else [])
    times = (c for c, name in enumerate(names) if is_time_name(name))
    key = next((column for column in times if _is_value(_at(rows[start], column))), key)
    # Lines that are split at commas can also pass for one column with decimal commas.
    is_unsplit = width == 1 and "," in names[0] and "," in rows[start][0]
    is_named = len(names) >= width and not is_unsplit
    return Layout(rows[:first], names, key, len(data), (is_named, width > 1))


def _first_column_of_values(rows: list[Row]) -> int | None:
    """The first that has values in two rows on end, or else in one."""
    filled = [row for row in rows if any(row)]
    for count in (2, 1):
        for column in range(min(max(map(len, filled), default=0), 20)):
            runs = itertools.groupby(_is_value(_at(row, column)) for row in filled)
            if any(are_values and len(list(run)) >= count for are_values, run in runs):
                return column
    return None


def _header(above: list[Row], width: int, key: int) -> int | None:
    """The last row of names. A row of units below it, or two, are passed over."""
    # Whole numbers may be the names of channels.
    labels = [
        number
        for number, row in enumerate(above)
        if any(map(_is_word, row))
        and not _is_value(_at(row, key))
        and all(cell.isdigit() for cell in row if _is_value(cell))
    ]
    wide = [number for number in labels if _width(above[number]) >= width]
    for number in reversed(wide[-3:]):
        if any(map(is_time_name, above[number])):
            return number
    worded = [n for n in labels if not any(map(_is_value, above[n])) and _width(above[n]) > 1]
    last = max([number for number in wide if number in worded] or wide or worded, default=None)
    if last is not None and last - 1 in wide and _is_units(above[last]):
        return last - 1
    return last


def _names(header: Row, units: Row) -> list[str]:
    """Each with the unit that stands under it."""
    names = [header[0].lstrip("#% "), *header[1:]]
    bare = [_at(units, column).strip("#()[]-= ") for column in range(len(names))]
    return [
        f"{name} ({unit})" if _is_word(unit) and plain(unit) != split_unit(name)[1] else name
        for name, unit in zip(names, bare, strict=True)
    ]


def _is_units(row: Row) -> bool:
    has_time = any(plain(cell.strip("#()[]")) in TIME_UNITS for cell in row)
    return has_time or (any(row) and all(map(_UNIT.fullmatch, row)))


def _is_above_time(units: Row, header: Row) -> bool:
    """Whether a unit of time stands over the time's name, unlike in the note `Interval,ms`."""
    pairs = zip(units, header, strict=False)
    return any(plain(u.strip("#()[] ")) in TIME_UNITS and is_time_name(n) for u, n in pairs)


def _is_data(row: Row, width: int) -> bool:
    """Whether a row below the header is data, if only with bad or empty cells."""
    if not any(row):
        return len(row) > 1 or width == 1
    is_remark = any(_is_word(cell) or cell == "-" for cell in row)
    return any(map(_is_value, row[:width])) or not is_remark


def _is_total(leading: Row) -> bool:
    """From a row's cells up to the key column."""
    is_remark = any(map(_is_word, leading)) and not _is_value(leading[-1])
    return is_remark or plain(leading[0]) in ("total", "sum", "mean", "average")


def _is_value(cell: str) -> bool:
    """Whether it is a number, a date or a time of day."""
    return len(cell) < 100 and bool(_VALUE.fullmatch(cell))


def _is_word(cell: str) -> bool:
    return cell.casefold() not in MISSING and not _is_value(cell)


def _at(row: Row, column: int) -> str:
    return row[column] if column < len(row) else ""


def _width(row: Row) -> int:
    return max((column + 1 for column, cell in enumerate(row) if cell), default=0)
