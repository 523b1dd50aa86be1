"""A block of a user's own, for `wide.py` to load as a plugin."""

import numpy as np

import blockloop as bl


class Layers(bl.Block):
    width: int

    def output(self, t, x, u):
        random = np.random.default_rng(0)
        hidden = np.tanh(random.normal(size=self.width) * u)
        hidden = np.tanh(random.normal(size=(self.width, self.width)) @ hidden / self.width)
        return np.mean(hidden)
