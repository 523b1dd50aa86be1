"""Exported float32 code over long runs, with small increments and with extreme constants."""

import ctypes

import numpy as np
import pytest
from c_code import exported, library, side_by_side
from helpers import block_of, diagram

import blockloop as bl
from blockloop import blocks as b

LONG = 2**24 + 5000
_DRIVER = """
#include "model.h"
long run(long steps, long kept, const model_inputs *in, model_outputs *out) {
    static model_state state;
    static model_parameters parameters;
    long n = 0;
    model_defaults(&parameters);
    model_init(&state, &parameters);
    while (n < steps && !model_step(&state, in, out + (n < steps - kept ? 0 : n - steps + kept)))
        n++;
    return n;
}
"""


def last_rows(d, folder, steps, signals, width, kept=1, inputs=(0,), **options):
    """The last outputs of so many steps in float32, with the inputs held."""
    _, source = bl.export_c(d, folder, name="model", dtype="float32", record=signals, **options)
    out, given = np.zeros((kept, width), "float32"), np.array(inputs, "float32")
    run = library(folder, _DRIVER, source, "-O2", "-Wdouble-promotion").run
    assert run(ctypes.c_long(steps), ctypes.c_long(kept), given.ctypes, out.ctypes) == steps
    return out


def assert_unchanged_late(d, folder, signals, tolerance=2e-6, kept=2000):
    simulation = bl.Simulation(d, record=signals, record_every="1 h", solver="rk4")
    simulation.advance((LONG - kept) * simulation.settings.step)
    closely = bl.Simulation(d, record=signals, solver="rk4")
    closely.restore(simulation.snapshot())
    closely.advance((kept - 1) * simulation.settings.step)
    wanted = side_by_side(closely.result(), signals)
    rows = last_rows(d, folder, LONG, signals, wanted.shape[1], kept)
    np.testing.assert_allclose(rows, wanted, rtol=tolerance, atol=tolerance)


def test_delay_lines_and_resets_after_2_24_samples(tmp_path):
    d = diagram(
        0.001,
        np.inf,
        u=b.PRBS(7, sample_time=0.001),
        delay=(b.Delay(7), "u"),
        average=(b.MovingAverage(10), "u"),
        transport=(b.TransportDelay(0.0035), "u"),
        area=(b.Integrator(), {"u": "transport", "reset": "delay"}),
    )
    assert_unchanged_late(d, tmp_path, ["delay", "average", "transport", "area"])


def test_sources_after_2_24_samples(tmp_path):
    d = diagram(
        0.001,
        np.inf,
        sine=b.Sine(1, 50.1, sample_time=0.05),
        tuned=b.Sine(1, "$f", sample_time=0.05),
        chirp=b.Chirp(sweep="logarithmic", sample_time=0.05),
        pulse=b.Pulse("$period", 0.3),
        jump=b.Step("$start"),
        ramp=b.Ramp(1, "$start"),
        table=b.Breakpoints([0, 0.1, 0.3], [0, 1, 0], repeat=True, sample_time=0.01),
        noise=b.Noise(sample_time=0.05),
        clock=b.Clock(sample_time=0.05),
        modulated=(b.Expression("sin(31.4 * clock + noise)"), ["clock", "noise"]),
    )
    for name, value in {"f": [50.1, 3], "period": 0.1, "start": 16781.003}.items():
        d.parameter(name, value)
    assert_unchanged_late(d, tmp_path, [name for name in d.entries if name != "clock"], 1e-5)


class Timers(bl.Block):
    def initial_state(self):
        return {"count": 0.0, "edge": 0.0}

    def output(self, t, x, u):
        return np.array([x["count"] % 3, t - np.where(u > 0, t, x["edge"])])

    def update(self, t, x, u):
        return {"count": x["count"] + 1, "edge": t if u > 0 else x["edge"]}


def test_a_users_counter_and_time_stamp_after_2_24_samples(tmp_path):
    d = diagram(0.001, np.inf, u=b.PRBS(5, sample_time=0.001), y=(Timers(sample_time=0.001), "u"))
    assert_unchanged_late(d, tmp_path, ["y"])


class Tank(bl.Block):
    def initial_state(self):
        return 1000.0

    def update(self, t, x, u):
        return np.clip(x + self.sample_time * u, 0, 2000)


@pytest.mark.parametrize("solver", ["euler", "heun", "rk4"])
def test_small_increments_add_up(solver, tmp_path):
    sampled = {"sample_time": 1e-4}
    d = diagram(
        1e-4,
        100,
        u=b.Input(),
        plain=(b.Integrator(1000), "u"),
        limited=(b.Integrator(1000, upper=2000), "u"),
        discrete=(b.DiscreteIntegrator(initial=1000, **sampled), "u"),
        wide=(b.DiscreteIntegrator(np.ones(33), np.full(33, 1000), **sampled), "u"),
        tank=(Tank(**sampled), "u"),
        part=(b.Gain(1e-4), "u"),
        total=(b.Sum(), ["part", "before"]),
        before=(b.UnitDelay(1000, **sampled), "total"),
        limiter=(b.RateLimiter(0.2, initial=1000, **sampled), 2000),
        kick=(b.Expression("u + 1e7 * (t == 0)"), "u"),
        pid=(b.PID(ki=1, **sampled), "kick"),
    )
    signals = ["plain", "limited", "discrete", "wide[32]", "tank", "before", "limiter", "pid"]
    rows = last_rows(d, tmp_path, 1_000_001, signals, 8, inputs=[0.2], solver=solver)
    np.testing.assert_allclose(rows, 1020, atol=2e-4, rtol=0)


def test_slow_filters_and_averages_reach_their_input(tmp_path):
    pole, sampled = 1 - 2e-6, {"sample_time": 1e-4}
    d = diagram(
        1e-4,
        100,
        u=b.Input(),
        low=(b.LowPass(0.01 / np.pi, initial=1000, **sampled), "u"),
        leaky=(b.DiscreteStateSpace([[pole]], [[1 - pole]], [[1]], initial=1000, **sampled), "u"),
        mean=(b.Statistic("mean"), "u"),
        average=(b.MovingAverage(300_000), "u"),
    )
    rows = last_rows(d, tmp_path, 1_000_001, ["low", "leaky", "mean", "average"], 4, inputs=[1001])
    np.testing.assert_allclose(rows[0], [1001 - np.exp(-2)] * 2 + [1001] * 2, rtol=3e-7)


@pytest.mark.parametrize(
    ("num", "pole", "wanted"),
    [([1e-3], 1, 1e3), ([1e-3, 0], 1, 1e3 + 1e-3), ([1e-6], 1 - 1e-6, 1 - (1 - 1e-6) ** 1e6)],
)
def test_a_transfer_function_that_sums(num, pole, wanted, tmp_path):
    d = diagram(1, 9, y=(b.DiscreteTransferFunction(num, [1, -pole], sample_time=1), 1))
    np.testing.assert_allclose(last_rows(d, tmp_path, 1_000_001, ["y"], 1), wanted, rtol=1e-6)


def test_a_sum_of_a_sum_keeps_its_own_rest(tmp_path):
    d = diagram(
        1,
        9,
        u=b.Input(),
        speed=(b.DiscreteIntegrator(1, 1e-5, sample_time=1), "u"),
        total=(b.Sum(), ["speed", "position"]),
        position=(b.UnitDelay(1000), "total"),
        root=(b.Expression("sqrt(position)", sample_time=1), "position"),
        relay=(b.Relay(), "root"),
    )
    rows = last_rows(d, tmp_path, 100_001, ["position", "relay"], 2)
    np.testing.assert_allclose(rows[0], [1001, 1], rtol=1e-7)


def test_a_reset_forgets_what_rounding_left(tmp_path):
    d = diagram(1, 9, edge=b.Step(5), first=(b.Expression("1e7 * (1 - edge)"), "edge"))
    d.add("y", b.Integrator(), {"u": 0.3, "reset": "edge", "initial": "first"})
    rows = last_rows(d, tmp_path, 8, ["y"], 1, kept=3)
    np.testing.assert_allclose(rows[:, 0], [0, 0.3, 0.6], atol=1e-6)


def float32_of(function, u, folder):
    d = diagram(1, 1, u=b.Input(), y=(block_of(function), "u"))
    return exported(d, folder, 1, [[u]], "float32", record="y")[0]


@pytest.mark.parametrize(
    ("function", "u", "wanted"),
    [
        (lambda u: np.nan_to_num(1 / u), 0, np.finfo("float32").max),
        (lambda u: u / (abs(u) + 1e-300), 0, 0),
        (lambda u: u * np.log(np.maximum(u, 1e-300)), 0, 0),
        (lambda u: np.where(u < 1e-300, 1, 2), 0, 1),
        (lambda u: np.clip(u, -1e300, 1e300), 3, 3),
        (lambda u: 1e-50 * u, 1e30, 1e-20),
    ],
)
def test_limits_and_guards_beyond_a_float_still_work(function, u, wanted, tmp_path):
    assert float32_of(function, u, tmp_path) == pytest.approx(wanted, rel=1e-6, abs=0)


def test_nan_to_num_of_arithmetic_on_time_is_finite(tmp_path):
    d = diagram(1, 1, t=b.Clock(), y=(block_of(lambda t: np.nan_to_num(1 / t)), "t"))
    assert list(exported(d, tmp_path, 2, None, "float32", record="y")) == [np.finfo("f").max, 1]


@pytest.mark.parametrize(
    "function", [lambda u: u * 1e300 * 1e-300, lambda u: u / 1e-60, lambda u: u * 1e-50 * 1e30]
)
def test_a_scale_beyond_a_float_is_refused(function, tmp_path):
    with pytest.raises(bl.DiagramError, match=r"block 'y': float32 cannot compute with 1e.*units"):
        float32_of(function, 1, tmp_path)
