"""Chooses the size of each step, in ticks."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .accuracy import larger, smaller
from .progress import Progress

_SAFETY, _MOST_GROWTH, _MOST_SHRINKING, _AFTER_NAN = 0.9, 6.0, 0.01, 0.1
_STEEPEST_TREND = 0.4
_STRETCH = 1.1
"""A step may be so much longer than planned, to reach the tick's end."""


class Step(NamedTuple):
    planned: Any
    size: Any
    end: Any
    """The stage that it reaches."""


def next_step(p: Progress, longest: Any | None) -> Step:
    tick, size = p.tick, p.control.size
    planned = np.where(tick.chatter_size > 0, smaller(tick.chatter_size, size), size)
    reach = _STRETCH * planned
    if longest is not None:
        planned, reach = smaller(planned, longest), smaller(reach, longest)
    is_last = 1 - tick.stage <= reach
    size = np.where(is_last, 1 - tick.stage, planned)
    return Step(planned, size, np.where(is_last, 1.0, tick.stage + size))


def share_for(excess: Any) -> Any:
    """How much of a step keeps a quantity within its bound, if it grows with the step."""
    return larger(_SAFETY / excess, _MOST_SHRINKING)


def after_trial(p: Progress, step: Step, error: Any, is_accepted: Any, allowed: Any) -> Progress:
    """`error` is over its bound. `allowed` is the share of this step that the guards allow."""
    # The error goes with the fifth power of the size. Roots give 3/16 at far less cost.
    root = np.sqrt(np.sqrt(larger(error, 1e-30)))
    gain = np.sqrt(np.sqrt(root)) / root
    # While the best size falls, expect it to fall on (Gustafsson, ACM TOMS 20, 1994).
    best = np.where(is_accepted & (gain < _MOST_GROWTH), gain * step.size, 0.0)
    is_falling = (best > 0) & (best < p.tick.best_size)
    trend = np.where(is_falling, larger(best / p.tick.best_size, _STEEPEST_TREND), 1.0)
    share = larger(_SAFETY * gain * trend, _MOST_SHRINKING)
    share = smaller(share, np.where(p.tick.was_rejected > 0, 1.0, _MOST_GROWTH))
    share = np.where(np.isnan(error), _AFTER_NAN, smaller(allowed, share))
    size = share * step.size
    # A step that the tick's end cut short says little against the planned one.
    size = np.where(is_accepted & (share >= 1), larger(size, step.planned), size)
    # A fast transient after each sample hit fails all stiff steps that do not resolve it.
    is_first, first_size = (p.tick.stage == 0) & (p.control.is_stiff > 0), p.control.first_size
    size = np.where(is_first & (error > 1), smaller(first_size, size), size)
    fitting = smaller(_SAFETY * gain, _MOST_GROWTH) * step.size
    first_size = np.where(is_first & is_accepted, fitting, first_size)
    return p.with_control(size=smaller(size, 1.0), first_size=first_size).with_tick(
        was_rejected=~is_accepted * 1.0, best_size=np.where(is_accepted, best, p.tick.best_size)
    )
