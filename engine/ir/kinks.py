"""Chooses one smooth branch of a function at a kink or a jump.

Each tie is decided as if the point had moved an infinitesimal step in one direction. The same code
serves numbers and traced values. Slopes have the shape (directions, elements).
"""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import Any

import numpy as np

from .graph import SHIFT, Graph, Node, Ref, Refs
from .hashing import random
from .ops import COMPARISONS, Op

ROUNDINGS = (Op.FLOOR, Op.CEIL, Op.TRUNC, Op.RINT)
KINKED = (*COMPARISONS, *ROUNDINGS, Op.FABS, Op.COPYSIGN)


def generic(count: int) -> Any:
    """Fixed weights from 1 to 2, of which no simple sum is zero."""
    return 1 + random(np.arange(count, dtype=float), 0.0)


class Step:
    """The direction of the step. A tie chooses the elements that no earlier tie has needed."""

    def __init__(self, zeros: Any) -> None:
        self.direction = zeros

    def rates(self, tied: Any, slopes: Any, rows: Any, preferred: Any) -> Any:
        """How fast each tied value moves, with the `preferred` sign if that is still free.

        `slopes` has only the `rows` of the directions that move the values.
        """
        slopes, chosen = np.where(tied, slopes, 0.0), self.direction[rows]
        vote = slopes @ (preferred * generic(slopes.shape[1]))
        push = np.where(chosen == 0, np.sign(vote) * generic(len(self.direction))[rows], 0.0)
        so_far, added = chosen @ slopes, push @ slopes
        # Earlier ties do not feel the new elements, so these may outweigh the others.
        scale = 1 + 2 * np.max(np.where(so_far * added < 0, -so_far / added, 0.0))
        self.direction[rows] = chosen + scale * push
        return so_far + scale * added


def is_tied(op: Op, values: list[Any]) -> list[Any]:
    """Where an operation is at its kink: for each operand, or for the two of a comparison."""
    if op in COMPARISONS:
        return [values[0] == values[1]]
    if op in ROUNDINGS:
        return [values[0] - np.floor(values[0]) == (0.5 if op is Op.RINT else 0.0)]
    return [value == 0 for value in values]


def preferred_side(op: Op, value: Any, picks_mover: bool | None) -> Any:
    """The side on which a limit passes its signal, or else the one that the point itself is on."""
    if op in ROUNDINGS:
        return np.where(op.function(value + 0.25) == op.function(value), 1.0, -1.0)
    wants_true = op is Op.LE if picks_mover is None else picks_mover
    return -1.0 if wants_true else 1.0


def stepped(op: Op, values: list[Any], rates: list[Any]) -> tuple[Any, list[Any]]:
    """The result just past the tie, and operands that give the partial derivatives there."""
    moves = [abs(rate) > 0 for rate in rates]
    if op in COMPARISONS:
        moved = [np.where(moves[0], rates[0], values[0]), np.where(moves[0], 0.0, values[1])]
    elif op in ROUNDINGS:
        moved = [values[0] + np.where(moves[0], np.copysign(0.25, rates[0]), 0.0)]
    else:
        moved = [np.where(*choice) for choice in zip(moves, rates, values, strict=True)]
        return op.function(values[0], *moved[1:]), moved
    return 1.0 * op.function(*moved), moved


def safe_condition(at_point: Any, past_it: Any, a: Any, b: Any) -> Any:
    """A select's condition past the point, unless it guards a formula that fails at the point."""
    return np.where(np.isfinite(np.where(past_it, a, b)), past_it, at_point)


def in_order(graph: Graph, refs: Refs, known: Container[int]) -> list[int]:
    """The nodes behind `refs` that are not `known`, each after its operands. Calls are leaves.

    Earlier ties choose first, so this order follows the formula, and not what else the graph holds.
    """
    found: dict[int, None] = {}
    roots = dict.fromkeys((refs.ravel() >> SHIFT).tolist())
    waiting = [(index, False) for index in reversed(roots)]
    while waiting:
        index, is_ready = waiting.pop()
        if is_ready:
            found[index] = None
        elif index not in found and index not in known:
            node = graph.nodes[index]
            waiting.append((index, True))
            if node.op is not Op.PYTHON:
                waiting += [(ref >> SHIFT, False) for ref in reversed(node.args)]
    return list(found)


def is_limit(graph: Graph, select: Node) -> bool:
    """Whether a select takes the lesser or the greater of two values."""
    test = graph.node(select.args[0])
    return test.op in (Op.LT, Op.LE) and set(test.args) == set(select.args[1:])


def limits_among(graph: Graph, indices: Iterable[int]) -> dict[int, int]:
    """The comparisons of the limits, and the operand that each picks if it is true."""
    return {
        node.args[0] >> SHIFT: graph.node(node.args[0]).args.index(node.args[1])
        for node in (graph.nodes[index] for index in indices)
        if node.op is Op.SELECT and is_limit(graph, node)
    }


def norm_terms(graph: Graph, node: Node) -> list[Ref]:
    """The numbers of which a node is the Euclidean length. Empty if it is no such thing."""
    if node.size > 1 or node.op not in (Op.SQRT, Op.HYPOT):
        return []
    if node.op is Op.HYPOT:
        return list(node.args)
    terms, waiting = [], list(node.args)
    while waiting:
        part = graph.node(waiting.pop())
        if part.size == 1 and part.op is Op.ADD:
            waiting += part.args
        elif part.size == 1 and part.op is Op.MUL and part.args[0] == part.args[1]:
            terms.append(part.args[0])
        else:
            return []
    return terms


def norm_partials(length: Any, terms: Any, rates: Any) -> Any:
    """The unit vector along the terms, or along their rates where all of them are 0."""
    speed = np.sqrt(rates @ rates)
    return np.where(length == 0, np.where(speed > 0, rates / speed, 0.0), terms / length)
