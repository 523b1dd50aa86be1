"""How large an error a step may make."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

_LEAST_IN_FLOAT32 = 1e-4


class Accuracy(NamedTuple):
    tick: float
    """In seconds."""
    relative: float
    absolute: float | None
    most_steps: int
    is_float32: bool = False

    @property
    def tolerance(self) -> float:
        return max(self.relative, _LEAST_IN_FLOAT32) if self.is_float32 else self.relative

    @property
    def rounding(self) -> float:
        """Of a sum, relative to its terms."""
        return 16 * float(np.finfo(np.float32 if self.is_float32 else float).eps)

    @property
    def instant(self) -> float:
        """A share of a step that counts as no time."""
        return self.tolerance if self.is_float32 else max(min(self.tolerance, 1e-6), 1e-11)

    @property
    def slight(self) -> float:
        """A relative change of a speed that moves a position by about the tolerance."""
        return math.sqrt(self.tolerance)

    @property
    def least_scale(self) -> float:
        """Far ahead of a wave, states grow from nothing by powers of ten in each step."""
        return 1e-25 if self.is_float32 else 1e-50

    def scale(self, earlier: Any, x: Any) -> Any:
        """What the tolerance is a share of: each state's largest size so far."""
        if self.absolute is not None:
            return abs(x) + self.absolute / self.tolerance
        return larger(abs(x), earlier)


def larger(a: Any, b: Any) -> Any:
    """`np.maximum` in one instruction. With a NaN it gives `b`."""
    return np.where(a > b, a, b)


def smaller(a: Any, b: Any) -> Any:
    return np.where(a < b, a, b)


def finite(values: Any) -> Any:
    """With 0 for the others, such as the slope of a root at 0."""
    return np.where(abs(values) < np.inf, values, 0.0)
