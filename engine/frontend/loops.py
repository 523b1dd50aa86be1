"""Puts the outputs in the order in which they are computed, and solves the algebraic loops."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import networkx as nx
import numpy as np

from ..errors import DiagramError
from ..ir import control
from ..ir.dependence import Dependence
from ..ir.graph import ZERO, Node, Ref, Refs
from ..ir.ops import Op
from ..ir.rewrite import Rewriter
from ..ir.symbolic import Symbolic
from ..model.signals import Port
from ..model.timing import EVERY_TICK, Clock
from ..model.variables import Role, VariableKey
from ..tracing.refusals import Untraceable
from ..tracing.roots import solve_linear, solve_nonlinear
from .cycles import Cycle, Element, Loop, NoSolution, SolvedLoop
from .model import WHOLE, Instance
from .open_cycle import OpenCycle
from .tearing import Groups, flow_graph, sorted_groups, tear
from .traced_model import TracedModel

MAX_UNKNOWNS = 500
"""Of one loop. Its matrix is dense."""


def with_schedule(traced: TracedModel, groups: Groups[Port]) -> TracedModel:
    """`groups` are its outputs, as `sorted_groups` gives them. It adds nodes to the graph."""
    instances = dict(traced.model.instances)
    for ports, _ in groups:
        held = [instances[port.block] for port in ports if instances[port.block].held]
        if len({instance.clock for instance in held}) > 1:
            instances |= {each.name: replace(each, in_multirate_loop=True) for each in held}
    traced = replace(traced, model=replace(traced.model, instances=instances))
    # A loop is named from its first block on.
    ranks = {name: rank for rank, name in enumerate(instances)}
    groups = [(sorted(ports, key=lambda p: ranks[p.block]), is_cycle) for ports, is_cycle in groups]
    return replace(traced, schedule=list(_schedule(traced, groups)))


def _schedule(traced: TracedModel, groups: Groups[Port]) -> Iterator[Port | Cycle]:
    for ports, is_cycle in groups:
        if not is_cycle:
            _refuse_if_solving(traced.model.instances[ports[0].block])
            yield ports[0]
            continue
        cycle = _CycleSolver(traced, ports).cycle()
        yield cycle
        if cycle.held:
            others = flow_graph(traced.feeds, (port for port in ports if port not in cycle.held))
            yield from _schedule(traced, sorted_groups(others))


def _refuse_if_solving(instance: Instance) -> None:
    if instance.solves:
        raise instance.error(
            "its input does not follow its output at the same instant, so there is nothing to "
            "solve. Compute the input from the output with no delay or integrator between, and "
            "give this block the sample_time of any sampled block on the way"
        )


class _CycleSolver:
    def __init__(self, traced: TracedModel, ports: Sequence[Port]) -> None:
        self.traced, self.graph, self.ports = traced, traced.graph, ports
        self.instances = {port: traced.model.instances[port.block] for port in ports}
        self.held = [port for port in ports if self.instances[port].held]
        self.open = OpenCycle(traced, ports)
        self.is_traced = traced.untraced.isdisjoint(port.block for port in ports)
        self.values: dict[Element, Ref] = {}

    def cycle(self) -> Cycle:
        flow, loops = flow_graph(self.open.reads, self.open.formulas), []
        groups: Groups[Element] = sorted_groups(flow)
        copy = self._reader(self.values)
        for members, is_loop in groups:
            if is_loop:
                loops.append(self._solve(members))
            else:
                _refuse_if_solving(self.instances[members[0].port])
                self.values[members[0]] = int(copy(np.array(self.open.formulas[members[0]])))
        values = {
            port: np.reshape([self.values[each] for each in elements], self.traced.shapes[port])
            for port, elements in self.open.elements.items()
        }
        clocks = [self.instances[port].clock for port in self.held] or [EVERY_TICK]
        flow.remove_nodes_from(element for loop in loops for element in loop.torn)
        clock = functools.reduce(Clock.meet, clocks)
        return Cycle(values, self.held, clock, loops, _steps(flow), self.is_traced)

    def _reader(self, values: Mapping[Element, Ref]) -> Rewriter:
        """It puts `values` in place of the cycle's leaves, as they are when it gets there."""

        def replace(leaf: Node) -> Refs | None:
            if leaf.op is Op.INPUT and leaf.payload.name in self.instances:
                return np.array(values[Element(*leaf.payload)])
            return None

        return Rewriter(self.graph, replace)

    def _around(
        self, flow: nx.DiGraph, torn: Sequence[Element], guess: Refs
    ) -> tuple[dict[Element, Ref], Refs]:
        """A loop's elements if the torn ones are `guess`, and by how much those then miss."""
        own = dict(zip(torn, guess.tolist(), strict=True))
        copy, formulas = self._reader(collections.ChainMap(own, self.values)), self.open.formulas
        rest = flow.copy()
        rest.remove_nodes_from(torn)
        for element in nx.topological_sort(rest):
            own[element] = int(copy(np.array(formulas[element])))
        returned = Symbolic(self.graph, copy(np.array([formulas[element] for element in torn])))
        wanted = np.where(self._is_explicit(torn), guess, ZERO)
        return own, (returned - Symbolic(self.graph, wanted)).refs

    def _is_explicit(self, elements: Sequence[Element]) -> np.ndarray:
        return np.array([not self.instances[element.port].solves for element in elements])

    def _solve(self, members: list[Element]) -> SolvedLoop:
        graph, flow = self.graph, flow_graph(self.open.reads, members)
        solving = [element for element in members if self.instances[element.port].solves]
        # The difference of two large signals keeps its digits only if it is the unknown.
        torn = tear(flow, solving, self.open.sums)
        loop = self._describe(flow, members)
        self._refuse_if_unfit(loop, torn)
        start, guess = None, np.array([self._guess(element) for element in torn])
        with control.placeholders(graph, [len(torn)]) as (unknowns,):
            _, residual = self._around(flow, torn, unknowns)
            dependence = Dependence(graph, residual, unknowns)
            if dependence.is_linear and self.is_traced:
                solution = solve_linear(graph, residual, unknowns, self._is_explicit(torn))
            else:
                (block, output), position = torn[0]
                name = f"{output}[{position}]{' at a hit' if self.held else ''}"
                start = VariableKey(block, name, Role.ROOT)
                last = graph.leaf(Op.STATE, guess.shape, start)
                try:
                    solution = solve_nonlinear(graph, residual, unknowns, last)
                except Untraceable as why:
                    raise self._refusal(loop, f"With the search for its root, {why}") from None
        root, has_failed, drift = solution
        gates = [self.instances[element.port].gate for element in members]
        gated = list(dict.fromkeys(filter(None, gates))) if all(gates) else []
        if gated and not start:
            # A disabled subsystem may be singular, and its signals must stay finite.
            root = Symbolic(graph, np.array([has_failed])).select(0, Symbolic(graph, root)).refs
        own, residual = self._around(flow, torn, root)
        self.values |= self._feeling(own, residual) if dependence.switches else own
        loop = loop._replace(is_linear=start is None)
        guesses = list(dict.fromkeys(f"'{element.port.block}'" for element in solving))
        error = NoSolution.of(loop, guesses)
        return SolvedLoop(loop, torn, root, has_failed, error, gated, start, guess, drift)

    def _feeling(self, values: Mapping[Element, Ref], residual: Refs) -> dict[Element, Ref]:
        """The same values, made to read the whole loop, so that the solver finds its switches."""
        # The graph keeps a product with 0, since the other factor could be NaN.
        nothing = Symbolic(self.graph, residual).sum() * 0
        return {
            key: (nothing + Symbolic(self.graph, np.array([ref]))).refs.item()
            for key, ref in values.items()
        }

    def _guess(self, element: Element) -> Ref:
        if not self.instances[element.port].solves:
            return ZERO
        initial = self.traced.templates[element.port.block].methods["initial_state"][WHOLE]
        return int(
            np.broadcast_to(initial, self.traced.shapes[element.port]).flat[element.position]
        )

    def _describe(self, flow: nx.DiGraph, members: list[Element]) -> Loop:
        ports = dict.fromkeys(element.port for element in nx.dfs_preorder_nodes(flow, members[0]))
        shown = {port: self.instances[port] for port in ports}
        shown = {port: instance for port, instance in shown.items() if not instance.is_implicit}
        instances = shown.values()
        return Loop(
            signals=tuple(map(self.traced.model.names.spell, shown)),
            is_linear=False,
            is_sampled=any(i.held for i in instances) and not any(i.flows for i in instances),
            blocks=tuple(dict.fromkeys(port.block for port in shown)),
        )

    def _refusal(self, loop: Loop, reason: str) -> DiagramError:
        origin = self.traced.model.instances[loop.blocks[0]].origin
        return origin.error(f"algebraic loop: {loop.path}. {reason}", blocks=loop.blocks)

    def _refuse_if_unfit(self, loop: Loop, torn: Sequence[Element]) -> None:
        if self._callers:
            raise self._refusal(
                loop,
                f"It cannot be solved, since '{self._callers[0]}' calls Python or a solver, "
                "once at each hit. Write that block in NumPy, or break the loop with a UnitDelay",
            )
        if len(torn) > MAX_UNKNOWNS:
            raise self._refusal(
                loop,
                f"It has {len(torn):,} unknowns, and at most {MAX_UNKNOWNS} can be solved. Write "
                "its solution as one block, or break the loop with a UnitDelay or a lag",
            )

    @functools.cached_property
    def _callers(self) -> list[str]:
        return [port.block for port in self.ports if self.open.calls_python(port)]


def _steps(flow: nx.DiGraph) -> list[tuple[Port, list[int]]]:
    steps: list[tuple[Port, list[int]]] = []
    for generation in nx.topological_generations(flow):
        by_port = collections.defaultdict(list)
        for port, position in generation:
            by_port[port].append(position)
        steps += by_port.items()
    return steps
