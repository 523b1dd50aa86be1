"""Reads a table of text, whatever separates its cells."""

from __future__ import annotations

import contextlib
import csv
import io
import itertools
import re
import unicodedata
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import pandas as pd
import psutil
import pyarrow
import pyarrow.csv

from .layout import SAMPLE, Layout, find_layout
from .numbers import LONG_INTEGER, PLAIN
from .table import Table

_SEPARATORS = ("\t", ";", "|", ",", " ")
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1", "utf_16_le"]
"""The likeliest first. A log has too few letters to tell by: a lone ° would be read as Chinese."""
_MEMORY_PER_BYTE = 7


def read_text(path: Path) -> list[Table]:
    data = _as_utf8(path)
    head = itertools.islice(io.TextIOWrapper(io.BytesIO(data), "utf-8"), SAMPLE)
    lines = [unicodedata.normalize("NFKC", line.rstrip("\n")) for line in head]
    splits = {mark: [_cells(line, mark) for line in lines] for mark in _separators(lines)}
    layouts = {mark: layout for mark, rows in splits.items() if (layout := find_layout(rows))}
    if not layouts:
        return []
    separator = max(layouts, key=lambda mark: layouts[mark].fit)
    layout = layouts[separator]
    rows = splits[separator][layout.first :]
    with contextlib.suppress(pyarrow.ArrowInvalid):
        if (cells := _plain_cells(data, separator, layout, rows[0])) is not None:
            return [Table(path, cells)]
    width = max(len(layout.names), *map(len, rows))
    return [Table(path, layout.data(_text_cells(data, separator, layout.first, width)))]


def _as_utf8(path: Path) -> bytes:
    data = path.read_bytes()
    if data.endswith(bytes(4)):
        data = data.rstrip(b"\0")  # A logger that loses power leaves its file padded.
    matches = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=1)
    if not matches:
        raise ValueError("it is not text. Save it as CSV")
    return str(min(matches, key=lambda match: _ENCODINGS.index(match.encoding))).encode()


def _separators(lines: list[str]) -> list[str]:
    """Those that occur, and the first in any case, for a file of one column."""
    first, *others = _SEPARATORS
    return [first, *(mark for mark in others if any(mark in line for line in lines))]


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = " ".join(re.sub(r"^\s*([#%])\s+", r"\1", line).split())
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []  # A line far too long for one cell, so this is not its separator
    return [cell.strip() for cell in cells]


def _plain_cells(data: bytes, separator: str, layout: Layout, first_row: list[str]) -> Any:
    """Rows of plain numbers, which Arrow reads many times as fast as text. None for other rows."""
    width = len(layout.names)
    if len(first_row) < width or not re.fullmatch(PLAIN, first_row[0]):
        return None
    if any("," in cell for cell in first_row):
        return None
    types = {str(column): _type_of(cell) for column, cell in enumerate(first_row)}
    cells = pyarrow.csv.read_csv(
        pyarrow.BufferReader(data),
        pyarrow.csv.ReadOptions(skip_rows=layout.first, column_names=list(types)),
        pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(column_types=types, null_values=[]),
    ).to_pandas()
    for name, column in cells.items():
        if column.dtype.kind == "O":
            cells[name] = column.str.normalize("NFKC").str.strip()
    # NaN may be a footer.
    if not np.isfinite(cells["0"]).all() or (cells.iloc[:, width:] != "").any(axis=None):
        return None
    cells.index += layout.first + 1
    return cells.iloc[:, :width].set_axis(layout.names, axis=1)


def _type_of(cell: str) -> Any:
    if re.fullmatch(LONG_INTEGER, cell):
        return pyarrow.int64()
    return pyarrow.float64() if re.fullmatch(PLAIN, cell) else pyarrow.string()


def _text_cells(data: bytes, separator: str, first: int, width: int) -> Any:
    if _MEMORY_PER_BYTE * len(data) > psutil.virtual_memory().available:
        raise ValueError(
            "it is too large for the free memory. Cut it, save it as Parquet, or leave only plain "
            "numbers below the header"
        )
    text = unicodedata.normalize("NFKC", io.TextIOWrapper(io.BytesIO(data), "utf-8").read())
    # pandas would end a cell at a zero byte, and so take a damaged number for a shorter one.
    rows = io.BytesIO(text.split("\n", first)[first].replace("\0", "\ufffd").encode())
    del text
    try:
        cells = pd.read_csv(
            rows,
            sep=r"\s+" if separator == " " else separator,
            names=range(width),
            index_col=False,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        ).apply(lambda column: column.fillna("").str.strip())
    except pd.errors.ParserError as error:
        raise ValueError(f"counting from line {first + 1}: {str(error).strip()}") from None
    cells.index += first + 1
    return cells
