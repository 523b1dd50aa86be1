"""Integration over time, continuous and sampled."""

from __future__ import annotations

from collections.abc import Collection
from typing import Literal

import numpy as np

from ..engine import Array, Block, Limit, Signal, Trait, keep_nan
from . import resets
from .common import Elementwise, Extensible, pushes_past, require_ordered, within


class Integrator(Elementwise):
    """y = initial + ∫u dt, in the unit of u times s, kept from `lower` to `upper` without windup.

    When `reset` rises from ≤ 0 to > 0, y becomes `initial`. `reset_on` may also be `falling`,
    `either`, or `level`, which holds y there while `reset` > 0. The input `initial` replaces the
    parameter. The output `state` is the value before a reset, for closing a loop to `reset` or
    `initial`.
    """

    initial: Array = 0.0
    lower: Limit | None = None
    upper: Limit | None = None
    reset_on: resets.ResetOn = "rising"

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
        return {"value": self.initial} | resets.START

    def output(self, t: Signal, x: Signal, u: Signal, *others: Signal) -> Signal:
        reset, wired = others
        initial, is_first = self.initial if wired is None else wired, x["updated"] < 0
        # Where `initial` comes from `state`, the parameter must start it.
        state = x["value"] if self.context.in_loop else np.where(is_first, initial, x["value"])
        restarts = is_first | resets.on_tick(self.context, self.reset_on, reset, x)
        value = self.limited(np.where(restarts, initial, x["value"]))
        return value if reset is None else keep_nan(reset, value), self.limited(state)

    def derivative(self, t: Signal, x: Signal, u: Signal, *others: Signal) -> Signal:
        return {"value": np.where(resets.is_held(self.reset_on, x), 0.0, u)}

    def update(self, t: Signal, x: Signal, u: Signal, *others: Signal) -> Signal:
        value, _ = self.output(t, x, u, *others)
        return {"value": value} | resets.updated(self.context, others[0])


class _LocatedReset(_ResetIntegrator):
    """A reset on a tick is left to `output` and `update`, so its row shows `state` before it."""

    def derivative(self, t: Signal, x: Signal, u: Signal, *others: Signal) -> Signal:
        u = super().derivative(t, x, u, *others)["value"]
        return {"value": np.where(pushes_past(x["value"], u, self.lower, self.upper), 0.0, u)}

    def jump(self, t: Signal, x: Signal, u: Signal, *others: Signal) -> Signal:
        reset, wired = others
        if reset is None:
            return {"value": self.limited(x["value"])}
        restarts, is_high = resets.between_ticks(self.context, self.reset_on, reset, x)
        initial = self.initial if wired is None else wired
        value = np.where(restarts, initial, x["value"])
        return {"value": self.limited(value), "was_high": is_high}


class DiscreteIntegrator(Extensible):
    """y[k] = y[k−1] + gain · T · u, with T the sample time (s), kept from `lower` to `upper`.

    `forward` takes u[k−1], `backward` u[k], and `trapezoid` their mean. `reset`, `reset_on` and the
    input `initial` are those of `Integrator`. A reset starts it anew, as at the first hit.
    """

    gain: Array = 1.0
    initial: Array = 0.0
    method: Literal["forward", "backward", "trapezoid"] = "forward"
    lower: Limit = -np.inf
    upper: Limit = np.inf
    reset_on: resets.ResetOn = "rising"

    optional_inputs = ("reset", "initial")

    def check_parameters(self) -> None:
        require_ordered(self)

    def running_type(self, wired: Collection[str]) -> type[Block]:
        return _DiscreteReset if "reset" in wired or "initial" in wired else type(self)

    def initial_state(self) -> Signal:
        return self.initial

    def _after(self, share: float, x: Signal, u: Signal) -> Signal:
        """x, with that share of this sample's growth."""
        grown = x + self.gain * self.sample_time * share * u if share else x
        return within(grown, self.lower, self.upper)

    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return self._after({"forward": 0, "backward": 1, "trapezoid": 0.5}[self.method], x, u)

    def update(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return self._after(1, within(x, self.lower, self.upper), u)


class _DiscreteReset(DiscreteIntegrator):
    def initial_state(self) -> Signal:
        return {"value": self.initial, "was_high": 0.0, "started": 0.0}

    def _present(self, x: Signal, u: Signal, reset: Signal, wired: Signal) -> Signal:
        """The state after a reset, and the input, which a `level` shuts out."""
        restarts = (x["started"] == 0) | resets.at_hit(self.reset_on, reset, x["was_high"])
        value = np.where(restarts, self.initial if wired is None else wired, x["value"])
        if reset is None:
            return value, u
        return keep_nan(reset, value), np.where(self.reset_on == "level" and reset > 0, 0.0, u)

    def output(self, t: Signal, x: Signal, u: Signal, *others: Signal) -> Signal:
        return super().output(t, *self._present(x, u, *others))

    def update(self, t: Signal, x: Signal, u: Signal, *others: Signal) -> Signal:
        value = super().update(t, *self._present(x, u, *others))
        return {"value": value, "was_high": others[0] is not None and others[0] > 0, "started": 1.0}
