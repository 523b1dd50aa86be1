"""The QP in sparse form, for OSQP. The states of all steps are unknowns beside the inputs.

It runs in Python. No solve depends on an earlier one, so any run repeats.
"""

from __future__ import annotations

import ctypes
import functools
import signal
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...engine import Context, held_during_fork
from .problem import (
    BOUND,
    DIVERGED,
    FREE,
    INFEASIBLE,
    UNFINISHED,
    Problem,
    Solution,
    is_past,
)
from .stagewise import Form, Scaled, Stages, form_of

_HIGHEST_PRICE = 1000.0
"""ADMM slows down with the price of a slack."""
_SETTINGS = {
    **dict.fromkeys(("eps_abs", "eps_rel"), 1e-6),
    "eps_prim_inf": 1e-6,
    "polishing": True,
    "verbose": False,
    # By default OSQP adapts its step by the wall clock, so that two runs differ.
    "adaptive_rho_interval": 50,
}
_solving = held_during_fork(threading.RLock())
"""OSQP keeps the handler of Ctrl-C in one global while it solves, so two solves would lose it."""


def solve(context: Context, solver: Solver, problem: Problem, stages: Stages) -> Solution:
    steps, inputs, outputs = len(stages.offsets), len(problem.previous), len(stages.observed)
    shapes = (steps, inputs), (steps, outputs), (outputs, inputs)
    ends = np.cumsum([0, *(rows * columns for rows, columns in shapes)])
    flat = context.call(solver, (int(ends[-1]) + 1,), *stages, *problem)
    plan, prediction, effect = (flat[ends[i] : ends[i + 1]].reshape(shapes[i]) for i in range(3))
    return Solution(plan, prediction, effect, flat[-1])


@dataclass(frozen=True)
class Solver:
    moves: int
    slack_weight: float | None
    max_iterations: int | None

    def __call__(self, *values: np.ndarray) -> np.ndarray:
        """The parts of a `Solution`, end to end."""
        count = len(Stages._fields)
        stages, problem = Stages(*values[:count]), Problem(*values[count:])
        form = form_of(self.moves, stages, problem)
        v = form.free_optimum(stages, problem)
        low, high = form.ends(problem)
        outcome = (
            FREE
            if np.isfinite(v).all() and (low < np.inf).all() and (high > -np.inf).all()
            else DIVERGED
        )
        values = form.rows @ v
        if outcome == FREE and ((values < low) | (values > high)).any():
            move, outcome = self._constrained(form, values, low, high)
            v = v + move
        return np.concatenate([form.inputs @ v, form.outputs @ v, form.effect.ravel(), [outcome]])

    def _constrained(self, form: Form, values: Any, low: Any, high: Any) -> tuple[Any, int]:
        """The move from the free optimum. Soft limits are tried as hard ones first."""
        import scipy.sparse

        if not self.slack_weight and is_past(values, low, high)[~form.is_reached].any():
            return 0.0, INFEASIBLE
        kept = form.is_reached & (np.isfinite(low) | np.isfinite(high))
        lengths = form.lengths[kept]
        lower, upper = (low - values)[kept] / lengths, (high - values)[kept] / lengths
        worst = np.maximum(lower, -upper).max(initial=0)
        if worst < 1e-300:
            return 0.0, BOUND
        scaled = form.scaled
        rows = scipy.sparse.diags_array(1 / lengths) @ form.rows[kept] @ scaled.units
        limits = rows, lower / worst, upper / worst
        move, outcome = self._run(scaled.hessian, np.zeros(form.size), scaled.dynamics, *limits)
        if outcome != BOUND and self.slack_weight:
            price = min(self.slack_weight, _HIGHEST_PRICE)
            move, outcome = self._run(*_softened(scaled, price, form.output_of[kept], *limits))
        return (scaled.units @ (worst * move[: form.size]) if outcome == BOUND else 0.0), outcome

    def _run(
        self, H: Any, g: Any, dynamics: Any, rows: Any, lower: Any, upper: Any
    ) -> tuple[Any, int]:
        import osqp
        import scipy.sparse

        problem, zeros = osqp.OSQP(algebra="builtin"), np.zeros(dynamics.shape[0])
        H, A = map(scipy.sparse.csc_matrix, (H, scipy.sparse.vstack([dynamics, rows])))
        ends = np.append(zeros, lower), np.append(zeros, upper)
        if (lower > upper).any():
            return None, INFEASIBLE
        problem.setup(H, g, A, *ends, max_iter=self.max_iterations or 100_000, **_SETTINGS)
        solution = _solve(problem)
        if (status := solution.info.status) == "interrupted":
            # Only the main thread raises KeyboardInterrupt, and only if the program wants it.
            return self._run(H, g, dynamics, rows, lower, upper)
        if status == "solved":
            return solution.x, BOUND
        return None, INFEASIBLE if "infeasible" in status else UNFINISHED


def _softened(
    scaled: Scaled, price: float, output_of: Any, rows: Any, lower: Any, upper: Any
) -> Any:
    """The arguments of `_run`, with a slack for each limited output after the other unknowns."""
    import scipy.sparse

    outputs = np.unique(output_of[output_of >= 0])
    give, slacks = (
        scipy.sparse.csr_array(1.0 * (output_of[:, None] == outputs)),
        scipy.sparse.eye_array(len(outputs)),
    )
    never, none = np.full(len(lower), np.inf), np.zeros(len(outputs))
    return (
        scipy.sparse.block_diag([scaled.hessian, slacks]),
        np.append(np.zeros(rows.shape[1]), none + price),
        scipy.sparse.hstack(
            [scaled.dynamics, scipy.sparse.csr_array((scaled.dynamics.shape[0], len(outputs)))]
        ),
        scipy.sparse.block_array([[rows, give], [rows, -give], [None, slacks]]),
        np.concatenate([lower, -never, none]),
        np.concatenate([never, upper, none + np.inf]),
    )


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
