"""A program as machine code, and the memory that it runs in."""

from __future__ import annotations

import ctypes
import itertools
import math
from typing import Any

import numpy as np

from ...frontend.columns import Columns
from ...frontend.program import Check, Program
from ...ir.ops import Op, Place
from ...model.calls import Calls
from ...model.nan import not_finite
from ...numerics.solvers import WORK
from ...runtime.runner import Fault
from ..layout import aligned_zeros
from ..plan import Plan
from . import jit
from . import module as codegen
from .emit import CALL_FAILED, CALLBACK
from .frame import Target

_CALL = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, *[ctypes.c_void_p] * 3)
_CACHED_FLOATS = 700
"""What one lane's share of the processor's first cache holds."""


class Executable:
    """With `batched`, it takes runs side by side, each in a lane of the machine's vectors."""

    def __init__(self, plan: Plan, columns: Columns, calls: Calls, batched: bool) -> None:
        self.plan, self.columns, self.calls = plan, columns, calls
        self.program = program = plan.program
        self.target = Target(_lanes(self.plan) if batched else 1, jit.vector_width())
        solver = program.settings.solver
        source = codegen.run_module(self.plan, self.target, jit.kernel_name(solver))
        self.code = jit.MachineCode(source, ("begin", "advance"), solver)
        self.begin, self.advance = self.code.entry("begin"), self.code.entry("advance")
        self.offsets = {name: self.plan.offsets(refs) for name, refs in program.parameters.items()}
        self.tables = self.plan.table_memory()
        self._call_faults: dict[int, Fault] = {}
        self._callback = _CALL(
            _Caller(program, calls, self.target.lanes, batched, self._call_faults)
        )
        self.code.set_pointer(CALLBACK, self._callback)

    def explain(self, code: int, position: int, tick: int, address: int = 0) -> Fault:
        """The fault behind a record in memory. `address` is where that run's memory starts."""
        if code == CALL_FAILED:
            # Only Ctrl-C can strike a call before its `try`.
            return self._call_faults.pop(address, Fault("", KeyboardInterrupt(), tick, False))
        return fault_of(self.plan, self.columns, code, position, tick)


def fault_of(plan: Plan, columns: Columns, code: int, position: int, tick: int) -> Fault:
    cause = plan.causes[code - 1]
    if isinstance(cause, Check):
        return Fault(cause.block, cause.error, tick, cause.follows_row)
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


def _lanes(plan: Plan) -> int:
    """A large model that is mostly loops fills the vectors by itself, and keeps to the cache."""
    nodes = [plan.graph.nodes[i] for f in plan.functions.values() for u in f.units for i in u.nodes]
    looped = sum(node.size for node in nodes if node.size > 1)
    is_large = 4 * plan.sizes["x"] + plan.sizes["memory"] > _CACHED_FLOATS
    shares_tables = any(node.op is Op.MATMUL for node in nodes)
    return 1 if is_large and looped > 10 * len(nodes) and not shares_tables else jit.vector_width()


class Workspace:
    """Memory for some groups of lanes, and the control block that tells the code where it is."""

    def __init__(self, executable: Executable, groups: int = 1) -> None:
        self.control = (ctypes.c_int64 * len(codegen.CONTROL))()
        self.address = ctypes.addressof(self.control)
        self.areas: dict[str, np.ndarray] = {}
        sizes, lanes = executable.plan.sizes, executable.target.lanes
        for name in WORK:
            self.use(name, aligned_zeros(sizes["x"] * lanes))
        for name in ("memory", "x"):
            stride = codegen.stride(executable.plan, executable.target, name)
            self.use(name, aligned_zeros(groups * stride))
        self.use("tables", executable.tables)
        self["groups"] = groups

    def use(self, name: str, area: np.ndarray) -> None:
        self.areas[name], self[name] = area, area.ctypes.data

    def __setitem__(self, name: str, value: int) -> None:
        self.control[codegen.CONTROL.index(name)] = value


class _Caller:
    """What machine code calls to run Python. It keeps the exception that ctypes would swallow."""

    def __init__(
        self, program: Program, calls: Calls, lanes: int, batched: bool, faults: dict[int, Fault]
    ) -> None:
        self.program, self.lanes, self.faults = program, lanes, faults
        self.invoke = calls.invoke_anew if batched else calls.invoke

    def __call__(self, number: int, tick: int, memory: int, inputs: int, outputs: int) -> None:
        call = self.program.calls[number]
        try:
            sizes = [math.prod(shape) for shape in call.input_shapes]
            flat = self._lane(inputs, sum(sizes)).copy()
            starts = itertools.accumulate(sizes, initial=0)
            values = [
                flat[i : i + n].reshape(s)[()]
                for i, n, s in zip(starts, sizes, call.input_shapes, strict=False)
            ]
            result = self.invoke(call, tick, values)
            self._lane(outputs, result.size)[:] = result.ravel()
        except BaseException as error:
            fault = Fault(call.block, error, tick, call.method == "update")
            self.faults[memory] = fault
        else:
            ctypes.c_double.from_address(memory).value = 0

    def _lane(self, address: int, count: int) -> np.ndarray:
        memory: Any = (ctypes.c_double * ((max(count, 1) - 1) * self.lanes + 1)).from_address(
            address
        )
        return np.frombuffer(memory)[:: self.lanes]
