"""Finds the switches of a Program: its comparisons and roundings of what varies within a tick.

`numerics.hybrid` explains surfaces, guards and sides. Comparisons of the same two values share one
surface. A rounding has two, at the even and at the odd whole number next to its operand.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...ir.graph import SHIFT, ZERO, Graph, Node, Run, nodes_of
from ...ir.kinks import ROUNDINGS
from ...ir.ops import COMPARISONS, Kind, Op
from ...model.variables import Role
from ..program import Check, Program, Variable

_ZERO = Run(ZERO, 1)
_PASSED_ON = {Op.SELECT: (1, 2), Op.TAKE: (0,), Op.SLICE: (0,), Op.COPYSIGN: (0,)}
"""Only these operands can make the result vary smoothly."""


class Surface(NamedTuple):
    """As many surfaces as `size`. Their guards are `high` − `low`, unless they are a rounding's."""

    first: int
    size: int
    node: int
    """The first node that has them."""
    low: Run | None = None
    high: Run | None = None

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + self.size)


class Element(NamedTuple):
    """A single surface."""

    number: int
    """That of the `Surface` that it belongs to."""
    element: int
    position: int
    """Among all single surfaces."""


class Test(NamedTuple):
    """What a comparison, `fabs` or `copysign` tests has the sign of a guard times all these."""

    surface: int
    sign: int
    factors: tuple[Run, ...]


class Rounding(NamedTuple):
    surface: int
    """The even one. The odd one follows."""
    first_level: int


class Divisor(NamedTuple):
    node: int
    """One that divides by it."""
    offset: Run
    """A term of it that does not vary between events."""


@dataclass
class Switches:
    """Nodes are named by their indices in `graph`, and surfaces by theirs in `surfaces`."""

    graph: Graph
    flowing: list[Variable]
    jumping: list[Variable]
    """The states that jump and do not flow."""
    roots: list[Variable]
    """Those from which the nonlinear loops are solved."""
    checks: list[Check]
    """Those that can fail between ticks."""
    jumps_after_updates: list[Variable]
    """The states whose jump may become due by their own block's `update`."""
    order: list[int] = field(default_factory=list)
    """What varies within a tick, among all that the derivatives and the jumps read."""
    varying: set[int] = field(default_factory=set)
    smooth: set[int] = field(default_factory=set)
    """What also varies between events."""
    surfaces: list[Surface] = field(default_factory=list)
    tests: dict[int, Test] = field(default_factory=dict)
    roundings: dict[int, Rounding] = field(default_factory=dict)
    phases: dict[Run, int] = field(default_factory=dict)
    """The angles, each with a node that takes its sine or cosine."""
    divisors: dict[Run, Divisor] = field(default_factory=dict)
    count: int = 0
    """Of single surfaces."""
    levels: int = 0

    @property
    def memory(self) -> list[Variable]:
        """What the solver changes, beside the states that flow."""
        return [*self.jumping, *self.roots]

    def elements(self, mask: np.ndarray) -> Iterator[Element]:
        for number, surface in enumerate(self.surfaces):
            for element in np.flatnonzero(mask[surface.span]).tolist():
                yield Element(number, element, surface.first + element)

    def surfaces_of(self, index: int) -> tuple[int, ...]:
        if index in self.roundings:
            return self.roundings[index].surface, self.roundings[index].surface + 1
        return (self.tests[index].surface,) if index in self.tests else ()

    def equations(self) -> list[np.ndarray]:
        states = (*self.flowing, *self.jumping)
        own = [refs for s in states for refs in (s.derivative, s.jump) if refs is not None]
        return [*own, self.raises_in_jumps()]

    def raises_in_jumps(self) -> np.ndarray:
        in_jumps = [check.condition for check in self.checks if check.method == "jump"]
        return np.array(in_jumps, dtype=np.int64)

    def side_results(self) -> np.ndarray:
        """What the solver reads beside the equations."""
        conditions = np.array([check.condition for check in self.checks], dtype=np.int64)
        return np.concatenate([conditions, *(np.asarray(root.followed) for root in self.roots)])


class Finder:
    """`switches` are those that the states feel. `follow` adds what else is on their surfaces."""

    def __init__(self, program: Program) -> None:
        self.graph = program.graph
        flowing = [state for state in program.states if state.derivative is not None]
        jumping = [s for s in program.states if s.derivative is None and s.jump is not None]
        checks = [check for check in program.checks if check.is_between_ticks]
        updating = {s.block for s in program.states if s.next is not None and s.role is Role.STATE}
        updated = [s for s in program.states if s.jump is not None and s.block in updating]
        roots = [state for state in program.states if state.followed is not None]
        self.switches = switches = Switches(self.graph, flowing, jumping, roots, checks, updated)
        self._flows = {state.key for state in flowing}
        self._jumps = {state.key for state in switches.memory}
        self._seen: set[int] = set()
        self._pairs: dict[tuple[Run, Run], int] = {}
        self._may_wrap: set[int] = set()
        """What may jump by whole turns, unseen."""
        switches.order = self._classify(i for refs in switches.equations() for i in nodes_of(refs))
        for index in switches.order:
            self._examine(index, self.graph.nodes[index])
        self.follow(nodes_of(switches.side_results()))

    def follow(self, roots: Iterable[int]) -> None:
        for index in self._classify(roots):
            if (pair := self._pair(self.graph.nodes[index])) and (test := self._known(*pair)):
                self.switches.tests[index] = test

    def _classify(self, roots: Iterable[int]) -> list[int]:
        """The new nodes that vary, in an order that the formulas alone decide."""
        nodes, seen, found = self.graph.nodes, self._seen, []
        varying, smooth = self.switches.varying, self.switches.smooth
        waiting = list(roots)[::-1]
        while waiting:
            index = waiting.pop()
            if index >= 0:
                if index not in seen:
                    seen.add(index)
                    if nodes[index].op is not Op.HOLD:
                        waiting.append(~index)
                        waiting += [ref >> SHIFT for ref in reversed(nodes[index].args)]
                continue
            node = nodes[index := ~index]
            if node.args:
                operands = [ref >> SHIFT for ref in node.args]
                if varying.isdisjoint(operands):
                    continue
                is_smooth = self._is_smooth(node, operands)
            elif node.op is Op.STAGE or (node.op is Op.STATE and node.payload.name in self._flows):
                is_smooth = True
            elif node.op is Op.STATE and node.payload.name in self._jumps:
                is_smooth = False
            else:
                continue
            found.append(index)
            varying.add(index)
            if is_smooth:
                smooth.add(index)
        return found

    def _is_smooth(self, node: Node, operands: list[int]) -> bool:
        if node.op in COMPARISONS or node.op in ROUNDINGS:
            return False
        if node.op in _PASSED_ON:
            operands = [operands[position] for position in _PASSED_ON[node.op]]
        return not self.switches.smooth.isdisjoint(operands)

    def _examine(self, index: int, node: Node) -> None:
        switches, operands = self.switches, [ref >> SHIFT for ref in node.args]
        if switches.smooth.isdisjoint(operands):
            return
        may_wrap = not self._may_wrap.isdisjoint(operands)
        if node.op in (Op.SIN, Op.COS, Op.TAN):
            for angle in self._unwrapped_terms(node.runs()[0]):
                switches.phases.setdefault(angle, index)
        elif may_wrap or node.op is Op.ATAN2 or node.op.kind is Kind.CONTROL:
            self._may_wrap.add(index)
        if node.op is Op.DIV and (offset := self._offset(node.runs()[1])):
            switches.divisors.setdefault(node.runs()[1], Divisor(index, offset))
        elif node.op in ROUNDINGS or node.op is Op.FMOD:
            switches.roundings[index] = Rounding(self._add(index, node.size), switches.levels)
            self._add(index, node.size)
            switches.levels += node.size
        elif pair := self._pair(node):
            low, high, _, _ = pair
            if not self._known(*pair):
                self._pairs[low, high] = self._add(index, max(low.size, high.size), low, high)
            test = self._known(*pair)
            assert test
            switches.tests[index] = test

    def _offset(self, divisor: Run) -> Run | None:
        """The K of a divisor such as K + s or K + s², which keeps it from 0 and may be tiny."""
        waiting, seen = [divisor], {divisor}
        while waiting:
            term = waiting.pop()
            node = self.graph.nodes[term.node]
            if term.node not in self.switches.smooth:
                return None if term == divisor else term
            if node.op in (Op.ADD, Op.SUB) and node.size == term.size:
                waiting += [run for run in node.runs() if run not in seen]
                seen.update(node.runs())
        return None

    def _unwrapped_terms(self, angle: Run) -> list[Run]:
        """The angle; or if it may wrap, those of its terms that vary and cannot."""
        found, waiting, seen = [], [angle], {angle}
        while waiting:
            term = waiting.pop()
            node = self.graph.nodes[term.node]
            if term.node not in self._may_wrap:
                found.append(term)
            elif node.op in (Op.ADD, Op.SUB, Op.NEG):
                waiting += [run for run in node.runs() if run not in seen]
                seen.update(node.runs())
        return [term for term in found if term.node in self.switches.smooth]

    def _add(self, node: int, size: int, low: Run | None = None, high: Run | None = None) -> int:
        self.switches.surfaces.append(Surface(self.switches.count, size, node, low, high))
        self.switches.count += size
        return len(self.switches.surfaces) - 1

    def _known(self, low: Run, high: Run, sign: int, factors: tuple[Run, ...]) -> Test | None:
        if (low, high) in self._pairs:
            return Test(self._pairs[low, high], sign, factors)
        return Test(self._pairs[high, low], -sign, factors) if (high, low) in self._pairs else None

    def _pair(self, node: Node) -> tuple[Run, Run, int, tuple[Run, ...]] | None:
        """What a node tests, as sign × factors × (high − low). None if it is no switch."""
        if node.op in COMPARISONS:
            low, high = node.runs()
        elif node.op in (Op.FABS, Op.COPYSIGN):
            low, high = _ZERO, node.runs()[-1]
        else:
            return None
        numbers = [self.graph.constants.get(run.start) for run in (low, high)]
        is_smooth = not self.switches.smooth.isdisjoint((low.node, high.node))
        if low == high or not is_smooth or not all(np.isfinite(n or 0) for n in numbers):
            return None
        if numbers[0] == 0:
            return self._against_zero(high, 1)
        return self._against_zero(low, -1) if numbers[1] == 0 else (low, high, 1, ())

    def _against_zero(self, value: Run, sign: int) -> tuple[Run, Run, int, tuple[Run, ...]]:
        """A gear or a change of sign does not make another surface."""
        factors: list[Run] = []
        while (node := self.graph.node(value.start)).size == value.size and node.args:
            a, b = node.runs()[0], node.runs()[-1]
            is_steady = [run.node not in self.switches.varying for run in (a, b)]
            if node.op is Op.SUB:
                return b, a, sign, tuple(factors)
            if node.op is Op.NEG:
                value, sign = a, -sign
            elif node.op in (Op.MUL, Op.DIV) and is_steady[1]:
                value, factors = a, [*factors, b]
            elif node.op is Op.MUL and is_steady[0]:
                value, factors = b, [*factors, a]
            else:
                break
        return _ZERO, value, sign, tuple(factors)
