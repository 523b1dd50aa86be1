"""Any diagram with an Actor as a Gymnasium environment."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from ...engine.diagram import Diagram
from ...engine.errors import DiagramError
from .episodes import Episodes, Task

Info = dict[str, Any]


def _spaces(task: Task) -> tuple[gymnasium.spaces.Box, gymnasium.spaces.Box]:
    lower, upper = (
        np.full(task.action_shape, bound, np.float32) for bound in (task.lower, task.upper)
    )
    observations = gymnasium.spaces.Box(-task.limit, task.limit, task.observation_shape)
    return observations, gymnasium.spaces.Box(lower, upper)


class DiagramEnv(gymnasium.Env[np.ndarray, np.ndarray]):
    """A diagram opened at its Actor. A step holds the action for one of the actor's periods.

    The arguments are those of `Task`. The rewards of a matrix observation's rows are summed.
    """

    def __init__(
        self, diagram: Diagram, parameters: Mapping[str, Any] | None = None, **options: Any
    ) -> None:
        self._episodes = Episodes(Task(diagram, parameters, **options), 1)
        self.observation_space, self.action_space = _spaces(self._episodes.task)
        self._has_begun = self._has_ended = False

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[np.ndarray, Info]:
        super().reset(seed=seed)
        if seed is None and self._has_begun:
            self._episodes.restart(np.array([0]))
        else:
            self._episodes.reset(int(self.np_random.integers(2**48)) if seed is None else seed)
        self._has_begun, self._has_ended = True, False
        return self._episodes.observations[0].astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, Info]:
        if self._has_ended:
            raise DiagramError("the episode has ended. Call reset first")
        outcome = self._episodes.step(action)
        terminated, truncated = bool(outcome.terminated[0]), bool(outcome.truncated[0])
        self._has_ended = terminated or truncated
        info: Info = {"diverged": bool(outcome.causes)}
        if outcome.causes:
            info["cause"] = outcome.causes[0]
        observation = outcome.observations[0].astype(np.float32)
        return observation, float(outcome.rewards.sum()), terminated, truncated, info


class DiagramVectorEnv(VectorEnv[np.ndarray, np.ndarray, np.ndarray]):
    """`num_envs` of `DiagramEnv` in the lanes of the batch engine.

    An episode that ends is replaced in the same step, and leaves its last observation in
    `info["final_obs"]`.
    """

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}

    def __init__(
        self,
        diagram: Diagram,
        num_envs: int,
        parameters: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        self._episodes = Episodes(Task(diagram, parameters, **options), num_envs)
        self.num_envs = num_envs
        self.single_observation_space, self.single_action_space = _spaces(self._episodes.task)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[np.ndarray, Info]:
        super().reset(seed=seed)
        self._episodes.reset(int(self.np_random.integers(2**48)) if seed is None else seed)
        return self._episodes.observations.astype(np.float32), {}

    def step(
        self, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        outcome = self._episodes.step(actions)
        info: Info = {"diverged": outcome.diverged, "_diverged": np.ones(self.num_envs, bool)}
        if (ended := outcome.terminated | outcome.truncated).any():
            info |= {"final_obs": outcome.observations.astype(np.float32), "_final_obs": ended}
            info |= {"final_info": {}, "_final_info": ended}
            self._episodes.restart(np.flatnonzero(ended))
        observations = self._episodes.observations.astype(np.float32)
        rewards = outcome.rewards.sum(axis=1)
        return observations, rewards, outcome.terminated, outcome.truncated, info
