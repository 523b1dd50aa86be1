"""Products of large matrices as LLVM code."""

from __future__ import annotations

import contextlib

from ...ir.graph import LARGE, Node
from ...ir.ops import Op, Place
from .builder import Value
from .frame import Frame, Index

_BEYOND_CACHE = 16_384
"""From this many elements on, reading a matrix costs more than computing with it."""


def matmul(frame: Frame, node: Node, place: Place) -> None:
    """Each row of the result is a sum of scaled rows, which vectorises without reordering."""
    rows, inner, columns = node.payload.rows, node.payload.inner, node.payload.columns
    is_large_state = frame.graph.node(node.args[1]).op is Op.STATE and columns >= LARGE
    if rows == 1 and is_large_state and inner * columns >= _BEYOND_CACHE:
        _sparse_product(frame, node, place)
        return
    left, right = (frame.reader(*operand) for operand in node.operands())
    stride = frame.target.stride

    def tile(row: Index, first: Index, size: int) -> None:
        pieces = [(start, min(stride, size - start)) for start in range(0, size, stride)]
        sums = [frame.code.constant(0.0, count * frame.lanes) for _, count in pieces]

        def add_row(k: Index) -> None:
            factor, start_of_row = left(row * inner + k, 1), k * columns + first
            for number, (start, count) in enumerate(pieces):
                term = right(start_of_row + start, count)
                sums[number] = factor.splat(term.width).fma(term, sums[number])

        if rows == 1 and inner * len(pieces) <= LARGE:
            # Without a computed index, the operands can stay in registers.
            for fixed in range(inner):
                add_row(fixed)
        else:
            with frame.code.loop(inner, 1, sums) as k:
                add_row(k)
        for (start, _), total in zip(pieces, sums, strict=True):
            frame.store(place, total, row * columns + first + start)

    width = frame.target.accumulators * stride
    whole = columns - columns % width
    with frame.code.loop(rows) if rows > 1 else contextlib.nullcontext(0) as row:
        if whole:
            with frame.code.loop(whole, width) as first:
                tile(row, first, width)
        if whole < columns:
            tile(row, whole, columns - whole)


def _sparse_product(frame: Frame, node: Node, place: Place) -> None:
    """A vector times a large state. States are finite, so a row times 0 adds nothing."""
    inner, columns = node.payload.inner, node.payload.columns
    left, right = (frame.reader(*operand) for operand in node.operands())
    code, stride = frame.code, frame.target.stride

    def clear(first: Index, count: int) -> None:
        frame.store(place, code.constant(0.0, count * frame.lanes), first)

    def add(first: Index, count: int) -> None:
        term, total = right(k * columns + first, count), frame.load(place, first, count)
        frame.store(place, factor.splat(term.width).fma(term, total), first)

    code.sweep(columns, stride, clear)
    with code.loop(inner) as k:
        factor = left(k, 1)
        with code.when(factor.compare("une", 0.0).any()):
            code.sweep(columns, stride, add)


def rank_one(frame: Frame, node: Node, place: Place) -> None:
    _, rows, columns = node.spans
    base, left, right = (frame.reader(*operand) for operand in node.operands())

    def update(first: Index, count: int) -> None:
        term, index = right(first, count), row * columns + first
        frame.store(place, base(index, count) + factor.splat(term.width) * term, index)

    with frame.code.loop(rows) as row:
        factor = left(row, 1) * float(node.payload)
        frame.code.sweep(columns, frame.target.stride, update)


def add_outer(frame: Frame, node: Node) -> None:
    """Add an outer product to a state, in one pass that also looks for NaN."""
    start, period, fault = node.payload.start, node.payload.period, node.payload.fault
    rows, columns = node.spans
    left, right = (frame.routine.place(ref) for ref in node.args)
    code, stride = frame.code, frame.target.stride
    # Every other pass goes backwards, to begin with the rows that are still in the cache.
    is_backwards = (code.parameter("tick").binary("udiv", period) & 1).compare("ne", 0)
    whole = columns - columns % (4 * stride)
    sums = [code.constant(0.0, stride * frame.lanes)] * 4 + [code.constant(0.0, frame.lanes)]

    def add(row: Value, factor: Value, column: Index, count: int, total: Value) -> Value:
        index, term = row * columns + column, frame.load(right, column, count)
        value = frame.load(start, index, count) + factor.splat(term.width) * term
        frame.store(start, value, index)
        return value.fma(0.0, total)

    with code.loop(rows, 1, sums) as number:
        row = is_backwards.select((rows - 1) - number, number)
        factor, wide = frame.load(left, row), sums[:4]
        with code.loop(whole, 4 * stride, wide) as first:
            for part in range(4):
                wide[part] = add(row, factor, first + part * stride, stride, wide[part])
        for part in range(columns % (4 * stride) // stride):
            wide[part] = add(row, factor, whole + part * stride, stride, wide[part])
        sums[:4] = wide
        for column in range(columns - columns % stride, columns):
            sums[4] = add(row, factor, column, 1, sums[4])
    for total in sums:
        is_nan = total.compare("uno", 0.0)
        frame.fail_if(is_nan.any() if frame.lanes == 1 else is_nan, fault)
