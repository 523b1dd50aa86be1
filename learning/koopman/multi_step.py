"""The fit that minimises the error over many steps.

For each step ahead, least squares finds what the one-step model misses, from the start, its past
and the inputs up to that step. For a linear model this is the best linear predictor of each step.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy.linalg import solve_triangular

from ...blocks.koopman import KoopmanModel
from ...engine import DiagramError
from .regression import MAX_REGRESSORS, Sums
from .selection import Choice, Validation, best
from .windows import Windows

_RIDGES = (1e3, 1.0, 1e-2, 1e-4, 1e-6, 1e-9)
_MOST_VALUES = 8_000_000
"""In all windows together, which bounds the time and the memory."""


def refine(choice: Choice, validation: Validation) -> Choice:
    """The choice with corrections, whose ridge the folds choose."""
    record, steps, model = validation.record, validation.horizon, choice.model
    most = _MOST_VALUES // (steps * len(model.state_mean))
    by_fold = []
    for held, fold_model in zip(validation.folds or [[]], choice.trial.models, strict=True):
        rest = np.setdiff1d(record.samples, held)
        by_fold.append(_corrected(fold_model, record.windows_within(rest, steps, most), _RIDGES))
    trials = [
        validation.trial(choice.trial.ridge, list(each)) for each in zip(*by_fold, strict=True)
    ]
    trial = best(trials)
    ridge = next(ridge for ridge, each in zip(_RIDGES, trials, strict=True) if each is trial)
    (model,) = _corrected(model, record.windows_within(record.samples, steps, most), [ridge])
    return Choice(model, trial, choice.condition)


def _corrected(
    model: KoopmanModel, windows: Windows, ridges: Sequence[float]
) -> list[KoopmanModel]:
    """A model for each ridge."""
    count, steps, width = windows.inputs.shape
    known = model.known(windows.start, windows.inputs, windows.past(model)) if count else None
    if known is None or known.shape[1] > min(count, MAX_REGRESSORS):
        raise DiagramError(
            f"{count:,} windows of {steps} steps are too few for a multi-step fit, or it has over "
            f"{MAX_REGRESSORS:,} regressors. Lower the horizon, or record more"
        )
    with np.errstate(all="ignore"):
        misses = model.frame.difference(windows.truth, windows.predicted(model)).reshape(count, -1)
    if not np.isfinite(misses).all():
        raise DiagramError(
            f"the one-step model diverges within {steps} steps, so it cannot be refined. Lower the "
            "horizon, or leave the form, the ridge and re-lifting to the fit"
        )
    sums = Sums(known.T @ known, known.T @ misses)
    gram, scale = sums.scaled()
    # A step sees only the inputs before it, which are the first regressors. The Cholesky factor of
    # those is a corner of the whole factor, so one serves all steps.
    seen = len(gram) - width * np.repeat(np.arange(steps)[::-1], len(model.state_mean))
    is_seen = np.arange(len(gram))[:, None] < seen
    models = []
    for ridge in ridges:
        factor = np.linalg.cholesky(gram + ridge * np.eye(len(gram)))
        half = solve_triangular(factor, sums.moments / scale[:, None], lower=True)
        gains = solve_triangular(factor.T, half * is_seen) / scale[:, None]
        models.append(dataclasses.replace(model, corrections=gains.T.reshape(steps, -1, len(gram))))
    return models
