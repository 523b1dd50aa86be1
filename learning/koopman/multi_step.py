"""The fit that minimises the error over many steps.

For each step ahead, least squares finds what the one-step model misses, from the start, its past
and the inputs up to that step. For a linear model this is the best linear predictor of each step.
"""

from __future__ import annotations

import dataclasses

import numpy as np
from scipy.linalg import solve_triangular

from ...blocks.koopman import KoopmanModel
from ...engine import DiagramError
from .regression import MAX_REGRESSORS, Sums
from .selection import SLIGHT, Choice, Validation, plainest
from .windows import Windows

_RIDGES = (1.0, 0.1, 1e-2, 1e-3, 1e-4, 1e-6, 1e-9)
_REWEIGHTINGS = 1
_REWEIGHTING_RIDGE = 1e-4
_MOST_VALUES = 6_000_000
"""In all windows together, which bounds the time and the memory."""
_FEWER_WITHOUT_INPUTS = 6
"""Far fewer regressors need fewer windows."""


def refine(choice: Choice, validation: Validation, with_inputs: bool) -> Choice:
    """The choice with corrections, if they predict the folds better.

    Corrections without the inputs leave the model's answer to an input as it is.
    """
    record, steps, model = validation.record, validation.horizon, choice.model
    if with_inputs and steps * len(model.input_mean) > MAX_REGRESSORS:
        raise DiagramError(
            f"the multi-step fit has over {MAX_REGRESSORS:,} regressors. Lower the horizon"
        )
    most = _MOST_VALUES // (steps * len(model.state_mean))
    most = most if with_inputs else most // _FEWER_WITHOUT_INPUTS

    def fit(model: KoopmanModel, samples: np.ndarray) -> _Corrections:
        windows = record.windows_within(samples, steps, most)
        return _Corrections(model, windows, with_inputs, choice.trial.ridge.nonlinear)

    rests = [np.setdiff1d(record.samples, fold) for fold in validation.folds] or [record.samples]
    fits = [fit(*pair) for pair in zip(choice.trial.models, rests, strict=True)]
    trials = [validation.trial(choice.trial.ridge, [f.solve(r) for f in fits]) for r in _RIDGES]
    # One who asks for the least error gets it, however slight the gain.
    chosen = plainest([choice.trial, *trials], 0.0 if with_inputs else SLIGHT)
    for ridge, trial in zip(_RIDGES, trials, strict=True):
        if trial is chosen:
            return Choice(fit(model, record.samples).solve(ridge), trial, choice.form)
    return choice


class _Corrections:
    """The normal equations of all steps ahead.

    Each window is weighed by the inverse of its error, so that the fit minimises the mean error
    and not the mean square, which a few gusts and glitches of a real log would dominate.
    """

    def __init__(
        self, model: KoopmanModel, windows: Windows, with_inputs: bool, nonlinear_ridge: float
    ) -> None:
        self._model, (count, steps, width) = model, windows.inputs.shape
        known = model.known(windows.start, windows.inputs, windows.past(model))
        if not with_inputs:
            known, width = known[:, : known.shape[1] - (steps + model.past_inputs) * width], 0
        # A step sees only the inputs before it, which are the first regressors.
        unseen = width * np.repeat(np.arange(steps)[::-1], len(model.state_mean))
        self._is_seen = np.arange(known.shape[1])[:, None] < known.shape[1] - unseen
        # The further observables are trusted no more than in the one-step fit.
        further = slice(model.constant + 1, len(model.weights) - len(model.state_mean))
        self._penalty = np.zeros(known.shape[1])
        if np.isinf(nonlinear_ridge):
            known[:, further] = 0
        else:
            self._penalty[further] = nonlinear_ridge
        with np.errstate(all="ignore"):
            misses = model.frame.difference(windows.truth, windows.predicted(model))
        misses = misses.reshape(count, steps * len(model.state_mean))
        # A prediction that diverged is beyond correction.
        usable = (abs(misses) < 1e100).all(axis=1)
        known, misses = known[usable], misses[usable]
        self._sums = _weighted_sums(known, misses, misses)
        for _ in range(_REWEIGHTINGS):
            left = misses - known @ self._gains(_REWEIGHTING_RIDGE)
            self._sums = _weighted_sums(known, misses, left)

    def _gains(self, ridge: float) -> np.ndarray:
        gram, scale = self._sums.scaled()
        # The Cholesky factor of the first regressors is a corner of the whole, so one serves all.
        factor = np.linalg.cholesky(gram + np.diag(ridge + self._penalty))
        half = solve_triangular(factor, self._sums.moments / scale[:, None], lower=True)
        return np.asarray(solve_triangular(factor.T, half * self._is_seen) / scale[:, None])

    def solve(self, ridge: float) -> KoopmanModel:
        gains = self._gains(ridge).T
        by_step = gains.reshape(-1, len(self._model.state_mean), gains.shape[1])
        return dataclasses.replace(self._model, corrections=by_step)


def _weighted_sums(known: np.ndarray, misses: np.ndarray, errors: np.ndarray) -> Sums:
    squares = errors**2
    sizes = squares @ (1 / np.maximum(squares.sum(axis=0), 1e-300))
    # The floor keeps a window that happens to fit from taking all the weight.
    floor = max(0.01 * sizes.sum() / max(len(sizes), 1), 1e-12)
    weighted = known.T / np.sqrt(sizes + floor)
    return Sums(weighted @ known, weighted @ misses)
