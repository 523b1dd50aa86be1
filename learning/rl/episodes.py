"""A diagram opened at its Actor: episodes that take their actions from outside."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...analysis.cases import monte_carlo
from ...blocks.actor import Actor
from ...engine import (
    Cases,
    Definition,
    Diagram,
    DiagramError,
    Ensemble,
    Parameter,
    ParameterTable,
    StaggeredLanes,
    Subsystem,
    compile,
    count_blocks,
    listed,
    shown,
    suggest,
    whole_number,
)

_DRAWN_AHEAD = 1024
"""Drawing and validating many episodes costs little more than doing so for one."""


class Outcome(NamedTuple):
    """What followed an action. Each array has the episodes on its first axis."""

    observations: np.ndarray
    rewards: np.ndarray
    """One for each row of the observation."""
    terminated: np.ndarray
    truncated: np.ndarray
    diverged: np.ndarray
    causes: dict[int, str]
    """Why each episode that diverged did so."""
    skipped: np.ndarray
    """Where the diagram asks that nothing be learned from this step."""


def find_actor(diagram: Diagram, name: str | None = None) -> tuple[str, Actor]:
    """The Actor of that name, or the only one."""
    if not isinstance(diagram, Diagram):
        raise DiagramError(f"{shown(diagram)} is not a Diagram. Open a file with bl.load first")
    count_blocks(diagram)
    actors = _actors_in(diagram, "")
    if not actors:
        raise DiagramError("the diagram has no Actor block. Add one where the agent should act")
    if name is None and len(actors) > 1:
        raise DiagramError(f"the diagram has the actors {listed(actors)}. Name one as `actor`")
    if name is not None and name not in actors:
        raise DiagramError(f"there is no Actor '{name}'. {suggest(name, actors)}")
    name = name or next(iter(actors))
    return name, actors[name]


def _actors_in(diagram: Diagram, prefix: str) -> dict[str, Actor]:
    found: dict[str, Actor] = {}
    for name, entry in diagram.entries.items():
        if isinstance(entry.block, Actor):
            found[prefix + name] = entry.block
        elif isinstance(entry.block, Subsystem):
            found |= _actors_in(entry.block.diagram, f"{prefix}{name}/")
    return found


class Task:
    """The compiled diagram, which any number of `Episodes` can share.

    `ranges` draws parameters from (low, high), in place of what the diagram declares. An episode
    has diverged once an observation or a reward is beyond ±`limit`. `parameters` and `options` are
    as for `simulate`.
    """

    def __init__(
        self,
        diagram: Diagram,
        parameters: Mapping[str, Any] | None = None,
        *,
        actor: str | None = None,
        ranges: Mapping[str, Any] | None = None,
        limit: float = 1e6,
        **options: Any,
    ) -> None:
        if not (isinstance(limit, int | float) and 0 < limit <= 1e38):
            raise DiagramError(f"limit = {shown(limit)}: it should be above 0, and at most 1e38")
        name, _ = find_actor(diagram, actor)
        self.limit, self.action_name = limit, f"{name}._action"
        overrides = {**(parameters or {}), self.action_name: 0.0}
        model = compile(diagram, overrides, options).model
        instance = model.instances[name]
        assert isinstance(instance.block, Actor)
        self.lower, self.upper = instance.block.bounds
        self.period, self.offset = instance.clock
        self.sample_time: float = model.settings.time(self.period)
        self.steps = (model.settings.last_tick - self.offset) // self.period
        """The length of an episode."""
        if self.steps < 1:
            raise instance.error("the run ends before its first action does. Raise stop")

        wires = {port: wire for port, wire in instance.wires.items() if wire}
        signals = {port: model.names.spell(w.port) + w.suffix for port, w in wires.items()}
        options["record"] = [*signals.values(), name]
        overrides |= {key: ParameterTable(model).value_of(key) for key in ranges or ()}
        # The action's shape follows from the observation's, so it takes a first look to learn it.
        columns = Ensemble(diagram, overrides, options, last_only=True).columns
        overrides[self.action_name] = np.zeros(columns.of(columns.resolve(name)).shape)
        options["record"] = [*signals.values()]
        self.ensemble = Ensemble(diagram, overrides, options, last_only=True)
        for loop in self.ensemble.compilation.traced.loops:
            if name in loop.blocks:
                raise instance.error(
                    f"it observes its own present action, in the algebraic loop {loop.path}. "
                    "Break the loop with a UnitDelay"
                )
        columns = self.ensemble.columns
        found = {port: columns.of(columns.resolve(signal)) for port, signal in signals.items()}
        self.observation_shape: tuple[int, ...] = found["observation"].shape or (1,)
        self.action_shape = (*self.observation_shape[:-1], len(self.lower))
        self.rows = int(np.prod(self.observation_shape[:-1]))
        found["reward"] = np.resize(found["reward"], self.rows)
        self.columns = {port: positions.ravel() for port, positions in found.items()}
        self._definitions = self._with_ranges(ranges or {})

    def _with_ranges(self, ranges: Mapping[str, Any]) -> dict[str, Definition]:
        """The diagram's parameters, of which these are drawn uniformly."""
        definitions = dict(self.ensemble.model.definitions)
        for name, bounds in ranges.items():
            full = self.ensemble.parameters.full_name(name)
            try:
                declared = Parameter.declare(definitions[full].value, {"uniform": bounds})
            except ValueError as error:
                raise DiagramError(f"the range of '{name}': {error}", name) from None
            definitions[full] = replace(definitions[full], distribution=declared.distribution)
        return definitions

    def draw(self, count: int, seed: int) -> Cases:
        """The conditions of the runs of `sweep(diagram, runs=count, seed=seed)`."""
        cases = monte_carlo(self._definitions, count, seed)
        for name in cases.values:
            if self.ensemble.parameters.is_structural(name):
                raise DiagramError(
                    f"'{name}' is structural, so an episode cannot draw it. Fix it in `parameters`",
                    name,
                )
        # Validating each draw would take longer than a short episode does.
        ends = {key: np.array([v.min(axis=0), v.max(axis=0)]) for key, v in cases.values.items()}
        is_doubtful = self.ensemble.refusals(ends, all_of_them=False)
        if is_doubtful and (refused := self.ensemble.refusals(cases.values, all_of_them=False)):
            error = next(iter(refused.values()))
            raise DiagramError(f"a draw is refused: {error}", error.key, error.blocks)
        return cases


class _Draws:
    """The conditions of episode after episode. The first `count` are those of a sweep."""

    def __init__(self, task: Task, count: int, seed: int) -> None:
        self._task, self._ahead = task, max(count, _DRAWN_AHEAD)
        self._random = np.random.default_rng(seed)
        self._drawn = task.draw(count, seed % 2**53)

    def take(self, count: int) -> Cases:
        if len(self._drawn) < count:
            self._drawn = self._task.draw(self._ahead, int(self._random.integers(2**48)))
        cases, self._drawn = self._drawn[:count], self._drawn[count:]
        return cases


class Episodes:
    """`count` episodes under way. `observations` is what each actor sees now."""

    def __init__(self, task: Task, count: int) -> None:
        self.task, self.count = task, whole_number("the number of environments", count)
        self._lanes = StaggeredLanes(task.ensemble, count)
        self.observations = np.zeros((count, *task.observation_shape))
        self._lowest = np.zeros((task.rows, count))
        shape = (count, *task.action_shape)
        self._lower, self._upper = np.full(shape, task.lower), np.full(shape, task.upper)
        self._draws: _Draws | None = None
        self._own_draws: dict[int, _Draws] = {}

    @property
    def has_begun(self) -> bool:
        return self._draws is not None

    def reset(self, seed: int) -> None:
        """Begin all anew. The seed also decides the episodes that follow these."""
        self._draws, self._own_draws = _Draws(self.task, self.count, seed), {}
        self.restart(np.arange(self.count))

    def seed_one(self, number: int, seed: int) -> None:
        """From its next restart on, this one has the episodes that it would have alone."""
        self._own_draws[number] = _Draws(self.task, 1, seed)

    def _next_cases(self, which: np.ndarray) -> Cases:
        assert self._draws
        if not self._own_draws:
            return self._draws.take(len(which))
        each = [self._own_draws.get(number, self._draws).take(1) for number in which.tolist()]
        values = {
            name: np.concatenate([case.values[name] for case in each]) for name in each[0].values
        }
        return Cases(values, np.concatenate([case.seeds for case in each]))

    def restart(self, which: np.ndarray) -> None:
        """Begin new episodes in place of those with these numbers."""
        self._lanes.restart(which, self._next_cases(which), self.task.offset)
        first = self._observed(self._lanes.columns()[:, which])
        # An episode that fails at once says so in its first step.
        self.observations = self.observations.copy()
        self.observations[which] = np.where(abs(first) <= self.task.limit, first, 0)
        self._lowest[:, which] = 0

    def _observed(self, columns: np.ndarray) -> np.ndarray:
        observed: np.ndarray = columns[self.task.columns["observation"]]
        return observed.T.reshape(-1, *self.task.observation_shape)

    def _flagged(self, columns: np.ndarray, port: str) -> np.ndarray:
        """The episodes in which an element of this optional input is above 0."""
        if port not in self.task.columns:
            return np.zeros(self.count, bool)
        return np.asarray((columns[self.task.columns[port]] > 0).any(axis=0))

    def step(self, actions: Any) -> Outcome:
        """Hold the actions for one period. The caller restarts the episodes that end."""
        task = self.task
        self._lanes.set(task.action_name, self._checked(actions))
        self._lanes.advance(task.period)
        columns = self._lanes.columns()
        observations, rewards = self._observed(columns), columns[task.columns["reward"]]
        terminated, skipped = self._flagged(columns, "done"), self._flagged(columns, "skip")
        diverged, causes = np.zeros(self.count, bool), {}
        if not abs(columns).max() <= task.limit:
            beyond = np.flatnonzero(~(abs(columns) <= task.limit).all(axis=0)).tolist()
            causes = dict.fromkeys(beyond, f"an input of the actor is not within ±{task.limit:g}")
        for run, fault in self._lanes.faults().items():
            if not isinstance(fault.error, Exception):
                raise fault.error
            terminated[run] = True
            if fault.is_failure:
                causes[run] = f"block '{fault.block}': {fault.error}"
        if causes:
            diverged[[*causes]] = terminated[[*causes]] = True
            observations[diverged] = self.observations[diverged]
            rewards[:, diverged] = self._lowest[:, diverged]
        self.observations, self._lowest = observations, np.minimum(self._lowest, rewards)
        truncated = (self._lanes.ticks >= task.offset + task.steps * task.period) & ~terminated
        return Outcome(observations, rewards.T, terminated, truncated, diverged, causes, skipped)

    def _checked(self, actions: Any) -> np.ndarray:
        if not self.has_begun:
            raise DiagramError("no episode has begun. Call reset first")
        try:
            given = np.asarray(actions, float).reshape(self._lower.shape)
            if not np.isnan(given).any():
                return np.asarray(np.minimum(np.maximum(given, self._lower), self._upper))
        except (TypeError, ValueError):
            pass
        raise DiagramError(
            f"the action {shown(actions)} should be numbers, in the shape {self.task.action_shape} "
            "for each environment"
        )
