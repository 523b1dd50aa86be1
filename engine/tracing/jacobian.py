"""The Jacobian of a function of arrays, from the graph's derivatives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir import arrays, kinks
from ..ir.derivatives import PARTIALS, Differentiator, Dual, Nudge
from ..ir.graph import ELEMENT, SHIFT, ZERO, Node, Ref, Refs, run_of
from ..ir.ops import COMPARISONS, Op
from ..ir.rewrite import rebuild
from .branches import explore
from .dispatch import dispatch
from .refusals import Untraceable
from .standins import StandIns
from .traced import Traced, Tracer

Function = Callable[[Any], Any]
_STEEP = (Op.SQRT, Op.CBRT, Op.POW, Op.ATAN2, Op.ASIN, Op.ACOS, Op.ACOSH)
"""Operations that can have a finite value and no finite slope."""


def jacobian(function: Function, point: Any) -> tuple[Any, Any]:
    """The value of a function of one vector, and its derivatives with a row for each element."""
    if isinstance(point, Traced):
        return _Forward(point).of(function)
    tracer = Tracer(dispatch)
    refs = tracer.graph.leaf(Op.INPUT, point.shape)
    result = _all_branches(tracer, StandIns(tracer, quiet=True).of(function), refs)
    if tracer.failures:
        # With numbers, it raises only on the branch that this point takes.
        function(point.copy())
    seed, nudge = Dual(np.asarray(point, float), np.eye(len(point))), Nudge(np.ones(len(point)))
    found = Differentiator(
        tracer.graph, len(point), lambda leaf: seed[leaf.payload.first :][: leaf.size], nudge
    )(result)
    return found.value, found.slope


def _all_branches(tracer: Tracer, function: Function, arguments: Refs) -> Refs:
    """A function's result with its `if`s as selects, so that ties can be decided in them too."""
    path, reached, known = tracer.path, tracer.condition(), len(tracer.failures)
    try:
        outcome = explore(
            tracer, lambda: {"": tracer.refs(function(Traced(tracer, arguments.copy())))}
        )
    finally:
        tracer.path = path
    tracer.failures[known:] = [
        (tracer.graph.scalar(Op.SELECT, reached, fails, ZERO), error)
        for fails, error in tracer.failures[known:]
    ]
    return np.ravel(outcome[""])


class _Forward:
    """Adds the derivatives to the graph. A node's are refs of the shape (directions, size)."""

    def __init__(self, point: Traced) -> None:
        self.tracer, self.graph, self.directions = point.tracer, point.tracer.graph, len(point)
        # Copies tell the arguments from the same values reached in another way.
        copies = [
            Node(Op.COPY, (ref,), payload=("argument", i))
            for i, ref in enumerate(point.refs.tolist())
        ]
        self.arguments = np.array([self.graph.add(node) for node in copies])
        seeds = self.graph.lift(np.eye(self.directions))
        self.slopes = {int(ref) >> SHIFT: seeds[:, [i]] for i, ref in enumerate(self.arguments)}
        self.step = kinks.Step(self.tracer.array(np.zeros(self.directions)))
        self.jumped: dict[int, Refs] = {}
        """As `Dual.jumped`, for the nodes that a jump may reach."""
        self.steep: set[int] = set()
        """The nodes whose slopes may be infinite."""

    def of(self, function: Function) -> tuple[Any, Any]:
        result = _all_branches(self.tracer, function, self.arguments)
        indices = kinks.in_order(self.graph, result, self.slopes)
        self.limits = kinks.limits_among(self.graph, indices)
        is_strict, self.tracer.strict_shapes = self.tracer.strict_shapes, False
        for index in indices:
            node = self.graph.nodes[index]
            if any(ref >> SHIFT in self.slopes for ref in node.args):
                self.slopes[index] = self._through(index, node)
        self.tracer.strict_shapes = is_strict
        slopes = np.hstack([self._slope(ref, 1) for ref in result.tolist()])
        return self.tracer.wrap(result), self.tracer.wrap(slopes.T)

    def _slope(self, ref: Ref, span: int) -> Refs:
        if ref >> SHIFT not in self.slopes:
            return np.full((self.directions, span), ZERO)
        return self.slopes[ref >> SHIFT][:, ref & ELEMENT :][:, :span]

    def _near(self, ref: Ref, span: int) -> Refs:
        if ref >> SHIFT not in self.jumped:
            return run_of(ref, span)
        return self.jumped[ref >> SHIFT][ref & ELEMENT :][:span]

    def _through(self, index: int, node: Node) -> Refs:
        graph = self.graph
        if not node.op.is_elementwise and node.op not in (Op.JOIN, Op.TAKE, Op.MATMUL):
            raise Untraceable(
                "this function has no derivative that can be compiled. Use plain arithmetic"
            )
        values = [self._near(ref, span) for ref, span in node.operands()]
        slopes = [self._slope(ref, span) for ref, span in node.operands()]
        jumps = [ref >> SHIFT in self.jumped for ref in node.args]
        if node.op is Op.SELECT and kinks.is_limit(graph, node):
            # A minimum has the same value on both sides of its tie.
            jumps[0] = False
        elif node.op is Op.SELECT and jumps[0]:
            choice = (run_of(*next(iter(node.operands()))), *values)
            values[0] = self.tracer.refs(kinks.safe_condition(*map(self.tracer.wrap, choice)))
        if any(jumps):
            self.jumped[index] = np.broadcast_to(rebuild(graph, node, values).ravel(), node.size)
        if any(ref >> SHIFT in self.steep for ref in node.args):
            self.steep.add(index)
        if node.op is Op.JOIN:
            return np.hstack(slopes)
        if node.op is Op.TAKE:
            return np.stack([arrays.take(graph, row, values[1]) for row in slopes[0]])
        if node.op is Op.MATMUL:
            return self._matmul(node, values, slopes)
        if node.op is Op.SELECT:
            condition = np.broadcast_to(values[0], (self.directions, node.size))
            return arrays.elementwise(graph, Op.SELECT, condition, *slopes[1:])
        if terms := kinks.norm_terms(graph, node):
            return self._norm(index, terms)
        return self._elementwise(index, node, list(map(self.tracer.wrap, values)), slopes)

    def _matmul(self, node: Node, values: list[Refs], slopes: list[Refs]) -> Refs:
        graph, (rows, inner, columns) = self.graph, node.payload
        a, b = values[0].reshape(rows, inner), values[1].reshape(inner, columns)
        left = arrays.matmul(graph, slopes[0].reshape(-1, inner), b)
        turned = slopes[1].reshape(-1, inner, columns).transpose(0, 2, 1).reshape(-1, inner)
        right = arrays.matmul(graph, turned, a.T).reshape(-1, columns, rows).transpose(0, 2, 1)
        return arrays.elementwise(
            graph, Op.ADD, *(p.reshape(self.directions, -1) for p in (left, right))
        )

    def _norm(self, index: int, terms: list[Ref]) -> Refs:
        length = self.tracer.wrap(self._near(index << SHIFT, 1))
        values = self.tracer.wrap(np.hstack([self._near(ref, 1) for ref in terms]))
        slopes = np.hstack([self._slope(ref, 1) for ref in terms])
        partials = kinks.norm_partials(length, values, self._rates(length == 0, slopes, 1.0))
        return arrays.matmul(self.graph, slopes, self.tracer.refs(partials).reshape(-1, 1))

    def _elementwise(self, index: int, node: Node, values: list[Any], slopes: list[Refs]) -> Refs:
        graph, refs = self.graph, self.tracer.refs
        if node.op in kinks.KINKED and any((slope != ZERO).any() for slope in slopes):
            values = self._past_ties(index, node, values, slopes)
        result = self.tracer.wrap(self._near(index << SHIFT, node.size))
        partials = PARTIALS[node.op](result, *values) if node.op in PARTIALS else ()
        total = np.full((self.directions, node.size), ZERO)
        for partial, slope, operand in zip(partials, slopes, node.args, strict=False):
            # Most directions do not move most nodes.
            moving = (slope != ZERO).any(axis=1)
            term = arrays.elementwise(graph, Op.MUL, refs(partial), slope[moving])
            # What does not move, or is not felt, adds nothing: not even an infinite slope.
            if node.op in _STEEP:
                self.steep.add(index)
                term = arrays.elementwise(graph, Op.SELECT, slope[moving], term, np.array(ZERO))
            if operand >> SHIFT in self.steep:
                term = arrays.elementwise(graph, Op.SELECT, refs(partial), term, np.array(ZERO))
            total[moving] = arrays.elementwise(graph, Op.ADD, total[moving], term)
        return total

    def _past_ties(
        self, index: int, node: Node, values: list[Any], slopes: list[Refs]
    ) -> list[Any]:
        """The operands for the partial derivatives, on the side that the step is on."""
        if node.op in COMPARISONS and node.args[0] == node.args[1]:
            return values
        moves = [bool((slope != ZERO).any()) for slope in slopes]
        is_limit = index in self.limits and moves[0] != moves[1]
        picks_mover = moves[self.limits[index]] if is_limit else None
        slopes = [np.broadcast_to(slope, (self.directions, node.size)) for slope in slopes]
        if node.op in COMPARISONS:
            slopes = [arrays.elementwise(self.graph, Op.SUB, *slopes)]
        ties = kinks.is_tied(node.op, values)
        if node.op in (Op.EQ, Op.NE):
            rates = [1.0 * (ties[0] & np.any(self.tracer.wrap(slopes[0]) != 0, axis=0))]
        else:
            preferred = kinks.preferred_side(node.op, values[0], picks_mover)
            rates = [self._rates(*pair, preferred) for pair in zip(ties, slopes, strict=True)]
        near, operands = kinks.stepped(node.op, values, rates)
        if node.op is not Op.FABS:
            self.jumped[index] = np.broadcast_to(self.tracer.refs(near), node.size)
        return operands

    def _rates(self, tied: Any, slopes: Refs, preferred: Any) -> Any:
        rows = np.flatnonzero((slopes != ZERO).any(axis=1))
        if not rows.size:
            return np.zeros(slopes.shape[1])
        return self.step.rates(tied, self.tracer.wrap(slopes[rows]), rows, preferred)
