"""The QP solver against DAQP."""

import daqp
import numpy as np
import pytest

from blockloop.engine import ControlFlow, active_set

SHAPES = {
    "random": lambda rows, rng: rows,
    "nearly parallel": lambda rows, rng: rows.cumsum(0).cumsum(0),
    "repeated": lambda rows, rng: rows[rng.integers(len(rows), size=len(rows))],
    "whole numbers": lambda rows, rng: np.ceil(abs(rows)) * np.sign(rows),
}


def nearest(rows, lower, upper, give=None, price=0.0, limit=1000):
    give = np.zeros((0, len(rows))) if give is None else give
    constraints = active_set.Constraints(rows.T, np.ones(len(rows)), give, lower, upper)
    return active_set.nearest_point(ControlFlow(), constraints, price, limit)


def problems(shape, count=120):
    """A tenth of the constraints are equalities, and a third of the problems are shaken."""
    rng = np.random.default_rng(0)
    for number in range(count):
        rows = SHAPES[shape](rng.normal(size=(rng.integers(1, 50), rng.integers(1, 20))), rng)
        rows /= np.linalg.norm(rows, axis=1)[:, None]
        middle = 3 * rows @ rng.normal(size=rows.shape[1])
        middle += rng.normal(size=len(rows)) * (number % 3 == 0)
        width = rng.uniform(size=len(rows)) * (rng.uniform(size=len(rows)) < 0.9)
        yield (
            rows,
            np.where(rng.uniform(size=len(rows)) < 0.2, -np.inf, middle - width),
            middle + width,
        )


def oracle(rows, lower, upper, g=None):
    size = rows.shape[1]
    limits = np.minimum(upper, 1e30), np.maximum(lower, -1e30)
    y, _, flag, _ = daqp.solve(
        np.eye(size), np.zeros(size) if g is None else g, rows, *limits, primal_tol=1e-10
    )
    return y if flag == 1 else None


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("unit", [1e-12, 1e9])
def test_it_agrees_with_daqp_in_any_unit(shape, unit):
    outcomes = set()
    for rows, lower, upper in problems(shape, 60):
        limit = active_set.enough_passes(rows.shape[1])
        (y, outcome), best = (
            nearest(rows, unit * lower, unit * upper, limit=limit),
            oracle(rows, lower, upper),
        )
        assert outcome == (active_set.INFEASIBLE if best is None else active_set.SOLVED)
        if best is not None:
            np.testing.assert_allclose(y / unit, best, atol=1e-6)
        outcomes.add(float(outcome))
    assert len(outcomes) == 2


def test_slacks_are_unknowns_with_a_price():
    for rows, lower, upper in problems("random"):
        give = 1.0 * (np.arange(len(rows)) % 2 == np.arange(2)[:, None])
        worst, never = np.maximum(lower, -upper).max(), np.full(len(rows), np.inf)
        doubled = np.block(
            [[rows, give.T], [rows, -give.T], [np.zeros((2, rows.shape[1])), np.eye(2)]]
        )
        ends = np.r_[lower, -never, 0, 0], np.r_[never, upper, np.inf, np.inf]
        best = oracle(doubled, *ends, np.r_[np.zeros(rows.shape[1]), [5 * max(worst, 0)] * 2])
        y, outcome = nearest(rows, lower, upper, give, 5.0)
        assert outcome == active_set.SOLVED
        np.testing.assert_allclose(y, best[:-2], atol=1e-6)


def test_it_says_when_its_passes_run_out():
    limits = np.eye(5), np.ones(5), np.full(5, 2.0)
    assert nearest(*limits, limit=4)[1] == active_set.UNFINISHED
    assert nearest(*limits, limit=5)[1] == active_set.SOLVED
