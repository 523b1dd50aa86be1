"""Opens the short `cond`s and `scan`s that hide switches, so that those are found too."""

from __future__ import annotations

import numpy as np

from ...ir import arrays
from ...ir.functions import walk
from ...ir.graph import ZERO, Graph, Node, Refs, run_of
from ...ir.kinks import KINKED
from ...ir.ops import Op
from ...ir.rewrite import Rewriter, inline
from ...numerics import history
from ..program import Program
from .rewriting import rewritten
from .switches import Switches

_MOST_OPENED = 2000
"""Operations that one of them may become."""


def opened(program: Program, switches: Switches) -> Program | None:
    """None if there is none to open. It adds to the program's own graph."""
    nodes = program.graph.nodes
    chosen = {i for i in switches.order if i in switches.smooth and _opens(program.graph, nodes[i])}
    if not chosen:
        return None
    copy = _Opener(program.graph, chosen)
    return rewritten(program, copy, copy)


def _opens(graph: Graph, node: Node) -> bool:
    if node.op is Op.WHILE:
        is_scan = node.payload.is_counted and graph.value(node.args[0]) == 1
        if not is_scan or any(_is_history(graph.node(ref)) for ref in node.args):
            return False
    elif node.op is not Op.COND:
        return False
    inside = [n for each in node.payload.functions for n in walk(each.graph, each.order)]
    passes = node.payload.limit if node.op is Op.WHILE else 1
    has_switch = any(each.op in (*KINKED, Op.FMOD) for each in inside)
    # A loop in a branch that is not taken might never end.
    is_safe = not any(each.op is Op.WHILE and not each.payload.is_counted for each in inside)
    return has_switch and is_safe and passes * len(inside) <= _MOST_OPENED


def _is_history(node: Node) -> bool:
    """Its reader hides its search on purpose."""
    return node.op is Op.STATE and node.payload.name.name == history.RING


class _Opener(Rewriter):
    def __init__(self, graph: Graph, chosen: set[int]) -> None:
        super().__init__(graph, lambda leaf: None)
        self._chosen = chosen

    def _copy(self, index: int, node: Node) -> int | Refs:
        if index not in self._chosen:
            return super()._copy(index, node)
        operands = [self(run_of(*run)) for run in node.runs()]
        unroll = self._both_branches if node.op is Op.COND else self._each_pass
        self._results[index] = unroll(node, operands)
        return ZERO

    def _both_branches(self, node: Node, operands: list[Refs]) -> list[Refs]:
        condition, *arguments = operands
        pairs = zip(
            *(inline(self.graph, f, arguments) for f in node.payload.functions), strict=True
        )
        return [arrays.elementwise(self.graph, Op.SELECT, condition, *pair) for pair in pairs]

    def _each_pass(self, node: Node, operands: list[Refs]) -> list[Refs]:
        loop = node.payload
        carried, read = operands[: loop.carried], operands[loop.carried :]
        for number in range(loop.limit):
            counter = np.array([self.graph.constant(float(number))])
            carried = inline(self.graph, loop.body, [counter, *carried, *read])
        return carried
