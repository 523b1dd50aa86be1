"""Sorting as a loop over the layers of a bitonic network (Knuth, TAOCP 5.3.4).

A network compares the same places whatever the values are, so each layer is a few operations on
whole arrays. In this form every comparison puts the lesser value first, which allows any length.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .control_flow import ControlFlow


def argsort(flow: ControlFlow, values: Any) -> tuple[Any]:
    """The stable order along the last axis, with NaN last, alone in a tuple."""
    length = values.shape[-1]
    elements = np.arange(values.size, dtype=float).reshape(values.shape)
    places = elements % length

    def compare(_: Any, keys: Any, order: Any, merged: Any, width: Any) -> Any:
        """It pairs the halves of each group of `width`; first in a merge, the group's ends."""
        within = places - width * np.floor(places * (1 / width))
        is_first = within < width / 2
        across = np.where(is_first, width / 2, -width / 2)
        distance = np.where(width == merged, width - 1 - 2 * within, across)
        partner = (elements + np.where(places + distance < length, distance, 0.0)).astype(int)
        other_keys = np.take(keys, partner, mode="clip")
        other_order = np.take(order, partner, mode="clip")
        takes = precedes(other_keys, keys, other_order < order) == is_first
        keys, order = np.where(takes, other_keys, keys), np.where(takes, other_order, order)
        merged = np.where(width == 2, 2 * merged, merged)
        return (keys, order, merged, np.where(width == 2, merged, width / 2)), ()

    merges = (length - 1).bit_length()
    return (flow.scan(compare, merges * (merges + 1) // 2, values, places, 2.0, 2.0)[1],)


def precedes(a: Any, b: Any, is_earlier: Any) -> Any:
    """Whether `a` sorts before `b`. At a tie, it does if it came earlier."""
    is_tie = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(is_tie, is_earlier, (a < b) | np.isnan(b))
