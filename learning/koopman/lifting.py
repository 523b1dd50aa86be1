"""Checks the observables, and places and mixes them to suit the data."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...blocks.koopman import KoopmanModel
from ...blocks.koopman_observables import KINDS
from ...engine import DiagramError, parse_arithmetic, shown, suggest
from .regression import MAX_REGRESSORS


def checked_observables(observables: Any, states: int, moving: int, degree: int) -> Any:
    if callable(observables):
        return observables
    if not isinstance(observables, str):
        for text in observables:
            try:
                parse_arithmetic(text).evaluate({"x": np.ones(states)}.__getitem__)
            except (KeyError, IndexError, ValueError) as error:
                raise DiagramError(
                    f"the observable {shown(text)} should be of x[0] to x[{states - 1}]: {error}"
                ) from None
        return list(observables)
    if observables not in KINDS:
        raise DiagramError(
            f"there are no observables '{observables}'. {suggest(observables, KINDS)}"
        )
    if observables == "polynomial" and math.comb(moving + degree, degree) > MAX_REGRESSORS:
        raise DiagramError(f"that is over {MAX_REGRESSORS:,} polynomial terms. Lower the degree")
    return observables


def shape_of(model: KoopmanModel, states: np.ndarray, count: int, seed: int) -> np.ndarray:
    random, scaled = np.random.default_rng(seed), model.standardised(states)
    width = math.sqrt(scaled.var(axis=0).sum())
    if model.observables == "fourier":
        frequencies = random.normal(size=(count, scaled.shape[1])) * 1.5 / width
        return np.column_stack([frequencies, random.uniform(0, 2 * np.pi, count)])
    if model.observables in ("radial", "gaussian"):
        low, high = np.percentile(scaled, [1, 99], axis=0)
        centres = random.uniform(low, high, (count, scaled.shape[1]))
        return np.column_stack([centres, np.full(count, width**-2)])
    return model.shape


def mixing_of(
    model: KoopmanModel, states: np.ndarray, reduce: str | None, size: int, seed: int
) -> tuple[np.ndarray, ...]:
    """The states and the constant always stay as they are."""
    if reduce not in (None, "pca", "autoencoder"):
        raise DiagramError(f"reduce = {shown(reduce)}: it should be 'pca' or 'autoencoder'")
    further = model.further(states[:: len(states) // 20_000 + 1])
    if not 0 < (size if reduce else 1) <= further.shape[1]:
        raise DiagramError(
            f"reduced_size should be from 1 to the {further.shape[1]} further observables"
        )
    mean, scale = further.mean(axis=0), np.maximum(further.std(axis=0), 1e-12)
    if reduce == "autoencoder":
        from ..autoencoder import fit_autoencoder

        encoder = fit_autoencoder((further - mean) / scale, size, 4 * size, seed=seed)
        return mean, np.diag(1 / scale), *encoder
    _, spreads, axes = np.linalg.svd(
        (further - mean) / scale / math.sqrt(len(further)), full_matrices=False
    )
    kept = np.flatnonzero(spreads > 1e-7 * spreads[0])[: size if reduce else None]
    return mean, axes[kept].T / spreads[kept] / scale[:, None]
