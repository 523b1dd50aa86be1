"""Stand-ins for the parts of Python that would not hand a signal over to the tracer."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .traced import Traced, is_live


@functools.cache
def cast(kind: Any) -> Any:
    """`float` or `int`, for signals too. It still serves in isinstance and as a dtype."""

    class Cast(type):
        dtype = np.dtype(kind)

        def __call__(cls, value: Any = 0, *args: Any) -> Any:
            return value.reshape(()).astype(kind) if is_live(value) else kind(value, *args)

        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, kind)

    return Cast(kind.__name__, (), {})


def _extreme(builtin: Any, beats: np.ufunc) -> Callable[..., Any]:
    """`min` or `max` as a chain of selects, where the builtin would branch at each item."""

    def extreme(*args: Any, **kwargs: Any) -> Any:
        items = list(args[0] if len(args) == 1 else args)
        if kwargs or not is_live(items) or any(isinstance(i, tuple) or np.ndim(i) for i in items):
            return builtin(items, **kwargs)
        return functools.reduce(lambda best, item: np.where(beats(item, best), item, best), items)

    return extreme


def _asked_of_numbers(question: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    return lambda value, what: question(
        value.sample() if isinstance(value, Traced) else value, what
    )


BUILTINS = {
    "float": cast(float),
    "int": cast(int),
    "min": _extreme(min, np.less),
    "max": _extreme(max, np.greater),
    "isinstance": _asked_of_numbers(isinstance),
    "hasattr": _asked_of_numbers(hasattr),
}


def _indexable(kind: Any) -> type:
    def item(self: Any, key: Any) -> Any:
        return key.tracer.array(self)[key] if is_live(key) else kind.__getitem__(self, key)

    return type(kind.__name__, (kind,), {"__getitem__": item})


INDEXABLE = {kind: _indexable(kind) for kind in (list, tuple)}
"""Lists and tuples that take a signal as an index."""
