"""What reads what, from the zeros of a matrix."""

from __future__ import annotations

import numpy as np


def columns_read(rows: np.ndarray) -> np.ndarray:
    """A mask of the columns that are not all zero."""
    return np.asarray(rows.any(axis=0))


def upstream(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A mask of what some `rows` read, at once or through the rows of a square matrix."""
    found = newest = columns_read(rows)
    while newest.any():
        newest = columns_read(matrix[newest]) & ~found
        found = found | newest
    return found
