"""The states after a tick's jumps, which run before its outputs until nothing changes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..ir import control
from ..ir.graph import ZERO, Graph, Node, Refs
from ..ir.ops import Op
from ..ir.rewrite import Rewriter
from ..ir.symbolic import Symbolic
from ..model.jumping import MOST_JUMPS, EndlessJump
from ..model.timing import EVERY_TICK
from .hits import Sampling
from .program import Check, Program, Variable


class Jumps(NamedTuple):
    values: list[tuple[Variable, Refs]]
    checks: list[Check]


def jumps_on_tick(graph: Graph, program: Program) -> Jumps:
    """It adds its nodes to `graph`, which holds the program's."""
    states = [state for state in program.states if state.jump is not None]
    if not states:
        return Jumps([], [])
    sampled = Sampling(graph)
    once = [sampled(state.jump).ravel() for state in states if state.jump is not None]
    start = [state.refs.ravel() for state in states]
    with control.placeholders(graph, [1, 1, *(refs.size for refs in start)]) as arguments:
        present = {state.key: refs for state, refs in zip(states, arguments[2:], strict=True)}

        def replace(leaf: Node) -> Refs | None:
            if leaf.op is Op.STATE and leaf.payload.name in present:
                return present[leaf.payload.name][leaf.payload.first :][: leaf.size]
            return None

        again = list(map(Rewriter(graph, replace), once))
        following = [_first_changed(graph, arguments[2:], again), *again]
        first = [_first_changed(graph, start, once), *once]
        culprit, *last = control.loop(graph, MOST_JUMPS - 1, arguments, following, first)
    checks = [
        Check(c.block, c.method, int(sampled(np.array(c.condition))), c.error, EVERY_TICK, False)
        for c in program.checks
        if c.method == "jump"
    ]
    for number, state in enumerate(states, 1):
        is_endless = graph.scalar(Op.EQ, int(culprit[0]), graph.constant(float(number)))
        checks.append(Check(state.block, "jump", is_endless, EndlessJump(), EVERY_TICK, False))
    return Jumps(list(zip(states, last, strict=True)), checks)


def _first_changed(graph: Graph, before: list[Refs], after: list[Refs]) -> Refs:
    """The number, from 1, of the first state that differs, or else 0. NaN is no difference."""
    found = Symbolic(graph, np.array([ZERO]))
    for number in reversed(range(len(before))):
        change = Symbolic(graph, after[number]) - Symbolic(graph, before[number])
        found = (abs(change) > 0).max().select(number + 1, found)
    return found.refs
