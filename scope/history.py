"""The rows of a run at several resolutions, so that any span is quick to draw."""

from __future__ import annotations

import collections
import threading
from typing import NamedTuple

import numpy as np

from ..engine import ENDLESS, Settings, allocate

FACTOR = 16
"""How many bins of one level make one of the next."""
_BACKLOG = 4
ENDLESS_BYTES = 256_000_000
"""The memory for an endless run's newest rows. Of older ones, coarser and coarser levels remain."""


class Trace(NamedTuple):
    """Points to draw. If `is_exact` they are the rows; else each bin's low and then its high."""

    time: np.ndarray
    values: np.ndarray
    is_exact: bool


def envelope(time: np.ndarray, low: np.ndarray, high: np.ndarray, bins: int) -> Trace:
    """At most `bins` pairs of points that hold every extreme, so that no spike is lost."""
    starts = np.arange(0, len(time), -(-len(time) // bins))
    pairs = np.stack([np.minimum.reduceat(low, starts), np.maximum.reduceat(high, starts)], axis=1)
    return Trace(np.repeat(time[starts], 2), pairs.reshape(-1, low.shape[1]), False)


def _fold(rows: np.ndarray, extreme: np.ufunc) -> np.ndarray:
    """The extreme of each FACTOR rows. Halving keeps NumPy's inner loops long."""
    width = rows.shape[1]
    bins = rows.reshape(-1, FACTOR * width)
    if width < 4:
        bins = np.ascontiguousarray(bins.T).T
    while (half := bins.shape[1] // 2) >= width:
        bins = extreme(bins[:, :half], bins[:, half:])
    return bins


class _Level:
    """Bins `first` to `end` of one resolution. When it is full it drops its older half."""

    def __init__(self, capacity: int, width: int, is_raw: bool) -> None:
        self.low = allocate(capacity, width)
        self.high = self.low if is_raw else np.empty_like(self.low)
        self.first = self.end = 0

    def append(self, low: np.ndarray, high: np.ndarray) -> None:
        arrays = (
            [(self.low, low)] if self.low is self.high else [(self.low, low), (self.high, high)]
        )
        used = self.end - self.first
        dropped = used // 2 if used + len(low) > len(self.low) else 0
        for buffer, new in arrays:
            if dropped:
                buffer[: used - dropped] = buffer[dropped:used]
            buffer[used - dropped :][: len(new)] = new
        self.first, self.end = self.first + dropped, self.end + len(low)

    def span(self, start: int, end: int) -> tuple[np.ndarray, np.ndarray]:
        part = slice(start - self.first, end - self.first)
        return self.low[part], self.high[part]


class History:
    """One thread appends rows while another reads."""

    def __init__(self, settings: Settings, width: int) -> None:
        self.period = float(settings.step * settings.record_every)
        self.width = width
        self.end_time = 0.0
        whole_run = settings.last_tick // settings.record_every + 2
        bounded = max(ENDLESS_BYTES // (8 * width), 64 * FACTOR)
        self._levels = [
            _Level(bounded if settings.last_tick == ENDLESS else whole_run, width, True)
        ]
        self._capacity = max(len(self._levels[0].low) // FACTOR + 1, 64 * FACTOR)
        self._lock = threading.Lock()
        self._arrived: collections.deque[tuple[np.ndarray, float]] = collections.deque()

    def __len__(self) -> int:
        return self._levels[0].end

    def append(self, rows: np.ndarray, end_time: float) -> None:
        """Hand rows over. The reader files them, on its own core, unless it falls behind."""
        self._arrived.append((rows, end_time))
        if len(self._arrived) > _BACKLOG:
            self.absorb()

    def absorb(self) -> None:
        """File the rows that have arrived, so that reading sees them."""
        # A piece fits in the processor's cache, and in the half of a level that is dropped.
        piece = min((1 << 17) // self.width, len(self._levels[0].low) // 4, 1 << 16) or 1
        with self._lock:
            for _ in range(len(self._arrived)):
                rows, self.end_time = self._arrived.popleft()
                for start in range(0, len(rows), piece):
                    self._append(rows[start : start + piece])

    def _append(self, rows: np.ndarray) -> None:
        self._levels[0].append(rows, rows)
        for depth, finer in enumerate(self._levels, 1):
            if depth == len(self._levels):
                if finer.end < 4 * FACTOR:
                    break
                capacity = max(self._capacity // 4 ** (depth - 1), 16_384)
                self._levels.append(_Level(capacity, self.width, False))
            coarser = self._levels[depth]
            low, high = finer.span(coarser.end * FACTOR, finer.end // FACTOR * FACTOR)
            if not len(low):
                break
            coarser.append(_fold(low, np.minimum), _fold(high, np.maximum))

    def _rows_between(self, start: float, end: float) -> tuple[int, int]:
        first = int(np.clip(start / self.period, 0, len(self)))
        return first, int(np.clip(end / self.period + 2, first, len(self)))

    def _times(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(
            np.minimum(rows * self.period, max(self.end_time, (len(self) - 2) * self.period))
        )

    def trace(self, start: float, end: float, pixels: int) -> Trace:
        """What to draw between two times."""
        with self._lock:
            first, last = self._rows_between(start, end)
            raw = self._levels[0]
            if last - first <= 2 * pixels and first >= raw.first:
                return Trace(
                    self._times(np.arange(first, last)), raw.span(first, last)[0].copy(), True
                )
            depth = next(
                depth
                for depth, level in enumerate(self._levels)
                if level is self._levels[-1]
                or (
                    last - first <= pixels * FACTOR ** (depth + 1)
                    and first >= level.first * FACTOR**depth
                )
            )
            parts = []
            # The newest rows have not filled a coarse bin yet, so finer levels supply them.
            for level, size in [(self._levels[d], FACTOR**d) for d in range(depth, -1, -1)]:
                begin, stop = first // size, min(-(-last // size), level.end)
                if begin < stop and first < last:
                    parts.append((np.arange(begin, stop) * size, *level.span(begin, stop)))
                    first = stop * size
            rows, low, high = map(np.concatenate, zip(*parts, strict=True))
            return envelope(self._times(rows), low, high, pixels)

    def path(self, start: float, end: float, points: int) -> np.ndarray:
        """Evenly thinned rows between two times, for a curve of one signal against another."""
        with self._lock:
            raw = self._levels[0]
            first, last = (max(row, raw.first) for row in self._rows_between(start, end))
            rows = raw.span(first, last)[0]
            return rows[:: -max(1, len(rows) // points)][::-1].copy()

    def row_at(self, time: float) -> np.ndarray | None:
        """The row at or just before a time, if it is still held."""
        with self._lock:
            raw, row = self._levels[0], min(int(time / self.period + 1e-6), len(self) - 1)
            return raw.span(row, row + 1)[0][0].copy() if time >= 0 and row >= raw.first else None

    def rows(self) -> tuple[int, np.ndarray]:
        """The number of the oldest row still held, and a copy of the rows from there."""
        with self._lock:
            raw = self._levels[0]
            return raw.first, raw.span(raw.first, raw.end)[0].copy()
