"""Traces every block, again and again where need be, until the shapes of all signals settle."""

from __future__ import annotations

import collections
import contextlib
import heapq
from collections.abc import Mapping

import networkx as nx
import numpy as np

from ..errors import DiagramError, listed
from ..model.block import Trait, is_library
from ..model.context import Shape
from ..model.signals import Port
from ..tracing.frames import users_line
from ..tracing.refusals import FAILURES, Untraceable
from .blocks.attempt import trace_block
from .blocks.crosscheck import CrossCheck
from .blocks.fallbacks import Guessing, Sampling
from .blocks.template import Template
from .blocks.tracer import BlockTracer
from .model import Instance
from .sharing import SharedTemplates

MAX_CHANGES = 20


def input_shapes(
    instance: Instance, shapes: Mapping[Port, Shape], strict: bool = True
) -> dict[str, Shape | None]:
    """By port, with None where it is unwired. Unless `strict`, a wrong index gives a scalar."""
    found: dict[str, Shape | None] = {}
    for port, wire in instance.wires.items():
        found[port] = shapes.get(wire.port, ()) if wire else None
        if wire and wire.indices:
            try:
                found[port] = wire.pick(np.broadcast_to(0, shapes.get(wire.port, ()))).shape
            except ValueError as error:
                if strict:
                    raise instance.error(f"input '{port}': {error}", "inputs") from None
                found[port] = ()
    return found


class ShapeInference:
    """Every signal starts as a scalar. A block is traced anew when an input changes shape."""

    def __init__(self, tracer: BlockTracer, interpreted: bool) -> None:
        self.tracer = tracer
        self.instances = tracer.model.instances
        self.interpreted = interpreted
        self.shapes: dict[Port, Shape] = {}
        self.templates: dict[str, Template] = {}
        self._errors: dict[str, DiagramError] = {}
        self._shared = SharedTemplates(tracer)
        self._reads = nx.DiGraph()
        """An edge leads from each block to each of its sources."""
        self._reads.add_nodes_from(self.instances)
        for name, instance in self.instances.items():
            self._reads.add_edges_from((name, port.block) for port in instance.upstream())
        self._readers = self._reads.pred
        self._mistraced: dict[str, Untraceable] = {}
        self.untraced: set[str] = set()
        """The blocks that only run on numbers."""
        self._settle()
        while not self._errors and self._find_mistraced():
            self._settle()
        if self._errors:
            raise self._first_cause()

    def _find_mistraced(self) -> bool:
        """Compare the user's blocks with their Python. Returns whether one more differs."""
        check, known = CrossCheck(self.tracer), len(self._mistraced)
        for name, instance in self.instances.items():
            if not is_library(instance.kind) and name not in self.untraced:
                try:
                    check(instance, input_shapes(instance, self.shapes), self.templates[name])
                except Untraceable as difference:
                    self._mistraced[name] = difference
        return len(self._mistraced) > known

    def _settle(self) -> None:
        order = list(nx.dfs_postorder_nodes(self._reads))
        rank = {name: position for position, name in enumerate(order)}
        waiting, queued = [(0, position) for position in range(len(order))], set(order)
        changes: collections.Counter[str] = collections.Counter()
        last_error = None
        while waiting:
            sweep, position = heapq.heappop(waiting)
            instance = self.instances[order[position]]
            queued.remove(instance.name)
            changed = self._visit(instance)
            last_error = self._errors.get(instance.name, last_error)
            if not changed:
                continue
            changes[instance.name] += 1
            if changes[instance.name] > MAX_CHANGES + len(instance.wires):
                raise last_error or instance.error(
                    "its output grows each time round a loop. Feed back only the elements needed"
                )
            for reader in self._readers[instance.name].keys() - queued:
                queued.add(reader)
                heapq.heappush(waiting, (sweep + (rank[reader] <= position), rank[reader]))

    def _visit(self, instance: Instance) -> bool:
        """Trace a block. Returns whether the shape of one of its outputs changed."""
        self._errors.pop(instance.name, None)
        self.untraced.discard(instance.name)
        try:
            if instance.name in self._mistraced:
                raise self._mistraced[instance.name]
            template = self._shared.trace(instance, input_shapes(instance, self.shapes))
        except FAILURES as error:
            template = self._recover(instance, error)
        self.templates[instance.name] = template
        changed = False
        for name in instance.outputs:
            port, shape = Port(instance.name, name), np.shape(template.outputs.get(name, 0))
            changed |= self.shapes.get(port, ()) != shape
            self.shapes[port] = shape
        return changed

    def _recover(self, instance: Instance, error: BaseException) -> Template:
        shapes = input_shapes(instance, self.shapes, strict=False)
        all_fields = self.tracer.tunable(instance)
        guess = Guessing(self.tracer, instance, shapes, all_fields).run({})
        is_wiring = isinstance(error, DiagramError) and bool(error.blocks)
        is_mistraced = instance.name in self._mistraced
        if not is_wiring and not is_mistraced and any(guess.state.values()):
            with contextlib.suppress(*FAILURES):
                return trace_block(self.tracer, instance, shapes, guess.state)
        if not is_wiring and self.interpreted and Trait.STRICT_SHAPES not in instance.kind.traits:
            sampling = Sampling(self.tracer, instance, shapes, all_fields)
            sampling.is_mistraced = is_mistraced
            self.untraced.add(instance.name)
            try:
                return sampling.run(guess.state)
            except FAILURES as on_numbers:
                error = on_numbers
        explained = error if isinstance(error, DiagramError) and is_wiring else None
        self._errors[instance.name] = explained or _explain(instance, shapes, error)
        return guess

    def _first_cause(self) -> DiagramError:
        """A block that fails leaves its outputs scalar, which can make its readers fail too."""
        doubtful: set[str] = set()
        waiting = list(self._errors)
        while waiting:
            source = waiting.pop()
            for reader in self._readers[source].keys() - doubtful:
                ports = self.instances[reader].upstream()
                if any(port.block == source and not self.shapes[port] for port in ports):
                    doubtful.add(reader)
                    waiting.append(reader)
        return self._errors[min(self._errors, key=lambda name: name in doubtful)]


def _explain(
    instance: Instance, shapes: dict[str, Shape | None], error: BaseException
) -> DiagramError:
    # NumPy hides what went wrong in an assignment behind an error of its own.
    cause = error.__cause__ if isinstance(error.__cause__, Untraceable) else error
    message = str(cause).rstrip(".") or type(cause).__name__
    if not isinstance(cause, ValueError | Untraceable):
        message = f"{type(cause).__name__}: {message}"
    wired = [
        f"{port} = '{wire.text}' ({f'shape {shapes[port]}' if shapes[port] else 'a scalar'})"
        for port, wire in instance.wires.items()
        if wire
    ]
    if wired and not isinstance(cause, Untraceable):
        message += f". Its inputs: {listed(wired)}"
    explained = instance.error(message + users_line(error))
    explained.__cause__ = error
    return explained
