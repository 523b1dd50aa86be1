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


def test_thermostat_cycles_with_the_closed_form_period():
    switched_on = np.flatnonzero(np.diff(example("thermostat")["heater"]) > 0)
    assert np.diff(switched_on).mean() == pytest.approx(2 * 3600 * np.log(16 / 14), abs=3)


def test_van_der_pol_has_its_published_amplitude_and_period():
    x = example("van_der_pol")["x"][20_000:]
    assert x.max() == pytest.approx(2.00862, abs=1e-5)
    assert np.diff(scipy.signal.find_peaks(x)[0]).mean() / 1000 == pytest.approx(6.6633, abs=1e-3)
