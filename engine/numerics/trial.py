"""One step of either method, before it is accepted."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

Slope = Callable[[Any, Any], Any]
"""From a state and a share of the step, from 0 to 1."""


class Bends(NamedTuple):
    """The dense output is the chord plus θ (1 − θ) (first + θ second + θ² third)."""

    first: Any
    second: Any
    third: Any


class Trial(NamedTuple):
    x: Any
    slope: Any
    """At the end."""
    error: Any
    bends: Bends
    stiffness: Any
    """An estimate of |hλ| for the fastest mode."""

    def between(self, start: Any, theta: Any) -> Any:
        """The state at a share of the step, to fourth order."""
        first, second, third = self.bends
        bend = first + theta * (second + theta * third)
        return start + theta * ((self.x - start) + (1 - theta) * bend)


def combined(weights: Sequence[float], vectors: Sequence[Any]) -> Any:
    terms = (weight * vector for weight, vector in zip(weights, vectors, strict=True) if weight)
    return functools.reduce(operator.add, terms)
