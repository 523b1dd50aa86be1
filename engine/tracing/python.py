"""Python's own numbers, and stand-ins for the builtins that would not hand a signal over.

`float(u)` is no NumPy float: dividing it by zero raises, and its comparisons add up as integers.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .casts import cast, cast_number, computed_as, unsigned_zero
from .frames import may_be_caught
from .refusals import Untraceable, as_on_numbers
from .traced import BOOL, FLOAT, INT, PYTHON_NUMBERS, DType, Traced, Tracer, dtype_of, is_live

_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod, divmod)
_ON_BOOLEANS = (operator.and_, operator.or_, operator.xor)
_MOST_DIGITS = 11
"""Up to here a power of ten has 26 bits, so its product with half a float is exact."""


class PythonNumber(Traced):
    """A signal that is a `bool`, an `int` or a `float` of Python's."""

    __slots__ = ()

    def sample(self) -> Any:
        return super().sample().item()

    def __neg__(self) -> Any:
        return to_python(self.tracer, -_for_arithmetic(self))

    def __pos__(self) -> Any:
        return to_python(self.tracer, _for_arithmetic(self))

    def __abs__(self) -> Any:
        return to_python(self.tracer, abs(_for_arithmetic(self)))

    def __invert__(self) -> Any:
        if self.dtype == BOOL:
            raise Untraceable("~ makes -1 or -2 of Python's own booleans. Write `not`")
        return to_python(self.tracer, ~_for_arithmetic(self))


def is_python_number(value: Any) -> bool:
    return type(value) in PYTHON_NUMBERS or isinstance(value, PythonNumber)


def for_result_type(dtype: DType, is_python: bool) -> Any:
    """What to give `np.result_type`. Python's numbers go as values, to take the other's width."""
    return dtype.type().item() if is_python else dtype


def to_python(tracer: Tracer, value: Any) -> Any:
    """`value.item()`, for a scalar."""
    if not is_live(value):
        return np.asarray(value).item()
    dtype = {"b": BOOL, "f": FLOAT}.get(value.dtype.kind, INT)
    if dtype == BOOL and tracer.guarded and tracer.branches_on_booleans:
        return bool(value)
    return PythonNumber(tracer, value.refs, dtype)


def _for_arithmetic(value: Any) -> Any:
    """A Python number as one that NumPy computes with alike. A bool is an integer to Python."""
    if isinstance(value, PythonNumber):
        return Traced(value.tracer, value.refs, np.promote_types(value.dtype, INT))
    return int(value) if isinstance(value, bool) else value


def _operate(tracer: Tracer, operation: Any, left: Any, right: Any) -> Any:
    if operation in _ON_BOOLEANS and dtype_of([left, right]) == BOOL:
        return to_python(tracer, operation(tracer.array(left), tracer.array(right)))
    a, b = _for_arithmetic(left), _for_arithmetic(right)
    if operation in _DIVISIONS and tracer.guarded:
        tracer.raise_if(b == 0, ZeroDivisionError("division by zero"))
    if operation is divmod:
        return tuple(to_python(tracer, part) for part in divmod(a, b))
    is_whole = dtype_of([a, b]) == INT
    if operation is pow:
        # The sign of the exponent decides the type. Where no branch can be taken, it is float.
        is_whole = is_whole and (tracer.guarded or not is_live(b)) and bool(b >= 0)
    if is_whole and operation in (pow, operator.mul):
        # Python's integers do not overflow, and a large one is near enough to its float.
        value = operation(tracer.floats(a), tracer.floats(b))
        value = unsigned_zero(tracer, np.rint(value) if operation is pow else value)
        return to_python(tracer, computed_as(tracer, value, INT))
    return to_python(tracer, _power(tracer, a, b) if operation is pow else operation(a, b))


def _power(tracer: Tracer, base: Any, exponent: Any) -> Any:
    power = (base * 1.0) ** exponent
    if not tracer.guarded:
        return power
    tracer.raise_if(
        np.logical_and(base == 0, exponent < 0), ZeroDivisionError("0 has no negative power")
    )
    tracer.fail_if(
        np.logical_and(base < 0, exponent != np.floor(exponent)),
        ValueError("Python's power of a negative number is complex. Take that of its abs()"),
    )
    # Of a fixed power, such as a square, only a run that has long diverged overflows.
    if may_be_caught() or is_live(exponent):
        overflows = np.isinf(power) & np.isfinite(base) & np.isfinite(exponent)
        tracer.raise_if(overflows, OverflowError("a power is out of range"))
    return power


def _operator(name: str, operation: Any, is_reflected: bool = False) -> Callable[..., Any]:
    as_numpy = getattr(Traced, name)

    def method(self: PythonNumber, other: Any) -> Any:
        if isinstance(other, list | tuple):
            raise Untraceable("Python does not combine a number with a list. Make that an np.array")
        if not is_python_number(other):
            return as_numpy(self, other)
        return _operate(self.tracer, operation, *((other, self) if is_reflected else (self, other)))

    return method


for _name in "lt le eq ne gt ge".split():
    setattr(PythonNumber, f"__{_name}__", _operator(f"__{_name}__", getattr(operator, _name)))
for _name in "add sub mul truediv floordiv mod divmod pow and or xor".split():
    _operation = {"divmod": divmod, "pow": pow}.get(_name) or getattr(operator, f"__{_name}__")
    setattr(PythonNumber, f"__{_name}__", _operator(f"__{_name}__", _operation))
    setattr(PythonNumber, f"__i{_name}__", _operator(f"__{_name}__", _operation))
    setattr(PythonNumber, f"__r{_name}__", _operator(f"__r{_name}__", _operation, True))


def rounded(tracer: Tracer, value: Traced, digits: int | None) -> Any:
    """The builtin `round`."""
    if value.ndim:
        raise as_on_numbers(TypeError("round takes one number. Use np.round for an array"))
    if digits is None:
        return _convert(int, np.rint(tracer.floats(value)))
    if not isinstance(value, PythonNumber):
        return np.round(value, digits)
    if value.dtype != FLOAT:
        return to_python(tracer, np.round(_for_arithmetic(value), digits))
    if not 0 <= digits <= _MOST_DIGITS:
        raise Untraceable(f"round of a signal takes 0 to {_MOST_DIGITS} digits. Use np.round")
    # Python rounds the exact product, so at a tie its rounding error decides (Dekker, 1971).
    x, scale = tracer.floats(value), 10.0**digits
    product, split = x * scale, x * (2.0**27 + 1)
    high = split - (split - x)
    error = (high * scale - product) + (x - high) * scale
    is_tie = product - np.floor(product) == 0.5
    return to_python(tracer, np.rint(product + np.where(is_tie, np.sign(error) / 4, 0)) / scale)


def _convert(kind: type, value: Any) -> Any:
    """`float(value)`, `int(value)` or the like of NumPy's, for a signal."""
    tracer, dtype = _tracer_of(value), np.dtype(kind)
    if kind not in PYTHON_NUMBERS:
        if isinstance(value, Traced) and value.ndim and value.dtype == dtype:
            return value
        is_number = isinstance(value, PythonNumber | list | tuple)
        return (cast_number if is_number else cast)(tracer, value, dtype)
    if np.size(value) != 1 or not isinstance(value, Traced):
        raise as_on_numbers(TypeError(f"{kind.__name__} takes one number. Use x.astype on arrays"))
    number = Traced(tracer, value.refs.reshape(()), value.dtype)
    if kind is int and number.dtype == FLOAT and tracer.guarded:
        if may_be_caught():
            tracer.raise_if(np.isinf(number), OverflowError("infinity is no integer"))
        tracer.raise_if(~np.isfinite(number), ValueError("NaN or infinity is no integer"))
    return to_python(tracer, cast(tracer, number, dtype))


def _tracer_of(value: Any) -> Tracer:
    """The tracer of a live value, which may be a list."""
    while not isinstance(value, Traced):
        value = next(filter(is_live, value))
    return value.tracer


def stand_in_type(kind: type, call: Callable[..., Any]) -> Any:
    """A type that is called as `call`, and otherwise passes for `kind`, also as a dtype."""

    class StandInType(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return call(*args, **kwargs)

        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(as_numbers(value), kind)

        def __subclasscheck__(cls, other: type) -> bool:
            return other is cls or issubclass(other, kind)

        def __getattr__(cls, name: str) -> Any:
            return np.dtype(kind) if name == "dtype" else getattr(kind, name)

        def __eq__(cls, other: object) -> bool:
            return other is cls or other == kind

        def __hash__(cls) -> int:
            return hash(kind)

    return StandInType(kind.__name__, (), {"__wrapped__": kind})


@functools.cache
def number_type(kind: type) -> Any:
    """The stand-in for `float`, `int`, `np.int16` and their like."""

    def call(value: Any = 0, *args: Any, **kwargs: Any) -> Any:
        return _convert(kind, value) if is_live(value) else kind(value, *args, **kwargs)

    return stand_in_type(kind, call)


def as_numbers(value: Any) -> Any:
    """A value of the type that this one has when the block runs on numbers."""
    return value.sample() if isinstance(value, Traced) else value


def _extreme(builtin: Any, beats: np.ufunc) -> Callable[..., Any]:
    """`min` or `max` as a chain of selects, where the builtin would branch at each item."""

    def extreme(*args: Any, **kwargs: Any) -> Any:
        items = list(args[0] if len(args) == 1 else args)
        if kwargs or not is_live(items) or any(isinstance(i, tuple) or np.ndim(i) for i in items):
            return builtin(items, **kwargs)
        # The result has the type of the item that wins, which a select cannot follow.
        kinds = {type(as_numbers(item)) for item in items}
        is_narrow = any(d != BOOL and d.itemsize < 8 for d in map(dtype_of, items))
        if len(kinds) > 1 and (is_narrow or may_be_caught()):
            return builtin(items)
        best = functools.reduce(lambda best, item: np.where(beats(item, best), item, best), items)
        return to_python(_tracer_of(items), best) if all(map(is_python_number, items)) else best

    return extreme


BUILTINS = {
    "float": number_type(float),
    "int": number_type(int),
    "min": _extreme(min, np.less),
    "max": _extreme(max, np.greater),
    "hasattr": lambda value, name: hasattr(as_numbers(value), name),
}


def _indexable(kind: Any) -> type:
    def item(self: Any, key: Any) -> Any:
        if not is_live(key):
            return kind.__getitem__(self, key)
        # To a list, Python's bool is the index 0 or 1, where an array would take it for a mask.
        picked = key.tracer.array(self)[_for_arithmetic(key)]
        return to_python(key.tracer, picked) if all(map(is_python_number, self)) else picked

    return type(kind.__name__, (kind,), {"__getitem__": item, "__slots__": ()})


INDEXABLE = {kind: _indexable(kind) for kind in (list, tuple)}
"""Lists and tuples that take a signal as an index."""
