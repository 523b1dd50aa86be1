"""Differentiates the Program of an operating point, signal by signal, along some unknowns.

Between the blocks it opens the signals and adds the inputs that `linearize` asks for, and it puts
each `LinearForm` in place of its block. All that it finds is constants, which `equations.py`
reads out.
"""

from __future__ import annotations

import collections
import copy
import dataclasses
import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import DiagramError, listed
from ..frontend.cycles import Cycle
from ..frontend.model import Instance
from ..frontend.program import Inlet, Variable
from ..ir import arrays, duals, sparse, symbolic
from ..ir.derivatives import Differentiator
from ..ir.duals import Dual
from ..ir.functions import calls_python
from ..ir.graph import ELEMENT, ONE, Node, Refs, nodes_of
from ..ir.kinks import Nudge, generic
from ..ir.ops import Op
from ..ir.sparse import Sparse
from ..model.signals import Port, Wire
from ..model.variables import VariableKey
from .derived_cycle import Opened, close_cycle, singular_loop
from .operating_point import PAST, OperatingPoint, Unknown
from .tick_values import leaf_values


@dataclasses.dataclass(frozen=True)
class Perturbation:
    """The signals to which `linearize` adds its inputs, and those at which it cuts the loop."""

    inputs: Sequence[Wire]
    opened: Sequence[Wire]


class Equation(NamedTuple):
    refs: Refs
    """Flat, in the Program."""
    tangent: Sparse


@dataclasses.dataclass
class Probed:
    """One block's equations, with a further direction for each input: they show what it cuts."""

    directions: dict[Node, int] = dataclasses.field(default_factory=dict)
    """That of each input leaf. A large input is one leaf."""
    outputs: dict[str, Equation] = dataclasses.field(default_factory=dict)
    dynamics: list[tuple[VariableKey, Equation]] = dataclasses.field(default_factory=list)
    """The rates and the next values of the states."""


class Derivation:
    """The equations of `blocks`, with a direction for each element of the unknowns.

    Without a `perturbation` they are those at rest, where a held output is its value at a hit.
    """

    def __init__(
        self,
        point: OperatingPoint,
        unknowns: Iterable[Unknown],
        movable: np.ndarray,
        blocks: Collection[str],
        perturbation: Perturbation | None,
    ) -> None:
        self.point, self.perturbation = point, perturbation
        self.graph = graph = point.program.graph.copy()
        self.width, self.nudge = len(movable), Nudge(graph, movable)
        self.seeds: dict[Unknown, Dual] = {}
        self._first_input_direction = 0
        for unknown in unknowns:
            self._seed(unknown)
        self.signals: dict[Port, Dual] = {}
        self.seen: dict[Port, Dual] = {}
        """Each signal as its readers see it."""
        self.rates: dict[VariableKey, Dual] = {}
        self.updates: dict[VariableKey, Dual] = {}
        self.samples: dict[VariableKey, Dual] = {}
        self.implicit: set[VariableKey] = set()
        self.delayed: dict[VariableKey, Dual] = {}
        self.probed: dict[str, Probed] = collections.defaultdict(Probed)
        self._differentiate = Differentiator(graph, self._leaf, self.nudge)
        self._evaluate = symbolic.of_constants(graph)
        self._callers = {call.block for call in point.program.calls}
        self._instances = point.model.instances
        inputs = perturbation.inputs if perturbation else ()
        self._inputs = [(wire, point.elements_of(wire)) for wire in inputs]
        self._derive(blocks)

    def _derive(self, blocks: Collection[str]) -> None:
        self._derive_signals(blocks)
        states = collections.defaultdict(list)
        for state in self.point.program.states:
            if state.key in self.seeds:
                states[state.block].append(state)
        for name, instance in self._instances.items():
            if name not in blocks:
                continue
            form = self.point.forms[name]
            if form.delay:
                self._delay(instance)
            if form.taps is not None:
                self._shift(instance, form.taps)
            self._dynamics(instance, states[name])

    def _derive_signals(self, blocks: Collection[str]) -> None:
        holds: list[Port] = []
        for each in self.point.traced.schedule:
            first = each.outputs[0] if isinstance(each, Cycle) else each
            if first.block not in blocks or first in self.signals:
                continue
            if not isinstance(each, Cycle):
                self._give(each, self._output(each))
            elif each.held and self.perturbation:
                # Their samples read later signals, but keep this place in the order.
                holds += each.held
                for port, key in zip(each.held, map(VariableKey.hold, each.held), strict=True):
                    self._give(port, self._remembered(key))
                    if key in self.seeds and not self.point.forms[port.block].delay:
                        self.samples[key] = self.seeds[key]
            else:
                self._solve(each)
        for port in holds:
            self._output(port)

    def _give(self, port: Port, signal: Dual) -> None:
        self.signals[port] = signal
        self.seen[port] = self._perturbed(port, signal)

    def _solve(self, cycle: Cycle) -> None:
        """The outputs of a cycle. Their slopes solve the linear equations that its blocks give."""
        ports = list(cycle.values)
        values, slopes = close_cycle(
            self.point,
            cycle,
            lambda port: self.numbers(self.signals[port].value),
            lambda values: self._opened(ports, values),
        )
        if slopes is None and self.perturbation:
            raise singular_loop(listed(map(self.point.model.names.spell, ports)))
        if slopes is None:
            slopes = np.full((values.size, self.width), np.nan)
        rows, columns = np.nonzero(slopes)
        tangent = Sparse.of(values.size, rows, columns, self.graph.lift(slopes[rows, columns]))
        self._give_each(ports, Dual(self.graph.lift(values), tangent))
        if self.perturbation:
            for port in ports:
                self._output(port)  # For its probes.

    def _give_each(self, ports: Sequence[Port], joined: Dual) -> None:
        first = 0
        for port in ports:
            size = math.prod(self.point.shape_of(port))
            self._give(port, joined.run(first, size))
            first += size

    def _opened(self, ports: Sequence[Port], values: np.ndarray) -> Opened:
        inner = self._with_more_directions(values.size)
        inner._give_each(ports, Dual.unknown(self.graph.lift(values), self.width))
        outputs = [inner._output(port) for port in ports]
        returned, slopes = inner.affine(duals.join(outputs))
        sizes = [output.value.size for output in outputs]
        is_implicit = np.repeat([inner._is_implicit(port) for port in ports], sizes)
        return Opened(returned, slopes[:, : self.width], slopes[:, self.width :], is_implicit)

    def _with_more_directions(self, count: int) -> Derivation:
        """A copy that goes on from here, and changes nothing of this one but its graph."""
        inner = copy.copy(self)
        inner.width += count
        inner.nudge = Nudge(self.graph, np.append(self.nudge.movable, np.ones(count, dtype=bool)))
        inner.signals, inner.seen = dict(self.signals), dict(self.seen)
        inner.probed = collections.defaultdict(Probed)
        inner._differentiate = Differentiator(self.graph, inner._leaf, inner.nudge)
        return inner

    def _is_implicit(self, port: Port) -> bool:
        """Whether `_output` gives what must be 0, and not the output."""
        instance = self._instances[port.block]
        return instance.solves and (self.is_enabled(instance) or not instance.latched)

    def affine(self, dual: Dual) -> tuple[np.ndarray, np.ndarray]:
        """Its values and its slopes."""
        slope = np.zeros((dual.value.size, self.width))
        slope[dual.tangent.rows, dual.tangent.columns] = self.numbers(dual.tangent.refs)
        return self.numbers(dual.value), slope

    def _seed(self, unknown: Unknown) -> None:
        values = self.graph.lift(self.point.value_of(unknown))
        seed = Dual.unknown(values, self._first_input_direction)
        if isinstance(unknown, VariableKey) and unknown in self.point.overshot:
            seed = seed._replace(jumped=self.graph.lift(self.point.overshot[unknown]).ravel())
        self.seeds[unknown] = seed
        self._first_input_direction += values.size

    def is_enabled(self, instance: Instance) -> bool:
        if instance.gate is None:
            return True
        return self.graph.value(self.seen[instance.gate].value.item()) != 0

    def _constant(self, values: np.ndarray) -> Dual:
        return Dual.constant(self.graph.lift(np.ravel(values)))

    def _remembered(self, key: VariableKey) -> Dual:
        return self.seeds[key] if key in self.seeds else self._constant(self.point.value_of(key))

    def input(self, inlet: Inlet) -> Dual:
        wire = self._instances[inlet.block].wires[inlet.name]
        assert wire is not None
        signal = self.seen[wire.port]
        return signal.take(self.point.elements_of(wire)) if wire.indices else signal

    def _first_input(self, instance: Instance, size: int) -> Dual:
        given = self.input(Inlet(instance.name, next(iter(instance.wires))))
        return given.take(np.arange(size) % given.value.size)

    def _leaf(self, node: Node) -> Dual:
        point = self.point
        name, first = node.payload.name, node.payload.first
        if node.op is Op.ENABLED:
            return Dual.constant(self.seen[name].value)
        if node.op is Op.INPUT:
            return self._with_probe(node, self.input(name).run(first, node.size))
        if name in self.seeds:
            return self.seeds[name].run(first, node.size)
        return self._constant(leaf_values(node, point.tick, point.memory, point.parameters))

    def _with_probe(self, leaf: Node, dual: Dual) -> Dual:
        if not self.perturbation:
            return dual
        directions = self.probed[leaf.payload.name.block].directions
        direction = directions.setdefault(leaf, self.width + len(directions))
        weights = self.graph.lift(generic(np.arange(leaf.size))) if leaf.size > 1 else np.array(ONE)
        probe = Sparse.full(weights.reshape(-1, 1), np.array([direction]))
        return dual._replace(tangent=sparse.add(self.graph, dual.tangent, probe))

    def _derived(self, instance: Instance, refs: Refs) -> Dual:
        """A part of a block's graph. It still has the probes."""
        self._require_derivative(instance, refs)
        dual = self._differentiate(refs)
        tangent = dual.tangent
        if (entries := self._folded(tangent.refs)) is not tangent.refs:
            tangent = sparse.pruned(self.graph, tangent._replace(refs=entries))
        jumped = None if dual.jumped is None else self._folded(dual.jumped)
        return Dual(self._folded(dual.value), tangent, jumped)

    def _require_derivative(self, instance: Instance, refs: Refs) -> None:
        if instance.name in self.point.traced.untraced:
            raise _no_derivative(instance, "runs only as Python")
        if instance.name in self._callers:
            nodes = (self.graph.nodes[index] for index in self.graph.ancestors(nodes_of(refs)))
            if any(map(calls_python, nodes)):
                raise _no_derivative(instance, "calls Python or a solver")

    def numbers(self, refs: Refs) -> np.ndarray:
        """Those of a formula of constants. The graph itself folds no loop."""
        known = self.graph.values(refs)
        return self._evaluate(refs)[:, 0] if known is None else known

    def _folded(self, refs: Refs) -> Refs:
        return self.graph.lift(self.numbers(refs)) if self.graph.values(refs) is None else refs

    def _without_probes(self, dual: Dual) -> Dual:
        return dual._replace(tangent=dual.tangent.only(dual.tangent.columns < self.width))

    def _output(self, port: Port) -> Dual:
        instance = self._instances[port.block]
        form, key = self.point.forms[port.block], VariableKey.hold(port)
        is_held = self.perturbation is not None and (instance.held or form.taps is not None)
        if form.delay or (is_held and key not in self.seeds):
            return self._remembered(key)
        if instance.latched and not self.is_enabled(instance):
            sample = self._remembered(VariableKey.latch(port))
        else:
            sample = self._sample(instance, port)
        if not is_held:
            return sample
        self.samples[key], held = sample, self.seeds[key]
        if self._is_implicit(port):
            self.samples[key] = sample._replace(value=held.value)
            self.implicit.add(key)
            return held
        # A hold is on the same side of each kink as the signal that it holds.
        self.nudge.follow(held.tangent.columns, sample.tangent)
        if sample.jumped is None:
            return held
        is_present = arrays.elementwise(self.graph, Op.EQ, held.value, sample.value)
        near = arrays.elementwise(self.graph, Op.SELECT, is_present, sample.jumped, held.value)
        return held._replace(jumped=near)

    def _sample(self, instance: Instance, port: Port) -> Dual:
        """An output at a hit."""
        graph, refs = self.graph, self.point.program.signals[port].ravel()
        form = self.point.forms[port.block]
        taps, gain = form.taps, form.gain
        if taps is not None:
            return self._moving_sum(instance, taps, refs.size)
        if instance.held:
            refs = np.array([graph.node(ref).args[0] + (ref & ELEMENT) for ref in refs.tolist()])
        if gain is not None:
            self._require_derivative(instance, refs)
            tangent = self._first_input(instance, refs.size).tangent
            tangent = sparse.scale(graph, symbolic.refs_of(graph, gain), tangent)
            return Dual(self._folded(self._differentiate.values(refs)), tangent)
        found = self._derived(instance, refs)
        self.probed[port.block].outputs[port.name] = Equation(refs, found.tangent)
        return self._without_probes(found)

    def _moving_sum(self, instance: Instance, taps: np.ndarray, size: int) -> Dual:
        now = self._first_input(instance, size) if taps[0] else self._constant(np.zeros(size))
        line = duals.join([now, self._remembered(VariableKey(instance.name, PAST))])
        weights, places = self.graph.lift(taps), np.arange(line.value.size)
        sums = Sparse.of(size, places % size, places, np.repeat(weights, size))
        value = symbolic.product(self.graph, weights[None], line.value.reshape(-1, size))
        return Dual(value.ravel(), sparse.multiply(self.graph, sums, line.tangent))

    def _perturbed(self, port: Port, signal: Dual) -> Dual:
        if not self.perturbation:
            return signal
        tangent, first = signal.tangent, self._first_input_direction
        for wire in self.perturbation.opened:
            if wire.port == port:
                tangent = tangent.only(~np.isin(tangent.rows, self.point.elements_of(wire)))
        for wire, elements in self._inputs:
            if wire.port == port:
                directions, ones = first + np.arange(len(elements)), np.full(len(elements), ONE)
                added = Sparse.of(tangent.height, elements, directions, ones)
                tangent = sparse.add(self.graph, tangent, added)
            first += len(elements)
        return signal._replace(tangent=tangent)

    def _shift(self, instance: Instance, taps: np.ndarray) -> None:
        """What goes into a moving sum."""
        key = VariableKey(instance.name, PAST)
        if key in self.seeds and self.is_enabled(instance):
            past = self.seeds[key]
            now = self._first_input(instance, past.value.size // (len(taps) - 1))
            self.updates[key] = duals.join([now, past]).run(0, past.value.size)

    def _delay(self, instance: Instance) -> None:
        """What goes into a delay. At rest, that is its output."""
        key = VariableKey.hold(Port(instance.name, instance.outputs[0]))
        if key in self.seeds:
            fed = Dual.constant(self.seeds[key].value)
            if self.is_enabled(instance):
                fed = self._first_input(instance, fed.value.size)
            (self.delayed if self.perturbation else self.updates)[key] = fed

    def _dynamics(self, instance: Instance, states: Sequence[Variable]) -> None:
        if not self.is_enabled(instance):
            return
        equations = [(self.rates, state, state.derivative) for state in states]
        equations += [(self.updates, state, state.next) for state in states]
        for found, state, refs in equations:
            if refs is None:
                continue
            dual = self._derived(instance, refs)
            found[state.key] = self._without_probes(dual)
            if found is self.rates or not self.point.is_corrected(state.block):
                equation = Equation(refs.ravel(), dual.tangent)
                self.probed[state.block].dynamics.append((state.key, equation))


def _no_derivative(instance: Instance, reason: str) -> DiagramError:
    return instance.error(
        f"it {reason}, which has no derivative. Write it as a block in NumPy, or open the loop at "
        "its output"
    )
