"""Solves the MPC's quadratic programs. No solve depends on an earlier one, so any run repeats."""

from __future__ import annotations

import ctypes
import functools
import signal
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...engine import held_during_fork

_INFEASIBLE = (
    "no input keeps the states within their hard bounds: the QP is infeasible. "
    "Give slack_weight to soften them"
)
_NOT_FINITE = (
    "its prediction diverged, or one of its inputs is NaN or infinite. Shorten the horizon. A "
    "fitted model holds only near its data: record more around this state, or fit a linear one"
)


_CORRECTIONS = 15
"""Changes to the set of binding constraints that cost less than a tighter tolerance."""
_solving = held_during_fork(threading.RLock())
"""OSQP keeps the handler of Ctrl-C in one global while it solves, so two solves would lose it."""


class _Geometry(NamedTuple):
    """In y = Lᵀ(v − v₀), with H = LLᵀ and v₀ the free optimum, the cost is ½|y|²."""

    back: Any
    """From y to v − v₀."""
    normals: Any
    """The rows in y, of unit length, with a column for the slack and each soft row twice."""
    lengths: Any
    is_real: Any
    """Which rows depend on y at all. Only those have a normal and a length."""


@dataclass(frozen=True)
class Solver:
    """Minimises ½ vᵀHv + gᵀv + ½ slack_weight ε², with lower ≤ rows · v ≤ upper.

    The last `soft` rows may be off by ε. `matrices` holds H and the rows where they are constant.
    """

    name: str
    soft: int
    slack_weight: float
    matrices: tuple[Any, ...] = field(default=(), compare=False)

    def __call__(self, g: Any, lower: Any, upper: Any, *matrices: Any) -> np.ndarray:
        """The best v, and then ε."""
        back, normals, lengths, is_real = self._geometry(*matrices) if matrices else self._constant
        free = -back @ (g @ back)
        values, hard = (matrices or self.matrices)[1] @ free, len(lower) - self.soft
        lower, upper, never = lower - values, upper - values, np.full(self.soft, np.inf)
        if not (lower <= upper).all() or not np.isfinite(free).all():
            raise ValueError(_NOT_FINITE)
        lower = np.concatenate([lower, -never])
        upper = np.concatenate([upper[:hard], never, upper[hard:]])
        if (
            len(lengths) < len(lower)
            and ((lower > 1e-9) | (upper < -1e-9))[:hard][~is_real[:hard]].any()
        ):
            raise ValueError(_INFEASIBLE)
        lower, upper = lower[is_real] / lengths, upper[is_real] / lengths
        # The worst violation sets the scale, so that the tolerances are relative to it.
        scale = max(lower.max(initial=0), -upper.min(initial=0))
        if scale < 1e-300:
            return np.append(free, 0.0)
        solve = _osqp if self.name == "osqp" else _daqp
        y = scale * solve(normals, lower / scale, upper / scale)
        y[:-1], y[-1] = free + back @ y[:-1], max(y[-1], 0) / self.slack_weight**0.5
        return np.asarray(y)

    @functools.cached_property
    def _constant(self) -> _Geometry:
        return self._geometry(*self.matrices)

    def _geometry(self, H: Any, rows: Any) -> _Geometry:
        import scipy.linalg

        if not np.isfinite(H.sum() + rows.sum()):
            raise ValueError(_NOT_FINITE)
        try:
            back = scipy.linalg.lapack.dtrtri(np.linalg.cholesky(H), lower=True)[0].T
        except np.linalg.LinAlgError:
            # The weights make H definite, unless rounding has swamped them.
            raise ValueError(_NOT_FINITE) from None
        rows, hard = rows @ back, len(rows) - self.soft
        # What no input reaches in time, as behind a dead time, must not raise the shared slack.
        reach = np.linalg.norm(rows, axis=1)
        give = self.slack_weight**-0.5 * (reach[hard:] > 1e-10 * reach.max())
        rows = np.column_stack([np.vstack([rows, rows[hard:]]), np.r_[np.zeros(hard), give, -give]])
        lengths = np.linalg.norm(rows, axis=1)
        is_real = lengths > 1e-10 * lengths.max()
        return _Geometry(back, rows[is_real] / lengths[is_real, None], lengths[is_real], is_real)


def _daqp(rows: Any, lower: Any, upper: Any) -> Any:
    import daqp

    size, limits = rows.shape[1], (np.minimum(upper, 1e30), np.maximum(lower, -1e30))
    y, _, flag, _ = daqp.solve(np.eye(size), np.zeros(size), rows, *limits, primal_tol=1e-9)
    if flag != 1:
        raise ValueError(_INFEASIBLE if flag == -1 else f"DAQP failed with the flag {flag}")
    return y


def _osqp(rows: Any, lower: Any, upper: Any) -> Any:
    """Of many constraints few bind, so OSQP gets only those that a solution so far has broken."""
    if len(rows) <= rows.shape[1] <= 32:
        return _nearest(rows, lower, upper)
    y, given = np.zeros(rows.shape[1]), np.zeros(len(rows), dtype=bool)
    while (broken := ((rows @ y < lower - 1e-9) | (rows @ y > upper + 1e-9)) & ~given).any():
        given |= broken
        y = _nearest(rows[given], lower[given], upper[given])
    return y


@functools.lru_cache(maxsize=64)
def _workspace(count: int, size: int, thread: int) -> Any:
    """Setting OSQP up takes longer than solving, so each thread keeps one for each shape."""
    import osqp
    import scipy.sparse

    problem, ends = osqp.OSQP(algebra="builtin"), np.ones(count)
    cost = scipy.sparse.identity(size, format="csc"), np.zeros(size)
    dense = scipy.sparse.csc_matrix(np.ones((count, size)))
    # By default OSQP adapts its step by the wall clock, so that two runs differ.
    adaptation = {"adaptive_rho_interval": 25, "adaptive_rho_tolerance": 2}
    limits = {"eps_prim_inf": 1e-7, "max_iter": 200_000, "scaling": 0, "verbose": False}
    problem.setup(*cost, dense, -ends, ends, **adaptation, **limits)
    return problem


def _nearest(rows: Any, lower: Any, upper: Any) -> Any:
    """The feasible point that is nearest to 0."""
    problem = _workspace(*rows.shape, threading.get_ident())
    problem.update(Ax=rows.ravel("F"), l=lower, u=upper)
    problem.warm_start(np.zeros(rows.shape[1]), np.zeros(len(rows)))
    restart = {"rho": 0.1}
    for tolerance in (1e-2, 1e-3, 1e-5, 1e-7):
        problem.update_settings(eps_abs=tolerance, eps_rel=tolerance, **restart)
        solution, restart = _solve(problem), {}
        if (status := solution.info.status) == "interrupted":
            # Only the main thread raises KeyboardInterrupt, and only if the program wants it.
            return _nearest(rows, lower, upper)
        if status != "solved":
            failed = f"OSQP failed: {status}. Try solver='daqp'"
            raise ValueError(_INFEASIBLE if "infeasible" in status else failed)
        if (exact := _polished(rows, lower, upper, solution.y)) is not None:
            return exact
    return np.array(solution.x)


def _solve(problem: Any) -> Any:
    """OSQP takes a Ctrl-C that comes during a solve for itself. This hands it on to Python."""
    with _solving:
        solution = problem.solve(raise_error=False)
        if solution.info.status == "interrupted" or _interrupt_flag(problem.ext.__file__)():
            signal.raise_signal(signal.SIGINT)
    return solution


@functools.cache
def _interrupt_flag(library: str) -> Callable[[], int]:
    """It also tells of a Ctrl-C after the last iteration, which the status does not."""
    return getattr(ctypes.PyDLL(library), "osqp_is_interrupted", lambda: 0)


def _polished(rows: Any, lower: Any, upper: Any, pulls: Any) -> Any:
    """The exact solution, if a rough one's multipliers tell nearly which constraints bind."""
    from scipy.linalg.lapack import dposv

    sides = np.sign(pulls) * (abs(pulls) > 1e-9)
    for _ in range(_CORRECTIONS):
        binding = sides.nonzero()[0]
        active, ends = rows[binding], np.where(sides > 0, upper, lower)[binding]
        if not len(binding) or not np.isfinite(ends).all():
            return None
        products = active @ active.T
        # Constraints may repeat each other.
        products.flat[:: len(binding) + 1] += 1e-13
        weights = dposv(products, ends)[1]
        exact = weights @ active
        values = rows @ exact
        excess, pushes = np.maximum(lower - values, values - upper), weights * sides[binding]
        if max(excess.max(), pushes.max(), abs(values[binding] - ends).max()) < 1e-9:
            return exact
        if pushes.max() >= 1e-9:
            sides[binding[pushes.argmax()]] = 0
        else:
            worst = excess.argmax()
            sides[worst] = 1 if values[worst] > upper[worst] else -1
    return None
