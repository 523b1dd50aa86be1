"""The rate, the algebraic loops and the faults of each block, as colours."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Iterable

import networkx as nx

from ...engine import (
    FINE_STEP,
    Clock,
    Diagram,
    DiagramError,
    Loop,
    Model,
    SampledLoopWarning,
    Trait,
    compile,
)
from .shapes import FAULT, INK, LOOP

Colour = tuple[str, str]
"""Of the outline, and of the inside."""
_CONTINUOUS, _PLAIN, _FAULTY = (INK, "#f1f3f5"), ("#7b838d", "#ffffff"), (FAULT, "#ffe3e3")
_SAMPLED = [
    ("#1c6fb8", "#e1effb"),
    ("#2b8a3e", "#e3f7e6"),
    ("#c96a00", "#fff0dc"),
    ("#8443b8", "#f2e7fb"),
    ("#0b8793", "#dcf6f8"),
    ("#8a7500", "#faf4cd"),
]


class Colours:
    def __init__(self, diagram: Diagram) -> None:
        self.legend: dict[str, Colour] = {}
        self.fault: DiagramError | None = None
        self.loops: list[Loop] = []
        self._of: dict[str, Colour] = {}
        is_part = diagram.step is None and diagram.stop is None
        try:
            compilation = compile(diagram, {}, {"step": FINE_STEP} if is_part else {})
            self._colour(compilation.model)
            with warnings.catch_warnings(action="ignore", category=SampledLoopWarning):
                self.loops = compilation.traced.loops  # Tracing finds further faults.
        except DiagramError as error:
            self.fault = error
        self._in_loops = {name for loop in self.loops for name in loop.blocks}

    def _colour(self, model: Model) -> None:
        rates = _rates(model)
        clocks = sorted({rate for rate in rates.values() if isinstance(rate, Clock)})
        colours: dict[Clock | str, Colour] = {"continuous": _CONTINUOUS}
        colours.update(zip(clocks, itertools.cycle(_SAMPLED)))
        for rate, colour in colours.items():
            if isinstance(rate, Clock):
                self.legend[rate.describe(model.settings.step)] = colour
            elif rate in rates.values():
                self.legend[str(rate)] = colour
        self._of = {name: colours.get(rate, _PLAIN) for name, rate in rates.items()}
        inside: dict[str, set[Colour]] = {}
        for name, colour in self._of.items():
            while "/" in name and colour != _PLAIN:
                name = name.rpartition("/")[0]
                inside.setdefault(name, set()).add(colour)
        self._of |= {name: found.pop() for name, found in inside.items() if len(found) == 1}

    def of(self, name: str) -> Colour:
        faulty = self.fault.blocks if self.fault else ()
        if _is_among(name, faulty):
            return _FAULTY
        outline, inside = self._of.get(name, _PLAIN)
        return LOOP if _is_among(name, self._in_loops) else outline, inside


def _is_among(name: str, blocks: Iterable[str]) -> bool:
    """Whether it is one of the blocks, or a subsystem that has one."""
    return any(block == name or block.startswith(f"{name}/") for block in blocks)


def _rates(model: Model) -> dict[str, Clock | str]:
    """A block that only follows its inputs takes their rate."""
    rates: dict[str, Clock | str] = {}
    graph = nx.DiGraph()
    for name, instance in model.instances.items():
        if instance.held:
            rates[name] = instance.clock
        elif instance.flows or not instance.upstream():
            rates[name] = "constant" if Trait.CONSTANT in instance.kind.traits else "continuous"
        elif instance.outputs:
            graph.add_edges_from((port.block, name) for port in instance.upstream())
    for name in nx.dfs_postorder_nodes(graph.reverse(copy=False)):
        given = {rates.get(source, "continuous") for source in graph.predecessors(name)}
        clocks = [rate for rate in given if isinstance(rate, Clock)]
        sampled = functools.reduce(Clock.meet, clocks) if clocks else "constant"
        rates.setdefault(name, "continuous" if "continuous" in given else sampled)
    return rates
