"""Reads a traced array at an index that is a signal, and writes it at any index."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..ir import arrays
from ..ir.graph import Refs
from ..ir.ops import Op
from .casts import cast, cast_number
from .refusals import Untraceable
from .traced import Traced, Tracer, dtype_of, is_boolean, is_live, plain, plain_index


def get_item(tracer: Tracer, array: Traced, key: Any) -> Any:
    flat = _flat_index(tracer, array, key)
    if flat.ndim and not any(np.ndim(part) for part in _axes(key)):
        link = _Link(array, flat)
        return _View(link, link.refs)
    return array.like(arrays.take(tracer.graph, array.refs, flat))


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
        flat = _flat_index(tracer, array, key)
        spread = np.broadcast_to(refs, flat.shape)
        array.refs[...] = arrays.put(tracer.graph, array.refs, flat, spread)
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


class _Link:
    """The elements of an array that a computed index picks, kept equal to the array's own."""

    def __init__(self, array: Traced, flat: Refs) -> None:
        self.array, self.flat = array, flat
        self.refs = arrays.take(array.tracer.graph, array.refs, flat)
        self.refs.flags.writeable = array.refs.flags.writeable
        self._seen = array.refs.copy()

    def read(self) -> None:
        if not np.array_equal(self.array.refs, self._seen):
            self.refs[...] = arrays.take(self.array.tracer.graph, self.array.refs, self.flat)
            self._seen = self.array.refs.copy()

    def write(self) -> None:
        array = self.array
        array.refs[...] = arrays.put(array.tracer.graph, array.refs, self.flat, self.refs)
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


def _flat_index(tracer: Tracer, array: Traced, key: Any) -> Refs:
    """The positions in the flattened array that an index with signals in it picks."""
    parts = [_as_index(tracer, part) if is_live(part) else part for part in _axes(key)]
    fixed = plain_index(tuple(np.zeros(p.shape, int) if is_live(p) else p for p in parts))
    index: Any = np.arange(array.size, dtype=float).reshape(array.shape)[fixed]
    axes = np.ndim(index)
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
    return tracer.refs(index)


def _from_start(tracer: Tracer, index: Any, length: int) -> Any:
    """An index along an axis, checked, and counted from the start if it is negative."""
    if not index.ndim and tracer.counts.get(int(index.refs), math.inf) <= length:
        return index
    inside = (index >= -length) & (index < length)
    tracer.raise_if(~np.all(inside), IndexError(f"an index left its axis of {length}"))
    return np.where(index < 0, index + length, index)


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
