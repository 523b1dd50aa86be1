"""What a block finds as its `context` when the interpreter calls one of its methods."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ..frontend.model import Instance
from ..frontend.traced_model import TracedModel
from ..model.calls import Call, Calls
from ..model.context import Context


def context_on_numbers(
    traced: TracedModel,
    calls: Calls,
    seed: int,
    instance: Instance,
    method: str,
    tick: int,
    stage: float,
) -> Context:
    settings = traced.model.settings
    numbers = itertools.count()

    def call(function: Any, shape: Any, *values: Any, when: Any = True) -> Any:
        made = Call.of(instance.name, method, next(numbers), function, shape, ())
        return calls.invoke(made, tick, values)[()] if when else np.zeros(shape)

    return Context(
        name=instance.name,
        method=method,
        step=float(settings.step),
        is_adaptive=settings.is_adaptive,
        tick=tick,
        stage=stage,
        tick_time=settings.time(tick),
        clock=instance.clock,
        seed=seed,
        moving=lambda port: 1.0 * traced.continuity.of(instance.wires[port]),
        in_loop=instance.in_loop,
        call=call,
    )
