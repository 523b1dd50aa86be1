"""Lays the discrete states out in `memory`, and adds the nodes that commit each state's update."""

from __future__ import annotations

import collections

import numpy as np

from ..frontend.jumps import jumps_on_tick
from ..frontend.program import Check, Program, Variable
from ..ir import arrays
from ..ir.graph import LARGE, ONE, ZERO, Graph, Node, Ref, Refs, run_of
from ..ir.ops import Area, Op, Span
from ..model.nan import not_finite
from ..model.settings import MAX_TICKS
from ..model.timing import Clock
from ..numerics import history
from .draft import Draft
from .gates import Gates, writes_in_place
from .layout import offsets_of
from .schedule import ALWAYS, AT_ONCE, Demand, Phase

_LEAST_CHECKED = 16
"""Fewer states than these are checked for NaN with their neighbours, enabled or not."""


def plan_updates(draft: Draft, program: Program, gates: Gates) -> dict[int, Demand]:
    """The effects, and when each runs."""
    graph = draft.graph
    by_clock: dict[Clock, list[tuple[Ref, Variable]]] = collections.defaultdict(list)
    gated = [(gates.of_update(state), state) for state in program.states]
    for gate, state in gated:
        is_history = state.name == history.RING
        if is_history or writes_in_place(graph, state) or _added_in_place(graph, state):
            # What writes it looks for NaN in the part that changes.
            draft.allocate(state.refs, Area.MEMORY)
        elif state.derivative is None:
            by_clock[state.clock].append((gate, state))
    roots: dict[int, Demand] = {}
    for clock, states in by_clock.items():
        checked = [(gate, state) for gate, state in states if not state.is_latch]
        roots |= _allocate_checked(draft, gates, clock, checked)
        for _, state in states:
            if state.is_latch:
                draft.allocate(state.refs, Area.MEMORY)
    for gate, state in gated:
        commit = Demand(Phase.COMMIT, frozenset([state.clock]), gate)
        roots |= dict.fromkeys(_commit(draft, state), commit)
    return roots


def _allocate_checked(
    draft: Draft, gates: Gates, clock: Clock, states: list[tuple[Ref, Variable]]
) -> dict[int, Demand]:
    """Lay the states of one clock out by gate. Returns the checks for NaN in them."""
    takers = gates.merged(((gate, state.refs.size) for gate, state in states), _LEAST_CHECKED)
    groups = collections.defaultdict(list)
    for gate, state in states:
        groups[takers[gate]].append(state)
    checks, first = {}, draft.end_of(Area.MEMORY)
    for gate, members in groups.items():
        start = draft.end_of(Area.MEMORY)
        for state in members:
            draft.allocate(state.refs, Area.MEMORY)
        check = draft.check_finite(start, draft.end_of(Area.MEMORY).offset - start.offset)
        checks[check] = Demand(Phase.CHECK_UPDATES, frozenset([clock]), gate)
    if groups.keys() - {ONE}:
        # A state may also be NaN from the start.
        check = draft.check_finite(first, draft.end_of(Area.MEMORY).offset - first.offset)
        checks[check] = Demand(Phase.CHECK_UPDATES, frozenset([Clock(MAX_TICKS, clock.offset)]))
    return checks


def _commit(draft: Draft, state: Variable) -> list[int]:
    if state.next is None:
        return []
    if writes := writes_in_place(draft.graph, state):
        return _write_elements(draft, state, writes)
    if product := _added_in_place(draft.graph, state):
        return [_add_outer(draft, state, product)]
    return _overwrite(draft, state, state.next)


def plan_jumps(draft: Draft, program: Program) -> dict[int, Demand]:
    """The effects of the jumps on a tick."""
    jumps = jumps_on_tick(draft.graph, program)
    roots = dict.fromkeys(map(draft.check, jumps.checks), AT_ONCE)
    for state, values in jumps.values:
        roots |= dict.fromkeys(_overwrite(draft, state, values), Demand(Phase.COMMIT, ALWAYS))
    return roots


def _overwrite(draft: Draft, state: Variable, values: Refs) -> list[int]:
    values = _snapshot(draft.graph, values)
    if state.derivative is None or state.refs.size >= LARGE:
        return draft.store_run(values, draft.start_of(state))
    # `continuous` may have parted the elements of a small state.
    return draft.scatter(values, Area.X, offsets_of(draft.places, state.refs))


def _added_in_place(graph: Graph, state: Variable) -> Node | None:
    """The outer product of an update that adds just that to a large state."""
    if state.next is None or state.refs.size < LARGE or state.derivative is not None:
        return None
    start = arrays.pack(graph, state.next)
    return arrays.added_outer(graph, start, int(state.refs.flat[0]), state.refs.size)


def _add_outer(draft: Draft, state: Variable, product: Node) -> int:
    factors = tuple(int(_snapshot(draft.graph, run_of(*run))[0]) for run in product.operands())
    fault = draft.fault_code(_nan_check(state, ZERO))
    span = Span(draft.start_of(state), state.refs.size, fault, period=state.clock.period)
    return draft.add(Node(Op.ADD_OUTER, factors, 1, product.spans, span))


def _write_elements(draft: Draft, state: Variable, writes: list[tuple[Ref, Ref]]) -> list[int]:
    effects = []
    for number, write in enumerate(writes):
        index, value = _snapshot(draft.graph, np.array(write)).tolist()
        span = Span(draft.start_of(state), state.refs.size, order=number)
        effects.append(draft.add(Node(Op.STORE_ELEMENT, (index, value), payload=span)))
        # A number less itself is 0 just if it is finite.
        effects.append(draft.check(_nan_check(state, draft.graph.scalar(Op.SUB, value, value))))
    return effects


def _nan_check(state: Variable, condition: Ref) -> Check:
    return Check(state.block, "update", condition, not_finite("its state"), state.clock, False)


def _snapshot(graph: Graph, refs: Refs) -> Refs:
    """`refs`, with states copied first: another state's update may overwrite them."""
    if refs.size >= LARGE:
        start = arrays.pack(graph, refs)
        if graph.node(start).op is Op.STATE:
            start = graph.add(Node(Op.COPY, (start,), refs.size, (refs.size,)))
        return run_of(start, refs.size)
    copies = [
        graph.add(Node(Op.COPY, (ref,))) if graph.node(ref).op is Op.STATE else ref
        for ref in refs.ravel().tolist()
    ]
    return np.array(copies, dtype=np.int64).reshape(refs.shape)
