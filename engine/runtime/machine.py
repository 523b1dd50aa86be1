"""Runs one simulation as machine code."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..backend.layout import FAULT_CODE, HEADER, aligned_zeros
from ..backend.llvm import jit
from ..backend.llvm import module as codegen
from ..backend.llvm.executable import Executable, Workspace
from ..backend.schedule import FRESH, LAST
from ..frontend.program import Variable
from ..ir.ops import Op
from ..model.parameters import ParameterKey
from ..model.signals import Port
from ..model.variables import Memory
from .runner import Fault

_TICK, _FLAGS, _ROWS = map(codegen.CONTROL.index, ("tick", "flags", "rows"))
_CHECKPOINT_SECONDS = 0.05
_SECONDS_PER_FLOAT = 1e-7
"""A large memory is copied less often, so that copying takes about 1 % of the time."""


class _Checkpoint(NamedTuple):
    """A recent state of the run, and what was set since then, on which tick."""

    tick: int
    areas: dict[str, np.ndarray]
    changes: list[tuple[int, Mapping[ParameterKey, Any]]]


class Machine:
    def __init__(self, executable: Executable) -> None:
        self.executable, self.program, self.plan = executable, executable.program, executable.plan
        self.stale = True
        self._space = Workspace(self.executable)
        self._areas, self._control = self._space.areas, self._space.control
        self._header = self._areas["memory"].data
        self._readers: dict[Port, tuple[str, Any]] = {}
        self._probed = False
        self._checkpoint = _Checkpoint(0, {}, [])
        self._next_checkpoint = 0.0

    @property
    def tick(self) -> int:
        tick: int = self._control[_TICK]
        return tick

    def configure(self, values: Mapping[ParameterKey, Any]) -> None:
        memory, offsets = self._areas["memory"], self.executable.offsets
        for name, value in values.items():
            if name in offsets:
                memory[offsets[name]] = value
        self._checkpoint.changes.append((self._control[_TICK], values))
        self.stale = True

    def restart(self) -> Fault | None:
        self._control[_TICK], self._next_checkpoint = 0, 0.0
        self.executable.begin(self._space.address, 0)
        return self._take_fault()

    def record_into(self, rows: np.ndarray, first_row: int) -> None:
        self._space.use("rows", rows)
        self._control[_ROWS] -= 8 * rows.shape[1] * first_row

    def advance(self, until: int, last: bool = False) -> Fault | None:
        if time.perf_counter() > self._next_checkpoint:
            self._keep_checkpoint()
        self._control[_FLAGS] = (FRESH | LAST) if last else FRESH if self.stale else 0
        self._probed = False
        self.executable.advance(self._space.address, until)
        self.stale = False
        return self._take_fault() if self._header[FAULT_CODE] else None

    def _keep_checkpoint(self) -> None:
        areas = {
            name: self._areas[name][: self.plan.sizes[name]].copy() for name in ("memory", "x")
        }
        self._checkpoint = _Checkpoint(self.tick, areas, [])
        self.executable.calls.start_history()
        pause = _CHECKPOINT_SECONDS + _SECONDS_PER_FLOAT * areas["memory"].size
        self._next_checkpoint = time.perf_counter() + pause

    def before(self, fault: Fault) -> tuple[int, Memory]:
        """A tick just before the fault, and the memory then. It runs again from the checkpoint."""
        start, areas, changes = self._checkpoint
        twin, every = Machine(self.executable), self.program.settings.record_every
        for name, saved in areas.items():
            twin._areas[name][: saved.size] = saved
        twin._control[_TICK], twin._next_checkpoint = start, float("inf")
        rows = np.empty(((fault.tick - start) // every + 2, self.plan.sizes["row"]))
        twin.record_into(rows, -(-start // every))
        for tick, values in changes:
            if tick > twin.tick:
                twin.advance(tick)
            twin.configure(values)
        if fault.tick - 1 > twin.tick:
            twin.advance(fault.tick - 1)
        return twin.tick, twin.dump()

    def _take_fault(self) -> Fault | None:
        header = self._areas["memory"][:HEADER]
        code, position, tick = header.astype(int).tolist()
        header[:], self.stale = 0, True
        if not code:
            return None
        return self.executable.explain(code, position, tick, header.ctypes.data)

    def read(self, port: Port) -> np.ndarray:
        if port not in self._readers:
            self._readers[port] = self._locate(port)
        area, offsets = self._readers[port]
        if area == "signals" and not self._probed:
            rows, self._control[_ROWS] = self._control[_ROWS], self._signals_address
            self._probe(self._space.address, 0)
            self._control[_ROWS], self._probed = rows, True
        value: np.ndarray = self._areas[area][offsets]
        return value

    def _locate(self, port: Port) -> tuple[str, Any]:
        """Where a signal can be read. One that the run does not keep needs a probe, made once."""
        refs = self.program.signals[port]
        if refs.size == 1 and self.program.graph.node(int(refs.flat[0])).op in (Op.STATE, Op.HOLD):
            return self.plan.place(int(refs.flat[0])).area, self.plan.offsets(refs)[()]
        if "signals" not in self._areas:
            self._make_probe()
        return "signals", self._positions[port][()]

    def _make_probe(self) -> None:
        function, self._positions = self.plan.probe()
        source = codegen.probe_module(self.plan, self.executable.target, function)
        self._probe_code = jit.MachineCode(source, ("read_signals",))
        self._probe = self._probe_code.entry("read_signals")
        # It needs scratch memory and tables of its own, after those of the run.
        kept, memory = self._areas["memory"], aligned_zeros(self.plan.sizes["memory"] + 8)
        memory[: kept.size] = kept
        self._space.use("memory", memory)
        self._space.use("tables", self.plan.table_memory())
        self._header = memory.data
        self._areas["signals"] = np.zeros(sum(p.size for p in self._positions.values()))
        self._signals_address = self._areas["signals"].ctypes.data

    def _variables(self) -> list[tuple[Variable, np.ndarray, np.ndarray]]:
        return [
            (variable, self._areas[self.plan.area(variable)], self.plan.offsets(variable.refs))
            for variable in (*self.program.states, *self.program.holds)
        ]

    def dump(self) -> Memory:
        return {v.key: np.array(area[at]) for v, area, at in self._variables()}

    def load(self, tick: int, memory: Memory) -> None:
        for variable, area, offsets in self._variables():
            area[offsets] = memory[variable.key]
        self._control[_TICK], self.stale = tick, True
        self._next_checkpoint = 0.0
