"""Copies a part of a graph with some leaves replaced, simplifying on the way."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from . import arrays, control
from .functions import Function
from .graph import ELEMENT, SHIFT, Graph, Node, Ref, Refs, nodes_of, positions_in, run_of
from .ops import Kind, Op


class Rewriter:
    """`replace` gives the refs that stand for a leaf, or None to keep it.

    The copies go into `graph`. The originals are there too, or else in `source`.
    """

    def __init__(
        self, graph: Graph, replace: Callable[[Node], Refs | None], source: Graph | None = None
    ) -> None:
        self.graph = graph
        self.source = source or graph
        self.replace = replace
        self._copies: dict[int, Ref | Refs] = {}
        self._results: dict[int, list[Refs]] = {}
        """Those of each control operation."""

    def __call__(self, refs: Refs) -> Refs:
        indices = nodes_of(refs)
        self.copy_nodes(indices)
        if refs.size <= len(indices):
            flat = [self._element(ref) for ref in refs.ravel().tolist()]
            return np.array(flat, dtype=np.int64).reshape(refs.shape)
        parts = [np.ravel(self._copies[index]) for index in indices]
        positions = positions_in(indices, [part.size for part in parts], refs)
        return np.asarray(np.concatenate(parts)[positions])

    def copy_nodes(self, roots: Sequence[int]) -> None:
        """Copy them now, and what they read, in the order of the originals."""
        for index in self.source.ancestors(roots, self._copies):
            self._copies[index] = self._copy(index, self.source.nodes[index])

    def _element(self, ref: Ref) -> Ref:
        copy = self._copies[ref >> SHIFT]
        return copy if isinstance(copy, int) else int(copy[ref & ELEMENT])

    def _copy(self, index: int, node: Node) -> Ref | Refs:
        if not node.args:
            replaced = self.replace(node)
            if replaced is not None:
                return replaced.ravel()
            kept = self.graph.adopt(self.source, index)
            return kept if node.size == 1 else run_of(kept, node.size)
        if node.op.is_elementwise and not node.spans:
            return self.graph.scalar(node.op, *map(self._element, node.args))
        if node.op is Op.RESULT:
            return self._results[node.args[0] >> SHIFT][int(node.payload)]
        operands = [
            np.ravel(self._copies[ref >> SHIFT])[ref & ELEMENT :][:span]
            for ref, span in node.operands()
        ]
        if node.op.kind is Kind.CONTROL:
            self._results[index] = rebuild_control(self.graph, node, operands)
            return index << SHIFT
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
    if node.op is Op.SLICE:
        return arrays.slice_at(graph, operands[0], int(operands[1][0]), node.size)
    if node.op is Op.SPLICE:
        return arrays.splice(graph, operands[0], int(operands[1][0]), operands[2])
    if node.op is Op.MATMUL:
        sizes = node.payload
        a, b = operands[0].reshape(sizes.rows, -1), operands[1].reshape(-1, sizes.columns)
        return arrays.matmul(graph, a, b)
    args = tuple(arrays.pack(graph, operand) for operand in operands)
    return run_of(graph.add(node._replace(args=args)), node.size)


def rebuild_control(graph: Graph, node: Node, operands: list[Refs]) -> list[Refs]:
    """The flat results of a control operation on other operands.

    Constants go into the body of a COND or a WHILE, which may then be simpler.
    """
    payload = node.payload
    first_read = payload.carried if node.op is Op.WHILE else 0
    has_constant = any(graph.values(refs) is not None for refs in operands[first_read:])
    if has_constant and node.op is Op.COND:
        return control.cond(
            graph,
            int(operands[0][0]),
            lambda: inline(graph, payload.if_true, operands[1:]),
            lambda: inline(graph, payload.if_false, operands[1:]),
        )
    if has_constant and node.op is Op.WHILE:
        start, read = operands[:first_read], operands[first_read:]
        with control.placeholders(graph, [1, *(refs.size for refs in start)]) as arguments:
            following = inline(graph, payload.body, [*arguments, *read])
            return control.loop(graph, payload.limit, arguments, following, start)
    return control.add(graph, node.op, payload, arrays.packed(graph, operands))


def inline(graph: Graph, function: Function, operands: Sequence[Refs]) -> list[Refs]:
    """The flat results of a function, built in `graph`."""

    def replace(leaf: Node) -> Refs | None:
        return operands[leaf.payload.position] if leaf.op is Op.ARGUMENT else None

    copy = Rewriter(graph, replace, function.graph)
    copy.copy_nodes(function.order)
    return [copy(run_of(*result)) for result in function.results]
