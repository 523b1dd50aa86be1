"""Fits ARX and quasi-ARX models to records, and chooses their settings."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...blocks.arx.kernels import MAX_PARAMETERS, default_knots
from ...blocks.arx.model import ARXModel
from ...engine import DiagramError, read_seconds, shown, suggest, whole_number
from .kernels import kernel_of
from .records import Records
from .refining import Refinement, best_refinement, refined
from .solving import LeastSquares, free_run_errors, one_step_errors

Choices = int | Iterable[int]
CRITERIA = ("validation", "aic", "fpe")
ORDERS = range(1, 5)
_RIDGES = 10.0 ** np.arange(6, -7, -1)
_REFINING_RIDGES = 10.0 ** np.arange(8, -3, -1)
_REFINING_KNOTS = (3, 5, 9)
_SHORT_RECORD = 5000
_MOST_FOLDS = 4
_LONGEST_DELAY, _DELAY_SAMPLES = 50, 10_000
_MARGIN = 0.02
"""A larger model must lower the held-out mean square error by this share."""


class _Shape(NamedTuple):
    na: int
    nb: int
    delay: int
    knots: int

    @property
    def size(self) -> int:
        return self.na + self.nb

    @property
    def lag(self) -> int:
        return max(self.na, self.delay + self.nb - 1)


@dataclasses.dataclass(frozen=True)
class _Options:
    kernel: str
    ridge: float | None
    validation: float
    components: int
    entries: Sequence[int] | None
    seed: int


def fit_arx(
    u: Any,
    y: Any,
    na: Choices = ORDERS,
    nb: Choices = ORDERS,
    delay: Choices = 1,
    kernel: str = "linear",
    *,
    knots: Choices | None = None,
    ridge: float | None = None,
    criterion: str = "validation",
    validation: float = 0.25,
    refine: bool = False,
    components: int = 2,
    entries: Sequence[int] | None = None,
    sample_time: float | str | None = None,
    seed: int = 0,
) -> ARXModel:
    """A model of y(t) from `na` past outputs and `nb` values of each input, from u(t − delay) back.

    `u` has a column for each input; several records come as lists. Of several values of `na`,
    `nb`, `delay` or `knots`, the `criterion` chooses. The last share `validation` of each record
    chooses the ridge, and the weights are then fitted on everything. `refine` goes on to lower
    the free-run error, if that holds on the validation part too.
    """
    if criterion not in CRITERIA:
        raise DiagramError(f"there is no criterion '{criterion}'. {suggest(criterion, CRITERIA)}")
    if not (isinstance(validation, float) and 0 < validation < 1):
        raise DiagramError(f"validation = {shown(validation)}: give a share between 0 and 1")
    if ridge is not None and not (isinstance(ridge, float | int) and 0 <= ridge < math.inf):
        raise DiagramError(f"ridge = {shown(ridge)}: give a number from 0 on, or leave it out")
    seconds = read_seconds("sample_time", sample_time)
    if knots is None:
        knots = _REFINING_KNOTS if refine and kernel == "additive" else default_knots(kernel)
    given = ("na", na, 0), ("nb", nb, 1), ("delay", delay, 0), ("knots", knots, 2)
    shapes = [_Shape(*values) for values in itertools.product(*(_choices(*g) for g in given))]
    records = Records(u, y)
    options = _Options(kernel, ridge, validation, components, entries, seed)
    if len(shapes) > 1:
        shapes = [_best_shape(records, shapes, options, criterion, refine)]
    fit = _Fit(records, shapes[0], shapes[0].lag, options)
    return dataclasses.replace(fit.refined_model() if refine else fit.model, sample_time=seconds)


def likely_delays(us: Sequence[Any], ys: Sequence[Any]) -> list[int]:
    """1, and those near the dead time that suits a small linear model of the longest record."""
    u, y = (
        part[:_DELAY_SAMPLES] for part in max(zip(us, ys, strict=True), key=lambda r: len(r[1]))
    )
    delays = range(1, min(len(y) // 20, _LONGEST_DELAY) + 1)
    try:
        best = fit_arx(u, y, 2, 2, delays or 1, criterion="aic").delay
    except DiagramError:
        # The fit that follows names what is wrong with the data, if all of it is as bad.
        return [1]
    return [1] if best == 1 else sorted({1, best - 1, best, best + 1})


def _choices(name: str, values: Any, least: int) -> list[int]:
    is_several = isinstance(values, Iterable) and not isinstance(values, str)
    values = list(values) if is_several else [values]
    return [whole_number(name, value, least) for value in values or [values]]


def _best_shape(
    records: Records, shapes: list[_Shape], options: _Options, criterion: str, refine: bool
) -> _Shape:
    """The smallest shape that scores about as well as any. All are scored on the same rows."""
    lag, scores = max(shape.lag for shape in shapes), dict[_Shape, float]()
    margin = _MARGIN if criterion == "validation" else 0

    def best_with(more: Iterable[_Shape]) -> _Shape:
        for shape in more:
            if shape not in scores:
                scores[shape] = _Fit(records, shape, lag, options).score(criterion, refine)
        good = [shape for shape, score in scores.items() if score <= min(scores.values()) + margin]
        return min(good, key=lambda shape: (shape.size, shape.knots, scores[shape]))

    if not (refine and criterion == "validation"):
        # The largest comes first, so that a refusal comes before the work.
        return best_with(sorted(shapes, key=lambda shape: -shape.size))
    # Refining is slow, so the orders grow only while that helps, and the knots come after.
    fewest = min(shape.knots for shape in shapes)
    for size in sorted({shape.size for shape in shapes}):
        best = best_with(s for s in shapes if s.size == size and s.knots == fewest)
        if size >= best.size + 2:
            break
    return best_with(shape for shape in shapes if shape[:3] == best[:3])


class _Fit:
    """A model of one shape, fitted on the rows that have `lag` samples before them."""

    def __init__(self, records: Records, shape: _Shape, lag: int, options: _Options) -> None:
        self.options = options
        self._split = functools.partial(records.split, lag, options.validation)
        self.whole, self.training, self.held = self._split()
        self.blank = self._blank(records, shape, lag)
        self.solver = LeastSquares(self.blank, self.whole)
        self.training_sums = self.solver.sums(self.training)
        self.sums = self.training_sums + self.solver.sums(self.held)

    def _blank(self, records: Records, shape: _Shape, lag: int) -> ARXModel:
        """The model, with its kernel and weights of zero."""
        options, (na, nb, delay, knots) = self.options, shape
        size = na + nb * records.inputs
        least = math.ceil(max((size + 2) / (1 - options.validation), 2 / options.validation))
        if len(self.whole.rows) < least:
            raise DiagramError(
                f"too few samples: {len(records.y)}, where na = {na}, nb = {nb} and delay = "
                f"{delay} need {least + lag} in one record. Record more, or lower the orders"
            )
        unset: Any = None
        model = ARXModel(na, nb, delay, unset, unset, records.means, records.scales)
        newest = [*range(min(na, 1)), *range(na, na + records.inputs)]
        entries = newest if options.entries is None else options.entries
        xi = model.xi(records.u, records.y, self.whole.rows)
        kernel = kernel_of(xi, options.kernel, knots, options.components, entries, options.seed)
        if (count := kernel.rules * (size + 1)) > MAX_PARAMETERS:
            raise DiagramError(
                f"the model would have {count:,} parameters, over {MAX_PARAMETERS:,}. "
                "Lower na, nb or knots"
            )
        kernel = dataclasses.replace(kernel, extend=True)
        limits = None if kernel.name == "linear" else records.limits()
        weights = np.zeros((kernel.rules, size + 1))
        return dataclasses.replace(model, kernel=kernel, weights=weights, limits=limits)

    def _ridges(self, choices: np.ndarray) -> list[float]:
        if self.options.kernel == "linear":
            return [0.0]
        return choices.tolist() if self.options.ridge is None else [float(self.options.ridge)]

    @functools.cached_property
    def _validated(self) -> tuple[float, float]:
        """The best held-out score, and its ridge."""
        ridges = self._ridges(_RIDGES)
        tries = np.stack([self.solver.weights(self.training_sums, ridge) for ridge in ridges])
        # One step alone overlooks a model that drifts, and no free run follows an unstable plant.
        errors = [f(self.blank, tries, self.held) for f in (one_step_errors, free_run_errors)]
        scores = np.mean(np.log(errors), axis=0)
        best = int(scores.argmin())
        return float(scores[best]), ridges[best]

    @functools.cached_property
    def model(self) -> ARXModel:
        ridges = self._ridges(_RIDGES)
        ridge = ridges[0] if len(ridges) == 1 else self._validated[1]
        weights = self.solver.weights(self.sums, ridge)
        return dataclasses.replace(self.blank, weights=weights, ridge=ridge)

    def score(self, criterion: str, refine: bool) -> float:
        """A logarithm of the error that new data would show."""
        if criterion == "validation":
            return math.log(self._refinement.error) if refine else self._validated[0]
        model, count = self.model, len(self.whole.rows)
        fit = math.log(one_step_errors(model, model.weights[None], self.whole)[0])
        free = self.solver.freedom(self.sums, model.ridge)
        if criterion == "aic":
            return fit + 2 * free / count
        return fit + math.log((count + free) / max(count - free, 1e-9))

    @functools.cached_property
    def _refinement(self) -> Refinement:
        is_short = len(self.whole.rows) < _SHORT_RECORD
        # One short validation part is too easily suited by chance.
        count = min(int(1 / self.options.validation), _MOST_FOLDS) if is_short else 1
        folds = [self._split(fold)[1:] for fold in range(count)]
        ridges = self._ridges(_REFINING_RIDGES[:: 1 if is_short else 2])
        folds = [(training, held) for training, held in folds if len(held.rows)]
        return best_refinement(self.solver, folds, self.model.ridge, ridges)

    def refined_model(self) -> ARXModel:
        _, first_ridge, ridges = self._refinement
        weights = self.solver.weights(self.sums, first_ridge)
        for ridge in ridges:
            weights = refined(self.blank, weights, ridge, self.whole)
        before, after = free_run_errors(
            self.blank, np.stack([self.model.weights, weights]), self.held
        )
        if not ridges or after >= before:
            return self.model
        return dataclasses.replace(self.blank, weights=weights, ridge=ridges[-1], refined=True)


load_arx = ARXModel.load
