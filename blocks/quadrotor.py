"""The vehicle: a rigid body, its rotors and their mixer.

World z is up; body x is forward and y left. Angles are roll, pitch and yaw, applied in ZYX order.
"""

from __future__ import annotations

from typing import Literal

import numpy as np

from ..engine import (
    Array,
    Block,
    Duration,
    NonNegativeArray,
    Positive,
    PositiveArray,
    Signal,
    Trait,
)
from .common import GRAVITY, XYZ, require, require_length, require_ordered, scaled, vector

ANGLES = ("roll", "pitch", "yaw")


def quaternion_of(attitude: Signal) -> Signal:
    (cr, cp, cy), (sr, sp, sy) = np.cos(attitude / 2), np.sin(attitude / 2)
    return np.array(
        [
            cr * cp * cy + sr * sp * sy,
            sr * cp * cy - cr * sp * sy,
            cr * sp * cy + sr * cp * sy,
            cr * cp * sy - sr * sp * cy,
        ]
    )


def rotation_of(quaternion: Signal) -> Signal:
    """The matrix from body to world axes, times the square of the quaternion's length."""
    w, x, y, z = quaternion
    return np.array(
        [
            [(w * w - z * z) + (x * x - y * y), 2 * (x * y - w * z), 2 * (x * z + w * y)],
            [2 * (x * y + w * z), (w * w - z * z) - (x * x - y * y), 2 * (y * z - w * x)],
            [2 * (x * z - w * y), 2 * (y * z + w * x), (w * w + z * z) - (x * x + y * y)],
        ]
    )


def attitude_of(quaternion: Signal) -> Signal:
    R = rotation_of(quaternion)
    level = np.sqrt(R[2, 1] ** 2 + R[2, 2] ** 2)
    return np.arctan2([R[2, 1], -R[2, 0], R[1, 0]], [R[2, 2], level, R[0, 0]])


def turn_about_vertical(state: Signal, angle: Signal) -> Signal:
    """A vehicle's states, or rows of them, with its position and velocity turned."""
    turned, sin, cos = np.array(state), np.sin(angle), np.cos(angle)
    for i in (0, 3):
        x, y = state[..., i], state[..., i + 1]
        turned[..., i], turned[..., i + 1] = cos * x - sin * y, sin * x + cos * y
    return turned


def _positive(signal: Signal, port: str) -> Signal:
    if np.any(signal <= 0):
        raise ValueError(f"input '{port}' should be above 0. Wire the vehicle's plus the load's")
    return signal


class Quadrotor(Block):
    """m v′ = R (0, 0, thrust) − m g ẑ − drag · v + force, and J ω′ = torque + moment − ω × Jω.

    `mass` is in kg, `inertia` is the three principal moments in kg·m², and `drag` is in N·s/m.
    `position` (m), `velocity` (m/s), `attitude` (rad) and `rates` (rad/s) are initial values.
    `thrust` and the world `force` are in N; `torque` and the body `moment` in N·m. The quaternion
    is (w, x, y, z). The inputs `mass` and `inertia` replace the parameters. A change in them keeps
    the velocity and the rates, as if what is picked up or dropped moved with the vehicle.
    """

    mass: Positive = 1.4
    inertia: PositiveArray = (0.02, 0.02, 0.03)
    drag: NonNegativeArray = 0.0
    position: Array = (0.0, 0.0, 0.0)
    velocity: Array = (0.0, 0.0, 0.0)
    attitude: Array = (0.0, 0.0, 0.0)
    rates: Array = (0.0, 0.0, 0.0)

    inputs = ("thrust", "torque")
    optional_inputs = ("force", "moment", "mass", "inertia")
    outputs = ("position", "velocity", "attitude", "rates", "quaternion")
    output_units = {"position": "m", "velocity": "m/s", "attitude": "rad", "rates": "rad/s"}
    output_elements = {
        **dict.fromkeys(("position", "velocity"), XYZ),
        **dict.fromkeys(("attitude", "rates"), ANGLES),
        "quaternion": ("w", *XYZ),
    }
    traits = Trait.FLOWS

    def check_parameters(self) -> None:
        require_length(self, 3, "inertia", "position", "velocity", "attitude", "rates")
        require_length(self, 3, "drag", or_scalar=True)

    def own_poles(self) -> Signal:
        return -np.ravel(self.drag) / self.mass

    def initial_state(self) -> Signal:
        parts = {"position": self.position, "velocity": self.velocity, "rates": self.rates}
        return parts | {"quaternion": quaternion_of(self.attitude)}

    def output(self, t: Signal, x: Signal, *inputs: Signal) -> Signal:
        q = x["quaternion"]
        return x["position"], x["velocity"], attitude_of(q), x["rates"], q / np.linalg.norm(q)

    def derivative(
        self,
        t: Signal,
        x: Signal,
        thrust: Signal,
        torque: Signal,
        force: Signal = None,
        moment: Signal = None,
        mass: Signal = None,
        inertia: Signal = None,
    ) -> Signal:
        for port, signal in (("thrust", thrust), ("mass", mass)):
            if signal is not None and np.size(signal) != 1:
                raise ValueError(f"input '{port}' should be a scalar")
        mass = self.mass if mass is None else _positive(mass, "mass")
        J = self.inertia if inertia is None else _positive(vector(inertia, 3, "inertia"), "inertia")
        force = 0.0 if force is None else vector(force, 3, "force")
        torque = vector(torque, 3, "torque") + (
            0.0 if moment is None else vector(moment, 3, "moment")
        )
        push = (
            rotation_of(x["quaternion"])[:, 2] * thrust + force - scaled(self.drag, x["velocity"])
        )
        (w, i, j, k), (p, q, r) = x["quaternion"], x["rates"]
        turning = [
            -(i * p + j * q + k * r),
            w * p + j * r - k * q,
            w * q + k * p - i * r,
            w * r + i * q - j * p,
        ]
        following, last = [1, 2, 0], [2, 0, 1]
        coupling = (J[following] - J[last]) / J * (x["rates"][following] * x["rates"][last])
        return {
            "position": x["velocity"],
            "velocity": push * (1 / mass) - np.array([0.0, 0.0, GRAVITY]),
            "quaternion": np.array(turning) * 0.5,
            "rates": torque * (1 / J) + coupling,
        }

    def update(self, t: Signal, x: Signal, *inputs: Signal) -> Signal:
        # A Newton step to unit length, which needs no square root.
        q = x["quaternion"]
        return {"quaternion": q * (1.5 - 0.5 * (q @ q))}


class _Airframe(Block):
    """The rotors are numbered anticlockwise from the front (+) or the front left (x)."""

    frame: Literal["x", "+"] = "x"
    arm: Positive = 0.225
    k_f: Positive = 1.2e-5
    k_m: Positive = 1.5e-7
    min_speed: NonNegativeArray = 0.0
    max_speed: PositiveArray = 800.0

    def check_parameters(self) -> None:
        for field in ("min_speed", "max_speed"):
            require(not np.ndim(getattr(self, field)), self, field, "it should be one number")
        require_ordered(self, "min_speed", "max_speed")

    @property
    def signs(self) -> Signal:
        """Which way each rotor turns the body, about x, y and z."""
        is_plus = self.frame == "+"
        roll, pitch = (
            ([0, 1, 0, -1], [-1, 0, 1, 0]) if is_plus else ([1, 1, -1, -1], [-1, 1, 1, -1])
        )
        return np.array([roll, pitch, [1, -1, 1, -1]], dtype=float)

    @property
    def levers(self) -> Signal:
        """The torque about each axis for one rotor's speed squared."""
        reach = self.k_f * self.arm * (1.0 if self.frame == "+" else np.sqrt(0.5))
        return np.array([reach, reach, self.k_m])


class Mixer(_Airframe):
    """The four speeds ω (rad/s) for a `thrust` = k_f Σω² (N) and a body `torque` (N·m).

    Asked for more than the rotors give, it keeps roll and pitch torque first, then thrust, then
    yaw. `frame` is `x` or `+`, `arm` is in m, `k_f` in N·s² and `k_m` in N·m·s². The rotors are
    numbered anticlockwise from the front (+) or the front left (x).
    """

    inputs = ("thrust", "torque")
    outputs = ("speeds",)
    output_units = {"speeds": "rad/s"}

    def output(self, t: Signal, x: Signal, thrust: Signal, torque: Signal) -> Signal:
        low, high = self.min_speed**2, self.max_speed**2
        shares = vector(torque, 3, "torque") * (1 / (self.levers * np.sum(self.signs**2, axis=1)))
        tilt = shares[:2] @ self.signs[:2]
        # Opposite rotors get opposite shares, so the spread is twice the largest.
        reach = np.max(abs(tilt[:2]))
        room = np.minimum(reach, (high - low) / 2)
        tilt = tilt * np.where(reach > room, room / reach, 1.0)
        squares = tilt + np.clip(thrust * (1 / (4 * self.k_f)), low + room, high - room)
        with_yaw, against = squares[::2], squares[1::2]
        most = np.minimum(high - np.max(with_yaw), np.min(against) - low)
        least = -np.minimum(np.min(with_yaw) - low, high - np.max(against))
        squares = squares + np.clip(shares[2], least, most) * self.signs[2]
        return np.sqrt(np.clip(squares, low, high))


class Rotors(_Airframe):
    """Four rotors: ω′ = (command − ω) / lag, thrust = k_f Σ efficiency · ω², and the body torque.

    Commands are kept from `min_speed` to `max_speed` (rad/s), and `lag` is in s. `efficiency`
    scales each rotor's thrust (N) and torque (N·m). The speeds start at `initial`, by default those
    that carry 1.4 kg. The frame is as for `Mixer`.
    """

    lag: Duration = 0.02
    efficiency: NonNegativeArray = 1.0
    initial: NonNegativeArray | None = None

    inputs = ("command",)
    outputs = ("thrust", "torque", "speeds")
    output_units = {"thrust": "N", "torque": "N·m", "speeds": "rad/s"}
    output_elements = {"torque": ANGLES}

    def check_parameters(self) -> None:
        super().check_parameters()
        require_length(self, 4, "efficiency", "initial", or_scalar=True)

    def own_poles(self) -> Signal:
        return [-1 / self.lag]

    def _limited(self, speeds: Signal) -> Signal:
        return np.clip(speeds, self.min_speed, self.max_speed)

    def initial_state(self) -> Signal:
        hover = np.sqrt(Quadrotor.mass * GRAVITY / (4 * self.k_f))
        return self._limited(np.zeros(4) + (hover if self.initial is None else self.initial))

    def output(self, t: Signal, x: Signal, command: Signal) -> Signal:
        squares = self.efficiency * x**2
        return self.k_f * np.sum(squares), self.levers * (self.signs @ squares), x

    def derivative(self, t: Signal, x: Signal, command: Signal) -> Signal:
        return (self._limited(vector(command, 4, "command")) - x) * (1 / self.lag)
