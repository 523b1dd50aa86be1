"""The settings of DDPG training. They need no torch, so a mistake in them shows at once."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from ...engine import DiagramError, Duration, shown, suggest

Share = Annotated[float, Field(gt=0, le=1)]
Sizes = list[Annotated[int, Field(gt=0, le=4096)]]
Signs = list[Literal[-1, 1]]


class DDPGSettings(pydantic.BaseModel, frozen=True, allow_inf_nan=False):
    """docs/reinforcement-learning.md describes each."""

    seed: Annotated[int, Field(ge=0, lt=2**53)] = 0
    updates: PositiveInt = 8000
    envs: Annotated[int, Field(gt=0, le=100_000)] = 16
    updates_per_step: PositiveInt = 2
    warmup_steps: PositiveInt = 20
    episode: Duration | None = None
    ranges: dict[str, Any] = {}
    limit: PositiveFloat = 1e6

    actor_sizes: Sizes = [64, 64]
    critic_sizes: Sizes = [64, 64]
    mirror: tuple[Signs, Signs] | None = None
    normalize: bool = True

    actor_rate: PositiveFloat = 1e-3
    critic_rate: PositiveFloat = 4e-3
    final_rate: Share = 0.2
    discount: Annotated[float, Field(ge=0, le=1)] = 0.97
    tau: Share = 0.15
    batch: Annotated[int, Field(gt=0, le=1_000_000)] = 128
    buffer: Annotated[int, Field(gt=0, le=100_000_000)] = 200_000
    gradient_clip: PositiveFloat | None = 1.0
    saturation_cost: NonNegativeFloat = 0.1

    noise: NonNegativeFloat = 0.2
    final_noise: NonNegativeFloat = 0.05
    noise_decay: Share | None = None

    validate_every: PositiveInt = 250
    validation_episodes: Annotated[int, Field(gt=0, le=100_000)] = 16
    stop_reward: float | None = None
    stop_window: PositiveInt = 20


def read_settings(given: Mapping[str, Any]) -> DDPGSettings:
    if unknown := given.keys() - DDPGSettings.model_fields.keys():
        name = min(unknown)
        hint = suggest(name, DDPGSettings.model_fields)
        raise DiagramError(f"there is no training setting '{name}'. {hint}", name)
    try:
        return DDPGSettings(**given)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        remedy = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise DiagramError(f"training: {name} = {shown(given[name])}: {remedy}", name) from None
