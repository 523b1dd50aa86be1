"""Blocks that remember past values of a signal."""

from __future__ import annotations

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from ..engine import TOLERANCE, Array, Block, Duration, Signal, Trait, format_time, history
from .common import Elementwise, require, shaped_like

MAX_SAMPLES = 10_000_000
MAX_PIECES = 2_500_000
Samples = Annotated[int, Field(ge=1, le=MAX_SAMPLES)]


def _ring(length: int, fill: Signal) -> Signal:
    if length * np.size(fill) > 2 * MAX_SAMPLES:
        raise ValueError(
            f"it would remember over {2 * MAX_SAMPLES:,} numbers. Sample it more slowly"
        )
    return np.full((length, *np.shape(fill)), fill)


def _slots(ring: Signal, row: Signal) -> Signal:
    """Where a row is in a flattened ring. The ring moves no data."""
    width = math.prod(ring.shape[1:])
    return (row * width + np.arange(width).reshape(ring.shape[1:])).astype(int)


def _read(ring: Signal, row: Signal) -> Signal:
    return np.take(ring, _slots(ring, row), mode="clip")


def _pushed(x: Signal, value: Signal) -> Signal:
    """The ring with `value` in its `row`, and the row after that.

    The row wraps, since a count of all samples would outgrow the digits of a float32.
    """
    ring, row = x["ring"], x["row"]
    np.put(ring, _slots(ring, row), value, mode="clip")
    return {"ring": ring, "row": (row + 1) * (row < len(ring) - 1)}


def _ends_lap(x: Signal) -> Signal:
    return x["row"] == len(x["ring"]) - 1


class ZeroOrderHold(Elementwise):
    """y = u at the last sample hit, in the unit of u."""

    traits = Trait.STRICT_SHAPES | Trait.NEEDS_RATE

    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return u


class UnitDelay(Elementwise):
    """y[k] = u[k−1], starting from `initial`, in the unit of u."""

    initial: Array = 0.0

    def initial_state(self) -> Signal:
        return self.initial

    def update(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return u


class Delay(Elementwise):
    """y[k] = u[k − samples], and `initial` until then, in the unit of u."""

    samples: Samples
    initial: Array = 0.0

    def initial_state(self, u: Signal) -> Signal:
        return {"ring": _ring(self.samples, self.initial + shaped_like(u)), "row": 0.0}

    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return _read(x["ring"], x["row"])

    def update(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return _pushed(x, u)

    def linear_delay(self) -> Signal:
        return self.samples * self.sample_time


class TappedDelay(Block):
    """y[k] = [u[k − 1], …, u[k − samples]], with `initial` before the start, in the unit of u.

    With `includes_present`, u[k] comes first. A vector u gives a row for each sample.
    """

    samples: Annotated[int, Field(ge=1, le=100_000)]
    initial: Array = 0.0
    includes_present: bool = False

    def initial_state(self, u: Signal) -> Signal:
        return _ring(self.samples, self.initial + shaped_like(u))

    def _with_present(self, x: Signal, u: Signal) -> Signal:
        return np.concatenate([np.broadcast_to(u, (1, *np.shape(x)[1:])), x])

    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return self._with_present(x, u) if self.includes_present else x

    def update(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return self._with_present(x, u)[:-1]


class MovingAverage(Elementwise):
    """y[k] = the mean of u[k − samples + 1 .. k], or of all so far, in the unit of u."""

    samples: Samples

    def initial_state(self, u: Signal) -> Signal:
        return {"ring": _ring(self.samples, u), "row": 0.0, "full": 0.0, "total": u, "lap": u}

    def linear_taps(self) -> Signal:
        return np.full(self.samples, 1 / self.samples)

    def _total(self, x: Signal, u: Signal) -> Signal:
        # A running total keeps its rounding errors, so each lap replaces it with a fresh one.
        running = x["total"] - _read(x["ring"], x["row"]) + u
        return np.where(_ends_lap(x), x["lap"] + u, running)

    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return self._total(x, u) / np.where(x["full"], self.samples, x["row"] + 1)

    def update(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return {
            "total": self._total(x, u),
            "lap": np.where(_ends_lap(x), 0.0, x["lap"] + u),
            "full": np.where(_ends_lap(x), 1.0, x["full"]),
            **_pushed(x, u),
        }


class TransportDelay(Elementwise):
    """y(t) = u(t − delay), and `initial` until then, with `delay` in s.

    Under `auto` it keeps a piece of its input for each of the solver's steps, to the tolerance.
    `pieces` is the most that it can keep: by default 2,000, and 4 for each tick of the delay.
    Under a fixed solver the delay is at least one step, and a continuous input is interpolated
    between ticks.
    """

    delay: Duration
    initial: Array = 0.0
    pieces: Annotated[int, Field(ge=16, le=MAX_PIECES)] | None = None

    traits = Trait.STRICT_SHAPES | Trait.FLOWS | Trait.HISTORY

    def adaptive_type(self) -> type[Block]:
        return _RecordingDelay

    def state_with_output(self, x: Signal, y: Signal) -> Signal:
        return x | {"ring": np.broadcast_to(y, x["ring"].shape), "full": np.ones(())}

    def check_timing(self, step: float, stop: float) -> None:
        fitting = format_time(self.delay)
        too_short = f"it is below one step. Use a step of {fitting} or less, or the solver auto"
        is_long = self.delay >= step * (1 - TOLERANCE)
        require(is_long or self.context.is_adaptive, self, "delay", too_short)
        too_long = f"it is over {MAX_SAMPLES:,} steps. Use a Delay at a slower sample time"
        require(self.delay <= step * MAX_SAMPLES, self, "delay", too_long)

    def _steps(self) -> float:
        steps = float(self.delay) / self.context.step
        return round(steps) if math.isclose(steps, round(steps), rel_tol=2 * TOLERANCE) else steps

    def linear_delay(self) -> Signal:
        return self.delay

    def initial_state(self, u: Signal) -> Signal:
        ring = _ring(math.floor(self._steps()) + 2, shaped_like(u))
        return {"ring": ring, "row": 0.0, "full": 0.0, "updated": -1.0}

    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        whole, part = divmod(self._steps(), 1)
        # The solver's stages come after this tick's update.
        now = x["row"] - (x["updated"] == self.context.tick)
        ring, ahead = x["ring"], self.context.stage - part

        def sample(row: Signal) -> Signal:
            return _read(ring, row + len(ring) * (row < 0))

        def or_initial(row: Signal, value: Signal) -> Signal:
            return np.where((row < 0) & (x["full"] == 0), self.initial, value)

        earlier, weight = now - whole - (ahead < 0), ahead + (ahead < 0)
        between = (1 - weight) * sample(earlier) + weight * sample(earlier + 1)
        if not self.context.is_adaptive:
            return or_initial(earlier, np.where(self.context.moving("u"), between, sample(earlier)))
        old, held = (or_initial(row, sample(row)) for row in (now - whole - 1, now - whole))
        if part:
            # A tick has a switch only if it brings a new value.
            held = np.where(np.where(np.any(old != held), ahead, -1.0) < 0, old, held)
        # Only a subclass with no twin can have an input that moves.
        return np.where(self.context.moving("u"), or_initial(earlier, between), held)

    def update(self, t: Signal, x: Signal, u: Signal) -> Signal:
        full = np.where(_ends_lap(x), 1.0, x["full"])
        return _pushed(x, u) | {"full": full, "updated": self.context.tick}


class _RecordingDelay(TransportDelay):
    def check_timing(self, step: float, stop: float) -> None:
        too_long = f"it is over {MAX_PIECES // 2:,} steps. Use a Delay at a slower sample time"
        require(self.delay <= step * MAX_PIECES / 2, self, "delay", too_long)

    def initial_state(self, u: Signal) -> Signal:
        shape, steps = np.shape(shaped_like(u, self.initial)), self._steps()
        usual = min(2000 + 4 * math.ceil(steps), MAX_PIECES // math.prod(shape))
        pieces = self.pieces or max(usual, math.ceil(1.2 * steps) + 100)
        if pieces * math.prod(shape) > 2 * MAX_PIECES:
            raise ValueError(
                f"it would remember over {2 * MAX_PIECES:,} pieces of signals. Use a Delay at a "
                "slower sample time"
            )
        return history.start(shape, steps, pieces)

    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        context = self.context
        past = history.Reader(x, context.tick, context.stage, self._steps(), context.scan)
        if past.is_overrun():
            raise ValueError(
                f"the solver took more steps within one delay than the {len(x[history.RING]):,} "
                "that it can keep. Raise its `pieces`, or the diagram's `tolerance`"
            )
        return past.value(self.initial)

    def derivative(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return {history.SIGNAL: u}

    def update(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return history.count_tick(x, self.context.tick)
