"""Adds the exact derivatives of a part of a graph to the graph, in forward mode.

Structural zeros are kept: time and new nodes grow with the entries that can be non-zero. Constants
are folded on the way, and `Evaluation` gives the numbers of whatever is left. This file walks the
graph; the rules are in `derivative_rules.py` and `control_rules.py`, and ties in `kinks.py`.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Container, Iterable, MutableMapping, Sequence

import numpy as np

from . import duals, kinks, sparse, symbolic
from .control_rules import ControlRules
from .derivative_rules import PARTIALS, RULES, STEEP, chain_rule
from .duals import Dual
from .functions import Function
from .graph import (
    ELEMENT,
    LARGE,
    ONE,
    SHIFT,
    Graph,
    Node,
    Ref,
    Refs,
    nodes_of,
    positions_in,
    run_of,
)
from .kinks import Nudge
from .ops import COMPARISONS, FIXED, Kind, Op
from .rewrite import rebuild
from .sparse import Sparse
from .symbolic import Symbolic


class NoDerivative(ValueError):
    """Something that moves is passed to Python."""


def jacobian(graph: Graph, results: Refs, unknowns: Refs) -> Sparse:
    """The derivatives of `results` by distinct elements of leaves, with each branch as it is taken.

    Its `rows` and `columns` are the pattern, and in its `dense` form all else is ZERO.
    """
    seeds: dict[Node, list[tuple[int, int]]] = collections.defaultdict(list)
    for direction, ref in enumerate(unknowns.ravel().tolist()):
        seeds[graph.node(ref)].append((ref & ELEMENT, direction))

    def leaf(node: Node) -> Dual | None:
        if node not in seeds:
            return None
        elements, directions = np.array(seeds[node]).T
        tangent = Sparse.of(node.size, elements, directions, np.full(len(elements), ONE))
        return Dual(run_of(graph.add(node), node.size), tangent)

    return Differentiator(graph, leaf)(results).tangent


class Differentiator:
    """Copies a part of a graph as `Rewriter` does, and gives each value its tangent.

    `replace` gives what stands for a leaf, or None to keep it as a constant. A hold is a constant
    too. Without a `nudge`, a tie takes the branch that the comparison gives. The copies go into
    `graph`. The originals are there too, or else in `source`.
    """

    def __init__(
        self,
        graph: Graph,
        replace: Callable[[Node], Dual | None],
        nudge: Nudge | None = None,
        source: Graph | None = None,
    ) -> None:
        self.graph, self.source = graph, source or graph
        self.replace, self.nudge = replace, nudge
        self._duals: MutableMapping[int, Dual | None] = {}
        """None for a node that stays as it is."""
        self._results: MutableMapping[int, list[Dual]] = {}
        """Those of each control operation."""
        self._limits: dict[int, int] = {}

    def __call__(self, refs: Refs) -> Dual:
        flat = refs.ravel()
        self._derive_nodes(dict.fromkeys((flat >> SHIFT).tolist()))
        if flat.size < LARGE:
            return duals.join([self._run(ref, 1) for ref in flat.tolist()])
        indices = nodes_of(flat)
        sizes = [self.source.nodes[index].size for index in indices]
        whole = duals.join([self._run(i << SHIFT, n) for i, n in zip(indices, sizes, strict=True)])
        return whole.take(positions_in(indices, sizes, flat))

    def values(self, refs: Refs) -> Refs:
        """Flat values alone. Their ties decide nothing."""
        return _Values(self)(refs).value

    def _derive_nodes(self, roots: Iterable[int]) -> None:
        indices = _in_order(self.source, roots, self._duals)
        if self.nudge:
            self._limits |= kinks.limits_among(self.source, indices)
        for index in indices:
            self._duals[index] = self._derive(index, self.source.nodes[index])

    def _run(self, ref: int, size: int) -> Dual:
        dual = self._duals[ref >> SHIFT]
        return Dual.constant(run_of(ref, size)) if dual is None else dual.run(ref & ELEMENT, size)

    def _derive(self, index: int, node: Node) -> Dual | None:
        is_open = not node.args and node.op not in FIXED
        if is_open and (replaced := self.replace(node)) is not None:
            return replaced
        if self.source is self.graph and self._stays(node):
            return None
        if not node.args:
            return Dual.constant(run_of(self.graph.adopt(self.source, index), node.size))
        if node.op is Op.RESULT:
            return self._results[node.args[0] >> SHIFT][int(node.payload)]
        if node.op is Op.WHILE:
            condition = Dual.constant(self.values(np.array(node.args[0])))
            operands = [condition, *(self._run(*run) for run in node.runs()[1:])]
        else:
            operands = [self._run(ref, size) for ref, size in node.operands()]
        if node.op.kind is Kind.CONTROL:
            rules = ControlRules(self.graph, self.nudge, self._inline)
            self._results[index] = rules(node, operands)
            return Dual.constant(run_of(index << SHIFT, 1))
        return self._operation(index, node, operands)

    def _stays(self, node: Node) -> bool:
        if node.op is Op.WHILE and self.values(np.array(node.args[0])) != node.args[0]:
            return False
        return all(self._duals[ref >> SHIFT] is None for ref in _differentiated(node))

    def _rebuild(self, node: Node, operands: list[Refs]) -> Refs:
        if node.op is Op.MATMUL:
            a, b = operands[0].reshape(node.payload.rows, -1), operands[1]
            refs = symbolic.product(self.graph, a, b.reshape(node.payload.inner, -1)).ravel()
        else:
            refs = rebuild(self.graph, node, operands).ravel()
        return refs if refs.size == node.size else np.full(node.size, refs.item())

    def _operation(self, index: int, node: Node, operands: list[Dual]) -> Dual:
        value = self._rebuild(node, [operand.value for operand in operands])
        near, nears = self._near(node, operands, value)
        tangent, is_steep = Sparse(node.size), False
        # The squares under a root have no slope at 0, and yet the length has one.
        if node.op is Op.SQRT or not all(operand.tangent.is_zero for operand in operands):
            if node.op is Op.PYTHON:
                raise NoDerivative
            if node.op in RULES:
                tangents = [operand.tangent for operand in operands]
                tangent = RULES[node.op](self.graph, node, nears, tangents)
            else:
                near, tangent = self._elementwise(index, node, operands, near)
            is_steep = node.op in STEEP or any(operand.is_steep for operand in operands)
        # Products with a constant zero are left out anyway.
        is_steep = is_steep and self.graph.values(tangent.refs) is None
        has_jumped = near is not value and not np.array_equal(near, value)
        return Dual(value, tangent, near if has_jumped else None, is_steep)

    def _near(self, node: Node, operands: list[Dual], value: Refs) -> tuple[Refs, list[Refs]]:
        """A node's value and its operands, a nudge away."""
        nears = [operand.near for operand in operands]
        jumps = [operand.jumped is not None for operand in operands]
        if node.op is Op.SELECT and jumps[0]:
            if kinks.is_limit(self.source, node):
                # A minimum has the same value on both sides of its tie.
                jumps[0] = False
            else:
                nears[0] = kinks.safe_condition(self.graph, operands[0], self._rebuild(node, nears))
        if node.op is Op.PYTHON or not any(jumps):
            return value, nears
        return self._rebuild(node, nears), nears

    def _elementwise(
        self, index: int, node: Node, operands: list[Dual], near: Refs
    ) -> tuple[Refs, Sparse]:
        """The value a nudge away, and the tangent there."""
        graph, nudge = self.graph, self.nudge
        result, points = Symbolic(graph, near), [Symbolic(graph, x.near) for x in operands]
        if nudge and (refs := kinks.norm_terms(self.source, node)):
            terms = duals.join([self._run(ref, 1) for ref in refs])
            unit = nudge.norm_partials(result, Symbolic(graph, terms.near), terms.tangent)
            if unit is not None:
                return near, sparse.premultiply(graph, unit.refs[None], terms.tangent)
        is_nan_test = node.op in COMPARISONS and node.args[0] == node.args[1]
        if nudge and node.op in kinks.KINKED and not is_nan_test:
            tangents = [operand.tangent.spread(node.size) for operand in operands]
            stepped = nudge.past_ties(node.op, points, tangents, self._limits.get(index))
            result, points = stepped or (result, points)
        partials = PARTIALS[node.op](result, *points) if node.op in PARTIALS else ()
        return result.refs, chain_rule(graph, node, partials, operands)

    def _inline(
        self, function: Function, arguments: Sequence[Dual], nudge: Nudge | None, is_loop: bool
    ) -> list[Dual]:
        def replace(leaf: Node) -> Dual:
            return arguments[int(leaf.payload.position)]

        inner = Differentiator(self.graph, replace, nudge, function.graph)
        results = function.results[1:] if is_loop else function.results
        inner._derive_nodes(run.node for run in results)
        found = [inner._run(*result) for result in results]
        if is_loop:
            found.insert(0, Dual.constant(inner.values(run_of(*function.results[0]))))
        return found


class _Values(Differentiator):
    """Goes on from what another has found, with no tangents."""

    def __init__(self, other: Differentiator) -> None:
        super().__init__(other.graph, other.replace, source=other.source)
        self._duals = collections.ChainMap({}, other._duals)
        self._results = collections.ChainMap({}, other._results)

    def _run(self, ref: int, size: int) -> Dual:
        return Dual.constant(super()._run(ref, size).value)


def _differentiated(node: Node) -> tuple[Ref, ...]:
    """The operands whose tangents count. A loop makes the passes that the values alone decide."""
    if node.op is Op.HOLD:
        return ()
    return node.args[1:] if node.op is Op.WHILE else node.args


def _in_order(graph: Graph, roots: Iterable[int], known: Container[int]) -> list[int]:
    """The nodes behind `roots` that are not `known`, each after its operands.

    Earlier ties choose first, so this order follows the formula, and not what else the graph holds.
    """
    found: dict[int, None] = {}
    waiting = [(index, False) for index in roots][::-1]
    while waiting:
        index, is_ready = waiting.pop()
        if is_ready:
            found[index] = None
        elif index not in found and index not in known:
            waiting.append((index, True))
            waiting += [(ref >> SHIFT, False) for ref in _differentiated(graph.nodes[index])[::-1]]
    return list(found)
