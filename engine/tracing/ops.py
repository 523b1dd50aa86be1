"""The element-wise operations of the graph, each with the NumPy function that defines it.

Every value is a float64; a comparison gives 0 or 1.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

MATH = (
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "pow", "cbrt", "hypot", "fmod"),
)
"""Functions that have these names in NumPy and in C."""

EXACT = ("sqrt", "fabs", "floor", "ceil", "trunc", "rint", "copysign")
"""The same, and a machine instruction."""

# The constants of the SplitMix64 generator.
GOLDEN = 0x9E3779B97F4A7C15
MIX = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))
ONE_BITS = 0x3FF0000000000000
BELOW_ONE = 1 - 2.0**-53


def random(a: Any, b: Any) -> Any:
    """A hash of two floats, uniform in (0, 1)."""
    for operand in (a, b):
        if hasattr(operand, "tracer"):
            return operand.tracer.apply("random", a, b)
    left, right = (np.asarray(operand, dtype=float).view(np.uint64) for operand in (a, b))
    with np.errstate(over="ignore"):
        bits = _mix(_mix(left) ^ _mix(right + np.uint64(GOLDEN)))
    return ((bits >> np.uint64(12)) | np.uint64(ONE_BITS)).view(float) - BELOW_ONE


def _mix(bits: Any) -> Any:
    for shift, factor in MIX:
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits


ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.true_divide,
    "neg": np.negative,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "select": np.where,
    "copy": np.positive,
    "random": random,
    **{name: getattr(np, name) for name in MATH + EXACT},
}
COMPARISONS = ("lt", "le", "eq", "ne")


def fold(op: str, *values: Any) -> Any:
    with np.errstate(all="ignore"):
        return np.asarray(ELEMENTWISE[op](*values), dtype=float)


def neutral_operand(op: str, constants: list[float | None]) -> int | None:
    """The operand that the result equals, if the constant ones decide that."""
    if op == "select" and constants[0] is not None:
        return 1 if constants[0] else 2
    neutral = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1}.get(op)
    if neutral is None:
        return None
    if constants[1] == neutral:
        return 0
    return 1 if constants[0] == neutral and op in ("add", "mul") else None
