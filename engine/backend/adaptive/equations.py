"""A Hybrid's equations as functions of the state, the stage and the modes.

They read all else through STEADY leaves, each named by the node of the program that it stands for.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...frontend.hybrid.adaptation import Hybrid
from ...frontend.hybrid.freezing import Frozen, Settling
from ...ir import control
from ...ir.derivatives import jacobian
from ...ir.functions import Function
from ...ir.graph import ELEMENT, ONE, SHIFT, ZERO, Graph, Node, Refs, Run, run_of
from ...ir.magnitudes import Magnitudes
from ...ir.ops import FIXED, Elements, Op
from ...ir.rewrite import Rewriter
from ...ir.sparse import Sparse, pruned
from ...ir.symbolic import Symbolic
from ...numerics.hybrid import Guards, Modes
from ..gate_choice import all_gates
from ..vectorize import vectorized
from .contacts import Contacts
from .steady import gates_of_switches, steady_nodes

_NONE = np.zeros(0, dtype=np.int64)
_PARTIAL = (Op.SQRT, Op.LOG, Op.LOG2, Op.LOG10, Op.LOG1P, Op.POW, Op.ASIN, Op.ACOS, Op.ACOSH)
"""A frozen branch can leave the domain of these."""


class Equations:
    """`offsets` say where each element of the flowing states is in `x`.

    Each function takes x, the stage, the four modes and one more number for each surface, but for
    those that are empty. Without `slides`, they take no surface to be in contact.
    """

    def __init__(self, hybrid: Hybrid, offsets: np.ndarray, slides: bool) -> None:
        self.hybrid, self.switches, self.graph = hybrid, hybrid.switches, Graph()
        self.has_contacts = slides and bool(hybrid.surfaces.may_touch.any())
        sizes = [offsets.size, 1, *map(np.size, hybrid.start.modes), self.switches.count]
        self.arguments = [
            control.placeholder(self.graph, position, size) if size else _NONE
            for position, size in enumerate(sizes)
        ]
        self.x, self.stage, *modes, self.given = self.arguments
        self.modes = Modes(*modes)
        self._order = np.argsort(offsets)
        flowing = self._in_order([state.refs for state in self.switches.flowing])
        memory = _flat([state.refs for state in self.switches.memory])
        self._leaves: dict[int, Refs] = {}
        for states, arguments in ((flowing, self.x), (memory, self.modes.memory)):
            for ref, argument in zip(states.tolist(), arguments.tolist(), strict=True):
                if not ref & ELEMENT:
                    self._leaves[ref >> SHIFT] = run_of(argument, self._size(ref >> SHIFT))
        for index in steady_nodes(self.switches):
            leaf = Node(Op.STEADY, size=self._size(index), payload=Elements(index))
            self._leaves[index] = run_of(self.graph.add(leaf), leaf.size)
        self.frozen = self._frozen()
        self._magnitudes = Magnitudes(self.graph)

    def _size(self, index: int) -> int:
        return self.switches.graph.nodes[index].size

    def _replace(self, leaf: Node) -> Refs | None:
        assert leaf.op in (*FIXED, Op.TICK, Op.STAGE), leaf
        return self.stage if leaf.op is Op.STAGE else None

    def _frozen(self, settling: Settling | None = None, only: Any = None) -> Frozen:
        known, replace = self._leaves, self._replace
        return Frozen(self.graph, self.switches, known, replace, self.modes, settling, only)

    def _symbolic(self, refs: Refs) -> Any:
        return Symbolic(self.graph, refs)

    def _function(self, *results: Refs) -> tuple[Function, list[int]]:
        """The function, and the size of each result. It leaves out the empty ones."""
        arguments = [refs for refs in self.arguments if refs.size]
        arrays = [vectorized(self.graph, refs) for refs in results if refs.size]
        function = control.function_of(self.graph, arguments, arrays)
        return dataclasses.replace(function, time=1), [refs.size for refs in results]

    def _in_order(self, values: Sequence[Refs]) -> Refs:
        """From an array for each flowing state to one like `x`."""
        return _flat(values)[self._order]

    @functools.cached_property
    def rates(self) -> Refs:
        """The program's derivatives."""
        return self._in_order([np.asarray(state.derivative) for state in self.switches.flowing])

    @functools.cached_property
    def free_slope(self) -> Refs:
        slope, source = self.frozen(self.rates).copy(), self.switches.graph
        is_partial = any(source.nodes[index].op in _PARTIAL for index in self.switches.order)
        if is_partial and self.switches.count:
            live = self._frozen(only=())(self.rates)
            if (differs := slope != live).any():
                own, other = self._symbolic(slope[differs]), self._symbolic(live[differs])
                slope[differs] = (own != own).select(other, own).refs
        return vectorized(self.graph, slope)

    @functools.cached_property
    def jumped(self) -> Refs:
        flowing = self.switches.flowing
        return self.frozen(self._in_order([s.refs if s.jump is None else s.jump for s in flowing]))

    @functools.cached_property
    def guard_values(self) -> Refs:
        return self._collected(self.frozen, "guard")

    def _collected(self, frozen: Frozen, part: str) -> Refs:
        frozen.copy_nodes([surface.node for surface in self.switches.surfaces])
        return _flat([getattr(frozen.sides[n], part) for n in range(len(self.switches.surfaces))])

    @functools.cached_property
    def contacts(self) -> Contacts:
        return Contacts(self)

    @property
    def _exact_slope(self) -> Refs:
        return self.contacts.slope if self.has_contacts else self.free_slope

    @functools.cached_property
    def slope(self) -> tuple[Function, list[int]]:
        slope = (self.contacts.tidy_slope if self.has_contacts else self.free_slope).copy()
        fault = self._symbolic(self._first_fault(in_jump=False))
        slope[:1] = fault.select(np.nan, self._symbolic(slope[:1])).refs
        return self._function(slope)

    @functools.cached_property
    def fault(self) -> tuple[Function, list[int]]:
        return self._function(self._first_fault(in_jump=False))

    def _first_fault(self, in_jump: bool) -> Refs:
        found = self._symbolic(np.array([ZERO]))
        for number, check in reversed(list(enumerate(self.switches.checks, 1))):
            if (check.method == "jump") == in_jump:
                holds = self._symbolic(self.frozen(np.array([check.condition])))
                found = holds.select(number, found)
        return np.asarray(found.refs)

    @functools.cached_property
    def guards(self) -> tuple[Function, list[int]]:
        switches, zeros = self.switches, np.full(self.switches.count, ZERO)
        values = vectorized(self.graph, self.guard_values)
        blur = self._magnitudes.of(self._symbolic(values)) * self.hybrid.rounding
        phases = vectorized(self.graph, self.frozen(_flat([run_of(*r) for r in switches.phases])))
        divisors = vectorized(self.graph, _flat(list(map(self._over_offset, switches.divisors))))
        followed = [self.frozen(np.asarray(root.followed)) for root in switches.roots]
        roots, drifts = _flat([f[:-1] for f in followed]), _flat([f[-1:] for f in followed])
        guards = Guards(values, blur.refs, zeros, zeros, zeros, phases, divisors, roots, drifts)
        if self.has_contacts:
            guards = self.contacts.with_grips(guards)
        # The code skips a disabled subsystem, so its values mean nothing.
        needed = gates_of_switches(switches, all_gates(switches.graph, self.hybrid.program))
        surfaces = [(needed.get(each.node, ONE), each.size) for each in switches.surfaces]
        angles = [(needed.get(node, ONE), run.size) for run, node in switches.phases.items()]
        sums = [(needed.get(each.node, ONE), run.size) for run, each in switches.divisors.items()]
        guards = guards._replace(
            values=self._if_enabled(surfaces, values),
            phases=self._if_enabled(angles, phases),
            divisors=self._if_enabled(sums, divisors),
        )
        return self._function(*guards)

    def _over_offset(self, divisor: Run) -> Refs:
        runs = divisor, self.switches.divisors[divisor].offset
        value, offset = (self._symbolic(self.frozen(run_of(*run))) for run in runs)
        return np.asarray((value / offset).refs)

    def _if_enabled(self, gates: list[tuple[int, int]], values: Refs) -> Refs:
        if all(gate == ONE for gate, _ in gates):
            return values
        enabled = self.frozen(_flat([np.full(size, gate) for gate, size in gates]))
        return np.asarray(self._symbolic(enabled).select(self._symbolic(values), np.nan).refs)

    @functools.cached_property
    def settled(self) -> tuple[Refs, Refs, Refs, Refs]:
        frozen = self._frozen(Settling(self.given, self.hybrid.rounding))
        sides, contacts, guards = (self._collected(frozen, p) for p in ("side", "contact", "guard"))
        levels = _flat([frozen.levels[index] for index in self.switches.roundings])
        return sides, contacts, levels, guards

    @functools.cached_property
    def settle(self) -> tuple[Function, list[int]]:
        return self._function(*self.settled)

    @property
    def weights(self) -> Refs:
        weights = np.full(self.switches.count, ZERO)
        weights[self.contacts.positions] = _flat([each.refs for each in self.contacts.weights])
        return weights

    def in_program(self, arguments: Sequence[Refs]) -> Rewriter:
        """It copies these formulas into the program's graph, where the `arguments` are."""

        def replace(leaf: Node) -> Refs | None:
            if leaf.op is Op.STEADY:
                return run_of(leaf.payload.name << SHIFT, leaf.size)
            return arguments[leaf.payload.position] if leaf.op is Op.ARGUMENT else None

        return Rewriter(self.switches.graph, replace, self.graph)

    @functools.cached_property
    def jump(self) -> tuple[Function, list[int]]:
        memory = self.frozen(
            _flat([s.refs if s.jump is None else s.jump for s in self.switches.memory])
        )
        return self._function(self.jumped, memory, self._first_fault(in_jump=True))

    @functools.cached_property
    def push_back(self) -> tuple[Function, list[int]]:
        return self._function(self.contacts.push_back(self.given))

    def derivatives(self, refs: Refs) -> Sparse:
        """By each element of `x`, and in one more column by the stage."""
        return pruned(self.graph, jacobian(self.graph, refs, np.append(self.x, self.stage)))

    @functools.cached_property
    def _derivatives(self) -> Sparse:
        found = self.derivatives(self._exact_slope)
        if not self.has_contacts:
            return found
        # As in the slope, what is left of terms that cancel would move what is stuck.
        refs, is_held = found.refs.copy(), (self.contacts.slope != self.free_slope)[found.rows]
        entries = self._symbolic(refs[is_held])
        noise = self._magnitudes.of(entries) * self.hybrid.accuracy.rounding
        refs[is_held] = (abs(entries) < noise).select(0, entries).refs
        return found._replace(refs=refs)

    @property
    def pattern(self) -> tuple[np.ndarray, np.ndarray]:
        by_states = self._derivatives.only(self._derivatives.columns < self.x.size)
        return by_states.rows, by_states.columns

    @functools.cached_property
    def jacobian(self) -> tuple[Function, list[int]]:
        is_by_stage = self._derivatives.columns == self.x.size
        by_stage = self._derivatives.only(is_by_stage).dense(np.array([self.x.size]))
        return self._function(self._derivatives.refs[~is_by_stage], by_stage.ravel())

    @functools.cached_property
    def terms(self) -> tuple[Function, list[int]]:
        return self._function(self._magnitudes.of(self._symbolic(self._exact_slope)).refs)


def _flat(arrays: Sequence[Refs]) -> Refs:
    return np.concatenate([_NONE, *arrays], axis=None)
