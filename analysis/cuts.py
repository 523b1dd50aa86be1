"""Finds the blocks whose slope of 0 cuts a path that the wires and the formulas make."""

from __future__ import annotations

import collections
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from ..engine.ir.graph import Node, Refs, nodes_of
from ..engine.ir.ops import Op
from ..engine.model.signals import Port, Wire
from .operating import Evaluation, Key, Part, elements_of


def cuts_of(
    evaluation: Evaluation,
    rows: Mapping[Key, slice],
    path: Collection[str],
    driven: Collection[Port],
    observed: Iterable[Wire],
) -> list[str]:
    """Of the blocks on the `path`. The ports in `driven` are those that the inputs reach."""
    traced, parts = evaluation.traced, evaluation.parts
    wires = [wire for name in path for wire in parts[name].instance.wires.values() if wire]
    wires += [Wire(gate, name) for name in path if (gate := parts[name].instance.gate)]
    read: dict[Port, set[int]] = collections.defaultdict(set)
    for wire in (*observed, *(wire for wire in wires if wire.port in driven)):
        read[wire.port].update(elements_of(traced, wire).tolist())
    cuts = []
    for name, part in parts.items():
        outputs = {
            p: sorted(found) for p in part.instance.outputs if (found := read[Port(name, p)])
        }
        if name in path and outputs and _is_cut(part, outputs, rows, driven):
            cuts.append(name)
    return cuts


def _is_cut(
    part: Part,
    outputs: Mapping[str, list[int]],
    rows: Mapping[Key, slice],
    driven: Collection[Port],
) -> bool:
    if not part.is_enabled and (part.instance.latched or part.delay):
        return True
    if not part.probed_outputs:
        return False
    refs = np.concatenate([part.template.outputs[p].ravel()[at] for p, at in outputs.items()])
    slope = np.vstack([part.probed_outputs[p].slope[at] for p, at in outputs.items()])
    moving = {leaf for leaf in part.probes if _moves(part, leaf, driven)}
    # An output that reads an input, and that nothing moves.
    if not moving.isdisjoint(_leaves(part, refs[~slope.any(axis=1)])):
        return True
    # An input that the outputs read, at once or through the states, and do not feel.
    felt = _felt(part, slope, rows)
    return any(not felt[part.probes[leaf]] for leaf in moving & _read_through_states(part, refs))


def _moves(part: Part, leaf: Node, driven: Collection[Port]) -> bool:
    """Behind another cut a whole signal stands still, and then each of its elements counts."""
    port, start = leaf.payload
    wire = part.instance.wires[port]
    if not wire or wire.port not in driven:
        return False
    elements, slope = elements_of(part.whole.traced, wire), part.whole.seen[wire.port].slope
    return bool(slope[elements[start : start + leaf.size]].any() or not slope.any())


def _leaves(part: Part, refs: Refs) -> set[Node]:
    graph = part.whole.traced.graph
    nodes = (graph.nodes[index] for index in graph.ancestors(nodes_of(refs)))
    return {node for node in nodes if node.op in (Op.INPUT, Op.OWN)}


def _read_through_states(part: Part, refs: Refs) -> set[Node]:
    found = newest = _leaves(part, refs)
    while behind := [
        equations.ravel()[leaf.payload.first :][: leaf.size]
        for leaf in newest
        for state, equations, _ in part.probed_dynamics
        if leaf.op is Op.OWN and leaf.payload.name == state
    ]:
        newest = _leaves(part, np.concatenate(behind)) - found
        found = found | newest
    return found


def _felt(part: Part, slope: np.ndarray, rows: Mapping[Key, slice]) -> np.ndarray:
    """A mask of the directions that move some outputs, at once or through the states."""
    felt = newest = np.asarray(slope.any(axis=0))
    while newest.any():
        behind = np.zeros_like(felt)
        for state, _, found in part.probed_dynamics:
            behind |= found.slope[newest[rows[Key(part.name, state)]]].any(axis=0)
        newest, felt = behind & ~felt, felt | behind
    return felt
