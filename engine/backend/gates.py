"""Finds the work that matters only while a subsystem is enabled, so that code can skip it.

A *gate* is the ref that is 1 while a subsystem runs; ONE stands for no subsystem. The Program
freezes a disabled subsystem with selects on its gate. Those stay, and mask the lanes. So the true
operand of such a select is needed only under the gate, and otherwise its memory may hold anything.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Protocol, TypeVar

import numpy as np

from ..frontend.program import Check, Program, Variable
from ..ir import arrays
from ..ir.graph import ELEMENT, LARGE, ONE, SHIFT, ZERO, Graph, Node, Ref, Refs, nodes_of
from ..ir.ops import Op


class _HasGate(Protocol):
    @property
    def gate(self) -> Ref: ...


Gated = TypeVar("Gated", bound=_HasGate)


class Gates:
    """`outer` gives the gate around each gate.

    `tested` gives the gate that code tests in its place: itself, or if that is not worth a branch,
    one around it. The methods take and give only those.
    """

    def __init__(self, graph: Graph, outer: Mapping[Ref, Ref], tested: Mapping[Ref, Ref]) -> None:
        self.graph, self.outer = graph, outer
        self.tested = {gate: test for gate, test in tested.items() if test != ONE}

    def common(self, a: Ref, b: Ref) -> Ref:
        """The innermost gate that is 1 whenever either is."""
        while a != b:
            # A gate comes after the one around it.
            a, b = min(a, b), self._around(max(a, b))
        return a

    def in_branches(
        self,
        items: Iterable[Gated],
        branch: Callable[[Ref], AbstractContextManager[None]],
        around: Ref = ONE,
    ) -> Iterator[Gated]:
        """Each item, inside `branch(gate)` for its gate and for those around that."""

        def next_gate(item: Gated) -> Ref:
            gate = item.gate
            while gate != around and (outer := self._around(gate)) != around:
                gate = outer
            return gate

        for gate, group in itertools.groupby(items, next_gate):
            if gate == around:
                yield from group
            else:
                with branch(gate):
                    yield from self.in_branches(group, branch, gate)

    def of_operand(self, node: Node, position: int, gate: Ref) -> Ref:
        """The gate under which a node needs an operand, if it is itself needed under `gate`."""
        if position != 1 or (own := self._tested_by(node)) == ONE:
            return gate
        return gate if self.common(gate, own) == own else own

    def of_ancestors(self, roots: Iterable[tuple[int, Ref]]) -> dict[int, Ref]:
        """The gate under which each node is needed. Holds that are no roots are not computed."""
        found: dict[int, Ref] = {}
        for index, gate in roots:
            found[index] = self.common(found.get(index, gate), gate)
        for index in reversed(self.graph.ancestors(found)):
            if index not in found:
                continue
            node = self.graph.nodes[index]
            for position, ref in enumerate(node.args):
                if self.graph.node(ref).op is not Op.HOLD:
                    gate = self.of_operand(node, position, found[index])
                    found[ref >> SHIFT] = self.common(found.get(ref >> SHIFT, gate), gate)
        return found

    def of_check(self, check: Check) -> Ref:
        return self._masking(np.array(check.condition), ZERO)

    def of_derivative(self, state: Variable) -> Ref:
        """A gate without which the state stands still between ticks."""
        return ONE if state.derivative is None else self._masking(state.derivative, ZERO)

    def of_update(self, state: Variable) -> Ref:
        """A gate without which the state's update changes nothing."""
        if not self.tested or state.next is None:
            return ONE
        if writes := writes_in_place(self.graph, state):
            indices, values = np.array(writes).T
            return self._masking(values, arrays.take(self.graph, state.refs, indices))
        return self._masking(state.next, state.refs)

    def of_holds(self, program: Program) -> dict[int, Ref]:
        """The gate of each HOLD node. One that samples a latch's next value has the latch's."""
        latched: dict[int, Ref] = {}
        for state in program.states:
            if self.tested and state.is_latch and state.next is not None:
                latched |= dict.fromkeys(nodes_of(state.next), self.of_update(state))
        holds = (index for hold in program.holds for index in nodes_of(hold.refs))
        return {i: latched.get(self.graph.nodes[i].args[0] >> SHIFT, ONE) for i in holds}

    def merged(self, amounts: Iterable[tuple[Ref, float]], least: float) -> dict[Ref, Ref]:
        """For each gate: itself if its amounts add up to `least`, else the gate that takes them."""
        totals: dict[Ref, float] = collections.defaultdict(float)
        for gate, amount in amounts:
            totals[gate] += amount
            while gate != ONE:
                gate = self._around(gate)
                totals.setdefault(gate, 0)
        inner_first = sorted(totals.keys() - {ONE}, reverse=True)
        for gate in inner_first:
            if totals[gate] < least:
                totals[self._around(gate)] += totals[gate]
        takers = {ONE: ONE}
        for gate in reversed(inner_first):
            takers[gate] = gate if totals[gate] >= least else takers[self._around(gate)]
        return takers

    def _around(self, gate: Ref) -> Ref:
        return self.tested.get(self.outer[gate], ONE)

    def _tested_by(self, node: Node) -> Ref:
        return self.tested.get(node.args[0], ONE) if node.op is Op.SELECT else ONE

    def _masking(self, values: Refs, idle: Refs | Ref) -> Ref:
        """A gate without which `values` equal `idle`."""
        if not self.tested:
            return ONE
        if values.size >= LARGE:
            first, *others = (self.graph.nodes[index] for index in nodes_of(values))
            gate = ONE if others else self._tested_by(first)
            return gate if gate != ONE and np.all(_if_false(first, values) == idle) else ONE
        gates = set()
        idles = [idle] * values.size if isinstance(idle, int) else idle.ravel().tolist()
        for value, wanted in zip(values.ravel().tolist(), idles, strict=True):
            if value != wanted:
                gate = self._tested_by(node := self.graph.node(value))
                gates.add(gate if gate != ONE and _if_false(node, value) == wanted else ONE)
        return gates.pop() if len(gates) == 1 else ONE


def _if_false(select: Node, refs: Refs | Ref) -> Refs | Ref:
    """What some elements of a select are while its condition is 0."""
    is_array = select.size > 1 and select.spans[2] > 1
    return select.args[2] + (refs & ELEMENT if is_array else 0)


def writes_in_place(graph: Graph, state: Variable) -> list[tuple[Ref, Ref]]:
    """The (index, value) pairs of an update that changes a few elements of a large state."""
    if state.next is None or state.refs.size < LARGE or state.derivative is not None:
        return []
    base, writes = arrays.writes_of(graph, arrays.pack(graph, state.next), state.refs.size)
    return writes if base == state.refs.flat[0] else []
