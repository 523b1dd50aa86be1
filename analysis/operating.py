"""A diagram's equations at one operating point, with their exact derivatives."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import networkx as nx
import numpy as np

from ..engine.errors import DiagramError
from ..engine.frontend.model import WHOLE, Instance
from ..engine.frontend.traced_model import TracedModel
from ..engine.ir.derivatives import Differentiator, Dual, Nudge, constant, joined
from ..engine.ir.graph import LARGE, Node, Refs
from ..engine.ir.kinks import generic
from ..engine.ir.ops import Op
from ..engine.model.block import Trait, defines
from ..engine.model.context import Context
from ..engine.model.diagram import Diagram
from ..engine.model.parameters import ParameterKey
from ..engine.model.signals import Port, Wire
from ..engine.model.variables import Memory, Role, VariableKey
from ..engine.runtime.simulation import Simulation
from ..engine.tracing.traceable import assemble
from .delayed import MAX_STATES

Key = VariableKey
PAST = "past inputs"
"""The part that stands for a delay line: its inputs, newest first."""


@dataclass
class Point:
    tick: int
    memory: Memory
    parameters: dict[ParameterKey, Any]
    overshot: Memory = field(default_factory=dict)
    """States as the last step left them, where it pushed them against a limit."""


@dataclass
class Equations:
    """What a diagram computes. Each value comes with its derivatives along the unknowns."""

    signals: dict[Port, Dual] = field(default_factory=dict)
    rates: dict[Key, Dual] = field(default_factory=dict)
    updates: dict[Key, Dual] = field(default_factory=dict)
    samples: dict[Key, Dual] = field(default_factory=dict)
    """For each held output, in data-flow order: its value at a hit."""
    delayed: dict[Key, Dual] = field(default_factory=dict)
    """For the output of each delay: its input."""


def held_key(block: str, port: str) -> Key:
    return Key(block, port, Role.HOLD)


def hook_of(instance: Instance, traced: TracedModel, hook: str) -> Any:
    """What `linear_taps`, `linear_delay` or `linear_gain` gives, as an array or None."""
    if not defines(instance.kind, hook):
        return None
    settings = traced.model.settings
    block = assemble(instance.kind, instance.values(settings))
    block.__dict__["context"] = Context(step=float(settings.step))
    value = getattr(block, hook)()
    return None if value is None else np.asarray(value, dtype=float)


def wiring(traced: TracedModel, opened: Collection[Wire] = ()) -> nx.DiGraph:
    """Which blocks read which. A wholly opened signal connects nothing."""
    cut = {wire.port for wire in opened if not wire.indices}
    graph = nx.DiGraph()
    for name, instance in traced.model.instances.items():
        graph.add_node(name)
        graph.add_edges_from((port.block, name) for port in instance.upstream() if port not in cut)
    return graph


def unknowns_of(traced: TracedModel, blocks: Collection[str], with_holds: bool) -> dict[Key, int]:
    """The size of each state of `blocks` that moves, and of each held output."""
    sizes: dict[Key, int] = {}
    for name, instance in traced.model.instances.items():
        if name not in blocks:
            continue
        template, taps = traced.templates[name], hook_of(instance, traced, "linear_taps")
        is_delay = bool(hook_of(instance, traced, "linear_delay"))
        moving = {*template.methods.get("derivative", ())}
        if Trait.FLOWS not in instance.kind.traits:
            moving.update(template.methods.get("update", ()))
        if taps is not None and len(taps) > 1:
            sizes[Key(name, PAST)] = (len(taps) - 1) * template.outputs[instance.outputs[0]].size
        elif taps is None and not is_delay:
            sizes |= {
                Key(name, part): int(np.prod(shape))
                for part, shape in template.state.items()
                if part in moving
            }
        if is_delay or (with_holds and (instance.held or taps is not None)):
            sizes |= {held_key(name, port): refs.size for port, refs in template.outputs.items()}
    if sum(sizes.values()) > MAX_STATES:
        largest = max(sizes, key=sizes.__getitem__)[0]
        raise DiagramError(
            f"the model would have over {MAX_STATES:,} states, most in '{largest}'. "
            "Sample it more slowly, or analyse a part of the diagram"
        )
    return sizes


def movable_of(traced: TracedModel, rows: Mapping[Key, slice], directions: int) -> np.ndarray:
    """A mask without the sampled states: one may be a flag or a mode, which no nudge may change."""
    movable = np.ones(directions, dtype=bool)
    for (block, part, _), place in rows.items():
        if block:
            movable[place] = part in traced.templates[block].methods.get("derivative", ())
    return movable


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
    block, part, role = key
    part = f"held {part}" if role is Role.HOLD else part
    name = block if part == WHOLE else f"{block}.{part}"
    return [name] if size == 1 else [f"{name}[{element}]" for element in range(size)]


def elements_of(traced: TracedModel, wire: Wire) -> np.ndarray:
    return wire.elements(traced.shapes[wire.port])


def point_at(
    diagram: Diagram, time: Any, parameters: Mapping[str, Any], options: Mapping[str, Any]
) -> tuple[TracedModel, Point]:
    """The run at a time, with that tick's outputs computed."""
    simulation = Simulation(diagram, parameters, **options)
    simulation.advance(time)
    traced, snapshot = simulation.traced, simulation.snapshot()
    point = Point(snapshot.tick, snapshot.memory, simulation.compilation.parameters.values())
    for name, instance in traced.model.instances.items():
        taps = hook_of(instance, traced, "linear_taps")
        if taps is not None or hook_of(instance, traced, "linear_delay"):
            point.memory[held_key(name, instance.outputs[0])] = np.asarray(simulation[name])
        if taps is not None:
            # Any past will do that gives a delay line its present output.
            point.memory[Key(name, PAST)] = np.tile(np.ravel(simulation[name]), len(taps) - 1)
    evaluation = Evaluation(traced, point, {}, Nudge(np.zeros(0)), holds=True)
    evaluation.run(traced.model.instances)
    before = dict(point.memory)
    for part in evaluation.parts.values():
        point.memory |= part.housekeeping()
    for part in evaluation.parts.values():
        point.overshot |= part.overshot(before)
    return traced, point


class Evaluation:
    """Works through the blocks in `blocks`.

    `seeds` gives the unknowns: states, held outputs and, under ("", name), parameters. Whatever it
    lacks is constant, at its value in `point`. `inject` may change each signal on its way to its
    readers. Without `holds`, a held output is its value at a hit.
    """

    def __init__(
        self,
        traced: TracedModel,
        point: Point,
        seeds: Mapping[Key, Dual],
        nudge: Nudge,
        holds: bool,
        inject: Any = lambda port, value: value,
    ) -> None:
        self.traced, self.point, self.seeds, self.nudge = traced, point, seeds, nudge
        self.directions = len(nudge.movable)
        self.holds, self.inject = holds, inject
        self.equations = Equations()
        self.seen: dict[Port, Dual] = {}
        """Each signal as its readers see it."""

    def run(self, blocks: Collection[str]) -> Equations:
        instances = self.traced.model.instances
        self.parts = parts = {
            name: Part(self, instances[name]) for name in instances if name in blocks
        }
        for port in self.traced.order:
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


class Part:
    """One block. Inside it the inputs have further directions, probes that show what it cuts."""

    def __init__(self, whole: Evaluation, instance: Instance) -> None:
        self.whole, self.instance, self.name = whole, instance, instance.name
        self.template = whole.traced.templates[instance.name]
        self.taps = hook_of(instance, whole.traced, "linear_taps")
        self.delay = hook_of(instance, whole.traced, "linear_delay")
        self.gain = hook_of(instance, whole.traced, "linear_gain")
        self.is_probed = bool(whole.holds and whole.directions)
        self.directions = whole.directions
        if self.is_probed:
            wires = [wire for wire in instance.wires.values() if wire]
            sizes = [len(elements_of(whole.traced, wire)) for wire in wires]
            # A large input is one leaf of the graph, so it has one probe.
            self.directions += sum(size if size < LARGE else 1 for size in sizes)
        self.probes: dict[Node, int] = {}
        """The direction of each input leaf."""
        self.probed_outputs: dict[str, Dual] = {}
        self.probed_dynamics: list[tuple[str, Refs, Dual]] = []
        """Each with the part of the state whose rate or next value it is."""
        self.evaluate = Differentiator(whole.traced.graph, self.directions, self._leaf, whole.nudge)

    @functools.cached_property
    def is_enabled(self) -> bool:
        return self.instance.gate is None or bool(self.whole.seen[self.instance.gate].value[0])

    def _input(self, port: str) -> Dual:
        wire: Any = self.instance.wires[port]
        return self.whole.seen[wire.port][elements_of(self.whole.traced, wire)]

    def _leaf(self, node: Node, probed: bool = True) -> Dual:
        whole = self.whole
        if node.op is Op.PYTHON:
            raise self.instance.error(
                "it calls Python or a solver, which has no derivative. Write it as a block in "
                "NumPy, or open the loop at its output"
            )
        name, start = node.payload
        if node.op is Op.INPUT:
            value = self._input(name)
        elif node.op is Op.OWN:
            value = whole.remembered(Key(self.name, name))
        elif node.op is Op.PARAMETER:
            value = whole.remembered(Key("", name), whole.point.parameters[name])
        else:
            value = constant(
                {Op.TICK: whole.point.tick, Op.ENABLED: 1}.get(node.op, 0), whole.directions
            )
        value = value[start : start + node.size]
        if not (probed and self.is_probed):
            return value
        if node.op is not Op.INPUT and Key(self.name, name) not in whole.seeds:
            return constant(value.value, self.directions)
        slope = np.zeros((node.size, self.directions))
        slope[:, : whole.directions] = value.slope
        if node.op is Op.INPUT:
            self.probes[node] = whole.directions + len(self.probes)
            slope[:, self.probes[node]] = generic(node.size)
        return Dual(value.value, slope, value.jumped)

    def _unprobed(self, found: Dual) -> Dual:
        return Dual(found.value, found.slope[:, : self.whole.directions], found.jumped)

    def _past(self, size: int, count: int) -> Dual:
        return self.whole.remembered(Key(self.name, PAST), np.zeros(size * count))

    def output(self, port: str) -> Dual:
        whole, refs = self.whole, self.template.outputs[port]
        key = held_key(self.name, port)
        is_held = whole.holds and (self.instance.held or self.taps is not None)
        if self.delay or (is_held and key not in whole.seeds):
            return whole.remembered(key)
        if self.instance.latched and not self.is_enabled:
            value = whole.remembered(Key(self.name, port, Role.LATCH))
        elif self.taps is not None:
            value = self._filtered(self.taps, refs.size)
        elif self.gain is not None:
            slope = self.gain.reshape(-1, 1) * self._spread_input(refs.size).slope
            value = Dual(self._values_only(refs), slope)
        else:
            self.probed_outputs[port] = self.evaluate(refs)
            value = self._unprobed(self.probed_outputs[port])
        if not is_held:
            return value
        whole.equations.samples[key], held = value, whole.remembered(key)
        # A hold is on the same side of each kink as the signal that it holds.
        whole.nudge.follow(held.slope.argmax(axis=1), value.slope)
        near = np.where(held.value == value.value, value.near, held.value)
        return Dual(held.value, held.slope, None if value.jumped is None else near)

    def _values_only(self, refs: Refs, replaced: Mapping[Key, Any] | None = None) -> np.ndarray:
        """Values alone, with some parts of the state replaced. Their ties decide nothing."""

        def leaf(node: Node) -> Dual:
            if (
                replaced
                and node.op is Op.OWN
                and (key := Key(self.name, node.payload.name)) in replaced
            ):
                return constant(replaced[key], 0)[node.payload.first :][: node.size]
            return constant(self._leaf(node, probed=False).value, 0)

        return Differentiator(self.whole.traced.graph, 0, leaf, Nudge(np.zeros(0)))(refs).value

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

    @property
    def _housekeeping_updates(self) -> Mapping[str, Refs]:
        """The updates that are no dynamics, such as starting from an input or keeping a limit."""
        is_line = self.taps is not None or self.delay
        if Trait.FLOWS not in self.instance.kind.traits or is_line or not self.is_enabled:
            return {}
        return self.template.methods.get("update", {})

    def housekeeping(self) -> Memory:
        return {
            Key(self.name, part): self.evaluate(refs).value.reshape(refs.shape)
            for part, refs in self._housekeeping_updates.items()
        }

    def overshot(self, before: Memory) -> Memory:
        """The states `before` housekeeping, where it would also put back any further excess."""
        found = {}
        for part, refs in self._housekeeping_updates.items():
            key = Key(self.name, part)
            pushed, kept = np.ravel(before[key]), np.ravel(self.whole.point.memory[key])
            if part in self.template.methods.get("derivative", ()) and np.any(pushed != kept):
                is_pinned = self._values_only(refs, {key: 2 * pushed - kept}) == kept
                found[key] = np.where(is_pinned, pushed, kept)
        return found

    def dynamics(self) -> None:
        whole, equations, seeds = self.whole, self.whole.equations, self.whole.seeds
        if self.delay and (key := held_key(self.name, self.instance.outputs[0])) in seeds:
            value = constant(seeds[key].value, whole.directions)
            # At rest, a delay's output is its input.
            found = equations.delayed if whole.holds else equations.updates
            found[key] = self._spread_input(len(value.value)) if self.is_enabled else value
        if not self.is_enabled:
            return
        if self.taps is not None and Key(self.name, PAST) in seeds:
            past = seeds[Key(self.name, PAST)]
            size = len(past.value) // (len(self.taps) - 1)
            equations.updates[Key(self.name, PAST)] = joined(
                [self._spread_input(size), past[:-size]]
            )
        for method, found in (("derivative", equations.rates), ("update", equations.updates)):
            for part, refs in self.template.methods.get(method, {}).items():
                if (key := Key(self.name, part)) not in seeds:
                    continue
                probed = self.evaluate(refs)
                if method == "update" and part in self._housekeeping_updates and whole.holds:
                    # What each tick puts back, such as a quaternion's length, dies away in a step.
                    pull = self._unprobed(probed).slope - seeds[key].slope
                    pull = pull * (abs(pull) > 1e-9) / float(whole.traced.model.settings.step)
                    rate = equations.rates[key]
                    equations.rates[key] = Dual(rate.value, rate.slope + pull)
                else:
                    self.probed_dynamics.append((part, refs, probed))
                    found[key] = self._unprobed(probed)
