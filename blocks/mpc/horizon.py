"""Predicts over the horizon, and condenses that into the terms of a QP in the unknowns v."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ...engine import Context, Signal, is_live, is_zero
from ..control import square


class Prediction(NamedTuple):
    """A vector at each step, as an affine function of v."""

    values: Signal
    slopes: Signal
    """Of the shape (steps, elements, unknowns)."""

    def at(self, v: Signal) -> Signal:
        return self.values + (self.slopes.reshape(-1, len(v)) @ v).reshape(self.values.shape)

    def part(self, steps: slice) -> Prediction:
        return Prediction(self.values[steps], self.slopes[steps])

    def minus(self, other: Signal) -> Prediction:
        return Prediction(self.values - other, self.slopes)

    def changes(self, previous: Signal) -> Prediction:
        values, slopes = self
        before = np.vstack([previous, values[:-1]]), np.concatenate([0 * slopes[:1], slopes[:-1]])
        return Prediction(values - before[0], slopes - before[1])

    def bounded(self, low: Signal, high: Signal) -> tuple[Signal, ...]:
        """The constraints on the elements that have a bound: rows, and their two ends."""
        pairs = enumerate(zip(low, high, strict=True))
        which = [i for i, ends in pairs if is_live(ends) or np.isfinite(ends).any()]
        rows = self.slopes[:, which].reshape(len(self.values) * len(which), self.slopes.shape[-1])
        return rows, *(np.ravel((end - self.values)[:, which]) for end in (low, high))


def selection(horizon: int, moves: int, inputs: int) -> Any:
    """For each step, the matrix that picks its input from the unknowns. The last move is held."""
    picks = np.eye(moves * inputs).reshape(moves, inputs, -1)
    return picks[np.minimum(np.arange(horizon), moves - 1)]


def condense(model: tuple[Any, ...], feedback: Any, picks: Any, count: int) -> tuple[Any, Any]:
    """A linear model's inputs and first `count` states at each step, by (v, z, disturbance, 1)."""
    (A, B, c), (_, width, unknowns) = map(np.asarray, model), picks.shape
    basis = np.eye(unknowns + 2 * len(A) + 1)
    v, z, disturbance, one = np.split(basis, np.cumsum([unknowns, len(A), len(A)]))
    push = disturbance + np.outer(c, one)
    inputs: list[Any] = []
    gain, states = np.zeros(B.T.shape) + feedback, []
    for k, pick in enumerate(np.asarray(picks)):
        inputs.append(pick @ v - gain @ z if k < unknowns // width else inputs[-1])
        z = A @ z + B @ inputs[-1] + push
        states.append(z[:count])
    return np.array(inputs), np.array(states)


def from_condensed(maps: Any, z: Signal, disturbance: Signal) -> Prediction:
    known = np.concatenate([z, disturbance, [1.0]])
    return Prediction(maps[..., -len(known) :] @ known, maps[..., : -len(known)])


def along(
    context: Context, advance: Callable[..., Signal], inputs: Prediction, z: Signal, count: int
) -> Prediction:
    """The first `count` states, with the model linearised along the values of `inputs`."""
    size = len(z)

    def step(k: Signal, z: Signal, slopes: Signal) -> Signal:
        u, pick = inputs.values[k], inputs.slopes[k]
        z, jacobian = context.jacobian(lambda zu: advance(zu[:size], zu[size:]), np.append(z, u))
        # An infinite slope, as of sqrt at 0, says nothing about a step of any size.
        jacobian = np.where(np.isfinite(jacobian), jacobian, 0.0)
        slopes = jacobian @ np.vstack([slopes, pick])
        return (z, slopes), (z[:count], slopes[:count])

    steps, _, unknowns = inputs.slopes.shape
    return Prediction(*context.scan(step, steps, z, np.zeros((size, unknowns)))[-2:])


def cost(terms: Iterable[tuple[Signal, Prediction]]) -> tuple[Signal, Signal]:
    """H and g of ½ vᵀHv + gᵀv, from weights and the errors that they weigh."""
    H: Signal = 0.0
    g: Signal = 0.0
    for weight, (errors, slopes) in terms:
        if len(errors) and not is_zero(weight):
            turned, size = np.moveaxis(slopes, -1, 0), errors.shape[1]
            weighted = (turned.reshape(-1, size) @ square(weight, size)).reshape(len(turned), -1)
            H = H + weighted @ slopes.reshape(errors.size, -1)
            g = g + weighted @ errors.ravel()
    return H, g


def free_optimum(context: Context, H: Signal, g: Signal) -> Signal:
    if not is_live(H):
        return np.linalg.solve(H, -g)
    size = len(H)

    def eliminate(k: Signal, table: Signal) -> Signal:
        # Gauss-Jordan. H is positive definite, so it needs no pivoting.
        row, column, pivot = table[k], table[:, k], table[k, k]
        return (table - np.outer(column - (np.arange(size) == k), row / pivot),), ()

    return context.scan(eliminate, size, np.column_stack([H, -g]))[0][:, -1]
