"""All that the tracer knows of a block: an object of frozen fields, with methods to trace."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np


class Traceable:
    def _fields_(self) -> dict[str, Any]:
        """Its fields by name, without what it has cached."""
        raise NotImplementedError


T = TypeVar("T", bound=Traceable)


def assemble(kind: type[T], values: Mapping[str, Any]) -> T:
    """An instance that holds `values` as they are, and nothing cached."""
    instance = object.__new__(kind)
    instance.__dict__.update(values)
    return instance


def same(a: Any, b: Any) -> bool:
    """Equality that looks inside lists, mappings and arrays."""
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return bool(np.array_equal(a, b))
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return bool(a == b)
