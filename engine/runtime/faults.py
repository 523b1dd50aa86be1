"""Why a run ended early, and how to read that from the fault record that compiled code leaves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..backend.plan import Plan
from ..errors import StopRun
from ..frontend.columns import Columns
from ..frontend.hybrid.faults import SolverFault, locate
from ..frontend.program import Check
from ..ir.ops import Area
from ..model.calls import ShapeFound
from ..model.nan import NotFinite, not_finite
from ..model.settings import Settings
from ..model.variables import VariableKey
from ..numerics.progress import Tick
from ..tracing.frames import users_line


@dataclass(frozen=True)
class Fault:
    block: str
    error: BaseException
    tick: int
    recorded: bool
    """Whether the row of that tick is whole."""
    origin: str = ""
    """For a NaN: the block where it arose, if that is known."""
    stage: float = 0.0
    """How far into its tick the solver had come, if that is known."""

    @property
    def is_failure(self) -> bool:
        """False if a block ended the run normally."""
        return not isinstance(self.error, StopRun)

    @property
    def is_nan(self) -> bool:
        return isinstance(self.error, NotFinite)

    @property
    def last_whole_tick(self) -> int:
        return self.tick if self.recorded else self.tick - 1

    def message(self, time: float) -> str:
        return f"block '{self.block}' at t = {time:.12g} s: {self.describe()}"

    def describe(self) -> str:
        if isinstance(self.error, ShapeFound):
            return "its function returned an array after the start. Give the block its `shape`"
        if not self.is_failure:
            return "it stopped the run"
        if self.is_nan:
            is_passed_on = self.origin not in ("", self.block)
            source = f"It arose in block '{self.origin}'. " if is_passed_on else ""
            return (
                f"{self.error}. {source}Look for a division by zero, the root or logarithm of a "
                "negative number, an unstable loop, or a fixed solver's step that is too long"
            )
        is_worded = isinstance(self.error, ValueError | FloatingPointError) and str(self.error)
        cause = str(self.error) if is_worded else f"{type(self.error).__name__}: {self.error}"
        return cause.removesuffix(": ") + users_line(self.error)


class BlockFailure(Exception):
    """A fault on its way out of the interpreter."""

    def __init__(
        self, block: str, error: BaseException, origin: str = "", stage: float = 0
    ) -> None:
        self.block, self.error, self.origin, self.stage = block, error, origin, stage


def solver_fault(
    settings: Settings,
    checks: Sequence[Check],
    shapes: Mapping[VariableKey, tuple[int, ...]],
    tick: Tick,
) -> BlockFailure:
    """What has ended a redone tick. `shapes` are those of the states that the solver moves."""
    if (number := int(tick.fault)) > 0:
        block, error = checks[number - 1].block, checks[number - 1].error
    else:
        block, state = locate(shapes, int(tick.culprit))
        error = SolverFault(number).error(settings, state)
    return BlockFailure(block, error, stage=float(tick.stage))


class Endings(NamedTuple):
    """The faults of many runs. Runs that ended for the same cause share one."""

    faults: list[Fault]
    which: np.ndarray
    """For each run: an index into `faults`, or -1 if it has none."""
    ticks: np.ndarray
    """For each run: the tick of its fault."""

    @property
    def failed(self) -> np.ndarray:
        """A mask of the runs that ended by an error."""
        return np.asarray(np.array([*(f.is_failure for f in self.faults), False])[self.which])


def decode_fault(plan: Plan, columns: Columns, code: int, position: int, tick: int) -> Fault:
    """The fault behind the three numbers of a record. `code` counts from 1 into the causes."""
    cause = plan.causes[code - 1]
    if isinstance(cause, Check):
        is_between_ticks = plan.adaptive is not None and code in plan.adaptive.codes.values()
        return Fault(cause.block, cause.error, tick, cause.follows_row or is_between_ticks)
    if isinstance(cause, SolverFault):
        assert plan.adaptive
        switches = plan.adaptive.hybrid.switches
        if position < plan.sizes[Area.X]:
            position = int(np.argsort(plan.flowing_offsets())[position])
        shapes = {state.key: state.refs.shape for state in (*switches.flowing, *switches.memory)}
        block, name = locate(shapes, position)
        return Fault(block, cause.error(plan.program.settings, name), tick, True)
    if cause.area is Area.ROW:
        error = not_finite(f"'{columns.labels[position]}'")
        return Fault(columns.port_of(position).block, error, tick, False)
    block = next(
        state.block
        for state in plan.program.states
        if plan.area(state) == cause.area and cause.offset + position in plan.offsets(state.refs)
    )
    return Fault(block, not_finite("its state"), tick, cause.area is not Area.X)
