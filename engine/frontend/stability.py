"""Refuses a step that does not suit a block."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ..model.block import defines
from ..model.context import Context
from ..model.settings import Settings
from ..model.timing import format_time
from ..numerics import solvers
from ..tracing.traceable import assemble
from .model import Instance


def check_timing(instances: Iterable[Instance], settings: Settings) -> None:
    # Copies of a subsystem share their blocks.
    distinct: dict[object, Instance] = {}
    for instance in instances:
        distinct.setdefault((id(instance.block), instance.kind, instance.clock), instance)
    for instance in distinct.values():
        _check_block(instance, settings)


def _check_block(instance: Instance, settings: Settings) -> None:
    if not defines(instance.kind, "check_timing") and not defines(instance.kind, "own_poles"):
        return
    block = assemble(instance.kind, instance.values(settings))
    step = float(settings.step)
    block.__dict__["context"] = Context(step=step, is_adaptive=settings.is_adaptive)
    try:
        block.check_timing(step, settings.stop)
        if settings.is_adaptive:
            return
        with np.errstate(all="ignore"):
            poles = np.ravel(block.own_poles()).astype(complex)
    except ValueError as error:
        raise instance.error(error, getattr(error, "key", "")) from None
    # Rounding leaves an undamped pole slightly to either side of the axis.
    stable = poles[poles.real < -1e-9 * np.abs(poles)]
    solver = settings.solver
    growth = _growth(stable * step, solver)
    if np.any(growth > 1 + 1e-12):
        pole = stable[np.argmax(growth)]
        steps = (digit * 10.0**power for power in range(3, -16, -1) for digit in (5, 2, 1))
        fitting = next((h for h in steps if np.all(_growth(2 * stable * h, solver) <= 1)), 1e-15)
        raise instance.error(
            f"with a step of {format_time(settings.step)}, {solver} would make its stable "
            f"pole at {pole if pole.imag else pole.real:.4g} rad/s grow. "
            f"Use the solver auto, or a shorter step. A step of {format_time(fitting)} fits"
        )


def _growth(z: np.ndarray, solver: str) -> np.ndarray:
    """The factor by which one solver step scales the mode with pole z / step."""
    growth: np.ndarray = np.abs(solvers.step(solver, lambda x, _: z * x, np.ones_like(z), 1.0))
    return growth
