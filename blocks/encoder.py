"""The first half of a trained autoencoder, in plain NumPy, so that it runs without torch."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..engine.fields import Signal


def encode(weights: Sequence[Signal], x: Signal) -> Signal:
    """W2·σ(W1·x + B1) + B2 of one vector, or of each row. `weights` is (W1, B1, W2, B2)."""
    w1, b1, w2, b2 = weights
    # The logistic function, in a form that cannot overflow.
    hidden = 0.5 + 0.5 * np.tanh(0.5 * (x @ w1.T + b1))
    return hidden @ w2.T + b2
