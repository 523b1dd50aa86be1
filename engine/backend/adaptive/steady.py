"""What the steps within a tick read of the run's memory, and under which gates."""

from __future__ import annotations

from ...frontend.hybrid.switches import Switches
from ...ir.graph import ONE, SHIFT, Ref, nodes_of
from ...ir.ops import FIXED, MATH, Op
from ..gates import Gates
from ..schedule import changes


def roots_of(switches: Switches) -> list[int]:
    return [
        index
        for refs in (*switches.equations(), switches.side_results())
        for index in nodes_of(refs)
    ]


def gates_of_switches(switches: Switches, gates: Gates) -> dict[int, Ref]:
    """The gate under which the solver needs each node. Empty if there is no gate."""
    return gates.of_ancestors((root, ONE) for root in roots_of(switches)) if gates.tested else {}


def steady_nodes(switches: Switches) -> list[int]:
    """The leaves and the results of the tick that those steps read.

    Arithmetic on the tick's number is left to them, since float32 memory would round it.
    """
    graph, roots = switches.graph, roots_of(switches)
    changing = changes(graph, roots)
    computed: set[int] = set()
    timed: set[int] = set()
    for index in graph.ancestors(roots, opaque=Op.HOLD):
        node = graph.nodes[index]
        is_arithmetic = node.op.is_elementwise and node.size == 1 and node.op not in MATH
        if node.op is Op.TICK or (is_arithmetic and any(r >> SHIFT in timed for r in node.args)):
            timed.add(index)
        elif node.args and changing[index] is None:
            computed.add(index)
    found, waiting, seen = [], list(roots), set()
    while waiting:
        if (index := waiting.pop()) in seen:
            continue
        seen.add(index)
        node = graph.nodes[index]
        if index in computed or index in timed:
            waiting += [ref >> SHIFT for ref in node.args]
        elif index not in switches.varying and node.op not in FIXED:
            found.append(index)
    return sorted(found)
