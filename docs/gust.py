"""Flies four controllers through one gust: `python gust.py` prints a table and saves gust.png."""

import numpy as np

import blockloop as bl
from blockloop import blocks

MASS, ROTOR_SPEED = 1.2, 495.2
POSITION_LOOP = "reference position_error velocity_error position_pd acceleration command".split()


def with_position_loop(d):
    """The DDPG example only holds its attitude, so it gets the PD example's outer loop."""
    pd = bl.load("quadrotor_pd")
    for name in ("mass", "yaw", "position_kp", "position_kd"):
        d.parameter(name, pd.parameters[name].value)
    for name in (*POSITION_LOOP, "attitude_error"):
        d.add(name, pd.entries[name].block, pd.entries[name].inputs)
    d.add("deviation", blocks.Gain(-1), "attitude_error")
    d.replace("sensors", inputs={"attitude": "deviation"})
    d.replace("mixer", inputs={"thrust": "command.thrust"})
    return d


def fly(d, **parameters):
    """Hover at 1 m. From 2 to 4 s, 3 N push along x and 0.1 N·m turn it in pitch."""
    d.add("gust", blocks.Expression("sin(pi * (t - 2) / 2) ** 2 * (2 < t) * (t < 4)"))
    d.add("push", blocks.Gain([3, 0, 0]), "gust")
    d.add("twist", blocks.Gain([0, 0.1, 0]), "gust")
    vehicle = blocks.Quadrotor(MASS, inertia=[0.013, 0.013, 0.024], position=[0, 0, 1])
    d.replace("plant", vehicle, {"force": "push", "moment": "twist"})
    for name in [
        name for name, entry in d.entries.items() if "Scope" in type(entry.block).__name__
    ]:
        del d.entries[name]
    d.add("drift", blocks.Scope(), {"x": "plant.position[0]"})
    d.add("height", blocks.Scope(), {"z": "plant.position[2]"})
    d.add("tilt", blocks.Scope(), {"pitch": "plant.attitude[1]"})
    hover = {"reference.shape": "hover", "rotors.initial": ROTOR_SPEED}
    return bl.simulate(d, hover | parameters, stop=8)


def flights():
    alike = {"efficiency": [1] * 4, "sensors/angle_noise.std": 0, "sensors/rate_noise.std": 0}
    koopman = bl.load("quadrotor_koopman_mpc")
    weights = {"mpc.Q": koopman.entries["mpc"].block.Q}
    return {
        "PD": fly(bl.load("quadrotor_pd"), mass=MASS),
        "DDPG-tuned PD": fly(with_position_loop(bl.load("quadrotor_ddpg_pd")), mass=MASS, **alike),
        "Linear MPC": fly(bl.load("quadrotor_linear_mpc"), **weights),
        "Koopman MPC": fly(koopman),
    }


def table(results):
    lines = [
        "| Controller | Worst error, mm | RMS error, mm | Worst pitch, ° |",
        "| --- " * 4 + "|",
    ]
    for name, result in results.items():
        error = 1000 * np.hypot(result["plant.position[0]"], result["plant.position[2]"] - 1)
        pitch = np.degrees(abs(result["plant.attitude[1]"]).max())
        rms = np.sqrt(np.mean(error**2))
        lines.append(f"| {name} | {error.max():.0f} | {rms:.0f} | {pitch:.0f} |")
    return "\n".join(lines)


if __name__ == "__main__":
    results = flights()
    print(table(results))
    first, *others = results.values()
    first.plot(*others, labels=list(results)).savefig("gust.png", dpi=100)
