"""What the solver did in a run."""

from __future__ import annotations

import collections
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ..compiler import Compilation, Mode
from ..frontend.cycles import Loop


@dataclass(frozen=True)
class SolverReport:
    """The counts are from the run's start. Under a fixed solver they are 0."""

    name: str
    loops: tuple[Loop, ...] = ()
    """The algebraic loops that it solved."""
    redone_ticks: int = 0
    """The ticks for which one RK4 step would not do."""
    steps: int = 0
    """Those that it tried in these ticks."""
    rejected_steps: int = 0
    stiff_steps: int = 0
    stiff_stretches: int = 0
    events: Mapping[str, int] = field(default_factory=dict)
    """By block: the switches that were located."""
    sliding: tuple[str, ...] = ()
    """The blocks that slid, stuck or came to rest."""
    chattering: tuple[str, ...] = ()
    """The blocks whose switching was too quick to locate, and did not slide."""
    compile_seconds: float = field(default=0.0, compare=False)
    """What compiling the code for these ticks has added to the simulation's runs."""


class Reporter:
    def __init__(self, compilation: Compilation) -> None:
        self._compilation = compilation

    def report(self, counts: Mapping[str, np.ndarray]) -> SolverReport:
        """`counts` are the fields of `numerics.progress.Counts`, if the run has them."""
        compilation = self._compilation
        totals = {name: int(value) for name, value in counts.items() if not value.ndim}
        is_compiled = compilation.mode is not Mode.INTERPRETED
        events = self._by_block(counts.get("events"))
        return SolverReport(
            compilation.model.settings.solver,
            tuple(compilation.traced.loops),
            events=events,
            sliding=tuple(self._by_block(counts.get("contact_steps"))),
            chattering=tuple(self._by_block(counts.get("chatter_ticks"))),
            compile_seconds=compilation.executable.careful.seconds if is_compiled else 0.0,
            **totals,
        )

    def _by_block(self, counts: np.ndarray | None) -> dict[str, int]:
        found: dict[str, int] = collections.Counter()
        if counts is not None:
            for position in np.flatnonzero(counts).tolist():
                found[self._owners[position]] += int(counts[position])
        return dict(found)

    @functools.cached_property
    def _owners(self) -> list[str]:
        """For each single surface: its block."""
        hybrid = self._compilation.hybrid
        assert hybrid
        instances = self._compilation.model.instances
        return [instances[block].owner or block for block in hybrid.owners()]
