"""A log's columns as evenly spaced samples, to fit a model to."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..engine import PathLike, format_time, read_seconds

if TYPE_CHECKING:
    from ..blocks.logs.reading import Key

_MISMATCH = 0.02
"""Two sample times within this share of each other count as one."""


class Samples(NamedTuple):
    """Each has a row for each sample and a column for each signal."""

    u: np.ndarray
    y: np.ndarray
    sample_time: float | None


def read_samples(
    path: PathLike,
    inputs: Key | Sequence[Key],
    outputs: Key | Sequence[Key],
    *,
    time: Key | None = None,
    time_unit: str | None = None,
    time_step: Any = None,
    sample_time: Any = None,
    max_gap: Any = None,
    jitter: float = 0.05,
) -> Samples:
    """The named columns of a log, whose steps of time must be even to within the share `jitter`.

    Columns, `time`, `time_unit` and `time_step` are as for `FromFile`. With `sample_time`, rough
    time stamps pass, and a log that is a whole number of times faster is thinned: its outputs are
    picked, and its inputs averaged over each step. With `max_gap`, the log is resampled at even
    times, and no longer step than that is bridged.
    """
    from ..blocks.logs.clock import may_have_time
    from ..blocks.logs.reading import read_log
    from ..blocks.logs.sampling import even_samples

    log, wanted = read_log(Path(path).expanduser()), read_seconds("sample_time", sample_time)
    timing = time, time_unit, read_seconds("time_step", time_step)
    measured, applied = log.find(outputs), log.find(inputs) if inputs or inputs == 0 else []
    if not measured:
        raise log.error("no output is named. Give a column")
    columns, count = measured + applied, len(measured)
    table, *others = {column.table for column in columns}
    if not others and timing == (None, None, None) and not may_have_time(table):
        (series,) = log.series(columns, None, None, step=1)
        return Samples(series.values[:, count:], series.values[:, :count], wanted)
    longest = math.inf if max_gap in ("inf", math.inf) else read_seconds("max_gap", max_gap)
    values, period = even_samples(log.series(columns, *timing), count, jitter, wanted, longest)
    u, y = values[:, count:], values[:, :count]
    if wanted is None:
        return Samples(u, y, period)
    every = max(round(wanted / period), 1)
    if not math.isclose(every * period, wanted, rel_tol=_MISMATCH):
        raise log.error(
            f"its rows are {period:.4g} s apart, which does not divide {format_time(wanted)}. Give "
            "a multiple of that, or time_unit if the time is not in seconds"
        )
    starts = np.arange(0, len(u), every)
    means = np.add.reduceat(u, starts) / np.diff(starts, append=len(u))[:, None]
    return Samples(means, y[::every], wanted)


def read_several(paths: Sequence[PathLike], *names: Any, **options: Any) -> list[Samples]:
    """As `read_samples`, each at the sample time of the slowest."""
    logs = [read_samples(path, *names, **options) for path in paths]
    slowest = max(log.sample_time or 0 for log in logs)
    options["sample_time"] = slowest
    return [
        read_samples(path, *names, **options)
        if log.sample_time and log.sample_time < slowest
        else log._replace(sample_time=slowest or None)
        for path, log in zip(paths, logs, strict=True)
    ]
