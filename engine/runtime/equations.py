"""A diagram's equations near an operating point, as NumPy values with their exact derivatives."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..ir import duals
from ..ir.duals import Dual
from ..model.signals import Port
from ..model.variables import VariableKey
from .cuts import cuts_a_path
from .derivation import Derivation, Perturbation
from .operating_point import OperatingPoint, Unknown


class Affine(NamedTuple):
    """Flat values, and their derivatives with a row for each value."""

    value: np.ndarray
    slope: np.ndarray


class Equations:
    """What `blocks` compute. The slopes have a column for each element of the `unknowns`.

    A `perturbation` adds columns for its inputs. Without one these are the equations at rest: a
    held output is its value at a hit, and a delay's output is updated to its input. At a kink the
    slopes are those of a point a little way off, in the columns that the mask `movable` marks.
    """

    def __init__(
        self,
        point: OperatingPoint,
        unknowns: Iterable[Unknown],
        movable: np.ndarray,
        blocks: Collection[str],
        perturbation: Perturbation | None = None,
    ) -> None:
        self._derivation = derivation = Derivation(point, unknowns, movable, blocks, perturbation)
        self.rates = self._each(derivation.rates)
        self.updates = self._each(derivation.updates)
        self.samples = self._each(derivation.samples)
        """For each held output, in data-flow order: its value at a hit."""
        self.implicit = derivation.implicit
        """The held outputs that are solved for. Their samples have the slopes of what must be 0."""
        self.delayed = self._each(derivation.delayed)
        """For the output of each delay: its input."""
        self.may_have_tied = derivation.nudge.may_have_tied

    @property
    def ports(self) -> Collection[Port]:
        """The outputs of the blocks."""
        return self._derivation.signals.keys()

    def value(self, port: Port) -> np.ndarray:
        return self._derivation.numbers(self._derivation.signals[port].value)

    def signal(self, port: Port) -> Affine:
        """As its block gives it."""
        return self._affine(self._derivation.signals[port])

    def seen(self, port: Port) -> Affine:
        """As its readers see it."""
        return self._affine(self._derivation.seen[port])

    def is_cut(
        self, block: str, read: Mapping[str, Sequence[int]], driven: Collection[Port]
    ) -> bool:
        """Whether a block cuts a path from the ports in `driven` to elements of its outputs."""
        return cuts_a_path(self._derivation, block, read, driven)

    def _affine(self, dual: Dual) -> Affine:
        return Affine(*self._derivation.affine(dual))

    def _each(self, found: Mapping[VariableKey, Dual]) -> dict[VariableKey, Affine]:
        whole, parts, end = self._affine(duals.join(list(found.values()))), {}, 0
        for key, dual in found.items():
            start, end = end, end + dual.value.size
            parts[key] = Affine(whole.value[start:end], whole.slope[start:end])
        return parts
