"""Arrays of refs with NumPy's arithmetic, so that a pass can write its formulas plainly.

Unlike a block's traced values they have no dtypes and no checks. Constants are folded.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from . import arrays
from .evaluation import Evaluation
from .graph import Graph, Refs
from .ops import Op

_OPS = {op.function: op for op in Op if op.is_elementwise}
_MIRRORED = {np.greater: np.less, np.greater_equal: np.less_equal}
_LOGIC: dict[Any, Callable[..., Symbolic]] = {
    np.bitwise_and: lambda any_, a, b: any_._apply(Op.SELECT, a, b, 0),
    np.bitwise_or: lambda any_, a, b: any_._apply(Op.SELECT, a, 1, b),
    np.invert: lambda any_, a: any_._apply(Op.EQ, a, 0),
}


class Symbolic(NDArrayOperatorsMixin):
    """A flat array. One of a single element combines with any other."""

    def __init__(self, graph: Graph, refs: Refs) -> None:
        self.graph, self.refs = graph, refs

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any) -> Symbolic:
        if ufunc in _LOGIC:
            return _LOGIC[ufunc](self, *operands)
        if ufunc in _MIRRORED:
            ufunc, operands = _MIRRORED[ufunc], operands[::-1]
        return self._apply(_OPS[np.fabs if ufunc is np.absolute else ufunc], *operands)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self._apply(Op.SELECT, *args) if function is np.where else NotImplemented

    def _apply(self, op: Op, *operands: Any) -> Symbolic:
        refs = (refs_of(self.graph, operand) for operand in operands)
        return Symbolic(self.graph, arrays.elementwise(self.graph, op, *refs))

    def __getitem__(self, elements: Any) -> Symbolic:
        return Symbolic(self.graph, self.refs[elements])

    def select(self, a: Any, b: Any) -> Symbolic:
        """`a` where this holds, and `b` elsewhere."""
        return self._apply(Op.SELECT, self, a, b)

    def sign(self) -> Symbolic:
        return Symbolic(self.graph, ((self > 0) - (self < 0)).refs)

    def sum(self) -> Symbolic:
        ones = self.graph.lift(np.ones((self.refs.size, 1)))
        return Symbolic(self.graph, product(self.graph, self.refs[None], ones)[0])

    def max(self) -> Symbolic:
        rest = self
        while (size := rest.refs.size) > 1:
            a, b = rest[: (size + 1) // 2], rest[size // 2 :]
            rest = (a < b).select(b, a)
        return rest


def refs_of(graph: Graph, value: Any) -> Refs:
    """The flat refs of a `Symbolic`, a number or an array of numbers."""
    if isinstance(value, Symbolic):
        return value.refs
    if isinstance(value, int | float):
        return np.array([graph.constant(float(value))])
    return graph.lift(np.ravel(value).astype(float))


def product(graph: Graph, a: Refs, b: Refs) -> Refs:
    """The product of two matrices."""
    if (left := graph.values(a)) is not None and (right := graph.values(b)) is not None:
        with np.errstate(all="ignore"):
            return graph.lift(left @ right)
    return arrays.matmul(graph, a, b)


def of_constants(graph: Graph) -> Evaluation:
    """For what folding leaves of a formula of constants, such as its loops."""
    return Evaluation(graph, 1, lambda leaf: np.zeros((leaf.size, 1)))
