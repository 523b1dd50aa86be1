"""A fitted ARX or quasi-ARX model: its predictions and its file."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...engine import DiagramError, PathLike, Recurrence, Signal, shown, whole_number
from ..trained import load_model, save_model
from .kernels import MISFITS, Kernel, damaged, regressor, with_one

_KIND = "ARX"
_WORTH_COMPILING = 3000
_SETTINGS = ("na", "nb", "delay", "sample_time", "ridge", "refined", "limits")
_ARRAYS = ("weights", "means", "scales")


def finite_samples(name: str, values: Any, most_axes: int) -> np.ndarray:
    """A signal as floats, a row for each sample."""
    try:
        array = np.atleast_1d(np.asarray(values, dtype=float))
    except (TypeError, ValueError):
        raise DiagramError(f"{name} = {shown(values)}: give numbers, a row a sample") from None
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim > most_axes:
        wanted = "a row for each sample" if most_axes == 2 else "one number for each sample"
        raise DiagramError(f"{name} has the shape {array.shape}. Give {wanted}")
    if not np.isfinite(array).all():
        row = np.nonzero(~np.isfinite(array))[0][0]
        raise DiagramError(
            f"{name} has a gap (NaN or infinity) at sample {row}. Fill it in, or split the record"
        )
    return np.column_stack([array]) if most_axes == 2 else array


def paired(u: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """One record, with a column for each input."""
    u, y = finite_samples("u", u, 2), finite_samples("y", y, 1)
    if len(u) != len(y):
        raise DiagramError(f"u has {len(u)} samples and y has {len(y)}. Give them one length")
    return u, y


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ARXModel:
    """y(t) = ([1, N] ⊗ ψ) · weights in standardised units, where the kernel makes N of ξ.

    ξ = [y(t−1) … y(t−na), u(t−delay) … u(t−delay−nb+1)] and ψ = [1, ξ].
    """

    na: int
    nb: int
    delay: int
    kernel: Kernel
    weights: np.ndarray
    """A row for each rule, the linear one first."""
    means: np.ndarray
    """Of y, then of each input. `scales` are their standard deviations."""
    scales: np.ndarray
    sample_time: float | None = None
    ridge: float = 0.0
    refined: bool = False
    limits: Sequence[float] | None = None
    """Where the scaled output saturates, below and above."""

    @property
    def inputs(self) -> int:
        return len(self.means) - 1

    @property
    def lag(self) -> int:
        """How many past samples a prediction reads."""
        return max(self.na, self.delay + self.nb - 1)

    def __repr__(self) -> str:
        orders = f"na={self.na}, nb={self.nb}, delay={self.delay}"
        return f"ARXModel({orders}, kernel='{self.kernel.name}', {self.weights.size} parameters)"

    def coefficients(self) -> tuple[np.ndarray, np.ndarray, float]:
        """(a, b, c) of a linear model: y(t) = Σ a[i]·y(t−1−i) + Σ b[j]·u(t−delay−j) + c."""
        if self.kernel.name != "linear":
            raise DiagramError("only a linear model has fixed coefficients. Use kernel='linear'")
        offset, a, b = np.split(self.weights[0], [1, 1 + self.na])
        b = b.reshape(self.nb, -1) * self.scales[0] / self.scales[1:]
        c = offset[0] * self.scales[0] + (1 - a.sum()) * self.means[0] - b.sum(0) @ self.means[1:]
        return a, b[:, 0] if self.inputs == 1 else b, float(c)

    def scaled_u(self, u: Signal) -> Signal:
        return (u - self.means[1:]) / self.scales[1:]

    def scaled_y(self, y: Signal) -> Signal:
        return (y - self.means[0]) / self.scales[0]

    def unscaled_y(self, y: Signal) -> Signal:
        return y * self.scales[0] + self.means[0]

    def phi(self, xi: Signal) -> Signal:
        return regressor(self.kernel.strengths(xi), with_one(xi))

    def next_y(self, weights: Signal, xi: Signal) -> Signal:
        """Φ · weights within the limits, without forming Φ."""
        y = np.sum((self.kernel.strengths(xi) @ weights) * with_one(xi), axis=-1)
        return np.clip(y, self.limits[0], self.limits[1]) if self.limits else y

    def xi(self, u: np.ndarray, y: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """ξ for predicting those rows of a scaled record, whose ends repeat outside it."""
        past_y = np.take(y, rows[..., None] - np.arange(1, self.na + 1), mode="clip")
        past_u = np.take(u, rows[..., None] - self.delay - np.arange(self.nb), 0, mode="clip")
        return np.concatenate([past_y, past_u.reshape(*rows.shape, self.nb * self.inputs)], axis=-1)

    def fed_back(self, xi: Signal, y: Signal, u: Signal) -> Signal:
        """The next ξ, in which `y` and the inputs `u` are the newest."""
        past_y = np.concatenate([y[..., None], xi[..., : self.na]], axis=-1)[..., : self.na]
        return np.concatenate([past_y, u, xi[..., self.na : -self.inputs]], axis=-1)

    def _step(self, state: Signal, u: Signal, weights: Signal) -> Signal:
        """From rows of [y, ξ] to the next ones."""
        y = self.next_y(weights, state[..., 1:])
        return np.concatenate([y[..., None], self.fed_back(state[..., 1:], y, u)], axis=-1)

    def free_runs(
        self,
        weights: np.ndarray,
        u: np.ndarray,
        y: np.ndarray,
        starts: np.ndarray,
        steps: int,
        compiled: bool = False,
    ) -> np.ndarray:
        """For each of several weights, a scaled free run from each start: (weights, starts, steps).

        One that diverges ends in infinity or NaN. Compiling pays from a few thousand steps in all.
        """
        first = np.column_stack([np.zeros(len(starts)), self.xi(u, y, starts)])
        given = u.take(starts[:, None] + np.arange(steps) + (1 - self.delay), 0, mode="clip")
        state, given = (np.broadcast_to(a, (len(weights), *a.shape)) for a in (first, given))
        if compiled:
            each = np.concatenate(state), np.concatenate(given), weights.repeat(len(starts), 0)
            return _recurrence(self)(*each)[..., 0].reshape(given.shape[:-1])
        runs = np.empty(given.shape[:-1])
        with np.errstate(all="ignore"):
            for step in range(steps):
                state = self._step(state, given[:, :, step], weights)
                runs[..., step] = state[..., 0]
        return runs

    def predict(self, u: Any, y: Any, steps: int = 1) -> np.ndarray:
        """Each y(t), from the measured y up to t − steps and all inputs.

        The first `lag` values are the measured ones, and the next look fewer steps ahead.
        """
        whole_number("steps", steps)
        u, y = paired(u, y)
        result = self.simulate(u[: self.lag + steps], y[: self.lag])
        parts, u, y = [result], self.scaled_u(u), self.scaled_y(y)
        starts = np.arange(self.lag + 1, len(y) - steps + 1)
        size = max(1, 1_000_000 // (steps + self.weights.size))
        for first in range(0, len(starts), size):
            runs = self.free_runs(self.weights[None], u, y, starts[first : first + size], steps)
            parts.append(self.unscaled_y(runs[0, :, -1]))
        return np.concatenate(parts)

    def simulate(self, u: Any, y_start: Any) -> np.ndarray:
        """The free run, which begins with `y_start`. Before the record, its first values hold."""
        u, y_start = finite_samples("u", u, 2), finite_samples("y_start", y_start, 1)
        if u.shape[1] != self.inputs:
            raise DiagramError(
                f"u has {u.shape[1]} inputs and the model {self.inputs}. Give a column for each"
            )
        if len(y_start) > len(u) or (self.na and not len(y_start)):
            raise DiagramError(
                f"y_start has {len(y_start)} samples and u has {len(u)}. "
                f"Give the first {self.lag} outputs, and an input at least as long"
            )
        scaled, start = (self.scaled_u(u), self.scaled_y(y_start)), np.array([len(y_start)])
        steps = len(u) - len(y_start)
        runs = self.free_runs(self.weights[None], *scaled, start, steps, steps > _WORTH_COMPILING)
        with np.errstate(all="ignore"):
            return np.concatenate([y_start, self.unscaled_y(runs[0, 0])])

    def save(self, path: PathLike) -> None:
        settings, arrays = self.kernel.parts()
        settings |= {name: getattr(self, name) for name in _SETTINGS}
        save_model(path, _KIND, settings, arrays | {name: getattr(self, name) for name in _ARRAYS})

    @staticmethod
    def load(path: PathLike) -> ARXModel:
        settings, arrays = load_model(path, _KIND)
        try:
            parts: dict[str, Any] = {
                name: (settings | arrays)[name] for name in (*_SETTINGS, *_ARRAYS)
            }
            model = ARXModel(kernel=Kernel.from_parts(settings, arrays), **parts)
            size = model.na + model.nb * model.inputs
            if (
                all(type(n) is int and n >= 0 for n in (model.na, model.nb - 1, model.delay))
                and model.weights.shape == (model.kernel.rules, size + 1)
                and model.kernel.center.shape == (size,)
                and model.means.shape == model.scales.shape == (model.inputs + 1,)
                and (model.scales > 0).all()
                and (model.limits is None or float(model.limits[0]) < model.limits[1])
                and (model.sample_time is None or model.sample_time > 0)
            ):
                return model
        except MISFITS:
            pass
        raise damaged(path)


@functools.lru_cache(maxsize=4)
def _recurrence(model: ARXModel) -> Recurrence:
    def step(state: Signal, u: Signal, weights: Signal) -> Signal:
        return model._step(state[None], u[None], weights)[0]

    return Recurrence(step, model.weights.shape[1], model.inputs, model.weights.shape, stride=512)
