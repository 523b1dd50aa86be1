"""NumPy's ufuncs in terms of the graph's operations. Each takes the tracer first."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .ops import COMPARISONS, ELEMENTWISE, EXACT, MATH
from .traced import Tracer, Untraceable, is_boolean, is_live, kind_of

Rule = Callable[..., Any]


def _direct(op: str) -> Rule:
    return lambda tracer, *values: tracer.apply(op, *values, kind="b" if op in COMPARISONS else "f")


def select(tracer: Tracer, condition: Any, a: Any, b: Any) -> Any:
    return tracer.apply("select", condition, a, b, kind=kind_of([a, b]))


def _truth(value: Any) -> Any:
    return value if is_boolean(value) else value != 0


def _and(tracer: Tracer, a: Any, b: Any) -> Any:
    return select(tracer, a, _truth(b), False)


def _or(tracer: Tracer, a: Any, b: Any) -> Any:
    return select(tracer, a, True, _truth(b))


def _add(tracer: Tracer, a: Any, b: Any) -> Any:
    # Two scalar comparisons count, as Python's do; in arrays NumPy takes + for `or`.
    if is_boolean([a, b]) and (np.ndim(a) or np.ndim(b)):
        return _or(tracer, a, b)
    return tracer.apply("add", a, b, kind="f" if kind_of([a, b]) == "f" else "i")


def _multiply(tracer: Tracer, a: Any, b: Any) -> Any:
    return (
        _and(tracer, a, b)
        if is_boolean([a, b])
        else tracer.apply("mul", a, b, kind=kind_of([a, b]))
    )


def _bitwise(rule: Rule) -> Rule:
    def on_booleans(tracer: Tracer, *values: Any) -> Any:
        if not all(map(is_boolean, values)):
            raise Untraceable(
                "& | ^ ~ work on comparisons. Put each in brackets: (a > 0) & (b > 0)"
            )
        return rule(tracer, *values)

    return on_booleans


def _extreme(beats: np.ufunc) -> Rule:
    def extreme(tracer: Tracer, a: Any, b: Any) -> Any:
        if not is_live(a):
            a, b = b, a
        # A NaN in `a` loses every comparison and stays; one in `b` needs its own test.
        return select(tracer, np.isnan(b), b, select(tracer, beats(b, a), b, a))

    return extreme


def _power(tracer: Tracer, base: Any, exponent: Any) -> Any:
    if np.ndim(exponent) or is_live(exponent):
        return tracer.apply("pow", base, exponent)
    if exponent == 0.5:
        return np.sqrt(base)
    if not (float(exponent).is_integer() and 1 <= abs(exponent) <= 8):
        return tracer.apply("pow", base, exponent)
    product = functools.reduce(np.multiply, [base * 1.0] * int(abs(exponent)))
    return product if exponent > 0 else 1 / product


def _remainder(tracer: Tracer, a: Any, b: Any) -> Any:
    rest = np.fmod(a, b)
    return np.where(rest == 0, np.copysign(0.0, b), np.where((rest < 0) != (b < 0), rest + b, rest))


def _floor_divide(tracer: Tracer, a: Any, b: Any) -> Any:
    return np.where(b == 0, a / b, np.rint((a - a % b) / b))


def _logaddexp(tracer: Tracer, a: Any, b: Any) -> Any:
    return np.where(a == b, a + np.log(2), np.maximum(a, b) + np.log1p(np.exp(-abs(a - b))))


_PRIMITIVES = (*MATH, *EXACT, *COMPARISONS, "sub", "div", "neg")
UFUNCS: dict[Any, Rule] = {
    **{ELEMENTWISE[op]: _direct(op) for op in _PRIMITIVES},
    np.add: _add,
    np.multiply: _multiply,
    np.power: _power,
    np.float_power: _power,
    np.remainder: _remainder,
    np.floor_divide: _floor_divide,
    np.divmod: lambda _, a, b: (a // b, a % b),
    np.absolute: _direct("fabs"),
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
    np.logical_and: _and,
    np.logical_or: _or,
    np.logical_xor: lambda _, a, b: _truth(a) != _truth(b),
    np.logical_not: lambda _, a: a == 0,
    np.bitwise_and: _bitwise(_and),
    np.bitwise_or: _bitwise(_or),
    np.bitwise_xor: _bitwise(_direct("ne")),
    np.invert: _bitwise(lambda _, a: a == 0),
}
