"""The root of n equations in n unknowns: Newton's method, and a search for where that fails.

Signals come in any unit and in either precision, so nothing here has a tolerance. A residual is
solved when adding it to the size of its own terms changes nothing.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np

from . import linear_systems, small_systems
from .control_flow import ControlFlow

_MOST_UNROLLED = 4
_ROUNDINGS, _STALLED_ROUNDINGS = 4, 4096
"""How many roundings a residual may be, and how many once no step makes it smaller."""
_STEPS_PER_UNKNOWN, _MOST_STEPS = 100, 2000
"""Each unknown may bring its own kinks. A very short step counts as ten."""
_MOST_HALVINGS, _MOST_DOUBLINGS = 64, 10
_NEAREST, _FARTHEST = 1e-30, 1e30
"""Of the search for a change of sign, which goes to each side in turn."""
_RESTARTS = np.array([1e-6, -1e-6, 1, -1, 1e3, -1e3, 1e-12, -1e-12, 1e9, -1e9])
"""How far from the start Newton's method tries again, relative to it."""
_ATTEMPTS = 2 + len(_RESTARTS)
"""From the start, from a change of sign, and from each of those."""


class Point(NamedTuple):
    z: Any
    residual: Any
    jacobian: Any
    terms: Any
    """The size of what each residual is computed from, which decides its rounding error."""

    def is_solved(self, roundings: int = _ROUNDINGS) -> Any:
        return np.all(_is_lost(self.residual / roundings, self.terms))


class System(Protocol):
    def residual(self, z: Any) -> Any: ...

    def at(self, z: Any) -> Point: ...


class Root(NamedTuple):
    z: Any
    """The start, if no root is found."""
    is_found: Any
    drift: Any
    """From 0 to 1: how far the equations are from linear, between the start and the root."""


def find_root(flow: ControlFlow, system: System, start: Any) -> Root:
    first = system.at(start)
    size = len(start)
    # Unknowns that were alike would leave their differences at 0.
    spread = np.where(start == 0, 1.0, abs(start)) * np.sqrt(np.linspace(1, 2, size))

    def restart(attempt: Any) -> Point:
        def moved() -> Any:
            is_chosen = np.arange(len(_RESTARTS)) == attempt - 2
            return start + np.sum(np.where(is_chosen, _RESTARTS, 0.0)) * spread

        return system.at(flow.cond(attempt == 1, lambda: _bracket_each(flow, system, start), moved))

    def try_next(attempt: Any, *_: Any) -> Any:
        origin = flow.cond(attempt == 0, lambda: tuple(first), lambda: tuple(restart(attempt)))
        last = _newton(flow, system, Point(*origin))
        is_found = _is_root(first, last)
        return attempt + 1, np.where(is_found, last.z, start), is_found, _drift(first, last)

    def goes_on(attempt: Any, z: Any, is_found: Any, drift: Any) -> Any:
        return ~is_found & (attempt < _ATTEMPTS)

    carried = 0.0, start, first.is_solved(), 0.0
    return Root(*flow.while_loop(goes_on, try_next, *carried, limit=_ATTEMPTS)[1:])


def invert(flow: ControlFlow, matrix: Any, terms: Any) -> tuple[Any, Any]:
    """The inverse, and whether rounding the `terms` of the entries could make it singular."""
    return _checked(matrix, _solve(flow, matrix, np.eye(len(matrix))), terms)


def invert_numbers(matrix: np.ndarray, terms: np.ndarray) -> tuple[Any, Any]:
    """The same from LAPACK."""
    try:
        inverse = np.linalg.inv(matrix)
    except np.linalg.LinAlgError:
        inverse = np.full(matrix.shape, np.nan)
    with np.errstate(all="ignore"):
        return _checked(matrix, inverse, terms)


def _checked(matrix: Any, inverse: Any, terms: Any) -> tuple[Any, Any]:
    # The determinant's relative change, which no scaling of rows or columns alters.
    sensitivity = np.sum(abs(inverse.T) * terms)
    is_regular = sensitivity + 1 / 16 > sensitivity
    if len(matrix) > 1:
        # Rows in different units mislead the pivoting. One refinement makes up for that.
        inverse = inverse + inverse @ (np.eye(len(matrix)) - matrix @ inverse)
    return inverse, ~is_regular & np.all(np.isfinite(matrix))


def _solve(flow: ControlFlow, matrix: Any, right: Any) -> Any:
    if len(matrix) == 1:
        return right / matrix[0, 0]
    if len(matrix) <= _MOST_UNROLLED:
        return small_systems.solve(matrix, right, lambda entry: False)[0]
    return linear_systems.solve(flow, matrix, right)[0]


def _is_lost(small: Any, large: Any) -> Any:
    """Whether rounding hides a number beside another. One that nearly underflows is lost too."""
    return ((large + abs(small) == large) & (large < np.inf)) | (small * 1e-13 == 0)


def _is_root(first: Point, last: Point) -> Any:
    # Next to a root at 0 the terms shrink with the residual, so the start gives the scale.
    reach = abs(last.jacobian) @ abs(first.z)
    terms = last.terms + np.where(reach < np.inf, reach, 0.0)
    is_small = last._replace(terms=terms).is_solved(_STALLED_ROUNDINGS)
    # Far enough out, rounding hides any residual, as that of y = |y| + 1.
    is_hidden = np.all(_is_lost(first.residual / _STALLED_ROUNDINGS, last.terms))
    was_small = np.all(_is_lost(first.residual / _STALLED_ROUNDINGS, 1024 * first.terms))
    return is_small & (was_small | ~is_hidden) & np.all(np.isfinite(last.z))


def _drift(first: Point, root: Point) -> Any:
    """From the tangents at both ends, for either alone can point at a distant root by chance."""
    move = root.z - first.z

    def share(jacobian: Any) -> Any:
        miss = abs(first.residual + jacobian @ move)
        whole = abs(first.residual) + abs(jacobian) @ abs(move)
        return np.where(_is_lost(miss / _STALLED_ROUNDINGS, first.terms), 0.0, miss / whole)

    return np.max(np.maximum(share(first.jacobian), share(root.jacobian)))


def _newton(flow: ControlFlow, system: System, start: Point) -> Point:
    """The last point. It gives up early if its steps stay short, as they do near a minimum."""
    budget = min(_STEPS_PER_UNKNOWN * len(start.z), _MOST_STEPS)

    def iterate(spent: Any, *values: Any) -> Any:
        point = Point(*values)
        line = _Line.through(point, -_solve(flow, point.jacobian, point.residual))
        # A step that leaves only its own rounding errors is heading for 0.
        reached = point.z + line.step
        whole = system.at(np.where(_is_lost(reached / 64, abs(point.z)), 0.0, reached))

        def searched() -> Any:
            length = _step_length(flow, system, line, whole.residual)
            found = system.at(np.where(length > 0, point.z + length * line.step, point.z))
            is_stalled = np.all(found.z == point.z) | point.is_solved(_STALLED_ROUNDINGS)
            return np.where(is_stalled, budget, np.where(length < 1e-3, 10.0, 1.0)), *found

        is_quick = line.error(whole.residual) < 0.1
        cost, *following = flow.cond(is_quick, lambda: (1.0, *whole), searched)
        return spent + cost, *following

    def goes_on(spent: Any, *values: Any) -> Any:
        return (spent < budget) & ~Point(*values).is_solved()

    return Point(*flow.while_loop(goes_on, iterate, 0.0, *start, limit=budget)[1:])


class _Line(NamedTuple):
    """Newton's step from a point, and a measure of the residuals along it."""

    z: Any
    step: Any
    sizes: Any
    first_error: Any

    @classmethod
    def through(cls, point: Point, step: Any) -> _Line:
        sizes = point.terms + abs(point.jacobian) @ abs(step)
        sizes = np.where(sizes == 0, np.inf, sizes)
        return cls(point.z, step, sizes, np.sum((point.residual / sizes) ** 2))

    def error(self, residual: Any) -> Any:
        """It starts at 1, and would fall to 0 at the whole step if the equations were linear."""
        return np.sqrt(np.sum((residual / self.sizes) ** 2) / self.first_error)


def _step_length(flow: ControlFlow, system: System, line: _Line, at_whole: Any) -> Any:
    """How much of the step to take, where the whole of it gains little."""

    def residual_at(length: Any) -> Any:
        return system.residual(line.z + length * line.step)

    def double(length: Any, residual: Any, gains: Any) -> Any:
        further = residual_at(2 * length)
        keeps_side = np.sum(further / line.sizes * (residual / line.sizes)) >= 0
        gains = keeps_side & (line.error(further) < line.error(residual))
        return (
            np.where(gains, 2 * length, length),
            further,
            gains & (2 * length < 2**_MOST_DOUBLINGS),
        )

    def longer() -> Any:
        """Down an exponential, or towards a double root, whole steps are too short."""
        carried = 1.0, at_whole, np.True_
        return flow.while_loop(lambda *v: v[2], double, *carried, limit=_MOST_DOUBLINGS)[0]

    def halve(passes: Any, short: Any, long: Any) -> Any:
        length = (short + long) / 2
        gain = (1 - line.error(residual_at(length))) / length
        is_done = (gain >= 0.01) & (abs(gain - 1) > 0.1)
        passes = np.where(is_done, _MOST_HALVINGS, passes + 1)
        return passes, np.where(gain >= 0.01, length, short), np.where(gain >= 0.01, long, length)

    def shorter() -> Any:
        """Goldstein's rule. It refuses a step that stops short of a kink, and so passes them."""
        most = _MOST_HALVINGS
        passes = np.where(line.first_error > 0, 0.0, most)
        return flow.while_loop(lambda *v: v[0] < most, halve, passes, 0.0, 1.0, limit=most)[1]

    return flow.cond(line.error(at_whole) <= 0.99, longer, shorter)


def _bracket_each(flow: ControlFlow, system: System, start: Any) -> Any:
    """Solve each equation in turn for its own unknown, by signs alone (Gauss and Seidel)."""
    numbers = np.arange(len(start), dtype=float)

    def solve_one(k: Any, z: Any) -> Any:
        def residual(value: Any) -> Any:
            return np.take(system.residual(np.where(numbers == k, value, z)), k, mode="clip")

        found = _nearest_sign_change(flow, residual, np.take(z, k, mode="clip"))
        return (np.where(numbers == k, found, z),), ()

    return flow.scan(solve_one, len(start), start)[0]


def _nearest_sign_change(flow: ControlFlow, function: Any, start: Any) -> Any:
    """Where a function of one number changes its sign. If it does so nowhere, `start`."""

    def widen(offset: Any, end: Any, sign: Any, last_end: Any, last_sign: Any, _: Any) -> Any:
        """`end` and `sign` are from this side, and the last ones from the other."""
        new_sign = np.sign(function(start + offset))
        has_changed = sign * new_sign <= 0
        last_end = np.where(has_changed, end, last_end)
        following = np.where(offset > 0, -offset, -2 * offset)
        return following, last_end, last_sign, start + offset, new_sign, has_changed

    def goes_on(offset: Any, *others: Any) -> Any:
        return ~others[-1] & (abs(offset) < _FARTHEST)

    value = function(start)
    # A pole at the start, as that of 1 / z, is no change of sign.
    sign = np.where(np.isfinite(value), np.sign(value), np.nan)
    offset = np.maximum(1e-6 * abs(start), _NEAREST)
    ends = start, sign, start, sign
    _, near, _, far, far_sign, has_changed = flow.while_loop(
        goes_on, widen, offset, *ends, np.False_
    )

    def bisect(k: Any, near: Any, far: Any) -> Any:
        middle = (near + far) / 2
        is_far = np.sign(function(middle)) == far_sign
        return (np.where(is_far, near, middle), np.where(is_far, middle, far)), ()

    def narrowed() -> Any:
        return flow.scan(bisect, _MOST_HALVINGS, near, far)[1]

    return flow.cond(has_changed & (value != 0), narrowed, lambda: start)
