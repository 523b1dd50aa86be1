"""Which blocks lie between the inputs and the outputs of a linear model, and which cut the way."""

from __future__ import annotations

import collections
from collections.abc import Collection, Iterable, Sequence

import networkx as nx

from ..engine import Equations, OperatingPoint, Port, Wire


class Paths:
    """With no inputs or no outputs named, every block counts as one."""

    def __init__(
        self,
        point: OperatingPoint,
        inputs: Sequence[Wire],
        outputs: Sequence[Wire],
        opened: Sequence[Wire],
    ) -> None:
        self.point, self.outputs, self.instances = point, outputs, point.model.instances
        self._perturbed = {wire.port for wire in inputs}
        self._opened = {wire.port for wire in opened if not wire.indices}
        self._graph = self._wiring(self._opened)
        ends = [wire.port.block for wire in outputs] or list(self.instances)
        self._seen = _reach(self._graph.reverse(copy=False), ends)
        """The blocks that the outputs can feel."""
        self.needed = self._seen
        """The blocks that the outputs' values need."""
        if self._opened:
            self.needed = _reach(self._wiring(()).reverse(copy=False), ends)
        self._entries = [
            name
            for name, instance in self.instances.items()
            if not self._perturbed.isdisjoint(instance.upstream())
        ]
        driven = [
            name
            for name, instance in self.instances.items()
            if (instance.flows and not point.forms[name].delay) or (instance.wires and not inputs)
        ]
        self.moving = self._seen & _reach(self._graph, driven + self._entries)
        """The blocks of the model. A noise source or a counter that no input moves is none."""

    def _wiring(self, opened: Collection[Port]) -> nx.DiGraph:
        """Which blocks read which."""
        graph = nx.DiGraph()
        for name, instance in self.instances.items():
            graph.add_node(name)
            sources = [port.block for port in instance.upstream() if port not in opened]
            graph.add_edges_from((source, name) for source in sources)
        return graph

    def cuts(self, equations: Equations) -> list[str]:
        """The blocks whose slope of 0 cuts a path."""
        stateful = [key.block for key in (*equations.rates, *equations.updates)]
        reached = _reach(self._graph, self._entries if self._perturbed else stateful)
        path = [name for name in self.instances if name in reached and name in self._seen]
        ports = {port for port in equations.ports if port.block in reached}
        driven = ports - self._opened | self._perturbed
        wires = list(self.outputs) or [Wire(port, port.block) for port in ports]
        for instance in (self.instances[name] for name in path):
            wires += [wire for wire in instance.wires.values() if wire and wire.port in driven]
            if instance.gate is not None and instance.gate in driven:
                wires.append(Wire(instance.gate, instance.name))
        read: dict[str, dict[str, list[int]]] = collections.defaultdict(dict)
        for wire in wires:
            ports_read, name = read[wire.port.block], wire.port.name
            elements = self.point.elements_of(wire).tolist()
            ports_read[name] = sorted({*ports_read.get(name, ()), *elements})
        return [name for name in path if read[name] and equations.is_cut(name, read[name], driven)]


def _reach(graph: nx.DiGraph, starts: Iterable[str]) -> set[str]:
    return {name for layer in nx.bfs_layers(graph, list(starts)) for name in layer}
