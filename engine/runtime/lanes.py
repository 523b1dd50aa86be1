"""Many runs of one program side by side, all on the same tick."""

from __future__ import annotations

import abc
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..backend.schedule import FRESH, LAST
from ..compiler import Compilation
from ..model.parameters import ParameterKey
from .faults import Endings
from .memory import RunMemory
from .workspace import FLAGS, TICK, Workspace


class Lockstep(abc.ABC):
    """`count` runs, on any device."""

    def __init__(self, memory: RunMemory, count: int) -> None:
        self.memory, self.count, self.tick = memory, count, 0
        self._is_stale = True
        """Whether the outputs of the present tick are still to be computed."""

    def configure(
        self, shared: Mapping[ParameterKey, Any], varied: Mapping[ParameterKey, np.ndarray]
    ) -> None:
        """Set parameters: to one value for all runs, or to one for each along the first axis."""
        self.memory.configure(shared, varied)
        self._is_stale = True

    def advance(self, until: int, last: bool = False) -> None:
        """Run until the outputs of that tick are computed. `last` records it in any case."""
        first, flags = self.tick, (FRESH if self._is_stale else 0) | (LAST if last else 0)
        # Before the launch, since a Ctrl-C during it is raised right after it.
        self.tick, self._is_stale = until, False
        self._launch(first, until, flags)

    @abc.abstractmethod
    def _launch(self, first: int, until: int, flags: int) -> None: ...

    @property
    def all_ended(self) -> bool:
        return self.memory.all_ended

    def copy_rows(self, into: np.ndarray, rows: slice) -> None:
        """Fill an array of (run, row, column)."""
        self.memory.copy_rows(into, rows)

    def endings(self) -> Endings:
        return self.memory.endings(self.count)


class Lanes(Lockstep):
    """Runs in the lanes of the CPU's vectors, which record `rows` rows each."""

    memory: Workspace

    def __init__(self, compilation: Compilation, count: int, rows: int) -> None:
        self._executable = compilation.executable
        self._groups = np.arange(-(-count // self._executable.target.lanes))
        super().__init__(Workspace(compilation, len(self._groups), rows), count)

    def configure(
        self, shared: Mapping[ParameterKey, Any], varied: Mapping[ParameterKey, np.ndarray]
    ) -> None:
        self._finish(self.tick)
        super().configure(shared, varied)

    def restart(self) -> None:
        """Go to tick 0 and the initial state."""
        self.memory.clear_faults(self._groups, self.count)
        self.tick, self._is_stale = 0, True
        self._executable.begin(self.memory.address, 0)

    def _launch(self, first: int, until: int, flags: int) -> None:
        self._finish(first)
        self.memory.control[TICK], self.memory.control[FLAGS] = first, flags
        self.memory.advance(self.memory.address, until)

    def _finish(self, until: int) -> None:
        """End the launch that Ctrl-C has paused."""
        if self.memory.is_paused:
            self.memory.advance(self.memory.address, until)
