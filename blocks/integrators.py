"""Integration over time, continuous and sampled."""

from __future__ import annotations

from collections.abc import Collection
from typing import Literal

import numpy as np

from ..engine import Array, Block, Limit, Signal, Trait, keep_nan
from .common import Elementwise, pushes_past, require_ordered


class Integrator(Elementwise):
    """y = initial + ∫u dt, in the unit of u times s, kept from `lower` to `upper` without windup.

    When `reset` rises from ≤ 0 to > 0, y becomes `initial`. The input `initial` replaces the
    parameter. The output `state` is the value before a reset, for closing a loop to `reset` or
    `initial`.
    """

    initial: Array = 0.0
    lower: Limit | None = None
    upper: Limit | None = None

    optional_inputs = ("reset", "initial")
    outputs = ("y", "state")
    default_output = "y"
    traits = Trait.STRICT_SHAPES | Trait.FLOWS

    def check_parameters(self) -> None:
        if self.lower is not None and self.upper is not None:
            require_ordered(self)

    def running_type(self, wired: Collection[str]) -> type[Block]:
        if "reset" in wired or "initial" in wired:
            return _ResetIntegrator
        return type(self) if self.lower is None and self.upper is None else _LimitedIntegrator

    def initial_state(self) -> Signal:
        return self.initial

    def output(self, t: Signal, x: Signal, u: Signal, *others: Signal) -> Signal:
        return x, x

    def derivative(self, t: Signal, x: Signal, u: Signal, *others: Signal) -> Signal:
        return u


class _LimitedIntegrator(Integrator):
    """The state may pass a limit within a step, unseen, and is put back on the next tick."""

    def adaptive_type(self) -> type[Block]:
        return _LocatedLimits

    def limited(self, x: Signal) -> Signal:
        x = x if self.lower is None else np.maximum(x, self.lower)
        return x if self.upper is None else np.minimum(x, self.upper)

    def output(self, t: Signal, x: Signal, u: Signal, *others: Signal) -> Signal:
        return self.limited(x), self.limited(x)

    def update(self, t: Signal, x: Signal, u: Signal, *others: Signal) -> Signal:
        return self.limited(x)


class _LocatedLimits(_LimitedIntegrator):
    """The state stops at a limit. The jump takes back what locating the limit overshoots."""

    def derivative(self, t: Signal, x: Signal, u: Signal, *others: Signal) -> Signal:
        return np.where(pushes_past(x, u, self.lower, self.upper), 0.0, u)

    def jump(self, t: Signal, x: Signal, u: Signal, *others: Signal) -> Signal:
        return self.limited(x)


class _ResetIntegrator(_LimitedIntegrator):
    def adaptive_type(self) -> type[Block]:
        return _LocatedReset

    def initial_state(self) -> Signal:
        return {"value": self.initial, "was_high": 0.0, "updated": -1.0}

    def output(self, t: Signal, x: Signal, u: Signal, *others: Signal) -> Signal:
        reset, wired = others
        initial, is_first = self.initial if wired is None else wired, x["updated"] < 0
        # Where `initial` comes from `state`, the parameter must start it.
        state = x["value"] if self.context.in_loop else np.where(is_first, initial, x["value"])
        has_risen = False if reset is None else (reset > 0) & (x["was_high"] == 0)
        # The solver's stages come after this tick's update.
        restarts = is_first | (has_risen & (x["updated"] != self.context.tick))
        value = self.limited(np.where(restarts, initial, x["value"]))
        return value if reset is None else keep_nan(reset, value), self.limited(state)

    def derivative(self, t: Signal, x: Signal, u: Signal, *others: Signal) -> Signal:
        return {"value": u}

    def update(self, t: Signal, x: Signal, u: Signal, *others: Signal) -> Signal:
        is_high = others[0] is not None and others[0] > 0
        value, _ = self.output(t, x, u, *others)
        return {"value": value, "was_high": is_high, "updated": self.context.tick}


class _LocatedReset(_ResetIntegrator):
    """A reset on a tick is left to `output` and `update`, so its row shows `state` before it."""

    def derivative(self, t: Signal, x: Signal, u: Signal, *others: Signal) -> Signal:
        return {"value": np.where(pushes_past(x["value"], u, self.lower, self.upper), 0.0, u)}

    def jump(self, t: Signal, x: Signal, u: Signal, *others: Signal) -> Signal:
        reset, wired = others
        if reset is None:
            return {"value": self.limited(x["value"])}
        is_high = np.where(x["updated"] == self.context.tick, reset > 0, x["was_high"] != 0)
        initial = self.initial if wired is None else wired
        value = np.where(is_high & (x["was_high"] == 0), initial, x["value"])
        return {"value": self.limited(value), "was_high": is_high}


class DiscreteIntegrator(Elementwise):
    """y[k] = y[k−1] + gain · T · u, with T the sample time (s).

    `forward` takes u[k−1], `backward` u[k], and `trapezoid` their mean.
    """

    gain: Array = 1.0
    initial: Array = 0.0
    method: Literal["forward", "backward", "trapezoid"] = "forward"

    def initial_state(self) -> Signal:
        return self.initial

    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        if self.method == "forward":
            return x
        return x + self.gain * self.sample_time * (1 if self.method == "backward" else 0.5) * u

    def update(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return x + self.gain * self.sample_time * u
