"""`scan`, `while_loop` and `cond`: nested, in any block, on every back end."""

import functools
import math
import random

import numpy as np
import pytest
from back_ends import driven, on_each_back_end
from c_code import exported
from helpers import close, diagram, refusal, run, samples

import blockloop as bl
from blockloop import blocks as b


def with_context(function, **timing):
    class Looping(bl.Block):
        def output(self, t, x, u):
            return function(self.context, u)

    return Looping(**timing)


def kepler(context, mean):
    """The eccentric anomaly, by Newton's method."""

    def miss(angle):
        return angle - 0.6 * np.sin(angle) - mean

    return context.while_loop(
        lambda angle: abs(miss(angle)) > 1e-13,
        lambda angle: angle - miss(angle) / (1 - 0.6 * np.cos(angle)),
        mean,
    )


def test_newtons_method(tmp_path):
    d = driven(with_context(kepler))
    d.record = ["u", "y"]
    result = on_each_back_end(d, tmp_path)
    close(result["y"] - 0.6 * np.sin(result["y"]), result["u"])


def test_a_loop_in_a_derivative():
    class Cubic(bl.Block):
        """x' = -z, where z + z³ = x + x³."""

        inputs = ()

        def initial_state(self):
            return 1.0

        def derivative(self, t, x):
            def newton(k, z):
                return (z - (z + z**3 - x - x**3) / (1 + 3 * z**2),), ()

            return -self.context.scan(newton, 12, 0)[0]

    close(run(diagram(0.01, 1, x=Cubic()))["x"][-1], math.exp(-1), atol=1e-9)


def test_nested_loops_with_an_if(tmp_path):
    def collatz(context, u):
        def halve_or_triple(n, steps):
            if n % 2 == 0:
                return n // 2, steps + 1
            return 3 * n + 1, steps + 1

        def one_start(k):
            _, steps = context.while_loop(lambda n, _: n != 1, halve_or_triple, k + 1 + 0 * u, 0)
            return (), (steps,)

        return context.scan(one_start, 9)[0]

    result = on_each_back_end(driven(with_context(collatz)), tmp_path)
    assert result["y"][-1].tolist() == [0, 1, 7, 2, 5, 8, 16, 3, 19]


def test_a_sum_that_starts_from_zero_takes_the_shape_and_type_of_its_terms():
    def powers(context, u):
        return context.scan(lambda k, total: ((total + u**k,), ()), 4, 0)[0]

    result = run(driven(with_context(powers), 3), record="all")
    close(result["y"], sum(result["u"] ** k for k in range(4)))


@pytest.mark.parametrize(
    "both",
    [
        lambda c, x, u: c.cond(x > 0, lambda: (x, u), lambda: (-x, 2 * u)),
        lambda c, x, u: c.scan(lambda k, a, b, s: ((b, x, s + u), ()), 3, 0.0, 0.0, 0.0)[::2],
        lambda c, x, u: c.while_loop(
            lambda a, s: a < x, lambda a, s: c.cond(a < 0, lambda: (a, s), lambda: (x, s + u)), 0, 0
        ),
    ],
)
def test_each_result_has_its_own_feedthrough(both):
    class Decay(bl.Block):
        outputs = ("state", "fed")

        def initial_state(self):
            return 1.0

        def output(self, t, x, u):
            return both(self.context, x, u)

        def derivative(self, t, x, u):
            return -u

    close(run(diagram(0.01, 1, y=(Decay(), "y.state")))["y.state"][-1], math.exp(-1), atol=1e-9)
    (loop,) = bl.engine.compile(diagram(0.01, 1, y=(Decay(), "y.fed"))).traced.loops
    assert loop.signals == ("y.fed",)


def endless(context, u):
    return context.while_loop(lambda x: x > 1, lambda x: x, u, limit=5e1)


def test_a_loop_that_does_not_end_fails_the_run(compiled):
    d = diagram(1, 3, u=samples([0, 1, 2, 0]), y=(with_context(endless), "u"))
    with pytest.raises(bl.SimulationError, match=r"'y' at t = 2 .* 50 passes.*`limit`") as failed:
        bl.simulate(d, compiled=compiled)
    assert failed.value.result["y"].tolist() == [0, 1]


def test_it_fails_alone_in_a_batch_and_in_c(tmp_path):
    d = diagram(1, 3, u=b.Input(2), y=(with_context(endless), "u"))
    assert bl.sweep(d, {"u.value": [0, 2, 1, 3]}).failed.tolist() == [False, True, False, True]
    assert len(exported(d, tmp_path, (4, 1), np.array([0, 1, 2, 0]), record=["y"])) == 3


@pytest.mark.parametrize(("count", "fails"), [(5, False), (6, True)])
def test_the_limit_itself_is_allowed(count, fails, compiled):
    block = with_context(lambda c, u: c.while_loop(lambda n: n < u, lambda n: n + 1, 0, limit=5))
    runs = bl.sweep(
        diagram(1, 1, u=b.Input(), y=(block, "u")), {"u.value": [count]}, compiled=compiled
    )
    assert runs.failed.tolist() == [fails]


def test_a_loop_behind_an_if_runs_only_there():
    def guarded(context, u):
        if u > 1:
            return u
        return context.cond(u > 0, lambda: endless(context, u), lambda: endless(context, -u) - 1)

    d = diagram(1, 3, u=samples([0.5, 2, -0.5, 7]), y=(with_context(guarded), "u"))
    assert run(d)["y"].tolist() == [0.5, 2, -0.5, 7]


def test_a_raise_in_a_body_counts_when_it_is_reached(compiled):
    def checked(context, u):
        def body(k, total):
            if total > 5:
                raise ValueError("too much")
            return (total + u,), ()

        return context.scan(body, 4, 0.0)[0]

    d = diagram(1, 2, u=samples([1, 1.5, 2]), y=(with_context(checked), "u"))
    with pytest.raises(bl.SimulationError, match="t = 2 s: too much"):
        bl.simulate(d, compiled=compiled)


def test_a_try_around_a_loop_catches_what_its_body_raises():
    def lookup(context, u):
        table = np.array([1.0, 2.0, 4.0])
        try:
            return context.scan(lambda k, total: ((total + table[k + int(u)],), ()), 2, 0)[0]
        except IndexError:
            return -1

    d = diagram(1, 2, u=samples([0, 1, 2]), y=(with_context(lookup), "u"))
    assert run(d)["y"].tolist() == [3, 6, -1]


def test_a_branch_may_be_the_first_to_read_a_cached_property_or_to_solve():
    class Lazy(bl.Block):
        gain: float

        @functools.cached_property
        def matrix(self):
            return np.sqrt(self.gain) * np.eye(10)

        def output(self, t, x, u):
            def solved():
                return np.linalg.solve(self.matrix * u, np.ones(10))[0]

            return self.context.cond(u != 0, solved, lambda: -1.5)

    d = diagram(1, 1, u=samples([0, 2]), y=(Lazy(1), "u"))
    assert run(d, parameters={"y.gain": 4})["y"].tolist() == [-1.5, 0.25]


def test_branches_may_compute_the_same():
    def alike(context, u):
        return np.array(context.cond(u > 0, lambda: (np.sin(u), 1.5), lambda: (np.sin(u), 2.5)))

    d = diagram(1, 1, u=samples([0, 1]), y=(with_context(alike), "u"))
    close(run(d)["y"], [[0, 2.5], [np.sin(1), 1.5]])


def test_a_body_may_call_python():
    def calling(context, u):
        return context.scan(lambda k, a: ((context.call(math.gamma, (), a + k),), ()), 3, u + 2)[0]

    d = diagram(1, 1, u=samples([0, 1]), y=(with_context(calling, sample_time=1), "u"))
    close(run(d)["y"], [2, 6])


def test_float32_keeps_the_digits_of_time_in_a_body(tmp_path):
    class Ahead(bl.Block):
        inputs = ()

        def output(self, t, x):
            return self.context.scan(lambda k: ((), (np.sin(7.3 * (t + k * 0.01)),)), 3)[0]

    d = diagram(5000.1, 500010, y=Ahead())
    wanted = bl.simulate(d)["y"]
    close(exported(d, tmp_path, wanted.shape, dtype="float32"), wanted, atol=1e-6)


def nested_limits(context, u):
    def inner(x):
        return context.while_loop(lambda y: y < x, lambda y: y + 1, u, limit=10**6)

    return context.while_loop(lambda x: x < 0, inner, u, limit=10**6)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (nested_limits, "Lower a count or a `limit`"),
        (lambda c, u: c.scan(lambda k, a: a + u, 3, 0)[0], "should return two tuples"),
        (lambda c, u: c.scan(lambda k, a: ((a,), ()), -1, u)[0], "count = -1"),
        (lambda c, u: c.scan(lambda k, a: ((a,), ()), int(u), u)[0], "must be fixed"),
        (
            lambda c, u: c.scan(lambda k, a: ((np.append(a, u),), ()), 3, np.ones(2)),
            "Keep its shape",
        ),
        (lambda c, u: c.while_loop(lambda a, n: a > 0, lambda a, n: a, u, 0), "2 in all"),
        (lambda c, u: c.scan(lambda k: ((), (c.normal(),)), 3)[0], "Draw an array of them before"),
        (lambda c, u: c.cond(u > 0, lambda: (u, u), lambda: u), "Return the same in both"),
        (lambda c, u: c.cond(u > 0, lambda: u * np.ones(2), lambda: 1), "Return the same in both"),
        (lambda c, u: c.cond(u > 0, u, -u), "if_true should be a function"),
        (lambda c, u: c.cond(u > 0, lambda: {"a": u}, lambda: {"a": 1}), "each of its values"),
        (lambda c, u: c.while_loop(lambda a: None, np.sin, u), "Add `return`"),
        (lambda c, u: c.while_loop(lambda a: a[0] < u, np.sum, np.ones(2)), "Keep its shape"),
        (lambda c, u: c.while_loop(np.any, lambda a: a * np.ones(2), u), "Start it as an array"),
        (lambda c, u: c.scan(lambda k, a: ((np.sum(a) * np.ones(2),), ()), 9, u), "Start it as"),
        (lambda c, u: c.scan(lambda k: ((), (np.ones(2) if u else 0,)), 9), "different shapes"),
    ],
)
def test_refusals(function, words):
    assert words in refusal(with_context(function))


PLAIN = {
    "mix": lambda k, s, v, w: (np.sin(s + v[0] + w[7] + k), v, w),
    "vector": lambda k, s, v, w: (s, np.cos(v * s + w[:3]), w),
    "array": lambda k, s, v, w: (s, v, np.tanh(w + s)),
    "shift": lambda k, s, v, w: (s, v[::-1], np.append(w[1:], s) * 0.9),
    "swap": lambda k, s, v, w: (v[1], np.array([s, v[2], v[0]]), w),
    "smooth": lambda k, s, v, w: (s, v, (w + w[0] + np.roll(w, 1)) / 3),
    "same": lambda k, s, v, w: (s, v, w),
    "fixed": lambda k, s, v, w: (0.25, np.ones(3), w),
}


def changed(flow, step, k, s, v, w):
    """The three values after one step of a random program."""
    name, *inner = step

    def through(steps, k, *values, flow=flow):
        for each in steps:
            values = changed(flow, each, k, *values)
        return values

    place = np.floor(abs(np.sin(5 * s + 0.1)) * 3.9).astype(int)
    if name in PLAIN:
        return PLAIN[name](k, s, v, w)
    if name in ("put", "row"):
        written = w.copy().reshape(4, 10)
        written[place] = np.cos(written[3 - place] + s) if name == "row" else written[place]
        written[place, 2] = v[0]
        return s + written[1, 2] / 8 - w[12] / 4, v, written.ravel()
    if name == "outer":
        return s, v, (w.reshape(4, 10) - np.outer(np.sin(w[:4]), np.cos(w[30:] + s)) / 3).ravel()
    if name == "if":
        return through(inner[0], k, s, v, w) if s > 0.11 else (s + 0.3, v, w)
    if name == "cond":
        sides = (lambda: through(inner[0], k, s, v, w), lambda: through(inner[1], k, s, v, w))
        return flow.cond(v[0] + s > 0.37, *sides)
    if name == "call":
        return flow.call(lambda own, *x: through(inner[0], k, *x, flow=own), s, v, w)
    if name == "scan":
        *last, rows = flow.scan(lambda k, *x: (through(inner[0], k, *x), (x[1],)), 3, s, v, w)
        return last[0], last[1] + rows[1] / 2, last[2]
    return flow.while_loop(
        lambda n, *_: n < place, lambda n, *x: (n + 1, *through(inner[0], n, *x)), 0, s, v, w
    )[1:]


def random_steps(draw, depth):
    nested = ["if", "cond", "call", "scan", "while"] * (2 if depth else 0)
    names = draw.choices([*PLAIN, "put", "row", "outer", *nested], k=draw.randint(1, 3))
    return tuple(
        (name, random_steps(draw, depth - 1), random_steps(draw, depth - 1))
        if name in nested
        else (name,)
        for name in names
    )


def assert_random_program_agrees(seed, folder):
    draw = random.Random(seed)
    step = (draw.choice(["cond", "scan", "while"]), random_steps(draw, 2), random_steps(draw, 2))

    def program(context, u):
        return np.hstack(changed(context.flow, step, 0, u[0], u[1:4], u))

    on_each_back_end(driven(with_context(program), 40), folder)


@pytest.mark.parametrize("seed", range(4))
def test_random_programs(seed, tmp_path):
    assert_random_program_agrees(seed, tmp_path)
