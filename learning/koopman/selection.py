"""Chooses the form, the ridge and re-lifting by the error over many steps on held-out folds."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ...blocks.koopman import KoopmanModel
from .regression import Regression, Ridge, Sums
from .windows import Record, longest_run

_NONLINEAR_RIDGES = (np.inf, 1.0, 1e-2, 0.0, 1e-4)
"""Plainest first. The last is too slight to make a model plainer, so it has to predict better."""
_INPUT_SHARES = (0.7, 0.5, 0.3, 0.2, 0.1)
_WINDOWS_PER_FOLD = 200
SLIGHT = 0.03
"""A plainer candidate wins if its error is at most this share above the least."""
_MARKED = 0.1
"""The same for the form and for re-lifting, which can diverge outside the data."""
_EXACT = 1e-7
"""Relative errors below this count as equal."""
_WEAK = 0.7
"""A model is weak if, for some state, it keeps this share of the error of holding that state."""


class Trial(NamedTuple):
    """A candidate, as it was fitted without each fold."""

    ridge: Ridge
    models: list[KoopmanModel]
    errors: np.ndarray
    """The mean error of each state over all steps, as a share of that of holding it."""


class Validation:
    """Tests on each fold a model that was fitted to the rest. Without folds, it tests on all."""

    def __init__(self, record: Record, folds: list[np.ndarray], horizon: int) -> None:
        self.record, self.folds = record, folds
        tested = folds or [record.samples]
        self.horizon = min(horizon, *map(longest_run, tested))
        self.windows = [record.windows_within(f, self.horizon, _WINDOWS_PER_FOLD) for f in tested]
        holding = _mean_error(part.truth - part.start[:, None] for part in self.windows)
        self._holding = np.where(holding > 0, holding, np.inf)

    def trial(self, ridge: Ridge, models: list[KoopmanModel]) -> Trial:
        pairs = zip(models, self.windows, strict=True)
        with np.errstate(all="ignore"):
            errors = (
                _mean_error(part.predicted(model) - part.truth for model, part in pairs)
                / self._holding
            )
        return Trial(ridge, models, np.where(np.isnan(errors), np.inf, errors))


def _mean_error(misses: Iterable[np.ndarray]) -> np.ndarray:
    """Not the RMS, which a few gusts and glitches of a real log would dominate."""
    return np.asarray(np.mean(abs(np.concatenate(list(misses))), axis=(0, 1)))


def plainest(trials: Sequence[Trial], margin: float = SLIGHT) -> Trial:
    """The first of the trials whose error is within the margin of the least."""
    enough = (1 + margin) * min(trial.errors.mean() for trial in trials) + _EXACT
    return next(trial for trial in trials if trial.errors.mean() <= enough)


class Form:
    """A regression, linear or bilinear, with the sums that its fits need."""

    def __init__(self, regression: Regression, validation: Validation) -> None:
        self._regression, self._validation = regression, validation
        self._held = [regression.sums(fold) for fold in validation.folds]
        never_held = np.setdiff1d(validation.record.samples, np.hstack([[], *validation.folds]))
        self.sums = functools.reduce(Sums.plus, self._held, regression.sums(never_held))

    def _training(self) -> Iterable[Sums]:
        """Made one at a time, because each is as large as the square of the regressors."""
        return map(self.sums.without, self._held) if self._held else [self.sums]

    def trials(self, ridges: Sequence[Ridge], relifts: Sequence[bool]) -> list[Trial]:
        """For each way of lifting, the trial of the ridge that suits it."""
        found: dict[bool, list[Trial]] = {relift: [] for relift in relifts}
        for ridge in ridges:
            fits = [self._regression.solve(sums, ridge) for sums in self._training()]
            for relift in relifts:
                models = [dataclasses.replace(fit, relift=relift) for fit in fits]
                found[relift].append(self._validation.trial(ridge, models))
        return [plainest(trials) for trials in found.values()]

    def without_inputs(self, ridge: Ridge) -> list[KoopmanModel]:
        """Fits in which the inputs have no effect: to all the samples, then without each fold."""
        every = itertools.chain([self.sums], self._training())
        return [self._regression.solve(sums, ridge, with_inputs=False) for sums in every]

    def fitted(self, trial: Trial) -> KoopmanModel:
        """That candidate, fitted to all the samples."""
        model = self._regression.solve(self.sums, trial.ridge)
        return dataclasses.replace(model, relift=trial.models[0].relift)


class Choice(NamedTuple):
    model: KoopmanModel
    trial: Trial
    form: Form

    @property
    def is_weak(self) -> bool:
        return bool(self.trial.errors.max() > _WEAK)


def choose(
    forms: Sequence[Form], relifts: Sequence[bool], ridge: float, adds_ridge: bool
) -> Choice:
    """The best of the forms and of the ways of lifting, each given plainest first."""
    ridges = [Ridge(ridge, more) for more in (_NONLINEAR_RIDGES if adds_ridge else [0.0])]
    pairs = [(trial, form) for form in forms for trial in form.trials(ridges, relifts)]
    chosen = plainest([trial for trial, _ in pairs], _MARKED)
    form = next(form for trial, form in pairs if trial is chosen)
    return Choice(form.fitted(chosen), chosen, form)


def shrink_inputs(choice: Choice, validation: Validation) -> Choice:
    """The choice with less effect of the inputs, if it then predicts better.

    A pilot's inputs mostly answer disturbances that are not logged, so a prediction gains by
    trusting them less. The fit is blended with one that has no inputs. That scales all their
    weights alike, where a ridge could turn the answer to an input round.
    """
    model, plain, form = choice
    blind, *blind_folds = form.without_inputs(plain.ridge)
    trials = []
    for share in _INPUT_SHARES:
        pairs = zip(plain.models, blind_folds, strict=True)
        trials.append(validation.trial(plain.ridge, [_blend(*pair, share) for pair in pairs]))
    chosen = plainest([plain, plainest(trials, 0.0)])
    if chosen is plain:
        return choice
    return Choice(_blend(model, blind, chosen.models[0].input_share), chosen, form)


def _blend(whole: KoopmanModel, blind: KoopmanModel, share: float) -> KoopmanModel:
    weights = share * whole.weights + (1 - share) * blind.weights
    return dataclasses.replace(
        whole, weights=weights, control_weights=whole.weights, input_share=share
    )
