"""Transfer functions and state-space models, continuous and sampled."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

import numpy as np

from ..engine import Array, Block, DiagramError, Signal, Trait, has_formula, is_zero, read_seconds
from . import systems
from .algebra import matrix_times
from .common import require, scaled
from .systems import Matrices


def _trimmed(polynomial: Signal) -> list[Signal]:
    coefficients = list(np.atleast_1d(polynomial))
    while coefficients and is_zero(coefficients[0]):
        coefficients.pop(0)
    return coefficients


class _Ratio(Block):
    """num / den in observer form. Each element of a vector input has its own states."""

    num: Array
    den: Array

    traits = Trait.STRICT_SHAPES

    def __new__(cls, *values: Any, **named: Any) -> Any:
        if values and systems.is_system(values[0]) and not systems.polynomials_of(values[0]):
            # Multiplying it out would lose accuracy.
            return (DiscreteStateSpace if _is_discrete(cls) else StateSpace)(*values, **named)
        return super().__new__(cls)

    def __init__(self, *values: Any, **named: Any) -> None:
        if values and systems.is_system(values[0]):
            named = (
                systems.sample_time_of(values[0], _is_discrete(type(self)), "TransferFunction")
                | named
            )
            values = systems.polynomials_of(values[0]) or ()
        super().__init__(*values, **named)

    def check_parameters(self) -> None:
        for field in ("num", "den"):
            require(np.ndim(getattr(self, field)) <= 1, self, field, "it should be a flat list")
        require(np.any(self.den), self, "den", "it should not be all zeros")
        improper = "its degree is higher than that of den. Add a fast pole to den"
        require(len(_trimmed(self.num)) <= len(_trimmed(self.den)), self, "num", improper)

    def structural_fields(self) -> Collection[str]:
        num, den = np.atleast_1d(self.num), np.atleast_1d(self.den)
        changes_order = {"num": len(num) > len(_trimmed(den)), "den": den[0] == 0}
        return [field for field, matters in changes_order.items() if matters]

    @functools.cached_property
    def _coefficients(self) -> tuple[list[Signal], list[Signal]]:
        num, den = _trimmed(self.num), _trimmed(self.den)
        return [0.0] * (len(den) - len(num)) + [b / den[0] for b in num], [a / den[0] for a in den]

    def initial_state(self, u: Signal) -> Signal:
        return np.zeros((max(len(_trimmed(self.den)) - 1, 1), *np.shape(u)))

    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return x[0] + scaled(self._coefficients[0][0], u)

    def _advance(self, t: Signal, x: Signal, u: Signal) -> Signal:
        (b, a), y = self._coefficients, self.output(t, x, u)
        change = np.zeros(np.shape(x))
        for i in range(1, len(a)):
            change[i - 1] = (x[i] if i < len(x) else 0) + scaled(b[i], u) + scaled(-a[i], y)
        return change


class TransferFunction(_Ratio):
    """y = num(s) / den(s) · u, in descending powers of s (rad/s), starting at rest.

    It also takes one system of scipy.signal or python-control in place of `num` and `den`.
    """

    def own_poles(self) -> Signal:
        return np.roots(np.atleast_1d(self.den))

    def derivative(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return self._advance(t, x, u)


class DiscreteTransferFunction(_Ratio):
    """y = num(z) / den(z) · u, in descending powers of z, starting at rest. Any units.

    It also takes one system of scipy.signal or python-control in place of `num` and `den`.
    """

    traits = Trait.STRICT_SHAPES | Trait.NEEDS_RATE

    def update(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return self._advance(t, x, u)


def as_matrices(A: Signal, B: Signal, C: Signal, D: Signal = 0.0) -> Matrices:
    """Four matrices that fit each other. A flat B is a column, and a flat C a row."""
    A = np.atleast_2d(A)
    states = len(A)
    B = np.reshape(B, (-1, 1) if states > 1 else (1, -1)) if np.ndim(B) < 2 else B
    C = np.reshape(C, (1, -1) if states > 1 else (-1, 1)) if np.ndim(C) < 2 else C
    ports = len(C), B.shape[-1]
    if np.size(D) == 1 or (np.ndim(D) == 1 and 1 in ports and np.size(D) == max(ports)):
        D = np.reshape(np.ravel(D) + np.zeros(ports[0] * ports[1]), ports)
    needed = (states, states), (states, ports[1]), (ports[0], states), ports
    for name, matrix, shape in zip("ABCD", (A, B, C, D), needed, strict=True):
        if np.shape(matrix) != shape:
            raise DiagramError(
                f"{name} has the shape {np.shape(matrix)}. It should be {shape}", name
            )
    return Matrices(A, B, C, D)


def state_equation(A: Signal, B: Signal) -> tuple[np.ndarray, np.ndarray]:
    """A and B as plain arrays that fit each other, for a design on the whole state."""
    fitted = as_matrices(A, B, np.eye(len(np.atleast_2d(A))))
    return np.asarray(fitted.A), np.asarray(fitted.B)


class LinearBlock(Block, listed=False):
    """A block that runs `matrices`. With one input and output it works element by element."""

    traits = Trait.STRICT_SHAPES

    @functools.cached_property
    def matrices(self) -> Matrices:
        raise NotImplementedError

    def _is_per_element(self, u: Signal) -> bool:
        return np.shape(self.matrices.D) == (1, 1) and np.ndim(u) == 1

    def initial_state(self, u: Signal) -> Signal:
        return self._spread(np.zeros(len(self.matrices.A)), u)

    def _spread(self, state: Signal, u: Signal) -> Signal:
        return np.outer(state, np.ones(len(u))) if self._is_per_element(u) else state

    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        _, _, C, D = self.matrices
        y = matrix_times(C, x)
        if is_zero(D):
            return y
        return y + (D[0, 0] * u if self._is_per_element(u) else matrix_times(D, u))

    def advance(self, x: Signal, u: Signal) -> Signal:
        A, B, _, _ = self.matrices
        return A @ x + (np.outer(B, u) if self._is_per_element(u) else matrix_times(B, u))


class _Space(LinearBlock):
    A: Array
    B: Array
    C: Array
    D: Array = 0.0
    initial: Array = 0.0

    def __init__(self, *values: Any, **named: Any) -> None:
        if values and systems.is_system(values[0]):
            named = (
                systems.sample_time_of(values[0], _is_discrete(type(self)), "StateSpace") | named
            )
            values = systems.matrices_of(values[0])
        super().__init__(*values, **named)

    @functools.cached_property
    def matrices(self) -> Matrices:
        return as_matrices(self.A, self.B, self.C, self.D)

    def check_parameters(self) -> None:
        states = len(self.matrices.A)
        fits = np.shape(self.initial) in ((), (states,))
        require(fits, self, "initial", f"it should be a number, or one for each of {states} states")

    def initial_state(self, u: Signal) -> Signal:
        return self._spread(self.initial + np.zeros(len(self.matrices.A)), u)


class StateSpace(_Space):
    """x′ = Ax + Bu and y = Cx + Du, from x = `initial`, with time in s.

    It also takes one system of scipy.signal or python-control in place of the matrices.
    """

    def own_poles(self) -> Signal:
        return np.linalg.eigvals(self.matrices.A)

    def derivative(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return self.advance(x, u)


class DiscreteStateSpace(_Space):
    """x[k+1] = Ax + Bu and y = Cx + Du, from x = `initial`. Any units.

    It also takes one system of scipy.signal or python-control in place of the matrices.
    """

    traits = Trait.STRICT_SHAPES | Trait.NEEDS_RATE

    def update(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return self.advance(x, u)


def _is_discrete(kind: type[Block]) -> bool:
    return Trait.NEEDS_RATE in kind.traits


def c2d(
    system: Any, sample_time: Any, method: str = "zoh", prewarp: float | None = None
) -> DiscreteStateSpace:
    """Discretise a TransferFunction, a StateSpace, or a system of scipy.signal or python-control.

    `method` is `zoh`, `foh` or `tustin`. The result is in state space, where high orders stay
    accurate. Under `zoh` a StateSpace keeps its states and their initial values. Under `tustin` the
    response is exact at the frequency `prewarp`, in rad/s.
    """
    block = StateSpace(system) if systems.is_system(system) else system
    if not isinstance(block, TransferFunction | StateSpace) or has_formula(block.given_parameters):
        raise DiagramError("c2d needs a continuous linear system whose values are plain numbers")
    seconds = read_seconds("sample_time", sample_time or 0) or 0.0
    if prewarp is not None:
        seconds = _warped(seconds, method, prewarp)
    if isinstance(block, TransferFunction):
        sampled = systems.discretise(systems.companion(block.num, block.den), seconds, method)
        return DiscreteStateSpace(*sampled, sample_time=sample_time)
    if method != "zoh" and np.any(block.initial):
        raise DiagramError(f"c2d: {method} changes the states, so `initial` must be 0. Use zoh")
    sampled = systems.discretise(block.matrices, seconds, method)
    return DiscreteStateSpace(*sampled, initial=block.initial, sample_time=sample_time)


def _warped(seconds: float, method: str, frequency: float) -> float:
    """The sample time with which Tustin's rule maps that frequency to itself."""
    if method != "tustin":
        raise DiagramError("c2d: prewarp needs the method tustin")
    if not 0 <= frequency * seconds < np.pi:
        raise DiagramError(f"c2d: prewarp should be from 0 to below {np.pi / seconds:g} rad/s")
    return float(2 * np.tan(frequency * seconds / 2) / frequency) if frequency else seconds
