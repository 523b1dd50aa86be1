"""The formula of each element of a cycle's outputs, with a leaf for each element that it reads."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..ir import arrays
from ..ir.functions import calls_python
from ..ir.graph import ONE, SHIFT, ZERO, Node, Ref, Refs, nodes_of, run_of
from ..ir.ops import Elements, Op
from ..ir.rewrite import Rewriter
from ..model.signals import Port
from ..model.variables import VariableKey
from .cycles import Element
from .feedthrough import part_of
from .model import Instance
from .traced_model import TracedModel

_MOST_UNROLLED = 4096
"""In an operation on more elements, each result is taken to read them all."""
_DENSE = 0.75


class OpenCycle:
    """It adds its nodes to the traced graph."""

    def __init__(self, traced: TracedModel, ports: Sequence[Port]) -> None:
        self.traced, self.graph = traced, traced.graph
        self.elements = {
            port: [Element(port, at) for at in range(math.prod(traced.shapes[port]))]
            for port in ports
        }
        self.leaves = {
            element: self.graph.add(Node(Op.INPUT, payload=Elements(*element)))
            for elements in self.elements.values()
            for element in elements
        }
        self.formulas: dict[Element, Ref] = {}
        """That of a block which solves for its output is what must be 0."""
        self.sums: set[Element] = set()
        for port in ports:
            self._add(traced.model.instances[port.block], port)
        self.reads = self._reads()

    def _signal(self, port: Port) -> Refs:
        shape = self.traced.shapes[port]
        if port not in self.elements:
            return self.graph.leaf(Op.INPUT, shape, port)
        return np.reshape([self.leaves[element] for element in self.elements[port]], shape)

    def _runs(self, instance: Instance) -> Refs:
        enabled = self._signal(instance.gate) if instance.gate else np.array(ONE)
        if not instance.in_multirate_loop:
            return enabled
        is_due = self.graph.leaf(Op.ENABLED, (), instance.clock)
        return arrays.elementwise(self.graph, Op.MUL, enabled, is_due)

    def _add(self, instance: Instance, port: Port) -> None:
        graph, template = self.graph, self.traced.templates[port.block]

        def replace(leaf: Node) -> Refs | None:
            if leaf.op is Op.OWN:
                key = VariableKey(port.block, leaf.payload.name)
                return part_of(graph.leaf(Op.STATE, template.state[key.name], key), leaf)
            if leaf.op is Op.INPUT and (wire := instance.wires[leaf.payload.name]):
                if wire.port not in signals:
                    signals[wire.port] = self._signal(wire.port)
                return part_of(wire.pick(signals[wire.port]), leaf)
            if leaf.op is Op.CONTINUOUS:
                mask = self.traced.continuity.of(instance.wires[leaf.payload.name])
                return part_of(np.where(mask, ONE, ZERO), leaf)
            return self._runs(instance) if leaf.op is Op.ENABLED else None

        signals: dict[Port, Refs] = {}
        refs = _Unroller(graph, replace)(template.outputs[port.name]).ravel()
        for element, ref in zip(self.elements[port], refs.tolist(), strict=True):
            if graph.node(ref).op in (Op.ADD, Op.SUB):
                self.sums.add(element)
        if instance.latched:
            idle = graph.leaf(Op.STATE, refs.shape, VariableKey.latch(port))
            if instance.solves:
                own = zip(idle.tolist(), self._signal(port).ravel().tolist(), strict=True)
                idle = np.array([graph.scalar(Op.SUB, *pair) for pair in own])
            runs, pairs = int(self._runs(instance)), zip(refs.tolist(), idle.tolist(), strict=True)
            refs = np.array([graph.scalar(Op.SELECT, runs, *pair) for pair in pairs])
        self.formulas |= zip(self.elements[port], refs.tolist(), strict=True)

    def _reads(self) -> dict[Element, list[Element]]:
        """For each element, those of the cycle that it reads."""
        numbered = list(self.leaves)
        # An integer has a bit for each of them.
        bits = {ref >> SHIFT: 1 << number for number, ref in enumerate(self.leaves.values())}
        for index in self.graph.ancestors(ref >> SHIFT for ref in self.formulas.values()):
            bits.setdefault(index, 0)
            for ref in self.graph.nodes[index].args:
                bits[index] |= bits[ref >> SHIFT]
        reads = {}
        for element, ref in self.formulas.items():
            reads[element] = [numbered[number] for number in _set_bits(bits[ref >> SHIFT])]
            if element.port.block in self.traced.untraced:
                feeds = self.traced.feeds[element.port]
                reads[element] = [each for port in feeds for each in self.elements.get(port, ())]
        return reads

    def calls_python(self, port: Port) -> bool:
        refs = self.traced.templates[port.block].outputs[port.name]
        nodes = (self.graph.nodes[index] for index in self.graph.ancestors(nodes_of(refs)))
        return any(map(calls_python, nodes))


def _set_bits(bits: int) -> list[int]:
    found = []
    while bits:
        found.append(bits.bit_length() - 1)
        bits ^= 1 << found[-1]
    return found[::-1]


class _Unroller(Rewriter):
    """Gives each element a formula of its own, in which a product with 0 reads nothing."""

    def _copy(self, index: int, node: Node) -> Ref | Refs:
        if node.op is Op.MATMUL and (terms := self._dense_terms(node)) is not None:
            return np.where(terms, super()._copy(index, node), ZERO)
        usual, self.graph.large = self.graph.large, _MOST_UNROLLED
        try:
            copy = super()._copy(index, node)
        finally:
            self.graph.large = usual
        if node.op is not Op.MUL:
            return copy
        refs = np.ravel(copy)
        is_zero = [n.op is Op.MUL and ZERO in n.args for n in map(self.graph.node, refs.tolist())]
        return np.where(is_zero, ZERO, refs)

    def _dense_terms(self, product: Node) -> np.ndarray | None:
        """How many terms each element has, if that is none or nearly all of them."""
        a, b = (1.0 * arrays.nonzero(self.graph, self(run_of(*run))) for run in product.runs())
        inner = product.payload.inner
        terms: np.ndarray = np.ravel(a.reshape(-1, inner) @ b.reshape(inner, -1))
        return terms if np.all((terms == 0) | (terms > _DENSE * inner)) else None
