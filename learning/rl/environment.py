"""Any diagram with an Actor as a Gymnasium environment."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from ...engine import Diagram, DiagramError, listed, shown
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
        self._has_ended = False

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[np.ndarray, Info]:
        super().reset(seed=seed)
        if seed is None and self._episodes.has_begun:
            self._episodes.restart(np.array([0]))
        else:
            self._episodes.reset(int(self.np_random.integers(2**48)) if seed is None else seed)
        self._has_ended = False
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

    `autoreset_mode` says when an episode that has ended is replaced, as in Gymnasium's own.
    """

    def __init__(
        self,
        diagram: Diagram,
        num_envs: int,
        parameters: Mapping[str, Any] | None = None,
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **options: Any,
    ) -> None:
        try:
            self.autoreset_mode = AutoresetMode(autoreset_mode)
        except ValueError:
            modes = listed(f"'{mode.value}'" for mode in AutoresetMode)
            raise DiagramError(
                f"autoreset_mode = {shown(autoreset_mode)}: it should be one of {modes}"
            ) from None
        self.metadata = {"autoreset_mode": self.autoreset_mode}
        self._episodes = Episodes(Task(diagram, parameters, **options), num_envs)
        self.num_envs = num_envs
        self.single_observation_space, self.single_action_space = _spaces(self._episodes.task)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._has_ended = np.zeros(num_envs, bool)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[np.ndarray, Info]:
        """`seed` may be a list, one for each. `options["reset_mask"]` picks some to reset."""
        episodes, mask = self._episodes, self._mask(options or {})
        if isinstance(seed, int | np.integer) and mask.all():
            super().reset(seed=int(seed))
            episodes.reset(int(seed))
        else:
            seeds = self._seeds(seed)
            if not episodes.has_begun:
                episodes.reset(int(self.np_random.integers(2**48)))
            for number, own in enumerate(seeds):
                if mask[number] and own is not None:
                    episodes.seed_one(number, own)
            episodes.restart(np.flatnonzero(mask))
        self._has_ended = self._has_ended & ~mask
        return episodes.observations.astype(np.float32), {}

    def _mask(self, options: Info) -> np.ndarray:
        mask = np.asarray(options.get("reset_mask", np.ones(self.num_envs, bool)))
        if mask.shape != (self.num_envs,) or mask.dtype != bool or not mask.any():
            raise DiagramError(
                f"reset_mask = {shown(mask)}: it should be {self.num_envs} booleans, not all false"
            )
        return mask

    def _seeds(self, seed: Any) -> list[int | None]:
        if seed is None:
            return [None] * self.num_envs
        seeds = seed + np.arange(self.num_envs) if np.ndim(seed) == 0 else seed
        are_valid = all(s is None or (isinstance(s, int | np.integer) and s >= 0) for s in seeds)
        if len(seeds) != self.num_envs or not are_valid:
            raise DiagramError(
                f"seed = {shown(seed)}: it should be a whole number from 0 on, or a list of "
                f"{self.num_envs} of them"
            )
        return [None if s is None else int(s) for s in seeds]

    def step(
        self, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        episodes, over = self._episodes, np.flatnonzero(self._has_ended)
        if len(over) and self.autoreset_mode == AutoresetMode.DISABLED:
            raise DiagramError(
                f"the episode of environment {over[0]} has ended. Call reset with a reset_mask"
            )
        last, rewards, terminated, truncated, diverged, *_ = episodes.step(actions)
        rewards = rewards.sum(axis=1)
        if len(over):
            episodes.restart(over)
            rewards[over] = 0
            terminated[over] = truncated[over] = diverged[over] = False
        info: Info = {"diverged": diverged, "_diverged": ~self._has_ended}
        ended = terminated | truncated
        if self.autoreset_mode != AutoresetMode.SAME_STEP:
            self._has_ended = ended
        elif ended.any():
            info |= {"final_obs": last.astype(np.float32), "_final_obs": ended}
            info |= {"final_info": {"diverged": diverged, "_diverged": ended}, "_final_info": ended}
            episodes.restart(np.flatnonzero(ended))
        return episodes.observations.astype(np.float32), rewards, terminated, truncated, info
