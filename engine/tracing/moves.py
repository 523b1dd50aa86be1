"""The functions that only move elements, which NumPy can therefore do on the refs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .casts import cast
from .indexing import stored
from .refusals import Untraceable
from .traced import Traced, Tracer, check_order, dtype_of, is_live, plain


def named(names: str) -> list[Any]:
    return [getattr(np, name) for name in names.split()]


_OF_ONE = named("""
    reshape ravel transpose swapaxes moveaxis squeeze expand_dims broadcast_to copy roll flip flipud
    fliplr rot90 tile repeat resize delete diag diagflat diagonal tril triu split hsplit vsplit
    array_split concatenate stack hstack vstack dstack column_stack block real rollaxis unstack
    matrix_transpose
""")
_OF_ONE.append(np.lib.stride_tricks.sliding_window_view)
_OF_EACH = named("atleast_1d atleast_2d atleast_3d broadcast_arrays meshgrid")
_IN_PLACE = named("fill_diagonal copyto")
MOVES = {*_OF_ONE, *_OF_EACH, *_IN_PLACE, np.append, np.insert}


def move(tracer: Tracer, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    data = _data_positions(function, args)
    settings = [value for position, value in enumerate(args) if position not in data]
    if is_live(settings) or is_live(kwargs):
        raise Untraceable(f"only the data of np.{function.__name__} can be a signal")
    check_order(kwargs.get("order"))
    args, first = list(args), args[0]
    wanted = kwargs.pop("dtype", None)
    if function in _IN_PLACE:
        args[1] = stored(tracer, first, args[1])
    elif function is np.insert:
        args[2] = cast(tracer, args[2], dtype_of(first))

    def refs(value: Any) -> Any:
        is_nested = isinstance(value, list | tuple) and len(value) > 0
        return type(value)(map(refs, value)) if is_nested else tracer.refs(value)

    def wrap(moved: Any, source: Any) -> Any:
        if isinstance(moved, list | tuple):
            return type(moved)(wrap(part, source) for part in moved)
        if isinstance(source, Traced):
            return source.like(moved)
        return tracer.wrap(moved, dtype_of(source))

    operands = [refs(value) if i in data else plain(value) for i, value in enumerate(args)]
    moved = function(*operands, **{name: plain(value) for name, value in kwargs.items()})
    if function in _IN_PLACE:
        return first.written()
    if function in _OF_EACH and isinstance(moved, list | tuple):
        return type(moved)(map(wrap, moved, args))
    result = wrap(moved, first if len(data) == 1 else [args[i] for i in data])
    return result if wanted is None else cast(tracer, result, wanted)


def _data_positions(function: Any, args: Sequence[Any]) -> Sequence[int]:
    if function in _OF_EACH:
        return range(len(args))
    if function is np.insert:
        return (0, 2)
    return (0, 1) if function is np.append or function in _IN_PLACE else (0,)
