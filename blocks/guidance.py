"""Where a vehicle should go, and the thrust and attitude that take it there."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from pydantic import Field

from ..engine import Array, Block, Duration, Positive, Signal, Trait
from .common import GRAVITY, XYZ, require, require_length, require_rising, vector
from .edges import edge_time, has_reached
from .nonlinear import wrapped
from .quadrotor import ANGLES


class _Path(Block):
    if TYPE_CHECKING:
        # Each path declares these itself, so that they come last among its parameters.
        preview: int
        preview_step: float

    inputs = ()
    output_units = {"position": "m", "velocity": "m/s", "acceleration": "m/s²", "yaw": "rad"}
    output_elements = dict.fromkeys(("position", "velocity", "acceleration"), XYZ)

    @property
    def outputs(self) -> tuple[str, ...]:
        names = ("position", "velocity", "acceleration", "yaw")
        return (*names, "preview") if self.preview else names

    @property
    def edges(self) -> tuple[Signal, ...]:
        """The times of its jumps."""
        return ()

    def motion(self, t: Signal, now: Signal) -> Signal:
        """`now` decides on which side of a jump t is."""
        raise NotImplementedError

    def output(self, t: Signal, x: Signal) -> Signal:
        now, count, step = self.context.on_ticks(t), self.preview, self.preview_step
        ahead = (self.motion(t + k * step, now + k * step) for k in range(1, count + 1))
        rows = [
            np.hstack([position, velocity, 0, 0, yaw, 0, 0, 0])
            for position, velocity, _, yaw in ahead
        ]
        present = self.motion(t, edge_time(self.context, t, *self.edges))
        return (*present, *([np.stack(rows)] if rows else []))


Steps = Annotated[int, Field(ge=0, le=1000)]


class Trajectory(_Path):
    """position = center + a `shape` of `size` (m) and `period` (s), at a fixed `yaw` (rad).

    The circle is size · (cos ωt, sin ωt, 0) and the eight size · (sin ωt, ½ sin 2ωt, 0), with
    ω = 2π / period. The step moves by `size` along x at t = period.

    With `preview`, the output `preview` has that many rows for an MPC, `preview_step` (s) apart.
    Each is a quadrotor's state that far ahead: position, velocity, 0, 0, yaw, and rates of 0.
    """

    shape: Literal["hover", "step", "circle", "figure8"] = "hover"
    size: Annotated[float, Field(allow_inf_nan=False)] = 1.0
    period: Duration = 10.0
    center: Array = (0.0, 0.0, 0.0)
    yaw: Annotated[float, Field(allow_inf_nan=False)] = 0.0
    preview: Steps = 0
    preview_step: Duration = 0.05

    def check_parameters(self) -> None:
        require_length(self, 3, "center")

    @property
    def edges(self) -> tuple[Signal, ...]:
        return (self.period,) if self.shape == "step" else ()

    def motion(self, t: Signal, now: Signal) -> Signal:
        rate = 2 * np.pi / self.period
        sin, cos = np.sin(rate * t), np.cos(rate * t)
        # Rows: the offset, and its first and second derivatives by ωt.
        motion = np.zeros((3, 3))
        if self.shape == "step":
            motion[0, 0] = has_reached(now, self.period)
        elif self.shape == "circle":
            motion[:, :2] = [[cos, sin], [-sin, cos], [-cos, -sin]]
        elif self.shape == "figure8":
            motion[:, :2] = [[sin, sin * cos], [cos, cos**2 - sin**2], [-sin, -4 * sin * cos]]
        offset, velocity, acceleration = (self.size * rate**n * motion[n] for n in range(3))
        return self.center + offset, velocity, acceleration, self.yaw


class Waypoints(_Path):
    """position = the path of least jerk through `points` (m), at rest at both ends.

    It passes them at `times` (s), or by default at a mean `speed` (m/s). `yaw` (rad) is one angle,
    or one for each point.
    """

    points: Array
    times: Array | None = None
    speed: Positive = 1.0
    yaw: Array = 0.0
    preview: Steps = 0
    preview_step: Duration = 0.05

    def check_parameters(self) -> None:
        is_path = np.ndim(self.points) == 2 and self.points.shape[1] == 3 and len(self.points) > 1
        require(is_path, self, "points", "it should be two or more points [x, y, z]")
        require_length(self, len(self.points), "yaw", or_scalar=True)
        if self.times is None:
            moves = np.diff(self.points, axis=0).any(axis=1)
            require(moves, self, "points", "a point is repeated. Give `times` to wait there")
        else:
            require_rising(self, "times")
            require_length(self, len(self.points), "times")

    def structural_fields(self) -> Collection[str]:
        return ("points", "times", "speed", "yaw")

    @functools.cached_property
    def _pieces(self) -> tuple[Signal, Signal]:
        """The times, and for each interval the coefficients of x, y, z and yaw, highest first."""
        import scipy.interpolate

        legs = np.linalg.norm(np.diff(self.points, axis=0), axis=1)
        times = np.cumsum([0, *legs]) / self.speed if self.times is None else self.times
        values = np.column_stack([self.points, np.unwrap(self.yaw + np.zeros(len(times)))])
        at_rest = [(1, [0.0] * 4), (2, [0.0] * 4)]
        spline = scipy.interpolate.make_interp_spline(times, values, 5, bc_type=(at_rest, at_rest))
        terms = [
            spline(times[:-1], n) / factorial for n, factorial in enumerate((1, 1, 2, 6, 24, 120))
        ]
        return times, np.stack(terms[::-1], axis=1)

    def motion(self, t: Signal, now: Signal) -> Signal:
        times, pieces = self._pieces
        inside = np.clip(t, times[0], times[-1])
        piece = np.minimum(np.searchsorted(times, inside, side="right") - 1, len(pieces) - 1)
        terms = np.take(pieces, piece * 24 + np.arange(24).reshape(6, 4), mode="clip")
        elapsed, motion = inside - np.take(times, piece, mode="clip"), []
        for degree in (5, 4, 3):
            motion.append(np.polyval(terms, elapsed))
            terms = terms[:-1] * np.arange(degree, 0, -1)[:, None]
        return motion[0][:3], motion[1][:3], motion[2][:3], motion[0][3]


class SmoothPreview(Block):
    """y = a path's `preview`, with each jump made up at `speed` (m/s) and `acceleration` (m/s²).

    A jump in yaw is made up at `yaw_rate` (rad/s), and a smooth path passes unchanged. It starts
    from the vehicle's `state`. Its sample time must be the time between the rows.
    """

    speed: Positive = 2.0
    acceleration: Positive = 3.0
    yaw_rate: Positive = 1.0

    inputs = ("preview", "state")
    traits = Trait.NEEDS_RATE

    def initial_state(self) -> Signal:
        return {"last": np.zeros(12), "last_wanted": np.zeros(3), "started": 0.0}

    def output(self, t: Signal, x: Signal, preview: Signal, state: Signal) -> Signal:
        if np.shape(preview)[1:] != (12,):
            raise ValueError("input 'preview' should be the output of that name of a path")

        def step(k: Signal, last: Signal, last_wanted: Signal) -> Signal:
            wanted = preview[k]
            row = self._next_row(last, last_wanted, wanted)
            return (row, wanted[3:6]), (row,)

        last = np.where(x["started"], x["last"], vector(state, 12, "state"))
        last_wanted = np.where(x["started"], x["last_wanted"], preview[0, 3:6])
        return self.context.scan(step, len(preview), last, last_wanted)[-1]

    def _next_row(self, last: Signal, last_wanted: Signal, wanted: Signal) -> Signal:
        step = self.sample_time
        gap = wanted[:3] - last[:3] - step * (last_wanted + wanted[3:6]) / 2
        closing, most = last[3:6] - last_wanted, self.acceleration * step
        distance = np.linalg.norm(gap)
        is_off = (distance > most * step) | (np.linalg.norm(closing) > most)
        # It brakes at half its acceleration, which leaves room for the steps being coarse.
        pace = np.minimum(self.speed, np.sqrt(self.acceleration * distance))
        closing = closing + _no_longer(_no_longer(gap / step, pace) - closing, most)
        row, turn = np.array(wanted), self.yaw_rate * step
        row[:6] += np.where(is_off, np.append(step * closing - gap, closing), 0.0)
        row[8] = last[8] + np.clip(wrapped(wanted[8] - last[8]), -turn, turn)
        return row

    def update(self, t: Signal, x: Signal, preview: Signal, state: Signal) -> Signal:
        last = self.output(t, x, preview, state)[0]
        return {"last": last, "last_wanted": preview[0, 3:6], "started": 1.0}


def _no_longer(direction: Signal, length: Signal) -> Signal:
    size = np.linalg.norm(direction)
    return direction * np.where(size > length, length / size, 1.0)


class ThrustAndAttitude(Block):
    """thrust (N) · ẑ_body = mass (kg) · (acceleration + g ẑ), tilted at most `max_tilt` (rad).

    `attitude` is the roll and pitch that do so, and the wanted `yaw`. Wire the vehicle's own yaw to
    `heading`, so that it tilts the right way while it is still turning.
    """

    mass: Positive = 1.4
    max_tilt: Annotated[float, Field(gt=0, lt=np.pi / 2)] = np.pi / 4

    inputs = ("acceleration", "yaw")
    optional_inputs = ("heading",)
    outputs = ("thrust", "attitude")
    output_units = {"thrust": "N", "attitude": "rad"}
    output_elements = {"attitude": ANGLES}

    def output(
        self, t: Signal, x: Signal, acceleration: Signal, yaw: Signal, heading: Signal = None
    ) -> Signal:
        ax, ay, az = vector(acceleration, 3, "acceleration")
        # Rotors cannot pull downward, and with no thrust they cannot steer.
        up = np.maximum(az + GRAVITY, 0.1 * GRAVITY)
        level, most = np.sqrt(ax**2 + ay**2), up * np.tan(self.max_tilt)
        scale = np.where(level > most, most / level, 1.0)
        heading = yaw if heading is None else heading
        forward = scale * (np.cos(heading) * ax + np.sin(heading) * ay)
        left = scale * (np.cos(heading) * ay - np.sin(heading) * ax)
        upright = forward**2 + up**2
        attitude = np.array([np.arctan2(-left, np.sqrt(upright)), np.arctan2(forward, up), yaw])
        return self.mass * np.sqrt(upright + left**2), attitude


class AttitudeError(Block):
    """y = command − attitude (rad), each angle the short way round.

    The yaw error is kept within `max_yaw`: rotors have little yaw torque, so a PD loop that chased
    a large error would overshoot.
    """

    max_yaw: Annotated[float, Field(gt=0)] = np.pi

    inputs = ("command", "attitude")
    output_units = {"y": "rad"}
    output_elements = {"y": ANGLES}

    def output(self, t: Signal, x: Signal, command: Signal, attitude: Signal) -> Signal:
        roll, pitch, yaw = wrapped(vector(command, 3, "command") - vector(attitude, 3, "attitude"))
        return np.array([roll, pitch, np.clip(yaw, -self.max_yaw, self.max_yaw)])
