"""Hands out the places in a run's memory."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..ir.graph import ELEMENT, LARGE, SHIFT, Graph, Ref, Refs
from ..ir.ops import Area, Op, Place

FAULT_CODE, FAULT_POSITION, FAULT_TICK, HEADER = range(4)
"""The first slots of `memory`. A code counts from 1 into `Plan.causes`."""
CACHE_LINE = 8
"""In floats."""


class Table(NamedTuple):
    place: Place
    values: np.ndarray


class Layout:
    """Given the `sizes` and `tables` of a plan, it goes on after those and leaves them alone.

    Values go to the area `scratch`. `steady` has the places that STEADY leaves name.
    """

    def __init__(
        self,
        sizes: Mapping[Area, int] = {Area.MEMORY: HEADER},
        tables: Mapping[bytes, Table] = {},
        scratch: Area = Area.MEMORY,
        steady: Mapping[int, Place] = {},
    ) -> None:
        self.scratch, self._steady = scratch, steady
        self.sizes = collections.Counter(sizes)
        self.tables = dict(tables)
        """By digest."""

    def reserve(self, area: Area, size: int) -> Place:
        if size >= LARGE and area in (Area.MEMORY, Area.WORK, Area.LOCAL, Area.TABLES):
            self.sizes[area] += -self.sizes[area] % CACHE_LINE
        self.sizes[area] += size
        return Place(area, self.sizes[area] - size)

    def room_for(self, graph: Graph, index: int) -> Place:
        """A place for a node's value. Equal tables share one, whichever graph they are in."""
        node = graph.nodes[index]
        if node.op is Op.STEADY:
            return self._steady[node.payload.name]
        if node.op is not Op.TABLE:
            return self.reserve(self.scratch, node.size)
        if node.payload not in self.tables:
            place = self.reserve(Area.TABLES, node.size)
            self.tables[node.payload] = Table(place, graph.tables[index])
        return self.tables[node.payload].place


def place_of(places: Mapping[int, Place], ref: Ref) -> Place:
    return places[ref >> SHIFT].shifted(ref & ELEMENT)


def offsets_of(places: Mapping[int, Place], refs: Refs) -> np.ndarray:
    """Where the elements of a variable are, within their area."""
    flat = refs.ravel()
    if flat.size >= LARGE:
        return place_of(places, int(flat[0])).offset + np.arange(flat.size).reshape(refs.shape)
    return np.array([place_of(places, ref).offset for ref in flat.tolist()]).reshape(refs.shape)


def work_offset(sizes: Mapping[Area, int], number: int) -> int:
    """Where one of the solver's vectors starts in `work`. Each is as long as `dx`."""
    length = max(sizes[Area.X], sizes[Area.DX])
    if length >= LARGE:
        # An odd number of lines keeps the vectors out of each other's sets in the cache.
        length = (-(-length // CACHE_LINE) | 1) * CACHE_LINE
    return number * length


def aligned_zeros(size: int) -> np.ndarray:
    """Floats that start on a cache line."""
    spare = np.zeros(size + CACHE_LINE)
    return spare[-spare.ctypes.data % 64 // 8 :][:size]
