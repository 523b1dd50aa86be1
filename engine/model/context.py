"""What a block's methods can ask of the run, as `self.context`."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..ir import hashing
from ..ir.ops import Op
from ..numerics.control_flow import DEFAULT_LIMIT, ControlFlow
from ..tracing.jacobian import jacobian
from ..tracing.refusals import Untraceable
from ..tracing.traced import Traced
from .fields import Signal
from .timing import EVERY_TICK, Clock

Shape = tuple[int, ...]


def _call_now(
    function: Callable[..., Any], shape: Any, *values: Signal, when: Signal = True
) -> Signal:
    return function(*values) if when else np.zeros(shape)


def _never(port: str) -> Signal:
    return 0.0


@dataclass(frozen=True)
class _AnyElement:
    moving: Callable[[str], Signal]

    def __getitem__(self, port: str) -> Signal:
        return np.max(self.moving(port))


@dataclass
class Context:
    """The run as one call of one method sees it. The defaults serve a call from a test."""

    name: str = ""
    method: str = ""
    step: float = math.nan
    """The time from one tick to the next, in seconds."""
    is_adaptive: bool = False
    """Whether the solver is `auto`, which locates the switches between ticks."""
    tick: Signal = 0
    """The number of the present tick. It does not advance inside the solver's stages."""
    stage: Signal = 0.0
    """How far into the tick the solver is, from 0 to 1."""
    tick_time: Signal = None
    clock: Clock = EVERY_TICK
    seed: Signal = 0
    moving: Callable[[str], Signal] = _never
    """`moving(port)` is 1 for each element of that input that also changes between ticks."""
    in_loop: bool = False
    """Whether the block is in a loop that is algebraic unless some block gives up feedthrough."""
    call: Callable[..., Signal] = _call_now
    """`call(function, shape, *values)` runs any Python function, once per sample hit.

    With `when=condition` it runs only then, and otherwise its result must not be used.
    """
    flow: ControlFlow = field(default_factory=ControlFlow)
    draws: int = 0

    def scan(self, body: Callable[..., Any], count: int, *carried: Signal) -> Signal:
        """A loop that compiles as quickly whatever its count."""
        _check_functions(body=body)
        return self.flow.scan(body, count, *carried)

    def while_loop(
        self,
        condition: Callable[..., Any],
        body: Callable[..., Any],
        *carried: Signal,
        limit: int = DEFAULT_LIMIT,
    ) -> Signal:
        """A loop with a condition."""
        _check_functions(condition=condition, body=body)
        return self.flow.while_loop(condition, body, *carried, limit=limit)

    def cond(
        self, condition: Signal, if_true: Callable[[], Any], if_false: Callable[[], Any]
    ) -> Signal:
        """An `if` that computes only one of its branches."""
        _check_functions(if_true=if_true, if_false=if_false)
        return self.flow.cond(condition, if_true, if_false)

    def jacobian(self, function: Callable[[Signal], Signal], point: Signal) -> Signal:
        """The value of a function of one vector, and its derivatives."""
        return jacobian(function, point, self)

    @property
    def continuous(self) -> _AnyElement:
        """By input port: 1 if any element of its signal is `moving`, else 0."""
        return _AnyElement(self.moving)

    def on_ticks(self, t: Signal) -> Signal:
        """The time of the present tick, for outputs whose edges no solver stage may see early."""
        return t if self.tick_time is None else self.tick_time

    def uniform(self, shape: int | Shape = ()) -> Signal:
        """Draws from (0, 1): a function of the seed, the block's name and the hit alone."""
        self.draws += 1
        label = f"{self.name}\n{self.method}\n{self.draws}".encode()
        key = int.from_bytes(hashlib.blake2b(label, digest_size=6).digest())
        keys = key + np.arange(np.prod(shape, dtype=int), dtype=float).reshape(shape)
        # Counted by hit, so that a sampled block's draws do not depend on the step.
        period, offset = self.clock
        hit = self.tick if period == 1 else np.floor((self.tick - offset % period) / period)
        return _random(_random(keys, self.seed), hit)

    def normal(self, shape: int | Shape = ()) -> Signal:
        """Standard normal draws, as repeatable as `uniform`."""
        radius = np.sqrt(-2 * np.log(self.uniform(shape)))
        return radius * np.cos(2 * np.pi * self.uniform(shape))


def _check_functions(**given: Any) -> None:
    for name, function in given.items():
        if not callable(function):
            raise ValueError(f"{name} should be a function, not a value. Write it as a `lambda`")


def _random(a: Any, b: Any) -> Any:
    """A hash of two floats or signals, uniform in (0, 1)."""
    for operand in (a, b):
        if isinstance(operand, Traced):
            if operand.tracer.is_in_body:
                raise Untraceable(
                    "the body of a loop or cond cannot draw a random number. Draw an array of them "
                    "before it, and index that"
                )
            return operand.tracer.apply(Op.RANDOM, a, b)
    return hashing.random(a, b)
