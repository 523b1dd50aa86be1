"""Integral action on an MPC's reference, without windup."""

from __future__ import annotations

import numpy as np

from ...engine import Signal


def at_ends(values: Signal, low: Signal, high: Signal) -> tuple[Signal, Signal]:
    margin = 1e-6 * abs(values) + 1e-9
    return values - margin <= low, values + margin >= high


def achievable(
    growth: Signal, weight: Signal, effect: Signal, at_low: Signal, at_high: Signal
) -> Signal:
    """The part of a move of the reference that the inputs can follow.

    An input at a limit is blocked only if the move would push it further: a wrong model can hold it
    there for ever. `effect` is that of the inputs on the outputs, and `weight` the outputs' cost.
    """
    push = growth @ weight @ effect
    is_blocked = (at_low & (push < 0)) | (at_high & (push > 0))
    free = np.where(is_blocked, 0.0, effect)
    normal = free.T @ weight @ free
    sizes = np.diagonal(normal)
    # Inputs may do the same, or nothing.
    normal = normal + np.diag(np.where(sizes > 0, 1e-5 * sizes, 1.0))
    nearest = free @ np.linalg.solve(normal, np.where(is_blocked, 0.0, push))
    return np.where(np.any(is_blocked), nearest, growth)
