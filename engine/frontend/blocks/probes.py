"""Numbers to try a block's methods on: always the same, and of many sorts."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Iterable

import numpy as np

from ...ir.evaluation import Evaluation
from ...ir.graph import SHIFT, Ref
from ...ir.hashing import random
from ...ir.ops import Op
from ...model.context import Shape
from ...tracing.traced import FLOAT, DType

_LAST_TICK = 2.0**40
_LEAST_POINTS, _MOST_POINTS = 5, 10
_PERIOD = 1009
"""The elements of a larger argument repeat."""


class Probes:
    """`count` points. Many lie at or near `thresholds`, the constants in comparisons."""

    def __init__(self, count: int, thresholds: Iterable[float]) -> None:
        self.count = count
        self._thresholds = tuple(sorted({0.0, *thresholds}))
        self._known: dict[object, np.ndarray] = {}

    def of(self, key: object, shape: Shape, dtype: DType = FLOAT) -> np.ndarray:
        """An argument's values: a row for each of its elements, and a column for each point."""
        if key not in self._known:
            size = math.prod(shape)
            values = _draw(min(size, _PERIOD), self.count, len(self._known), self._thresholds)
            if dtype.kind == "b":
                values = 1.0 * (values > 0)
            elif dtype.kind != "f":
                values = np.minimum(np.rint(abs(values)), np.iinfo(dtype).max)
            self._known[key] = np.resize(values, (size, self.count)) if size > _PERIOD else values
        return self._known[key]

    def ticks(self, step: float) -> np.ndarray:
        """The ticks at the times that an argument would take."""
        if "tick" not in self._known:
            self._known["tick"] = np.minimum(np.rint(abs(self.of("time", ())) / step), _LAST_TICK)
        return self._known["tick"]


@functools.lru_cache(maxsize=64)
def _draw(size: int, count: int, seed: int, thresholds: tuple[float, ...]) -> np.ndarray:
    share = random(np.arange(size * count, dtype=float), seed).reshape(size, count)
    signed = 2 * share - 1
    # The later digits of a random number are further random numbers.
    pick, closeness = share * 2**10 % 1, share * 2**20 % 1
    near = np.take(thresholds, (pick * len(thresholds)).astype(int))
    reach = np.where(near == 0, 3, abs(near)) * 10 ** (1 - 4 * closeness)
    values: np.ndarray = near + np.where(closeness < 0.85, signed * reach, 0)
    # Positive, of either sign, whole, zero and large. Few digits read better in a message.
    first = (0.1 + share, 3 * signed, np.rint(3 * signed), 0 * share, 1e5 * signed)
    for point, sort in enumerate(first[:count]):
        values[:, point] = np.round(sort[:, point], 3) + 0.0
    return values


def telling_points(
    evaluation: Evaluation,
    order: list[int],
    roots: list[int],
    decisions: Iterable[Ref],
    usable: np.ndarray,
) -> list[int]:
    """The first few usable points, and then each time the one that takes most new branches."""
    points: list[int] = np.flatnonzero(usable)[:_LEAST_POINTS].tolist()
    branches = _branches(evaluation, order, roots, _bits(usable))
    # An `if` whose branches give the same graph has left no select.
    for decision in decisions:
        holds = evaluation.spread(evaluation.operand(decision, 1))[0] != 0
        branches |= {_bits(usable & holds), _bits(usable & ~holds)}
    while len(points) < _MOST_POINTS:
        chosen = sum(1 << point for point in points)
        branches = {taken for taken in branches if taken and not taken & chosen}
        if not branches:
            break
        gains = [sum(taken >> p & 1 for taken in branches) for p in range(evaluation.points)]
        points.append(gains.index(max(gains)))
    return points


def _branches(evaluation: Evaluation, order: list[int], roots: list[int], usable: int) -> set[int]:
    """For each side of each select, the points at which a root takes its value from there."""
    used = collections.defaultdict(int, dict.fromkeys(roots, usable))
    found: set[int] = set()
    for index in reversed(order):
        node = evaluation.graph.nodes[index]
        reads = [used[index]] * len(node.args)
        if node.op is Op.SELECT:
            holds = evaluation.spread(evaluation.operand(*next(iter(node.operands())))) != 0
            reads[1] &= _bits(holds.any(axis=0))
            reads[2] &= ~_bits(holds.all(axis=0))
            found.update(reads[1:])
        for ref, points in zip(node.args, reads, strict=True):
            used[ref >> SHIFT] |= points
    return found


def _bits(mask: np.ndarray) -> int:
    """A set of points as the bits of an integer."""
    return int.from_bytes(np.packbits(mask, bitorder="little"), "little")
