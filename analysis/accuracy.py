"""How much of a result is the solver's error."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..engine import Simulation, simulate


def step_errors(
    simulation: Simulation, parameters: Mapping[str, Any], options: Mapping[str, Any]
) -> dict[str, tuple[float, float]]:
    """By recorded signal: its largest change at half the step, and that over its peak.

    `parameters` and `options` are those that `simulation` was made with.
    """
    settings, coarse = simulation.settings, simulation.run()
    # Sampled blocks keep their rates and their random draws: only the solver's step changes.
    rates = {
        f"{name}.{key}": settings.time(ticks)
        for name, instance in simulation.model.instances.items()
        if instance.inherited and not instance.is_implicit
        for key, ticks in zip(("sample_time", "sample_offset"), instance.clock, strict=True)
    }
    halved = {"step": settings.step / 2, "record_every": settings.record_every * settings.step}
    halved["stop"] = simulation.tick * settings.step
    fine = simulate(simulation.diagram, {**parameters, **rates}, **{**options, **halved})
    rows = min(len(coarse.rows), len(fine.rows))
    errors = {}
    for wire in coarse.columns.wires:
        a, b = coarse.values(wire)[:rows], fine.values(wire)[:rows]
        error, peak = float(abs(a - b).max()), float(abs(b).max())
        errors[wire.text] = error, error / (peak or 1.0)
    return errors
