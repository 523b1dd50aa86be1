"""Calls a method of `numerics` on signals, in place of NumPy's function for the same job."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ir import arrays, control
from ..ir.functions import Call
from ..ir.graph import Graph, Refs
from ..ir.ops import Op
from .control import Form, traced_method
from .traced import Tracer

Shapes = tuple[tuple[int, ...], ...]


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
    call, results = traced_method(method.function, dispatch, tuple(map(Form, shapes)))

    def equivalent(flat: Sequence[np.ndarray]) -> Sequence[Any]:
        return method.equivalent(*map(np.reshape, flat, shapes))

    def invert(graph: Graph, matrix: Refs) -> Refs:
        identity = graph.lift(np.eye(shapes[0][0]))
        return call_method(method, dispatch, graph, [matrix.reshape(identity.shape), identity])[0]

    function = dataclasses.replace(call.function, equivalent=equivalent)
    if method.is_solve:
        function = dataclasses.replace(function, invert=invert)
    return Call(function, method.function.__name__), results
