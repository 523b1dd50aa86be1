"""A run at some time, in the blocks that a fixed solver runs, whichever solver took it there.

The linear analysis starts from this, so that its models do not depend on the solver.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..frontend.flatten import WITH_TWINS, flatten
from ..model.block import Trait
from ..model.diagram import Diagram
from ..model.variables import Role, VariableKey
from .simulation import Simulation

_SAME_OUTPUT = 1e-6


def run_without_twins(
    diagram: Diagram, time: Any, parameters: Mapping[str, Any], options: Mapping[str, Any]
) -> Simulation:
    model = flatten(diagram, parameters, {k: v for k, v in options.items() if k != "compiled"})
    step, ticks = model.settings.step, model.settings.ticks_in(time)
    plain_options: dict[str, Any] = {**options, "step": step, WITH_TWINS: False}
    plain = Simulation(diagram, parameters, **plain_options)
    twins = [name for name, instance in model.instances.items() if instance.is_twin]
    if not ticks or not twins:
        plain.advance(time)
        return plain

    actual = Simulation(diagram, parameters, **options)
    actual.advance((ticks - 1) * step)
    before = actual.snapshot()
    actual.advance()
    start, now = plain.snapshot(), actual.snapshot()
    shared = [key for key in start.memory if key in now.memory and key.role is not Role.SOLVER]

    def restore(lagging: Collection[str]) -> None:
        memory = start.memory | {
            key: (before if key.block in lagging else now).memory[key] for key in shared
        }
        for name in twins:
            if Trait.HISTORY in model.instances[name].kind.traits:
                parts = {
                    key.name: value for key, value in start.memory.items() if key.block == name
                }
                steady = model.instances[name].block.state_with_output(parts, actual[name])
                memory |= {VariableKey(name, part): value for part, value in steady.items()}
        # The solver's own variables belong to the blocks that it ran.
        memory |= {key: value for key, value in start.memory.items() if key.role is Role.SOLVER}
        plain.restore(replace(now, memory=memory))
        plain.advance(0)

    def agrees(name: str) -> bool:
        signals = (f"{name}.{port}" for port in model.instances[name].outputs)
        return all(np.allclose(plain[s], actual[s], _SAME_OUTPUT, atol=0) for s in signals)

    # A sampled block's state is from the last tick. That shows which way a backlash is pushed.
    sampled = {name for name in twins if plain.model.instances[name].held}
    restore(sampled)
    restore({name for name in sampled if agrees(name)})
    return plain
