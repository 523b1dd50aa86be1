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

import pandas as pd
import psutil
import pyarrow
import pyarrow.csv

from ...engine import decode_text
from .layout import SAMPLE, Layout, Row, find_layout
from .table import LONG_INTEGER, Table

_SEPARATORS = ("\t", ";", "|", ",", " ")
"""A file of one column counts as separated by the first."""
_MEMORY_PER_BYTE = 7


def read_text(path: Path) -> list[Table]:
    data = path.read_bytes()
    text, encoding = decode_text(data)
    head = itertools.islice(re.finditer(r"([^\r\n]*)\r?\n?", text), SAMPLE)
    lines = [_normalised(line[1]) for line in head]
    separator, layout, rows = _best_split(lines)
    # A stray quote in a column of words would swallow rows.
    types = _types(layout, rows[0], allow_words='"' not in text)
    with contextlib.suppress(pyarrow.ArrowInvalid):
        return [Table(path, _plain_cells(data, encoding, separator, layout, types))]
    del data
    if _MEMORY_PER_BYTE * len(text) > psutil.virtual_memory().available:
        raise ValueError(
            "it is too large for the free memory. Cut it, save it as Parquet, or leave only plain "
            "numbers below the header"
        )
    width = max(len(layout.names), *map(len, rows))
    return [layout.table(path, _text_cells(_normalised(text), separator, layout, width))]


def _normalised(text: str) -> str:
    # A logger that loses power pads its file with zeros. Elsewhere pandas would end a cell at one,
    # and so take a damaged number for a shorter one.
    text = text.rstrip("\0").replace("\0", "\ufffd").replace("\r\n", "\n").replace("\r", "\n")
    return unicodedata.normalize("NFKC", text)


def _best_split(lines: list[str]) -> tuple[str, Layout, list[Row]]:
    """The first separator that gives the clearest table, its layout, and its first rows of data."""
    marks = [mark for mark in _SEPARATORS if mark == "\t" or any(mark in line for line in lines)]
    splits = {mark: [_cells(line, mark) for line in lines] for mark in marks}
    layouts = {mark: layout for mark, rows in splits.items() if (layout := find_layout(rows))}
    if not layouts:
        raise ValueError(
            f"it has no rows of numbers in its first {SAMPLE} lines. Save it as CSV, in UTF-8"
        )
    most = max(layout.count for layout in layouts.values())
    marks = [mark for mark, layout in layouts.items() if layout.count > most / 2]
    separator = max(marks, key=lambda mark: layouts[mark].clarity)
    layout = layouts[separator]
    rows = splits[separator][len(layout.above) :]
    if separator == " " and len(layout.names) > (width := max(map(len, rows))):
        raise ValueError(f"its header has more words than the {width} columns. Join the words by _")
    return separator, layout, rows


def _cells(line: str, separator: str) -> Row:
    if separator == " ":
        # Neither a comment mark nor a unit in brackets is a column of its own.
        line = " ".join(re.sub(r"(?<=^[#%])\s+|(?<=\w) (?=[(\[])", "", line.strip()).split())
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []  # A line far too long for one cell, so this is not its separator
    return [cell.strip() for cell in cells]


def _types(layout: Layout, row: Row, allow_words: bool) -> dict[str, Any]:
    """What each column holds, if all rows are like this one."""
    types = {}
    for column, cell in enumerate(row[: len(layout.names)] or [""]):
        if allow_words and column > layout.key and not re.search(r"(?i)\d|true|false", cell):
            types[str(column)] = pyarrow.string()
        else:
            is_long = re.fullmatch(LONG_INTEGER, cell)
            types[str(column)] = pyarrow.int64() if is_long else pyarrow.float64()
    return types


def _plain_cells(
    data: bytes, encoding: str, separator: str, layout: Layout, types: dict[str, Any]
) -> Any:
    """Rows that are all alike, with plain numbers. Arrow reads them many times as fast as text."""
    first = len(layout.above)
    cells = pyarrow.csv.read_csv(
        pyarrow.BufferReader(data),
        pyarrow.csv.ReadOptions(skip_rows=first, column_names=list(types), encoding=encoding),
        pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(column_types=types, null_values=[]),
    ).to_pandas(split_blocks=True)
    cells.index += first + 1
    return cells.set_axis(layout.names[: len(types)], axis=1)


def _text_cells(text: str, separator: str, layout: Layout, width: int) -> Any:
    first = len(layout.above)
    text = text.split("\n", first)[first]
    if width > 1:
        # An empty line is no row of empty cells, so it is passed over as a comment.
        text = re.sub(r"\n(?= *\n)", "\n#", text)
    if '"' in text:
        # A quote that is still open where the next row of numbers begins was never meant as one.
        text = re.sub(rf'(?m)^([^"\n]*[{separator}] *)"(?=[^"\n]*(?:\n[-+.\d]|\n?\Z))', r"\1", text)
    try:
        cells = pd.read_csv(
            io.BytesIO(text.encode()),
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
