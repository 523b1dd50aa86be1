"""Gaussian elimination on a sparse pattern, with the pivots on the diagonal in a fixed order."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

Entries = dict[tuple[int, int], Any]


class Pivot(NamedTuple):
    state: int
    below: list[int]
    """The later rows that have an entry in its column."""
    right: list[int]
    """The later columns that have an entry in its row."""

    @property
    def work(self) -> int:
        """The products that it takes to factor, and to solve once."""
        return (len(self.below) + 1) * (len(self.right) + 1)


def order_pivots(
    size: int, pattern: Iterable[tuple[int, int]], most_work: float
) -> list[Pivot] | None:
    """By Markowitz's rule, which keeps the fill small. None if they take too much work."""
    in_row: list[set[int]] = [set() for _ in range(size)]
    in_column: list[set[int]] = [set() for _ in range(size)]
    for row, column in pattern:
        if row != column:
            in_row[row].add(column)
            in_column[column].add(row)

    def fill(index: int) -> int:
        return len(in_row[index]) * len(in_column[index])

    # Of equal pivots, take the one that waits least for others: the processor overlaps their work.
    depths = [0] * size
    waiting = sorted((fill(index), 0, index) for index in range(size))
    pivots: dict[int, Pivot] = {}
    while waiting:
        known, depth, k = heapq.heappop(waiting)
        if k in pivots or (known, depth) != (fill(k), depths[k]):
            continue
        pivots[k] = Pivot(k, sorted(in_column[k]), sorted(in_row[k]))
        if (most_work := most_work - pivots[k].work) < 0:
            return None
        for i in in_column[k]:
            in_row[i] |= in_row[k]
            in_row[i] -= {i, k}
        for j in in_row[k]:
            in_column[j] |= in_column[k]
            in_column[j] -= {j, k}
        for index in in_row[k] | in_column[k]:
            depths[index] = max(depths[index], depth + 1)
            heapq.heappush(waiting, (fill(index), depths[index], index))
    return list(pivots.values())


def factor(pivots: Sequence[Pivot], matrix: Entries, invert: Callable[[int, Any], Any]) -> Entries:
    """L and U in one, unrolled, with `invert(k, pivot)` on the diagonal. That scales both."""
    lu = dict(matrix)
    for k, below, right in pivots:
        lu[k, k] = invert(k, lu[k, k])
        for i in below:
            lu[i, k] = lu[i, k] * lu[k, k]
            for j in right:
                lu[i, j] = lu.get((i, j), 0.0) - lu[i, k] * lu[k, j]
        for j in right:
            lu[k, j] = lu[k, j] * lu[k, k]
    return lu


def solve(pivots: Sequence[Pivot], lu: Entries, vector: Iterable[Any]) -> list[Any]:
    x = list(vector)
    for k, below, _ in pivots:
        for i in below:
            x[i] = x[i] - lu[i, k] * x[k]
    for k, _, right in reversed(pivots):
        x[k] = x[k] * lu[k, k]
        for j in right:
            x[k] = x[k] - lu[k, j] * x[j]
    return x
