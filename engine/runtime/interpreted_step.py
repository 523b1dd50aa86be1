"""Moves the interpreter's continuous states from one tick to the next."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from ..model.settings import Settings
from ..model.variables import Memory, VariableKey
from ..numerics import solvers

Slopes = Callable[[float, Memory], Memory]
"""From a stage and a memory to the derivatives of the blocks that are enabled."""


def step(
    settings: Settings, flowing: Sequence[VariableKey], slopes: Slopes, memory: Memory
) -> Memory:
    if not flowing:
        return memory
    ends = itertools.accumulate((memory[key].size for key in flowing), initial=0)
    spans = dict(zip(flowing, itertools.starmap(slice, itertools.pairwise(ends)), strict=True))

    def with_states(x: np.ndarray) -> Memory:
        return memory | {key: x[span].reshape(memory[key].shape) for key, span in spans.items()}

    def derivative(x: np.ndarray, stage: float) -> np.ndarray:
        slope = np.zeros_like(x)
        for key, part in slopes(stage, with_states(x)).items():
            slope[spans[key]] = part.ravel()
        return slope

    x = np.concatenate([memory[key] for key in flowing], axis=None, dtype=float)
    return with_states(solvers.step(settings.solver, derivative, x, float(settings.step)))
