"""The Jacobian of a function of arrays, from the graph's derivatives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from . import arrays
from .derivatives import PARTIALS, Differentiator, Dual
from .dispatch import dispatch
from .graph import ELEMENT, SHIFT, ZERO, Node, Refs, nodes_of, run_of
from .ops import ELEMENTWISE
from .standins import StandIns
from .traced import Traced, Tracer, Untraceable

Function = Callable[[Any], Any]


def jacobian(function: Function, point: Any) -> tuple[Any, Any]:
    """The value of a function of one vector, and its derivatives with a row for each element."""
    if isinstance(point, Traced):
        return _Forward(point).of(function)
    tracer = Tracer(dispatch)
    refs = tracer.graph.leaf("input", point.shape)
    result = tracer.refs(StandIns(tracer, quiet=True).of(function)(Traced(tracer, refs)))
    seed = Dual(np.asarray(point, float), np.eye(len(point)))
    found = Differentiator(
        tracer.graph, len(point), lambda leaf: seed[leaf.data[1] :][: leaf.size]
    )(result)
    return found.value, found.slope


class _Forward:
    """Adds the derivatives to the graph. A node's are refs of the shape (directions, size)."""

    def __init__(self, point: Traced) -> None:
        self.tracer, self.graph, self.directions = point.tracer, point.tracer.graph, len(point)
        # Copies tell the arguments from the same values reached in another way.
        copies = [
            Node("copy", (ref,), data=("argument", i)) for i, ref in enumerate(point.refs.tolist())
        ]
        self.arguments = np.array([self.graph.add(node) for node in copies])
        seeds = self.graph.lift(np.eye(self.directions))
        self.slopes = {int(ref) >> SHIFT: seeds[:, [i]] for i, ref in enumerate(self.arguments)}

    def of(self, function: Function) -> tuple[Any, Any]:
        result = np.ravel(self.tracer.refs(function(Traced(self.tracer, self.arguments.copy()))))
        for index in self.graph.ancestors(nodes_of(result), self.slopes):
            node = self.graph.nodes[index]
            if any(ref >> SHIFT in self.slopes for ref in node.args):
                self.slopes[index] = self._through(index, node)
        slopes = np.hstack([self._slope(ref, 1) for ref in result.tolist()])
        return self.tracer.wrap(result), self.tracer.wrap(slopes.T)

    def _slope(self, ref: int, span: int) -> Refs:
        if ref >> SHIFT not in self.slopes:
            return np.full((self.directions, span), ZERO)
        return self.slopes[ref >> SHIFT][:, ref & ELEMENT :][:, :span]

    def _through(self, index: int, node: Node) -> Refs:
        graph, wrap = self.graph, self.tracer.wrap
        values = [run_of(ref, span) for ref, span in node.operands()]
        slopes = [self._slope(ref, span) for ref, span in node.operands()]
        if node.op == "join":
            return np.hstack(slopes)
        if node.op == "take":
            return np.stack([arrays.take(graph, row, values[1]) for row in slopes[0]])
        if node.op == "matmul":
            rows, inner, columns = node.data
            a, b = values[0].reshape(rows, inner), values[1].reshape(inner, columns)
            left = arrays.matmul(graph, slopes[0].reshape(-1, inner), b)
            turned = slopes[1].reshape(-1, inner, columns).transpose(0, 2, 1).reshape(-1, inner)
            right = arrays.matmul(graph, turned, a.T).reshape(-1, columns, rows).transpose(0, 2, 1)
            return arrays.elementwise(
                graph, "add", *(p.reshape(self.directions, -1) for p in (left, right))
            )
        if node.op not in ELEMENTWISE:
            raise Untraceable(
                "this function has no derivative that can be compiled. Use plain arithmetic"
            )
        total = np.full((self.directions, node.size), ZERO)
        if node.op == "select":
            return arrays.elementwise(
                graph, "select", np.broadcast_to(values[0], total.shape), *slopes[1:]
            )
        result = wrap(run_of(index << SHIFT, node.size))
        partials = PARTIALS[node.op](result, *map(wrap, values)) if node.op in PARTIALS else ()
        for partial, slope in zip(partials, slopes, strict=False):
            # Most directions do not move most nodes.
            moving = (slope != ZERO).any(axis=1)
            term = arrays.elementwise(graph, "mul", self.tracer.refs(partial), slope[moving])
            total[moving] = arrays.elementwise(graph, "add", total[moving], term)
        return total
