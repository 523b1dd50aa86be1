"""Links the blocks of a TracedModel into a Program: one graph for the whole diagram."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..errors import StopRun, raised_in
from ..ir import arrays
from ..ir.graph import LARGE, ONE, ZERO, Graph, Node, Ref, Refs, run_of
from ..ir.ops import Elements, Op, Sample
from ..ir.rewrite import Rewriter
from ..ir.symbolic import Symbolic
from ..model.calls import Call
from ..model.parameters import ParameterKey
from ..model.settings import Settings
from ..model.signals import Port
from ..model.timing import EVERY_TICK, Clock
from ..model.variables import Role, VariableKey
from .cycles import Cycle, SolvedLoop
from .feedthrough import part_of
from .hits import is_due
from .model import Instance
from .traced_model import TracedModel


@dataclass(frozen=True)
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
    jump: Refs | None = None
    """Its value after one pass of its block's `jump`."""
    followed: Refs | None = None
    """For the root of a loop: its present value between ticks, and after that its drift."""

    @property
    def key(self) -> VariableKey:
        return VariableKey(self.block, self.name, self.role)

    @property
    def is_latch(self) -> bool:
        """Like any output, one that is kept for a disabled subsystem may be NaN."""
        return self.role is Role.LATCH


@dataclass(frozen=True)
class Check:
    """The run fails with `error` when `condition` is not 0."""

    block: str
    method: str
    condition: Ref
    error: BaseException
    clock: Clock
    in_stages: bool

    @property
    def is_between_ticks(self) -> bool:
        return self.in_stages or self.method == "jump"

    @property
    def follows_row(self) -> bool:
        """Whether the row of its tick is whole when it fails."""
        return self.in_stages or self.method == "update" or isinstance(self.error, StopRun)


@dataclass(frozen=True)
class Program:
    """Its graph's leaves are `parameter`, `state`, `tick`, and `stage`, the fraction of a step."""

    graph: Graph
    settings: Settings
    parameters: Mapping[ParameterKey, Refs]
    calls: Sequence[Call]
    states: Sequence[Variable]
    holds: Sequence[Variable]
    checks: Sequence[Check]
    signals: Mapping[Port, Refs]
    gates: Sequence[Ref]
    """For each enabled subsystem, what is 1 while it runs. Selects on these keep it frozen."""


class Inlet(NamedTuple):
    """An input of a block."""

    block: str
    name: str


def link(
    traced: TracedModel, given: Mapping[Port, Refs] | None = None, *, wired: bool = True
) -> Program:
    """`given` stands for the outputs of blocks that are left out.

    Unless it is `wired`, the reader can change each signal on its way. An input is then an `input`
    leaf that its Inlet names, and a gate is an `enabled` leaf that its Port names.
    """
    graph, signals, instances = traced.graph.copy(), dict(given or {}), traced.model.instances
    links = {
        name: _Link(traced, graph, instance, signals if wired else None)
        for name, instance in instances.items()
    }
    gates = dict.fromkeys(instance.gate for instance in instances.values() if instance.gate)
    first_gates: dict[Ref, Refs] = {}
    states, holds = [], []
    checks: list[Check] = []
    cycles: list[_CycleLink] = []

    def outputs() -> Iterator[tuple[Port, Refs | None]]:
        """Each output, and its value if a cycle gives that."""
        for each in traced.schedule if wired else traced.order:
            if isinstance(each, Cycle):
                cycles.append(_CycleLink(graph, each, signals))
                # A gate comes before the blocks that it enables.
                ports = sorted(each.outputs, key=lambda port: (port not in gates, len(port.block)))
                yield from [(port, cycles[-1].copy(each.values[port])) for port in ports]
            else:
                yield each, None

    for port, solved in outputs():
        signals[port], latch, hold = links[port.block].output(port, solved)
        if port in gates:
            # Subsystems that one signal enables share a gate, so that their code can be joined.
            source = graph.node(int(signals[port])).args[0]
            signals[port] = first_gates.setdefault(source, signals[port])
        if latch:
            states.append(latch)
        if hold:
            holds.append(hold)
    every: list[_CycleLink | _Link] = [*cycles, *links.values()]
    for linked in every:
        states += linked.states()
        checks += linked.checks()
    return Program(
        graph=graph,
        settings=traced.model.settings,
        parameters=traced.parameters,
        calls=traced.calls,
        states=states,
        holds=holds,
        checks=checks,
        signals=signals,
        gates=list(dict.fromkeys(int(signals[gate]) for gate in gates)),
    )


class _Link:
    """One block, with its placeholders replaced. `signals` are those linked so far, if wired."""

    def __init__(
        self,
        traced: TracedModel,
        graph: Graph,
        instance: Instance,
        signals: Mapping[Port, Refs] | None,
    ) -> None:
        self.traced, self.graph, self.instance, self.signals = traced, graph, instance, signals
        self.template = traced.templates[instance.name]
        self.initial = self.template.methods["initial_state"]
        self.state = {
            part: graph.leaf(Op.STATE, shape, VariableKey(instance.name, part))
            for part, shape in self.template.state.items()
        }
        self.copy = Rewriter(graph, self._replace)

    @functools.cached_property
    def enabled(self) -> Refs:
        gate = self.instance.gate
        if gate is None:
            return np.array(ONE)
        return self.graph.leaf(Op.ENABLED, (), gate) if self.signals is None else self.signals[gate]

    def _replace(self, leaf: Node) -> Refs | None:
        if leaf.op is Op.OWN:
            return part_of(self.state[leaf.payload.name], leaf)
        if leaf.op is Op.INPUT and (wire := self.instance.wires[leaf.payload.name]):
            if self.signals is not None:
                return part_of(wire.pick(self.signals[wire.port]), leaf)
            elements = Elements(Inlet(self.instance.name, leaf.payload.name), leaf.payload.first)
            return run_of(self.graph.add(leaf._replace(payload=elements)), leaf.size)
        if leaf.op is Op.CONTINUOUS:
            mask = self.traced.continuity.of(self.instance.wires[leaf.payload.name])
            return part_of(np.where(mask, ONE, ZERO), leaf)
        return self.enabled if leaf.op is Op.ENABLED else None

    def _replace_at_start(self, leaf: Node) -> Refs | None:
        if leaf.op is Op.OWN:
            return part_of(self.initial[leaf.payload.name], leaf)
        is_kept = leaf.op in (Op.CONSTANT, Op.TABLE, Op.PARAMETER, Op.EMPTY)
        return None if is_kept else np.full(leaf.size, ZERO)

    def _if_enabled(self, refs: Refs, otherwise: Refs) -> Refs:
        if self.enabled == ONE:
            return refs
        return arrays.elementwise(self.graph, Op.SELECT, self.enabled, refs, otherwise)

    def output(
        self, port: Port, solved: Refs | None
    ) -> tuple[Refs, Variable | None, Variable | None]:
        """The signal, and its latch and its hold if it has them. A cycle gives `solved`."""
        instance, refs = self.instance, self.template.outputs[port.name]
        value, latch, hold = self.copy(refs) if solved is None else solved, None, None
        before = np.full(value.shape, ZERO)
        if instance.latched or (instance.held and instance.clock.offset):
            is_fed = self.traced.fed_elements(port)
            if not is_fed.all():
                at_start = Rewriter(self.graph, self._replace_at_start)(refs)
                before = np.where(is_fed, before, at_start)
        if instance.latched:
            last = self.graph.leaf(Op.STATE, value.shape, VariableKey.latch(port))
            value = self._if_enabled(value, last)
            latch = Variable(*port, last, before, instance.clock, next=value, role=Role.LATCH)
        if instance.held:
            value = self._hold(port, value)
            hold = Variable(*port, value, before, instance.clock, role=Role.HOLD)
        return value, latch, hold

    def _hold(self, port: Port, value: Refs) -> Refs:
        clock, size = self.instance.clock, value.size
        if size >= LARGE:
            sample = Sample(clock, Elements(port))
            node = Node(Op.HOLD, (arrays.pack(self.graph, value),), size, (size,), sample)
            return run_of(self.graph.add(node), size).reshape(value.shape)
        elements = enumerate(value.ravel().tolist())
        held = [
            self.graph.add(Node(Op.HOLD, (ref,), payload=Sample(clock, Elements(port, i))))
            for i, ref in elements
        ]
        return np.array(held, dtype=np.int64).reshape(value.shape)

    def states(self) -> Iterator[Variable]:
        """They need every signal."""
        rates = self.template.methods.get("derivative", {})
        updates = self.template.methods.get("update", {})
        jumps = self.template.methods.get("jump", {})
        name, clock = self.instance.name, self.instance.clock
        for part, refs in self.state.items():
            rate = following = jump = None
            if part in rates:
                rate = self._if_enabled(self.copy(rates[part]), np.array(ZERO))
            if part in updates:
                following = self._if_enabled(self.copy(updates[part]), refs)
            if part in jumps:
                jump = self._if_enabled(self.copy(jumps[part]), refs)
            yield Variable(name, part, refs, self.initial[part], clock, rate, following, jump=jump)

    def checks(self) -> Iterator[Check]:
        """They need every signal."""
        instance = self.instance
        for method, ref, error in self.template.failures:
            condition = self.copy(np.array(ref))
            if method != "initial_state":
                condition = self._if_enabled(condition, np.array(ZERO))
            timed = method == "update" or instance.held
            clock = instance.clock if timed else EVERY_TICK
            error = raised_in(method, error)
            is_on_ticks = timed or method in ("initial_state", "jump") or isinstance(error, StopRun)
            if condition != ZERO:
                yield Check(instance.name, method, int(condition), error, clock, not is_on_ticks)


class _CycleLink:
    """The formulas of a cycle, with their placeholders replaced."""

    def __init__(self, graph: Graph, cycle: Cycle, signals: Mapping[Port, Refs]) -> None:
        self.graph, self.cycle, self.signals = graph, cycle, signals
        self.copy = Rewriter(graph, self._replace)

    def _replace(self, leaf: Node) -> Refs | None:
        if leaf.op is Op.INPUT:
            return part_of(self.signals[leaf.payload.name], leaf)
        return is_due(self.graph, leaf.payload.name) if leaf.op is Op.ENABLED else None

    def _if_enabled(self, loop: SolvedLoop, refs: Refs, otherwise: Refs) -> Refs:
        if not loop.gates:
            return refs
        gates = Symbolic(self.graph, np.array([int(self.signals[gate]) for gate in loop.gates]))
        return arrays.elementwise(self.graph, Op.SELECT, gates.max().refs, refs, otherwise)

    def states(self) -> Iterator[Variable]:
        """The roots to start from. They stay finite, whatever the loop reads."""
        for loop in self.cycle.loops:
            if key := loop.start:
                refs = self.graph.leaf(Op.STATE, loop.guess.shape, key)
                root = Symbolic(self.graph, self.copy(loop.root))
                kept = (root == root).select(root, Symbolic(self.graph, refs)).refs
                following, clock = self._if_enabled(loop, kept, refs), self.cycle.clock
                drift = self._if_enabled(loop, self.copy(np.array([loop.drift])), np.array([ZERO]))
                followed = None if self.cycle.held else np.append(following, drift)
                yield Variable(
                    key.block,
                    key.name,
                    refs,
                    loop.guess,
                    clock,
                    next=following,
                    role=key.role,
                    followed=followed,
                )

    def checks(self) -> Iterator[Check]:
        for loop in self.cycle.loops:
            has_failed = self.copy(np.array([loop.has_failed]))
            condition = self._if_enabled(loop, has_failed, np.array(ZERO)).item()
            if condition != ZERO:
                block, flows = loop.loop.blocks[0], not self.cycle.held
                yield Check(block, "output", condition, loop.error, self.cycle.clock, flows)
