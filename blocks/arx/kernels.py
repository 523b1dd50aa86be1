"""The rules that make an ARX model's coefficients depend on the recent past.

Everything here takes one vector, or any number of them on the axes before the last.
"""

from __future__ import annotations

import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ...engine import DiagramError, PathLike, Signal
from ..encoder import encode
from ..trained import load_model, save_model

KernelName = Literal["linear", "additive", "grid", "pca", "bottleneck"]
KERNELS = typing.get_args(KernelName)
MAX_PARAMETERS = 4000
"""Least squares keeps a square matrix of this side."""
_KIND = "quasi-ARX kernel"


def default_knots(kernel: str) -> int:
    return 9 if kernel == "additive" else 5


def triangles(position: Signal, knots: int, extend: bool) -> Signal:
    """Memberships on a new last axis, for knots at 0, 1, ... They add up to 1."""
    inside = np.clip(position, 0, knots - 1)
    shares = np.maximum(1 - abs(inside[..., None] - np.arange(knots)), 0)
    if extend:
        above, below = np.maximum(position - inside, 0), np.minimum(position, 0)
        for knot, change in ((0, -below), (1, below), (-2, -above), (-1, above)):
            shares[..., knot] = shares[..., knot] + change
    return shares


def with_one(values: Signal) -> Signal:
    return np.concatenate([np.ones((*values.shape[:-1], 1)), values], axis=-1)


def regressor(strengths: Signal, psi: Signal) -> Signal:
    """Φ = [1, N] ⊗ ψ."""
    return (strengths[..., :, None] * psi[..., None, :]).reshape(*psi.shape[:-1], -1)


@dataclass(frozen=True, eq=False)
class Kernel:
    """Turns ξ into rule strengths, by `knots` triangles on each coordinate from `low` to `high`.

    The coordinates are (ξ − center) / scale, then the `entries` of that for `grid`, its product
    with `weights[0]` for `pca`, and its code for `bottleneck`.
    """

    name: str
    knots: int
    center: Signal
    scale: Signal
    low: Signal
    high: Signal
    entries: tuple[int, ...] = ()
    weights: tuple[Signal, ...] = ()
    extend: bool = False
    """Whether additive triangles go on as straight lines outside the range."""

    @property
    def rules(self) -> int:
        """How many strengths there are, with the leading 1."""
        count = len(self.low)
        sizes = {"linear": 0, "additive": self.knots * count}
        return 1 + int(sizes.get(self.name, self.knots**count))

    def coordinates(self, xi: Signal) -> Signal:
        x = (xi - self.center) / self.scale
        if self.name == "bottleneck":
            return encode(self.weights, x)
        if self.name == "pca":
            return x @ self.weights[0].T
        return x[..., list(self.entries)] if self.name == "grid" else x

    def strengths(self, xi: Signal) -> Signal:
        """[1, N]."""
        if self.name == "linear":
            return np.ones((*xi.shape[:-1], 1))
        return self.strengths_at(self.coordinates(xi))

    def strengths_at(self, coordinates: Signal) -> Signal:
        flat = (*coordinates.shape[:-1], -1)
        position = (coordinates - self.low) * ((self.knots - 1) / (self.high - self.low))
        if self.name == "additive":
            return with_one(triangles(position, self.knots, self.extend).reshape(flat))
        shares = triangles(position, self.knots, False)
        cells = shares[..., 0, :]
        for axis in range(1, len(self.low)):
            cells = np.minimum(cells[..., :, None], shares[..., axis, None, :]).reshape(flat)
        return with_one(cells)

    def parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The settings and the arrays that a file holds."""
        settings = {"kernel": self.name, "knots": self.knots, "entries": self.entries}
        arrays = {name: getattr(self, name) for name in ("center", "scale", "low", "high")}
        arrays |= {f"projection{number}": array for number, array in enumerate(self.weights)}
        return settings | {"extend": self.extend}, arrays

    @staticmethod
    def from_parts(settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Kernel:
        """Raises one of `MISFITS` if the parts do not make a kernel."""
        kernel = Kernel(
            settings["kernel"],
            settings["knots"],
            arrays["center"],
            arrays["scale"],
            arrays["low"],
            arrays["high"],
            tuple(settings["entries"]),
            tuple(arrays[name] for name in sorted(arrays) if name.startswith("projection")),
            bool(settings["extend"]),
        )
        is_sound = (
            kernel.name in KERNELS
            and 2 <= kernel.knots <= MAX_PARAMETERS
            and kernel.rules <= MAX_PARAMETERS
            and (kernel.scale > 0).all()
            and (kernel.low < kernel.high).all()
            and kernel.strengths(kernel.center).shape == (kernel.rules,)
        )
        if not is_sound:
            raise ValueError
        return kernel

    def save(self, path: PathLike) -> None:
        save_model(path, _KIND, *self.parts())

    @staticmethod
    def load(path: PathLike) -> Kernel:
        parts = load_model(path, _KIND)
        try:
            return Kernel.from_parts(*parts)
        except MISFITS:
            raise damaged(path) from None


MISFITS = (LookupError, TypeError, ValueError)


def damaged(path: PathLike) -> DiagramError:
    return DiagramError(f"the parts of the model '{path}' do not fit together. Fit it again")
