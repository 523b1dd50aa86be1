"""Lays the continuous states out in `x`, and adds the nodes that a solver's stage computes.

The states of a subsystem lie together, so that the solver can skip them while it is disabled.
Within such a segment, those whose derivatives have one form lie together, and share a loop.
"""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..frontend.program import Program, Variable
from ..ir.graph import LARGE, ONE, SHIFT, Node, Ref, Refs, nodes_of
from ..ir.ops import Area, Elements, Op, Place
from .adaptive.watch import Watch
from .draft import Draft
from .gates import Gates
from .plan import Segment
from .schedule import changes
from .vectorize import Vectorizer

_LEAST_STATES = 4
"""The solver sums fewer than these faster than it would test their gate."""


class Continuous(NamedTuple):
    segments: list[Segment]
    roots: dict[int, Ref]
    """The effects of a stage, each with its gate."""
    watched: dict[Watch, Segment]
    """Where a stage leaves the watched values in `dx`, after the derivatives."""


class _State(NamedTuple):
    variable: Variable
    rate: Refs


def plan_continuous(
    draft: Draft, program: Program, gates: Gates, watched: Mapping[Watch, Refs] | None
) -> Continuous:
    """With `watched`, a stage cannot fail: it computes those values in place of its checks."""
    states = [_State(s, s.derivative) for s in program.states if s.derivative is not None]
    if not states:
        return Continuous([], {}, {})
    in_stages = [check for check in program.checks if check.in_stages and watched is None]
    checks = {draft.check(check): gates.of_check(check) for check in in_stages}
    watched = watched or {}
    others = [(index, watch.gate) for watch, refs in watched.items() for index in nodes_of(refs)]
    small = (state.rate for state in states if state.rate.size < LARGE)
    vectorizable = [index for rate in small for index in nodes_of(rate)]
    changing = changes(draft.graph, [*vectorizable, *(index for index, _ in others)])
    vectorizer = Vectorizer(draft.graph, changing, gates.tested)
    segments = []
    roots: dict[int, Ref] = {}
    in_memory: dict[Ref, Ref] = {}
    columns: list[tuple[list[Ref], int, Ref]] = []
    for gate, members in _by_gate(states, [*checks.items(), *others], gates).items():
        start = draft.end_of(Area.X).offset
        for rates, first in _allocate_small(draft, vectorizer, members, in_memory):
            columns.append((rates, first, gate))
        for variable, rate in members:
            if rate.size >= LARGE:
                draft.allocate(variable.refs, Area.X)
                target = Place(Area.DX, draft.start_of(variable).offset)
                roots |= dict.fromkeys(draft.store_run(rate, target), gate)
        segments.append(Segment(start, draft.end_of(Area.X).offset - start, gate))
    for rates, first, gate in columns:
        array = np.broadcast_to(vectorizer.array(tuple(rates), in_memory), len(rates))
        roots |= dict.fromkeys(draft.store_run(array, Place(Area.DX, first)), gate)
    draft.layout.reserve(Area.DX, draft.end_of(Area.X).offset)
    stretches = {}
    for watch, refs in watched.items():
        stretches[watch] = Segment(draft.end_of(Area.DX).offset, refs.size, watch.gate)
        stores = _store_watched(draft, vectorizer, refs, in_memory)
        roots |= dict.fromkeys(stores, watch.gate)
    return Continuous(segments, roots | checks, stretches)


def _store_watched(
    draft: Draft, vectorizer: Vectorizer, refs: Refs, in_memory: Mapping[Ref, Ref]
) -> list[int]:
    """Their order does not matter."""
    is_single = np.array([draft.graph.node(ref).size == 1 for ref in refs.tolist()])
    single = refs[is_single].tolist()
    columns = (tuple(single[at] for at in group) for group in vectorizer.groups(single))
    parts = [
        np.broadcast_to(vectorizer.array(column, in_memory), len(column)) for column in columns
    ]
    stores = []
    for part in (*parts, refs[~is_single]):
        start = draft.layout.reserve(Area.DX, part.size)
        stores += draft.store_run(part, start)
    return stores


def _by_gate(
    states: list[_State], others: list[tuple[int, Ref]], gates: Gates
) -> dict[Ref, list[_State]]:
    """The states by gate. While that is 0 they stand still, and no stage needs their values."""
    if not gates.tested:
        return {ONE: states}
    own = [gates.of_derivative(state.variable) for state in states]
    rates = [(i, gate) for s, gate in zip(states, own, strict=True) for i in nodes_of(s.rate)]
    needed = gates.of_ancestors([*rates, *others])
    found = []
    for state, gate in zip(states, own, strict=True):
        for index in nodes_of(state.variable.refs):
            gate = gates.common(gate, needed.get(index, gate))
        found.append((gate, state))
    sizes = ((gate, state.rate.size) for gate, state in found)
    takers = gates.merged(sizes, _LEAST_STATES)
    groups = collections.defaultdict(list)
    for gate, state in found:
        groups[takers[gate]].append(state)
    return groups


def _allocate_small(
    draft: Draft, vectorizer: Vectorizer, members: Sequence[_State], in_memory: dict[Ref, Ref]
) -> list[tuple[list[Ref], int]]:
    """Returns each group of like derivatives, and the offset of its first state.

    `in_memory` gets each of the states as an element of one array.
    """
    small = [state for state in members if state.rate.size < LARGE]
    states = [ref for state in small for ref in state.variable.refs.ravel().tolist()]
    rates = [ref for state in small for ref in state.rate.ravel().tolist()]
    start, groups = draft.end_of(Area.X), []
    whole = draft.graph.add(Node(Op.STATE, size=max(len(states), 1), payload=Elements(start)))
    draft.places[whole >> SHIFT] = start
    for group in vectorizer.groups(rates):
        groups.append(([rates[position] for position in group], draft.end_of(Area.X).offset))
        for state in (states[position] for position in group):
            place = draft.places[state >> SHIFT] = draft.layout.reserve(Area.X, 1)
            in_memory[state] = whole + place.offset - start.offset
    return groups
