"""A user's model of a plant over one sample time, for the blocks that predict with one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from ..engine import Signal

Substeps = Annotated[int, Field(ge=1, le=10_000)]


def one_sample(block: Any, model: Callable[[Signal], Signal], state: Signal) -> Signal:
    """The next state. `model` gives that, or the state's slope if the block is `continuous`."""

    def checked(x: Signal) -> Signal:
        values = np.ravel(np.array(model(x)))
        if len(values) != len(x):
            raise ValueError(f"the model returns {len(values)} values for {len(x)} states")
        return values

    if not block.continuous:
        return checked(state)
    h = block.sample_time / block.substeps

    def stage(k: Signal, x: Signal, slope: Signal, total: Signal) -> Signal:
        """One of RK4's four, so that the model is compiled only once."""
        number = k % 4
        slope = checked(x + np.where(number == 0, 0.0, np.where(number == 3, h, h / 2)) * slope)
        total = total + np.where((number == 0) | (number == 3), h / 6, h / 3) * slope
        return (np.where(number == 3, x + total, x), slope, np.where(number == 3, 0.0, total)), ()

    zeros = np.zeros(len(state))
    return block.context.scan(stage, 4 * block.substeps, state, zeros, zeros)[0]
