"""DDPG beside tuned PIDs as a payload is picked up: `python benchmarks/ddpg_payload.py`."""

import tempfile

import numpy as np
from ddpg import NO_ACTOR, cost, spread, trained, tuned
from timing import table

import blockloop as bl
from blockloop import blocks

EXAMPLE = bl.load("quadrotor_ddpg_payload")
COMMANDS, TICKS = 6, 200
"""An episode's commands, and the ticks of each."""
PID = {
    "kp": (2, 60),
    "ki": (0, 1500),
    "kd": (0.3, 5),
    "angle_cutoff": (5, 200),
    "rate_cutoff": (5, 200),
    "band": (0, 0.05),
}
UNTRAINED = {
    "No payload": {"payload": 0},
    "Payload × 1.25": {"payload": 1.25},
    "Wind × 1.5": {"wind": 1.5},
    "30 ms lag": {"lag": 0.03},
    "40 ms lag": {"lag": 0.04},
}


def schedule(action, slopes):
    """The example with a formula in the actor's place, and the tuned values of it and of the PID.

    The formula gives an axis's action from the true `load`, the observed `size` of the error and
    `effort` of the rotors, and the `slopes`, which hold a number for each gain.
    """
    d = EXAMPLE.copy()
    for name in slopes:
        d.parameter(name, [0, 0, 0])
    rows = ", ".join(action.format(size=f"abs(o[{n}, 0]) / 3", effort="o[0, 5]") for n in (0, 1))
    formula = blocks.Expression(f"clip([{rows}], -1, 1) + 0 * load", sample_time="5 ms")
    d.replace("actor", formula, ["features.observation", "load"])
    return d, [tuned(d, PID | dict.fromkeys(slopes, (-1, 1)), {})]


def flights(d, parameters):
    """The test's runs, and their roll and pitch errors in degrees."""
    record = ["command", "plant.attitude", "torque", "load"]
    runs = bl.sweep(d, runs=500, parameters=parameters, record=record, threads=1)
    assert not runs.failed.any()
    return runs, np.degrees(abs(runs["command"] - runs["plant.attitude"]))[:, :-1, :2]


def command_scores(d, parameters):
    """The chatter, the mean recovery time without and with the load, and the share too late.

    Recovery lasts from a command until roll and pitch stay within 1° of it, or until the next.
    """
    runs, errors = flights(d, parameters)
    chatter = np.sqrt(np.mean(np.diff(runs["torque"][..., :2], axis=1) ** 2))
    is_outside = errors.max(axis=2).reshape(-1, COMMANDS, TICKS) > 1
    recovery = np.max(is_outside * runs.time[1 : TICKS + 1], axis=2)
    is_loaded = runs["load"][:, :-1].reshape(-1, COMMANDS, TICKS) > 0
    empty, loaded = recovery[~is_loaded.any(axis=2)], recovery[is_loaded.all(axis=2)]
    return chatter, 1000 * empty.mean(), 1000 * loaded.mean(), 100 * is_outside[..., -1].mean()


def pickup_scores(d, parameters):
    """In hover: the mean peak error after the pickup, and the mean time until it stays in 0.25°."""
    runs, errors = flights(d, parameters | {"wish.std": [0, 0, 0], "pickup": 3})
    after = errors.max(axis=2)[:, 3 * TICKS : 4 * TICKS]
    recovery = np.max((after > 0.25) * runs.time[1 : TICKS + 1], axis=1)
    return after.max(axis=1).mean(), 1000 * recovery.mean()


def main():
    pid = tuned(EXAMPLE, PID, NO_ACTOR)
    print(f"Tuned: {pid}")
    with tempfile.TemporaryDirectory() as folder:
        controllers = {"Best fixed PID": [pid], "DDPG": trained(EXAMPLE, folder, "payload")}
        row = table("Payload: the test", "Controller", "Cost")
        for name, variants in controllers.items():
            row(name, spread([cost(EXAMPLE, v) for v in variants], 3))


if __name__ == "__main__":
    main()
