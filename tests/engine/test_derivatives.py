"""The differentiator: its zeros, and its way through arrays, loops and functions."""

import numpy as np
import pytest
from back_ends import driven, on_each_back_end
from helpers import close, diagram, run

import blockloop as bl
from blockloop import blocks as b
from blockloop.engine.compiler import compile
from blockloop.engine.ir.derivatives import jacobian
from blockloop.engine.ir.evaluation import Evaluation
from blockloop.engine.ir.graph import ZERO


def second_difference(size):
    return np.eye(size, k=-1) - 2 * np.eye(size) + np.eye(size, k=1)


def by_slices(x):
    padded = np.concatenate([[0], x, [0]])
    return padded[:-2] - 2 * x + padded[2:]


def by_matrix(x):
    return second_difference(len(x)) @ x


def by_indices(x):
    places = np.arange(len(x))
    rates = -2 * x
    rates[1:] += np.take(x, places[:-1])
    np.put(rates, places[:-1], rates[:-1] + x[places[1:]])
    return rates


@pytest.mark.parametrize("size", [8, 1000])
@pytest.mark.parametrize("diffusion", [by_slices, by_matrix, by_indices])
def test_a_tridiagonal_system_keeps_its_zeros(diffusion, size):
    class Rod(bl.Block):
        def initial_state(self):
            return np.zeros(size)

        def derivative(self, t, x, u):
            return diffusion(np.tanh(x)) - np.maximum(x, 0) ** 2 + u

    program = compile(diagram(rod=(Rod(), 1))).program
    graph, (state,) = program.graph.copy(), program.states
    found = jacobian(graph, state.derivative, state.refs).dense(np.arange(size))
    assert np.array_equal(found != ZERO, second_difference(size) != 0)
    assert sum(node.size for node in graph.nodes[len(program.graph.nodes) :]) < 60 * size
    x = np.sin(np.arange(size))
    evaluate = Evaluation(graph, 1, lambda leaf: x[leaf.payload.first :][: leaf.size, None])
    expected = second_difference(size) / np.cosh(x) ** 2 - np.diag(2 * np.maximum(x, 0))
    close(evaluate(found).reshape(size, size), expected)


def test_a_held_signal_is_a_constant_of_the_rates():
    d = diagram(x=(b.Integrator(), "rate"), held=(b.Gain(5, sample_time=0.1), "x"))
    d.add("rate", b.Expression("held - 2 * x"), ["held", "x"])
    program = compile(d).program
    graph, (state,) = program.graph.copy(), program.states
    assert graph.values(jacobian(graph, state.derivative, state.refs).refs).tolist() == [-2]


def root(context, square):
    """By Newton's method."""
    return context.while_loop(
        lambda x: np.max(abs(x * x - square)) > 1e-13,
        lambda x: (x + square / x) / 2,
        1 + 0 * square,
    )


def powers(context, v):
    return context.scan(lambda k, power: ([power * v], [power * v]), 3, 1.0)[1]


def nested(context, v):
    def outer(k, total):
        inner = context.scan(lambda j, x: ([x + root(context, 2 + v * v)], []), 2, total)
        return inner, []

    return context.scan(outer, 3, 0.0)[0]


def shifted(context, v):
    return context.scan(lambda k, x: ([np.roll(x, 1)], []), 7, np.sin(v))[0]


def branched(context, v):
    return context.cond(v[0] > 0, lambda: v * v[0], lambda: np.sin(v[::-1]))


def gathered(context, v):
    def step(k, x):
        x = x.copy()
        x[k] = x[k] * np.take(v, [k, k + 1]).sum()
        return [x], []

    return context.scan(step, len(v) - 1, v)[0]


def gathered_slopes(v):
    factors = np.append(v[:-1] + v[1:], 1)
    return np.diag(factors + np.append(v[:-1], 0)) + np.diag(v[:-1], 1)


def coupling(size):
    return np.cos(np.arange(size * size)).reshape(size, size) / size + 3 * np.eye(size)[::-1]


def solved(context, v):
    return np.linalg.solve(coupling(len(v)) + np.diag(v), np.sin(v))


def solved_slopes(v):
    return np.linalg.solve(coupling(len(v)) + np.diag(v), np.diag(np.cos(v) - solved(None, v)))


def inverted(context, v):
    return np.linalg.inv(coupling(len(v)) + np.diag(v)).ravel()


def inverted_slopes(v):
    inverse = inverted(None, v).reshape(len(v), -1)
    return -np.einsum("ik,kj->ijk", inverse, inverse).reshape(-1, len(v))


def branched_slopes(v):
    if v[0] > 0:
        return v[0] * np.eye(len(v)) + np.outer(v, np.eye(len(v))[0])
    return np.diag(np.cos(v))[::-1]


CASES = [
    (lambda c, v: root(c, 2 + v), lambda v: np.diag(0.5 / np.sqrt(2 + v)), 33),
    (powers, lambda v: np.vstack([np.diag(k * v ** (k - 1)) for k in (1, 2, 3)]), 33),
    (nested, lambda v: np.diag(6 * v / np.sqrt(2 + v * v)), 3),
    (shifted, lambda v: np.roll(np.diag(np.cos(v)), 7, axis=0), 33),
    (branched, branched_slopes, 33),
    (gathered, gathered_slopes, 3),
    (gathered, gathered_slopes, 33),
    (solved, solved_slopes, 14),
    (inverted, inverted_slopes, 9),
]


class Slopes(bl.Block):
    function: object

    def output(self, t, x, u):
        return self.context.jacobian(lambda v: self.function(self.context, v), u)[1]


class Applied(bl.Block):
    function: object

    def output(self, t, x, u):
        return np.ravel(self.function(self.context, u))


@pytest.mark.parametrize(("function", "slopes", "size"), CASES)
def test_derivatives_pass_through_control_flow(function, slopes, size):
    point = np.sin(0.4 + np.arange(size))
    for sign in (1, -1) if function is branched else (1,):
        d = diagram(stop=0.01, u=b.Input(sign * point), y=(Applied(function), "u"))
        close(bl.linearize(d, "u", "y").D, slopes(sign * point), atol=1e-10)
        d.replace("y", Slopes(function))
        close(bl.simulate(d)["y"][0], slopes(sign * point), atol=1e-10)


def test_a_jacobian_inside_a_loop_runs_on_every_back_end(tmp_path):
    class Inverse(bl.Block):
        """Solves v + root(2 + v²) = u² + 3 by Newton's method."""

        def output(self, t, x, u):
            def step(k, v):
                miss, slope = self.context.jacobian(
                    lambda v: v + root(self.context, 2 + np.maximum(v * v, 0)) - u * u - 3, v
                )
                return [v - miss / np.diag(slope)], []

            return self.context.scan(step, 6, np.ones(2))[0]

    d = driven(Inverse(), 2)
    d.record = ["y", "u"]
    result = on_each_back_end(d, tmp_path)
    total = result["u"] ** 2 + 3
    close(result["y"], (total * total - 2) / (2 * total), atol=1e-9)


def test_a_block_with_a_newton_iteration_is_trimmed_and_linearised():
    class Tank(bl.Block):
        def initial_state(self):
            return 2.0

        def derivative(self, t, x, u):
            return u - root(self.context, x)

    d = diagram(inflow=b.Input(1), tank=(Tank(), "inflow"))
    rest = bl.trim(d, {"tank": 9})
    assert rest.parameters["inflow"] == pytest.approx(3)
    model = bl.linearize(d, "inflow", "tank", at=rest)
    close([model.A.item(), model.B.item()], [-1 / 6, 1], atol=1e-9)


def test_an_iteration_that_makes_no_pass_is_named_as_a_cut():
    def through(function):
        return bl.linearize(diagram(u=b.Input(0), y=(Applied(function), "u")), "u", "y")

    def inverse(context, u, least):
        """Of 2x + x³, from 0."""
        return context.while_loop(
            lambda k, x: (k < least) | (abs(2 * x + x**3 - u) > 1e-12),
            lambda k, x: (k + 1, x - (2 * x + x**3 - u) / (2 + 3 * x**2)),
            0,
            0.0,
        )[1]

    assert through(lambda context, u: inverse(context, u, 0)).cuts == ["y"]
    assert through(lambda context, u: inverse(context, u, 1)).D.item() == 0.5


def in_a_loop(context, v):
    size = context.scan(lambda k, x: ([np.minimum(abs(x), 5)], []), 2, v)[0]
    return np.sign(v) * size


def in_two_conds(context, v):
    above = context.cond(v[0] > 0, lambda: 2 * v, lambda: 0 * v)
    return above + context.cond(v[0] < 0, lambda: 2 * v, lambda: 0 * v)


def guarded(context, v):
    return v + context.cond(v[0] == 0, lambda: 1 + 0 * v, lambda: np.sin(v) / v)


@pytest.mark.parametrize(("function", "slope"), [(in_a_loop, 1), (in_two_conds, 2), (guarded, 1)])
def test_ties_take_one_side_across_functions(function, slope):
    d = diagram(stop=0.01, v=b.Input([0.0]), y=(Applied(function), "v"))
    d.add("slope", Slopes(function), "v")
    assert bl.linearize(d, "v", "y").D.item() == run(d)["slope"][0].item() == slope


def test_a_function_may_read_the_result_of_another_jacobian():
    class Twice(bl.Block):
        def output(self, t, x, u):
            square, _ = self.context.jacobian(lambda v: v * v, u)
            return self.context.jacobian(lambda v: v * square, u)[1]

    close(run(diagram(stop=0.01, u=b.Input([3.0]), y=(Twice(), "u")))["y"][0], 9)


def test_the_function_sees_the_context_of_its_block():
    d = diagram(0.25, u=b.Input([1.0]), y=(Slopes(lambda context, v: context.step * v), "u"))
    close(run(d)["y"][0], 0.25)


def test_a_jacobian_of_a_jacobian_is_the_second_derivative():
    def gradient(context, v):
        return context.jacobian(lambda w: w[0] ** 3 * w[1], v)[1]

    d = diagram(stop=0.01, u=b.Input([2.0, 5.0]), y=(Slopes(gradient), "u"))
    close(run(d)["y"][0], [[60, 12], [12, 0]])


def test_a_block_that_runs_only_as_python_is_refused_by_name():
    d = diagram(u=b.Input(1), y=(Applied(lambda context, v: float(str(v)) ** 2), "u"))
    with pytest.raises(bl.DiagramError, match="'y': it runs only as Python"):
        bl.linearize(d, "u", "y", compiled=False)


@pytest.mark.parametrize(("size", "column"), [(2, 0), (4, 1), (9, 3)])
def test_a_singular_determinant_has_its_slope(size, column):
    def scaled(context, v):
        return np.linalg.det(coupling(size) * np.where(np.arange(size) == column, v, 1))

    d = diagram(stop=0.01, u=b.Input(0), y=(Applied(scaled), "u"))
    close(bl.linearize(d, "u", "y").D.item() / np.linalg.det(coupling(size)), 1)
    d.replace("y", Slopes(scaled))
    d.replace("u", b.Input([0]))
    close(bl.simulate(d)["y"][0].item() / np.linalg.det(coupling(size)), 1)
