"""Signals that follow a table in time: typed in, or read from a file."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..engine import Array, Block, DiagramError, Duration, Signal, Time
from .common import require, require_rising
from .edges import are_located, play
from .lookups import Interpolation, look_up, require_rows

if TYPE_CHECKING:
    from .logs.reading import Series


class Breakpoints(Block):
    """y = the value at t, between `times` (s) that rise; flat past their ends.

    With `repeat` it starts again at the last time.
    """

    times: Array
    values: Array
    interpolation: Interpolation = "linear"
    repeat: bool = False

    inputs = ()

    def check_parameters(self) -> None:
        require_rising(self, "times")
        require_rows(self, "times")
        require(not self.repeat or self.times[-1] > 0, self, "times", "to repeat, end after 0")

    def output(self, t: Signal, x: Signal) -> Signal:
        count = self._count if are_located(self.context, self.times) else None
        return play(self.context, t, self._value, count, self.interpolation == "linear")

    def _laps(self, now: Signal) -> Signal:
        return np.floor(now / self.times[-1]) if self.repeat else 0.0

    def _count(self, now: Signal) -> Signal:
        laps = self._laps(now)
        in_lap = np.searchsorted(self.times, now - self.times[-1] * laps, side="right")
        return laps * (len(self.times) + 1) + in_lap

    def _value(self, t: Signal, now: Signal) -> Signal:
        moment = t if self.interpolation == "linear" else now
        if self.repeat:
            moment = moment - self.times[-1] * self._laps(now)
        return look_up(moment, self.times, self.values, self.interpolation)


class FromFile(Block):
    """y = a column of a log at t, in the log's unit. A run past the log's end is refused.

    `column` is a name, a position from 0, a list of those, or the name of a saved vector. `time` is
    the time column and `time_unit` its unit (`us`, `ms`, …), where the log does not say. For a log
    with no time column, `time_step` is the time between its rows. `start` is the log's time (s) at
    which the run begins: by default 0, or the first row of a log with timestamps. A hole in the log
    is refused; `max_gap` is the longest that may be bridged. A time that comes twice is a jump.
    """

    path: Path
    column: str | int | list[str | int]
    interpolation: Interpolation = "linear"
    time: str | int | None = None
    start: Time | None = None
    time_unit: str | None = None
    time_step: Duration | None = None
    max_gap: Time | None = None

    inputs = ()

    def structural_fields(self) -> tuple[str, ...]:
        return ("column", "time", "start", "time_step", "max_gap")

    def check_parameters(self) -> None:
        require(self.column != [], self, "column", "name a column")
        require(self.max_gap is None or self.max_gap > 0, self, "max_gap", "it should be above 0")

    @functools.cached_property
    def _series(self) -> list[Series]:
        from .logs.reading import read_log

        log = read_log(self.path)
        return log.series(log.find(self.column), self.time, self.time_unit, self.time_step)

    @property
    def _start(self) -> float:
        return self._series[0].times.begin if self.start is None else self.start

    @functools.cached_property
    def _tracks(self) -> list[_Track]:
        """One for each table that the columns are in."""
        from .logs.clock import since

        return [_track(since(part.seconds, self._start), part.values) for part in self._series]

    def check_timing(self, step: float, stop: float) -> None:
        from .logs.coverage import check_begun, check_holes, check_repeats

        for series in self._series:
            check_repeats(series)
            check_begun(series, self._start)
            check_holes(series, self._start, self._start + stop, self.max_gap)
        if np.isfinite(stop) and stop > self._end:
            raise DiagramError(
                f"the run ({stop:g} s) is longer than the log '{self.path.name}', which ends at "
                f"{self._end:g} s. Lower stop"
            )

    @property
    def _end(self) -> float:
        return min(float(track.times[-1]) for track in self._tracks) * (1 + 1e-9)

    def output(self, t: Signal, x: Signal) -> Signal:
        if self.context.on_ticks(t) > self._end:
            raise ValueError(f"the run is longer than the log '{self.path.name}'. Lower stop")
        tracks = zip(self._tracks, self._located_knots, strict=True)
        joined = np.concatenate([self._play(t, track, knots) for track, knots in tracks])
        return joined[0] if len(joined) == 1 and not isinstance(self.column, list) else joined

    def _play(self, t: Signal, track: _Track, knots: np.ndarray | None) -> Signal:
        is_linear = self.interpolation == "linear"

        def value(t: Signal, now: Signal) -> Signal:
            moment = t if is_linear else now
            if len(track.starts) > 1:
                stretch = np.searchsorted(track.starts, now, side="right") - 1
                start, end = (
                    np.take(at, stretch, mode="clip") for at in (track.starts, track.ends)
                )
                moment = np.clip(moment, start, end)
            return look_up(moment, track.times, track.values, self.interpolation)

        def count(now: Signal) -> Signal:
            assert knots is not None
            return np.searchsorted(knots, now, side="right")

        return play(self.context, t, value, None if knots is None else count, is_linear)

    @functools.cached_property
    def _located_knots(self) -> list[np.ndarray | None]:
        """For each track its times, each once, or None if all lie on ticks."""
        found = (track.times[~np.isin(track.times, track.ends[:-1])] for track in self._tracks)
        return [knots if are_located(self.context, knots) else None for knots in found]


class _Track(NamedTuple):
    """Values at times that rise, in stretches that each end just before a jump."""

    times: np.ndarray
    values: np.ndarray
    starts: np.ndarray
    ends: np.ndarray


def _track(times: np.ndarray, values: np.ndarray) -> _Track:
    repeats = np.diff(times) == 0
    if not repeats.any():
        return _Track(times, values, times[:1], times[-1:])
    has_next, has_previous = np.append(repeats, False), np.append(False, repeats)
    is_before, is_after = has_next & ~has_previous, has_previous & ~has_next
    parted = np.where(has_next, times - np.spacing(abs(times).max()), times)
    parted = np.minimum.accumulate(parted[::-1])[::-1]
    starts, ends = np.append(parted[0], parted[is_after]), np.append(parted[is_before], parted[-1])
    is_kept = ~(has_next & has_previous)
    return _Track(parted[is_kept], values[is_kept], starts, ends)
