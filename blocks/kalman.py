"""Kalman filters."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..engine import Array, Block, ControlFlow, Signal, Trait, is_live, plain
from .algebra import matrix_times
from .common import require, vector
from .control import require_weight, square
from .linear import as_matrices
from .nonlinear import wrapped
from .sampling import Substeps, one_sample

_MOST_UNROLLED = 40
"""With a larger matrix, a loop over its rows compiles much more quickly."""


def corrected(
    flow: ControlFlow, mean: Signal, spread: Signal, C: Signal, values: Signal, variances: Signal
) -> tuple[Signal, Signal]:
    """The mean and its covariance, after taking independent measurements one at a time."""
    table = np.column_stack([C, values, variances])

    def take_one(k: Signal, mean: Signal, P: Signal) -> Signal:
        row = table[k]
        c, value, variance = row[:-2], row[-2], row[-1]
        shared = c @ P
        gain = shared / (shared @ c + variance)
        # Joseph's form keeps the covariance positive.
        kept = P - np.outer(shared, gain)
        P = kept + np.outer(gain, variance * gain - c @ kept)
        return (mean + gain * (value - c @ mean), P), ()

    flow = ControlFlow() if C.size <= _MOST_UNROLLED else flow
    mean, spread = flow.scan(take_one, len(C), mean, spread)
    # No measurement shrinks the part that rounding makes lopsided, and an unstable plant grows it.
    return mean, (spread + spread.T) / 2


class _Kalman(Block):
    if TYPE_CHECKING:
        # Each subclass has this field in its own position.
        R: Any

    inputs = ("measurement",)
    optional_inputs = ("control",)
    outputs = ("estimate", "covariance")
    default_output = "estimate"
    traits = Trait.STRICT_SHAPES | Trait.NEEDS_RATE

    def _corrected(self, x: Signal, measurement: Signal) -> tuple[Signal, Signal]:
        raise NotImplementedError

    def output(self, t: Signal, x: Signal, measurement: Signal, control: Signal = None) -> Signal:
        mean, spread = self._corrected(x, measurement)
        return (mean[0], spread[0, 0]) if len(mean) == 1 else (mean, spread)

    def _taking(
        self, mean: Signal, spread: Signal, C: Signal, measured: Signal
    ) -> tuple[Signal, Signal]:
        table = self._independent(C, measured)
        return corrected(self.context.flow, mean, spread, table[:, :-2], table[:, -2], table[:, -1])

    def _independent(self, C: Signal, measured: Signal) -> Signal:
        """Combinations of the rows of [C | measured] with independent noise, and its variance."""
        rows = np.column_stack([C, measured])
        if np.ndim(self.R) < 2:
            return np.column_stack([rows, self.R + np.zeros(len(rows))])
        if not is_live(self.R):
            # Apart, so that the product with a fixed C is folded.
            whitened = self._whitening @ C, self._whitening @ measured
            return np.column_stack([*whitened, np.ones(len(rows))])
        size = len(rows)

        def eliminate(k: Signal, table: Signal) -> Signal:
            row = table[k]
            # What is left of R stays symmetric, so its row serves as its column.
            below = np.where(np.arange(size) > k, row[:size], 0.0)
            return (table - np.outer(below / row[k], row),), ()

        flow = ControlFlow() if np.size(self.R) <= _MOST_UNROLLED else self.context.flow
        (table,) = flow.scan(eliminate, size, np.column_stack([self.R, rows]))
        return np.column_stack([table[:, size:], np.diagonal(table)])

    @functools.cached_property
    def _whitening(self) -> Signal:
        return np.linalg.inv(np.linalg.cholesky(plain(self.R)))


class KalmanFilter(_Kalman):
    """The estimate of x in x[k+1] = Ax + Bu + w, measurement = Cx + v, given the measurement at k.

    Q and R are the covariances of w and v for one sample, and `covariance` that of the error of
    `initial`; a number or a flat list is a diagonal. Units are those of the model.
    """

    A: Array
    C: Array
    Q: Array
    R: Array
    B: Array | None = None
    initial: Array = 0.0
    covariance: Array = 1.0

    @property
    def _model(self) -> Signal:
        B = np.zeros(len(np.atleast_2d(self.A))) if self.B is None else self.B
        return as_matrices(self.A, B, self.C)

    def check_parameters(self) -> None:
        measured, states = self._model.C.shape
        require_weight(self, "Q", states)
        require_weight(self, "covariance", states)
        require_weight(self, "R", measured, definite=True)
        fits = np.shape(self.initial) in ((), (states,))
        require(fits, self, "initial", f"it should be a number, or one for each of {states} states")

    def initial_state(self, measurement: Signal, control: Signal) -> Signal:
        if (control is None) != (self.B is None):
            raise ValueError("B and the input 'control' go together. Give both or neither")
        states = len(self._model.A)
        return {"mean": self.initial + np.zeros(states), "spread": square(self.covariance, states)}

    def _corrected(self, x: Signal, measurement: Signal) -> tuple[Signal, Signal]:
        C = self._model.C
        return self._taking(x["mean"], x["spread"], C, vector(measurement, len(C), "measurement"))

    def update(self, t: Signal, x: Signal, measurement: Signal, control: Signal = None) -> Signal:
        (A, B, _, _), (mean, spread) = self._model, self._corrected(x, measurement)
        driven = 0.0 if control is None else matrix_times(B, control)
        return {"mean": A @ mean + driven, "spread": A @ spread @ A.T + square(self.Q, len(A))}


class ExtendedKalmanFilter(_Kalman):
    """As `KalmanFilter`, for x[k+1] = model(x, u) + w and measurement = sensor(x) + v.

    Both are functions of vectors in plain NumPy, and are differentiated exactly. By default the
    sensor gives the state. `initial` has an element for each state, and u is empty unless `control`
    is wired. With `continuous` the model gives x′, and a hit takes `substeps` steps of RK4.
    `angles` lists the measurements that wrap around, in rad. For YAML, subclass it and define
    `advance(self, x, u)` and `measure(self, x)`.
    """

    initial: Array
    Q: Array
    R: Array
    model: Callable[..., Any] | None = None
    sensor: Callable[..., Any] | None = None
    covariance: Array = 1.0
    continuous: bool = False
    substeps: Substeps = 4
    angles: tuple[int, ...] = ()

    traits = Trait.NEEDS_RATE

    def advance(self, x: Signal, u: Signal) -> Signal:
        return self.model and self.model(x, u)

    def measure(self, x: Signal) -> Signal:
        return x if self.sensor is None else self.sensor(x)

    def check_parameters(self) -> None:
        has_model = self.model is not None or type(self).advance is not ExtendedKalmanFilter.advance
        require(has_model, self, "model", "give a function of x and u")
        is_vector = np.ndim(self.initial) < 2 and np.size(self.initial) > 0
        require(is_vector, self, "initial", "it should have a number for each state")
        require_weight(self, "Q", np.size(self.initial))
        require_weight(self, "covariance", np.size(self.initial))
        require_weight(self, "R", len(np.atleast_1d(self.R)), definite=True)

    def initial_state(self) -> Signal:
        mean = np.ravel(self.initial)
        return {"mean": mean, "spread": square(self.covariance, len(mean))}

    def _corrected(self, x: Signal, measurement: Signal) -> tuple[Signal, Signal]:
        expected, C = self.context.jacobian(
            lambda state: np.ravel(np.array(self.measure(state))), x["mean"]
        )
        count = len(expected)
        if np.size(measurement) != count:
            raise ValueError(f"input 'measurement' should have the sensor's {count} elements")
        if np.shape(self.R) not in ((), (count,), (count, count)):
            raise ValueError(f"R should be a number, or fit the sensor's {count} elements")
        innovation = np.ravel(measurement) - expected
        for i in self.angles:
            if not 0 <= i < count:
                raise ValueError(f"angles should list some of the sensor's {count} elements")
            innovation[i] = wrapped(innovation[i])
        change, spread = self._taking(np.zeros(len(x["mean"])), x["spread"], _finite(C), innovation)
        return x["mean"] + change, spread

    def update(self, t: Signal, x: Signal, measurement: Signal, control: Signal = None) -> Signal:
        mean, spread = self._corrected(x, measurement)
        u = np.zeros(0) if control is None else np.ravel(control)

        def following(state: Signal) -> Signal:
            return one_sample(self, lambda each: self.advance(each, u), state)

        mean, A = self.context.jacobian(following, mean)
        A = _finite(A)
        return {"mean": mean, "spread": A @ spread @ A.T + square(self.Q, len(A))}


def _finite(slopes: Signal) -> Signal:
    """An infinite slope, as of sqrt at 0, says nothing about a change of any size."""
    return np.where(np.isfinite(slopes), slopes, 0.0)
