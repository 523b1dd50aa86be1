"""Sorts named arrays, as `.mat` and `.npz` files hold them, into tables."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

import numpy as np

from .names import time_rank
from .table import Table, numbered

Name = tuple[str, ...]
"""The structures that hold an array, from the outermost, and then its own name."""


def tables_of(path: Path, arrays: dict[Name, np.ndarray]) -> list[Table]:
    """A table for each array of times, with the arrays beside or below it that are as long.

    The remaining arrays make a table for each length.
    """
    arrays = {name: a for name, a in arrays.items() if a.size > 1 and a.dtype.kind in "biufmM"}
    vectors = {name: a.size for name, a in arrays.items() if a.size == max(a.shape)}
    clocks = {
        (name[:-1], size) for name, size in vectors.items() if time_rank(name[-1]) is not None
    }
    lengths = set(vectors.values())
    tables: dict[tuple[Name, int], dict[str, np.ndarray]] = defaultdict(dict)
    for name, array in arrays.items():
        scopes = [name[:depth] for depth in reversed(range(len(name)))]
        timed = [
            (scope, size) for scope in scopes for size in array.shape if (scope, size) in clocks
        ]
        untimed = max(array.shape, key=lambda size: (size in lengths, size))
        scope, rows = timed[0] if timed else ((), untimed)
        samples = np.moveaxis(array, array.shape.index(rows), 0)
        tables[scope, rows] |= columns_of(".".join(name[len(scope) :]), samples)
    return [Table(path, numbered(columns), ".".join(key[0])) for key, columns in tables.items()]


def columns_of(name: str, samples: np.ndarray) -> dict[str, np.ndarray]:
    """A column for each element of an array that has a sample in each row."""
    native = samples.astype(samples.dtype.newbyteorder("="), copy=False)
    if samples[0].size == 1:
        return {name: native.ravel()}
    return {
        f"{name}[{','.join(map(str, index))}]": native[(slice(None), *index)]
        for index in np.ndindex(samples.shape[1:])
    }
