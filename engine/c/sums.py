"""Keeps the discrete states of float32 code from losing small increments.

A state that adds to itself, as in `x + h * u`, gets a second state: the *rest* that rounding took
from its sums, which joins the next increment (Kahan's summation). A *timer*, which counts or keeps
a time, gets a rest too, and is computed in double: see `precision`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..frontend.program import Program, Variable
from ..tracing import arrays
from ..tracing.graph import ELEMENT, LARGE, SHIFT, ZERO, Graph, Node, Ref, Refs, nodes_of, run_of
from ..tracing.rewrite import Rewriter
from .precision import Origins, RestOf, may_be_wide, values_of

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
    graph, cells = program.graph, list(_cells(program))
    timers = _timers(graph, cells)
    paths = {cell.node: _path(graph, cell) for cell in cells if cell.node not in timers}
    sums = [cell for cell in cells if _adds(graph, paths.get(cell.node, set()))]
    if not sums and not timers:
        return program
    copy = _Compensator(graph, {index for cell in sums for index in paths[cell.node]})
    rests = []
    for cell in sums:
        copy.rests[cell.node] = graph.leaf("state", cell.next.shape, ("rest", cell.node))
    for cell in sums:
        zeros = np.full(cell.next.shape, ZERO)
        rests.append(_rest(cell, copy.rests[cell.node], zeros, copy.rest_of(cell.next)))
    for cell in timers.values():
        values = (int(refs[0]) for refs in (cell.initial, copy(cell.next)))
        initial, following = (run_of(graph.add(Node("rest", (ref,))), 1) for ref in values)
        rests.append(_rest(cell, graph.leaf("state", (1,), RestOf(cell.node)), initial, following))

    def copied(state: Variable) -> Variable:
        parts = {"refs": state.refs, "derivative": state.derivative, "next": state.next}
        changes = {key: copy(refs) for key, refs in parts.items() if refs is not None}
        return dataclasses.replace(state, **changes)  # type: ignore[arg-type]

    return dataclasses.replace(
        program,
        states=[*map(copied, program.states), *rests],
        checks=[
            dataclasses.replace(check, condition=int(copy(np.array(check.condition))))
            for check in program.checks
        ],
        signals={port: copy(refs) for port, refs in program.signals.items()},
        holds=[*map(copied, program.holds), *copy.holds],
    )


def _rest(cell: _Cell, refs: Refs, initial: Refs, following: Refs) -> Variable:
    name = f"rest of {cell.state.name}"
    return Variable(cell.state.block, name, refs, initial, cell.state.clock, next=following)


def _cells(program: Program) -> Iterator[_Cell]:
    graph = program.graph
    for state in program.states:
        if state.derivative is not None or state.next is None:
            continue
        refs, initial, following = (np.ravel(r) for r in (state.refs, state.initial, state.next))
        if refs.size < LARGE:
            for i, ref in enumerate(refs.tolist()):
                yield _Cell(state, ref >> SHIFT, initial[i : i + 1], following[i : i + 1])
        elif not arrays.added_outer(graph, int(following[0]), int(refs[0]), refs.size):
            yield _Cell(state, int(refs[0]) >> SHIFT, initial, following)


def _terms(node: Node) -> list[int]:
    """The operands that may pass into a node's value with a factor of 1."""
    if node.op in ("add", "select", "hold"):
        return values_of(node)
    return [node.args[0] >> SHIFT] if node.op in ("sub", "fmod") else []


def _path(graph: Graph, cell: _Cell) -> set[int]:
    """The nodes through which a state passes into its next value."""
    reached = newest = set(nodes_of(cell.next))
    for _ in range(_LONGEST):
        newest = {term for index in newest for term in _terms(graph.nodes[index])} - reached
        reached = reached | newest
    path = {cell.node}
    for index in sorted(reached):
        if not path.isdisjoint(_terms(graph.nodes[index])):
            path.add(index)
    return path - {cell.node}


def _adds(graph: Graph, path: set[int]) -> bool:
    return any(graph.nodes[index].op in ("add", "sub") for index in path)


def _timers(graph: Graph, cells: list[_Cell]) -> dict[int, _Cell]:
    """The states that keep a time, or add up nothing but time and constants."""
    paths = {cell.node: _path(graph, cell) for cell in cells if cell.next.size == 1}
    nodes = graph.ancestors(index for cell in cells for index in nodes_of(cell.next))
    timers: dict[int, _Cell] = {}
    for _ in range(_ROUNDS):
        origins = Origins(graph, nodes, set(timers))
        for cell in (cell for cell in cells if cell.node in paths):
            path = paths[cell.node]
            steps = [graph.nodes[index] for index in path]
            others = {*nodes_of(cell.next), *(i for node in steps for i in values_of(node))}
            others -= {cell.node, *path}
            is_exact = others <= origins.exact and all(may_be_wide(graph, node) for node in steps)
            if is_exact and (_adds(graph, path) or others & origins.timed):
                timers[cell.node] = cell
    return timers


class _Compensator(Rewriter):
    """Copies the graph, and gives each node on the `path` of a sum its rest."""

    def __init__(self, graph: Graph, path: set[int]) -> None:
        super().__init__(graph, lambda leaf: None)
        self.path = path
        self.rests: dict[int, Refs] = {}
        self.holds: list[Variable] = []
        """The rests of holds, which are sampled with them."""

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
        if node.op in ("add", "sub"):
            value, rest = self._sum(node, operands)
        else:
            value, rest = np.ravel(super()._copy(index, node)), self._passed(node, operands)
        self.rests[index] = np.broadcast_to(rest, node.size)
        return np.broadcast_to(value, node.size)

    def _apply(self, op: str, *operands: Refs) -> Refs:
        return arrays.elementwise(self.graph, op, *operands)

    def _sum(self, node: Node, operands: list[Refs]) -> tuple[Refs, Refs]:
        apply = self._apply
        total, term = operands if node.args[0] >> SHIFT in self.rests else operands[::-1]
        rest = self.rest_of(total)
        if self.graph.node(int(total[0])).op != "state":
            # The rest of an infinite sum is NaN, which must not reach the next sum.
            rest = apply("select", apply("eq", rest, rest), rest, np.array(ZERO))
        increment = apply(node.op, rest, self(term))
        value = apply("add", self(total), increment)
        return value, apply("sub", increment, apply("sub", value, self(total)))

    def _passed(self, node: Node, operands: list[Refs]) -> Refs:
        if node.op == "select":
            return self._apply("select", self(operands[0]), *map(self.rest_of, operands[1:]))
        rest = self.rest_of(operands[0])
        if node.op != "hold":
            return rest
        clock, port, _ = node.data
        held = node._replace(args=(arrays.pack(self.graph, rest),), data=(*node.data, "rest"))
        refs, zeros = run_of(self.graph.add(held), node.size), np.full(node.size, ZERO)
        self.holds.append(Variable(port.block, f"rest of {port.name}", refs, zeros, clock))
        return refs
