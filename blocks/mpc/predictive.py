"""What every model predictive controller does at a hit."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from ...engine import Signal, is_live, is_zero
from ..common import block_diagonal, vector
from ..kalman import corrected
from ..nonlinear import wrapped
from . import dense, estimation, integral, sparse
from .horizon import (
    Linear,
    Nonlinear,
    Prediction,
    along,
    condense,
    from_condensed,
    selection,
    stages_along,
)
from .parameters import Parameters, Wires
from .problem import INFEASIBLE, Problem, Solution, limited, raise_failure
from .stagewise import Stages

Parts = dict[str, Signal]
PROCESS_SHARE = 0.1
"""The default noise of the process, over that of the measurement."""


class Belief(NamedTuple):
    """What the controller makes of its measurement."""

    state: Signal
    disturbance: Signal
    """What is added to z on each step."""
    bias: Signal
    """What is added to the tracked outputs."""
    spread: Signal = None
    """The filter's covariance, if there is one."""
    estimate: estimation.Estimate | None = None


class Predictive(Parameters, listed=False):
    """A subclass gives `sizes` and `advance`, and may give `lift` and `linear_model`.

    The model's own state z starts with the plant's state, and ends with `memory` past inputs.
    """

    def advance(self, z: Signal, u: Signal) -> Signal:
        raise NotImplementedError

    def next_z(self, z: Signal, u: Signal, measured: Signal) -> Signal:
        """The same under the measured disturbances."""
        return self.advance(z, u)

    def lift(self, state: Signal, x: Signal) -> Signal:
        """z, from the plant's state and the block's. `x["past"]` is the inputs, newest first."""
        return state

    def linear_model(self) -> Linear | None:
        """If there is one, all that it decides is computed once."""
        return None

    def disturbance_count(self) -> int:
        return 0

    def observed(self) -> Any:
        """From z to the outputs that are weighed or limited. The tracked ones come first."""
        return np.eye(self.sizes[0], self.lifted_size)

    def own_state(self) -> Parts:
        """Further parts of the block's state, at the start."""
        return {}

    def next_own_state(self, state: Signal, x: Signal) -> Parts:
        return {}

    def resting_input(self) -> Any:
        return 0.0

    def angle_states(self) -> Collection[int]:
        return ()

    def memory(self) -> int:
        return 1

    def filters(self, wires: Wires) -> bool:
        """Whether it estimates the state."""
        return wires.measurement is not None

    @functools.cached_property
    def lifted_size(self) -> int:
        past = np.zeros((self.memory(), self.sizes[1]))
        return len(
            self.lift(np.ones(self.sizes[0]), self.own_state() | {"past": past, "started": 0.0})
        )

    def initial_state(self, *inputs: Signal) -> Signal:
        wires = self.wires(inputs)
        resting = np.zeros(self.sizes[1]) + (
            self.resting_input() if self.u_trim is None else self.u_trim
        )
        low, high = self.limits(Wires(), "u")
        start = np.clip(resting, low[0], high[0])
        plan, past = (np.tile(start, (count, 1)) for count in (self.horizon, self.memory()))
        x = self.own_state() | {"plan": plan, "past": past, "resting": resting, "started": 0.0}
        x |= {"integral": np.zeros(self.tracked), "expects": 0.0}
        if self._linear is None:
            x |= {"path": np.zeros((self.horizon, self.sizes[0])), "has_path": 0.0}
        return x | self.first_belief(wires, resting)

    def first_belief(self, wires: Wires, resting: Signal) -> Parts:
        x = {"expected": np.zeros(self.lifted_size), "estimate": estimation.start(self.lifted_size)}
        if not self.filters(wires):
            return x
        return x | {"mean": np.zeros(2 * self.sizes[0]), "spread": self._first_spread()}

    def _first_spread(self) -> Signal:
        """The filter estimates the state, and after it the disturbance on each of its elements."""
        unknown = np.append(self.variances(), np.zeros(self.sizes[0]))
        return 100 * np.diag(unknown) + 4 * self._drift(None)

    def _drift(self, estimate: estimation.Estimate | None) -> Signal:
        """A disturbance may change quickly only while the measurements clearly show that."""
        noise, count = self.process_covariance(), self.sizes[0]
        trust, error = (
            (1.0, 0.0) if estimate is None else (estimate.trust[:count], estimate.error[:count])
        )
        change = (self.disturbance_gain * trust) ** 2 * (np.diagonal(noise) + (trust * error) ** 2)
        return block_diagonal(noise, np.diag(change))

    def output(self, t: Signal, x: Signal, *inputs: Signal) -> Signal:
        return self._decide(x, self.wires(inputs))[1]

    def update(self, t: Signal, x: Signal, *inputs: Signal) -> Signal:
        return self._decide(x, self.wires(inputs))[0]

    def _decide(self, x: Signal, wires: Wires) -> tuple[Parts, tuple[Signal, ...]]:
        """The block's next state, and its outputs."""
        belief, measured = self.believe(x, wires), self._measured(wires)
        wanted = self._near(self.rows(wires.reference, self.tracked, "reference"), belief.state)
        aim = (
            wanted
            if is_zero(self.integral_gain) and is_live(belief.state)
            else wanted + x["integral"]
        )
        z, problem = self.lift(belief.state, x), self.problem(x, wires, belief, aim, measured)
        solution = self._solve(problem, x, z, belief.disturbance, measured)
        has_failed, present = solution.outcome >= INFEASIBLE, self.observed() @ z
        if self.on_failure == "stop":
            self.context.flow.call(raise_failure, solution.outcome)
            plan, prediction = solution.plan, solution.prediction
        else:
            plan = np.where(has_failed, x["plan"], solution.plan)
            prediction = np.where(has_failed, present, solution.prediction)
        low, high = _allowed(problem)
        control = np.clip(plan[0], low, high)
        plan = np.vstack([control, plan[1:]])

        following = self.next_own_state(belief.state, x) | self.next_belief(
            x, wires, belief, control, measured[0]
        )
        if not is_zero(self.integral_gain):
            error = wanted[0] - (present[: self.tracked] + belief.bias)
            growth = self._growth(error, problem, solution, integral.at_ends(control, low, high))
            following["integral"] = x["integral"] + np.where(has_failed, 0.0, growth)
        if self.on_failure == "continue":
            # A measurement of NaN must leave no trace.
            following = {key: np.where(np.isfinite(v), v, x[key]) for key, v in following.items()}
        following |= {"past": np.vstack([control, x["past"][:-1]]), "started": 1.0}
        if self._linear is None or self.on_failure == "continue":
            following["plan"] = np.vstack([plan[1:], plan[-1]])
        if self._linear is None:
            following["path"] = np.where(has_failed, 0.0, prediction)
            following["has_path"] = np.where(has_failed, 0.0, 1.0)
        status, slack = np.minimum(solution.outcome, INFEASIBLE), _slack(problem, prediction)
        shown = plan, prediction[:, : self.tracked] + belief.bias, belief.state
        return following, (_single(control), status, slack, *map(_single, shown))

    def _measured(self, wires: Wires) -> Signal:
        count = self.disturbance_count()
        if not count and wires.disturbance is not None:
            raise ValueError(
                "input 'disturbance' is wired, but the model has none. "
                "Give `E`, or for a NonlinearMPC `disturbances`"
            )
        return self.rows(wires.disturbance, count, "disturbance") if count else np.zeros((1, 0))

    def _near(self, angles: Signal, others: Signal) -> Signal:
        """`angles`, with whole turns added to those that are angles so as to be near `others`."""
        near = np.array(angles)
        for i in self.angle_states():
            near[..., i] = others[i] + wrapped(angles[..., i] - others[i])
        return near

    def sensed(self, wires: Wires) -> Signal:
        """The input `state` or `measurement`."""
        if (wires.state is None) == (wires.measurement is None):
            ports = [port for port in ("state", "measurement") if port in self.optional_inputs]
            raise ValueError(f"wire one input to {' or '.join(map(repr, ports))}")
        port = "measurement" if wires.state is None else "state"
        count = self.tracked if wires.state is None else self.sizes[0]
        if np.size(getattr(wires, port)) != count:
            raise ValueError(f"input '{port}' should have {count} elements")
        return np.ravel(getattr(wires, port))

    def estimates(self, sensed: Signal) -> bool:
        """The interpreter cannot tell a gain that is always 0 from one that was set to 0."""
        return not (is_live(sensed) and is_zero(self.disturbance_gain))

    def variances(self) -> Signal:
        noise = 1.0 if self.measurement_noise is None else self.measurement_noise
        return (noise + np.zeros(self.tracked)) ** 2

    def process_covariance(self) -> Signal:
        if self.process_noise is None:
            return np.diag(PROCESS_SHARE**2 * self.variances())
        return np.diag((self.process_noise + np.zeros(self.sizes[0])) ** 2)

    def believe(self, x: Signal, wires: Wires) -> Belief:
        state, count = self.sensed(wires), self.sizes[0]
        belief = Belief(state, np.zeros(self.lifted_size), np.zeros(self.tracked))
        if self.filters(wires):
            mean = np.where(x["started"], x["mean"], np.append(state, np.zeros(count)))
            seen = np.eye(count, 2 * count), self._near(state, mean), self.variances()
            mean, spread = corrected(self.context.flow, mean, x["spread"], *seen)
            belief = belief._replace(state=mean[:count], spread=spread)
        if not self.estimates(state):
            return belief
        # It covers all of z, so that at rest the model predicts rest.
        surprise = self.lift(self._near(state, x["expected"]), x) - x["expected"]
        estimate = estimation.of_one_step(x["estimate"], surprise, self.disturbance_gain)
        estimate = estimation.Estimate(*np.where(x["expects"], np.array(estimate), 0.0))
        disturbance = estimate.value
        if self.filters(wires):
            disturbance = np.append((self.disturbance_gain > 0) * mean[count:], disturbance[count:])
        return belief._replace(disturbance=disturbance, estimate=estimate)

    def next_belief(
        self, x: Signal, wires: Wires, belief: Belief, u: Signal, measured: Signal
    ) -> Parts:
        following: Parts = {}
        count = self.sizes[0]

        def moved(state: Signal) -> Signal:
            return self.next_z(self.lift(state, x), u, measured)

        if belief.spread is not None:
            expected, slopes = self.context.jacobian(moved, belief.state)
            A = np.eye(2 * count) + np.eye(2 * count, k=count)
            A[:count, :count] = np.where(np.isfinite(slopes[:count]), slopes[:count], 0.0)
            disturbance = belief.disturbance[:count]
            following["mean"] = np.append(expected[:count] + disturbance, disturbance)
            following["spread"] = A @ belief.spread @ A.T + self._drift(belief.estimate)
        if belief.estimate is not None:
            following |= {
                "expected": moved(self.sensed(wires)),
                "estimate": np.array(belief.estimate),
            }
            following["expects"] = 1.0 * (self.disturbance_gain > 0)
            # At rest the cost of the input then vanishes, and leaves no offset.
            following["resting"] = x["resting"] + 0.1 * self.disturbance_gain * (u - x["resting"])
        return following

    def problem(
        self, x: Signal, wires: Wires, belief: Belief, aim: Signal, measured: Signal
    ) -> Problem:
        (u_low, u_high), (low, high) = self.limits(wires, "u"), self.limits(wires, "x")
        reach = np.zeros(self.sizes[1]) + (
            np.inf if self.u_rate is None else self.u_rate * self.sample_time
        )
        previous = x["past"][0]
        if self.u_rate is not None:
            # A limit that has jumped counts for more than the rate.
            previous = np.clip(previous, u_low[0] - reach, u_high[0] + reach)
        Q = self.weight(wires, "Q")
        return Problem(
            Q=Q,
            P=self.weight(wires, "P", Q),
            R=self.weight(wires, "R"),
            R_change=self.weight(wires, "R_change", self.change_weight()),
            wanted=aim,
            resting=x["resting"][None],
            previous=previous,
            reach=reach,
            u_low=u_low,
            u_high=u_high,
            low=low,
            high=high,
        )

    def _growth(
        self, error: Signal, problem: Problem, solution: Solution, ends: tuple[Signal, Signal]
    ) -> Signal:
        """That of the integral. It pauses while an output is at a limit."""
        count, gain = self.tracked, vector(self.integral_gain, self.tracked, "integral_gain")
        weight = problem.Q[:count, :count] * np.outer(gain > 0, gain > 0)
        growth = integral.achievable(
            gain * self.sample_time * error, weight, solution.effect[:count], *ends
        )
        is_bound = np.any(
            np.logical_or(*integral.at_ends(solution.prediction, problem.low, problem.high))
        )
        return np.where(is_bound | (gain == 0), 0.0, growth)

    @functools.cached_property
    def _linear(self) -> Linear | None:
        return self.linear_model()

    @functools.cached_property
    def _selection(self) -> Any:
        return selection(self.horizon, self.moves, self.sizes[1])

    @functools.cached_property
    def _condensed(self) -> tuple[Any, Any]:
        assert self._linear
        return condense(self._linear, self._selection, self.observed())

    def _solve(
        self, problem: Problem, x: Signal, z: Signal, disturbance: Signal, measured: Signal
    ) -> Solution:
        plan = x["plan"][np.minimum(np.arange(self.horizon), self.moves - 1)]
        each_step = np.broadcast_to(measured, (self.horizon, measured.shape[1]))

        def advance(z: Signal, u: Signal, k: Signal) -> Signal:
            return self.next_z(z, u, measured[k if len(measured) > 1 else 0]) + disturbance

        def nonlinear() -> Nonlinear:
            # An angle that has wrapped around takes the whole path with it.
            turns = self._near(x["path"][0], z) - x["path"][0]
            return Nonlinear(advance, x["path"] + turns, x["has_path"] > 0)

        options = self.moves, self.slack_weight, self.max_iterations
        if self.solver == "osqp":
            if model := self._linear:
                jacobians = np.hstack([model.A, model.B])[None]
                offsets = each_step @ model.E.T + (model.c + disturbance)
            else:
                jacobians, offsets = stages_along(self.context, nonlinear(), plan, z)
            stages = Stages(jacobians, offsets, self.observed(), z)
            return sparse.solve(self.context, sparse.Solver(*options), problem, stages)
        if self._linear:
            known = np.concatenate([z, disturbance, each_step.ravel(), [1.0]])
            inputs, outputs = (from_condensed(maps, known) for maps in self._condensed)
        else:
            inputs = Prediction(plan, self._selection)
            outputs = along(self.context, nonlinear(), inputs, z)
        return dense.solve(self.context, dense.Options(*options), problem, inputs, outputs)


def _allowed(problem: Problem) -> tuple[Signal, Signal]:
    """The lowest and the highest next input."""
    limits = problem.u_low[0], problem.u_high[0]
    lowest, highest = problem.previous - problem.reach, problem.previous + problem.reach
    return np.clip(lowest, *limits), np.clip(highest, *limits)


def _slack(problem: Problem, prediction: Signal) -> Signal:
    if not (which := limited(problem.low, problem.high)):
        return 0.0
    values, low, high = (each[:, which] for each in (prediction, problem.low, problem.high))
    return np.max(np.maximum(np.maximum(low - values, values - high), 0.0))


def _single(signal: Signal) -> Signal:
    """Without a last axis of one element."""
    return signal[..., 0][()] if signal.shape[-1] == 1 else signal
