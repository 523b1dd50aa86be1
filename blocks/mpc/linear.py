"""MPC of a linear model."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

import numpy as np

from ...engine import Array, Limit, Signal, is_zero, plain
from .. import systems
from ..common import block_diagonal, is_unlimited, require, require_length
from ..control import square
from ..kalman import corrected
from ..linear import state_equation
from . import estimation
from .horizon import Linear
from .parameters import Wires
from .predictive import PROCESS_SHARE, Belief, Parts, Predictive
from .problem import Problem
from .rest import Rest


class MPC(Predictive):
    """control = the first of the inputs that minimise Σ eᵀQe + uᵀRu for x[k+1] = Ax + Bu + offset.

    e = state − reference, or with `C` it is Cx − reference. P weighs the last e: by default the
    Riccati solution does. `E` adds E · disturbance to the model. With `continuous`, the model is
    that of x′ and is discretised. One system may stand for A and B, and one from `bl.linearize`
    also gives `offset` and `u_trim`. Units are those of the model; the manual's page on MPC has the
    other parameters.
    """

    A: Array
    B: Array
    continuous: bool = False
    offset: Array = 0.0
    C: Array | None = None
    E: Array | None = None
    y_min: Limit | None = None
    y_max: Limit | None = None

    optional_inputs = Wires._fields

    def __init__(self, *values: Any, **named: Any) -> None:
        system = named.pop("model", values[0] if values and systems.is_system(values[0]) else None)
        if system is None:
            super().__init__(*values, **named)
            return
        is_ours = hasattr(system, "resting_input")
        if is_ours and system.approximated and not system.dt:
            # No signal holds the states of a Padé filter, but some can hold a delay's past inputs.
            system = system.sampled(named.get("sample_time") or system.step)
        A, B, _, _ = systems.matrices_of(system)
        period = None if system.dt is True else system.dt
        timing = {"sample_time": period} if period else {} if system.dt else {"continuous": True}
        point = {"offset": system.offset, "u_trim": system.resting_input} if is_ours else {}
        MPC.__init__(self, A, B, *values[1:], **timing | point | named)
        self.require_sample_time(period)

    @functools.cached_property
    def _model(self) -> Linear:
        A, B = state_equation(self.A, self.B)
        require_length(self, len(A), "offset", or_scalar=True)
        E = np.zeros((len(A), 0)) if self.E is None else np.atleast_1d(self.E)
        E = E[:, None] if E.ndim == 1 and len(A) > 1 else np.atleast_2d(E)
        require(E.ndim == 2 and len(E) == len(A), self, "E", f"it should have {len(A)} rows")
        driven = np.column_stack([B, self.offset + np.zeros(len(A)), E])
        if self.continuous and self.sample_time:
            A, driven = systems.held(A, driven, self.sample_time)
        inputs = B.shape[1]
        return Linear(A, driven[:, :inputs], driven[:, inputs], driven[:, inputs + 1 :])

    @functools.cached_property
    def _C(self) -> Any:
        states = self.sizes[0]
        C = np.eye(states) if self.C is None else np.atleast_2d(self.C)
        require(C.ndim == 2 and C.shape[1] == states, self, "C", f"it should have {states} columns")
        return C

    def structural_fields(self) -> Collection[str]:
        noises = () if self.C is None else ("measurement_noise",)
        return (*super().structural_fields(), "A", "B", "C", "E", "offset", *noises)

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self._model.B), self._model.B.shape[1]

    @property
    def tracked(self) -> int:
        return len(self._C)

    def disturbance_count(self) -> int:
        return int(self._model.E.shape[1])

    def check_parameters(self) -> None:
        super().check_parameters()
        self.check_limits("y")
        if self.P is None and self.sample_time:
            unstable = "no gain stabilises (A, B), so give it a value"
            require(self._riccati is not None, self, "P", unstable)

    @functools.cached_property
    def _riccati(self) -> tuple[Any, Any] | None:
        Q, R = square(self.Q, self.tracked), square(self.R, self.sizes[1])
        return systems.regulator(*self._model[:2], self._C.T @ Q @ self._C, R, discrete=True)

    def linear_model(self) -> Linear:
        return self._model._replace(gain=self._riccati[1] if self._riccati else 0.0)

    def next_z(self, z: Signal, u: Signal, measured: Signal) -> Signal:
        A, B, offset, E, _ = self._model
        return A @ z + B @ u + offset + (E @ measured if len(measured) else 0.0)

    def observed(self) -> Any:
        return self._C if self.C is None else np.vstack([self._C, np.eye(self.sizes[0])])

    @functools.cached_property
    def _rest(self) -> Rest:
        inputs = self.sizes[1]
        R = square(self.R, inputs) + 1e-6 * square(self.R_change, inputs)
        return Rest.of(*self._model[:2], self._C, square(self.Q, self.tracked), R)

    def problem(
        self, x: Signal, wires: Wires, belief: Belief, aim: Signal, measured: Signal
    ) -> Problem:
        problem = super().problem(x, wires, belief, aim - belief.bias, measured)
        is_riccati = self.P is None and wires.P is None and self._riccati is not None
        low, high = (_shifted(end, -belief.bias) for end in self.limits(wires, "y"))
        aim, states, resting = self._targets(problem, belief.disturbance, measured)
        if self.C is None:
            return problem._replace(
                P=self._riccati[0] if self._riccati and is_riccati else problem.P,
                wanted=aim,
                resting=resting,
                low=_tighter(np.maximum, problem.low, low),
                high=_tighter(np.minimum, problem.high, high),
            )
        on_outputs, on_states = np.zeros((self.tracked,) * 2), np.zeros((self.sizes[0],) * 2)
        last = (
            (on_outputs, self._riccati[0])
            if self._riccati and is_riccati
            else (problem.P, on_states)
        )
        return problem._replace(
            Q=block_diagonal(problem.Q, on_states),
            P=block_diagonal(*last),
            wanted=_side_by_side(aim, states),
            resting=resting,
            low=_side_by_side(low, problem.low),
            high=_side_by_side(high, problem.high),
        )

    def _targets(
        self, problem: Problem, disturbance: Signal, measured: Signal
    ) -> tuple[Signal, Signal, Signal]:
        """The outputs, the states and the inputs that the cost pulls towards."""
        reference, count = problem.wanted, self.sizes[0]
        always = self.C is not None or self.E is not None
        if not always and is_zero(self.disturbance_gain):
            return reference, reference, problem.resting
        push = (disturbance + self._model.c)[None]
        push = push + measured @ self._model.E.T if measured.size else push
        trim = np.zeros(self.sizes[1]) + (0.0 if self.u_trim is None else self.u_trim)
        rest = self._rest.at(reference, push, trim)
        rest = rest + self._rest.correction(self.context, rest[-1], problem.u_low, problem.u_high)
        aim = rest[:, :count] @ self._C.T
        if len(reference) > 1:
            # A path that is given ahead is no state of rest, so only the push moves it.
            aim = reference + (push - self._model.c) @ (self._C @ self._rest.by_push[:count]).T
        is_on = always or self.disturbance_gain > 0
        return (
            np.where(is_on, aim, reference),
            rest[:, :count],
            np.where(is_on, rest[:, count:], problem.resting),
        )

    def _hides_states(self, wires: Wires) -> bool:
        return self.C is not None and self.filters(wires)

    @functools.cached_property
    def _visibility(self) -> Any:
        """From a change of the state to the mean square of its effect, in the noise's variances."""
        A, seen = (
            np.asarray(self._model.A),
            plain(self._C) / np.sqrt(np.maximum(plain(self.variances()), 1e-30))[:, None],
        )
        # An unstable mode would outgrow all else.
        A, total, steps = A / max(1, abs(np.linalg.eigvals(A)).max()), 0.0, max(20, 2 * len(A))
        for _ in range(steps):
            total, seen = total + seen.T @ seen / steps, seen @ A
        return total

    def process_covariance(self) -> Signal:
        """With outputs, the default is noise on the inputs."""
        if self.C is None or self.process_noise is not None:
            return super().process_covariance()
        B = np.asarray(self._model.B)
        effects = np.diag(B.T @ self._visibility @ B)
        return B * (PROCESS_SHARE**2 / np.where(effects > 0, effects, np.inf)) @ B.T

    def first_belief(self, wires: Wires, resting: Signal) -> Parts:
        if not self._hides_states(wires):
            return super().first_belief(wires, resting)
        (A, B, offset, _, _), count = self._model, self.sizes[0]
        mean = np.linalg.pinv(np.eye(count) - np.asarray(A)) @ (B @ resting + offset)
        spread = 1e4 * np.linalg.pinv(self._visibility, rtol=1e-10) + self.process_covariance()
        return {"mean": mean, "spread": spread, "estimate": estimation.start(count + self.tracked)}

    def believe(self, x: Signal, wires: Wires) -> Belief:
        """What the filter keeps correcting is a disturbance, and what it leaves is a bias."""
        if not self._hides_states(wires):
            return super().believe(x, wires)
        sensed, count = self.sensed(wires), self.sizes[0]
        mean, spread = corrected(
            self.context.flow, x["mean"], x["spread"], self._C, sensed, self.variances()
        )
        if not self.estimates(sensed):
            return Belief(mean, np.zeros(count), np.zeros(self.tracked), spread)
        unexpected = np.append(mean - x["mean"], sensed - self._C @ mean)
        estimate = estimation.of_innovation(x["estimate"], unexpected, self.disturbance_gain)
        estimate = estimation.Estimate(*np.where(x["expects"], np.array(estimate), 0.0))
        return Belief(mean, estimate.value[:count], estimate.value[count:], spread, estimate)

    def next_belief(
        self, x: Signal, wires: Wires, belief: Belief, u: Signal, measured: Signal
    ) -> Parts:
        if not self._hides_states(wires):
            return super().next_belief(x, wires, belief, u, measured)
        A = self._model.A
        following = {
            "mean": self.next_z(belief.state, u, measured),
            "spread": A @ belief.spread @ A.T + self.process_covariance(),
        }
        if belief.estimate is not None:
            following |= {
                "estimate": np.array(belief.estimate),
                "expects": 1.0 * (self.disturbance_gain > 0),
            }
        return following


def _shifted(limits: Signal, shift: Signal) -> Signal:
    """One that is infinite stays a constant, and so makes no constraint."""
    pairs = zip(limits.T, shift, strict=True)
    return np.column_stack([end if is_unlimited(end) else end + by for end, by in pairs])


def _tighter(choose: Any, first: Signal, second: Signal) -> Signal:
    return first if is_unlimited(second) else choose(first, second)


def _side_by_side(first: Signal, second: Signal) -> Signal:
    """Each has one row, or a row for each step."""
    rows = max(len(first), len(second))
    return np.hstack([np.broadcast_to(each, (rows, each.shape[1])) for each in (first, second)])
