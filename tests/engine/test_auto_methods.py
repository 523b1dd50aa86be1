"""The order of the two methods, and the linear algebra of the stiff one."""

import numpy as np
import pytest

from blockloop.engine.numerics import rodas5p, shifted_systems, tsit5
from blockloop.engine.numerics.control_flow import ControlFlow
from blockloop.engine.numerics.shifted_systems import ShiftedSolver


def solution(t):
    return np.array([np.exp(np.sin(t)), 1 / (2 + t)])


def slope(t, x):
    """It is not linear, is coupled, and depends on time."""
    return np.array([x[0] * np.cos(t) * x[1] * (2 + t), -(x[1] ** 2) * x[0] * np.exp(-np.sin(t))])


def explicit(t, x, h):
    return tsit5.step(lambda x, share: slope(t + share * h, x), x, slope(t, x), h, abs, True)


def stiff(t, x, h):
    jacobian = np.column_stack([slope(t, x + 1e-30j * unit).imag for unit in np.eye(2)]) * 1e30
    by_share = h * slope(t + 1e-30j, x).imag * 1e30
    solver = ShiftedSolver.of(ControlFlow(), 2, *np.indices((2, 2)).reshape(2, -1))

    def slope_at(x, share):
        return slope(t + share * h, x)

    return rodas5p.step(slope_at, x, slope(t, x), h, solver, jacobian.ravel(), by_share, True)


def power_of_the_step(error):
    return np.log2(np.linalg.norm(error(1 / 4)) / np.linalg.norm(error(1 / 128))) / 5


@pytest.mark.parametrize("method", [explicit, stiff])
def test_the_solution_has_order_five(method):
    def error(h):
        x = solution(0)
        for t in np.arange(0, 2, h):
            x = method(t, x, h).x
        return x - solution(2)

    assert power_of_the_step(error) == pytest.approx(5, abs=0.5)


@pytest.mark.parametrize("method", [explicit, stiff])
def test_the_estimate_and_the_dense_output_have_order_four(method):
    x = solution(0.3)
    assert power_of_the_step(lambda h: method(0.3, x, h).error) == pytest.approx(5, abs=0.5)
    for theta in (0.2, 0.5, 0.9):

        def error(h, theta=theta):
            return method(0.3, x, h).between(x, theta) - solution(0.3 + theta * h)

        assert power_of_the_step(error) > 4.6


@pytest.mark.parametrize(
    ("size", "share", "form"), [(6, 0.4, "_Unrolled"), (150, 0.01, "_Tabled"), (30, 0.9, "_Dense")]
)
def test_each_form_of_the_shifted_system_solves_it(size, share, form):
    random = np.random.default_rng(size)
    rows, columns = np.nonzero(random.random((size, size)) < share)
    entries, vector = random.normal(size=rows.size), random.normal(size=size)
    solver = ShiftedSolver.of(ControlFlow(), size, rows, columns)
    assert type(solver) is getattr(shifted_systems, form)
    solve, is_sound = solver.factor(7.0, entries)
    matrix = 7 * np.eye(size)
    matrix[rows, columns] -= entries
    assert is_sound
    np.testing.assert_allclose(solve(vector), np.linalg.solve(matrix, vector), atol=1e-12)


def test_a_small_fixed_pivot_is_reported():
    solver = ShiftedSolver.of(ControlFlow(), 2, *np.indices((2, 2)).reshape(2, -1))
    assert not solver.factor(7.0, np.array([7 - 1e-9, 1, 1, 7 - 1e-9]))[1]
