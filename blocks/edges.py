"""The times that blocks compare with their edges and breakpoints.

A fixed solver sees an edge on the first tick at or after it. `auto` locates it, at the price of
several steps. So an edge that lies on a tick must not look like a crossing at either end of it.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..engine import TOLERANCE, Context, Signal, is_live, parse_time, plain

_JUST_AFTER_ZERO = 1e-30


def has_reached(now: Signal, moment: Signal) -> Signal:
    """now ≥ moment, for times that rounding may have parted."""
    return now >= moment - abs(moment) * TOLERANCE


def are_located(context: Context, *edges: Signal) -> bool:
    """Whether the solver may have to locate any of these times between two ticks."""
    if not context.is_adaptive or not edges:
        return False
    if is_live(edges):
        return True
    ticks = np.concatenate([np.ravel(plain(edge)) for edge in edges]) / context.step
    return bool(np.any(abs(ticks - np.rint(ticks)) > TOLERANCE / 2 * abs(ticks)))


def edge_time(context: Context, t: Signal, *edges: Signal) -> Signal:
    """The time for `has_reached`: that of the tick, unless one of the `edges` is located."""
    return (
        _short_of_next_tick(t, context.stage)
        if are_located(context, *edges)
        else context.on_ticks(t)
    )


def _short_of_next_tick(t: Signal, stage: Signal) -> Signal:
    return t * (1 - 2 * TOLERANCE * stage) + _JUST_AFTER_ZERO


def _time_at(context: Context, stage: float) -> Signal:
    """With the bits that `t` has at that stage."""
    step = parse_time(context.step)
    return (context.tick + stage) * float(step.numerator) / float(step.denominator)


Table = Callable[[Signal, Signal], Signal]
"""`table(t, now)` is the value at t. `now` decides on which side of each jump that is."""


def play(
    context: Context,
    t: Signal,
    table: Table,
    count: Callable[[Signal], Signal] | None,
    is_linear: bool,
) -> Signal:
    """The value of a table in time. `count(now)` is the number of its breakpoints until `now`.

    It is None if none is located. On a tick with no breakpoint inside, no comparison reads `t`.
    """
    tick_time = context.on_ticks(t)
    now = tick_time * (1 + TOLERANCE)
    if not context.is_adaptive:
        return table(t, now)
    plain_value = _between_ticks(context, table, now) if is_linear else table(tick_time, now)
    if count is None:
        return plain_value
    has_breakpoint = count(now) != count(_time_at(context, 1.0) * (1 - TOLERANCE))
    running = _short_of_next_tick(t, context.stage) * (1 + TOLERANCE)
    located = table(np.where(has_breakpoint, t, tick_time), np.where(has_breakpoint, running, now))
    return np.where(has_breakpoint, located, plain_value) if is_linear else located


def _between_ticks(context: Context, table: Table, now: Signal) -> Signal:
    """A straight piece, as the parabola through the three values that rk4 reads, for its bits."""
    first, middle, last = (table(_time_at(context, stage), now) for stage in (0.0, 0.5, 1.0))
    s = context.stage
    curve = (1 - s) * (1 - 2 * s) * first + 4 * s * (1 - s) * middle + s * (2 * s - 1) * last
    # A level piece must not gain rounding errors, which a switch downstream would follow.
    return np.where((first == middle) & (middle == last), first, curve)
