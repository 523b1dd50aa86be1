"""Checks recorded data, and splits it into a part to fit and a part to validate on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...blocks.arx.model import paired
from ...engine import DiagramError

HORIZON = 500
"""A free run that scores or refines a model starts again from the data after this many samples."""


@dataclass(frozen=True)
class Part:
    """Stretches of standardised records. Each row in one has its past within its own record."""

    u: np.ndarray
    y: np.ndarray
    stretches: list[range]

    @property
    def rows(self) -> np.ndarray:
        return np.concatenate([np.arange(part.start, part.stop) for part in self.stretches])

    def windows(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows of each free run, and a mask of those that are in its stretch."""
        pieces = [
            piece
            for part in filter(None, self.stretches)
            for piece in np.array_split(np.arange(part.start, part.stop), -(-len(part) // HORIZON))
        ]
        steps = np.arange(max(map(len, pieces)))
        rows = np.array([piece[0] for piece in pieces])[:, None] + steps
        return np.minimum(rows, len(self.y) - 1), np.array([steps < len(p) for p in pieces])


class Records:
    """One record or a list of them, checked, standardised and joined end to end."""

    def __init__(self, u: Any, y: Any) -> None:
        if not _is_several(y):
            u, y = [u], [y]
        elif not hasattr(u, "__len__") or len(u) != len(y):
            raise DiagramError(f"y is {len(y)} records. Give u as a list of as many")
        records = [paired(*record) for record in zip(u, y, strict=True)]
        if len({inputs.shape[1] for inputs, _ in records}) > 1:
            raise DiagramError("the records differ in their number of inputs. Give each the same")
        self.lengths = [len(outputs) for _, outputs in records]
        table = np.concatenate([np.column_stack([outputs, inputs]) for inputs, outputs in records])
        self.inputs: int = table.shape[1] - 1
        if len(table) < 2 or not self.inputs:
            raise DiagramError(f"too few samples: {len(table)}. Record an input and an output")
        self.means, self.scales = table.mean(axis=0), table.std(axis=0)
        is_constant = np.ptp(table, axis=0) <= 1e-13 * abs(self.means)
        if is_constant[1:].any():
            column = np.argmax(is_constant[1:])
            name = "the input" if self.inputs == 1 else f"input {column + 1} of {self.inputs}"
            raise DiagramError(
                f"{name} is constant, so its effect cannot be seen. Record it while it varies"
            )
        if is_constant[0]:
            raise DiagramError("the output is constant, so there is nothing to fit. Check it")
        table = (table - self.means) / self.scales
        self.y, self.u = table[:, 0].copy(), table[:, 1:].copy()

    def limits(self) -> list[float] | None:
        """Where the output saturates, if it does at either end."""
        ends = float(self.y.min()), float(self.y.max())
        low, high = (self._sticks_at(end) for end in ends)
        limits = [ends[0] if low else -np.inf, ends[1] if high else np.inf]
        return limits if low or high else None

    def _sticks_at(self, end: float) -> bool:
        """Whether the output stays exactly there while an input moves, and more than nearby."""
        there = self.y == end
        stuck = np.sum(there[1:] & there[:-1] & np.diff(self.u, axis=0).any(axis=1))
        nearby = np.sum(~there & (abs(self.y - end) < 0.05 * np.ptp(self.y)))
        return bool(stuck >= max(10, 0.01 * len(self.y)) and there.sum() > nearby)

    def split(self, lag: int, validation: float, fold: int = 0) -> tuple[Part, Part, Part]:
        """All rows with `lag` samples before them, those to train on, and those held out.

        Fold 0 holds out the end of each record, and each further fold the stretch before.
        """
        ends = np.cumsum(self.lengths).tolist()
        whole = [range(end - size + lag, end) for end, size in zip(ends, self.lengths, strict=True)]
        # Rounding the running total shares the rows out fairly among many short records.
        held = np.diff(np.rint(validation * np.cumsum([0, *map(len, whole)]))).astype(int).tolist()
        training, held_out = [], []
        for part, count in zip(whole, held, strict=True):
            first, last = (max(len(part) - n * count, 0) for n in (fold + 1, fold))
            training += [part[:first], part[last:]]
            held_out.append(part[first:last])
        u, y = self.u, self.y
        return Part(u, y, whole), Part(u, y, training), Part(u, y, held_out)


def _is_several(y: Any) -> bool:
    if isinstance(y, np.ndarray):
        # As a sweep returns them: a run in each row.
        return y.ndim == 2 and len(y) < y.shape[1]
    return isinstance(y, list | tuple) and bool(y) and hasattr(y[0], "__len__") and len(y[0]) > 1
