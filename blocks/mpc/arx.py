"""MPC of ARX models."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import InstanceOf
from pydantic.json_schema import SkipJsonSchema

from ...engine import Array, Signal
from ..arx.model import ARXModel
from ..common import require
from ..control import square
from .fitted import Fitted
from .parameters import Share, Wires

_Model = Path | SkipJsonSchema[InstanceOf[ARXModel]]
_CHANGE_COST = 0.1


class ARXMPC(Fitted):
    """As `MPC`, for y[k+1] = a `model` from `learning.fit_arx`, in the units of its log.

    It needs only the measured output, and remembers the rest. Several outputs take a list of
    models of the same inputs. `Q`, `x_min` and `x_max` are of the outputs, and `u_trim` defaults to
    the log's mean input. By default a change of an input by its spread in the log costs a tenth of
    what an error by the output's spread does, and the loop has no offset.
    """

    model: _Model | list[_Model]
    R: Array = 0.0
    R_change: Array | None = None
    disturbance_gain: Share = 0.2

    optional_inputs = ("measurement", "reference", *Fitted.optional_inputs[3:])

    def filters(self, wires: Wires) -> bool:
        return self.measurement_noise is not None

    @functools.cached_property
    def _models(self) -> list[Any]:
        given = self.model if isinstance(self.model, list) else [self.model]
        return [ARXModel.load(each) if isinstance(each, Path) else each for each in given]

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self._models), self._models[0].inputs

    @property
    def _is_linear(self) -> bool:
        return all(model.kernel.name == "linear" for model in self._models)

    def check_parameters(self) -> None:
        widths = {model.inputs for model in self._models}
        require(len(widths) == 1, self, "model", "give one or more models of the same inputs")
        for model in self._models:
            self.require_sample_time(model.sample_time, within=0.01)
            at_once = "its input acts at once, which would close an algebraic loop. Fit delay=1"
            require(model.delay > 0, self, "model", at_once)
            blind = f"it should reach past the model's delay of {model.delay}"
            require(self.horizon >= model.delay, self, "horizon", blind)
        super().check_parameters()

    def change_weight(self) -> Any:
        if self.R_change is not None:
            return self.R_change
        spreads = np.array([model.scales[0] for model in self._models])
        error = np.mean(np.diag(square(self.Q, len(spreads))) * spreads**2)
        return _CHANGE_COST * error / self._models[0].scales[1:] ** 2

    def resting_input(self) -> Any:
        return self._models[0].means[1:]

    def memory(self) -> int:
        return max(1, *(model.delay + model.nb - 2 for model in self._models))

    @property
    def _outputs_kept(self) -> int:
        return max(2, *(model.na for model in self._models))

    def own_state(self) -> dict[str, Signal]:
        return {"earlier": np.zeros((self._outputs_kept - 1, len(self._models)))}

    def _outputs(self, measurement: Signal, x: Signal) -> Signal:
        """Newest first. Until there is a past, the first measurement stands for it."""
        now = np.reshape(measurement, (1, -1))
        return np.concatenate([now, np.where(x["started"], x["earlier"], now)])

    def lift(self, state: Signal, x: Signal) -> Signal:
        return np.append(self._outputs(state, x), x["past"])

    def advance(self, z: Signal, u: Signal) -> Signal:
        end = self._outputs_kept * len(self._models)
        outputs, inputs = z[:end].reshape(self._outputs_kept, -1), np.append(u, z[end:])
        following = []
        for model, y in zip(self._models, outputs.T, strict=True):
            acting = model.scaled_u(inputs.reshape(-1, len(u)))[model.delay - 1 :][: model.nb]
            xi = np.append(model.scaled_y(y)[: model.na], acting)
            following.append(model.unscaled_y(model.next_y(model.weights, xi[None])))
        return np.concatenate([*following, outputs[:-1].ravel(), inputs[: -len(u)]])

    def next_own_state(self, state: Signal, x: Signal) -> dict[str, Signal]:
        return {"earlier": self._outputs(state, x)[:-1]}
