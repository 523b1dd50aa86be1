"""Makes the Plan of a Program, which it leaves as it is.

It collects the effects of a tick and of a solver's stage, each with a demand that says when it
runs. `schedule` turns those into units of code, and `routines` finds memory for their values.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Set
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from ..errors import StopRun
from ..frontend.columns import Columns
from ..frontend.hybrid.adaptation import Hybrid
from ..frontend.program import Check, Program
from ..ir.graph import ONE, SHIFT, Graph, Ref
from ..ir.ops import Area, Op, Place
from ..model.signals import Port
from ..numerics.solvers import WORK
from .adaptive import doubt
from .adaptive.steady import roots_of, steady_nodes
from .adaptive.watch import watched_values
from .continuous import Continuous, plan_continuous
from .draft import Draft
from .gate_choice import find_gates
from .gates import Gates
from .layout import Layout, work_offset
from .plan import Adaptive, Plan
from .repeats import with_loops
from .routines import Routine, RoutineBuilder, Site
from .schedule import (
    ALWAYS,
    AT_ONCE,
    Demand,
    Guard,
    Phase,
    Unit,
    changes,
    schedule,
    when_recorded,
)
from .updates import plan_jumps, plan_updates


def make_plan(
    program: Program, hybrid: Hybrid | None, columns: Columns, batched: bool, with_rounds: bool
) -> Plan:
    """`batched` is for runs in lanes. `with_rounds` is for a back end that can write those."""
    program = hybrid.program if hybrid else program
    draft = Draft(program.graph, Layout())
    for refs in program.parameters.values():
        draft.allocate(refs, Area.MEMORY)
    recorded = (program.signals[port][at >= 0] for port, at in columns.positions.items())
    gates = find_gates(draft.graph, program, recorded)
    adaptive = doubt.lay_out(draft, hybrid) if hybrid else None
    watched = watched_values(draft.graph, hybrid.switches, gates) if hybrid else None
    continuous = plan_continuous(draft, program, gates, watched)
    draft.layout.reserve(Area.WORK, work_offset(draft.layout.sizes, len(WORK)))
    tick = {
        draft.check_finite(Place(Area.X, start), size): Demand(Phase.CHECK_STEP, ALWAYS, gate)
        for start, size, gate in continuous.segments
    }
    tick |= plan_updates(draft, program, gates)
    tick |= _holds_and_checks(draft, program, gates)
    freezes_rows = batched and any(isinstance(check.error, StopRun) for check in program.checks)
    recording = ALWAYS if freezes_rows else when_recorded(program.settings.record_every)
    tick |= _row(draft, program, columns, recording)
    routines = _routines(draft, program, gates, tick, continuous, adaptive, batched, with_rounds)
    return Plan(
        program=program,
        graph=draft.graph,
        routines=MappingProxyType(routines),
        places=MappingProxyType(draft.places),
        sizes=MappingProxyType(draft.layout.sizes),
        tables=MappingProxyType(draft.layout.tables),
        gates=gates,
        segments=tuple(continuous.segments),
        causes=tuple(draft.causes),
        freezes_rows=freezes_rows,
        adaptive=adaptive,
    )


class Probe(NamedTuple):
    plan: Plan
    """Its one routine is `probe`. Its areas start as those of the run, and are longer."""
    positions: dict[Port, np.ndarray]
    """Where in `row` it writes each signal."""


def make_probe(plan: Plan) -> Probe:
    """The plan of a function that computes every signal from the memory of a single run."""
    draft, roots, positions = Draft(plan.graph, Layout(plan.sizes, plan.tables)), [], {}
    draft.places |= plan.places
    draft.layout.sizes[Area.ROW] = 0
    for port, refs in plan.program.signals.items():
        start = draft.layout.reserve(Area.ROW, refs.size)
        positions[port] = start.offset + np.arange(refs.size).reshape(refs.shape)
        roots += draft.store_run(refs, start)
    units = with_loops(draft, plan.gates, schedule(draft.graph, dict.fromkeys(roots, AT_ONCE)))
    builder = RoutineBuilder(draft.layout, masked=False)
    routine = builder.routine(draft.graph, units, draft.places, {})
    probing = dataclasses.replace(
        plan,
        graph=draft.graph,
        routines=MappingProxyType({"probe": routine}),
        places=MappingProxyType(draft.places),
        sizes=MappingProxyType(draft.layout.sizes),
        tables=MappingProxyType(draft.layout.tables),
    )
    return Probe(probing, positions)


def _holds_and_checks(draft: Draft, program: Program, gates: Gates) -> dict[int, Demand]:
    for hold in program.holds:
        draft.allocate(hold.refs, Area.MEMORY)
    roots = {
        index: Demand(Phase.OUTPUTS, frozenset([draft.graph.nodes[index].payload.clock]), gate)
        for index, gate in gates.of_holds(program).items()
    }
    checks: dict[tuple[Ref, Demand], Check] = {}
    for check in program.checks:
        if check.method in ("output", "update"):
            phase = Phase.OUTPUTS if check.method == "output" else Phase.UPDATE
            phase = Phase.STOP if isinstance(check.error, StopRun) else phase
            demand = Demand(phase, frozenset([check.clock]), gates.of_check(check))
            # Of like checks, only the first can fail the run.
            checks.setdefault((check.condition, demand), check)
    for (_, demand), check in checks.items():
        roots[draft.check(dataclasses.replace(check, in_stages=False))] = demand
    return roots


def _row(draft: Draft, program: Program, columns: Columns, recording: Guard) -> dict[int, Demand]:
    roots: dict[int, Demand] = {}
    width = len(columns.labels)
    start = draft.layout.reserve(Area.ROW, width)
    for port, positions in columns.positions.items():
        recorded = positions >= 0
        stores = draft.scatter(program.signals[port][recorded], Area.ROW, positions[recorded])
        roots |= dict.fromkeys(stores, Demand(Phase.OUTPUTS, recording))
    if width:
        roots[draft.check_finite(start, width)] = Demand(Phase.CHECK_ROW, recording)
    return roots


def _routines(
    draft: Draft,
    program: Program,
    gates: Gates,
    tick: Mapping[int, Demand],
    continuous: Continuous,
    adaptive: Adaptive | None,
    batched: bool,
    with_rounds: bool,
) -> dict[str, Routine]:
    graph, builder = draft.graph, RoutineBuilder(draft.layout, masked=batched)
    sites: dict[int, Site] = {}

    def routine(units: list[Unit], exported: Set[int] = frozenset()) -> Routine:
        units = with_loops(draft, gates, units) if with_rounds else units
        return builder.routine(graph, units, draft.places, sites, exported)

    stage_roots, read_by_steps = continuous.roots, []
    changing = changes(graph, [*stage_roots, *tick])
    hoisted = _hoisted(graph, stage_roots.keys(), changing)
    if adaptive:
        steady = [i for i in steady_nodes(adaptive.hybrid.switches) if graph.nodes[i].args]
        changing |= changes(graph, steady)
        hoisted |= set(steady)
        read_by_steps = [(index, ONE) for index in roots_of(adaptive.hybrid.switches)]
    needed = gates.of_ancestors([*stage_roots.items(), *read_by_steps]) if gates.tested else {}
    before_stages = {
        index: Demand(Phase.UPDATE, ALWAYS, needed.get(index, ONE))
        for index in hoisted
        if graph.nodes[index].op is not Op.HOLD
    }
    units = schedule(graph, {**tick, **before_stages}, gates, changing)
    jumps = [
        unit._replace(phase=Phase.JUMP) for unit in schedule(graph, plan_jumps(draft, program))
    ]
    each_tick = routine(sorted(units + jumps, key=lambda unit: unit.phase), hoisted)
    stage = {index: AT_ONCE._replace(gate=gate) for index, gate in stage_roots.items()}
    start = draft.initialize((*program.states, *program.holds))
    start += [draft.check(check) for check in program.checks if check.method == "initial_state"]
    tests = {}
    if adaptive:
        start += doubt.initialize(draft, adaptive)
        roots = doubt.plan_tests(draft, adaptive, continuous.segments, continuous.watched)
        tests["test"] = routine(schedule(graph, roots, gates))
    outputs = [unit for unit in each_tick.units if unit.phase < Phase.UPDATE]
    return {
        "start": routine(schedule(graph, dict.fromkeys(start, AT_ONCE))),
        "outputs": dataclasses.replace(each_tick, units=outputs),
        "update": dataclasses.replace(each_tick, units=each_tick.units[len(outputs) :]),
        "derivative": routine(schedule(graph, stage, gates, available=hoisted)),
        **tests,
    }


def _hoisted(graph: Graph, stage_roots: Set[int], changing: Mapping[int, Guard | None]) -> set[int]:
    """What the stages read that cannot change within a step, and so is computed before it."""
    changing_within = {
        i for i in graph.ancestors(stage_roots, opaque=Op.HOLD) if changing[i] is None
    }
    read = {
        ref >> SHIFT for index in changing_within | stage_roots for ref in graph.nodes[index].args
    }
    return {index for index in read - changing_within if graph.nodes[index].args}
