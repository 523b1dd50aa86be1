"""A plan while it is being made: gives variables their places, and adds the nodes with effects.

It works on a copy of the graph. Each method that adds nodes returns their indices.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable

import numpy as np

from ..frontend.program import Check, Variable
from ..ir import arrays
from ..ir.graph import LARGE, SHIFT, Graph, Node, Ref, Refs, nodes_of
from ..ir.ops import Area, Op, Place, Span
from .layout import Layout, offsets_of, place_of
from .plan import Cause


class Draft:
    def __init__(self, graph: Graph, layout: Layout) -> None:
        self.graph, self.layout = graph.copy(), layout
        self.places: dict[int, Place] = {}
        self.causes: list[Cause] = []

    def add(self, node: Node) -> int:
        return self.graph.add(node) >> SHIFT

    def allocate(self, refs: Refs, area: Area) -> None:
        for index in dict.fromkeys(nodes_of(refs)):
            self.places[index] = self.layout.reserve(area, self.graph.nodes[index].size)

    def end_of(self, area: Area) -> Place:
        return Place(area, self.layout.sizes[area])

    def start_of(self, variable: Variable) -> Place:
        return place_of(self.places, int(variable.refs.flat[0]))

    def store(self, ref: Ref, size: int, place: Place) -> int:
        index = self.add(Node(Op.STORE, (ref,), size, (size,) if size > 1 else (), place))
        self.places[index] = place
        return index

    def store_run(self, refs: Refs, start: Place) -> list[int]:
        """Write `refs` one after the other: in a loop, if they are many."""
        if refs.size >= LARGE:
            return [self.store(arrays.pack(self.graph, refs), refs.size, start)]
        return [self.store(ref, 1, start.shifted(i)) for i, ref in enumerate(refs.ravel().tolist())]

    def scatter(self, refs: Refs, area: Area, offsets: np.ndarray) -> list[int]:
        """Write each of `refs` to its own offset."""
        refs, offsets, stores = refs.ravel(), offsets.ravel(), []
        order = np.argsort(offsets)
        for run in np.split(order, np.flatnonzero(np.diff(offsets[order]) != 1) + 1):
            if run.size:
                stores += self.store_run(refs[run], Place(area, int(offsets[run[0]])))
        return stores

    def initialize(self, variables: Iterable[Variable]) -> list[int]:
        """Give variables their first values. Small ones that are neighbours share a loop."""
        stores, small = [], collections.defaultdict(list)
        for variable in variables:
            if variable.refs.size >= LARGE:
                stores += self.store_run(variable.initial, self.start_of(variable))
            else:
                small[self.start_of(variable).area].append(variable)
        for area, group in small.items():
            values = np.concatenate([variable.initial for variable in group], axis=None)
            offsets = [offsets_of(self.places, variable.refs) for variable in group]
            stores += self.scatter(values, area, np.concatenate(offsets, axis=None))
        return stores

    def fault_code(self, cause: Cause) -> int:
        self.causes.append(cause)
        return len(self.causes)

    def check(self, check: Check) -> int:
        return self.add(Node(Op.CHECK, (check.condition,), payload=self.fault_code(check)))

    def check_finite(self, start: Place, size: int) -> int:
        return self.add(Node(Op.CHECK_FINITE, payload=Span(start, size, self.fault_code(start))))
