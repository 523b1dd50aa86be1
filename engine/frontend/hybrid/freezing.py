"""Copies a Program's graph with each switch decided by its side, and not by its operands."""

from __future__ import annotations

import collections
import copy
import functools
from collections.abc import Callable, Container, Hashable, Mapping, MutableMapping
from typing import Any, NamedTuple

import numpy as np

from ...ir.graph import ELEMENT, LARGE, SHIFT, Graph, Node, Ref, Refs, Run
from ...ir.magnitudes import Magnitudes
from ...ir.ops import Op
from ...ir.rewrite import Rewriter, rebuild
from ...ir.symbolic import Symbolic, refs_of
from ...numerics.hybrid import FREE, RESTING, STUCK, Modes
from .switches import Switches

Formula = Callable[..., Symbolic]


class Side(NamedTuple):
    """Some surfaces as a copy has them."""

    guard: Refs
    side: Refs
    contact: Refs


class Settling(NamedTuple):
    """A surface keeps its side only if its guard is still the `earlier` one."""

    earlier: Refs
    rounding: np.ndarray
    """By surface: the guard's error, relative to its terms."""


def rounded_operand(op: Op, *operands: Any) -> Any:
    """The value whose floor decides a rounding."""
    if op is Op.FMOD:
        return operands[0] / operands[1]
    return operands[0] + 0.5 if op is Op.RINT else operands[0]


class Frozen(Rewriter):
    """`modes` has refs. `known` are the copies of some nodes, and `replace` gives those of leaves.

    With `only`, the switches on other surfaces stay as they are.
    """

    def __init__(
        self,
        graph: Graph,
        switches: Switches,
        known: Mapping[int, Refs],
        replace: Callable[[Node], Refs | None],
        modes: Modes,
        settling: Settling | None = None,
        only: Container[int] | None = None,
    ) -> None:
        super().__init__(graph, replace, switches.graph)
        self._copies |= known
        self.switches, self.modes, self.settling = switches, modes, settling
        self._only = range(len(switches.surfaces)) if only is None else only
        self.sides: MutableMapping[int, Side] = {}
        """By surface, for those that have been copied."""
        self.levels: dict[int, Refs] = {}
        """By rounding."""
        self._magnitudes = Magnitudes(graph)
        self._arrays: dict[Hashable, tuple[list[Refs], Refs]] = {}
        """The operands and the result of each large formula."""
        self._base: Frozen | None = None

    def flipped(self, number: int, element: int, refs: Refs, copies: Refs) -> dict[int, Ref]:
        """What changes among the `copies` of some refs with one surface on its other side.

        The switches after that surface are decided anew. The result is by position.
        """
        twin = copy.copy(self)
        twin._copies = collections.ChainMap({}, self._copies)  # type: ignore[assignment]
        twin._results = collections.ChainMap({}, self._results)  # type: ignore[assignment]
        twin._base, twin.settling = self, None
        own = self.sides[number]
        side = own.side.copy()
        side[element] = self.graph.scalar(Op.NEG, int(side[element]))
        twin.sides = {number: own._replace(side=side)}
        downstream = self._downstream(number)
        for index in downstream:
            twin._copies[index] = twin._copy(index, self.source.nodes[index])
        reached = np.flatnonzero(np.isin(refs >> SHIFT, downstream))
        others = twin(refs[reached])
        differs = others != copies[reached]
        return dict(zip(reached[differs].tolist(), others[differs].tolist(), strict=True))

    @functools.cached_property
    def _readers(self) -> tuple[dict[int, list[int]], dict[int, list[int]]]:
        """Those of each node, and those of each surface."""
        of_node, of_surface = collections.defaultdict(list), collections.defaultdict(list)
        for index in self._copies.keys() & self.switches.varying:
            for ref in self.source.nodes[index].args:
                of_node[ref >> SHIFT].append(index)
            for number in self.switches.surfaces_of(index):
                of_surface[number].append(index)
        return of_node, of_surface

    def _downstream(self, number: int) -> list[int]:
        of_node, of_surface = self._readers
        found, waiting = set(), list(of_surface[number])
        while waiting:
            if (index := waiting.pop()) not in found:
                found.add(index)
                waiting += of_node[index]
        return sorted(found)

    def _copy(self, index: int, node: Node) -> Ref | Refs:
        numbers = self.switches.surfaces_of(index)
        if numbers and numbers[0] in self._only:
            switch = self._test if index in self.switches.tests else self._rounding
            return np.broadcast_to(switch(index, node), node.size)
        if node.op.is_elementwise and node.size >= LARGE:
            operands = list(map(self._run, node.runs()))
            return np.broadcast_to(self._each(index, self._live(node), operands), node.size)
        return super()._copy(index, node)

    def _run(self, run: Run) -> Refs:
        self.copy_nodes([run.node])
        return np.ravel(self._copies[run.node])[run.start & ELEMENT :][: run.size]

    def _live(self, node: Node) -> Formula:
        return lambda *x: Symbolic(self.graph, rebuild(self.graph, node, [a.refs for a in x]))

    def _each(self, key: Hashable, formula: Formula, operands: list[Refs]) -> Refs:
        """An element-wise formula. A flipped copy computes only the elements that differ."""
        operands = list(np.broadcast_arrays(*operands))
        if self._base and key in self._arrays:
            before, result = self._arrays[key]
            differs = np.any(np.array(operands) != np.array(before), axis=0)
            result = np.broadcast_to(result, differs.shape).copy()
            if differs.any():
                result[differs] = formula(
                    *(Symbolic(self.graph, x[differs]) for x in operands)
                ).refs
            return result
        result = formula(*(Symbolic(self.graph, refs) for refs in operands)).refs
        if not self._base and operands[0].size >= LARGE:
            self._arrays[key] = operands, result
        return result

    def _side(self, number: int, guard: Refs) -> Side:
        span = self.switches.surfaces[number].span
        if self._base:
            before = self._base.sides[number]
            changed, side, contact = (
                guard != before.guard,
                before.side.copy(),
                before.contact.copy(),
            )
            if changed.any():
                side[changed] = _sign(Symbolic(self.graph, guard[changed])).refs
                contact[changed] = refs_of(self.graph, FREE)
            return Side(guard, side, contact)
        if not self.settling:
            return Side(guard, self.modes.sides[span], self.modes.contacts[span])
        value, is_kept = Symbolic(self.graph, guard), self._is_kept(span, guard)
        side = is_kept.select(Symbolic(self.graph, self.modes.sides[span]), _sign(value))
        contact = is_kept.select(Symbolic(self.graph, self.modes.contacts[span]), FREE)
        return Side(guard, side.refs, contact.refs)

    def _is_kept(self, span: slice, guard: Refs) -> Any:
        assert self.settling
        value, earlier, contact = (
            Symbolic(self.graph, refs)
            for refs in (guard, self.settling.earlier[span], self.modes.contacts[span])
        )
        blur = self._magnitudes.of(value) * self.settling.rounding[span]
        # An earlier switch can make two operands the same, as in `x == max(x, y)`.
        is_met = (contact == FREE) & (value == 0) & (earlier != 0)
        is_same = (abs(value - earlier) <= blur) & ~is_met
        # A jump on the tick may have put a resting state back on its surface.
        return is_same | ((contact == RESTING) & (abs(value) <= blur))

    def _test(self, index: int, node: Node) -> Refs:
        test = self.switches.tests[index]
        surface = self.switches.surfaces[test.surface]
        if test.surface not in self.sides:
            assert surface.high and surface.low
            ends = [self._run(surface.high), self._run(surface.low)]
            guard = self._each((test.surface, "guard"), np.subtract, ends)
            self.sides[test.surface] = self._side(test.surface, guard)

        def outcome(first: Any, side: Any, contact: Any, *factors: Any) -> Any:
            side = side if test.sign > 0 else -side
            for factor in factors:
                side = side * _sign(factor)
            if node.op is Op.FABS:
                return (side < 0).select(-first, first)
            if node.op is Op.COPYSIGN:
                return (side < 0).select(-abs(first), abs(first))
            if node.op in (Op.EQ, Op.NE):
                side = (contact == STUCK).select(0, side)
            return node.op.function(0, side)

        _, side, contact = self.sides[test.surface]
        operands = [self._run(node.runs()[0]), side, contact, *map(self._run, test.factors)]
        return self._each(index, outcome, operands)

    def _rounding(self, index: int, node: Node) -> Refs:
        even, first_level = self.switches.roundings[index]
        operands = list(map(self._run, node.runs()))
        value = self._each(
            (index, "operand"), functools.partial(rounded_operand, node.op), operands
        )
        if not self._base:
            level = self.modes.levels[first_level : first_level + node.size]
            self.levels[index] = self._renewed(even, value, level) if self.settling else level
            self.sides[even], self.sides[even + 1] = self._next_to(even, value, self.levels[index])
        sides = [(self.sides.get(n) or self._base_side(n)).side for n in (even, even + 1)]

        def outcome(level: Any, at_even: Any, at_odd: Any, a: Any, b: Any) -> Any:
            floor = _floor(level, at_even, at_odd)
            if node.op in (Op.FLOOR, Op.RINT):
                return floor - (at_odd == 0) if node.op is Op.RINT else floor
            is_between = (at_even != 0) & (at_odd != 0)
            whole = floor + (is_between if node.op is Op.CEIL else is_between & (floor < 0))
            return a - whole * b if node.op is Op.FMOD else whole

        result = self._each(index, outcome, [self.levels[index], *sides, operands[0], operands[-1]])
        if self._base:
            before = np.broadcast_arrays(*map(self._base._run, node.runs()))
            changed = np.any(np.array(np.broadcast_arrays(*operands)) != np.array(before), axis=0)
            if changed.any():
                result = np.where(changed, rebuild(self.graph, node, operands), result)
        return result

    def _base_side(self, number: int) -> Side:
        assert self._base
        return self._base.sides[number]

    def _next_to(self, even: int, value: Refs, level: Refs) -> tuple[Side, Side]:
        """The surfaces at `level` and `level` + 1. Each stays the same when the level passes it."""
        a, n = Symbolic(self.graph, value), Symbolic(self.graph, level)
        is_odd = n - 2 * np.floor(n * 0.5)
        at_even, at_odd = a - (n + is_odd), a - (n + (1 - is_odd))
        return self._side(even, at_even.refs), self._side(even + 1, at_odd.refs)

    def _renewed(self, even: int, value: Refs, level: Refs) -> Refs:
        """The level that has the operand between its two surfaces, unless one is in contact."""
        first, second = self._next_to(even, value, level)
        a, n, at_even, at_odd, one, other = (
            Symbolic(self.graph, refs)
            for refs in (value, level, first.side, second.side, first.contact, second.contact)
        )
        is_kept = self._is_kept(self.switches.surfaces[even].span, first.guard)
        free = is_kept.select(_floor(n, at_even, at_odd), np.floor(a))
        return np.asarray(((one != FREE) | (other != FREE)).select(n, free).refs)


def _floor(level: Any, at_even: Any, at_odd: Any) -> Any:
    return level + ((at_even >= 0) + (at_odd >= 0) - 1)


def _sign(value: Any) -> Any:
    """It keeps NaN, with which every comparison but `!=` is false."""
    return (value > 0).select(1, (value < 0).select(-1, value))
