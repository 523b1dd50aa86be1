"""Blocks that choose between signals, detect their edges, or make whole numbers of them."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Literal

import numpy as np

from ..engine import Array, Signal, Variadic, keep_nan
from . import resets
from .common import Elementwise, require


class Select(Variadic):
    """y = the input that `index` picks, counted from 0. Any units.

    `index` is the first input, and its fraction is dropped. One that picks nothing fails the run,
    unless `outside` says to take the `nearest` input, or the `last`.
    """

    outside: Literal["error", "nearest", "last"] = "error"

    def input_ports(self, wired: int | Collection[str]) -> tuple[str, ...]:
        others = wired - 1 if isinstance(wired, int) else [p for p in wired if p != "index"]
        return ("index", *super().input_ports(others or 1))

    def output(self, t: Signal, x: Signal, index: Signal, *choices: Signal) -> Signal:
        if self.outside == "error" and np.any((index < 0) | (index >= len(choices))):
            raise ValueError(
                f"its index is not from 0 to {len(choices) - 1}. Limit it, or set `outside`"
            )
        y = choices[0]
        for number, choice in enumerate(choices[1:], 1):
            y = np.where(index >= number, choice, y)
        return keep_nan(index, np.where(index < 0, choices[-1], y) if self.outside == "last" else y)


class EdgeDetector(Elementwise):
    """y = 1 at each hit where u has the `edge` since the hit before, and else 0. Any unit.

    `rising` is from ≤ 0 to > 0, `falling` is the way back, and `either` is both. `increase`,
    `decrease` and `change` compare the two values. Before the first hit, u counts as `initial`.
    """

    edge: Literal["rising", "falling", "either", "increase", "decrease", "change"] = "rising"
    initial: Array = 0.0

    def initial_state(self) -> Signal:
        return self.initial

    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        if self.edge in ("rising", "falling", "either"):
            return keep_nan(u, resets.is_edge(self.edge, u > 0, x > 0))
        return keep_nan(u, {"increase": u > x, "decrease": u < x, "change": u != x}[self.edge])

    def update(self, t: Signal, x: Signal, u: Signal) -> Signal:
        return u


_ROUNDINGS: dict[str, Callable[[Signal], Signal]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "zero": np.trunc,
    "nearest": lambda u: np.trunc(u) + np.trunc(2 * (u - np.trunc(u))),
    "half_up": lambda u: np.floor(u) + (u - np.floor(u) >= 0.5),
    "half_even": np.rint,
}


class ToInteger(Elementwise):
    """y = u as a whole number of `bits`, `signed` or not. It stays a float, in the unit of u.

    `rounding` goes to the `nearest`, with halves away from 0; to `floor`, `ceil` or `zero`; or to
    the nearest with `half_up` or `half_even`. Past its range it `wrap`s around, or `saturate`s.
    """

    bits: int = 32
    signed: bool = True
    rounding: Literal["nearest", "floor", "ceil", "zero", "half_up", "half_even"] = "nearest"
    overflow: Literal["wrap", "saturate"] = "wrap"

    def check_parameters(self) -> None:
        require(1 <= self.bits <= 52, self, "bits", "it should be from 1 to 52")

    def output(self, t: Signal, x: Signal, u: Signal) -> Signal:
        whole, count = _ROUNDINGS[self.rounding](u), 2.0**self.bits
        lowest = -count / 2 if self.signed else 0.0
        if self.overflow == "saturate":
            return np.clip(whole, lowest, lowest + count - 1)
        return whole - count * np.floor((whole - lowest) / count)

    def linear_gain(self) -> Signal:
        return 1.0
