"""Reads a traced array at an index that is a signal, and writes it at any index."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..ir import arrays
from ..ir.graph import Ref, Refs
from ..ir.ops import Op
from .casts import cast, cast_number
from .refusals import Untraceable
from .traced import Traced, Tracer, dtype_of, is_boolean, is_live, plain, plain_index


def get_item(tracer: Tracer, array: Traced, key: Any) -> Any:
    picked = _picked(tracer, array, key)
    if picked.flat.ndim and not any(np.ndim(part) for part in _axes(key)):
        link = _Link(array, picked)
        return _View(link, link.refs)
    return array.like(picked.read(array))


def set_item(tracer: Tracer, array: Traced, key: Any, value: Any) -> None:
    refs = tracer.refs(stored(tracer, array, value))
    if not is_live(key):
        array.refs[plain_index(key)] = refs
    elif isinstance(key, Traced) and is_boolean(key) and not refs.ndim:
        if key.shape != array.shape[: key.ndim]:
            raise IndexError(f"a mask of the shape {key.shape} does not fit {array.shape}")
        array.refs[...] = arrays.elementwise(
            tracer.graph, Op.SELECT, key.refs.T, refs, array.refs.T
        ).T
    else:
        _picked(tracer, array, key).write(array, refs)
    array.written()


def stored(tracer: Tracer, array: Any, value: Any) -> Any:
    """A value as it will be once it is written into an array."""
    if not isinstance(array, Traced):
        raise Untraceable(
            "this array cannot take a signal. Write y = y + ..., or start from np.zeros"
        )
    if not array.refs.flags.writeable:
        raise Untraceable(
            "this array is read-only: it is a parameter or a global, or NumPy has made a view of "
            "it that cannot be followed. Assign into a copy, and keep what changes in the state x"
        )
    source = dtype_of(value)
    if source == array.dtype:
        return value
    is_cut = array.dtype.kind in "iu" and source.kind == "f"
    if is_cut and (is_live(value) or (is_live(array) and np.any(np.mod(plain(value), 1)))):
        raise Untraceable("an array of integers would cut a signal short. Give it dtype=float")
    is_array = np.ndim(value) and not isinstance(value, list | tuple)
    return (cast if is_array else cast_number)(tracer, value, array.dtype)


class _Picked(NamedTuple):
    """The positions in a flattened array that an index with signals in it picks."""

    flat: Refs
    start: Ref | None
    """The first of them, if they are to be treated as one run."""

    def read(self, array: Traced) -> Refs:
        graph, flat = array.tracer.graph, self.flat
        if self.start is None:
            return arrays.take(graph, array.refs, flat)
        return arrays.slice_at(graph, array.refs, self.start, flat.size).reshape(flat.shape).copy()

    def write(self, array: Traced, refs: Refs) -> None:
        graph, values = array.tracer.graph, np.broadcast_to(refs, self.flat.shape)
        if self.start is None:
            array.refs[...] = arrays.put(graph, array.refs, self.flat, values)
        else:
            array.refs[...] = arrays.splice(graph, array.refs, self.start, values)


class _Link:
    """The elements of an array that a computed index picks, kept equal to the array's own."""

    def __init__(self, array: Traced, picked: _Picked) -> None:
        self.array, self.picked = array, picked
        self.refs = picked.read(array)
        self.refs.flags.writeable = array.refs.flags.writeable
        self._seen = array.refs.copy()

    def read(self) -> None:
        if not np.array_equal(self.array.refs, self._seen):
            self.refs[...] = self.picked.read(self.array)
            self._seen = self.array.refs.copy()

    def write(self) -> None:
        array = self.array
        self.picked.write(array, self.refs)
        array.written()
        self._seen = array.refs.copy()


class _View(Traced):
    """A row at a computed index, or a part of it. As in NumPy, it shares its array's elements."""

    def __init__(self, link: _Link, refs: Refs) -> None:
        self.tracer, self.dtype = link.array.tracer, link.array.dtype
        self._link, self._refs = link, refs

    @property
    def refs(self) -> Refs:  # type: ignore[override]
        self._link.read()
        return self._refs

    def like(self, refs: Any) -> Any:
        if np.ndim(refs) and np.may_share_memory(refs, self._refs):
            return _View(self._link, refs)
        return super().like(refs)

    def written(self) -> None:
        self._link.write()


def _axes(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _picked(tracer: Tracer, array: Traced, key: Any) -> _Picked:
    parts = [_as_index(tracer, part) if is_live(part) else part for part in _axes(key)]
    fixed = plain_index(tuple(np.zeros(p.shape, int) if is_live(p) else p for p in parts))
    index: Any = np.arange(array.size, dtype=float).reshape(array.shape)[fixed]
    axes = np.ndim(index)
    # Outside a body, single writes are better: an update makes them in its state's own memory.
    is_run = bool(
        tracer.graph.open_bodies and index.size > 1 and (np.diff(index.ravel()) == 1).all()
    )
    start: Any = index.flat[0] if is_run else None
    picked = max(np.ndim(part) for part in fixed if not isinstance(part, slice))
    for axis, part in enumerate(parts):
        if not is_live(part):
            continue
        for before in fixed[:axis]:
            if not _takes_one_axis(before) or (isinstance(before, slice) and picked):
                raise Untraceable("put an index that is a signal before the other axes")
        length = array.shape[axis]
        offset = _from_start(tracer, part, length) * np.prod(array.shape[axis + 1 :])
        trailing = (1,) * (axes - picked) if part.ndim else ()
        index = tracer.apply(Op.ADD, index, offset.reshape(part.shape + trailing))
        start = None if start is None or part.ndim else start + offset
    return _Picked(tracer.refs(index), None if start is None else int(tracer.refs(start)))


def _from_start(tracer: Tracer, index: Any, length: int) -> Any:
    """An index along an axis, checked, and counted from the start if it is negative."""
    if not index.ndim and all(0 <= end < length for end in _range_of(tracer, int(index.refs))):
        return index
    inside = (index >= -length) & (index < length)
    tracer.raise_if(~np.all(inside), IndexError(f"an index left its axis of {length}"))
    return np.where(index < 0, index + length, index)


def _range_of(tracer: Tracer, ref: Ref, depth: int = 3) -> tuple[float, float]:
    """The least and the greatest value of a sum of constants and of the numbers of passes."""
    node, value = tracer.graph.node(ref), tracer.graph.value(ref)
    if value is not None:
        return value, value
    if ref in tracer.counts:
        return 0, tracer.counts[ref] - 1
    if node.op not in (Op.ADD, Op.SUB) or node.size > 1 or not depth:
        return -math.inf, math.inf
    (low, high), (least, most) = (_range_of(tracer, operand, depth - 1) for operand in node.args)
    return (low + least, high + most) if node.op is Op.ADD else (low - most, high - least)


def _takes_one_axis(part: Any) -> bool:
    if part is None or part is ...:
        return False
    return isinstance(part, slice) or not is_boolean(part) or np.ndim(part) == 1


def _as_index(tracer: Tracer, part: Any) -> Any:
    if is_boolean(part):
        raise Untraceable("the size of x[mask] would depend on a signal. Use np.where")
    if dtype_of(part).kind == "f":
        raise IndexError("an index must be an integer. Write x[int(i)], or x[i.astype(int)]")
    return tracer.floats(part)
