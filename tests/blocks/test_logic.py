"""Selection, edges, whole numbers, tables of any dimension, and limits as signals."""

import numpy as np
import pytest
import scipy.interpolate
from helpers import close, diagram, response, run, samples

import blockloop as bl
from blockloop import blocks as b


@pytest.mark.parametrize(("outside", "ends"), [("nearest", [10, 30]), ("last", [30, 30])])
def test_select_picks_by_the_whole_part_of_its_index(outside, ends):
    d = diagram(1, 4, k=samples([0, 1.9, 2, -1, 3]), y=(b.Select(outside), ["k", 10, 20, 30]))
    assert run(d)["y"].tolist() == [10, 20, 30, *ends]
    d.add("strict", b.Select(), {"low": 1, "index": "k", "mid": 2, "high": 3})
    with pytest.raises(bl.SimulationError, match=r"t = 3 s.*not from 0 to 2"):
        bl.simulate(d)


@pytest.mark.parametrize(
    ("edge", "wanted"),
    [
        ("rising", [1, 0, 0, 0, 0, 1]),
        ("falling", [0, 0, 0, 1, 0, 0]),
        ("either", [1, 0, 0, 1, 0, 1]),
        ("increase", [1, 1, 0, 0, 0, 1]),
        ("decrease", [0, 0, 0, 1, 1, 0]),
        ("change", [1, 1, 0, 1, 1, 1]),
    ],
)
def test_edges(edge, wanted):
    assert response(b.EdgeDetector(edge), [1, 2, 2, 0, -1, 3]).tolist() == wanted


@pytest.mark.parametrize(
    ("rounding", "wanted"),
    [
        ("nearest", [-3, -1, 0, 1, 3]),
        ("half_up", [-2, -1, 0, 1, 3]),
        ("half_even", [-2, -1, 0, 0, 2]),
        ("floor", [-3, -2, 0, 0, 2]),
        ("ceil", [-2, -1, 1, 1, 3]),
        ("zero", [-2, -1, 0, 0, 2]),
    ],
)
def test_rounding(rounding, wanted):
    values = [-2.5, -1.2, np.nextafter(0.5, 0), 0.5, 2.5]
    assert response(b.ToInteger(rounding=rounding), values).tolist() == wanted


def test_a_tiny_negative_number_rounds_to_zero():
    assert response(b.ToInteger(rounding="half_up"), [-1e-20, -0.5]).tolist() == [0, 0]


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32])
def test_overflow_is_that_of_the_integer_type(dtype):
    values, info = np.array([-(2**40) - 3, -129, -1, 127, 128, 70000, 2**31]), np.iinfo(dtype)
    options = info.bits, bool(info.min)
    close(response(b.ToInteger(*options), values), values.astype(dtype))
    saturated = response(b.ToInteger(*options, overflow="saturate"), values)
    close(saturated, np.clip(values, info.min, info.max))


def test_a_tapped_delay_has_the_newest_first():
    assert response(b.TappedDelay(2, 9), [1, 2, 3]).tolist() == [[9, 9], [1, 9], [2, 1]]
    assert response(b.TappedDelay(2, 9, True), [1, 2, 3])[-1].tolist() == [3, 2, 1]


def test_uniform_noise_fills_its_range_evenly():
    y = bl.simulate(diagram(1, 20_000, y=b.UniformNoise([0, 2], [1, 6], sample_time=1)))["y"]
    close(np.quantile(y, [0, 0.25, 1], axis=0), [[0, 2], [0.25, 3], [1, 6]], atol=0.04)


@pytest.mark.parametrize("dimensions", [1, 2, 4])
@pytest.mark.parametrize(
    ("method", "outside"), [("linear", "linear"), ("linear", "flat"), ("nearest", "flat")]
)
def test_tables_agree_with_scipy(method, outside, dimensions):
    rng = np.random.default_rng(0)
    knots = [np.sort(rng.normal(size=2 + axis)) for axis in range(dimensions)][::-1]
    values, points = rng.normal(size=[len(k) for k in knots]), rng.normal(size=(dimensions, 40))
    d = diagram(1, 39, **{f"u{i}": samples(row) for i, row in enumerate(points)})
    names = list(d.entries)
    d.add("general", b.Lookup(knots, values, method, outside), names)
    if kind := {1: b.Lookup1D, 2: b.Lookup2D}.get(dimensions):
        d.add("special", kind(*knots, values, method, outside), names)
    if outside == "flat":
        points = np.array([np.clip(p, k[0], k[-1]) for p, k in zip(points, knots, strict=True)])
    wanted = scipy.interpolate.interpn(knots, values, points.T, method, False, None)
    result = run(d, record="all")
    for name in d.entries.keys() - set(names):
        close(result[name], wanted, atol=1e-9)


def test_a_table_may_hold_its_values_or_refuse_what_is_outside():
    table = b.Lookup([[0, 1, 2]], [5, 6, 7], "hold")
    assert response(table, [-1, 0.9, 1, 2, 3]).tolist() == [5, 5, 6, 7, 7]
    with pytest.raises(bl.SimulationError, match="outside its table"):
        response(table.with_parameters(extrapolation="error"), [2, 2.1])


@pytest.mark.parametrize("solver", ["auto", "rk4"])
def test_limits_may_be_signals(solver):
    d = diagram(0.1, 2, t=b.Clock(), rate=b.Step(1, 1, 3))
    d.add("clipped", b.Saturation(lower=0.5), {"u": 1.5, "upper": "t"})
    d.add("slewed", b.RateLimiter(initial=0), {"u": 2.5, "rising": "rate"})
    result = run(d, record="all", solver=solver)
    # A sampled one takes the rate at the end of its step.
    t, change = result.time, 1 if solver == "auto" else 0.9
    close(result["clipped"], np.minimum(t, 1.5))
    close(result["slewed"], np.minimum(t + 2 * np.maximum(t - change, 0), 2.5), atol=1e-5)


def test_a_subclass_need_not_take_the_optional_inputs():
    class Doubled(b.Saturation):
        def output(self, t, x, u):
            return 2 * super().output(t, x, u)

    assert response(Doubled(upper=1), [0.5, 3]).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("method", "wanted"),
    [("forward", [0, 1, 1.5, 1.5, 0.5]), ("backward", [1, 1.5, 1.5, 0.5, -0.5])],
)
def test_a_discrete_integral_leaves_its_limit_at_once(method, wanted):
    integrator = b.DiscreteIntegrator(method=method, upper=1.5)
    assert response(integrator, [1, 1, 1, -1, -1]).tolist() == wanted
