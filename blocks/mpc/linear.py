"""MPC of a linear model."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

import numpy as np

from ...engine import Array, Signal
from .. import systems
from ..common import require, require_length
from ..control import square
from ..linear import state_equation
from .predictive import Predictive


class MPC(Predictive):
    """control = the first of the inputs that minimise Σ eᵀQe + uᵀRu for x[k+1] = Ax + Bu + offset.

    e = state − reference, and P weighs the last e: by default the Riccati solution. With
    `continuous`, the model is that of x′ and is discretised. One system may stand for A and B, and
    one from `bl.linearize` also gives `offset` and `u_trim`. Units are those of the model; the
    manual's page on MPC has the other parameters.
    """

    A: Array
    B: Array
    continuous: bool = False
    offset: Array = 0.0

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
    def _model(self) -> tuple[Any, Any, Any]:
        A, B = state_equation(self.A, self.B)
        require_length(self, len(A), "offset", or_scalar=True)
        driven = np.column_stack([B, self.offset + np.zeros(len(A))])
        if self.continuous and self.sample_time:
            A, driven = systems.held(A, driven, self.sample_time)
        return A, driven[:, :-1], driven[:, -1]

    def structural_fields(self) -> Collection[str]:
        return (*super().structural_fields(), "A", "B", "offset")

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
        (A, B, _), (states, inputs) = self._model, self.sizes
        Q, R = square(self.Q, states), square(self.R, inputs)
        return systems.regulator(A, B, Q, R, discrete=True)

    def terminal_weight(self) -> Any:
        return self._riccati and self._riccati[0]

    def feedback(self) -> Any:
        return self._riccati[1] if self._riccati else 0.0

    def linear_model(self) -> tuple[Any, Any, Any]:
        return self._model

    def advance(self, z: Signal, u: Signal) -> Signal:
        A, B, offset = self._model
        return A @ z + B @ u + offset

    @functools.cached_property
    def _equilibrium(self) -> Any:
        """From a reference and a disturbance to the nearest state of rest, and its input."""
        import scipy.linalg

        (A, B, _), (states, inputs) = map(np.asarray, self._model), self.sizes
        Q, rest = np.asarray(square(self.Q, states)), np.hstack([np.eye(states) - A, -B])
        held, free = np.linalg.pinv(rest), scipy.linalg.null_space(rest)
        pull = free @ np.linalg.pinv(free[:states].T @ Q @ free[:states]) @ free[:states].T @ Q
        return np.hstack([pull, held - pull @ held[:states]]).reshape(states + inputs, -1)

    def targets(self, reference: Signal, disturbance: Signal, x: Signal) -> tuple[Signal, Signal]:
        states, shift = self.sizes[0], self._equilibrium[:, self.sizes[0] :]
        rest = reference @ self._equilibrium[:, :states].T + shift @ (disturbance + self._model[2])
        # A path that is given ahead is no state of rest, so only the disturbance's share moves it.
        aim = rest[:, :states] if len(reference) == 1 else reference + shift[:states] @ disturbance
        is_on = self.disturbance_gain > 0
        return np.where(is_on, aim, reference), np.where(is_on, rest[:, states:], x["resting"])
