"""A Plan: where a run keeps each value, and what each generated function computes.

`planner` makes it of a Program, and the back ends only read it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..frontend.hybrid.adaptation import Hybrid
from ..frontend.hybrid.faults import SolverFault
from ..frontend.program import Check, Program, Variable
from ..ir.graph import Graph, Ref, Refs
from ..ir.ops import Area, Place
from .gates import Gates
from .layout import Table, aligned_zeros, offsets_of, place_of
from .routines import Routine

Cause = Check | Place | SolverFault
"""Why a run ends. A place stands for NaN from there on."""


class Segment(NamedTuple):
    """A stretch of `x`. While its gate is 0 no stage needs it, and the solver leaves it alone."""

    start: int
    size: int
    gate: Ref


class Adaptive(NamedTuple):
    """What a plan has for the solver `auto`."""

    hybrid: Hybrid
    places: Mapping[str, Place]
    """Those of the solver's variables, by their paths."""
    cold: range
    """The slots of `memory` that only a doubted tick touches."""
    codes: Mapping[int, int]
    """The fault code for each of the solver's numbers for a fault."""


@dataclass(frozen=True, eq=False)
class Plan:
    program: Program
    graph: Graph
    """The program's, with the effects added."""
    routines: Mapping[str, Routine]
    """`start`, `outputs`, `update` and `derivative`, and if it is adaptive `test`."""
    places: Mapping[int, Place]
    sizes: Mapping[Area, int]
    tables: Mapping[bytes, Table]
    gates: Gates
    segments: Sequence[Segment]
    """They cover `x`."""
    causes: Sequence[Cause]
    """By fault code, from 1."""
    freezes_rows: bool
    """Whether each tick is recorded until a run ends: a lane cannot go back for its last row."""
    adaptive: Adaptive | None

    @property
    def solver(self) -> str:
        """The one that the loop over the ticks calls. With no state that flows, any will do."""
        settings = self.program.settings
        return "rk4" if settings.is_adaptive and not self.adaptive else settings.solver

    def flowing_offsets(self) -> np.ndarray:
        """Where each element of the states that flow is in `x`, in the program's order."""
        flowing = (state for state in self.program.states if state.derivative is not None)
        return np.concatenate([self.offsets(state.refs) for state in flowing], axis=None)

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
