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
from .selection import Choice, Validation, plainest
from .windows import Windows

_RIDGES = (1.0, 1e-2, 1e-4, 1e-6, 1e-9)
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
        return _Corrections(model, record.windows_within(samples, steps, most), with_inputs)

    rests = [np.setdiff1d(record.samples, fold) for fold in validation.folds] or [record.samples]
    fits = [fit(*pair) for pair in zip(choice.trial.models, rests, strict=True)]
    trials = [validation.trial(choice.trial.ridge, [f.solve(r) for f in fits]) for r in _RIDGES]
    # One who asks for the least error gets it, however slight the gain.
    chosen = (
        plainest([choice.trial, *trials], 0.0) if with_inputs else plainest([choice.trial, *trials])
    )
    for ridge, trial in zip(_RIDGES, trials, strict=True):
        if trial is chosen:
            return Choice(fit(model, record.samples).solve(ridge), trial, choice.form)
    return choice


class _Corrections:
    """The normal equations of all steps ahead."""

    def __init__(self, model: KoopmanModel, windows: Windows, with_inputs: bool) -> None:
        self._model, (count, steps, width) = model, windows.inputs.shape
        known = model.known(windows.start, windows.inputs, windows.past(model))
        if not with_inputs:
            known, width = known[:, : known.shape[1] - (steps + model.past_inputs) * width], 0
        with np.errstate(all="ignore"):
            misses = model.frame.difference(windows.truth, windows.predicted(model))
        misses = misses.reshape(count, steps * len(model.state_mean))
        # A prediction that diverged is beyond correction.
        usable = np.isfinite(misses).all(axis=1)
        self._sums = Sums(known[usable].T @ known[usable], known[usable].T @ misses[usable])
        # A step sees only the inputs before it, which are the first regressors.
        unseen = width * np.repeat(np.arange(steps)[::-1], len(model.state_mean))
        self._is_seen = np.arange(known.shape[1])[:, None] < known.shape[1] - unseen

    def solve(self, ridge: float) -> KoopmanModel:
        gram, scale = self._sums.scaled()
        # The Cholesky factor of the first regressors is a corner of the whole, so one serves all.
        factor = np.linalg.cholesky(gram + ridge * np.eye(len(gram)))
        half = solve_triangular(factor, self._sums.moments / scale[:, None], lower=True)
        gains = solve_triangular(factor.T, half * self._is_seen) / scale[:, None]
        by_step = gains.T.reshape(-1, len(self._model.state_mean), len(gram))
        return dataclasses.replace(self._model, corrections=by_step)
