"""Electric drives: modulation, the frames of three-phase signals, and a motor."""

from __future__ import annotations

from typing import Literal

import numpy as np

from ..engine import (
    TOLERANCE,
    Array,
    Block,
    Delay,
    Duration,
    Positive,
    Signal,
    Trait,
    keep_nan,
)
from .common import Elementwise, NonNegative, require, shaped_like, vector
from .edges import edge_time

_HALF_ROOT_3 = 3**0.5 / 2
_PHASES = ("a", "b", "c")


class PWM(Elementwise):
    """y = `amplitude` for the share u of each `period` (s), and else 0.

    It reads u, from 0 to 1, at the start of each period. The pulse begins there, or with `align:
    center` lies in the middle. With `complement` it is on between the pulses, for the lower switch
    of a bridge. It turns on `dead_time` (s) late. The solver `auto` locates each edge; a fixed one
    rounds it to a tick. `linearize` takes its mean.
    """

    period: Duration
    amplitude: Array = 1.0
    align: Literal["edge", "center"] = "edge"
    dead_time: Delay = 0.0
    complement: bool = False

    traits = Trait.STRICT_SHAPES | Trait.FLOWS

    def check_parameters(self) -> None:
        require(self.dead_time < self.period / 2, self, "dead_time", "keep it below period / 2")
        if self.sample_time is not None:
            raise ValueError("a PWM takes no sample_time. It reads its input once in each period")

    def check_timing(self, step: float, stop: float) -> None:
        is_resolved = self.context.is_adaptive or self.period >= 2 * step * (1 - TOLERANCE)
        remedy = "a fixed solver switches only on ticks. Use a far shorter step, or the solver auto"
        require(is_resolved, self, "period", remedy)

    def linear_gain(self) -> Signal:
        return -self.amplitude if self.complement else self.amplitude

    def initial_state(self, u: Signal) -> Signal:
        zeros = shaped_like(u)
        return {"duty": zeros, "previous": zeros, "cycle": -1.0, "updated": -1.0}

    def _cycles(self, t: Signal) -> Signal:
        # The duty is a signal, so an edge may lie anywhere.
        now = edge_time(self.context, t, self.context.step / 2)
        return now * (1 + TOLERANCE) / self.period

    def _latched(self, x: Signal, cycle: Signal, u: Signal) -> Signal:
        is_new = cycle != x["cycle"]
        return {
            "duty": np.where(is_new, np.clip(np.where(is_new, u, 0.5), 0, 1), x["duty"]),
            "previous": np.where(is_new, x["duty"], x["previous"]),
            "cycle": cycle,
        }

    def _pulse(self, duty: Signal) -> tuple[Signal, Signal]:
        """Its start and its end, in periods."""
        return (0 * duty, duty) if self.align == "edge" else ((1 - duty) / 2, (1 + duty) / 2)

    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        cycles = self._cycles(t)
        now, phase = self._latched(x, np.floor(cycles), u), cycles - np.floor(cycles)
        (start, end), (last_start, last_end) = map(self._pulse, (now["duty"], now["previous"]))
        dead = self.dead_time / self.period
        if self.complement:
            has_waited = (now["previous"] == 0) | (phase >= last_end - 1 + dead)
            is_outside = (now["duty"] == 0) | (phase < start) | (phase >= end + dead)
            is_on = has_waited & is_outside
        else:
            goes_on = (start == 0) & (last_end == 1)
            is_on = (phase >= np.where(goes_on, last_start - 1, start) + dead) & (phase < end)
        return keep_nan(now["duty"], np.where(is_on, self.amplitude, 0.0))

    def update(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return self._latched(x, np.floor(self._cycles(t)), u) | {"updated": self.context.tick}

    def jump(self, t: Signal, x: Signal, u: Signal) -> Signal:
        """A period that starts on a tick waits for `update`, to get that tick's new duty."""
        is_between = x["updated"] == self.context.tick
        return self._latched(x, np.where(is_between, np.floor(self._cycles(t)), x["cycle"]), u)


def clarke(abc: Signal) -> Signal:
    a, b, c = abc
    return np.array([(2 * a - b - c) / 3, (b - c) / (2 * _HALF_ROOT_3)])


def inverse_clarke(alpha_beta: Signal) -> Signal:
    alpha, beta = alpha_beta
    return np.array([alpha, _HALF_ROOT_3 * beta - alpha / 2, -_HALF_ROOT_3 * beta - alpha / 2])


def turned(pair: Signal, angle: Signal) -> Signal:
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([cos * pair[0] - sin * pair[1], sin * pair[0] + cos * pair[1]])


def _number(signal: Signal, port: str) -> Signal:
    if np.size(signal) != 1:
        raise ValueError(f"input '{port}' should be one number, not {np.shape(signal)}")
    return np.ravel(signal)[0]


class Clarke(Block):
    """y = (α, β) of the phases u = (a, b, c), in the unit of u, and with the same amplitude.

    α lies along a, and what the three have in common is left out. `inverse` goes the other way.
    """

    inverse: bool = False

    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return inverse_clarke(vector(u, 2, "u")) if self.inverse else clarke(vector(u, 3, "u"))


class Park(Block):
    """y = (d, q) of u = (α, β), in the unit of u. The d axis is at the electrical `angle` (rad).

    `inverse` goes the other way.
    """

    inverse: bool = False

    inputs = ("u", "angle")

    def output(self, t: Signal, x: Signal, u: Signal, angle: Signal) -> Signal:
        angle = _number(angle, "angle")
        return turned(vector(u, 2, "u"), angle if self.inverse else -angle)


class SpaceVectorModulation(Block):
    """y = the duties of three legs, with which a bridge on `supply` gives `voltage` = (α, β).

    Both are in one unit. It reaches supply / √3 in every direction. A vector past the bridge's
    hexagon is shortened, and keeps its direction.
    """

    inputs = ("voltage", "supply")
    output_elements = {"y": _PHASES}

    def output(self, t: Signal, x: Signal, voltage: Signal, supply: Signal) -> Signal:
        phases = inverse_clarke(vector(voltage, 2, "voltage"))
        high, low = np.max(phases), np.min(phases)
        span = np.maximum(np.maximum(_number(supply, "supply"), high - low), 1e-30)
        return 0.5 + (phases - (high + low) / 2) / span


class PMSM(Block):
    """A synchronous motor with magnets: torque = 1.5 · pole_pairs · (flux + (Ld − Lq) · id) · iq.

    `voltage` (V) has the three terminals of a star, against any common point. `resistance` (Ω) is
    that of a phase, and `inductance` (H) is one value, or [Ld, Lq]. `flux` (Wb) is the magnets'
    peak linkage. The shaft has `inertia` (kg·m²) and `damping` (N·m·s), and `load` (N·m) brakes it.
    `speed` and `angle` are the shaft's, and the parameters of those names start them.
    """

    resistance: NonNegative = 0.5
    inductance: Array = 1e-3
    flux: NonNegative = 0.02
    pole_pairs: Positive = 4.0
    inertia: Positive = 1e-4
    damping: NonNegative = 0.0
    speed: float = 0.0
    angle: float = 0.0

    inputs = ("voltage",)
    optional_inputs = ("load",)
    outputs = ("current", "speed", "angle", "electrical_angle", "dq", "torque")
    output_units = dict(zip(outputs, ("A", "rad/s", "rad", "rad", "A", "N·m"), strict=True))
    output_elements = {"current": _PHASES, "dq": ("d", "q")}

    def check_parameters(self) -> None:
        fits = np.shape(self.inductance) in ((), (2,)) and np.all(self.inductance > 0)
        require(fits, self, "inductance", "it should be one or two numbers above 0")
        require(self.pole_pairs % 1 == 0, self, "pole_pairs", "it should be a whole number")

    def own_poles(self) -> Signal:
        return -self.resistance / np.atleast_1d(self.inductance)

    def initial_state(self) -> Signal:
        return {"dq": np.zeros(2), "speed": self.speed, "angle": self.angle}

    def _linkage(self, dq: Signal) -> Signal:
        return self.inductance * dq + np.array([self.flux, 0.0])

    def _torque(self, dq: Signal) -> Signal:
        linkage = self._linkage(dq)
        return 1.5 * self.pole_pairs * (linkage[0] * dq[1] - linkage[1] * dq[0])

    def output(self, t: Signal, x: Signal, voltage: Signal, load: Signal) -> Signal:
        electrical = self.pole_pairs * x["angle"]
        current = inverse_clarke(turned(x["dq"], electrical))
        return current, x["speed"], x["angle"], electrical, x["dq"], self._torque(x["dq"])

    def derivative(self, t: Signal, x: Signal, voltage: Signal, load: Signal) -> Signal:
        dq, speed, linkage = x["dq"], x["speed"], self._linkage(x["dq"])
        applied = turned(clarke(vector(voltage, 3, "voltage")), -self.pole_pairs * x["angle"])
        induced = self.pole_pairs * speed * np.array([-linkage[1], linkage[0]])
        braking = self.damping * speed + (0.0 if load is None else _number(load, "load"))
        return {
            "dq": (applied - self.resistance * dq - induced) / self.inductance,
            "speed": (self._torque(dq) - braking) / self.inertia,
            "angle": speed,
        }
