"""The solver's sums of vectors as LLVM functions, which the kernel calls.

Each is a method of the solvers' `System`, run on placeholders that write code.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from ...numerics.solvers import SOLVERS, System
from ..plan import Plan
from .builder import Code, Module, Value
from .frame import Target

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


def write_sums(module: Module, plan: Plan, target: Target, unrolled: bool) -> None:
    """Define the sums that the plan's solver calls. If `unrolled`, they have no loops."""
    called = SOLVERS[plan.program.settings.solver].__code__.co_names
    for name in called:
        if name != "derivative":
            _write_sum(module, getattr(System, name), plan, target, unrolled)


def _write_sum(
    module: Module, method: Callable[..., Any], plan: Plan, target: Target, unrolled: bool
) -> None:
    _, *parameters = inspect.signature(method).parameters.values()
    kinds = {p.name: "double" if p.annotation == "float" else "ptr" for p in parameters}
    code = Code(module, method.__name__, SYSTEM | kinds)

    def body(first: Value | int, count: int) -> None:
        width, start = count * target.lanes, first * target.lanes
        terms = [
            _Elements(value.at(start), width) if value.kind == "ptr" else _Term(value.splat(width))
            for value in map(code.parameter, kinds)
        ]
        method(None, *terms)

    if unrolled:
        for state in range(plan.sizes["x"]):
            body(state, 1)
    else:
        code.sweep(plan.sizes["x"], target.stride, body)
    code.finish(code.constant(0, 1, "i64"), "", "alwaysinline")
