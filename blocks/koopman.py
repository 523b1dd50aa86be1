"""A Koopman model: its lifting, its predictions and its file."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..engine import DiagramError, PathLike, Signal
from . import koopman_observables as kinds
from .encoder import encode
from .koopman_frame import Frame
from .trained import load_model, save_model

MAX_PAST = 100


class Past(NamedTuple):
    """What a model remembers. Each is one row of values, newest first."""

    inputs: Signal
    changes: Signal
    """Of the state, from each sample to the next. Unlike past states, they hold anywhere."""

    def after(self, u: Signal, change: Signal) -> Past:
        inputs = np.concatenate([u, self.inputs], axis=-1)
        changes = np.concatenate([change, self.changes], axis=-1)
        return Past(inputs[..., : self.inputs.shape[-1]], changes[..., : self.changes.shape[-1]])


@dataclasses.dataclass(frozen=True, eq=False)
class KoopmanModel:
    """The state x and its observables z = lift(x) change by `weights` times the regressors.

    Those are z and the inputs, or in a bilinear model all products of z with 1 and with the inputs;
    and then the state's last `past_states` changes. The inputs are the present one and
    `past_inputs` earlier ones, less their mean.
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
    relift: bool | None = None
    """Whether it lifts each predicted state anew. None in a file whose fit made no choice."""
    past_states: int = 0
    heading_frame: bool = False
    quaternion: list[int] = dataclasses.field(default_factory=list)
    backcast: np.ndarray | None = None
    """From z to the past changes that usually go with it, for when they are not known."""
    corrections: np.ndarray | None = None
    """For each step ahead: from `known`, or its first part, to what the prediction misses."""
    input_share: float = 1.0
    """How much of the inputs' fitted effect `weights` keep."""
    control_weights: np.ndarray | None = None
    """The weights with the whole effect, if that share is below 1."""

    @property
    def frame(self) -> Frame:
        return Frame(self.angles, self.quaternion, self.heading_frame)

    @property
    def is_refined(self) -> bool:
        """Whether `predict` differs from the plain one-step fit."""
        return self.corrections is not None or self.control_weights is not None

    @property
    def for_control(self) -> KoopmanModel:
        """The plain one-step fit.

        In closed-loop logs, what predicts better than that may do so by imitating the pilot.
        """
        weights = self.weights if self.control_weights is None else self.control_weights
        return dataclasses.replace(
            self,
            weights=weights,
            input_share=1.0,
            control_weights=None,
            corrections=None,
            report=None,
        )

    @property
    def constant(self) -> int:
        """Where the constant 1 is in z."""
        return len(self.standardised(self.state_mean))

    def standardised(self, local: Signal) -> Signal:
        """The states that are not pure integrators. A quaternion enters as its rotation matrix."""
        left_out = self.integrators + self.quaternion
        kept = [i for i in range(len(self.state_mean)) if i not in left_out]
        scaled = ((local - self.state_mean) * (1 / self.state_scale))[..., kept]
        if not self.quaternion:
            return scaled
        return np.concatenate([scaled, self.frame.rotation(local)], axis=-1)

    def further(self, local: Signal) -> Signal:
        """The observables besides the states and the constant, before any mixing."""
        if not isinstance(self.observables, str):
            return kinds.own(self.observables, local)
        if self.observables != "rigid_body":
            return kinds.generic(
                self.observables, self.standardised(local), self.degree, self.shape
            )
        if self.quaternion:
            return kinds.rigid_body_of_quaternion(self.frame.rotation(local), local[..., 10:])
        return kinds.rigid_body(local)

    def lift(self, x: Signal, yaw: Signal = None) -> Signal:
        """z = the states, the constant 1 and the further observables; of one state, or of rows."""
        local = self.frame.local(x, yaw)
        further, states = self.further(local), self.standardised(local)
        if self.mixing:
            further = (further - self.mixing[0]) @ self.mixing[1]
            further = encode(self.mixing[2:], further) if self.mixing[2:] else further
        return np.concatenate([states, np.ones((*states.shape[:-1], 1)), further], axis=-1)

    def drive(self, inputs: Signal) -> Signal:
        """Inputs side by side, less their mean."""
        count = inputs.shape[-1] // max(len(self.input_mean), 1)
        return inputs - np.tile(self.input_mean, count)

    def change(self, z: Signal, u: Signal, past: Past, rows: slice = slice(None)) -> Signal:
        """The change of (x, z) in one step; of one sample, or of rows."""
        weights, by_past = self._split_weights(rows)
        drive = self.drive(np.concatenate([u, past.inputs], axis=-1))
        if self.bilinear:
            # The weights take z first: all products of z and the inputs would be slow to form.
            by_input = weights.reshape(len(weights), z.shape[-1], -1).transpose(1, 0, 2)
            gains = (z @ by_input.reshape(z.shape[-1], -1)).reshape(*z.shape[:-1], len(weights), -1)
            factors = np.concatenate([np.ones((*drive.shape[:-1], 1)), drive], axis=-1)
            change = (
                gains @ factors if z.ndim == 1 else np.einsum("...ij,...j->...i", gains, factors)
            )
        else:
            change = np.concatenate([z, drive], axis=-1) @ weights.T
        return change + past.changes @ by_past.T if self.past_states else change

    def _split_weights(self, rows: slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Those of z and the inputs, and those of the past changes."""
        end = self.weights.shape[1] - self.past_states * len(self.state_mean)
        return self.weights[rows, :end], self.weights[rows, end:]

    @property
    def A(self) -> np.ndarray:
        """z⁺ = Az at the mean input. With `past_states`, the past changes follow z."""
        count, (weights, by_past) = len(self.state_mean), self._split_weights()
        size, remembered = len(weights) - count, by_past.shape[1]
        by_z = (
            weights.reshape(len(weights), size, -1)[..., 0] if self.bilinear else weights[:, :size]
        )
        changes = np.hstack([by_z, by_past])
        lifted = np.eye(size, size + remembered) + changes[count:]
        shifted = np.vstack([changes[:count], np.eye(remembered, size + remembered, size)])
        return np.vstack([lifted, shifted[:remembered]])

    @property
    def eigenvalues(self) -> np.ndarray:
        """Those of A, largest first. One is the constant's 1."""
        values = np.linalg.eigvals(self.A)
        return values[np.argsort(-abs(values))]

    def predict(
        self,
        start: Any,
        inputs: Any,
        *,
        relift: bool | None = None,
        past: Any = None,
        past_states: Any = None,
    ) -> np.ndarray:
        """The states from `start` on, one row more than `inputs`, which may be a number of steps.

        It rolls the lifted state forward, or with `relift` lifts each predicted state anew; by
        default as the fit chose. `past` is the earlier inputs, by default the first input, and
        `past_states` the states before `start`, by default estimated from it. Both are newest
        first, and a row of NaN takes the default. A leading axis of `start`, with the same on the
        others, predicts many at once.
        """
        count, width = len(self.state_mean), len(self.input_mean)
        x = np.atleast_1d(np.asarray(start, float))
        if x.shape[-1] != count:
            raise DiagramError(f"the model has {count} states, and `start` {x.shape[-1]}")
        if self.quaternion and not x[..., self.quaternion].any(axis=-1).all():
            raise DiagramError("the quaternion of `start` is 0. Level is w = 1")
        lead = x.shape[:-1]
        if isinstance(inputs, int | np.integer):
            inputs = np.zeros((*lead, inputs, width))
        u = _rows("inputs", inputs, lead, None, width)
        if not u.shape[-2]:
            return x[..., None, :]
        earlier = _rows("past", past, lead, self.past_inputs, width)
        earlier = np.where(np.isnan(earlier), u[..., :1, :], earlier)
        before = _rows("past_states", past_states, lead, self.past_states, count)
        with np.errstate(all="ignore"):
            memory = self.remembered(x, earlier, before)
            if self.corrections is not None and relift in (None, self.relift):
                return self._corrected(x, u, memory, self.corrections)
            return self.roll(x, u, memory, bool(self.relift if relift is None else relift))

    def remembered(self, x: np.ndarray, inputs: np.ndarray, states: np.ndarray) -> Past:
        """From the rows of inputs and of states before `x`, newest first."""
        later = np.concatenate([x[..., None, :], states], axis=-2)[..., :-1, :]
        changes = _in_a_row(self.frame.difference(later, states))
        if np.isnan(changes).any():
            changes = np.where(np.isnan(changes), self.usual_changes(x), changes)
        return Past(_in_a_row(inputs), changes)

    def usual_changes(self, x: Signal) -> Signal:
        return x[..., :0] if self.backcast is None else self.lift(x) @ self.backcast.T

    def roll(self, x: np.ndarray, inputs: np.ndarray, past: Past, relift: bool) -> np.ndarray:
        """The states from `x` on, by one step after another."""
        count, z, states = x.shape[-1], self.lift(x), [x]
        # A frame that turned along would make the change of a rolled z nonlinear.
        yaw = None if relift else self.frame.yaw(x)
        for u in np.moveaxis(inputs, -2, 0):
            change = self.change(z, u, past, slice(count if relift else None))
            x = self.frame.moved(x, change[..., :count], yaw)
            z = self.lift(x) if relift else z + change[..., count:]
            past = past.after(u, change[..., :count])
            states.append(x)
        return np.stack(states, axis=-2)

    def known(self, x: np.ndarray, inputs: np.ndarray, past: Past) -> np.ndarray:
        """All that a prediction starts from, with the inputs last and in the order of time."""
        drive = self.drive(np.concatenate([past.inputs, _in_a_row(inputs)], axis=-1))
        return np.concatenate([self.lift(x), past.changes, drive], axis=-1)

    def _corrected(
        self, x: np.ndarray, inputs: np.ndarray, past: Past, corrections: np.ndarray
    ) -> np.ndarray:
        """The corrections reach as far as they were fitted. There the prediction starts anew."""
        states = [x]
        for first in range(0, inputs.shape[-2], len(corrections)):
            stretch = inputs[..., first : first + len(corrections), :]
            known = self.known(states[-1], stretch, past)[..., : corrections.shape[-1]]
            gains = corrections[: stretch.shape[-2], :, : known.shape[-1]]
            rolled = self.roll(states[-1], stretch, past, bool(self.relift))[..., 1:, :]
            better = self.frame.moved(rolled, np.tensordot(known, gains, (-1, -1)))
            for u, later in zip(
                np.moveaxis(stretch, -2, 0), np.moveaxis(better, -2, 0), strict=True
            ):
                past = past.after(u, self.frame.difference(later, states[-1]))
                states.append(later)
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
            if model.degree > 10 or max(model.past_inputs, model.past_states) > MAX_PAST:
                raise ValueError
            if isinstance(model.observables, str) and model.observables not in kinds.KINDS:
                raise ValueError
            model.predict(model.state_mean, 1)
            model.for_control.predict(model.state_mean, 1, relift=False)
        except (AttributeError, TypeError, ValueError, IndexError, KeyError):
            raise DiagramError(f"'{path}' is no whole Koopman model. Fit it again") from None
        return model


def _in_a_row(rows: np.ndarray) -> np.ndarray:
    return rows.reshape(*rows.shape[:-2], rows.shape[-2] * rows.shape[-1])


def _rows(
    name: str, given: Any, lead: tuple[int, ...], count: int | None, width: int
) -> np.ndarray:
    """`given` as `count` rows for each start, or as many as it has. None is rows of NaN."""
    if given is None and count is not None:
        return np.full((*lead, count, width), np.nan)
    array = np.asarray(given, float)
    try:
        return array.reshape(*lead, array.shape[len(lead)] if count is None else count, width)
    except (IndexError, ValueError):
        wanted = ", ".join(map(str, (*lead, "steps" if count is None else count, width)))
        raise DiagramError(
            f"`{name}` should have the shape ({wanted}), not {array.shape}"
        ) from None
