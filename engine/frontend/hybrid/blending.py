"""While a switch slides, gives the signals behind it the mean that keeps it sliding.

That is what a tick records, and what sampled blocks read. The derivatives keep their switches.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...ir.graph import ELEMENT, SHIFT, Graph, Node, Ref, Refs, nodes_of, run_of
from ...ir.ops import Op
from ...ir.rewrite import Rewriter
from ...ir.symbolic import Symbolic
from ...numerics.hybrid import FREE, SLIDING, STUCK
from ...numerics.progress import Progress
from ..program import Program
from .freezing import Frozen, Settling
from .rewriting import rewritten
from .switches import Finder, Switches


class Element(NamedTuple):
    """A single surface."""

    number: int
    """That of the `Surface` that it belongs to."""
    element: int
    position: int
    """Among all single surfaces."""


def elements_of(switches: Switches, mask: np.ndarray) -> Iterator[Element]:
    for number, surface in enumerate(switches.surfaces):
        for element in np.flatnonzero(mask[surface.span]).tolist():
            yield Element(number, element, surface.first + element)


def blended(
    program: Program, finder: Finder, may_slide: np.ndarray, kept: Progress, rounding: np.ndarray
) -> Program:
    """`kept` has the leaves of the solver's variables. It adds to the program's own graph."""
    graph = program.graph
    signals = np.unique(np.concatenate(list(program.signals.values()), axis=None))
    finder.follow(nodes_of(signals))
    signals = signals[np.isin(signals >> SHIFT, list(finder.switches.varying))]
    means = _means(graph, finder.switches, may_slide, kept, rounding, signals)
    sampled = _Sampled(graph, means)
    return rewritten(program, sampled, sampled.between_ticks)


def _means(
    graph: Graph,
    switches: Switches,
    may_slide: np.ndarray,
    kept: Progress,
    rounding: np.ndarray,
    signals: Refs,
) -> dict[Ref, Ref]:
    """For each element of a signal that sliding changes: its value, sliding or not."""
    contacts = Symbolic(graph, kept.modes.contacts)
    slides = (contacts == SLIDING) | (contacts == STUCK)
    earlier = slides.select(Symbolic(graph, kept.guards.values), np.nan)
    modes = kept.modes._replace(contacts=slides.select(contacts, FREE).refs)
    elements = list(elements_of(switches, may_slide))
    only = {number for each in elements for number in switches.surfaces_of(_node(switches, each))}
    settling = Settling(earlier.refs, rounding)
    frozen = Frozen(graph, switches, {}, lambda leaf: None, modes, settling, only)
    base = frozen(signals)
    totals: dict[int, Symbolic] = {}
    is_felt: dict[int, Symbolic] = {}
    for number, element, position in elements:
        if number not in frozen.sides:
            continue
        holds = Symbolic(graph, frozen.sides[number].contact[element : element + 1]) != FREE
        weight = Symbolic(graph, kept.guards.weights[position : position + 1])
        for at, other in frozen.flipped(number, element, signals, base).items():
            here, there = (Symbolic(graph, np.array([ref])) for ref in (base[at], other))
            totals[at] = totals.get(at, here) + holds.select(weight * (there - here), 0)
            is_felt[at] = is_felt.get(at, holds) | holds
    return {
        int(signals[at]): is_felt[at]
        .select(total, Symbolic(graph, signals[at : at + 1]))
        .refs.item()
        for at, total in totals.items()
    }


def _node(switches: Switches, element: Element) -> int:
    return switches.surfaces[element.number].node


class _Sampled(Rewriter):
    """Copies what reads signals on a tick, with their means in their place."""

    def __init__(self, graph: Graph, means: dict[Ref, Ref]) -> None:
        super().__init__(graph, lambda leaf: None)
        self._means: dict[int, dict[int, Ref]] = {}
        for ref, mean in means.items():
            self._means.setdefault(ref >> SHIFT, {})[ref & ELEMENT] = mean
        self.between_ticks = _BetweenTicks(self)

    def _copy(self, index: int, node: Node) -> Ref | Refs:
        if index not in self._means:
            return super()._copy(index, node)
        refs, means = run_of(index << SHIFT, node.size), self._means[index]
        refs[list(means)] = list(means.values())
        return self.between_ticks(refs)


class _BetweenTicks(Rewriter):
    """Copies what keeps its switches. Only the holds that it reads have changed."""

    def __init__(self, sampled: _Sampled) -> None:
        super().__init__(sampled.graph, lambda leaf: None)
        self._sampled = sampled

    def _copy(self, index: int, node: Node) -> Ref | Refs:
        if node.op is Op.HOLD:
            return self._sampled(run_of(index << SHIFT, node.size))
        return super()._copy(index, node)
