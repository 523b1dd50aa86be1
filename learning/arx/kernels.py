"""Fits a kernel to samples of ξ: its ranges, and its projection if it has one."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...blocks.arx.kernels import KERNELS, Kernel, default_knots
from ...engine import DiagramError, shown, suggest, whole_number
from ..autoencoder import fit_autoencoder
from .records import Records

_HIDDEN = 6
_LEAST_WIDTH = 1e-6


def kernel_of(
    xi: np.ndarray, name: str, knots: int, components: int, entries: Sequence[int], seed: int
) -> Kernel:
    """A kernel whose triangles span the rows of `xi`."""
    if name not in KERNELS:
        raise DiagramError(f"there is no kernel '{name}'. {suggest(name, KERNELS)}")
    size = xi.shape[1]
    components = min(whole_number("components", components, 1), size)
    entries = tuple(whole_number("an entry", entry, 0) for entry in entries)
    if not entries or max(entries) >= size:
        raise DiagramError(f"entries = {list(entries)}: list positions from 0 to {size - 1}")
    center, scale = xi.mean(axis=0), xi.std(axis=0)
    scale[scale == 0] = 1.0
    samples = (xi - center) / scale
    weights: tuple[np.ndarray, ...] = ()
    if name == "pca":
        weights = (np.linalg.eigh(samples.T @ samples)[1].T[::-1][:components].copy(),)
    elif name == "bottleneck":
        weights = fit_autoencoder(samples, components, max(_HIDDEN, 2 * components), seed=seed)
    kernel = Kernel(name, knots, center, scale, None, None, entries, weights)
    coordinates = kernel.coordinates(xi)
    low, high = coordinates.min(axis=0), coordinates.max(axis=0)
    return dataclasses.replace(kernel, low=low, high=np.maximum(high, low + _LEAST_WIDTH))


def fit_kernel(
    u: Any,
    y: Any,
    na: int,
    nb: int,
    delay: int = 1,
    kernel: str = "bottleneck",
    *,
    knots: int | None = None,
    components: int = 2,
    seed: int = 0,
) -> Kernel:
    """The `pca` or `bottleneck` kernel of a `QuasiARXController`, from an open-loop record.

    Save it, and give the file to the block as `kernel_file`.
    """
    if kernel not in ("pca", "bottleneck"):
        raise DiagramError(f"kernel = {shown(kernel)}: give 'pca' or 'bottleneck'")
    knots = whole_number("knots", default_knots(kernel) if knots is None else knots, 2)
    for name, order in (("na", na), ("nb", nb), ("delay", delay)):
        whole_number(name, order, 1)
    records = Records(u, y)
    if records.inputs != 1:
        raise DiagramError(f"u has {records.inputs} inputs. The controller has one")
    now = records.split(delay + max(na - 1, nb + delay - 2), 0)[0].rows[:, None] - delay
    if len(now) < 2 * (na + nb + delay):
        raise DiagramError(f"too few samples: {len(records.y)}. Record about 1,000")
    y, u = (np.column_stack([records.y, records.u]) * records.scales + records.means).T
    # The output that came stands in for the wanted one.
    xi = np.hstack([y[now - np.arange(na)], y[now + delay], u[now - np.arange(1, nb + delay - 1)]])
    return kernel_of(xi, kernel, knots, components, (0,), seed)
