"""The flights and the controllers of the MPC benchmarks."""

import functools

import numpy as np

import blockloop as bl
from blockloop import blocks
from blockloop.blocks.quadrotor import attitude_of, quaternion_of
from blockloop.learning import fit_koopman
from blockloop.learning.koopman.data import from_diagram

MASS, INERTIA = 1.2, np.array([0.013, 0.013, 0.024])
DIRECT_LIMITS = np.array([[0, -0.5, -0.5, -0.2], [28, 0.5, 0.5, 0.2]])
# By name: the shape, its period and the tilt limit in degrees.
TASKS = {
    "Circle": ("circle", 8, 45),
    "Eight, 5 s": ("figure8", 5, 45),
    "Eight, 4 s": ("figure8", 4, 55),
}


def change(d, name, block=None, inputs=None, **parameters):
    d.replace(name, block or d.entries[name].block.with_parameters(**parameters), inputs)


def vehicle(d, control, rotors=False, mismatch=False, wind=(0, 0, 0)):
    """Make a diagram's vehicle the one of the test."""
    inputs = ["rotors.thrust", "rotors.torque"] if rotors else [f"{control}[0]", f"{control}[1:4]"]
    if mismatch:
        drag = blocks.Expression("-(0.3 + 0.05 * norm(v - wind)) * (v - wind)")
        inputs.append(d.add("drag", drag, {"v": "plant.velocity", "wind": list(wind)}))
    change(d, "plant", inputs=inputs, mass=1.44 if mismatch else MASS)


def data(seed, runs=160, rotors=False, mismatch=False, parameters=None, stop=5):
    d = bl.load("quadrotor_excitation")
    vehicle(d, "control", rotors, mismatch)
    if not rotors:
        change(d, "control", lower=DIRECT_LIMITS[0], upper=DIRECT_LIMITS[1])
    return from_diagram(
        d, ["state"], ["control"], None, runs, seed=seed, parameters=parameters, stop=stop
    )[:2]


@functools.cache
def learned(seed, rotors=False, mismatch=False):
    x, u = data(seed, rotors=rotors, mismatch=mismatch)
    return fit_koopman(x, u, sample_time=0.05, observables="rigid_body", past_inputs=1)


def in_heading_frame(seed, bilinear):
    x, u = data(seed)
    return fit_koopman(x, u, heading_frame=True, bilinear=bilinear)


def as_in_the_article(seed):
    x, u = data(seed, runs=8, parameters={"size": 1}, stop=20)
    return fit_koopman(x, u, bilinear=False, angles=[8], ridge=1e-5)


class TrueMPC(blocks.NonlinearMPC):
    def advance(self, z, u):
        x = {
            "position": z[:3],
            "velocity": z[3:6],
            "quaternion": quaternion_of(z[6:9]),
            "rates": z[9:],
        }
        slopes = [dict.fromkeys(x, 0)]
        for share in (0, 0.025, 0.025, 0.05):
            slopes.append(
                self.body.derivative(0, {k: x[k] + share * slopes[-1][k] for k in x}, u[0], u[1:])
            )
        x = {
            k: x[k] + sum(w * s[k] for w, s in zip((0, 1, 2, 2, 1), slopes, strict=True)) * 0.05 / 6
            for k in x
        }
        return np.hstack([x["position"], x["velocity"], attitude_of(x["quaternion"]), x["rates"]])

    @functools.cached_property
    def body(self):
        return blocks.Quadrotor(MASS, INERTIA)


def flight(kind, rotors=False, mismatch=False, wind=(0, 0, 0), offset_free=False, **own):
    """The bundled flight, with any controller at the baseline's weights.

    The Koopman example's are too tight for a model that is less accurate.
    """
    d = bl.load("quadrotor_linear_mpc")
    given = d.entries["mpc"].block.given_parameters
    shared = {k: v for k, v in given.items() if k not in ("mass", "inertia", "lag")}
    shared["disturbance_gain"] *= offset_free
    if not rotors:
        shared["u_min"], shared["u_max"] = DIRECT_LIMITS
    change(d, "mpc", kind(**shared | own))
    vehicle(d, "mpc", rotors, mismatch, wind)
    return d


def cascaded_pd():
    """With the acceleration taken 0.15 s ahead."""
    d = bl.load("quadrotor_pd")
    d.parameter("tilt_limit", 1)
    change(d, "reference", size=2, preview=4)
    d.add("ahead", blocks.Expression("(p[3, 3:6] - p[1, 3:6]) / 0.1"), "reference.preview")
    change(d, "acceleration", inputs=["ahead", "position_pd"])
    change(d, "command", mass=MASS, max_tilt="$tilt_limit")
    change(d, "plant", inputs=["command.thrust", "attitude_pd"], mass=MASS, inertia=INERTIA)
    change(d, "position_pd", kp=16, kd=7)
    change(d, "attitude_pd", kp=2, kd=0.3)
    return d


def fly(d, shape, period, tilt, size=2, yaw=0.0, centre=(0, 0, 1), from_rest=False):
    """The result, or None after a crash."""
    path = {"shape": shape, "period": period, "size": size, "center": centre, "yaw": yaw}
    position, velocity, *_ = blocks.Trajectory(**path).output(0.0, None)
    values = {f"reference.{key}": value for key, value in path.items()} | {
        "tilt_limit": np.radians(tilt)
    }
    values["plant.attitude"] = [0, 0, yaw]
    if not from_rest:
        values |= {"plant.position": position, "plant.velocity": velocity}
    try:
        result = bl.simulate(d, values, record_every="10 ms")
    except bl.SimulationError:
        return None
    return result if abs(result["plant.attitude[0:2]"]).max() < np.pi / 2 - 0.05 else None


def millimetres(result, start=4):
    if result is None:
        return np.inf
    misses = (result["plant.position"] - result["reference.position"])[result.time >= start]
    return 1000 * float(np.sqrt(np.mean(np.sum(misses**2, axis=1))))
