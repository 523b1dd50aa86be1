"""Limits, dead bands, switches and their like."""

from __future__ import annotations

import numpy as np

from ..engine import Array, Block, Limit, NonNegativeArray, PositiveArray, Signal, keep_nan
from .common import Elementwise, Extensible, may_be_infinite, require, require_ordered


class Saturation(Extensible):
    """y = min(max(u, lower), upper), in the unit of u. Those inputs replace the parameters."""

    lower: Limit = -np.inf
    upper: Limit = np.inf

    optional_inputs = ("lower", "upper")

    def check_parameters(self) -> None:
        require_ordered(self)

    def output(
        self, t: Signal, x: Signal, u: Signal, lower: Signal = None, upper: Signal = None
    ) -> Signal:
        return np.clip(
            u, self.lower if lower is None else lower, self.upper if upper is None else upper
        )


class DeadZone(Elementwise):
    """y = u − min(max(u, lower), upper): 0 between the two, in the unit of u."""

    lower: Limit
    upper: Limit

    def check_parameters(self) -> None:
        require_ordered(self)

    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return u - np.clip(u, self.lower, self.upper)


class Relay(Elementwise):
    """y = `on` from when u ≥ `upper`, and `off` from when u ≤ `lower`. Any units.

    Under the solver `auto` it switches between ticks, unless it has or inherits a sample time.
    """

    lower: Array = 0.0
    upper: Array = 0.0
    on: Array = 1.0
    off: Array = 0.0
    starts_on: bool = False

    def check_parameters(self) -> None:
        require_ordered(self)

    def initial_state(self) -> Signal:
        return float(self.starts_on)

    def adaptive_type(self) -> type[Block]:
        return _FlowingRelay

    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return keep_nan(u, np.where(self.update(t, x, u), self.on, self.off))

    def update(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return keep_nan(u, (u >= self.upper) | ((x != 0) & (u > self.lower)))


class _FlowingRelay(Relay):
    def update(self, t: Signal, x: Signal, u: Signal) -> Signal:
        # With one threshold, a relay that has no hysteresis has one surface to slide on.
        threshold = np.where(x, self.lower, self.upper)
        waits_for_upper = (x == 0) | (self.lower == self.upper)
        return keep_nan(u, np.where(waits_for_upper, u >= threshold, u > threshold))

    def jump(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return self.update(t, x, u)


class RateLimiter(Extensible):
    """y = u, but it rises at most `rising` and falls at most `falling` per second.

    Both are positive, and `falling` defaults to `rising`. The inputs of those names replace them.
    It starts at `initial`, by default the input. Under the solver `auto` it moves between ticks,
    unless it has or inherits a sample time.
    """

    rising: Limit = np.inf
    falling: Limit | None = None
    initial: Array | None = None

    optional_inputs = ("rising", "falling")

    def check_parameters(self) -> None:
        require(self.rising >= 0, self, "rising", "it should not be negative")
        require(
            self.falling is None or self.falling >= 0, self, "falling", "give it as a positive rate"
        )

    def initial_state(self) -> Signal:
        return {"last": 0.0, "started": 0.0}

    def adaptive_type(self) -> type[Block]:
        return _FlowingRateLimiter

    def rates(self, rising: Signal = None, falling: Signal = None) -> tuple[Signal, Signal]:
        up = self.rising if rising is None else rising
        down = self.falling if falling is None else falling
        return up, up if down is None else down

    def output(self, t: Signal, x: Signal, u: Signal, *wired: Signal) -> Signal:
        up, down = (rate * self.sample_time for rate in self.rates(*wired))
        limited = np.clip(u, x["last"] - down, x["last"] + up)
        return np.where(x["started"], limited, u if self.initial is None else self.initial)

    def update(self, t: Signal, x: Signal, u: Signal, *wired: Signal) -> Signal:
        if any(rate is not None and not np.all(rate >= 0) for rate in wired):
            raise ValueError("the inputs 'rising' and 'falling' should be positive rates, or 0")
        return {"last": self.output(t, x, u, *wired), "started": 1.0}


class _FlowingRateLimiter(RateLimiter):
    """It chases u at full rate. Once it has caught up, the solver slides along with u.

    If one rate is infinite it always moves at the other, and jumps keep it from passing u. Any of
    these cases hides u from the comparisons of the others, which the solver would follow too.
    """

    def _caught_up(self, last: Signal, u: Signal, rise: Signal, fall: Signal) -> Signal:
        if not may_be_infinite(rise) and not may_be_infinite(fall):
            return last
        rises_at_once, falls_at_once = np.isinf(rise), np.isinf(fall)
        target = np.where(rises_at_once != falls_at_once, u, last)
        return np.where(np.where(rises_at_once, target > last, target < last), target, last)

    def output(self, t: Signal, x: Signal, u: Signal, *wired: Signal) -> Signal:
        first, (rise, fall) = u if self.initial is None else self.initial, self.rates(*wired)
        is_unlimited = np.isinf(rise) & np.isinf(fall)
        value = np.where(is_unlimited, u, self._caught_up(x["last"], u, rise, fall))
        return np.where(x["started"], keep_nan(u, value), first)

    def derivative(self, t: Signal, x: Signal, u: Signal, *wired: Signal) -> Signal:
        rise, fall = self.rates(*wired)
        up, down = (np.where(np.isinf(rate), 0.0, rate) for rate in (rise, fall))
        jumps = np.isinf(rise) | np.isinf(fall)
        target = np.where(jumps, x["last"], u)
        chasing = np.where(target > x["last"], up, np.where(target < x["last"], -down, 0.0))
        return {"last": np.where(jumps, up - down, chasing)}

    def jump(self, t: Signal, x: Signal, u: Signal, *wired: Signal) -> Signal:
        return {"last": self._caught_up(x["last"], u, *self.rates(*wired))}


class Quantizer(Elementwise):
    """y = interval · round(u / interval), with halves rounded away from 0, in the unit of u."""

    interval: PositiveArray

    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return self.interval * np.copysign(np.floor(abs(u / self.interval) + 0.5), u)

    def linear_gain(self) -> Signal:
        return 1.0


class Backlash(Elementwise):
    """y = the last y, moved just enough to stay within `width` / 2 of u, in the unit of u.

    Under the solver `auto` it moves between ticks, unless it has or inherits a sample time.
    """

    width: NonNegativeArray
    initial: Array = 0.0

    def initial_state(self) -> Signal:
        return self.initial

    def adaptive_type(self) -> type[Block]:
        return _FlowingBacklash

    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return np.clip(x, u - self.width / 2, u + self.width / 2)

    def update(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return self.output(t, x, u)


class _FlowingBacklash(Backlash):
    def derivative(self, t: Signal, x: Signal, u: Signal) -> Signal:
        """The solver lets jumps push a state along only if that flows."""
        return 0.0

    def jump(self, t: Signal, x: Signal, u: Signal) -> Signal:
        # With no play, both of its flanks would touch all the time.
        return super().output(t, x, np.where(self.width > 0, u, x))

    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return np.where(self.width > 0, self.jump(t, x, u), u)


class Friction(Elementwise):
    """y = coulomb · sign(u) + viscous · u: the force (N) against a speed u (m/s), or a torque.

    Under the solver `auto`, a body that has stopped sticks, and y is the force that holds it. It
    breaks away when that exceeds `static`, by default `coulomb`. A fixed solver lets it creep.
    """

    coulomb: NonNegativeArray = 0.0
    viscous: NonNegativeArray = 0.0
    static: NonNegativeArray | None = None

    def check_parameters(self) -> None:
        if self.static is not None:
            require_ordered(self, "coulomb", "static")

    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        # While it sticks, u == 0 holds and the solver gives the sign any value from -1 to 1.
        level = self.coulomb if self.static is None else np.where(u == 0, self.static, self.coulomb)
        return level * np.sign(u) + self.viscous * u


class Switch(Elementwise):
    """y = `above` where `condition` > threshold, else `below`. Any units."""

    threshold: Array = 0.0

    inputs = ("above", "condition", "below")

    def output(
        self, t: Signal, x: Signal, above: Signal, condition: Signal, below: Signal
    ) -> Signal:
        return keep_nan(condition, np.where(condition > self.threshold, above, below))


def wrapped(angle: Signal) -> Signal:
    return angle - 2 * np.pi * np.rint(angle * (1 / (2 * np.pi)))


class WrapAngle(Elementwise):
    """y = u plus the whole turns that bring it between −π and π rad."""

    output_units = {"y": "rad"}

    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return wrapped(u)
