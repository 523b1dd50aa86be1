"""The hash behind every random draw. It has no state, so each back end gives the same bits."""

from __future__ import annotations

from typing import Any

import numpy as np

# The constants of the SplitMix64 generator.
GOLDEN = 0x9E3779B97F4A7C15
MIX = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))
ONE_BITS = 0x3FF0000000000000
BELOW_ONE = 1 - 2.0**-53


def random(a: Any, b: Any) -> Any:
    """A hash of two floats, uniform in (0, 1)."""
    left, right = (np.asarray(operand, dtype=float).view(np.uint64) for operand in (a, b))
    with np.errstate(over="ignore"):
        bits = _mix(_mix(left) ^ _mix(right + np.uint64(GOLDEN)))
    return ((bits >> np.uint64(12)) | np.uint64(ONE_BITS)).view(float) - BELOW_ONE


def _mix(bits: Any) -> Any:
    for shift, factor in MIX:
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits
