"""A plan as the C functions `start`, `outputs` and `advance`, for an export or a CUDA kernel."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...errors import DiagramError, listed
from ...ir import hashing
from ...ir.functions import walk
from ...ir.graph import SHIFT
from ...ir.ops import Area, Op
from ...model.parameters import ParameterKey
from ..adaptive.careful import Part, plan_careful
from ..layout import Layout, offsets_of
from ..plan import Plan
from .branches import when_enabled
from .emit import write_unit
from .precision import Precision
from .ranges import refuse_out_of_range
from .solver import write_advance
from .text import Dialect, Lines, initializer
from .values import Definitions, Values

RUN_FIELDS = ("unsigned long long tick;", "double seed;", "int fault;", "long position;")
"""The members of the type `run`. Each target defines that type, and `real`."""

_SHARED = "run *r", "real *m", "real *x"
_EXTRA = {
    "start": (),
    "outputs": ("real *row", "int events"),
    "update": (),
    "derivative": ("real *dx", "double stage"),
    "test": ("real *work",),
    **dict.fromkeys(("review", "substep"), ("real *work", "real *local")),
}
_TYPES = {"r": "run *r", "m": "real *m", "work": "real *work", "local": "real *local"}
_INLINED_NODES = 5000


class Source(NamedTuple):
    text: str
    sizes: Mapping[Area, int]
    """The code may need more `memory` than its plan."""
    rests: Mapping[ParameterKey, np.ndarray]
    """In float32: where `memory` holds the further digits of the parameters that need them."""


def used_nodes(plan: Plan) -> list[int]:
    units = (unit for routine in plan.routines.values() for unit in routine.units)
    return plan.graph.ancestors(index for unit in units for index in unit.nodes)


def refuse_calls(plan: Plan, consequence: str) -> None:
    nodes = walk(plan.graph, used_nodes(plan))
    calls = (plan.program.calls[node.payload] for node in nodes if node.op is Op.PYTHON)
    if blocks := sorted({call.block for call in calls}):
        names = listed(f"'{block}'" for block in blocks)
        subject = f"blocks {names} call" if len(blocks) > 1 else f"block {names} calls"
        raise DiagramError(
            f"{subject} Python during the run (a callback, or OSQP), {consequence}",
            blocks=blocks,
        )


def functions(plan: Plan, dialect: Dialect, parameters: Mapping[ParameterKey, Any] = {}) -> Source:
    """For float32 it checks the values of `parameters`."""
    used, layout = used_nodes(plan), Layout(plan.sizes)
    rests: dict[ParameterKey, np.ndarray] = {}
    precision = Precision.of(plan, layout, used) if dialect.single else None
    if precision:
        refuse_out_of_range(plan.program, plan.graph, used, precision.wide, parameters)
        rests = {
            name: offsets_of(precision.rests, refs)
            for name, refs in plan.program.parameters.items()
            if refs.flat[0] >> SHIFT in precision.rests
        }
    static = "static __device__" if dialect.cuda else "static"
    is_inlined = dialect.cuda and len(used) < _INLINED_NODES
    head = f"{static} __forceinline__ void" if is_inlined else f"{static} void"
    code, shared = Lines(dialect), Definitions()
    for name, routine in plan.routines.items():
        if name != "derivative" or plan.segments:
            _routine(Values(code, routine, precision, shared), plan, head, name)
    if plan.adaptive:
        careful = plan_careful(plan, Part.ALL, batched=False).plan
        shared.passed = tuple(_TYPES)
        for area in (Area.WORK, Area.LOCAL):
            layout.sizes[area] = careful.sizes[area]
        precision = Precision.of_solver(careful, layout) if dialect.single else None
        for name, routine in careful.routines.items():
            _routine(Values(code, routine, precision, shared), careful, head, name)
    with code.block(f"{head} advance({', '.join(_SHARED)})"):
        write_advance(code, plan, layout)
    called = (
        f"{static} void {name}({', '.join(map(_TYPES.__getitem__, parameters))}) {{\n{body}}}\n\n"
        for name, (parameters, body) in shared.functions.items()
    )
    text = "".join(called) + str(code)

    before = Lines(dialect)
    for (_, single), (name, table) in shared.tables.items():
        items = initializer(table, single)
        before.add(f"{static} const {'float' if single else 'double'} {name}[] = {items};", "")
    if plan.causes:
        with before.block(f"{head} fail(run *r, int cause, long position)", "\n"):
            before.add("if (r->fault) return;", "r->fault = cause;", "r->position = position;")
    # C warns of a static function that nothing calls.
    if "draw(" in text:
        _draw(before, static)
    if "angle(" in text:
        _angle(before, static)
    # An export also needs it to set its parameters.
    if "rest(" in text or (rests and not dialect.cuda):
        _rest(before, static)
    return Source(str(before) + text, layout.sizes, rests)


def _routine(values: Values, plan: Plan, head: str, name: str) -> None:
    code, arguments = values.code, (*_SHARED, *_EXTRA[name])
    with code.block(f"{head} {name}({', '.join(arguments)})", "\n"):
        if name != "derivative":
            code.add("const double stage = 0;")
        variables = {"stage", *(argument.split()[1].strip("*") for argument in arguments)}
        code.add(" ".join(f"(void){variable};" for variable in sorted(variables)))
        branch = functools.partial(when_enabled, code, plan, has_events="events" in variables)
        for unit in plan.gates.in_branches(values.routine.units, branch):
            write_unit(values, unit)


def _angle(code: Lines, static: str) -> None:
    """A phase less its whole turns, so that a float holds it."""
    with code.block(f"{static} real angle(double phase)", "\n"):
        code.add(f"return (real)(phase - {math.tau!r} * rint(phase * {1 / math.tau!r}));")


def _rest(code: Lines, static: str) -> None:
    """`Op.REST`."""
    with code.block(f"{static} real rest(double value)", "\n"):
        code.add("const real rounded = (real)value;")
        code.add("return rounded * 0 == 0 ? (real)(value - (double)rounded) : 0;")


def _draw(code: Lines, static: str) -> None:
    """`hashing.random`."""
    with code.block(f"{static} unsigned long long mix(unsigned long long bits)", "\n"):
        code.add(*(f"bits = (bits ^ (bits >> {shift})) * {by:#x}ull;" for shift, by in hashing.MIX))
        code.add("return bits;")
    with code.block(f"{static} double draw(double a, double b)", "\n"):
        code.add(
            "union { double value; unsigned long long bits; } left, right;",
            "left.value = a;",
            "right.value = b;",
            f"left.bits = mix(mix(left.bits) ^ mix(right.bits + {hashing.GOLDEN:#x}ull));",
            f"left.bits = (left.bits >> 12) | {hashing.ONE_BITS:#x}ull;",
            f"return left.value - {hashing.BELOW_ONE!r};",
        )
