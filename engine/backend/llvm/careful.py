"""The machine code that takes over a doubted tick. It is compiled when a run first needs it.

`careful(memory, tables, x, work, tick, budget)` returns 0 when the tick is done. Otherwise it can
be called again: it returns the `Part` that it lacks, or OUT_OF_BUDGET after `budget` steps, so that
Python can answer Ctrl-C.
"""

from __future__ import annotations

import math
import threading
import time
from typing import NamedTuple

import numpy as np

from ...host.forks import held_during_fork
from ...ir.ops import Area, Op, Place
from ...numerics.progress import DONE, STEPPING
from ..adaptive.careful import Careful, Part, plan_careful
from ..layout import CACHE_LINE
from ..plan import Plan
from ..routines import Routine
from . import jit
from .builder import Code, Module, Value
from .frame import Target
from .functions import SHARED, write_function

OUT_OF_BUDGET, NOT_COMPILED = 1, 8
DRAFT_STEPS = 4000
_MOST_FLAT = 6000
"""Operations in a module that has no calls and no loops over arrays."""
_lock = held_during_fork(threading.RLock())


class Compiled(NamedTuple):
    parts: Part
    is_optimized: bool
    careful: Careful
    code: jit.MachineCode
    tables: np.ndarray


class LazyCode:
    """All runs of an executable share it.

    Most runs redo only their first few ticks, so the first code is a draft that is quick to
    compile. It is optimized once it has taken some steps, or when it needs a further part.
    """

    def __init__(self, plan: Plan, target: Target) -> None:
        self._plan, self._target = plan, target
        self._latest: Compiled | None = None
        self._steps = 0
        self.seconds = 0.0
        """How long it has compiled so far."""

    def code(self, parts: Part, steps_taken: int) -> Compiled:
        with _lock:
            # Steps of many states make up for the compiling sooner.
            self._steps += steps_taken * (1 + self._plan.sizes[Area.X] // 200)
            latest = self._latest
            parts |= latest.parts if latest else Part.NONE
            is_hot = bool(parts) or self._steps >= DRAFT_STEPS
            if latest is None or (parts, is_hot) != (latest.parts, latest.is_optimized):
                started = time.perf_counter()
                if latest and parts == latest.parts:
                    careful = latest.careful
                else:
                    careful = plan_careful(self._plan, parts, batched=self._target.lanes > 1)
                source = _module(careful, self._target, is_hot)
                code = jit.MachineCode(source, ("careful",), optimized=is_hot)
                latest = self._latest = Compiled(
                    parts, is_hot, careful, code, careful.plan.table_memory()
                )
                self.seconds += time.perf_counter() - started
            return latest


def has_status(memory: Value, plan: Plan, target: Target) -> Value:
    """Whether the tick of any lane is not done."""
    return _status(memory, plan, target).compare("une", float(DONE)).any()


def local_offset(careful: Plan) -> int:
    """`local` follows `work` in one array."""
    return careful.sizes[Area.WORK] - careful.sizes[Area.WORK] % -CACHE_LINE


def _status(memory: Value, plan: Plan, target: Target) -> Value:
    assert plan.adaptive
    return memory.at(plan.adaptive.places["status"].offset * target.lanes).load(target.lanes)


def _flat_size(routine: Routine, stride: int) -> float:
    """About how many operations it is, with all that it calls."""
    size = 0.0
    for index in (index for unit in routine.units for index in unit.nodes):
        node = routine.graph.nodes[index]
        if index in routine.sites:
            size += sum(_flat_size(body.routine, stride) for body in routine.sites[index].bodies)
        elif node.op in (Op.MATMUL, Op.RANK_ONE, Op.PUT, Op.SPLICE, Op.SLICE):
            return math.inf
        elif node.op is not Op.RESULT:
            size += (
                math.ceil(max(node.size, *node.spans, 1) / stride)
                if node.op is not Op.TAKE
                else node.size
            )
    return size


def _module(careful: Careful, target: Target, is_optimized: bool) -> str:
    plan = careful.plan
    size = sum(_flat_size(routine, target.stride) for routine in plan.routines.values())
    module = Module(unroll=1, is_flat=is_optimized and size <= _MOST_FLAT)
    for name in plan.routines:
        write_function(module, plan, target, name)
    code = Code(module, "careful", SHARED | {"work": "ptr", "tick": "i64", "budget": "ptr"})
    memory, tables, x, work, tick, budget = map(code.parameter, code.parameters)
    scratch = f"alloca [{plan.sizes[Area.LOCAL] * target.lanes} x double], align 64"
    locals_ = {
        name: code.emit(scratch, "ptr")
        if module.is_flat
        else work.at(local_offset(plan) * target.lanes)
        for name in plan.routines
    }

    def holds(place: Place) -> Value:
        values = code.parameter(Area.WORK).at(place.offset * target.lanes).load(target.lanes)
        return values.compare("une", 0.0).any()

    def run(name: str) -> None:
        left = budget.load(1, "i64")
        with code.when(left < 1, rare=True):
            code.leave(code.constant(OUT_OF_BUDGET, 1, "i64"))
        budget.store(left - 1)
        code.call(f"@{name}", "i64", 1, memory, tables, x, work, locals_[name], tick)
        for part, place in careful.requests.items():
            with code.when(holds(place), rare=True):
                code.leave(code.constant(int(part), 1, "i64"))

    status = _status(memory, plan, target)
    with code.when(((status > float(DONE)) & (status < float(STEPPING))).any()):
        run("review")
    with code.repeat(lambda _: has_status(memory, plan, target)):
        run("substep")
    code.finish(code.constant(0, 1, "i64"), linkage="")
    return str(module)
