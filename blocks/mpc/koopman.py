"""MPC of a Koopman model."""

from __future__ import annotations

import functools
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from ...engine import Signal
from ..common import require
from ..koopman import KoopmanModel, Past
from .fitted import Fitted
from .parameters import Wires
from .predictive import Parts


class KoopmanMPC(Fitted):
    """As `MPC`, for z[k+1] = a `model` from `learning.fit_koopman`, in the units of its data.

    It predicts with the one-step fit, `model.for_control`. With `relift` each predicted state is
    lifted anew, which makes it a learned nonlinear model. Without, the lifted state is rolled
    forward. The default is the fit's choice. P defaults to Q, and `u_trim` to the model's own input
    at rest. A model with `past_states` is its own filter, and takes a `measurement` as it is.
    """

    model: Path | KoopmanModel
    relift: bool | None = None

    @functools.cached_property
    def _fitted(self) -> Any:
        model = KoopmanModel.load(self.model) if isinstance(self.model, Path) else self.model
        return model.for_control

    @property
    def _relifts(self) -> bool:
        choices = self.relift, self._fitted.relift, self._fitted.bilinear
        return bool(next(choice for choice in choices if choice is not None))

    @property
    def _keeps_heading(self) -> bool:
        """A rolled model stays in the heading frame of its start."""
        return bool(self._fitted.heading_frame and not self._relifts)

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

    def filters(self, wires: Wires) -> bool:
        """Past states are a filter already, fitted to raw samples. A second one amplifies noise."""
        return super().filters(wires) and not self._fitted.past_states

    def own_state(self) -> Parts:
        model, own = self._fitted, {}
        if model.past_states or model.quaternion:
            own["last_state"] = model.state_mean
        if model.past_states:
            own["changes"] = np.zeros(model.past_states * self.sizes[0])
        return own

    def next_own_state(self, state: Signal, x: Signal) -> Parts:
        following = {"last_state": state, "changes": self._changes(state, x)}
        return {key: following[key] for key in self.own_state()}

    def _changes(self, state: Signal, x: Signal) -> Signal:
        """The past changes that led to this state. At the first hit they are estimated."""
        model = self._fitted
        if not model.past_states:
            return state[:0]
        newest = model.frame.difference(state, x["last_state"])
        seen = np.concatenate([newest, x["changes"][: -len(state)]])
        return np.where(x["started"], seen, model.usual_changes(state))

    def _decide(self, x: Signal, wires: Wires) -> tuple[Parts, tuple[Signal, ...]]:
        """A sensor may flip the sign of its quaternion, which is no motion."""
        if self._fitted.quaternion:
            continued = self._fitted.frame.near(self.sensed(wires), x["last_state"])
            wires = wires._replace(**{"measurement" if wires.state is None else "state": continued})
        return super()._decide(x, wires)

    def _near(self, angles: Signal, others: Signal) -> Signal:
        """A quaternion takes its nearer sign too, so that the vehicle turns the short way."""
        near = super()._near(angles, others)
        return self._fitted.frame.near(near, others) if self._fitted.quaternion else near

    def lift(self, state: Signal, x: Signal) -> Signal:
        lifted = [] if self._relifts else self._fitted.lift(state)
        heading = []
        if self._keeps_heading:
            # As a direction, which does not jump as the yaw wraps around.
            yaw = self._fitted.frame.yaw(state)
            heading = [np.cos(yaw), np.sin(yaw)]
        inputs = x["past"][: self._fitted.past_inputs].ravel()
        return np.concatenate([state, lifted, heading, self._changes(state, x), inputs])

    def advance(self, z: Signal, u: Signal) -> Signal:
        model, count = self._fitted, self.sizes[0]
        inputs_at = len(z) - model.past_inputs * len(u)
        changes_at = inputs_at - model.past_states * count
        heading_at = changes_at - (2 if self._keeps_heading else 0)
        state, lifted, heading = z[:count], z[count:heading_at], z[heading_at:changes_at]
        past = Past(z[inputs_at:], z[changes_at:inputs_at])
        if self._relifts:
            change = model.change(model.lift(state), u, past, slice(count))
        else:
            change = model.change(lifted, u, past)
        past = past.after(u, change[:count])
        yaw = np.arctan2(heading[1], heading[0]) if self._keeps_heading else None
        moved = model.frame.moved(state, change[:count], yaw)
        return np.concatenate([moved, lifted + change[count:], heading, past.changes, past.inputs])

    @property
    def _is_linear(self) -> bool:
        return self._fitted.frame.is_flat and not (self._relifts or self._fitted.bilinear)
