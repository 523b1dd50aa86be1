"""For the differentiator: chooses one smooth branch of a function at a kink or a jump.

Each tie is decided as if the point had moved an infinitesimal step, the *nudge*, in one direction.
That direction is computed in the graph, and costs time only where there is a tie.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from . import arrays, control, sparse, symbolic
from .duals import Dual
from .functions import Call, Function
from .graph import ONE, SHIFT, ZERO, Graph, Node, Ref, Refs
from .hashing import random
from .ops import COMPARISONS, Op
from .sparse import Indices, Sparse
from .symbolic import Symbolic, refs_of

ROUNDINGS = (Op.FLOOR, Op.CEIL, Op.TRUNC, Op.RINT)
KINKED = (*COMPARISONS, *ROUNDINGS, Op.FABS, Op.COPYSIGN)


def generic(numbers: Indices) -> Any:
    """A fixed weight from 1 to 2 for each number. No simple sum of them is zero."""
    return 1 + random(numbers.astype(float), 0.0)


class Nudge:
    """It moves the directions that the mask `movable` marks, and none beyond that mask."""

    def __init__(self, graph: Graph, movable: np.ndarray) -> None:
        self.graph, self.movable = graph, movable
        self.step: Refs = np.full(len(movable), ZERO)
        """Its size in each direction. A tie chooses those that no earlier tie has needed."""
        self.may_have_tied = False
        self._leaders: dict[int, Sparse] = {}

    def follow(self, directions: Indices, tangent: Sparse) -> None:
        """Move each of some directions as the element with that row of the tangent moves."""
        felt = self.felt(tangent)
        self._leaders |= {own: felt.run(row, 1) for row, own in enumerate(directions.tolist())}

    def felt(self, tangent: Sparse) -> Sparse:
        """A tangent along what the nudge moves."""
        tangent = tangent.only(tangent.columns < len(self.movable))
        felt = tangent.only(self.movable[tangent.columns])
        followers = sorted(self._leaders.keys() & tangent.columns.tolist())
        if not followers:
            return felt
        led = tangent.only(np.isin(tangent.columns, followers))
        weights = Sparse.of(led.height, led.rows, np.searchsorted(followers, led.columns), led.refs)
        leaders = sparse.stack([self._leaders[follower] for follower in followers])
        return sparse.add(self.graph, felt, sparse.multiply(self.graph, weights, leaders))

    def past_ties(
        self, op: Op, operands: list[Symbolic], tangents: list[Sparse], picked: int | None
    ) -> tuple[Symbolic, list[Symbolic]] | None:
        """The result just past the ties, and operands that give the partial derivatives there.

        None if there can be no tie. `picked` is as in `limits_among`, or None if this is no limit.
        """
        ties = _ties(op, operands)
        if not any(map(self._may_hold, ties)):
            return None
        self.may_have_tied = True
        felt = [self.felt(tangent) for tangent in tangents]
        if op in (Op.EQ, Op.NE):
            # Either side gives the same, so the choice is left to later ties.
            rates = [ties[0] * self._moving_rows(sparse.subtract(self.graph, *felt))]
        elif op in COMPARISONS:
            # A limit prefers the side on which it passes its signal, and others the point's own.
            holds = op is Op.LE
            if picked is not None and felt[0].is_zero != felt[1].is_zero:
                holds = not felt[picked].is_zero
            rates = [self._rates(ties[0], -1.0 if holds else 1.0, *felt)]
        elif op in ROUNDINGS:
            stays = op.function(operands[0] + 0.25) == op.function(operands[0])
            rates = [self._rates(ties[0], stays.select(1, -1), felt[0])]
        else:
            rates = [self._rates(tied, 1.0, each) for tied, each in zip(ties, felt, strict=True)]
        return _stepped(op, operands, rates)

    def norm_partials(self, length: Any, terms: Symbolic, tangent: Sparse) -> Symbolic | None:
        """The unit vector along the terms of a length, or along their rates where all are 0.

        None if that cannot be.
        """
        is_tied = length == 0
        if tangent.is_zero or not self._may_hold(is_tied):
            return None
        self.may_have_tied = True
        rates: Any = self._rates(is_tied, 1.0, self.felt(tangent))
        speed = np.sqrt((rates * rates).sum())
        partials: Symbolic = is_tied.select((speed > 0).select(rates / speed, 0), terms / length)
        return partials

    def _may_hold(self, conditions: Symbolic) -> bool:
        known = self.graph.values(conditions.refs)
        return known is None or bool(known.any())

    def _moving_rows(self, tangent: Sparse) -> Any:
        sizes = tangent._replace(refs=abs(Symbolic(self.graph, tangent.refs)).refs)
        ones = np.full(len(self.movable), ONE)
        return _times(sizes, Symbolic(self.graph, ones)) != 0

    def _rates(
        self, tied: Symbolic, preferred: Any, tangent: Sparse, minus: Sparse | None = None
    ) -> Symbolic:
        """How fast each tied value moves, with the `preferred` sign if that is still free.

        The values have the tangent `tangent - minus`.
        """
        graph, other = self.graph, Sparse(tangent.height) if minus is None else minus
        directions, still = sparse.columns_of(tangent, other), np.full(tangent.height, ZERO)
        if not directions.size:
            return Symbolic(graph, still)
        before = self.step[directions]

        def choose() -> list[Refs]:
            slopes = sparse.subtract(graph, tangent, other)
            if slopes.is_zero:
                return [still, before]
            keys = sparse.keys_of(slopes.rows, np.searchsorted(directions, slopes.columns))
            function = _chooser(slopes.height, len(directions), keys.tobytes())
            sides = np.broadcast_to(refs_of(graph, preferred), slopes.height)
            ties = np.broadcast_to(tied.refs, slopes.height)
            weights = graph.lift(generic(directions))
            return _call(graph, function, [ties, sides, slopes.refs, before, weights])

        rates, after = control.cond(graph, tied.sum().refs.item(), choose, lambda: (still, before))
        self.step = self.step.copy()
        self.step[directions] = after
        return Symbolic(graph, rates)


@functools.lru_cache(maxsize=64)
def _chooser(height: int, width: int, keys: bytes) -> Function:
    """`_choose` for slopes with this pattern. All such ties share its code."""
    graph, pattern = Graph(), np.frombuffer(keys, dtype=np.int64)
    with control.placeholders(graph, [height, height, pattern.size, width, width]) as arguments:
        tied, preferred, entries, step, weights = arguments
        slopes = sparse.select(graph, tied, Sparse(height, pattern, entries), Sparse(height))
        results = _choose(slopes, *(Symbolic(graph, refs) for refs in (preferred, step, weights)))
        return control.function_of(graph, arguments, results)


def _choose(slopes: Sparse, preferred: Any, step: Any, weights: Any) -> tuple[Refs, Refs]:
    """The rates of values with these slopes, and the step once its zeros have been chosen."""
    wishes = preferred * generic(np.arange(slopes.height))
    votes = _times(slopes.transposed(step.refs.size), wishes)
    push = (step == 0).select(votes.sign() * weights, 0)
    so_far, added = _times(slopes, step), _times(slopes, push)
    # Earlier ties do not feel the new elements, so these may outweigh the others.
    scale = 1 + 2 * (so_far * added < 0).select(-so_far / added, 0).max()
    return (so_far + scale * added).refs, (step + scale * push).refs


def _call(graph: Graph, function: Function, operands: list[Refs]) -> list[Refs]:
    """The results of the chooser. Of constants they are constants."""
    values = [known[:, None] for refs in operands if (known := graph.values(refs)) is not None]
    if len(values) < len(operands):
        runs = arrays.packed(graph, operands)
        return control.add(graph, Op.CALL, Call(function, "choose_side"), runs)
    with np.errstate(all="ignore"):
        results = symbolic.of_constants(graph).results(function, values)
    return [graph.lift(result[:, 0]) for result in results]


def _times(matrix: Sparse, vector: Symbolic) -> Any:
    graph = vector.graph
    found = sparse.multiply(graph, matrix, sparse.from_dense(graph, vector.refs[:, None]))
    return Symbolic(graph, found.dense(np.zeros(1, dtype=np.int64))[:, 0])


def _ties(op: Op, operands: list[Any]) -> list[Any]:
    """Where an operation is at its kink: for each operand, or for the two of a comparison."""
    if op in COMPARISONS:
        return [operands[0] == operands[1]]
    if op in ROUNDINGS:
        return [operands[0] - np.floor(operands[0]) == (0.5 if op is Op.RINT else 0.0)]
    return [operand == 0 for operand in operands]


def _stepped(op: Op, operands: list[Any], rates: list[Any]) -> tuple[Symbolic, list[Symbolic]]:
    moves = [abs(rate) > 0 for rate in rates]
    if op in COMPARISONS:
        moved = [moves[0].select(rates[0], operands[0]), moves[0].select(0, operands[1])]
    elif op in ROUNDINGS:
        moved = [operands[0] + moves[0].select(np.copysign(0.25, rates[0]), 0)]
    else:
        moved = [m.select(rate, x) for m, rate, x in zip(moves, rates, operands, strict=True)]
        return op.function(operands[0], *moved[1:]), moved
    return op.function(*moved), moved


def safe_condition(graph: Graph, condition: Dual, result_past_it: Refs) -> Refs:
    """A condition past the point, unless it guards a formula that fails at the point."""
    is_finite = abs(Symbolic(graph, result_past_it)) < np.inf
    return arrays.elementwise(graph, Op.SELECT, is_finite.refs, condition.near, condition.value)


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
