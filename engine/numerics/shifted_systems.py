"""Solves (σI − J) x = b for a sparse J, as a stiff step does several times with one matrix.

A small pattern is unrolled, a large sparse one is a loop over a table of its products, and one that
fills in is dense. The sparse forms choose no pivots, so they report a small one.
"""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any

import numpy as np

from . import linear_systems, sparse_lu
from .control_flow import ControlFlow
from .sparse_lu import Pivot

Solve = Callable[[Any], Any]
_MOST_UNROLLED, _MOST_INLINED = 400, 12
_MOST_TABLED = 20_000_000
_DENSE_GAIN = 24
"""n³ over this is the work at which a table takes as long as dense loops."""
_SMALL_PIVOT = 1e-6
"""Relative to σ, which is what each pivot tends to as the step shrinks."""


class ShiftedSolver(abc.ABC):
    def __init__(self, flow: ControlFlow, size: int, rows: np.ndarray, columns: np.ndarray) -> None:
        self.flow, self.size, self.rows, self.columns = flow, size, rows, columns

    @staticmethod
    def of(flow: ControlFlow, size: int, rows: np.ndarray, columns: np.ndarray) -> ShiftedSolver:
        most_work = max(_MOST_UNROLLED, min(size**3 / _DENSE_GAIN, _MOST_TABLED))
        pivots = None
        if len(rows) <= max(_MOST_UNROLLED, size**2 / 2):
            pattern = zip(rows.tolist(), columns.tolist(), strict=True)
            pivots = sparse_lu.order_pivots(size, pattern, most_work)
        if pivots is None:
            return _Dense(flow, size, rows, columns)
        is_small = sum(pivot.work for pivot in pivots) <= _MOST_UNROLLED
        return (_Unrolled if is_small else _Tabled)(flow, size, rows, columns, pivots)

    @abc.abstractmethod
    def factor(self, shift: Any, entries: Any) -> tuple[Solve, Any]:
        """A function that solves, and whether it is sound."""

    def fastest_rate(self, entries: Any) -> Any:
        """About the largest |λ| of J, in any units: from its cycles of one and two states."""
        mirror = self._positions(self.columns, self.rows)
        own = np.flatnonzero((mirror < len(self.rows)) & (self.rows <= self.columns))
        return np.sqrt(np.max(abs(entries[own] * entries[mirror[own]]))) if own.size else 0.0

    def _positions(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Where some elements are among the entries. One that is 0 is just past their end."""
        keys, wanted = self.rows * self.size + self.columns, rows * self.size + columns
        order = np.append(np.argsort(keys), len(keys))
        found = order[np.searchsorted(keys, wanted, sorter=order[:-1])]
        return np.where(np.append(keys, -1)[found] == wanted, found, len(keys))

    def _elements(self, shift: Any, entries: Any, rows: np.ndarray, columns: np.ndarray) -> Any:
        """Those of σI − J."""
        padded = np.append(self.flow.table(entries), 0.0)
        return np.where(rows == columns, shift, 0.0) - padded[self._positions(rows, columns)]


class _Dense(ShiftedSolver):
    def factor(self, shift: Any, entries: Any) -> tuple[Solve, Any]:
        rows, columns = np.indices((self.size, self.size))
        factors = linear_systems.lu_factor(self.flow, self._elements(shift, entries, rows, columns))

        def solve(flow: ControlFlow, vector: Any, *factors: Any) -> Any:
            return linear_systems.lu_solve(flow, linear_systems.Factors(*factors), vector)

        shared = self.flow.shared(solve)
        return lambda vector: shared(vector, *factors), True


class _Sparse(ShiftedSolver):
    def __init__(
        self,
        flow: ControlFlow,
        size: int,
        rows: np.ndarray,
        columns: np.ndarray,
        pivots: list[Pivot],
    ) -> None:
        super().__init__(flow, size, rows, columns)
        self.pivots = pivots
        self.lower = [(i, k) for k, below, _ in pivots for i in below]
        self.upper = [(k, j) for k, _, right in reversed(pivots) for j in right]
        self.cells = [*((k, k) for k in range(size)), *self.lower, *self.upper]

    def _cells(self, shift: Any, entries: Any) -> Any:
        return self._elements(shift, entries, *np.array(self.cells).T)

    @staticmethod
    def _is_sound(shift: Any, inverse_pivots: Any) -> Any:
        return np.max(abs(inverse_pivots)) * shift < 1 / _SMALL_PIVOT


class _Unrolled(_Sparse):
    def factor(self, shift: Any, entries: Any) -> tuple[Solve, Any]:
        matrix = dict(zip(self.cells, self._cells(shift, entries), strict=True))
        lu = sparse_lu.factor(self.pivots, matrix, lambda _, pivot: 1 / pivot)
        values = np.stack([lu[cell] for cell in self.cells])

        def solve(flow: ControlFlow, vector: Any, values: Any) -> Any:
            lu = dict(zip(self.cells, values, strict=True))
            return np.stack(sparse_lu.solve(self.pivots, lu, vector))

        is_sound = self._is_sound(shift, values[: self.size])
        if len(self.cells) <= _MOST_INLINED:
            return lambda vector: solve(self.flow, vector, values), is_sound
        shared = self.flow.shared(solve)
        return lambda vector: shared(vector, values), is_sound


class _Tabled(_Sparse):
    def factor(self, shift: Any, entries: Any) -> tuple[Solve, Any]:
        values = self._eliminated(self._cells(shift, entries))
        inverse = 1 / values[: self.size]
        if not self.lower and not self.upper:
            return lambda vector: vector * inverse, self._is_sound(shift, inverse)
        pivot_of = [k for _, k in self.lower] + [k for k, _ in self.upper]
        scaled = values[self.size :] * inverse[np.array(pivot_of, dtype=int)]

        def solve(flow: ControlFlow, vector: Any, inverse: Any, scaled: Any) -> Any:
            forward = _substituted(flow, vector, self.lower, scaled[: len(self.lower)])
            return _substituted(flow, forward * inverse, self.upper, scaled[len(self.lower) :])

        shared = self.flow.shared(solve)
        return lambda vector: shared(vector, inverse, scaled), self._is_sound(shift, inverse)

    def _eliminated(self, values: Any) -> Any:
        at = {cell: position for position, cell in enumerate(self.cells)}
        products = [
            (at[i, j], at[i, k], at[k, j], k)
            for k, below, right in self.pivots
            for i in below
            for j in right
        ]
        if not products:
            return values
        tables = list(map(self.flow.table, np.array(products).T))

        def subtract(number: Any, values: Any) -> Any:
            places = [_element(table, number) for table in tables]
            target, left, right, pivot = (_element(values, place) for place in places)
            np.put(values, places[0], target - left * right / pivot, mode="clip")
            return (values,), ()

        return self.flow.scan(subtract, len(products), values)[0]


def _substituted(flow: ControlFlow, vector: Any, cells: list[tuple[int, int]], factors: Any) -> Any:
    """The vector after x[i] −= factor × x[j] for each cell (i, j) in turn."""
    if not cells:
        return vector
    rows, columns = map(flow.table, np.array(cells).T)

    def subtract(number: Any, x: Any) -> Any:
        i, j = _element(rows, number), _element(columns, number)
        np.put(x, i, _element(x, i) - _element(factors, number) * _element(x, j), mode="clip")
        return (x,), ()

    return flow.scan(subtract, len(cells), vector)[0]


def _element(array: Any, index: Any) -> Any:
    return np.take(array, index, mode="clip")
