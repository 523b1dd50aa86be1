"""Linear systems and sorting, against NumPy's own."""

import numpy as np
import pytest
from back_ends import driven, on_each_back_end
from helpers import block_of, close, diagram, run, samples, wave

import blockloop as bl
from blockloop import blocks as b
from blockloop.engine.numerics import linear_systems, sorting
from blockloop.engine.numerics.control_flow import ControlFlow


def matrix(size):
    """Its diagonal is 0, so it needs pivoting."""
    return np.random.default_rng(size).normal(size=(size, size)) * (1 - np.eye(size))


def all_of_them(size):
    M = matrix(size)

    def function(u):
        A = M * (3 + u)
        solved = np.linalg.solve(A, np.column_stack([u, u**2]))
        factor = np.linalg.cholesky(np.tril(A @ A.T) + np.eye(size))
        scale = abs(np.linalg.det(3 * M))
        parts = np.linalg.solve(A, u), solved[:, 1], np.linalg.inv(A)[2], factor[-1], factor[0]
        return np.concatenate([*parts, [np.linalg.det(A) / scale]])

    return function


@pytest.mark.parametrize("size", [4, 33])
def test_linear_systems_of_any_size(size, tmp_path):
    d = driven(block_of(all_of_them(size)), size)
    on_each_back_end(d, tmp_path, tolerance=1e-6)


@pytest.mark.parametrize(("size", "stack"), [(3, (2, 3, 4)), (9, (9, 9, 2)), (9, (9, 0))])
def test_a_stack_of_right_sides_is_solved_matrix_by_matrix(size, stack):
    A, B = matrix(size), np.random.default_rng(0).normal(size=stack)
    block = block_of(lambda u: np.append(np.linalg.solve(A * u, B), u))
    result = run(diagram(1, 1, u=samples([1, 2]), y=(block, "u")))
    close(result["y"][1], np.append(np.linalg.solve(2 * A, B), 2))


def test_a_solution_is_as_accurate_as_lapacks():
    A = 1 / (1 + np.add.outer(np.arange(12), np.arange(12)))
    solution, _ = linear_systems.solve(ControlFlow(), A, A.sum(axis=1))
    assert abs(A @ solution - A.sum(axis=1)).max() < 1e-14


@pytest.mark.parametrize(
    ("function", "words"),
    [(np.linalg.inv, "Singular matrix"), (np.linalg.cholesky, "not positive definite")],
)
def test_a_large_matrix_that_lapack_refuses_fails_the_run(function, words, compiled):
    block = block_of(lambda u: function(np.diag(np.append(np.ones(39), u)))[-1, -1])
    with pytest.raises(bl.SimulationError, match=f"t = 2 s: .*{words}"):
        bl.simulate(diagram(1, 2, u=samples([4, 1, 0]), y=(block, "u")), compiled=compiled)


def test_solves_of_one_size_share_their_code_whatever_the_size(tmp_path):
    def statements(size, count):
        solver = block_of(lambda u: np.linalg.solve(u.reshape(size, size), u[:size]))
        d = diagram(u=bl.blocks.Input(np.ones((count, size * size))))
        for number in range(count):
            d.add(f"y{number}", solver, f"u[{number}]")
        return bl.export_c(d, tmp_path)[1].read_text().count(";")

    assert statements(200, 1) < 1.5 * statements(40, 1)
    assert statements(40, 4) < 1.5 * statements(40, 1)


@pytest.mark.parametrize("length", [2, 3, 17, 32, 100, 257])
def test_the_network_sorts_stably_with_nan_last(length):
    values = np.random.default_rng(length).choice(
        [-np.inf, -1, 0, 2, 3, np.inf, np.nan], (3, length)
    )
    assert np.array_equal(
        sorting.argsort(ControlFlow(), values)[0], np.argsort(values, stable=True)
    )


def test_sorting_on_each_back_end(tmp_path):
    def ordered(u):
        columns = np.sort(u.reshape(25, 2), axis=0).ravel()
        return np.concatenate([columns, np.argsort(np.floor(u), kind="stable"), [np.median(u)]])

    on_each_back_end(driven(block_of(ordered), 50), tmp_path)


def test_a_long_sort():
    result = run(diagram(0.5, 1, u=wave(3000), y=(block_of(np.sort), "u")))
    close(result["y"], np.sort(result["u"]))


def test_a_sort_along_no_axis_flattens():
    def ordered(u):
        table = u.reshape(2, 3)
        return np.stack([np.sort(table, axis=None), u[np.argsort(table, axis=None)]])

    result = run(diagram(0.5, 1, u=wave(6), y=(block_of(ordered), "u")))
    close(result["y"], np.stack([np.sort(result["u"])] * 2, axis=1))


def test_powers_of_a_matrix():
    def powers(a):
        return np.stack([np.linalg.matrix_power(a, n) for n in (-2, 0, 1, 5)])

    matrix = np.array([[3.0, -1], [0.5, 2]])
    d = diagram(1, 0, u=b.Input(matrix), y=(block_of(powers), "u"))
    close(bl.simulate(d)["y"][0], powers(matrix))
