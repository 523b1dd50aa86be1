"""Reads a file of any format into tables."""

from __future__ import annotations

import contextlib
import datetime
import io
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ...engine import DiagramError
from .arrays import tables_of
from .delimited import read_text
from .layout import SAMPLE, find_layout
from .table import Table, numbered


def read_tables(path: Path) -> list[Table]:
    """Raises OSError or ValueError for a file that cannot be read."""
    suffix = path.suffix.lower()
    if suffix not in _READERS:
        return read_text(path)
    path.open("rb").close()
    try:
        with warnings.catch_warnings(action="ignore"):
            return _READERS[suffix](path)
    except DiagramError:
        raise
    except Exception as error:
        # What a library raises on damaged bytes is anyone's guess.
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise ValueError(
            f"it is damaged, or no {suffix} file that can be read ({cause}). Copy or save it again"
        ) from None


def _parquet(path: Path) -> list[Table]:
    cells = pd.read_parquet(path)
    if cells.index.name is None and cells.index.dtype.kind in "fmM" and "time" not in cells:
        cells.index.name = "time"
    cells = cells.reset_index(drop=not any(cells.index.names), allow_duplicates=True)
    return [Table(path, numbered(cells.rename(columns=str)))]


def _npz(path: Path) -> list[Table]:
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with archive.open(member) as file:
                try:
                    arrays[member] = np.lib.format.read_array(file, allow_pickle=False)
                except ValueError as error:
                    if "allow_pickle" not in str(error):
                        raise
    return tables_of(path, {(name.removesuffix(".npy"),): array for name, array in arrays.items()})


def _mat(path: Path) -> list[Table]:
    from .matlab import read_mat

    return read_mat(path)


def _workbook(path: Path) -> list[Table]:
    """A table for each sheet that has one."""
    sheets = pd.read_excel(
        path, None, header=None, dtype=object, na_filter=False, engine="calamine"
    )
    tables = []
    for name, sheet in sheets.items():
        cells = numbered(sheet.map(_cell_text).astype(str))
        if layout := find_layout(cells.head(SAMPLE).to_numpy().tolist()):
            tables.append(layout.table(path, cells.iloc[len(layout.above) :], name))
    return tables


def _cell_text(cell: Any) -> str:
    """As a text file would have it, so that both are read alike."""
    if isinstance(cell, float):
        # With three decimals, its point could be taken to mark thousands.
        return np.format_float_positional(cell, min_digits=4)
    if isinstance(cell, datetime.datetime) and cell.year == 1900:
        cell -= datetime.datetime(1899, 12, 31)  # A time of day that has passed 24 hours
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return str(cell).strip()


def _ulog(path: Path) -> list[Table]:
    """A table for each of PX4's topics."""
    import pyulog

    with path.open("rb") as file, contextlib.redirect_stdout(io.StringIO()):
        log = pyulog.ULog(file)
    if log.file_corruption:
        raise ValueError("some of its messages are corrupt")
    firsts = [int(topic.data["timestamp"][0]) for topic in log.data_list]
    # A topic's first message may be from long before the recording.
    fresh = [first for first in firsts if first >= log.start_timestamp]
    begin = min(fresh or firsts, default=0) / 1e6
    tables = []
    for topic in log.data_list:
        name = f"{topic.name}_{topic.multi_id}" if topic.multi_id else topic.name
        cells = numbered(topic.data).rename(columns={"timestamp": "timestamp (us)"})
        tables.append(Table(path, cells, name, begin=begin))
    return tables


_READERS = {
    ".parquet": _parquet,
    ".npz": _npz,
    ".mat": _mat,
    ".ulg": _ulog,
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), _workbook),
}
