"""Finds the table in a text file: its separator, its header, and how it writes numbers."""

from __future__ import annotations

import collections
import contextlib
import csv
import io
import itertools
import re
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import pyarrow
import pyarrow.csv

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--")
_SEPARATORS = ("\t", ";", "|", ",", " ")
_SAMPLE = 400
"""Lines that are looked at to find the table."""
_MEMORY_PER_BYTE = 7
_NUMBER = re.compile(r"[-+−]?[\d.,' ]*\d[.,]?(?:[eE][-+]?\d+)?")
_STAMP = re.compile(r".*\d(?::\d\d|[-/.]\w+[-/.]\d).*")
_THOUSANDS = r"[-+]?[1-9]\d{{0,2}}(?:{0}\d{{3}})+(?:{1}\d*)?"
_COMMENT = r"#([^A-Z]|[A-Z][a-z]|$)"
"""Not a spreadsheet's error, such as #DIV/0!."""
_PLAIN = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


class Unclear(ValueError):
    """A cell that cannot be read, or could be read in two ways."""

    def __init__(self, message: str, row: int) -> None:
        super().__init__(message)
        self.row = row


def read(path: Path) -> tuple[Any, bool]:
    """The table, indexed by line, and whether its decimal mark is a comma."""
    with path.open(encoding="utf-8-sig") as file:
        head = itertools.islice(file, _SAMPLE)
        lines = [unicodedata.normalize("NFKC", line.rstrip("\n")) for line in head]
    separator, header, first = _layout(lines)
    names = _cells(lines[header].lstrip("#% "), separator)
    for line in lines[header + 1 : first]:
        units = zip(names, _cells(line, separator), strict=False)
        names = [
            f"{name} ({unit.strip('()[]')})" if unit.strip("-") else name for name, unit in units
        ] or names
    with contextlib.suppress(pyarrow.ArrowInvalid):
        table = _plain_table(path, separator, first, names)
        # NaN may be a footer, or an error whose message should quote the cell.
        if all(np.isfinite(column).all() for _, column in table.items()):
            return table, False
    width = max(len(_cells(line, separator, keep_blank=True)) for line in lines[first:])
    table = _text_table(path, separator, first, names, max(width, len(names)))
    return _without_footer(table), _has_decimal_comma(table, separator)


def _plain_table(path: Path, separator: str, first: int, names: list[str]) -> Any:
    """Rows of nothing but plain numbers, which Arrow reads many times as fast as text."""
    columns = dict.fromkeys(map(str, range(len(names))), pyarrow.float64())
    with path.open("rb") as file:
        table = pyarrow.csv.read_csv(
            file,
            pyarrow.csv.ReadOptions(skip_rows=first, column_names=list(columns)),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=columns, null_values=[]),
        ).to_pandas()
    table.index += first + 1
    return table.set_axis(names, axis=1)


def _text_table(path: Path, separator: str, first: int, names: list[str], width: int) -> Any:
    if _MEMORY_PER_BYTE * path.stat().st_size > psutil.virtual_memory().available:
        raise ValueError(
            "it is too large for the free memory. Cut it, save it as Parquet, or leave only plain "
            "numbers below the header"
        )
    text = unicodedata.normalize("NFKC", path.read_text(encoding="utf-8-sig"))
    rows = io.BytesIO(text.split("\n", first)[first].encode())
    del text
    try:
        table = pd.read_csv(
            rows,
            sep=r"\s+" if separator == " " else separator,
            names=range(width),
            index_col=False,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        ).apply(lambda cells: cells.fillna("").str.strip())
    except pd.errors.ParserError as error:
        raise ValueError(f"counting from line {first + 1}: {str(error).strip()}") from None
    table.index += first + 1
    is_header = table[0].isin(names[:1]) & (
        table[min(1, width - 1)] == names[min(1, len(names) - 1)]
    )
    table = table[(table != "").any(axis=1) & ~table[0].str.match(_COMMENT) & ~is_header]
    for line in table.index[(table.iloc[:, len(names) :] != "").any(axis=1)][:1]:
        raise ValueError(
            f"line {line} has more cells than the header. If the commas are decimal, separate the "
            "cells with semicolons"
        )
    return table.iloc[:, : len(names)].set_axis(names, axis=1)


def _cells(line: str, separator: str, keep_blank: bool = False) -> list[str]:
    spaced = " ".join(line.split()) if separator == " " else line
    cells = next(csv.reader([spaced[:100_000]], delimiter=separator, skipinitialspace=True), [])
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1] and not keep_blank:
        cells.pop()
    return cells


def _is_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _STAMP.fullmatch(cell))


def _layout(lines: list[str]) -> tuple[str, int, int]:
    """The separator, the header's line and the first line of data."""
    best: tuple[tuple[bool, int], str, int, int] | None = None
    for separator in _SEPARATORS:
        rows = [_cells(line, separator) for line in lines]
        is_data = [
            bool(row) and (_is_value(row[0]) or sum(map(_is_value, row)) > 1) for row in rows
        ]
        widths = collections.Counter(
            len(row) for row, data in zip(rows, is_data, strict=True) if data
        )
        if not widths:
            continue
        width, count = widths.most_common(1)[0]
        first = next(i for i, row in enumerate(rows) if is_data[i] and len(row) >= width)
        above = [i for i in range(first) if len(rows[i]) >= width and not is_data[i]]
        # A row of units, or of data with a bad cell, may stand below the header.
        while len(above) > 1 and (
            _is_units(rows[above[-1]]) or any(map(_is_value, rows[above[-1]]))
        ):
            above.pop()
        if above and (best is None or (width > 1, count) > best[0]):
            first = next(i for i in range(above[-1] + 1, len(rows)) if any(map(_is_value, rows[i])))
            best = (width > 1, count), separator, above[-1], first
    if best is None:
        raise ValueError(
            "it has no header with rows of numbers below. Add a line like 'time,speed'"
        )
    return best[1:]


def _is_units(cells: list[str]) -> bool:
    units = ("s", "sec", "seconds", "second", "ms", "us", "μs", "ns", "min", "h")
    return any(cell.strip("()[]").casefold() in units for cell in cells[:1]) or all(
        cell[:1] in "([-" for cell in cells
    )


def _without_footer(table: Any) -> Any:
    """Closing rows that start with words, such as a total, are no data."""
    end = len(table)
    while (
        end
        and not _is_value(table.iloc[end - 1, 0])
        and table.iloc[end - 1, 0]
        and _is_value(table.iloc[0, 0])
    ):
        end -= 1
    return table.iloc[:end]


def _has_decimal_comma(table: Any, separator: str) -> bool:
    """Whether some number can be read only with a decimal comma. 1,234 alone cannot say."""
    cells = table.iloc[:2000].to_numpy().ravel()
    numbers = [cell for cell in cells if "," in cell and _NUMBER.fullmatch(cell)]
    grouped = re.compile(_THOUSANDS.format(",", r"\."))
    return any(not grouped.fullmatch(cell) for cell in numbers)


def to_numbers(cells: Any, decimal_comma: bool) -> np.ndarray:
    """A column as floats, with NaN for each cell that is no number."""
    if cells.dtype.kind in "biuf":
        numbers: np.ndarray = cells.to_numpy(dtype=float, na_value=np.nan)
        return numbers
    if not decimal_comma and cells.astype(str).str.fullmatch(_PLAIN).all():
        return _as_floats(cells)
    text = (
        cells.astype(str).str.replace("−", "-").str.replace("[' ](?:(\\d{3}))", r"\1", regex=True)
    )
    group, mark = (".", ",") if decimal_comma else (",", ".")
    grouped = text.str.fullmatch(_THOUSANDS.format(re.escape(group), re.escape(mark)))
    if grouped.any():
        # Points in the column show that its commas group thousands, and the other way round.
        if not text.str.contains(mark, regex=False).any():
            row = int(np.argmax(grouped))
            raise Unclear(
                f"in {text.iloc[row]} the '{group}' may mark decimals or thousands. Save it "
                "without grouping, with a decimal point",
                row,
            )
        text = text.where(~grouped, text.str.replace(group, "", regex=False))
    text = text.str.replace(mark, ".", regex=False).str.lower().replace({"true": "1", "false": "0"})
    return _as_floats(text.where(text.str.fullmatch(_PLAIN), "nan"))


def _as_floats(cells: Any) -> np.ndarray:
    """Arrow rounds correctly, which pandas's own quick parser does not."""
    return np.asarray(cells.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan))
