"""Where a loop gain crosses the negative real axis and the unit circle."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .delayed import System, resolving
from .stability import is_stable

Crossing = tuple[float, float]
"""A margin, and its frequency in rad/s."""


class Margins(NamedTuple):
    """Of a loop gain under negative feedback. A margin is infinite where nothing crosses."""

    gain: float
    """A factor, not decibels."""
    phase: float
    """In radians."""
    gain_frequency: float
    """Where the phase is −π, in rad/s."""
    phase_frequency: float
    """Where the gain is 1, in rad/s."""
    stable: bool
    """Whether the closed loop is. If it is not, the margins are no measure of safety."""


def crossings(system: System) -> tuple[list[Crossing], list[Crossing]]:
    """The gain margins and the phase margins, of a system with one input and one output.

    A delay makes endless gain margins. Those far above the least one above 1 are left out.
    """
    grid = system.grid(1e5, 4000)
    grid = np.concatenate([_onward(system, grid[0], 0.1)[::-1], grid])
    if not system.sample_time:
        grid = np.concatenate([grid, _onward(system, grid[-1], 10)])
    factors, phases = _on_grid(system.quickest, grid)
    if system.channels:
        gains = abs(system.quickest.response(grid)[:, 0, 0])
        highest, lowest = np.maximum(gains[:-1], gains[1:]), np.minimum(gains[:-1], gains[1:])
        least = min((factor for factor, _ in factors if factor >= 1), default=np.inf)
        # Where the gain has levelled off, or is far above 1, each turn is like those found.
        matters = (highest > 0.5 / least) & (highest > 1.0001 * lowest) & (lowest < 2)
        factors, phases = _on_grid(system.quickest, resolving(grid, system.delays.sum(), matters))
    return factors, phases


def by_nearness(factors: list[Crossing]) -> list[Crossing]:
    """Of gain margins that differ only by rounding, the one at the lowest frequency comes first."""
    return sorted(factors, key=lambda margin: (round(abs(math.log(margin[0])), 9), margin[1]))


def stabilising(system: System, factors: list[Crossing]) -> list[Crossing]:
    """Those gain margins of an unstable loop beyond which it is stable.

    Of the many that a delay makes, only the nearest and the least are tried.
    """
    tried = {*by_nearness(factors)[:6], *sorted(factors)[:3]}
    return [
        (factor, frequency)
        for factor, frequency in tried
        if any(is_stable(system.scaled(factor * side), closed=True) for side in (0.9999, 1.0001))
    ]


def _onward(system: System, start: float, ratio: float) -> np.ndarray:
    """Frequencies beyond the poles, for as long as the gain there heads for 1."""
    frequencies = start * ratio ** np.arange(16.0)
    gains = abs(system.quickest.response(frequencies)[:, 0, 0])
    distances = abs(np.log10(np.maximum(gains, 1e-12)))
    decades = np.cumprod(np.diff(distances) < -0.5).sum()
    return np.asarray(frequencies[1 : decades + 2])


def _on_grid(system: System, grid: np.ndarray) -> tuple[list[Crossing], list[Crossing]]:
    def respond(frequencies: Any) -> np.ndarray:
        return system.response(frequencies)[:, 0, 0]

    gains = respond(grid)

    def zeros_of(measure: Callable[[Any], Any], where: Any = True) -> np.ndarray:
        """By bisection of all at once, since a long delay makes thousands."""
        values = measure(gains)
        changes = np.flatnonzero((values[:-1] * values[1:] < 0) & where)
        low, high = grid[changes], grid[changes + 1]
        while np.any(high - low > 1e-14 * high):
            middle = (low + high) / 2
            is_before = measure(respond(middle)) * values[changes] > 0
            low, high = np.where(is_before, middle, low), np.where(is_before, high, middle)
        return np.append(low, grid[:-1][(values[:-1] == 0) & (values[1:] != 0) & where])

    # Far below the poles of a double integrator, rounding decides the side of the axis.
    is_clear = np.minimum(abs(gains[:-1]), abs(gains[1:])) < 1e7
    real = zeros_of(np.imag, (gains.real[:-1] < 0) & (gains.real[1:] < 0) & is_clear)
    real = np.append(real, [0.0, grid[-1]] if system.sample_time else 0.0)
    factors = [
        (float(1 / abs(gain)), float(w))
        for w, gain in zip(real, respond(real), strict=True)
        if -1e7 < gain.real < -1e-12
    ]
    unit = zeros_of(lambda gain: abs(gain) - 1)
    return factors, list(zip((np.angle(-respond(unit)) + 0.0).tolist(), unit.tolist(), strict=True))
