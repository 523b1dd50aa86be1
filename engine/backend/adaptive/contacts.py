"""The slope of a system whose surfaces may be in contact.

Each contact j adds λⱼ dⱼ to the free slope f. For one that slides, dⱼ is what its other side would
change in f; for one that rests, it is the direction of its jump. The λ keep the guards g still:

    (∇g · D) λ = −(∇g · f + ∂g/∂t)
"""

from __future__ import annotations

import functools
from typing import Any, Protocol

import numpy as np

from ...frontend.hybrid.adaptation import Hybrid
from ...frontend.hybrid.freezing import Frozen
from ...ir import sparse
from ...ir.graph import ZERO, Graph, Refs
from ...ir.magnitudes import Magnitudes
from ...ir.sparse import Sparse
from ...ir.symbolic import Symbolic, refs_of
from ...numerics import sparse_lu
from ...numerics.hybrid import FREE, RESTING, Guards, Modes

_MOST_WORK = 30_000
"""With more products than these in their matrix, no contact holds."""


class FreeEquations(Protocol):
    hybrid: Hybrid
    graph: Graph
    frozen: Frozen
    x: Refs
    modes: Modes

    @property
    def rates(self) -> Refs: ...

    @property
    def free_slope(self) -> Refs: ...

    @property
    def jumped(self) -> Refs: ...

    @property
    def guard_values(self) -> Refs: ...

    def derivatives(self, refs: Refs) -> Sparse: ...


class Contacts:
    """A contact is numbered by its place in `elements`."""

    def __init__(self, free: FreeEquations) -> None:
        self.free, self.graph, self.size = free, free.graph, free.x.size
        surfaces = free.hybrid.surfaces
        self.elements = list(free.hybrid.switches.elements(surfaces.may_touch))
        self.positions = np.array([each.position for each in self.elements])
        self.sides = self._scalars(free.modes.sides[self.positions])
        contacts = self._scalars(free.modes.contacts[self.positions])
        self.holds = [contact != FREE for contact in contacts]
        self.rests = [
            contact == RESTING if surfaces.may_rest[position] else self._number(0)
            for contact, position in zip(contacts, self.positions.tolist(), strict=True)
        ]
        self.gradients = free.derivatives(free.guard_values[self.positions])
        self.directions = self._directions()
        self._solve()

    def _scalars(self, refs: Refs) -> list[Any]:
        return [Symbolic(self.graph, refs[at : at + 1]) for at in range(refs.size)]

    def _number(self, value: float) -> Any:
        return Symbolic(self.graph, refs_of(self.graph, value))

    def _entries(self, matrix: Sparse) -> dict[tuple[int, int], Any]:
        cells = zip(matrix.rows.tolist(), matrix.columns.tolist(), strict=True)
        return dict(zip(cells, self._scalars(matrix.refs), strict=True))

    def _matrix(self, height: int, entries: dict[tuple[int, int], Any]) -> Sparse:
        rows, columns = np.array(list(entries), dtype=np.int64).reshape(-1, 2).T
        refs = np.array([value.refs.item() for value in entries.values()], dtype=np.int64)
        return Sparse.of(height, rows, columns, refs)

    @functools.cached_property
    def _pushes(self) -> dict[tuple[int, int], Any]:
        """By (state, contact): how the jump's move grows along the contact's gradient."""
        may_rest = self.free.hybrid.surfaces.may_rest[self.positions]
        if not may_rest.any():
            return {}
        rows = np.flatnonzero(self.free.jumped != self.free.x)
        moves = Symbolic(self.graph, self.free.jumped[rows]) - Symbolic(
            self.graph, self.free.x[rows]
        )
        along = self.gradients.only(
            may_rest[self.gradients.rows] & (self.gradients.columns < self.size)
        )
        product = sparse.multiply(
            self.graph, self.free.derivatives(moves.refs), along.transposed(self.size + 1)
        )
        return {(int(rows[row]), j): value for (row, j), value in self._entries(product).items()}

    def _directions(self) -> dict[tuple[int, int], Any]:
        """D by (state, contact), with 0 for a surface that is free."""
        free, found = self.free, {}
        base = free.frozen(free.rates)
        for j, (number, element, position) in enumerate(self.elements):
            if free.hybrid.surfaces.may_slide[position]:
                slides = self.holds[j] & ~self.rests[j]
                for row, other in free.frozen.flipped(number, element, free.rates, base).items():
                    there, here = self._scalars(np.array([other, base[row]]))
                    found[row, j] = slides.select(there - here, 0)
        for (row, j), push in self._pushes.items():
            found[row, j] = self.rests[j].select(self.sides[j] * push, found.get((row, j), 0))
        return found

    def _solve(self) -> None:
        count, accuracy = len(self.elements), self.free.hybrid.accuracy
        # With f as one more column, one product gives both sides of the equation.
        slope = [*self._scalars(self.free.free_slope), self._number(1 / accuracy.tick)]
        read = sparse.columns_of(self.gradients).tolist()
        columns = self.directions | {(row, count): slope[row] for row in read}
        product = sparse.multiply(self.graph, self.gradients, self._matrix(self.size + 1, columns))
        matrix = {(j, j): self._number(0) for j in range(count)}
        self._rates = [self._number(0)] * count
        """Of each guard under f. It is negative if f points at the surface."""
        for (j, k), value in self._entries(product).items():
            outwards = self.rests[j].select(-self.sides[j], self.sides[j])
            value = self.holds[j].select(outwards * value, 0)
            if k == count:
                self._rates[j] = value
            else:
                matrix[j, k] = value
        self._couplings = matrix
        self._is_regular: dict[int, Any] = {}

        def invert(j: int, pivot: Any) -> Any:
            """A contact that cannot move its guard, or only as an earlier one does, is left out."""
            self._is_regular[j] = pivot > abs(matrix[j, j]) * (1000 * accuracy.rounding)
            return self._is_regular[j].select(1 / pivot, 0)

        self.weights = [self._number(0)] * count
        if pivots := sparse_lu.order_pivots(count, matrix, _MOST_WORK):
            lu = sparse_lu.factor(pivots, matrix, invert)
            self.weights = sparse_lu.solve(pivots, lu, (-rate for rate in self._rates))

    @functools.cached_property
    def _terms(self) -> dict[int, list[Any]]:
        """By state: the terms of its slope, if a contact acts on it."""
        slope = self._scalars(self.free.free_slope)
        found: dict[int, list[Any]] = {}
        for (row, j), direction in self.directions.items():
            found.setdefault(row, [slope[row]]).append(direction * self.weights[j])
        return found

    @functools.cached_property
    def slope(self) -> Refs:
        slope = self.free.free_slope.copy()
        for row, terms in self._terms.items():
            slope[row] = sum(terms, self._number(0)).refs.item()
        return slope

    @functools.cached_property
    def tidy_slope(self) -> Refs:
        """With 0 for what is left of terms that cancel, so that what is stuck stays exactly so."""
        slope, rounding = self.slope.copy(), self.free.hybrid.accuracy.rounding
        for row, terms in self._terms.items():
            total = sum(terms, self._number(0))
            is_noise = abs(total) < rounding * sum(map(abs, terms))
            slope[row] = is_noise.select(0, total).refs.item()
        return slope

    def with_grips(self, guards: Guards) -> Guards:
        grips, exits, weights = (np.full(len(guards.values), ZERO) for _ in range(3))
        left = list(self._rates)
        for (j, k), coupling in self._couplings.items():
            left[j] = left[j] + coupling * self.weights[k]
        accuracy, magnitudes = self.free.hybrid.accuracy, Magnitudes(self.graph)
        slack, may_rest = accuracy.rounding, self.free.hybrid.surfaces.may_rest
        for j, position in enumerate(self.positions.tolist()):
            weight, side, rests = self.weights[j], self.sides[j], self.rests[j]
            is_regular = self._is_regular.get(j, self._number(0))
            # One that was left out holds only if the others keep its guard still.
            sliding = is_regular.select(weight * (1 - weight) + slack, -abs(left[j]))
            stays = is_regular.select(weight < 0.5, left[j] > 0) & ~rests
            # On a floor that moves, the steps' errors alone would lift what rests.
            terms = magnitudes.of(weight) if may_rest[position] else 0
            resting = weight + terms * (10 * accuracy.tolerance)
            grips[position] = (rests & is_regular).select(resting, sliding).refs.item()
            exits[position] = stays.select(side, -side).refs.item()
            weights[position] = weight.refs.item()
        return guards._replace(grips=grips, exits=exits, weights=weights)

    def push_back(self, chosen: Refs) -> Refs:
        """See `HybridSystem`."""
        lengths = [self._number(0)] * len(self.elements)
        for (j, column), value in self._entries(self.gradients).items():
            if column < self.size:
                lengths[j] = lengths[j] + value * value
        guards = self._scalars(self.free.guard_values[self.positions])
        is_chosen = self._scalars(chosen[self.positions])
        move = np.full(self.size, ZERO)
        for (row, j), push in self._pushes.items():
            own = is_chosen[j].select(push * guards[j] / lengths[j], 0)
            move[row] = (Symbolic(self.graph, move[row : row + 1]) + own).refs.item()
        return move
