"""The memory of runs on the CPU, and the control block that tells machine code where it is."""

from __future__ import annotations

import ctypes

import numpy as np

from ..backend.layout import FAULT_CODE, HEADER, aligned_zeros
from ..backend.llvm.module import CONTROL, stride
from ..compiler import Compilation
from ..ir.ops import Area
from .faults import Fault
from .memory import UNUSED, RunMemory
from .recording import allocate
from .solver_space import SolverSpace

TICK, FLAGS, GROUPS, ROWS = map(CONTROL.index, ("tick", "flags", "groups", "rows"))
PAUSED_GROUP, PAUSED_TICK = map(CONTROL.index, ("paused_group", "paused_tick"))


class Workspace(RunMemory):
    def __init__(self, compilation: Compilation, groups: int, rows: int) -> None:
        self.executable = executable = compilation.executable
        plan, target = executable.plan, executable.target
        super().__init__(plan, compilation.columns, executable.offsets, target.lanes)
        self.control = (ctypes.c_int64 * len(CONTROL))()
        self.address = ctypes.addressof(self.control)
        self._in_use: dict[str, np.ndarray] = {}
        self._failed_calls: dict[int, Fault] = {}
        self.areas = {}
        for area in (Area.X, Area.MEMORY):
            self._allocate(area, groups, stride(plan, target, area) // self.lanes)
        self.records = self.areas[Area.MEMORY][:, :HEADER]
        self.rows = allocate(groups, rows, len(self.columns.labels), self.lanes)
        self.use("rows", self.rows)
        self.use(Area.TABLES, executable.tables)
        self.solver = SolverSpace(executable)
        self.control[CONTROL.index("solver")] = self.solver.address
        self._calls = compilation.calls
        self.control[GROUPS] = groups
        self.control[CONTROL.index("row_stride")] = self.rows[0].size

    def use(self, name: str, array: np.ndarray) -> None:
        """Point the code at an array, and keep that alive."""
        self._in_use[name] = array
        self.control[CONTROL.index(name)] = array.ctypes.data

    def advance(self, address: int, until: int) -> None:
        """Run the code with the control block at that address, through all its pauses."""
        while reason := self.executable.advance(address, until):
            self._calls.check_cancelled()
            self.solver.resume(reason)

    @property
    def is_paused(self) -> bool:
        """Whether Ctrl-C has left the runs of its own control block within a tick."""
        return bool(self.control[PAUSED_GROUP])

    def _allocate(self, area: Area, groups: int, slots: int) -> None:
        floats = aligned_zeros(groups * slots * self.lanes)
        self.areas[area] = floats.reshape(groups, slots, self.lanes)
        self.use(area, floats)

    def grow(self, slots: int) -> None:
        """Move the `memory` of a single run to a place with at least so many slots."""
        old = self.areas[Area.MEMORY]
        self._allocate(Area.MEMORY, 1, max(slots, old.size))
        self.areas[Area.MEMORY][:, : old.size] = old
        self.records, self._parameters = self.areas[Area.MEMORY][:, :HEADER], {}

    def control_blocks(self) -> np.ndarray:
        """A control block for each group, with which the code starts at that group."""
        groups = len(self.records)
        blocks = np.tile(np.array(self.control), (groups, 1))
        for name, area in (*self.areas.items(), ("rows", self.rows)):
            blocks[:, CONTROL.index(name)] += area[0].nbytes * np.arange(groups)
        return blocks

    def clear_faults(self, groups: np.ndarray, count: int) -> None:
        """Make room for `count` new runs, which fill these groups lane after lane."""
        self.records[groups] = 0
        self.records[groups[-1], FAULT_CODE, (count - 1) % self.lanes + 1 :] = UNUSED
        for run in list(self._failed_calls):
            if run // self.lanes in groups:
                del self._failed_calls[run]

    def _failed_call(self, run: int) -> Fault:
        if run not in self._failed_calls:
            # Only Ctrl-C can strike a call before its `try`, and so leave no failure.
            fault = Fault("", KeyboardInterrupt(), self.control[TICK], False)
            if failure := self.executable.take_failure(self.areas_of(run)[Area.MEMORY].ctypes.data):
                call = failure.call
                fault = Fault(call.block, failure.error, failure.tick, call.method == "update")
            self._failed_calls[run] = fault
        return self._failed_calls[run]
