"""Calls a block's own method on made-up numbers, with no effect on anything outside it."""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from ...ir.graph import Graph
from ...model.calls import Call
from ...model.context import Context
from ...tracing.jacobian import jacobian
from ...tracing.traceable import assemble
from ..model import Instance
from .shortcuts import ShortEvaluation, ShortFlow, mock_call
from .template import InputShapes, Template
from .tracer import BlockTracer


class TracedMethod(NamedTuple):
    tracer: BlockTracer
    instance: Instance
    shapes: InputShapes
    template: Template
    name: str


class Arguments(NamedTuple):
    tick: int
    state: dict[str, Any]
    inputs: list[Any]


class Trial:
    """It takes the `shortcuts`."""

    def __init__(self, traced: TracedMethod) -> None:
        tracer, instance, shapes, template, method = traced
        self.tracer, self.instance, self.method = tracer, instance, method
        self.settings = tracer.model.settings
        if template.block is None:
            self.block = assemble(instance.kind, instance.values(self.settings))
        else:
            self.block = tracer.stand_ins.original(template.block)
        self.context = self.block.__dict__["context"] = _ShortContext(
            name=instance.name,
            method=method,
            step=float(self.settings.step),
            is_adaptive=self.settings.is_adaptive,
            clock=instance.clock,
            seed=self.settings.seed,
            moving=lambda port: np.zeros(shapes[port] or ())[()],
            in_loop=instance.in_loop,
            call=self._call_python,
            flow=ShortFlow(),
        )
        self.met_nan = False
        """Whether NumPy made a NaN or an infinity in the last call."""

    def call(self, arguments: Arguments) -> dict[str, Any]:
        tick, state, inputs = arguments
        time = self.settings.time(tick)
        self.context.tick, self.context.tick_time, self.context.draws = tick, time, 0
        self.met_nan, self._numbers = False, itertools.count()
        with np.errstate(all="call", under="ignore", call=self._note_nan):
            if self.method == "initial_state":
                return self.instance.start(self.block, inputs)
            return self.instance.call(self.block, self.method, np.float64(time), state, inputs)

    def _note_nan(self, *_: Any) -> None:
        self.met_nan = True

    def _call_python(self, function: Any, shape: Any, *values: Any, when: Any = True) -> Any:
        call = Call.of(self.instance.name, self.method, next(self._numbers), function, shape, ())
        shape = self.tracer.shape_of(call)
        inputs = np.concatenate([[0.0], *map(np.ravel, values)])[:, None]
        return (mock_call(inputs, math.prod(shape)) * bool(when)).reshape(shape)[()]


class _ShortContext(Context):
    def jacobian(self, function: Any, point: Any) -> tuple[Any, Any]:
        def evaluation(graph: Graph) -> ShortEvaluation:
            return ShortEvaluation(graph, 1, lambda leaf: np.zeros((leaf.size, 1)), noise=0)

        return np.ravel(function(point.copy())), jacobian(function, point, self, evaluation)[1]
