"""A continuous system with delays, sampled so that a delay's states are its past inputs."""

from __future__ import annotations

import math

import numpy as np

from ..blocks.systems import held
from .delayed import System
from .sparsity import upstream


def samples_held(system: System, period: float) -> list[int]:
    """How many past inputs each delay needs."""
    return [math.ceil(lag) for lag in _in_samples(system, period)]


def _in_samples(system: System, period: float) -> np.ndarray:
    return np.asarray(np.round(system.delays / period, 9))


def sampled(system: System, period: float) -> System:
    """With its inputs held. Its states are followed by each delay's past inputs, newest first."""
    order, count = len(system.A), system.channels
    lags, lengths = _in_samples(system, period), samples_held(system, period)
    size = order + sum(lengths)
    # Each quantity below is rows of weights on the new states and the inputs.
    basis = np.eye(size + system.B.shape[1] - count)
    x, *pasts, u = np.split(basis, order + np.cumsum([0, *lengths]))
    inner = system.matrix[: order + count, : order + count]
    is_moving = [upstream(inner, row[None])[:order].any() for row in inner[order:]]
    arriving = [
        _between(past, lag - 1) if moves else past[-1]
        for past, lag, moves in zip(pasts, lags, is_moving, strict=True)
    ]
    outputs = system.C @ x + system.D @ np.vstack([*arriving, u])
    lines = [np.vstack([now, past]) for now, past in zip(outputs, pasts, strict=False)]
    A, B = held(system.A, system.B, period)
    following = A @ x + B[:, count:] @ u
    for k, line in enumerate(lines):
        # Holding the samples of a moving signal makes it half a period late by itself.
        whole, part = divmod(max(lags[k] - 0.5, 0) if is_moving[k] else lags[k], 1)
        newer = held(system.A, system.B[:, [k]], (1 - part) * period)[1]
        following += np.outer(newer, line[int(whole)])
        if part:
            following += np.outer(B[:, [k]] - newer, line[int(whole) + 1])
    matrix = np.vstack([following, *(line[:-1] for line in lines), outputs[count:]])
    return System.of(matrix, size, period, np.zeros(0))


def _between(rows: np.ndarray, position: float) -> np.ndarray:
    """Interpolates between rows, and keeps the first before it."""
    whole, part = divmod(max(position, 0), 1)
    return np.asarray((1 - part) * rows[int(whole)] + part * rows[math.ceil(whole + part)])
