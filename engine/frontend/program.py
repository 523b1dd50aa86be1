"""Links the traced blocks into one graph for the whole diagram."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..errors import StopRun
from ..ir import arrays
from ..ir.graph import LARGE, ONE, ZERO, Graph, Node, Ref, Refs, run_of
from ..ir.ops import Op, Sample
from ..ir.rewrite import Rewriter
from ..model.calls import Call
from ..model.parameters import ParameterKey
from ..model.settings import Settings
from ..model.signals import Port
from ..model.timing import EVERY_TICK, Clock
from ..model.variables import Role, VariableKey
from ..tracing.loops import LOOP_LEAVES
from .model import Instance
from .traced_model import TracedModel


@dataclass
class Variable:
    """Something that a run remembers: a part of a block's state, or a held output."""

    block: str
    name: str
    refs: Refs
    initial: Refs
    clock: Clock
    derivative: Refs | None = None
    next: Refs | None = None
    role: Role = Role.STATE

    @property
    def key(self) -> VariableKey:
        return VariableKey(self.block, self.name, self.role)

    @property
    def is_latch(self) -> bool:
        """Like any output, one that is kept for a disabled subsystem may be NaN."""
        return self.role is Role.LATCH


@dataclass
class Check:
    """The run fails with `error` when `condition` is not 0."""

    block: str
    method: str
    condition: Ref
    error: BaseException
    clock: Clock
    in_stages: bool

    @property
    def follows_row(self) -> bool:
        """Whether the row of its tick is whole when it fails."""
        return self.in_stages or self.method == "update" or isinstance(self.error, StopRun)


@dataclass
class Program:
    """Its graph's leaves are `parameter`, `state`, `tick`, and `stage`, the fraction of a step."""

    graph: Graph
    settings: Settings
    parameters: Mapping[ParameterKey, Refs]
    calls: Sequence[Call]
    states: list[Variable] = field(default_factory=list)
    holds: list[Variable] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    signals: dict[Port, Refs] = field(default_factory=dict)
    gates: list[Ref] = field(default_factory=list)
    """For each enabled subsystem, what is 1 while it runs. Selects on these keep it frozen."""


def link(traced: TracedModel, given: dict[Port, Refs] | None = None) -> Program:
    """`given` stands for the outputs of blocks that are left out."""
    program = Program(traced.graph, traced.model.settings, traced.parameters, traced.calls)
    program.signals |= given or {}
    instances = traced.model.instances
    links = {name: _Link(traced, program, instance) for name, instance in instances.items()}
    for port in traced.order:
        program.signals[port] = links[port.block].output(port)
    gates = dict.fromkeys(instance.gate for instance in instances.values() if instance.gate)
    program.gates = [int(program.signals[gate]) for gate in gates]
    for linked in links.values():
        linked.finish()
    return program


class _Link:
    """One block, with its placeholders replaced by the signals that are wired to it."""

    def __init__(self, traced: TracedModel, program: Program, instance: Instance) -> None:
        self.traced = traced
        self.program = program
        self.graph = program.graph
        self.instance = instance
        self.template = traced.templates[instance.name]
        self.initial = self.template.methods["initial_state"]
        self.state = {
            part: self.graph.leaf(Op.STATE, shape, VariableKey(instance.name, part))
            for part, shape in self.template.state.items()
        }
        self.copy = Rewriter(self.graph, self._replace)

    @functools.cached_property
    def enabled(self) -> Refs:
        return self.program.signals[self.instance.gate] if self.instance.gate else np.array(ONE)

    def _replace(self, leaf: Node) -> Refs | None:
        if leaf.op is Op.OWN:
            return _part(self.state[leaf.payload.name], leaf)
        if leaf.op is Op.INPUT and (wire := self.instance.wires[leaf.payload.name]):
            return _part(wire.pick(self.program.signals[wire.port]), leaf)
        if leaf.op is Op.CONTINUOUS:
            mask = self.traced.continuity.of(self.instance.wires[leaf.payload.name])
            return _part(np.where(mask, ONE, ZERO), leaf)
        return self.enabled if leaf.op is Op.ENABLED else None

    def _replace_at_start(self, leaf: Node) -> Refs | None:
        if leaf.op is Op.OWN:
            return _part(self.initial[leaf.payload.name], leaf)
        is_kept = leaf.op in (Op.CONSTANT, Op.TABLE, Op.PARAMETER, *LOOP_LEAVES)
        return None if is_kept else np.full(leaf.size, ZERO)

    def _select(self, condition: Refs, a: Refs, b: Refs) -> Refs:
        return a if condition == ONE else arrays.elementwise(self.graph, Op.SELECT, condition, a, b)

    def output(self, port: Port) -> Refs:
        instance, refs = self.instance, self.template.outputs[port.name]
        value = self.copy(refs)
        before = np.full(value.shape, ZERO)
        if instance.latched or (instance.held and instance.clock.offset):
            at_start = Rewriter(self.graph, self._replace_at_start)(refs)
            before = np.where(self.traced.fed_elements(port), before, at_start)
        if instance.latched:
            last = self.graph.leaf(Op.STATE, value.shape, VariableKey.latch(port))
            value = self._select(self.enabled, value, last)
            latch = Variable(*port, last, before, instance.clock, role=Role.LATCH)
            latch.next = value
            self.program.states.append(latch)
        if instance.held:
            value = self._hold(port, value)
            hold = Variable(*port, value, before, instance.clock, role=Role.HOLD)
            self.program.holds.append(hold)
        return value

    def _hold(self, port: Port, value: Refs) -> Refs:
        clock, size = self.instance.clock, value.size
        if size >= LARGE:
            node = Node(
                Op.HOLD, (arrays.pack(self.graph, value),), size, (size,), Sample(clock, (port, 0))
            )
            return run_of(self.graph.add(node), size).reshape(value.shape)
        elements = enumerate(value.ravel().tolist())
        held = [
            self.graph.add(Node(Op.HOLD, (ref,), payload=Sample(clock, (port, i))))
            for i, ref in elements
        ]
        return np.array(held, dtype=np.int64).reshape(value.shape)

    def finish(self) -> None:
        """Link the state and the checks, once every signal exists."""
        instance, methods = self.instance, self.template.methods
        for part, refs in self.state.items():
            state = Variable(instance.name, part, refs, self.initial[part], instance.clock)
            if part in methods.get("derivative", ()):
                rate = self.copy(methods["derivative"][part])
                state.derivative = self._select(self.enabled, rate, np.array(ZERO))
            if part in methods.get("update", ()):
                state.next = self._select(self.enabled, self.copy(methods["update"][part]), refs)
            self.program.states.append(state)
        for method, ref, error in self.template.failures:
            condition = self.copy(np.array(ref))
            if method != "initial_state":
                condition = self._select(self.enabled, condition, np.array(ZERO))
            timed = method == "update" or instance.held
            clock = instance.clock if timed else EVERY_TICK
            in_stages = not (timed or method == "initial_state" or isinstance(error, StopRun))
            check = Check(instance.name, method, int(condition), error, clock, in_stages)
            if condition != ZERO:
                self.program.checks.append(check)


def _part(refs: Refs, leaf: Node) -> Refs:
    """The elements of an array that a placeholder stands for."""
    return np.ravel(refs)[leaf.payload.first :][: leaf.size]
