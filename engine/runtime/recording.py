"""The memory for the recorded rows of a run."""

from __future__ import annotations

import math

import numpy as np

from ..errors import DiagramError
from ..model.settings import Settings

_ALWAYS_FITS = 1 << 26


def allocate(*shape: int, remedy: str = "") -> np.ndarray:
    """Memory for recorded values, if the machine has it."""
    needed = 8 * math.prod(map(int, shape))
    if needed > _ALWAYS_FITS:
        import psutil

        available = psutil.virtual_memory().available
        if needed > 0.8 * available:
            other = f", or use {remedy}" if remedy else ""
            raise DiagramError(
                f"the recording needs {needed / 1e9:,.1f} GB of memory, and {available / 1e9:.1f} "
                f"GB is free. Record fewer signals, set record_every, or lower stop{other}",
                "record",
            )
    return np.empty(shape)


def row_of(settings: Settings, tick: int) -> int:
    """The number of the row that a tick writes. One between two rows writes the later."""
    return -(-tick // settings.record_every)


class Rows:
    """The rows of one run. Row n is tick n × record_every, or the last tick before that."""

    def __init__(self, settings: Settings, width: int, start: int) -> None:
        self.settings = settings
        self.buffer = np.empty((0, width))
        self.first = row_of(settings, start)
        """The number of the row at the start of the buffer."""
        self.room = -1
        """The last tick that may be written. After lending, none may be until `reserve`."""
        self._lent = False

    def reserve(self, tick: int) -> None:
        needed, (held, width) = row_of(self.settings, tick) + 1 - self.first, self.buffer.shape
        if needed > held or self._lent:
            whole_run = row_of(self.settings, self.settings.last_tick) + 1 - self.first
            roomy = 2 * held if needed > held else held
            if needed <= whole_run:
                roomy = min(roomy, whole_run)
            grown = allocate(max(needed, roomy), width)
            kept = min(held, len(grown))
            grown[:kept] = self.buffer[:kept]
            self.buffer, self._lent = grown, False
        self.room = (self.first + len(self.buffer) - 1) * self.settings.record_every

    def lend(self, tick: int, is_last: bool) -> tuple[int, np.ndarray]:
        """The first row's number and the rows through a tick. No later step will change them."""
        end = row_of(self.settings, tick) if is_last else tick // self.settings.record_every
        self.room, self._lent = -1, True
        return self.first, self.buffer[: max(0, end + 1 - self.first)]

    def detach(self) -> None:
        """Force a `reserve` before the next tick, so that a new runner is given the buffer."""
        self.room = -1

    def forget(self, count: int) -> None:
        self.buffer = self.buffer[count : count + 1]
        self.first += count
