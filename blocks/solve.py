"""The block that solves an equation."""

from __future__ import annotations

import numpy as np

from ..engine import Array, Block, Signal, Trait


class Solve(Block):
    """y = the value at which u, a function of y, is 0. Any units.

    The search starts from `guess`, and then follows that root. For several unknowns, give a `guess`
    for each, and an input with as many elements.
    """

    guess: Array = 0.0

    traits = Trait.STRICT_SHAPES | Trait.IMPLICIT

    def initial_state(self) -> Signal:
        return self.guess

    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return u + np.zeros(np.shape(self.guess))
