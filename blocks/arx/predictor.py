"""A fitted ARX model in a diagram."""

from __future__ import annotations

import functools
import math
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, InstanceOf
from pydantic.json_schema import SkipJsonSchema

from ...engine import Block, Positive, Signal, Trait, format_time
from ..common import NonNegative, require
from .adaptation import Adaptation, Forgetting
from .model import ARXModel


class ARXPredictor(Block):
    """y[k] = a fitted ARX model's forecast of measurement[k + steps], in the units of its log.

    `model` is a file from `fit_arx` or `blockloop identify arx`. `steps` defaults to the model's
    delay; to look further, u is held at its present value. With `adapt`, recursive least squares
    goes on fitting the model. With `measurement` unwired the block is a plant: y[k] is the model's
    free run, from rest at y = `initial` and u = `initial_input`.
    """

    model: Path | SkipJsonSchema[InstanceOf[ARXModel]]
    steps: Annotated[int, Field(ge=1, le=1000)] | None = None
    adapt: bool = False
    initial: float = 0.0
    initial_input: float = 0.0
    covariance: Positive = 1.0
    drift: NonNegative = 1e-4
    forgetting: Forgetting = 1.0
    dead_zone: NonNegative = 0.0

    optional_inputs = ("measurement",)
    traits = Trait.NEEDS_RATE

    def structural_fields(self) -> tuple[str, ...]:
        return ("forgetting",)

    @functools.cached_property
    def _model(self) -> ARXModel:
        return ARXModel.load(self.model) if isinstance(self.model, Path) else self.model

    @property
    def _adaptation(self) -> Adaptation:
        dead_zone = self.dead_zone / self._model.scales[0]
        return Adaptation(self.covariance, self.drift, self.forgetting, dead_zone)

    def check_timing(self, step: float, stop: float) -> None:
        if fitted := self._model.sample_time:
            matches = math.isclose(self.sample_time, fitted, rel_tol=0.01)
            remedy = f"the model was fitted at {format_time(fitted)}. Use that"
            require(matches, self, "sample_time", remedy)

    def initial_state(self, u: Signal, measurement: Signal) -> Signal:
        model = self._model
        if np.size(u) != model.inputs or np.ndim(u) > 1:
            raise ValueError(f"the model has {model.inputs} inputs. Wire as many elements to 'u'")
        if measurement is None and (self.adapt or self.steps):
            raise ValueError("`adapt` and `steps` need the input 'measurement'. Wire it")
        if measurement is not None and np.size(measurement) != 1:
            raise ValueError("the model has one output. Wire one element to 'measurement'")
        rest = model.scaled_u(self.initial_input * np.ones((model.delay + model.nb, model.inputs)))
        state = {"u": rest, "y": model.scaled_y(self.initial) * np.ones(model.na + 1), "count": 0.0}
        return state | (self._adaptation.start(model.weights.ravel()) if self.adapt else {})

    def _advanced(self, x: Signal, u: Signal, measurement: Signal) -> tuple[Signal, Signal]:
        """The next state, and this sample's ξ. Histories have the newest sample first."""
        model, is_plant = self._model, measurement is None
        newest = model.scaled_u(np.reshape(u, (1, -1)))
        past_u, past_y = x["u"][:-1], x["y"][:-1]
        if not is_plant:
            y = model.scaled_y(np.reshape(measurement, 1))
            # Until there is a past, a predictor takes the first sample for it.
            past_u = np.where(x["count"] == 0, newest, past_u)
            past_y = np.where(x["count"] == 0, y, past_y)
        inputs = np.concatenate([newest, past_u])
        xi = np.concatenate([past_y, inputs[model.delay :].ravel()])
        if is_plant:
            y = model.next_y(model.weights, xi[None])
        state = {"u": inputs, "y": np.concatenate([y, past_y]), "count": x["count"] + 1}
        if self.adapt:
            state |= self._adaptation.step(x, model.phi(xi) * (x["count"] >= model.lag), y[0])
        return state, xi

    def output(self, t: Signal, x: Signal, u: Signal, measurement: Signal = None) -> Signal:
        model, (state, xi) = self._model, self._advanced(x, u, measurement)
        weights = state["theta"].reshape(model.weights.shape) if self.adapt else model.weights
        y, xi = state["y"][:1], xi[None]
        for ahead in range(0 if measurement is None else self.steps or max(model.delay, 1)):
            xi = model.fed_back(xi, y, state["u"][None, max(model.delay - ahead - 1, 0)])
            y = model.next_y(weights, xi)
        return model.unscaled_y(y[0])

    def update(self, t: Signal, x: Signal, u: Signal, measurement: Signal = None) -> Signal:
        return self._advanced(x, u, measurement)[0]
