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
from .dense import whitening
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

    def _ends_with_riccati(self, wires: Wires) -> bool:
        return self.P is None and wires.P is None and self._riccati is not None

    def linear_model(self) -> Linear:
        return self._model._replace(gain=self._riccati[1] if self._riccati else 0.0)

    def next_z(self, z: Signal, u: Signal, measured: Signal) -> Signal:
        A, B, offset, E, _ = self._model
        return A @ z + B @ u + offset + (E @ measured if len(measured) else 0.0)

    def observed(self) -> Any:
        return self._C if self.C is None else np.vstack([self._C, np.eye(self.sizes[0])])

    @functools.cached_property
    def _resting(self) -> Any:
        """A row for each direction of the state that has to stand still."""
        Q = square(self.Q, self.tracked)
        weighed = self._C.T @ (Q if self.P is None else Q + square(self.P, self.tracked)) @ self._C
        return systems.without_idle_modes(np.asarray(self._model.A), weighed, discrete=True).T

    def _rest_by(self, Q: Any) -> Rest:
        inputs = self.sizes[1]
        R = square(self.R, inputs) + 1e-6 * square(self.R_change, inputs)
        return Rest.of(*self._model[:2], self._C, square(Q, self.tracked), R, self._resting)

    @functools.cached_property
    def _rest(self) -> Rest:
        return self._rest_by(self.Q)

    @functools.cached_property
    def _even_rest(self) -> Rest:
        """A signal may weigh an output that the parameter does not."""
        return self._rest_by(1.0)

    def _rest_for(self, wires: Wires, problem: Problem) -> Rest:
        if wires.Q is None and wires.R is None:
            return self._rest
        start = self._rest if wires.Q is None else self._even_rest
        return start.reweighed(self.context, self._C, problem.Q, problem.R)

    @functools.cached_property
    def _integrators(self) -> Any:
        """A column of outputs for each integrator that has to stand still."""
        import scipy.linalg

        A = self._resting @ np.asarray(self._model.A) @ self._resting.T
        return self._C @ self._resting.T @ scipy.linalg.null_space(np.eye(len(A)) - A)

    def _require_weighed_integrators(self, problem: Problem, miss: Signal) -> None:
        """Which states may run on is fixed before the run, so a signal cannot free another."""
        if not self._integrators.size:
            return
        weight, wanted = problem.Q + problem.P, problem.wanted[-1]
        costs = self._integrators.T @ weight @ self._integrators
        least = 1e-12 * np.trace(weight) * np.eye(len(costs))
        is_freed = np.any(np.isnan(whitening(self.context.flow, costs - least)))
        if is_freed & (miss @ problem.Q @ miss > 1e-6 * np.trace(weight) * (1 + wanted @ wanted)):
            raise ValueError(
                "the input Q gives an integrator no weight, but the parameter holds it still, "
                "which puts the reference out of reach. Give the parameter Q the same zeros"
            )

    def problem(
        self, x: Signal, wires: Wires, belief: Belief, aim: Signal, measured: Signal
    ) -> Problem:
        problem = super().problem(x, wires, belief, aim - belief.bias, measured)
        is_riccati = self._ends_with_riccati(wires)
        low, high = (_shifted(end, -belief.bias) for end in self.limits(wires, "y"))
        aim, states, resting = self._targets(wires, problem, belief.disturbance, measured)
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
        self, wires: Wires, problem: Problem, disturbance: Signal, measured: Signal
    ) -> tuple[Signal, Signal, Signal]:
        """The outputs, the states and the inputs that the cost pulls towards."""
        reference, count = problem.wanted, self.sizes[0]
        always = self.C is not None or self.E is not None
        if not always and is_zero(self.disturbance_gain):
            return reference, reference, problem.resting
        push = (disturbance + self._model.c)[None]
        push = push + measured @ self._model.E.T if measured.size else push
        trim = np.zeros(self.sizes[1]) + (0.0 if self.u_trim is None else self.u_trim)
        rests = self._rest_for(wires, problem)
        rest = rests.at(reference, push, trim)
        is_on = always or self.disturbance_gain > 0
        if wires.Q is not None and not self._ends_with_riccati(wires) and len(reference) == 1:
            miss = self._C @ rest[-1, :count] - reference[0]
            self._require_weighed_integrators(problem, np.where(is_on, miss, 0.0))
        rest = rest + rests.correction(self.context, rest[-1], problem.u_low, problem.u_high)
        aim = rest[:, :count] @ self._C.T
        if len(reference) > 1:
            # A path that is given ahead is no state of rest, so only the push moves it.
            aim = reference + (push - self._model.c) @ (self._C @ rests.by_push[:count]).T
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
        spread = self._doubt_at_start() + self.process_covariance()
        return {"mean": mean, "spread": spread, "estimate": estimation.start(count + self.tracked)}

    def _doubt_at_start(self) -> Any:
        """The plant is taken to start near a rest, which the first measurement tells.

        With much doubt in all directions, the filter would fit its first few errors exactly, and
        predict wildly from them.
        """
        rests = self._rest.by_reference[: self.sizes[0]] * np.sqrt(plain(self.variances()))
        sizes = np.sqrt(np.diag(self._visibility))
        units = np.outer(*[np.where(sizes > 0, sizes, 1.0)] * 2)
        clearly_seen = np.linalg.pinv(self._visibility / units, rtol=1e-2) / units
        return 1e4 * rests @ rests.T + 10 * clearly_seen

    def believe(self, x: Signal, wires: Wires) -> Belief:
        """What the filter keeps correcting is a disturbance, and what it leaves is a bias."""
        if not self._hides_states(wires):
            return super().believe(x, wires)
        sensed, count = self.sensed(wires), self.sizes[0]
        mean, spread = corrected(
            self.context.flow, x["mean"], x["spread"], self._C, sensed, self.variances()
        )
        if not self.estimates(wires):
            return Belief(mean, np.zeros(count), np.zeros(self.tracked), spread)
        unexpected = np.append(mean - x["mean"], sensed - self._C @ mean)
        estimate = estimation.of_innovation(x["estimate"], unexpected, self.estimator_gain(wires))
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
                "expects": 1.0 * (self.estimator_gain(wires) > 0),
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
