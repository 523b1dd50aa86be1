"""Signals that are functions of time."""

from __future__ import annotations

import functools
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from ..engine import (
    TOLERANCE,
    Array,
    Block,
    Delay,
    Duration,
    LiteralValue,
    NonNegativeArray,
    Positive,
    Signal,
    Time,
    Trait,
)
from .common import Elementwise, require, require_ordered, shaped_like
from .edges import edge_time, has_reached


class _Source(Elementwise):
    inputs = ()

    def has_passed(self, t: Signal, moment: Signal) -> Signal:
        return has_reached(edge_time(self.context, t, moment), moment)


class Constant(LiteralValue):
    """y = value, in any unit."""


class Clock(_Source):
    """y = t, in seconds."""

    output_units = {"y": "s"}

    def output(self, t: Signal, x: Signal) -> Signal:
        return t


class Step(_Source):
    """y = `before`, then `after` from `time` (s) on."""

    time: Time = 0.0
    before: Array = 0.0
    after: Array = 1.0

    def output(self, t: Signal, x: Signal) -> Signal:
        return np.where(self.has_passed(t, self.time), self.after, self.before)


class Ramp(_Source):
    """y = slope · max(t − start, 0), with `start` in s and `slope` per second."""

    slope: Array = 1.0
    start: Time = 0.0

    def output(self, t: Signal, x: Signal) -> Signal:
        if self.context.is_adaptive:
            return self.slope * np.where(self.has_passed(t, self.start), t - self.start, 0.0)
        return self.slope * np.maximum(t - self.start, 0)


class Sine(_Source):
    """y = bias + amplitude · sin(2π · frequency · t + phase), in Hz and rad."""

    amplitude: Array = 1.0
    frequency: Array = 1.0
    phase: Array = 0.0
    bias: Array = 0.0

    def output(self, t: Signal, x: Signal) -> Signal:
        return self.bias + self.amplitude * np.sin(2 * np.pi * self.frequency * t + self.phase)


class Pulse(_Source):
    """y = `amplitude` for the first `duty` of each `period` (s) after `delay` (s), else 0."""

    period: Duration
    duty: Annotated[float, Field(ge=0, le=1)] = 0.5
    amplitude: Array = 1.0
    delay: Delay = 0.0

    def output(self, t: Signal, x: Signal) -> Signal:
        now = edge_time(self.context, t, self.delay, self.period, self.duty * self.period)
        cycles = (now * (1 + TOLERANCE) - self.delay) / self.period
        has_begun = cycles >= 0
        # Before that there are no edges to locate.
        cycles = np.where(has_begun, cycles, 0.0)
        return np.where(has_begun & (cycles - np.floor(cycles) < self.duty), self.amplitude, 0.0)


class Noise(_Source):
    """y = mean + std · n, with a standard normal draw n at each hit. Any unit."""

    std: NonNegativeArray = 1.0
    mean: Array = 0.0

    traits = Trait.STRICT_SHAPES | Trait.NEEDS_RATE

    def output(self, t: Signal, x: Signal) -> Signal:
        return self.mean + self.std * self.context.normal(
            np.shape(shaped_like(self.std, self.mean))
        )


class UniformNoise(_Source):
    """y = a draw at each hit, with each value from `lower` to `upper` as likely. Any unit."""

    lower: Array = -1.0
    upper: Array = 1.0

    traits = Trait.STRICT_SHAPES | Trait.NEEDS_RATE

    def check_parameters(self) -> None:
        require_ordered(self)

    def output(self, t: Signal, x: Signal) -> Signal:
        width = self.upper - self.lower
        return self.lower + width * self.context.uniform(np.shape(width))


class BandLimitedNoise(_Source):
    """y = √(power / sample_time) · n: white noise of spectral density `power` (unit² · s).

    Its effect on a slow system does not depend on the sample time.
    """

    power: NonNegativeArray = 0.1

    traits = Trait.STRICT_SHAPES | Trait.NEEDS_RATE

    def output(self, t: Signal, x: Signal) -> Signal:
        return np.sqrt(self.power / self.sample_time) * self.context.normal(np.shape(self.power))


class Chirp(_Source):
    """y = amplitude · sin(2π ∫f dt), where f goes from `start` to `end` (Hz) in `duration` (s).

    After that the frequency stays at `end`.
    """

    start: Positive = 0.1
    end: Positive = 1.0
    duration: Duration = 10.0
    amplitude: Array = 1.0
    sweep: Literal["linear", "logarithmic"] = "linear"

    def output(self, t: Signal, x: Signal) -> Signal:
        if self.context.is_adaptive:
            sweeping = np.where(self.has_passed(t, self.duration), self.duration, t)
        else:
            sweeping = np.minimum(t, self.duration)
        if self.sweep == "linear":
            cycles = sweeping * (
                self.start + (self.end - self.start) / (2 * self.duration) * sweeping
            )
        else:
            rate = np.log(self.end / self.start) / self.duration
            cycles = self.start * np.where(rate == 0, sweeping, np.expm1(rate * sweeping) / rate)
        return self.amplitude * np.sin(2 * np.pi * (cycles + self.end * (t - sweeping)))


class Multisine(Block):
    """y = Σ amplitudes[k] · sin(2π · frequencies[k] · t + phases[k]), in Hz and rad.

    The default phases are Schroeder's, which keep the peak low.
    """

    frequencies: Array
    amplitudes: Array = 1.0
    phases: Array | None = None

    inputs = ()
    traits = Trait.STRICT_SHAPES

    def check_parameters(self) -> None:
        require(np.ndim(self.frequencies) == 1, self, "frequencies", "it should be a list")

    def output(self, t: Signal, x: Signal) -> Signal:
        k = np.arange(len(self.frequencies))
        phases = -np.pi * k * (k + 1) / len(k) if self.phases is None else self.phases
        return np.sum(self.amplitudes * np.sin(2 * np.pi * self.frequencies * t + phases))


# For each length of shift register, the other bits that feed back to give the longest sequence.
_TAPS = {
    **dict.fromkeys((2, 3, 4, 6, 7, 15), (1,)),
    **dict.fromkeys((5, 11), (2,)),
    **dict.fromkeys((10, 17, 20), (3,)),
    8: (2, 3, 4),
    9: (4,),
    12: (1, 4, 6),
    13: (1, 3, 4),
    14: (1, 3, 5),
    16: (2, 3, 5),
    18: (7,),
    19: (1, 2, 5),
}


class PRBS(_Source):
    """y = ±amplitude: a binary sequence that repeats after 2^order − 1 hits. Any unit."""

    order: Annotated[int, Field(ge=2, le=20)] = 10
    amplitude: Array = 1.0

    traits = Trait.STRICT_SHAPES | Trait.NEEDS_RATE

    def initial_state(self) -> Signal:
        return np.ones(self.order)

    def output(self, t: Signal, x: Signal) -> Signal:
        return self.amplitude * (2 * x[0] - 1)

    def update(self, t: Signal, x: Signal) -> Signal:
        feedback = functools.reduce(np.not_equal, (x[tap] for tap in _TAPS[self.order]), x[0])
        return np.append(x[1:], feedback)
