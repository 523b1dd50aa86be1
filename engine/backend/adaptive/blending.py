"""While a switch slides, gives the signals behind it the mean that keeps it sliding.

That is what a tick records, and what sampled blocks read. The derivatives keep their switches.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from ...frontend.hybrid.adaptation import Hybrid
from ...frontend.hybrid.freezing import Frozen, Settling
from ...frontend.hybrid.rewriting import rewritten
from ...frontend.hybrid.switches import Finder, Switches
from ...ir import control
from ...ir.graph import ELEMENT, SHIFT, Graph, Node, Ref, Refs, nodes_of, run_of
from ...ir.ops import Op
from ...ir.rewrite import Rewriter
from ...ir.symbolic import Symbolic
from ...numerics.hybrid import FREE, SLIDING, STUCK, Modes
from .equations import Equations
from .steady import steady_nodes

_NONE = np.zeros(0, dtype=np.int64)


def blended(hybrid: Hybrid | None) -> Hybrid | None:
    """It adds to the program's own graph."""
    if hybrid is None or not hybrid.surfaces.may_slide.any():
        return hybrid
    program, graph, finder = hybrid.program, hybrid.program.graph, Finder(hybrid.program)
    signals = np.unique(np.concatenate(list(program.signals.values()), axis=None))
    finder.follow(nodes_of(signals))
    signals = signals[np.isin(signals >> SHIFT, list(finder.switches.varying))]
    weights = hybrid.leaves["guards.weights"], _present_weights(hybrid)
    earlier, present = _means(hybrid, finder.switches, signals, weights)
    # The present weights depend on the holds that the states feel, so those cannot wait for them.
    sampled, before = _Sampled(graph, present), _Sampled(graph, earlier)
    for index in graph.ancestors(steady_nodes(hybrid.switches)):
        if graph.nodes[index].op is Op.HOLD:
            sampled.take_over(index, before)
    program = rewritten(program, sampled, sampled.between_ticks)
    return dataclasses.replace(hybrid, program=program, switches=Finder(program).switches)


def _stored_modes(hybrid: Hybrid) -> Modes:
    memory = np.concatenate([_NONE, *(state.refs for state in hybrid.switches.memory)], axis=None)
    sides, contacts = hybrid.leaves["modes.sides"], hybrid.leaves["modes.contacts"]
    return Modes(sides, contacts, hybrid.leaves.get("modes.levels", _NONE), memory)


def _present_weights(hybrid: Hybrid) -> Refs:
    """A load may step on the tick, so the weights of the solver's last step may be out of date."""
    graph, modes = hybrid.program.graph, _stored_modes(hybrid)
    x = np.concatenate([state.refs for state in hybrid.switches.flowing], axis=None)
    equations, stage = Equations(hybrid, np.arange(x.size), slides=True), graph.leaf(Op.STAGE, (1,))
    touches = Symbolic(graph, modes.contacts) != FREE

    def solve() -> list[Refs]:
        earlier = touches.select(Symbolic(graph, hybrid.leaves["guards.values"]), np.nan).refs
        settle = equations.in_program([x, stage, *modes, earlier])
        sides, contacts, levels = map(settle, equations.settled[:3])
        copy = equations.in_program([x, stage, sides, contacts, levels, modes.memory, earlier])
        weights = Symbolic(graph, copy(equations.weights))
        return [(weights > 1).select(1, (weights > 0).select(weights, 0)).refs]

    stored = hybrid.leaves["guards.weights"]
    return control.cond(graph, touches.max().refs.item(), solve, lambda: [stored])[0]


def _means(
    hybrid: Hybrid, switches: Switches, signals: Refs, weights: Sequence[Refs]
) -> list[dict[Ref, Ref]]:
    """Under each set of weights: the value of each element of a signal that sliding changes."""
    graph, modes = hybrid.program.graph, _stored_modes(hybrid)
    contacts = Symbolic(graph, modes.contacts)
    slides = (contacts == SLIDING) | (contacts == STUCK)
    earlier = slides.select(Symbolic(graph, hybrid.leaves["guards.values"]), np.nan)
    modes = modes._replace(contacts=slides.select(contacts, FREE).refs)
    elements = list(switches.elements(hybrid.surfaces.may_slide))
    nodes = {switches.surfaces[each.number].node for each in elements}
    only = {number for node in nodes for number in switches.surfaces_of(node)}
    settling = Settling(earlier.refs, hybrid.rounding)
    frozen = Frozen(graph, switches, {}, lambda leaf: None, modes, settling, only)
    base = frozen(signals)
    totals: dict[int, Symbolic] = {}
    is_felt: dict[int, Symbolic] = {}
    for number, element, position in elements:
        if number not in frozen.sides:
            continue
        holds = Symbolic(graph, frozen.sides[number].contact[element : element + 1]) != FREE
        weight = Symbolic(graph, np.array([each[position] for each in weights]))
        for at, other in frozen.flipped(number, element, signals, base).items():
            here, there = (Symbolic(graph, np.array([ref])) for ref in (base[at], other))
            totals[at] = totals.get(at, here) + holds.select(weight * (there - here), 0)
            is_felt[at] = is_felt.get(at, holds) | holds
    means = {
        int(signals[at]): is_felt[at].select(total, Symbolic(graph, signals[at : at + 1])).refs
        for at, total in totals.items()
    }
    return [{ref: int(each[n]) for ref, each in means.items()} for n in range(len(weights))]


class _Sampled(Rewriter):
    """Copies what reads signals on a tick, with their means in their place."""

    def __init__(self, graph: Graph, means: dict[Ref, Ref]) -> None:
        super().__init__(graph, lambda leaf: None)
        self._means: dict[int, dict[int, Ref]] = {}
        for ref, mean in means.items():
            self._means.setdefault(ref >> SHIFT, {})[ref & ELEMENT] = mean
        self.between_ticks = _BetweenTicks(self)

    def take_over(self, index: int, other: Rewriter) -> None:
        self._copies[index] = other(run_of(index << SHIFT, self.graph.nodes[index].size))

    def _copy(self, index: int, node: Node) -> Ref | Refs:
        if index not in self._means:
            return super()._copy(index, node)
        refs, means = run_of(index << SHIFT, node.size), self._means[index]
        refs[list(means)] = list(means.values())
        return self.between_ticks(refs)


class _BetweenTicks(Rewriter):
    """Copies what keeps its switches. Only the holds that it reads have changed."""

    def __init__(self, sampled: _Sampled) -> None:
        super().__init__(sampled.graph, lambda leaf: None)
        self._sampled = sampled

    def _copy(self, index: int, node: Node) -> Ref | Refs:
        if node.op is Op.HOLD:
            return self._sampled(run_of(index << SHIFT, node.size))
        return super()._copy(index, node)
