"""What the name of a column says: its unit, and whether it holds the time."""

from __future__ import annotations

import re
import unicodedata
from fractions import Fraction

_MILLI = Fraction(1, 1000)
TIME_UNITS = {
    word: Fraction(seconds)
    for seconds, words in (
        (_MILLI**3, "ns nsec nsecs nanos nanosec nanosecond nanoseconds"),
        (_MILLI**2, "us μs usec μsec usecs micros microsec microsecond microseconds"),
        (_MILLI, "ms msec msecs millis millisec millisecond milliseconds"),
        (1, "s sec secs second seconds"),
        (60, "min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86_400, "d day days"),
    )
    for word in words.split()
}
_TIME_NAMES = (
    *("time", "t", "timestamp", "datetime", "date time", "time stamp", "elapsed", "elapsed time"),
    *("time elapsed", "zeit", "uhrzeit", "temps", "heure", "tiempo", "hora", "tout", "x value"),
    *("timeus", "timems", "millis", "micros"),
)
_LESSER_NAMES = ("seconds", "second", "sec", "secs", "milliseconds", "date")
"""These also stand in a row of units, or in a note."""
_BRACKETS = re.compile(r"\s*(?:\(([^()]*)\)|\[([^\[\]]*[^\[\]\d,][^\[\]]*)\])$")
_JOINED_UNIT = r"(?i:(?:(?<=time)|(?<=elapsed)|(?<=stamp)|(?<=^t))(?=[mnu]s(?:ec)?$))"
_WORD_BREAK = re.compile(rf"[\W_]+|(?<=[a-z])(?=[A-Z][A-Za-z])|{_JOINED_UNIT}")


def plain(name: str) -> str:
    """A name without its letter case and its spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").casefold().split())


def split_unit(name: str) -> tuple[str, str]:
    """A name and its unit: anything in closing brackets, or a last word that is a unit of time."""
    name = name.strip()
    if brackets := _BRACKETS.search(name):
        return name[: brackets.start()], plain(brackets[1] or brackets[2] or "").rstrip(".")
    last = _WORD_BREAK.split(name)[-1]
    rest = re.sub(r"([\W_]in)?[\W_]*$", "", name.removesuffix(last))
    return (rest, plain(last)) if rest and plain(last) in TIME_UNITS else (name, "")


def unit_of(name: str) -> str:
    """The unit that the name of a time column states, wherever in it; or nothing."""
    words = [plain(word) for word in _WORD_BREAK.split(name)]
    # A lone letter is as often a symbol.
    units = [word for word in words if word.lstrip("0123456789") in TIME_UNITS and len(word) > 1]
    return split_unit(name)[1] or (units[0] if len(units) == 1 else "")


def time_rank(name: str) -> int | None:
    """How surely a name means time: the less, the surer. None for any other name."""
    if name == "time":
        return -1
    bare, unit = split_unit(name)
    if bare == "T" or (bare == "t" and unit and unit not in TIME_UNITS):
        return None  # As often a temperature
    names = _TIME_NAMES + _LESSER_NAMES
    return next((names.index(each) for each in (plain(name), plain(bare)) if each in names), None)


def is_time_name(name: str) -> bool:
    rank = time_rank(name.lstrip("#% "))
    return rank is not None and rank < len(_TIME_NAMES)
