"""The library's switches under `auto`, against closed forms, at a long and a short step."""

import numpy as np
import pytest
from helpers import close, diagram

import blockloop as bl
from blockloop import blocks as b

INF = np.inf


def area(source):
    return {"u": source, "y": (b.Integrator(), "u")}


def ramp(t, start=0.0):
    return np.maximum(t - start, 0)


def pulse_area(t, period, width, delay=0.0):
    laps, rest = np.divmod(ramp(t, delay), period)
    return laps * width + np.minimum(rest, width)


def triangle_area(t):
    """Of a triangle that rises from 0.13 s to 1 at 0.63 s, and is back at 0.88 s."""
    return ramp(t, 0.13) ** 2 - 3 * ramp(t, 0.63) ** 2 + 2 * ramp(t, 0.88) ** 2


def saw_area(t, period):
    laps, rest = np.divmod(t, period)
    return (laps * period**2 + rest**2) / 2


def zigzag(t, low, high):
    """At a speed of 1, from 0 upwards."""
    width = high - low
    return high - abs((t - low) % (2 * width) - width)


def played(t):
    """A backlash of 0.5 behind sin 3t."""
    phase = (3 * t - np.pi / 2) % (2 * np.pi)
    falling, rising = (
        np.minimum(0.75, np.sin(3 * t) + 0.25),
        np.maximum(-0.75, np.sin(3 * t) - 0.25),
    )
    return np.where(
        3 * t < np.pi / 2, ramp(np.sin(3 * t), 0.25), np.where(phase < np.pi, falling, rising)
    )


def slewed(t, rising):
    """A pulse from 0.111 s to 1.111 s, which may fall by 2 a second."""
    return np.clip(np.minimum(rising * (t - 0.111), 1 - 2 * (t - 1.111)), 0, 1)


def slipping(t, static=2):
    """The speed of 1 kg under a force of 3t. Once it has broken away, it meets 1 N."""
    start = static / 3
    return np.where(t > start, 1.5 * (t**2 - start**2) - (t - start), 0)


def relay_loop(relay, drift=0):
    return {
        "error": (b.Gain(-1), "y"),
        "relay": (relay, "error"),
        "slope": (b.Sum("++"), ["relay", drift]),
        "y": (b.Integrator(), "slope"),
    }


def rubbing(force, friction, initial=0):
    return {
        "force": force,
        "friction": (friction, "y"),
        "net": (b.Sum("+-"), ["force", "friction"]),
        "y": (b.Integrator(initial), "net"),
    }


SINE = b.Sine(1, 3 / (2 * np.pi))
CASES = {
    "step": (area(b.Step(0.333)), lambda t: ramp(t, 0.333)),
    "ramp": (area(b.Ramp(2, 0.333)), lambda t: ramp(t, 0.333) ** 2),
    "pulse": (area(b.Pulse(0.07, 0.33, delay=0.111)), lambda t: pulse_area(t, 0.07, 0.0231, 0.111)),
    "held table": (
        area(b.Breakpoints([0, 0.231, 0.37], [1, 0, 0], "hold", repeat=True)),
        lambda t: pulse_area(t, 0.37, 0.231),
    ),
    "table": (area(b.Breakpoints([0.13, 0.63, 0.88], [0, 1, 0])), triangle_area),
    "repeating table": (
        area(b.Breakpoints([0, 0.333], [0, 0.333], repeat=True)),
        lambda t: saw_area(t, 0.333),
    ),
    "trajectory": (
        {"u": b.Trajectory("step", period=0.333), "y": (b.Integrator(), "u.position[0]")},
        lambda t: ramp(t, 0.333),
    ),
    "statistic": ({"y": (b.Statistic("iae", start=0.333), 1)}, lambda t: ramp(t, 0.333)),
    "limits": (
        {"u": b.Step(0.777, 1, -2), "y": (b.Integrator(lower=-0.4, upper=0.333), "u")},
        lambda t: np.clip(np.minimum(t, 0.333 - 2 * (t - 0.777)), -0.4, 0.333),
    ),
    "reset": (
        {"u": b.Pulse(0.333, delay=0.333), "y": (b.Integrator(), {"u": 1, "reset": "u"})},
        lambda t: t % 0.333,
    ),
    "reset by its state": (
        {
            "full": (b.Expression("x >= 0.1037"), "y.state"),
            "y": (b.Integrator(), {"u": 1, "reset": "full"}),
        },
        lambda t: t % 0.1037,
    ),
    "reset on a tick, then within it": (
        {
            "t": b.Clock(),
            "full": (b.Expression("x >= 0.1037 and t >= 0.5"), {"x": "y.state", "t": "held"}),
            "held": (b.ZeroOrderHold(sample_time=0.5), "t"),
            "y": (b.Integrator(), {"u": 1, "reset": "full"}),
        },
        lambda t: np.where(t < 0.5, t, (t - 0.5) % 0.1037),
    ),
    "relay": (
        relay_loop(b.Relay(-0.0777, 0.111, 1, -1, starts_on=True)),
        lambda t: zigzag(t, -0.111, 0.0777),
    ),
    "sliding relay": (
        relay_loop(b.Relay(-0.333, -0.333, 1, -1), drift=0.5),
        lambda t: np.minimum(1.5 * t, 0.333),
    ),
    "backlash": ({"u": SINE, "y": (b.Backlash(0.5), "u")}, played),
    "no backlash": ({"u": SINE, "y": (b.Backlash(0), "u")}, lambda t: np.sin(3 * t)),
    "rate limiter": (
        {"u": b.Pulse(5, 0.2, delay=0.111), "y": (b.RateLimiter(3, 2), "u")},
        lambda t: slewed(t, 3),
    ),
    "rate limiter that catches up": (
        {"u": SINE, "y": (b.RateLimiter(4, initial=-1), "u")},
        lambda t: np.minimum(4 * t - 1, np.sin(3 * t)),
    ),
    "rate limiter that loses its input": (
        {"t": b.Clock(), "u": (b.Expression("t**2"), "t"), "y": (b.RateLimiter(1.4), "u")},
        lambda t: np.where(t < 0.7, t**2, 0.49 + 1.4 * (t - 0.7)),
    ),
    "peak detector": (
        {"u": SINE, "y": (b.RateLimiter(INF, 0), "u")},
        lambda t: np.sin(np.minimum(3 * t, np.pi / 2)),
    ),
    "one infinite rate": (
        {"u": b.Pulse(5, 0.2, delay=0.111), "y": (b.RateLimiter(INF, 2), "u")},
        lambda t: slewed(t, INF),
    ),
    "no rate limit": ({"u": SINE, "y": (b.RateLimiter(INF), "u")}, lambda t: np.sin(3 * t)),
    "clamped integral": (
        {"u": b.Step(0.777, 1, -1), "y": (b.PID(ki=1, upper=0.333), "u")},
        lambda t: np.minimum(np.minimum(t, 0.333), 0.333 - (t - 0.777)),
    ),
    # The integral grows just enough to keep the output at its limit, until the error is 0.5.
    "sliding clamp": (
        {
            "u": b.Breakpoints([0, 2], [2, 0]),
            "y": (b.PID(kp=1, ki=2, upper=2.5), "u"),
        },
        lambda t: np.where(t < 1.5, np.minimum(2 + 3 * t - t**2, 2.5), 2.5 - (t - 1.5) ** 2),
    ),
    "friction that stops": (
        rubbing(b.Constant(1), b.Friction(4), initial=1),
        lambda t: ramp(1 - 3 * t),
    ),
    "friction that breaks away": (rubbing(b.Ramp(3), b.Friction(1, static=2)), slipping),
    "static friction that catches": (
        rubbing(b.Step(0.1, 0, -1.5), b.Friction(1, static=2), initial=0.777),
        lambda t: ramp(0.777 - t - 1.5 * ramp(t, 0.1)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_closed_form_at_a_long_step(name):
    entries, exact = CASES[name]
    result = bl.simulate(diagram(0.5, 2, **entries), solver="auto", compiled=False)
    close(result["y"], exact(result.time), atol=1e-5)


def side_by_side(step, names):
    """One diagram for several cases, since compiling takes most of the time."""
    d = diagram(step, 2)
    for name in names:
        d.add(name, diagram(**CASES[name][0]))
    return d


def test_closed_form_at_a_short_step():
    names = ["reset by its state", "relay", "backlash"]
    result = bl.simulate(side_by_side(0.01, names), solver="auto")
    for name in names:
        close(result[f"{name}/y"], CASES[name][1](result.time), atol=1e-6)


def test_each_run_of_a_sweep_has_its_own_switches():
    d = side_by_side(0.25, ["pulse", "rate limiter", "friction that breaks away"])
    duties, rates, levels = [0, 0.33, 1], [3, 7, INF], [1, 2, 9]
    values = {"pulse/u.duty": duties, "rate limiter/y.rising": rates}
    runs = bl.sweep(
        d, values | {"friction that breaks away/friction.static": levels}, solver="auto"
    )
    t = runs.time
    for run, (duty, rate, level) in enumerate(zip(duties, rates, levels, strict=True)):
        close(runs["pulse/y"][run], pulse_area(t, 0.07, 0.07 * duty, 0.111), atol=1e-6)
        close(runs["rate limiter/y"][run], slewed(t, rate), atol=1e-6)
        close(runs["friction that breaks away/y"][run], slipping(t, level), atol=1e-6)


@pytest.mark.parametrize("interpolation", ["linear", "hold"])
def test_a_log_is_played_between_ticks(tmp_path, interpolation):
    times = np.sort([*np.arange(11) * 0.1071, 5 * 0.1071])
    values = np.cos(7 * np.arange(12.0))
    np.savetxt(tmp_path / "log.csv", np.c_[times, values], delimiter=",", header="t,u", comments="")
    d = diagram(0.25, 1, **area(b.FromFile(tmp_path / "log.csv", "u", interpolation)))
    widths = np.diff(np.minimum(times, 1))
    slopes = np.diff(values) / 0.1071 if interpolation == "linear" else 0
    exact = np.sum(widths * (values[:-1] + slopes * widths / 2))
    close(bl.simulate(d, solver="auto", compiled=False)["y"][-1], exact, atol=1e-8)


def test_edges_on_ticks_keep_the_bits_of_rk4(tmp_path):
    (tmp_path / "log.csv").write_text("t,u\n0,1\n0.1,0.3\n0.3,2\n0.3,-1\n0.7,0\n1,0.1\n")
    times, values = np.arange(7) * 0.1, np.cos(np.arange(7))
    sources = {
        "first": b.Step(),
        "second": b.Step(0.3),
        "ramp": b.Ramp(),
        "late": b.Ramp(2, 0.7),
        "pulse": b.Pulse(0.1, 0.3, delay=0.07),
        "table": b.Breakpoints(times, values, repeat=True),
        "held": b.Breakpoints(times, values, "hold"),
        "log": b.FromFile(tmp_path / "log.csv", "u"),
    }
    d = diagram(0.001, 1, **sources, u=(b.Mux(), list(sources)), y=(b.Integrator(100), "u"))
    # These may be set during the run, so the solver watches them.
    given = {"first.time": 0.0, "late.start": 0.7, "pulse.duty": 0.3, "table.times": times}
    auto, rk4 = (bl.simulate(d, given, solver=solver) for solver in ("auto", "rk4"))
    assert np.array_equal(auto.rows, rk4.rows)
    assert not auto.solver.events


@pytest.mark.parametrize("block", [b.Relay(-0.2, 0.3), b.Backlash(0.5), b.RateLimiter(1)])
def test_a_block_with_a_rate_stays_sampled(block):
    d = diagram(0.1, 2, u=SINE, held=(b.ZeroOrderHold(sample_time=0.1), "u"), heir=(block, "held"))
    d.add("own", block.with_parameters(sample_time=0.2), "u")
    d.add("late", b.UnitDelay(), "u")
    d.add("behind", block, "late")
    auto, rk4 = (bl.simulate(d, solver=solver) for solver in ("auto", "rk4"))
    assert np.array_equal(auto.rows, rk4.rows)


@pytest.mark.parametrize("block", [b.Relay(), b.Backlash(0.5), b.RateLimiter(1)])
def test_a_twin_needs_no_step_and_passes_nan_on(block):
    d = diagram(None, 1, t=b.Clock(), u=(b.Expression("sqrt(0.0105 - t)"), "t"), y=(block, "u"))
    with pytest.raises(bl.SimulationError) as raised:
        bl.simulate(d, solver="auto", record="y", compiled=False)
    assert raised.value.block == "u"
    assert 0.01 <= raised.value.time <= 0.011


def test_a_disabled_twin_is_frozen():
    inner = diagram(u=b.Input(), slew=(b.RateLimiter(1, initial=0), "u"), y=(b.Output(), "slew"))
    d = diagram(0.25, 2, on=b.Pulse(1), part=(inner, {"u": 0.9, "enable": "on"}))
    result = bl.simulate(d, solver="auto", record="part/slew", compiled=False)
    close(result["part/slew"], np.minimum(pulse_area(result.time, 1, 0.5), 0.9), atol=1e-7)


def test_static_friction_is_at_least_the_sliding_one():
    with pytest.raises(bl.DiagramError, match="should not exceed static"):
        b.Friction(2, static=1)


@pytest.mark.parametrize(
    "block",
    [
        b.Relay(0.1, 0.2),
        b.Backlash(0.1),
        b.RateLimiter(50),
        b.Integrator(upper=0.1),
        b.PID(1, 1, upper=0.2),
        b.Friction(0.1, 1, static=0.2),
    ],
)
def test_a_linear_model_does_not_depend_on_the_solver(block):
    d = diagram(
        0.05, 2, u=b.Ramp(start=-1), error=(b.Sum("+-"), ["u", "y"]), drive=(block, "error")
    )
    d.add("y", b.TransferFunction([0.1], [1, 1]), "drive")
    auto, rk4 = (
        bl.linearize(d, "u", "y", at=1.5, solver=solver, compiled=False)
        for solver in ("auto", "rk4")
    )
    assert (auto.states, auto.sample_time, auto.cuts) == (rk4.states, rk4.sample_time, rk4.cuts)
    for name in "ABCD":
        close(getattr(auto, name), getattr(rk4, name))


class Tank(bl.Block):
    """It leaks, and overflows at a level of 1."""

    def initial_state(self):
        return {"level": 0.5, "spills": 0.0}

    def output(self, t, x, u):
        return np.minimum(x["level"], 1)

    def derivative(self, t, x, u):
        return {"level": u - 2 * x["level"]}

    def jump(self, t, x, u):
        return {"level": 1.0, "spills": 1.0} if x["level"] > 1 else x


@pytest.mark.parametrize("solver", ["auto", "rk4"])
def test_a_block_with_a_jump_is_trimmed_and_linearized(solver):
    d = diagram(0.01, 2, u=b.Input(), y=(Tank(), "u"))
    rest = bl.trim(d, {"y": 0.8}, solver=solver)
    assert rest.parameters["u"] == pytest.approx(1.6)
    model = bl.linearize(d, "u", "y", at=rest, solver=solver)
    assert (model.A, model.B, model.C, model.sample_time) == (-2, 1, 1, None)
    assert bl.linearize(d, "u", "y", at=1, parameters={"u": 5}, solver=solver).C == 0
    with pytest.raises(bl.DiagramError, match="no equilibrium"):
        bl.trim(d, parameters={"u": 5}, solver=solver)
