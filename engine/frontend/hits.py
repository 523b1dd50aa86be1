"""A clock, and the holds that it renews, as formulas of the tick."""

from __future__ import annotations

import numpy as np

from ..ir import arrays
from ..ir.functions import calls_python
from ..ir.graph import ONE, SHIFT, Graph, Node, Ref, Refs, run_of
from ..ir.ops import Op
from ..ir.rewrite import Rewriter
from ..ir.symbolic import Symbolic
from ..model.timing import EVERY_TICK, Clock


def is_due(graph: Graph, clock: Clock) -> Refs:
    """1 on the clock's hits, and else 0."""
    if clock == EVERY_TICK:
        return np.array(ONE)
    since = Symbolic(graph, graph.leaf(Op.TICK, (1,))) - clock.offset
    return np.asarray(((since >= 0) * (np.fmod(since, clock.period) == 0)).refs)


class Sampling(Rewriter):
    """Gives each hold that is due the value which it is about to take, unless Python gives that."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, lambda leaf: None)
        self._from_python: set[int] = set()

    def _copy(self, index: int, node: Node) -> Ref | Refs:
        reads_python = any(ref >> SHIFT in self._from_python for ref in node.args)
        if node.op is not Op.HOLD:
            if reads_python or calls_python(node):
                self._from_python.add(index)
            return super()._copy(index, node)
        held = run_of(index << SHIFT, node.size)
        if reads_python:
            return held
        fresh = self(run_of(node.args[0], node.size))
        return arrays.elementwise(
            self.graph, Op.SELECT, is_due(self.graph, node.payload.clock), fresh, held
        )
