"""Recursive least squares, for the blocks that learn while they run."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from ...engine import Signal

Forgetting = Annotated[float, Field(gt=0, le=1)]
_CACHE_LINE = 8
"""The rows of P are padded with zeros to a multiple of this, which makes a step faster."""


@dataclass(frozen=True)
class Adaptation:
    """P starts as covariance · I. While its trace is below that, P ← P / forgetting + drift · I.

    The state holds P as `matrix` + `diagonal` · I. So without forgetting a step adds just one outer
    product to the matrix, which the compiler does in place.
    """

    covariance: Signal
    drift: Signal
    forgetting: float
    dead_zone: Signal
    gradient: bool = False
    """Whether to take the normalised gradient, which keeps no P."""

    def start(self, theta: Signal) -> dict[str, Signal]:
        if self.gradient:
            return {"theta": theta}
        return {
            "theta": theta,
            "matrix": np.zeros((len(theta), len(theta) + -len(theta) % _CACHE_LINE)),
            "diagonal": self.covariance,
            "trace": self.covariance * len(theta),
        }

    def step(self, x: Signal, phi: Signal, target: Signal) -> dict[str, Signal]:
        """The state after one more sample. A Φ of zeros teaches nothing."""
        error = target - phi @ x["theta"]
        learns = abs(error) >= self.dead_zone
        k = phi if self.gradient else (phi @ x["matrix"])[: len(phi)] + x["diagonal"] * phi
        share = learns / (self.forgetting + np.maximum(phi @ k, 0))
        theta = x["theta"] + k * (error * share)
        if self.gradient:
            return {"theta": theta}
        # Equal factors keep P symmetric to the last bit.
        root = k * np.sqrt(share)
        padded = np.pad(root, (0, -len(root) % _CACHE_LINE))
        matrix, diagonal = x["matrix"] + np.outer(-root, padded), x["diagonal"]
        trace = x["trace"] - root @ root
        # Without this bound, P grows for ever in the directions that the data never excites.
        grows = learns & (trace / self.forgetting < self.covariance * len(theta))
        if self.forgetting != 1:
            growth = np.where(grows, 1 / self.forgetting, 1.0)
            matrix, diagonal = (matrix + diagonal * np.eye(*matrix.shape)) * growth, 0.0
            trace = np.trace(matrix)
        added = grows * self.drift
        return {
            "theta": theta,
            "matrix": matrix,
            "diagonal": diagonal + added,
            "trace": trace + added * len(theta),
        }
