"""Takes evenly spaced samples from a log."""

from __future__ import annotations

import math

import numpy as np

from .coverage import check_holes, check_repeats, max_gap_for
from .reading import Series

_MAX_GROWTH = 100
"""Samples that resampling may make for each row."""


def even_samples(
    parts: list[Series], outputs: int, jitter: float, wanted: float | None, max_gap: float | None
) -> tuple[np.ndarray, float]:
    """All columns at even times, and the time between those.

    The times are the first part's, or with `max_gap` new ones. The first `outputs` columns are
    interpolated. The others are inputs: each is held, and averaged over the step.
    """
    base = parts[0]
    if wanted is None or np.ptp(base.seconds) == 0:
        check_repeats(base)
    rows = _even_rows(base.seconds, jitter, wanted)
    for other in parts[1:]:
        times = base.seconds[rows]
        rows = rows[(times >= other.seconds[0]) & (times <= other.seconds[-1])]
    times = base.seconds[rows]
    if len(rows) < 2 or times[0] == times[-1]:
        raise base.table.error("its columns were not recorded at the same time. Choose others")
    if max_gap is None:
        period = _period(parts, rows, jitter, is_rough=wanted is not None)
    else:
        period = wanted or float(f"{np.median(np.diff(np.unique(times))):.4g}")
        count = math.floor((times[-1] - times[0]) / period + 1e-6) + 1
        if count > _MAX_GROWTH * len(rows):
            raise base.table.error(f"its rows are too few for {count:,} samples. Lengthen the step")
        times = times[0] + period * np.arange(count)
    columns: list[np.ndarray] = []
    for part in parts:
        if max_gap is None and np.array_equal(part.seconds, base.seconds):
            columns += list(part.values.T if len(rows) == len(part.values) else part.values[rows].T)
            continue
        check_holes(part, times[0], times[-1], max_gap)
        for column in part.values.T:
            if len(columns) < outputs:
                columns.append(np.interp(times, part.seconds, column))
            else:
                columns.append(_held_means(times, period, part.seconds, column))
    return np.column_stack(columns), period


def _even_rows(seconds: np.ndarray, jitter: float, wanted: float | None) -> np.ndarray:
    """The rows, less each before a jump and an early last one. With a rough clock, all stay."""
    steps, rows = np.diff(seconds), np.arange(len(seconds))
    usual = np.median(steps[steps > 0])
    kept = rows[np.append(steps > 0, not 0 < steps[-1] < (1 - jitter) * usual)]
    are_few = len(rows) - len(kept) <= max(1, len(steps) / 8)
    is_even = (abs(np.diff(seconds[kept]) - usual) <= jitter * usual).all()
    fits = wanted is None or math.isclose(round(wanted / usual) * usual, wanted, rel_tol=1e-3)
    return kept if are_few and is_even and fits else rows


def _held_means(
    starts: np.ndarray, period: float, seconds: np.ndarray, values: np.ndarray
) -> np.ndarray:
    knots = np.append(seconds, seconds[-1] + period)
    area = np.append(0, np.cumsum(values * np.diff(knots)))
    before, after = (np.interp(times, knots, area) for times in (starts, starts + period))
    return np.asarray((after - before) / period)


def _period(parts: list[Series], rows: np.ndarray, jitter: float, is_rough: bool) -> float:
    """The time between rows, from which no step may differ by more than the share `jitter`.

    With `is_rough` the stamps may differ more, and repeat, but still not leave a gap.
    """
    seconds = parts[0].seconds[rows]
    steps = np.diff(seconds)
    usual = float(np.median(steps[steps > 0]))
    is_wrong = _rough_gaps(seconds) if is_rough else abs(steps - usual) > jitter * usual
    if is_wrong.any():
        first = int(is_wrong.argmax())
        cause, remedy = "time has a gap", "split it there"
        if not is_rough and steps[is_wrong].min() <= 1.5 * usual:
            cause, remedy = "the times are uneven", "give the sample time if only stamps are rough"
        option = max_gap_for(max(np.diff(part.seconds).max() for part in parts))
        raise parts[0].table.error(
            f"{cause}: a step of {steps[first]:.4g} s, where the usual one is {usual:.4g} s. "
            f"Have the log resampled with {option}, or {remedy}",
            rows[first + 1],
            "max_gap",
        )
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
