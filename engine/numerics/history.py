"""The past of a signal, as one polynomial for each step that the solver took.

A block keeps it in its state, in the parts that `start` gives, and has the signal as the derivative
of the part SIGNAL. The solver finds those parts by their names, and does the writing.

The pieces are rows of a ring. A *stretch* is a run of pieces with no edge or kink between them.
Times are in ticks, which are counted round a circle so that a float32 holds them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .accuracy import larger, smaller
from .trial import combined

SIGNAL, RING, NEWEST, NOW = "recorded signal", "recorded pieces", "newest piece", "recorded ticks"
UPDATED, REACH = "last recorded tick", "recorded reach"
CIRCLE = 2.0**24
_TICK, _STAGE, _RATE, _STRETCH, _LAST_OF_STRETCH, _HEAD = range(6)
"""A row's first columns. _LAST_OF_STRETCH is that of the stretch which has the row's number."""
_SAMPLES = np.array([0, 0.5 - 0.5**1.5, 0.5, 0.5 + 0.5**1.5, 1])
_POWERS = len(_SAMPLES)
_FIT = np.linalg.inv(np.vander(_SAMPLES[1:], _POWERS, increasing=True)[:, 1:])
_TESTED_AT = 0.32
_COMPARED_AT = (_TESTED_AT, 0.7, 1.0)
_EDGE, _KINK = 10, 100
"""A smaller change than so many tolerances is the error of the pieces."""
_SLACK, _LONGEST_PIECE = 0.1, 16
"""In tolerances and in ticks: how far a piece may stand for later ones."""
_ON_TICK = 1e-8
"""An edge so near to a tick is on it."""


class Piece(NamedTuple):
    """All the recorded signals over one step."""

    coefficients: Any
    """By power of the share of the step."""
    is_break: Any
    """For each signal: whether it starts with an edge or a kink."""
    slack: Any
    """For each signal: how far off an older piece may be, and yet stand for this one."""
    stage: Any = 0.0
    size: Any = 0.0
    """0 if there is nothing to write."""

    @classmethod
    def none(cls, signals: int) -> Piece:
        return cls(np.zeros((_POWERS, signals)), np.zeros(signals), np.zeros(signals))


class Trace(NamedTuple):
    """The recorded signals at the present."""

    value: Any
    slope: Any
    """Per tick."""
    scale: Any
    size: Any = 1.0
    """That of the last step."""


class Recording(NamedTuple):
    positions: np.ndarray
    """Where the recorded signals are in the slope."""
    longest_step: Any
    """The shortest reach, since a step cannot read what it has yet to write."""


def start(shape: tuple[int, ...], reach: float, pieces: int) -> dict[str, Any]:
    """The parts of a state that remembers `reach` ticks. A row of zeros is from before t = 0."""
    ring = np.zeros((pieces, _HEAD + _POWERS * math.prod(shape)))
    now = math.ceil(reach) + 2.0
    return {SIGNAL: np.zeros(shape), RING: ring, NEWEST: 0.0, NOW: now, UPDATED: -1.0, REACH: reach}


def count_tick(x: Mapping[str, Any], tick: Any) -> dict[str, Any]:
    """The block's `update`. Its time stands still while its subsystem is disabled."""
    return {NOW: np.where(x[NOW] < CIRCLE - 1, x[NOW] + 1, 0.0), UPDATED: tick}


class Reader:
    """Reads the signal as it was `reach` ticks ago. `scan` is that of a `ControlFlow`."""

    def __init__(
        self, x: Mapping[str, Any], tick: Any, stage: Any, reach: float, scan: Callable[..., Any]
    ) -> None:
        self._ring, self._newest, self._scan = x[RING], x[NEWEST], scan
        self._shape, self._stage, self._reach = np.shape(x[SIGNAL]), stage, reach
        # The solver's steps come after this tick's update.
        self._now = x[NOW] - (x[UPDATED] == tick)
        self._slack = _ON_TICK * (1 - 2 * stage)

    def _cell(self, row: Any, column: Any) -> Any:
        index = np.astype(np.add(row * self._ring.shape[1], column), int)
        return np.take(self._ring, index, mode="clip")

    def _row(self, back: Any) -> Any:
        row = self._newest - back
        return row + len(self._ring) * (row < 0)

    def _since(self, row: Any) -> Any:
        """The ticks from a piece's start to the time that is read."""
        age = self._now - self._cell(row, _TICK)
        whole = np.where(age < 0, age + CIRCLE, age) - self._reach
        return whole + (self._stage - self._cell(row, _STAGE))

    def is_overrun(self) -> Any:
        """Whether a piece that is still needed has been written over."""
        return self._since(self._row(len(self._ring) - 1.0)) + _ON_TICK < 0

    def value(self, initial: Any) -> Any:
        """A comparison in a loop is no switch, so each part of this is a loop, if of one pass.

        The stretch alone is a switch. So the solver stops at each edge, and until then sees the
        old stretch go on.
        """
        back, _ = self._scan(self._search, self._passes(), -1.0, 2.0 ** (self._passes() - 1))
        row, stretch = self._scan(self._look_up, 1, back, 0.0)

        def evaluate(_: Any, row: Any, stretch: Any, y: Any) -> Any:
            return (row, stretch, self._in_stretch(row, stretch, initial)), ()

        return self._scan(evaluate, 1, row, np.floor(stretch + 0.5), np.zeros(self._shape))[2]

    def _passes(self) -> int:
        return math.ceil(math.log2(len(self._ring)))

    def _search(self, _: Any, back: Any, stride: Any) -> Any:
        """`back` counts back to the oldest piece that starts too late."""
        further = smaller(back + stride, len(self._ring) - 2.0)
        is_late = self._since(self._row(further)) + self._slack < 0
        return (np.where(is_late, further, back), stride / 2), ()

    def _look_up(self, _: Any, back: Any, stretch: Any) -> Any:
        row = self._row(back + 1)
        return (row, self._cell(row, _STRETCH)), ()

    def _in_stretch(self, row: Any, stretch: Any, initial: Any) -> Any:
        is_inside = self._cell(row, _STRETCH) == stretch
        row = np.where(is_inside, row, self._cell(stretch, _LAST_OF_STRETCH))
        columns = _HEAD + np.arange(_POWERS * math.prod(self._shape), dtype=float)
        coefficients = self._cell(row, columns).reshape(_POWERS, *self._shape)
        rate = self._cell(row, _RATE)
        return np.where(rate == 0, initial, _extended(coefficients, self._since(row) * rate))


def fit(first: Any, last: Any, signal_at: Callable[[float], Any]) -> tuple[Any, Any]:
    """The coefficients for a step, and an estimate of their error."""
    rises = [signal_at(theta) - first for theta in _SAMPLES[1:-1].tolist()] + [last - first]
    coefficients = [first, *(combined(weights, rises) for weights in _FIT.tolist())]
    error = _polynomial(coefficients, _TESTED_AT)[0] - signal_at(_TESTED_AT)
    return np.stack(coefficients), error


def followed(trace: Trace, piece: Piece, theta: Any, tolerance: float) -> tuple[Trace, Piece]:
    """After the share `theta` of the piece's step."""
    coefficients, stage, size = piece.coefficients, piece.stage, piece.size
    value, slope = _polynomial(coefficients, theta)
    scale = larger(abs(value), trace.scale)
    edge = abs(coefficients[0] - trace.value)
    kink = abs(coefficients[1] / size - trace.slope) * smaller(size, trace.size)
    is_break = (edge > _EDGE * tolerance * scale) | (kink > _KINK * tolerance * scale)
    moved = Trace(value, slope / size, scale, size)
    trace = Trace(*(np.where(theta > 0, new, old) for new, old in zip(moved, trace, strict=True)))
    slack, size = _SLACK * tolerance * scale, np.where(theta > 0, size, 0.0)
    return trace, Piece(coefficients, is_break * 1.0, slack, stage, size)


def written(x: Mapping[str, Any], piece: Piece, span: slice, is_wanted: Any) -> dict[str, Any]:
    """The parts RING, flat, and NEWEST of one block, whose signals are that `span` of the piece's.

    It writes into the ring that it is given.
    """
    (rows, width), ring = x[RING].shape, x[RING].reshape(-1)

    def cells(row: Any, columns: Any) -> Any:
        return np.astype(np.add(row * width, columns), int)

    def following(number: Any) -> Any:
        return (number + 1) * (number < rows - 1)

    newest = np.take(ring, cells(x[NEWEST], np.arange(width, dtype=float)), mode="clip")
    tick, stretch = np.where(x[NOW] == 0, CIRCLE, x[NOW]) - 1, newest[_STRETCH]
    is_break = np.any(piece.is_break[span] > 0) | (newest[_RATE] == 0)
    # Else the short steps of a fast part would fill the ring of a slow signal.
    is_wanted = is_wanted & (is_break | ~_stands_for(newest, tick, piece, span))
    row, stretch = following(x[NEWEST]), np.where(is_break, following(stretch), stretch)
    head = np.stack([tick, piece.stage, 1 / piece.size, stretch])
    values = np.concatenate([head, piece.coefficients[:, span].ravel(), np.stack([row])])
    own = np.delete(np.arange(width, dtype=float), _LAST_OF_STRETCH)
    places = np.append(cells(row, own), cells(stretch, _LAST_OF_STRETCH))
    np.put(
        ring, places, np.where(is_wanted, values, np.take(ring, places, mode="clip")), mode="clip"
    )
    return {RING: ring, NEWEST: np.where(is_wanted, row, x[NEWEST])}


def _stands_for(row: Any, tick: Any, piece: Piece, span: slice) -> Any:
    """Whether an older piece, as it is read, also has the values of a new one."""
    age, older = tick - row[_TICK], row[_HEAD:].reshape(_POWERS, -1)
    is_close = (age >= 0) & (age < _LONGEST_PIECE)
    for share in _COMPARED_AT:
        theta = (age + (piece.stage + share * piece.size - row[_STAGE])) * row[_RATE]
        miss = _extended(older, theta) - _polynomial(piece.coefficients[:, span], share)[0]
        is_close = is_close & np.all(abs(miss) <= piece.slack[span])
    return is_close


def _extended(coefficients: Any, theta: Any) -> Any:
    """A piece goes on as a straight line."""
    value, slope = _polynomial(coefficients, smaller(larger(theta, 0.0), 1.0))
    return value + slope * larger(theta - 1, 0.0)


def _polynomial(coefficients: Any, theta: Any) -> tuple[Any, Any]:
    """Its value and its slope, by Horner's rule."""
    value, slope = coefficients[-1], 0.0
    for power in reversed(range(_POWERS - 1)):
        value, slope = value * theta + coefficients[power], slope * theta + value
    return value, slope
