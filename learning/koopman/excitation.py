"""Whether the inputs move enough, and freely enough, to show their effect."""

from __future__ import annotations

import numpy as np

from ...engine import DiagramError
from .data import Episode

LITTLE_EXCITATION = 0.2
"""On simulated flights, models of logs below this share answered an input far too weakly."""
_EARLIER_SAMPLES = 2
_MOST_ROWS = 10_000


def require_excitation(episodes: list[Episode]) -> None:
    """Refuses data that cannot identify a model."""
    inputs = np.concatenate([u for _, u in episodes])
    if len(inputs) < 2:
        raise DiagramError("there are too few samples. Record more")
    is_still = np.ptp(inputs, axis=0) <= 1e-12 * abs(inputs).max(axis=0)
    if is_still.any():
        still = np.argmax(is_still)
        raise DiagramError(
            f"input {still} never moves, so its effect is unknown. Excite it, or leave it out"
        )
    states = np.concatenate([x[:-1] for x, _ in episodes])
    follows = _unexplained(inputs, states) < 1e-5
    if follows.any():
        raise DiagramError(
            f"input {np.argmax(follows)} follows from the states and the other inputs, so its own "
            "effect is unknown. Add noise to it while you record"
        )


def excitation(episodes: list[Episode]) -> np.ndarray:
    """The share of each input that the state, the other inputs and the last samples leave open.

    In closed loop, only that part tells the plant from its controller.
    """
    width = episodes[0].inputs.shape[1]
    samples = np.concatenate([np.hstack([u, x[:-1]]) for x, u in episodes])
    before = np.concatenate([np.arange(len(u)) for _, u in episodes])
    rows = np.flatnonzero(before >= _EARLIER_SAMPLES)[:: len(before) // _MOST_ROWS + 1]
    known = np.hstack([samples[rows - age] for age in range(_EARLIER_SAMPLES + 1)])
    return _unexplained(known[:, :width], known[:, width:])


def _unexplained(inputs: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The share of each input's spread that least squares on all the other columns leaves."""
    known, shares = np.hstack([inputs, others]), np.ones(inputs.shape[1])
    if len(known) <= 2 * known.shape[1]:
        # Among so few samples, any input may seem to follow from the others.
        return shares
    known = (known - known.mean(axis=0)) / np.maximum(known.std(axis=0), 1e-300)
    gram = known.T @ known / len(known)
    for column in range(len(shares)):
        rest = np.delete(np.arange(len(gram)), column)
        fit = np.linalg.lstsq(gram[np.ix_(rest, rest)], gram[rest, column])[0]
        shares[column] = np.sqrt(max(1 - gram[column, rest] @ fit, 0))
    return shares
