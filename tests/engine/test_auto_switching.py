"""The solver `auto` on systems that switch, slide and jump."""

import numpy as np
import pytest
from helpers import diagram
from systems import ball, ball_heights, ode, sliding, together

import blockloop as bl
from blockloop import blocks as b

SCALES = np.array([1, 1e-9, 1e9])


def near(actual, desired, atol):
    np.testing.assert_allclose(actual, np.broadcast_to(desired, actual.shape), rtol=0, atol=atol)


def falling(t, x):
    return np.array([x[1], -9.81])


FUNCTIONS = {
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "rint": np.rint,
    "remainder": lambda v: v % 0.7,
    "quotient": lambda v: v // 0.7,
    "copysign": lambda v: np.copysign(1 + v * v, v),
    "heaviside": lambda v: np.heaviside(v, 0.5),
    "clip": lambda v: np.clip(abs(v), 0.3, 1.1),
    "argmax": lambda v: np.argmax(np.array([v, -v, 0 * v + 0.5, v * v - 1]), axis=0),
    "grazing": lambda v: v > 2.399,
}


def test_each_kind_of_switch_is_located():
    def areas(t, x):
        return np.array([1.0 * f(2.4 * np.sin(t)) for f in FUNCTIONS.values()])

    result = bl.simulate(ode(areas, np.zeros(len(FUNCTIONS)), 0.5, 10))
    middles = (np.arange(1_000_000) + 0.5) / 100_000
    near(result["x"][-1], areas(middles, None).mean(axis=1) * 10, 1e-4)
    assert not result.solver.chattering


def test_a_condition_that_flips_many_times_in_a_tick_and_a_branch_that_leaves_its_domain():
    d = together(
        2 * np.pi / 10,
        2 * np.pi,
        peaks=(lambda t, x: 1.0 * (np.sin(50 * t) > 0.99), 0),
        tank=(lambda t, x: -2 * np.sqrt(x) if x > 0 else 0.0, 1),
    )
    result = bl.simulate(d)
    near(result["peaks"][-1], 2 * np.arccos(0.99), 1e-6)
    near(result["tank"], np.maximum(1 - result.time, 0) ** 2, 1e-6)
    assert result.solver.events["peaks"] == 100


def relay_loop():
    """x' = t/2 − sign x, in three sizes."""
    return diagram(
        0.07,
        3.5,
        t=b.Clock(),
        relay=(b.Expression("sign(x)"), {"x": "x"}),
        error=(b.Expression("t / 2 - u"), {"t": "t", "u": "relay"}),
        rate=(b.Gain(SCALES), "error"),
        x=(b.Integrator(0.75 * SCALES), "rate"),
        held=(b.ZeroOrderHold(sample_time=0.14), "relay"),
    )


def test_a_sliding_switch_gives_its_mean_to_records_and_samples(compiled):
    result = bl.simulate(relay_loop(), solver="auto", compiled=compiled)
    t = result.time[:, None]
    near(result["x"] / SCALES, sliding(t), 1e-8)
    mean = np.where((t > 1) & (t < 2), t / 2, 1)
    near(result["relay"], mean, 1e-8)
    near(result["held"][::2], mean[::2], 1e-8)
    assert result.solver.sliding == ("relay",)


def test_friction_holds_a_mass_exactly():
    d = diagram(
        0.01,
        100,
        friction=(b.Friction(coulomb=10), "speed"),
        force=(b.Expression("5 - u"), "friction"),
        speed=(b.Integrator(), "force"),
        place=(b.Integrator(), "speed"),
    )
    result = bl.simulate(d, solver="auto")
    assert not result["place"].any()
    near(result["friction"][1:], 5, 1e-12)


def test_sliding_on_a_circle_while_stiff_in_a_clutch_and_from_rest():
    def clutch(t, w):
        return np.array([-1, 0.25]) * np.sign(w[0] - w[1]) + np.array([0.5, 0])

    def stuck(t, x):
        return np.array([x[1], x[2] - x[0] - 1.075 * np.sign(x[1]), 1e5 * (np.sin(t) - x[2])])

    d = together(
        0.3,
        6,
        circle=(lambda t, x: np.array([-x[1], x[0]]) - x * np.sign(x @ x - 1), [2, 0]),
        lag=(lambda t, x: 1e6 * (t / 2 - x), 0),
        clutch=(clutch, [3, 0]),
        stuck=(stuck, [0, 0, 0]),
    )
    result = bl.simulate(d)
    t = result.time[:, None]
    near(result["circle"], np.maximum(2 * np.exp(-t), 1) * np.hstack([np.cos(t), np.sin(t)]), 1e-5)
    slipping, locked = np.hstack([3 - t / 2, t / 4]), 0.6 + t / 10
    near(result["clutch"], np.where(t < 4, slipping, locked), 1e-8)
    near(result["stuck"][:, :2], 0, 1e-20)
    assert result.solver.steps < 300


def test_masses_that_rub_on_the_ground_and_on_each_other_stay_stuck():
    """Seven contacts hold four speeds, and share the loads in ever new ways."""

    def forces(t, v):
        between = np.diff(np.concatenate([[0], np.sign(np.diff(v)), [0]]))
        return 1.2 * np.sin(5 * t + 1.5 * np.arange(4)) - np.sign(v) + between

    result = bl.simulate(ode(forces, np.zeros(4), 5, 10))
    near(result["x"], 0, 1e-9)
    assert not result.solver.chattering


def test_sliding_that_ends_early_in_a_step_is_found():
    """The flow points at the surface until t = 0.1, and away from it in the middle of the step."""
    d = ode(lambda t, x: t - 0.1 + 2 * (x < 0), 1e-12, 1, 1)
    result = bl.simulate(d)
    near(result["x"][-1], 0.9**2 / 2, 1e-8)
    assert result.solver.sliding == ("x",)


def test_forty_switches_in_one_vector_slide_at_their_own_times():
    late = np.linspace(0, 0.9, 40)
    d = ode(lambda t, x: (t + late) / 2 - np.sign(x), sliding(late), 0.25, 3)
    result = bl.simulate(d)
    near(result["x"], sliding(result.time[:, None] + late), 1e-8)


@pytest.mark.parametrize(("step", "restitution", "scale"), [(0.05, 0.7, 1e-9), (0.001, 0.95, 1e9)])
def test_a_ball_bounces_at_exact_times_and_rests(step, restitution, scale):
    result = bl.simulate(ball(step, 20, restitution, scale, 9.81 * scale))
    near(result["x"][:, 0] / scale, ball_heights(result.time, restitution), 1e-6)
    rest = np.sqrt(2 / 9.81) * (1 + restitution) / (1 - restitution)
    assert not result["x"][result.time > rest].any()
    assert (result.solver.sliding, result.solver.chattering) == (("x",), ())


def bounced(x):
    return np.array([0, -0.7 * x[1]])


def test_many_states_that_reach_a_limit_together_do_not_count_as_bouncing():
    d = diagram(0.1, 1, x=(b.Integrator(np.ones(40), 0.2, 2), "f"), f=(b.Gain(-3), "x"))
    result = bl.simulate(d, record="x")
    assert abs(result["x"].T - np.maximum(np.exp(-3 * result.time), 0.2)).max() < 1e-5
    assert (result.solver.events, result.solver.sliding) == ({"x": 40}, ())


def test_other_ways_to_write_a_bounce_rest_too():
    def by_parts(t, x):
        hits = (x[0] <= 0) & (x[1] < 0)
        return np.array([np.maximum(x[0], 0), np.where(hits, -0.7 * x[1], x[1])])

    def strict(t, x):
        return bounced(x) if x[0] < 0 and x[1] < 0 else x

    def walls(t, x):
        hits = abs(x[0] - 2) >= 2 and (x[0] - 2) * x[1] > 0
        return np.array([np.clip(x[0], 0, 4), -0.7 * x[1]]) if hits else x

    d = together(
        0.05,
        4,
        walls=(falling, [1, 0], walls),
        by_parts=(falling, [1, 0], by_parts),
        strict=(falling, [1, 0], strict),
        lying=(falling, [0, 0], strict),
    )
    result = bl.simulate(d)
    for name in ("by_parts", "strict", "walls"):
        near(result[name][:, 0], ball_heights(result.time), 1e-6)
    near(result["lying"], 0, 1e-9)
    near(result.rows[-10:], 0, 1e-12)
    assert not result.solver.chattering


def test_a_jump_sees_all_the_sides_that_change_at_once():
    result = bl.simulate(ode(lambda t, x: 1.37, 0, 1, 10, lambda t, x: x % 1))
    near(result["x"], 1.37 * result.time % 1, 1e-8)


def test_a_ball_rests_on_a_floor_that_moves():
    def floor(t):
        return 0.05 * np.array([np.sin(3 * t), 3 * np.cos(3 * t)])

    def jump(t, x):
        height, speed = floor(t)
        return floor(t) + bounced(x - floor(t)) if x[0] <= height and x[1] < speed else x

    result = bl.simulate(ode(falling, [1, 0], 0.05, 10, jump))
    near(result["x"][80:], floor(result.time[80:]).T, 1e-6)
    assert not result.solver.chattering


def test_switching_that_neither_ends_nor_slides_is_named_and_goes_on():
    d = together(
        0.05,
        12,
        second_order=(lambda t, x: np.array([x[1], -np.sign(x[0]) - 3 * x[1]]), [1, 0]),
        pulses=(lambda t, x: 1.0 * (np.sin(2 * np.pi * t) > 0.5), 0),
        ball=(falling, [1, 0], lambda t, x: bounced(x) if x[0] < 0 else x),
    )
    result = bl.simulate(d)
    near(result["second_order"][-20:, 0], 0, 1e-5)
    near(result["pulses"][-1], 4, 1e-7)
    near(result["ball"][:, 0], ball_heights(result.time), 1e-5)
    assert result.solver.chattering


def test_a_disabled_subsystem_stays_as_it_is_in_mid_slide(compiled):
    inner = bl.Diagram()
    inner.add(
        "system",
        ode(lambda t, x: np.array([1, x[0] / 2 - np.sign(x[1])]), [0, 0.75], 1, 1)
        .entries["x"]
        .block,
    )
    inner.add("y", b.Output(), "system")
    d = diagram(0.25, 5, on=b.Breakpoints([0, 1.5, 3], [1, 0, 1], "hold"))
    d.add("part", inner, {"enable": "on"})
    d.add("fast", b.TransferFunction([300], [1, 300]), "on")
    result = bl.simulate(d, solver="auto", compiled=compiled)
    is_on, t = result["on"] > 0, result.time
    own_time = np.where(t < 3, t, t - 1.5)[is_on]
    near(result["part"][is_on], np.column_stack([own_time, sliding(own_time)]), 1e-8)


def test_switches_inside_a_cond_and_a_scan_are_located():
    class Hidden(bl.Block):
        inputs = ()

        def initial_state(self):
            return np.zeros(2)

        def derivative(self, t, x):
            def count(k, passed):
                return (passed + (t > 0.3 + 0.2 * k),), ()

            late = self.context.cond(t > 0.25, lambda: 1.0 * (abs(t - 0.6) < 1e-3), lambda: 0 * t)
            return np.array([late, *self.context.scan(count, 3, 0.0)])

    result = bl.simulate(diagram(1, 1, x=Hidden()))
    np.testing.assert_allclose(result["x"][-1], [2e-3, 1.5], atol=1e-8)
    assert result.solver.events == {"x": 7}


def test_a_crowd_of_bends_costs_no_step_each():
    levels = np.linspace(0.1, 0.9, 5000)
    d = ode(lambda t, x: np.minimum(t, levels), np.zeros(levels.size), 1, 1, tolerance=1e-4)
    result = bl.simulate(d)
    np.testing.assert_allclose(result["x"][-1], levels - levels**2 / 2, rtol=1e-4)
    assert result.solver.steps < 500


def test_a_product_of_differences_of_large_numbers_still_switches():
    def inside(t, x):
        gap = x[0] - (2e7 + 5)
        return np.array([1.0, gap * gap < 0.25])

    near(bl.simulate(ode(inside, [2e7, 0], 0.3, 12))["x"][-1, 1], 1, 1e-5)


class Kick(bl.Block):
    inputs = ()

    def initial_state(self):
        return {"speed": 0.0, "place": 0.0, "asked": 0.0}

    def derivative(self, t, x):
        return {"place": x["speed"]}

    def update(self, t, x):
        return {"asked": np.where(t > 0.25, 1.0, 0.0)}

    def jump(self, t, x):
        return {"speed": x["asked"]}

    def output(self, t, x):
        return x["place"]


@pytest.mark.parametrize("compiled", [True, False])
def test_a_jump_that_an_update_asks_for_comes_at_once(compiled):
    near(bl.simulate(diagram(0.1, 1, kick=Kick()), compiled=compiled)["kick"][-1], 0.7, 1e-12)


@pytest.mark.parametrize("width", [1e-6, 1e-8])
def test_a_pulse_far_shorter_than_a_tick_keeps_its_area(width):
    pulse = b.Pulse(period=2.3, duty=width / 2.3, amplitude=1 / width, delay=0.37)
    result = bl.simulate(diagram(1, 10, pulse=pulse, area=(b.Integrator(), "pulse")))
    assert result["area"][-1] == pytest.approx(5, rel=1e-5)


def test_the_mean_of_a_sliding_switch_answers_a_step_on_its_tick(compiled):
    d = diagram(
        0.1,
        1,
        level=b.Step(0.5, before=10, after=100),
        push=b.Step(0.8, before=5, after=8),
        friction=(b.Expression("a * sign(v)"), {"a": "level", "v": "speed"}),
        net=(b.Sum("+-"), ["push", "friction"]),
        speed=(b.Integrator(), "net"),
        held=(b.ZeroOrderHold(sample_time=0.1), "friction"),
    )
    result = bl.simulate(d, compiled=compiled)
    near(result["friction"][1:], result["push"][1:], 1e-12)
    near(result["held"][1:], result["push"][1:], 1e-12)


def test_a_sampled_block_may_drive_the_switch_whose_mean_it_reads(compiled):
    d = diagram(
        0.1,
        1,
        friction=(b.Friction(coulomb=10), "speed"),
        held=(b.ZeroOrderHold(sample_time=0.1), "friction"),
        net=(b.Expression("1 + h / 2 - f"), {"h": "held", "f": "friction"}),
        speed=(b.Integrator(), "net"),
    )
    result = bl.simulate(d, compiled=compiled)
    near(result["held"], 2 - 2 * 0.5 ** np.arange(11), 1e-12)
    near(result["friction"][1:], 1 + result["held"][1:] / 2, 1e-12)
