"""NumPy's functions that make an array, and so choose its dtype. Each takes the tracer first."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from .casts import cast, cast_number, check_dtype, computed_as, holds_exactly
from .python import PythonNumber, for_result_type, is_python_number
from .refusals import Untraceable
from .traced import Traced, Tracer, check_order, dtype_of, is_live, plain
from .ufuncs import Rule, select


def _where(tracer: Tracer, condition: Any, *choices: Any) -> Any:
    if len(choices) != 2:
        raise Untraceable("the size of this result would depend on a signal. Use np.where(c, a, b)")
    dtype = np.result_type(*(for_result_type(dtype_of(c), is_python_number(c)) for c in choices))
    if dtype == np.float32:
        # Choosing is exact in any width.
        fits = (is_live(c) and np.can_cast(dtype_of(c), dtype) for c in choices)
        choices = tuple(
            c if f else cast(tracer, c, dtype) for c, f in zip(choices, fits, strict=True)
        )
    else:
        check_dtype(dtype)
    return computed_as(tracer, select(tracer, condition, *choices), dtype)


def _array(
    tracer: Tracer,
    value: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = None,
    ndmin: int = 0,
) -> Any:
    check_order(order)
    if dtype is not None and np.dtype(dtype) != dtype_of(value):
        is_array = isinstance(value, Traced) and not isinstance(value, PythonNumber)
        value = (cast if is_array else cast_number)(tracer, value, np.dtype(dtype))
    value = tracer.array(value)
    if order and np.ndim(value):
        value = value.like(np.asarray(value.refs, order=order))
    value = np.reshape(value, (1,) * (ndmin - np.ndim(value)) + np.shape(value))
    return value.copy() if copy else value


def _astype(tracer: Tracer, x: Any, dtype: Any, *, copy: bool = True) -> Any:
    return x if not copy and np.dtype(dtype) == x.dtype else cast(tracer, x, dtype)


def _full(tracer: Tracer, shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    fill = cast(tracer, fill_value, dtype_of(fill_value) if dtype is None else dtype)
    return tracer.wrap(np.full(plain(shape), tracer.refs(fill)), dtype_of(fill))


def _full_like(
    tracer: Tracer, a: Any, fill_value: Any, dtype: Any = None, shape: Any = None
) -> Any:
    shape = np.shape(a) if shape is None else shape
    return _full(tracer, shape, fill_value, dtype_of(a) if dtype is None else dtype)


def _filled_like(value: float) -> Rule:
    return lambda tracer, a, dtype=None, *, shape=None: _full_like(tracer, a, value, dtype, shape)


class ArrayOfOne(Traced):
    """An array with no axes. Unlike a scalar it can be written, and all its names see that."""

    __slots__ = ()

    def sample(self) -> Any:
        return np.zeros((), self.dtype)

    def __setitem__(self, key: Any, value: Any) -> None:
        # A scalar that was read from it may share its refs.
        self.refs = self.refs.copy()
        super().__setitem__(key, value)


def as_made_by(tracer: Tracer, function: Any, result: Any) -> Any:
    """The result of a call in the user's code: an array, where NumPy makes one with no axes."""
    makes_arrays = function in CONSTRUCTORS or function in (np.zeros, np.ones, np.empty, np.copy)
    if not makes_arrays or function is np.astype or isinstance(result, ArrayOfOne):
        return result
    is_number = isinstance(result, Traced | np.ndarray | np.generic) and not result.ndim
    if not is_number or not (isinstance(result, Traced) or holds_exactly(np.asarray(result))):
        return result
    return ArrayOfOne(tracer, tracer.refs(result).copy(), result.dtype)


CONSTRUCTORS: dict[Any, Rule] = {
    np.array: _array,
    **dict.fromkeys((np.asarray, np.asanyarray), functools.partial(_array, copy=False)),
    np.ascontiguousarray: functools.partial(_array, copy=False, order="C", ndmin=1),
    np.astype: _astype,
    np.where: _where,
    np.full: _full,
    np.full_like: _full_like,
    **dict.fromkeys((np.zeros_like, np.empty_like), _filled_like(0)),
    np.ones_like: _filled_like(1),
}
