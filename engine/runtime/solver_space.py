"""A workspace's scratch for the solver, and its link to the code that redoes a tick."""

from __future__ import annotations

import ctypes
import time

from ..backend.adaptive.careful import Part
from ..backend.layout import aligned_zeros
from ..backend.llvm.careful import DRAFT_STEPS, NOT_COMPILED, OUT_OF_BUDGET, Compiled, local_offset
from ..backend.llvm.executable import Executable
from ..backend.llvm.module import SOLVER
from ..ir.ops import Area

_USUAL_STEPS, _PAUSE_SECONDS = 200, 0.02
_WORK_PER_PAUSE = 10_000_000
"""In floats of scratch times steps: some milliseconds."""


class SolverSpace:
    def __init__(self, executable: Executable) -> None:
        self._executable, self._lanes = executable, executable.target.lanes
        self._slots = (ctypes.c_int64 * len(SOLVER))()
        self.address = ctypes.addressof(self._slots)
        self._work = aligned_zeros(executable.plan.sizes[Area.WORK] * self._lanes)
        self._slots[SOLVER.index("work")] = self._work.ctypes.data
        self._compiled: Compiled | None = None
        self._budget, self._resumed = 0, 0.0

    def resume(self, reason: int) -> None:
        """Give the code what it has paused for, and a new budget of steps."""
        parts = Part.NONE if reason in (NOT_COMPILED, OUT_OF_BUDGET) else Part(reason)
        # A workspace that ends before its budget does is counted when it starts.
        taken = self._budget - self._slots[SOLVER.index("budget")] or _USUAL_STEPS
        compiled = self._executable.careful.code(parts, taken)
        plan, work = compiled.careful.plan, self._work
        size = local_offset(plan) + plan.sizes[Area.LOCAL]
        if size * self._lanes > work.size:
            # The tick's progress is at the front, in the same places for any parts.
            work = aligned_zeros(size * self._lanes)
            work[: self._work.size] = self._work
        self._budget = self._next_budget(size)
        if not compiled.is_optimized:
            self._budget = min(self._budget, DRAFT_STEPS // 4)
        slots = {
            "work": work.ctypes.data,
            "careful": compiled.code.address("careful"),
            "careful_tables": compiled.tables.ctypes.data,
            "budget": self._budget,
        }
        # In one statement, which Ctrl-C cannot split.
        self._slots[:], self._work, self._compiled = [slots[key] for key in SOLVER], work, compiled

    def _next_budget(self, size: int) -> int:
        """The size of the scratch tells little of a step's time if a block has a long loop."""
        now, most = time.perf_counter(), max(1, _WORK_PER_PAUSE // size)
        seconds, self._resumed = now - self._resumed, now
        if self._slots[SOLVER.index("budget")] > 0 or not self._budget:
            return self._budget or min(most, _USUAL_STEPS)
        fitting = self._budget * min(8, _PAUSE_SECONDS / seconds)
        return max(1, self._budget // 8, min(most, int(fitting)))

    def stage(self) -> float:
        """How far a single run has come in the tick that it last redid."""
        return (
            float(self._work[self._compiled.careful.places["tick.stage"].offset])
            if self._compiled
            else 0.0
        )
