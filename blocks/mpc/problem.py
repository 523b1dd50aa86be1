"""What an MPC asks of either solver at a hit, and what it gets back."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...engine import ControlFlow, Signal, is_live

FREE, BOUND, INFEASIBLE, DIVERGED, UNFINISHED = range(5)
"""The outcomes. The last three are failures."""
UNREACHED = 1e-10
"""Where the inputs move an output by less than this share of the most, they do not reach it."""


class Problem(NamedTuple):
    """The *outputs* are all that is weighed or limited of the model's state.

    `wanted`, `resting` and the limits have one row, or a row for each step.
    """

    Q: Signal
    P: Signal
    R: Signal
    R_change: Signal
    wanted: Signal
    resting: Signal
    previous: Signal
    """The input of the last hit."""
    reach: Signal
    """How far each input can move in one step."""
    u_low: Signal
    u_high: Signal
    low: Signal
    high: Signal


class Solution(NamedTuple):
    plan: Signal
    prediction: Signal
    """The outputs after each step."""
    effect: Signal
    """That of the first input on the outputs, summed over the steps."""
    outcome: Signal


def limited(low: Signal, high: Signal) -> list[int]:
    """The columns that have a limit, or may get one during the run."""
    pairs = ((low[:, i], high[:, i]) for i in range(low.shape[1]))
    return [
        i for i, ends in enumerate(pairs) if any(is_live(e) or np.isfinite(e).any() for e in ends)
    ]


def is_past(values: Signal, low: Signal, high: Signal) -> Signal:
    """Whether they pass their limits by more than the error of an earlier plan that met them."""
    margin = 1e-6 * abs(values) + 1e-9
    return (values + margin < low) | (values - margin > high)


def raise_failure(flow: ControlFlow, outcome: Signal) -> tuple[Signal]:
    remedy = "With on_failure='continue' it would go on with its last plan"
    if outcome == INFEASIBLE:
        raise ValueError(
            "no input keeps within the hard limits: the QP is infeasible. Give slack_weight to "
            f"soften those of the states. {remedy}"
        )
    if outcome == DIVERGED:
        raise ValueError(
            "its prediction diverged, one of its inputs is NaN or infinite, or a weight is "
            "negative. Shorten the horizon. A fitted model holds only near its data: record more "
            "around this state, or fit a linear one"
        )
    if outcome == UNFINISHED:
        raise ValueError(f"its QP was not solved within max_iterations. Raise that. {remedy}")
    return (outcome,)
