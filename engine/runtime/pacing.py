"""Splits a long run into slices of time. Between them, Ctrl-C and progress get their turn."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

T = TypeVar("T")
_MOST_GROWTH = 8


class Pacer:
    """Learns how many steps take about `seconds`. A step is one tick of one run.

    The cost of a step can jump, as when a loop starts to use all its passes. `most_steps` bounds a
    slice also then.
    """

    def __init__(self, most_steps: int, seconds: float = 0.03, steps: int = 1) -> None:
        self._most_steps, self._seconds = most_steps, seconds
        self.steps = min(steps, most_steps)
        """Those of the next slice."""

    def run(self, advance: Callable[[int], object], tick: int, end: int, runs: int = 1) -> None:
        """Go through all the `slices`."""
        if (end - tick) * runs <= self.steps:
            advance(end)
        else:
            for _ in self.slices(advance, tick, end, runs):
                pass

    def slices(
        self, advance: Callable[[int], T], tick: int, end: int, runs: int = 1
    ) -> Iterator[T]:
        """Call `advance(until)` for each slice from `tick` to `end`, and yield what it returns."""
        while True:
            until = min(end, tick + max(1, self.steps // runs))
            started = time.perf_counter()
            outcome = advance(until)
            rate = (until - tick + 1) * runs / (time.perf_counter() - started + 1e-9)
            fitting = max(1, int(rate * self._seconds))
            self.steps = min(fitting, _MOST_GROWTH * self.steps, self._most_steps)
            yield outcome
            if until == end:
                return
            tick = until
