"""Carries out a call of a NumPy function with traced arguments, or refuses it.

A rule computes the numbers. NumPy itself, asked about zeros of the same types, says which dtype and
shape the result has and whether the call is valid at all.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import casts, indexing, python
from .arguments import in_standard_form
from .constructors import CONSTRUCTORS, ArrayOfOne
from .functions import FUNCTIONS, ON_ANY_TYPE, reduction
from .linalg import LINALG
from .moves import MOVES, move, named
from .refusals import Untraceable, as_on_numbers
from .traced import FLOAT, Traced, Tracer, dtype_of, foreign, is_live, laid_out_as, plain
from .ufuncs import ON_FLOATS, UFUNCS, Rule, apply_ufunc
from .unknown import Unknown

_OF_TRACED: dict[Any, Rule] = {
    operator.getitem: indexing.get_item,
    operator.setitem: indexing.set_item,
    round: python.rounded,
    np.generic.item: python.to_python,
}
"""The methods of a traced array that are written elsewhere."""
_SCIPY = {"expit": lambda _, x: 1 / (1 + np.exp(-x))}
_QUESTIONS = named("shape ndim size isscalar iterable iscomplexobj isrealobj")
_ALSO_ON_CONSTANTS = named("put putmask astype asarray asanyarray ascontiguousarray")
"""They write into their first argument, or may return it."""
_SUMS = named("sum prod cumsum cumprod trace")
_MAY_GROW = named("""
    prod cumprod dot vdot inner outer cross einsum convolve polyval kron tensordot round around
""")


def _on_objects(function: Any) -> Rule:
    """The rule of a sum of products, which NumPy computes rightly on arrays of traced scalars."""

    def objects(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(objects, value))
        return np.asarray(value, dtype=object) if isinstance(value, Traced) else value

    def rule(tracer: Tracer, *args: Any, **kwargs: Any) -> Any:
        options = {name: objects(value) for name, value in kwargs.items()}
        return tracer.array(function(*objects(args), **options))

    return rule


_SUMS_OF_PRODUCTS = [*named("kron tensordot trapezoid"), np.linalg.multi_dot]
_RULES = (
    UFUNCS
    | LINALG
    | FUNCTIONS
    | {function: _on_objects(function) for function in _SUMS_OF_PRODUCTS}
)


def dispatch(tracer: Tracer, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if function in ON_FLOATS and not kwargs and _are_float_signals(function, args):
        # Most calls are of this kind, which needs none of the questions below.
        with np.errstate(all="ignore"):
            return _in_numpys_layout(UFUNCS[function](tracer, *args), function, args, kwargs)
    if function in _OF_TRACED:
        return _OF_TRACED[function](tracer, *args)
    is_ufunc = isinstance(function, np.ufunc)
    if getattr(function, "__name__", "") == "at":
        raise Untraceable("a ufunc's `at` cannot be compiled. Write a `for` over the indices")
    if not _has_traced(args) and not _has_traced(list(kwargs.values())):
        return assignable(tracer, function(*args, **kwargs))
    args, kwargs = in_standard_form(function, args, kwargs)
    if (out := kwargs.pop("out", None)) is not None:
        return _into(tracer, out, function, args, kwargs)
    if function in _QUESTIONS:
        return function(_example(args[0]), *args[1:], **kwargs)
    for value in args:
        if isinstance(value, Unknown):
            return value.absorb(function, [*args, *kwargs.values()])
    if function in MOVES:
        return move(tracer, function, args, kwargs)
    on_constants = function in _ALSO_ON_CONSTANTS and isinstance(args[0], Traced)
    if not (on_constants or is_live(args) or is_live(kwargs)):
        return _of_constants(tracer, function, args, kwargs)
    rule = _rule(function)
    with np.errstate(all="ignore"):
        if is_ufunc:
            result = apply_ufunc(tracer, function, rule, args, kwargs)
        elif function in CONSTRUCTORS:
            _check_options(function, rule, args, kwargs)
            result = rule(tracer, *args, **kwargs)
        else:
            result = _apply_function(tracer, function, rule, args, kwargs)
        return _in_numpys_layout(result, function, args, kwargs)


def _in_numpys_layout(
    result: Any, function: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """The result of a transposed operand lies transposed in memory, which a write can reveal."""
    if type(result) is not Traced or result.ndim < 2 or not result.tracer.guarded:
        return result
    operands = [value.refs if isinstance(value, Traced) else value for value in args]
    arrays = [value for value in operands if isinstance(value, np.ndarray)]
    is_plain = "order" not in kwargs and all(array.flags.c_contiguous for array in arrays)
    if is_plain or any(np.may_share_memory(result.refs, array) for array in arrays):
        return result
    expected = _numpys_result(function, list(args), kwargs)
    return result if expected is None else result.like(laid_out_as(expected, result.refs))


def _are_float_signals(ufunc: np.ufunc, args: Sequence[Any]) -> bool:
    """Whether the operands are a float64 signal, and otherwise float64 values or plain numbers."""
    has_signal = False
    for value in args:
        if type(value) is Traced and value.dtype is FLOAT:
            has_signal = has_signal or is_live(value)
        elif type(value) not in (float, int, np.float64):
            return False
    return has_signal and len(args) == ufunc.nin


def _of_constants(tracer: Tracer, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    values = plain(args)
    result = function(*values, **{name: plain(value) for name, value in kwargs.items()})
    for traced, copy in zip(args, values, strict=True):
        is_view = isinstance(result, np.ndarray) and isinstance(traced, Traced)
        if is_view and np.may_share_memory(result, copy):
            # It is a view of a copy, and would miss a later write.
            traced.refs.flags.writeable = False
    return assignable(tracer, result)


def assignable(tracer: Tracer, value: Any) -> Any:
    """An array as a traced constant, which signals can index and be assigned into."""
    if type(value) is not np.ndarray or not value.ndim or not value.size:
        return value
    if not casts.holds_exactly(value):
        return value
    constant = tracer.wrap(laid_out_as(value, tracer.refs(value)), value.dtype)
    constant.refs.flags.writeable = value.flags.writeable
    return constant


def _has_traced(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_traced, value))
    return isinstance(value, Traced) or is_live(value)


def _rule(function: Any) -> Rule:
    name, ufunc = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    if rule := _RULES.get(function) or CONSTRUCTORS.get(function) or _SCIPY.get(name):
        return rule
    if isinstance(ufunc, np.ufunc) and name == "reduce":
        return lambda tracer, a, axis=0, *, keepdims=False: reduction(ufunc, ufunc.identity)(
            tracer, a, axis=axis, keepdims=keepdims
        )
    if isinstance(ufunc, np.ufunc) and name == "outer":
        return lambda _, a, b: ufunc(np.reshape(a, np.shape(a) + (1,) * np.ndim(b)), b)
    raise Untraceable(
        f"{name} of a signal cannot be compiled. Write it with arithmetic and the common "
        "NumPy functions, or call it in a Callback block"
    )


_signature: Callable[[Rule], inspect.Signature] = functools.lru_cache(256)(inspect.signature)


def _check_options(function: Any, rule: Rule, args: list[Any], kwargs: dict[str, Any]) -> None:
    try:
        _signature(rule).bind(None, *args, **kwargs)
    except TypeError as error:
        raise Untraceable(
            f"{function.__name__} of a signal {error}. Write that step without it, or move it to "
            "a Callback block"
        ) from None


def _apply_function(
    tracer: Tracer, function: Any, rule: Rule, args: list[Any], kwargs: dict[str, Any]
) -> Any:
    options = dict(kwargs)
    # A sum in a dtype is the sum of the elements in that dtype.
    is_sum = function in _SUMS and options.pop("dtype", None) is not None
    if options.get("dtype") is not None and np.dtype(options["dtype"]) == FLOAT:
        del options["dtype"]
    _check_options(function, rule, args, options)
    expected = _numpys_result(function, args, kwargs)
    if is_sum:
        args = [casts.cast(tracer, args[0], kwargs["dtype"]), *args[1:]]
    if function is np.trapezoid and dtype_of(args[0]).itemsize < 8:
        raise Untraceable("trapezoid adds in its values' own type. Make them floats first")
    if function not in ON_ANY_TYPE:
        args = [_as_floats(tracer, value) for value in args]
    result = rule(tracer, *args, **options)
    if expected is None or result is None:
        return result
    if np.shape(result) != np.shape(expected):
        raise Untraceable(
            f"{function.__name__} of a signal cannot be compiled for these shapes. "
            "Call it for one vector or matrix at a time"
        )
    dtype = dtype_of(expected)
    casts.check_dtype(dtype)
    if dtype.kind in "iu" and function in _MAY_GROW:
        casts.check_product(tracer, result, dtype)
        result = casts.unsigned_zero(tracer, result)
    return casts.computed_as(tracer, result, dtype)


def _as_floats(tracer: Tracer, value: Any) -> Any:
    is_ragged = isinstance(value, list | tuple) and len({np.shape(item) for item in value}) > 1
    if is_ragged:
        return [_as_floats(tracer, item) for item in value]
    is_array = isinstance(value, Traced) or (not isinstance(value, str) and np.ndim(value))
    return tracer.floats(value) if is_array else value


def _numpys_result(function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """What NumPy gives for numbers of these types. None if that depends on their values."""
    options = {name: _example(value) for name, value in kwargs.items()}
    try:
        result = function(*_example(args), **options)
    except (np.linalg.LinAlgError, ZeroDivisionError, IndexError):
        return None
    except (TypeError, ValueError) as error:
        raise as_on_numbers(error) from None
    if isinstance(result, np.ndarray) and type(result) is not np.ndarray:
        raise foreign(result)
    return result


def _example(value: Any) -> Any:
    """Plain numbers of the same type and shape. A constant is itself."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        return np.array(_example(value.tolist()))
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_example, value))
    if isinstance(value, Traced):
        return value.sample() if is_live(value) else value.known()
    return value


def _into(tracer: Tracer, out: Any, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    target, *others = out if isinstance(out, tuple) else (out,)
    is_ufunc = isinstance(function, np.ufunc)
    wanted = kwargs.pop("where", None) if is_ufunc or function is np.clip else None
    result = dispatch(tracer, function, args, kwargs)
    is_scalar = not np.ndim(target) and not isinstance(target, ArrayOfOne)
    if is_ufunc and wanted is None and target is args[0] and is_scalar:
        # `y += 1` on a scalar rebinds y.
        return result
    if others or is_scalar:
        raise Untraceable("this `out` cannot take a signal. Use the function's result")
    if isinstance(target, Traced) or is_live([result, wanted]):
        indexing.stored(tracer, target, result)
    if not np.can_cast(dtype_of(result), target.dtype, "same_kind"):
        message = f"cannot cast the result from {dtype_of(result)} to {target.dtype}"
        raise as_on_numbers(TypeError(f"{message}. Give the array dtype=float"))
    if dtype_of(result) != target.dtype:
        result = casts.cast(tracer, result, target.dtype)
    target[...] = result if wanted is None else np.where(wanted, result, target)
    return target
