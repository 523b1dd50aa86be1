"""The weights of an ARX model: by least squares, and refined on the free-run error."""

from __future__ import annotations

import numpy as np

from ..blocks.arx_kernels import with_one
from ..blocks.arx_model import ARXModel
from .arx_records import Part

_CHUNK = 1_000_000
"""Numbers of a regressor that are in memory at once."""
_ROUNDING = 1e-12
_DIVERGED = 10.0
"""An error of more standard deviations counts as this many, so that all errors compare."""
_DAMPINGS = 10.0 ** np.arange(-2, 3)
_MOST_ITERATIONS = 30
_LEAST_PROGRESS = 2e-3
_NUDGE = 1e-6


class LeastSquares:
    """Normal equations that many ridges and parts share. The ridge is on the nonlinear terms.

    The linear terms are made orthonormal first, since samples in a row are nearly equal.
    """

    def __init__(self, model: ARXModel, whole: Part) -> None:
        self.model = model
        psi = with_one(model.xi(whole.u, whole.y, whole.rows))
        _, sizes, directions = np.linalg.svd(np.linalg.qr(psi, mode="r"))
        self._basis = directions.T / np.where(sizes > 1e-10 * sizes[0], sizes, np.inf)

    def sums(self, part: Part) -> np.ndarray:
        """ΦᵀΦ with Φᵀy as a last column. Those of two parts add up."""
        count, linear, rows = self.model.weights.size, len(self._basis), part.rows
        total = np.zeros((count, count + 1))
        for chunk in np.array_split(rows, len(rows) * count // _CHUNK + 1):
            phi = self.model.phi(self.model.xi(part.u, part.y, chunk))
            phi[:, :linear] = phi[:, :linear] @ self._basis
            total[:, :-1] += phi.T @ phi
            total[:, -1] += part.y[chunk] @ phi
        return total

    def _matrix(self, sums: np.ndarray, ridge: float) -> np.ndarray:
        # The triangles add up to 1, so some ridge is always needed.
        penalty = np.full(len(sums), max(ridge, _ROUNDING * np.trace(sums)))
        penalty[: len(self._basis)] = _ROUNDING**1.25
        matrix: np.ndarray = sums[:, :-1] + np.diag(penalty)
        return matrix

    def weights(self, sums: np.ndarray, ridge: float) -> np.ndarray:
        weights = np.linalg.solve(self._matrix(sums, ridge), sums[:, -1])
        weights = weights.reshape(self.model.weights.shape)
        weights[0] = self._basis @ weights[0]
        return weights

    def freedom(self, sums: np.ndarray, ridge: float) -> float:
        """How many parameters the ridge leaves free."""
        return float(np.trace(np.linalg.solve(self._matrix(sums, ridge), sums[:, :-1])))


def _mean_square(errors: np.ndarray) -> np.ndarray:
    bounded = np.fmin(abs(errors), _DIVERGED)
    # Below the floor, two models differ only by rounding.
    squares: np.ndarray = np.maximum(np.mean(bounded**2, axis=-1), 1e-20)
    return squares


def one_step_errors(model: ARXModel, weights: np.ndarray, part: Part) -> np.ndarray:
    """The mean square error with each of several weights."""
    chunks = np.array_split(part.rows, len(part.rows) * weights.size // (20 * _CHUNK) + 1)
    errors = [model.next_y(weights, model.xi(part.u, part.y, c)) - part.y[c] for c in chunks]
    return _mean_square(np.concatenate(errors, axis=-1))


def free_run_errors(model: ARXModel, weights: np.ndarray, part: Part) -> np.ndarray:
    """The mean square error with each of several weights."""
    rows, inside = part.windows()
    runs = model.free_runs(weights, part.u, part.y, rows[:, 0], rows.shape[1])
    return _mean_square((runs - part.y[rows])[:, inside])


def refined(model: ARXModel, weights: np.ndarray, ridge: float, part: Part) -> np.ndarray:
    """Levenberg–Marquardt on the squared free-run error and the ridge, from `weights`."""
    penalty = np.full(weights.shape, ridge)
    penalty[0] = 0

    def costs(tries: np.ndarray) -> np.ndarray:
        errors = free_run_errors(model, tries, part) * len(part.rows)
        total: np.ndarray = errors + np.sum(penalty * tries**2, axis=(1, 2))
        return total

    cost, damping = costs(weights[None])[0], 1e-6
    for _ in range(_MOST_ITERATIONS):
        with np.errstate(all="ignore"):
            curvature, slope = _gauss_newton(model, weights, part)
        if not np.isfinite(curvature).all():
            break
        sizes, directions = np.linalg.eigh(curvature + np.diag(penalty.ravel()))
        along = (slope - (penalty * weights).ravel()) @ directions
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
        weights, cost, damping = tries[best], found[best], max(dampings[best], _ROUNDING)
        if progress < _LEAST_PROGRESS:
            break
    return weights


def _gauss_newton(model: ARXModel, weights: np.ndarray, part: Part) -> tuple[np.ndarray, ...]:
    """JᵀJ and Jᵀe of the free runs, where J(t) = Φ(t) + Σ ∂y(t)/∂y(t−i) · J(t−i)."""
    from scipy.linalg.lapack import dtbtrs

    rows, inside = part.windows()
    runs = model.free_runs(weights[None], part.u, part.y, rows[:, 0], rows.shape[1])[0]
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
        jacobian, _ = dtbtrs(bands, model.phi(xi), uplo="L")
        curvature += jacobian.T @ jacobian
        slope += (part.y[window] - run) @ jacobian
    return curvature, slope
