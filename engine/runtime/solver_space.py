"""A workspace's scratch for the solver, and its link to the code that redoes a tick."""

from __future__ import annotations

import ctypes

from ..backend.adaptive.careful import Part
from ..backend.layout import aligned_zeros
from ..backend.llvm.careful import NOT_COMPILED, OUT_OF_BUDGET, Compiled
from ..backend.llvm.executable import Executable
from ..backend.llvm.module import SOLVER
from ..ir.ops import Area

_WORK_PER_PAUSE = 2_000_000
"""In floats of scratch times steps: some milliseconds."""


class SolverSpace:
    def __init__(self, executable: Executable) -> None:
        self._executable, self._lanes = executable, executable.target.lanes
        self._slots = (ctypes.c_int64 * len(SOLVER))()
        self.address = ctypes.addressof(self._slots)
        self._work = aligned_zeros(executable.plan.sizes[Area.WORK] * self._lanes)
        self._slots[SOLVER.index("work")] = self._work.ctypes.data
        self._compiled: Compiled | None = None

    def resume(self, reason: int) -> None:
        """Give the code what it has paused for."""
        if reason == OUT_OF_BUDGET:
            return
        parts = Part.NONE if reason == NOT_COMPILED else Part(reason)
        compiled = self._executable.careful.with_parts(parts)
        size = compiled.careful.plan.sizes[Area.WORK]
        # The tick's progress is at the front, in the same places for any parts.
        work = aligned_zeros(max(size * self._lanes, self._work.size))
        work[: self._work.size] = self._work
        slots = {
            "work": work.ctypes.data,
            "careful": compiled.code.address("careful"),
            "careful_tables": compiled.tables.ctypes.data,
            "budget": max(1, _WORK_PER_PAUSE // size),
        }
        # In one statement, which Ctrl-C cannot split.
        self._slots[:], self._work, self._compiled = [slots[key] for key in SOLVER], work, compiled

    def stage(self) -> float:
        """How far a single run has come in the tick that it last redid."""
        return (
            float(self._work[self._compiled.careful.places["tick.stage"].offset])
            if self._compiled
            else 0.0
        )
