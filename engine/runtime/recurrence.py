"""Runs a plain NumPy recurrence as machine code, for the loops of fitting that are no diagram."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..compiler import Mode, compile
from ..model.block import Block
from ..model.context import Shape
from ..model.diagram import Diagram
from ..model.fields import Array, Signal
from .lanes import Lanes

Step = Callable[[Signal, Signal, Signal], Signal]


class _Steps(Block):
    step: Step
    start: Array
    given: Array
    constants: Array

    inputs = ()

    def initial_state(self) -> Signal:
        return self.start

    def update(self, t: Signal, x: Signal) -> Signal:
        width = self.given.shape[1]
        u = np.take(self.given, self.context.tick * width + np.arange(width), mode="clip")
        return self.step(x, u, self.constants)


class Recurrence:
    """x[k+1] = step(x[k], u[k], constants), with `stride` steps in each call of the code."""

    def __init__(self, step: Step, states: int, inputs: int, constants: Shape, stride: int) -> None:
        diagram, self._stride = Diagram(step=1, stop=stride), stride
        shapes = {"start": (states,), "given": (stride, inputs), "constants": constants}
        handles = {name: diagram.parameter(name, np.zeros(shape)) for name, shape in shapes.items()}
        diagram.add("x", _Steps(step, **handles))
        self._compilation = compile(diagram, mode=Mode.BATCH)

    def __call__(self, start: np.ndarray, u: np.ndarray, constants: Any) -> np.ndarray:
        """The states after each step, NaN once one is not finite. Each first axis is the runs."""
        (runs, steps, _), stride = u.shape, self._stride
        lanes = Lanes(self._compilation, runs, stride + 1)
        padded = np.pad(u, ((0, 0), (0, -steps % stride), (0, 0)), "edge")
        states = np.empty((runs, padded.shape[1], start.shape[1]))
        lanes.configure({}, {"constants": constants})
        for first in range(0, steps, stride):
            rows, count = states[:, first : first + stride], min(stride, steps - first)
            lanes.configure({}, {"start": start, "given": padded[:, first : first + stride]})
            lanes.restart()
            lanes.advance(count, last=True)
            lanes.copy_rows(rows, slice(1, None))
            _, which, ticks = lanes.endings()
            rows[(which >= 0)[:, None] & (np.arange(stride) >= ticks[:, None])] = np.nan
            start = rows[:, -1]
        return states[:, :steps]
