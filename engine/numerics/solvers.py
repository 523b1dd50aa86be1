"""The solvers. Each moves the state `x` on by one step `h`, in place.

This is their only source. The interpreter calls them with arrays, numba compiles them for the
CPU, and the C back end runs them on placeholders. So a solver touches vectors only through the
methods of `System`, and this file imports nothing of the package.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Vector = Any
"""As long as the state: an array, a pointer or a placeholder."""
Derivative = Callable[[Vector, float], Vector]
"""The slope at a state and a stage, which is how far into the step that is, from 0 to 1."""
WORK = ("probe", "k1", "k2", "k3", "k4")
"""The scratch vectors. The plain solvers use the first three: for a stage's state, its slope, and
a weighted sum of the slopes so far."""


class System:
    """x' = f(x, stage), and the sums of its vectors. Each sum is one pass over memory."""

    def __init__(self, f: Derivative) -> None:
        self.f = f

    def derivative(self, k: Vector, x: Vector, stage: float) -> None:
        k[:] = self.f(x, stage)

    def predict(self, probe: Vector, x: Vector, h: float, k: Vector) -> None:
        probe[:] = x + h * k

    def predict_and_tally(
        self, probe: Vector, x: Vector, h: float, k: Vector, total: Vector, weight: float
    ) -> None:
        probe[:] = x + h * k
        total += weight * k

    def increment(self, x: Vector, h: float, k: Vector) -> None:
        x += h * k

    def increment_by_total(
        self, x: Vector, h: float, k: Vector, total: Vector, weight: float
    ) -> None:
        x += h * (total + weight * k)

    def increment_by_four(
        self, x: Vector, start: Vector, h: float, k1: Vector, k2: Vector, k3: Vector, k4: Vector
    ) -> None:
        start[:] = x
        x += h * (k1 + (k2 + k2) + (k3 + k3) + k4)


def euler(system: System, x: Vector, work: Sequence[Vector], h: float) -> None:
    """x += h k1"""
    slope = work[1]
    system.derivative(slope, x, 0.0)
    system.increment(x, h, slope)


def heun(system: System, x: Vector, work: Sequence[Vector], h: float) -> None:
    """x += h (k1 + k2) / 2"""
    probe, slope, total, _, _ = work
    system.derivative(total, x, 0.0)
    system.predict(probe, x, h, total)
    system.derivative(slope, probe, 1.0)
    system.increment_by_total(x, h / 2, slope, total, 1.0)


def rk3(system: System, x: Vector, work: Sequence[Vector], h: float) -> None:
    """Bogacki and Shampine's x += h (2 k1 + 3 k2 + 4 k3) / 9"""
    probe, slope, total, _, _ = work
    system.derivative(total, x, 0.0)
    system.predict(probe, x, h / 2, total)
    system.derivative(slope, probe, 0.5)
    system.predict_and_tally(probe, x, 3 * h / 4, slope, total, 1.5)
    system.derivative(slope, probe, 0.75)
    system.increment_by_total(x, 2 * h / 9, slope, total, 2.0)


def rk4(system: System, x: Vector, work: Sequence[Vector], h: float) -> None:
    """x += h (k1 + 2 k2 + 2 k3 + k4) / 6"""
    probe, slope, total, _, _ = work
    system.derivative(total, x, 0.0)
    system.predict(probe, x, h / 2, total)
    system.derivative(slope, probe, 0.5)
    system.predict_and_tally(probe, x, h / 2, slope, total, 2.0)
    system.derivative(slope, probe, 0.5)
    system.predict_and_tally(probe, x, h, slope, total, 2.0)
    system.derivative(slope, probe, 1.0)
    system.increment_by_total(x, h / 6, slope, total, 1.0)


def auto(system: System, x: Vector, work: Sequence[Vector], h: float) -> None:
    """As `rk4`, to the bit. It leaves the start and the slopes in `work`, for `rk4_tests`."""
    probe, k1, k2, k3, k4 = work
    system.derivative(k1, x, 0.0)
    system.predict(probe, x, h / 2, k1)
    system.derivative(k2, probe, 0.5)
    system.predict(probe, x, h / 2, k2)
    system.derivative(k3, probe, 0.5)
    system.predict(probe, x, h, k3)
    system.derivative(k4, probe, 1.0)
    system.increment_by_four(x, probe, h / 6, k1, k2, k3, k4)


SOLVERS = {solver.__name__: solver for solver in (auto, euler, heun, rk3, rk4)}


def step(solver: str, f: Derivative, x: np.ndarray, h: float) -> np.ndarray:
    """The state one step after `x`, computed with NumPy."""
    following = x.copy()
    SOLVERS[solver](System(f), following, [np.empty_like(x) for _ in WORK], h)
    return following
