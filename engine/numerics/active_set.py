"""Quadratic programs, by the dual active-set method of Goldfarb and Idnani (1983).

It starts at the free optimum, and takes in the most violated constraint, one at a time. On the way
it drops each active one whose multiplier falls to 0. The active set has a fixed number of *slots*,
and is kept with its pseudo-inverse, so that a pass is a few products of fixed shapes.

No solve depends on an earlier one.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .accuracy import larger, smaller
from .control_flow import ControlFlow
from .records import either, repeat

SOLVED, INFEASIBLE, UNFINISHED = range(3)


class Constraints(NamedTuple):
    """lower − s @ give ≤ (y @ normals) · scales ≤ upper + s @ give, with slacks s ≥ 0.

    Each is a column, which its scale makes at most about 1 long.
    """

    normals: Any
    scales: Any
    give: Any
    lower: Any
    upper: Any


class _Violated(NamedTuple):
    """One side of a constraint, as normal · (y, s) ≤ its bound."""

    normal: Any
    excess: Any
    multiplier: Any = 0.0


class _State(NamedTuple):
    point: Any
    """y, and then s."""
    normals: Any
    """A row for each slot."""
    inverse: Any
    """A column for each slot. Its product with that slot's normal is 1, and with the others 0."""
    multipliers: Any
    is_active: Any
    violated: _Violated
    tolerance: Any
    outcome: Any
    passes: Any = 0.0


class _Update(NamedTuple):
    """The inverse loses the outer product of `left` and `right`."""

    left: Any
    right: Any
    violated: _Violated


def whitening(flow: ControlFlow, matrix: Any) -> tuple[Any]:
    """W with W · matrix · Wᵀ = I. It has a NaN unless the matrix is positive definite."""

    def eliminate(k: Any, left: Any, right: Any) -> Any:
        scale = 1 / np.sqrt(left[k, k])
        # What is left of the matrix stays symmetric, so its row serves as its column.
        column, row = left[k] * scale, right[k] * scale
        return (left - np.outer(column, column), right - np.outer(column, row)), (row,)

    return (flow.scan(eliminate, len(matrix), matrix, np.eye(len(matrix)))[-1],)


def whitening_of_numbers(matrix: np.ndarray) -> np.ndarray:
    """The same from LAPACK."""
    try:
        return np.tril(np.linalg.inv(np.linalg.cholesky(matrix)))
    except np.linalg.LinAlgError:
        return np.full_like(matrix, np.nan)


def enough_passes(unknowns: int) -> int:
    """Hard problems take about three for each unknown."""
    return 10 * unknowns + 50


def nearest_point(
    flow: ControlFlow, constraints: Constraints, price: Any, limit: Any
) -> tuple[Any, Any]:
    """The y that minimises ½ |y|² + ½ |s|² + price · worst · Σ s, and the outcome.

    `worst` is the largest violation at 0. With a high price, a slack stays exactly 0 if it can.
    It makes at most `limit` passes.
    """
    search = _Search(flow, constraints)

    def goes_on(state: _State) -> Any:
        return (state.outcome == UNFINISHED) & (state.passes < limit)

    with np.errstate(all="ignore"):
        last = repeat(flow, goes_on, search.one_pass, search.start(price), int(limit))
    return last.point[: search.unknowns], last.outcome


def solve(flow: ControlFlow, constraints: Constraints, price: float, limit: int) -> Any:
    """`nearest_point`, traced once for all QPs of the same shapes and constants."""
    return flow.method(_of_parts, price, limit, *constraints)


def _of_parts(flow: ControlFlow, price: Any, limit: Any, *parts: Any) -> tuple[Any, Any]:
    return nearest_point(flow, Constraints(*parts), price, limit)


class _Search:
    def __init__(self, flow: ControlFlow, constraints: Constraints) -> None:
        normals, scales, give, lower, upper = constraints
        self.flow, self.unknowns, slacks = flow, len(normals), len(give)
        self.slots = np.arange(self.unknowns + slacks, dtype=float)
        # One more constraint keeps each slack from going below 0. Its normal is 0 but for that.
        self.normals = flow.table(normals)
        self.scales = flow.table(np.append(scales, np.zeros(slacks)))
        self.give = flow.table(np.hstack([give, np.eye(slacks)]))
        self.lower = np.concatenate([lower, np.full(slacks, -np.inf)])
        self.upper = np.concatenate([upper, np.zeros(slacks)])
        self.worst = flow.largest(larger(lower, -upper))
        is_float32 = self.worst + 1e-10 * self.worst == self.worst
        self.precision = np.where(is_float32, 1e-5, 1e-10)

    def start(self, price: Any) -> _State:
        """The slacks are held at 0, against their price."""
        is_slack, origin = 1.0 * (self.slots >= self.unknowns), np.zeros(len(self.slots))
        return _State(
            point=origin,
            normals=-np.diag(is_slack),
            inverse=-np.diag(is_slack),
            multipliers=is_slack * (price * self.worst),
            is_active=is_slack,
            violated=self._most_violated(origin),
            tolerance=self.precision * self.worst,
            outcome=np.where(self.worst > 0, float(UNFINISHED), SOLVED),
        )

    def _most_violated(self, point: Any) -> _Violated:
        y, s = point[: self.unknowns], point[self.unknowns :]
        values = np.append(y @ self.normals, np.zeros(len(s))) * self.scales
        above, below = values - self.upper, self.lower - values
        excesses = larger(above, below)
        if len(s):
            excesses = excesses - s @ self.give
        excess = self.flow.largest(excesses)
        chosen = self._last(excesses == excess)
        side = np.where(_at(above, chosen) > _at(below, chosen), 1.0, -1.0)
        normal = side * _at(self.scales, chosen) * _column(self.normals, chosen)
        return _Violated(
            np.append(normal, -_column(self.give, chosen)) if len(s) else normal, excess
        )

    def _split(self, state: _State, normal: Any) -> tuple[Any, Any]:
        """A normal as shares of the active ones, and a rest that is orthogonal to them."""

        def split(vector: Any) -> tuple[Any, Any]:
            shares = (vector @ state.inverse) * state.is_active
            return shares, vector - shares @ state.normals

        def refined() -> tuple[Any, Any]:
            more, smaller_rest = split(rest)
            return shares + more, smaller_rest

        shares, rest = split(normal)
        # A second round removes the errors that the inverse has gathered, once they show.
        is_orthogonal = abs(rest @ (normal - rest)) < 0.01 * self.precision * (rest @ rest)
        return self.flow.cond(is_orthogonal, lambda: (shares, rest), refined)

    def one_pass(self, state: _State) -> _State:
        """Raise the violated constraint's multiplier, until it is met or another one is dropped."""
        normal, excess, multiplier = state.violated
        shares, rest = self._split(state, normal)
        square, noise = rest @ rest, self.precision * (1 + self.flow.largest(abs(shares)))
        can_move = (square > noise * noise) & (self.flow.largest(1 - state.is_active) > 0)
        to_meet = np.where(can_move, excess / square, np.inf)
        room = np.where(shares > 0.1 * noise, larger(state.multipliers, 0.0) / shares, np.inf)
        to_drop = -self.flow.largest(-room)
        is_stuck = ~can_move & (to_drop == np.inf)
        adds, drops = can_move & (to_meet <= to_drop), to_drop < to_meet
        length = np.where(is_stuck, 0.0, smaller(to_meet, to_drop))
        move = np.where(can_move, length, 0.0)
        point, multiplier = state.point - move * rest, multiplier + length
        slot = self._last(np.where(drops, room == to_drop, state.is_active == 0))
        is_slot = 1.0 * (self.slots == slot)

        def without_slot() -> _Update:
            column = _column(state.inverse, slot)
            violated = _Violated(normal, excess - move * square, multiplier)
            return _Update(column * (1 / (column @ column)), column @ state.inverse, violated)

        def with_normal() -> _Update:
            left = rest * np.where(adds, 1 / square, 0.0)
            return _Update(left, shares - is_slot, self._most_violated(point))

        left, right, violated = either(self.flow, drops, without_slot, with_normal)
        normals = state.normals
        normals[slot] = np.where(adds, normal, _at(normals, slot))
        multipliers = state.multipliers - length * shares
        size = self.worst + self.flow.largest(abs(point))
        # Limits that only just leave a point free, as they do after a plan that met them exactly,
        # may contradict each other by the errors of that plan.
        is_infeasible = is_stuck & (excess > np.sqrt(self.precision) * size)
        tolerance = np.where(is_stuck, 2 * excess, larger(self.precision * size, state.tolerance))
        outcome = np.where(~drops & (violated.excess <= tolerance), SOLVED, UNFINISHED)
        return _State(
            point=point,
            normals=normals,
            inverse=state.inverse - np.outer(left, right),
            multipliers=np.where(is_slot * adds, multiplier, multipliers),
            is_active=state.is_active + is_slot * (1.0 * adds - drops),
            violated=violated,
            tolerance=tolerance,
            outcome=1.0 * np.where(is_infeasible, INFEASIBLE, outcome),
            passes=state.passes + 1,
        )

    def _last(self, mask: Any) -> Any:
        """The position of the last element that holds, or else 0."""
        positions = np.arange(len(mask), dtype=float)
        return self.flow.largest(np.where(mask, positions, 0.0)).astype(int)


def _at(table: Any, index: Any) -> Any:
    """`table[index]`, for an index that needs no check."""
    return np.take(table, index, axis=0, mode="clip")


def _column(table: Any, index: Any) -> Any:
    """`table[:, index]`, with no turned copy of the table."""
    rows, columns = table.shape
    return np.take(table, index + columns * np.arange(rows), mode="clip")
