"""Calls from a running diagram into Python."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .context import Shape
from .errors import shown


@dataclass(frozen=True)
class Call:
    block: str
    key: tuple[str, str, int]
    """The block, the function's name and the number of the call within its method."""
    method: str
    function: Callable[..., Any]
    shape: Shape | None
    """None if the first result decides it."""
    input_shapes: tuple[Shape, ...]

    @classmethod
    def of(cls, block: str, method: str, number: int, function: Any, *shapes: Any) -> Call:
        code = getattr(function, "__code__", None)
        name = f"{code.co_qualname}:{code.co_firstlineno}" if code else type(function).__name__
        return cls(
            block,
            (block, getattr(function, "__name__", "") + name, number),
            method,
            function,
            *shapes,
        )


class ShapeFound(Exception):
    """A function's first result is no scalar, so the diagram must be built again."""


@dataclass
class Calls:
    shapes: dict[tuple[str, str, int], Shape] = field(default_factory=dict)
    _last: dict[tuple[str, str, int], tuple[int, bytes, np.ndarray]] = field(default_factory=dict)
    _history: dict[tuple[tuple[str, str, int], int], np.ndarray] | None = None
    """The results since `start_history`, by key and tick."""
    _is_replaying: bool = False

    def shape_of(self, call: Call) -> Shape:
        return self.shapes.get(call.key, ()) if call.shape is None else call.shape

    def invoke(self, call: Call, tick: int, values: Sequence[Any]) -> np.ndarray:
        """The function's result. It is not called again for the same tick and inputs."""
        if self._is_replaying and self._history is not None:
            return self._shaped(call, self._history[call.key, tick])
        asked = tick, b"".join(np.asarray(value).tobytes() for value in values)
        if call.key not in self._last or self._last[call.key][:2] != asked:
            self._last[call.key] = (*asked, _numbers(call.function(*values)))
        result = self._last[call.key][2]
        if self._history is not None:
            self._history[call.key, tick] = result
        return self._shaped(call, result)

    def start_history(self) -> None:
        """Keep the results from the present tick on, for `replaying`."""
        self._history = {(key, tick): result for key, (tick, _, result) in self._last.items()}

    @contextlib.contextmanager
    def replaying(self) -> Iterator[None]:
        """For going through ticks again: a function may have effects, so it is not called."""
        self._is_replaying = True
        try:
            yield
        finally:
            self._is_replaying = False

    def invoke_anew(self, call: Call, tick: int, values: Sequence[Any]) -> np.ndarray:
        return self._shaped(call, _numbers(call.function(*values)))

    def _shaped(self, call: Call, result: np.ndarray) -> np.ndarray:
        shape = self.shape_of(call)
        if result.shape in ((), shape):
            return np.broadcast_to(result, shape)
        if call.shape is None and call.key not in self.shapes:
            self.shapes[call.key] = result.shape
            raise ShapeFound
        raise ValueError(f"the function returned the shape {result.shape} in place of {shape}")

    def guess_shapes(self, calls: Sequence[Call]) -> bool:
        """Call each function of unknown shape with zeros. Returns whether one gave an array."""
        unknown = [call for call in calls if call.shape is None and call.key not in self.shapes]
        found = False
        for call in {call.key: call for call in unknown}.values():
            try:
                self.invoke(call, 0, [np.zeros(shape)[()] for shape in call.input_shapes])
            except Exception as error:
                found |= isinstance(error, ShapeFound)
        return found

    def forget(self) -> None:
        self._last.clear()


def _numbers(result: Any) -> np.ndarray:
    try:
        return np.array(0.0 if result is None else result, dtype=float)
    except (TypeError, ValueError):
        raise ValueError(f"the function returned {shown(result)} in place of numbers") from None
