"""Calls a method of `numerics` on signals, in place of NumPy's function for the same job."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ir import arrays, control
from ..ir.functions import Call
from ..ir.graph import Graph, Refs
from ..ir.ops import Op
from .control import TracedFlow
from .traced import Tracer

Shapes = tuple[tuple[int, ...], ...]
LEAST_LOOPED = 8
"""Short arrays stay loops too, so that a method's code is small at any size."""


class Method(NamedTuple):
    function: Callable[..., Sequence[Any]]
    """It takes a ControlFlow and then its operands, and cannot fail."""
    equivalent: Callable[..., Sequence[Any]]
    """The same results for numbers, from NumPy."""
    is_solve: bool = False
    """Whether the first result is the X of A X = B, for the operands A and B."""

    def __call__(self, tracer: Tracer, *values: Any) -> list[Any]:
        results = call_method(self, tracer.dispatch, tracer.graph, list(map(tracer.refs, values)))
        return list(map(tracer.wrap, results))


def call_method(
    method: Method, dispatch: Callable[..., Any], graph: Graph, operands: list[Refs]
) -> list[Refs]:
    call, shapes = _traced(method, dispatch, tuple(refs.shape for refs in operands))
    results = control.add(graph, Op.CALL, call, arrays.packed(graph, operands))
    return list(map(np.reshape, results, shapes))


@functools.lru_cache(maxsize=16)
def _traced(method: Method, dispatch: Callable[..., Any], shapes: Shapes) -> tuple[Call, Shapes]:
    """The method for operands of these shapes, and the shapes of its results."""
    tracer = Tracer(dispatch)
    tracer.graph.large = LEAST_LOOPED
    with control.placeholders(tracer.graph, list(map(math.prod, shapes))) as arguments:
        operands = [tracer.wrap(refs) for refs in map(np.reshape, arguments, shapes)]
        results = list(map(tracer.refs, method.function(TracedFlow(tracer), *operands)))
        function = control.function_of(tracer.graph, arguments, results)

    def equivalent(flat: Sequence[np.ndarray]) -> Sequence[Any]:
        return method.equivalent(*map(np.reshape, flat, shapes))

    def invert(graph: Graph, matrix: Refs) -> Refs:
        identity = graph.lift(np.eye(shapes[0][0]))
        return call_method(method, dispatch, graph, [matrix.reshape(identity.shape), identity])[0]

    function = dataclasses.replace(function, equivalent=equivalent)
    if method.is_solve:
        function = dataclasses.replace(function, invert=invert)
    return Call(function, method.function.__name__), tuple(refs.shape for refs in results)
