"""The derivatives of CALL, COND and WHILE: the same operation, of functions that pass duals.

A derived function carries a tangent only where it can be non-zero. With a nudge, the nudge's step
passes through it as its last operand and result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from . import control, duals, kinks, sparse
from .derivative_rules import solve_rule
from .duals import Dual, Pattern
from .functions import Function
from .graph import Graph, Node, Ref
from .kinks import Nudge
from .ops import Op
from .rewrite import rebuild_control
from .symbolic import Symbolic

_EXACT_PASSES = 4
"""A tangent that still spreads after so many passes of a loop is taken to fill its directions."""
Inline = Callable[[Function, Sequence[Dual], Nudge | None, bool], list[Dual]]
"""A function's results, built in the graph. The flag says that the first is a loop's condition."""


class ControlRules:
    """Adds the derived operations to `graph`. It changes the step of `nudge`."""

    def __init__(self, graph: Graph, nudge: Nudge | None, inline: Inline) -> None:
        self.graph, self.inline = graph, inline
        self.nudge = nudge if nudge and nudge.step.size else None

    def __call__(self, node: Node, operands: list[Dual]) -> list[Dual]:
        """The results of a control operation."""
        if all(operand.tangent.is_zero and operand.jumped is None for operand in operands):
            values = rebuild_control(self.graph, node, [operand.value for operand in operands])
            return list(map(Dual.constant, values))
        if node.op is Op.CALL and node.payload.function.residual:
            return self._root(node, operands)
        if node.op is Op.CALL and node.payload.function.invert:
            return self._solve(node, *operands)
        if self.nudge and node.op is Op.CALL and node.payload.function.equivalent:
            # NumPy's functions that give more than indices are smooth, whichever pivots they take.
            plain = ControlRules(self.graph, None, self.inline)(node, operands)
            if not all(result.tangent.is_zero for result in plain):
                return plain
        rule = {Op.CALL: self._call, Op.COND: self._cond, Op.WHILE: self._loop}[node.op]
        results = self._take_step(rule(node, operands))
        # A loop that makes no pass gives back the zeros that filled its patterns.
        return [dual._replace(tangent=sparse.pruned(self.graph, dual.tangent)) for dual in results]

    def _with_step(self, values: Sequence[Dual]) -> list[Dual]:
        return [*values, Dual.constant(self.nudge.step)] if self.nudge else list(values)

    def _take_step(self, values: list[Dual]) -> list[Dual]:
        if not self.nudge:
            return values
        self.nudge.step = values[-1].value
        return values[:-1]

    def _body(self, function: Function, arguments: list[Dual], is_loop: bool = False) -> list[Dual]:
        """Its results and then the step, from its arguments and then the step."""
        arguments = self._take_step(arguments)
        return self._with_step(self.inline(function, arguments, self.nudge, is_loop))

    def _call(self, node: Node, operands: list[Dual]) -> list[Dual]:
        given = self._with_step(operands)
        patterns = list(map(Pattern.of, given))
        arrays = duals.flatten(patterns, given)
        with control.placeholders(self.graph, [refs.size for refs in arrays]) as arguments:
            results = self._body(node.payload.function, duals.restore(patterns, arguments))
            patterns = list(map(Pattern.of, results))
            name, returned = f"d_{node.payload.name}", duals.flatten(patterns, results)
            found = control.call(self.graph, name, arguments, returned, arrays)
        return duals.restore(patterns, found)

    def _solve(self, node: Node, a: Dual, b: Dual) -> list[Dual]:
        values = rebuild_control(self.graph, node, [a.value, b.value])
        near = rebuild_control(self.graph, node, [a.near, b.near])[0]
        inverse = node.payload.function.invert(self.graph, a.near)
        x = near.reshape(len(inverse), -1)
        tangent = solve_rule(self.graph, inverse, x, a.tangent, b.tangent)
        jumped = None if np.array_equal(near, values[0]) else near
        solution = Dual(values[0], tangent, jumped, a.is_steep or b.is_steep)
        return [solution, *map(Dual.constant, values[1:])]

    def _root(self, node: Node, operands: list[Dual]) -> list[Dual]:
        """By the implicit function theorem: dz = −(∂r/∂z)⁻¹ dr, with z held still in dr."""
        graph, function, given = self.graph, node.payload.function, operands[1:]
        root, *others = rebuild_control(graph, node, [operand.value for operand in operands])
        still = [Dual.constant(operand.value) for operand in given]
        (by_root,) = self.inline(function.residual, [Dual.unknown(root), *still], None, False)
        (by_given,) = self.inline(function.residual, [Dual.constant(root), *given], None, False)
        inverse = function.invert(graph, by_root.tangent.dense(np.arange(root.size)))
        change = sparse.subtract(graph, sparse.Sparse(root.size), by_given.tangent)
        solution = Dual(root, sparse.premultiply(graph, inverse, change), is_steep=True)
        return [solution, *map(Dual.constant, others)]

    def _cond(self, node: Node, operands: list[Dual]) -> list[Dual]:
        graph, condition, arguments = self.graph, operands[0], self._with_step(operands[1:])
        if condition.jumped is None:
            return self._branches(node, condition.value.item(), arguments)
        # The tangents may belong to the other branch than the values.
        past_it = rebuild_control(graph, node, [operand.near for operand in operands])
        total = Symbolic(graph, np.concatenate(past_it)).sum()
        safe = kinks.safe_condition(graph, condition, total.refs)
        found = self._branches(node, safe.item(), arguments)
        values = rebuild_control(graph, node, [operand.value for operand in operands])
        for position, value in enumerate(values):
            found[position] = found[position]._replace(value=value, jumped=found[position].near)
        return found

    def _branches(self, node: Node, condition: Ref, arguments: list[Dual]) -> list[Dual]:
        payload = node.payload
        if (known := self.graph.value(condition)) is not None:
            return self._body(payload.if_true if known else payload.if_false, arguments)
        first: list[Dual] = []
        first_arrays: list[np.ndarray] = []
        patterns: list[Pattern] = []

        def if_true() -> list[np.ndarray]:
            first.extend(self._body(payload.if_true, arguments))
            # Both branches need one pattern, so `if_false` fills this list.
            return first_arrays

        def if_false() -> list[np.ndarray]:
            second = self._body(payload.if_false, arguments)
            patterns.extend(map(Pattern.union, map(Pattern.of, first), map(Pattern.of, second)))
            first_arrays.extend(duals.flatten(patterns, first))
            return duals.flatten(patterns, second)

        return duals.restore(patterns, control.cond(self.graph, condition, if_true, if_false))

    def _loop(self, node: Node, operands: list[Dual]) -> list[Dual]:
        """Traces the body again, widening the patterns of the carried values until they settle."""
        count = node.payload.carried
        start, read = self._with_step(operands[:count]), operands[count:]
        patterns, passes = list(map(Pattern.of, start)), 0
        while True:
            arrays = duals.flatten(patterns, start)
            with control.placeholders(self.graph, [1, *(refs.size for refs in arrays)]) as given:
                carried = duals.restore(patterns, given[1:])
                arguments = [Dual.constant(given[0]), *carried[:count], *read, *carried[count:]]
                following = self._body(node.payload.body, arguments, is_loop=True)
                wider = list(map(Pattern.union, patterns, map(Pattern.of, following)))
                if all(map(Pattern.is_same, patterns, wider)):
                    returned = duals.flatten(patterns, following)
                    last = control.loop(self.graph, node.payload.limit, given, returned, arrays)
                    return duals.restore(patterns, last)
            passes += 1
            patterns = [
                new if passes < _EXACT_PASSES or new.is_same(old) else new.filled()
                for old, new in zip(patterns, wider, strict=True)
            ]
