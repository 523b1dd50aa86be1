"""The size of the terms that a value is a sum of. Its rounding error is in proportion to that."""

from __future__ import annotations

import numpy as np

from .graph import ELEMENT, SHIFT, Graph, Node, Refs, nodes_of, positions_in, run_of
from .ops import Op
from .rewrite import rebuild
from .symbolic import Symbolic

_TERMS: dict[Op, slice] = {
    **dict.fromkeys((Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.COPY, Op.JOIN, Op.MATMUL), slice(None)),
    **dict.fromkeys((Op.DIV, Op.TAKE, Op.SLICE, Op.SIN, Op.COS, Op.FABS), slice(1)),
    Op.SELECT: slice(1, None),
}
"""The operands whose terms pass into a result. Any other operation is a term by itself."""


class Magnitudes:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._known: dict[int, Refs] = {}

    def of(self, value: Symbolic) -> Symbolic:
        if not value.refs.size:
            return value
        indices = sorted(set(nodes_of(value.refs)))
        for index in self._behind(indices):
            node = self.graph.nodes[index]
            self._known[index] = np.broadcast_to(self._of_node(index, node), node.size)
        parts = [self._known[index] for index in indices]
        positions = positions_in(indices, [part.size for part in parts], value.refs)
        return Symbolic(self.graph, np.concatenate(parts)[positions])

    def _behind(self, roots: list[int]) -> list[int]:
        found, waiting = set(), list(roots)
        while waiting:
            if (index := waiting.pop()) not in found and index not in self._known:
                found.add(index)
                node = self.graph.nodes[index]
                waiting += [ref >> SHIFT for ref in node.args[_TERMS.get(node.op, slice(0))]]
        return sorted(found)

    def _of_node(self, index: int, node: Node) -> Refs:
        graph, own = self.graph, Symbolic(self.graph, run_of(index << SHIFT, node.size))
        if node.op not in _TERMS:
            return np.asarray(abs(own).refs)
        operands, terms = [run_of(*run) for run in node.operands()], _TERMS[node.op]
        operands[terms] = [
            self._known[ref >> SHIFT][ref & ELEMENT :][:size] for ref, size in node.runs()[terms]
        ]
        if node.op in (Op.NEG, Op.FABS):
            return operands[0]
        if node.op in (Op.SIN, Op.COS):
            return np.asarray((abs(own) + Symbolic(graph, operands[0])).refs)
        if node.op in (Op.MUL, Op.MATMUL):
            # Each factor's error counts times the other's value.
            a, b = (abs(Symbolic(graph, run_of(*run))).refs for run in node.operands())
            first, second = (
                Symbolic(graph, rebuild(graph, node, pair).ravel())
                for pair in ([operands[0], b], [a, operands[1]])
            )
            return np.asarray((first + second).refs)
        if node.op is Op.DIV:
            operands[1] = abs(Symbolic(graph, operands[1])).refs
        as_sum = node._replace(op=Op.ADD) if node.op is Op.SUB else node
        return rebuild(graph, as_sum, operands).ravel()
