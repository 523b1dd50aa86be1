"""A diagram's equations at one operating point, with their exact derivatives."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import networkx as nx
import numpy as np

from ..engine.backend.runner import Memory
from ..engine.block import Trait, assemble, defines
from ..engine.context import Context
from ..engine.diagram import Diagram
from ..engine.errors import DiagramError
from ..engine.frontend.model import WHOLE, Instance
from ..engine.frontend.survey import Survey
from ..engine.frontend.tuning import Tuner
from ..engine.signals import Port, Wire
from ..engine.simulation import Simulation
from ..engine.tracing.derivatives import Differentiator, Dual, constant, joined
from ..engine.tracing.graph import Node
from ..engine.tracing.loops import LOOP_LEAVES

MAX_STATES = 3000
Key = tuple[str, str]
"""A block and a part of its state, or `held` and one of its outputs."""
PAST = "past inputs"
"""The part that stands for a delay line: its inputs, newest first."""


@dataclass
class Point:
    tick: int
    memory: Memory
    parameters: dict[str, Any]


@dataclass
class Equations:
    """What a diagram computes. Each value comes with its derivatives along the unknowns."""

    signals: dict[Port, Dual] = field(default_factory=dict)
    rates: dict[Key, Dual] = field(default_factory=dict)
    updates: dict[Key, Dual] = field(default_factory=dict)
    samples: dict[Key, Dual] = field(default_factory=dict)
    """For each held output, in data-flow order: its value at a hit."""


def taps_of(instance: Instance, survey: Survey) -> np.ndarray | None:
    if not defines(instance.kind, "linear_taps"):
        return None
    settings = survey.model.settings
    block = assemble(instance.kind, instance.values(settings))
    block.__dict__["context"] = Context(step=float(settings.step))
    return np.asarray(block.linear_taps(), dtype=float)


def wiring(survey: Survey, opened: Collection[Wire] = ()) -> nx.DiGraph:
    """Which blocks read which. A wholly opened signal connects nothing."""
    cut = {wire.port for wire in opened if not wire.indices}
    graph = nx.DiGraph()
    for name, instance in survey.model.instances.items():
        graph.add_node(name)
        graph.add_edges_from((port.block, name) for port in instance.upstream() if port not in cut)
    return graph


def unknowns_of(survey: Survey, blocks: Collection[str], with_holds: bool) -> dict[Key, int]:
    """The size of each state of `blocks` that moves, and of each held output."""
    sizes: dict[Key, int] = {}
    for name, instance in survey.model.instances.items():
        if name not in blocks:
            continue
        template, taps = survey.templates[name], taps_of(instance, survey)
        moving = {*template.methods.get("derivative", ())}
        if Trait.FLOWS not in instance.kind.traits:
            moving.update(template.methods.get("update", ()))
        if taps is not None and len(taps) > 1:
            sizes[name, PAST] = (len(taps) - 1) * template.outputs[instance.outputs[0]].size
        elif taps is None:
            sizes |= {
                (name, part): int(np.prod(shape))
                for part, shape in template.state.items()
                if part in moving
            }
        if with_holds and (instance.held or taps is not None):
            sizes |= {(name, f"held {port}"): refs.size for port, refs in template.outputs.items()}
    if sum(sizes.values()) > MAX_STATES:
        largest = max(sizes, key=sizes.__getitem__)[0]
        raise DiagramError(
            f"the model would have over {MAX_STATES:,} states, most in '{largest}'. "
            "Use a longer step for a delay, or analyse a part of the diagram"
        )
    return sizes


def seeds_of(
    sizes: Mapping[Key, int], values: Mapping[Key, Any], directions: int
) -> tuple[dict[Key, Dual], dict[Key, slice]]:
    """Each unknown with a direction of its own for each element, and which those are."""
    seeds, rows, start = {}, {}, 0
    for key, size in sizes.items():
        seeds[key] = Dual(
            np.ravel(values.get(key, np.zeros(size))), np.eye(size, directions, start)
        )
        rows[key], start = slice(start, start + size), start + size
    return seeds, rows


def labels_of(key: Key, size: int) -> list[str]:
    name = key[0] + f".{key[1]}" * (key[1] != WHOLE)
    return [name + f"[{element}]" * (size > 1) for element in range(size)]


def elements_of(survey: Survey, wire: Wire) -> np.ndarray:
    return wire.elements(survey.shapes.of[wire.port])


def point_at(
    diagram: Diagram, time: Any, parameters: Mapping[str, Any], options: Mapping[str, Any]
) -> tuple[Survey, Point]:
    """The run at a time, with that tick's outputs computed."""
    simulation = Simulation(diagram, parameters, **options)
    simulation.advance(time)
    survey, snapshot = simulation.survey, simulation.snapshot()
    point = Point(snapshot.tick, snapshot.memory, Tuner(survey.model, {}).values())
    for name, instance in survey.model.instances.items():
        if (taps := taps_of(instance, survey)) is not None and len(taps) > 1:
            point.memory[name, f"held {instance.outputs[0]}"] = np.asarray(simulation[name])
            # Any past will do that gives a delay line its present output.
            point.memory[name, PAST] = np.tile(np.ravel(simulation[name]), len(taps) - 1)
    evaluation = Evaluation(survey, point, {}, 0, holds=True)
    evaluation.run(survey.model.instances)
    for part in evaluation.parts.values():
        point.memory |= part.housekeeping()
    return survey, point


class Evaluation:
    """Works through the blocks in `blocks`.

    `seeds` gives the unknowns: states, held outputs and, under ("", name), parameters. Whatever it
    lacks is constant, at its value in `point`. `inject` may change each signal on its way to its
    readers. Without `holds`, a held output is its value at a hit.
    """

    def __init__(
        self,
        survey: Survey,
        point: Point,
        seeds: Mapping[Key, Dual],
        directions: int,
        holds: bool,
        inject: Any = lambda port, value: value,
    ) -> None:
        self.survey, self.point, self.seeds, self.directions = survey, point, seeds, directions
        self.holds, self.inject = holds, inject
        self.equations = Equations()
        self.seen: dict[Port, Dual] = {}
        """Each signal as its readers see it."""

    def run(self, blocks: Collection[str]) -> Equations:
        instances = self.survey.model.instances
        self.parts = parts = {
            name: _Part(self, instances[name]) for name in instances if name in blocks
        }
        for port in self.survey.order:
            if port.block in parts:
                self.equations.signals[port] = parts[port.block].output(port.name)
                self.seen[port] = self.inject(port, self.equations.signals[port])
        for part in parts.values():
            part.dynamics()
        return self.equations

    def remembered(self, key: Key, default: Any = 0.0) -> Dual:
        if key in self.seeds:
            return self.seeds[key]
        return constant(self.point.memory.get(key, default), self.directions)


class _Part:
    def __init__(self, whole: Evaluation, instance: Instance) -> None:
        self.whole, self.instance, self.name = whole, instance, instance.name
        self.template = whole.survey.templates[instance.name]
        self.taps = taps_of(instance, whole.survey)
        self.evaluate = Differentiator(whole.survey.graph, whole.directions, self._leaf)

    @functools.cached_property
    def is_enabled(self) -> bool:
        return self.instance.gate is None or bool(self.whole.seen[self.instance.gate].value[0])

    def _input(self, port: str) -> Dual:
        wire: Any = self.instance.wires[port]
        return self.whole.seen[wire.port][elements_of(self.whole.survey, wire)]

    def _leaf(self, node: Node) -> Dual:
        whole = self.whole
        if node.op in ("call", *LOOP_LEAVES):
            raise self.instance.error(
                "it calls Python or a solver, which has no derivative. Write it as a block in "
                "NumPy, or open the loop at its output"
            )
        name, start = node.data
        if node.op == "input":
            value = self._input(name)
        elif node.op == "own":
            value = whole.remembered((self.name, name))
        elif node.op == "parameter":
            value = whole.remembered(("", name), whole.point.parameters[name])
        else:
            value = constant(
                {"tick": whole.point.tick, "enabled": 1}.get(node.op, 0), whole.directions
            )
        return value[start : start + node.size]

    def _past(self, size: int, count: int) -> Dual:
        return self.whole.remembered((self.name, PAST), np.zeros(size * count))

    def output(self, port: str) -> Dual:
        whole, refs = self.whole, self.template.outputs[port]
        key = self.name, f"held {port}"
        is_held = whole.holds and (self.instance.held or self.taps is not None)
        if is_held and key not in whole.seeds:
            return whole.remembered(key)
        if self.instance.latched and not self.is_enabled:
            value = whole.remembered((self.name, f"last {port}"))
        elif self.taps is None:
            value = self.evaluate(refs)
        else:
            value = self._filtered(self.taps, refs.size)
        if not is_held:
            return value
        whole.equations.samples[key] = value
        return whole.remembered(key)

    def _filtered(self, taps: np.ndarray, size: int) -> Dual:
        now = (
            self._spread_input(size) if taps[0] else constant(np.zeros(size), self.whole.directions)
        )
        line = joined([now, self._past(size, len(taps) - 1)])
        slope = np.tensordot(taps, line.slope.reshape(len(taps), size, -1), 1)
        return Dual(taps @ line.value.reshape(len(taps), size), slope)

    def _spread_input(self, size: int) -> Dual:
        given = self._input(next(iter(self.instance.wires)))
        return given[np.arange(size) % len(given.value)]

    def housekeeping(self) -> Memory:
        """The state after an update that is no dynamics, such as starting from an input."""
        if (
            Trait.FLOWS not in self.instance.kind.traits
            or self.taps is not None
            or not self.is_enabled
        ):
            return {}
        updates = self.template.methods.get("update", {}).items()
        return {
            (self.name, part): self.evaluate(refs).value.reshape(refs.shape)
            for part, refs in updates
        }

    def dynamics(self) -> None:
        equations, seeds = self.whole.equations, self.whole.seeds
        if not self.is_enabled:
            return
        if self.taps is not None and (self.name, PAST) in seeds:
            past = seeds[self.name, PAST]
            size = len(past.value) // (len(self.taps) - 1)
            equations.updates[self.name, PAST] = joined([self._spread_input(size), past[:-size]])
        for method, found in (("derivative", equations.rates), ("update", equations.updates)):
            for part, refs in self.template.methods.get(method, {}).items():
                is_dynamics = method == "derivative" or Trait.FLOWS not in self.instance.kind.traits
                # In a search for rest, housekeeping such as a quaternion's unit length counts too.
                if (self.name, part) in seeds and (is_dynamics or not self.whole.holds):
                    found[self.name, part] = self.evaluate(refs)
