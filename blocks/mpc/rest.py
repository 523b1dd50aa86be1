"""Where a linear plant should come to rest, for a reference and under a constant push."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...engine import Context, Signal, active_set
from .dense import whitening
from .problem import limited

_TIE = 1e-6
"""The weight of a move that changes no output, against the least that changes one."""


class Rest(NamedTuple):
    """A rest is (x, u) with x = Ax + Bu + push. It is linear in what the fields are named after."""

    by_reference: Any
    by_push: Any
    by_trim: Any
    moves: Any
    """Each row leads to another rest, and costs as much as any other."""
    felt: int
    """So many of the first moves change the outputs."""
    movable: list[int]
    """The inputs that a move can change. One that drives an integrator has one value at rest."""

    @classmethod
    def of(cls, A: Any, B: Any, C: Any, Q: Any, R: Any, resting: Any) -> Rest:
        """The outputs come as near as they can, by Q, and then the inputs to their trim, by R.

        Only `resting` @ x must stand still. So a position may run on where only speed is weighed.
        """
        import scipy.linalg

        A, B, C, Q, R = map(np.asarray, (A, B, C, Q, R))
        balance = resting @ np.hstack([np.eye(len(A)) - A, -B])
        whole, free = np.eye(balance.shape[1]), scipy.linalg.null_space(balance)
        outputs, inputs = C @ whole[: len(A)], whole[len(A) :]
        costs, directions = np.linalg.eigh(free.T @ outputs.T @ Q @ outputs @ free)
        is_felt = costs > 1e-15 * np.linalg.norm(C.T @ Q @ C, 2)
        felt, ties = free @ directions[:, is_felt], free @ directions[:, ~is_felt]
        pull = felt / costs[is_felt] @ felt.T @ outputs.T @ Q
        by_trim = (
            ties
            @ np.linalg.pinv(ties.T @ inputs.T @ R @ inputs @ ties, hermitian=True, rtol=1e-12)
            @ ties.T
            @ inputs.T
            @ R
        )
        untied = whole - by_trim @ inputs
        by_push = untied @ (whole - pull @ outputs) @ np.linalg.pinv(balance) @ resting
        tie = _TIE * costs[is_felt].min() if is_felt.any() else 1.0
        moves = np.hstack([felt / np.sqrt(costs[is_felt]), ties / np.sqrt(tie)]).T
        shares = moves[:, len(A) :] / np.linalg.norm(moves, axis=1)[:, None]
        movable = np.flatnonzero(np.linalg.norm(shares, axis=0) > 1e-9).tolist()
        return cls(untied @ pull, by_push, by_trim, moves, int(is_felt.sum()), movable)

    def reweighed(self, context: Context, C: Any, Q: Signal, R: Signal) -> Rest:
        """For weights that are signals. It corrects this rest, so what is in reach stays exact."""
        whole, ties = np.eye(len(self.by_trim)), self.moves[self.felt :]
        outputs, inputs = C @ whole[: C.shape[1]], whole[C.shape[1] :]
        felt, pull = _least_squares(context, self.moves[: self.felt], outputs, Q)
        _, by_trim = _least_squares(context, ties, inputs, R)
        untied = whole - by_trim @ inputs
        kept = untied @ (whole - pull @ outputs)
        return self._replace(
            by_reference=kept @ self.by_reference + untied @ pull,
            by_push=kept @ self.by_push,
            by_trim=kept @ self.by_trim + by_trim,
            moves=np.vstack([felt, ties]),
        )

    def at(self, reference: Signal, push: Signal, trim: Signal) -> Signal:
        """A row for each row of `reference` or `push`."""
        return reference @ self.by_reference.T + push @ self.by_push.T + self.by_trim @ trim

    def correction(self, context: Context, rest: Signal, low: Signal, high: Signal) -> Signal:
        """The cheapest move to a rest whose inputs keep their limits. It is 0 if there is none."""
        first, unchanged = len(rest) - low.shape[1], np.zeros(len(rest))
        lengths = np.linalg.norm(self.moves[:, first:], axis=0)
        which = [i for i in limited(low, high) if i in self.movable]
        if not which:
            return unchanged
        normals, inputs = self.moves[:, first:][:, which], rest[first:][which]
        lower, upper = ((end[-1, which] - inputs) / lengths[which] for end in (low, high))

        def moved() -> Signal:
            give = np.zeros((0, len(which)))
            limits = active_set.Constraints(normals, 1 / lengths[which], give, lower, upper)
            passes = active_set.enough_passes(len(normals))
            y, outcome = active_set.solve(context.flow, limits, 0.0, passes)
            return np.where(outcome == active_set.SOLVED, y @ self.moves, 0.0)

        return context.cond(np.any((lower > 0) | (upper < 0)), moved, lambda: unchanged)


def _least_squares(
    context: Context, moves: Any, seen: Any, weight: Signal
) -> tuple[Signal, Signal]:
    """Mixes of the moves that cost alike, and the gain from an error in `seen` to the best move."""
    if not len(moves):
        return moves, np.zeros(seen.T.shape)
    effects = moves @ seen.T
    costs = effects @ weight @ effects.T
    # Without the floor, moves that the weight does not see would be judged by their rounding.
    floor = 1e-8 * np.trace(weight) * np.mean(moves**2) * np.mean(seen**2)
    mean = np.trace(costs) / len(moves) + floor + 1e-30
    mixes = whitening(context.flow, costs / mean + _TIE * np.eye(len(moves))) @ moves
    return mixes, mixes.T @ (mixes @ seen.T @ weight) / mean
