"""Blocks that show signals, or end the run."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from ..engine import Block, Recorder, Signal, StopRun, Trait, refuse_nan


class Scope(Recorder):
    """Records any number of inputs, and shows them against time (s): y = u(t).

    `unit` labels the axis, in place of the units that the signals' own blocks give.
    """

    unit: str = ""

    def check_parameters(self) -> None:
        if self.sample_time is not None:
            raise ValueError("a scope takes no sample_time. Set the diagram's record_every")


class XYScope(Scope):
    """Records two inputs and shows y = f(x), as for a flight path. Both are in `unit`.

    Vectors of equal length give a curve for each pair of elements.
    """

    inputs = ("x", "y")

    def input_ports(self, wired: int | Collection[str]) -> tuple[str, ...]:
        return ("x", "y")

    def output(self, t: Signal, state: Signal, x: Signal, y: Signal) -> None:
        if np.shape(x) != np.shape(y):
            raise ValueError("x and y should have one shape")


class Stop(Block):
    """Ends the run at the first tick where u > 0 in any element. That tick is recorded. No unit."""

    outputs = ()
    traits = Trait.ON_TICKS

    def output(self, t: Signal, x: Signal, u: Signal) -> None:
        refuse_nan(u)
        if np.any(u > 0):
            raise StopRun


class Assert(Block):
    """Fails the run with `message` at the first tick where not all of u > 0. No unit."""

    message: str = "the assertion failed"

    outputs = ()
    traits = Trait.ON_TICKS

    def output(self, t: Signal, x: Signal, u: Signal) -> None:
        refuse_nan(u)
        if not np.all(u > 0):
            raise ValueError(self.message)
