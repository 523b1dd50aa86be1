"""Writes the C function `advance`, by running the solver on placeholders that write C."""

from __future__ import annotations

import functools

from ...ir.graph import LARGE, ONE
from ...ir.ops import Area
from ...numerics.progress import DONE
from ...numerics.solvers import SOLVERS, WORK, System
from ..layout import Layout, work_offset
from ..plan import Plan
from .branches import when_enabled
from .text import Lines, number
from .values import slot


def write_advance(code: Lines, plan: Plan, layout: Layout) -> None:
    """From the outputs of one tick to the states of the next. A fault keeps its tick."""
    if plan.segments:
        _update_and_solve(code, plan, layout)
    else:
        code.add("update(r, m, x);")
    code.add("if (!r->fault) r->tick++;")


def _update_and_solve(code: Lines, plan: Plan, layout: Layout) -> None:
    size, system = plan.sizes[Area.X], _System(code, plan)
    for name in () if plan.adaptive else WORK[:3]:
        if all(segment.gate == ONE for segment in plan.segments):
            code.add(f"real {name}[{size}]; (void){name};")
        else:
            # A select may read what the solver has skipped, so that must hold some value.
            code.add(f"real *{name} = &{slot(layout.reserve(Area.MEMORY, size))}; (void){name};")
    if plan.adaptive:
        _declare_work(code, plan, layout)
    # Kahan's summation: what rounding took from each state joins its next increment.
    rest = slot(layout.reserve(Area.MEMORY, size), "i") if code.dialect.single else ""
    if rest and any(s.derivative is not None and s.next is not None for s in plan.program.states):
        system.loop("probe[i] = x[i];")
        code.add("update(r, m, x);")
        system.loop(f"if (x[i] != probe[i]) {rest} = 0;")
    else:
        code.add("update(r, m, x);")
    settings, work = plan.program.settings, [_Vector(system, name) for name in WORK]
    SOLVERS[plan.solver](system, _Vector(system, "x", rest), work, float(settings.step))
    system.loop(*system.statements)
    if plan.adaptive:
        _redo_if_doubted(code, plan, slot(plan.adaptive.places["status"]), rest)


def _declare_work(code: Lines, plan: Plan, layout: Layout) -> None:
    """`first` has RK4's vectors, and `work` gets the first of them if the step is doubted."""
    for area in (Area.WORK, Area.LOCAL):
        if code.dialect.cuda:
            code.add(f"real {area}[{layout.sizes[area]}];")
        else:
            # It can be too large for a small stack.
            code.add(f"real *{area} = &{slot(layout.reserve(Area.MEMORY, layout.sizes[area]))};")
    if _has_own_vectors(code, plan):
        code.add(f"real first[{plan.sizes[Area.WORK]}];")
    else:
        code.add("real *first = work;")
    for position, name in enumerate(WORK):
        code.add(f"real *{name} = first + {work_offset(plan.sizes, position)};")


def _has_own_vectors(code: Lines, plan: Plan) -> bool:
    """A small array with constant indices stays in registers."""
    return plan.sizes[Area.X] < LARGE and all(segment.gate == ONE for segment in plan.segments)


def _redo_if_doubted(code: Lines, plan: Plan, status: str, rest: str) -> None:
    code.add("if (r->fault) return;", "test(r, m, x, first);")
    with code.block(f"if ({status} != {DONE})"):
        if _has_own_vectors(code, plan):
            code.each(plan.sizes[Area.X], "work[i] = probe[i];")
        code.add("review(r, m, x, work, local);")
        if rest:
            code.each(plan.sizes[Area.X], f"if ({status} != {DONE}) {rest} = 0;")
        code.add(f"while ({status} != {DONE}) substep(r, m, x, work, local);")


class _System(System):
    """The sums between two derivatives share their loops."""

    def __init__(self, code: Lines, plan: Plan) -> None:
        self.code, self.plan = code, plan
        self.statements: list[str] = []

    def derivative(self, k: _Vector, x: _Vector, stage: float) -> None:
        if self.statements:
            self.loop(*self.statements)
        self.statements = []
        self.code.add(f"derivative(r, m, {x.name}, {k.name}, {stage});")

    def loop(self, *statements: str) -> None:
        """Repeat statements for each state `i` that is not skipped."""
        branch = functools.partial(when_enabled, self.code, self.plan)
        for segment in self.plan.gates.in_branches(self.plan.segments, branch):
            with self.code.loop(segment.size, first=segment.start):
                self.code.add(*statements)


class _Term:
    """A C expression for element `i`."""

    def __init__(self, system: _System, text: str, is_sum: bool = False) -> None:
        self.system, self.text, self.is_sum = system, text, is_sum

    @property
    def operand(self) -> str:
        return f"({self.text})" if self.is_sum else self.text

    def __add__(self, other: _Term) -> _Term:
        return _Term(self.system, f"{self.text} + {other.operand}", is_sum=True)

    def __rmul__(self, factor: float) -> _Term:
        if factor == 1:
            return self
        literal = number(factor, self.system.code.dialect.single)
        return _Term(self.system, f"{literal} * {self.operand}")


class _Vector(_Term):
    def __init__(self, system: _System, name: str, rest: str = "") -> None:
        super().__init__(system, f"{name}[i]")
        self.name, self.rest = name, rest

    def __setitem__(self, _: slice, term: _Term) -> None:
        self.system.statements.append(f"{self.text} = {term.text};")

    def __iadd__(self, term: _Term) -> _Vector:
        if self.rest:
            self.system.statements += [
                f"const real increment = {term.text} + {self.rest}, sum = {self.text} + increment;",
                f"{self.rest} = increment - (sum - {self.text});",
                f"{self.text} = sum;",
            ]
        else:
            self.system.statements.append(f"{self.text} += {term.text};")
        return self
