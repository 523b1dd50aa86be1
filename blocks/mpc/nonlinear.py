"""MPC of a model that is written in NumPy."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from ...engine import Signal
from ..common import require
from .predictive import Predictive


class NonlinearMPC(Predictive):
    """As `MPC`, for x[k+1] = model(x, u), a function of two vectors in plain NumPy.

    It is linearised along the previous plan at each hit. P defaults to Q. `angles` lists the states
    that wrap around, in rad. For YAML, subclass it and define `advance(self, x, u)`.
    """

    states: int
    controls: int = 1
    model: Callable[..., Any] | None = None
    angles: tuple[int, ...] = ()

    @property
    def sizes(self) -> tuple[int, int]:
        return self.states, self.controls

    def check_parameters(self) -> None:
        has_model = self.model is not None or type(self).advance is not NonlinearMPC.advance
        require(has_model, self, "model", "give a function of x and u")
        require(min(self.sizes) > 0, self, "states", "it and `controls` should be above 0")
        require(
            [0 <= i < self.states for i in self.angles], self, "angles", "it should list states"
        )
        super().check_parameters()

    def angle_states(self) -> Collection[int]:
        return self.angles

    def advance(self, z: Signal, u: Signal) -> Signal:
        following = np.ravel(np.array(self.model and self.model(z, u)))
        if len(following) != self.states:
            raise ValueError(f"the model returns {len(following)} values for {self.states} states")
        return following
