"""Where a linear plant should come to rest, for a reference and under a constant push."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...engine import Context, Signal, active_set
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

    @classmethod
    def of(cls, A: Any, B: Any, C: Any, Q: Any, R: Any) -> Rest:
        """The outputs come as near as they can, by Q, and then the inputs to their trim, by R."""
        import scipy.linalg

        A, B, C, Q, R = map(np.asarray, (A, B, C, Q, R))
        balance = np.hstack([np.eye(len(A)) - A, -B])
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
        by_push = untied @ (whole - pull @ outputs) @ np.linalg.pinv(balance)
        tie = _TIE * costs[is_felt].min() if is_felt.any() else 1.0
        moves = np.hstack([felt / np.sqrt(costs[is_felt]), ties / np.sqrt(tie)]).T
        return cls(untied @ pull, by_push, by_trim, moves)

    def at(self, reference: Signal, push: Signal, trim: Signal) -> Signal:
        """A row for each row of `reference` or `push`."""
        return reference @ self.by_reference.T + push @ self.by_push.T + self.by_trim @ trim

    def correction(self, context: Context, rest: Signal, low: Signal, high: Signal) -> Signal:
        """The cheapest move to a rest whose inputs keep their limits. It is 0 if there is none."""
        first, unchanged = len(rest) - low.shape[1], np.zeros(len(rest))
        lengths = np.linalg.norm(self.moves[:, first:], axis=0)
        shares = np.linalg.norm(
            self.moves[:, first:] / np.linalg.norm(self.moves, axis=1)[:, None], axis=0
        )
        # An input that drives an integrator has only one value at rest.
        which = [i for i in limited(low, high) if shares[i] > 1e-9]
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
