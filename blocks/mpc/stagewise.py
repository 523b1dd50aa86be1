"""The sparse matrices of an MPC's QP. The unknowns v are each step's z, and then the moves."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...engine import Signal
from .problem import UNREACHED, Problem

_SAMPLED_STEPS = 8


class Stages(NamedTuple):
    """z⁺ = jacobian · (z, u) + offset from `start` on, and the outputs are `observed` · z."""

    jacobians: Signal
    """One for each step, or one for all."""
    offsets: Signal
    observed: Signal
    start: Signal


class Scaled(NamedTuple):
    """The QP in unknowns w of like sizes, with v = units · w."""

    units: Any
    hessian: Any
    dynamics: Any


def form_of(moves: int, stages: Stages, problem: Problem) -> Form:
    """A linear model with fixed weights has the same one at each hit."""
    fixed = stages.jacobians, stages.observed, problem.Q, problem.P, problem.R, problem.R_change
    return _cached_form(len(stages.offsets), moves, *((a.shape, a.tobytes()) for a in fixed))


@functools.lru_cache(maxsize=8)
def _cached_form(steps: int, moves: int, *arrays: tuple[tuple[int, ...], bytes]) -> Form:
    return Form(steps, moves, *(np.frombuffer(data).reshape(shape) for shape, data in arrays))


class Form:
    """`inputs`, `outputs` and `rows` give those from v. The rows are all that may be limited."""

    def __init__(
        self, steps: int, moves: int, jacobians: Any, observed: Any, *weights: Any
    ) -> None:
        from scipy import sparse

        self.steps, self.moves, self._observed, states = steps, moves, observed, jacobians.shape[1]
        self._jacobians = jacobians = np.broadcast_to(jacobians, (steps, *jacobians.shape[1:]))
        self._width = width = jacobians.shape[2] - states
        self.size, each = steps * states + moves * width, sparse.eye_array(steps)
        unknowns = sparse.eye_array(self.size, format="csr")
        z, moved = unknowns[: steps * states], unknowns[steps * states :]
        held = np.minimum(np.arange(steps), moves - 1)[:, None] * width + np.arange(width)
        self.inputs, self.outputs = moved[held.ravel()], sparse.kron(each, observed) @ z
        self._changes = self.inputs - sparse.eye_array(steps * width, k=-width) @ self.inputs
        self.rows = sparse.vstack(
            [self.inputs, self._changes[: moves * width], self.outputs], format="csr"
        )
        A, B = map(_block_diagonal, np.split(jacobians, [states], axis=2))
        self.dynamics = z - A @ sparse.eye_array(steps * states, k=-states) @ z - B @ self.inputs
        Q, P, R, R_change = (np.tile(weight, (steps, 1, 1)) for weight in weights)
        Q[-1] = P[-1]
        terms = (Q, self.outputs), (R, self.inputs), (R_change, self._changes)
        self._weighted = [rows.T @ _block_diagonal(weight) for weight, rows in terms]
        self.hessian = sum(w @ rows for w, (_, rows) in zip(self._weighted, terms, strict=True))

    @functools.cached_property
    def _solve(self) -> Any:
        """Solves the conditions for an optimum without limits. It gives NaN if there is none."""
        from scipy import sparse

        blocks = [[self.hessian, self.dynamics.T], [self.dynamics, None]]
        try:
            return sparse.linalg.splu(sparse.block_array(blocks, format="csc")).solve
        except RuntimeError:
            return lambda right: right * np.nan

    def free_optimum(self, stages: Stages, problem: Problem) -> Any:
        first_change = np.eye(self.steps, 1) * problem.previous
        targets = map(self._each_step, (problem.wanted, problem.resting, first_change))
        pull = sum(w @ target for w, target in zip(self._weighted, targets, strict=True))
        offsets = stages.offsets.copy()
        offsets[0] += self._jacobians[0, :, : len(stages.start)] @ stages.start
        return self._solve(np.append(pull, offsets))[: self.size]

    def _each_step(self, rows: Any) -> Any:
        return np.broadcast_to(rows, (self.steps, rows.shape[1])).ravel()

    def ends(self, problem: Problem) -> tuple[Any, Any]:
        """The lower and the upper limit of each row."""
        first = np.eye(self.moves, 1) * problem.previous

        def side(inputs: Any, reach: Any, outputs: Any) -> Any:
            parts = self._each_step(inputs), (first + reach).ravel(), self._each_step(outputs)
            return np.concatenate(parts)

        return side(problem.u_low, -problem.reach, problem.low), side(
            problem.u_high, problem.reach, problem.high
        )

    @functools.cached_property
    def _responses(self) -> Any:
        """Of the outputs to the first input, by step."""
        states = self._observed.shape[1]
        slopes = [self._jacobians[0, :, states:]]
        with np.errstate(all="ignore"):
            for jacobian in self._jacobians[1:]:
                slopes.append(jacobian[:, :states] @ slopes[-1])
            return np.nan_to_num(self._observed @ np.array(slopes), posinf=0, neginf=0)

    @property
    def effect(self) -> Any:
        return self._responses.sum(axis=0)

    @functools.cached_property
    def output_of(self) -> Any:
        """For each row: the output that it limits, or else -1."""
        others = np.full((self.steps + self.moves) * self._width, -1)
        return np.append(others, np.tile(np.arange(len(self._observed)), self.steps))

    @functools.cached_property
    def is_reached(self) -> Any:
        sizes = abs(self._responses).max(axis=2)
        # After so many steps an input has reached all that it ever will.
        early = sizes[: self._observed.shape[1]].max(axis=0)
        reached = np.maximum.accumulate(sizes > UNREACHED * early)
        return np.append(np.ones((self.output_of < 0).sum(), dtype=bool), reached)

    @functools.cached_property
    def lengths(self) -> Any:
        """Of the rows."""
        counts = self.steps, self.moves, self.steps
        return self._lengths(self.rows, counts, (self._width, self._width, len(self._observed)))

    @functools.cached_property
    def scaled(self) -> Scaled:
        from scipy import sparse

        counts, widths = (self.steps, self.moves), (self._observed.shape[1], self._width)
        lengths = self._lengths(sparse.eye_array(self.size, format="csr"), counts, widths)
        lengths = np.maximum(lengths, 1e-12 * lengths.max())
        units, by_row = map(sparse.diags_array, (lengths, 1 / lengths[: self.dynamics.shape[0]]))
        return Scaled(units, units @ self.hessian @ units, by_row @ self.dynamics @ units)

    def _lengths(self, rows: Any, counts: Sequence[int], widths: Sequence[int]) -> Any:
        """How far a move that costs ½ can take an element, at the best of a few of its steps.

        The rows come in groups, each with a count of steps and a width.
        """
        found, first = [], 0
        for steps, width in zip(counts, widths, strict=True):
            sampled = np.linspace(0, steps - 1, _SAMPLED_STEPS).astype(int)
            some = rows[first + (sampled[:, None] * width + np.arange(width)).ravel()].toarray()
            moves = self._solve(np.pad(some, ((0, 0), (0, self.dynamics.shape[0]))).T)[: self.size]
            squares = np.sum(some * moves.T, axis=1).reshape(-1, width).max(axis=0)
            found.append(np.tile(np.sqrt(np.maximum(squares, 1e-300)), steps))
            first += steps * width
        return np.concatenate(found)


def _block_diagonal(blocks: Any) -> Any:
    from scipy import sparse

    matrix = sparse.bsr_array((blocks, np.arange(len(blocks)), np.arange(len(blocks) + 1))).tocsr()
    matrix.eliminate_zeros()
    return matrix
