"""Evaluates a part of the graph together with its exact derivatives, in forward mode."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import kinks
from .graph import ELEMENT, SHIFT, Graph, Node, Ref, Refs
from .ops import COMPARISONS, Op, fold

_LN2, _LN10 = np.log(2), np.log(10)
# For each operation: its partial derivatives, from its result y and its operands.
PARTIALS: dict[Op, Callable[..., tuple[Any, ...]]] = {
    Op.ADD: lambda y, a, b: (1, 1),
    Op.SUB: lambda y, a, b: (1, -1),
    Op.MUL: lambda y, a, b: (b, a),
    Op.DIV: lambda y, a, b: (1 / b, -y / b),
    Op.NEG: lambda y, a: (-1,),
    Op.COPY: lambda y, a: (1,),
    Op.SELECT: lambda y, c, a, b: (0, c != 0, c == 0),
    Op.SQRT: lambda y, a: (0.5 / y,),
    Op.CBRT: lambda y, a: (1 / (3 * y * y),),
    Op.FABS: lambda y, a: (np.sign(a),),
    Op.COPYSIGN: lambda y, a, b: (np.sign(a) * np.copysign(1, b), 0),
    Op.SIN: lambda y, a: (np.cos(a),),
    Op.COS: lambda y, a: (-np.sin(a),),
    Op.TAN: lambda y, a: (1 + y * y,),
    Op.ASIN: lambda y, a: (1 / np.cos(y),),
    Op.ACOS: lambda y, a: (-1 / np.sin(y),),
    Op.ATAN: lambda y, a: (1 / (1 + a * a),),
    Op.ATAN2: lambda y, a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    Op.SINH: lambda y, a: (np.cosh(a),),
    Op.COSH: lambda y, a: (np.sinh(a),),
    Op.TANH: lambda y, a: (1 / np.cosh(a) ** 2,),
    Op.ASINH: lambda y, a: (1 / np.cosh(y),),
    Op.ACOSH: lambda y, a: (1 / np.sinh(y),),
    Op.ATANH: lambda y, a: (1 / (1 - a * a),),
    Op.EXP: lambda y, a: (y,),
    Op.EXP2: lambda y, a: (y * _LN2,),
    Op.EXPM1: lambda y, a: (y + 1,),
    Op.LOG: lambda y, a: (1 / a,),
    Op.LOG2: lambda y, a: (1 / (a * _LN2),),
    Op.LOG10: lambda y, a: (1 / (a * _LN10),),
    Op.LOG1P: lambda y, a: (1 / (1 + a),),
    Op.POW: lambda y, a, b: (
        np.where(b == 0, 0, b * a ** (b - 1)),
        np.where(y == 0, 0, y * np.log(a)),
    ),
    Op.HYPOT: lambda y, a, b: (np.where(y == 0, 0, a / y), np.where(y == 0, 0, b / y)),
    Op.FMOD: lambda y, a, b: (1, -np.trunc(a / b)),
}
"""The other operations are constant between their jumps."""


@dataclass(frozen=True)
class Dual:
    """Flat values, and their derivatives with a row for each value. A constant's take no memory."""

    value: np.ndarray
    slope: np.ndarray
    jumped: np.ndarray | None = None
    """The values an infinitesimal step away, if a jump such as that of sign(0) lies between."""

    @property
    def near(self) -> np.ndarray:
        """The values on the branch that the slopes belong to."""
        return self.value if self.jumped is None else self.jumped

    def __getitem__(self, rows: Any) -> Dual:
        jumped = None if self.jumped is None else self.jumped[rows]
        return Dual(self.value[rows], self.slope[rows], jumped)


def constant(value: Any, directions: int) -> Dual:
    flat = np.ravel(value).astype(float)
    return Dual(flat, np.broadcast_to(0.0, (flat.size, directions)))


def joined(parts: list[Dual]) -> Dual:
    jumped = np.concatenate([p.near for p in parts]) if _has_jumped(parts) else None
    values, slopes = [p.value for p in parts], [p.slope for p in parts]
    return Dual(np.concatenate(values), np.concatenate(slopes), jumped)


def _has_jumped(parts: list[Dual]) -> bool:
    return any(part.jumped is not None for part in parts)


class Nudge:
    """The infinitesimal step that decides the ties. It moves only the `movable` unknowns."""

    def __init__(self, movable: np.ndarray) -> None:
        self.step = kinks.Step(np.zeros(len(movable)))
        self.movable = movable
        self.met_tie = False
        self._followers: list[tuple[np.ndarray, np.ndarray]] = []

    def follow(self, unknowns: np.ndarray, slope: np.ndarray) -> None:
        """Move some unknowns as a value with this slope moves."""
        self._followers.append((unknowns, self.felt(slope)))

    def felt(self, slope: np.ndarray) -> np.ndarray:
        """A slope along what the step moves."""
        felt = np.where(self.movable, slope[:, : len(self.movable)], 0.0)
        for unknowns, leader in self._followers:
            if slope[:, unknowns].any():
                felt += slope[:, unknowns] @ leader
        return felt

    def rates(self, tied: Any, slope: np.ndarray, preferred: Any) -> Any:
        if not np.any(tied) or not slope.any():
            return np.zeros(len(slope))
        self.met_tie = True
        return self.step.rates(tied, self.felt(slope).T, slice(None), preferred)


class Differentiator:
    """`leaf` gives the value and the derivatives of each leaf, and of each call into Python."""

    def __init__(
        self, graph: Graph, directions: int, leaf: Callable[[Node], Dual], nudge: Nudge
    ) -> None:
        self.graph, self.directions, self.leaf, self.nudge = graph, directions, leaf, nudge
        self._known: dict[int, Dual] = {}
        self._limits: dict[int, int] = {}

    def __call__(self, refs: Refs) -> Dual:
        nodes = self.graph.nodes
        indices = kinks.in_order(self.graph, refs, self._known)
        self._limits |= kinks.limits_among(self.graph, indices)
        with np.errstate(all="ignore"):
            for index in indices:
                self._known[index] = self._compute(index, nodes[index])
        return joined([self._run(ref, 1) for ref in refs.ravel().tolist()])

    def _run(self, ref: Ref, span: int) -> Dual:
        return self._known[ref >> SHIFT][ref & ELEMENT : (ref & ELEMENT) + span]

    def _compute(self, index: int, node: Node) -> Dual:
        if node.op in (Op.CONSTANT, Op.TABLE):
            return constant(
                self.graph.tables.get(index, self.graph.value(index << SHIFT)), self.directions
            )
        if not node.args or node.op is Op.PYTHON:
            return self.leaf(node)
        if node.op is Op.WHILE:
            raise ValueError("a loop has no derivative")
        parts = [self._run(ref, span) for ref, span in node.operands()]
        if node.op.is_elementwise:
            return self._elementwise(index, node, parts)
        if node.op is Op.JOIN:
            return joined(parts)
        found = _linear(node, parts)
        if not _has_jumped(parts):
            return Dual(found.value, found.slope)
        near = _linear(node, [Dual(part.near, part.slope) for part in parts])
        return Dual(found.value, near.slope, near.value)

    def _elementwise(self, index: int, node: Node, parts: list[Dual]) -> Dual:
        value = near = fold(node.op, *(part.value for part in parts))
        operands = [part.near for part in parts]
        if _has_jumped(parts):
            if node.op is Op.SELECT and not kinks.is_limit(self.graph, node):
                operands[0] = kinks.safe_condition(parts[0].value, *operands)
            near = fold(node.op, *operands)
        if node.op in kinks.KINKED and any(map(np.any, ties := kinks.is_tied(node.op, operands))):
            near, operands = kinks.stepped(node.op, operands, self._rates(index, parts, ties))
        partials = PARTIALS[node.op](near, *operands) if node.op in PARTIALS else ()
        if not np.any(near) and (refs := kinks.norm_terms(self.graph, node)):
            parts = [self._run(ref, 1) for ref in refs]
            terms = joined(parts)
            rates = self.nudge.rates(True, terms.slope, 1.0)
            partials = kinks.norm_partials(near, terms.near, rates)
        slope = np.zeros((node.size, self.directions))
        for partial, part in zip(partials, parts, strict=False):
            if part.slope.any():
                # What does not move, or is not chosen, adds nothing: not even an infinite slope.
                factor = np.reshape(partial, (-1, 1))
                slope += np.where((factor == 0) | (part.slope == 0), 0, factor * part.slope)
        is_smooth = near is value or np.array_equal(near, value)
        jumped = None if is_smooth else np.broadcast_to(near, node.size)
        return Dual(np.broadcast_to(value, node.size), slope, jumped)

    def _rates(self, index: int, parts: list[Dual], ties: list[Any]) -> list[Any]:
        """How fast the step moves each tied operand, or the difference that is compared."""
        node = self.graph.nodes[index]
        slopes = [np.broadcast_to(part.slope, (node.size, self.directions)) for part in parts]
        picks_mover = None
        if index in self._limits:
            moves = [bool(self.nudge.felt(slope).any()) for slope in slopes]
            picks_mover = moves[self._limits[index]] if moves[0] != moves[1] else None
        if node.op in COMPARISONS:
            slopes = [slopes[0] - slopes[1]]
        if node.op in (Op.EQ, Op.NE):
            # Either side gives the same, so the choice is left to later ties.
            self.nudge.met_tie |= bool(slopes[0].any())
            return [1.0 * (ties[0] & self.nudge.felt(slopes[0]).any(axis=1))]
        preferred = kinks.preferred_side(node.op, parts[0].near, picks_mover)
        return [self.nudge.rates(*pair, preferred) for pair in zip(ties, slopes, strict=True)]


def _linear(node: Node, parts: list[Dual]) -> Dual:
    if node.op is Op.TAKE:
        return parts[0][_clamped(parts[1].value, node.spans[0])]
    if node.op is Op.PUT:
        rows = np.arange(node.size)
        for number, position in enumerate(parts[1::2]):
            rows[_clamped(position.value, node.size)] = node.size + number
        return joined([parts[0], *parts[2::2]])[rows]
    return _matmul(parts[0], parts[1], *node.payload)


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
