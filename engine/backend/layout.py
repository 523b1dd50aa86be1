"""Hands out the places in a run's memory."""

from __future__ import annotations

import collections

import numpy as np

from ..ir.graph import LARGE, Graph
from ..ir.ops import Op, Place

FAULT_CODE, FAULT_POSITION, FAULT_TICK, HEADER = range(4)
"""The first slots of `memory`. A code counts from 1 into `Plan.causes`."""
_CACHE_LINE = 8


class Layout:
    def __init__(self) -> None:
        self.sizes: collections.Counter[str] = collections.Counter(memory=HEADER)
        """By area."""
        self._tables: dict[bytes, tuple[Place, np.ndarray]] = {}

    def reserve(self, area: str, size: int) -> Place:
        if size >= LARGE and area in ("memory", "tables"):
            self.sizes[area] += -self.sizes[area] % _CACHE_LINE
        self.sizes[area] += size
        return Place(area, self.sizes[area] - size)

    def room_for(self, graph: Graph, index: int) -> Place:
        """A place for a node's value. Equal tables share one, whichever graph they are in."""
        node = graph.nodes[index]
        if node.op is not Op.TABLE:
            return self.reserve("memory", node.size)
        if node.payload not in self._tables:
            self._tables[node.payload] = self.reserve("tables", node.size), graph.tables[index]
        return self._tables[node.payload][0]

    def table_memory(self) -> np.ndarray:
        memory = aligned_zeros(self.sizes["tables"])
        for place, values in self._tables.values():
            memory[place.offset :][: values.size] = values
        return memory


def aligned_zeros(size: int) -> np.ndarray:
    """Floats that start on a cache line."""
    spare = np.zeros(size + _CACHE_LINE)
    return spare[-spare.ctypes.data % 64 // 8 :][:size]
