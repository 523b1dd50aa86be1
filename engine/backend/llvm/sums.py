"""The solver's sums of vectors as LLVM functions, which the kernel calls.

Each is a method of the solvers' `System`, run on placeholders that write code.
"""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ...ir.graph import LARGE, ONE, Ref
from ...ir.ops import Area, Place
from ...numerics.solvers import SOLVERS, System
from ..plan import Plan, Segment
from .builder import Code, Module, Value
from .frame import Frame, Index, Target
from .rounds import by_round
from .units import when_enabled

SYSTEM = {"memory": "ptr", "tables": "ptr", "tick": "i64"}
"""What the kernel passes in place of a method's `self`."""


class _Term:
    """Some elements. A product is put off, so that a sum can round it only once."""

    def __init__(self, value: Value, factor: Value | None = None) -> None:
        self._value, self._factor = value, factor

    def computed(self) -> Value:
        return self._value if self._factor is None else self._factor * self._value

    def __mul__(self, other: _Term) -> _Term:
        return _Term(other.computed(), self.computed())

    def __add__(self, other: _Term) -> _Term:
        if other._factor is None:
            return _Term(self.computed() + other._value)
        return _Term(other._factor.fma(other._value, self.computed()))


class _Elements(_Term):
    """Some elements of a vector in memory."""

    def __init__(self, pointer: Value, width: int) -> None:
        super().__init__(pointer.load(width))
        self._pointer = pointer

    def __setitem__(self, _: slice, term: _Term) -> None:
        self._pointer.store(term.computed())

    def __iadd__(self, term: _Term) -> _Elements:
        self[:] = self + term
        return self


class _Stretch(NamedTuple):
    """One segment, or many neighbours of one size, which share a loop. `gate` is around all."""

    gate: Ref
    segments: list[Segment]


def _stretches(plan: Plan) -> Iterator[_Stretch]:
    for _, group in itertools.groupby(plan.segments, lambda each: (each.size, each.gate == ONE)):
        segments = list(group)
        if len(segments) >= LARGE:
            gate = functools.reduce(plan.gates.common, (each.gate for each in segments))
            yield _Stretch(gate, segments)
        else:
            yield from (_Stretch(each.gate, [each]) for each in segments)


def forget_gated(vector: Value, plan: Plan, target: Target) -> None:
    """Before a vector is written: tell LLVM not to keep the old values where that is skipped."""
    undefined = Value(vector.code, "undef", width=target.lanes)
    for start, size, gate in plan.segments:
        if gate != ONE:
            for state in range(start, start + size):
                vector.at(state * target.lanes).store(undefined)


def write_sums(module: Module, plan: Plan, target: Target, unrolled: bool) -> None:
    """Define the sums that the plan's solver calls. If `unrolled`, they have no loops."""
    called = SOLVERS[plan.solver].__code__.co_names
    for name in called:
        if name != "derivative":
            _write_sum(module, getattr(System, name), plan, target, unrolled)


def _write_sum(
    module: Module, method: Callable[..., Any], plan: Plan, target: Target, unrolled: bool
) -> None:
    _, *parameters = inspect.signature(method).parameters.values()
    kinds = {p.name: "double" if p.annotation == "float" else "ptr" for p in parameters}
    code = Code(module, method.__name__, SYSTEM | kinds)

    def body(offset: Index, first: Index, count: int) -> None:
        width, start = count * target.lanes, (first + offset) * target.lanes
        terms = [
            _Elements(value.at(start), width) if value.kind == "ptr" else _Term(value.splat(width))
            for value in map(code.parameter, kinds)
        ]
        method(None, *terms)

    def sweep(start: Index, size: int) -> None:
        if unrolled:
            for state in range(size):
                body(start, state, 1)
        else:
            code.sweep(size, target.stride, functools.partial(body, start))

    for written in kinds.keys() & {"probe", "start"}:
        if unrolled:
            forget_gated(code.parameter(written), plan, target)
    frame = Frame(code, plan.routines["derivative"], target)
    for stretch in plan.gates.in_branches(_stretches(plan), functools.partial(when_enabled, frame)):
        first, *others = stretch.segments
        if not others:
            sweep(first.start, first.size)
            continue
        with code.loop(len(stretch.segments)) as number:
            gate = by_round(number, [plan.place(each.gate).offset for each in stretch.segments])
            with code.when(frame.load(Place(Area.MEMORY, gate)).compare("une", 0.0).any()):
                sweep(number * first.size + first.start, first.size)
    hints = "alwaysinline" if len(plan.segments) < LARGE else "noinline"
    code.finish(code.constant(0, 1, "i64"), "", hints)
