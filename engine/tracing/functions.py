"""NumPy's reductions, choices and searches on traced arrays. Each rule takes the tracer first.

A rule gets its required arguments as floats, and its options by NumPy's names. An option that it
does not name is refused.
"""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..ir import arrays
from ..ir.graph import LARGE
from ..numerics import sorting
from .casts import cast, computed_as
from .indexing import stored
from .methods import Method
from .refusals import Untraceable
from .traced import INT, Tracer, dtype_of, is_live, plain
from .ufuncs import Rule, select

_IN_ANY_ORDER = (np.add, np.multiply, np.minimum, np.maximum, np.logical_and, np.logical_or)
_MOST_RANKED = 16
"""Up to here a sort compares each element with every other."""
_ARGSORT = Method(sorting.argsort, lambda a: [np.argsort(a, stable=True)])
_MOST_CELLS = 4096
"""A larger index of a table would crowd the cache, and binary search is then as quick."""


def reduction(combine: Any, start: Any = None) -> Rule:
    def reduce(tracer: Tracer, a: Any, *, axis: Any = None, keepdims: bool = False) -> Any:
        a = tracer.array(a)
        axes = normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)
        kept = [1 if i in axes else size for i, size in enumerate(a.shape)]
        rest = [size for i, size in enumerate(a.shape) if i not in axes]
        terms = np.moveaxis(a, axes, range(len(axes))).reshape(-1, *rest)
        leftovers = [] if start is None else [start]
        # Halving keeps a long reduction to a few loops.
        while len(terms) > 1 and terms.size >= tracer.graph.large and combine in _IN_ANY_ORDER:
            half = len(terms) // 2
            leftovers += list(terms[2 * half :])
            terms = combine(terms[:half], terms[half : 2 * half])
        total = functools.reduce(combine, [*leftovers, *terms])
        return np.copy(np.reshape(total, kept) if keepdims else total)[()]

    return reduce


def _mean(tracer: Tracer, a: Any, axis: Any = None, keepdims: bool = False) -> Any:
    total = np.sum(a, axis=axis, keepdims=keepdims)
    return total / (a.size / np.size(total))


def _var(tracer: Tracer, a: Any, axis: Any = None, ddof: int = 0, keepdims: bool = False) -> Any:
    total = np.sum((a - np.mean(a, axis=axis, keepdims=True)) ** 2, axis=axis, keepdims=keepdims)
    return total / (a.size / np.size(total) - ddof)


def _clip(
    tracer: Tracer, a: Any, a_min: Any = None, a_max: Any = None, min: Any = None, max: Any = None
) -> Any:
    for bound, other, limit in ((a_min, min, np.maximum), (a_max, max, np.minimum)):
        bound = other if bound is None else bound
        if bound is not None:
            a = limit(a, bound)
    return a.copy()


def _select(tracer: Tracer, conditions: Any, choices: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(conditions, choices, strict=True))):
        default = select(tracer, condition, choice, default)
    return default


def _position_of(extreme: Any) -> Rule:
    def position(tracer: Tracer, a: Any, axis: int | None = None) -> Any:
        a = np.ravel(a) if axis is None else np.moveaxis(a, axis, -1)
        is_best = (a == extreme(a, axis=-1, keepdims=True)) | np.isnan(a)
        return np.min(np.where(is_best, np.arange(a.shape[-1]), a.shape[-1]), axis=-1)

    return position


def _argsort(
    tracer: Tracer, a: Any, axis: int | None = -1, kind: Any = None, stable: bool | None = None
) -> Any:
    if axis is None:
        a, axis = np.ravel(a), -1
    if not stable and kind not in ("stable", "mergesort"):
        tracer.breaks_ties = True
    a, positions = np.moveaxis(a, axis, -1), np.arange(a.shape[axis], dtype=float)
    if len(positions) > _MOST_RANKED:
        (order,) = _ARGSORT(tracer, a)
        return np.moveaxis(order, -1, axis)
    own, other, is_earlier = a[..., :, None], a[..., None, :], positions[:, None] > positions
    ranks = np.sum(sorting.precedes(other, own, is_earlier), axis=-1, dtype=float)
    order = np.sum((ranks[..., None, :] == positions[:, None]) * positions, axis=-1)
    return np.moveaxis(order, -1, axis)


def _sort(tracer: Tracer, a: Any, axis: Any = -1, kind: Any = None, stable: Any = None) -> Any:
    if axis is None:
        a, axis = np.ravel(a), -1
    rows = np.moveaxis(a, axis, -1)
    starts = np.arange(0, a.size, rows.shape[-1]).reshape(*rows.shape[:-1], 1)
    order = _argsort(tracer, rows, stable=True)
    return np.moveaxis(_take(tracer, rows, starts + order, mode="clip"), -1, axis)


def _running(combine: Any) -> Rule:
    def running(tracer: Tracer, a: Any, axis: int | None = None) -> Any:
        totals = np.moveaxis(np.ravel(a) if axis is None else a, axis or 0, 0).copy()
        if totals.size < LARGE:
            totals = np.stack(list(itertools.accumulate(totals, combine)))
        else:
            for shift in (2**power for power in range(math.ceil(math.log2(len(totals))))):
                totals = np.concatenate([totals[:shift], combine(totals[:-shift], totals[shift:])])
        return np.moveaxis(totals, 0, axis or 0)

    return running


def _linspace(tracer: Tracer, start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    shares = np.linspace(0, 1, num, endpoint).reshape(-1, *[1] * np.ndim(start + stop))
    return np.where(shares == 1, stop, start + shares * (stop - start))


def _pad(
    tracer: Tracer, a: Any, width: Any, mode: str = "constant", *, constant_values: Any = 0
) -> Any:
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        raise Untraceable(f"np.pad cannot be compiled in the mode '{mode}'. Use np.concatenate")
    fill = tracer.refs(cast(tracer, constant_values, dtype_of(a)))
    options: Any = {"constant_values": fill} if mode == "constant" else {}
    return tracer.wrap(np.pad(tracer.refs(a), plain(width), mode, **options))  # type: ignore[call-overload]


def _average(tracer: Tracer, a: Any, axis: Any = None, weights: Any = None) -> Any:
    weights = np.ones(a.shape) if weights is None else tracer.floats(weights)
    if weights.shape != a.shape:
        a, axis = np.moveaxis(a, axis, -1), -1
    total = np.sum(weights, axis=axis)
    if tracer.guarded:
        tracer.raise_if(total == 0, ZeroDivisionError("the weights sum to zero"))
    return np.sum(a * weights, axis=axis) / total


def _median(tracer: Tracer, a: Any, axis: int | None = None) -> Any:
    ordered = np.sort(np.ravel(a) if axis is None else np.moveaxis(a, axis, 0), axis=0)
    middle = (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2
    return np.where(np.isnan(ordered[-1]), np.nan, middle)


def _take(tracer: Tracer, a: Any, indices: Any, axis: Any = None, mode: str = "raise") -> Any:
    if not is_live(indices):
        fixed = np.asarray(plain(indices)).astype(int)
        return tracer.wrap(np.take(tracer.refs(a), fixed, axis, mode=mode))  # type: ignore[call-overload]
    a = tracer.array(a)
    if dtype_of(indices).kind == "f" and tracer.guarded:
        indices = np.trunc(indices)
    if axis == 0 and mode == "clip" and not np.ndim(indices):
        width = a.size // len(a)
        start = int(tracer.refs(tracer.floats(indices) * width))
        return tracer.wrap(
            arrays.slice_at(tracer.graph, a.refs, start, width).reshape(a.shape[1:]).copy()
        )
    if axis is not None or mode == "raise":
        if axis or mode != "raise":
            raise Untraceable("np.take at a signal takes no axis. Index the array")
        return (a.ravel() if axis is None else a)[tracer.wrap(tracer.refs(indices), INT)].copy()
    return tracer.wrap(arrays.take(tracer.graph, a.refs, _inside(tracer, indices, a.size, mode)))


def _put(tracer: Tracer, a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    values, flat = np.resize(tracer.refs(stored(tracer, a, v)), np.shape(ind)), a.flatten()
    if mode == "raise":
        flat[tracer.array(ind)] = a.like(values)
    else:
        indices = _inside(tracer, ind, a.size, mode)
        flat = a.like(arrays.put(tracer.graph, flat.refs, indices, values))
    a[...] = flat.reshape(a.shape)


def _inside(tracer: Tracer, indices: Any, size: int, mode: str) -> Any:
    # `take` and `put` clamp by themselves.
    indices = tracer.floats(indices)
    return tracer.refs(indices - size * np.floor(indices / size) if mode == "wrap" else indices)


def _putmask(tracer: Tracer, a: Any, mask: Any, values: Any) -> None:
    values = np.resize(stored(tracer, a, values), a.shape)
    a[...] = np.where(np.reshape(mask, a.shape), values, a)


def _check_sorted(tracer: Tracer, knots: Any) -> None:
    """In a table that is out of order, what NumPy finds depends on how it searches."""
    message = "the points of this table should rise. Sort them"
    if not is_live(knots):
        if np.any(np.diff(plain(knots)) < 0):
            raise Untraceable(message)
    elif tracer.guarded:
        tracer.fail_if(knots[1:] < knots[:-1], ValueError(message))


def _entry(tracer: Tracer, table: Any, position: Any) -> Any:
    """`table[position]`, with no check of the position."""
    return tracer.wrap(arrays.take(tracer.graph, tracer.refs(table), tracer.refs(position)))


def _searchsorted(tracer: Tracer, a: Any, v: Any, side: str = "left") -> Any:
    size = len(a)
    _check_sorted(tracer, a)

    def is_before(position: Any) -> Any:
        knot = _entry(tracer, a, position)
        return ~(v <= knot) if side == "left" else ~(v < knot)

    if size > 4 and not is_live(a):
        knots = plain(a)
        spacing = (knots[-1] - knots[0]) / (size - 1)
        if np.all(abs(knots - np.linspace(knots[0], knots[-1], size)) < spacing / 4):
            # Evenly spaced: only the nearest knot is in doubt.
            nearest = np.fmax(np.fmin(np.rint((v - knots[0]) * (1 / spacing)), size - 1), 0)
            return nearest + is_before(nearest)
        narrowest = np.diff(knots).min()
        if size > 16 and 0 < knots[-1] - knots[0] < _MOST_CELLS * narrowest:
            # Even cells with at most one knot each, so that again only one is in doubt.
            scale = 1.5 / narrowest
            cells = np.rint((knots - knots[0]) * scale)
            cell = np.fmax(np.fmin(np.rint((v - knots[0]) * scale), cells[-1]), 0)
            earlier = np.searchsorted(cells, np.arange(cells[-1] + 1)).astype(float)
            first = _entry(tracer, earlier, cell)
            return first + is_before(first)
    if size <= 16:
        return sum(is_before(position) * 1.0 for position in range(size))
    count: Any = 0.0
    for power in reversed(range(math.ceil(math.log2(size + 1)))):
        count = np.where(is_before(count + (2**power - 1)), count + 2**power, count)
    return np.minimum(count, size)


def _interp(tracer: Tracer, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    if not is_live(xp) and not np.isfinite(plain(xp)[:-1]).all():
        raise Untraceable("the points of this table should be finite. It is level past its ends")
    widths = xp[1:] - xp[:-1]
    slopes = np.append((fp[1:] - fp[:-1]) / np.where(widths == 0, 1.0, widths), 0.0)
    inside = np.clip(x, xp[0], xp[-1])
    segment = _searchsorted(tracer, xp, inside, side="right") - 1
    start, slope, value = (_entry(tracer, table, segment) for table in (xp, slopes, fp))
    y = slope * (inside - start) + value
    if not is_live(fp) and not np.isfinite(plain(fp)).all():
        # On a point its own value counts, whatever its neighbour's is.
        y = np.where((inside == start) | np.isinf(value), value, y)
    if left is None and len(xp) > 1:
        # If the first point comes twice, the table has jumped by the time it gets there.
        may_jump = tracer.guarded if is_live(xp) else xp[0] == xp[1]
        left = fp[0] if may_jump else None
    y = y if left is None else np.where(x < xp[0], left, y)
    return y if right is None else np.where(x > xp[-1], right, y)


def _isclose(tracer: Tracer, a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    return (a == b) | ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b))


def _nan_to_num(
    tracer: Tracer, x: Any, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    most = np.finfo(float).max
    x = np.where(x == np.inf, most if posinf is None else posinf, x)
    x = np.where(x == -np.inf, -most if neginf is None else neginf, x)
    return np.where(np.isnan(x), nan, x)


def _diff(
    tracer: Tracer, a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None
) -> Any:
    if not n:
        return a
    edge = np.take(a, [0], axis).shape
    parts = [part for part in (prepend, a, append) if part is not None]
    parts = [part if np.ndim(part) else np.broadcast_to(part, edge) for part in parts]
    joined = tracer.array(np.concatenate(parts, axis))
    values = np.moveaxis(tracer.floats(joined), axis, 0)
    for _ in range(n):
        values = tracer.floats(computed_as(tracer, values[1:] - values[:-1], joined.dtype))
    return np.moveaxis(values, 0, axis)


def _polyval(tracer: Tracer, p: Any, x: Any) -> Any:
    return functools.reduce(
        lambda total, term: total * x + term, p[1:], p[0] + np.zeros(np.shape(x))
    )


def _sinc(tracer: Tracer, x: Any) -> Any:
    return np.where(x == 0, 1.0, np.sin(np.pi * x) / (np.pi * x))


def _round(tracer: Tracer, a: Any, decimals: int = 0) -> Any:
    scale = 10.0 ** abs(decimals)
    return np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale


def _std(tracer: Tracer, a: Any, axis: Any = None, ddof: int = 0, keepdims: bool = False) -> Any:
    return np.sqrt(_var(tracer, a, axis, ddof, keepdims))


def _allclose(tracer: Tracer, a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    return np.all(_isclose(tracer, a, b, rtol, atol)).item()


FUNCTIONS: dict[Any, Rule] = {
    np.sum: reduction(np.add, 0.0),
    np.prod: reduction(np.multiply, 1.0),
    **dict.fromkeys((np.min, np.amin), reduction(np.minimum)),
    **dict.fromkeys((np.max, np.amax), reduction(np.maximum)),
    np.any: reduction(np.logical_or, False),
    np.all: reduction(np.logical_and, True),
    np.count_nonzero: lambda _, a, axis=None: np.sum(a != 0, axis=axis),
    np.ptp: lambda _, a, axis=None: np.max(a, axis=axis) - np.min(a, axis=axis),
    np.mean: _mean,
    np.var: _var,
    np.std: _std,
    np.clip: _clip,
    np.select: _select,
    np.argmin: _position_of(np.min),
    np.argmax: _position_of(np.max),
    np.sort: _sort,
    np.median: _median,
    np.take: _take,
    np.put: _put,
    np.searchsorted: _searchsorted,
    np.interp: _interp,
    np.isclose: _isclose,
    np.allclose: _allclose,
    np.nan_to_num: _nan_to_num,
    **dict.fromkeys((np.round, np.around), _round),
    np.fix: lambda _, x: np.trunc(x),
    np.sinc: _sinc,
    np.diff: _diff,
    np.polyval: _polyval,
    np.putmask: _putmask,
    np.argsort: _argsort,
    np.cumsum: _running(np.add),
    np.cumprod: _running(np.multiply),
    np.linspace: _linspace,
    np.pad: _pad,
    np.average: _average,
}
ON_ANY_TYPE = (np.any, np.all, np.select, np.take, np.put, np.putmask, np.pad, np.diff)
"""The functions whose rules get their arguments as they are."""
