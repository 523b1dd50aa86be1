"""Filters, and statistics that run along a signal."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from ..engine import Array, Block, Positive, PositiveArray, Signal, Time, Trait
from . import systems
from .common import Elementwise, require
from .edges import edge_time, has_reached
from .linear import LinearBlock


class LowPass(Elementwise):
    """y′ = 2π · cutoff · (u − y), from y = `initial`, with `cutoff` in Hz.

    With a `sample_time` T it is y[k] = y[k−1] + (1 − exp(−2π · cutoff · T)) · (u[k] − y[k−1]).
    """

    cutoff: PositiveArray
    initial: Array = 0.0

    def running_type(self, wired: Collection[str]) -> type[Block]:
        return _ContinuousLowPass if self.sample_time is None else _SampledLowPass

    def initial_state(self) -> Signal:
        return self.initial


class _ContinuousLowPass(LowPass):
    def own_poles(self) -> Signal:
        return -2 * np.pi * np.ravel(self.cutoff)

    def derivative(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return 2 * np.pi * self.cutoff * (u - x)


class _SampledLowPass(LowPass):
    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return x - np.expm1(-2 * np.pi * self.cutoff * self.sample_time) * (u - x)

    def update(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return self.output(t, x, u)


class Butterworth(LinearBlock):
    """|y / u|² = 1 / (1 + (f / cutoff)^(2 · order)), with `cutoff` in Hz, starting at rest.

    `kind="high"` passes the high frequencies. With a `sample_time` it is the digital filter that
    the bilinear transform gives.
    """

    order: Annotated[int, Field(ge=1, le=40)]
    cutoff: Positive
    kind: Literal["low", "high"] = "low"

    def check_parameters(self) -> None:
        if self.sample_time:
            limit = 0.5 / self.sample_time
            require(
                self.cutoff < limit, self, "cutoff", f"keep it below half the rate, {limit:g} Hz"
            )

    def structural_fields(self) -> Collection[str]:
        return ("cutoff",)

    def running_type(self, wired: Collection[str]) -> type[Block]:
        return _ContinuousButterworth if self.sample_time is None else _SampledButterworth


class _ContinuousButterworth(Butterworth):
    @functools.cached_property
    def matrices(self) -> systems.Matrices:
        import scipy.signal

        corner = 2 * np.pi * self.cutoff
        return systems.cascade(*scipy.signal.butter(self.order, corner, self.kind, True, "zpk"))

    def own_poles(self) -> Signal:
        return np.linalg.eigvals(self.matrices.A)

    def derivative(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return self.advance(x, u)


class _SampledButterworth(Butterworth):
    @functools.cached_property
    def matrices(self) -> systems.Matrices:
        import scipy.signal

        corner = 2 * self.cutoff * self.sample_time
        return systems.cascade(*scipy.signal.butter(self.order, corner, self.kind, False, "zpk"))

    def update(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return self.advance(x, u)


class Derivative(Elementwise):
    """y = filter · s / (s + filter) · u: the rate of u per second, below `filter` (rad/s).

    `initial` is the value that u had before the start. With a `sample_time` it uses backward Euler,
    which is stable at any rate.
    """

    filter: PositiveArray = 100.0
    initial: Array = 0.0

    def running_type(self, wired: Collection[str]) -> type[Block]:
        return _ContinuousDerivative if self.sample_time is None else _SampledDerivative

    def initial_state(self) -> Signal:
        return self.initial


class _ContinuousDerivative(Derivative):
    def own_poles(self) -> Signal:
        return -np.ravel(self.filter)

    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return self.filter * (u - x)

    def derivative(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return self.output(t, x, u)


class _SampledDerivative(Derivative):
    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return self.filter / (1 + self.filter * self.sample_time) * (u - x)

    def update(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return x + self.sample_time * self.output(t, x, u)


class Statistic(Elementwise):
    """y = a statistic of u from `start` (s) until now, and 0 before that.

    `mean` and `rms` are averages over time, and `peak` is the largest |u| on any tick. `iae` is
    ∫|u| dt, `ise` ∫u² dt, and `itae` ∫(t − start) · |u| dt.
    """

    kind: Literal["mean", "rms", "peak", "iae", "ise", "itae"]
    start: Time = 0.0

    def running_type(self, wired: Collection[str]) -> type[Block]:
        return _Peak if self.kind == "peak" else _Integral

    def is_counting(self, t: Signal) -> Signal:
        return has_reached(edge_time(self.context, t, self.start), self.start)


class _Peak(Statistic):
    traits = Trait.STRICT_SHAPES | Trait.ON_TICKS

    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return np.where(self.is_counting(t), np.maximum(x, abs(u)), x)

    def update(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return self.output(t, x, u)


class _Integral(Statistic):
    def initial_state(self) -> Signal:
        return {"total": 0.0} | ({"span": 0.0} if self.kind in ("mean", "rms") else {})

    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        if "span" not in x:
            return x["total"]
        mean = np.where(x["span"] > 0, x["total"] / x["span"], 0.0)
        return mean if self.kind == "mean" else np.sqrt(mean)

    def derivative(self, t: Signal, x: Signal, u: Signal) -> Signal:
        terms = {"mean": u, "iae": abs(u), "itae": (t - self.start) * abs(u)}
        rates = {"total": terms.get(self.kind, u * u), "span": 1.0}
        return {part: np.where(self.is_counting(t), rates[part], 0.0) for part in x}
