"""Tells whether a block's slope of 0 cuts a path that its wires and its formulas make.

The Program says what an equation reads, and a `Derivation` at a point says what it feels.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ..ir import sparse
from ..ir.graph import Graph, Node, Refs, nodes_of
from ..ir.ops import Op
from ..ir.sparse import Sparse
from ..model.signals import Port
from .derivation import Derivation, Probed


def cuts_a_path(
    derivation: Derivation, block: str, read: Mapping[str, Sequence[int]], driven: Collection[Port]
) -> bool:
    """Whether `block` does, between the ports in `driven` and the output elements in `read`."""
    point, probed, graph = derivation.point, derivation.probed[block], derivation.graph
    instance = point.model.instances[block]
    if not derivation.is_enabled(instance) and (instance.latched or point.forms[block].delay):
        return True
    moving = {leaf for leaf in probed.directions if _moves(derivation, leaf, driven)}
    if not probed.outputs or not moving:
        return False
    outputs = [(probed.outputs[port], np.array(elements)) for port, elements in read.items()]
    refs = np.concatenate([output.refs[elements] for output, elements in outputs])
    tangent = sparse.stack([output.tangent.take(elements) for output, elements in outputs])
    # An output that reads an input, and that nothing moves.
    if not moving.isdisjoint(_leaves(graph, np.delete(refs, tangent.rows))):
        return True
    # An input that the outputs read, at once or through the states, and do not feel.
    felt = _felt(derivation, probed, tangent)
    unfelt = {leaf for leaf in moving if not felt[probed.directions[leaf]]}
    return bool(unfelt and unfelt & _read_through_states(graph, probed, refs))


def _moves(derivation: Derivation, leaf: Node, driven: Collection[Port]) -> bool:
    """Behind another cut a whole signal stands still, and then each of its elements counts."""
    inlet, first = leaf.payload.name, leaf.payload.first
    wire = derivation.point.model.instances[inlet.block].wires[inlet.name]
    if not wire or wire.port not in driven:
        return False
    if derivation.seen[wire.port].tangent.is_zero:
        return True
    return not derivation.input(inlet).run(first, leaf.size).tangent.is_zero


def _leaves(graph: Graph, refs: Refs) -> set[Node]:
    nodes = (graph.nodes[index] for index in graph.ancestors(nodes_of(refs)))
    return {node for node in nodes if node.op in (Op.INPUT, Op.STATE)}


def _read_through_states(graph: Graph, probed: Probed, refs: Refs) -> set[Node]:
    found = newest = _leaves(graph, refs)
    while behind := [
        equation.refs[leaf.payload.first :][: leaf.size]
        for leaf in newest
        for key, equation in probed.dynamics
        if leaf.op is Op.STATE and leaf.payload.name == key
    ]:
        newest = _leaves(graph, np.concatenate(behind)) - found
        found = found | newest
    return found


def _felt(derivation: Derivation, probed: Probed, outputs: Sparse) -> np.ndarray:
    """A mask of the directions that move some outputs, at once or through the states."""
    felt = np.zeros(derivation.width + len(probed.directions), dtype=bool)
    is_new = np.zeros_like(felt)
    is_new[outputs.columns] = True
    while is_new.any():
        felt |= is_new
        behind = np.zeros_like(felt)
        for key, equation in probed.dynamics:
            own = derivation.seeds[key].tangent.columns
            behind[equation.tangent.take(np.flatnonzero(is_new[own])).columns] = True
        is_new = behind & ~felt
    return felt
