"""The least-squares fit of one step."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from ...blocks.koopman import KoopmanModel
from ...engine import DiagramError
from .windows import Record

MAX_REGRESSORS = 5000
_ROWS_AT_ONCE = 4096
_ROUNDING = 1e-13
"""The least ridge, so that regressors that repeat each other leave the equations solvable."""


class Ridge(NamedTuple):
    """The weights on the size of the model, with each regressor scaled to unit RMS."""

    everything: float
    nonlinear: float = 0.0
    """More on the further observables and the bilinear terms. Infinity leaves them out."""


class Sums(NamedTuple):
    """The normal equations of some samples."""

    gram: np.ndarray
    moments: np.ndarray

    def plus(self, other: Sums) -> Sums:
        return Sums(self.gram + other.gram, self.moments + other.moments)

    def without(self, part: Sums) -> Sums:
        return Sums(self.gram - part.gram, self.moments - part.moments)

    def scaled(self) -> tuple[np.ndarray, np.ndarray]:
        """The Gram matrix once each regressor has unit RMS, and their scales."""
        squares = np.diag(self.gram)
        scale = np.sqrt(np.where(squares > 0, squares, 1.0))
        return self.gram / scale / scale[:, None], scale

    def condition(self) -> float:
        powers = np.linalg.eigvalsh(self.scaled()[0])
        return math.sqrt(powers[-1] / max(powers[0], 1e-16 * powers[-1]))


class Regression:
    """Of one form of model: linear or bilinear."""

    def __init__(self, model: KoopmanModel, record: Record, lifted: int) -> None:
        """`lifted` is the length of z."""
        self.model, self._record = model, record
        constant = model.constant
        driving = len(model.input_mean) * (model.past_inputs + 1)
        remembered = len(model.state_mean) * model.past_states
        # Each regressor is an element of z times a factor: 1, which is number 0, or an input.
        if model.bilinear:
            element, factor = np.divmod(np.arange(lifted * (driving + 1)), driving + 1)
        else:
            element = np.append(np.arange(lifted), np.full(driving, constant))
            factor = np.append(np.zeros(lifted), np.arange(1, driving + 1))
        is_nonlinear = (element > constant) | ((element < constant) & (factor > 0))
        self._is_nonlinear = np.pad(is_nonlinear, (0, remembered))
        self.size = len(self._is_nonlinear)
        self._has_input = np.pad(factor > 0, (0, remembered))
        columns = np.flatnonzero((element > constant) & (factor == 0))
        self._own_weights = columns, len(model.state_mean) + element[columns]
        """Where each further observable acts on itself."""

    def sums(self, samples: np.ndarray) -> Sums:
        gram: Any = 0.0
        moments: Any = 0.0
        for first in range(0, len(samples), _ROWS_AT_ONCE):
            regressors, changes = self._rows(samples[first : first + _ROWS_AT_ONCE])
            gram += regressors.T @ regressors
            moments += regressors.T @ changes
        return Sums(gram, moments)

    def _rows(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        model, steps = self.model, self._record.windows(samples, 1)
        now, later, past = steps.start, steps.truth[:, 0], steps.past(model)
        with np.errstate(all="ignore"):
            z, following = model.lift(now), model.lift(later, model.frame.yaw(now))
        if not (np.isfinite(z).all() and np.isfinite(following).all()):
            raise DiagramError(
                "an observable is NaN or infinite at some state of the data. Change it"
            )
        drive = model.drive(np.hstack([steps.inputs[:, 0], past.inputs]))
        if model.bilinear:
            factors = np.column_stack([np.ones(len(z)), drive])
            terms = [(z[:, :, None] * factors[:, None]).reshape(len(z), -1)]
        else:
            terms = [z, drive]
        changes = np.hstack([model.frame.difference(later, now), following - z])
        return np.hstack([*terms, past.changes]), changes

    def solve(self, sums: Sums, ridge: Ridge, with_inputs: bool = True) -> KoopmanModel:
        gram, scale = sums.scaled()
        penalty = np.where(self._is_nonlinear, ridge.nonlinear, 0.0)
        penalty += max(ridge.everything, _ROUNDING)
        if not with_inputs:
            penalty[self._has_input] = np.inf
        # An observable that the ridge suppresses should die out, and not stay as it is.
        weights, moments = np.zeros(sums.moments.shape), sums.moments / scale[:, None]
        if math.isinf(ridge.nonlinear):
            weights[self._own_weights] = -1
        else:
            moments[self._own_weights] -= ridge.nonlinear * scale[self._own_weights[0]]
        used = np.flatnonzero(np.isfinite(penalty))
        gram = gram[np.ix_(used, used)]
        gram[np.diag_indices_from(gram)] += penalty[used]
        weights[used] = np.linalg.solve(gram, moments[used]) / scale[used, None]
        return dataclasses.replace(self.model, weights=np.ascontiguousarray(weights.T))
