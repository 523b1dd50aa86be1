"""Feedback controllers."""

from __future__ import annotations

import functools
from collections.abc import Collection

import numpy as np

from ..engine import (
    TOLERANCE,
    Array,
    Block,
    DiagramError,
    Limit,
    PositiveArray,
    Signal,
    Trait,
    is_zero,
)
from .algebra import matrix_times
from .common import Elementwise, pushes_past, require, require_ordered, scaled
from .linear import state_equation
from .systems import regulator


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
