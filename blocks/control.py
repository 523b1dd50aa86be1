"""Feedback controllers and the Kalman filter."""

from __future__ import annotations

import functools
from collections.abc import Collection

import numpy as np

from ..engine import (
    TOLERANCE,
    Array,
    Block,
    ControlFlow,
    DiagramError,
    Limit,
    PositiveArray,
    Signal,
    Trait,
    is_live,
    is_zero,
    plain,
)
from .algebra import matrix_times
from .common import Elementwise, pushes_past, require, require_ordered, scaled, vector
from .linear import as_matrices, state_equation
from .systems import regulator

_MOST_UNROLLED = 40
"""With a larger matrix, a loop over its rows compiles much more quickly."""


class PID(Elementwise):
    """y = (kp + ki/s + kd · filter · s / (s + filter)) · u, kept from `lower` to `upper`.

    The integral stops while it would push the output further past a limit. The block is continuous,
    or uses forward Euler when it has a `sample_time`. `filter` (rad/s) defaults to 100, or to
    1 / sample_time if that is smaller.
    """

    kp: Array = 0.0
    ki: Array = 0.0
    kd: Array = 0.0
    filter: PositiveArray | None = None
    lower: Limit = -np.inf
    upper: Limit = np.inf

    def check_parameters(self) -> None:
        require_ordered(self)
        if self.sample_time and self.filter is not None:
            stable = self.filter * self.sample_time < 2 * (1 - TOLERANCE)
            remedy = f"it is unstable at this sample time. Keep it below {2 / self.sample_time:g}"
            require(stable, self, "filter", remedy)

    def running_type(self, wired: Collection[str]) -> type[Block]:
        return _ContinuousPID if self.sample_time is None else _SampledPID

    @property
    def bandwidth(self) -> Signal:
        return 100.0 if self.filter is None else self.filter

    def initial_state(self) -> Signal:
        return {"integral": 0.0} | ({} if is_zero(self.kd) else {"filtered": 0.0})

    def _unlimited(self, x: Signal, u: Signal) -> Signal:
        damping = scaled(self.kd * self.bandwidth, u - x.get("filtered", 0.0))
        return scaled(self.kp, u) + x["integral"] + damping

    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return np.clip(self._unlimited(x, u), self.lower, self.upper)

    def winds_up(self, wanted: Signal, growth: Signal) -> Signal:
        return ((wanted > self.upper) & (growth > 0)) | ((wanted < self.lower) & (growth < 0))

    def rates(self, x: Signal, u: Signal) -> Signal:
        growth = self.ki * u
        winds_up = self.winds_up(self._unlimited(x, u), growth)
        rates = {"integral": np.where(winds_up, 0.0, growth)}
        return rates | (
            {"filtered": self.bandwidth * (u - x["filtered"])} if "filtered" in x else {}
        )


class _ContinuousPID(PID):
    def adaptive_type(self) -> type[Block]:
        return _LocatedPID

    def own_poles(self) -> Signal:
        return -np.atleast_1d(self.bandwidth) if np.any(self.kd) else ()

    def derivative(self, t: Signal, x: Signal, u: Signal) -> Signal:
        rates = self.rates(x, u)
        if "filtered" in rates:
            # A filter that kd = 0 leaves unused must not blow up at a long step.
            is_idle = (self.bandwidth * self.context.step >= 2) & np.all(self.kd == 0)
            rates["filtered"] = np.where(is_idle, 0.0, rates["filtered"])
        return rates


class _LocatedPID(_ContinuousPID):
    def winds_up(self, wanted: Signal, growth: Signal) -> Signal:
        return pushes_past(wanted, growth, self.lower, self.upper)


class _SampledPID(PID):
    @property
    def bandwidth(self) -> Signal:
        return min(100.0, 1 / self.sample_time) if self.filter is None else self.filter

    def update(self, t: Signal, x: Signal, u: Signal) -> Signal:
        state = {part: x[part] + self.sample_time * rate for part, rate in self.rates(x, u).items()}
        # One sample's growth must not carry the integral alone past a limit.
        low, high = np.minimum(self.lower, x["integral"]), np.maximum(self.upper, x["integral"])
        is_alone = (self.kp == 0) & (self.kd == 0)
        return state | {
            "integral": np.where(is_alone, np.clip(state["integral"], low, high), state["integral"])
        }


class PD(Elementwise):
    """y = kp · error + kd · rate, kept from `lower` to `upper`.

    `rate` is the error's rate of change, per second. The inputs `kp` and `kd` replace the
    parameters.
    """

    kp: Array = 0.0
    kd: Array = 0.0
    lower: Limit = -np.inf
    upper: Limit = np.inf

    inputs = ("error", "rate")
    optional_inputs = ("kp", "kd")

    def check_parameters(self) -> None:
        require_ordered(self)

    def output(
        self,
        t: Signal,
        x: Signal,
        error: Signal,
        rate: Signal,
        kp: Signal = None,
        kd: Signal = None,
    ) -> Signal:
        y = (self.kp if kp is None else kp) * error + (self.kd if kd is None else kd) * rate
        return np.clip(y, self.lower, self.upper)


def square(value: Signal, size: int) -> Signal:
    """A weight or a covariance as a matrix: a number or a flat list is its diagonal."""
    return value if np.ndim(value) == 2 else np.diag(value + np.zeros(size))


def require_weight(block: Block, field: str, size: int, definite: bool = False) -> None:
    fits = np.shape(getattr(block, field)) in ((), (size,), (size, size))
    require(
        fits, block, field, f"it should be a number, {size} numbers or a {size} × {size} matrix"
    )
    matrix = square(getattr(block, field), size)
    margin = 1e-10 * abs(matrix).max()
    require(abs(matrix - matrix.T) <= margin, block, field, "it should be symmetric")
    lowest = np.linalg.eigvalsh(matrix)[0]
    remedy = f"it should be positive {'definite' if definite else 'semidefinite'}"
    require(lowest > 0 if definite else lowest >= -margin, block, field, remedy)


class LQR(Block):
    """y = K · (reference − state), with the K that minimises ∫(xᵀQx + uᵀRu) dt for x′ = Ax + Bu.

    With `discrete`, the model is x[k+1] = Ax + Bu and the cost a sum. A number or a flat list for Q
    or R is its diagonal. An unwired `reference` is 0. A mode that Q does not weigh and that does
    not grow may stay undamped. Units are those of the model.
    """

    A: Array
    B: Array
    Q: Array = 1.0
    R: Array = 1.0
    discrete: bool = False

    inputs = ("state",)
    optional_inputs = ("reference",)
    traits = Trait.STRICT_SHAPES

    def structural_fields(self) -> Collection[str]:
        return ("A", "B", "Q", "R")

    def check_parameters(self) -> None:
        require(not self.discrete or self.sample_time, self, "discrete", "add its sample_time")
        require(
            np.isfinite(self.gain), self, "A", "the design gave no finite gain. Scale the model"
        )

    @functools.cached_property
    def gain(self) -> Signal:
        """K, with a row for each input of the plant."""
        A, B = state_equation(self.A, self.B)
        require_weight(self, "Q", len(A))
        require_weight(self, "R", B.shape[1], definite=True)
        Q, R = square(self.Q, len(A)), square(self.R, B.shape[1])
        design = regulator(A, B, Q, R, self.discrete)
        if design is None:
            raise DiagramError(
                "no gain stabilises (A, B). Check that B reaches each mode that grows, and each "
                "undamped one that Q weighs"
            )
        return design[1]

    def output(self, t: Signal, x: Signal, state: Signal, reference: Signal = None) -> Signal:
        return matrix_times(self.gain, -state if reference is None else reference - state)


class KalmanFilter(Block):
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

    inputs = ("measurement",)
    optional_inputs = ("control",)
    outputs = ("estimate", "covariance")
    default_output = "estimate"
    traits = Trait.STRICT_SHAPES | Trait.NEEDS_RATE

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
        """The mean and its covariance, after taking the measurements one at a time."""
        C = self._model.C
        table = self._independent(C, vector(measurement, len(C), "measurement"))

        def take_one(k: Signal, mean: Signal, P: Signal) -> Signal:
            row = table[k]
            c, value, variance = row[:-2], row[-2], row[-1]
            shared = c @ P
            gain = shared / (shared @ c + variance)
            # Joseph's form keeps the covariance symmetric and positive.
            kept = P - np.outer(shared, gain)
            P = kept + np.outer(gain, variance * gain - c @ kept)
            return (mean + gain * (value - c @ mean), P), ()

        flow = ControlFlow() if C.size <= _MOST_UNROLLED else self.context.flow
        mean, spread = flow.scan(take_one, len(C), x["mean"], x["spread"])
        return mean, spread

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

    def output(self, t: Signal, x: Signal, measurement: Signal, control: Signal = None) -> Signal:
        mean, spread = self._corrected(x, measurement)
        return (mean[0], spread[0, 0]) if len(mean) == 1 else (mean, spread)

    def update(self, t: Signal, x: Signal, measurement: Signal, control: Signal = None) -> Signal:
        (A, B, _, _), (mean, spread) = self._model, self._corrected(x, measurement)
        driven = 0.0 if control is None else matrix_times(B, control)
        return {"mean": A @ mean + driven, "spread": A @ spread @ A.T + square(self.Q, len(A))}
