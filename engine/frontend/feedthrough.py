"""What each output reads at the same instant, as its block's graph shows."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from ..ir.functions import calls_python
from ..ir.graph import Graph, Node, nodes_of
from ..ir.ops import Op
from ..model.signals import Port
from .blocks.template import Template
from .model import Instance

_PLACEHOLDERS = (Op.INPUT, Op.CONTINUOUS, Op.OWN, Op.STAGE)


class Reads(NamedTuple):
    """The leaves behind one output of a template."""

    inputs: list[str]
    """The ports whose values it reads."""
    followed: list[str]
    """The ports of which it asks whether they are continuous. It is as continuous as they are."""
    flows: bool
    """Whether it reads the time within a step, or a state that has a derivative."""


def leaves_behind(graph: Graph, roots: Iterable[int], opaque: Op | None = None) -> list[Node]:
    """A call into Python counts as a leaf too, and so does an `opaque` operation."""
    nodes = (graph.nodes[index] for index in graph.ancestors(roots, opaque=opaque))
    return [node for node in nodes if not node.args or node.op is opaque or calls_python(node)]


def part_of(whole: np.ndarray, leaf: Node) -> np.ndarray:
    """The elements of an array that a leaf stands for."""
    return np.ravel(whole)[leaf.payload.first :][: leaf.size]


def reads_of(graph: Graph, template: Template, output: str) -> Reads:
    names: dict[Op, dict[str, None]] = collections.defaultdict(dict)
    for leaf in leaves_behind(graph, nodes_of(template.outputs[output])):
        if leaf.op in _PLACEHOLDERS:
            names[leaf.op][leaf.payload.name] = None
    flowing = template.moving
    flows = Op.STAGE in names or any(part in flowing for part in names[Op.OWN])
    return Reads(list(names[Op.INPUT]), list(names[Op.CONTINUOUS]), flows)


def feeds_of(
    instances: Mapping[str, Instance], reads: Mapping[Port, Reads]
) -> dict[Port, list[Port]]:
    """For each output: the outputs whose present values it reads."""
    feeds = {}
    for port, read in reads.items():
        instance = instances[port.block]
        feeds[port] = instance.sources_of(read.inputs)
        if instance.gate and instance.latched:
            feeds[port].append(instance.gate)
    return feeds
