"""Calls from a running diagram into Python."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..errors import shown
from ..tracing.bytecode import closure_of
from .block import Block, field_values
from .context import Shape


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
    def of(
        cls, block: str, method: str, number: int, function: Any, shape: Any, inputs: Any
    ) -> Call:
        code = getattr(function, "__code__", None)
        name = f"{code.co_qualname}:{code.co_firstlineno}" if code else type(function).__name__
        key = block, getattr(function, "__name__", "") + name, number
        return cls(block, key, method, function, (shape,) if type(shape) is int else shape, inputs)


def is_same_function(a: Any, b: Any, is_new: Callable[[Any], bool], depth: int = 8) -> bool:
    """Whether two functions do the same, though a method may make its function anew on each call.

    An object may have state, so two are the same only if they are frozen or `is_new`.
    """
    if a is b or type(a) is not type(b) or not depth:
        return a is b
    if isinstance(a, float | int | str | types.BuiltinMethodType | types.CodeType):
        return bool(a == b)
    if isinstance(a, np.ndarray):
        return is_new(a) and is_new(b) and np.array_equal(a, b)
    first, second = _parts(a, is_new), _parts(b, is_new)
    if first is None or second is None or len(first) != len(second):
        return False
    pairs = zip(first, second, strict=True)
    return all(is_same_function(*pair, is_new, depth - 1) for pair in pairs)


def _parts(value: Any, is_new: Callable[[Any], bool]) -> Sequence[Any] | None:
    """What a function or an object is made of. None if it has an identity of its own."""
    if isinstance(value, types.FunctionType):
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *closure_of(value)]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, tuple(value.keywords.items())]
    if isinstance(value, Block):
        return list(field_values(value).values())
    if isinstance(value, tuple) or (isinstance(value, list) and is_new(value)):
        return value
    if dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen:  # type: ignore[union-attr]
        return [getattr(value, each.name) for each in dataclasses.fields(value) if each.compare]
    contents = value if isinstance(value, dict) else getattr(value, "__dict__", None)
    return list(contents.items()) if contents is not None and is_new(value) else None


class ShapeFound(Exception):
    """A function's first result is no scalar, so the diagram must be built again."""


class _Made(NamedTuple):
    tick: int
    inputs: bytes
    function: Callable[..., Any]
    result: np.ndarray


@dataclass
class Calls:
    shapes: dict[tuple[str, str, int], Shape] = field(default_factory=dict)
    _last: dict[tuple[str, str, int], list[_Made]] = field(default_factory=dict)
    """By key: the last two calls of one tick, such as those of `output` and of `update`."""
    _history: dict[tuple[tuple[str, str, int], int], np.ndarray] | None = None
    """The results since `start_history`, by key and tick."""
    _is_replaying: bool = False

    def shape_of(self, call: Call) -> Shape:
        return self.shapes.get(call.key, ()) if call.shape is None else call.shape

    def invoke(self, call: Call, tick: int, values: Sequence[Any]) -> np.ndarray:
        """The function's result. It is not called again for the same tick and inputs."""
        if self._is_replaying and self._history is not None:
            return self._shaped(call, self._history[call.key, tick])
        result = self._once(call, tick, values)
        if self._history is not None:
            self._history[call.key, tick] = result
        return self._shaped(call, result)

    def _once(self, call: Call, tick: int, values: Sequence[Any]) -> np.ndarray:
        inputs = b"".join(np.asarray(value).tobytes() for value in values)
        made = self._last.get(call.key)
        earlier = made if made and made[0].tick == tick else []
        for each in earlier:
            if each.inputs != inputs:
                continue
            # The earlier one has run, so if it had a state of its own, that would show by now.
            if is_same_function(each.function, call.function, is_new=lambda _: True):
                return each.result
        result = _numbers(call.function(*values))
        self._last[call.key] = [*earlier[-1:], _Made(tick, inputs, call.function, result)]
        return result

    def start_history(self) -> None:
        """Keep the results from the present tick on, for `replaying`."""
        self._history = {(key, made[-1].tick): made[-1].result for key, made in self._last.items()}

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

    def check_cancelled(self) -> None:
        """Raise KeyboardInterrupt if another thread has given the run up."""

    def forget(self) -> None:
        self._last.clear()


def _numbers(result: Any) -> np.ndarray:
    try:
        return np.array(0.0 if result is None else result, dtype=float)
    except (TypeError, ValueError):
        raise ValueError(f"the function returned {shown(result)} in place of numbers") from None
