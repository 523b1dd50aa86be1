"""Model predictive control."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np

from ..engine.errors import DiagramError
from ..engine.fields import Array, Delay, Positive, PositiveArray, Signal
from ..engine.timing import format_time, parse_time
from . import systems
from .common import GRAVITY, require, require_length
from .control import square
from .koopman import KoopmanModel
from .linear import as_matrices
from .predictive import Predictive


def _check_sample_time(block: Predictive, fitted: float | None) -> None:
    if fitted and block.sample_time and parse_time(fitted) != parse_time(block.sample_time):
        raise DiagramError(
            f"its model is for a sample time of {format_time(fitted)}, not "
            f"{format_time(block.sample_time)}. Use that, or make the model again",
            "sample_time",
        )


class MPC(Predictive):
    """control = the first of the inputs that minimise Σ eᵀQe + uᵀRu for x[k+1] = Ax + Bu.

    e = state − reference, and P weighs the last e: by default the Riccati solution. With
    `continuous`, A and B are those of x′ and are discretised. One system, such as `bl.linearize`
    returns, may stand for A and B. Units are those of the model; the manual's page on MPC has the
    other parameters.
    """

    A: Array
    B: Array
    continuous: bool = False

    def __init__(self, *values: Any, **named: Any) -> None:
        system = named.pop("model", values[0] if values and systems.is_system(values[0]) else None)
        if system is None:
            super().__init__(*values, **named)
            return
        A, B, _, _ = systems.matrices_of(system)
        period = None if system.dt is True else system.dt
        timing = {"sample_time": period} if period else {} if system.dt else {"continuous": True}
        MPC.__init__(self, A, B, *values[1:], **timing | named)
        _check_sample_time(self, period)

    @functools.cached_property
    def _model(self) -> tuple[Any, Any]:
        model = as_matrices(self.A, self.B, np.eye(len(np.atleast_2d(self.A))))
        if self.continuous and self.sample_time:
            model = systems.discretise(
                systems.Matrices(*map(np.asarray, model)), self.sample_time, "zoh"
            )
        return model.A, model.B

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self._model[1]), self._model[1].shape[1]

    def check_parameters(self) -> None:
        super().check_parameters()
        if self.P is None and self.sample_time:
            require(
                self._riccati is not None,
                self,
                "P",
                "no gain stabilises (A, B), so give it a value",
            )

    @functools.cached_property
    def _riccati(self) -> tuple[Any, Any] | None:
        """The cost matrix and the gain of the LQR."""
        import scipy.linalg

        (A, B), (states, inputs) = map(np.asarray, self._model), self.sizes
        Q, R = np.asarray(square(self.Q, states)), np.asarray(square(self.R, inputs))
        try:
            P = scipy.linalg.solve_discrete_are(A, B, Q, R)
            return P, np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)
        except ValueError:
            return None

    def terminal_weight(self) -> Any:
        return self._riccati and self._riccati[0]

    def feedback(self) -> Any:
        return self._riccati[1] if self._riccati else 0.0

    def linear_model(self) -> tuple[Any, Any, Any]:
        return *self._model, np.zeros(self.sizes[0])

    def advance(self, z: Signal, u: Signal) -> Signal:
        return self._model[0] @ z + self._model[1] @ u

    @functools.cached_property
    def _equilibrium(self) -> Any:
        """From a reference and a disturbance to the nearest state of rest, and its input."""
        import scipy.linalg

        (A, B), (states, inputs) = map(np.asarray, self._model), self.sizes
        Q, rest = np.asarray(square(self.Q, states)), np.hstack([np.eye(states) - A, -B])
        held, free = np.linalg.pinv(rest), scipy.linalg.null_space(rest)
        pull = free @ np.linalg.pinv(free[:states].T @ Q @ free[:states]) @ free[:states].T @ Q
        return np.hstack([pull, held - pull @ held[:states]]).reshape(states + inputs, -1)

    def targets(self, reference: Signal, disturbance: Signal, x: Signal) -> tuple[Signal, Signal]:
        states = self.sizes[0]
        rest = (
            reference @ self._equilibrium[:, :states].T
            + self._equilibrium[:, states:] @ disturbance
        )
        # A path that is given ahead is no state of rest, so only the disturbance's share moves it.
        aim = (
            rest[:, :states]
            if len(reference) == 1
            else reference + self._equilibrium[:states, states:] @ disturbance
        )
        is_on = self.disturbance_gain > 0
        return np.where(is_on, aim, reference), np.where(is_on, rest[:, states:], x["resting"])


class NonlinearMPC(Predictive):
    """As `MPC`, for x[k+1] = model(x, u), a function of two vectors in plain NumPy.

    It is linearised along the previous plan at each hit. P defaults to Q. `angles` lists the states
    that wrap around, in rad. For YAML, subclass it and define `advance(self, x, u)`.
    """

    states: int
    controls: int = 1
    model: Callable[..., Any] | None = None
    angles: tuple[int, ...] = ()

    @property
    def sizes(self) -> tuple[int, int]:
        return self.states, self.controls

    def check_parameters(self) -> None:
        has_model = self.model is not None or type(self).advance is not NonlinearMPC.advance
        require(has_model, self, "model", "give a function of x and u")
        require(min(self.sizes) > 0, self, "states", "it and `controls` should be above 0")
        require(
            [0 <= i < self.states for i in self.angles], self, "angles", "it should list states"
        )
        super().check_parameters()

    def angle_states(self) -> Collection[int]:
        return self.angles

    def advance(self, z: Signal, u: Signal) -> Signal:
        following = np.ravel(np.array(self.model and self.model(z, u)))
        if len(following) != self.states:
            raise ValueError(f"the model returns {len(following)} values for {self.states} states")
        return following


class KoopmanMPC(Predictive):
    """As `MPC`, for z[k+1] = a `model` from `learning.fit_koopman`, in the units of its data.

    With `relift` each predicted state is lifted anew, which makes it a learned nonlinear model;
    that is the default for a bilinear one. Without, the lifted state is rolled forward. P defaults
    to Q, and `u_trim` to the model's own input at rest.
    """

    model: Path | KoopmanModel
    relift: bool | None = None

    @functools.cached_property
    def _fitted(self) -> Any:
        return KoopmanModel.load(self.model) if isinstance(self.model, Path) else self.model

    @property
    def _relifts(self) -> bool:
        return bool(self._fitted.bilinear if self.relift is None else self.relift)

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self._fitted.state_mean), len(self._fitted.input_mean)

    def check_parameters(self) -> None:
        require(self.sizes[1] > 0, self, "model", "it has no inputs. Fit it with some")
        _check_sample_time(self, self._fitted.sample_time)
        super().check_parameters()

    def resting_input(self) -> Any:
        return self._fitted.trim

    def angle_states(self) -> Collection[int]:
        return tuple(self._fitted.angles)

    def memory(self) -> int:
        return max(int(self._fitted.past_inputs), 1)

    def lift(self, state: Signal, past: Signal) -> Signal:
        lifted = [] if self._relifts else self._fitted.lift(state)
        return np.concatenate([state, lifted, past[: self._fitted.past_inputs].ravel()])

    def advance(self, z: Signal, u: Signal) -> Signal:
        model, count = self._fitted, self.sizes[0]
        end = len(z) - model.past_inputs * len(u)
        inputs = np.concatenate([u, z[end:]])
        if self._relifts:
            moved = z[:count] + model.change(model.lift(z[:count]), inputs, slice(count))
        else:
            moved = z[:end] + model.change(z[count:end], inputs)
        return np.concatenate([moved, inputs[: len(inputs) - len(u)]])

    def linear_model(self) -> tuple[Any, Any, Any] | None:
        if self._relifts or self._fitted.bilinear:
            return None
        inputs = self.sizes[1]
        size = self._fitted.weights.shape[0] + self._fitted.past_inputs * inputs
        c = np.asarray(self.advance(np.zeros(size), np.zeros(inputs)))
        AB = (
            np.array([self.advance(e[:size], e[size:]) for e in np.eye(size + inputs)]).T
            - c[:, None]
        )
        return AB[:, :size], AB[:, size:], c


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
        A, B, _, _ = systems.discretise(
            systems.Matrices(A, B, np.eye(16), 0 * B), self.sample_time, "zoh"
        )
        # What the rotors give now is mostly the last input, and for the rest the one before.
        older = A[12, 12]
        return np.hstack(
            [A[:12, :12] - np.eye(12), B[:12], (1 - older) * A[:12, 12:], older * A[:12, 12:]]
        )

    def lift(self, state: Signal, past: Signal) -> Signal:
        return np.append(state, past)

    def advance(self, z: Signal, u: Signal) -> Signal:
        inputs = np.append(u, z[12:])
        turned = turn(z[:12], -z[8])
        change = self._discrete @ np.append(turned, inputs - np.tile(self.resting_input(), 3))
        return np.append(z[:12] + turn(change, z[8]), inputs[:8])


def turn(state: Signal, angle: Signal) -> Signal:
    """A quadrotor's states, with position and velocity turned about the vertical."""
    turned, sin, cos = np.array(state), np.sin(angle), np.cos(angle)
    for i in (0, 3):
        x, y = state[..., i], state[..., i + 1]
        turned[..., i], turned[..., i + 1] = cos * x - sin * y, sin * x + cos * y
    return turned
