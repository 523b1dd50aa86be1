"""The unknowns of `linearize` and `trim`: states, held outputs and parameters, in one vector."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence

import numpy as np

from ..engine import WHOLE, DiagramError, OperatingPoint, Role, Unknown, VariableKey
from .delayed import MAX_STATES


class Unknowns:
    """The variables of `blocks` that move, and then some parameters by their full names."""

    def __init__(
        self,
        point: OperatingPoint,
        blocks: Collection[str],
        parameters: Sequence[str] = (),
        *,
        with_holds: bool,
    ) -> None:
        self.point = point
        self.variables = point.moving_variables(blocks, with_holds)
        sizes = {key: point.value_of(key).size for key in self.variables}
        if sum(sizes.values()) > MAX_STATES:
            largest = max(sizes, key=sizes.__getitem__).block
            raise DiagramError(
                f"the model would have over {MAX_STATES:,} states, most in '{largest}'. "
                "Sample it more slowly, or analyse a part of the diagram"
            )
        self.rows: dict[Unknown, slice] = {}
        self.size = 0
        unknowns: list[Unknown] = [*self.variables, *parameters]
        for unknown in dict.fromkeys(unknowns):
            first, self.size = self.size, self.size + point.value_of(unknown).size
            self.rows[unknown] = slice(first, self.size)
        self.values = np.zeros(self.size)
        """At the point."""
        self.movable = np.ones(self.size, dtype=bool)
        """A mask without the sampled states: one may be a flag or a mode, which must stay put."""
        continuous = point.continuous_states()
        for unknown, rows in self.rows.items():
            self.values[rows] = point.value_of(unknown).ravel()
            self.movable[rows] = isinstance(unknown, str) or unknown in continuous

    def point_at(self, values: np.ndarray) -> OperatingPoint:
        """The point with other values of the unknowns."""
        memory, parameters = dict(self.point.memory), dict(self.point.parameters)
        for unknown, rows in self.rows.items():
            value = values[rows].reshape(self.point.value_of(unknown).shape).copy()
            if isinstance(unknown, str):
                parameters[unknown] = value
            else:
                memory[unknown] = value
        return dataclasses.replace(self.point, memory=memory, parameters=parameters, overshot={})


def labels_of(key: VariableKey, size: int) -> list[str]:
    part = f"held {key.name}" if key.role is Role.HOLD else key.name
    name = key.block if part == WHOLE else f"{key.block}.{part}"
    return [name] if size == 1 else [f"{name}[{element}]" for element in range(size)]
