"""A linear model in state space, and what a control engineer asks of one."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..engine.errors import DiagramError

Crossing = tuple[float, float]
"""A margin, and its frequency in rad/s."""


class Margins(NamedTuple):
    """Of a loop gain under negative feedback. A margin is infinite where nothing crosses."""

    gain: float
    """A factor, not decibels."""
    phase: float
    """In radians."""
    gain_frequency: float
    """Where the phase is −π, in rad/s."""
    phase_frequency: float
    """Where the gain is 1, in rad/s."""
    stable: bool
    """Whether the closed loop is. If it is not, the margins are no measure of safety."""


@dataclasses.dataclass(frozen=True, eq=False)
class LinearModel:
    """x′ = Ax + Bu and y = Cx + Du; with a `sample_time` in seconds, x[k+1] = Ax + Bu."""

    A: np.ndarray
    B: np.ndarray
    C: np.ndarray
    D: np.ndarray
    sample_time: float | None
    states: list[str]
    inputs: list[str]
    outputs: list[str]
    state_values: np.ndarray
    """The operating point, from which x and u are measured."""
    input_values: np.ndarray
    offset: np.ndarray
    """In the diagram's own states and inputs, the model is Ax + Bu + offset."""
    is_loop: bool = False
    """Whether it is a loop gain, signed for negative feedback."""

    @property
    def dt(self) -> float | None:
        """The sample time under the name that other libraries, and the linear blocks, look for."""
        return self.sample_time

    @property
    def resting_input(self) -> np.ndarray:
        """`input_values`, unless the diagram is linear and just passes through this point."""
        x, u = self.state_values, self.input_values
        drift = self.A @ x + self.B @ u - (x if self.sample_time else 0)
        rests = np.all(abs(drift) <= 1e-6 * (abs(self.A) @ abs(x) + abs(self.B) @ abs(u)))
        return u if rests or self.offset.any() else np.zeros_like(u)

    @property
    def poles(self) -> np.ndarray:
        return np.linalg.eigvals(self.A)

    def as_loop_gain(self) -> LinearModel:
        return dataclasses.replace(self, C=0 - self.C, D=0 - self.D, is_loop=True)

    def to_scipy(self) -> Any:
        import scipy.signal

        timing = {"dt": self.sample_time} if self.sample_time else {}
        return scipy.signal.StateSpace(self.A, self.B, self.C, self.D, **timing)

    def to_control(self) -> Any:
        """A python-control system, in whose signal names `_` stands for `.`."""
        import control

        names = {
            key: [n.replace(".", "_") for n in getattr(self, key)]
            for key in ("states", "inputs", "outputs")
        }
        return control.ss(self.A, self.B, self.C, self.D, self.sample_time or 0, **names)

    def frequency_response(self, frequencies: Any) -> np.ndarray:
        """Complex gains of the shape (frequencies, outputs, inputs), at frequencies in rad/s."""
        return self._responder()(frequencies)

    def _responder(self) -> Callable[[Any], np.ndarray]:
        import scipy.linalg

        if not len(self.A):
            return lambda frequencies: np.tile(self.D + 0j, (np.size(frequencies), 1, 1))
        A, (scale, _) = scipy.linalg.matrix_balance(self.A, permute=False, separate=True)
        T, Q = scipy.linalg.schur(A, output="complex")
        B, C = Q.conj().T @ (self.B / scale[:, None]), (self.C * scale) @ Q

        def respond(frequencies: Any) -> np.ndarray:
            s = 1j * np.ravel(frequencies)
            s = np.exp(s * self.sample_time) if self.sample_time else s
            x = np.zeros((len(T), len(s), B.shape[1]), complex)
            with np.errstate(all="ignore"):
                for i in reversed(range(len(T))):
                    driven = B[i] + np.tensordot(T[i, i + 1 :], x[i + 1 :], 1)
                    x[i] = driven / (s - T[i, i])[:, None]
                return np.asarray(np.einsum("on,nfi->foi", C, x) + self.D)

        return respond

    def continuous_poles(self) -> np.ndarray:
        """The poles in the s-plane. Those of pure delays, at z = 0, are left out."""
        poles = self.poles.astype(complex)
        return np.log(poles[abs(poles) > 1e-12]) / self.sample_time if self.sample_time else poles

    def frequencies(self, beyond: float = 100, count: int = 1000) -> np.ndarray:
        """A grid in rad/s that reaches a factor `beyond` past the poles, and is dense near them."""
        poles = self.continuous_poles()
        poles = poles[abs(poles) > 1e-5]
        low, high = (extreme(abs(poles), initial=1) for extreme in (np.min, np.max))
        top = math.pi / self.sample_time if self.sample_time else high * beyond
        near = abs(poles.imag)[:, None] + np.outer(poles.real, [-3, -1, -0.3, 0.3, 1, 3])
        grid = np.geomspace(min(low, top) / beyond, top, count)
        return np.unique(np.append(grid, near[(near > grid[0]) & (near < top)]))

    def margins(self) -> Margins:
        """The smallest margins, with this model as the loop gain: see `linearize(loop=...)`."""
        factors, phases = self.crossings()
        none = math.inf, math.nan
        gain, gain_at = min(factors, key=lambda margin: abs(math.log(margin[0])), default=none)
        phase, phase_at = min(phases, key=lambda margin: abs(margin[0]), default=none)
        closed = dataclasses.replace(self, A=self.A - self.B @ np.linalg.pinv(1 + self.D) @ self.C)
        stable = bool(np.all(closed.continuous_poles().real < 1e-6))
        return Margins(gain, phase, gain_at, phase_at, stable)

    def gain_margins(self) -> list[Crossing]:
        """The nearest factors below and above 1, of which an unstable plant's loop has both."""
        factors, _ = self.crossings()
        below, above = [m for m in factors if m[0] < 1], [m for m in factors if m[0] >= 1]
        return sorted(below)[-1:] + sorted(above)[:1]

    def crossings(self) -> tuple[list[Crossing], list[Crossing]]:
        """Every gain margin, and every phase margin."""
        import scipy.optimize

        if self.D.shape != (1, 1):
            raise DiagramError("margins need one input and one output. Pick one element of each")
        respond, grid = self._responder(), self.frequencies(1e5, 4000)
        gains = respond(grid)[:, 0, 0]
        if not gains.any():
            raise DiagramError(
                "the response is zero here, so it has no margins. If a block is at its limit or "
                "switched off, choose another operating point with `at`"
            )

        def zeros_of(
            measure: Callable[[Any], Any], where: Any = True
        ) -> list[tuple[float, complex]]:
            values = measure(gains)
            changes = np.flatnonzero((values[:-1] * values[1:] < 0) & where)
            found = [
                scipy.optimize.brentq(
                    lambda w: measure(respond(w).item()), grid[i], grid[i + 1], rtol=1e-13
                )
                for i in changes
            ]
            return [(w, respond(w).item()) for w in found]

        # Far below the poles of a double integrator, rounding decides the side of the axis.
        is_clear = np.minimum(abs(gains[:-1]), abs(gains[1:])) < 1e7
        real = zeros_of(np.imag, (gains.real[:-1] < 0) & (gains.real[1:] < 0) & is_clear)
        real += [(w, respond(w).item()) for w in [0.0, grid[-1]][: 2 if self.sample_time else 1]]
        factors = [(1 / abs(gain), float(w)) for w, gain in real if -1e7 < gain.real < -1e-12]
        phases = [(float(np.angle(-gain)), w) for w, gain in zeros_of(lambda gain: abs(gain) - 1)]
        return factors, phases

    def bode(self) -> Any:
        """A matplotlib figure."""
        from .plots import plot_bode

        return plot_bode(self, managed=True)
