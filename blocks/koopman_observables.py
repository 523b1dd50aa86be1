"""The kinds of observables of a Koopman model. Each takes one state, or rows of them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..engine import Recurrence, Signal, parse_arithmetic

KINDS = ("linear", "polynomial", "radial", "gaussian", "fourier", "rigid_body")
_WORTH_COMPILING = 50


def generic(kind: str, s: Signal, degree: int, shape: np.ndarray) -> Signal:
    """The kinds that know nothing of the plant, of its standardised states."""
    if kind in ("radial", "gaussian"):
        squares = np.sum((s[..., None, :] - shape[:, :-1]) ** 2 * shape[:, -1:], axis=-1)
        return np.exp(-squares) if kind == "gaussian" else squares * np.log(squares + 1e-300) / 2
    if kind == "fourier":
        return np.cos(s @ shape[:, :-1].T + shape[:, -1])
    if kind == "polynomial":
        products = [
            np.prod(s[..., _factors(s.shape[-1], n)], axis=-1) for n in range(2, degree + 1)
        ]
        return np.concatenate(products, axis=-1)
    return s[..., :0]


@functools.lru_cache(maxsize=16)
def _factors(states: int, order: int) -> np.ndarray:
    return np.array(list(itertools.combinations_with_replacement(range(states), order)))


def rigid_body(x: Signal) -> Signal:
    """The rotation matrix, the rate of its last column, and the Euler rates' nonlinear parts."""
    roll, pitch, yaw, p, q, r = (x[..., i] for i in range(6, 12))
    (sr, sp, sy), (cr, cp, cy) = ([f(a) for a in (roll, pitch, yaw)] for f in (np.sin, np.cos))
    forward = [cy * cp, sy * cp, -sp]
    left = [cy * sp * sr - sy * cr, sy * sp * sr + cy * cr, cp * sr]
    up = [cy * sp * cr + sy * sr, sy * sp * cr - cy * sr, cp * cr]
    tipping = [q * a - p * b for a, b in zip(forward, left, strict=True)]
    turning = (q * sr + r * cr) / cp
    euler = [turning * sp, q * cr - r * sr - q, turning - r]
    return np.stack([*forward, *left, *up, *tipping, *euler], axis=-1)


def rigid_body_of_quaternion(rotation: Signal, rates: Signal) -> Signal:
    """The rate of the rotation matrix's last column, and the gyroscopic products of the rates."""
    tipping = rates[..., 1:2] * rotation[..., 0:3] - rates[..., 0:1] * rotation[..., 3:6]
    return np.concatenate([tipping, rates[..., [1, 2, 0]] * rates[..., [2, 0, 1]]], axis=-1)


def own(given: list[str] | Callable[[Any], Any], x: Signal) -> Signal:
    """The user's formulas or function."""
    if np.ndim(x) == 1:
        return np.ravel(np.array(given(x))) if callable(given) else _formulas(given, x)
    if callable(given) or x.ndim > 2 or len(x) < _WORTH_COMPILING:
        return np.array([own(given, row) for row in x])
    width, recurrence = _compiled_formulas(tuple(given), x.shape[1])
    return recurrence(np.zeros((len(x), width)), x[:, None], np.zeros(len(x)))[:, 0]


def _formulas(texts: Iterable[str], x: Signal) -> Signal:
    return np.hstack([parse_arithmetic(text).evaluate({"x": x}.__getitem__) for text in texts])


@functools.lru_cache(maxsize=4)
def _compiled_formulas(texts: tuple[str, ...], states: int) -> tuple[int, Recurrence]:
    """A formula takes one state, so NumPy alone would need a loop over the samples."""
    with np.errstate(all="ignore"):
        width = len(_formulas(texts, np.ones(states)))
    return width, Recurrence(lambda _, x, __: _formulas(texts, x), width, states, (), stride=1)
