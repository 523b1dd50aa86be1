"""The plan of the code that takes over a doubted tick: the solver, traced around the equations.

Its routines `review` and `substep` read the solver's `Progress` from memory, and write it back.
The stiff and the sliding part can be left out. A routine that comes to need one then changes
nothing, and asks for it. So the results do not depend on which parts there are.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from ...frontend.hybrid.histories import History, recorded_elements
from ...ir import arrays, control
from ...ir.functions import Call, Function
from ...ir.graph import ONE, SHIFT, Node, Refs, run_of
from ...ir.ops import Area, Elements, Op, Place, Span
from ...numerics import history
from ...numerics.accuracy import smaller
from ...numerics.adaptive import Solver
from ...numerics.hybrid import FREE
from ...numerics.progress import DONE, STEPPING, Progress
from ...numerics.records import by_path, like
from ...tracing.control import TracedFlow
from ...tracing.lean import lean_dispatch
from ...tracing.traced import Tracer
from ..draft import Draft
from ..layout import Layout
from ..plan import Plan
from ..routines import RoutineBuilder, Site
from ..schedule import ALWAYS, Demand, Phase, schedule
from .equations import Equations
from .system import GraphSystem

_LEAST_LOOPED = 4
"""Short vectors stay loops too, so that the code is quick to compile."""


class Part(enum.IntFlag):
    NONE = 0
    STIFF = 2
    SLIDING = 4
    ALL = STIFF | SLIDING


class Careful(NamedTuple):
    plan: Plan
    """Its `work` and its tables start as those of the run, and are longer. It alone has `local`."""
    places: dict[str, Place]
    """By path: those of `Progress`. They do not depend on the parts."""
    requests: dict[Part, Place]
    """For each part that is left out: where a routine leaves 1 if it needs that."""


def plan_careful(plan: Plan, parts: Part, batched: bool) -> Careful:
    return _Planner(plan, parts).careful(batched)


class _Planner:
    def __init__(self, plan: Plan, parts: Part) -> None:
        assert plan.adaptive
        self.plan, self.adaptive, self.hybrid = plan, plan.adaptive, plan.adaptive.hybrid
        self.layout = Layout(plan.sizes, plan.tables, scratch=Area.LOCAL, steady=plan.places)
        self.tracer = Tracer(lean_dispatch)
        self.draft = Draft(self.tracer.graph, self.layout)
        self.graph = self.tracer.graph = self.draft.graph
        self.graph.large = _LEAST_LOOPED
        self.places = dict(self.adaptive.places) | {"x": Place(Area.X, 0)}
        self.memory = [plan.offsets(state.refs).ravel() for state in self.hybrid.switches.memory]
        self.before = self._progress()
        may_touch = self.hybrid.surfaces.may_touch.any()
        wanted = [Part.STIFF, Part.SLIDING] if may_touch else [Part.STIFF]
        slots = {part: self.layout.reserve(Area.WORK, 1) for part in wanted}
        self.requests = {part: place for part, place in slots.items() if part not in parts}
        equations = Equations(self.hybrid, plan.flowing_offsets(), Part.SLIDING in parts)
        system = GraphSystem(equations, self._call, Part.STIFF in parts)
        self.solver = Solver(
            TracedFlow(self.tracer), system, self.hybrid.accuracy, self._recording()
        )

    def careful(self, batched: bool) -> Careful:
        p = self.before
        sites: dict[int, Site] = {}
        effects = {
            "review": self._effects(
                (p.status != DONE) & (p.status != STEPPING),
                lambda: self.solver.review(p, self._start()),
            ),
            "substep": self._effects(p.status == STEPPING, lambda: self.solver.advance(p)),
        }
        builder = RoutineBuilder(self.layout, masked=batched, prefix="careful")
        routines = {
            name: builder.routine(self.graph, schedule(self.graph, roots), self.draft.places, sites)
            for name, roots in effects.items()
        }
        plan = dataclasses.replace(
            self.plan,
            graph=self.graph,
            routines=MappingProxyType(routines),
            places=MappingProxyType(self.draft.places),
            sizes=MappingProxyType(self.layout.sizes),
            tables=MappingProxyType(self.layout.tables),
        )
        return Careful(plan, self.places, self.requests)

    def _call(self, name: str, function: Function, arguments: Sequence[Any]) -> list[Any]:
        read = function.read_arguments()
        passed = [
            self.tracer.refs(value)
            if position in read
            else arrays.empty(self.graph, np.shape(value))
            for position, value in enumerate(arguments)
        ]
        operands = arrays.packed(self.graph, passed)
        results = control.add(self.graph, Op.CALL, Call(function, name), operands)
        return list(map(self.tracer.wrap, results))

    def _leaf(self, place: Place, size: int) -> Refs:
        if not size:
            return np.zeros(0, dtype=np.int64)
        leaf = self.graph.add(Node(Op.STATE, size=size, payload=Elements(place)))
        self.draft.places[leaf >> SHIFT] = place
        return run_of(leaf, size)

    def _progress(self) -> Progress:
        values = []
        for path, first in by_path(self.hybrid.start).items():
            if path == "modes.memory":
                parts = [self._leaf(Place(Area.MEMORY, int(at[0])), at.size) for at in self.memory]
                refs = np.concatenate([self._leaf(Place(Area.MEMORY, 0), 0), *parts])
            else:
                if path not in self.places:
                    self.places[path] = self.layout.reserve(Area.WORK, np.size(first))
                refs = self._leaf(self.places[path], np.size(first)).reshape(np.shape(first))
            values.append(self.tracer.wrap(refs))
        return like(self.hybrid.start, values)

    def _recording(self) -> history.Recording | None:
        if not (histories := self.hybrid.histories):
            return None
        positions = self.plan.flowing_offsets()[recorded_elements(histories)]
        reaches = [self._history_parts(each)[history.REACH] for each in histories]
        return history.Recording(positions, functools.reduce(smaller, reaches))

    def _history_parts(self, of: History) -> dict[str, Any]:
        return {
            state.name: self.tracer.wrap(
                self._leaf(self.plan.place(int(state.refs.flat[0])), state.refs.size).reshape(
                    state.refs.shape
                )
            )
            for state in self.plan.program.states
            if state.block == of.block and state.derivative is None
        }

    def _write_history(self, of: History, piece: history.Piece, commits: Any) -> list[int]:
        parts, refs = self._history_parts(of), self.tracer.refs
        ring, newest = (
            self.draft.places[int(refs(parts[name]).flat[0]) >> SHIFT]
            for name in (history.RING, history.NEWEST)
        )
        is_enabled = parts[history.UPDATED] == self.tracer.wrap(self.graph.leaf(Op.TICK, ()))
        after = history.written(parts, piece, of.span, commits & is_enabled & (piece.size > 0))
        flat = refs(after[history.RING])
        _, writes = arrays.writes_of(self.graph, int(flat[0]), flat.size)
        nodes = (Node(Op.STORE_ELEMENT, write, payload=Span(ring, flat.size)) for write in writes)
        return [
            *map(self.draft.add, nodes),
            *self.draft.store_run(refs(after[history.NEWEST]), newest),
        ]

    def _start(self) -> Any:
        """The state before the RK4 step. That has passed over the subsystems that are disabled."""
        plan, size = self.plan, self.plan.sizes[Area.X]
        gates = [
            np.full(each.size, ONE if each.gate == ONE else self._leaf(plan.place(each.gate), 1)[0])
            for each in plan.segments
        ]
        start = self.tracer.wrap(self._leaf(Place(Area.WORK, 0), size))
        return np.where(self.tracer.wrap(np.concatenate(gates)), start, self.before.x)

    def _effects(self, is_active: Any, method: Callable[[], Progress]) -> dict[int, Demand]:
        with np.errstate(all="ignore"):
            before, after = self.before, method()
        draft, refs = self.draft, self.tracer.refs
        roots, commits = [], is_active
        for part, place in self.requests.items():
            is_needed = is_active & (_needs(part, before) | _needs(part, after))
            roots += draft.store_run(refs(is_needed), place)
            commits = commits & ~is_needed
        for number, code in self.adaptive.codes.items():
            args = int(refs(commits & (after.tick.fault == number))), int(refs(after.tick.culprit))
            if self.graph.value(args[0]) != 0:
                roots.append(draft.add(Node(Op.CHECK, args, payload=code)))
        for (path, old), new in zip(by_path(before).items(), by_path(after).values(), strict=True):
            if np.array_equal(refs(old), refs(new)):
                continue
            value = refs(np.where(commits, new, old))
            if path == "modes.memory":
                roots += draft.scatter(value, Area.MEMORY, np.concatenate(self.memory))
            else:
                roots += draft.store_run(value, self.places[path])
        if not np.array_equal(refs(after.piece.size), refs(before.piece.size)):
            for each in self.hybrid.histories:
                roots += self._write_history(each, after.piece, commits)
        return dict.fromkeys(roots, Demand(Phase.COMMIT, ALWAYS))


def _needs(part: Part, p: Progress) -> Any:
    if part is Part.STIFF:
        return (p.control.is_stiff > 0) | (p.control.is_noisy > 0)
    return np.any(p.modes.contacts != FREE)
