"""The derivative of each operation: its result's tangent, from its operands and their tangents.

A tangent is a `Sparse` matrix, with a row for each element and a column for each direction. The
operations that have no rule here are constant between their jumps.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import arrays, sparse
from .duals import Dual
from .graph import LARGE, Graph, Node, Refs
from .ops import Op
from .sparse import Indices, Sparse
from .symbolic import Symbolic, refs_of

_LN2, _LN10 = math.log(2), math.log(10)
PARTIALS: dict[Op, Callable[..., tuple[Any, ...]]] = {
    Op.ADD: lambda y, a, b: (1, 1),
    Op.SUB: lambda y, a, b: (1, -1),
    Op.MUL: lambda y, a, b: (b, a),
    Op.DIV: lambda y, a, b: (1 / b, -y / b),
    Op.NEG: lambda y, a: (-1,),
    Op.COPY: lambda y, a: (1,),
    Op.SQRT: lambda y, a: (0.5 / y,),
    Op.CBRT: lambda y, a: (1 / (3 * y * y),),
    Op.FABS: lambda y, a: (a.sign(),),
    Op.COPYSIGN: lambda y, a, b: (a.sign() * np.copysign(1, b), 0),
    Op.SIN: lambda y, a: (np.cos(a),),
    Op.COS: lambda y, a: (-np.sin(a),),
    Op.TAN: lambda y, a: (1 + y * y,),
    Op.ASIN: lambda y, a: (1 / np.cos(y),),
    Op.ACOS: lambda y, a: (-1 / np.sin(y),),
    Op.ATAN: lambda y, a: (1 / (1 + a * a),),
    Op.ATAN2: lambda y, a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    Op.SINH: lambda y, a: (np.cosh(a),),
    Op.COSH: lambda y, a: (np.sinh(a),),
    Op.TANH: lambda y, a: (1 / (np.cosh(a) * np.cosh(a)),),
    Op.ASINH: lambda y, a: (1 / np.cosh(y),),
    Op.ACOSH: lambda y, a: (1 / np.sinh(y),),
    Op.ATANH: lambda y, a: (1 / (1 - a * a),),
    Op.EXP: lambda y, a: (y,),
    Op.EXP2: lambda y, a: (y * _LN2,),
    Op.EXPM1: lambda y, a: (y + 1,),
    Op.LOG: lambda y, a: (1 / a,),
    Op.LOG2: lambda y, a: (1 / (a * _LN2),),
    Op.LOG10: lambda y, a: (1 / (a * _LN10),),
    Op.LOG1P: lambda y, a: (1 / (1 + a),),
    Op.POW: lambda y, a, b: (b.select(b * a ** (b - 1), 0), y.select(y * np.log(a), 0)),
    Op.HYPOT: lambda y, a, b: (y.select(a / y, 0), y.select(b / y, 0)),
    Op.FMOD: lambda y, a, b: (1, -np.trunc(a / b)),
}
"""For an element-wise operation: its partial derivatives, from its result y and its operands."""
STEEP = (Op.SQRT, Op.CBRT, Op.POW, Op.ATAN2, Op.ASIN, Op.ACOS, Op.ACOSH)
"""The operations that can have a finite value and no finite slope."""

Rule = Callable[[Graph, Node, list[Refs], list[Sparse]], Sparse]


def chain_rule(graph: Graph, node: Node, partials: Sequence[Any], operands: list[Dual]) -> Sparse:
    """The tangent of an element-wise operation that has these partial derivatives."""
    terms = [
        (refs_of(graph, partial), operand)
        for partial, operand in zip(partials, operands, strict=False)
        if not operand.tangent.is_zero
    ]
    is_plain = all(not x.is_steep and x.tangent.keys.size < LARGE for _, x in terms)
    if node.size == 1 and is_plain and node.op not in STEEP:
        return sparse.combine_rows(graph, [(factor.item(), x.tangent) for factor, x in terms])
    total = Sparse(node.size)
    for factors, operand in terms:
        tangent = operand.tangent.spread(node.size)
        term = sparse.scale(graph, factors, tangent)
        # What does not move, or is not felt, adds nothing: not even an infinite slope.
        if node.op in STEEP:
            term = sparse.zero_where_zero(graph, tangent, term)
        if operand.is_steep:
            term = sparse.select(graph, factors, term, Sparse(node.size))
        total = sparse.add(graph, total, term)
    return total


def _select(graph: Graph, node: Node, operands: list[Refs], tangents: list[Sparse]) -> Sparse:
    a, b = (tangent.spread(node.size) for tangent in tangents[1:])
    return sparse.select(graph, operands[0], a, b)


def _join(graph: Graph, node: Node, operands: list[Refs], tangents: list[Sparse]) -> Sparse:
    return sparse.stack(tangents)


def _read(graph: Graph, node: Node, operands: list[Refs], tangents: list[Sparse]) -> Sparse:
    """TAKE and SLICE. With an unknown index, any element may bring its directions."""
    source, length = tangents[0], node.size if node.op is Op.SLICE else 1
    if source.is_zero:
        return Sparse(node.size)
    starts = _clamped(graph, operands[1], source.height - length)
    if (known := graph.values(starts.refs)) is not None:
        return source.take(_runs(known, length))
    columns = sparse.columns_of(source)
    matrix, width = source.dense(columns), len(columns)
    if starts.refs.size == 1:
        found = arrays.slice_at(graph, matrix, (starts * width).refs.item(), length * width)
    else:
        each = (starts * width)[np.repeat(np.arange(node.size), width)]
        found = arrays.take(graph, matrix, (each + np.tile(np.arange(width), node.size)).refs)
    return Sparse.full(found.reshape(node.size, width), columns)


def _largest(graph: Graph, node: Node, operands: list[Refs], tangents: list[Sparse]) -> Sparse:
    """That of the last element that equals the largest."""
    (values,), positions = operands, graph.lift(np.arange(operands[0].size, dtype=float))
    is_largest = arrays.elementwise(graph, Op.EQ, values, arrays.largest(graph, values))
    last = arrays.largest(graph, arrays.elementwise(graph, Op.MUL, is_largest, positions))
    return _read(graph, node, [values, last.reshape(1)], tangents)


def _write(graph: Graph, node: Node, operands: list[Refs], tangents: list[Sparse]) -> Sparse:
    """PUT and SPLICE. With an unknown index, any element may get the directions written."""
    target, written = tangents[0], tangents[2::2]
    length = written[0].height
    starts = _clamped(graph, np.concatenate(operands[1::2]), node.size - length)
    if (known := graph.values(starts.refs)) is not None:
        rows = np.arange(node.size)
        rows[_runs(known, length)] = node.size + np.arange(len(written) * length)
        return sparse.stack([target, *written]).take(rows)
    columns = sparse.columns_of(target, *written)
    if not columns.size:
        return Sparse(node.size)
    matrix = target.dense(columns)
    for start, values in zip((starts * len(columns)).refs.tolist(), written, strict=True):
        matrix = arrays.splice(graph, matrix, start, values.dense(columns))
    return Sparse.full(matrix, columns)


def _clamped(graph: Graph, indices: Refs, last: int) -> Symbolic:
    index: Any = Symbolic(graph, indices)
    clamped: Symbolic = (index > 0).select((index < last).select(np.trunc(index), last), 0)
    return clamped


def _runs(starts: np.ndarray, length: int) -> Indices:
    return np.ravel(starts.astype(np.int64)[:, None] + np.arange(length))


def _matmul(graph: Graph, node: Node, operands: list[Refs], tangents: list[Sparse]) -> Sparse:
    """d(AB) = A dB + (Bᵀ dAᵀ)ᵀ."""
    rows, inner, columns = node.payload.rows, node.payload.inner, node.payload.columns
    a, b = operands[0].reshape(rows, inner), operands[1].reshape(inner, columns)
    turned = _times(graph, b.T, _transpose(tangents[0], rows), rows)
    return sparse.add(graph, _transpose(turned, columns), _times(graph, a, tangents[1], columns))


def solve_rule(graph: Graph, inverse: Refs, x: Refs, da: Sparse, db: Sparse) -> Sparse:
    """dX = A⁻¹ (dB − dA X), where A X = B."""
    size, columns = x.shape
    turned = _times(graph, x.T, _transpose(da, size), size)
    residual = sparse.subtract(graph, db, _transpose(turned, columns))
    return _times(graph, inverse, residual, columns)


def _transpose(tangent: Sparse, rows: int) -> Sparse:
    """From the tangent of a matrix with so many rows, to that of its transpose."""
    if rows in (1, tangent.height):
        return tangent
    return tangent.take(np.arange(tangent.height).reshape(rows, -1).T.ravel())


def _times(graph: Graph, matrix: Refs, tangent: Sparse, columns: int) -> Sparse:
    """A matrix times the tangent of one with so many columns."""
    if tangent.is_zero:
        return Sparse(len(matrix) * columns)
    # All the directions of one row of the second matrix, side by side.
    directions = int(tangent.columns.max()) + 1
    row, column = np.divmod(tangent.rows, columns)
    keys = sparse.keys_of(row, column * directions + tangent.columns)
    wide = Sparse(matrix.shape[1], keys, tangent.refs)
    found = sparse.premultiply(graph, matrix, wide)
    column, direction = np.divmod(found.columns, directions)
    keys = sparse.keys_of(found.rows * columns + column, direction)
    return Sparse(len(matrix) * columns, keys, found.refs)


RULES: dict[Op, Rule] = {
    Op.SELECT: _select,
    Op.JOIN: _join,
    Op.TAKE: _read,
    Op.SLICE: _read,
    Op.MAX: _largest,
    Op.PUT: _write,
    Op.SPLICE: _write,
    Op.MATMUL: _matmul,
}
"""For the operations that choose, move or combine elements."""
