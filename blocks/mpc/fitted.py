"""What the MPCs of fitted models share."""

from __future__ import annotations

import numpy as np

from .horizon import Linear
from .predictive import Predictive


class Fitted(Predictive, listed=False):
    @property
    def _is_linear(self) -> bool:
        raise NotImplementedError

    def linear_model(self) -> Linear | None:
        if not self._is_linear:
            return None
        size, inputs = self.lifted_size, self.sizes[1]
        points = np.eye(size + inputs + 1, size + inputs)
        *moved, c = (np.asarray(self.advance(point[:size], point[size:])) for point in points)
        AB = (np.array(moved) - c).T
        return Linear(AB[:, :size], AB[:, size:], c, np.zeros((size, 0)))
