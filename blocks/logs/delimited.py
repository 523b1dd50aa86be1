"""Reads a table of text, whatever separates its cells."""

from __future__ import annotations

import contextlib
import csv
import io
import itertools
import re
import unicodedata
from dataclasses import replace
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
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1", "utf_16_le"]
"""The likeliest first. A log has too few letters to tell by: a lone ° would be read as Chinese."""
_HEAD = 2**16
_MEMORY_PER_BYTE = 7


def read_text(path: Path) -> list[Table]:
    encoding = _encoding(path)
    with path.open(encoding=encoding, errors="replace") as file:
        lines = [_normalised(line).rstrip("\n") for line in itertools.islice(file, SAMPLE)]
    splits = {mark: [_cells(line, mark) for line in lines] for mark in _separators(lines)}
    layouts = {mark: layout for mark, rows in splits.items() if (layout := find_layout(rows))}
    if not layouts:
        raise ValueError(f"it has no rows of numbers in its first {SAMPLE} lines")
    separator = max(layouts, key=lambda mark: layouts[mark].fit)
    layout = layouts[separator]
    rows = splits[separator][layout.first :]
    if separator == " " and len(layout.names) > max(map(len, rows)):
        layout = replace(layout, names=_spaced_names(lines[layout.header], max(map(len, rows))))
    with contextlib.suppress(pyarrow.ArrowInvalid, UnicodeError):
        if (cells := _plain_cells(path, encoding, separator, layout, rows[0])) is not None:
            return [Table(path, cells)]
    width = max(len(layout.names), *map(len, rows))
    cells = _text_cells(path, encoding, separator, layout.first, width)
    return [Table(path, layout.data(cells))]


def _encoding(path: Path) -> str:
    """That of the first lines, where the names are. Decoding them all would double the time."""
    with path.open("rb") as file:
        head = file.read(_HEAD) + file.readline()
        if len(head) % 2 and file.read(1) == b"\0":
            head += b"\0"  # The rest of a line's end in UTF-16
    if head.endswith(bytes(4)):
        head = head.rstrip(b"\0")  # A logger that loses power leaves its file padded.
    possible = _ENCODINGS if b"\0" in head else _ENCODINGS[:-1]
    matches = charset_normalizer.from_bytes(head, cp_isolation=possible, threshold=2)
    if not matches:
        raise ValueError("it is not text. Save it as CSV")
    return min((match.encoding for match in matches), key=_ENCODINGS.index)


def _normalised(text: str) -> str:
    # pandas would end a cell at a zero byte, and so take a damaged number for a shorter one.
    text = text.removeprefix("\ufeff").rstrip("\0").replace("\0", "\ufffd")
    return unicodedata.normalize("NFKC", text)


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


def _spaced_names(header: str, width: int) -> list[str]:
    """Where spaces separate the columns, and some names have spaces too."""
    for space in (r"\s+(?![\s(\[])", r"\s\s+"):
        if len(names := re.split(space, header.strip("#% "))) == width:
            return names
    raise ValueError(
        f"its header has more words than the {width} columns. Separate the names by two spaces"
    )


def _plain_cells(
    path: Path, encoding: str, separator: str, layout: Layout, first_row: list[str]
) -> Any:
    """Rows of plain numbers, which Arrow reads many times as fast as text. None for other rows."""
    width = len(layout.names)
    if len(first_row) < width or not re.fullmatch(PLAIN, first_row[0]):
        return None
    if any("," in cell for cell in first_row):
        return None
    types = {str(column): _type_of(cell) for column, cell in enumerate(first_row)}
    with pyarrow.OSFile(str(path)) as file:
        cells = pyarrow.csv.read_csv(
            file,
            pyarrow.csv.ReadOptions(
                skip_rows=layout.first, column_names=list(types), encoding=encoding
            ),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=types, null_values=[]),
        ).to_pandas()
    for name, column in cells.items():
        if column.dtype.kind == "O":
            if column.str.contains("\n", regex=False).any():
                return None  # Perhaps rows that a stray quote has swallowed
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


def _text_cells(path: Path, encoding: str, separator: str, first: int, width: int) -> Any:
    if _MEMORY_PER_BYTE * path.stat().st_size > psutil.virtual_memory().available:
        raise ValueError(
            "it is too large for the free memory. Cut it, save it as Parquet, or leave only plain "
            "numbers below the header"
        )
    text = _normalised(path.read_text(encoding, errors="replace"))
    if '"' in text:
        # A quote that is still open where the next row of numbers begins was never meant as one.
        stray = rf'(?m)^([^"\n]*[{separator}] *)"(?=[^"\n]*(?:\n[-+.\d]|\n?\Z))'
        text = re.sub(stray, r"\1", text)
    rows = io.BytesIO(text.split("\n", first)[first].encode())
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
