"""The condensed QP, whose only unknowns v are the inputs. It is compiled with the diagram.

With H the cost's Hessian and W H Wᵀ = I, v = v₀ + y @ W turns the cost into ½ |y|², where v₀ is the
free optimum. So the solution is the point within the limits that is nearest to 0.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ...engine import Context, ControlFlow, Signal, active_set, is_live, is_zero, plain
from .horizon import Prediction
from .problem import (
    BOUND,
    DIVERGED,
    FREE,
    INFEASIBLE,
    UNFINISHED,
    UNREACHED,
    Problem,
    Solution,
    is_past,
    limited,
)


class Options(NamedTuple):
    moves: int
    slack_weight: float | None
    max_iterations: int | None


class _Limits(NamedTuple):
    """Those of one kind, at the free optimum. The axes are the step and the limited element."""

    values: Signal
    slopes: Signal
    low: Signal
    high: Signal

    @classmethod
    def of(cls, at_free: Prediction, low: Signal, high: Signal) -> _Limits:
        which, steps = limited(low, high), len(at_free.values)
        ends = (end[:steps, which] for end in (low, high))
        return cls(at_free.values[:, which], at_free.slopes[:, which], *ends)

    def are_broken(self) -> Signal:
        return np.any((self.values < self.low) | (self.values > self.high))


def solve(
    context: Context, options: Options, problem: Problem, inputs: Prediction, outputs: Prediction
) -> Solution:
    errors = outputs.minus(problem.wanted)
    terms = (
        (problem.Q, errors.part(slice(-1))),
        (problem.P, errors.part(slice(-1, None))),
        (problem.R, inputs.minus(problem.resting)),
        (problem.R_change, inputs.changes(problem.previous)),
    )
    H, g = _cost(context, terms)
    W = whitening(context.flow, H)
    free = -((W @ g) @ W)
    inputs, outputs = (
        Prediction(each.at(context, free), each.slopes) for each in (inputs, outputs)
    )
    moves, reach = inputs.part(slice(options.moves)), problem.reach[None]
    u_low, u_high = problem.u_low, problem.u_high
    # The input that is held must keep the limits of the later steps too.
    on_inputs = inputs if max(len(u_low), len(u_high)) > 1 else moves
    hard = [
        _Limits.of(on_inputs, u_low, u_high),
        _Limits.of(moves.changes(problem.previous), -reach, reach),
    ]
    on_outputs = _Limits.of(outputs, problem.low, problem.high)
    groups = [(each, False) for each in hard] + [(on_outputs, bool(options.slack_weight))]
    groups = [(each, is_soft) for each, is_soft in groups if np.size(each.values)]

    def constrained() -> tuple[Signal, Signal, Signal]:
        y, outcome = _nearest(context.flow, options, W, groups)
        move = y @ W
        return inputs.at(context, move), outputs.at(context, move), outcome

    is_finite = np.max(abs(free)) < np.inf
    for each, _ in groups:
        is_finite = is_finite & np.all(each.low < np.inf) & np.all(each.high > -np.inf)
    found = inputs.values, outputs.values, np.where(is_finite, float(FREE), DIVERGED)
    if groups:
        binds, as_free = np.any([each.are_broken() for each, _ in groups]), found
        found = context.cond(is_finite & binds, constrained, lambda: as_free)
    effect = np.sum(outputs.slopes[..., : len(problem.previous)], axis=0)
    return Solution(found[0], found[1], effect, found[2])


def _cost(context: Context, terms: Iterable[tuple[Signal, Prediction]]) -> tuple[Signal, Signal]:
    """H and g of ½ vᵀHv + gᵀv, from weights and the errors that they weigh."""
    H: Signal = 0.0
    g: Signal = 0.0
    for weight, errors in terms:
        if len(errors.values) and not is_zero(weight):
            hessian, gradient = errors.weighed(context, weight)
            H, g = H + hessian, g + gradient
    return H, g


def whitening(flow: ControlFlow, H: Signal) -> Signal:
    if is_live(H):
        return flow.method(active_set.whitening, H)[0]
    return active_set.whitening_of_numbers(plain(H))


def _nearest(
    flow: ControlFlow, options: Options, W: Signal, groups: list[tuple[_Limits, bool]]
) -> tuple[Signal, Signal]:
    """y, and the outcome."""
    slacks = sum(each.values.shape[1] for each, is_soft in groups if is_soft)
    parts = []
    is_hopeless: Signal = np.False_
    for (values, slopes, low, high), is_soft in groups:
        normals = W @ slopes.reshape(values.size, -1).T
        lengths = np.sqrt(np.ones(len(W)) @ (normals * normals)).reshape(values.shape)
        longest = np.max(lengths, axis=0)
        # What no input reaches in time, as behind a dead time, must not raise the slack.
        is_reached = lengths > UNREACHED * longest
        scale = np.where(is_reached, 1 / (longest if is_soft else lengths), 0.0)
        lower = np.where(is_reached, (low - values) * scale, -np.inf)
        upper = np.where(is_reached, (high - values) * scale, np.inf)
        if is_soft:
            give = np.tile(np.eye(slacks), len(values))
        else:
            give = np.zeros((slacks, values.size))
            is_hopeless = is_hopeless | np.any(~is_reached & is_past(values, low, high))
        parts.append((normals, scale.ravel(), give, lower.ravel(), upper.ravel()))
    joined = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
    constraints = active_set.Constraints(*joined)
    limit = options.max_iterations or active_set.enough_passes(len(W) + slacks)
    y, outcome = active_set.solve(flow, constraints, options.slack_weight or 0.0, limit)
    is_infeasible = is_hopeless | (outcome == active_set.INFEASIBLE)
    return y, np.where(
        is_infeasible, INFEASIBLE, np.where(outcome == active_set.SOLVED, float(BOUND), UNFINISHED)
    )
