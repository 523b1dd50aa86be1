"""The shortcuts that the comparison with Python takes, alike on both of its sides.

A call into Python is not made, and a loop stops after a few passes, unless it is in a function
such as `solve`.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...ir.evaluation import Evaluation
from ...ir.graph import Graph, Node
from ...ir.hashing import random
from ...ir.ops import COMPARISONS, Kind, Op
from ...numerics.control_flow import DEFAULT_LIMIT, ControlFlow, ScanBody

_COUNTED_PASSES = 2
_MOST_PASSES = 30
"""A loop with a condition that needs more is left out at that point, as if it had failed."""
_EXACT = (*COMPARISONS, Op.SELECT, Op.COPY, Op.NEG, Op.FABS, Op.RANDOM)


def mock_call(inputs: np.ndarray, size: int) -> np.ndarray:
    """What stands for the result of a call into Python."""
    return np.outer(np.sqrt(np.arange(1, size + 1)), np.sin(1 + np.sum(inputs, axis=0)))


class ShortFlow(ControlFlow):
    """Python's side."""

    def scan(self, body: ScanBody, count: int, *carried: Any) -> tuple[Any, ...]:
        made = min(count, _COUNTED_PASSES)
        found = super().scan(body, made, *carried)
        padded = [
            np.concatenate([rows, np.zeros_like(rows, shape=(count - made, *rows.shape[1:]))])
            for rows in found[len(carried) :]
        ]
        return (*found[: len(carried)], *padded)

    def while_loop(self, *arguments: Any, limit: int = DEFAULT_LIMIT) -> Any:
        return super().while_loop(*arguments, limit=min(limit, _MOST_PASSES))

    def call(self, function: Callable[..., Sequence[Any]], *values: Any) -> tuple[Any, ...]:
        return ControlFlow().call(function, *values)


class ShortEvaluation(Evaluation):
    """The graph's side. `noise` is a relative error that each operand of arithmetic gets."""

    def __init__(
        self, graph: Graph, points: int, leaf: Callable[[Node], np.ndarray], noise: float
    ) -> None:
        super().__init__(graph, points, leaf)
        self._noise = noise
        self._is_in_call = False

    def of_run(self, node: Node, parts: list[np.ndarray]) -> np.ndarray:
        return np.where(parts[0], mock_call(parts[1], node.size), 0.0)

    def call(self, node: Node, parts: list[np.ndarray]) -> list[np.ndarray]:
        inner = copy.copy(self)
        inner._is_in_call = True
        return Evaluation.call(inner, node, parts)

    def passes(self, node: Node) -> int:
        most = _COUNTED_PASSES if node.payload.is_counted else _MOST_PASSES
        return super().passes(node) if self._is_in_call else min(super().passes(node), most)

    def apply(self, index: int, node: Node, parts: list[np.ndarray]) -> np.ndarray:
        if self._noise and not self._is_in_call:
            parts = self._disturbed(index, node, parts)
        return super().apply(index, node, parts)

    def _disturbed(self, index: int, node: Node, parts: list[np.ndarray]) -> list[np.ndarray]:
        if node.op in (Op.EQ, Op.NE):
            # Noise never makes two numbers equal, as other rounding might.
            is_near = np.isclose(parts[0], parts[1], rtol=100 * self._noise, atol=0)
            return [parts[0], np.where(is_near & (np.arange(self.points) % 2 == 0), *parts)]
        rounds = node.op.kind is Kind.ELEMENTWISE and node.op not in _EXACT
        if rounds or node.op in (Op.MATMUL, Op.CALL):
            return [self._noisy(part, index + i / 4) for i, part in enumerate(parts)]
        return parts

    def _noisy(self, values: np.ndarray, seed: float) -> np.ndarray:
        elements = np.arange(len(values) * self.points, dtype=float).reshape(-1, self.points)
        error = self._noise * (2 * random(elements, seed) - 1)
        # The sign of a zero is as uncertain, since products with zero are left out.
        noisy: np.ndarray = np.where(values == 0, 0 * error, values * (1 + error))
        return noisy
