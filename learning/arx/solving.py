"""The weights of an ARX model: by least squares, and its errors."""

from __future__ import annotations

import numpy as np

from ...blocks.arx.kernels import regressor, with_one
from ...blocks.arx.model import ARXModel
from .records import Part

_CHUNK = 600_000
"""Numbers of a regressor that are in memory at once."""
_ROUNDING = 1e-12
_STIFFNESS = 10 / 8**4
"""With nine knots, a second difference costs ten times what a weight does."""
_DIVERGED = 10.0
"""An error of more standard deviations counts as this many, so that all errors compare."""


def penalty_of(model: ARXModel) -> np.ndarray:
    """The matrix of a ridge of 1. It leaves the linear terms free.

    Additive weights also pay for bending from knot to knot. So an end knot, which few samples
    reach, follows its neighbours' trend.
    """
    kernel, (rules, size) = model.kernel, model.weights.shape
    by_rule = np.diag(np.arange(rules) > 0) * 1.0
    if kernel.name == "additive":
        bends = np.diff(np.eye(kernel.knots), 2, axis=0) * (kernel.knots - 1) ** 2
        by_rule[1:, 1:] += _STIFFNESS * np.kron(np.eye(size - 1), bends.T @ bends)
    return np.kron(by_rule, np.eye(size))


class LeastSquares:
    """Normal equations that many ridges and parts share.

    The linear terms are made orthonormal first, since samples in a row are nearly equal.
    """

    def __init__(self, model: ARXModel, whole: Part) -> None:
        self.model = model
        self._penalty = penalty_of(model)
        psi = with_one(model.xi(whole.u, whole.y, whole.rows))
        _, sizes, directions = np.linalg.svd(np.linalg.qr(psi, mode="r"))
        self._basis = directions.T / np.where(sizes > 1e-10 * sizes[0], sizes, np.inf)

    def sums(self, part: Part) -> np.ndarray:
        """ΦᵀΦ with Φᵀy as a last column. Those of two parts add up."""
        (rules, size), rows = self.model.weights.shape, part.rows
        xi, y = self.model.xi(part.u, part.y, rows), part.y[rows]
        total = np.zeros((rules * size, rules * size + 1))
        # Samples that are alike go together, so that a chunk can leave out most of the rules.
        order = np.lexsort(np.floor(xi.T[::-1])) if rules > 1 else np.arange(len(rows))
        for chunk in np.array_split(order, len(rows) * len(total) // _CHUNK + 1):
            strengths = self.model.kernel.strengths(xi[chunk])
            is_used = strengths.any(axis=0)
            phi = regressor(strengths[:, is_used], with_one(xi[chunk]))
            phi[:, :size] = phi[:, :size] @ self._basis
            used = np.flatnonzero(np.repeat(is_used, size))
            total[np.ix_(used, used)] += phi.T @ phi
            total[used, -1] += y[chunk] @ phi
        return total

    def _matrix(self, sums: np.ndarray, ridge: float) -> np.ndarray:
        # The triangles add up to 1, so some ridge is always needed.
        matrix: np.ndarray = sums[:, :-1] + max(ridge, _ROUNDING * np.trace(sums)) * self._penalty
        # A linear term that repeats another is a column of zeros by now.
        matrix[np.diag_indices(len(self._basis))] += 1e-15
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


def free_run_errors(
    model: ARXModel, weights: np.ndarray, part: Part, compiled: bool = False
) -> np.ndarray:
    """The mean square error with each of several weights."""
    rows, inside = part.windows()
    runs = model.free_runs(weights, part.u, part.y, rows[:, 0], rows.shape[1], compiled)
    return _mean_square((runs - part.y[rows])[:, inside])
