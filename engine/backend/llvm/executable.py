"""From a plan to machine code for this CPU."""

from __future__ import annotations

import ctypes
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...ir.functions import most_passes
from ...ir.ops import Area, Op
from ...model.calls import Call, Calls
from ...model.parameters import ParameterKey
from ..plan import Plan
from . import jit
from .careful import LazyCode
from .emit import CALLBACK
from .frame import Target
from .module import run_module

_CALL = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, *[ctypes.c_void_p] * 3)
_CACHED_FLOATS = 700
"""What one lane's share of the processor's first cache holds."""
_PASSES_PER_SLICE = 10**8


class CallFailure(NamedTuple):
    call: Call
    error: BaseException
    tick: int


@dataclass(frozen=True)
class Executable:
    """It holds no run's memory, so any number of runs and threads can share it."""

    plan: Plan
    target: Target
    code: jit.MachineCode
    begin: Callable[[int, int], Any]
    """`begin(control, 0)` writes the initial state. `control` is the address of a control block."""
    advance: Callable[[int, int], int]
    """`advance(control, until)` runs until the outputs of that tick are computed, or pauses."""
    careful: LazyCode
    offsets: Mapping[ParameterKey, np.ndarray]
    """Where the parameters are in `memory`."""
    tables: np.ndarray
    most_steps: int
    """A bound on ticks times runs for one call of `advance`, which keeps Ctrl-C prompt."""
    caller: _Caller
    callback: object
    """The C function of `caller`, which must live as long as the code."""

    def take_failure(self, memory: int) -> CallFailure | None:
        """What a call into Python raised, in the run whose memory starts at this address."""
        return self.caller.failures.pop(memory, None)


def make_executable(plan: Plan, calls: Calls, batched: bool) -> Executable:
    """With `batched`, it takes runs side by side, each in a lane of the machine's vectors."""
    target = Target(_lanes(plan) if batched else 1, jit.vector_width(), plan.freezes_rows)
    solver = plan.solver
    source = run_module(plan, target, jit.kernel_name(solver))
    code = jit.MachineCode(source, ("begin", "advance"), solver)
    invoke = calls.invoke_anew if batched else calls.invoke
    caller = _Caller(plan.program.calls, invoke, target.lanes)
    callback = _CALL(caller)
    code.set_pointer(CALLBACK, callback)
    return Executable(
        plan=plan,
        target=target,
        code=code,
        begin=code.entry("begin"),
        advance=code.entry("advance"),
        careful=LazyCode(plan, target),
        offsets=parameter_offsets(plan),
        tables=plan.table_memory(),
        most_steps=most_steps(plan),
        caller=caller,
        callback=callback,
    )


def parameter_offsets(plan: Plan) -> dict[ParameterKey, np.ndarray]:
    return {key: plan.offsets(refs) for key, refs in plan.program.parameters.items()}


def most_steps(plan: Plan) -> int:
    """How many steps are still a short time if every loop takes all its passes."""
    return max(1, _PASSES_PER_SLICE // most_passes(plan.graph.nodes))


def _lanes(plan: Plan) -> int:
    """A large model that is mostly loops fills the vectors by itself, and keeps to the cache."""
    nodes = [plan.graph.nodes[i] for f in plan.routines.values() for u in f.units for i in u.nodes]
    looped = sum(node.size for node in nodes if node.size > 1)
    is_large = 4 * plan.sizes[Area.X] + plan.sizes[Area.MEMORY] > _CACHED_FLOATS
    shares_tables = any(node.op is Op.MATMUL for node in nodes)
    return 1 if is_large and looped > 10 * len(nodes) and not shares_tables else jit.vector_width()


class _Caller:
    """What machine code calls to run Python. It keeps the exception that ctypes would swallow."""

    def __init__(
        self, calls: Sequence[Call], invoke: Callable[..., np.ndarray], lanes: int
    ) -> None:
        self.calls, self.invoke, self.lanes = calls, invoke, lanes
        self.failures: dict[int, CallFailure] = {}
        """By the address of the run's memory."""

    def __call__(self, number: int, tick: int, memory: int, inputs: int, outputs: int) -> None:
        call = self.calls[number]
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
            self.failures[memory] = CallFailure(call, error, tick)
        else:
            ctypes.c_double.from_address(memory).value = 0

    def _lane(self, address: int, count: int) -> np.ndarray:
        size = (max(count, 1) - 1) * self.lanes + 1
        memory: Any = (ctypes.c_double * size).from_address(address)
        return np.frombuffer(memory)[:: self.lanes]
