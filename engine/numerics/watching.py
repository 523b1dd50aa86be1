"""Looks over a step for what its error estimate does not show: switches, and places it skipped."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from . import crossings, rk4_tests, step_size
from .accuracy import Accuracy, finite, smaller
from .control_flow import ControlFlow
from .crossings import Bracket
from .events import chatters
from .hybrid import Guards, HybridSystem
from .progress import Progress
from .records import when
from .trial import Trial

_MANY_BENDS, _CROWD = 32, 4
_TOWARDS_POLE = 0.3
"""The share of a step that is tried next, if a divisor may be 0 within it."""
_LEAP, _MOST_LEAPS = 1e-4, 32
"""In a step this short a root may leap, as at a fold. After so many, a tick stops following it."""


class Span(NamedTuple):
    """A trial step from where the solver stands."""

    start: Progress
    trial: Trial
    size: Any
    end: Any
    """The stage that it reaches."""


class Limit(NamedTuple):
    is_resolved: Any = True
    share: Any = np.inf
    """How much longer, or shorter, the next step may be."""

    def meet(self, other: Limit) -> Limit:
        return Limit(self.is_resolved & other.is_resolved, smaller(other.share, self.share))

    @classmethod
    def of(cls, excess: Any) -> Limit:
        """For a quantity over its bound, which grows in proportion to the step."""
        return cls(excess <= 1, step_size.share_for(excess))


class Watch(NamedTuple):
    end: Guards
    limit: Limit = Limit()
    bracket: Bracket | None = None
    passed: Any = False
    """The surfaces that the step crosses unlocated."""
    leaps: Any = False
    """Whether a loop's root leaps in it."""


class Watcher:
    def __init__(self, flow: ControlFlow, system: HybridSystem, accuracy: Accuracy) -> None:
        self.flow, self.system, self.accuracy = flow, system, accuracy

    def watch(self, span: Span) -> Watch:
        p = span.start
        if p.guards.is_empty:
            return Watch(p.guards)
        end = self.system.guards(span.trial.x, span.end, p.modes)
        watch = Watch(end)
        if len(end.phases):
            turn = np.max(finite(abs(end.phases - p.guards.phases)))
            watch = watch._replace(limit=Limit.of(turn / rk4_tests.LONGEST_TURN))
        if len(end.drifts):
            watch = self._with_roots(span, watch)
        if not p.guards.needs_middle:
            return watch
        middle = self.guards_at(span, 0.5)
        if len(end.divisors):
            watch = watch._replace(limit=watch.limit.meet(self._poles(span, middle, end)))
        return self._with_crossings(span, watch, middle) if len(end.values) else watch

    def guards_at(self, span: Span, theta: Any) -> Guards:
        p = span.start
        x, stage = span.trial.between(p.x, theta), p.tick.stage + theta * span.size
        return self.system.guards(x, stage, p.modes)

    def margins(self, p: Progress, guards: Guards, passed: Any = False) -> Any:
        is_ignored = chatters(p, self.system.surfaces) | passed
        return np.where(is_ignored, 1.0, crossings.margins(guards, p.modes, p.guards))

    def _is_looking(self, span: Span) -> Any:
        return (span.start.tick.chatter_size == 0) & (span.size > 1e3 * self.accuracy.rounding)

    def _with_roots(self, span: Span, watch: Watch) -> Watch:
        drift = np.max(finite(watch.end.drifts)) / rk4_tests.LARGEST_DRIFT
        follows = (span.size > _LEAP) & (span.start.tick.leaps < _MOST_LEAPS)
        limit = Limit.of(np.where(follows & self._is_looking(span), drift, 0.0))
        return watch._replace(limit=watch.limit.meet(limit), leaps=(drift > 1) & ~follows)

    def _poles(self, span: Span, middle: Guards, end: Guards) -> Limit:
        """s / (K + s) is 1 on both sides of its pole, so a step across that shows no error.

        Nearer to it the error does show, unless the pole is none, as in sin(x − 1) / (x − 1).
        """
        first, second, last = (guards.divisors for guards in (span.start.guards, middle, end))
        moves = abs(second - first) + abs(last - second) > self.accuracy.tolerance
        is_near = np.any(rk4_tests.fails_guard(first, second, second, last) & moves)
        is_near = is_near & self._is_looking(span)
        return Limit(~is_near, np.where(is_near, _TOWARDS_POLE, np.inf))

    def _with_crossings(self, span: Span, watch: Watch, middle: Guards) -> Watch:
        p, limit = span.start, watch.limit
        first, second, last = (self.margins(p, each) for each in (p.guards, middle, watch.end))
        passed: Any = False
        if np.sum(self.system.surfaces.only_bends) >= _MANY_BENDS:
            passed, excess = self._passed_bends(span, watch.end, last < 0)
            second, last = (np.where(passed, 1.0, margins) for margins in (second, last))
            limit = limit.meet(Limit.of(np.sqrt(excess)))
        is_looking, dips = self._is_looking(span), crossings.dips(first, second, last)
        is_early = np.any(second < 0)
        bracket = Bracket(
            0.0, np.where(is_early, 0.5, 1.0), first, np.where(is_early, second, last)
        )

        def look_at_start() -> Bracket:
            found = self.margins(p, self.guards_at(span, dips.at_once), passed)
            early = bracket._replace(high=dips.at_once, at_high=found)
            return when(self.flow, np.any(found < 0), lambda: early, bracket)

        bracket = when(self.flow, is_looking & (dips.at_once < 1), look_at_start, bracket)
        grazes = is_looking & (dips.grazing < 1)
        limit = limit.meet(Limit(~grazes, np.where(grazes, dips.grazing, np.inf)))
        return watch._replace(limit=limit, bracket=bracket, passed=passed)

    def _passed_bends(self, span: Span, end: Guards, fired: Any) -> tuple[Any, Any]:
        """The bends that a step passes without locating them, and its error from that.

        That is for a crowd of them, as in a fine grid, where each would cost a step of all states.
        """
        p, trial, size, stage = span
        system, fired = self.system, fired & self.system.surfaces.only_bends

        def excess() -> Any:
            earlier = np.where(fired, np.nan, end.values)
            modes = system.settle(trial.x, stage, p.modes, earlier).modes
            change = abs(system.slope(trial.x, stage, modes) - trial.slope)
            bound = self.accuracy.tolerance * self.accuracy.scale(p.scale, trial.x)
            return np.max(finite(change / bound)) * (size * self.accuracy.tick / 2)

        is_crowd = np.sum(fired * 1.0) > _CROWD
        return fired & is_crowd, self.flow.cond(is_crowd, excess, lambda: np.float64(0))
