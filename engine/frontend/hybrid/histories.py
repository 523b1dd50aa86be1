"""Finds the blocks that keep a `numerics.history`, among the states of a run."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...model.variables import VariableKey
from ...numerics import history


class History(NamedTuple):
    block: str
    elements: np.ndarray
    """Those of its signal, among the elements of all states that flow, in the program's order."""
    span: slice
    """The same among the elements of all recorded signals."""

    def key(self, part: str) -> VariableKey:
        return VariableKey(self.block, part)


def find_histories(flowing: Mapping[VariableKey, tuple[int, ...]]) -> list[History]:
    """`flowing` has the shapes of the states that flow."""
    found, element, recorded = [], 0, 0
    for key, shape in flowing.items():
        size = math.prod(shape)
        if key.name == history.SIGNAL:
            found.append(
                History(key.block, element + np.arange(size), slice(recorded, recorded + size))
            )
            recorded += size
        element += size
    return found


def recorded_elements(histories: list[History]) -> np.ndarray:
    return np.concatenate([np.zeros(0, dtype=np.int64), *(each.elements for each in histories)])
