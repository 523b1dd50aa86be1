"""A trained policy, and the block that runs it."""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..engine import Array, Block, DiagramError, PathLike, Signal, Trait, shown
from .common import require, require_ordered
from .trained import load_model, save_model


def to_bounds(unit: Signal, lower: Signal, upper: Signal) -> Signal:
    """An action from −1 to 1 as one from `lower` to `upper`."""
    return (upper + lower) / 2 + (upper - lower) / 2 * unit


@dataclass(frozen=True, eq=False)
class Policy:
    """A network of ReLU layers that ends in tanh. A layer is (W, b), and computes x @ W + b."""

    layers: list[tuple[np.ndarray, np.ndarray]]
    lower: np.ndarray
    upper: np.ndarray
    sample_time: float
    mirror: tuple[np.ndarray, np.ndarray] | None = None
    """The signs that a symmetry of the task gives to the observation and to the action."""

    @property
    def width(self) -> int:
        """The elements of one observation."""
        return len(self.layers[0][0])

    def __call__(self, observation: Signal) -> Signal:
        """The action for a vector, or for each row of a matrix."""
        unit = self._network(observation)
        if self.mirror:
            unit = (unit + self._network(observation * self.mirror[0]) * self.mirror[1]) / 2
        return to_bounds(unit, self.lower, self.upper)

    def _network(self, x: Signal) -> Signal:
        for weights, bias in self.layers[:-1]:
            x = np.maximum(x @ weights + bias, 0.0)
        weights, bias = self.layers[-1]
        return np.tanh(x @ weights + bias)

    def save(self, path: PathLike) -> None:
        arrays = {"lower": self.lower, "upper": self.upper}
        for number, (weights, bias) in enumerate(self.layers):
            arrays |= {f"weights{number}": weights, f"bias{number}": bias}
        if self.mirror:
            arrays |= {"mirror_observation": self.mirror[0], "mirror_action": self.mirror[1]}
        save_model(path, "actor", {"sample_time": self.sample_time}, arrays)

    @classmethod
    def load(cls, path: PathLike) -> Policy:
        settings, stored = load_model(path, "actor")
        arrays = {name: array.astype(float) for name, array in stored.items()}
        try:
            count = sum(name.startswith("weights") for name in arrays)
            layers = [(arrays[f"weights{n}"], arrays[f"bias{n}"]) for n in range(count)]
            mirror = None
            if "mirror_action" in arrays:
                mirror = arrays["mirror_observation"], arrays["mirror_action"]
            period = float(settings["sample_time"])
            policy = cls(layers, arrays["lower"], arrays["upper"], period, mirror)
            if policy._is_whole():
                return policy
        except (KeyError, IndexError, TypeError, ValueError):
            pass
        raise DiagramError(f"the arrays in '{path}' make no network. Train it again", "model")

    def _is_whole(self) -> bool:
        sizes = [self.width, *(len(bias) for _, bias in self.layers)]
        wanted = [((a, b), (b,)) for a, b in itertools.pairwise(sizes)]
        return (
            [(weights.shape, bias.shape) for weights, bias in self.layers] == wanted
            and self.lower.shape == self.upper.shape == (sizes[-1],)
            and (not self.mirror or [s.shape for s in self.mirror] == [(sizes[0],), (sizes[-1],)])
        )


class Actor(Block):
    """action = network(observation), from `lower` to `upper`, in the units of those bounds.

    The bounds are numbers for one action, or lists for several. The rows of a matrix observation
    share the network, and each gives a row of the action. `model` is a file from `blockloop train`;
    without one, the action is the middle of its range. Only training reads `reward` (a number, or
    one for each row), `done` (which ends an episode when above 0) and `skip` (when above 0, nothing
    is learned from the last period). `training` holds this diagram's defaults for the settings of
    training.
    """

    lower: Array = -1.0
    upper: Array = 1.0
    model: Path | None = None
    training: dict[str, Any] = {}
    _action: Array | None = None
    """The action that an environment gives, in place of the network's."""

    inputs = ("observation", "reward")
    optional_inputs = ("done", "skip")
    outputs = ("action",)
    traits = Trait.NEEDS_RATE

    def structural_fields(self) -> tuple[str, ...]:
        return ("lower", "upper")

    def check_export(self) -> None:
        if self.model is None:
            raise ValueError("it has no model, so its action would be constant. Set its `model`")

    def check_parameters(self) -> None:
        for field in ("lower", "upper"):
            require(np.ndim(getattr(self, field)) < 2, self, field, "it should be a flat list")
        require_ordered(self)
        require(self.lower < self.upper, self, "lower", "it should be below upper")

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """`lower` and `upper`, each with an element for each action."""
        zeros = np.zeros(np.size(self.lower + self.upper))
        return self.lower + zeros, self.upper + zeros

    @functools.cached_property
    def _policy(self) -> Policy | None:
        return Policy.load(self.model) if self.model and self._action is None else None

    def check_timing(self, step: float, stop: float) -> None:
        if self.model is None or self._action is not None:
            return
        # Not the cached one: the file may have been trained anew since the last run.
        policy = Policy.load(self.model)
        if not math.isclose(policy.sample_time, self.sample_time):
            raise self._misfit(
                f"the sample time {policy.sample_time:g} s", f"{self.sample_time:g} s"
            )
        trained, own = np.array([policy.lower, policy.upper]), np.array(self.bounds)
        if trained.shape != own.shape or not np.allclose(trained, own, rtol=1e-9, atol=0):
            raise self._misfit(f"actions within {shown(trained)}", shown(own))

    def _misfit(self, trained: str, own: str) -> DiagramError:
        return DiagramError(
            f"the model '{self.model}' was trained for {trained}, not {own}. Match the block to "
            "it, or train it again",
            "model",
        )

    def _fits(self, observation: Signal) -> bool:
        return bool(self._policy and np.atleast_1d(observation).shape[-1] == self._policy.width)

    def initial_state(
        self, observation: Signal, reward: Signal, done: Signal = None, skip: Signal = None
    ) -> Signal:
        # Checked here, so that `output` gives its shape even while those around a loop are open.
        *rows, width = np.atleast_1d(observation).shape
        if len(rows) > 1:
            raise ValueError("input 'observation' should be a number, a vector or a matrix")
        for port, signal in (("reward", reward), ("done", done), ("skip", skip)):
            if np.shape(signal) not in ((), (1,), tuple(rows)):
                raise ValueError(f"input '{port}' should be a number, or one for each row observed")
        if self._policy and not self._fits(observation):
            raise self._misfit(f"{self._policy.width} observations", str(width))
        return {}

    def output(self, t: Signal, x: Signal, observation: Signal, *for_training: Signal) -> Signal:
        shape = (*np.shape(observation)[:-1], *np.shape(self.lower + self.upper))
        if self._policy and self._fits(observation):
            return np.reshape(self._policy(np.atleast_1d(observation)), shape)
        given = to_bounds(0.0, self.lower, self.upper) if self._action is None else self._action
        # It reads the observation as a network does, so that a loop through it shows now.
        return np.where(np.any(np.isnan(observation)), np.nan, given + np.zeros(shape))
