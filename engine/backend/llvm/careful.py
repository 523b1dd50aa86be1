"""The machine code that takes over a doubted tick. It is compiled when a run first needs it.

`careful(memory, tables, x, work, tick, budget)` returns 0 when the tick is done. Otherwise it can
be called again: it returns the `Part` that it lacks, or OUT_OF_BUDGET after `budget` steps, so that
Python can answer Ctrl-C.
"""

from __future__ import annotations

import threading
from typing import NamedTuple

import numpy as np

from ...host.forks import held_during_fork
from ...ir.ops import Area, Place
from ...numerics.progress import DONE, STEPPING
from ..adaptive.careful import Careful, Part, plan_careful
from ..plan import Plan
from . import jit
from .builder import Code, Module, Value
from .frame import Target
from .functions import SHARED, write_function

OUT_OF_BUDGET, NOT_COMPILED = 1, 8
_lock = held_during_fork(threading.RLock())


class Compiled(NamedTuple):
    parts: Part
    careful: Careful
    code: jit.MachineCode
    tables: np.ndarray


class LazyCode:
    """All runs of an executable share it. `latest` has the most parts so far."""

    def __init__(self, plan: Plan, target: Target) -> None:
        self._plan, self._target = plan, target
        self.latest: Compiled | None = None

    def with_parts(self, parts: Part) -> Compiled:
        with _lock:
            if self.latest is None or parts not in self.latest.parts:
                parts |= self.latest.parts if self.latest else Part.NONE
                careful = plan_careful(self._plan, parts, batched=self._target.lanes > 1)
                code = jit.MachineCode(_module(careful, self._target), ("careful",))
                self.latest = Compiled(parts, careful, code, careful.plan.table_memory())
            return self.latest


def has_status(memory: Value, plan: Plan, target: Target) -> Value:
    """Whether the tick of any lane is not done."""
    return _status(memory, plan, target).compare("une", float(DONE)).any()


def _status(memory: Value, plan: Plan, target: Target) -> Value:
    assert plan.adaptive
    return memory.at(plan.adaptive.places["status"].offset * target.lanes).load(target.lanes)


def _module(careful: Careful, target: Target) -> str:
    module, plan = Module(), careful.plan
    for name in plan.routines:
        write_function(module, plan, target, name)
    code = Code(module, "careful", SHARED | {"work": "ptr", "tick": "i64", "budget": "ptr"})
    *arguments, budget = map(code.parameter, code.parameters)
    memory = code.parameter("memory")

    def holds(place: Place) -> Value:
        values = code.parameter(Area.WORK).at(place.offset * target.lanes).load(target.lanes)
        return values.compare("une", 0.0).any()

    def run(name: str) -> None:
        code.call(f"@{name}", "i64", 1, *arguments)
        for part, place in careful.requests.items():
            with code.when(holds(place), rare=True):
                code.leave(code.constant(int(part), 1, "i64"))

    status = _status(memory, plan, target)
    with code.when(((status > float(DONE)) & (status < float(STEPPING))).any()):
        run("review")
    with code.repeat(lambda _: has_status(memory, plan, target)):
        left = budget.load(1, "i64")
        with code.when(left < 1, rare=True):
            code.leave(code.constant(OUT_OF_BUDGET, 1, "i64"))
        budget.store(left - 1)
        run("substep")
    code.finish(code.constant(0, 1, "i64"), linkage="")
    return str(module)
