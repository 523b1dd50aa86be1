"""Tells from the graph alone which surfaces may slide, stick or rest."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...ir.graph import SHIFT, Refs, nodes_of
from ...ir.kinks import is_limit
from ...ir.ops import Op
from ...numerics.hybrid import Surfaces
from ..program import Variable
from .switches import Switches

MOST_CONTACTS = 500
"""Further surfaces chatter instead. Each costs a copy of the code that it acts on."""


def surface_kinds(switches: Switches) -> Surfaces:
    """A set of surfaces is the bits of an integer here."""
    graph, surfaces = switches.graph, switches.surfaces
    if not surfaces:
        return Surfaces.plain(0)
    felt = _spread(switches, lambda index: _bits(switches.surfaces_of(index)))

    def felt_by(refs: Refs | None) -> int:
        return 0 if refs is None else _union(felt, nodes_of(refs))

    def in_own_guard(sources: dict[int, int]) -> int:
        """The surfaces that reach their own guard from the leaves of some states."""
        reached = _spread(switches, lambda index: sources.get(index, 0))
        found = 0
        for number, surface in enumerate(surfaces):
            operands = [ref >> SHIFT for ref in graph.nodes[surface.node].args]
            found |= _union(reached, operands) & (1 << number)
        return found

    def acting(equation: Callable[[Variable], Refs | None]) -> dict[int, int]:
        """By leaf: the surfaces that its equation feels."""
        found: dict[int, int] = {}
        for state in switches.flowing:
            if (refs := equation(state)) is not None:
                for leaf, ref in zip(
                    state.refs.ravel().tolist(), refs.ravel().tolist(), strict=True
                ):
                    found[leaf >> SHIFT] = found.get(leaf >> SHIFT, 0) | felt.get(ref >> SHIFT, 0)
        return found

    steps, equalities = _uses(switches)
    slides = steps and steps & in_own_guard(acting(lambda state: state.derivative))
    jumps = 0
    for state in (*switches.flowing, *switches.jumping):
        jumps |= felt_by(state.jump)
    jumps |= felt_by(switches.raises_in_jumps())
    rests = jumps and in_own_guard(acting(lambda state: state.jump))
    everywhere = (1 << len(surfaces)) - 1
    leaves = (index for state in switches.flowing for index in nodes_of(state.refs))
    timed = everywhere & ~in_own_guard(dict.fromkeys(leaves, everywhere))

    def mask(bits: int) -> np.ndarray:
        each = [bool(bits >> number & 1) for number in range(len(surfaces))]
        return np.repeat(each, [surface.size for surface in surfaces])

    fits = np.cumsum(mask(slides | rests)) <= MOST_CONTACTS
    return Surfaces(
        may_slide=mask(slides) & fits,
        may_stick=mask(slides & equalities) & fits,
        may_rest=mask(rests) & fits,
        causes_jump=mask(jumps),
        only_bends=~mask(steps | jumps),
        is_timed=mask(timed),
    )


def _uses(switches: Switches) -> tuple[int, int]:
    """The surfaces at which some value steps and not only bends, and those that `==` tests."""
    graph, steps, equalities = switches.graph, 0, 0
    for index in switches.order:
        node = graph.nodes[index]
        if node.op in (Op.EQ, Op.NE):
            equalities |= _bits(switches.surfaces_of(index))
        if node.op in (Op.COPYSIGN, Op.FMOD):
            steps |= _bits(switches.surfaces_of(index))
        is_bend = node.op is Op.SELECT and is_limit(graph, node)
        for ref in node.args[1:] if is_bend else node.args:
            if graph.node(ref).op is not Op.FABS:
                steps |= _bits(switches.surfaces_of(ref >> SHIFT))
    for index in (index for refs in switches.equations() for index in nodes_of(refs)):
        if graph.nodes[index].op is not Op.FABS:
            steps |= _bits(switches.surfaces_of(index))
    return steps, equalities


def _spread(switches: Switches, own: Callable[[int], int]) -> dict[int, int]:
    """For each node that varies: its own bits, and those of all that it reads."""
    found: dict[int, int] = {}
    for index in switches.order:
        operands = [ref >> SHIFT for ref in switches.graph.nodes[index].args]
        found[index] = own(index) | _union(found, operands)
    return found


def _union(sets: dict[int, int], indices: list[int]) -> int:
    found = 0
    for index in indices:
        found |= sets.get(index, 0)
    return found


def _bits(numbers: tuple[int, ...]) -> int:
    return sum(1 << number for number in numbers)
