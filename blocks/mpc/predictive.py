"""What every model predictive controller shares: its parameters, and what it does at a hit."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from ...engine import (
    TOLERANCE,
    Array,
    Block,
    DiagramError,
    Limit,
    NonNegativeArray,
    Positive,
    Signal,
    Trait,
    format_time,
    is_live,
    is_zero,
    plain,
)
from ..common import require, require_length, require_ordered, vector
from ..control import require_weight, square
from ..nonlinear import wrapped
from .horizon import Prediction, along, condense, cost, free_optimum, from_condensed, selection
from .qp import Solver

MAX_UNKNOWNS = 1000
Share = Annotated[float, Field(ge=0, le=1)]


class Predictive(Block, listed=False):
    """A subclass gives `sizes` and `advance`, and may give `lift` and `linear_model`.

    The model's own state z starts with the plant's state, and ends with `memory` past inputs.
    """

    Q: Array = 1.0
    R: Array = 1.0
    P: Array | None = None
    horizon: Annotated[int, Field(ge=1, le=1000)] = 20
    control_horizon: Annotated[int, Field(ge=1)] | None = None
    u_min: Limit | None = None
    u_max: Limit | None = None
    x_min: Limit | None = None
    x_max: Limit | None = None
    slack_weight: Positive | None = 1e4
    R_change: Array = 0.0
    u_rate: Limit | None = None
    u_trim: Array | None = None
    disturbance_gain: Share = 0.0
    integral_gain: NonNegativeArray = 0.0
    solver: Literal["osqp", "daqp"] = "osqp"

    inputs = ("state",)
    optional_inputs = ("reference",)
    outputs = ("control", "status", "slack")
    default_output = "control"
    traits = Trait.NEEDS_RATE

    @property
    def sizes(self) -> tuple[int, int]:
        """How many states and inputs the plant has."""
        raise NotImplementedError

    def advance(self, z: Signal, u: Signal) -> Signal:
        raise NotImplementedError

    def lift(self, state: Signal, x: Signal) -> Signal:
        """z, from the plant's state and the block's. `x["past"]` is the inputs, newest first."""
        return state

    def linear_model(self) -> tuple[Any, Any, Any] | None:
        """A, B and c, if z⁺ = Az + Bu + c. All that they decide is then computed once."""
        return None

    def feedback(self) -> Any:
        """For a linear model: a gain that keeps the predictions of an unstable one small."""
        return 0.0

    def targets(self, reference: Signal, disturbance: Signal, x: Signal) -> tuple[Signal, Signal]:
        """The states and the inputs that the cost pulls towards."""
        return reference, x["resting"]

    def terminal_weight(self) -> Any:
        return self.Q

    def change_weight(self) -> Any:
        return self.R_change

    def own_state(self) -> dict[str, Signal]:
        """Further parts of the block's state, at the start."""
        return {}

    def next_own_state(self, state: Signal, x: Signal) -> dict[str, Signal]:
        return {}

    def resting_input(self) -> Any:
        return 0.0

    def angle_states(self) -> Collection[int]:
        return ()

    def memory(self) -> int:
        return 1

    def structural_fields(self) -> Collection[str]:
        return ("Q", "R", "P", "R_change", "slack_weight")

    def check_parameters(self) -> None:
        states, inputs = self.sizes
        for field, size in (("Q", states), ("R", inputs), ("R_change", inputs), ("P", states)):
            if getattr(self, field) is not None:
                require_weight(self, field, size)
        both = square(self.R, inputs) + square(self.change_weight(), inputs)
        require(
            np.linalg.eigvalsh(both)[0] > 0,
            self,
            "R",
            "give each input a weight, here or in R_change",
        )
        for size, fields in (
            (inputs, "u_min u_max u_rate u_trim"),
            (states, "x_min x_max integral_gain"),
        ):
            given = [field for field in fields.split() if getattr(self, field) is not None]
            require_length(self, size, *given, or_scalar=True)
            if len(bounds := [field for field in given if field[2:] in ("min", "max")]) == 2:
                require_ordered(self, *bounds)
        require(self.u_rate is None or self.u_rate > 0, self, "u_rate", "it should be above 0")
        require(
            self._moves <= self.horizon, self, "control_horizon", "it should not exceed horizon"
        )
        too_long = f"the QP would have over {MAX_UNKNOWNS} unknowns. Lower control_horizon"
        require(self._moves * inputs <= MAX_UNKNOWNS, self, "horizon", too_long)

    def require_sample_time(self, fitted: float | None, within: float = 2 * TOLERANCE) -> None:
        if (
            fitted
            and self.sample_time
            and not math.isclose(fitted, self.sample_time, rel_tol=within)
        ):
            raise DiagramError(
                f"its model is for a sample time of {format_time(fitted)}, not "
                f"{format_time(self.sample_time)}. Use that, or make the model again",
                "sample_time",
            )

    @property
    def _moves(self) -> int:
        return self.control_horizon or self.horizon

    @property
    def _reach(self) -> Signal:
        """How far each input can move in one hit."""
        rate = np.inf if self.u_rate is None else self.u_rate
        return np.zeros(self.sizes[1]) + rate * self.sample_time

    def _allowed(self, previous: Signal) -> tuple[Signal, Signal]:
        """The lowest and the highest next input."""
        low, high = self._limits("u")
        return np.clip(previous - self._reach, low, high), np.clip(
            previous + self._reach, low, high
        )

    def _limits(self, kind: str) -> tuple[Signal, Signal]:
        low, high = getattr(self, f"{kind}_min"), getattr(self, f"{kind}_max")
        zeros = np.zeros(self.sizes[kind == "u"])
        return zeros + (-np.inf if low is None else low), zeros + (np.inf if high is None else high)

    def initial_state(self) -> Signal:
        states, inputs = self.sizes
        resting = np.zeros(inputs) + (self.resting_input() if self.u_trim is None else self.u_trim)
        start = np.clip(resting, *self._limits("u"))
        plan, past = (np.tile(start, (count, 1)) for count in (self.horizon, self.memory()))
        x = self.own_state() | {"plan": plan, "past": past, "resting": resting, "started": 0.0}
        lifted = np.zeros(len(self.lift(np.ones(states), x)))
        estimator = {"expects": 0.0, "expected": lifted, "disturbance": lifted}
        return x | estimator | {"integral": np.zeros(states)}

    def output(self, t: Signal, x: Signal, state: Signal, reference: Signal = None) -> Signal:
        _, control, status, slack = self._decide(x, state, reference)
        return control[0] if len(control) == 1 else control, status, slack

    def update(self, t: Signal, x: Signal, state: Signal, reference: Signal = None) -> Signal:
        return self._decide(x, state, reference)[0]

    def _near(self, angles: Signal, others: Signal) -> Signal:
        """`angles`, with whole turns added to those that are angles so as to be near `others`."""
        near = np.array(angles)
        for i in self.angle_states():
            near[..., i] = others[i] + wrapped(angles[..., i] - others[i])
        return near

    def _decide(self, x: Signal, state: Signal, reference: Signal) -> tuple[Signal, ...]:
        """The block's next state, and its outputs."""
        count = self.sizes[0]
        if np.size(state) != count:
            raise ValueError(f"input '{self.inputs[0]}' should have {count} elements")
        state = np.ravel(state)
        wanted = self._near(self._preview(reference), state)
        # The interpreter cannot tell a gain that is always 0 from one that was set to 0.
        estimates, integrates = (
            not (is_live(state) and is_zero(gain))
            for gain in (self.disturbance_gain, self.integral_gain)
        )
        disturbance = np.zeros(len(x["expected"]))
        if estimates:
            # It covers all of z, so that at rest the model predicts rest.
            seen = self.lift(self._near(state, x["expected"]), x)
            surprise = x["expects"] * (seen - x["expected"])
            disturbance = x["disturbance"] + self.disturbance_gain * (surprise - x["disturbance"])
        aim = wanted + x["integral"] if integrates else wanted
        z, previous = self.lift(state, x), x["past"][0]
        inputs, states = self._predict(x["plan"], z, disturbance)
        targets = self.targets(aim, disturbance, x)
        v, status, slack = self._solve(inputs, states, *targets, previous)
        plan = inputs.at(v)
        control = np.clip(plan[0], *self._allowed(previous))
        following = {"past": np.vstack([control, x["past"][:-1]]), "started": 1.0}
        following |= self.next_own_state(state, x)
        if self._condensed is None:
            following["plan"] = np.vstack([plan[1:], plan[-1]])
        if estimates:
            # At rest the cost of the input then vanishes, and leaves no offset.
            resting = x["resting"] + 0.1 * self.disturbance_gain * (control - x["resting"])
            following |= {"disturbance": disturbance, "resting": resting}
            following["expected"] = self.advance(z, control)
            following["expects"] = 1.0 * (self.disturbance_gain > 0)
        if not is_zero(self.integral_gain):
            growth = self.integral_gain * self.sample_time * (wanted[0] - state)
            pauses = self._winds_up(growth, states, v, control, previous)
            following["integral"] = x["integral"] + np.where(pauses, 0.0, growth)
        return following, control, status, slack

    def _winds_up(
        self, growth: Signal, states: Prediction, v: Signal, control: Signal, previous: Signal
    ) -> Signal:
        """Whether moving the reference would ask for more than a limit gives.

        Not just whether one binds: a wrong model can hold an input at its limit for ever.
        """
        effect = np.sum(states.slopes[..., : len(control)], axis=0)
        push = growth @ square(self.Q, len(growth)) @ effect
        at_low, at_high = _at_ends(control, *self._allowed(previous))
        is_bound = np.any(np.logical_or(*_at_ends(states.at(v), *self._limits("x"))))
        return is_bound | np.any((at_low & (push < 0)) | (at_high & (push > 0)))

    def _preview(self, reference: Signal) -> Signal:
        """One row, or a row for each predicted step."""
        count = self.sizes[0]
        if np.ndim(reference) < 2 and (count > 1 or np.size(reference) == 1):
            return vector(0.0 if reference is None else reference, count, "reference")[None]
        rows = np.reshape(reference, (len(reference), -1))
        if rows.shape[1] != count:
            raise ValueError(
                f"input 'reference' should have {count} columns, and a row for each step"
            )
        return rows[np.minimum(np.arange(self.horizon), len(rows) - 1)]

    @functools.cached_property
    def _selection(self) -> Any:
        return selection(self.horizon, self._moves, self.sizes[1])

    @functools.cached_property
    def _condensed(self) -> tuple[Any, Any] | None:
        model = self.linear_model()
        return model and condense(model, self.feedback(), self._selection, self.sizes[0])

    def _predict(
        self, plan: Signal, z: Signal, disturbance: Signal
    ) -> tuple[Prediction, Prediction]:
        """The inputs and the states. A nonlinear model is linearised along the previous plan."""
        if self._condensed is not None:
            inputs, states = (from_condensed(maps, z, disturbance) for maps in self._condensed)
            return inputs, states
        inputs = Prediction(
            plan[np.minimum(np.arange(self.horizon), self._moves - 1)], self._selection
        )

        def advance(z: Signal, u: Signal) -> Signal:
            return self.advance(z, u) + disturbance

        return inputs, along(self.context, advance, inputs, z, self.sizes[0])

    def _solve(
        self,
        inputs: Prediction,
        states: Prediction,
        wanted: Signal,
        resting: Signal,
        previous: Signal,
    ) -> tuple[Signal, Signal, Signal]:
        """The unknowns, whether a constraint binds, and the slack."""
        errors, changes, moves = states.minus(wanted), inputs.changes(previous), slice(self._moves)
        terms = (
            (self.Q, errors.part(slice(-1))),
            (self.terminal_weight() if self.P is None else self.P, errors.part(slice(-1, None))),
            (self.R, inputs.minus(resting)),
            (self.change_weight(), changes),
        )
        H, g = cost(terms)
        v = free_optimum(self.context, H, g)
        groups = [
            inputs.part(moves).bounded(*self._limits("u")),
            changes.part(moves).bounded(-self._reach, self._reach),
            states.bounded(*self._limits("x")),
        ]
        rows, lower, upper = (np.concatenate(parts) for parts in zip(*groups, strict=True))
        if not len(rows):
            return v, 0.0, 0.0
        binds = ~np.all((rows @ v >= lower) & (rows @ v <= upper))
        varying = (H, rows) if is_live((H, rows)) else ()
        soft = len(groups[-1][0]) if self.slack_weight else 0
        solver = Solver(
            self.solver, soft, self.slack_weight or 1.0, () if varying else plain((H, rows))
        )
        best = self.context.call(solver, (len(v) + 1,), g, lower, upper, *varying, when=binds)
        return np.where(binds, best[:-1], v), 1.0 * binds, np.where(binds, best[-1], 0.0)


def _at_ends(values: Signal, low: Signal, high: Signal) -> tuple[Signal, Signal]:
    margin = 1e-6 * abs(values) + 1e-9
    return values - margin <= low, values + margin >= high
