"""How a formula depends on some unknowns: linearly or not, and how much it rounds on the way."""

from __future__ import annotations

from typing import Any

import numpy as np

from . import arrays
from .derivative_rules import PARTIALS, STEEP
from .graph import ELEMENT, SHIFT, ZERO, Graph, Node, Refs, nodes_of, run_of
from .kinks import KINKED
from .ops import Kind, Op
from .rewrite import rebuild
from .symbolic import Symbolic

_SUMS = (Op.ADD, Op.SUB, Op.NEG, Op.COPY)
_MOVES = (Op.SELECT, Op.JOIN, Op.TAKE, Op.SLICE, Op.PUT, Op.SPLICE)


class Dependence:
    """`unknowns` are the elements of one leaf."""

    def __init__(self, graph: Graph, results: Refs, unknowns: Refs) -> None:
        self.graph, self.results, self.unknowns = graph, results, unknowns
        leaf = int(unknowns[0]) >> SHIFT
        self._nodes: dict[int, Node] = {leaf: graph.nodes[leaf]}
        """Those that depend on the unknowns, in order."""
        for index in graph.ancestors(nodes_of(results), range(leaf)):
            if self._moving(graph.nodes[index]):
                self._nodes[index] = graph.nodes[index]

    def _moving(self, node: Node) -> set[int]:
        """The positions of the operands that depend on the unknowns."""
        return {at for at, ref in enumerate(node.args) if ref >> SHIFT in self._nodes}

    @property
    def is_linear(self) -> bool:
        return all(self._is_linear(node) for node in self._nodes.values() if node.args)

    def _is_linear(self, node: Node) -> bool:
        moving = self._moving(node)
        if node.op in (Op.MUL, Op.MATMUL):
            return len(moving) == 1
        if node.op is Op.DIV:
            return moving == {0}
        return node.op in _SUMS or (node.op in _MOVES and moving.issubset(_moved(node)))

    @property
    def switches(self) -> bool:
        return any(node.op in (*KINKED, Op.FMOD) for node in self._nodes.values())

    def terms(self) -> Refs:
        """For each result: what times the unit of rounding bounds its error, to first order.

        This is Wilkinson's running error bound. Values that do not move count as exact.
        """
        found: dict[int, Refs] = {}

        def of(ref: int, size: int) -> Refs:
            if ref >> SHIFT not in found:
                return np.full(size, ZERO)
            return found[ref >> SHIFT][ref & ELEMENT :][:size]

        for index, node in self._nodes.items():
            if node.op.kind is not Kind.CONTROL:
                given = [] if node.op is Op.RESULT else [of(*run) for run in node.operands()]
                found[index] = np.broadcast_to(self._terms(index, node, given).ravel(), node.size)
        return np.concatenate([of(ref, 1) for ref in self.results.tolist()])

    def _terms(self, index: int, node: Node, given: list[Refs]) -> Refs:
        graph, moving = self.graph, sorted(self._moving(node))
        operands = [run_of(*run) for run in node.operands()]
        if node.op in _MOVES:
            for at in _moved(node):
                operands[at] = given[at]
            return rebuild(graph, node, operands)
        value = Symbolic(graph, run_of(index << SHIFT, node.size))
        total: Any = abs(value)
        if node.op is Op.MATMUL:
            for at in moving:
                factors = [arrays.elementwise(graph, Op.FABS, refs) for refs in operands]
                factors[at] = given[at]
                total = total + Symbolic(graph, rebuild(graph, node, factors).ravel())
        elif node.op in PARTIALS:
            partials = PARTIALS[node.op](value, *(Symbolic(graph, refs) for refs in operands))
            for at in moving:
                term = Symbolic(graph, given[at]) * abs(partials[at])
                total = total + ((term < np.inf).select(term, 0) if node.op in STEEP else term)
        return np.asarray(total.refs)


def _moved(node: Node) -> range:
    """The positions of the operands whose elements an operation passes on as they are."""
    if node.op is Op.SELECT:
        return range(1, 3)
    return range(0, len(node.args), 1 if node.op is Op.JOIN else 2)
