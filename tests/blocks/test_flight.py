import numpy as np
import pytest
from helpers import close, diagram, run
from scipy.spatial.transform import Rotation

import blockloop as bl
from blockloop import blocks as b


def rotations(result):
    return Rotation.from_quat(np.roll(result["plant.quaternion"], -1, axis=1))


def test_thrust_acts_along_the_body_axis_against_gravity_and_drag():
    attitude = [0.3, -0.4, 2.0]
    plant = b.Quadrotor(mass=2, drag=0.5, attitude=attitude)
    result = run(diagram(plant=(plant, {"thrust": 10, "torque": 0, "force": [1, 0, 0]})))
    force = Rotation.from_euler("xyz", attitude).apply([0, 0, 10]) + np.array([1, 0, -2 * 9.81])
    close(result["plant.velocity"][-1], force / 0.5 * (1 - np.exp(-0.25)), atol=1e-9)
    close(result["plant.attitude"][-1], attitude)


def test_a_wired_mass_and_inertia_act_as_the_parameters_do():
    body, start = {"mass": 2, "inertia": [0.01, 0.02, 0.04]}, {"drag": 0.5, "rates": [1, 2, 3]}
    inputs = {"thrust": 10, "torque": 0.01}
    given = run(diagram(plant=(b.Quadrotor(**body, **start), inputs)))
    wired = run(diagram(plant=(b.Quadrotor(**start), inputs | body)))
    close(wired.rows, given.rows)


def test_a_load_between_ticks_changes_the_accelerations_and_keeps_the_speeds():
    inputs = {"thrust": 20, "torque": [0, 0, 0.03], "mass": "mass", "inertia": "inertia"}
    mass, inertia = b.Step(0.255, 1, 2), b.Step(0.255, 0.01, 0.03)
    result = run(diagram(mass=mass, inertia=inertia, plant=(b.Quadrotor(), inputs)))
    t, early = result.time, np.minimum(result.time, 0.255)
    close(result["plant.velocity[2]"], 20 * early + 10 * (t - early) - 9.81 * t, atol=1e-5)
    close(result["plant.rates[2]"], 3 * early + (t - early), atol=1e-5)


@pytest.mark.parametrize("port", ["mass", "inertia"])
def test_a_wired_mass_or_inertia_must_fit_and_stay_above_zero(port):
    def fly(source):
        inputs = {"thrust": 10, "torque": 0, port: "source"}
        bl.simulate(diagram(source=source, plant=(b.Quadrotor(), inputs)))

    with pytest.raises(bl.SimulationError, match=f"input '{port}' should be above 0"):
        fly(b.Step(0.5, 1, 0))
    with pytest.raises(bl.DiagramError, match=f"input '{port}' should"):
        fly(b.Constant([1, 2]))


def test_a_tumbling_body_keeps_its_energy_and_momentum_to_the_solvers_order():
    inertia = np.array([0.01, 0.02, 0.03])

    def drift(step):
        plant = b.Quadrotor(inertia=inertia, rates=[1, 6, 0.5])
        result = bl.simulate(diagram(step, 5, plant=(plant, [0, 0])), solver="rk4")
        momentum = rotations(result).apply(inertia * result["plant.rates"])
        energy = (inertia * result["plant.rates"] ** 2).sum(axis=1)
        return np.array([abs(momentum - momentum[0]).max(), abs(energy - energy[0]).max()])

    assert (drift(0.01) < 1e-6).all()
    assert (drift(0.02) / drift(0.01) > 12).all()


@pytest.mark.parametrize("solver", ["euler", "rk4"])
def test_a_flip_stays_finite(solver):
    result = bl.simulate(
        diagram(0.001, 50, plant=(b.Quadrotor(rates=[0, np.pi, 0]), [9, 0])), solver=solver
    )
    close(np.linalg.norm(result["plant.quaternion"], axis=1), 1)
    close(result["plant.attitude[1]"][500], np.pi / 2, atol=1e-4)


def mixed(frame, thrust, torque):
    d = diagram(
        0.01, 1, mixer=(b.Mixer(frame), [thrust, torque]), rotors=(b.Rotors(frame), "mixer")
    )
    result = run(d)
    assert 0 <= result["mixer"].min() <= result["mixer"].max() <= 800
    return result["rotors.thrust"][-1], result["rotors.torque"][-1]


@pytest.mark.parametrize("frame", ["x", "+"])
def test_the_mixer_keeps_roll_and_pitch_then_thrust_then_yaw(frame):
    close(np.hstack(mixed(frame, 14, [0.2, -0.3, 0.02])), [14, 0.2, -0.3, 0.02], atol=1e-9)
    thrust, torque = mixed(frame, 14, [0.2, -0.3, 5])
    close([thrust, *torque[:2]], [14, 0.2, -0.3], atol=1e-9)
    assert 0.05 < torque[2] < 0.2
    for asked in (0, 100):
        thrust, torque = mixed(frame, asked, [0.5, 0.4, 0])
        close(torque, [0.5, 0.4, 0], atol=1e-9)
        assert 0 < thrust < 30.72
    _, torque = mixed(frame, 14, [20, 10, 0])
    assert torque[0] == pytest.approx(2 * torque[1])


def test_rotors_lag_and_age():
    rotors = b.Rotors("+", efficiency=[0.5, 1, 1, 1], initial=0)
    result = run(diagram(0.001, 0.02, rotors=(rotors, 500)))
    speed = 500 * (1 - np.exp(-1))
    close(result["rotors.thrust"][-1], 3.5 * 1.2e-5 * speed**2, atol=1e-6)
    close(result["rotors.torque[1]"][-1], 0.5 * 0.225 * 1.2e-5 * speed**2, atol=1e-6)


@pytest.mark.parametrize("yaw", [0, 1.5, np.pi, -2.5])
def test_the_example_follows_its_circle_at_any_yaw(yaw):
    result = bl.simulate(bl.load("quadrotor_pd"), {"yaw": yaw})
    error = np.linalg.norm(result["plant.position"] - result["reference.position"], axis=1)
    assert error[result.time >= 8].max() < 0.03


def test_yaw_turns_the_short_way():
    start = {"yaw": np.radians(-100), "plant.attitude": [0, 0, np.radians(100)]}
    yaw = np.unwrap(bl.simulate(bl.load("quadrotor_pd"), start)["plant.attitude[2]"])
    assert np.degrees(yaw[-1] - yaw[0]) == pytest.approx(160, abs=0.5)


POINTS = [[0, 0, 0], [1, 0, 1], [1, 2, 1], [0, 0, 1]]


@pytest.mark.parametrize(
    "path",
    [
        b.Trajectory("circle", 2, 3),
        b.Trajectory("figure8", 2, 3),
        b.Waypoints(POINTS, [0.5, 1, 3, 4]),
    ],
)
def test_a_paths_velocity_and_acceleration_are_its_derivatives(path):
    d = diagram(
        0.001, 5, r=path, p=(b.Integrator(), "r.velocity"), v=(b.Integrator(), "r.acceleration")
    )
    result = bl.simulate(d)
    close(result["p"], result["r.position"] - result["r.position"][0], atol=1e-9)
    close(result["v"], result["r.velocity"] - result["r.velocity"][0], atol=1e-9)


def test_waypoints_are_passed_on_time():
    result = run(diagram(1, 5, r=b.Waypoints(POINTS, [0, 1, 3, 4], yaw=[0, 1, 3, -3])))
    close(result["r.position"][[0, 1, 3, 4]], POINTS)
    close(result["r.yaw"][-1], 2 * np.pi - 3)


def test_wind_has_its_statistics():
    wind = bl.simulate(diagram(0.1, 20_000, w=b.Wind([3, 0, 0], 2, gust_time=1)))["w.velocity[0]"]
    assert (wind.mean(), wind.std()) == pytest.approx((3, 2), abs=0.06)
    assert np.corrcoef(wind[10:], wind[:-10])[0, 1] == pytest.approx(np.exp(-1), abs=0.03)


def test_the_imu_feels_the_thrust():
    imu = b.IMU(acceleration_bias=[0.1, 0, 0], rate_bias=0.02, sample_time=0.01)
    d = diagram(0.01, 30, plant=(b.Quadrotor(2, attitude=[0.3, 0.2, 1]), [10, 0]))
    d.add("imu", imu, ["plant.velocity", "plant.attitude", "plant.rates"])
    result = bl.simulate(d)
    close(result["imu.acceleration"][1:].mean(axis=0), [0.1, 0, 5], atol=0.005)
    close([result["imu.rates"].mean(), result["imu.rates"].std()], [0.02, 0.01], atol=0.001)
