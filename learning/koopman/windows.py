"""Cuts episodes into windows to predict, and into folds to hold out."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...blocks.koopman import KoopmanModel, Past
from .data import Episode


class Windows(NamedTuple):
    """The first axis of each is the windows. Earlier samples are newest first."""

    start: np.ndarray
    inputs: np.ndarray
    truth: np.ndarray
    """The states that follow the start."""
    past_inputs: np.ndarray
    past_states: np.ndarray

    def past(self, model: KoopmanModel) -> Past:
        return model.remembered(self.start, self.past_inputs, self.past_states)

    def predicted(self, model: KoopmanModel, relift: bool | None = None) -> np.ndarray:
        earlier = {"past": self.past_inputs, "past_states": self.past_states}
        return model.predict(self.start, self.inputs, relift=relift, **earlier)[:, 1:]


class Record:
    """Episodes end to end. A sample is the number of its row. No window spans two episodes."""

    def __init__(self, episodes: list[Episode], model: KoopmanModel) -> None:
        self._past_inputs, self._past_states = model.past_inputs, model.past_states
        self._states = np.concatenate([x for x, _ in episodes])
        self._inputs = np.concatenate([np.pad(u, ((0, 1), (0, 0))) for _, u in episodes])
        before = np.concatenate([np.arange(len(x)) for x, _ in episodes])
        after = np.concatenate([np.arange(len(x))[::-1] for x, _ in episodes])
        has_past = before >= max(model.past_inputs, model.past_states)
        self.samples = np.flatnonzero(has_past & (after > 0))
        """Those with a whole past and a next state."""

    def windows(self, starts: np.ndarray, steps: int) -> Windows:
        rows, ahead = starts[:, None], np.arange(steps)
        return Windows(
            self._states[starts],
            self._inputs[rows + ahead],
            self._states[rows + ahead + 1],
            self._inputs[rows - 1 - np.arange(self._past_inputs)],
            self._states[rows - 1 - np.arange(self._past_states)],
        )

    def windows_within(self, samples: np.ndarray, steps: int, most: int) -> Windows:
        return self.windows(starts_within(samples, steps, most), steps)


def starts_within(samples: np.ndarray, steps: int, most: int) -> np.ndarray:
    """Those of up to `most` windows, evenly spread, of which every step is among the samples."""
    firsts, lasts = samples[: max(len(samples) - steps + 1, 0)], samples[steps - 1 :]
    starts = firsts[lasts - firsts == steps - 1]
    return np.asarray(starts[np.linspace(0, len(starts) - 1, min(most, len(starts))).astype(int)])


def folds(samples: np.ndarray, share: float, most: int) -> list[np.ndarray]:
    """Up to `most` stretches to hold out in turn, each about that share of the samples."""
    size = share * len(samples)
    if size < 1:
        return []
    ends = (np.arange(min(int(1 / share), most) + 1) * size).round().astype(int)
    # An episode has its own trim and weather. Cut in two, it would tell the fit about the test.
    breaks = np.concatenate([[0], _breaks(samples), [len(samples)]])
    nearest = breaks[abs(breaks - ends[:, None]).argmin(axis=1)]
    ends = np.where(abs(nearest - ends) < 0.4 * min(size, len(samples) - size), nearest, ends)
    return [fold for fold in np.split(samples, ends)[1:-1] if len(fold)]


def longest_run(samples: np.ndarray) -> int:
    """The most steps that a window among them can have."""
    return max(map(len, np.split(samples, _breaks(samples))))


def _breaks(samples: np.ndarray) -> np.ndarray:
    """Where another episode starts among them."""
    return np.flatnonzero(np.diff(samples) > 1) + 1
