"""Solves the MPC's quadratic programs. A solve remembers nothing, so it is the same in any run."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

_INFEASIBLE = (
    "no input keeps the states within their hard bounds: the QP is infeasible. "
    "Give slack_weight to soften them"
)


@dataclass(frozen=True)
class Solver:
    """Minimises ½ vᵀHv + gᵀv + ½ slack_weight ε², with lower ≤ rows · v ≤ upper.

    The last `soft` rows may be off by ε. `matrices` holds H and the rows where they are constant.
    """

    name: str
    soft: int
    slack_weight: float
    matrices: tuple[Any, ...] = ()

    def __call__(self, g: Any, lower: Any, upper: Any, *matrices: Any) -> np.ndarray:
        """The best v, and then ε."""
        import scipy.linalg

        H, rows = matrices or self.matrices
        if (
            not np.isfinite(g.sum() + H.sum() + rows.sum())
            or np.isnan(lower + upper.clip(max=0)).any()
        ):
            raise ValueError(
                "its state, reference or prediction is NaN or infinite. Check its inputs"
            )
        # In y = Lᵀ(v − v₀), with H = LLᵀ and v₀ the free optimum, the cost is ½|y|².
        back = scipy.linalg.lapack.dtrtri(np.linalg.cholesky(H), lower=True)[0].T
        free = -back @ (g @ back)
        rows, lower, upper = self._softened(rows @ back, lower - rows @ free, upper - rows @ free)
        lengths = np.linalg.norm(rows, axis=1)
        is_real = lengths > 1e-10 * lengths.max()
        if ((lower > 1e-9) | (upper < -1e-9))[~is_real].any():
            raise ValueError(_INFEASIBLE)
        rows, lower, upper = (
            a[is_real] / n
            for a, n in (
                (rows, lengths[is_real, None]),
                (lower, lengths[is_real]),
                (upper, lengths[is_real]),
            )
        )
        # The worst violation sets the scale, so that the tolerances are relative to it.
        scale = max(lower.max(), -upper.min(), 1e-300)
        y = scale * {"osqp": _osqp, "daqp": _daqp}[self.name](rows, lower / scale, upper / scale)
        return np.append(free + back @ y[:-1], max(y[-1], 0) / np.sqrt(self.slack_weight))

    def _softened(self, rows: Any, lower: Any, upper: Any) -> tuple[Any, Any, Any]:
        """With a column for the slack, and each soft row once for each of its sides."""
        hard, give = len(rows) - self.soft, np.full(self.soft, self.slack_weight**-0.5)
        never = np.full(self.soft, np.inf)
        return (
            np.column_stack([np.vstack([rows, rows[hard:]]), np.r_[np.zeros(hard), give, -give]]),
            np.concatenate([lower, -never]),
            np.concatenate([upper[:hard], never, upper[hard:]]),
        )


def _daqp(rows: Any, lower: Any, upper: Any) -> Any:
    import daqp

    size, limits = rows.shape[1], np.clip([upper, lower], -1e30, 1e30)
    y, _, flag, _ = daqp.solve(np.eye(size), np.zeros(size), rows, *limits, primal_tol=1e-9)
    if flag != 1:
        raise ValueError(_INFEASIBLE if flag == -1 else f"DAQP failed with the flag {flag}")
    return y


def _osqp(rows: Any, lower: Any, upper: Any) -> Any:
    """Few constraints bind, so OSQP gets only those that some solution so far has broken."""
    y, given = np.zeros(rows.shape[1]), np.zeros(len(rows), dtype=bool)
    while (broken := ((rows @ y < lower - 1e-9) | (rows @ y > upper + 1e-9)) & ~given).any():
        given |= broken
        y = _nearest(rows[given], lower[given], upper[given])
    return y


def _nearest(rows: Any, lower: Any, upper: Any) -> Any:
    """The feasible point that is nearest to 0."""
    import osqp
    import scipy.sparse

    size, problem = rows.shape[1], osqp.OSQP(algebra="builtin")
    sparse = scipy.sparse.identity(size, format="csc"), scipy.sparse.csc_matrix(rows)
    # By default OSQP adapts its step by the wall clock, so that two runs differ.
    adaptation = {"adaptive_rho_interval": 25, "adaptive_rho_tolerance": 2}
    limits = {"eps_prim_inf": 1e-7, "max_iter": 200_000, "scaling": 0, "verbose": False}
    problem.setup(sparse[0], np.zeros(size), sparse[1], lower, upper, **adaptation, **limits)
    for tolerance in (1e-3, 1e-5, 1e-7):
        problem.update_settings(eps_abs=tolerance, eps_rel=tolerance)
        solution = problem.solve(raise_error=False)
        if (status := solution.info.status) != "solved":
            failed = f"OSQP failed: {status}. Try solver='daqp'"
            raise ValueError(_INFEASIBLE if "infeasible" in status else failed)
        # A rough solution mostly tells which constraints bind, and those give the exact one.
        binding = abs(solution.y) > 1e-9
        sides, ends = np.sign(solution.y[binding]), np.where(solution.y > 0, upper, lower)[binding]
        weights = np.linalg.lstsq(rows[binding] @ rows[binding].T, np.nan_to_num(ends))[0]
        exact = weights @ rows[binding]
        values = rows @ exact
        misses = np.r_[lower - values, values - upper, abs(values[binding] - ends), weights * sides]
        if misses.max() < 1e-9:
            return exact
    return solution.x
