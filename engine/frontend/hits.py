"""A clock as a formula of the tick."""

from __future__ import annotations

import numpy as np

from ..ir.graph import ONE, Graph, Refs
from ..ir.ops import Op
from ..ir.symbolic import Symbolic
from ..model.timing import EVERY_TICK, Clock


def is_due(graph: Graph, clock: Clock) -> Refs:
    """1 on the clock's hits, and else 0."""
    if clock == EVERY_TICK:
        return np.array(ONE)
    since = Symbolic(graph, graph.leaf(Op.TICK, (1,))) - clock.offset
    return np.asarray(((since >= 0) * (np.fmod(since, clock.period) == 0)).refs)
