"""Comparisons and logic in expressions. True is 1, false is 0, and NaN is unknown and stays NaN."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..errors import fail_if


class Truth(NamedTuple):
    """A condition. It is kept apart from its doubt, so that joining conditions stays cheap."""

    holds: Any
    is_unknown: Any
    """Where this is true, `holds` is false."""


def truth(a: Any) -> Truth:
    return a if isinstance(a, Truth) else Truth(abs(a) > 0, np.isnan(a))


def number(a: Any) -> Any:
    return choose(a, 1.0, 0.0) if isinstance(a, Truth) else a


def compare(test: Callable[[Any, Any], Any], a: Any, b: Any) -> Truth:
    is_unknown = np.isnan(a) | np.isnan(b)
    holds = test(a, b) & ~is_unknown if test is np.not_equal else test(a, b)
    return Truth(holds, is_unknown)


def choose(condition: Any, a: Any, b: Any) -> Any:
    holds, is_unknown = truth(condition)
    return np.where(holds, number(a), np.where(is_unknown, np.nan, number(b)))[()]


def negate(condition: Any) -> Truth:
    holds, is_unknown = truth(condition)
    return Truth(~(holds | is_unknown), is_unknown)


def both(first: Any, second: Any) -> Truth:
    """A false operand decides, so `x > 0 and log(x) > 1` is safe."""
    a, b = truth(first), truth(second)
    is_unknown = (a.is_unknown & (b.holds | b.is_unknown)) | (a.holds & b.is_unknown)
    return Truth(a.holds & b.holds, is_unknown)


def either(first: Any, second: Any) -> Truth:
    a, b = truth(first), truth(second)
    holds = a.holds | b.holds
    return Truth(holds, (a.is_unknown | b.is_unknown) & ~holds)


def flag(a: Any) -> Any:
    """An operand of `&`, `|` or `~`. Only for 0 and 1 do their logic and their bits agree."""
    message = (
        "& | and ~ take conditions, which are 0 or 1. For other numbers write and, or and not; "
        "to test bits, write the mask as a number: w & 4"
    )
    if not isinstance(a, Truth):
        fail_if((abs(a) > 0) & (a != 1), ValueError(message))
    return a


def bits_and(word: Any, mask: float) -> Any:
    message = "& and | with a number work on the bits of whole numbers. For logic write and, or"
    fail_if(word > np.floor(word), ValueError(message))
    bits = (2.0**place for place in range(53) if int(mask) >> place & 1)
    return sum((bit * (np.floor(word / bit) % 2) for bit in bits), 0 * word)


def bits_or(word: Any, mask: float) -> Any:
    return word + mask - bits_and(word, mask)
