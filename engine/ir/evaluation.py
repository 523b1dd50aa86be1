"""Computes a part of the graph with NumPy, at several points at once.

A node's values have a row for each of its elements, and a column for each point. A value that is
the same at all points may have one column.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from ..tracing.loops import inside, reads
from .graph import ELEMENT, SHIFT, Graph, Node, Refs, nodes_of
from .hashing import random
from .ops import COMPARISONS, Op

PASSES = 2
"""How often a loop is gone round. The last pass stands for all later ones."""
_EXACT = (
    *COMPARISONS,
    Op.SELECT,
    Op.COPY,
    Op.NEG,
    Op.FABS,
    Op.RANDOM,
    Op.JOIN,
    Op.TAKE,
    Op.PUT,
    Op.PYTHON,
)


def needed(graph: Graph, roots: list[int]) -> list[int]:
    """The nodes that `roots` need, in order, without those inside loops."""
    found, waiting = set(roots), list(roots)
    while waiting:
        for ref in reads(graph, graph.nodes[waiting.pop()]):
            if (index := ref >> SHIFT) not in found:
                found.add(index)
                waiting.append(index)
    return sorted(found)


def mock_call(inputs: np.ndarray, size: int) -> np.ndarray:
    """What stands for the result of a call into Python, which must not really be made."""
    return np.outer(np.sqrt(np.arange(1, size + 1)), np.sin(1 + np.sum(inputs, axis=0)))


class Evaluation:
    """`leaf` gives the values of each leaf. `noise` is a relative error that each operand gets."""

    def __init__(
        self, graph: Graph, points: int, leaf: Callable[[Node], np.ndarray], noise: float = 0
    ) -> None:
        self.graph, self.points, self.leaf, self.noise = graph, points, leaf, noise
        self.values: dict[int, np.ndarray] = {}

    def run(self, order: Iterable[int]) -> None:
        for index in order:
            self.values[index] = self._compute(index, self.graph.nodes[index])

    def of(self, refs: Refs) -> np.ndarray:
        """A row for each ref."""
        flat = refs.ravel()
        if flat.size and (flat == flat[0]).all():
            return np.broadcast_to(self.operand(int(flat[0]), 1), (flat.size, self.points))
        if flat.size and flat[-1] - flat[0] == flat.size - 1 and (flat[1:] > flat[:-1]).all():
            return self.spread(self.operand(int(flat[0]), flat.size))
        rows, indices = np.empty((flat.size, self.points)), flat >> SHIFT
        for index in set(nodes_of(refs)):
            own = indices == index
            rows[own] = self.values[index][flat[own] & ELEMENT]
        return rows

    def operand(self, ref: int, span: int) -> np.ndarray:
        return self.values[ref >> SHIFT][ref & ELEMENT : (ref & ELEMENT) + span]

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Values with a column for each point."""
        if values.shape[1] == self.points:
            return values
        return np.broadcast_to(values, (len(values), self.points))

    def _compute(self, index: int, node: Node) -> np.ndarray:
        if node.op is Op.CONSTANT:
            return np.array([[self.graph.constants[index << SHIFT]]])
        if node.op is Op.TABLE:
            return self.graph.tables[index][:, None]
        if node.op is Op.WHILE:
            return self._loop(node)
        if not node.args:
            return self.leaf(node)
        parts = [self.operand(ref, span) for ref, span in node.operands()]
        if self.noise and node.op not in _EXACT:
            parts = [self._noisy(part, index + i / 4) for i, part in enumerate(parts)]
        if self.noise and node.op in (Op.EQ, Op.NE):
            # Noise never makes two numbers equal, as other rounding might.
            is_near = np.isclose(parts[0], parts[1], rtol=100 * self.noise, atol=0)
            parts[1] = np.where(is_near & (np.arange(self.points) % 2 == 0), *parts)
        if node.op.is_elementwise:
            values: np.ndarray = node.op.function(*parts).astype(float, copy=False)
            return values if len(values) == node.size else np.repeat(values, node.size, axis=0)
        if node.op is Op.MATMUL:
            rows, inner, columns = node.payload
            product = parts[0].T.reshape(-1, rows, inner) @ parts[1].T.reshape(-1, inner, columns)
            return np.reshape(product, (-1, node.size)).T
        return self._moved(node, [self.spread(part) for part in parts])

    def _moved(self, node: Node, parts: list[np.ndarray]) -> np.ndarray:
        def clamped(indices: np.ndarray) -> np.ndarray:
            return np.asarray(np.fmin(np.fmax(indices, 0), node.spans[0] - 1), dtype=int)

        if node.op is Op.JOIN:
            return np.concatenate(parts)
        if node.op is Op.TAKE:
            return np.take_along_axis(parts[0], clamped(parts[1]), axis=0)
        if node.op is Op.PYTHON:
            return np.where(parts[0], mock_call(parts[1], node.size), 0.0)
        written = parts[0].copy()
        for indices, values in zip(parts[1::2], parts[2::2], strict=True):
            np.put_along_axis(written, clamped(indices), values, axis=0)
        return written

    def _loop(self, node: Node) -> np.ndarray:
        count, counter, leaf = node.payload
        start, following, collected = node.operands()
        carried, rows, body = self.operand(*start), [], inside(self.graph, node)[0]
        for k in range(min(count, PASSES)):
            self.values[counter >> SHIFT] = np.full((1, 1), float(k))
            self.values[leaf >> SHIFT] = carried
            self.run(body)
            carried = self.operand(*following)
            rows.append(self.spread(self.operand(*collected)))
        later = np.tile(rows[-1], (count - len(rows), 1))
        return np.concatenate([self.spread(carried), *rows, later])

    def _noisy(self, values: np.ndarray, seed: float) -> np.ndarray:
        elements = np.arange(len(values) * self.points, dtype=float).reshape(-1, self.points)
        error = self.noise * (2 * random(elements, seed) - 1)
        # The sign of a zero is as uncertain, since products with zero are left out.
        noisy: np.ndarray = np.where(values == 0, 0 * error, values * (1 + error))
        return noisy
