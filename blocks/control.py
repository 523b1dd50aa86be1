"""Feedback with no state of its own."""

from __future__ import annotations

import functools
from collections.abc import Collection

import numpy as np

from ..engine import (
    Array,
    Block,
    DiagramError,
    Limit,
    Signal,
    Trait,
)
from .algebra import matrix_times
from .common import Elementwise, require, require_ordered
from .linear import state_equation
from .systems import regulator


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
    """y = K · (reference − state), with the K that minimises ∫(xᵀQx + uᵀRu + 2xᵀNu) dt.

    The model is x′ = Ax + Bu. With `discrete`, it is x[k+1] = Ax + Bu and the cost a sum. A number
    or a flat list for Q or R is its diagonal. An unwired `reference` is 0. A mode that Q does not
    weigh and that does not grow may stay undamped. Units are those of the model.
    """

    A: Array
    B: Array
    Q: Array = 1.0
    R: Array = 1.0
    discrete: bool = False
    N: Array | None = None

    inputs = ("state",)
    optional_inputs = ("reference",)
    traits = Trait.STRICT_SHAPES

    def structural_fields(self) -> Collection[str]:
        return ("A", "B", "Q", "R", "N")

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
        # With u = v − shift · x, the cost has no cross term.
        N = self._cross_term(Q, R)
        shift = np.linalg.solve(R, N.T)
        rest = Q - N @ shift
        design = regulator(A - B @ shift, B, (rest + rest.T) / 2, R, self.discrete)
        if design is None:
            raise DiagramError(
                "no gain stabilises (A, B). Check that B reaches each mode that grows, and each "
                "undamped one that Q weighs"
            )
        return design[1] + shift

    def _cross_term(self, Q: Signal, R: Signal) -> Signal:
        shape = len(Q), len(R)
        if self.N is None:
            return np.zeros(shape)
        is_flat = np.ndim(self.N) < 2 and 1 in shape and np.size(self.N) == max(shape)
        require(
            is_flat or np.shape(self.N) == shape, self, "N", f"it should have the shape {shape}"
        )
        N = np.reshape(self.N, shape)
        lowest = np.linalg.eigvalsh(Q - N @ np.linalg.solve(R, N.T))[0]
        too_large = "it lets the cost be negative. Make it smaller, or Q and R larger"
        require(lowest >= -1e-10 * abs(Q).max(), self, "N", too_large)
        return N

    def output(self, t: Signal, x: Signal, state: Signal, reference: Signal = None) -> Signal:
        return matrix_times(self.gain, -state if reference is None else reference - state)
