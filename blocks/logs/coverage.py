"""Checks that a log has rows wherever it is used, so that no value is made up."""

from __future__ import annotations

import numpy as np

from ...engine import DiagramError
from .reading import Series
from .timestamps import HOUR

_HOLE = 10
"""A step this many times as long as those around it is a hole."""
_NEARBY = 5
"""The steps on each side that count as around it."""
_STAGGER = 1.0
"""Seconds that a recorder may take to begin each of its tables."""


def check_repeats(series: Series) -> None:
    """A time that comes twice is a jump, unless they all do."""
    moves = np.diff(series.seconds) > 0
    if len(series.seconds) >= 2 * (moves.sum() + 1):
        raise series.table.error(
            "time stands still from row to row. Give time_step, the time between the rows",
            int(moves.argmin()) + 1,
            "time_step",
        )


def check_begun(series: Series, start: float) -> None:
    """Refuse a start that is more than a step before the first row."""
    first, seconds = series.seconds[0], series.seconds
    lead = seconds[np.argmax(seconds > first)] - first
    if series.table.begin is not None and start >= series.table.begin:
        lead = max(lead, _STAGGER)
    if first - start > lead * (1 + 1e-6):
        raise DiagramError(f"the log begins at {first:g} s, after the run. Set start={first:.15g}")


def check_holes(series: Series, start: float, end: float, max_gap: float | None) -> None:
    """Refuse a hole or a change of the clocks between two times."""
    seconds = series.seconds
    steps = np.diff(seconds)
    # A solver brackets a switch with rows that are all but at one time.
    rows = np.flatnonzero(steps > 1e-11 * (seconds[-1] - seconds[0]))
    steps = steps[rows]
    usual = float(np.median(steps))
    is_used = (seconds[rows + 1] > start + 1e-6 * usual) & (seconds[rows] < end - 1e-6 * usual)
    if series.table.begin is not None and seconds[1] < series.table.begin + _STAGGER:
        is_used[0] = False  # The first row is what the recorder found when it began.
    is_change = series.times.is_local & (abs(abs(steps - usual) - HOUR) < 60)
    is_hole = _holes(steps) | is_change if max_gap is None else steps > max_gap * (1 + 1e-9)
    holes = np.flatnonzero(is_hole & is_used)
    if not holes.size:
        return
    hole = holes[steps[holes].argmax()]
    row, longest = int(rows[hole]), steps[hole]
    way = "forward" if longest > usual else "back"
    cause = f"If the clocks went {way} an hour, write the times in UTC or with their offset. "
    raise series.table.error(
        f"time has a gap of {longest:g} s after t = {seconds[row]:.10g} s, where the usual step is "
        f"{usual:.4g} s. {cause if is_change[hole] else ''}Use the part on one side of the hole, "
        f"or bridge it with {max_gap_for(steps[is_used].max())}",
        row + 1,
        "max_gap",
    )


def max_gap_for(step: float) -> str:
    """The option that lets a step pass, in round figures."""
    unit = 10 ** (np.floor(np.log10(step)) - 1)
    return f"max_gap={np.ceil(step * (1 - 1e-10) / unit) * unit:g}"


def _holes(steps: np.ndarray) -> np.ndarray:
    """A mask of the long steps that come at once and do not last, unlike a solver's."""
    if len(steps) < 4:
        return np.zeros(len(steps), bool)
    is_hole: np.ndarray = steps > _HOLE * np.percentile(steps, 75, method="lower")
    is_hole[1:] &= steps[1:] > 1.001 * _HOLE * steps[:-1]
    for index in np.flatnonzero(is_hole):
        nearby = steps[max(index - _NEARBY, 0) : index + _NEARBY + 1]
        is_hole[index] = steps[index] > _HOLE * np.percentile(nearby, 75, method="lower")
    return is_hole
