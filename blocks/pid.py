"""The PID controller."""

from __future__ import annotations

from collections.abc import Collection
from typing import Literal, NamedTuple

import numpy as np

from ..engine import TOLERANCE, Array, Block, Limit, PositiveArray, Signal, is_zero, keep_nan
from . import resets
from .common import Extensible, pushes_past, require, require_ordered, scaled

_DEFAULT_RATE = 100.0
"""In 1/s: the default of `filter` and `tracking`."""


class _Wires(NamedTuple):
    u: Signal
    measurement: Signal = None
    feedforward: Signal = None
    track: Signal = None
    reset: Signal = None
    kp: Signal = None
    ki: Signal = None
    kd: Signal = None


class PID(Extensible):
    """y = (kp + ki/s + kd · filter · s / (s + filter)) · u + feedforward, from `lower` to `upper`.

    With `measurement`, u is the reference: the integral acts on u − measurement, kp on b · u −
    measurement, and kd on c · u − measurement. The integral starts from `initial`, in the unit of
    y. The inputs `kp`, `ki` and `kd` replace the parameters. The block is continuous, or uses
    forward Euler when it has a `sample_time`. `filter` (rad/s) defaults to 100, or to
    1 / sample_time if that is smaller. The manual's page on PID control has windup, `track` and
    `reset`.
    """

    kp: Array = 0.0
    ki: Array = 0.0
    kd: Array = 0.0
    filter: PositiveArray | None = None
    lower: Limit = -np.inf
    upper: Limit = np.inf
    initial: Array = 0.0
    b: Array = 1.0
    c: Array = 1.0
    anti_windup: Literal["clamp", "back_calculation", "none"] = "clamp"
    tracking: PositiveArray | None = None
    reset_on: resets.ResetOn = "rising"

    optional_inputs = _Wires._fields[1:]

    def check_parameters(self) -> None:
        require_ordered(self)
        for field in ("filter", "tracking"):
            if self.sample_time and getattr(self, field) is not None:
                stable = getattr(self, field) * self.sample_time < 2 * (1 - TOLERANCE)
                highest = 2 / self.sample_time
                remedy = f"it is unstable at this sample time. Keep it below {highest:g}"
                require(stable, self, field, remedy)

    def running_type(self, wired: Collection[str]) -> type[Block]:
        if self.sample_time is not None:
            return _SampledPID
        return _ResetPID if "reset" in wired else _ContinuousPID

    @property
    def bandwidth(self) -> Signal:
        return self.default_rate if self.filter is None else self.filter

    @property
    def default_rate(self) -> Signal:
        return _DEFAULT_RATE

    def wires(self, inputs: tuple[Signal, ...]) -> _Wires:
        """With the parameter for each gain that is not wired."""
        wires = _Wires(*inputs)
        unwired = (gain for gain in ("kp", "ki", "kd") if getattr(wires, gain) is None)
        return wires._replace(**{gain: getattr(self, gain) for gain in unwired})

    def initial_state(self, *inputs: Signal) -> Signal:
        has_filter = _Wires(*inputs).kd is not None or not is_zero(self.kd)
        return {"integral": self.initial} | ({"filtered": 0.0} if has_filter else {})

    def integral(self, x: Signal, wires: _Wires) -> Signal:
        return x["integral"]

    def _unlimited(self, x: Signal, wires: _Wires) -> Signal:
        change = _error(wires, self.c) - x.get("filtered", 0.0)
        damping = scaled(wires.kd * self.bandwidth, change)
        total = scaled(wires.kp, _error(wires, self.b)) + self.integral(x, wires) + damping
        return total if wires.feedforward is None else total + wires.feedforward

    def output(self, t: Signal, x: Signal, *inputs: Signal) -> Signal:
        return np.clip(self._unlimited(x, self.wires(inputs)), self.lower, self.upper)

    def winds_up(self, wanted: Signal, growth: Signal) -> Signal:
        return ((wanted > self.upper) & (growth > 0)) | ((wanted < self.lower) & (growth < 0))

    def _unwinding_rate(self, wires: _Wires) -> Signal:
        """By default 1 / the integral time, with which the integral settles at the limit."""
        if self.tracking is not None:
            return self.tracking
        rate = abs(wires.ki / np.where(wires.kp == 0, 1.0, wires.kp))
        return np.where(wires.kp == 0, self.default_rate, np.minimum(rate, self.highest_rate))

    @property
    def highest_rate(self) -> Signal:
        return np.inf

    def rates(self, x: Signal, wires: _Wires) -> Signal:
        wanted, growth = self._unlimited(x, wires), wires.ki * _error(wires, 1.0)
        limited = np.clip(wanted, self.lower, self.upper)
        if self.anti_windup == "clamp":
            growth = np.where(self.winds_up(wanted, growth), 0.0, growth)
        elif self.anti_windup == "back_calculation":
            growth = growth + self._unwinding_rate(wires) * (limited - wanted)
        if wires.track is not None:
            rate = self.default_rate if self.tracking is None else self.tracking
            growth = growth + rate * (wires.track - limited)
        if "filtered" not in x:
            return {"integral": growth}
        change = _error(wires, self.c) - x["filtered"]
        return {"integral": growth, "filtered": self.bandwidth * change}


def _error(wires: _Wires, weight: Signal) -> Signal:
    if wires.measurement is None:
        return wires.u
    return scaled(weight, wires.u) - wires.measurement


class _ContinuousPID(PID):
    def adaptive_type(self) -> type[Block]:
        return _LocatedPID

    def own_poles(self) -> Signal:
        return -np.atleast_1d(self.bandwidth) if np.any(self.kd) else ()

    def derivative(self, t: Signal, x: Signal, *inputs: Signal) -> Signal:
        wires = self.wires(inputs)
        rates = self.rates(x, wires)
        if "filtered" in rates and _Wires(*inputs).kd is None:
            # A filter that kd = 0 leaves unused must not blow up at a long step.
            is_idle = (self.bandwidth * self.context.step >= 2) & np.all(self.kd == 0)
            rates["filtered"] = np.where(is_idle, 0.0, rates["filtered"])
        return rates


class _LocatedPID(_ContinuousPID):
    def winds_up(self, wanted: Signal, growth: Signal) -> Signal:
        return pushes_past(wanted, growth, self.lower, self.upper)


class _ResetPID(_ContinuousPID):
    def adaptive_type(self) -> type[Block]:
        return _LocatedResetPID

    def initial_state(self, *inputs: Signal) -> Signal:
        return super().initial_state(*inputs) | resets.START

    def integral(self, x: Signal, wires: _Wires) -> Signal:
        restarts = resets.on_tick(self.context, self.reset_on, wires.reset, x)
        return keep_nan(wires.reset, np.where(restarts, self.initial, x["integral"]))

    def update(self, t: Signal, x: Signal, *inputs: Signal) -> Signal:
        wires = self.wires(inputs)
        return {"integral": self.integral(x, wires)} | resets.updated(self.context, wires.reset)


class _LocatedResetPID(_ResetPID, _LocatedPID):
    def jump(self, t: Signal, x: Signal, *inputs: Signal) -> Signal:
        reset = _Wires(*inputs).reset
        restarts, is_high = resets.between_ticks(self.context, self.reset_on, reset, x)
        return {"integral": np.where(restarts, self.initial, x["integral"]), "was_high": is_high}


class _SampledPID(PID):
    @property
    def default_rate(self) -> Signal:
        return min(_DEFAULT_RATE, self.highest_rate)

    @property
    def highest_rate(self) -> Signal:
        return 1 / self.sample_time

    def initial_state(self, *inputs: Signal) -> Signal:
        has_reset = _Wires(*inputs).reset is not None
        return super().initial_state(*inputs) | ({"was_high": 0.0} if has_reset else {})

    def integral(self, x: Signal, wires: _Wires) -> Signal:
        if wires.reset is None:
            return x["integral"]
        restarts = resets.at_hit(self.reset_on, wires.reset, x["was_high"])
        return keep_nan(wires.reset, np.where(restarts, self.initial, x["integral"]))

    def update(self, t: Signal, x: Signal, *inputs: Signal) -> Signal:
        wires = self.wires(inputs)
        now = x | {"integral": self.integral(x, wires)}
        state = {k: now[k] + self.sample_time * rate for k, rate in self.rates(x, wires).items()}
        if self.anti_windup == "clamp" and wires.feedforward is None:
            # One sample's growth must not carry the integral alone past a limit.
            low = np.minimum(self.lower, now["integral"])
            kept = np.clip(state["integral"], low, np.maximum(self.upper, now["integral"]))
            is_alone = (wires.kp == 0) & (wires.kd == 0)
            state["integral"] = np.where(is_alone, kept, state["integral"])
        return state | ({} if wires.reset is None else {"was_high": wires.reset > 0})
