"""The first half of a trained autoencoder, in plain NumPy, so that it runs without torch."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..engine import Signal


def _hidden(weights: Sequence[Signal], x: Signal) -> Signal:
    # The logistic function, in a form that cannot overflow.
    return 0.5 + 0.5 * np.tanh(0.5 * (x @ weights[0].T + weights[1]))


def encode(weights: Sequence[Signal], x: Signal) -> Signal:
    """W2·σ(W1·x + B1) + B2 of one vector, or of each row. `weights` is (W1, B1, W2, B2)."""
    return _hidden(weights, x) @ weights[2].T + weights[3]


def encoder_gradient(weights: Sequence[Signal], x: Signal, slope: Signal) -> tuple[Signal, ...]:
    """The gradient of slope · encode(weights, x) by each of the weights, for one vector x."""
    hidden = _hidden(weights, x)
    inner = (slope @ weights[2]) * hidden * (1 - hidden)
    return np.outer(inner, x), inner, np.outer(slope, hidden), slope
