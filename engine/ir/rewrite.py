"""Copies a part of the graph with some leaves replaced, simplifying on the way."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from . import arrays
from .graph import ELEMENT, SHIFT, Graph, Node, Ref, Refs, nodes_of, run_of
from .ops import Op


class Rewriter:
    """`replace` gives the refs that stand for a leaf, or None to keep it."""

    def __init__(self, graph: Graph, replace: Callable[[Node], Refs | None]) -> None:
        self.graph = graph
        self.replace = replace
        self._copies: dict[int, Ref | Refs] = {}

    def __call__(self, refs: Refs) -> Refs:
        indices = nodes_of(refs)
        for index in self.graph.ancestors(indices, self._copies):
            self._copies[index] = self._copy(index, self.graph.nodes[index])
        if refs.size <= len(indices):
            flat = [self._element(ref) for ref in refs.ravel().tolist()]
            return np.array(flat, dtype=np.int64).reshape(refs.shape)
        parts = [np.ravel(self._copies[index]) for index in indices]
        starts = np.cumsum([0] + [part.size for part in parts])
        positions = starts[np.searchsorted(indices, refs >> SHIFT)] + (refs & ELEMENT)
        return np.asarray(np.concatenate(parts)[positions])

    def _element(self, ref: Ref) -> Ref:
        copy = self._copies[ref >> SHIFT]
        return copy if isinstance(copy, int) else int(copy[ref & ELEMENT])

    def _copy(self, index: int, node: Node) -> Ref | Refs:
        if not node.args:
            replaced = self.replace(node)
            if replaced is None:
                return index << SHIFT if node.size == 1 else run_of(index << SHIFT, node.size)
            return replaced.ravel()
        if node.op.is_elementwise and not node.spans:
            return self.graph.scalar(node.op, *map(self._element, node.args))
        operands = [
            np.ravel(self._copies[ref >> SHIFT])[ref & ELEMENT :][:span]
            for ref, span in node.operands()
        ]
        return np.broadcast_to(rebuild(self.graph, node, operands).ravel(), node.size)


def rebuild(graph: Graph, node: Node, operands: list[Refs]) -> Refs:
    """What `node` computes, of other operands."""
    if node.op.is_elementwise:
        return operands[0] if node.op is Op.COPY else arrays.elementwise(graph, node.op, *operands)
    if node.op is Op.JOIN:
        return np.concatenate(operands)
    if node.op is Op.TAKE:
        return arrays.take(graph, *operands)
    if node.op is Op.PUT:
        indices, values = np.concatenate(operands[1::2]), np.concatenate(operands[2::2])
        return arrays.put(graph, operands[0], indices, values)
    if node.op is Op.MATMUL:
        rows, inner, columns = node.payload
        a, b = operands
        return arrays.matmul(graph, a.reshape(rows, inner), b.reshape(inner, columns))
    args = tuple(arrays.pack(graph, operand) for operand in operands)
    return run_of(graph.add(node._replace(args=args)), node.size)
