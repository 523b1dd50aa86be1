"""Decides how a call of a NumPy function with traced arguments is carried out."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .functions import FUNCTIONS, reduction
from .linalg import LINALG
from .traced import Traced, Tracer, Untraceable, is_live, kind_of, plain
from .ufuncs import UFUNCS
from .unknown import Unknown

_RULES = UFUNCS | LINALG | FUNCTIONS
_SCIPY = {"expit": lambda _, x: 1 / (1 + np.exp(-x))}


def _named(names: str) -> list[Any]:
    return [getattr(np, name) for name in names.split()]


# These only move elements, so NumPy can do them on the refs. By function: its data arguments.
_MOVES: dict[Any, Sequence[int]] = {
    **dict.fromkeys(
        _named("""
            reshape ravel transpose swapaxes moveaxis squeeze expand_dims broadcast_to copy roll
            flip flipud fliplr rot90 tile repeat resize delete diag diagflat diagonal tril triu
            split hsplit vsplit array_split concatenate stack hstack vstack dstack column_stack
            block
        """),
        (0,),
    ),
    **dict.fromkeys(
        _named("atleast_1d atleast_2d atleast_3d broadcast_arrays meshgrid"), range(32)
    ),
    **dict.fromkeys(_named("append fill_diagonal copyto"), (0, 1)),
    np.insert: (0, 2),
}
_QUESTIONS = _named("shape ndim size")
_ALSO_ON_CONSTANTS = _named("put putmask asarray")
# Sums of products, which NumPy computes rightly on arrays of traced scalars.
_ELEMENT_BY_ELEMENT = [
    *_named("kron tensordot trapezoid"),
    np.linalg.matrix_power,
    np.linalg.multi_dot,
]
_ALL_DATA = _named("where clip interp polyval searchsorted")
_RAGGED = (np.select,)


def dispatch(tracer: Tracer, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if (out := kwargs.pop("out", None)) is not None:
        target, wanted = out[0] if isinstance(out, tuple) else out, kwargs.pop("where", None)
        result = dispatch(tracer, function, args, kwargs)
        return _into(target, result if wanted is None else np.where(wanted, result, target))
    if getattr(function, "__name__", "") == "at":
        raise Untraceable("a ufunc's `at` cannot be compiled. Write a `for` over the indices")
    if function in _QUESTIONS:
        first = args[0]
        return function(tracer.refs(first) if _has_traced(first) else first, *args[1:], **kwargs)
    for value in args:
        if isinstance(value, Unknown):
            return value.absorb(function, args)
    if function in _MOVES and args and _has_traced(args):
        return _move(tracer, function, args, kwargs)
    on_constants = function in _ALSO_ON_CONSTANTS and isinstance(args[0], Traced)
    if not (on_constants or is_live(args) or is_live(list(kwargs.values()))):
        result = function(*plain(tuple(args)), **{k: plain(v) for k, v in kwargs.items()})
        return assignable(tracer, result)
    if function in _ELEMENT_BY_ELEMENT:
        return tracer.array(function(*_objects(tuple(args)), **kwargs))
    if function not in _RAGGED:
        takes_sizes = (
            function not in UFUNCS and function not in LINALG and function not in _ALL_DATA
        )
        args = [_numeric(tracer, value, takes_sizes) for value in args]
    name = getattr(function, "__name__", "")
    rule = _RULES.get(function) or _SCIPY.get(name) or _ufunc_method(function)
    if rule is None:
        raise Untraceable(
            f"{name} of a signal cannot be compiled. Write it with arithmetic and the common "
            "NumPy functions, or call it in a Callback block"
        )
    if kwargs:
        try:
            inspect.signature(rule).bind(tracer, *args, **kwargs)
        except TypeError as error:
            raise Untraceable(f"{name} of a signal {error}. Leave it out") from None
    with np.errstate(all="ignore"):
        return rule(tracer, *args, **kwargs)


def assignable(tracer: Tracer, value: Any) -> Any:
    """An array as a traced constant, which signals can index and be assigned into."""
    if type(value) is np.ndarray and value.ndim and value.dtype.kind in "biuf" and value.size:
        return tracer.array(value)
    return value


def _has_traced(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_traced, value))
    return isinstance(value, Traced) or is_live(value)


def _numeric(tracer: Tracer, value: Any, takes_sizes: bool) -> Any:
    """Lists and plain arrays as traced ones. A tuple of integers may be a shape or axes."""
    is_sizes = (
        takes_sizes and isinstance(value, tuple) and all(isinstance(item, int) for item in value)
    )
    is_array = isinstance(value, list | tuple | np.ndarray) and not is_sizes
    return tracer.array(value) if is_array else value


def _objects(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_objects, value))
    return np.asarray(value, dtype=object) if isinstance(value, Traced) else value


def _into(target: Any, result: Any) -> Any:
    if not np.ndim(target):
        # `y += 1` on a scalar rebinds y, as it does for a float.
        return result
    if is_live(result) and not isinstance(target, Traced):
        raise Untraceable(
            "this array cannot take a signal. Write y = y + ..., or start from np.zeros"
        )
    target[...] = result
    return target


def _move(tracer: Tracer, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    data = [position for position in _MOVES[function] if position < len(args)]
    if any(is_live(value) for i, value in enumerate(args) if i not in data):
        raise Untraceable(f"only the data of np.{function.__name__} can be a signal")

    def refs(value: Any) -> Any:
        is_nested = isinstance(value, list | tuple) and len(value) > 0
        return [refs(item) for item in value] if is_nested else tracer.refs(value)

    def wrap(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(wrap, value))
        return None if value is None else tracer.wrap(value, kind_of([args[i] for i in data]))

    if function in (np.fill_diagonal, np.copyto) and not isinstance(args[0], Traced):
        raise Untraceable("this array cannot take a signal. Start from np.zeros")
    moved = [refs(value) if i in data else plain(value) for i, value in enumerate(args)]
    for key in kwargs.keys() & {"values", "val"}:
        kwargs[key] = refs(kwargs[key])
    kwargs.pop("dtype", None)
    return wrap(function(*moved, **kwargs))


def _ufunc_method(function: Any) -> Callable[..., Any] | None:
    ufunc = getattr(function, "__self__", None)
    if isinstance(ufunc, np.ufunc) and function.__name__ == "reduce":
        return lambda tracer, a, axis=0, **kwargs: reduction(ufunc)(tracer, a, axis, **kwargs)
    if isinstance(ufunc, np.ufunc) and function.__name__ == "outer":
        return lambda _, a, b: ufunc(np.reshape(a, np.shape(a) + (1,) * np.ndim(b)), b)
    return None
