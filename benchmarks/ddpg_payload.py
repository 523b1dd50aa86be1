"""DDPG beside tuned PIDs as a payload is picked up: `python benchmarks/ddpg_payload.py`."""

import tempfile

import numpy as np
from ddpg import NO_ACTOR, cost, spread, trained, tuned
from timing import table

import blockloop as bl
from blockloop import blocks

NAME = "quadrotor_ddpg_payload"
EXAMPLE = bl.load(NAME)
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
    "Commands 25 ms late": {"wish.sample_offset": 0.025},
}


def limited():
    """The PID that clips its proportional error, and integrates only near the command."""
    d = bl.load(NAME)
    d.parameter("reach", 0.8)
    d.parameter("near", 0.8)
    control = d.entries["control"].block.diagram
    summed = control.entries["summed"].block.expr
    control.replace("tilt", blocks.Expression("kp * clip(e, -$reach, $reach) + i + kd * r"))
    control.replace("summed", blocks.Expression(f"{summed} * (abs(e) < $near)"))
    return d, [tuned(d, PID | {"reach": (0.02, 0.8), "near": (0.005, 0.8)}, NO_ACTOR)]


def schedule(source, generations, **terms):
    """The example with a tuned formula in the actor's place, on a PID that is tuned with it.

    An axis's action is the sum of the terms, each times a slope for each gain. In a term, `o` is
    the source and `{n}` is the axis.
    """
    d = EXAMPLE.copy()
    for name in terms:
        d.parameter(name, [0, 0, 0])
    action = " + ".join(f"${name} * {term}" for name, term in terms.items())
    formula = f"clip([{action.format(n=0)}, {action.format(n=1)}], -1, 1)"
    d.replace("actor", blocks.Expression(formula, sample_time="5 ms"), [source])
    return d, [tuned(d, PID | dict.fromkeys(terms, (-1, 1)), {}, generations)]


def blind(folder):
    """Actors that observe constant rotor speeds."""
    d = EXAMPLE.copy()
    d.add("unseen", blocks.Constant([640] * 4))
    d.replace("features", inputs={"speeds": "unseen"})
    return d, trained(d, folder, "blind")


def flights(d, parameters):
    """The test's runs, and the ms from each command until roll and pitch stay within 1° of it."""
    record = ["command", "plant.attitude", "torque", "load"]
    runs = bl.sweep(d, runs=500, parameters=parameters, record=record, threads=1)
    assert not runs.failed.any()
    errors = np.degrees(abs(runs["command"] - runs["plant.attitude"]))[:, :-1, :2]
    is_outside = errors.max(axis=2).reshape(-1, COMMANDS, TICKS) > 1
    return runs, 1000 * np.max(is_outside * runs.time[1 : TICKS + 1], axis=2)


def command_scores(d, parameters):
    """The chatter, and the mean recovery before, at and after the pickup."""
    runs, recovery = flights(d, parameters)
    chatter = np.sqrt(np.mean(np.diff(runs["torque"][..., :2], axis=1) ** 2))
    is_loaded = runs["load"][:, :-1].reshape(-1, COMMANDS, TICKS) > 0
    empty, loaded = recovery[~is_loaded.any(axis=2)], recovery[is_loaded.all(axis=2)]
    # The hardest case: the load comes with a command, before the rotor speeds can show it.
    at_pickup = flights(d, parameters | {"pickup": 3})[1][:, 3]
    return chatter, empty.mean(), at_pickup.mean(), loaded.mean()


def classical():
    return {
        "Best fixed PID": (EXAMPLE, [tuned(EXAMPLE, PID, NO_ACTOR)]),
        "PID with limits on its error": limited(),
        "Schedule on the true payload": schedule("load", 60, by_load="o"),
        "Schedule on the actor's observation": schedule(
            "features.observation",
            150,
            by_effort="o[{n}, 5]",
            by_error="abs(o[{n}, 0]) / 3",
            by_rate="abs(o[{n}, 1]) / 2",
            by_bias="o[{n}, 0] * o[{n}, 2]",
        ),
    }


def report(controllers):
    d, (pid,) = controllers["Best fixed PID"]
    fixed = cost(d, pid)

    def show(title, columns, scores):
        row = table(f"Payload: {title}", "Controller", *columns)
        for name, (d, variants) in controllers.items():
            figures = np.transpose([scores(d, v) for v in variants])
            row(name, *map(spread, figures, columns.values()))

    show(
        f"the test, in which the PID costs {fixed:.3f}",
        {"Cost": 3, "Chatter, N·m": 3, "Empty, ms": 0, "At pickup, ms": 0, "Loaded, ms": 0},
        lambda d, v: [cost(d, v) / fixed, *command_scores(d, v)],
    )
    show(
        "the cost in conditions not trained on",
        dict.fromkeys(UNTRAINED, 2),
        lambda d, v: [cost(d, v | change) / fixed for change in UNTRAINED.values()],
    )


def main():
    controllers = classical()
    with tempfile.TemporaryDirectory() as folder:
        controllers["The shipped actor"] = EXAMPLE, [{}]
        controllers["DDPG, 5 seeds"] = EXAMPLE, trained(EXAMPLE, folder, "payload")
        controllers["DDPG without rotor speeds, 5 seeds"] = blind(folder)
        report(controllers)


if __name__ == "__main__":
    main()
