"""Predicts over the horizon, as a function of the unknowns v of the QP."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...engine import Context, Signal

Advance = Callable[[Signal, Signal, Signal], Signal]
"""The next z, from z, the input and the number of the step."""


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


def selection(horizon: int, moves: int, inputs: int) -> Any:
    """For each step, the matrix that picks its input from the unknowns. The last move is held."""
    picks = np.eye(moves * inputs).reshape(moves, inputs, -1)
    return picks[np.minimum(np.arange(horizon), moves - 1)]


class Linear(NamedTuple):
    """z⁺ = Az + Bu + c + Ed. `gain` is a feedback that keeps the predictions of z small."""

    A: Any
    B: Any
    c: Any
    E: Any
    gain: Any = 0.0


def condense(model: Linear, picks: Any, observed: Any) -> tuple[Any, Any]:
    """The inputs and `observed` · z at each step, by (v, z, disturbance, each step's d, 1)."""
    (A, B, c, E, gain), (steps, width, unknowns) = map(np.asarray, model), picks.shape
    sizes = [unknowns, len(A), len(A), steps * E.shape[1], 1]
    v, z, disturbance, measured, one = np.split(np.eye(sum(sizes)), np.cumsum(sizes[:-1]))
    push, gain = disturbance + np.outer(c, one), np.zeros(B.T.shape) + gain
    inputs: list[Any] = []
    outputs = []
    for k, d in enumerate(np.split(measured, steps)):
        is_free = k < unknowns // width
        inputs.append(v[k * width :][:width] - gain @ z if is_free else inputs[-1])
        z = A @ z + B @ inputs[-1] + E @ d + push
        outputs.append(np.asarray(observed) @ z)
    return np.array(inputs), np.array(outputs)


def from_condensed(maps: Any, known: Signal) -> Prediction:
    return Prediction(maps[..., -len(known) :] @ known, maps[..., : -len(known)])


def along(
    context: Context, advance: Advance, inputs: Prediction, z: Signal, count: int
) -> Prediction:
    """The first `count` states, with the model linearised along the values of `inputs`."""

    def step(k: Signal, z: Signal, slopes: Signal) -> Signal:
        z, jacobian = _linearised(context, advance, k, z, inputs.values[k])
        slopes = jacobian @ np.vstack([slopes, inputs.slopes[k]])
        return (z, slopes), (z[:count], slopes[:count])

    steps, _, unknowns = inputs.slopes.shape
    return Prediction(*context.scan(step, steps, z, np.zeros((len(z), unknowns)))[-2:])


def stages_along(context: Context, advance: Advance, inputs: Signal, z: Signal) -> Signal:
    """The same model as [A B] and c for each step, in z⁺ = Az + Bu + c."""

    def step(k: Signal, z: Signal) -> Signal:
        following, jacobian = _linearised(context, advance, k, z, inputs[k])
        return (following,), (jacobian, following - jacobian @ np.append(z, inputs[k]))

    return context.scan(step, len(inputs), z)[1:]


def _linearised(context: Context, advance: Advance, k: Signal, z: Signal, u: Signal) -> Signal:
    size = len(z)
    following, jacobian = context.jacobian(
        lambda zu: advance(zu[:size], zu[size:], k), np.append(z, u)
    )
    # An infinite slope, as of sqrt at 0, says nothing about a step of any size.
    return following, np.where(np.isfinite(jacobian), jacobian, 0.0)
