"""Refines an ARX model on its free-run error, which least squares does not minimise."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...blocks.arx.model import ARXModel
from .records import Part
from .solving import LeastSquares, free_run_errors, penalty_of

_LINEAR = 1e14
"""A ridge that leaves only the linear terms."""
_GIVE_UP = 1.2
"""The ridge is relaxed until the held-out error has twice been this many times its best."""
_LEAST_DAMPING = 1e-12
_DAMPINGS = 10.0 ** np.arange(-2, 3)
_MOST_ITERATIONS = 30
_LEAST_PROGRESS = 2e-3
_NUDGE = 1e-6


class Refinement(NamedTuple):
    """Least squares with `first_ridge`, then a refinement with each of `ridges` in turn."""

    error: float
    first_ridge: float
    ridges: list[float]


def best_refinement(
    solver: LeastSquares, folds: list[tuple[Part, Part]], plain_ridge: float, ridges: list[float]
) -> Refinement:
    """The one with the least held-out error, which may be none at all.

    It starts from the plain fit, or from the linear one, whose free run is the safer start.
    """
    model, sums = solver.model, [solver.sums(training) for training, _ in folds]

    def error(weights: list[np.ndarray]) -> float:
        pairs = zip(weights, folds, strict=True)
        return float(
            np.mean(
                [free_run_errors(model, w[None], held, compiled=True) for w, (_, held) in pairs]
            )
        )

    plain, linear = ([solver.weights(part, r) for part in sums] for r in (plain_ridge, _LINEAR))
    found = [Refinement(error(plain), plain_ridge, [])]
    routes = [(plain_ridge, plain, [plain_ridge])]
    if model.kernel.rules > 1:
        routes.append((_LINEAR, linear, ridges))
    for first, weights, route in routes:
        errors: list[float] = []
        for count, ridge in enumerate(route, 1):
            pairs = zip(weights, folds, strict=True)
            weights = [refined(model, w, ridge, training) for w, (training, _) in pairs]
            errors.append(error(weights))
            found.append(Refinement(errors[-1], first, route[:count]))
            if min(errors[-2:]) > _GIVE_UP * min(errors):
                break
    return min(found, key=lambda refinement: refinement.error)


def refined(model: ARXModel, weights: np.ndarray, ridge: float, part: Part) -> np.ndarray:
    """Levenberg–Marquardt on the squared free-run error and the ridge, from `weights`."""
    penalty = ridge * penalty_of(model)

    def costs(tries: np.ndarray) -> np.ndarray:
        errors = free_run_errors(model, tries, part, compiled=True) * len(part.rows)
        flat = tries.reshape(len(tries), -1)
        total: np.ndarray = errors + np.sum(flat @ penalty * flat, axis=1)
        return total

    cost, damping = costs(weights[None])[0], 1e-6
    for _ in range(_MOST_ITERATIONS):
        with np.errstate(all="ignore"):
            curvature, slope = _gauss_newton(model, weights, part)
        if not np.isfinite(curvature).all():
            break
        sizes, directions = np.linalg.eigh(curvature + penalty)
        along = (slope - penalty @ weights.ravel()) @ directions
        # Several dampings cost little more than one, since their free runs go side by side.
        for dampings in (damping * _DAMPINGS, 1e5 * damping * _DAMPINGS):
            moves = along / (abs(sizes) + dampings[:, None] * sizes[-1]) @ directions.T
            tries = weights + moves.reshape(-1, *weights.shape)
            found = costs(tries)
            if found.min() < cost:
                break
        else:
            break
        best, progress = found.argmin(), 1 - found.min() / cost
        weights, cost, damping = tries[best], found[best], max(dampings[best], _LEAST_DAMPING)
        if progress < _LEAST_PROGRESS:
            break
    return weights


def _gauss_newton(model: ARXModel, weights: np.ndarray, part: Part) -> tuple[np.ndarray, ...]:
    """JᵀJ and Jᵀe of the free runs, where J(t) = Φ(t) + Σ ∂y(t)/∂y(t−i) · J(t−i)."""
    from scipy.linalg.lapack import dtbtrs

    rows, inside = part.windows()
    starts, steps = rows[:, 0], rows.shape[1]
    (runs,) = model.free_runs(weights[None], part.u, part.y, starts, steps, compiled=True)
    curvature, slope = np.zeros((weights.size, weights.size)), np.zeros(weights.size)
    for window, mask, run in zip(rows, inside, runs, strict=True):
        window, run = window[mask], run[mask]
        xi = model.xi(part.u, part.y, window)
        bands = np.ones((model.na + 1, len(run)))
        lags = range(1, min(model.na + 1, len(run)))
        for lag in lags:
            xi[lag:, lag - 1] = run[:-lag]
        for lag in lags:
            nudged = model.next_y(weights, xi + _NUDGE * np.eye(xi.shape[1])[lag - 1])
            bands[lag, :-lag] = ((run - nudged) / _NUDGE)[lag:]
        is_free = ~np.isin(run, model.limits or ())
        jacobian, _ = dtbtrs(bands, model.phi(xi) * is_free[:, None], uplo="L")
        curvature += jacobian.T @ jacobian
        slope += (part.y[window] - run) @ jacobian
    return curvature, slope
