"""The solver `auto`, from the moment that a tick's RK4 step is doubted.

Its caller runs `review` once, and then `advance` while the status is STEPPING. Steps are in ticks,
and never pass the tick's end. In lanes, the results of a lane with another status are not used.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from . import crossings, history, rk4_tests, rodas5p, step_size, tsit5
from .accuracy import Accuracy, finite, larger, smaller
from .control_flow import ControlFlow
from .events import Events, unsettled
from .hybrid import FREE, Guards, HybridSystem
from .method_choice import after_step
from .progress import DONE, INACCURATE, STEP_TOO_SMALL, STEPPING, TOO_MANY_STEPS, Progress, Tick
from .records import either, when
from .shifted_systems import ShiftedSolver
from .trial import Trial
from .watching import Span, Watch, Watcher

_FIRST_STEP = 1e-3
"""The longest step in which a state may leave 0 untested."""
_STABLE = 2.5
"""The most stiffness that such a step may have."""
_NOISY_SIZE, _NOISY_STEPS = 1e-7, 1000
_LONGEST_NUDGE, _MOST_NUDGES = 1e-6, 20
_LEAST_SIZE = 1e-25


class Solver:
    def __init__(
        self,
        flow: ControlFlow,
        system: HybridSystem,
        accuracy: Accuracy,
        recording: history.Recording | None,
    ) -> None:
        self.recording = recording
        self.flow, self.system, self.accuracy = flow, system, accuracy
        self.events = Events(flow, system, accuracy)
        self.watcher = Watcher(flow, system, accuracy)
        self._has_surfaces = bool(system.surfaces.size)
        self._shifted: ShiftedSolver | None = None

    def review(self, p: Progress, start: Any) -> Progress:
        """Keep the RK4 step from `start` to `p.x` if a closer look finds it good. Else go back."""
        p = p._replace(tick=Tick.start(len(p.x), self.system.surfaces.size))
        p = unsettled(p)._replace(scale=self.accuracy.scale(p.scale, start))
        redo = p._replace(x=start, status=float(STEPPING)).counting(redone_ticks=1.0)

        def look() -> Progress:
            modes, accuracy = p.modes, self.accuracy
            if self._has_surfaces:
                modes = self.system.settle(start, 0.0, modes, p.guards.values).modes
            slope_at = functools.partial(self.system.slope, modes=modes)
            error = rk4_tests.closer_error(accuracy.tick, start, slope_at)
            noise = self._noise(p._replace(x=start, modes=modes), accuracy.tick)
            # With this scale, the first test passes a state that holds only noise.
            scale = larger(noise * (1 / accuracy.tolerance), accuracy.scale(p.scale, p.x))
            is_good = np.all(error - accuracy.tolerance * scale <= 0)
            return when(self.flow, is_good, lambda: p._replace(scale=scale, status=DONE), redo)

        return when(self.flow, p.status == INACCURATE, look, redo)

    def advance(self, p: Progress) -> Progress:
        """Try one step, after any restart that is due."""
        is_active = p.status == STEPPING
        if self.recording:
            p = p._replace(piece=p.piece._replace(size=0.0))
        p = when(self.flow, is_active & (p.tick.needs_restart > 0), lambda: self._restart(p), p)
        is_ready = (p.tick.needs_restart == 0) & (p.tick.stage < 1) & (p.tick.fault == 0)
        p = when(self.flow, is_active & is_ready, lambda: self._step(p, is_active & is_ready), p)
        is_done = ((p.tick.needs_restart == 0) & (p.tick.stage >= 1)) | (p.tick.fault != 0)
        return p._replace(status=np.where(is_done, DONE, p.status))

    def _restart(self, p: Progress) -> Progress:
        p = self.events.restart(p)
        if self.system.surfaces.may_touch.any():
            # Contacts could begin and end in turn for ever.
            steps = p.tick.steps + p.tick.needs_restart
            is_spent = (steps >= self.accuracy.most_steps) & (p.tick.needs_restart > 0)
            p = p.with_tick(steps=steps, fault=np.where(is_spent, TOO_MANY_STEPS, p.tick.fault))
        # A slope that is not finite passes into its state, which then fails the run.
        is_lost = ~(np.max(abs(p.tick.slope)) < np.inf) & (p.tick.needs_restart == 0)
        p = p._replace(x=np.where(is_lost & (p.tick.fault == 0), p.x + p.tick.slope, p.x))
        return p.with_tick(stage=np.where(is_lost & (p.tick.fault == 0), 1.0, p.tick.stage))

    def _step(self, p: Progress, is_active: Any) -> Progress:
        accuracy, tick = self.accuracy, p.tick
        step = step_size.next_step(p, self.recording.longest_step if self.recording else None)
        _, size, end = step
        trial = self._trial(p, size)
        noise = self._noise(p, size * accuracy.tick)
        p, errors = self._errors(p, trial, size, noise)
        if self.recording:
            p, errors[self.recording.positions] = self._fitted(p, trial, size, noise)
        error = np.max(errors)
        span = Span(p, trial, size, end)
        watch = self.watcher.watch(span)
        is_accepted = (error <= 1) & watch.limit.is_resolved
        p = step_size.after_trial(p, step, error, is_accepted, watch.limit.share)
        is_noisy = ~is_accepted & ((size < _NOISY_SIZE) | (tick.steps > _NOISY_STEPS))
        p = p.with_control(
            is_noisy=np.where(is_noisy & (accuracy.absolute is None), 1.0, p.control.is_noisy),
        )
        p = p.counting(steps=1.0, rejected_steps=~is_accepted, stiff_steps=p.control.is_stiff)
        p = p.with_tick(steps=tick.steps + 1)
        is_least = size <= accuracy.rounding * tick.stage + _LEAST_SIZE
        p = either(
            self.flow,
            is_accepted,
            lambda: self._accept(p, span, watch, is_active & is_accepted),
            lambda: self._reject(p, trial, size, is_least, np.isnan(error)),
        )
        is_spent = (p.tick.steps >= accuracy.most_steps) & (p.tick.stage < 1)
        is_stalled = is_least & ~is_accepted & ~np.isnan(error)

        def fail() -> Progress:
            culprit = np.max(np.where(errors < error, 0.0, np.arange(len(p.x), dtype=float)))
            fault = np.where(is_stalled, STEP_TOO_SMALL, TOO_MANY_STEPS)
            return p.with_tick(fault=fault, culprit=culprit)

        return when(self.flow, is_spent | is_stalled, fail, p)

    def _trial(self, p: Progress, size: Any) -> Trial:
        system, h = self.system, size * self.accuracy.tick
        is_dense = p.guards.needs_middle or bool(self.recording)

        def slope_at(x: Any, share: Any) -> Any:
            return system.slope(x, p.tick.stage + share * size, p.modes)

        def explicit() -> Trial:
            scale_at = functools.partial(self.accuracy.scale, p.scale)
            return tsit5.step(slope_at, p.x, p.tick.slope, h, scale_at, is_dense)

        def stiff() -> Trial:
            self._shifted = self._shifted or ShiftedSolver.of(self.flow, len(p.x), *system.pattern)
            entries, by_stage = map(finite, system.jacobian(p.x, p.tick.stage, p.modes))
            return rodas5p.step(
                slope_at,
                p.x,
                p.tick.slope,
                h,
                self._shifted,
                entries,
                size * by_stage,
                is_dense,
                self.accuracy.rounding,
            )

        if not system.has_stiff_part:
            return explicit()
        return either(self.flow, p.control.is_stiff > 0, stiff, explicit)

    def _errors(self, p: Progress, trial: Trial, size: Any, noise: Any) -> tuple[Progress, Any]:
        """With each state's error over its bound."""
        accuracy = self.accuracy
        errors = abs(trial.error) / (accuracy.tolerance * accuracy.scale(p.scale, trial.x) + noise)
        if accuracy.absolute is not None:
            return p, errors
        # Noise and high powers of time seem stiff too, but no less so in a shorter step.
        rate = trial.stiffness / size
        only_seems = (p.tick.was_rejected > 0) & (rate > 1.5 * p.tick.rate)
        is_stable = (p.control.is_stiff > 0) | (trial.stiffness <= _STABLE) | only_seems
        leaves_zero = _leaves_zero(p.tick.slope, trial.x, p.scale, size) & is_stable
        # No step resolves the start of a root of the time since an event.
        is_rough = (size <= _NOISY_SIZE * p.tick.stage) & (abs(trial.error) <= 0.01 * abs(trial.x))
        errors = _waived(errors, leaves_zero | (is_rough & (abs(trial.x) >= 2 * p.scale)))
        return p.with_tick(rate=rate), errors

    def _fitted(self, p: Progress, trial: Trial, size: Any, noise: Any) -> tuple[Progress, Any]:
        """With the recorded signals of this step as its piece; and their errors over the bound."""
        assert self.recording
        positions, accuracy = self.recording.positions, self.accuracy

        def signals_at(theta: float) -> Any:
            x, stage = trial.between(p.x, theta), p.tick.stage + theta * size
            return self.system.slope(x, stage, p.modes)[positions]

        first, last = p.tick.slope[positions], trial.slope[positions]
        coefficients, error = history.fit(first, last, signals_at)
        scale = accuracy.scale(larger(abs(first), p.trace.scale), last)
        noise = (noise + np.zeros(len(p.x)))[positions] / (size * accuracy.tick)
        errors = abs(error) / (accuracy.tolerance * scale + noise)
        p = p._replace(piece=p.piece._replace(coefficients=coefficients))
        return p, _waived(errors, _leaves_zero(first, last, p.trace.scale, size))

    def _noise(self, p: Progress, h: Any) -> Any:
        """What rounding adds to each state in a step."""
        if not self.system.has_stiff_part or self.accuracy.absolute is not None:
            return 0.0
        terms = self.flow.cond(
            p.control.is_noisy > 0,
            lambda: finite(self.system.terms(p.x, p.tick.stage, p.modes)),
            lambda: np.zeros(len(p.x)),
        )
        return (self.accuracy.rounding * h) * terms

    def _accept(self, p: Progress, span: Span, watch: Watch, is_active: Any) -> Progress:
        p = after_step(p, span.trial.stiffness, span.size)
        p = p.with_tick(leaps=p.tick.leaps + watch.leaps)

        def whole_step() -> Progress:
            moved = self._moved(
                self._recorded(p, span.size, 1.0), span.trial.x, span.end, watch.end
            )
            return moved.with_tick(slope=span.trial.slope)

        if (bracket := watch.bracket) is None:
            return whole_step()
        is_chattering = p.tick.chatter_size > 0
        fires = is_active & np.any(bracket.at_high < 0)
        moved = either(self.flow, fires, lambda: self._event(p, span, watch), whole_step)
        moved = moved.counting(events=watch.passed & ~fires)
        is_behind = (is_chattering | np.any(watch.passed)) & ~fires
        return when(self.flow, is_behind, lambda: self.events.after_unlocated(moved), moved)

    def _event(self, p: Progress, span: Span, watch: Watch) -> Progress:
        def margins_at(theta: Any) -> Any:
            return self.watcher.margins(p, self.watcher.guards_at(span, theta), watch.passed)

        assert watch.bracket
        edges = crossings.Edges(self.system.surfaces.is_timed, watch.end.blur)
        bracket = crossings.narrowed(self.flow, self.accuracy, margins_at, watch.bracket, edges)
        past, fired = self.watcher.guards_at(span, bracket.high), bracket.at_high < 0
        # A guard that is wrong at once leaves the state as it is, so what sticks does so exactly.
        # One that causes a jump must be crossed first, or the jump's condition would not hold.
        stays = (bracket.low == 0) & ~np.any(fired & self.system.surfaces.causes_jump)
        theta = np.where(stays, 0.0, bracket.high)
        values = np.where(stays, p.guards.values, past.values)
        guards = past._replace(values=np.where(watch.passed, np.nan, values))
        x, stage = span.trial.between(p.x, theta), smaller(p.tick.stage + theta * span.size, 1.0)
        moved = self._moved(self._recorded(p, span.size, theta), x, stage, guards)
        return self.events.switch(moved, past, fired, span.size)

    def _recorded(self, p: Progress, size: Any, theta: Any) -> Progress:
        if not self.recording:
            return p
        piece = p.piece._replace(stage=p.tick.stage, size=size)
        trace, piece = history.followed(p.trace, piece, theta, self.accuracy.tolerance)
        return p._replace(trace=trace, piece=piece)

    def _moved(self, p: Progress, x: Any, stage: Any, guards: Guards) -> Progress:
        scale = self.accuracy.scale(p.scale, x)
        if self._has_surfaces:
            p = p.with_tick(travel=p.tick.travel + np.max(abs(x - p.x) / scale))
            p = p.counting(contact_steps=p.modes.contacts != FREE)
        return p._replace(x=x, scale=scale).with_guards(guards).with_tick(stage=stage)

    def _reject(self, p: Progress, trial: Trial, size: Any, is_least: Any, is_nan: Any) -> Progress:
        """NaN may come from a `raise` just ahead. A slight Euler step shows if it does."""
        change = (size * self.accuracy.tick) * p.tick.slope
        is_slight = np.all(abs(change) <= self.accuracy.tolerance * p.scale)
        nudges = is_nan & (is_least | (is_slight & (size <= _LONGEST_NUDGE)))

        def nudge() -> Progress:
            x = p.x + np.where(p.tick.nudges < _MOST_NUDGES, change, trial.error)
            moved = p._replace(x=x).with_tick(stage=p.tick.stage + size, nudges=p.tick.nudges + 1)
            return unsettled(moved).with_control(size=size)

        return when(self.flow, nudges, nudge, p)


def _leaves_zero(first: Any, last: Any, scale: Any, size: Any) -> Any:
    """A high power of time has the same relative error in any step from 0."""
    return (first == 0) & (abs(last) >= 2 * scale) & (size <= _FIRST_STEP)


def _waived(errors: Any, mask: Any) -> Any:
    """A NaN stays."""
    return np.where(mask, 0 * errors, errors)
