"""MPC of a model that is written in NumPy."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Annotated, Any

from pydantic import Field

from ...engine import Signal
from ..common import require
from ..sampling import Substeps, one_sample
from .predictive import Predictive


class NonlinearMPC(Predictive):
    """As `MPC`, for x[k+1] = model(x, u), a function of two vectors in plain NumPy.

    It is linearised along the previous plan at each hit. P defaults to Q. `angles` lists the states
    that wrap around, in rad. With `continuous` the model gives x′, and a hit takes `substeps` steps
    of RK4. With a number of measured `disturbances`, it is model(x, u, d). For YAML, subclass it
    and define `advance(self, x, u)`.
    """

    states: int
    controls: int = 1
    model: Callable[..., Any] | None = None
    angles: tuple[int, ...] = ()
    continuous: bool = False
    substeps: Substeps = 4
    disturbances: Annotated[int, Field(ge=0)] = 0

    optional_inputs = (*Predictive.optional_inputs, "disturbance")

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

    def disturbance_count(self) -> int:
        return self.disturbances

    def advance(self, z: Signal, u: Signal, *measured: Signal) -> Signal:
        return self.model and self.model(z, u, *measured)

    def next_z(self, z: Signal, u: Signal, measured: Signal) -> Signal:
        others = (u, measured) if self.disturbances else (u,)
        return one_sample(self, lambda state: self.advance(state, *others), z)
