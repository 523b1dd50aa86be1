"""Adaptive control of an unknown plant by a quasi-ARX model."""

from __future__ import annotations

import dataclasses
import functools
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from ...engine import Array, Block, Positive, Signal, Trait
from ..common import NonNegative, require, require_length
from ..encoder import encoder_gradient
from .adaptation import Adaptation, Forgetting
from .kernels import MAX_PARAMETERS, Kernel, KernelName, default_knots, regressor

Order = Annotated[int, Field(ge=1, le=200)]
_SCALED_RANGE = 8.0
"""The defaults suit an output within ±4, and an input whose first effect is 1."""
_KNOTTED = 0.75
"""The share of a range that the knots span, since a signal is seldom near its limits."""
_MAX_GRADIENT_PARAMETERS = 200_000
_NUDGE = 1e-4
_LAYERS = ("w1", "b1", "w2", "b2")


class QuasiARXController(Block):
    """control = the u for which a model, learnt while it runs, predicts y[k + delay] = reference.

    `prediction` is that y[k + delay]. The model reads `na` outputs and `nb` inputs. `y_range` and
    `u_range` are [lowest, highest] in the signals' own units, and `u_range` limits the control.
    `gain` is a rough guess, with its sign, of how much y[k + delay] changes per unit of u[k].
    """

    na: Order
    nb: Order
    delay: Order
    y_range: Array
    u_range: Array
    gain: Annotated[float, Field(allow_inf_nan=False)] = 1.0
    kernel: KernelName = "additive"
    knots: Annotated[int, Field(ge=2, le=100)] | None = None
    entries: list[int] | None = None
    kernel_file: Path | None = None
    method: Literal["rls", "gradient"] = "rls"
    covariance: Positive = 0.15
    drift: NonNegative = 2e-4
    forgetting: Forgetting = 1.0
    dead_zone: NonNegative = 0.0
    least_gain: Positive = 0.5
    effort: NonNegative = 0.001
    fine_tuning: NonNegative = 0.0

    inputs = ("measurement", "reference")
    outputs = ("control", "prediction")
    default_output = "control"
    traits = Trait.NEEDS_RATE

    def structural_fields(self) -> tuple[str, ...]:
        return "forgetting", "fine_tuning"

    @property
    def _size(self) -> int:
        """The length of ψ and of ξ."""
        return self.na + self.nb + self.delay - 1

    def check_parameters(self) -> None:
        require_length(self, 2, "y_range", "u_range")
        for name in ("y_range", "u_range"):
            require(np.diff(getattr(self, name)) > 0, self, name, "give the lowest value first")
        require(self.gain != 0, self, "gain", "give the input's first effect, with its sign")
        if self.kernel in ("pca", "bottleneck"):
            remedy = f"the {self.kernel} kernel is trained. Give a file from learning.fit_kernel"
            require(self.kernel_file is not None, self, "kernel_file", remedy)
            require(self.knots is None, self, "knots", "give it to learning.fit_kernel instead")
        else:
            require(self.kernel_file is None, self, "kernel", "with a file, use pca or bottleneck")
        if self.entries is not None:
            fits = self.entries and all(0 <= entry < self._size for entry in self.entries)
            remedy = f"with the grid kernel, list positions from 0 to {self._size - 1}"
            require(fits and self.kernel == "grid", self, "entries", remedy)
        is_tunable = self.kernel == "bottleneck" or not self.fine_tuning
        require(is_tunable, self, "fine_tuning", "it needs the bottleneck kernel")

    def check_timing(self, step: float, stop: float) -> None:
        kernel = self._kernel
        fits = kernel.name == self.kernel and len(kernel.center) == self._size
        require(fits, self, "kernel_file", "fit it with this block's kernel, na, nb and delay")
        count = kernel.rules * self._size + 1
        most = MAX_PARAMETERS if self.method == "rls" else _MAX_GRADIENT_PARAMETERS
        remedy = f"it would have {count:,} parameters, over {most:,}. Lower the orders or knots"
        require(count <= most, self, "kernel", remedy)

    @functools.cached_property
    def _kernel(self) -> Kernel:
        if self.kernel_file:
            return Kernel.load(self.kernel_file)
        # In ξ the wanted output stands in the present input's place.
        ranges = np.stack([self.y_range] * (self.na + 1) + [self.u_range] * self._past_inputs)
        center, scale = (ranges[:, 1] + ranges[:, 0]) / 2, (ranges[:, 1] - ranges[:, 0]) / 2
        entries = tuple(self.entries or (0, min(self.na + 1, self._size - 1)))
        ends = _KNOTTED * np.ones(len(entries) if self.kernel == "grid" else self._size)
        knots = self.knots or default_knots(self.kernel)
        return Kernel(self.kernel, knots, center, scale, -ends, ends, entries)

    @property
    def _past_inputs(self) -> int:
        return self._size - self.na - 1

    @property
    def _y_unit(self) -> Signal:
        return (self.y_range[1] - self.y_range[0]) / _SCALED_RANGE

    def _scaled_y(self, y: Signal) -> Signal:
        return (y - np.mean(self.y_range)) / self._y_unit

    def _scaled_u(self, u: Signal) -> Signal:
        return (u - np.mean(self.u_range)) * (self.gain / self._y_unit)

    @property
    def _adaptation(self) -> Adaptation:
        dead_zone, is_gradient = self.dead_zone / self._y_unit, self.method == "gradient"
        return Adaptation(self.covariance, self.drift, self.forgetting, dead_zone, is_gradient)

    def initial_state(self, measurement: Signal, reference: Signal) -> Signal:
        if np.size(measurement) != 1 or np.size(reference) != 1:
            raise ValueError("it controls one output. Wire one element to each input")
        # Θ is a row of ψ's coefficients for each rule, and then an offset.
        theta = np.zeros(self._kernel.rules * self._size + 1)
        theta[self.na] = 1.0
        state = self._adaptation.start(theta) | {
            "y": np.zeros(self.na),
            "u": np.mean(self.u_range) * np.ones(self._past_inputs + 1),
            "phi": np.zeros((self.delay, len(theta))),
            "started": 0.0,
        }
        if self.fine_tuning:
            state |= dict(zip(_LAYERS, self._kernel.weights, strict=True))
            state["xi"] = np.zeros((self.delay, self._size))
        return state

    def _act(self, x: Signal, measurement: Signal, reference: Signal) -> tuple[Signal, Signal]:
        """The next state, whose newest u is the control, and the prediction."""
        y, wanted = np.reshape(measurement, 1), np.reshape(reference, 1)
        target, kernel = self._scaled_y(y[0]), self._kernel
        state = self._adaptation.step(x, x["phi"][-1], target)
        past_y = np.concatenate([y, np.where(x["started"], x["y"], y)])[:-1]
        xi = np.concatenate([past_y, wanted, x["u"]])[:-1]
        if self.fine_tuning:
            weights = self._tuned(x, target - x["phi"][-1] @ x["theta"])
            kernel = dataclasses.replace(kernel, weights=weights)
            state |= dict(zip(_LAYERS, weights, strict=True))
            state["xi"] = np.concatenate([xi[None], x["xi"]])[:-1]

        strengths = kernel.strengths(xi)
        coefficients = strengths @ state["theta"][:-1].reshape(-1, self._size)
        psi = np.concatenate([self._scaled_y(past_y), np.zeros(1), self._scaled_u(x["u"])])[:-1]
        free, beta = coefficients @ psi + state["theta"][-1], coefficients[self.na]
        b = np.maximum(beta, self.least_gain)
        move = b * (self._scaled_y(wanted[0]) - free) / (b * b + self.effort)
        asked = np.mean(self.u_range) + move * (self._y_unit / self.gain)
        control = np.clip(asked, self.u_range[0], self.u_range[1])

        psi[self.na] = self._scaled_u(control)
        phi = np.append(regressor(strengths, psi), 1.0)
        state |= {
            "y": past_y,
            "u": np.append(control, x["u"])[:-1],
            "phi": np.concatenate([phi[None], x["phi"]])[:-1],
            "started": 1.0,
        }
        return state, np.mean(self.y_range) + (free + beta * psi[self.na]) * self._y_unit

    def _tuned(self, x: Signal, error: Signal) -> tuple[Signal, ...]:
        """The encoder after a normalised gradient step on the oldest stored prediction."""
        weights = tuple(x[name] for name in _LAYERS)
        kernel = dataclasses.replace(self._kernel, weights=weights)
        # Φ begins with ψ.
        by_rule = x["theta"][:-1].reshape(-1, self._size) @ x["phi"][-1, : self._size]
        code, nudges = kernel.coordinates(x["xi"][-1]), _NUDGE * np.eye(len(kernel.low))
        change = kernel.strengths_at(code + nudges) - kernel.strengths_at(code - nudges)
        scaled = (x["xi"][-1] - kernel.center) / kernel.scale
        slopes = encoder_gradient(weights, scaled, change @ by_rule / (2 * _NUDGE))
        rate = self.fine_tuning * error / (1 + sum(np.sum(slope**2) for slope in slopes))
        return tuple(array + rate * slope for array, slope in zip(weights, slopes, strict=True))

    def output(self, t: Signal, x: Signal, measurement: Signal, reference: Signal) -> Signal:
        state, prediction = self._act(x, measurement, reference)
        return state["u"][0], prediction

    def update(self, t: Signal, x: Signal, measurement: Signal, reference: Signal) -> Signal:
        return self._act(x, measurement, reference)[0]
