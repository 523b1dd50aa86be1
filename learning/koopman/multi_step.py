"""The fit that minimises the error over many steps.

For each step ahead, least squares finds what the one-step model misses, from the start, its past
and the inputs up to that step. For a linear model this is the best linear predictor of each step.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable

import numpy as np

from ...blocks.koopman import KoopmanModel
from ...engine import DiagramError
from .regression import MAX_REGRESSORS, Sums
from .selection import SLIGHT, Choice, Validation, plainest
from .windows import Windows, starts_within

_RIDGES = (1.0, 0.1, 1e-2, 1e-3, 1e-4, 1e-6, 1e-9)
_REWEIGHTINGS = 2
_REWEIGHTING_RIDGE = 1e-4
_MOST_VALUES = 48_000_000
"""In all windows together, which bounds the time and the memory."""
_FEWER_IN_A_FOLD = 5
"""The folds only choose the ridge."""
_FEWER_WITHOUT_INPUTS = 6
"""Far fewer regressors need fewer windows."""
_WINDOWS_AT_ONCE = 1000


def refine(choice: Choice, validation: Validation, with_inputs: bool) -> Choice:
    """The choice with corrections, if they predict the folds better.

    Corrections without the inputs leave the model's answer to an input as it is.
    """
    record, steps, model = validation.record, validation.horizon, choice.model
    if with_inputs and steps * len(model.input_mean) > MAX_REGRESSORS:
        raise DiagramError(
            f"the multi-step fit has over {MAX_REGRESSORS:,} regressors. Lower the horizon"
        )
    per_step = len(model.state_mean) + len(model.input_mean)
    remembered = model.past_states * len(model.state_mean)
    remembered += model.past_inputs * len(model.input_mean)
    most = _MOST_VALUES // (len(model.weights) + remembered + steps * per_step)
    most = most if with_inputs else most // _FEWER_WITHOUT_INPUTS

    def fit(model: KoopmanModel, samples: np.ndarray, most: int) -> _Corrections:
        starts = starts_within(samples, steps, most + 1)
        parts = np.array_split(starts, len(starts) // _WINDOWS_AT_ONCE + 1)
        windows = (record.windows(part, steps) for part in parts)
        return _Corrections(model, windows, with_inputs, choice.trial.ridge.nonlinear)

    rests = [np.setdiff1d(record.samples, fold) for fold in validation.folds] or [record.samples]
    pairs = zip(choice.trial.models, rests, strict=True)
    fits = [fit(*pair, most // _FEWER_IN_A_FOLD) for pair in pairs]
    trials = [validation.trial(choice.trial.ridge, [f.solve(r) for f in fits]) for r in _RIDGES]
    # One who asks for the least error gets it, however slight the gain.
    chosen = plainest([choice.trial, *trials], 0.0 if with_inputs else SLIGHT)
    for ridge, trial in zip(_RIDGES, trials, strict=True):
        if trial is chosen:
            return Choice(fit(model, record.samples, most).solve(ridge), trial, choice.form)
    return choice


class _Corrections:
    """The normal equations of all steps ahead.

    Each window is weighed by the inverse of its error, so that the fit minimises the mean error
    and not the mean square, which a few gusts and glitches of a real log would dominate.
    """

    def __init__(
        self,
        model: KoopmanModel,
        windows: Iterable[Windows],
        with_inputs: bool,
        nonlinear_ridge: float,
    ) -> None:
        self._model, states = model, len(model.state_mean)
        parts = [_rows(model, part, with_inputs) for part in windows]
        size, steps = parts[0][0].shape[1], parts[0][1].shape[1] // states
        # A step sees only the inputs before it, which are the first regressors.
        unseen = with_inputs * len(model.input_mean) * np.repeat(np.arange(steps)[::-1], states)
        self._is_seen = np.arange(size)[:, None] < size - unseen
        # The further observables are trusted no more than in the one-step fit.
        further = slice(model.constant + 1, len(model.weights) - states)
        self._penalty = np.zeros(size)
        if np.isinf(nonlinear_ridge):
            for known, _ in parts:
                known[:, further] = 0
        else:
            self._penalty[further] = nonlinear_ridge
        self._sums = _weighted_sums(parts, [misses**2 for _, misses in parts])
        for _ in range(_REWEIGHTINGS):
            gains = self._gains(_REWEIGHTING_RIDGE)
            squares = [(misses - known @ gains) ** 2 for known, misses in parts]
            self._sums = _weighted_sums(parts, squares)

    def _gains(self, ridge: float) -> np.ndarray:
        from scipy.linalg import solve_triangular

        gram, scale = self._sums.scaled()
        # The Cholesky factor of the first regressors is a corner of the whole, so one serves all.
        factor = np.linalg.cholesky(gram + np.diag(ridge + self._penalty))
        half = solve_triangular(factor, self._sums.moments / scale[:, None], lower=True)
        return np.asarray(solve_triangular(factor.T, half * self._is_seen) / scale[:, None])

    def solve(self, ridge: float) -> KoopmanModel:
        gains = self._gains(ridge).T
        by_step = gains.reshape(-1, len(self._model.state_mean), gains.shape[1])
        return dataclasses.replace(self._model, corrections=by_step)


def _rows(
    model: KoopmanModel, windows: Windows, with_inputs: bool
) -> tuple[np.ndarray, np.ndarray]:
    """What each window starts from, and what the model misses at each of its steps."""
    count, steps, width = windows.inputs.shape
    known = model.known(windows.start, windows.inputs, windows.past(model))
    if not with_inputs:
        known = known[:, : known.shape[1] - (steps + model.past_inputs) * width]
    with np.errstate(all="ignore"):
        misses = model.frame.difference(windows.truth, windows.predicted(model))
    misses = misses.reshape(count, steps * len(model.state_mean))
    # A prediction that diverged is beyond correction.
    usable = (abs(misses) < 1e100).all(axis=1)
    return known[usable], misses[usable]


def _weighted_sums(parts: list[tuple[np.ndarray, np.ndarray]], squares: list[np.ndarray]) -> Sums:
    """`squares` are those of the errors that are left in each part."""
    scale = 1 / np.maximum(sum(part.sum(axis=0) for part in squares), 1e-300)
    # The floor keeps a window that happens to fit from taking all the weight.
    floor = 0.01 * len(scale) / max(sum(map(len, squares)), 1)

    def sums(part: tuple[np.ndarray, np.ndarray], errors: np.ndarray) -> Sums:
        roots = (errors @ scale + floor)[:, None] ** -0.25
        known = part[0] * roots
        return Sums(known.T @ known, (known * roots).T @ part[1])

    return functools.reduce(Sums.plus, map(sums, parts, squares))
