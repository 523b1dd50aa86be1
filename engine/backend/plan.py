"""A Plan: where a run keeps each value, and what each generated function computes.

`planner` makes it of a Program, and the back ends only read it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..frontend.program import Check, Program, Variable
from ..ir.graph import Graph, Ref, Refs
from ..ir.ops import Area, Place
from .gates import Gates
from .layout import Table, aligned_zeros, offsets_of, place_of
from .routines import Routine


class Segment(NamedTuple):
    """A stretch of `x`. While its gate is 0 no stage needs it, and the solver leaves it alone."""

    start: int
    size: int
    gate: Ref


@dataclass(frozen=True, eq=False)
class Plan:
    program: Program
    graph: Graph
    """The program's, with the effects added."""
    routines: Mapping[str, Routine]
    """`start`, `outputs`, `update` and `derivative`."""
    places: Mapping[int, Place]
    sizes: Mapping[Area, int]
    tables: Mapping[bytes, Table]
    gates: Gates
    segments: Sequence[Segment]
    """They cover `x`."""
    causes: Sequence[Check | Place]
    """What each fault code means: a failed check, or NaN from that place on."""
    freezes_rows: bool
    """Whether each tick is recorded until a run ends: a lane cannot go back for its last row."""

    def place(self, ref: Ref) -> Place:
        return place_of(self.places, ref)

    def area(self, variable: Variable) -> Area:
        return self.place(int(variable.refs.flat[0])).area

    def offsets(self, refs: Refs) -> np.ndarray:
        return offsets_of(self.places, refs)

    def table_memory(self) -> np.ndarray:
        memory = aligned_zeros(self.sizes[Area.TABLES])
        for place, values in self.tables.values():
            memory[place.offset :][: values.size] = values
        return memory
