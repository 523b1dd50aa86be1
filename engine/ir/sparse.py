"""Sparse matrices of refs. Their arithmetic adds nodes only for the entries that can be non-zero.

A derivative is one, with a row for each element of a value and a column for each direction.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from . import arrays, symbolic
from .graph import ELEMENT, LARGE, ONE, SHIFT, ZERO, Graph, Ref, Refs, nodes_of
from .ops import Op

Indices = npt.NDArray[np.int64]
_NONE = np.zeros(0, dtype=np.int64)
_SMALL_PRODUCT = 4096
_SPARSE = 16
"""A larger product is computed densely unless under one of so many terms can be non-zero."""


def keys_of(rows: Indices, columns: Indices | int) -> Indices:
    """One integer for each (row, column), which sorts by row first."""
    return (rows << SHIFT) | columns


class Sparse(NamedTuple):
    """A matrix of `height` rows, and of any number of columns."""

    height: int
    keys: Indices = _NONE
    """Where the entries are, in rising order."""
    refs: Refs = _NONE

    @classmethod
    def of(cls, height: int, rows: Indices, columns: Indices, refs: Refs) -> Sparse:
        """From entries in any order."""
        keys = keys_of(rows, columns)
        order = np.argsort(keys, kind="stable")
        return cls(height, keys[order], refs[order])

    @classmethod
    def identity(cls, height: int, first_column: int = 0) -> Sparse:
        rows = np.arange(height)
        return cls(height, keys_of(rows, rows + first_column), np.full(height, ONE))

    @classmethod
    def full(cls, matrix: Refs, columns: Indices) -> Sparse:
        """With an entry for each element of a matrix, which holds these columns."""
        keys = keys_of(np.arange(len(matrix))[:, None], columns)
        return cls(len(matrix), keys.ravel(), matrix.ravel())

    @property
    def is_zero(self) -> bool:
        return not self.keys.size

    @property
    def rows(self) -> Indices:
        return self.keys >> SHIFT

    @property
    def columns(self) -> Indices:
        return self.keys & ELEMENT

    def dense(self, columns: Indices) -> Refs:
        """As a matrix of these columns, which rise and include all that have entries."""
        matrix = np.full((self.height, len(columns)), ZERO)
        matrix[self.rows, np.searchsorted(columns, self.columns)] = self.refs
        return matrix

    def at(self, keys: Indices) -> Refs:
        """The entries at these keys, which rise and include its own."""
        refs = np.full(keys.size, ZERO)
        refs[np.searchsorted(keys, self.keys)] = self.refs
        return refs

    def only(self, entries: npt.NDArray[np.bool_]) -> Sparse:
        return Sparse(self.height, self.keys[entries], self.refs[entries])

    def take(self, rows: Indices) -> Sparse:
        if self.is_zero:
            return Sparse(len(rows))
        starts = np.searchsorted(self.keys, keys_of(rows, 0))
        counts = np.searchsorted(self.keys, keys_of(rows + 1, 0)) - starts
        new_rows = np.repeat(np.arange(len(rows)), counts)
        entries = np.arange(new_rows.size) + (starts + counts - np.cumsum(counts))[new_rows]
        keys = keys_of(new_rows, self.keys[entries] & ELEMENT)
        return Sparse(len(rows), keys, self.refs[entries])

    def run(self, first: int, height: int) -> Sparse:
        """Consecutive rows."""
        start, end = self.keys.searchsorted((first << SHIFT, (first + height) << SHIFT))
        return Sparse(height, self.keys[start:end] - (first << SHIFT), self.refs[start:end])

    def spread(self, height: int) -> Sparse:
        """With its one row repeated, unless it has that height already."""
        return self if height == self.height else self.take(np.zeros(height, dtype=np.int64))

    def transposed(self, width: int) -> Sparse:
        return Sparse.of(width, self.columns, self.rows, self.refs)


def stack(parts: Sequence[Sparse]) -> Sparse:
    keys, height = [_NONE], 0
    for part in parts:
        keys.append(part.keys + (height << SHIFT))
        height += part.height
    refs = np.concatenate([_NONE, *(part.refs for part in parts)])
    return Sparse(height, np.concatenate(keys), refs)


def union(*indices: Indices) -> Indices:
    """The distinct ones in rising order. On long sorted runs `np.unique` is many times slower."""
    merged = np.sort(np.concatenate(indices), kind="stable")
    return np.concatenate([merged[:1], merged[1:][merged[1:] != merged[:-1]]])


def columns_of(*matrices: Sparse) -> Indices:
    """Those in which any of them has an entry."""
    return union(*(matrix.columns for matrix in matrices))


def pruned(graph: Graph, matrix: Sparse) -> Sparse:
    """Without the entries that are a constant zero."""
    return matrix.only(_may_be_nonzero(graph, matrix.refs))


def _may_be_nonzero(graph: Graph, refs: Refs) -> npt.NDArray[np.bool_]:
    if refs.size < LARGE:
        return np.array([graph.value(ref) != 0 for ref in refs.tolist()], dtype=bool)
    if (values := graph.values(refs)) is not None:
        return np.asarray(values != 0)
    found: npt.NDArray[np.bool_] = (refs != ZERO) & (refs != graph.constant(-0.0))
    for index in graph.tables.keys() & nodes_of(refs):
        inside = refs >> SHIFT == index
        found[inside] = graph.tables[index][refs[inside] & ELEMENT] != 0
    return found


def _each(graph: Graph, op: Op, keys: Indices, *operands: Refs) -> Refs:
    """An element-wise operation on entries, in an order that spares the back ends a gather.

    That is the order of an operand which is one array already, or else column by column.
    """
    if not keys.size:
        return _NONE
    if keys.size < LARGE or all(graph.value(int(refs[0])) is not None for refs in operands):
        return arrays.elementwise(graph, op, *operands)
    places = next((refs for refs in operands if _is_one_array(graph, refs)), keys & ELEMENT)
    order = np.argsort(places, kind="stable")
    refs = np.empty_like(keys)
    refs[order] = arrays.elementwise(graph, op, *(x[order] if x.size > 1 else x for x in operands))
    return refs


def _is_one_array(graph: Graph, refs: Refs) -> bool:
    """Whether they are distinct elements of one computed node."""
    if refs.size == 1 or len(nodes_of(refs)) > 1 or graph.value(int(refs[0])) is not None:
        return False
    return bool(np.diff(np.sort(refs)).all())


def scale(graph: Graph, factors: Refs, matrix: Sparse) -> Sparse:
    """Each row times its factor. One factor serves for all."""
    if matrix.is_zero or (factors == ONE).all():
        return matrix
    if factors.size == 1:
        if graph.value(factors.item()) == 0:
            return Sparse(matrix.height)
    else:
        matrix = matrix.only(_may_be_nonzero(graph, factors)[matrix.rows])
        factors = factors[matrix.rows]
    return matrix._replace(refs=_each(graph, Op.MUL, matrix.keys, factors, matrix.refs))


def combine_rows(graph: Graph, terms: Iterable[tuple[Ref, Sparse]]) -> Sparse:
    """The sum of single rows, each times a factor: `scale` and `add`, quicker for a few entries."""
    numbers: dict[int, float] = {}
    sums: dict[int, Ref] = {}

    def accumulate(column: int, term: Ref) -> None:
        sums[column] = graph.scalar(Op.ADD, sums[column], term) if column in sums else term

    for factor, row in terms:
        if (weight := graph.value(factor)) == 0:
            continue
        for column, entry in zip(row.keys.tolist(), row.refs.tolist(), strict=True):
            if weight is not None and (value := graph.value(entry)) is not None:
                numbers[column] = numbers.get(column, 0.0) + weight * value
            else:
                accumulate(column, graph.scalar(Op.MUL, factor, entry))
    for column, number in numbers.items():
        if number:
            accumulate(column, graph.constant(number))
    columns = sorted(sums)
    refs = [sums[column] for column in columns]
    return Sparse(1, np.array(columns, dtype=np.int64), np.array(refs, dtype=np.int64))


def add(graph: Graph, a: Sparse, b: Sparse) -> Sparse:
    if a.is_zero or b.is_zero:
        return b if a.is_zero else a
    keys, refs = np.concatenate([a.keys, b.keys]), np.concatenate([a.refs, b.refs])
    return _summed(graph, a.height, keys, refs)


def subtract(graph: Graph, a: Sparse, b: Sparse) -> Sparse:
    return add(graph, a, scale(graph, symbolic.refs_of(graph, -1.0), b))


def _summed(graph: Graph, height: int, keys: Indices, refs: Refs) -> Sparse:
    """A matrix of terms in any order. Those that share a key are added, in pairs."""
    order = np.argsort(keys, kind="stable")
    keys, refs = keys[order], refs[order]
    if keys.size and (values := graph.values(refs)) is not None:
        firsts = np.flatnonzero(np.diff(keys, prepend=-1))
        with np.errstate(all="ignore"):
            sums = np.add.reduceat(values, firsts)
        return Sparse(height, keys[firsts][sums != 0], graph.lift(sums[sums != 0]))
    while (keys[1:] == keys[:-1]).any():
        is_second = (np.arange(keys.size) - np.searchsorted(keys, keys)) % 2 == 1
        seconds = np.flatnonzero(is_second)
        refs[seconds - 1] = _each(graph, Op.ADD, keys[seconds], refs[seconds - 1], refs[seconds])
        keys, refs = keys[~is_second], refs[~is_second]
    return pruned(graph, Sparse(height, keys, refs))


def select(graph: Graph, conditions: Refs, a: Sparse, b: Sparse) -> Sparse:
    """Each row from `a` if its condition holds, and else from `b`. One condition may serve all."""
    if conditions.size == 1 and (holds := graph.value(conditions.item())) is not None:
        return a if holds else b
    keys = union(a.keys, b.keys)
    conditions = np.broadcast_to(conditions, a.height)[keys >> SHIFT]
    return _chosen(graph, keys, conditions, a, b)


def zero_where_zero(graph: Graph, other: Sparse, matrix: Sparse) -> Sparse:
    """`matrix`, with 0 where `other` is 0. `other` has an entry wherever `matrix` has one."""
    conditions = other.refs[np.searchsorted(other.keys, matrix.keys)]
    return _chosen(graph, matrix.keys, conditions, matrix, Sparse(matrix.height))


def _chosen(graph: Graph, keys: Indices, conditions: Refs, a: Sparse, b: Sparse) -> Sparse:
    if (holds := graph.values(conditions)) is not None:
        refs = np.where(holds, a.at(keys), b.at(keys))
    else:
        refs = _each(graph, Op.SELECT, keys, conditions, a.at(keys), b.at(keys))
    return pruned(graph, Sparse(a.height, keys, refs))


def multiply(graph: Graph, a: Sparse, b: Sparse) -> Sparse:
    """The matrix product."""
    heights = np.bincount(b.rows, minlength=b.height)
    a = a.only(heights[a.columns] > 0)
    if a.is_zero:
        return Sparse(a.height)
    rows, inner, columns = union(a.rows), columns_of(a), columns_of(b)
    terms, whole = heights[a.columns].sum(), rows.size * inner.size * columns.size
    if whole > max(_SMALL_PRODUCT, _SPARSE * terms):
        # A row for each entry of `a`.
        met = b.take(a.columns)
        keys = keys_of(a.rows[met.rows], met.columns)
        products = _each(graph, Op.MUL, keys, a.refs[met.rows], met.refs)
        return _summed(graph, a.height, keys, products)
    left, right = a.take(rows).dense(inner), b.take(inner).dense(columns)
    if rows.size > columns.size:
        # The back ends run along the rows of the second matrix, so make those long.
        found = symbolic.product(graph, right.T, left.T).T
    else:
        found = symbolic.product(graph, left, right)
    has_terms = (left != ZERO).astype(np.float32) @ (right != ZERO).astype(np.float32) > 0
    keys = keys_of(rows[:, None], columns)
    return pruned(graph, Sparse(a.height, keys[has_terms], found[has_terms]))


def premultiply(graph: Graph, matrix: Refs, b: Sparse) -> Sparse:
    """The product with a dense matrix on the left. NumPy computes a small one of constants."""
    columns, entries = columns_of(b), graph.values(b.refs)
    left = None if entries is None or columns.size > 2 * len(matrix) else graph.values(matrix)
    if left is None:
        return multiply(graph, from_dense(graph, matrix), b)
    right = np.zeros((b.height, columns.size))
    right[b.rows, np.searchsorted(columns, b.columns)] = entries
    with np.errstate(all="ignore"):
        product = left @ right
    rows, places = np.nonzero(product)
    return Sparse(len(matrix), keys_of(rows, columns[places]), graph.lift(product[rows, places]))


def from_dense(graph: Graph, matrix: Refs) -> Sparse:
    return pruned(graph, Sparse.full(matrix, np.arange(matrix.shape[1])))
