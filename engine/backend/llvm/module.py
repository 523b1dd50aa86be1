"""A plan as an LLVM module: the functions that the kernel calls, and the entry points."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

from ...ir.ops import Area
from ...numerics.solvers import WORK
from ..layout import CACHE_LINE, FAULT_CODE, work_offset
from ..plan import Plan
from ..schedule import DUE, LAST
from .builder import Code, Module, Value
from .careful import NOT_COMPILED, has_status
from .frame import Target
from .functions import SHARED, in_registers, write_function
from .sums import write_sums

_AREAS = ("memory", "tables", "x", "rows")
_COUNTS = ("tick", "flags", "groups", "row_stride", "paused_group", "paused_tick")
CONTROL = (*_COUNTS, *_AREAS, "solver")
"""The integers and addresses behind the one pointer that an entry point takes.

`paused_group` counts from 1. Unless it is 0, `advance` goes on within that group's `paused_tick`.
"""
SOLVER = ("work", "careful", "careful_tables", "budget")
"""What is behind `solver`. All control blocks of a workspace share it, since it can change."""
_MOST_COPIED = 200
"""The floats in the largest area that the loop copies, so as to keep it in registers."""


def run_module(plan: Plan, target: Target, kernel: str) -> str:
    """Exports `begin(control)` and `advance(control, until)`. `kernel` names the scheduler.

    `advance` returns 0, or pauses and returns why: see `careful`.
    """
    module = Module()
    for name in plan.routines:
        write_function(module, plan, target, name)
    code = Code(module, "failed", {"memory": "ptr"})
    alive = code.parameter("memory").at(FAULT_CODE).load(target.lanes).compare("oeq", 0.0)
    code.finish((alive.any() ^ 1).cast("zext", "i64"), "", "alwaysinline")
    code, control = _entry(module, "begin")
    with _each_group(code, control, plan, target) as group:
        code.call("@start", "i64", 1, *(group[name] for name in SHARED))
    code.parameter("control").at(CONTROL.index("paused_group")).store(code.constant(0, 1, "i64"))
    _finish_entry(code)
    write_sums(module, plan, target, unrolled=in_registers(plan))
    _doubted(module, plan, target)
    _advance(module, plan, target, kernel)
    return str(module)


def probe_module(plan: Plan, target: Target) -> str:
    """Exports `read_signals(control)`, which writes every signal to `rows`."""
    module = Module()
    write_function(module, plan, target, "probe")
    code, control = _entry(module, "read_signals")
    code.call("@probe", "i64", 1, *(control[name] for name in (*SHARED, "rows", "tick")))
    _finish_entry(code)
    return str(module)


def _entry(module: Module, name: str) -> tuple[Code, dict[str, Value]]:
    code = Code(module, name, {"control": "ptr", "until": "i64"})
    return code, _slots(code.parameter("control"), CONTROL)


def _slots(block: Value, names: tuple[str, ...]) -> dict[str, Value]:
    kinds = ["i64" if name in (*_COUNTS, "budget") else "ptr" for name in names]
    return {name: block.at(i).load(1, kinds[i]) for i, name in enumerate(names)}


def _finish_entry(code: Code) -> None:
    code.finish(code.constant(0, 1, "i64"), linkage="")


def stride(plan: Plan, target: Target, area: Area) -> int:
    """The floats between two groups of lanes in an area."""
    return math.ceil(plan.sizes[area] / CACHE_LINE) * CACHE_LINE * target.lanes


@contextlib.contextmanager
def _each_group(
    code: Code, control: dict[str, Value], plan: Plan, target: Target
) -> Iterator[dict[str, Value]]:
    with code.loop(control["groups"]) as number:
        strides = {area: stride(plan, target, area) for area in (Area.MEMORY, Area.X)}
        moved = {str(area): control[area].at(number * size) for area, size in strides.items()}
        moved["rows"] = control["rows"].at(number * control["row_stride"])
        yield control | moved | {"group": number + 1}


def _copied_slots(plan: Plan, lanes: int) -> dict[Area, list[int]]:
    """Those that the loop has its own copy of, which LLVM can keep in registers."""
    # Python knows a run by the address of its memory.
    areas = [Area.X] if plan.program.calls else [Area.X, Area.MEMORY]
    found = {}
    for area in areas:
        cold = plan.adaptive.cold if plan.adaptive and area is Area.MEMORY else ()
        if (plan.sizes[area] - len(cold)) * lanes <= _MOST_COPIED:
            found[area] = [slot for slot in range(plan.sizes[area]) if slot not in cold]
    return found


def _copy(source: Value, into: Value, slots: list[int] | range, lanes: int) -> None:
    for slot in slots:
        into.at(slot * lanes).store(source.at(slot * lanes).load(lanes))


def _doubted(module: Module, plan: Plan, target: Target) -> None:
    """Tests the step that the solver has just taken. `work` may be the loop's copy of `kept`."""
    code = Code(module, "doubted", SHARED | {"work": "ptr", "kept": "ptr", "tick": "i64"})
    given = {name: code.parameter(name) for name in code.parameters}
    if plan.adaptive:
        code.call("@test", "i64", 1, *(given[name] for name in (*SHARED, "work", "tick")))
        with code.when(has_status(given["memory"], plan, target), rare=True):
            if in_registers(plan):
                _copy(given["work"], given["kept"], range(plan.sizes[Area.X]), target.lanes)
            code.leave(code.constant(1, 1, "i64"))
    code.finish(code.constant(0, 1, "i64"), "", "alwaysinline")


def _steps(module: Module, plan: Plan, target: Target, kernel: str) -> None:
    """The kernel on one group of lanes."""
    # A function of its own, to tell LLVM that the areas do not overlap.
    pointers = dict.fromkeys((*_AREAS, "work"), "ptr noalias")
    code = Code(module, "steps", pointers | dict.fromkeys(("tick", "until", "flags"), "i64"))
    given, lanes = {name: code.parameter(name) for name in code.parameters}, target.lanes
    copied = _copied_slots(plan, lanes) if in_registers(plan) else {}
    own = [*copied, Area.WORK] if in_registers(plan) else []
    used = given | {
        area: code.emit(f"alloca [{plan.sizes[area] * lanes} x double], align 64", "ptr")
        for area in own
    }
    values = [
        *(used[area] for area in _AREAS),
        *(used["work"].at(work_offset(plan.sizes, number) * lanes) for number in range(len(WORK))),
        given["work"],
        code.constant(float(plan.program.settings.step)),
        *(given[name] for name in ("tick", "until", "flags")),
    ]
    module.parts[kernel] = f'declare i64 @"{kernel}"({", ".join(value.kind for value in values)})'
    for area, slots in copied.items():
        _copy(given[area], used[area], slots, lanes)
    reached = code.call(f'@"{kernel}"', "i64", 1, *values)
    for area, slots in copied.items():
        _copy(used[area], given[area], slots, lanes)
    code.finish(reached, hints="noinline")


def _advance(module: Module, plan: Plan, target: Target, kernel: str) -> None:
    _steps(module, plan, target, kernel)
    code, control = _entry(module, "advance")
    control |= _slots(control["solver"], SOLVER)
    budget, tick = control["solver"].at(SOLVER.index("budget")), code.emit("alloca i64", "ptr")

    def store(name: str, value: Value) -> None:
        code.parameter("control").at(CONTROL.index(name)).store(value)

    def steps(group: dict[str, Value], first: Value, flags: Value) -> None:
        areas = (group[name] for name in (*_AREAS, "work"))
        tick.store(code.call("@steps", "i64", 1, *areas, first, code.parameter("until"), flags))

    def pause_unless_zero(group: dict[str, Value], outcome: Value) -> None:
        with code.when(outcome.compare("ne", 0)):
            store("tick", control["tick"])
            store("paused_group", group["group"])
            store("paused_tick", tick.load(1, "i64"))
            code.leave(outcome)

    def redo_tick(group: dict[str, Value]) -> None:
        is_missing = control["careful"].cast("ptrtoint", "i64").compare("eq", 0)
        pause_unless_zero(group, is_missing.cast("zext", "i64") * NOT_COMPILED)
        areas = (group[name] for name in ("memory", "careful_tables", "x", "work"))
        present = tick.load(1, "i64")
        pause_unless_zero(
            group, code.call(control["careful"].name, "i64", 1, *areas, present, budget)
        )
        steps(group, present + 1, (control["flags"] & LAST) | DUE)

    with (
        _each_group(code, control, plan, target) as group,
        code.when(group["group"].compare("sge", control["paused_group"])),
    ):
        tick.store(control["paused_tick"])
        with code.when(group["group"] > control["paused_group"]):
            steps(group, control["tick"], control["flags"])
        if plan.adaptive:
            with code.repeat(lambda _: has_status(group["memory"], plan, target)):
                redo_tick(group)
        store("tick", tick.load(1, "i64"))
    store("paused_group", code.constant(0, 1, "i64"))
    _finish_entry(code)
