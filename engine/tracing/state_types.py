"""The type in which a method gets a part of its state back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .python import for_result_type, is_python_number
from .traced import BOOL, FLOAT, INT, DType, dtype_of


class StateType(NamedTuple):
    """The narrowest type that holds all that the methods return for a part. By default, none."""

    dtype: DType = BOOL
    is_python: bool = True
    """Whether it is Python's `bool` or `int`, and not NumPy's."""

    def holding(self, value: Any) -> StateType:
        if self == FLOATS:
            return self
        own = for_result_type(self.dtype, self.is_python)
        other = for_result_type(dtype_of(value), is_python_number(value))
        dtype = np.result_type(own, other)
        if dtype.kind not in "biu":
            return FLOATS
        return StateType(dtype, self.is_python and is_python_number(value))

    def of(self, values: np.ndarray) -> Any:
        """A copy of stored values, as a method gets them."""
        typed = values.astype(self.dtype)
        return typed.item() if self.is_python and not typed.ndim else typed[()]


FLOATS = StateType(FLOAT, is_python=False)

Reading = Callable[[StateType], StateType]
READINGS: tuple[Reading, ...] = (
    lambda written: written,
    lambda written: written._replace(is_python=False),
    lambda written: FLOATS if written.dtype == INT else written._replace(is_python=False),
)
"""Ways to take a state's type, from the literal one to the loosest."""
