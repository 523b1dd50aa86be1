"""Episodes of states and inputs to learn from: from arrays or a sweep."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...analysis.sweep import sweep
from ...blocks.koopman_frame import Frame
from ...blocks.nonlinear import wrapped
from ...engine import Diagram, DiagramError


class Episode(NamedTuple):
    """Input k leads from state k to state k + 1."""

    states: np.ndarray
    inputs: np.ndarray


def _as_list(name: str, data: Any) -> list[np.ndarray]:
    """An array of one or two axes is one episode; a list of arrays, or three axes, are several."""
    first: Any = data[0] if isinstance(data, list | tuple) and len(data) else None
    is_several = (
        getattr(data, "ndim", 0) == 3 or getattr(first, "ndim", 0) > 0 or np.ndim(first) == 2
    )
    try:
        arrays = [np.array(part, dtype=float) for part in (data if is_several else [data])]
        arrays = [array.reshape(len(array), -1) for array in arrays]
    except (TypeError, ValueError):
        raise DiagramError(f"{name} should be numbers, with a sample on each row") from None
    for number, array in enumerate(arrays):
        if array.shape[1] != arrays[0].shape[1]:
            raise DiagramError(
                f"episode {number} has {array.shape[1]} {name}, and the first {arrays[0].shape[1]}"
            )
        if not np.isfinite(array).all():
            row, column = np.argwhere(~np.isfinite(array))[0]
            raise DiagramError(
                f"column {column} of the {name} is NaN or infinite in row {row} of episode "
                f"{number}. Cut the episode there"
            )
    return arrays


def read_episodes(states: Any, inputs: Any) -> list[Episode]:
    xs = _as_list("states", states)
    if len(xs) > 1 and isinstance(inputs, np.ndarray) and inputs.ndim == 2:
        inputs = inputs[..., None]  # A scalar signal of a sweep
    us = [np.zeros((len(x), 0)) for x in xs] if inputs is None else _as_list("inputs", inputs)
    if len(xs) != len(us) or any(
        len(x) - len(u) not in (0, 1) for x, u in zip(xs, us, strict=False)
    ):
        raise DiagramError(
            "each episode needs a row of inputs for each row of states, or one fewer"
        )
    return [Episode(x, u[: len(x) - 1]) for x, u in zip(xs, us, strict=True)]


def make_continuous(episodes: list[Episode], frame: Frame) -> None:
    """Unwraps the angles, and gives each quaternion the length 1 and the sign of the one before."""
    angles, quaternion = list(frame.angles), list(frame.quaternion)
    for number, (x, _) in enumerate(episodes):
        x[1:, angles] = x[0, angles] + np.cumsum(wrapped(np.diff(x[:, angles], axis=0)), axis=0)
        if not quaternion:
            continue
        q = x[:, quaternion]
        lengths = np.linalg.norm(q, axis=1, keepdims=True)
        if abs(lengths - 1).max() > 0.1:
            row = abs(lengths - 1).argmax()
            raise DiagramError(
                f"the quaternion has the length {lengths[row, 0]:.3g}, not 1, in row {row} of "
                f"episode {number}. Check its columns, or cut the episode there"
            )
        flips = np.where(np.sum(q[1:] * q[:-1], axis=1) < 0, -1, 1)
        x[:, quaternion] = q / lengths * np.cumprod(np.append(1, flips))[:, None]


def from_diagram(
    diagram: Diagram,
    states: Sequence[str],
    inputs: Sequence[str],
    sample_time: Any,
    runs: int,
    **options: Any,
) -> tuple[list[np.ndarray], list[np.ndarray], float]:
    """An episode from each Monte Carlo run that does not fail, and their sample time."""
    found = sweep(
        diagram, runs=runs, record=[*states, *inputs], record_every=sample_time, **options
    )
    if found.failed.all():
        raise DiagramError(f"every run failed: {found.causes[0]}")
    times = found.time
    rows = len(times) - (len(times) > 2 and not math.isclose(times[-1] - times[-2], times[1]))
    x, u = (
        np.dstack([np.atleast_3d(found[name]) for name in names])[:, :rows]
        for names in (states, inputs)
    )
    ends = [(run, np.isfinite(x[run, :, 0]).sum()) for run in np.flatnonzero(~found.failed)]
    return (
        [x[run, :end] for run, end in ends],
        [u[run, :end] for run, end in ends],
        float(times[:2][-1]),
    )
