"""Finds the first time in a step at which a guard is on the wrong side.

It works on *margins*: one number for each surface, which is negative if that is so.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .accuracy import Accuracy, larger, smaller
from .control_flow import ControlFlow
from .hybrid import FREE, Guards, Modes
from .records import repeat

_MOST_PASSES = 120
_TRUSTED_PASSES = 10
"""After so many, every other pass bisects."""
_RETREAT = 1 / 32


def margins(guards: Guards, modes: Modes, start: Guards) -> Any:
    """A guard is wrong beyond its rounding error, and only further than at the step's `start`."""
    sides = modes.sides

    def inside(values: Any) -> Any:
        return np.where(sides == 0, -abs(values), sides * values)

    free = inside(guards.values) + guards.blur - smaller(inside(start.values), 0.0)
    return np.where(modes.contacts == FREE, free, guards.grips)


class Dips(NamedTuple):
    """Where a margin may go below 0 between its samples, as shares of the step. 1 if none may."""

    grazing: Any
    """The step should end here."""
    at_once: Any
    """For a guard that starts on its surface, where no step is short enough to rule that out."""


def dips(start: Any, middle: Any, end: Any) -> Dips:
    """From the parabola through each margin's three samples."""
    curvature = (start - middle) + (end - middle)
    lowest_at = 0.5 - (end - start) / (4 * curvature)
    lowest = start - 2 * curvature * lowest_at * lowest_at
    is_inside = (curvature > 0) & (lowest_at > 0) & (lowest_at < 1) & (middle >= 0) & (end >= 0)
    is_clear = start > 1e-6 * curvature
    grazes = is_inside & is_clear & (lowest < 0.1 * curvature)
    return Dips(
        np.min(np.where(grazes, larger(smaller(lowest_at, 0.7), 0.2), 1.0)),
        np.min(np.where(is_inside & ~is_clear & (lowest < 0), lowest_at / 2, 1.0)),
    )


class Bracket(NamedTuple):
    """Shares of the step. No margin is negative at `low`, and some is at `high`."""

    low: Any
    high: Any
    at_low: Any
    at_high: Any
    last_move: Any = 0.0
    """-1 if `low` moved in the last pass, and 1 if `high` did."""
    passes: Any = 0.0


class Edges(NamedTuple):
    """The guards that only time moves. They are located to rounding, for a pulse may be brief."""

    mask: np.ndarray
    blur: Any


def narrowed(
    flow: ControlFlow,
    accuracy: Accuracy,
    margins_at: Callable[[Any], Any],
    bracket: Bracket,
    edges: Edges,
) -> Bracket:
    """The Illinois method on the margins that are negative at `high`, whichever crosses first."""
    least = accuracy.rounding / 4
    usual = max(1e-3 * accuracy.instant, least)
    blurred = edges.blur * bracket.high / (bracket.at_low - bracket.at_high)
    finest = np.max(np.where(edges.mask & (bracket.at_high < 0), blurred, 0.0))
    finest = larger(smaller(finest, usual), least)

    def is_edge(b: Bracket) -> Any:
        return edges.mask.any() and np.all(edges.mask | ~(b.at_high < 0))

    def width_of(b: Bracket) -> Any:
        return np.where(is_edge(b), finest, usual)

    def goes_on(b: Bracket) -> Any:
        is_later = (b.high > accuracy.instant) | is_edge(b)
        return (b.high - b.low > width_of(b)) & is_later & (b.passes < _MOST_PASSES)

    def narrow(b: Bracket) -> Bracket:
        share = np.min(np.where(b.at_high < 0, b.at_low / (b.at_low - b.at_high), 1.0))
        bisects = (b.passes > _TRUSTED_PASSES) & (np.floor(b.passes / 2) * 2 == b.passes)
        share = np.where(bisects | ~(share >= 0), 0.5, share)
        # A guard that starts on its surface may go the right way first, and come back.
        share = np.where((b.low == 0) & (share < 1e-6), _RETREAT, share)
        theta, width = b.low + share * (b.high - b.low), width_of(b)
        theta = smaller(larger(theta, b.low + width / 2), b.high - width / 2)
        found = margins_at(theta)
        is_past = np.any(found < 0)
        move = np.where(is_past, 1.0, -1.0)
        weight = np.where(move == b.last_move, 0.5, 1.0)
        return Bracket(
            low=np.where(is_past, b.low, theta),
            high=np.where(is_past, theta, b.high),
            at_low=np.where(is_past, weight * b.at_low, found),
            at_high=np.where(is_past, found, weight * b.at_high),
            last_move=move,
            passes=b.passes + 1,
        )

    return repeat(flow, goes_on, narrow, bracket, _MOST_PASSES)
