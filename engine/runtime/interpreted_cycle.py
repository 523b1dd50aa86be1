"""Computes a cycle of outputs for the interpreter.

The graph gives the unknowns of its loops, and the blocks give the other elements. Where a block has
no graph, the unknowns are found from the blocks alone, with differences for slopes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..frontend.cycles import Cycle, SolvedLoop
from ..ir.evaluation import Evaluation
from ..model.signals import Port
from ..model.variables import Memory
from ..numerics.control_flow import ControlFlow
from ..numerics.roots import Point, find_root

_DIFFERENCE = 1e-7


class Solution(NamedTuple):
    loop: SolvedLoop
    root: np.ndarray
    has_failed: bool

    def is_enabled(self, signals: Mapping[Port, np.ndarray]) -> bool:
        return not self.loop.gates or any(signals[gate] for gate in self.loop.gates)


def roots_to_keep(solutions: Iterable[Solution]) -> Memory:
    """Those from which the next tick's nonlinear loops start."""
    return {
        loop.start: root for loop, root, _ in solutions if loop.start and not np.isnan(root).any()
    }


@dataclass
class InterpretedCycle:
    cycle: Cycle
    signals: dict[Port, np.ndarray]
    """It writes the cycle's outputs here."""
    output: Callable[[Port], np.ndarray]
    """What a block gives at the present signals."""
    is_solving: Callable[[Port], bool]
    """Whether that is what must be 0, and not the output."""

    def solve(self, evaluate: Evaluation, memory: Memory) -> list[Solution]:
        loops = self.cycle.loops
        self.signals |= {port: np.array(self.signals[port]) for port in self.cycle.values}
        if self.cycle.is_traced or not loops:
            roots = [evaluate(loop.root)[:, 0].copy() for loop in loops]
            failures = [bool(evaluate(np.array(loop.has_failed)).any()) for loop in loops]
        else:
            starts = [memory[loop.start] for loop in loops if loop.start]
            root, is_found, _ = find_root(ControlFlow(), self, np.concatenate(starts))
            roots = np.split(root, np.cumsum([len(start) for start in starts])[:-1])
            failures = [not is_found] * len(loops)
        self._go_round(np.concatenate([np.zeros(0), *roots]))
        return list(map(Solution, loops, roots, failures))

    def _go_round(self, unknowns: np.ndarray) -> None:
        for (port, position), value in zip(self.cycle.torn, unknowns, strict=True):
            self.signals[port].flat[position] = value
        for port, positions in self.cycle.steps:
            self.signals[port].flat[positions] = self.output(port).flat[positions]

    def residual(self, z: np.ndarray) -> np.ndarray:
        self._go_round(z)
        torn = self.cycle.torn
        outputs = {port: self.output(port) for port in dict.fromkeys(each.port for each in torn)}
        returned = np.array([outputs[port].flat[position] for port, position in torn])
        return np.where([self.is_solving(each.port) for each in torn], returned, returned - z)

    def at(self, z: np.ndarray) -> Point:
        residual, changes = self.residual(z), _DIFFERENCE * np.where(z == 0, 1.0, abs(z))
        moved = np.column_stack([self.residual(z + change) for change in np.diag(changes)])
        slopes = (moved - residual[:, None]) / changes
        is_explicit = [not self.is_solving(each.port) for each in self.cycle.torn]
        return Point(z, residual, slopes, abs(slopes) @ abs(z) + abs(z) * is_explicit)
