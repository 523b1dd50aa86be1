"""Time as exact fractions of a second, and clocks that count steps."""

from __future__ import annotations

import functools
import math
import numbers
import re
from fractions import Fraction
from typing import NamedTuple

from ..errors import shown

TOLERANCE = 1e-12
FINE_STEP = "1 us"
"""For a subsystem's file, which has no step. Almost any rate is a multiple of this."""
_SECOND, _MILLI = Fraction(1), Fraction(1, 1000)
_UNITS = {
    **dict.fromkeys(("", "s", "sec"), _SECOND),
    **dict.fromkeys(("us", "μs"), _MILLI**2),
    "ms": _MILLI,
    "ns": _MILLI**3,
    "min": 60 * _SECOND,
    "h": 3600 * _SECOND,
}
_FREQUENCIES = {"hz": 1, "khz": 1000}
_NUMBER = r"(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})(?:e[-+]?\d{1,2})?"
_TIME = re.compile(rf"([-+]?{_NUMBER})\s*(?:/\s*({_NUMBER}))?\s*([^\W\d]*)")


class Clock(NamedTuple):
    """Hits on the ticks offset, offset + period, ..."""

    period: int
    offset: int = 0

    def is_due(self, tick: int) -> bool:
        return tick >= self.offset and (tick - self.offset) % self.period == 0

    def covers(self, other: Clock) -> bool:
        return other.period % self.period == 0 and self.is_due(other.offset)

    def describe(self, step: Fraction) -> str:
        period, offset = (format_time(ticks * step) for ticks in self)
        return f"{period} from {offset}" if self.offset else period

    def __str__(self) -> str:
        every = "each tick" if self.period == 1 else f"every {self.period} ticks"
        return f"{every} from {self.offset}" if self.offset else every

    def meet(self, other: Clock) -> Clock:
        """The slowest clock that hits whenever either does."""
        period = math.gcd(self.period, other.period, self.offset - other.offset)
        return Clock(period, self.offset % period)


EVERY_TICK = Clock(1)


def parse_time(value: object) -> Fraction:
    """Seconds, from a number or from text such as `5 ms`, `200 Hz` or `1/600 s`."""
    if isinstance(value, Fraction):
        return value
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value):
        return _simplest(float(value))
    if isinstance(value, str) and (match := _TIME.fullmatch(value.strip().casefold())):
        amount, divisor, unit = Fraction(match[1]), Fraction(match[2] or 1), match[3]
        if divisor and unit in _UNITS:
            return amount / divisor * _UNITS[unit]
        if amount and unit in _FREQUENCIES:
            return divisor / amount / _FREQUENCIES[unit]
    raise ValueError(
        f"{shown(value)} is not a time. Write seconds, or text like '5 ms' or '200 Hz'"
    )


def parse_seconds(text: str) -> Fraction:
    """As `parse_time`, for text that could be any quantity: `50 Hz` and `2 H` are no times."""
    match = _TIME.fullmatch(text.strip().casefold())
    unit = text.strip()[match.start(3) :].replace("µ", "μ") if match else None
    # The case of a symbol matters, but not that of a word.
    if unit is None or (unit if len(unit) < 3 else unit.casefold()) not in _UNITS:
        raise ValueError(
            f"{shown(text)} is neither a number nor a time such as '5 ms', and a formula knows no "
            "other units. Write a plain number in SI units, and a rate's period as a time"
        )
    return parse_time(text)


@functools.lru_cache(maxsize=1024)
def _simplest(seconds: float) -> Fraction:
    if seconds.is_integer():
        return Fraction(seconds)
    size, parts = Fraction(abs(seconds)), round(1 / TOLERANCE)
    low, high = size.numerator * (parts - 1), size.numerator * (parts + 1)
    scale = size.denominator * parts
    simplest = Fraction(*_simplest_between(low, scale, high, scale))
    return simplest if seconds > 0 else -simplest


def _simplest_between(a: int, b: int, c: int, d: int) -> tuple[int, int]:
    """The fraction with the smallest terms from a / b to c / d, by its continued fraction."""
    whole, rest = divmod(a, b)
    if not rest:
        return whole, 1
    if (whole + 1) * d <= c:
        return whole + 1, 1
    numerator, denominator = _simplest_between(d, c - whole * d, b, rest)
    return whole * numerator + denominator, numerator


def format_time(seconds: Fraction | float) -> str:
    """A time as `parse_time` reads it back, in the unit that suits it."""
    time = parse_time(seconds)
    unit = "s" if abs(time) >= 1 or not time else "ms" if abs(time) >= _MILLI else "us"
    text = f"{float(time / _UNITS[unit]):.10g} {unit}"
    return text if parse_time(text) == time or time.denominator > 10**6 else f"{time} s"


def common_divisor(*times: Fraction) -> Fraction:
    """The longest time of which each of these is a multiple."""
    numerator = math.gcd(*(time.numerator for time in times))
    return Fraction(numerator, math.lcm(*(time.denominator for time in times)))


def ticks_within(time: Fraction, step: Fraction) -> int:
    """The last tick at or before `time`."""
    exact = _whole_steps(time, step)
    return math.floor(time / step) if exact is None else exact


def count_steps(value: object, step: Fraction) -> int:
    """How many steps a time is. One that is no whole number of them is refused."""
    time = parse_time(value)
    count = _whole_steps(time, step)
    if count is None:
        fitting = common_divisor(time, step)
        if fitting < step / 100:
            fitting = time / math.ceil(time / step)
        raise ValueError(
            f"{format_time(time)} is not a whole number of steps of {format_time(step)}. "
            f"A step of {format_time(fitting)} would fit"
        )
    if count > 2**53:
        raise ValueError(f"{format_time(time)} is more than 2**53 steps. Use a shorter time")
    return count


def _whole_steps(time: Fraction, step: Fraction) -> int | None:
    # Two floats may each have moved by the tolerance on their way to a fraction.
    ratio = time / step
    if ratio.denominator == 1:
        return ratio.numerator
    nearest = round(ratio)
    return nearest if abs(ratio - nearest) <= 2 * TOLERANCE * abs(nearest) else None
