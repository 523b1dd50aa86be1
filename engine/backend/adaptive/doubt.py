"""Lays out the solver's variables, and adds the nodes that test a tick's RK4 step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...frontend.hybrid.adaptation import Hybrid, kept_values
from ...frontend.hybrid.faults import SOLVER_FAULTS
from ...ir import arrays
from ...ir.graph import LARGE, ONE, SHIFT, Node, Ref, run_of
from ...ir.ops import Area, Elements, Flag, Op, Place
from ...ir.symbolic import Symbolic
from ...model.timing import Clock
from ...numerics import rk4_tests
from ...numerics.hybrid import FREE
from ...numerics.progress import INACCURATE, SWITCHING
from ...numerics.solvers import WORK
from ..draft import Draft
from ..layout import place_of, work_offset
from ..plan import Adaptive, Segment
from ..schedule import ALWAYS, Demand, Phase
from .watch import Watch

_IS_STIFF = "control.is_stiff"


def _is_cold(path: str) -> bool:
    """Whether only a doubted tick reads it."""
    return path.startswith(("control.", "counts.")) and path != _IS_STIFF


def lay_out(draft: Draft, hybrid: Hybrid) -> Adaptive:
    places, first = {}, draft.end_of(Area.MEMORY).offset
    cold = range(first, first)
    for path in sorted(hybrid.leaves, key=lambda path: not _is_cold(path)):
        draft.allocate(hybrid.leaves[path], Area.MEMORY)
        places[path] = place_of(draft.places, int(hybrid.leaves[path].flat[0]))
        if _is_cold(path):
            cold = range(first, draft.end_of(Area.MEMORY).offset)
    places["scale"] = draft.layout.reserve(Area.MEMORY, len(hybrid.start.x))
    codes = {fault.number: draft.fault_code(fault) for fault in SOLVER_FAULTS}
    codes |= {n: draft.fault_code(check) for n, check in enumerate(hybrid.switches.checks, 1)}
    return Adaptive(hybrid, places, cold, codes)


def initialize(draft: Draft, adaptive: Adaptive) -> list[int]:
    values = kept_values(adaptive.hybrid.start)
    refs = np.concatenate([draft.graph.lift(value) for value in values.values()], axis=None)
    offsets = [adaptive.places[path].offset + np.arange(v.size) for path, v in values.items()]
    return draft.scatter(refs, Area.MEMORY, np.concatenate(offsets))


def plan_tests(
    draft: Draft, adaptive: Adaptive, segments: Sequence[Segment], watched: Mapping[Watch, Segment]
) -> dict[int, Demand]:
    """The effects that follow an RK4 step. They leave the status at DONE unless they doubt it."""
    graph, hybrid, sizes = draft.graph, adaptive.hybrid, draft.layout.sizes
    roots: dict[int, Demand] = {}

    def read(place: Place, size: int) -> Any:
        leaf = graph.add(Node(Op.STATE, size=size, payload=Elements(place)))
        draft.places[leaf >> SHIFT] = place
        return Symbolic(graph, run_of(leaf, size))

    def vectors(segment: Segment) -> list[Any]:
        offsets = (work_offset(sizes, number) + segment.start for number in range(len(WORK)))
        return [read(Place(Area.WORK, offset), segment.size) for offset in offsets]

    def flag(fails: Symbolic, status: int, gate: Ref) -> None:
        payload, size = Flag(adaptive.places["status"], status), fails.refs.size
        if size >= LARGE:
            node = Node(Op.FLAG, (arrays.pack(graph, fails.refs),), size, (size,), payload)
        else:
            node = Node(Op.FLAG, tuple(fails.refs.tolist()), payload=payload)
        roots[draft.add(node)] = Demand(Phase.CHECK_UPDATES, ALWAYS, gate)

    for segment in segments:
        start, k1, _, k3, k4 = vectors(segment)
        place = adaptive.places["scale"].shifted(segment.start)
        stored = read(place, segment.size)
        scale = hybrid.accuracy.scale(stored, start)
        if hybrid.accuracy.absolute is None:
            now_and_then = Demand(
                Phase.COMMIT, frozenset([Clock(rk4_tests.PEAK_TICKS)]), segment.gate
            )
            roots |= dict.fromkeys(draft.store_run(scale.refs, place), now_and_then)
            end = read(Place(Area.X, segment.start), segment.size)
            scale = rk4_tests.tested_scale(stored, end, sizes[Area.X])
        flag(rk4_tests.fails_error(hybrid.accuracy, scale, k1, k3, k4), INACCURATE, segment.gate)
    for watch, segment in watched.items():
        flag(watch.fails(*vectors(segment)[1:]), SWITCHING, watch.gate)
    if (may_touch := hybrid.surfaces.may_touch).any():
        flag(Symbolic(graph, hybrid.leaves["modes.contacts"][may_touch]) != FREE, SWITCHING, ONE)
    # An unstable step can meet the tolerance, and still fill a fast state's slope with spikes.
    flag(Symbolic(graph, hybrid.leaves[_IS_STIFF].ravel()) != 0, SWITCHING, ONE)
    if hybrid.histories:
        # RK4's stages are too few for a piece of history.
        flag(Symbolic(graph, np.array([ONE])), SWITCHING, ONE)
    return roots
