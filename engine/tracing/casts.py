"""NumPy's dtypes on a graph of float64.

Booleans are 0 and 1. Integers of 32 bits or fewer wrap around as NumPy's do. Others are exact below
2**53 and rounded above, which ends the run where it would matter. Floats of another width cannot be
computed.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .refusals import Untraceable
from .traced import BOOL, FLOAT, DType, Tracer, dtype_of, is_live, plain

EXACT_BELOW = 2.0**53


def check_dtype(dtype: DType) -> None:
    if dtype.hasobject:
        raise Untraceable(
            "a signal cannot be put in an array of objects. In arithmetic with an object of your "
            "own, write that object first"
        )
    if dtype.kind not in "biu" and dtype != FLOAT:
        raise Untraceable(
            f"this would make a signal of {dtype}, but compiled code computes in float64. "
            "Use float for it, and for the other values in that line"
        )


def cast(tracer: Tracer, value: Any, dtype: Any) -> Any:
    """`value.astype(dtype)`."""
    dtype, source = np.dtype(dtype), dtype_of(value)
    if not is_live(value):
        constant = np.asarray(plain(value)).astype(dtype)
        return tracer.array(constant) if holds_exactly(constant) else constant
    check_dtype(dtype)
    if dtype.kind in "iu" and not np.can_cast(source, dtype):
        value = tracer.floats(value)
        if source.kind == "f":
            value = _truncated(tracer, value, dtype)
        elif source.itemsize == 8:
            check_exact(tracer, value)
        value = computed_as(tracer, value, dtype)
    elif dtype == BOOL:
        value = computed_as(tracer, tracer.array(value), dtype)
    return tracer.wrap(tracer.refs(value).copy(), dtype)


def cast_number(tracer: Tracer, value: Any, dtype: DType) -> Any:
    """The cast of a number that is stored in an array. It does not wrap around: it has to fit."""
    if not is_live(value):
        return cast(tracer, np.array(plain(value), dtype), dtype)
    if dtype.kind in "iu" and dtype.itemsize < 8 and not np.can_cast(dtype_of(value), dtype):
        whole, limits = np.trunc(tracer.floats(value)), np.iinfo(dtype)
        fits = (whole >= limits.min) & (whole <= limits.max)
        tracer.raise_if(~fits, OverflowError(f"a number is out of bounds for {dtype}"))
    return cast(tracer, value, dtype)


def computed_as(tracer: Tracer, value: Any, dtype: DType) -> Any:
    """The result that NumPy gets in `dtype`, from the one that was computed in floats."""
    if dtype_of(value) == dtype:
        return value
    if dtype == BOOL:
        return value != 0
    if dtype.kind in "iu" and dtype.itemsize < 8:
        lowest, span = float(np.iinfo(dtype).min), 2.0 ** (8 * dtype.itemsize)
        value = tracer.floats(value)
        value = value - span * np.floor((value - lowest) / span)
    elif dtype.kind == "u":
        tracer.fail_if(tracer.floats(value) < 0, _too_large())
    return tracer.wrap(tracer.refs(value), dtype)


def check_exact(tracer: Tracer, value: Any) -> None:
    """Have the run fail if an integer whose last digits matter is too large for a float."""
    if tracer.guarded:
        tracer.fail_if(abs(tracer.floats(value)) >= EXACT_BELOW, _too_large())


def check_product(tracer: Tracer, value: Any, dtype: DType) -> None:
    """Have the run fail where NumPy's product would wrap around, and ours cannot follow it."""
    if dtype.itemsize < 8:
        check_exact(tracer, value)
    elif tracer.guarded:
        message = f"a product overflows {dtype}. Make one factor a float"
        tracer.fail_if(abs(tracer.floats(value)) >= 2.0**63, ValueError(message))


def unsigned_zero(tracer: Tracer, value: Any) -> Any:
    """An integer has no -0, which `arctan2` and division would tell from 0."""
    return np.where(value == 0, 0.0, value) if tracer.guarded else value


def holds_exactly(array: np.ndarray) -> bool:
    """Whether float64 can stand for an array."""
    if array.dtype.kind in "iu" and array.size:
        return int(array.min()) > -EXACT_BELOW and int(array.max()) < EXACT_BELOW
    return array.dtype.kind in "biuf" and array.dtype.itemsize <= 8


def _truncated(tracer: Tracer, value: Any, dtype: DType) -> Any:
    whole = np.trunc(value)
    if dtype.itemsize < 8:
        # NumPy goes through 32 bits. Past those, its result depends on the processor.
        limits = np.iinfo(dtype if dtype.itemsize == 4 else np.int32)
        fits = (whole >= limits.min) & (whole <= limits.max)
        message = f"a signal is NaN, or too large to be cast to {dtype}. Clip it first"
        tracer.fail_if(~fits, ValueError(message))
    return unsigned_zero(tracer, whole)


def _too_large() -> ValueError:
    return ValueError(
        "an integer reached 2**53, past which compiled code is not exact. Keep it smaller, "
        "make it a float, or compute it in a Callback block"
    )
