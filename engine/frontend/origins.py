"""Follows a NaN that fails a run back to the output where it arose.

The search is plain NumPy: the interpreter calls it with numbers, and the compiler traces it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..block import Trait, is_library
from ..nan import not_finite
from ..signals import Port, Wire
from ..tracing.graph import LARGE, SHIFT, nodes_of
from ..tracing.ops import COMPARISONS
from .model import Instance
from .survey import Survey

MOST_ELEMENTS = 500
"""There is no search where a NaN could be in more elements than this."""
_PARTIAL = {
    *("div", "fmod", "sqrt", "pow", "log", "log2", "log10", "log1p"),
    *("asin", "acos", "acosh", "atanh", "call"),
    # These overflow, and infinity turns into NaN.
    *("exp", "exp2", "expm1", "sinh", "cosh"),
}


class Use(NamedTuple):
    """A value in which NaN fails the run, and the signals that it is computed from."""

    value: Any
    wires: Sequence[Wire]


class Origins:
    """Numbers the outputs in which a NaN can arise or pass, from 1. An origin of 0 is unknown.

    The search is code in every run. So there is none unless such a NaN can meet a comparison, and
    the run then names the state or the recorded signal that shows it.
    """

    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self.numbers: dict[Port, int] = {}
        for port in survey.order:
            is_fed = self.numbers and any(feed in self.numbers for feed in survey.feeds(port))
            if is_fed or self._may_give_nan(port):
                self.numbers[port] = len(self.numbers) + 1
        size = sum(math.prod(survey.shapes.of[port]) for port in self.numbers)
        if size > MOST_ELEMENTS or not any(map(self._compares, self._readers())):
            self.numbers = {}

    def _may_give_nan(self, port: Port) -> bool:
        graph, kind = self.survey.graph, self.survey.model.instances[port.block].kind
        if is_library(kind) and Trait.MAY_GIVE_NAN not in kind.traits:
            return False
        return any(
            graph.nodes[index].op in _PARTIAL
            or not math.isfinite(graph.constants.get(index << SHIFT, 0.0))
            for index in graph.ancestors(self._nodes(port.block))
        )

    def _nodes(self, block: str) -> list[int]:
        return [i for refs in self.survey.templates[block].outputs.values() for i in nodes_of(refs)]

    def _compares(self, block: str) -> bool:
        graph, failures = self.survey.graph, self.survey.templates[block].failures
        roots = self._nodes(block) + [condition >> SHIFT for _, condition, _ in failures]
        return any(graph.nodes[index].op in COMPARISONS for index in graph.ancestors(roots))

    def _readers(self) -> list[str]:
        """The blocks that are wired to a numbered output."""
        instances = self.survey.model.instances.values() if self.numbers else ()
        return [i.name for i in instances if any(w.port in self.numbers for w in wires_of(i))]

    def watched_parts(self, method: str) -> list[tuple[str, str]]:
        """The parts of states, by block and name, that `method` may take such a NaN into."""
        sizes = {
            (name, part): refs.size
            for name in self._readers()
            for part, refs in self.survey.templates[name].methods.get(method, {}).items()
        }
        # Reading a large state, or many derivatives, would undo the loops that make them fast.
        if method == "derivative" and sum(sizes.values()) >= LARGE:
            return []
        return [key for key, size in sizes.items() if size < LARGE]

    def blame(self, number: int) -> tuple[str, FloatingPointError]:
        """The block to name for an origin, and the error."""
        port = list(self.numbers)[number - 1]
        return port.block, not_finite(f"'{self.survey.model.names.spell(port)}'")

    def recorded(self, wires: Iterable[Wire], signal: Callable[[Port], Any]) -> list[Use]:
        return [Use(w.pick(signal(w.port)), [w]) for w in wires if w.port in self.numbers]


class Search:
    """The origins at one instant. `signal` gives the value of each output."""

    def __init__(self, origins: Origins, signal: Callable[[Port], Any]) -> None:
        self._signal = signal
        self._origins: dict[Port, Any] = {}
        survey = origins.survey
        for port, number in origins.numbers.items():
            feeds = survey.feeds(port)
            wires = wires_of(survey.model.instances[port.block])
            self._origins[port] = self.among([w for w in wires if w.port in feeds], number)

    def among(self, wires: Sequence[Wire], otherwise: float = 0.0) -> Any:
        """The origin of the first of the wires that is NaN."""
        origin: Any = float(otherwise)
        for wire in reversed(wires):
            has_nan = np.any(np.isnan(wire.pick(self._signal(wire.port))))
            origin = np.where(has_nan, self._origins.get(wire.port, 0.0), origin)
        return origin

    def behind(self, uses: Iterable[Use]) -> Any:
        """The origin of the first of the uses that is NaN."""
        origin: Any = 0.0
        for value, wires in reversed(list(uses)):
            origin = np.where(np.any(np.isnan(value)), self.among(wires), origin)
        return origin


def wires_of(instance: Instance) -> list[Wire]:
    """A `condition` comes first: while it is NaN, its branches do not count."""
    ports = sorted(instance.wires, key=lambda port: port != "condition")
    return [wire for port in ports if (wire := instance.wires[port])]
