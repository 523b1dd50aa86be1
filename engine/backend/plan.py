"""Lays a program out in memory, and lists what each generated function computes.

The areas of memory are `x` (continuous states) and `dx` (their derivatives), `memory` (a fault
record, parameters, discrete states, holds and scratch), `row` (the row being recorded) and
`tables` (constants, shared between runs).
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..errors import StopRun
from ..frontend.columns import Columns
from ..frontend.program import Check, Program, Variable
from ..ir import arrays
from ..ir.graph import ELEMENT, LARGE, SHIFT, ZERO, Node, Ref, Refs, nodes_of, run_of
from ..ir.ops import Elements, Op, Place, Span
from ..model.nan import not_finite
from ..model.parameters import ParameterKey
from ..model.signals import Port
from ..model.timing import Clock
from .layout import Layout
from .roll import Roller
from .routines import Routine, RoutineBuilder, Site
from .schedule import (
    ALWAYS,
    LAST,
    Demand,
    Unit,
    changes,
    either,
    schedule,
)

_INSPECT, _OUTPUTS, _RECORDED, _STOP, _UPDATE, _COMMIT, _COMMITTED = range(-1, 6)


class Plan:
    def __init__(self, program: Program, columns: Columns, batched: bool) -> None:
        self.program = program
        self.freezes_rows = batched and any(isinstance(c.error, StopRun) for c in program.checks)
        """Whether each tick is recorded until a run ends: a lane cannot go back for its last row.
        """
        self.graph = program.graph
        self.places: dict[int, Place] = {}
        self.layout = Layout()
        self.sizes, self.reserve = self.layout.sizes, self.layout.reserve
        self.table_memory = self.layout.table_memory
        self._builder = RoutineBuilder(self.layout, masked=batched)
        self._sites: dict[int, Site] = {}
        self.causes: list[Check | Place] = []
        """What each fault code means: a failed check, or NaN from that place on."""
        self.rests: dict[ParameterKey, np.ndarray] = {}
        """In float32 C: where memory holds the further digits of parameters that need them."""
        self._tick: dict[int, Demand] = {}
        for refs in program.parameters.values():
            self._settle(refs, "memory")
        flow = self._flow()
        self._updates()
        self._outputs(columns)
        self.functions = self._functions(flow)

    def _settle(self, refs: Refs, area: str) -> None:
        for index in dict.fromkeys(nodes_of(refs)):
            self.places[index] = self.reserve(area, self.graph.nodes[index].size)

    def place(self, ref: Ref) -> Place:
        area, offset = self.places[ref >> SHIFT]
        return Place(area, offset + (ref & ELEMENT))

    def area(self, variable: Variable) -> str:
        return self.place(int(variable.refs.flat[0])).area

    def offsets(self, refs: Refs) -> np.ndarray:
        """Where the elements of a variable are, within their area."""
        flat = refs.ravel()
        if flat.size >= LARGE:
            return self.place(int(flat[0])).offset + np.arange(flat.size).reshape(refs.shape)
        return np.array([self.place(ref).offset for ref in flat.tolist()]).reshape(refs.shape)

    def _stores(self, refs: Refs, area: str, offsets: Any) -> list[int]:
        """Nodes that write `refs` to `offsets`: one loop for each long run of those."""
        refs, offsets, stores = refs.ravel(), np.ravel(offsets), []
        order = np.argsort(offsets)
        for run in np.split(order, np.flatnonzero(np.diff(offsets[order]) != 1) + 1):
            size = run.size if run.size >= LARGE else 1
            sources = [arrays.pack(self.graph, refs[run])] if size > 1 else refs[run].tolist()
            for ref, offset in zip(sources, offsets[run].tolist(), strict=False):
                node = Node(
                    Op.STORE, (ref,), size, (size,) if size > 1 else (), Place(area, offset)
                )
                stores.append(self.graph.add(node) >> SHIFT)
                self.places[stores[-1]] = Place(area, offset)
        return stores

    def _assign(self, assignments: Iterable[tuple[Variable, Refs]]) -> list[int]:
        """Nodes that give variables new values."""
        by_area = collections.defaultdict(list)
        for variable, value in assignments:
            by_area[self.area(variable)].append(
                (value.ravel(), self.offsets(variable.refs).ravel())
            )
        stores = []
        for area, pairs in by_area.items():
            # A large value keeps its own loop, so that it is not copied first.
            small = [pair for pair in pairs if pair[0].size < LARGE]
            joined = [tuple(map(np.concatenate, zip(*small, strict=True)))] if small else []
            for refs, offsets in joined + [pair for pair in pairs if pair[0].size >= LARGE]:
                stores += self._stores(refs, area, offsets)
        return stores

    def _demand(self, node: Node, demand: Demand) -> None:
        self._tick[self.graph.add(node) >> SHIFT] = demand

    def _check(self, check: Check) -> int:
        self.causes.append(check)
        return self.graph.add(Node(Op.CHECK, (check.condition,), payload=len(self.causes))) >> SHIFT

    def _scan(self, start: Place, demand: Demand) -> None:
        """Fail at NaN or infinity from `start` to the present end of its area."""
        if size := self.sizes[start.area] - start.offset:
            self.causes.append(start)
            self._demand(Node(Op.CHECK_FINITE, payload=Span(start, size, len(self.causes))), demand)

    def _flow(self) -> list[int]:
        """Lay out the continuous states. Returns the nodes that a solver stage must compute."""
        states: list[Ref] = []
        rates: list[Ref] = []
        large = []
        for state in self.program.states:
            if state.derivative is not None and state.refs.size >= LARGE:
                large.append((state, state.derivative))
            elif state.derivative is not None:
                states += state.refs.ravel().tolist()
                rates += state.derivative.ravel().tolist()
        roller = Roller(self.graph, changes(self.graph, (ref >> SHIFT for ref in rates)))
        groups = roller.groups(rates)
        for position in (position for group in groups for position in group):
            self.places[states[position] >> SHIFT] = self.reserve("x", 1)
        whole = self.graph.add(
            Node(Op.STATE, size=max(len(states), 1), payload=Elements("all small states"))
        )
        self.places[whole >> SHIFT] = Place("x", 0)
        in_memory = {ref: whole + self.place(ref).offset for ref in states}
        roots = []
        for group in groups:
            rolled = roller.roll(tuple(rates[position] for position in group), in_memory)
            offsets = self.place(states[group[0]]).offset + np.arange(len(group))
            roots += self._stores(np.broadcast_to(rolled, len(group)), "dx", offsets)
        for state, rate in large:
            self._settle(state.refs, "x")
            roots += self._stores(rate, "dx", self.offsets(state.refs))
        self._scan(Place("x", 0), Demand(_INSPECT, ALWAYS))
        checks = [check for check in self.program.checks if check.in_stages and roots]
        return roots + [self._check(check) for check in checks]

    def _updates(self) -> None:
        by_clock: dict[Clock, list[Variable]] = collections.defaultdict(list)
        for state in self.program.states:
            is_in_place = self._written_in_place(state) or self._added_in_place(state)
            if state.derivative is None and not is_in_place:
                by_clock[state.clock].append(state)
        for clock, states in by_clock.items():
            start = Place("memory", self.sizes["memory"])
            for state in (state for state in states if not state.is_latch):
                self._settle(state.refs, "memory")
            self._scan(start, Demand(_COMMITTED, frozenset([clock])))
            for state in (state for state in states if state.is_latch):
                self._settle(state.refs, "memory")
        for state in self.program.states:
            commit = Demand(_COMMIT, frozenset([state.clock]))
            if writes := self._written_in_place(state):
                self._settle(state.refs, "memory")
                self._pokes(state, writes, commit)
            elif product := self._added_in_place(state):
                self._settle(state.refs, "memory")
                self._accumulate(state, product, commit)
            elif state.next is not None:
                self._tick |= dict.fromkeys(
                    self._assign([(state, self._snapshot(state.next))]), commit
                )

    def _written_in_place(self, state: Variable) -> list[tuple[Ref, Ref]]:
        """The (index, value) pairs of an update that changes a few elements of a large state."""
        if state.next is None or state.refs.size < LARGE or state.derivative is not None:
            return []
        start = arrays.pack(self.graph, state.next)
        base, writes = arrays.writes_of(self.graph, start, state.refs.size)
        return writes if base == state.refs.flat[0] else []

    def _added_in_place(self, state: Variable) -> Node | None:
        """The outer product of an update that adds just that to a large state."""
        if state.next is None or state.refs.size < LARGE or state.derivative is not None:
            return None
        start = arrays.pack(self.graph, state.next)
        return arrays.added_outer(self.graph, start, int(state.refs.flat[0]), state.refs.size)

    def _accumulate(self, state: Variable, product: Node, commit: Demand) -> None:
        factors = tuple(int(self._snapshot(run_of(*factor))[0]) for factor in product.operands())
        error = not_finite("its state")
        self.causes.append(Check(state.block, "update", ZERO, error, state.clock, False))
        start = self.place(int(state.refs.flat[0]))
        span = Span(start, state.refs.size, len(self.causes), period=state.clock.period)
        self._demand(Node(Op.ADD_OUTER, factors, 1, product.spans, span), commit)

    def _pokes(self, state: Variable, writes: list[tuple[Ref, Ref]], commit: Demand) -> None:
        target = self.place(int(state.refs.flat[0])), state.refs.size
        for number, write in enumerate(writes):
            index, value = (int(self._snapshot(np.array(ref))) for ref in write)
            self._demand(
                Node(Op.STORE_ELEMENT, (index, value), payload=Span(*target, order=number)), commit
            )
            difference = self.graph.scalar(Op.SUB, value, value)
            check = Check(
                state.block, "update", difference, not_finite("its state"), state.clock, False
            )
            self._tick[self._check(check)] = commit

    def _snapshot(self, refs: Refs) -> Refs:
        """`refs`, with states copied first: another state's update may overwrite them."""
        if refs.size >= LARGE:
            start = arrays.pack(self.graph, refs)
            if self.graph.node(start).op is Op.STATE:
                start = self.graph.add(Node(Op.COPY, (start,), refs.size, (refs.size,)))
            return run_of(start, refs.size)
        copies = [
            self.graph.add(Node(Op.COPY, (ref,))) if self.graph.node(ref).op is Op.STATE else ref
            for ref in refs.ravel().tolist()
        ]
        return np.array(copies, dtype=np.int64).reshape(refs.shape)

    def _outputs(self, columns: Columns) -> None:
        for hold in self.program.holds:
            self._settle(hold.refs, "memory")
            self._tick |= dict.fromkeys(
                nodes_of(hold.refs), Demand(_OUTPUTS, frozenset([hold.clock]))
            )
        for check in self.program.checks:
            if check.method in ("output", "update"):
                phase = _OUTPUTS if check.method == "output" else _UPDATE
                # A stop must not hide NaN in the last row.
                phase = _STOP if isinstance(check.error, StopRun) else phase
                on_tick = dataclasses.replace(check, in_stages=False)
                self._tick[self._check(on_tick)] = Demand(phase, frozenset([check.clock]))
        every = frozenset([Clock(self.program.settings.record_every)])
        recording = ALWAYS if self.freezes_rows else either(every, frozenset([LAST]))
        for port, positions in columns.positions.items():
            recorded = positions >= 0
            stores = self._stores(self.program.signals[port][recorded], "row", positions[recorded])
            self._tick |= dict.fromkeys(stores, Demand(_OUTPUTS, recording))
        self.sizes["row"] = len(columns.labels)
        self._scan(Place("row", 0), Demand(_RECORDED, recording))

    def _functions(self, flow: list[int]) -> dict[str, Routine]:
        graph, program = self.graph, self.program
        changing = changes(graph, [*flow, *self._tick])
        # What cannot change within a step is computed before it, not in each stage.
        in_stages = {
            index for index in graph.ancestors(flow, opaque=Op.HOLD) if changing[index] is None
        }
        before = {
            ref >> SHIFT for index in in_stages.union(flow) for ref in graph.nodes[index].args
        }
        before = {index for index in before - in_stages if graph.nodes[index].args}
        for index in before:
            if graph.nodes[index].op is not Op.HOLD:
                self._tick[index] = Demand(_UPDATE, ALWAYS)
        flow_units = schedule(graph, dict.fromkeys(flow, Demand(0, ALWAYS)), available=before)
        tick_units = schedule(graph, self._tick, changing, compute_phase={_COMMIT: _UPDATE})
        tick = self._function(tick_units, before)
        start = self._assign((v, v.initial) for v in (*program.states, *program.holds))
        start += [self._check(check) for check in program.checks if check.method == "initial_state"]
        return {
            "start": self._function(schedule(graph, dict.fromkeys(start, Demand(0, ALWAYS)))),
            "outputs": dataclasses.replace(
                tick, units=[u for u in tick.units if u.phase < _UPDATE]
            ),
            "update": dataclasses.replace(
                tick, units=[u for u in tick.units if u.phase >= _UPDATE]
            ),
            "derivative": self._function(flow_units),
        }

    def _function(self, units: list[Unit], exported: Iterable[int] = ()) -> Routine:
        return self._builder.routine(self.graph, units, self.places, self._sites, set(exported))

    def probe(self) -> tuple[Routine, dict[Port, np.ndarray]]:
        """A function that writes every signal to `row`, and where it writes each."""
        roots, positions, width = [], {}, 0
        for port, refs in self.program.signals.items():
            positions[port] = np.arange(width, width + refs.size).reshape(refs.shape)
            roots += self._stores(refs, "row", positions[port])
            width += refs.size
        units = schedule(self.graph, dict.fromkeys(roots, Demand(0, ALWAYS)))
        return self._function(units), positions
