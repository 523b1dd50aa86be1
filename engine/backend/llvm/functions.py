"""Each routine of a plan as an LLVM function, and whether that is merged into its caller."""

from __future__ import annotations

from ...ir.graph import LARGE, ONE, Node
from ...ir.ops import MATH, Area, Kind, Op
from ..plan import Plan
from ..schedule import ALWAYS
from .builder import Code, Module, Value
from .frame import Frame, Target
from .sums import SYSTEM, forget_gated
from .units import PART, parts, write_units

SHARED = dict.fromkeys(("memory", "tables", "x"), "ptr noalias")
_SIGNATURES = {
    "start": SHARED,
    "probe": SHARED | {"row": "ptr", "tick": "i64"},
    "outputs": SHARED | {"rows": "ptr", "tick": "i64", "events": "i64"},
    "update": SHARED | {"tick": "i64"},
    "test": SHARED | {"work": "ptr", "tick": "i64"},
    **dict.fromkeys(("review", "substep"), SHARED | {"work": "ptr", "local": "ptr", "tick": "i64"}),
    "derivative": SYSTEM | {"dx": "ptr"} | SHARED | {"stage": "double"},
}
_INLINED_COST = {"outputs": 1500, "update": 1500, "derivative": 400, "test": 1500}
"""Up to this size a function is merged into the loop, which holds the derivative four times."""
_BRANCH_COST, _MATH_COST = 3, 20
_INLINED_MATH = 24
"""With more transcendental functions than these, a routine calls them."""


def write_function(module: Module, plan: Plan, target: Target, name: str) -> None:
    code, routine = Code(module, name, _SIGNATURES[name]), plan.routines[name]
    args = {key: _argument(code, key, kind.split()[0]) for key, kind in PART.items()}
    if name == "outputs":
        every = plan.program.settings.record_every
        number = (args["tick"] + (every - 1)).binary("udiv", every)
        # Not `inbounds`: `rows` is where row 0 would be, if the buffer still held it.
        offset = number * (plan.sizes[Area.ROW] * target.lanes)
        args["row"] = code.emit(f"getelementptr double, ptr %rows, {offset}", "ptr")
    if name == "derivative" and in_registers(plan):
        forget_gated(args["dx"], plan, target)
    hints = "alwaysinline" if _is_inlined(plan, name) or module.is_flat else "noinline"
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


def in_registers(plan: Plan) -> bool:
    """Whether the solver works on single states, where otherwise it loops over them."""
    nodes = _nodes(plan, "derivative") + (_nodes(plan, "test") if plan.adaptive else [])
    has_arrays = any(node.size > 1 for node in nodes)
    has_loops = has_arrays or any(unit.rounds for unit in plan.routines["derivative"].units)
    return plan.sizes[Area.X] < LARGE or (_is_inlined(plan, "derivative") and not has_loops)
