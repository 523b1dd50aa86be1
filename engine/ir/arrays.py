"""Graph operations on arrays of refs: unrolled while small, loops over memory once large."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable

import numpy as np

from .graph import ELEMENT, LARGE, ONE, SHIFT, ZERO, Graph, Node, Ref, Refs, Run, run_of
from .ops import Op, Product, fold, neutral_operand

_UNROLLED_PRODUCTS, _UNROLLED_DENSE = 256, 80
_VECTOR = 8
_SPARSE = 16


def elementwise(graph: Graph, op: Op, *operands: Refs) -> Refs:
    """An element-wise operation, with NumPy's broadcasting. Constants are folded."""
    if all(operand.size == 1 for operand in operands):
        ref = graph.scalar(op, *(operand.item() for operand in operands))
        return np.array(ref, ndmin=max(operand.ndim for operand in operands))
    values = list(itertools.takewhile(lambda known: known is not None, map(graph.values, operands)))
    if len(values) == len(operands):
        return graph.lift(fold(op, *values))
    spread = np.broadcast_arrays(*operands)
    shape, size = spread[0].shape, spread[0].size
    if size < graph.large:
        columns = [operand.ravel().tolist() for operand in spread]
        flat = [graph.scalar(op, *args) for args in zip(*columns, strict=True)]
        return np.array(flat, dtype=np.int64).reshape(shape)
    uniform = [_is_uniform(operand) for operand in operands]
    firsts = [int(operand.flat[0]) for operand in operands]
    if all(uniform):
        return np.full(shape, graph.scalar(op, *firsts))
    constants = [
        graph.value(ref) if one else None for ref, one in zip(firsts, uniform, strict=True)
    ]
    if (position := neutral_operand(op, constants)) is not None:
        return spread[position].copy()
    if op is Op.SELECT and np.array_equal(spread[1], spread[2]):
        return spread[1].copy()
    args = [firsts[i] if uniform[i] else pack(graph, spread[i]) for i in range(len(operands))]
    spans = tuple(1 if one else size for one in uniform)
    if op is Op.SELECT and spans == (1, size, size):
        written = _conditional_put(graph, args[0], args[1], args[2], size)
        if written is not None:
            return run_of(written, size).reshape(shape)
    return run_of(graph.add(Node(op, tuple(args), size, spans)), size).reshape(shape)


def _is_uniform(refs: Refs) -> bool:
    return bool((refs == refs.flat[0]).all())


def _conditional_put(graph: Graph, condition: Ref, a: Ref, b: Ref, size: int) -> Ref | None:
    """A choice between two writes to one array as a write of choices, which needs no copy."""
    (base, first), (other, second) = writes_of(graph, a, size), writes_of(graph, b, size)
    if base != other:
        return None
    source = run_of(base, size)

    def read(index: Ref, writes: list[tuple[Ref, Ref]]) -> Ref:
        value = int(take(graph, source, np.array(index)))
        for place, written in writes:
            same = ONE if place == index else graph.scalar(Op.EQ, place, index)
            value = graph.scalar(Op.SELECT, same, written, value)
        return value

    indices = list(dict.fromkeys(index for index, _ in first + second))
    values = [graph.scalar(Op.SELECT, condition, read(i, first), read(i, second)) for i in indices]
    return int(put(graph, source, np.array(indices), np.array(values))[0])


def writes_of(graph: Graph, start: Ref, size: int) -> tuple[Ref, list[tuple[Ref, Ref]]]:
    """An array as another array and the (index, value) pairs written over it."""
    node = graph.node(start)
    if node.op is not Op.PUT or node.size != size:
        return start, []
    return node.args[0], list(zip(node.args[1::2], node.args[2::2], strict=True))


def outer_term(graph: Graph, node: Node) -> Node | None:
    """The product in a node that is A ± outer(u, v)."""
    if node.op not in (Op.ADD, Op.SUB) or node.spans != (node.size, node.size):
        return None
    product = graph.node(node.args[1])
    is_outer = product.op is Op.MATMUL and product.size == node.size and product.payload.inner == 1
    return product if is_outer else None


def added_outer(graph: Graph, start: Ref, base: Ref, size: int) -> Node | None:
    """The large outer product that, added to the array at `base`, gives the array at `start`."""
    node = graph.node(start)
    if node.op is not Op.ADD or node.size != size or node.args[0] != base:
        return None
    product = outer_term(graph, node)
    return product if product and min(product.spans) >= LARGE else None


def packed(graph: Graph, arrays: Iterable[Refs]) -> list[Run]:
    """A run for each array."""
    return [Run(pack(graph, refs), refs.size) for refs in arrays]


def pack(graph: Graph, refs: Refs) -> Ref:
    """The start of a run of consecutive elements that equal `refs`."""
    flat = refs.ravel()
    breaks = np.flatnonzero(np.diff(flat) != 1) + 1
    if not breaks.size:
        return int(flat[0])
    if _is_uniform(flat):
        return graph.add(Node(Op.COPY, (int(flat[0]),), flat.size, (1,)))
    if (values := graph.values(flat)) is not None:
        return graph.table(values)
    indices, firsts, which = np.unique(flat >> SHIFT, return_index=True, return_inverse=True)
    if breaks.size <= max(LARGE, 2 * indices.size):
        starts = np.concatenate([[0], breaks])
        return _join(graph, flat[starts].tolist(), np.diff(starts, append=flat.size).tolist())
    # In order of first use, so that the result does not depend on what else the graph holds.
    order = np.argsort(firsts)
    indices, which = indices[order], np.argsort(order)[which]
    sizes = [graph.nodes[index].size for index in indices.tolist()]
    source = run_of(_join(graph, (indices << SHIFT).tolist(), sizes), sum(sizes))
    positions = np.cumsum([0, *sizes])[which] + (flat & ELEMENT)
    args = (int(source[0]), graph.table(positions.astype(float)))
    return graph.add(Node(Op.TAKE, args, flat.size, (source.size, flat.size)))


def _join(graph: Graph, starts: list[Ref], spans: list[int]) -> Ref:
    if len(starts) == 1:
        return starts[0]
    return graph.add(Node(Op.JOIN, tuple(starts), sum(spans), tuple(spans)))


def take(graph: Graph, source: Refs, index: Refs) -> Refs:
    """`source.flat[index]`, with the index clamped."""
    if (known := graph.values(index)) is not None:
        clamped = np.clip(np.nan_to_num(known), 0, source.size - 1).astype(int)
        return np.asarray(source.ravel()[clamped])
    start = pack(graph, source)
    if index.size >= graph.large:
        node = Node(Op.TAKE, (start, pack(graph, index)), index.size, (source.size, index.size))
        return run_of(graph.add(node), index.size).reshape(index.shape)
    nodes = [Node(Op.TAKE, (start, ref), 1, (source.size, 1)) for ref in index.ravel().tolist()]
    return np.array([graph.add(node) for node in nodes], dtype=np.int64).reshape(index.shape)


def put(graph: Graph, target: Refs, indices: Refs, values: Refs) -> Refs:
    """A copy of `target` with `values` at the flat `indices`, which are clamped."""
    base, pairs = writes_of(graph, pack(graph, target), target.size)
    pairs += zip(indices.ravel().tolist(), values.ravel().tolist(), strict=True)
    args = (base, *(ref for pair in pairs for ref in pair))
    node = Node(Op.PUT, args, target.size, (target.size,) + (1,) * (len(args) - 1))
    return run_of(graph.add(node), target.size).reshape(target.shape)


def slice_at(graph: Graph, source: Refs, start: Ref, size: int) -> Refs:
    """`source.flat[start : start + size]`, with the start clamped."""
    if (first := _known_start(graph, start, source.size - size)) is not None:
        return source.ravel()[first : first + size]
    if size == 1:
        return take(graph, source, np.array([start]))
    node = Node(Op.SLICE, (pack(graph, source), start), size, (source.size, 1))
    return run_of(graph.add(node), size)


def splice(graph: Graph, target: Refs, start: Ref, values: Refs) -> Refs:
    """A copy of `target` with `values` from the flat position `start` on, which is clamped."""
    if (first := _known_start(graph, start, target.size - values.size)) is not None:
        written = target.flatten()
        written[first : first + values.size] = values.ravel()
        return written.reshape(target.shape)
    if values.size == 1:
        return put(graph, target, np.array(start), values)
    args = pack(graph, target), start, pack(graph, values)
    node = Node(Op.SPLICE, args, target.size, (target.size, 1, values.size))
    return run_of(graph.add(node), target.size).reshape(target.shape)


def _known_start(graph: Graph, start: Ref, last: int) -> int | None:
    value = graph.value(start) if last else 0.0
    return None if value is None else int(np.clip(np.nan_to_num(value), 0, last))


def largest(graph: Graph, refs: Refs) -> Refs:
    """As `np.max`."""
    if refs.size >= graph.large:
        return np.array(graph.add(Node(Op.MAX, (pack(graph, refs),), 1, (refs.size,))))
    found, *others = refs.ravel().tolist()
    for ref in others:
        larger = graph.scalar(Op.SELECT, graph.scalar(Op.LT, found, ref), ref, found)
        found = graph.scalar(Op.SELECT, graph.scalar(Op.NE, ref, ref), ref, larger)
    return np.array(found)


def empty(graph: Graph, shape: tuple[int, ...]) -> Refs:
    """An array for a loop to fill."""
    size = int(np.prod(shape))
    return run_of(graph.add(Node(Op.EMPTY, size=size)), size).reshape(shape)


def matmul(graph: Graph, a: Refs, b: Refs) -> Refs:
    """The product of two matrices. Terms with a constant zero are left out."""
    (rows, inner), columns = a.shape, b.shape[1]
    left, right = nonzero(graph, a), nonzero(graph, b)
    terms = int(left.sum(axis=0) @ right.sum(axis=1))
    if not terms:
        return np.full((rows, columns), ZERO)
    whole = rows * inner * columns
    fills_vectors = (
        terms == whole > _UNROLLED_DENSE
        and min(inner, rows if columns == 1 else columns) >= _VECTOR
    )
    # Between two wide matrices, unrolling costs seconds to compile for a small gain.
    is_wide = min(rows, columns) >= LARGE
    most = min(whole // _SPARSE, 2000 if is_wide else 100_000)
    few = _UNROLLED_PRODUCTS if graph.large == LARGE else graph.large
    if terms <= max(few, most) and not fills_vectors:
        product = np.full((rows, columns), ZERO)
        add = functools.partial(graph.scalar, Op.ADD)
        for i, j in np.ndindex(rows, columns):
            used = np.flatnonzero(left[i] & right[:, j])
            pairs = zip(a[i, used].tolist(), b[used, j].tolist(), strict=True)
            product[i, j] = functools.reduce(add, (graph.scalar(Op.MUL, *p) for p in pairs), ZERO)
        return product
    if is_wide and left.sum(axis=1).max() <= inner // _SPARSE:
        return _banded_product(graph, a, b, left)
    if is_wide and right.sum(axis=0).max() <= inner // _SPARSE:
        return _banded_product(graph, b.T, a.T, right.T).T
    if columns == 1 and rows > 1:
        # The back ends run along the rows of the second matrix, so make those long.
        return matmul(graph, b.T, a.T).T
    if columns >= LARGE and columns % _VECTOR and (table := graph.values(b)) is not None:
        # Padded rows each start on a cache line.
        padded = np.pad(table, ((0, 0), (0, -columns % _VECTOR)))
        return _looped_product(graph, a, graph.lift(padded))[:, :columns]
    return _looped_product(graph, a, b)


def _banded_product(graph: Graph, a: Refs, b: Refs, is_entry: np.ndarray) -> Refs:
    """For an `a` with few entries in each row: a pass for the first of each, the second, etc."""
    entries = np.argsort(~is_entry, axis=1, kind="stable")[:, : is_entry.sum(axis=1).max()]
    product = np.array(ZERO)
    for picks in entries.T:
        factors = np.take_along_axis(a, picks[:, None], axis=1)
        product = elementwise(graph, Op.ADD, product, elementwise(graph, Op.MUL, factors, b[picks]))
    return product


def _looped_product(graph: Graph, a: Refs, b: Refs) -> Refs:
    (rows, inner), columns = a.shape, b.shape[1]
    spans = (a.size, b.size)
    args = (pack(graph, a), pack(graph, b))
    node = Node(Op.MATMUL, args, rows * columns, spans, Product(rows, inner, columns))
    return run_of(graph.add(node), rows * columns).reshape(rows, columns)


def nonzero(graph: Graph, refs: Refs) -> np.ndarray:
    values = graph.values(refs)
    mask: np.ndarray = refs != ZERO if values is None else values != 0
    return mask
