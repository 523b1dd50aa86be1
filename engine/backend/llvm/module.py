"""A plan as an LLVM module: the functions that the kernel calls, and the entry points."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

from ...ir.graph import LARGE, ONE, Node
from ...ir.ops import MATH, Area, Kind, Op
from ...numerics.solvers import WORK
from ..layout import CACHE_LINE, FAULT_CODE
from ..plan import Plan
from ..schedule import ALWAYS
from .builder import Code, Module, Value
from .frame import Frame, Target
from .sums import SYSTEM, forget_gated, write_sums
from .units import PART, parts, write_units

_AREAS = ("memory", "tables", "x", "rows", *WORK)
CONTROL = ("tick", "flags", "groups", "row_stride", *_AREAS)
"""The integers and addresses behind the one pointer that an entry point takes."""
_SHARED = dict.fromkeys(("memory", "tables", "x"), "ptr noalias")
_SIGNATURES = {
    "start": _SHARED,
    "probe": _SHARED | {"row": "ptr", "tick": "i64"},
    "outputs": _SHARED | {"rows": "ptr", "tick": "i64", "events": "i64"},
    "update": _SHARED | {"tick": "i64"},
    "derivative": SYSTEM | {"dx": "ptr"} | _SHARED | {"stage": "double"},
}
_INLINED_COST = {"outputs": 1500, "update": 1500, "derivative": 400}
"""Up to this size a function is merged into the loop, which holds the derivative four times."""
_BRANCH_COST, _MATH_COST = 3, 20
_INLINED_MATH = 24
"""With more transcendental functions than these, a routine calls them."""
_MOST_COPIED = 200
"""The floats in the largest area that the loop copies, so as to keep it in registers."""


def run_module(plan: Plan, target: Target, kernel: str) -> str:
    """Exports `begin(control)` and `advance(control, until)`. `kernel` names the scheduler."""
    module = Module()
    for name in plan.routines:
        _function(module, plan, target, name)
    code = Code(module, "failed", {"memory": "ptr"})
    alive = code.parameter("memory").at(FAULT_CODE).load(target.lanes).compare("oeq", 0.0)
    code.finish((alive.any() ^ 1).cast("zext", "i64"), "", "alwaysinline")
    code, control = _entry(module, "begin")
    with _each_group(code, control, plan, target) as group:
        code.call("@start", "i64", 1, *(group[name] for name in _SHARED))
    code.finish(linkage="")
    write_sums(module, plan, target, unrolled=_in_registers(plan))
    _advance(module, plan, target, kernel)
    return str(module)


def probe_module(plan: Plan, target: Target) -> str:
    """Exports `read_signals(control)`, which writes every signal to `rows`."""
    module = Module()
    _function(module, plan, target, "probe")
    code, control = _entry(module, "read_signals")
    code.call("@probe", "i64", 1, *(control[name] for name in (*_SHARED, "rows", "tick")))
    code.finish(linkage="")
    return str(module)


def _entry(module: Module, name: str) -> tuple[Code, dict[str, Value]]:
    code = Code(module, name, {"control": "ptr", "until": "i64"})
    kinds = dict.fromkeys(CONTROL, "i64") | dict.fromkeys(_AREAS, "ptr")
    slots = enumerate(kinds.items())
    return code, {key: code.parameter("control").at(i).load(1, kind) for i, (key, kind) in slots}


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
        yield control | moved | {"rows": control["rows"].at(number * control["row_stride"])}


def _nodes(plan: Plan, name: str) -> list[Node]:
    return [plan.graph.nodes[index] for unit in plan.routines[name].units for index in unit.nodes]


def _math_calls(nodes: list[Node]) -> int:
    return sum(node.op in MATH for node in nodes)


def _cost(node: Node) -> int:
    """About how much code a node is, in scalar operations."""
    if node.op is Op.JOIN:
        return len(node.args)
    if node.op.kind is Kind.CONTROL:
        return 1000
    return 1 if node.size == 1 else 10


def _is_inlined(plan: Plan, name: str) -> bool:
    if name not in _INLINED_COST:
        return False
    nodes = _nodes(plan, name)
    branches = sum(unit.guard != ALWAYS or unit.gate != ONE for unit in plan.routines[name].units)
    cost = sum(map(_cost, nodes)) + _BRANCH_COST * branches + _MATH_COST * _math_calls(nodes)
    return cost <= _INLINED_COST[name]


def _in_registers(plan: Plan) -> bool:
    """Whether the solver works on single states, where otherwise it loops over them."""
    has_arrays = any(node.size > 1 for node in _nodes(plan, "derivative"))
    has_loops = has_arrays or any(unit.rounds for unit in plan.routines["derivative"].units)
    return plan.sizes[Area.X] < LARGE or (_is_inlined(plan, "derivative") and not has_loops)


def _copied_areas(plan: Plan, lanes: int) -> list[Area]:
    """The areas that the loop has its own copy of, which LLVM can keep in registers."""
    # Python knows a run by the address of its memory.
    areas = [Area.X] if plan.program.calls else [Area.X, Area.MEMORY]
    return [area for area in areas if plan.sizes[area] * lanes <= _MOST_COPIED]


def _steps(module: Module, plan: Plan, target: Target, kernel: str) -> list[str]:
    """The kernel on one group of lanes. Returns the names of its parameters."""
    # A function of its own, to tell LLVM that the areas do not overlap.
    pointers = dict.fromkeys(_AREAS, "ptr noalias")
    code = Code(module, "steps", pointers | dict.fromkeys(("tick", "until", "flags"), "i64"))
    given = {name: code.parameter(name) for name in code.parameters}
    sizes: dict[str, int] = {}
    kept: list[Area] = []
    if _in_registers(plan):
        kept = _copied_areas(plan, target.lanes)
        sizes = dict.fromkeys(WORK, plan.sizes[Area.X]) | {area: plan.sizes[area] for area in kept}
    local = {
        area: code.emit(f"alloca [{size * target.lanes} x double], align 64", "ptr")
        for area, size in sizes.items()
    }

    def copy(source: dict[str, Value], into: dict[str, Value]) -> None:
        for area in kept:
            for slot in range(0, sizes[area] * target.lanes, target.lanes):
                into[area].at(slot).store(source[area].at(slot).load(target.lanes))

    values = list((given | local).values())
    values.insert(len(pointers), code.constant(float(plan.program.settings.step)))
    module.parts[kernel] = f'declare i64 @"{kernel}"({", ".join(value.kind for value in values)})'
    copy(given, local)
    reached = code.call(f'@"{kernel}"', "i64", 1, *values)
    copy(local, given)
    code.finish(reached, hints="noinline")
    return list(given)


def _advance(module: Module, plan: Plan, target: Target, kernel: str) -> None:
    args = _steps(module, plan, target, kernel)
    code, control = _entry(module, "advance")
    control["until"] = code.parameter("until")
    with _each_group(code, control, plan, target) as group:
        reached = code.call("@steps", "i64", 1, *(group[key] for key in args))
        code.parameter("control").store(reached)  # Its first slot is the tick.
    code.finish(linkage="")


def _function(module: Module, plan: Plan, target: Target, name: str) -> None:
    code, routine = Code(module, name, _SIGNATURES[name]), plan.routines[name]
    args = {key: _argument(code, key, kind.split()[0]) for key, kind in PART.items()}
    if name == "outputs":
        every = plan.program.settings.record_every
        number = (args["tick"] + (every - 1)).binary("udiv", every)
        # Not `inbounds`: `rows` is where row 0 would be, if the buffer still held it.
        offset = number * (plan.sizes[Area.ROW] * target.lanes)
        args["row"] = code.emit(f"getelementptr double, ptr %rows, {offset}", "ptr")
    if name == "derivative" and _in_registers(plan):
        forget_gated(args["dx"], plan, target)
    hints = "alwaysinline" if _is_inlined(plan, name) else "noinline"
    inline_math = name in _INLINED_COST and _math_calls(_nodes(plan, name)) <= _INLINED_MATH
    for count, units in enumerate(parts(routine.units)):
        part = Code(module, f"{name}.{count}", PART)
        frame = Frame(part, routine, target)
        write_units(frame, plan.gates, units, inline_math)
        part.finish(hints=hints)
        code.call(f"@{part.name}", "void", 1, *args.values())
    code.finish(code.constant(0, 1, "i64"), "", hints)


def _argument(code: Code, name: str, kind: str) -> Value:
    if name in code.parameters:
        return code.parameter(name)
    return Value(code, "null", kind) if kind == "ptr" else code.constant(0, 1, kind)
