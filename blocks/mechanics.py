"""Bodies that hit stops, or lock together."""

from __future__ import annotations

from typing import Annotated

import numpy as np
from pydantic import Field

from ..engine import Array, Block, Limit, NonNegativeArray, PositiveArray, Signal
from .common import (
    Elementwise,
    pushes_past,
    require,
    require_length,
    require_ordered,
    shaped_like,
    within,
)


class SecondOrderIntegrator(Elementwise):
    """position″ = u, from `initial` and `initial_speed`, with time in s.

    The position has hard stops at `lower` and `upper`. At one, the speed turns round and keeps the
    share `restitution`, and the body rests there until u pulls it away. The speed stays from
    `min_speed` to `max_speed`.
    """

    initial: Array = 0.0
    initial_speed: Array = 0.0
    lower: Limit = -np.inf
    upper: Limit = np.inf
    restitution: Annotated[float, Field(ge=0, le=1)] = 0.0
    min_speed: Limit = -np.inf
    max_speed: Limit = np.inf

    outputs = ("position", "speed")
    default_output = "position"

    def check_parameters(self) -> None:
        require_ordered(self)
        require_ordered(self, "min_speed", "max_speed")
        can_rest = (self.min_speed <= 0) & (self.max_speed >= 0)
        has_stops = np.isfinite(self.lower) | np.isfinite(self.upper)
        require(can_rest | ~has_stops, self, "min_speed", "with a stop, the speed must reach 0")

    def initial_state(self, u: Signal) -> Signal:
        limits = self.lower, self.upper, self.min_speed, self.max_speed
        zeros = shaped_like(u, self.initial, self.initial_speed, *limits)
        return {"position": self.initial + zeros, "speed": self.initial_speed + zeros}

    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return (
            within(x["position"], self.lower, self.upper),
            within(x["speed"], self.min_speed, self.max_speed),
        )

    def derivative(self, t: Signal, x: Signal, u: Signal) -> Signal:
        push = np.where(x["speed"] == 0, u, 0.0)
        rests = pushes_past(x["position"], push, self.lower, self.upper)
        is_held = rests | pushes_past(x["speed"], u, self.min_speed, self.max_speed)
        return {"position": self.output(t, x, u)[1], "speed": np.where(is_held, 0.0, u)}

    def jump(self, t: Signal, x: Signal, u: Signal) -> Signal:
        position, speed = self.output(t, x, u)
        hits = pushes_past(x["position"], speed, self.lower, self.upper)
        return {"position": position, "speed": np.where(hits, -self.restitution * speed, speed)}


class Clutch(Block):
    """Two shafts and the dry clutch between them: inertia · speed′ = torque − damping · speed.

    `drive` (N·m) turns the first shaft, and `load` brakes the second. While they slip, the clutch
    passes the torque `capacity`. When their speeds meet it locks, until that takes over
    `static_ratio` times as much. `inertia` (kg·m²), `damping` (N·m·s) and the first `speed` (rad/s)
    have a value for each shaft. It locks under a fixed solver too, on the next tick.
    """

    inertia: PositiveArray = 1.0
    damping: NonNegativeArray = 0.0
    speed: Array = 0.0
    static_ratio: Annotated[float, Field(ge=1)] = 1.0

    inputs = ("drive", "capacity")
    optional_inputs = ("load",)
    outputs = ("speed", "locked", "torque")
    default_output = "speed"
    output_units = {"speed": "rad/s", "torque": "N·m"}
    output_elements = {"speed": ("driving", "driven")}

    def check_parameters(self) -> None:
        require_length(self, 2, "inertia", "damping", "speed", or_scalar=True)

    def initial_state(self, *inputs: Signal) -> Signal:
        if any(np.ndim(each) for each in inputs):
            raise ValueError("each of its inputs should be one number")
        speed = self.speed + np.zeros(2)
        return {"speed": speed, "direction": np.sign(speed[0] - speed[1])}

    @property
    def _share(self) -> Signal:
        """That of the second shaft in the inertia."""
        inertia = self.inertia + np.zeros(2)
        return inertia[1] / (inertia[0] + inertia[1])

    def _outer(self, speed: Signal, drive: Signal, load: Signal) -> Signal:
        """The torque on each shaft, without the clutch's."""
        return np.array([drive, 0.0 if load is None else -load]) - self.damping * speed

    def _holding(self, outer: Signal) -> Signal:
        """The torque that keeps the shafts together."""
        return self._share * outer[0] - (1 - self._share) * outer[1]

    def output(self, t: Signal, x: Signal, drive: Signal, capacity: Signal, load: Signal) -> Signal:
        is_locked = x["direction"] == 0
        holding = self._holding(self._outer(x["speed"], drive, load))
        torque = np.where(is_locked, holding, x["direction"] * np.maximum(capacity, 0))
        return x["speed"], is_locked, torque

    def derivative(
        self, t: Signal, x: Signal, drive: Signal, capacity: Signal, load: Signal
    ) -> Signal:
        _, is_locked, torque = self.output(t, x, drive, capacity, load)
        apart = (self._outer(x["speed"], drive, load) + np.array([-torque, torque])) / self.inertia
        # One value for both, so that rounding cannot part them.
        return {"speed": np.where(is_locked, apart[0], apart)}

    def jump(self, t: Signal, x: Signal, drive: Signal, capacity: Signal, load: Signal) -> Signal:
        (first, second), direction = x["speed"], x["direction"]
        have_met = (direction == 0) | (direction * (first - second) < 0)
        common = first + self._share * (second - first)
        holding = np.where(have_met, self._holding(self._outer(common, drive, load)), 0.0)
        most = self.static_ratio * np.maximum(capacity, 0)
        breaks = 1.0 * (holding > most) - 1.0 * (holding < -most)
        return {
            "speed": np.where(have_met, common, x["speed"]),
            "direction": np.where(have_met, breaks, direction),
        }
