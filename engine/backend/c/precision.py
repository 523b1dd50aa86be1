"""Finds the arithmetic on time, for which a float has too few digits.

A float counts only to 2**24, so in float32 code these *wide* nodes are computed in double. Where
memory must hold such a value, a second float, its *rest*, holds what the first one misses.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple

from ...ir.functions import read_operands
from ...ir.graph import SHIFT, Graph, Node, nodes_of
from ...ir.ops import COMPARISONS, EXACT, MATH, Area, Kind, Op, Place
from ..layout import Layout
from ..plan import Plan
from ..routines import Routine
from .ranges import is_huge, is_seed, is_tiny

CIRCULAR = (Op.SIN, Op.COS, Op.TAN)
IN_MEMORY = (Op.PARAMETER, Op.STATE, Op.HOLD, Op.JOIN)
"""These are read from memory. Outside a body, each unit computes other wide nodes anew."""
_ARITHMETIC = {Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.NEG, Op.FMOD, *EXACT}
_ARITHMETIC |= {Op.SELECT, Op.TAKE, Op.COPY, Op.HOLD, Op.JOIN}
_FUNCTIONS = set(MATH) - {*CIRCULAR, Op.FMOD}
_LITERALS = (Op.CONSTANT, Op.TABLE)
_DEEPEST = 100
"""A longer chain of operations is signal processing, not timekeeping."""


class RestOf(NamedTuple):
    """Labels the state that holds the rest of a state that keeps time, which is this node."""

    node: Any


def values_of(node: Node) -> list[int]:
    """The operands whose digits reach the result, as those of a condition or an index do not."""
    picked = {Op.SELECT: node.args[1:], Op.TAKE: node.args[:1]}.get(node.op, node.args)
    return [ref >> SHIFT for ref in picked]


def may_be_wide(graph: Graph, node: Node) -> bool:
    """A choice of a huge constant may not: it must give the largest float, not infinity."""
    return node.op is not Op.SELECT or not any(
        is_huge(graph.value(ref) or 0) for ref in node.args[1:]
    )


class Dependence:
    """What each node is computed from. `timers` are the states that count or keep time."""

    def __init__(self, graph: Graph, nodes: Iterable[int], timers: Container[int]) -> None:
        self.exact: set[int] = set()
        """From time, constants and parameters alone, so a double would gain digits."""
        self.timed: set[int] = set()
        """The exact nodes that are arithmetic on time."""
        self.growing: set[int] = set()
        """All that may grow with time, such as a phase with a signal added."""
        self.counter: int | None = None
        """In the body of a loop: the number of the pass."""
        self._graph = graph
        self.add(nodes, timers)

    def adopt(self, outer: Dependence, operands: Mapping[int, int]) -> None:
        """Take the arguments of a body for what their operands are in the graph around it."""
        self.exact |= {own for own, operand in operands.items() if operand in outer.exact}
        self.timed |= {own for own, operand in operands.items() if operand in outer.timed}
        self.growing |= {own for own, operand in operands.items() if operand in outer.growing}

    def add(self, nodes: Iterable[int], timers: Container[int]) -> None:
        graph = self._graph
        depths: dict[int, int] = {}
        for index in nodes:
            node = graph.nodes[index]
            if node.op in (Op.TICK, Op.STAGE) or index in timers:
                for found in (self.exact, self.timed, self.growing):
                    found.add(index)
            elif (
                node.op in (*_LITERALS, Op.PARAMETER, Op.STEADY, *COMPARISONS)
                or index == self.counter
            ):
                self.exact.add(index)
            elif (node.op in _ARITHMETIC or node.op in _FUNCTIONS) and may_be_wide(graph, node):
                depth = 1 + max(depths.get(operand, 0) for operand in values_of(node))
                if depth <= _DEEPEST and self._inherit(index, node) and node.op not in IN_MEMORY:
                    depths[index] = depth

    def _inherit(self, index: int, node: Node) -> bool:
        operands, is_arithmetic = values_of(node), node.op in _ARITHMETIC
        is_exact = self.exact.issuperset(operands)
        grows = (is_exact or is_arithmetic) and not self.growing.isdisjoint(operands)
        if is_exact:
            self.exact.add(index)
        if is_exact and is_arithmetic and not self.timed.isdisjoint(operands):
            self.timed.add(index)
        if grows:
            self.growing.add(index)
        return is_exact or grows


class Precision:
    """The wide nodes of one graph. It reserves the memory that they need in `layout`."""

    def __init__(
        self, plan: Plan, layout: Layout, routine: Routine, dependence: Dependence
    ) -> None:
        self.wide: set[int] = set()
        self.narrowing: set[int] = set()
        """The floats that read their operands as doubles: comparisons, sines, tiny products."""
        self.rests: dict[int, Place] = {}
        """Where the rest of each wide node in memory is. The others are computed anew."""
        self.kept: dict[int, Place] = {}
        """Further nodes that their routine must leave in memory."""
        self.bodies: dict[str, Precision] = {}
        """By name: that of each body. All bodies of one plan share this table."""
        self._plan, self._routine, self._graph = plan, routine, routine.graph
        self._layout, self._dependence = layout, dependence

    @classmethod
    def of(cls, plan: Plan, layout: Layout, nodes: list[int]) -> Precision:
        """That of some nodes of a plan's own graph."""
        rests = {}
        for state in plan.program.states:
            first = int(state.refs.flat[0])
            if isinstance(label := plan.graph.node(first).payload.name, RestOf):
                rests[label.node] = plan.place(first)
        dependence = Dependence(plan.graph, nodes, set(rests))
        precision = cls(plan, layout, plan.routines["outputs"], dependence)
        precision.rests |= rests
        precision._examine_all(nodes)
        for index in sorted(precision._floats_read()):
            precision._keep(index)
        return precision

    @classmethod
    def of_solver(cls, careful: Plan, layout: Layout) -> Precision:
        """Only the functions that the solver calls know the time."""
        units = (unit for routine in careful.routines.values() for unit in routine.units)
        nodes = careful.graph.ancestors(index for unit in units for index in unit.nodes)
        precision = cls(
            careful, layout, careful.routines["substep"], Dependence(careful.graph, [], ())
        )
        precision._examine_all(nodes)
        return precision

    def _examine_all(self, nodes: list[int]) -> None:
        for index in nodes:
            node = self._graph.nodes[index]
            if node.op.kind is Kind.CONTROL:
                self._examine_bodies(index, node)
            else:
                self._examine(index, node)

    def _examine_bodies(self, index: int, node: Node) -> None:
        """A wide operand passes in with its rest. The code of a CALL serves any operands."""
        operands = {} if node.op is Op.CALL else read_operands(node)
        bodies = self._routine.sites[index].bodies
        for function, body in zip(node.payload.functions, bodies, strict=True):
            if body.name in self.bodies:
                continue
            graph = body.routine.graph
            nodes = graph.ancestors(i for unit in body.routine.units for i in unit.nodes)
            given = {function.arguments[at].node: run for at, run in operands.items()}
            dependence = Dependence(graph, [], ())
            dependence.adopt(self._dependence, {i: run.node for i, run in given.items()})
            if node.op is Op.WHILE:
                dependence.counter = node.payload.counter
            dependence.add(
                nodes, [] if function.time is None else [function.arguments[function.time].node]
            )
            inner = Precision(self._plan, self._layout, body.routine, dependence)
            self.bodies[body.name], inner.bodies = inner, self.bodies
            inner._examine_all(nodes)
            self._widen([run.node for i, run in given.items() if i in inner.wide])

    def _examine(self, index: int, node: Node) -> None:
        timed, growing, operands = self._dependence.timed, self._dependence.growing, values_of(node)
        constants = (self._graph.constants.get(ref, 0.0) for ref in node.args)
        if (
            node.op is Op.REST
            or (node.op in (Op.MUL, Op.DIV) and any(map(is_tiny, constants)) and index not in timed)
            or (node.op in COMPARISONS and not timed.isdisjoint(operands))
            or (node.op in CIRCULAR and operands[0] in growing)
        ):
            self.narrowing.add(index)
            self._widen(operands)
        elif (
            node.op is Op.RANDOM
            or (node.op is Op.FMOD and index in growing)
            or (index in timed and node.op not in (*IN_MEMORY, Op.COPY))
        ):
            self._widen([index])

    def _widen(self, waiting: list[int]) -> None:
        """Compute these in double, as far back as that gains digits."""
        exact, growing = self._dependence.exact, self._dependence.growing
        while waiting:
            node = self._graph.nodes[index := waiting.pop()]
            gains = index in exact or index in growing or node.op is Op.RANDOM
            is_whole = node.op in (*COMPARISONS, Op.STEADY) or index == self._dependence.counter
            if index in self.wide or not gains or is_whole:
                continue
            self.wide.add(index)
            waiting += values_of(node)
            # A body overwrites its values, so nothing in it can be computed anew.
            is_in_body = self._graph is not self._plan.graph and node.op not in _LITERALS
            needs_rest = (node.op in IN_MEMORY or is_in_body) and not is_seed(node)
            if needs_rest and index not in self.rests:
                self._reserve_rest(index, node)
                self._keep(index)

    def _reserve_rest(self, index: int, node: Node) -> None:
        if node.op is not Op.PARAMETER:
            self.rests[index] = self._layout.reserve(Area.MEMORY, node.size)
            return
        refs = self._plan.program.parameters[node.payload.name]
        start = self._layout.reserve(Area.MEMORY, refs.size)
        for part in nodes_of(refs):
            self.rests[part] = start.shifted(self._graph.nodes[part].payload.first)

    def _keep(self, index: int) -> None:
        size = self._graph.nodes[index].size
        self.kept[index] = self._routine.places.get(index) or self._layout.reserve(
            Area.MEMORY, size
        )

    def _floats_read(self) -> set[int]:
        """The computed floats that wide nodes read. Any unit must find them in memory."""
        nodes = self._graph.nodes
        found = set()
        for node in (nodes[index] for index in self.wide if index not in self.rests):
            choosers = {Op.SELECT: node.args[:1], Op.TAKE: node.args[1:]}.get(node.op, ())
            found |= {ref >> SHIFT for ref in choosers} | (set(values_of(node)) - self.wide)
        return {index for index in found if nodes[index].args}
