"""One round of a repeated unit as a small routine, whose addresses depend on the round's number."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir.graph import ELEMENT, ONE, SHIFT, Graph, Node, Ref
from ...ir.ops import Elements, Op, Place, Span
from ..routines import Routine
from ..schedule import ALWAYS, Unit
from .builder import Value, literal
from .frame import Frame


def by_round(number: Value, column: Sequence[int] | Sequence[float]) -> Any:
    """`column[number]`: the number itself if all are equal, else a Value."""
    code, kind = number.code, "i64" if isinstance(column[0], int) else "double"
    if kind == "i64" and not np.diff(column, 2).any():
        stride = column[1] - column[0]
        return number * stride + column[0] if stride else column[0]
    name, items = f"@column{len(code.module.parts)}", (literal(v, kind, 1) for v in column)
    listed = ", ".join(f"{kind} {item}" for item in items)
    code.module.parts[name] = f"{name} = private constant [{len(column)} x {kind}] [{listed}]"
    return Value(code, name, "ptr").at(number, kind).load(1, kind)


def frame_of_round(outer: Frame, loop: Unit, number: Value) -> Frame:
    """Its routine's units are those of the round with that number."""
    builder = _Builder(outer, number)
    units = [builder.unit(column, loop) for column in zip(*loop.rounds, strict=True)]
    routine = Routine(builder.graph, units, builder.stored, builder.places, {})
    frame = Frame(outer.code, routine, outer.target, outer.freezes_rows)
    frame.registers |= builder.constants
    return frame


class _Builder:
    """A *column* is one thing, such as a node or an operand, in each of the rounds."""

    def __init__(self, outer: Frame, number: Value) -> None:
        self.outer, self.number = outer, number
        self.graph = Graph()
        self.places: dict[int, Place] = {}
        self.stored: set[int] = set()
        self.constants: dict[Ref, Value] = {}
        self._computed: dict[tuple[int, ...], Ref] = {}
        self._leaves: dict[tuple[Ref, ...], Ref] = {}

    def unit(self, column: Sequence[Unit], loop: Unit) -> Unit:
        gates = tuple(unit.gate for unit in column)
        gate = ONE if set(gates) == {loop.gate} else self._operand(gates)
        nodes = [self._node(indices) for indices in zip(*(u.nodes for u in column), strict=True)]
        guard = ALWAYS if column[0].guard == loop.guard else column[0].guard
        return Unit(loop.phase, guard, gate, nodes)

    def _node(self, column: tuple[int, ...]) -> int:
        routine, nodes = self.outer.routine, [self.outer.graph.nodes[index] for index in column]
        args = map(self._operand, zip(*(node.args for node in nodes), strict=True))
        ref = self.graph.add(nodes[0]._replace(args=tuple(args), payload=self._payload(nodes)))
        self._computed[column] = ref
        if column[0] in routine.stored:
            self.stored.add(ref >> SHIFT)
            self.places[ref >> SHIFT] = self._place([routine.places[index] for index in column])
        return ref >> SHIFT

    def _operand(self, column: tuple[Ref, ...]) -> Ref:
        if computed := self._computed.get(tuple(ref >> SHIFT for ref in column)):
            return computed + (column[0] & ELEMENT)
        if column not in self._leaves:
            self._leaves[column] = self._leaf(column)
        return self._leaves[column]

    def _leaf(self, column: tuple[Ref, ...]) -> Ref:
        outer, ops = self.outer, {self.outer.graph.node(ref).op for ref in column}
        if ops == {Op.CONSTANT} and len(set(column)) == 1:
            return self.graph.constant(outer.graph.constants[column[0]])
        op = ops.pop() if ops in ({Op.TICK}, {Op.STAGE}, {Op.STATE}, {Op.EMPTY}) else Op.ARGUMENT
        leaf = self.graph.add(Node(op, payload=Elements(len(self._leaves))))
        if ops == {Op.CONSTANT}:
            values = [outer.graph.constants[ref] for ref in column]
            self.constants[leaf] = by_round(self.number, values).splat(outer.lanes)
        elif op not in (Op.TICK, Op.STAGE):
            self.places[leaf >> SHIFT] = self._place([outer.routine.place(ref) for ref in column])
        return leaf

    def _place(self, column: Sequence[Place]) -> Place:
        return Place(column[0].area, by_round(self.number, [place.offset for place in column]))

    def _payload(self, column: Sequence[Node]) -> Any:
        first, payloads = column[0].payload, [node.payload for node in column]
        if column[0].op is Op.CHECK:
            return self._fault(payloads)
        if isinstance(first, Span):
            start = self._place([span.start for span in payloads])
            return first._replace(start=start, fault=self._fault([span.fault for span in payloads]))
        return first

    def _fault(self, column: Sequence[int]) -> Any:
        code = by_round(self.number, column)
        return self.outer.as_floats(code) if isinstance(code, Value) else code
