"""MPC of a quadrotor near hover."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

import numpy as np

from ...engine import Delay, Positive, PositiveArray, Signal
from .. import systems
from ..common import GRAVITY, require_length
from ..quadrotor import turn_about_vertical
from .predictive import Predictive


class HoverMPC(Predictive):
    """As `MPC`, for a quadrotor's equations linearised at hover and turned to its heading.

    state = position, velocity, attitude and rates, and control = thrust (N) and torque (N·m). The
    model has the vehicle's `mass` (kg) and `inertia` (kg·m²), and its rotors' `lag` (s).
    """

    mass: Positive = 1.4
    inertia: PositiveArray = (0.02, 0.02, 0.03)
    lag: Delay = 0.02

    sizes = (12, 4)

    def check_parameters(self) -> None:
        require_length(self, 3, "inertia")
        super().check_parameters()

    def structural_fields(self) -> Collection[str]:
        return (*super().structural_fields(), "mass", "inertia", "lag")

    def resting_input(self) -> Any:
        return np.array([self.mass * GRAVITY, 0, 0, 0])

    def angle_states(self) -> Collection[int]:
        return (8,)

    def memory(self) -> int:
        return 2

    @functools.cached_property
    def _discrete(self) -> Any:
        """The change of the state, by the state and by this input and the two before it."""
        A = np.zeros((16, 16))
        A[0:3, 3:6] = A[6:9, 9:12] = np.eye(3)
        A[3, 7], A[4, 6], A[5, 12] = GRAVITY, -GRAVITY, 1 / self.mass
        A[9:12, 13:16] = np.diag(1 / np.asarray(self.inertia))
        rate = 1 / max(self.lag, 1e-6)
        A[12:, 12:] = -rate * np.eye(4)
        B = rate * np.eye(16, 4, -12)
        A, B = systems.held(A, B, self.sample_time)
        # What the rotors give now is mostly the last input, and for the rest the one before.
        older = A[12, 12]
        return np.hstack(
            [A[:12, :12] - np.eye(12), B[:12], (1 - older) * A[:12, 12:], older * A[:12, 12:]]
        )

    def lift(self, state: Signal, x: Signal) -> Signal:
        return np.append(state, x["past"])

    def advance(self, z: Signal, u: Signal) -> Signal:
        inputs = np.append(u, z[12:])
        turned = turn_about_vertical(z[:12], -z[8])
        change = self._discrete @ np.append(turned, inputs - np.tile(self.resting_input(), 3))
        return np.append(z[:12] + turn_about_vertical(change, z[8]), inputs[:8])
