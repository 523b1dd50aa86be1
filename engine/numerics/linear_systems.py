"""LU and Cholesky factors, as loops whose code does not grow with the matrix.

Both take the outer-product form (Golub and Van Loan, Matrix Computations, 3.4 and 4.2). A pass
works on the whole matrix, with zeros for the rows that are done, so that its shapes stay fixed.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .control_flow import ControlFlow


class Factors(NamedTuple):
    """Of Gaussian elimination with partial pivoting, pass by pass. No rows are exchanged."""

    pivot_rows: Any
    """Which row of the matrix the pass chose."""
    pivots: Any
    upper: Any
    """That row: U, with only rounding errors to the left of its diagonal."""
    multipliers: Any
    """How much of it was taken from each row of the matrix."""
    sign: Any
    """That of the permutation."""


def solve(flow: ControlFlow, matrix: Any, right: Any) -> tuple[Any, Any]:
    """The solution for a vector or for each column of a matrix, and whether it is singular."""
    factors = Factors(*flow.call(lu_factor, matrix))
    return lu_solve(flow, factors, right), np.any(factors.pivots == 0)


def det(flow: ControlFlow, matrix: Any) -> tuple[Any]:
    """A singular matrix gets the right slopes only if its pivot of 0 is the last one."""
    columns = np.arange(len(matrix), dtype=float)
    factors = Factors(*flow.call(lu_factor, matrix))

    def with_zero_pivot_last() -> Any:
        zero = np.argmax(factors.pivots == 0)
        table = np.where(columns == zero, matrix[:, -1:], matrix)
        table[:, -1] = _row(matrix.T, zero)
        swapped = Factors(*flow.call(lu_factor, table))
        return -swapped.sign * np.prod(swapped.pivots)

    plain = factors.sign * np.prod(factors.pivots)
    return (flow.cond(np.any(factors.pivots[:-1] == 0), with_zero_pivot_last, lambda: plain),)


def lu_factor(flow: ControlFlow, matrix: Any) -> Factors:
    rows = np.arange(len(matrix), dtype=float)

    def eliminate(k: Any, table: Any, is_free: Any, passed: Any) -> Any:
        column = table[:, k]
        chosen = np.argmax(np.where(is_free, abs(column), -1.0))
        row, pivot = _row(table, chosen), _row(column, chosen)
        passed = passed + np.sum(np.where(rows < chosen, is_free, 0.0))
        is_free = np.where(rows == chosen, 0.0, is_free)
        multipliers = np.where(pivot == 0, 0.0, np.where(is_free, column / pivot, 0.0))
        table = table - np.outer(multipliers, row)
        return (table, is_free, passed), (chosen, pivot, row, multipliers)

    _, _, passed, *factors = flow.scan(eliminate, len(rows), matrix, np.ones(len(rows)), 0.0)
    pivot_rows, pivots, upper, multipliers = factors
    return Factors(pivot_rows, pivots, upper, multipliers, 1 - 2 * np.fmod(passed, 2))


def lu_solve(flow: ControlFlow, factors: Factors, right: Any) -> Any:
    size = len(right)

    def forward(k: Any, right: Any) -> Any:
        row = _row(right, factors.pivot_rows[k])
        return (right - np.outer(factors.multipliers[k], row).reshape(right.shape),), (row,)

    _, reduced = flow.scan(forward, size, right)

    def backward(passes: Any, solution: Any) -> Any:
        k = size - 1 - passes
        # The unknowns that are not found yet are still 0.
        solution[k] = (reduced[k] - factors.upper[k] @ solution) / factors.pivots[k]
        return (solution,), ()

    return flow.scan(backward, size, np.zeros(right.shape))[0]


def cholesky(flow: ControlFlow, matrix: Any) -> tuple[Any, Any]:
    """L, from the lower triangle, and whether the matrix is not positive definite."""
    rows = np.arange(len(matrix), dtype=float)

    def eliminate(k: Any, table: Any) -> Any:
        pivot = table[k, k]
        column = np.where(rows >= k, table[:, k] / np.sqrt(pivot), 0.0)
        return (table - np.outer(column, column),), (column, pivot)

    _, columns, pivots = flow.scan(eliminate, len(rows), matrix)
    return columns.T, np.any(pivots <= 0)


def _row(table: Any, index: Any) -> Any:
    """`table[index]`, for an index that needs no check."""
    return np.take(table, index, axis=0, mode="clip")
