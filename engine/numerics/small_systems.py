"""As `linear_systems`, but unrolled. For a few unknowns that is quicker, and skips known zeros."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

IsZero = Callable[[Any], bool]
"""Whether an element is 0 whatever the run brings."""


def solve(matrix: Any, right: Any, is_zero: IsZero) -> tuple[Any, Any]:
    rows, size = list(np.column_stack([matrix, right])), len(matrix)
    for k in range(size):
        _eliminate(rows, k, is_zero)
    solution: list[Any] = [None] * size
    for k in reversed(range(size)):
        known = sum(rows[k][j] * solution[j] for j in range(k + 1, size))
        solution[k] = (rows[k][size:] - known) / rows[k][k]
    return np.stack(solution).reshape(np.shape(right)), np.any(np.diagonal(np.stack(rows)) == 0)


def det(matrix: Any, is_zero: IsZero) -> Any:
    rows, sign = list(matrix), 1.0
    for k in range(len(rows) - 1):
        # With a column of zeros moved to the end, a singular matrix gets the right slopes too.
        # The squares have no slope at 0, so a linearisation takes this branch as well.
        is_empty = sum(row[k] ** 2 for row in rows[k:]) == 0
        order = [*range(k), len(rows) - 1, *range(k + 1, len(rows) - 1), k]
        rows[k:] = [np.where(is_empty, row[order], row) for row in rows[k:]]
        sign = np.where(is_empty, -sign, sign) * _eliminate(rows, k, is_zero)
    return sign * np.prod(np.diagonal(np.stack(rows)))


def cholesky(matrix: Any) -> tuple[Any, Any]:
    columns: list[Any] = []
    pivots = []
    for j in range(len(matrix)):
        column = matrix[j:, j] - sum(earlier[j:] * earlier[j] for earlier in columns)
        pivots.append(column[:1])
        columns.append(np.concatenate([np.zeros(j), column / np.sqrt(column[0])]))
    return np.column_stack(columns), np.any(np.concatenate(pivots) <= 0)


def _eliminate(rows: list[Any], k: int, is_zero: IsZero) -> Any:
    """Clear column k below the diagonal, with partial pivoting. Returns the sign of the swaps."""
    sign: Any = 1.0
    for i in range(k + 1, len(rows)):
        if not is_zero(rows[i][k]):
            swap, kept, other = abs(rows[i][k]) > abs(rows[k][k]), rows[k], rows[i]
            rows[k], rows[i] = np.where(swap, other, kept), np.where(swap, kept, other)
            sign = np.where(swap, -sign, sign)
    for i in range(k + 1, len(rows)):
        if not is_zero(rows[i][k]):
            factor = np.where(rows[k][k] == 0, 0.0, rows[i][k] / rows[k][k])
            rows[i] = rows[i] - factor * rows[k]
    return sign
