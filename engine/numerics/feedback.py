"""Closes an algebraic loop of a linear model, on numbers."""

from __future__ import annotations

import numpy as np

from .roots import invert_numbers


def closed_loop(gain: np.ndarray, is_implicit: np.ndarray) -> np.ndarray | None:
    """The matrix from u to y, where y = gain @ y + u. None if that is singular.

    In the rows that the mask `is_implicit` marks, the left side is 0.
    """
    own = np.diag(~is_implicit)
    inverse, is_singular = invert_numbers(own - gain, own + abs(gain))
    return None if is_singular else np.where(connected(gain), inverse, 0.0)


def connected(matrix: np.ndarray) -> np.ndarray:
    """Which rows each row can feel. Rounding must not connect any others."""
    reached = ((matrix != 0) + np.eye(len(matrix))).astype(np.float32)
    while not np.array_equal(wider := np.sign(reached @ reached), reached):
        reached = wider
    return np.asarray(reached, dtype=bool)
