"""What DDPG is made of: two networks and a replay buffer."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn


class Network(nn.Module):
    """Linear layers with ReLU between them. `last_gain` scales the start of the last."""

    def __init__(self, sizes: Sequence[int], random: torch.Generator, last_gain: float = 1) -> None:
        super().__init__()
        self.layers: list[tuple[Tensor, Tensor]] = []
        """In a plain list: for small layers, calls of `nn.Linear` cost more than the arithmetic."""
        for number, (inputs, outputs) in enumerate(itertools.pairwise(sizes)):
            reach = inputs**-0.5 * (last_gain if number == len(sizes) - 2 else 1)
            weights, bias = (
                nn.Parameter(torch.empty(shape).uniform_(-reach, reach, generator=random))
                for shape in ((inputs, outputs), (outputs,))
            )
            self.register_parameter(f"weights{number}", weights)
            self.register_parameter(f"bias{number}", bias)
            self.layers.append((weights, bias))
        self.tensors = [tensor for layer in self.layers for tensor in layer]

    def forward(self, x: Tensor) -> Tensor:
        for weights, bias in self.layers[:-1]:
            x = torch.addmm(bias, x, weights).relu_()
        weights, bias = self.layers[-1]
        return torch.addmm(bias, x, weights)


class ReplayBuffer:
    """The latest `capacity` transitions, each a row of parts with the given widths."""

    def __init__(self, capacity: int, widths: Sequence[int]) -> None:
        self._rows, self._widths = np.zeros((capacity, sum(widths)), np.float32), list(widths)
        self._added = 0

    def __len__(self) -> int:
        return min(self._added, len(self._rows))

    def add(self, rows: np.ndarray) -> None:
        self._rows[(self._added + np.arange(len(rows))) % len(self._rows)] = rows
        self._added += len(rows)

    def sample(self, count: int, random: np.random.Generator) -> Sequence[Tensor]:
        rows = self._rows.take(random.integers(len(self), size=count), axis=0)
        return torch.from_numpy(rows).split_with_sizes(self._widths, dim=1)

    def rows(self) -> np.ndarray:
        """A copy of them all, the oldest first."""
        return np.roll(self._rows[: len(self)], -self._added, axis=0)
