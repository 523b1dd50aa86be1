"""Which signals, and which of their elements, also change between ticks."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..ir.graph import ELEMENT, SHIFT, Graph, Node, Refs, nodes_of, run_of
from ..ir.ops import Op
from ..model.signals import Port, Wire
from .blocks.template import Template
from .feedthrough import Reads, feeds_of
from .model import Instance


@dataclass(frozen=True)
class Continuity:
    instances: Mapping[str, Instance]
    graph: Graph
    templates: Mapping[str, Template]
    reads: Mapping[Port, Reads]
    order: Sequence[Port]

    @functools.cached_property
    def ports(self) -> set[Port]:
        """The outputs that have a continuous element."""
        readers = collections.defaultdict(list)
        waiting = []
        for port, feeds in feeds_of(self.instances, self.reads).items():
            instance, reads = self.instances[port.block], self.reads[port]
            if instance.held:
                continue
            followed = instance.sources_of(reads.followed)
            if reads.flows and not followed:
                waiting.append(port)
            for source in feeds + followed:
                readers[source].append(port)
        found = set()
        while waiting:
            found.add(port := waiting.pop())
            waiting += readers.pop(port, [])
        return found

    def of(self, wire: Wire | None) -> np.ndarray:
        """A mask in the wire's shape: a step that is joined with a sine must still be held."""
        return _picked(self._masks, wire)

    @functools.cached_property
    def _masks(self) -> dict[Port, np.ndarray]:
        masks = {port: np.zeros(self._output(port).shape, bool) for port in self.order}
        waiting = collections.OrderedDict.fromkeys(p for p in self.order if p in self.ports)
        readers = collections.defaultdict(list)
        for port in waiting:
            for source in self.instances[port.block].upstream():
                readers[source].append(port)
        while waiting:
            port, _ = waiting.popitem(last=False)
            if not np.array_equal(mask := self._mask_of(port, masks), masks[port]):
                masks[port] = mask
                waiting.update(dict.fromkeys(readers[port]))
        return masks

    def _output(self, port: Port) -> Refs:
        return self.templates[port.block].outputs[port.name]

    def _mask_of(self, port: Port, masks: Mapping[Port, np.ndarray]) -> np.ndarray:
        instance = self.instances[port.block]
        flowing = self.templates[port.block].moving
        only_follows = bool(instance.sources_of(self.reads[port].followed))

        def leaf(node: Node) -> np.ndarray:
            if node.op in (Op.INPUT, Op.CONTINUOUS):
                mask = _picked(masks, instance.wires[node.payload.name])
                return mask.ravel()[node.payload.first :][: node.size]
            flows = node.op is Op.STAGE or (node.op is Op.OWN and node.payload.name in flowing)
            return np.full(node.size, flows and not only_follows)

        return _reached(self.graph, self._output(port), leaf)


def _picked(masks: Mapping[Port, np.ndarray], wire: Wire | None) -> np.ndarray:
    return np.asarray(wire.pick(masks[wire.port]) if wire else False)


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
