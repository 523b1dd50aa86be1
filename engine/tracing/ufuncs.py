"""NumPy's ufuncs in terms of the graph's operations. Each rule takes the tracer first."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ir.ops import COMPARISONS, EXACT, MATH, Op
from . import casts
from .python import is_python_number
from .refusals import Untraceable, as_on_numbers
from .traced import BOOL, FLOAT, DType, Traced, Tracer, dtype_of, foreign, is_boolean, is_live

Rule = Callable[..., Any]
_MAY_GROW = (np.multiply, np.square, np.power, np.matmul)
_MAY_GIVE_MINUS_ZERO = (*_MAY_GROW, np.negative, np.floor_divide, np.fmod, np.reciprocal)
_INTEGER_DIVISIONS = (np.floor_divide, np.remainder, np.fmod)


def apply_ufunc(
    tracer: Tracer, ufunc: np.ufunc, rule: Rule, operands: Sequence[Any], options: dict[str, Any]
) -> Any:
    """Apply a rule, which is written for floats, in the dtype that NumPy chooses."""
    for name, value in options.items():
        if name != "dtype" or value is None or np.dtype(value) != FLOAT:
            raise Untraceable(
                f"{ufunc.__name__} of a signal cannot be compiled with this `{name}`"
                ". Write that step without it"
            )
    if options:
        operands = [tracer.floats(value) for value in operands]
    given = tuple(map(_promotion_type, operands))
    loop, result = _dtypes(ufunc, given)
    if ufunc is np.divmod:
        return np.floor_divide(*operands), np.remainder(*operands)
    if loop == BOOL and ufunc in _ON_BOOLEANS:
        return _ON_BOOLEANS[ufunc](tracer, *map(tracer.array, operands))
    numbers = [_as_floats(tracer, value) for value in operands]
    if result.kind not in "iu":
        return casts.computed_as(tracer, rule(tracer, *numbers), result)
    for value in filter(is_python_number, operands):
        casts.cast_number(tracer, value, result)
    return casts.computed_as(tracer, _on_integers(tracer, ufunc, rule, numbers, result), result)


def _promotion_type(value: Any) -> Any:
    """What NumPy's promotion sees. A Python number takes the other operand's width."""
    is_array = isinstance(value, Traced | np.generic) or type(value) in (np.ndarray, np.memmap)
    if not is_array and hasattr(value, "__array_priority__"):
        raise foreign(value)
    dtype = dtype_of(value)
    if is_python_number(value) and dtype != BOOL:
        return float if dtype == FLOAT else int
    return dtype


def _dtypes(ufunc: np.ufunc, given: tuple[Any, ...]) -> tuple[DType, DType]:
    """The dtype that NumPy computes in, and that of its result."""
    try:
        dtypes = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))
    except TypeError as error:
        raise as_on_numbers(error) from None
    # Two of Python's integers are compared as objects.
    loop = dtypes[-1] if given == (int, int) else dtypes[0]
    casts.check_dtype(loop)
    return loop, dtypes[-1]


def _as_floats(tracer: Tracer, value: Any) -> Any:
    is_ready = type(value) in (Traced, np.float64) and value.dtype == FLOAT
    return value if is_ready else tracer.floats(value)


def _on_integers(
    tracer: Tracer, ufunc: np.ufunc, rule: Rule, numbers: list[Any], dtype: DType
) -> Any:
    if ufunc is np.power and (tracer.guarded or not is_live(numbers[1])):
        tracer.raise_if(numbers[1] < 0, ValueError("integers have no negative powers"))
    value = rule(tracer, *numbers)
    if ufunc is np.power:
        value = np.rint(value)
    elif ufunc is np.reciprocal:
        value = np.trunc(value)
    elif ufunc in _INTEGER_DIVISIONS:
        value = np.where(numbers[1] == 0, 0.0, value)
    if ufunc in _MAY_GROW:
        casts.check_product(tracer, value, dtype)
    elif ufunc in (np.remainder, np.fmod) or (ufunc is np.subtract and all(map(is_live, numbers))):
        # The last digits are all that is left.
        casts.check_exact(tracer, numbers[0])
    by_negative = ufunc is np.remainder and (is_live(numbers[1]) or np.any(numbers[1] < 0))
    if by_negative or ufunc in _MAY_GIVE_MINUS_ZERO:
        return casts.unsigned_zero(tracer, value)
    return value


def _direct(op: Op) -> Rule:
    dtype = BOOL if op in COMPARISONS else FLOAT
    return lambda tracer, *values: tracer.apply(op, *values, dtype=dtype)


def select(tracer: Tracer, condition: Any, a: Any, b: Any) -> Any:
    return tracer.apply(Op.SELECT, condition, a, b, dtype=BOOL if is_boolean([a, b]) else FLOAT)


def _truth(value: Any) -> Any:
    return value if is_boolean(value) else value != 0


def _and(tracer: Tracer, a: Any, b: Any) -> Any:
    return select(tracer, a, _truth(b), False)


def _or(tracer: Tracer, a: Any, b: Any) -> Any:
    return select(tracer, a, True, _truth(b))


def _complement(tracer: Tracer, integer: Any) -> Any:
    return -1 - integer


def _refuse_bits(*_: Any) -> Any:
    raise Untraceable(
        "& | ^ << >> compile on comparisons only. Put each in brackets: (a > 0) & (b > 0). "
        "For the bits of an integer, write n % 256 and n // 256"
    )


def _extreme(beats: np.ufunc) -> Rule:
    def extreme(tracer: Tracer, a: Any, b: Any) -> Any:
        if not is_live(a):
            a, b = b, a
        # A NaN in `a` loses every comparison and stays; one in `b` needs its own test.
        return select(tracer, np.isnan(b), b, select(tracer, beats(b, a), b, a))

    return extreme


def _power(tracer: Tracer, base: Any, exponent: Any) -> Any:
    if np.ndim(exponent) or is_live(exponent):
        return tracer.apply(Op.POW, base, exponent)
    if exponent == 0.5:
        return np.sqrt(base)
    if not (float(exponent).is_integer() and 1 <= abs(exponent) <= 8):
        return tracer.apply(Op.POW, base, exponent)
    product = functools.reduce(np.multiply, [base] * int(abs(exponent)))
    return product.copy() if exponent > 0 else 1 / product


def _remainder(tracer: Tracer, a: Any, b: Any) -> Any:
    rest = np.fmod(a, b)
    return np.where(rest == 0, np.copysign(0.0, b), np.where((rest < 0) != (b < 0), rest + b, rest))


def _floor_divide(tracer: Tracer, a: Any, b: Any) -> Any:
    rest = np.fmod(a, b)
    is_below = (rest != 0) & ((rest < 0) != (b < 0))
    return np.where(b == 0, a / b, np.rint((a - rest) / b) - is_below)


def _logaddexp(tracer: Tracer, a: Any, b: Any) -> Any:
    return np.where(a == b, a + np.log(2), np.maximum(a, b) + np.log1p(np.exp(-abs(a - b))))


_PRIMITIVES = (*MATH, *EXACT, *COMPARISONS, Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.NEG)
_LOGICAL: dict[Any, Rule] = {
    np.logical_and: _and,
    np.logical_or: _or,
    np.logical_xor: lambda _, a, b: _truth(a) != _truth(b),
    np.logical_not: lambda _, a: a == 0,
}
_ON_BOOLEANS: dict[Any, Rule] = {
    **_LOGICAL,
    np.bitwise_and: _and,
    np.multiply: _and,
    np.bitwise_or: _or,
    np.add: _or,
    np.bitwise_xor: _direct(Op.NE),
    np.invert: lambda _, a: a == 0,
}
ON_FLOATS: dict[Any, Rule] = {
    **{op.function: _direct(op) for op in _PRIMITIVES},
    np.power: _power,
    np.float_power: _power,
    np.remainder: _remainder,
    np.floor_divide: _floor_divide,
    np.divmod: lambda _, a, b: (a // b, a % b),
    np.absolute: _direct(Op.FABS),
    np.positive: lambda _, a: a.copy(),
    np.conjugate: lambda _, a: a.copy(),
    np.square: lambda _, a: a * a,
    np.reciprocal: lambda _, a: 1 / a,
    np.greater: lambda _, a, b: np.less(b, a),
    np.greater_equal: lambda _, a, b: np.less_equal(b, a),
    np.minimum: _extreme(np.less),
    np.maximum: _extreme(np.greater),
    np.fmin: lambda _, a, b: np.where((b < a) | np.isnan(a), b, a),
    np.fmax: lambda _, a, b: np.where((b > a) | np.isnan(a), b, a),
    np.sign: lambda _, a: np.where(a > 0, 1.0, np.where(a < 0, -1.0, abs(a))),
    np.signbit: lambda _, a: np.copysign(1.0, a) < 0,
    np.heaviside: lambda _, a, at_zero: np.where(a == 0, at_zero, np.maximum(np.sign(a), 0)),
    np.isnan: lambda _, a: a != a,
    np.isinf: lambda _, a: abs(a) == np.inf,
    np.isfinite: lambda _, a: abs(a) < np.inf,
    np.deg2rad: lambda _, a: a * (np.pi / 180),
    np.radians: lambda _, a: a * (np.pi / 180),
    np.rad2deg: lambda _, a: a * (180 / np.pi),
    np.degrees: lambda _, a: a * (180 / np.pi),
    np.logaddexp: _logaddexp,
    **_LOGICAL,
}
UFUNCS: dict[Any, Rule] = {
    **ON_FLOATS,
    np.invert: _complement,
    np.bitwise_and: _refuse_bits,
    np.bitwise_or: _refuse_bits,
    np.bitwise_xor: _refuse_bits,
    np.left_shift: _refuse_bits,
    np.right_shift: _refuse_bits,
}
