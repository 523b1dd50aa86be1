"""A plan as the C functions `start`, `outputs` and `advance`, which both targets wrap."""

from __future__ import annotations

from ..backend.plan import Plan
from ..backend.schedule import ALWAYS, Guard
from ..errors import DiagramError, listed
from ..timing import Clock
from ..tracing import ops
from .emit import UnitWriter
from .text import Dialect, Lines, initializer, number

RUN_FIELDS = ("unsigned long long tick;", "double seed;", "int fault;", "long position;")
"""The members of the type `run`, which the target defines. So it does `real`."""

_SHARED = "run *r", "real *m", "real *x"
_EXTRA = {
    "start": (),
    "outputs": ("real *row", "int events"),
    "update": (),
    "derivative": ("real *dx", "double stage"),
}
_INLINED_NODES = 5000
# As in `kernel.py`. A stage is its share of the step, the state that it reads, the slope that it
# writes, and the sums after it.
_SOLVERS = {
    "euler": [(0.0, "x", "slope", ["x[i] += {h} * slope[i];"])],
    "heun": [
        (0.0, "x", "total", ["probe[i] = x[i] + {h} * total[i];"]),
        (1.0, "probe", "slope", ["x[i] += {half} * (total[i] + slope[i]);"]),
    ],
    "rk4": [
        (0.0, "x", "total", ["probe[i] = x[i] + {half} * total[i];"]),
        (
            0.5,
            "probe",
            "slope",
            ["probe[i] = x[i] + {half} * slope[i];", "total[i] += 2 * slope[i];"],
        ),
        (0.5, "probe", "slope", ["probe[i] = x[i] + {h} * slope[i];", "total[i] += 2 * slope[i];"]),
        (1.0, "probe", "slope", ["x[i] += {sixth} * (total[i] + slope[i]);"]),
    ],
}


def used_nodes(plan: Plan) -> list[int]:
    units = (unit for function in plan.functions.values() for unit in function.units)
    return plan.graph.ancestors(index for unit in units for index in unit.nodes)


def refuse_calls(plan: Plan, consequence: str) -> None:
    nodes = (plan.graph.nodes[index] for index in used_nodes(plan))
    blocks = sorted({plan.program.calls[node.data].block for node in nodes if node.op == "call"})
    if blocks:
        names = listed(f"'{block}'" for block in blocks)
        subject = f"blocks {names} call" if len(blocks) > 1 else f"block {names} calls"
        raise DiagramError(
            f"{subject} Python during the run (a callback, or the QP solver), {consequence}",
            blocks=blocks,
        )


def functions(plan: Plan, dialect: Dialect) -> str:
    used = used_nodes(plan)
    static = "static __device__" if dialect.cuda else "static"
    head = static + " __forceinline__" * (dialect.cuda and len(used) < _INLINED_NODES) + " void"
    code = Lines(dialect)
    writer = UnitWriter(code, plan)
    for name, function in plan.functions.items():
        if name == "derivative" and not plan.sizes["x"]:
            continue
        parameters = *_SHARED, *_EXTRA[name]
        with code.block(f"{head} {name}({', '.join(parameters)})", "\n"):
            code.add(*["const double stage = 0;"] * (name != "derivative"))
            names = {"stage", *(parameter.split()[1].strip("*") for parameter in parameters)}
            code.add(" ".join(f"(void){name};" for name in sorted(names)))
            for unit in function.units:
                writer.write(unit.nodes, function.stored, is_due(unit.guard))
    with code.block(f"{head} advance({', '.join(_SHARED)})"):
        _advance(code, plan)

    before = Lines(dialect)
    for (index, single), name in writer.tables.items():
        values = initializer(plan.graph.tables[index], single)
        before.add(f"{static} const {'float' if single else 'double'} {name}[] = {values};", "")
    if plan.causes:
        with before.block(f"{head} fail(run *r, int cause, long position)", "\n"):
            before.add("if (r->fault) return;", "r->fault = cause;", "r->position = position;")
    if "draw(" in str(code):
        _draw(before, static)
    return str(before) + str(code)


def is_due(guard: Guard) -> str:
    if guard == ALWAYS:
        return "1"
    tests = []
    for item in sorted(guard, key=repr):
        if isinstance(item, Clock):
            hit = f"r->tick % {item.period}u == {item.offset % item.period}u"
            tests.append(
                f"({hit} && r->tick >= {item.offset}u)" if item.offset >= item.period else hit
            )
        else:
            tests.append(f"(events & {item})")
    return " || ".join(tests)


def _advance(code: Lines, plan: Plan) -> None:
    """From the outputs of one tick to the states of the next. A fault keeps its tick."""
    settings, size = plan.program.settings, plan.sizes["x"]
    code.add("update(r, m, x);")
    if size:
        stages, step = _SOLVERS[settings.solver], float(settings.step)
        shares = {"h": step, "half": step / 2, "sixth": step / 6}
        numbers = {name: number(value, code.dialect.single) for name, value in shares.items()}
        work = sorted({name for stage in stages for name in stage[1:3]} - {"x"})
        code.add(f"real {', '.join(f'{name}[{size}]' for name in work)};")
        for share, state, slope, sums in stages:
            code.add(f"derivative(r, m, {state}, {slope}, {share});")
            code.each(size, " ".join(sums).format(**numbers))
    code.add("if (!r->fault) r->tick++;")


def _draw(code: Lines, static: str) -> None:
    """`ops.random`."""
    with code.block(f"{static} unsigned long long mix(unsigned long long bits)", "\n"):
        code.add(*(f"bits = (bits ^ (bits >> {shift})) * {by:#x}ull;" for shift, by in ops.MIX))
        code.add("return bits;")
    with code.block(f"{static} double draw(double a, double b)", "\n"):
        code.add(
            "union { double value; unsigned long long bits; } left, right;",
            "left.value = a;",
            "right.value = b;",
            f"left.bits = mix(mix(left.bits) ^ mix(right.bits + {ops.GOLDEN:#x}ull));",
            f"left.bits = (left.bits >> 12) | {ops.ONE_BITS:#x}ull;",
            f"return left.value - {ops.BELOW_ONE!r};",
        )
