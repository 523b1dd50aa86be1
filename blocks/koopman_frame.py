"""How the states of a Koopman model change: with angles, a quaternion, or in the heading frame."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..engine import Signal
from .nonlinear import wrapped
from .quadrotor import rotation_of, turn_about_vertical

YAW = 8
"""A rigid body's states are position, velocity, attitude and rates."""


class Frame(NamedTuple):
    """Each method takes one state, or rows of them.

    The change of a quaternion is the turn in body axes, less (1, 0, 0, 0). That is the same for q
    and -q, and at every attitude. The heading frame is turned by `yaw`, by default that of `x`.
    """

    angles: Sequence[int]
    quaternion: Sequence[int]
    """The columns of w, x, y and z, or none."""
    follows_heading: bool

    @property
    def is_flat(self) -> bool:
        """Whether a change is simply added to the state."""
        return not (self.quaternion or self.follows_heading)

    def local(self, x: Signal, yaw: Signal = None) -> Signal:
        """The state as the observables see it."""
        if not self.follows_heading:
            return x
        yaw = self.yaw(x) if yaw is None else yaw
        turned = turn_about_vertical(x, -yaw)
        if not self.quaternion:
            return _with(turned, [YAW], [x[..., YAW] - yaw])
        back = [np.cos(yaw / 2), 0, 0, -np.sin(yaw / 2)]
        return _with(turned, self.quaternion, _product(back, self._parts(x)))

    def rotation(self, local: Signal) -> Signal:
        """The columns of the quaternion's rotation matrix, one after another."""
        q = self._parts(local)
        matrix = rotation_of(q) / sum(part * part for part in q)
        entries = [matrix[row, column] for column in range(3) for row in range(3)]
        if self.follows_heading:
            entries[1] = 0 * entries[1]  # Only rounding is left of it, which a fit would amplify
        return np.stack(entries, axis=-1)

    def difference(self, later: Signal, x: Signal) -> Signal:
        """The change that leads from `x` to `later`."""
        change = later - x
        if self.angles:
            change = _with(change, self.angles, [wrapped(change[..., i]) for i in self.angles])
        if self.quaternion:
            w, *axis = self._parts(x)
            turn = _unit(_product([w, *(-part for part in axis)], self._parts(later)))
            sign = np.where(turn[0] < 0, -1.0, 1.0)
            shorter = [sign * part for part in turn]
            change = _with(change, self.quaternion, [shorter[0] - 1, *shorter[1:]])
        return turn_about_vertical(change, -self.yaw(x)) if self.follows_heading else change

    def moved(self, x: Signal, change: Signal, yaw: Signal = None) -> Signal:
        """The state after a change."""
        if self.follows_heading:
            change = turn_about_vertical(change, self.yaw(x) if yaw is None else yaw)
        later = x + change
        if not self.quaternion:
            return later
        w, *axis = self._parts(change)
        return _with(later, self.quaternion, _unit(_product(self._parts(x), [1 + w, *axis])))

    def near(self, x: Signal, other: Signal) -> Signal:
        """`x`, with the sign of its quaternion that is nearer to that of `other`."""
        q = self._parts(x)
        overlap = sum(a * b for a, b in zip(q, self._parts(other), strict=True))
        return _with(x, self.quaternion, [np.where(overlap < 0, -part, part) for part in q])

    def yaw(self, x: Signal) -> Signal:
        """That of the heading frame, or None without one."""
        if not self.follows_heading:
            return None
        if not self.quaternion:
            return x[..., YAW]
        matrix = rotation_of(self._parts(x))
        return np.arctan2(matrix[1, 0], matrix[0, 0])

    def _parts(self, x: Signal) -> list[Signal]:
        return [x[..., i] for i in self.quaternion]


def _with(x: Signal, columns: Sequence[int], values: Sequence[Signal]) -> Signal:
    """A copy of `x` with other values in those columns."""
    copy = np.array(x)
    for column, value in zip(columns, values, strict=True):
        copy[..., column] = value
    return copy


def _product(first: Sequence[Signal], second: Sequence[Signal]) -> list[Signal]:
    (a, b, c, d), (w, x, y, z) = first, second
    return [
        a * w - b * x - c * y - d * z,
        a * x + b * w + c * z - d * y,
        a * y - b * z + c * w + d * x,
        a * z + b * y - c * x + d * w,
    ]


def _unit(quaternion: Sequence[Signal]) -> list[Signal]:
    length = np.sqrt(sum(part * part for part in quaternion))
    return [part / length for part in quaternion]
