"""Decides on which ticks each node is computed, and groups the nodes into units of code."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ..ir.functions import calls_python
from ..ir.graph import ELEMENT, SHIFT, Graph, Node
from ..ir.ops import Kind, Op
from ..model.timing import EVERY_TICK, Clock

FRESH, LAST = 1, 2
"""Events: parameters or states were changed from outside; the tick is the run's last."""
Guard = frozenset[Clock | int]
"""Code runs when any of these clocks is due, or any of these events happens."""
ALWAYS: Guard = frozenset([EVERY_TICK])
UNIT_SIZE = 600
"""LLVM's time grows faster than a function's length."""
_MOST_CLOCKS = 16
"""Testing more clocks than this costs more than it saves."""
_EFFECTS = (Op.HOLD, Op.STORE, Op.STORE_ELEMENT, Op.ADD_OUTER, Op.CHECK, Op.CHECK_FINITE)
_LOOPED = {*(op for op in Op if op.is_elementwise), Op.TAKE, Op.HOLD, Op.STORE}
_IMMEDIATE = (Op.CONSTANT, Op.TICK, Op.STAGE)
_IN_MEMORY = {*(op for op in Op if op.kind in (Kind.ARRAY, Kind.RUN)), Op.STORE} - {Op.TAKE}
_LEAF_CHANGES: dict[Op, Guard] = {
    **dict.fromkeys((Op.CONSTANT, Op.TABLE, Op.EMPTY), frozenset()),
    Op.PARAMETER: frozenset([FRESH]),
    Op.TICK: ALWAYS,
    Op.SENSED: ALWAYS,  # An input of exported code.
}


class Demand(NamedTuple):
    """Within a tick the phases run in order."""

    phase: int
    guard: Guard


class Unit(NamedTuple):
    phase: int
    guard: Guard
    nodes: list[int]


@functools.lru_cache(maxsize=4096)
def either(a: Guard, b: Guard) -> Guard:
    both = a | b
    if EVERY_TICK in both or len(both) > _MOST_CLOCKS:
        return ALWAYS
    clocks = [item for item in both if isinstance(item, Clock)]
    return both - {clock for clock in clocks if any(c != clock and c.covers(clock) for c in clocks)}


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
    changing: Mapping[int, Guard | None] | None = None,
    available: Iterable[int] = (),
    compute_phase: Mapping[int, int] | None = None,
) -> list[Unit]:
    """Units that compute the roots, in order.

    A node runs when one of its readers does, or, if `changing` says that it changes less often,
    when it changes. Holds that are no roots, and the `available` nodes, are read from memory.
    `compute_phase` maps a phase to an earlier one that computes its operands.
    """
    skipped = set(available)
    demands = dict(roots)
    order = graph.ancestors(roots, skipped)
    for index in reversed(order):
        if index not in demands:
            continue
        phase, guard = demands[index]
        own = changing.get(index) if changing else None
        if own is not None and graph.nodes[index].op not in _EFFECTS:
            own = either(own, frozenset([FRESH]))
            if _frequency(own) < _frequency(guard):
                phase, guard = demands[index] = Demand(0, own)
        asked = Demand((compute_phase or {}).get(phase, phase), guard)
        for ref in graph.nodes[index].args:
            operand = ref >> SHIFT
            node = graph.nodes[operand]
            if node.args and node.op is not Op.HOLD and operand not in skipped:
                known = demands.setdefault(operand, asked)
                if known != asked:
                    demands[operand] = Demand(min(known[0], asked[0]), either(known.guard, guard))
    return _units(graph, [index for index in order if index in demands], demands)


def _units(graph: Graph, order: list[int], demands: Mapping[int, Demand]) -> list[Unit]:
    # A node's level counts the changes of guard before it, so nodes of one level can be grouped.
    levels: dict[int, int] = {}
    numbers: dict[Demand, int] = {}
    for index in order:
        demand, level = demands[index], 0
        numbers.setdefault(demand, len(numbers))
        for ref in graph.nodes[index].args:
            other = demands.get(ref >> SHIFT)
            if other and other.phase == demand.phase:
                level = max(level, levels[ref >> SHIFT] + (other.guard != demand.guard))
        levels[index] = level
    order.sort(key=lambda index: (demands[index].phase, levels[index], numbers[demands[index]]))
    units = []
    for demand, group in itertools.groupby(order, demands.__getitem__):
        nodes = list(group)
        units += [Unit(*demand, nodes[i : i + UNIT_SIZE]) for i in range(0, len(nodes), UNIT_SIZE)]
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


def passed_through_memory(graph: Graph, units: list[Unit]) -> set[int]:
    """The nodes that a reader cannot find in a register."""
    stored: set[int] = set()
    for unit in units:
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
                    if not (
                        op in _IMMEDIATE or is_unread or operand in registers or operand in step
                    ):
                        stored.add(operand)
    return stored
