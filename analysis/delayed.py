"""A state-space system with exact delays: its frequency response, and forms without them."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from ..engine import DiagramError

MAX_STATES = 3000
_MOST_POINTS = 500_000
_CHUNK = 2_000_000
"""How many complex numbers one pass over the frequencies may hold."""


@dataclasses.dataclass(frozen=True, eq=False)
class System:
    """Its first outputs come back as its first inputs, after `delays` seconds each.

    Those pairs are its channels. With a `sample_time`, each delay is a whole number of samples.
    """

    A: np.ndarray
    B: np.ndarray
    C: np.ndarray
    D: np.ndarray
    sample_time: float | None
    delays: np.ndarray

    @property
    def channels(self) -> int:
        return len(self.delays)

    @property
    def samples(self) -> list[int]:
        """Of a discrete system: each delay in samples."""
        return [round(delay / self.sample_time) for delay in self.delays]

    @property
    def matrix(self) -> np.ndarray:
        return np.block([[self.A, self.B], [self.C, self.D]])

    @classmethod
    def of(
        cls, matrix: np.ndarray, order: int, sample_time: float | None, delays: np.ndarray
    ) -> System:
        top, bottom = matrix[:order], matrix[order:]
        A, B, C, D = top[:, :order], top[:, order:], bottom[:, :order], bottom[:, order:]
        return cls(A, B, C, D, sample_time, delays)

    def with_matrix(self, matrix: np.ndarray) -> System:
        return self.of(matrix, len(self.A), self.sample_time, self.delays)

    def scaled(self, factor: float) -> System:
        """With its outputs times a factor."""
        matrix, size = self.matrix, len(self.A) + self.channels
        # Adding 0 keeps −0 out of the printed matrices.
        matrix[size:] = factor * matrix[size:] + 0.0
        return self.with_matrix(matrix)

    def closed(self) -> System:
        """With its outputs fed back negatively, which leaves it only its channels."""
        matrix, size = self.matrix, len(self.A) + self.channels
        feedback = np.linalg.pinv(np.eye(len(matrix) - size) + matrix[size:, size:])
        inner = matrix[:size, :size] - matrix[:size, size:] @ feedback @ matrix[size:, :size]
        return self.with_matrix(inner)

    def expanded(self, orders: list[int]) -> System:
        """With so many states for each delay: its samples, or else those of a Padé filter."""
        import scipy.linalg

        if not self.channels:
            return self
        filters = [
            (np.eye(order, k=-1), np.eye(order, 1), np.eye(1, order, order - 1))
            if self.sample_time
            else (*pade(delay, order), np.eye(1, order))
            for delay, order in zip(self.delays, orders, strict=True)
        ]
        a, b, c = (scipy.linalg.block_diag(*parts) for parts in zip(*filters, strict=True))
        count = self.channels
        into, out_of = self.B[:, :count] @ c, b @ self.C[:count]
        A = np.block([[self.A, into], [out_of, a + b @ self.D[:count, :count] @ c]])
        B = np.vstack([self.B[:, count:], b @ self.D[:count, count:]])
        C = np.hstack([self.C[count:], self.D[count:, :count] @ c])
        return System(A, B, C, self.D[count:, count:], self.sample_time, np.zeros(0))

    @functools.cached_property
    def quickest(self) -> System:
        """The same system. Delays of a few samples cost less as states than as channels."""
        if not self.sample_time or not self.channels:
            return self
        if sum(self.samples) <= min(max(30, 10 * self.channels), MAX_STATES):
            return self.expanded(self.samples)
        if self.channels > 100:
            raise DiagramError(
                "a long delay takes too many samples in the common period of the sample times. "
                "Analyse the fast and the slow loops apart, with `open`"
            )
        return self

    @functools.cached_property
    def _triangular(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        import scipy.linalg

        if not len(self.A):
            return self.A, self.B, self.C
        A, (scale, _) = scipy.linalg.matrix_balance(self.A, permute=False, separate=True)
        T, Q = scipy.linalg.schur(A, output="complex")
        return T, Q.conj().T @ (self.B / scale[:, None]), (self.C * scale) @ Q

    @property
    def open_poles(self) -> np.ndarray:
        """With the channels cut, in the s-plane or the z-plane."""
        return np.diagonal(self._triangular[0]).astype(complex)

    def variable(self, s: np.ndarray) -> np.ndarray:
        """s, or of a discrete system z."""
        return np.exp(s * self.sample_time) if self.sample_time else s

    def lags(self, s: np.ndarray) -> np.ndarray:
        """The delays' gains, shaped to scale the columns of a matrix for each s."""
        return np.asarray(np.exp(-s[:, None, None] * self.delays))

    def open_gains(self, s: np.ndarray) -> np.ndarray:
        """The transfer matrix at each s, with the channels cut."""
        T, B, C = self._triangular
        gains = []
        for part in np.array_split(self.variable(s), len(s) * B.size // _CHUNK + 1):
            x = np.zeros((len(T), len(part), B.shape[1]), complex)
            for i in reversed(range(len(T))):
                driven = B[i] + np.tensordot(T[i, i + 1 :], x[i + 1 :], 1)
                x[i] = driven / (part - T[i, i])[:, None]
            gains.append(np.einsum("on,nfi->foi", C, x) + self.D)
        return np.concatenate(gains)

    def equations(self, s: complex) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """M, B and C with M·(states, channels) = B·inputs. M is singular at a pole."""
        matrix, order, size = self.matrix.astype(complex), len(self.A), len(self.A) + self.channels
        matrix[:, order:size] *= np.exp(-s * self.delays)
        diagonal = np.append(np.full(order, self.variable(np.array(s))), np.ones(self.channels))
        return np.diag(diagonal) - matrix[:size, :size], matrix[:size, size:], matrix[size:, :size]

    def response(self, frequencies: Any) -> np.ndarray:
        s, count = 1j * np.ravel(frequencies), self.channels
        with np.errstate(all="ignore"):
            gains = self.open_gains(s)
        if not count:
            return gains
        # At a pole of the cut system, closing the channels would cancel every digit.
        is_huge = ~(abs(gains[:, :count, :count]).max(axis=(1, 2)) < 1e6)
        gains[is_huge] = 0
        gains[:, :, :count] *= self.lags(s)
        fed = _solved(np.eye(count) - gains[:, :count, :count], gains[:, :count, count:])
        with np.errstate(all="ignore"):
            response = gains[:, count:, count:] + gains[:, count:, :count] @ fed
            for k in np.flatnonzero(is_huge):
                M, B, C = self.equations(s[k])
                response[k] = C @ _solved(M, B) + self.D[count:, count:]
        return np.asarray(response)

    def grid(self, beyond: float, count: int) -> np.ndarray:
        """Frequencies that reach a factor `beyond` past the poles and delays, dense near poles."""
        poles = in_s_plane(self.open_poles, self.sample_time)
        speed = 1 / self.sample_time if self.sample_time else np.linalg.norm(self._triangular[0])
        # Rounding parts the poles of integrators in series by this much.
        poles = poles[abs(poles) > 1e-5 * min(speed, 1.0)]
        corners = np.append(abs(poles), 1 / self.delays)
        low, high = np.min(corners, initial=1), np.max(corners, initial=1)
        top = math.pi / self.sample_time if self.sample_time else high * beyond
        near = abs(poles.imag)[:, None] + np.outer(poles.real, [-3, -1, -0.3, 0.3, 1, 3])
        grid = np.geomspace(min(low, top) / beyond, top, count)
        return np.unique(np.append(grid, near[(near > grid[0]) & (near < top)]))


def _solved(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a⁻¹b, for one matrix or a stack, and NaN where a is singular."""
    is_singular = (np.linalg.slogdet(a).sign == 0)[..., None, None]
    solution = np.linalg.solve(np.where(is_singular, np.eye(a.shape[-1]), a), b)
    return np.where(is_singular, np.nan, solution)


def in_s_plane(poles: np.ndarray, sample_time: float | None) -> np.ndarray:
    """Those of pure delays, at z = 0, are left out."""
    poles = poles.astype(complex)
    return np.log(poles[abs(poles) > 1e-12]) / sample_time if sample_time else poles


def resolving(grid: np.ndarray, delay: float, wanted: np.ndarray) -> np.ndarray:
    """A grid whose `wanted` intervals are split until a delay turns the phase by π/8 in each."""
    pieces = np.where(wanted, np.ceil(np.diff(grid) * delay * 8 / math.pi), 1).clip(min=1)
    if pieces.sum() > _MOST_POINTS:
        raise DiagramError(
            f"the gain stays high while a delay of {delay:g} s turns the phase over "
            f"{_MOST_POINTS // 16:,} times. Add the lags that the loop has, or check the delay"
        )
    ends = np.append(0, np.cumsum(pieces))
    return np.asarray(np.interp(np.arange(ends[-1] + 1), ends, grid))


def pade(delay: float, order: int) -> tuple[np.ndarray, np.ndarray]:
    """A and B of the Padé filter with one zero fewer than poles. The first state is its output.

    The others are the past input's Legendre coefficients, which stay well scaled at any order.
    """
    i, j = np.indices((order, order))
    A = (2 * i + 1) * np.where(i < j, -1.0, (-1.0) ** (i - j + 1)) / delay
    B = -A[:, :1]
    summed = np.eye(order) + ((i == 0) & (j > 0))
    return summed @ A @ np.linalg.inv(summed), summed @ B
