"""What DDPG is made of: two networks and a replay buffer."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn


class Network(nn.Module):
    """Linear layers with ReLU between them. `last_gain` scales the start of the last.

    The layers are views of one parameter, since for a small network each call of torch costs more
    than its arithmetic.
    """

    def __init__(self, sizes: Sequence[int], seed: int = 0, last_gain: float = 1) -> None:
        super().__init__()
        pairs = list(itertools.pairwise(sizes))
        self.flat = nn.Parameter(torch.empty(sum((a + 1) * b for a, b in pairs)))
        parts = self.flat.detach().split_with_sizes([(a + 1) * b for a, b in pairs])
        random = torch.Generator().manual_seed(seed)
        self.layers: list[tuple[Tensor, Tensor]] = []
        for part, (inputs, outputs) in zip(parts, pairs, strict=True):
            reach = inputs**-0.5 * (last_gain if part is parts[-1] else 1)
            table = part.uniform_(-reach, reach, generator=random).view(-1, outputs)
            self.layers.append((table[:-1].data.requires_grad_(), table[-1].data.requires_grad_()))

    def gradient(self, loss: Tensor) -> Tensor:
        """That of `flat`. Other networks that the loss passes through are spared theirs."""
        parts = torch.autograd.grad(loss, [tensor for layer in self.layers for tensor in layer])
        return torch.cat([part.view(-1) for part in parts])

    def follow(self, other: Network, share: float = 1) -> None:
        """Move this share of the way to another network."""
        self.flat.data.lerp_(other.flat.data, share)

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
