"""Finds where a routine repeats itself, as in many like subsystems, and makes that a loop.

LLVM then compiles one round of it. The rounds run in the order that the schedule gave them, and
differ only in their addresses, constants and fault codes.
"""

from __future__ import annotations

import bisect
import functools
import itertools
import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ..ir.graph import ELEMENT, ONE, SHIFT, Graph, Node, Ref
from ..ir.ops import Area, Kind, Op, Place, Span
from .draft import Draft
from .gates import Gates
from .routines import parts_of
from .schedule import ALWAYS, IMMEDIATE, UNIT_SIZE, Demand, Unit, cut_into_units

_SHORTEST, _FEWEST = 8, 32
"""The least size of a round, and the least rounds. A smaller loop would slow the step."""
_MOST_LOADS = 2
"""A loop must load each value fewer times than this, on average."""
_BARRIER, _FILLER, _FIRST_LETTER = "\n", " ", ord("!")
_REPEAT = re.compile(rf"([^\n ].{{{_SHORTEST - 1},{UNIT_SIZE}}}?)\1{{{_FEWEST - 1},}}")
"""It is sought in a text with a letter for the form of each node."""


class _Item(NamedTuple):
    demand: Demand
    node: int


def with_loops(draft: Draft, gates: Gates, units: list[Unit]) -> list[Unit]:
    """The same nodes in the same order, with each long repetition as one unit with rounds."""
    items = []
    for unit in units:
        demand = Demand(unit.phase, unit.guard, unit.gate)
        items += [_Item(demand, part) for index in unit.nodes for part in _parts(draft, index)]
    letters = _letters(draft, items)
    starts = list(itertools.accumulate(map(len, letters), initial=0))
    found, done = [], 0
    for match in _REPEAT.finditer("".join(letters)):
        start, second, end = (bisect.bisect_left(starts, i) for i in (*match.span(1), match.end()))
        # The first round is left out: it often reads other things than the rest.
        first, length = _next_branch(items, second, second - start), second - start
        end -= (end - first) % length
        rounds = [items[at : at + length] for at in range(first, end, length)]
        if _suit_a_loop(draft.graph, rounds):
            found += [*_units(items[done:first]), _loop(gates, rounds)]
            done = end
    return found + _units(items[done:])


def _next_branch(items: list[_Item], start: int, length: int) -> int:
    """Where the demand first changes within a round, or else the round's start."""
    positions = range(start, start + length)
    return next((at for at in positions if items[at].demand != items[at - 1].demand), start)


def _parts(draft: Draft, index: int) -> list[int]:
    """A node alone, or for a long join a store for each operand."""
    node = draft.graph.nodes[index]
    if node.op is not Op.JOIN or node.spans.count(1) < _SHORTEST * _FEWEST:
        return [index]
    if index not in draft.places:
        draft.places[index] = draft.layout.room_for(draft.graph, index)
    # The arrays go first, so that no reader of the join is fused with the loop that stores one.
    parts = sorted(parts_of(node, draft.places[index]), key=lambda part: -part.source.size)
    return [draft.store(*source, target) for source, target in parts]


def _letters(draft: Draft, items: list[_Item]) -> list[str]:
    """A letter for each node. One with a branch is slow to compile, so filler lengthens it."""
    numbers: dict[Hashable, int] = {}
    source = functools.cache(functools.partial(_source, draft))
    letters, last_gate = [], ONE
    for (phase, guard, gate), index in items:
        node, is_new_gate = draft.graph.nodes[index], gate != last_gate
        last_gate = gate
        if node.op.kind is Kind.CONTROL or node.op in (Op.RESULT, Op.PYTHON):
            letters.append(_BARRIER)
            continue
        branch = phase, guard, gate == ONE, is_new_gate
        operation = node.op, node.size, node.spans, _fixed_payload(node)
        form = branch, operation, *map(source, node.args)
        letter = chr(_FIRST_LETTER + numbers.setdefault(form, len(numbers)))
        has_branch = is_new_gate or node.op in (Op.CHECK, Op.FLAG) or node.size > 1
        letters.append(letter.ljust(_SHORTEST, _FILLER) if has_branch else letter)
    return letters


def _source(draft: Draft, ref: Ref) -> Hashable:
    """Where code finds an operand."""
    op, place = draft.graph.node(ref).op, draft.places.get(ref >> SHIFT)
    if op in (*IMMEDIATE, Op.TABLE, Op.EMPTY):
        return op
    return place.area if place else Area.MEMORY


def _fixed_payload(node: Node) -> Hashable:
    """The part of a payload that all rounds must share."""
    if isinstance(node.payload, Span):
        return node.payload.start.area, node.payload.size, node.payload.period
    if isinstance(node.payload, Place):
        return node.payload.area
    return node.payload if node.op in (Op.MATMUL, Op.FLAG) else None


def _suit_a_loop(graph: Graph, rounds: Sequence[Sequence[_Item]]) -> bool:
    """Each operand must be the same node of its own round in all rounds, or in none."""
    positions = [{index: at for at, (_, index) in enumerate(items)} for items in rounds]
    loaded: set[tuple[Ref, ...]] = set()
    for column in zip(*rounds, strict=True):
        for refs in zip(*(graph.nodes[index].args for _, index in column), strict=True):
            own = {within.get(ref >> SHIFT) for within, ref in zip(positions, refs, strict=True)}
            if own != {None} and (len(own) > 1 or len({ref & ELEMENT for ref in refs}) > 1):
                return False
            if own == {None} and refs[0] not in graph.constants and len(set(refs)) > 1:
                loaded.add(refs)
    # Straight code keeps a value in a register for all who read it, as in a banded product.
    return len(loaded) * len(rounds) < _MOST_LOADS * len(set().union(*loaded)) or not loaded


def _units(items: Sequence[_Item]) -> list[Unit]:
    return cut_into_units([index for _, index in items], [demand for demand, _ in items])


def _loop(gates: Gates, rounds: list[list[_Item]]) -> Unit:
    """It tests the guard and the gate that all its nodes share, and they test the others."""
    demands, nodes = zip(*itertools.chain(*rounds), strict=True)
    guards = {demand.guard for demand in demands}
    guard = guards.pop() if len(guards) == 1 else ALWAYS
    gate = functools.reduce(gates.common, {demand.gate for demand in demands})
    return Unit(demands[0].phase, guard, gate, list(nodes), [_units(items) for items in rounds])
