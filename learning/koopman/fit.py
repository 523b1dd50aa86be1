"""Fits a Koopman model to episodes of states and inputs."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...blocks.koopman import KINDS, KoopmanModel
from ...blocks.nonlinear import wrapped
from ...engine import DiagramError, parse_arithmetic, read_seconds, shown, suggest, whole_number
from .data import Episode, read_episodes, split
from .report import assess

MAX_REGRESSORS = 5000
_ROWS_AT_ONCE = 4096


def fit_koopman(
    states: Any,
    inputs: Any = None,
    *,
    sample_time: Any = None,
    observables: Any = "polynomial",
    degree: int = 2,
    count: int = 100,
    bilinear: bool = True,
    past_inputs: int = 0,
    integrators: Sequence[int] | None = None,
    angles: Sequence[int] | None = None,
    standardise: bool = True,
    ridge: float | None = None,
    whiten: bool = False,
    reduce: str | None = None,
    reduced_size: int = 10,
    held_out: float = 0.2,
    horizon: int = 20,
    seed: int = 0,
) -> KoopmanModel:
    """`states` and `inputs` are one episode with a sample on each row, or a list of episodes.

    The manual's page on Koopman models describes the options. `model.report` is of a fit without
    the share `held_out`; the model itself is fitted to all.
    """
    is_rigid = observables == "rigid_body"
    integrators = list(((0, 1, 2, 8) if is_rigid else ()) if integrators is None else integrators)
    angles = list(((8,) if is_rigid else ()) if angles is None else angles)
    ridge = (1e-6 if is_rigid else 1e-10) if ridge is None else ridge
    whole_number("degree", degree, 2, 10)
    whole_number("count", count, 1, MAX_REGRESSORS)
    whole_number("past_inputs", past_inputs, 0, 100)
    whole_number("horizon", horizon, 1, 10_000)
    for name, value, most in (("ridge", ridge, 1e9), ("held_out", held_out, 0.9)):
        if not 0 <= value <= most:
            raise DiagramError(f"{name} = {shown(value)}: it should be from 0 to {most:g}", name)
    episodes = read_episodes(states, inputs)
    size = episodes[0].states.shape[1]
    observables = _checked(observables, size, max(size - len(integrators), 0), degree)
    if not all(0 <= i < size for i in integrators + angles) or len(set(integrators)) == size:
        raise DiagramError(f"integrators and angles should be some of the states 0 to {size - 1}")
    for x, _ in episodes:
        x[1:, angles] = x[0, angles] + np.cumsum(wrapped(np.diff(x[:, angles], axis=0)), axis=0)
    every_state, every_input = map(np.concatenate, zip(*episodes, strict=True))
    model = KoopmanModel(
        observables,
        degree,
        bilinear,
        past_inputs,
        integrators,
        angles,
        read_seconds("sample_time", sample_time),
        every_state.mean(axis=0) if standardise else np.zeros(size),
        np.where(spread := every_state.std(axis=0), spread, 1.0) if standardise else np.ones(size),
        every_input.mean(axis=0),
        np.zeros((0, 0)),
    )
    model = dataclasses.replace(model, shape=_shape(model, every_state, count, seed))
    if whiten or reduce:
        model = dataclasses.replace(
            model, mixing=_mixing(model, every_state, reduce, reduced_size, seed)
        )
    training, held = split(episodes, held_out, past_inputs + horizon, seed)
    sums, held_sums = (_Sums(model, part) for part in (training, held))
    everything = (
        _Sums(model, episodes) if len(episodes) < len(training) + len(held) else sums + held_sums
    )
    fitted, condition = everything.solve(ridge)
    tested = sums.solve(ridge)[0] if held and sums.count >= len(sums.gram) else fitted
    report = assess(
        tested, held if tested is not fitted else [], horizon, condition, fitted.eigenvalues
    )
    rest = np.zeros(size) if is_rigid else every_state.mean(axis=0)
    return dataclasses.replace(fitted, trim=_trim(fitted, rest), report=report)


def _checked(observables: Any, states: int, moving: int, degree: int) -> Any:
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
    if observables == "rigid_body" and states != 12:
        raise DiagramError(
            f"rigid_body needs position, velocity, attitude and rates: 12 states, not {states}"
        )
    if observables == "polynomial" and math.comb(moving + degree, degree) > MAX_REGRESSORS:
        raise DiagramError(f"that is over {MAX_REGRESSORS:,} polynomial terms. Lower the degree")
    return observables


def _shape(model: KoopmanModel, states: np.ndarray, count: int, seed: int) -> np.ndarray:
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


def _mixing(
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


class _Sums:
    """The normal equations. No pair of samples spans two episodes."""

    def __init__(self, model: KoopmanModel, episodes: list[Episode]) -> None:
        self.model, self.count = model, 0
        self.gram: Any = 0.0
        self.moments: Any = 0.0
        past = model.past_inputs
        usable = [episode for episode in episodes if len(episode.inputs) > past]
        if not usable:
            return
        now = np.concatenate([x[past:-1] for x, _ in usable])
        later = np.concatenate([x[past + 1 :] for x, _ in usable])
        inputs = np.concatenate(
            [np.hstack([u[past - k : len(u) - k] for k in range(past + 1)]) for _, u in usable]
        )
        for start in range(0, len(now), _ROWS_AT_ONCE):
            self._add(*(array[start : start + _ROWS_AT_ONCE] for array in (now, later, inputs)))

    def _add(self, now: np.ndarray, later: np.ndarray, inputs: np.ndarray) -> None:
        with np.errstate(all="ignore"):
            z, following = self.model.lift(now), self.model.lift(later)
        drive = self.model.drive(inputs)
        if not np.isfinite(z.sum() + following.sum()):
            raise DiagramError(
                "an observable is NaN or infinite at some state of the data. Change it"
            )
        factors = np.column_stack([np.ones(len(z)), drive])
        if z.shape[1] * (factors.shape[1] if self.model.bilinear else 1) > MAX_REGRESSORS:
            raise DiagramError(
                f"the model has over {MAX_REGRESSORS:,} regressors. Use fewer observables"
            )
        is_bilinear = self.model.bilinear
        regressors = (
            (z[:, :, None] * factors[:, None]).reshape(len(z), -1)
            if is_bilinear
            else np.hstack([z, drive])
        )
        self.gram += regressors.T @ regressors
        self.moments += regressors.T @ np.hstack([later - now, following - z])
        self.count += len(z)

    def __add__(self, other: _Sums) -> _Sums:
        total = _Sums(self.model, [])
        total.gram, total.moments = self.gram + other.gram, self.moments + other.moments
        total.count = self.count + other.count
        return total

    def solve(self, ridge: float) -> tuple[KoopmanModel, float]:
        """The model, and the condition number of its regressors once each has unit RMS."""
        if not self.count or self.count < len(self.gram):
            raise DiagramError(
                f"{self.count} samples are too few for {np.size(self.gram) ** 0.5:.0f} regressors. "
                "Record more, or use fewer observables"
            )
        scale = np.sqrt(np.maximum(np.diag(self.gram), 1e-300))
        powers, axes = np.linalg.eigh(self.gram / scale / scale[:, None])
        gains = np.where(powers > 1e-14 * powers[-1], 1 / (abs(powers) + ridge + 1e-300), 0)
        weights = (axes * gains) @ (axes.T @ (self.moments / scale[:, None])) / scale[:, None]
        condition = math.sqrt(powers[-1] / max(powers[0], 1e-16 * powers[-1]))
        return dataclasses.replace(self.model, weights=np.ascontiguousarray(weights.T)), condition


def _trim(model: KoopmanModel, state: np.ndarray) -> np.ndarray:
    """The change is affine in the input, so one least-squares step finds where it is least."""
    points = model.input_mean + np.eye(len(model.input_mean) + 1, len(model.input_mean), -1)
    z = np.tile(model.lift(state), (len(points), 1))
    changes = model.change(z, np.tile(points, model.past_inputs + 1), slice(len(state)))
    changes = changes / model.state_scale
    return np.asarray(
        model.input_mean - np.linalg.lstsq((changes[1:] - changes[0]).T, changes[0])[0]
    )


load_koopman = KoopmanModel.load
