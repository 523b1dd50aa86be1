"""The blocks that give a diagram its structure: its ports, its literal inputs and its scopes."""

from __future__ import annotations

from collections.abc import Collection

from .block import Block, Trait
from .fields import Array, Limit, Signal


class LiteralValue(Block, listed=False):
    """A number that stands where a signal could."""

    value: Limit

    inputs = ()
    traits = Trait.CONSTANT

    def output(self, t: Signal, x: Signal) -> Signal:
        return self.value


class Input(Block):
    """An input port of the diagram: y = its wire, or `value` where it has none.

    At the top of a diagram, `Simulation.set` changes the value. Any unit.
    """

    value: Array = 0.0

    inputs = ()

    def output(self, t: Signal, x: Signal, wire: Signal = None) -> Signal:
        return self.value if wire is None else wire


class Output(Block):
    """An output port of the diagram: y = u, in any unit."""

    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return u


class Variadic(Block, listed=False):
    """A block with an input for each wire: `u1`, `u2`, ..., or the names that the wires give."""

    def input_ports(self, wired: int | Collection[str]) -> tuple[str, ...]:
        if isinstance(wired, int):
            return numbered_ports(max(wired, 1))
        numbered = numbered_ports(len(wired))
        return numbered if set(numbered) == set(wired) else tuple(wired)


class Recorder(Variadic, listed=False):
    """A block whose inputs are recorded."""

    outputs = ()


def numbered_ports(count: int) -> tuple[str, ...]:
    return tuple(f"u{number}" for number in range(1, count + 1))
