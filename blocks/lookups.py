"""Blocks that look their inputs up in a table."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np

from ..engine import Array, Block, Signal, keep_nan, numbered_ports
from .common import Elementwise, require, require_rising

Interpolation = Literal["linear", "hold"]
Method = Literal["linear", "hold", "nearest"]
Extrapolation = Literal["flat", "linear", "error"]
MAX_DIMENSIONS = 8


def _per_column(lookup: Signal, values: Signal) -> Signal:
    return lookup(values) if np.ndim(values) == 1 else np.stack([lookup(v) for v in values.T], -1)


def look_up(u: Signal, knots: Signal, values: Signal, interpolation: Interpolation) -> Signal:
    if interpolation == "linear":
        return _per_column(lambda column: np.interp(u, knots, column), values)
    row = np.searchsorted(knots, u, side="right") - 1
    return _per_column(lambda column: keep_nan(u, np.take(column, row, mode="clip")), values)


def require_rows(block: Block, knots: str) -> None:
    values, count = vars(block)["values"], len(getattr(block, knots))
    fits = np.ndim(values) in (1, 2) and len(values) == count
    require(fits, block, "values", f"it should have a number or a row for each of {count} {knots}")


def _cell(u: Signal, knots: Signal, method: Method, outside: Extrapolation) -> Signal:
    """The interval that holds u, and the weight of its far end."""
    if outside == "error" and np.any((u < knots[0]) | (u > knots[-1])):
        raise ValueError("an input is outside its table. Extend that, or set `extrapolation`")
    inside = np.clip(u, knots[0], knots[-1])
    index = np.minimum(np.searchsorted(knots, inside, side="right") - 1, len(knots) - 2)
    start, width = (np.take(table, index, mode="clip") for table in (knots, np.diff(knots)))
    share = ((u if outside == "linear" else inside) - start) / width
    if method == "linear":
        return index, share
    return index, keep_nan(u, share >= 0.5 if method == "nearest" else u >= knots[-1])


def _between(values: Signal, cells: Sequence[Signal], start: Signal = 0) -> Signal:
    """The blend of a cell's corners. `start` is the position along the axes before `cells`."""
    if not cells:
        return np.take(values, start, mode="clip")
    (index, share), length = cells[0], np.shape(values)[-len(cells)]
    near, far = (_between(values, cells[1:], start * length + index + k) for k in (0, 1))
    return (1 - share) * near + share * far


def _require_method(block: Lookup1D | Lookup2D | Lookup) -> None:
    fits = block.extrapolation != "linear" or block.interpolation == "linear"
    require(fits, block, "extrapolation", "that needs a linear interpolation too")


class Lookup1D(Elementwise):
    """y = the value at u, between `breakpoints` that rise. Any units.

    `hold` takes the value at the breakpoint below. Past the ends, the `extrapolation` is `flat`, or
    `linear` along the last piece, or an `error`.
    """

    breakpoints: Array
    values: Array
    interpolation: Method = "linear"
    extrapolation: Extrapolation = "flat"

    def check_parameters(self) -> None:
        require_rising(self, "breakpoints")
        require_rows(self, "breakpoints")
        _require_method(self)

    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        if self.extrapolation == "flat" and self.interpolation != "nearest":
            return look_up(u, self.breakpoints, self.values, self.interpolation)
        cell = _cell(u, self.breakpoints, self.interpolation, self.extrapolation)
        return _per_column(lambda column: _between(column, [cell]), self.values)


class Lookup2D(Elementwise):
    """y = values[i][j] at (rows[i], columns[j]), with the options of `Lookup1D`. Any units."""

    rows: Array
    columns: Array
    values: Array
    interpolation: Method = "linear"
    extrapolation: Extrapolation = "flat"

    inputs = ("row", "column")

    def check_parameters(self) -> None:
        require_rising(self, "rows")
        require_rising(self, "columns")
        shape = len(self.rows), len(self.columns)
        require(np.shape(self.values) == shape, self, "values", f"it should have the shape {shape}")
        _require_method(self)

    def output(self, t: Signal, x: Signal, row: Signal, column: Signal) -> Signal:
        options = self.interpolation, self.extrapolation
        cells = _cell(row, self.rows, *options), _cell(column, self.columns, *options)
        return _between(self.values, cells)


class Lookup(Elementwise):
    """y = values[i][j]… at (u1, u2, …), with the options of `Lookup1D`. Any units.

    `breakpoints` has a list for each of up to 8 inputs, and `values` an axis for each.
    """

    breakpoints: list[Array]
    values: Array
    interpolation: Method = "linear"
    extrapolation: Extrapolation = "flat"

    def check_parameters(self) -> None:
        fits = 1 <= len(self.breakpoints) <= MAX_DIMENSIONS
        require(fits, self, "breakpoints", f"it should have from 1 to {MAX_DIMENSIONS} lists")
        rise = [np.ndim(b) == 1 and len(b) > 1 and np.all(np.diff(b) > 0) for b in self.breakpoints]
        require(rise, self, "breakpoints", "each should be a list of two or more numbers that rise")
        shape = tuple(map(len, self.breakpoints))
        require(np.shape(self.values) == shape, self, "values", f"it should have the shape {shape}")
        _require_method(self)

    def input_ports(self, wired: int | Collection[str]) -> tuple[str, ...]:
        if isinstance(self.breakpoints, list):
            return numbered_ports(len(self.breakpoints))
        # It is a formula, which has no value yet.
        return numbered_ports(wired if isinstance(wired, int) else len(wired))

    def output(self, t: Signal, x: Signal, *inputs: Signal) -> Signal:
        pairs = zip(inputs, self.breakpoints, strict=True)
        options = self.interpolation, self.extrapolation
        return _between(self.values, [_cell(u, knots, *options) for u, knots in pairs])
