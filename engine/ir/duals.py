"""A value together with its derivatives, and how such values pass into and out of a function."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from . import sparse
from .graph import Refs
from .sparse import Indices, Sparse


class Dual(NamedTuple):
    value: Refs
    """It is flat."""
    tangent: Sparse
    """A row for each element of the value, and a column for each direction."""
    jumped: Refs | None = None
    """The value a nudge away, if a jump such as that of sign(0) may lie between."""
    is_steep: bool = False
    """Whether the tangent may be infinite, so that a product of it with 0 needs care."""

    @classmethod
    def constant(cls, refs: Refs) -> Dual:
        return cls(refs.ravel(), Sparse(refs.size))

    @classmethod
    def unknown(cls, refs: Refs, first_direction: int = 0) -> Dual:
        """With a direction of its own for each element."""
        return cls(refs.ravel(), Sparse.identity(refs.size, first_direction))

    @property
    def near(self) -> Refs:
        """The value on the branch that the tangent belongs to."""
        return self.value if self.jumped is None else self.jumped

    def take(self, elements: Indices) -> Dual:
        jumped = None if self.jumped is None else self.jumped[elements]
        return Dual(self.value[elements], self.tangent.take(elements), jumped, self.is_steep)

    def run(self, first: int, size: int) -> Dual:
        """Consecutive elements."""
        if size == self.value.size:
            return self
        place = slice(first, first + size)
        jumped = None if self.jumped is None else self.jumped[place]
        return Dual(self.value[place], self.tangent.run(first, size), jumped, self.is_steep)


def join(parts: Sequence[Dual]) -> Dual:
    if len(parts) == 1:
        return parts[0]
    value = np.concatenate([np.zeros(0, dtype=np.int64), *(part.value for part in parts)])
    has_jumped = any(part.jumped is not None for part in parts)
    jumped = np.concatenate([part.near for part in parts]) if has_jumped else None
    is_steep = any(part.is_steep for part in parts)
    return Dual(value, sparse.stack([part.tangent for part in parts]), jumped, is_steep)


class Pattern(NamedTuple):
    """What the code of a function must know of a dual: all but its refs."""

    size: int
    keys: Indices
    """The tangent's."""
    has_jumped: bool
    is_steep: bool

    @classmethod
    def of(cls, dual: Dual) -> Pattern:
        return cls(dual.value.size, dual.tangent.keys, dual.jumped is not None, dual.is_steep)

    def union(self, other: Pattern) -> Pattern:
        keys = sparse.union(self.keys, other.keys)
        has_jumped, is_steep = self.has_jumped or other.has_jumped, self.is_steep or other.is_steep
        return Pattern(self.size, keys, has_jumped, is_steep)

    def is_same(self, other: Pattern) -> bool:
        flags = self.has_jumped == other.has_jumped and self.is_steep == other.is_steep
        return flags and np.array_equal(self.keys, other.keys)

    def filled(self) -> Pattern:
        """With an entry for each element in each direction that any element has."""
        columns = sparse.columns_of(Sparse(self.size, self.keys))
        return self._replace(keys=sparse.keys_of(np.arange(self.size)[:, None], columns).ravel())

    def flatten(self, dual: Dual) -> list[Refs]:
        """The arrays that pass a dual with this pattern, or with a part of it."""
        arrays = [dual.value]
        if self.keys.size:
            arrays.append(dual.tangent.at(self.keys))
        if self.has_jumped:
            arrays.append(dual.near)
        return arrays

    def restore(self, arrays: Iterator[Refs]) -> Dual:
        value = next(arrays)
        tangent = Sparse(self.size)
        if self.keys.size:
            tangent = Sparse(self.size, self.keys, next(arrays))
        return Dual(value, tangent, next(arrays) if self.has_jumped else None, self.is_steep)


def flatten(patterns: Sequence[Pattern], duals: Sequence[Dual]) -> list[Refs]:
    pairs = zip(patterns, duals, strict=True)
    return [refs for pattern, dual in pairs for refs in pattern.flatten(dual)]


def restore(patterns: Sequence[Pattern], arrays: Sequence[Refs]) -> list[Dual]:
    remaining = iter(arrays)
    return [pattern.restore(remaining) for pattern in patterns]
