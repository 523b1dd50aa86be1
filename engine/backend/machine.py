"""Runs one simulation as machine code."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..calls import Calls
from ..program import Check, Program, Variable
from ..recording import Columns
from ..signals import Port
from . import codegen, jit
from .emit import CALL_FAILED, CALLBACK, Target
from .plan import FAULT_CODE, HEADER, Place, Plan, aligned_zeros
from .runner import Fault, Memory, not_finite
from .schedule import FRESH, LAST

_FLOATS = ctypes.POINTER(ctypes.c_double)
_CALL = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64, _FLOATS, _FLOATS, _FLOATS)
_TICK, _FLAGS, _ROWS = map(codegen.CONTROL.index, ("tick", "flags", "rows"))


class Machine:
    def __init__(self, program: Program, columns: Columns, calls: Calls) -> None:
        self.program = program
        self.columns = columns
        self.plan = Plan(program, columns)
        self._target = Target(1, jit.vector_width())
        solver = program.settings.solver
        source = codegen.run_module(self.plan, self._target, jit.kernel_name(solver))
        self.code = jit.MachineCode(source, ("begin", "advance"), solver)
        self._begin, self._advance = self.code.entry("begin"), self.code.entry("advance")
        self._caller = _Caller(program, calls)
        self._callback = _CALL(self._caller)
        self.code.set_pointer(CALLBACK, self._callback)
        self._areas = {key: aligned_zeros(self.plan.sizes["x"]) for key in codegen.CONTROL[4:]}
        self._control = (ctypes.c_int64 * len(codegen.CONTROL))()
        self._address = ctypes.addressof(self._control)
        self._make_room()
        self._offsets = {name: self.plan.offsets(refs) for name, refs in program.parameters.items()}
        self.stale = True
        self._readers: dict[Port, tuple[str, Any]] = {}
        self._probed = False

    def _make_room(self) -> None:
        memory = aligned_zeros(self.plan.sizes["memory"])
        kept = self._areas.get("memory", memory)
        memory[: kept.size] = kept
        self._areas |= {"memory": memory, "tables": self.plan.table_memory()}
        self._header = memory.data
        for slot, name in enumerate(codegen.CONTROL):
            if name in self._areas and name != "rows":
                self._control[slot] = self._areas[name].ctypes.data

    @property
    def tick(self) -> int:
        tick: int = self._control[_TICK]
        return tick

    def configure(self, values: Mapping[str, Any]) -> None:
        memory = self._areas["memory"]
        for name, value in values.items():
            if name in self._offsets:
                memory[self._offsets[name]] = value
        self.stale = True

    def restart(self) -> Fault | None:
        self._control[_TICK], self.stale = 0, True
        self._begin(self._address, 0)
        return self._fault()

    def record_into(self, rows: np.ndarray, first_row: int) -> None:
        self._areas["rows"] = rows
        self._control[_ROWS] = rows.ctypes.data - 8 * rows.shape[1] * first_row

    def advance(self, until: int, last: bool = False) -> Fault | None:
        self._control[_FLAGS] = (FRESH | LAST) if last else FRESH if self.stale else 0
        self._probed = False
        self._advance(self._address, until)
        self.stale = False
        return self._fault() if self._header[FAULT_CODE] else None

    def _fault(self) -> Fault | None:
        header = self._areas["memory"][:HEADER]
        code, position, tick = header.astype(int).tolist()
        header[:] = 0
        self.stale = True
        if code == CALL_FAILED:
            return self._caller.take_fault(self.tick)
        return explain(self.plan, self.columns, code, position, tick) if code else None

    def read(self, port: Port) -> np.ndarray:
        if port not in self._readers:
            self._readers[port] = self._locate(port)
        area, offsets = self._readers[port]
        if area == "signals" and not self._probed:
            rows, self._control[_ROWS] = self._control[_ROWS], self._signals_address
            self._probe(self._address, 0)
            self._control[_ROWS], self._probed = rows, True
        value: np.ndarray = self._areas[area][offsets]
        return value

    def _locate(self, port: Port) -> tuple[str, Any]:
        """Where a signal can be read. One that the run does not keep needs a probe, made once."""
        refs = self.program.signals[port]
        if refs.size == 1 and self.program.graph.node(int(refs.flat[0])).op in ("state", "hold"):
            return self.plan.place(int(refs.flat[0])).area, self.plan.offsets(refs)[()]
        if "signals" not in self._areas:
            function, self._positions = self.plan.probe()
            source = codegen.probe_module(self.plan, self._target, function)
            self._probe_code = jit.MachineCode(source, ("read_signals",))
            self._probe = self._probe_code.entry("read_signals")
            self._areas["signals"] = np.zeros(sum(p.size for p in self._positions.values()))
            self._signals_address = self._areas["signals"].ctypes.data
            self._make_room()
        return "signals", self._positions[port][()]

    def _variables(self) -> list[tuple[Variable, np.ndarray, np.ndarray]]:
        return [
            (v, self._areas[self.plan.area(v)], self.plan.offsets(v.refs))
            for v in (*self.program.states, *self.program.holds)
        ]

    def dump(self) -> Memory:
        return {(v.block, v.name): np.array(area[at]) for v, area, at in self._variables()}

    def load(self, tick: int, memory: Memory) -> None:
        for variable, area, offsets in self._variables():
            area[offsets] = memory[variable.block, variable.name]
        self._control[_TICK], self.stale = tick, True


def explain(plan: Plan, columns: Columns, code: int, position: int, tick: int) -> Fault:
    """The fault behind a record in memory."""
    cause = plan.causes[code - 1]
    if isinstance(cause, Check):
        recorded = cause.in_stages or cause.method == "update"
        return Fault(cause.block, cause.error, tick, recorded)
    if cause.area == "row":
        error = not_finite(f"'{columns.labels[position]}'")
        return Fault(columns.port_of(position).block, error, tick, False)
    place = Place(cause.area, cause.offset + position)
    block = next(
        state.block
        for state in plan.program.states
        if plan.area(state) == place.area and place.offset in plan.offsets(state.refs)
    )
    return Fault(block, not_finite("its state"), tick, cause.area != "x")


class _Caller:
    """What machine code calls to run Python. It keeps the exception that ctypes would swallow."""

    def __init__(self, program: Program, calls: Calls, lanes: int = 1) -> None:
        self.program, self.calls, self.lanes = program, calls, lanes
        self._fault: Fault | None = None

    def __call__(self, number: int, tick: int, memory: Any, inputs: Any, outputs: Any) -> int:
        call = self.program.calls[number]
        try:
            values, start = [], 0
            for shape in call.input_shapes:
                end = start + math.prod(shape) * self.lanes
                values.append(np.reshape(inputs[start : end : self.lanes], shape)[()])
                start = end
            for position, value in enumerate(self.calls.invoke(call, tick, values).flat):
                outputs[position * self.lanes] = value
        except BaseException as error:
            self._fault = Fault(call.block, error, tick, call.key[1] == "update")
            return 0
        return 1

    def take_fault(self, tick: int) -> Fault:
        # Only Ctrl-C can strike before the `try`.
        fault, self._fault = self._fault or Fault("", KeyboardInterrupt(), tick, False), None
        return fault
