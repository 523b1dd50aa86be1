"""Chooses the form, the ridge and re-lifting by the error over many steps on held-out folds."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ...blocks.koopman import KoopmanModel
from .regression import Regression, Ridge
from .windows import Record, Windows, longest_run

_NONLINEAR_RIDGES = (0.0, 1e-4, 1e-2, 1.0, 100.0)
_INPUT_RIDGES = (0.1, 0.3, 1.0, 3.0)
_WINDOWS_PER_FOLD = 200
_WORTHWHILE = 0.97
"""A candidate replaces a plainer one only with less than this share of its error."""
_EXACT = 1e-7
"""Relative errors below this count as equal."""
_CLEARLY_BETTER = 0.7
"""Than holding the state, as a share of that error."""


class Trial(NamedTuple):
    """A candidate, as it was fitted without each fold."""

    ridge: Ridge
    models: list[KoopmanModel]
    errors: np.ndarray
    """The RMS error of each state over all steps, as a share of that of holding it."""


class Validation:
    """Tests on each fold a model that was fitted to the rest. Without folds, it tests on all."""

    def __init__(self, record: Record, folds: list[np.ndarray], horizon: int) -> None:
        self.record, self.folds = record, folds
        tested = folds or [record.samples]
        self.horizon = min(horizon, *map(longest_run, tested))
        self.windows = [record.windows_within(f, self.horizon, _WINDOWS_PER_FOLD) for f in tested]
        holding = _rms(part.truth - part.start[:, None] for part in self.windows)
        self._holding = np.where(holding > 0, holding, np.inf)

    def trial(self, ridge: Ridge, models: list[KoopmanModel]) -> Trial:
        pairs: Iterable[tuple[KoopmanModel, Windows]] = zip(models, self.windows, strict=True)
        with np.errstate(all="ignore"):
            errors = (
                _rms(part.predicted(model) - part.truth for model, part in pairs) / self._holding
            )
        return Trial(ridge, models, np.where(np.isnan(errors), np.inf, errors))


def _rms(misses: Iterable[np.ndarray]) -> np.ndarray:
    return np.asarray(np.sqrt(np.mean(np.concatenate(list(misses)) ** 2, axis=(0, 1))))


def best(trials: Iterable[Trial]) -> Trial:
    """Of trials that are given plainest first."""
    remaining = iter(trials)
    chosen = next(remaining)
    for trial in remaining:
        if trial.errors.mean() + _EXACT < _WORTHWHILE * chosen.errors.mean():
            chosen = trial
    return chosen


class Form:
    """A regression with the sums that its fits need."""

    def __init__(self, regression: Regression, validation: Validation) -> None:
        self._regression, self._validation = regression, validation
        self.sums = regression.sums(validation.record.samples)
        rests = [self.sums.without(regression.sums(fold)) for fold in validation.folds]
        self._training = rests or [self.sums]

    def trials(self, ridge: Ridge, relifts: Sequence[bool]) -> list[Trial]:
        models = [self._regression.solve(sums, ridge) for sums in self._training]
        return [
            self._validation.trial(ridge, [dataclasses.replace(m, relift=relift) for m in models])
            for relift in relifts
        ]

    def best(self, ridges: Sequence[Ridge], relifts: Sequence[bool]) -> Trial:
        by_relift = zip(*(self.trials(ridge, relifts) for ridge in ridges), strict=True)
        return best(best(trials) for trials in by_relift)

    def fitted(self, trial: Trial) -> KoopmanModel:
        """That candidate, fitted to all the samples."""
        model = self._regression.solve(self.sums, trial.ridge)
        return dataclasses.replace(model, relift=trial.models[0].relift)


class Choice(NamedTuple):
    model: KoopmanModel
    trial: Trial
    condition: float


def choose(
    regressions: Sequence[Regression],
    validation: Validation,
    relifts: Sequence[bool],
    ridge: float,
    adds_ridge: bool,
) -> Choice:
    """The best of the regressions and ways of lifting, each given plainest first."""
    ridges = [Ridge(ridge, more) for more in (_NONLINEAR_RIDGES if adds_ridge else [0.0])]
    forms = {each.model.bilinear: Form(each, validation) for each in regressions}
    plain = best(form.best(ridges, relifts) for form in forms.values())
    form, relift = forms[plain.models[0].bilinear], bool(plain.models[0].relift)
    model, trial = form.fitted(plain), plain
    if adds_ridge and len(model.input_mean) and plain.errors.max() > _CLEARLY_BETTER:
        # A pilot's inputs mostly answer disturbances that are not logged, so a prediction gains by
        # trusting them less. A controller's own inputs do act in full: it keeps the plain fit.
        shrunk = [plain.ridge._replace(inputs=more) for more in _INPUT_RIDGES]
        trial = best([plain, *(form.trials(each, [relift])[0] for each in shrunk)])
    if trial is not plain:
        model = dataclasses.replace(form.fitted(trial), control_weights=model.weights)
    return Choice(model, trial, form.sums.condition())
