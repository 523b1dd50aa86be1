"""What the library's blocks share."""

from __future__ import annotations

from collections.abc import Collection
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from ..engine import Block, DiagramError, Signal, Trait, is_live, is_zero, plain, shown

GRAVITY = 9.81
XYZ = ("x", "y", "z")


NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Elementwise(Block, listed=False):
    """A block that treats each element of a vector alike."""

    traits = Trait.STRICT_SHAPES


class Extensible(Elementwise, listed=False):
    """One whose methods get the optional inputs only if any is wired.

    So a subclass that wires none may leave them out of its methods.
    """

    def input_ports(self, wired: int | Collection[str]) -> tuple[str, ...]:
        is_plain = wired <= 1 if isinstance(wired, int) else set(wired) <= {"u"}
        return ("u",) if is_plain else super().input_ports(wired)


def scaled(gain: Signal, signal: Signal) -> Signal:
    """gain × signal. A fixed gain of zero does not read the signal, so it closes no loop."""
    return np.zeros(np.shape(gain))[()] if is_zero(gain) else gain * signal


def is_unlimited(limit: Signal) -> bool:
    """Whether a limit is infinite, and will stay so whatever is set during the run."""
    return not is_live(limit) and bool(np.all(np.isinf(plain(limit))))


def may_be_infinite(value: Signal) -> bool:
    return is_live(value) or bool(np.any(np.isinf(plain(value))))


def within(value: Signal, lower: Signal, upper: Signal) -> Signal:
    """`np.clip`, which leaves out a limit that is infinite."""
    value = value if is_unlimited(lower) else np.maximum(value, lower)
    return value if is_unlimited(upper) else np.minimum(value, upper)


def pushes_past(value: Signal, rate: Signal, lower: Signal, upper: Signal) -> Signal:
    """Whether `rate` would take a value further past a limit that it has reached.

    Away from the limits no comparison reads `rate`, so that `auto` need not locate its zeros.
    """
    pushes: Signal = False
    if lower is not None and not is_unlimited(lower):
        pushes = pushes | (np.where(value <= lower, rate, 0.0) < 0)
    if upper is not None and not is_unlimited(upper):
        pushes = pushes | (np.where(value >= upper, rate, 0.0) > 0)
    return pushes


def require(holds: Any, block: Block, field: str, remedy: str) -> None:
    if not np.all(holds):
        raise DiagramError(f"{field} = {shown(getattr(block, field))}: {remedy}", field)


def require_ordered(block: Block, lower: str = "lower", upper: str = "upper") -> None:
    low, high = getattr(block, lower), getattr(block, upper)
    shapes = {np.shape(low), np.shape(high)} - {()}
    require(len(shapes) < 2, block, lower, f"it should have the shape of {upper}")
    require(low <= high, block, lower, f"it should not exceed {upper} = {shown(high)}")


def require_length(block: Block, length: int, *fields: str, or_scalar: bool = False) -> None:
    for field in fields:
        shape = np.shape(getattr(block, field))
        fits = shape == (length,) or (or_scalar and not shape)
        require(fits, block, field, f"it should be a list of {length} numbers")


def require_rising(block: Block, field: str) -> None:
    values = getattr(block, field)
    rises = np.ndim(values) == 1 and len(values) > 1 and np.all(np.diff(values) > 0)
    require(rises, block, field, "it should be a list of two or more numbers that rise")


def vector(signal: Signal, length: int, port: str) -> Signal:
    """An input that must have `length` elements, or be a scalar that stands for each."""
    if np.shape(signal) == (length,):
        return signal
    if np.shape(signal):
        raise ValueError(f"input '{port}' should have {length} elements, not {np.shape(signal)}")
    return signal * np.ones(length)


def shaped_like(signal: Signal, *parameters: Signal) -> Signal:
    """Zeros in the shape that a signal and the parameters of an element-wise block give."""
    return sum(
        (np.zeros(np.shape(value))[()] for value in parameters), np.zeros(np.shape(signal))[()]
    )


def block_diagonal(first: Signal, second: Signal) -> Signal:
    corner = np.zeros((len(first), len(second)))
    return np.vstack([np.hstack([first, corner]), np.hstack([corner.T, second])])
