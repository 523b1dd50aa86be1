"""The types of block parameters, and their validation."""

from __future__ import annotations

import functools
import math
import types
import typing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import numpy.typing as npt
import pydantic
from pydantic import AfterValidator, BeforeValidator, PlainValidator, WithJsonSchema

from ..errors import shown, suggest
from .formula import PARAMETER, Formula, detached, map_leaves, read_formulas
from .timing import parse_time

REQUIRED: Any = object()

Signal = Any
"""What a block's methods take and return: NumPy values, or their stand-ins while compiling."""


def to_array(value: Any) -> Any:
    """A NumPy float, or a read-only float array."""
    try:
        array = np.array(value)
        if array.dtype.kind not in "biufUO" or value is None or not array.size:
            raise TypeError
        array = array.astype(float)
    except (TypeError, ValueError, OverflowError):
        raise ValueError("it should be a number, or a list of numbers in equal rows") from None
    array.flags.writeable = False
    return array[()] if array.ndim == 0 else array


def _as_given(value: Any) -> Any:
    """Like `to_array`, but booleans, and integers that come as an array, stay what they are."""
    floats, given = to_array(value), np.array(value)
    keeps = given.dtype.kind == "b" or (given.dtype.kind in "iu" and isinstance(value, np.ndarray))
    given.flags.writeable = False
    return given if keeps and given.ndim else floats


def _finite(value: Any) -> Any:
    if not np.isfinite(value).all():
        raise ValueError("it should be finite")
    return value


def _seconds(value: Any) -> Any:
    return float(parse_time(value)) if isinstance(value, str) and value != "inf" else value


def _positive(value: Any) -> Any:
    if np.any(value <= 0):
        raise ValueError("it should be greater than 0")
    return value


def _not_negative(value: Any) -> Any:
    if np.any(value < 0):
        raise ValueError("it should not be negative")
    return value


UNTRACED = "a function that is only ever called with numbers"
VERBATIM = "text in which $ is not a formula"
_NUMBERS = WithJsonSchema({"type": ["number", "array"]})
_TIME = WithJsonSchema({"type": ["number", "string"]})

Limit = Annotated[Any, PlainValidator(to_array), _NUMBERS]
"""A number or an array, which may be infinite."""
Array = Annotated[Limit, AfterValidator(_finite)]
"""A finite number or array."""
PositiveArray = Annotated[Array, AfterValidator(_positive)]
NonNegativeArray = Annotated[Array, AfterValidator(_not_negative)]
Positive = Annotated[float, AfterValidator(_finite), AfterValidator(_positive)]
Time = Annotated[float, BeforeValidator(_seconds), _TIME]
"""Seconds, also given as text such as `5 ms`."""
Duration = Annotated[Time, AfterValidator(_finite), AfterValidator(_positive)]
Delay = Annotated[Time, AfterValidator(_finite), AfterValidator(_not_negative)]


@dataclass(frozen=True)
class Field:
    """One parameter of a block type."""

    name: str
    annotation: Any
    default: Any = REQUIRED

    @functools.cached_property
    def adapter(self) -> pydantic.TypeAdapter[Any]:
        config = pydantic.ConfigDict(arbitrary_types_allowed=True)
        # Wrapped, since pydantic refuses a config beside a bare dataclass or model.
        wrapped: Any = types.GenericAlias(tuple, _with_arrays(self.annotation))
        return pydantic.TypeAdapter(wrapped, config=config)

    @functools.cached_property
    def _parts(self) -> list[Any]:
        parts = [self.annotation]
        for part in parts:
            parts.extend(typing.get_args(part))
            if type(part).__name__ == "TypeAliasType" and not any(
                p is part.__value__ for p in parts
            ):
                parts.append(part.__value__)
        return parts

    @functools.cached_property
    def has_own_validator(self) -> bool:
        """Whether its rule may be more than a type and bounds."""
        functions = (getattr(part, "func", None) for part in self._parts)
        return any(f and getattr(f, "__module__", "") != __name__ for f in functions)

    @functools.cached_property
    def is_traced(self) -> bool:
        return not any(part is UNTRACED for part in self._parts)

    @property
    def is_path(self) -> bool:
        return any(part is Path for part in self._parts)

    def read(self, value: Any) -> Any:
        """A copy of `value` with its formulas parsed. In text only a lone `$name` is one."""
        if any(part is VERBATIM for part in self._parts):
            return value
        if any(part is str or part is Path for part in self._parts):
            return map_leaves(detached(value), _lone_parameter)
        return read_formulas(value)

    def validate(self, value: Any) -> Any:
        if isinstance(value, list) and getattr(self.default, "dtype", None) == np.dtype(int):
            # Indices in a file are a list, but should be what the default is.
            value = np.array(value)
        # A validator may convert in place, and the block keeps the value as it was given.
        value = detached(value) if self.has_own_validator else value
        try:
            (valid,) = self.adapter.validate_python((value,))
        except pydantic.ValidationError as error:
            raise ValueError(self._explain(value, error)) from None
        map_leaves(valid, _refuse_nan)
        return valid

    def _explain(self, value: Any, error: pydantic.ValidationError) -> str:
        first = error.errors()[0]
        if first["type"] == "literal_error":
            choices = [part for part in self._parts if isinstance(part, str)]
            return f"it is not a known choice. {suggest(value, choices)}"
        return first["msg"].removeprefix("Value error, ").replace("Input should", "it should")


def _lone_parameter(value: Any) -> Any:
    return Formula(value) if isinstance(value, str) and PARAMETER.fullmatch(value) else value


def _refuse_nan(value: Any) -> None:
    is_floats = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    if (isinstance(value, float) and math.isnan(value)) or (is_floats and np.isnan(value).any()):
        raise ValueError(f"{shown(value)} holds NaN. Give a number")


def _with_arrays(annotation: Any) -> Any:
    """`annotation` with NumPy's array types replaced by one that also takes lists."""
    origin = typing.get_origin(annotation)
    name = getattr(origin, "__name__", "")
    if annotation in (np.ndarray, npt.ArrayLike) or name in ("ndarray", "NDArray"):
        return Annotated[Any, PlainValidator(_as_given), _NUMBERS]
    if origin in (typing.Union, types.UnionType):
        return typing.Union[tuple(map(_with_arrays, typing.get_args(annotation)))]  # noqa: UP007
    return annotation
