"""Chooses the gates that code tests: those that save more time than testing them costs."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterable, Mapping

from ..frontend.program import Program
from ..ir.graph import LARGE, ONE, SHIFT, ZERO, Graph, Node, Ref, Refs, nodes_of
from ..ir.ops import MATH, Kind, Op
from ..model.timing import EVERY_TICK
from .gates import Gates
from .schedule import changes
from .vectorize import Vectorizer

_LEAST_WORK = 24
"""Fewer operations than these are not worth their branches."""
_MATH_WORK = 20
"""A function such as `sin` takes as long as this many additions."""
_STAGES = 4
"""How often a tick computes each derivative under RK4."""


def all_gates(graph: Graph, program: Program) -> Gates:
    """The gates of a program, each of them tested."""
    outer: dict[Ref, Ref] = {}
    for gate in sorted(program.gates):
        node = graph.node(gate)
        if node.op is Op.HOLD and node.payload.clock == EVERY_TICK:
            implied = _implied(graph, node.args[0])
            outer[gate] = implied if implied in outer else ONE
    return Gates(graph, outer, {gate: gate for gate in outer})


def find_gates(graph: Graph, program: Program, recorded: Iterable[Refs]) -> Gates:
    """The gates of a program. Only those that save enough work are tested."""
    gates = all_gates(graph, program)
    if not (outer := gates.outer):
        return gates

    roots = [(index, ONE) for refs in recorded for index in nodes_of(refs)]
    roots += gates.of_holds(program).items()
    roots += [(check.condition >> SHIFT, gates.of_check(check)) for check in program.checks]
    for state in program.states:
        if state.next is not None:
            roots += dict.fromkeys(nodes_of(state.next), gates.of_update(state)).items()
        if state.derivative is not None:
            roots += dict.fromkeys(nodes_of(state.derivative), gates.of_derivative(state)).items()
    needed = gates.of_ancestors(roots)
    work: dict[Ref, float] = collections.defaultdict(float)
    for index, gate in needed.items():
        work[gate] += _work(graph.nodes[index])
    for gate, loss in _lost_vector_work(program, gates, needed).items():
        if gate != ONE and loss > work[gate]:
            work[outer[gate]] += work[gate]
            work[gate] = 0
    # A gate also saves the branches of those inside it.
    branches = ((around, _LEAST_WORK / 2) for around in outer.values())
    takers = gates.merged([*work.items(), *branches], _LEAST_WORK)
    return Gates(graph, outer, takers)


def _lost_vector_work(
    program: Program, gates: Gates, needed: Mapping[int, Ref]
) -> Mapping[Ref, float]:
    """By gate: the time of `sin` and its like that a vector across subsystems would save."""
    graph = gates.graph
    if not any(graph.nodes[index].op in MATH and gate != ONE for index, gate in needed.items()):
        return {}
    owners = {
        rate: gates.of_derivative(state)
        for state in program.states
        if state.derivative is not None and state.derivative.size < LARGE
        for rate in state.derivative.ravel().tolist()
    }
    rates, scattered = list(owners), []
    changing = changes(graph, (rate >> SHIFT for rate in rates))
    for group in Vectorizer(graph, changing, {}).groups(rates):
        if len(group) >= LARGE:
            members = [rates[position] for position in group]
            counts = collections.Counter(owners[rate] for rate in members)
            scattered += [rate >> SHIFT for rate in members if counts[owners[rate]] < LARGE]
    losses: dict[Ref, float] = collections.defaultdict(float)
    for index in graph.ancestors(scattered, opaque=Op.HOLD):
        if graph.nodes[index].op in MATH and changing[index] is None:
            losses[needed.get(index, ONE)] += _STAGES * _MATH_WORK
    return losses


def _implied(graph: Graph, ref: Ref) -> Ref:
    """What cannot be 0 while a value is above 0. ONE if nothing is known."""
    node = graph.node(ref)
    if node.op is Op.LT and node.args[0] == ZERO:
        return _implied(graph, node.args[1])
    if node.op is Op.SELECT and node.args[2] == ZERO:
        return _implied(graph, node.args[0])
    if node.op is Op.NE and node.args[1] == ZERO:
        return node.args[0]
    return ref if node.op is Op.HOLD else ONE


def _work(node: Node) -> float:
    """About how long a node takes, in additions."""
    if node.op is Op.MATMUL:
        return node.size * int(node.payload.inner)
    if node.op.kind is Kind.CONTROL:
        return math.inf
    return node.size * (_MATH_WORK if node.op in MATH else 1) if node.args else 0
