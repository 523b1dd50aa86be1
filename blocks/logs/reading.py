"""Opens a log, and finds its columns by name or by position."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...engine import DiagramError, listed, matlab_name, shown, suggest
from .clock import Times, read_times
from .formats import read_tables
from .names import plain, split_unit
from .table import Table

MAX_BYTES = 4_000_000_000
Key = str | int
"""A column's name, or its position from 0."""
_ELEMENT = re.compile(r"\[[\d,]+\]$")
_DATA_FIELD = re.compile(r"\.(Data|signals\.values)(?=$|\[)")


class Column(NamedTuple):
    table: Table
    position: int

    @property
    def name(self) -> str:
        return ".".join(filter(None, (self.table.name, self.table.names[self.position])))


@dataclass(frozen=True)
class Series:
    """Columns of one table, side by side, and the time of their rows."""

    table: Table
    times: Times
    values: np.ndarray

    @property
    def seconds(self) -> np.ndarray:
        return self.times.seconds


@dataclass(frozen=True)
class Log:
    path: Path
    tables: list[Table]

    def error(self, message: str) -> DiagramError:
        return DiagramError(f"the log '{self.path}': {message}")

    def find(self, keys: Key | Sequence[Key]) -> list[Column]:
        """The column for each key; for the name of a vector, those of its elements."""
        wanted = [keys] if isinstance(keys, str | int | np.integer) else keys
        return [column for key in wanted for column in self._find(key, self.tables)]

    def series(
        self, columns: list[Column], time: Key | None, unit: str | None, step: float | None
    ) -> list[Series]:
        """The columns in their order. A new series starts wherever the table changes."""
        found = []
        for table, group in itertools.groupby(columns, lambda column: column.table):
            clocks = [] if time is None else self._find(time, [table])
            if len(clocks) > 1:
                raise self.error(f"'{time}' has several columns. Name one: '{clocks[0].name}'")
            times = read_times(table, clocks[0].position if clocks else None, unit, step)
            values = np.column_stack([table.numbers(column.position) for column in group])
            found.append(Series(table, times, values))
        names = {series.table.name for series in found}
        if len(names) > 1 and any(series.times.is_dated for series in found):
            raise self.error(
                f"{listed(sorted(names))} each count time from their own first date. Put the "
                "columns in one table"
            )
        return found

    def _find(self, key: Key, tables: list[Table]) -> list[Column]:
        columns = [Column(table, i) for table in tables for i in range(len(table.names))]
        names = [column.name for column in columns if column.table.names[column.position]]
        if isinstance(key, str):
            if found := self._named(key.strip(), columns):
                return found
            if not key.strip().isdecimal():
                raise self.error(f"it has no column '{key}'. {suggest(key, names)}")
        elif not isinstance(key, int | np.integer):
            raise self.error(f"{shown(key)} is no column. Give a name, or a position from 0")
        if len(tables) > 1:
            raise self.error(f"it has several tables, so name the column: {listed(names)}")
        last = len(columns) - 1
        if not 0 <= int(key) <= last:
            raise self.error(f"it has no column {key}. Give a position from 0 to {last}")
        return [columns[int(key)]]

    def _named(self, name: str, columns: list[Column]) -> list[Column]:
        """The closest match wins. The name of a table may be left out."""
        stem = _ELEMENT.sub("", name)
        saved_as = matlab_name(stem) + name.removeprefix(stem)
        ways: list[tuple[str, Callable[[str], str]]] = [
            (name, str),
            (plain(name), plain),
            (plain(name), lambda label: plain(split_unit(label)[0])),
        ]
        if self.path.suffix.lower() == ".mat":
            ways += [(name, lambda label: _DATA_FIELD.sub("", label)), (saved_as, str)]
        full_names = [column.name for column in columns]
        own_names = [table.names[position] for table, position in columns]
        for (wanted, spell), labels in itertools.product(ways, (full_names, own_names)):
            spelled = list(zip(columns, map(spell, labels), strict=True))
            exact = [column for column, label in spelled if label == wanted]
            found = exact or [c for c, label in spelled if _ELEMENT.sub("", label) == wanted]
            if len(exact) > 1 or len({_ELEMENT.sub("", column.name) for column in found}) > 1:
                raise self.error(
                    f"'{name}' could be {listed(column.name for column in found)}. Name it in "
                    "full, or give its position"
                )
            if found:
                return found
        return []


def read_log(path: Path) -> Log:
    try:
        status = path.stat()
        if status.st_size > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES // 10**9} GB. Cut it to the part in use")
        return _read(path.resolve(), status.st_mtime_ns, status.st_size)
    except OSError as error:
        raise DiagramError(f"cannot read the log '{path}': {error.strerror or error}") from None
    except MemoryError:
        raise DiagramError(f"the log '{path}' is too large for the free memory. Cut it") from None
    except ValueError as error:
        raise DiagramError(f"cannot read the log '{path}': {error}") from None


@functools.lru_cache(maxsize=2)
def _read(path: Path, *version: int) -> Log:
    tables = [table for table in read_tables(path) if not table.cells.empty]
    if not tables:
        raise ValueError("it has no rows of numbers")
    return Log(path, tables)
