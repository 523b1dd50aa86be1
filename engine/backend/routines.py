"""Makes routines of scheduled units: reserves memory for their values, and plans their bodies.

A back end writes code for routines. A *body* is the routine of a control operation's function.
No function calls itself, so each value has a fixed place, and a body takes its arguments and
leaves its results in memory. What a loop carries is kept where the loop's results are.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..ir import arrays
from ..ir.functions import Function, calls_python, read_operands, result_sizes
from ..ir.graph import ONE, SHIFT, ZERO, Graph, Node, Ref, Refs, Run, run_of
from ..ir.ops import Elements, Kind, Op, Place
from .layout import Layout, place_of
from .reuse import Reuse
from .schedule import ALWAYS, AT_ONCE, Phase, Unit, passed_through_memory, schedule


@dataclass(frozen=True, eq=False)
class Routine:
    graph: Graph
    units: list[Unit]
    stored: Set[int]
    """The nodes that it leaves in memory."""
    places: Mapping[int, Place]
    sites: Mapping[int, Site]
    """For each control operation."""
    uniform: Set[int] = frozenset()
    """The nodes that are known to be equal in all lanes."""
    counter: tuple[int, int] | None = None
    """In the body of a loop: the node that counts its passes, and their limit."""

    def stays_within(self, index: Ref, last: int) -> bool:
        """Whether an index is known to need no clamping."""
        node = self.graph.node(index)
        if self.counter and index >> SHIFT == self.counter[0]:
            return self.counter[1] - 1 <= last
        table = self.graph.tables.get(node.args[0] >> SHIFT) if node.op is Op.TAKE else None
        table = self.graph.tables.get(index >> SHIFT, table)
        return table is not None and bool(table.min() >= 0 and table.max() <= last)

    def place(self, ref: Ref) -> Place:
        return place_of(self.places, ref)


class Copy(NamedTuple):
    source: Run
    target: Place


class Body(NamedTuple):
    copies: list[Copy]
    """The operands that are copied before it runs. It reads the others where they are."""
    routine: Routine
    name: str
    results: list[Place]


class Site(NamedTuple):
    """How one control operation is carried out."""

    bodies: list[Body]
    results: list[Place]
    counter: Place | None = None
    """Where the body of a loop reads the number of its pass, if it does."""


def parts_of(join: Node, place: Place) -> Iterator[Copy]:
    """Each operand of a join that is kept at `place`, and where it goes."""
    for run in join.runs():
        yield Copy(run, place)
        place = place.shifted(run.size)


class RoutineBuilder:
    """With `masked`, the code runs in lanes: a body may run for lanes that do not need it."""

    def __init__(self, layout: Layout, masked: bool, prefix: str = "body") -> None:
        self.layout, self.masked, self._prefix = layout, masked, prefix
        self._numbers = itertools.count()
        self._called: dict[Function, tuple[dict[int, Place], Body]] = {}

    def routine(
        self,
        graph: Graph,
        units: list[Unit],
        places: dict[int, Place],
        sites: dict[int, Site],
        exported: Set[int] = frozenset(),
        uniform: Set[int] = frozenset(),
    ) -> Routine:
        """It adds to `places` and `sites`, which the routines of one graph share."""
        stored = passed_through_memory(graph, units, exported)
        results: dict[tuple[int, int], Place] = {}
        for index in sorted(stored):
            node = graph.nodes[index]
            owner = node.args[0] >> SHIFT if node.op is Op.RESULT else None
            if owner in sites:
                places[index] = sites[owner].results[node.payload]
            elif index not in places:
                places[index] = self.layout.room_for(graph, index)
            if owner is not None:
                places[index] = results.setdefault((owner, node.payload), places[index])
        routine = Routine(graph, units, stored, places, sites, uniform)
        for index in (index for unit in units for index in unit.nodes):
            node = graph.nodes[index]
            if node.op.kind is Kind.CONTROL and index not in sites:
                homes = [
                    results.get((index, position)) or self._reserve(size)
                    for position, size in enumerate(result_sizes(node))
                ]
                build = {Op.CALL: self._call, Op.COND: self._cond, Op.WHILE: self._while}[node.op]
                sites[index] = build(routine, node, homes)
        return routine

    def _reserve(self, size: int) -> Place:
        return self.layout.reserve(self.layout.scratch, size)

    def _call(self, caller: Routine, node: Node, homes: list[Place]) -> Site:
        function = node.payload.function
        if function not in self._called:
            given = {
                position: self._reserve(function.arguments[position].size)
                for position in function.read_arguments()
            }
            own = [self._reserve(size) for size in result_sizes(node)]
            self._called[function] = given, self._body(_BodyDraft(function, given), own, [])
        given, body = self._called[function]
        operands = read_operands(node)
        copies = [Copy(operands[position], place) for position, place in given.items()]
        return Site([body._replace(copies=copies)], homes)

    def _cond(self, caller: Routine, node: Node, homes: list[Place]) -> Site:
        condition = Run(node.args[0], 1)
        bodies: list[Body] = []
        for function in node.payload.functions:
            draft = _BodyDraft(function, {})
            copies = self._bind(caller, draft, read_operands(node))
            if self.masked and bodies:
                # The other branch has run before, for the lanes in which the condition holds.
                copies.append(Copy(condition, self._reserve(1)))
                holds = draft.leaf(copies[-1].target, 1).start
                draft.earlier = list(map(draft.leaf, homes, result_sizes(node)))
                draft.choose(holds, draft.earlier, draft.results)
            bodies.append(self._body(draft, homes, copies))
        return Site(bodies, homes)

    def _while(self, caller: Routine, node: Node, homes: list[Place]) -> Site:
        loop = node.payload
        counter = self._reserve(1) if loop.reads_counter else None
        draft = _BodyDraft(loop.body, dict(enumerate(homes, 1)) | ({0: counter} if counter else {}))
        draft.earlier = list(loop.body.arguments[1 : 1 + loop.carried])
        draft.uniform.add(loop.counter)
        draft.counter = loop.counter, loop.limit
        copies = list(map(Copy, node.runs(), homes))
        copies += self._bind(caller, draft, read_operands(node))
        if self.masked and not runs_to_limit(caller.graph, node):
            # A lane that is done keeps its values.
            draft.choose(draft.earlier[0].start, draft.results, draft.earlier)
        return Site([self._body(draft, homes, copies)], homes, counter)

    def _bind(self, caller: Routine, draft: _BodyDraft, operands: dict[int, Run]) -> list[Copy]:
        """Give places to the arguments that a body only reads. Returns the copies they need."""
        copies = []
        for position in sorted(draft.function.read_arguments() & operands.keys()):
            operand, index = operands[position], draft.function.arguments[position].node
            if operand.size > 1 and caller.graph.node(operand.start).op is not Op.TABLE:
                draft.places[index] = caller.place(operand.start)
            else:
                draft.places[index] = self._reserve(operand.size)
                copies.append(Copy(operand, draft.places[index]))
            if operand.node in caller.uniform:
                draft.uniform.add(index)
        return copies

    def _body(self, draft: _BodyDraft, homes: list[Place], copies: list[Copy]) -> Body:
        """Code that leaves a function's results in `homes`."""
        graph, changed = draft.graph, draft.changed()
        roots = [run.node for run in changed.values()]
        computed = [index for index in roots if graph.nodes[index].args]
        units = schedule(graph, dict.fromkeys(computed, AT_ONCE))
        reuse = Reuse(graph, units, changed, draft.earlier)
        for position, indices in reuse.at_home.items():
            draft.places |= dict.fromkeys(indices, homes[position])
        for indices in reuse.sharing:
            draft.places |= dict.fromkeys(indices, self.layout.room_for(graph, indices[0]))
        stores = [
            graph.add(Node(Op.STORE, (start,), size, (size,), homes[position])) >> SHIFT
            for position, (start, size) in changed.items()
            if position not in reuse.at_home
        ]
        draft.places |= {index: graph.nodes[index].payload for index in stores}
        # The stores come last, in a unit of their own: they overwrite arguments.
        if stores:
            units.append(Unit(Phase.COMMIT, ALWAYS, ONE, stores))
        for index in graph.ancestors(roots):
            node = graph.nodes[index]
            is_given = node.op in (Op.ARGUMENT, Op.STATE, Op.STEADY) or calls_python(node)
            if not is_given and all(ref >> SHIFT in draft.uniform for ref in node.args):
                draft.uniform.add(index)
        kept = {indices[0] for indices in reuse.at_home.values()}
        routine = self.routine(graph, units, draft.places, {}, kept, draft.uniform)
        routine = dataclasses.replace(routine, counter=draft.counter)
        return Body(copies, routine, f"{self._prefix}{next(self._numbers)}", homes)


class _BodyDraft:
    """A function on its way to becoming a routine. `given` has places by argument."""

    def __init__(self, function: Function, given: Mapping[int, Place]) -> None:
        self.function, self.graph = function, function.graph.copy()
        self.results = list(function.results)
        self.earlier: list[Run] = []
        """If the places of the results hold values before it runs: the leaves for those."""
        self.places = {function.arguments[at].node: place for at, place in given.items()}
        self.uniform: set[int] = set()
        self.counter: tuple[int, int] | None = None
        for index in function.order:
            self.graph.nodes[index] = _as_rank_one(self.graph, self.graph.nodes[index])

    def leaf(self, place: Place, size: int) -> Run:
        """A further argument."""
        start = self.graph.add(Node(Op.STATE, size=size, payload=Elements(place)))
        self.places[start >> SHIFT] = place
        return Run(start, size)

    def choose(self, condition: Ref, if_true: Sequence[Run], if_false: Sequence[Run]) -> None:
        """Take the results from one list or the other, lane by lane."""
        pairs = zip(if_true, if_false, strict=True)
        self.results = arrays.packed(self.graph, (self._chosen(condition, *pair) for pair in pairs))

    def _chosen(self, condition: Ref, if_true: Run, if_false: Run) -> Refs:
        """Where one is the other with a change, only the change is chosen. It stays in place."""
        graph, node, other = self.graph, self.graph.node(if_true.start), run_of(*if_false)

        def select(first: Refs, second: Refs) -> Refs:
            return arrays.elementwise(graph, Op.SELECT, np.array(condition), first, second)

        is_whole = if_true == (if_true.node << SHIFT, node.size)
        if is_whole and node.op in (Op.RANK_ONE, Op.SPLICE) and node.runs()[0] == if_false:
            _, first, second = (run_of(*run) for run in node.runs())
            if node.op is Op.SPLICE:
                start = int(first[0])
                values = select(second, arrays.slice_at(graph, other, start, second.size))
                return arrays.splice(graph, other, start, values)
            factors = (arrays.pack(graph, select(each, np.array(ZERO))) for each in (first, second))
            return run_of(graph.add(node._replace(args=(if_false.start, *factors))), node.size)
        return select(run_of(*if_true), other)

    def changed(self) -> dict[int, Run]:
        """The results that must be written, by position. None reads a place that is written."""
        overwritten = {run.node for run in self.earlier}
        found = {}
        for position, (start, size) in enumerate(self.results):
            if self.earlier and self.earlier[position] == (start, size):
                continue
            if start >> SHIFT in overwritten:
                start = self.graph.add(Node(Op.COPY, (start,), size, (size,)))
            found[position] = Run(start, size)
        return found


def _as_rank_one(graph: Graph, node: Node) -> Node:
    """A ± outer(u, v) as one operation, which takes one pass over memory and can be in place."""
    product = arrays.outer_term(graph, node)
    if product is None:
        return node
    sign = 1 if node.op is Op.ADD else -1
    args, spans = (node.args[0], *product.args), (node.size, *product.spans)
    return Node(Op.RANK_ONE, args, node.size, spans, sign)


def runs_to_limit(graph: Graph, loop: Node) -> bool:
    """Whether a loop is known to make all its passes."""
    return bool(loop.payload.is_counted and graph.value(loop.args[0]))
