"""Takes evenly spaced samples from a log."""

from __future__ import annotations

import math

import numpy as np

from .coverage import check_holes
from .reading import Series

_GAP = "time has a gap: {}. Split the log there, or fill it in"
_UNEVEN = (
    "the times are uneven: {}. Resample the log, or if only its time stamps are rough, "
    "give the sample time"
)


def even_samples(
    parts: list[Series], outputs: int, jitter: float, wanted: float | None
) -> tuple[np.ndarray, float]:
    """All columns at the rows of the first part, and the time between those.

    The first `outputs` columns are interpolated. The others are inputs: each is held, and averaged
    over the step.
    """
    base = parts[0]
    others = [part for part in parts if part.table is not base.table]
    rows = _without_jumps(base.seconds, jitter, wanted)
    for other in others:
        seconds = base.seconds[rows]
        rows = rows[(seconds >= other.seconds[0]) & (seconds <= other.seconds[-1])]
    if len(rows) < 2:
        raise base.table.error("its columns were not recorded at the same time. Choose others")
    even = base if len(rows) == len(base.seconds) else base.rows(rows)
    period = _period(even, jitter, is_rough=wanted is not None)
    for other in others:
        check_holes(other, even.seconds[0], even.seconds[-1], None)
    columns: list[np.ndarray] = []
    for part in parts:
        for column in part.values.T:
            if part is base or np.array_equal(part.seconds, base.seconds):
                columns.append(column if even is base else column[rows])
            elif len(columns) < outputs:
                columns.append(np.interp(even.seconds, part.seconds, column))
            else:
                columns.append(_held_means(even.seconds, period, part.seconds, column))
    return np.column_stack(columns), period


def _without_jumps(seconds: np.ndarray, jitter: float, wanted: float | None) -> np.ndarray:
    """The rows, less the one before each jump. A rough clock repeats too, but those rows stay."""
    steps = np.diff(seconds)
    repeats = np.flatnonzero(steps == 0)
    if not 0 < len(repeats) <= max(1, len(steps) / 8):
        return np.arange(len(seconds))
    usual = np.median(steps[steps > 0])
    is_even = (abs(steps[steps > 0] - usual) <= jitter * usual).all()
    fits = wanted is None or math.isclose(round(wanted / usual) * usual, wanted, rel_tol=1e-3)
    return np.delete(np.arange(len(seconds)), repeats if is_even and fits else [])


def _held_means(
    starts: np.ndarray, period: float, seconds: np.ndarray, values: np.ndarray
) -> np.ndarray:
    knots = np.append(seconds, seconds[-1] + period)
    area = np.append(0, np.cumsum(values * np.diff(knots)))
    before, after = (np.interp(times, knots, area) for times in (starts, starts + period))
    return np.asarray((after - before) / period)


def _period(series: Series, jitter: float, is_rough: bool) -> float:
    """The time between rows, from which no step may differ by more than the share `jitter`.

    With `is_rough` the stamps may differ more, and repeat, but still not leave a gap.
    """
    steps = np.diff(series.seconds)
    usual = float(np.median(steps[steps > 0]))
    is_wrong = _rough_gaps(series.seconds) if is_rough else abs(steps - usual) > jitter * usual
    if is_wrong.any():
        row, are_gaps = int(is_wrong.argmax()), is_rough or steps[is_wrong].min() > 1.5 * usual
        step = f"a step of {steps[row]:.4g} s, where the usual one is {usual:.4g} s"
        raise series.table.error((_GAP if are_gaps else _UNEVEN).format(step), row + 1)
    # The roundest figure that the time stamps allow.
    mean, doubt = steps.mean(), np.ptp(steps) / len(steps) + 1e-9 * usual
    figures = (float(f"{mean:.{digits}g}") for digits in range(1, 18))
    return next(figure for figure in figures if abs(figure - mean) <= doubt)


def _rough_gaps(seconds: np.ndarray) -> np.ndarray:
    """A mask of the steps after which the stamps stay late. Jitter and rounding do not last."""
    steps, count = np.diff(seconds), len(seconds)
    period = steps.mean()
    spread = np.percentile(steps[steps > 0], 90, method="lower") - np.percentile(steps, 10)
    # A coarse clock's error repeats only after this many rows.
    cycle = max(1.0, spread / period)
    lateness = np.cumsum(np.append(0, seconds - seconds[0] - period * np.arange(count)))
    rows, width = np.arange(1, count), round(20 * cycle)
    before, after = np.minimum(rows, width), np.minimum(count - rows, width)
    shifts = (lateness[rows + after] - lateness[rows]) / after
    shifts -= (lateness[rows] - lateness[rows - before]) / before
    doubt = period / 2 + spread * np.sqrt(cycle / np.minimum(before, after))
    return np.asarray((shifts - np.median(shifts) > doubt) & (steps > 1.5 * period))
