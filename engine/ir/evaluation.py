"""Computes a part of a graph with NumPy, at several points at once. It defines the operations.

A node's values have a row for each of its elements, and a column for each point. A value that is
the same at all points may have one column.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from .functions import Function
from .graph import ELEMENT, SHIFT, Graph, Node, Refs, nodes_of, positions_in
from .ops import Kind, Op


class Evaluation:
    """`leaf` gives the values of each leaf that is no constant."""

    def __init__(self, graph: Graph, points: int, leaf: Callable[[Node], np.ndarray]) -> None:
        self.graph, self.points, self.leaf = graph, points, leaf
        self.values: dict[int, np.ndarray] = {}
        self._results: dict[int, list[np.ndarray]] = {}
        """Those of each control operation."""

    def __call__(self, refs: Refs) -> np.ndarray:
        """A row for each ref. It computes what is not known yet."""
        with np.errstate(all="ignore"):
            self.run(self.graph.ancestors(nodes_of(refs), self.values))
        return self.of(refs)

    def run(self, order: Iterable[int]) -> None:
        for index in order:
            self.values[index] = self.compute(index, self.graph.nodes[index])

    def of(self, refs: Refs) -> np.ndarray:
        """A row for each ref of the nodes that are known."""
        flat = refs.ravel()
        if flat.size and (flat == flat[0]).all():
            return np.broadcast_to(self.operand(int(flat[0]), 1), (flat.size, self.points))
        if flat.size and flat[-1] - flat[0] == flat.size - 1 and (flat[1:] > flat[:-1]).all():
            return self.spread(self.operand(int(flat[0]), flat.size))
        indices = sorted(set(nodes_of(refs)))
        parts = [self.spread(self.values[index]) for index in indices]
        rows = positions_in(indices, list(map(len, parts)), flat)
        return np.asarray(np.concatenate([*parts, np.empty((0, self.points))])[rows])

    def operand(self, ref: int, span: int) -> np.ndarray:
        return self.values[ref >> SHIFT][ref & ELEMENT : (ref & ELEMENT) + span]

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Values with a column for each point."""
        if values.shape[1] == self.points:
            return values
        return np.broadcast_to(values, (len(values), self.points))

    def compute(self, index: int, node: Node) -> np.ndarray:
        if node.args:
            return self.apply(index, node, [self.operand(*run) for run in node.operands()])
        if node.op is Op.CONSTANT:
            return np.array([[self.graph.constants[index << SHIFT]]])
        if node.op is Op.TABLE:
            return self.graph.tables[index][:, None]
        return np.zeros((node.size, 1)) if node.op is Op.EMPTY else self.leaf(node)

    def apply(self, index: int, node: Node, parts: list[np.ndarray]) -> np.ndarray:
        """A node's values, from those of its operands."""
        if node.op.is_elementwise:
            values: np.ndarray = node.op.function(*parts).astype(float, copy=False)
            return values if len(values) == node.size else np.repeat(values, node.size, axis=0)
        if node.op is Op.MATMUL:
            sizes = node.payload
            left = parts[0].T.reshape(-1, sizes.rows, sizes.inner)
            right = parts[1].T.reshape(-1, sizes.inner, sizes.columns)
            product = left * right if sizes.inner == 1 else left @ right
            return np.reshape(product, (-1, node.size)).T
        if node.op is Op.RESULT:
            return self._results[node.args[0] >> SHIFT][int(node.payload)]
        if node.op.kind is Kind.CONTROL:
            run = {Op.CALL: self.call, Op.COND: self.cond, Op.WHILE: self.loop}[node.op]
            self._results[index] = run(node, parts)
            return np.zeros((1, 1))
        if node.op.kind is not Kind.ARRAY:
            return self.of_run(node, parts)
        return _moved(node, [self.spread(part) for part in parts])

    def of_run(self, node: Node, parts: list[np.ndarray]) -> np.ndarray:
        """The values of a hold or of a call into Python, which only a subclass can know."""
        raise NotImplementedError(f"{node.op} has no value outside a run")

    def results(self, function: Function, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        inner = copy.copy(self)
        inner.graph, inner.values, inner._results = function.graph, {}, {}
        inner.leaf = lambda node: arguments[node.payload.position]
        inner.run(function.order)
        return [inner.operand(*run) for run in function.results]

    def call(self, node: Node, parts: list[np.ndarray]) -> list[np.ndarray]:
        function = node.payload.function
        if function.equivalent is None:
            return self.results(function, parts)
        points = zip(*(self.spread(part).T for part in parts), strict=True)
        results = zip(*map(function.equivalent, points), strict=True)
        return [np.array(list(map(np.ravel, values)), dtype=float).T for values in results]

    def cond(self, node: Node, parts: list[np.ndarray]) -> list[np.ndarray]:
        holds, arguments = parts[0] != 0, parts[1:]
        if not holds.any():
            return self.results(node.payload.if_false, arguments)
        taken = self.results(node.payload.if_true, arguments)
        if holds.all():
            return taken
        return _chosen(holds, taken, self.results(node.payload.if_false, arguments))

    def loop(self, node: Node, parts: list[np.ndarray]) -> list[np.ndarray]:
        carried, read = parts[: node.payload.carried], parts[node.payload.carried :]
        for number in range(self.passes(node)):
            if not (holds := carried[0] != 0).any():
                break
            arguments = [np.full((1, 1), float(number)), *carried, *read]
            following = self.results(node.payload.body, arguments)
            carried = following if holds.all() else _chosen(holds, following, carried)
        return carried

    def passes(self, node: Node) -> int:
        """The most that a loop makes."""
        return int(node.payload.limit)


def _chosen(holds: np.ndarray, a: list[np.ndarray], b: list[np.ndarray]) -> list[np.ndarray]:
    return [np.where(holds, *pair) for pair in zip(a, b, strict=True)]


def _moved(node: Node, parts: list[np.ndarray]) -> np.ndarray:
    def run_from(starts: np.ndarray, size: int) -> np.ndarray:
        clamped = np.asarray(np.fmin(np.fmax(starts, 0), node.spans[0] - size), dtype=int)
        return np.asarray(clamped + np.arange(size)[:, None])

    if node.op is Op.JOIN:
        return np.concatenate(parts)
    if node.op is Op.MAX:
        return np.asarray(np.max(parts[0], axis=0, keepdims=True))
    if node.op in (Op.TAKE, Op.SLICE):
        rows = run_from(parts[1], node.size if node.op is Op.SLICE else 1)
        return np.take_along_axis(parts[0], rows, axis=0)
    written = parts[0].copy()
    for starts, values in zip(parts[1::2], parts[2::2], strict=True):
        np.put_along_axis(written, run_from(starts, len(values)), values, axis=0)
    return written
