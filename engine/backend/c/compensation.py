"""Keeps the discrete states of float32 code from losing small increments.

A state that adds to itself, as in `x + h * u`, gets a second state: the *rest* that rounding took
from its sums, which joins the next increment (Kahan's summation). A *timer*, which counts or keeps
a time, gets a rest too, and is computed in double: see `precision`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...frontend.program import Check, Program, Variable
from ...ir import arrays
from ...ir.graph import ELEMENT, LARGE, ONE, SHIFT, ZERO, Graph, Node, Ref, Refs, nodes_of, run_of
from ...ir.ops import Op, Sample
from ...ir.rewrite import Rewriter
from .precision import Dependence, RestOf, may_be_wide, values_of

_SUMS = (Op.ADD, Op.SUB, Op.MUL)
_TERMS = {Op.ADD: (0, 1), Op.SUB: (0,), Op.SELECT: (1, 2), Op.HOLD: (0,), Op.FMOD: (0,)}
_LEAK = 0.01
"""With a factor this near to 1, as at a slow pole, a state is a sum that leaks."""
_LONGEST = 32
"""Operations between a state and its next value."""
_ROUNDS = 3
"""A timer may keep the value of another. A longer row of them is a delay line."""


class _Cell(NamedTuple):
    """One node of a discrete state: an element, or the whole of a large state."""

    state: Variable
    node: int
    initial: Refs
    next: Refs


def with_rests(program: Program) -> Program:
    graph, cells = program.graph.copy(), list(_cells(program))
    timers = _timers(graph, cells)
    paths = {cell.node: _path(graph, cell) for cell in cells if cell.node not in timers}
    sums = [cell for cell in cells if _adds(graph, paths.get(cell.node, ()))]
    if not sums and not timers:
        return program
    copy = _Compensator(graph, {i: own for cell in sums for i, own in paths[cell.node].items()})
    rests = []
    for cell in sums:
        copy.rests[cell.node] = graph.leaf(Op.STATE, cell.next.shape, (Op.REST, cell.node))
    for cell in sums:
        zeros = np.full(cell.next.shape, ZERO)
        rests.append(_rest(cell, copy.rests[cell.node], zeros, copy.rest_of(cell.next)))
    for cell in timers.values():
        values = (int(refs[0]) for refs in (cell.initial, copy(cell.next)))
        initial, following = (run_of(graph.add(Node(Op.REST, (ref,))), 1) for ref in values)
        rests.append(_rest(cell, graph.leaf(Op.STATE, (1,), RestOf(cell.node)), initial, following))

    return dataclasses.replace(
        program,
        graph=graph,
        states=[*map(copy.variable, program.states), *rests],
        checks=[*map(copy.check, program.checks)],
        signals={port: copy(refs) for port, refs in program.signals.items()},
        holds=[*map(copy.variable, program.holds), *copy.holds],
    )


def _rest(cell: _Cell, refs: Refs, initial: Refs, following: Refs) -> Variable:
    name = f"rest of {cell.state.name}"
    return Variable(cell.state.block, name, refs, initial, cell.state.clock, next=following)


def _cells(program: Program) -> Iterator[_Cell]:
    graph = program.graph
    for state in program.states:
        if state.derivative is not None or state.jump is not None or state.next is None:
            continue
        refs, initial, following = (np.ravel(r) for r in (state.refs, state.initial, state.next))
        if refs.size < LARGE:
            for i, ref in enumerate(refs.tolist()):
                yield _Cell(state, ref >> SHIFT, initial[i : i + 1], following[i : i + 1])
        elif not arrays.added_outer(graph, int(following[0]), int(refs[0]), refs.size):
            yield _Cell(state, int(refs[0]) >> SHIFT, initial, following)


def _terms(graph: Graph, node: Node) -> Sequence[int]:
    """The positions of the operands that may pass into a node's value with a factor near 1."""
    if node.op is Op.MUL:
        factors = (graph.constants.get(ref, 0.0) for ref in reversed(node.args))
        return [position for position, factor in enumerate(factors) if abs(factor - 1) < _LEAK]
    return _TERMS.get(node.op, ())


def _path(graph: Graph, cell: _Cell) -> dict[int, int]:
    """The nodes through which a state passes into its next value, and by which operand."""

    def terms(index: int) -> dict[int, int]:
        node = graph.nodes[index]
        return {position: node.args[position] >> SHIFT for position in _terms(graph, node)}

    reached = newest = set(nodes_of(cell.next))
    for _ in range(_LONGEST):
        newest = {term for index in newest for term in terms(index).values()} - reached
        reached = reached | newest
    path: dict[int, int] = {}
    for index in sorted(reached):
        for position, term in terms(index).items():
            if term == cell.node or term in path:
                path.setdefault(index, position)
    return path


def _adds(graph: Graph, path: Iterable[int]) -> bool:
    return any(graph.nodes[index].op in _SUMS for index in path)


def _timers(graph: Graph, cells: list[_Cell]) -> dict[int, _Cell]:
    """The states that keep a time, or add up nothing but time and constants."""
    paths = {cell.node: _path(graph, cell) for cell in cells if cell.next.size == 1}
    nodes = graph.ancestors(index for cell in cells for index in nodes_of(cell.next))
    timers: dict[int, _Cell] = {}
    for _ in range(_ROUNDS):
        dependence = Dependence(graph, nodes, set(timers))
        for cell in (cell for cell in cells if cell.node in paths):
            path = paths[cell.node]
            steps = [graph.nodes[index] for index in path]
            others = {*nodes_of(cell.next), *(i for node in steps for i in values_of(node))}
            others -= {cell.node, *path}
            stays_wide = all(may_be_wide(graph, node) for node in steps)
            is_exact = stays_wide and others <= dependence.exact
            if is_exact and (_adds(graph, path) or others & dependence.timed):
                timers[cell.node] = cell
    return timers


class _Compensator(Rewriter):
    """Copies the graph, and gives each node on the `path` of a sum its rest."""

    def __init__(self, graph: Graph, path: dict[int, int]) -> None:
        super().__init__(graph, lambda leaf: None)
        self.path = path
        self.rests: dict[int, Refs] = {}
        self.holds: list[Variable] = []
        """The rests of holds, which are sampled with them."""

    def variable(self, old: Variable) -> Variable:
        rate, following = (None if r is None else self(r) for r in (old.derivative, old.next))
        return dataclasses.replace(old, refs=self(old.refs), derivative=rate, next=following)

    def check(self, old: Check) -> Check:
        return dataclasses.replace(old, condition=int(self(np.array(old.condition))))

    def rest_of(self, refs: Refs) -> Refs:
        self(refs)
        rests = np.full(refs.shape, ZERO)
        for index in self.rests.keys() & nodes_of(refs):
            chosen = refs >> SHIFT == index
            rests[chosen] = self.rests[index][refs[chosen] & ELEMENT]
        return rests

    def _copy(self, index: int, node: Node) -> Ref | Refs:
        if index not in self.path:
            return super()._copy(index, node)
        operands = [run_of(*operand) for operand in node.operands()]
        if node.op in _SUMS:
            own = self.path[index]
            value, rest = self._sum(node, operands[own], operands[1 - own])
        else:
            value, rest = np.ravel(super()._copy(index, node)), self._passed(node, operands)
        self.rests[index] = np.broadcast_to(rest, node.size)
        return np.broadcast_to(value, node.size)

    def _apply(self, op: Op, *operands: Refs) -> Refs:
        return arrays.elementwise(self.graph, op, *operands)

    def _sum(self, node: Node, total: Refs, term: Refs) -> tuple[Refs, Refs]:
        apply, rest = self._apply, self.rest_of(total)
        if self.graph.node(int(total[0])).op is not Op.STATE:
            # The rest of an infinite sum is NaN, which must not reach the next sum.
            rest = apply(Op.SELECT, apply(Op.EQ, rest, rest), rest, np.array(ZERO))
        total, term = self(total), self(term)
        if node.op is Op.MUL:
            # a * x is x + (a - 1) * x, and a - 1 keeps digits that a float of a loses.
            term = apply(Op.MUL, apply(Op.SUB, term, np.array(ONE)), total)
        increment = apply(Op.SUB if node.op is Op.SUB else Op.ADD, rest, term)
        value = apply(Op.ADD, total, increment)
        return value, apply(Op.SUB, increment, apply(Op.SUB, value, total))

    def _passed(self, node: Node, operands: list[Refs]) -> Refs:
        if node.op is Op.SELECT:
            return self._apply(Op.SELECT, self(operands[0]), *map(self.rest_of, operands[1:]))
        rest = self.rest_of(operands[0])
        if node.op is not Op.HOLD:
            return rest
        clock, label = node.payload.clock, node.payload.label
        port = label.name
        sample = Sample(clock, RestOf(label))
        held = node._replace(args=(arrays.pack(self.graph, rest),), payload=sample)
        refs, zeros = run_of(self.graph.add(held), node.size), np.full(node.size, ZERO)
        self.holds.append(Variable(port.block, f"rest of {port.name}", refs, zeros, clock))
        return refs
