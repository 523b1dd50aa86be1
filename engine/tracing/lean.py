"""A quicker `dispatch` for the solver, whose code is known to hold only floats and booleans.

It asks NumPy no questions, and a reduction over a whole vector is one operation.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ir import arrays
from ..ir.graph import ONE, ZERO, Graph, Refs
from ..ir.ops import COMPARISONS, Op
from .dispatch import dispatch
from .traced import BOOL, FLOAT, INT, Traced, Tracer, dtype_of

Rule = Callable[..., Refs]
_ARITHMETIC = (Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.NEG, Op.SQRT, Op.FLOOR)


def _each(op: Op) -> Rule:
    return lambda graph, *operands: arrays.elementwise(graph, op, *operands)


def _select(graph: Graph, *operands: Refs | int) -> Refs:
    return arrays.elementwise(graph, Op.SELECT, *map(np.asarray, operands))


def _not(graph: Graph, a: Refs) -> Refs:
    return arrays.elementwise(graph, Op.EQ, a, np.array(ZERO))


def _least(graph: Graph, a: Refs) -> Refs:
    negated = _each(Op.NEG)
    return negated(graph, arrays.largest(graph, negated(graph, a)))


_FLOATS: dict[Any, Rule] = {
    **{op.function: _each(op) for op in _ARITHMETIC},
    np.absolute: _each(Op.FABS),
    np.max: arrays.largest,
    np.min: _least,
}
_BOOLEANS: dict[Any, Rule] = {
    **{op.function: _each(op) for op in COMPARISONS},
    np.greater: lambda graph, a, b: arrays.elementwise(graph, Op.LT, b, a),
    np.greater_equal: lambda graph, a, b: arrays.elementwise(graph, Op.LE, b, a),
    np.isnan: lambda graph, a: arrays.elementwise(graph, Op.NE, a, a),
    np.bitwise_and: lambda graph, a, b: _select(graph, a, b, ZERO),
    np.bitwise_or: lambda graph, a, b: _select(graph, a, ONE, b),
    np.invert: _not,
    np.any: lambda graph, a: arrays.largest(graph, a) if a.size else np.array(ZERO),
    np.all: lambda graph, a: _not(graph, arrays.largest(graph, _not(graph, a))),
}


def lean_dispatch(
    tracer: Tracer, function: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    rule = _FLOATS.get(function) or _BOOLEANS.get(function)
    is_plain = not kwargs and not any(isinstance(a, Traced) and a.dtype == INT for a in args)
    if not is_plain or not (rule or function is np.where):
        return dispatch(tracer, function, args, kwargs)
    operands = list(map(tracer.refs, args))
    if rule:
        return tracer.wrap(rule(tracer.graph, *operands), FLOAT if function in _FLOATS else BOOL)
    is_boolean = dtype_of(args[1]) == BOOL and dtype_of(args[2]) == BOOL
    return tracer.wrap(_select(tracer.graph, *operands), BOOL if is_boolean else FLOAT)
