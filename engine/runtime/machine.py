"""Runs one simulation as machine code."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..backend.layout import CACHE_LINE, FAULT_CODE
from ..backend.llvm import jit
from ..backend.llvm.module import probe_module
from ..backend.planner import make_probe
from ..backend.schedule import FRESH, LAST
from ..compiler import Compilation
from ..ir.ops import Area, Op
from ..model.parameters import ParameterKey
from ..model.signals import Port
from ..model.variables import Memory
from .faults import Fault
from .recording import row_of
from .workspace import FLAGS, PAUSED_GROUP, PAUSED_TICK, ROWS, TICK, Workspace

_ONLY_GROUP = np.arange(1)
_CHECKPOINT_SECONDS = 0.05
_SECONDS_PER_FLOAT = 1e-7
"""A large memory is copied less often, so that copying takes about 1 % of the time."""


class _Checkpoint(NamedTuple):
    """A recent state of the run, and what was set since then, on which tick."""

    tick: int
    areas: dict[Area, np.ndarray]
    changes: list[tuple[int, Mapping[ParameterKey, Any]]]


class _Probe:
    """Code that computes every signal of a run, also those that the run does not keep."""

    def __init__(self, space: Workspace) -> None:
        plan, self.positions = make_probe(space.plan)
        source = probe_module(plan, space.executable.target)
        self._code = jit.MachineCode(source, ("read_signals",))
        self._read_signals = self._code.entry("read_signals")
        # It needs scratch memory and tables of its own, after those of the run.
        space.grow(plan.sizes[Area.MEMORY] + CACHE_LINE)
        space.use(Area.TABLES, plan.table_memory())
        self._space = space
        self.signals = np.zeros(sum(positions.size for positions in self.positions.values()))
        self._address = self.signals.ctypes.data

    def run(self) -> None:
        control = self._space.control
        rows, control[ROWS] = control[ROWS], self._address
        self._read_signals(self._space.address, 0)
        control[ROWS] = rows


class Machine:
    """A `Runner`."""

    def __init__(self, compilation: Compilation) -> None:
        self.stale = True
        self._compilation, self._executable = compilation, compilation.executable
        self._space = Workspace(compilation, groups=1, rows=0)
        self._control = self._space.control
        self._view_memory()
        self._readers: dict[Port, tuple[Area, Any]] = {}
        self._probe: _Probe | None = None
        self._is_probed = False
        self._checkpoint = _Checkpoint(0, {}, [])
        self._next_checkpoint = 0.0

    def _view_memory(self) -> None:
        self._areas = self._space.areas_of(0)
        # A memoryview gives one number quicker than an array does.
        self._record = self._areas[Area.MEMORY].data

    @property
    def tick(self) -> int:
        tick: int = self._control[TICK]
        return tick

    def configure(self, values: Mapping[ParameterKey, Any]) -> None:
        self._finish_tick()
        self._space.set_shared(values)
        self._checkpoint.changes.append((self._control[TICK], values))
        self.stale = True

    def restart(self) -> Fault | None:
        self._start_at(0)
        self._executable.begin(self._space.address, 0)
        return self._take_fault() if self._record[FAULT_CODE] else None

    def record_into(self, rows: np.ndarray, first_row: int) -> None:
        self._space.use("rows", rows)
        self._control[ROWS] -= rows.itemsize * rows.shape[1] * first_row

    def advance(self, until: int, last: bool = False) -> Fault | None:
        if time.perf_counter() > self._next_checkpoint and not self._space.is_paused:
            self._keep_checkpoint()
        self._control[FLAGS] = (FRESH | LAST) if last else FRESH if self.stale else 0
        self._is_probed = False
        try:
            self._space.advance(self._space.address, until)
        except BaseException:
            if self._space.is_paused:
                # The next call ends this tick, and then computes the outputs of the next.
                self._control[TICK], self.stale = self._control[PAUSED_TICK] + 1, True
            raise
        self.stale = False
        return self._take_fault() if self._record[FAULT_CODE] else None

    def _finish_tick(self) -> None:
        """Any fault stays in the record, for the next `advance`."""
        if self._space.is_paused:
            self._space.advance(self._space.address, self.tick)

    def _take_fault(self) -> Fault:
        fault, adaptive = self._space.fault_of(0), self._executable.plan.adaptive
        if adaptive and self._record[FAULT_CODE] in adaptive.codes.values():
            fault = dataclasses.replace(fault, stage=self._space.solver.stage())
        self._space.clear_faults(_ONLY_GROUP, 1)
        self.stale = True
        return fault

    def _keep_checkpoint(self) -> None:
        sizes = self._executable.plan.sizes
        areas = {name: self._areas[name][: sizes[name]].copy() for name in (Area.MEMORY, Area.X)}
        self._checkpoint = _Checkpoint(self.tick, areas, [])
        self._compilation.calls.start_history()
        pause = _CHECKPOINT_SECONDS + _SECONDS_PER_FLOAT * areas[Area.MEMORY].size
        self._next_checkpoint = time.perf_counter() + pause

    def before(self, fault: Fault) -> tuple[int, Memory]:
        """A tick just before the fault, and the memory then. It runs again from the checkpoint."""
        start, areas, changes = self._checkpoint
        twin, settings = Machine(self._compilation), self._compilation.model.settings
        for name, saved in areas.items():
            twin._areas[name][: saved.size] = saved
        twin._control[TICK], twin._next_checkpoint = start, float("inf")
        count = (fault.tick - start) // settings.record_every + 2
        rows = np.empty((count, len(self._space.columns.labels)))
        twin.record_into(rows, row_of(settings, start))
        for tick, values in changes:
            if tick > twin.tick:
                twin.advance(tick)
            twin.configure(values)
        if fault.tick - 1 > twin.tick:
            twin.advance(fault.tick - 1)
        return twin.tick, twin.dump()

    def read(self, port: Port) -> np.ndarray:
        if port not in self._readers:
            self._readers[port] = self._locate(port)
        area, offsets = self._readers[port]
        if self._probe and area is Area.ROW and not self._is_probed:
            self._probe.run()
            self._is_probed = True
        value: np.ndarray = self._areas[area][offsets]
        return value

    def _locate(self, port: Port) -> tuple[Area, Any]:
        """Where a signal can be read. One that the run does not keep needs the probe's row."""
        plan = self._executable.plan
        refs = plan.program.signals[port]
        if refs.size == 1 and plan.graph.node(int(refs.flat[0])).op in (Op.STATE, Op.HOLD):
            return plan.place(int(refs.flat[0])).area, plan.offsets(refs)[()]
        if self._probe is None:
            self._probe = _Probe(self._space)
            self._view_memory()
            self._areas[Area.ROW] = self._probe.signals
        return Area.ROW, self._probe.positions[port][()]

    def dump(self) -> Memory:
        self._finish_tick()
        return self._space.dump()

    @property
    def owes_fault(self) -> bool:
        """Whether a tick that Ctrl-C left has failed since."""
        return bool(self._record[FAULT_CODE])

    def solver_counts(self) -> dict[str, np.ndarray]:
        return self._space.solver_counts()

    def load(self, tick: int, memory: Memory) -> None:
        self._space.load(memory)
        self._start_at(tick)

    def _start_at(self, tick: int) -> None:
        """Forget any tick that Ctrl-C left, and its fault."""
        self._space.clear_faults(_ONLY_GROUP, 1)
        self._control[PAUSED_GROUP] = 0
        self._control[TICK], self._next_checkpoint, self.stale = tick, 0.0, True
