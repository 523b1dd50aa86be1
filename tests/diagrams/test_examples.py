import numpy as np
import pytest
import scipy.signal
from helpers import close

import blockloop as bl


def example(name, parameters=None, **options):
    return bl.simulate(bl.load(name), parameters, **options)


def test_cruise_control_cancels_the_cars_pole():
    result = example("cruise_control")
    close(result["car"], 10 * (1 - np.exp(-0.8 * np.maximum(result.time - 1, 0))), atol=0.04)


def test_dc_motor_carries_its_load_with_no_error():
    result = example("dc_motor")
    close(
        [result[name][-1] for name in ("motor.speed", "motor.current", "current_pi")],
        [1, 13, 13.01],
        1e-3,
    )


def test_inverted_pendulum_balances_and_keeps_its_energy_when_left_alone():
    close(example("inverted_pendulum", record="state")["state"][-1], [1, 0, 0, 0], atol=2e-3)
    _, v, angle, rate = example("inverted_pendulum", {"lqr.sample_offset": 99}, record="state")[
        "state"
    ].T
    bob = (v + 0.5 * rate * np.cos(angle)) ** 2 + (0.5 * rate * np.sin(angle)) ** 2
    energy = 0.25 * v**2 + 0.1 * bob + 0.2 * 9.81 * 0.5 * np.cos(angle)
    close(energy, energy[0], atol=1e-8)


def test_bouncing_ball_gives_the_reference_height():
    close(example("bouncing_ball", solver="euler")["height"][1000], 0.23664368699999475)


def test_bouncing_ball_bounces_at_exact_times_and_rests():
    result = example("bouncing_ball", solver="auto")
    fall = np.sqrt(2 / 9.81)
    flights = 2 * fall * 0.7 ** np.arange(80)
    launches = np.cumsum([-fall, *flights])[:-1]
    last = np.searchsorted(launches, result.time, side="right") - 1
    since = np.minimum(result.time - launches[last], flights[last])
    close(result["height"], 9.81 / 2 * since * (flights[last] - since), atol=1e-5)
    close(result["velocity"][result.time > 2.56], 0, atol=1e-5)


def test_thermostat_follows_its_closed_form():
    result = example("thermostat", solver="auto")
    first, half = 3600 * np.log(20 / 14), 3600 * np.log(16 / 14)
    phase = (result.time - first) % (2 * half)
    cooling, heating = 5 + 16 * np.exp(-phase / 3600), 35 - 16 * np.exp((half - phase) / 3600)
    cycling = np.where(phase < half, cooling, heating)
    exact = np.where(result.time < first, 35 - 20 * np.exp(-result.time / 3600), cycling)
    close(result["room"], exact, atol=1e-6)


def test_buck_converter_has_the_ratio_of_discontinuous_conduction():
    result = example("buck_converter", solver="auto", step="10 us")
    assert result["voltage"][-1] == pytest.approx(18.66, abs=0.005)
    assert result["current"].min() == 0


def test_robertson_has_its_published_values():
    options = {"solver": "auto", "tolerance": 1e-8, "absolute_tolerance": 1e-18}
    result = example("robertson", stop=1e11, step=1e8, **options)
    published = [2.083340149701255e-8, 8.333360770334713e-14, 0.9999999791665050]
    assert [result[name][-1] for name in "ABC"] == pytest.approx(published, rel=1e-5, abs=0)


def test_stick_slip_follows_its_closed_form():
    result = example("stick_slip", solver="auto", step="250 ms", compiled=False)
    # It first slips at 2 s, when the spring is 4 cm longer than sliding friction needs.
    slip = (2 * np.pi - 2 * np.arctan(0.04 * 10 / 0.05)) / 10
    period = slip + 2 * 0.04 / 0.05
    laps, since = np.divmod(np.maximum(result.time - 2, 0), period)
    t = np.minimum(since, slip)
    moved = 0.05 * t + 0.04 * (1 - np.cos(10 * t)) - 0.005 * np.sin(10 * t)
    close(result["position"], 0.05 * period * laps + moved, atol=1e-5)
    is_stuck = since > slip
    close(result["friction"][is_stuck], result["spring"][is_stuck], atol=1e-6)


def test_thermostat_cycles_with_the_closed_form_period():
    switched_on = np.flatnonzero(np.diff(example("thermostat")["heater"]) > 0)
    assert np.diff(switched_on).mean() == pytest.approx(2 * 3600 * np.log(16 / 14), abs=3)


def test_van_der_pol_has_its_published_amplitude_and_period():
    x = example("van_der_pol")["x"][20_000:]
    assert x.max() == pytest.approx(2.00862, abs=1e-5)
    assert np.diff(scipy.signal.find_peaks(x)[0]).mean() / 1000 == pytest.approx(6.6633, abs=1e-3)


@pytest.mark.parametrize("dead_time", [0, 1e-6])
def test_the_motor_holds_its_speed_with_the_current_that_the_load_takes(dead_time):
    result = bl.simulate(bl.load("pmsm_foc"), {"dead_time": dead_time})
    late = result.time > 0.32
    assert abs(result["motor.speed"][late] - 200).max() < 0.1
    torque = 0.4 + 1e-4 * 200
    wanted = [0, torque / (1.5 * 4 * 0.02)]
    np.testing.assert_allclose(result["motor.dq"][late].mean(axis=0), wanted, atol=0.02)


def test_the_clutch_locks_and_breaks_away_when_the_torques_say_so():
    result = bl.simulate(bl.load("clutch_lockup"), record="all", step="1 ms")
    # The slip is 100 + 120 t + 10 (t − 1) − 93.75 t². Locked, the clutch passes 52 N·m.
    locks, slips = max(np.roots([-93.75, 130, 90])), 7 - 52 / 1.5 / 75
    t = result.time
    assert np.array_equal(result["clutch.locked"], (t > locks) & (t < slips))
    momentum = 50 + 60 * t - 20 * np.maximum(t - 1, 0)
    np.testing.assert_allclose(result["clutch"] @ [0.5, 2], momentum, rtol=1e-9)
