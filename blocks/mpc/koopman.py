"""MPC of a Koopman model."""

from __future__ import annotations

import functools
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from ...engine import Signal
from ..common import require
from ..koopman import KoopmanModel
from .fitted import Fitted


class KoopmanMPC(Fitted):
    """As `MPC`, for z[k+1] = a `model` from `learning.fit_koopman`, in the units of its data.

    With `relift` each predicted state is lifted anew, which makes it a learned nonlinear model;
    that is the default for a bilinear one. Without, the lifted state is rolled forward. P defaults
    to Q, and `u_trim` to the model's own input at rest.
    """

    model: Path | KoopmanModel
    relift: bool | None = None

    @functools.cached_property
    def _fitted(self) -> Any:
        return KoopmanModel.load(self.model) if isinstance(self.model, Path) else self.model

    @property
    def _relifts(self) -> bool:
        return bool(self._fitted.bilinear if self.relift is None else self.relift)

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self._fitted.state_mean), len(self._fitted.input_mean)

    def check_parameters(self) -> None:
        require(self.sizes[1] > 0, self, "model", "it has no inputs. Fit it with some")
        self.require_sample_time(self._fitted.sample_time)
        super().check_parameters()

    def resting_input(self) -> Any:
        return self._fitted.trim

    def angle_states(self) -> Collection[int]:
        return tuple(self._fitted.angles)

    def memory(self) -> int:
        return max(int(self._fitted.past_inputs), 1)

    def lift(self, state: Signal, x: Signal) -> Signal:
        lifted = [] if self._relifts else self._fitted.lift(state)
        return np.concatenate([state, lifted, x["past"][: self._fitted.past_inputs].ravel()])

    def advance(self, z: Signal, u: Signal) -> Signal:
        model, count = self._fitted, self.sizes[0]
        end = len(z) - model.past_inputs * len(u)
        inputs = np.concatenate([u, z[end:]])
        if self._relifts:
            moved = z[:count] + model.change(model.lift(z[:count]), inputs, slice(count))
        else:
            moved = z[:end] + model.change(z[count:end], inputs)
        return np.concatenate([moved, inputs[: len(inputs) - len(u)]])

    @property
    def _is_linear(self) -> bool:
        return not (self._relifts or self._fitted.bilinear)
