"""Follows NaN or infinity upstream, to the block where it arose."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ..frontend.model import Instance
from ..frontend.traced_model import TracedModel
from ..model.signals import Port, Wire
from ..model.variables import Memory

_DIVERGED = 1e100
"""With a state this large, a loop is unstable, and which of its signals overflows is chance."""


def find_origin(
    traced: TracedModel, signals: Mapping[Port, np.ndarray], wires: list[Wire], memory: Memory
) -> str:
    """The block behind `wires` whose output is not finite although its inputs are, if any."""
    if any((np.isfinite(value) & (abs(value) > _DIVERGED)).any() for value in memory.values()):
        return ""
    origin = ""
    cycles = {port: cycle.values for cycle in reversed(traced.cycles) for port in cycle.values}
    while wire := _first_not_finite(wires, signals):
        # The outputs of a cycle count as one, which reads all that enters it.
        origin, together = wire.port.block, cycles.get(wire.port, [wire.port])
        wires = [
            each
            for port in together
            for each in wires_of(traced.model.instances[port.block])
            if each.port in traced.feeds[port] and each.port not in together
        ]
    return origin


def _first_not_finite(wires: list[Wire], signals: Mapping[Port, np.ndarray]) -> Wire | None:
    """NaN comes before infinity, which may be meant, as a limit."""
    values = [(wire, wire.pick(signals[wire.port])) for wire in wires]
    found = (wire for test in (np.isnan, np.isinf) for wire, value in values if test(value).any())
    return next(found, None)


def wires_of(instance: Instance) -> list[Wire]:
    """A `condition` comes first: while it is NaN, its branches do not count."""
    ports = sorted(instance.wires, key=lambda port: port != "condition")
    return [wire for port in ports if (wire := instance.wires[port])]
