"""Predicts over the horizon, as a function of the unknowns v of the QP."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...engine import Context, Signal, is_live


class Nonlinear(NamedTuple):
    """A model, and where to linearise it.

    That is along the last hit's prediction, which kept the limits. A new run of the last plan
    could stray far from it, if the plant is unstable.
    """

    advance: Callable[[Signal, Signal, Signal], Signal]
    """The next z, from z, the input and the number of the step."""
    path: Signal
    """The plant's state before each step."""
    has_path: Signal

    def linearised(self, context: Context, k: Signal, z: Signal, u: Signal) -> Signal:
        """The next z, and its slopes by z and u."""
        size, count = len(z), self.path.shape[1]
        point = np.where(self.has_path & (k > 0), self.path[k], z[:count])
        following, jacobian = context.jacobian(
            lambda zu: self.advance(zu[:size], zu[size:], k), np.concatenate([point, z[count:], u])
        )
        # An infinite slope, as of sqrt at 0, says nothing about a step of any size.
        jacobian = np.where(np.isfinite(jacobian), jacobian, 0.0)
        return following + jacobian[:, :count] @ (z[:count] - point), jacobian


class Prediction(NamedTuple):
    """A vector at each step, as an affine function of v.

    Slopes that change during the run are taken a step at a time, so that they are never copied.
    """

    values: Signal
    slopes: Signal
    """Of the shape (steps, elements, unknowns)."""

    def at(self, context: Context, v: Signal) -> Signal:
        values, slopes = self
        if is_live(slopes):
            return values + context.scan(lambda k: ((), (slopes[k] @ v,)), len(slopes))[0]
        return values + (slopes.reshape(-1, len(v)) @ v).reshape(values.shape)

    def weighed(self, context: Context, weight: Signal) -> tuple[Signal, Signal]:
        """The Hessian and the gradient at v = 0 of ½ Σ eᵀ · weight · e, over the vectors e."""
        values, slopes = self
        if not is_live(slopes):
            return _weighed(values, slopes, weight)

        def add(k: Signal, H: Signal, g: Signal) -> Signal:
            hessian, gradient = _weighed(values[k][None], slopes[k][None], weight)
            return (H + hessian, g + gradient), ()

        unknowns = slopes.shape[-1]
        H, g = context.scan(add, len(slopes), np.zeros((unknowns, unknowns)), np.zeros(unknowns))
        return H, g

    def part(self, steps: slice) -> Prediction:
        return Prediction(self.values[steps], self.slopes[steps])

    def minus(self, other: Signal) -> Prediction:
        return Prediction(self.values - other, self.slopes)

    def changes(self, previous: Signal) -> Prediction:
        values, slopes = self
        before = np.vstack([previous, values[:-1]]), np.concatenate([0 * slopes[:1], slopes[:-1]])
        return Prediction(values - before[0], slopes - before[1])


def _weighed(values: Signal, slopes: Signal, weight: Signal) -> tuple[Signal, Signal]:
    turned = np.moveaxis(slopes, -1, 0)
    weighted = (turned.reshape(-1, len(weight)) @ weight).reshape(len(turned), -1)
    return weighted @ slopes.reshape(values.size, -1), weighted @ values.ravel()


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


def along(context: Context, model: Nonlinear, inputs: Prediction, z: Signal) -> Prediction:
    """The plant's states, with the model linearised at the values of `inputs`."""
    count = model.path.shape[1]

    def step(k: Signal, z: Signal, slopes: Signal) -> Signal:
        z, jacobian = model.linearised(context, k, z, inputs.values[k])
        slopes = jacobian @ np.vstack([slopes, inputs.slopes[k]])
        return (z, slopes), (z[:count], slopes[:count])

    steps, _, unknowns = inputs.slopes.shape
    return Prediction(*context.scan(step, steps, z, np.zeros((len(z), unknowns)))[-2:])


def stages_along(context: Context, model: Nonlinear, inputs: Signal, z: Signal) -> Signal:
    """The same model as [A B] and c for each step, in z⁺ = Az + Bu + c."""

    def step(k: Signal, z: Signal) -> Signal:
        following, jacobian = model.linearised(context, k, z, inputs[k])
        return (following,), (jacobian, following - jacobian @ np.append(z, inputs[k]))

    return context.scan(step, len(inputs), z)[1:]
