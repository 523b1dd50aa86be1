"""A unit with rounds as an LLVM loop.

Its body is a small routine of its own. Where the rounds differ, that has an LLVM value for an
offset or a fault code, which depends on the number of the round.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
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
    code, is_whole = number.code, isinstance(column[0], int)
    if is_whole and not np.diff(column, 2).any():
        stride = column[1] - column[0]
        return number * stride + column[0] if stride else column[0]
    name, kind = f"@column{len(code.module.parts)}", "i32" if is_whole else "double"
    items = ", ".join(f"{kind} {literal(value, kind, 1)}" for value in column)
    code.module.parts[name] = f"{name} = private constant [{len(column)} x {kind}] [{items}]"
    value = code.emit(f"load {kind}, {Value(code, name, 'ptr').at(number, kind)}", kind)
    return value.cast("zext", "i64") if is_whole else value


def rounds_of(outer: Frame, loop: Unit) -> Iterator[tuple[Frame, Unit]]:
    """Opens the loop, and gives each unit of a round. The caller writes it before the next."""
    graph, columns = outer.graph, loop.columns()
    operands = dict.fromkeys(refs for column in columns for refs in _operands(graph, column))
    scalars = [refs for refs in operands if all(graph.node(ref).size == 1 for ref in refs)]
    # What is the same in all rounds, or computed in the round before, stays in a register.
    fixed = {refs: outer.scalar(refs[0]) for refs in scalars if len(set(refs)) == 1}
    earlier = {tuple(index << SHIFT for index in column[:-1]): column for column in columns}
    carried = {refs: earlier[refs[1:]] for refs in scalars if refs[1:] in earlier}
    values = [outer.scalar(refs[0]) for refs in carried]
    with outer.code.loop(len(loop.rounds), 1, values) as number:
        builder = _Builder(outer, number, fixed | dict(zip(carried, values, strict=True)))
        units = [builder.unit(column, loop) for column in zip(*loop.rounds, strict=True)]
        routine = Routine(builder.graph, units, builder.stored, builder.places, {})
        makers = [builder.computed[column] for column in carried.values()]
        for unit in units:
            frame = Frame(outer.code, routine, outer.target)
            frame.registers |= builder.registers
            yield frame, unit
            for position, ref in enumerate(makers):
                if ref >> SHIFT in unit.nodes:
                    values[position] = frame.scalar(ref)


def _operands(graph: Graph, column: tuple[int, ...]) -> Iterator[tuple[Ref, ...]]:
    return zip(*(graph.nodes[index].args for index in column), strict=True)


class _Builder:
    """Builds the round's graph. A *column* is one node, operand or place in each of the rounds."""

    def __init__(self, outer: Frame, number: Value, at_hand: dict[tuple[Ref, ...], Value]) -> None:
        self.outer, self.number = outer, number
        self.graph = Graph()
        self.places: dict[int, Place] = {}
        self.stored: set[int] = set()
        self.computed: dict[tuple[int, ...], Ref] = {}
        self.registers: dict[Ref, Value] = {}
        self._leaves: dict[tuple[Ref, ...], Ref] = {}
        for column, value in at_hand.items():
            self.registers[self._operand(column)] = value

    def unit(self, column: Sequence[Unit], loop: Unit) -> Unit:
        gates = tuple(unit.gate for unit in column)
        gate = ONE if set(gates) == {loop.gate} else self._operand(gates)
        nodes = [self._node(indices) for indices in zip(*(u.nodes for u in column), strict=True)]
        guard = ALWAYS if column[0].guard == loop.guard else column[0].guard
        return Unit(loop.phase, guard, gate, nodes)

    def _node(self, column: tuple[int, ...]) -> int:
        routine, nodes = self.outer.routine, [self.outer.graph.nodes[index] for index in column]
        args = map(self._operand, _operands(self.outer.graph, column))
        node = nodes[0]._replace(args=tuple(args), payload=self._payload(nodes))
        ref = self.computed[column] = self.graph.add(node)
        if column[0] in routine.stored:
            self.stored.add(ref >> SHIFT)
            self.places[ref >> SHIFT] = self._place([routine.places[index] for index in column])
        return ref >> SHIFT

    def _operand(self, column: tuple[Ref, ...]) -> Ref:
        if computed := self.computed.get(tuple(ref >> SHIFT for ref in column)):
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
            self.registers[leaf] = by_round(self.number, values).splat(outer.lanes)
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
