"""What tracing reveals of a model: shapes, feedthrough, and the order of its outputs."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, KeysView, Mapping

import networkx as nx
import numpy as np

from ..errors import DiagramError, UnknownSignal
from ..ir.graph import SHIFT, Node, Refs, nodes_of
from ..ir.ops import Op
from ..model.block import Block
from ..model.calls import Calls
from ..model.formula import leaves_of
from ..model.signals import Port, Wire
from ..tracing.refusals import FAILURES
from .blocks.template import BlockTracer, Template
from .continuity import Continuity
from .model import Instance, Model
from .shapes import Shapes


class TracedModel:
    """Both the compiler and the interpreter start from this."""

    def __init__(
        self,
        model: Model,
        calls: Calls,
        interpreted: bool = False,
        earlier: Mapping[str, Block] | None = None,
    ) -> None:
        self.model = model
        self.tracer = BlockTracer(model, calls, interpreted, earlier)
        self.graph = self.tracer.graph
        while True:
            try:
                self.shapes = Shapes(self.tracer, interpreted)
                break
            except DiagramError:
                # The cause may be a callback that was taken for a scalar.
                if not calls.guess_shapes(self.tracer.calls):
                    raise
        self.templates = self.shapes.templates
        self._leaves = {port: self._leaves_of(self._output(port)) for port in self.shapes.of}
        self.order = self._sort()
        """Every output, after those that feed through to it."""
        self.continuous = self._continuous()
        """The outputs that also change between ticks."""
        for name, template in self.templates.items():
            model.structural.update(*(model.instances[name].sources[k] for k in template.pinned))

    @functools.cached_property
    def continuity(self) -> Continuity:
        """`continuous`, element by element. Few blocks ask for it."""
        return Continuity(self)

    def wire(self, signal: str) -> Wire:
        """A signal that a user names, checked against its shape."""
        try:
            wire = self.model.names.resolve(signal)
            wire.elements(self.shapes.of[wire.port])
        except ValueError as error:
            raise UnknownSignal(str(error)) from None
        return wire

    def _output(self, port: Port) -> Refs:
        return self.templates[port.block].outputs[port.name]

    def _leaves_of(self, refs: Refs) -> list[Node]:
        nodes = (self.graph.nodes[index] for index in self.graph.ancestors(nodes_of(refs)))
        return [node for node in nodes if not node.args or node.op is Op.PYTHON]

    def feeds(self, port: Port, leaf: Op = Op.INPUT) -> list[Port]:
        """The outputs whose present values this one reads."""
        instance = self.model.instances[port.block]
        wires = [instance.wires[name] for name in _names(self._leaves[port], leaf)]
        gate = [instance.gate] if instance.gate and instance.latched and leaf is Op.INPUT else []
        return [wire.port for wire in wires if wire] + gate

    def fed_elements(self, port: Port) -> np.ndarray:
        """A mask of the elements of an output that depend on an input, or on Python."""
        refs = self._output(port)
        fed = [
            index
            for index in nodes_of(refs)
            if any(
                leaf.op in (Op.INPUT, Op.PYTHON)
                for leaf in self._leaves_of(np.array(index << SHIFT))
            )
        ]
        return np.isin(refs >> SHIFT, fed)

    def _feedthrough(self) -> nx.DiGraph:
        graph = nx.DiGraph()
        graph.add_nodes_from(self.shapes.of)
        graph.add_edges_from(
            (source, port) for port in self.shapes.of for source in self.feeds(port)
        )
        return graph

    def _sort(self) -> list[Port]:
        graph = self._feedthrough()
        with contextlib.suppress(nx.NetworkXUnfeasible):
            return list(nx.topological_sort(graph))
        for group in nx.strongly_connected_components(graph):
            for port in group:
                if len(group) > 1 or graph.has_edge(port, port):
                    self._give_up_feedthrough(self.model.instances[port.block])
        graph = self._feedthrough()
        with contextlib.suppress(nx.NetworkXUnfeasible):
            return list(nx.topological_sort(graph))
        loop = [edge[0] for edge in nx.find_cycle(graph)]
        names = [self.model.names.spell(port) for port in (*loop, loop[0])]
        raise self.model.instances[loop[0].block].origin.error(
            f"algebraic loop: {' -> '.join(names)}. Each of these signals needs the one before it "
            "at the same instant. Break the loop with a UnitDelay, an Integrator or a lag",
            blocks=[port.block for port in loop],
        )

    def _give_up_feedthrough(self, instance: Instance) -> None:
        """Trace a block again, with its products by zero left out."""
        if instance.in_loop:
            return
        instance.in_loop = True
        original = self.templates[instance.name]

        def retrace(pinned: Collection[str]) -> Template:
            shapes = self.shapes.inputs(instance)
            with contextlib.suppress(*FAILURES):
                return self.tracer.trace(instance, shapes, original.state, pinned)
            return original

        def paths(template: Template) -> int:
            outputs = template.outputs.values()
            return sum(len(_names(self._leaves_of(refs), Op.INPUT)) for refs in outputs)

        zeros = [key for key in self.tracer.tunable(instance) if _has_zero(instance, key)]
        best = retrace({*original.pinned, *zeros})
        for key in zeros:
            looser = retrace(set(best.pinned) - {key})
            best = looser if paths(looser) == paths(best) else best
        instance.in_loop = paths(best) < paths(original)
        if instance.in_loop:
            self.templates[instance.name] = best
            for name, refs in best.outputs.items():
                self._leaves[Port(instance.name, name)] = self._leaves_of(refs)

    def _continuous(self) -> set[Port]:
        graph = nx.DiGraph()
        graph.add_node("time")
        for port, leaves in self._leaves.items():
            if self.model.instances[port.block].held:
                continue
            # A block that asks whether its input is continuous is as continuous as that input.
            sources: list[object] = [*self.feeds(port, Op.CONTINUOUS)]
            flowing = self.templates[port.block].methods.get("derivative", {})
            moves = _names(leaves, Op.OWN) & flowing.keys() or _names(leaves, Op.STAGE)
            if moves and not sources:
                sources.append("time")
            graph.add_edges_from((source, port) for source in (*sources, *self.feeds(port)))
        found: set[Port] = nx.descendants(graph, "time")
        return found


def _names(leaves: list[Node], op: Op) -> KeysView[str]:
    """The ports or the parts of the state that leaves of one kind stand for, in order."""
    return dict.fromkeys(leaf.payload.name for leaf in leaves if leaf.op == op).keys()


def _has_zero(instance: Instance, key: str) -> bool:
    return not all(np.all(value) for value in leaves_of(getattr(instance.block, key)))
