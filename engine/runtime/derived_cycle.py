"""The values and the slopes of a cycle's outputs at an operating point."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..errors import DiagramError
from ..frontend.cycles import Cycle
from ..model.signals import Port
from ..numerics.feedback import closed_loop
from .cycle_values import cycle_evaluation
from .operating_point import OperatingPoint

_MOST_CORRECTIONS = 20


class Opened(NamedTuple):
    """What the blocks of a cycle give when they read some values in place of its outputs."""

    returned: np.ndarray
    by_unknowns: np.ndarray
    by_outputs: np.ndarray
    is_implicit: np.ndarray
    """A mask of the rows that are what must be 0, and not the output."""


def close_cycle(
    point: OperatingPoint,
    cycle: Cycle,
    signal: Callable[[Port], np.ndarray],
    opened_at: Callable[[np.ndarray], Opened],
) -> tuple[np.ndarray, np.ndarray | None]:
    """The outputs end to end, NaN if they have no solution; and their slopes, unless singular."""
    evaluate = cycle_evaluation(
        point.traced, signal, point.memory, point.parameters, point.tick, all_due=True
    )
    values = evaluate(np.concatenate(list(cycle.values.values()), axis=None))[:, 0]
    if any(evaluate(np.array(loop.has_failed)).any() for loop in cycle.loops if not loop.gates):
        values = np.full(values.size, np.nan)
    # A `LinearForm` need not give the value that its block's graph does.
    has_lines = any(point.forms[port.block].is_line for port in cycle.values)
    with np.errstate(all="ignore"):
        for _ in range(_MOST_CORRECTIONS):
            opened = opened_at(values)
            if (closed := closed_loop(opened.by_outputs, opened.is_implicit)) is None:
                return values, None
            corrected = values + closed @ (opened.returned - values * ~opened.is_implicit)
            if not has_lines or np.allclose(corrected, values, rtol=1e-14, atol=0):
                break
            values = corrected
        return values, closed @ opened.by_unknowns


def singular_loop(names: str) -> DiagramError:
    return DiagramError(
        f"the algebraic loop of {names} is singular here, so it has no linear model. Choose "
        "another point, or open it at another signal"
    )
