"""Evaluates a part of the graph together with its exact derivatives, in forward mode."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .graph import ELEMENT, SHIFT, Graph, Node, Refs, nodes_of
from .ops import ELEMENTWISE, fold

_LN2, _LN10 = np.log(2), np.log(10)
# For each operation: its partial derivatives, from its result y and its operands.
PARTIALS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "add": lambda y, a, b: (1, 1),
    "sub": lambda y, a, b: (1, -1),
    "mul": lambda y, a, b: (b, a),
    "div": lambda y, a, b: (1 / b, -y / b),
    "neg": lambda y, a: (-1,),
    "copy": lambda y, a: (1,),
    "select": lambda y, c, a, b: (0, c != 0, c == 0),
    "sqrt": lambda y, a: (0.5 / y,),
    "cbrt": lambda y, a: (1 / (3 * y * y),),
    "fabs": lambda y, a: (np.sign(a),),
    "copysign": lambda y, a, b: (np.sign(a) * np.copysign(1, b), 0),
    "sin": lambda y, a: (np.cos(a),),
    "cos": lambda y, a: (-np.sin(a),),
    "tan": lambda y, a: (1 + y * y,),
    "asin": lambda y, a: (1 / np.cos(y),),
    "acos": lambda y, a: (-1 / np.sin(y),),
    "atan": lambda y, a: (1 / (1 + a * a),),
    "atan2": lambda y, a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    "sinh": lambda y, a: (np.cosh(a),),
    "cosh": lambda y, a: (np.sinh(a),),
    "tanh": lambda y, a: (1 / np.cosh(a) ** 2,),
    "asinh": lambda y, a: (1 / np.cosh(y),),
    "acosh": lambda y, a: (1 / np.sinh(y),),
    "atanh": lambda y, a: (1 / (1 - a * a),),
    "exp": lambda y, a: (y,),
    "exp2": lambda y, a: (y * _LN2,),
    "expm1": lambda y, a: (y + 1,),
    "log": lambda y, a: (1 / a,),
    "log2": lambda y, a: (1 / (a * _LN2),),
    "log10": lambda y, a: (1 / (a * _LN10),),
    "log1p": lambda y, a: (1 / (1 + a),),
    "pow": lambda y, a, b: (
        np.where(b == 0, 0, b * a ** (b - 1)),
        np.where(y == 0, 0, y * np.log(a)),
    ),
    "hypot": lambda y, a, b: (a / y, b / y),
    "fmod": lambda y, a, b: (1, -np.trunc(a / b)),
}
"""The other operations are constant between their jumps."""


@dataclass(frozen=True)
class Dual:
    """Flat values, and their derivatives with a row for each value. A constant's take no memory."""

    value: np.ndarray
    slope: np.ndarray

    def __getitem__(self, rows: Any) -> Dual:
        return Dual(self.value[rows], self.slope[rows])


def constant(value: Any, directions: int) -> Dual:
    flat = np.ravel(value).astype(float)
    return Dual(flat, np.broadcast_to(0.0, (flat.size, directions)))


def joined(parts: list[Dual]) -> Dual:
    return Dual(np.concatenate([p.value for p in parts]), np.concatenate([p.slope for p in parts]))


class Differentiator:
    """`leaf` gives the value and the derivatives of each leaf, and of each call into Python."""

    def __init__(self, graph: Graph, directions: int, leaf: Callable[[Node], Dual]) -> None:
        self.graph, self.directions, self.leaf = graph, directions, leaf
        self._known: dict[int, Dual] = {}

    def __call__(self, refs: Refs) -> Dual:
        indices = nodes_of(refs)
        with np.errstate(all="ignore"):
            for index in self.graph.ancestors(indices, self._known, opaque="call"):
                self._known[index] = self._compute(index, self.graph.nodes[index])
        return joined([self._known[ref >> SHIFT][[ref & ELEMENT]] for ref in refs.ravel().tolist()])

    def _compute(self, index: int, node: Node) -> Dual:
        if node.op in ("constant", "table"):
            return constant(
                self.graph.tables.get(index, self.graph.value(index << SHIFT)), self.directions
            )
        if not node.args or node.op == "call":
            return self.leaf(node)
        parts = [self._known[ref >> SHIFT][ref & ELEMENT :][:span] for ref, span in node.operands()]
        if node.op in ELEMENTWISE:
            return self._elementwise(node, parts)
        if node.op == "join":
            return joined(parts)
        if node.op == "take":
            return parts[0][_clamped(parts[1].value, node.spans[0])]
        if node.op == "put":
            rows = np.arange(node.size)
            for number, position in enumerate(parts[1::2]):
                rows[_clamped(position.value, node.size)] = node.size + number
            return joined([parts[0], *parts[2::2]])[rows]
        return _matmul(parts[0], parts[1], *node.data)

    def _elementwise(self, node: Node, parts: list[Dual]) -> Dual:
        values = [part.value for part in parts]
        value = np.broadcast_to(fold(node.op, *values), node.size)
        slope = np.zeros((node.size, self.directions))
        partials = PARTIALS[node.op](value, *values) if node.op in PARTIALS else ()
        for partial, part in zip(partials, parts, strict=False):
            if part.slope.any():
                # What does not move, or is not chosen, adds nothing: not even an infinite slope.
                factor = np.reshape(partial, (-1, 1))
                slope += np.where((factor == 0) | (part.slope == 0), 0, factor * part.slope)
        return Dual(value, slope)


def _clamped(index: np.ndarray, size: int) -> np.ndarray:
    return np.asarray(np.clip(np.nan_to_num(index), 0, size - 1), dtype=int)


def _matmul(a: Dual, b: Dual, rows: int, inner: int, columns: int) -> Dual:
    left, right = a.value.reshape(rows, inner), b.value.reshape(inner, columns)
    slope = np.zeros((rows, columns, a.slope.shape[1]))
    if a.slope.strides[0] and a.slope.any():
        slope += right.T @ a.slope.reshape(rows, inner, -1)
    if b.slope.strides[0] and b.slope.any():
        slope += (left @ b.slope.reshape(inner, -1)).reshape(slope.shape)
    return Dual((left @ right).ravel(), slope.reshape(rows * columns, -1))
