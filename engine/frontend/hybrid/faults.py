"""What the numbers of the solver's faults mean."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...model.jumping import EndlessJump
from ...model.settings import Settings
from ...model.variables import VariableKey
from ...numerics.progress import ENDLESS_JUMP, STEP_TOO_SMALL, TOO_MANY_STEPS


class SolverFault(NamedTuple):
    """A fault that is no block's `raise`. The run's record tells which state it concerns."""

    number: int

    def error(self, settings: Settings, state: str = "a state") -> ValueError:
        if self.number == ENDLESS_JUMP:
            return EndlessJump()
        if self.number == STEP_TOO_SMALL:
            return ValueError(
                f"{state} cannot meet the tolerance at any step. It may grow without bound here: "
                "look for a division by zero or a runaway. Else raise `tolerance`"
            )
        return ValueError(
            f"{state} needs over {settings.max_steps:,} steps in one tick to meet the tolerance. "
            "Shorten `step`, or raise `tolerance` or `max_steps`"
        )


SOLVER_FAULTS = tuple(map(SolverFault, (TOO_MANY_STEPS, STEP_TOO_SMALL, ENDLESS_JUMP)))


def locate(shapes: Mapping[VariableKey, tuple[int, ...]], position: int) -> tuple[str, str]:
    """An element of some states, end to end: its block, and its name as that would write it."""
    for key, shape in shapes.items():
        if position < math.prod(shape):
            part = f"['{key.name}']" if key.name else ""
            index = ", ".join(map(str, np.unravel_index(position, shape)))
            return key.block, f"its state x{part}" + (f"[{index}]" if index else "")
        position -= math.prod(shape)
    raise IndexError(position)
