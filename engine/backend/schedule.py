"""Decides on which ticks each node is computed, and groups the nodes into units of code."""

from __future__ import annotations

import enum
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from ..ir.functions import calls_python
from ..ir.graph import ELEMENT, ONE, SHIFT, Graph, Node, Ref
from ..ir.ops import FIXED, Kind, Op
from ..model.timing import EVERY_TICK, Clock
from .gates import Gates

FRESH, LAST = 1, 2
"""Events: parameters or states were changed from outside; the tick is the run's last."""
DUE = 4
"""Beside those, a flag of the loop over the ticks: start with the outputs, as after a step."""
Guard = frozenset[Clock | int]
"""Code runs when any of these clocks is due, or any of these events happens."""
ALWAYS: Guard = frozenset([EVERY_TICK])
UNIT_SIZE = 600
"""LLVM's time grows faster than a function's length."""
_MOST_CLOCKS = 16
"""Testing more clocks than this costs more than it saves."""
_EFFECTS = {*(op for op in Op if op.kind is Kind.EFFECT), Op.HOLD}
_LOOPED = {*(op for op in Op if op.is_elementwise), Op.TAKE, Op.HOLD, Op.STORE, Op.FLAG}
IMMEDIATE = (Op.CONSTANT, Op.TICK, Op.STAGE)
_IN_MEMORY = {*(op for op in Op if op.kind in (Kind.ARRAY, Kind.RUN)), Op.STORE} - {Op.TAKE}
_LEAF_CHANGES: dict[Op, Guard] = {
    **dict.fromkeys(FIXED, frozenset()),
    Op.PARAMETER: frozenset([FRESH]),
    Op.TICK: ALWAYS,
    Op.SENSED: ALWAYS,  # An input of exported code.
}


class Phase(enum.IntEnum):
    """The parts of a tick, in order. Those before UPDATE are the function `outputs`."""

    CHECK_STEP = enum.auto()
    """Looks for NaN in the continuous states. The gates are still those of the last tick."""
    JUMP = enum.auto()
    """It is scheduled on its own, for the later phases read the states that it leaves."""
    OUTPUTS = enum.auto()
    CHECK_ROW = enum.auto()
    STOP = enum.auto()
    """A stop must not hide NaN in the last row."""
    UPDATE = enum.auto()
    COMMIT = enum.auto()
    """Overwrites the states, so UPDATE computes its operands."""
    CHECK_UPDATES = enum.auto()


class Demand(NamedTuple):
    """Code runs when its guard is due, if its gate is 1 or FRESH happens.

    On FRESH a gate may have closed within the tick, after the holds behind it were sampled.
    """

    phase: Phase
    guard: Guard
    gate: Ref = ONE


AT_ONCE = Demand(Phase.OUTPUTS, ALWAYS)


class Unit(NamedTuple):
    """Nodes that run one after the other, for one demand."""

    phase: Phase
    guard: Guard
    gate: Ref
    nodes: list[int]
    rounds: Sequence[Sequence[Unit]] = ()
    """If `repeats` has made it a loop: the units of each round, which hold the same nodes."""

    def columns(self) -> list[tuple[int, ...]]:
        """Of a loop: for each position in a round, the node that each round has there."""
        length = len(self.nodes) // len(self.rounds)
        return [tuple(self.nodes[position::length]) for position in range(length)]


@functools.lru_cache(maxsize=4096)
def either(a: Guard, b: Guard) -> Guard:
    both = a | b
    if EVERY_TICK in both or len(both) > _MOST_CLOCKS:
        return ALWAYS
    clocks = [item for item in both if isinstance(item, Clock)]
    return both - {clock for clock in clocks if any(c != clock and c.covers(clock) for c in clocks)}


def when_recorded(every: int) -> Guard:
    """The ticks that have a row."""
    return either(frozenset([Clock(every)]), frozenset([LAST]))


@functools.lru_cache(maxsize=4096)
def _frequency(guard: Guard) -> float:
    return min(1.0, sum(1 / item.period for item in guard if isinstance(item, Clock)))


def changes(graph: Graph, roots: Iterable[int]) -> dict[int, Guard | None]:
    """When each node's value can change. None if it can do so within a tick."""
    found: dict[int, Guard | None] = {}
    for index in graph.ancestors(roots):
        node = graph.nodes[index]
        guard: Guard | None = frozenset()
        if node.op is Op.HOLD:
            guard = either(frozenset([node.payload.clock]), frozenset([FRESH]))
        elif calls_python(node) or not node.args:
            guard = _LEAF_CHANGES.get(node.op)
        else:
            for ref in node.args:
                other = found[ref >> SHIFT]
                guard = None if guard is None or other is None else either(guard, other)
        found[index] = guard
    return found


def schedule(
    graph: Graph,
    roots: Mapping[int, Demand],
    gates: Gates | None = None,
    changing: Mapping[int, Guard | None] = {},
    available: Set[int] = frozenset(),
) -> list[Unit]:
    """Units that compute the roots, in order.

    A node runs when one of its readers needs it, or, if `changing` says that it changes less often,
    when it changes. Holds that are no roots, and the `available` nodes, are read from memory.
    """
    gates = gates or Gates(graph, {}, {})
    demands = dict(roots)
    order = graph.ancestors(roots, available)
    for index in reversed(order):
        if index not in demands:
            continue
        node, demand = graph.nodes[index], demands[index]
        own = changing.get(index)
        if own is not None and node.op not in _EFFECTS:
            own = either(own, frozenset([FRESH]))
            if _frequency(own) < _frequency(demand.guard):
                # It has no gate, for it would miss the changes while that is 0.
                demand = demands[index] = Demand(Phase.OUTPUTS, own)
        if demand.phase is Phase.COMMIT:
            demand = demand._replace(phase=Phase.UPDATE)
        for position, ref in enumerate(node.args):
            operand = graph.nodes[ref >> SHIFT]
            if not operand.args or operand.op is Op.HOLD or ref >> SHIFT in available:
                continue
            gate = gates.of_operand(node, position, demand.gate)
            asked = demand if gate == demand.gate else demand._replace(gate=gate)
            known = demands.setdefault(ref >> SHIFT, asked)
            if known != asked:
                phase, guard = min(known.phase, asked.phase), either(known.guard, asked.guard)
                demands[ref >> SHIFT] = Demand(phase, guard, gates.common(known.gate, gate))
    order = _grouped(graph, [index for index in order if index in demands], demands)
    return cut_into_units(order, [demands[index] for index in order])


def _grouped(graph: Graph, order: list[int], demands: Mapping[int, Demand]) -> list[int]:
    """An order of the nodes in which those with one demand mostly follow each other."""
    # A node waits for its gate. What reads the node has the same gate, or depends on it.
    order = sorted(order, key=lambda index: max(index << SHIFT, demands[index].gate + 1))
    # A node's level counts the changes of demand before it, so nodes of one level can be grouped.
    levels: dict[int, int] = {}
    numbers: dict[Demand, int] = {}
    for index in order:
        demand, level = demands[index], 0
        numbers.setdefault(demand, len(numbers))
        for ref in (*graph.nodes[index].args, demand.gate):
            other = demands.get(ref >> SHIFT)
            if other and other.phase is demand.phase:
                level = max(level, levels[ref >> SHIFT] + (other != demand))
        levels[index] = level
    return sorted(order, key=lambda i: (demands[i].phase, levels[i], numbers[demands[i]]))


def cut_into_units(order: list[int], demands: list[Demand]) -> list[Unit]:
    """Cut nodes that are in order where their demand changes, and where a unit is full."""
    units = []
    remaining = iter(order)
    for (phase, guard, gate), group in itertools.groupby(demands):
        nodes = [next(remaining) for _ in group]
        for first in range(0, len(nodes), UNIT_SIZE):
            units.append(Unit(phase, guard, gate, nodes[first : first + UNIT_SIZE]))
    return units


def is_loop(node: Node) -> bool:
    """Whether a node is a loop that computes one element from the same one of its operands."""
    return node.size > 1 and node.op in _LOOPED


def steps(graph: Graph, nodes: list[int]) -> list[list[int]]:
    """A unit's nodes, each alone but for the loops that can be fused into one."""
    found: list[list[int]] = []
    fused: set[int] = set()
    for index in nodes:
        node = graph.nodes[index]
        inside = [(ref, span) for ref, span in node.operands() if ref >> SHIFT in fused]
        in_step = all(span == node.size and not ref & ELEMENT for ref, span in inside)
        gathers = node.op is Op.TAKE and node.args[0] >> SHIFT in fused
        fits = fused and is_loop(node) and node.size == graph.nodes[found[-1][0]].size
        if fits and in_step and not gathers:
            found[-1].append(index)
        else:
            found.append([index])
            fused = set()
        if is_loop(node):
            fused.add(index)
    return found


def passed_through_memory(graph: Graph, units: list[Unit], exported: Set[int]) -> set[int]:
    """The nodes that a reader cannot find in a register, and the `exported` ones."""
    stored = set(exported)
    for unit in (part for whole in units for part in _straight(whole)):
        registers: set[int] = set()
        for step in steps(graph, unit.nodes):
            for index in step:
                node = graph.nodes[index]
                if node.op in _IN_MEMORY:
                    stored.add(index)
                elif node.size == 1:
                    registers.add(index)
                if node.op is Op.RESULT:
                    continue
                for operand in (ref >> SHIFT for ref in node.args):
                    op = graph.nodes[operand].op
                    is_unread = op is Op.EMPTY and node.op is Op.WHILE
                    is_at_hand = op in IMMEDIATE or operand in registers or operand in step
                    if not is_at_hand and not is_unread:
                        stored.add(operand)
    # The rounds of a loop share their code, and so their stores.
    for loop in (unit for unit in units if unit.rounds):
        for column in loop.columns():
            if not stored.isdisjoint(column):
                stored.update(column)
    return stored


def _straight(unit: Unit) -> Iterable[Unit]:
    """The units without loops that a unit consists of."""
    return itertools.chain(*unit.rounds) if unit.rounds else [unit]
