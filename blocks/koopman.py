"""A Koopman model: its observables, its predictions and its file."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..engine import DiagramError, PathLike, Recurrence, Signal, parse_arithmetic
from .encoder import encode
from .trained import load_model, save_model

KINDS = ("linear", "polynomial", "radial", "gaussian", "fourier", "rigid_body")
_WORTH_COMPILING = 50


def _rigid_body(x: Signal) -> list[Signal]:
    """The rotation matrix, the rate of its last column, and the Euler rates' nonlinear parts."""
    roll, pitch, yaw, p, q, r = (x[..., i] for i in range(6, 12))
    (sr, sp, sy), (cr, cp, cy) = ([f(a) for a in (roll, pitch, yaw)] for f in (np.sin, np.cos))
    forward = [cy * cp, sy * cp, -sp]
    left = [cy * sp * sr - sy * cr, sy * sp * sr + cy * cr, cp * sr]
    up = [cy * sp * cr + sy * sr, sy * sp * cr - cy * sr, cp * cr]
    tipping = [q * a - p * b for a, b in zip(forward, left, strict=True)]
    turning = (q * sr + r * cr) / cp
    return [*forward, *left, *up, *tipping, turning * sp, q * cr - r * sr - q, turning - r]


def _formulas(texts: Iterable[str], x: Signal) -> Signal:
    return np.hstack([parse_arithmetic(text).evaluate({"x": x}.__getitem__) for text in texts])


@functools.lru_cache(maxsize=4)
def _compiled_formulas(texts: tuple[str, ...], states: int) -> tuple[int, Recurrence]:
    """A formula takes one state, so NumPy alone would need a loop over the samples."""
    with np.errstate(all="ignore"):
        width = len(_formulas(texts, np.ones(states)))
    return width, Recurrence(lambda _, x, __: _formulas(texts, x), width, states, (), stride=1)


@dataclasses.dataclass(frozen=True, eq=False)
class KoopmanModel:
    """The state x and its observables z = lift(x) change by `weights` times the regressors.

    Those are z and the inputs, or in a bilinear model all products of z with 1 and with the inputs.
    The inputs are the present one and `past_inputs` earlier ones, less their mean.
    """

    observables: str | list[str] | Callable[[Any], Any]
    degree: int
    bilinear: bool
    past_inputs: int
    integrators: list[int]
    angles: list[int]
    sample_time: float | None
    state_mean: np.ndarray
    state_scale: np.ndarray
    input_mean: np.ndarray
    shape: np.ndarray
    """The centres of radial functions, or the frequencies and phases of Fourier features."""
    mixing: tuple[np.ndarray, ...] = ()
    """What whitens or reduces the further observables: an offset, a matrix, and an encoder."""
    weights: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 0)))
    trim: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
    """The input that best holds it at rest."""
    report: Any = None
    """How well it predicts, if it was just fitted."""

    def standardised(self, x: Signal) -> Signal:
        """The states that are not pure integrators."""
        kept = [i for i in range(len(self.state_mean)) if i not in self.integrators]
        return ((x - self.state_mean) * (1 / self.state_scale))[..., kept]

    def further(self, x: Signal) -> Signal:
        """The observables besides the states and the constant, before any mixing."""
        s, kind = self.standardised(x), self.observables
        if kind in ("radial", "gaussian"):
            squares = np.sum(
                (s[..., None, :] - self.shape[:, :-1]) ** 2 * self.shape[:, -1:], axis=-1
            )
            return (
                np.exp(-squares) if kind == "gaussian" else squares * np.log(squares + 1e-300) / 2
            )
        if kind == "fourier":
            return np.cos(s @ self.shape[:, :-1].T + self.shape[:, -1])
        if kind == "linear":
            return s[..., :0]
        if kind == "rigid_body":
            return np.stack(_rigid_body(x), axis=-1)
        if kind == "polynomial":
            orders = range(2, self.degree + 1)
            picks = [
                list(itertools.combinations_with_replacement(range(s.shape[-1]), n)) for n in orders
            ]
            return np.concatenate(
                [np.prod(s[..., np.array(pick)], axis=-1) for pick in picks], axis=-1
            )
        if np.ndim(x) == 1:
            return np.ravel(np.array(kind(x))) if callable(kind) else _formulas(kind, x)
        if callable(kind) or x.ndim > 2 or len(x) < _WORTH_COMPILING:
            return np.array([self.further(row) for row in x])
        width, recurrence = _compiled_formulas(tuple(kind), x.shape[1])
        return recurrence(np.zeros((len(x), width)), x[:, None], np.zeros(len(x)))[:, 0]

    def lift(self, x: Signal) -> Signal:
        """z = the states, the constant 1 and the further observables; of one state, or of rows."""
        further, states = self.further(x), self.standardised(x)
        if self.mixing:
            further = (further - self.mixing[0]) @ self.mixing[1]
            further = encode(self.mixing[2:], further) if self.mixing[2:] else further
        return np.concatenate([states, np.ones((*states.shape[:-1], 1)), further], axis=-1)

    def drive(self, inputs: Signal) -> Signal:
        return inputs - np.tile(self.input_mean, self.past_inputs + 1)

    def change(self, z: Signal, inputs: Signal, rows: slice = slice(None)) -> Signal:
        """The change of (x, z) in one step; of one sample, or of rows."""
        weights, drive = self.weights[rows], self.drive(inputs)
        if not self.bilinear:
            return np.concatenate([z, drive], axis=-1) @ weights.T
        # The weights take z first: all products of z and the inputs would be slow to form.
        by_input = weights.reshape(len(weights), z.shape[-1], -1).transpose(1, 0, 2)
        gains = (z @ by_input.reshape(z.shape[-1], -1)).reshape(*z.shape[:-1], len(weights), -1)
        factors = np.concatenate([np.ones((*drive.shape[:-1], 1)), drive], axis=-1)
        return gains @ factors if z.ndim == 1 else np.einsum("sij,sj->si", gains, factors)

    @property
    def A(self) -> np.ndarray:
        """z⁺ = Az at the mean input."""
        lifted = self.weights[len(self.state_mean) :]
        part = (
            lifted.reshape(len(lifted), len(lifted), -1)[..., 0]
            if self.bilinear
            else lifted[:, : len(lifted)]
        )
        return np.asarray(np.eye(len(lifted)) + part)

    @property
    def eigenvalues(self) -> np.ndarray:
        """Those of A, largest first. One is the constant's 1."""
        values = np.linalg.eigvals(self.A)
        return values[np.argsort(-abs(values))]

    def predict(
        self, start: Any, inputs: Any, *, relift: bool = False, past: Any = None
    ) -> np.ndarray:
        """The states from `start` on, one row more than `inputs`, which may be a number of steps.

        It rolls the lifted state forward; with `relift` it lifts each predicted state anew. `past`
        is the earlier inputs, newest first; by default the first input. A leading axis of `start`,
        with the same on the others, predicts many at once.
        """
        width, x = len(self.input_mean), np.atleast_1d(np.asarray(start, float))
        if x.shape[-1] != len(self.state_mean):
            raise DiagramError(
                f"the model has {len(self.state_mean)} states, and `start` {x.shape[-1]}"
            )
        lead = x.shape[:-1]
        given = (
            np.zeros((*lead, inputs, width))
            if isinstance(inputs, int)
            else np.asarray(inputs, float)
        )
        steps = np.moveaxis(given.reshape(*lead, given.shape[len(lead)], width), -2, 0)
        earlier = (
            np.tile(steps[0], self.past_inputs) if past is None else np.reshape(past, (*lead, -1))
        )
        z, states = self.lift(x), [x]
        with np.errstate(all="ignore"):
            for u in steps:
                now = np.concatenate([u, earlier], axis=-1)
                change = self.change(z, now)
                x = x + change[..., : x.shape[-1]]
                z = self.lift(x) if relift else z + change[..., x.shape[-1] :]
                earlier = now[..., : earlier.shape[-1]]
                states.append(x)
        return np.stack(states, axis=-2)

    def save(self, path: PathLike) -> None:
        if callable(self.observables):
            raise DiagramError(
                "a model file holds no code. Give the observables as text, such as ['sin(x[0])']"
            )
        values = {
            key: value for key, value in vars(self).items() if key not in ("mixing", "report")
        }
        arrays = {key: value for key, value in values.items() if isinstance(value, np.ndarray)}
        settings = {key: value for key, value in values.items() if key not in arrays}
        save_model(
            path, "koopman", settings, arrays | {f"mixing{i}": a for i, a in enumerate(self.mixing)}
        )

    @classmethod
    def load(cls, path: PathLike) -> KoopmanModel:
        settings, arrays = load_model(path, "koopman")
        mixing = tuple(arrays.pop(key) for key in sorted(arrays) if key.startswith("mixing"))
        try:
            settings.update(arrays)
            model = cls(**settings, mixing=mixing)
            if not model.degree <= 10 or not model.past_inputs <= 100:
                raise ValueError
            model.predict(model.state_mean, 1)
        except (TypeError, ValueError, IndexError, KeyError):
            raise DiagramError(f"'{path}' is no whole Koopman model. Fit it again") from None
        return model
