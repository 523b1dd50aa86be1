"""Which block each surface belongs to, for the summary of a run."""

from __future__ import annotations

import numpy as np

from ...ir.graph import nodes_of
from ...ir.ops import Op
from ..program import Program
from .switches import Switches


def owners_of(program: Program, switches: Switches) -> list[str]:
    """A node is that of the first block to need it, in the order of the data flow."""
    results = [(port.block, refs) for port, refs in program.signals.items()]
    for state in program.states:
        results += [(state.block, r) for r in (state.derivative, state.jump) if r is not None]
    results += [(check.block, np.array(check.condition)) for check in switches.checks]
    blocks: dict[int, str] = {}
    for block, refs in results:
        blocks |= dict.fromkeys(program.graph.ancestors(nodes_of(refs), blocks, Op.HOLD), block)
    return [blocks[surface.node] for surface in switches.surfaces for _ in range(surface.size)]
