"""What is known of outputs that feed each other: how to compute them, and their algebraic loops.

A *cycle* is a set of outputs that all feed each other. Only where single elements do so too is
there an algebraic *loop*. A few of its elements are *torn*: these unknowns give the others.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import listed
from ..ir.graph import Ref, Refs
from ..model.signals import Port
from ..model.timing import Clock
from ..model.variables import VariableKey


class Element(NamedTuple):
    port: Port
    position: int


class Loop(NamedTuple):
    """An algebraic loop, as the user sees it."""

    signals: tuple[str, ...]
    """In the order in which they feed each other."""
    is_linear: bool
    is_sampled: bool
    """Whether it has a sampled block and none that flows, which hints at a missing delay."""
    blocks: tuple[str, ...]

    @property
    def path(self) -> str:
        return " -> ".join([*self.signals, self.signals[0]])

    def __str__(self) -> str:
        return f"{self.path} ({'linear' if self.is_linear else 'nonlinear'})"


class NoSolution(ValueError):
    @classmethod
    def of(cls, loop: Loop, guesses: Sequence[str]) -> NoSolution:
        """`guesses` are the loop's blocks that take one."""
        fault = "It is singular, so it has no single solution"
        if not loop.is_linear:
            fault = "No root was found, so these signals cannot all hold at the same instant"
        remedy = "If a delay is missing, add a UnitDelay, an Integrator or a lag"
        if guesses:
            remedy = f"Check that the input of {listed(guesses)} can be 0"
            remedy += "" if loop.is_linear else ", or give a `guess` nearer to that"
        return cls(f"algebraic loop: {loop.path}. {fault}. {remedy}")


@dataclass(frozen=True)
class SolvedLoop:
    loop: Loop
    torn: Sequence[Element]
    root: Refs
    """The values of the torn elements."""
    has_failed: Ref
    error: NoSolution
    gates: Sequence[Port]
    """If there are any, the loop counts only while one of them is 1."""
    start: VariableKey | None
    """Where a nonlinear loop keeps its last root."""
    guess: Refs
    """The first value of that."""
    drift: Ref
    """See `numerics.roots.Root`."""


@dataclass(frozen=True)
class Cycle:
    """Its formulas are in the traced graph. Beside those of a Program, they have two leaves.

    An `input` that a Port names is a signal from outside the cycle. An `enabled` that a Clock names
    is 1 on that clock's hits.
    """

    values: Mapping[Port, Refs]
    """With the value at a hit for each held output that is due."""
    held: Sequence[Port]
    """If there are any, the cycle is computed on the hits of `clock`, and gives only these. The
    schedule then has its other outputs again."""
    clock: Clock
    loops: Sequence[SolvedLoop]
    steps: Sequence[tuple[Port, list[int]]]
    """The elements that are not torn, each after those that it reads."""
    is_traced: bool
    """Without that, its formulas mean nothing. Only the interpreter has such cycles."""

    @property
    def torn(self) -> list[Element]:
        return [element for loop in self.loops for element in loop.torn]

    @property
    def outputs(self) -> Sequence[Port]:
        return self.held or list(self.values)


def loops_of(cycles: Iterable[Cycle]) -> list[Loop]:
    """The loops of a vector's elements count as one, and a loop inside a sampled one as none."""
    found: dict[tuple[str, ...], Loop] = {}
    covered: set[Port] = set()
    for cycle in cycles:
        if covered.isdisjoint(cycle.values):
            for loop in (solved.loop for solved in cycle.loops):
                if found.setdefault(loop.signals, loop).is_linear:
                    found[loop.signals] = loop
        covered.update(cycle.values)
    return list(found.values())
