"""TransportDelay under `auto`, where its history meets the tolerance at any step."""

import math

import numpy as np
import pytest
from back_ends import driven, on_each_back_end
from helpers import diagram

import blockloop as bl
from blockloop import blocks as b


def simulate(d, **options):
    return bl.simulate(d, solver="auto", **options)


def feedback(step, delay, stop):
    """x' = -x(t - delay), with x = 1 until the start."""
    late = (b.TransportDelay(delay, initial=1), "x")
    return diagram(step, stop, late=late, rate=(b.Gain(-1), "late"), x=(b.Integrator(1), "rate"))


def by_steps(t, delay):
    terms = range(1, math.floor(t / delay) + 2)
    return 1 + sum((-(t - (k - 1) * delay)) ** k / math.factorial(k) for k in terms)


@pytest.mark.parametrize(("step", "delay"), [(0.01, 1), (0.7, 1), (2, 0.3)])
def test_a_delayed_loop_follows_its_closed_form(step, delay):
    result = simulate(feedback(step, delay, 8))
    wanted = [by_steps(t, delay) for t in result.time]
    np.testing.assert_allclose(result["x"], wanted, atol=1e-5)


@pytest.mark.parametrize("compiled", [True, False])
def test_a_quick_sine_is_delayed_by_any_time(compiled):
    delays = {"short": 0.03, "long": 0.234}
    d = diagram(0.1, 0.5, u=b.Sine(frequency=[3, 7]))
    for name, delay in delays.items():
        d.add(name, b.TransportDelay(delay), "u")
    result = simulate(d, compiled=compiled)
    for name, delay in delays.items():
        wanted = np.sin(2 * np.pi * np.outer(np.maximum(result.time - delay, 0), [3, 7]))
        np.testing.assert_allclose(result[name], wanted, atol=3e-6)


def test_an_edge_comes_out_at_its_own_time():
    d = diagram(0.1, 1, off_tick=b.Step(0.137), on_tick=b.Step(0.2))
    d.add("sampled", b.ZeroOrderHold(sample_time=0.1), "on_tick")
    cases = {"off_tick": (0.137, 0.25), "on_tick": (0.2, 0.3), "sampled": (0.2, 0.04)}
    for name, (_, delay) in cases.items():
        d.add(f"late_{name}", b.TransportDelay(delay), name)
        d.add(f"area_{name}", b.Integrator(), f"late_{name}")
    result = simulate(d)
    for name, (edge, delay) in cases.items():
        since = np.round(result.time - edge - delay, 12)
        assert result[f"late_{name}"].tolist() == (since >= 0).tolist()
        np.testing.assert_allclose(result[f"area_{name}"], np.maximum(since, 0), atol=1e-9)


def test_it_agrees_on_each_back_end(tmp_path):
    d = driven(b.TransportDelay(0.13, initial=0.5))
    d.solver = "auto"
    on_each_back_end(d, tmp_path)


def test_a_snapshot_holds_the_history():
    simulation = bl.Simulation(feedback(0.25, 1, 6), solver="auto")
    simulation.advance(2.5)
    snapshot, rows = simulation.snapshot(), simulation.run().rows
    simulation.restore(snapshot)
    assert np.array_equal(simulation.run().rows, rows[10:])


def test_a_history_that_is_too_short_is_named():
    d = diagram(1, 3, u=b.Sine(frequency=20), late=(b.TransportDelay(1, pieces=50), "u"))
    with pytest.raises(bl.SimulationError, match=r"'late'.*than the 50 .* Raise its `pieces`"):
        simulate(d)


class Pipe(b.TransportDelay):
    """It changes no method, so it keeps the twin."""


def test_an_input_that_moves_only_by_reading_the_time_is_followed():
    d = diagram(0.1, 1, a=b.Constant(1.0), u=(b.Expression("a * sin(t)"), {"a": "a"}))
    d.add("late", Pipe(0.25), "u")
    result = simulate(d)
    np.testing.assert_allclose(result["late"], np.sin(np.maximum(result.time - 0.25, 0)), atol=1e-6)


def test_a_fast_part_beside_a_slow_signal_does_not_fill_the_history():
    d = diagram(0.001, 1.5, pwm=b.Pulse(period=0.00025, duty=0.3), slow=b.Sine(frequency=0.2))
    d.add("charge", b.Integrator(), "pwm")
    d.add("late", b.TransportDelay(1), "slow")
    result = simulate(d)
    wanted = np.sin(0.4 * np.pi * np.maximum(result.time - 1, 0))
    np.testing.assert_allclose(result["late"], wanted, atol=1e-6)


def test_a_history_that_would_fill_the_memory_is_refused():
    d = diagram(0.001, 1, u=b.Sine(np.ones(1000)), late=(b.TransportDelay(500), "u"))
    with pytest.raises(bl.DiagramError, match="would remember over"):
        simulate(d)
