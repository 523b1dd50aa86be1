"""When an input restarts an integral."""

from __future__ import annotations

from typing import Literal

import numpy as np

from ..engine import Context, Signal

ResetOn = Literal["rising", "falling", "either", "level"]
"""`level` restarts at either edge, and also holds while the input is above 0."""

START = {"was_high": 0.0, "updated": -1.0}
"""The parts that a flowing block adds to its state."""


def is_edge(kind: ResetOn, is_high: Signal, was_high: Signal) -> Signal:
    rises, falls = is_high & (was_high == 0), np.logical_not(is_high) & (was_high != 0)
    return {"rising": rises, "falling": falls}.get(kind, rises | falls)


def at_hit(kind: ResetOn, reset: Signal, was_high: Signal) -> Signal:
    """Whether a sampled integral has its initial value."""
    if reset is None:
        return False
    return (reset > 0) | (was_high != 0) if kind == "level" else is_edge(kind, reset > 0, was_high)


def on_tick(context: Context, kind: ResetOn, reset: Signal, x: Signal) -> Signal:
    """The same for one that flows. The solver's stages come after the tick's update."""
    if reset is None:
        return False
    restarts = is_edge(kind, reset > 0, x["was_high"]) & (x["updated"] != context.tick)
    return restarts | is_held(kind, x)


def is_held(kind: ResetOn, x: Signal) -> Signal:
    return kind == "level" and x["was_high"] != 0


def updated(context: Context, reset: Signal) -> dict[str, Signal]:
    return {"was_high": reset is not None and reset > 0, "updated": context.tick}


def between_ticks(
    context: Context, kind: ResetOn, reset: Signal, x: Signal
) -> tuple[Signal, Signal]:
    """For `jump`: whether it restarts, and `was_high`. An edge on a tick is left to `on_tick`."""
    is_high = np.where(x["updated"] == context.tick, reset > 0, x["was_high"] != 0)
    return is_edge(kind, is_high, x["was_high"]), is_high
