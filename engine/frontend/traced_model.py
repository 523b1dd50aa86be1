"""A model with each block's methods as graphs. The linker and the interpreter start from this."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

import numpy as np

from ..errors import UnknownSignal
from ..ir.functions import calls_python
from ..ir.graph import SHIFT, Graph, Refs, nodes_of
from ..ir.ops import Op
from ..model.calls import Call
from ..model.context import Shape
from ..model.parameters import ParameterKey
from ..model.signals import Port, Wire
from ..tracing.standins import StandIns
from .blocks.template import Template
from .continuity import Continuity
from .cycles import Cycle, Loop, loops_of
from .feedthrough import leaves_behind
from .model import Model


@dataclass(frozen=True)
class TracedModel:
    model: Model
    """With what tracing found: further structural parameters, and the blocks `in_loop`."""
    graph: Graph
    templates: Mapping[str, Template]
    """By block. They are all in `graph`, but not wired to each other."""
    parameters: Mapping[ParameterKey, Refs]
    calls: Sequence[Call]
    shapes: Mapping[Port, Shape]
    feeds: Mapping[Port, Sequence[Port]]
    """For each output: the outputs whose present values it reads."""
    order: Sequence[Port]
    """Every output, after those that feed it, unless it also feeds them."""
    schedule: Sequence[Port | Cycle]
    """What is computed, in order."""
    continuity: Continuity
    untraced: Set[str]
    """The blocks that only run on numbers. Only the interpreter has such."""
    stand_ins: StandIns
    """Maps the copies of the user's code that were traced back to their originals."""

    @property
    def cycles(self) -> list[Cycle]:
        return [each for each in self.schedule if isinstance(each, Cycle)]

    @property
    def loops(self) -> list[Loop]:
        """The algebraic loops that a run solves."""
        return loops_of(self.cycles)

    def wire(self, signal: str) -> Wire:
        """A signal that a user names, checked against its shape."""
        try:
            wire = self.model.names.resolve(signal)
            wire.elements(self.shapes[wire.port])
        except ValueError as error:
            raise UnknownSignal(str(error)) from None
        return wire

    def fed_elements(self, port: Port) -> np.ndarray:
        """A mask of the elements of an output that depend on an input, or on Python."""
        refs = self.templates[port.block].outputs[port.name]
        fed = [
            index
            for index in nodes_of(refs)
            if any(
                leaf.op is Op.INPUT or calls_python(leaf)
                for leaf in leaves_behind(self.graph, [index])
            )
        ]
        return np.isin(refs >> SHIFT, fed) if refs.size > 1 else np.full(refs.shape, bool(fed))
