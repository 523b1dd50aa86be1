"""Which elements of the signals also change between ticks."""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ..ir.graph import ELEMENT, SHIFT, Graph, Node, Refs, nodes_of, run_of
from ..ir.ops import Op
from ..model.signals import Port, Wire

if TYPE_CHECKING:
    from .traced_model import TracedModel


class Continuity:
    """A step that is joined with a sine must still be held, so one flag a signal would not do."""

    def __init__(self, traced: TracedModel) -> None:
        self._traced = traced
        self._masks = {port: np.zeros(shape, bool) for port, shape in traced.shapes.of.items()}
        readers = collections.defaultdict(list)
        waiting = collections.OrderedDict.fromkeys(
            p for p in traced.order if p in traced.continuous
        )
        for port in waiting:
            for source in traced.model.instances[port.block].upstream():
                readers[source].append(port)
        while waiting:
            port, _ = waiting.popitem(last=False)
            if not np.array_equal(mask := self._of_output(port), self._masks[port]):
                self._masks[port] = mask
                waiting.update(dict.fromkeys(readers[port]))

    def of(self, wire: Wire | None) -> np.ndarray:
        """A mask in the wire's shape."""
        return np.asarray(wire.pick(self._masks[wire.port]) if wire else False)

    def _of_output(self, port: Port) -> np.ndarray:
        template = self._traced.templates[port.block]
        wires = self._traced.model.instances[port.block].wires
        # A block that asks whether its input is continuous is as continuous as that input.
        only_follows = bool(self._traced.feeds(port, Op.CONTINUOUS))

        def leaf(node: Node) -> np.ndarray:
            if node.op in (Op.INPUT, Op.CONTINUOUS):
                return self.of(wires[node.payload.name]).ravel()[node.payload.first :][: node.size]
            flows = node.op is Op.OWN and node.payload.name in template.methods.get(
                "derivative", ()
            )
            return np.full(node.size, (flows or node.op is Op.STAGE) and not only_follows)

        return _reached(self._traced.graph, template.outputs[port.name], leaf)


def _reached(graph: Graph, refs: Refs, leaf: Callable[[Node], np.ndarray]) -> np.ndarray:
    """A mask of the refs that read a marked element of a leaf."""
    masks: dict[int, np.ndarray] = {}
    for index in graph.ancestors(nodes_of(refs)):
        node = graph.nodes[index]
        parts = [masks[ref >> SHIFT][ref & ELEMENT :][:span] for ref, span in node.operands()]
        picks = graph.values(run_of(node.args[1], node.size)) if node.op is Op.TAKE else None
        if not parts:
            masks[index] = leaf(node)
        elif node.op.is_elementwise:
            masks[index] = np.any([np.broadcast_to(part, node.size) for part in parts], axis=0)
        elif node.op is Op.JOIN:
            masks[index] = np.concatenate(parts)
        elif picks is not None:
            masks[index] = parts[0][picks.astype(int)]
        else:
            masks[index] = np.full(node.size, any(part.any() for part in parts))
    flat = [masks[ref >> SHIFT][ref & ELEMENT] for ref in refs.ravel().tolist()]
    return np.reshape(flat, refs.shape)
