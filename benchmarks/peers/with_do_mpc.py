"""do-mpc on the quadrotor's true equations, along the 5 s eight. Prints its time for a step."""

import json
import time
import warnings

import casadi as ca
import numpy as np

with warnings.catch_warnings(action="ignore"):
    import do_mpc

MASS, INERTIA, STEP, HORIZON, RATE = 1.2, ca.DM([0.013, 0.013, 0.024]), 0.05, 20, 2 * np.pi / 5


def rates(x, u):
    (sr, sp, sy), (cr, cp, cy) = ([f(x[i]) for i in (6, 7, 8)] for f in (ca.sin, ca.cos))
    up = ca.vertcat(cy * sp * cr + sy * sr, sy * sp * cr - cy * sr, cp * cr)
    turning, w = (x[10] * sr + x[11] * cr) / cp, x[9:]
    angles = ca.vertcat(x[9] + turning * sp, x[10] * cr - x[11] * sr, turning)
    spin = (u[1:] - ca.cross(w, INERTIA * w)) / INERTIA
    return ca.vertcat(x[3:6], up * u[0] / MASS - ca.DM([0, 0, 9.81]), angles, spin)


def advance(x, u):
    k1 = rates(x, u)
    k2 = rates(x + STEP / 2 * k1, u)
    k3 = rates(x + STEP / 2 * k2, u)
    return x + STEP / 6 * (k1 + 2 * k2 + 2 * k3 + rates(x + STEP * k3, u))


def eight(t):
    a = RATE * t
    return np.r_[2 * np.sin(a), np.sin(2 * a), 1, 2 * RATE * np.cos([a, 2 * a]), np.zeros(7)]


def controller():
    model = do_mpc.model.Model("discrete")
    x, u, wanted = (
        model.set_variable(f"_{kind}", kind, (n, 1))
        for kind, n in (("x", 12), ("u", 4), ("tvp", 12))
    )
    model.set_rhs("x", advance(x, u))
    model.setup()
    mpc = do_mpc.controller.MPC(model)
    mpc.settings.n_horizon, mpc.settings.t_step = HORIZON, STEP
    mpc.settings.supress_ipopt_output()
    weights, effort = ca.DM([100] * 3 + [5] * 3 + [0, 0, 10] + [0.05] * 3), ca.DM([0.01, 1, 1, 1])
    error = ca.dot(weights, (x - wanted) ** 2)
    mpc.set_objective(
        mterm=error, lterm=error + ca.dot(effort, (u - ca.DM([MASS * 9.81, 0, 0, 0])) ** 2)
    )
    mpc.set_rterm(u=effort.full())
    mpc.bounds["lower", "_u", "u"], mpc.bounds["upper", "_u", "u"] = (
        [0, -0.5, -0.5, -0.2],
        [28, 0.5, 0.5, 0.2],
    )
    ahead = mpc.get_tvp_template()

    def preview(now):
        ahead.master = ca.DM(
            np.concatenate([eight(np.ravel(now)[0] + k * STEP) for k in range(HORIZON + 1)])
        )
        return ahead

    mpc.set_tvp_fun(preview)
    mpc.setup()
    return mpc, ca.Function("plant", [x, u], [advance(x, u)])


mpc, plant = controller()
state, times = eight(0), []
mpc.x0, mpc.u0 = state, np.array([MASS * 9.81, 0, 0, 0])
mpc.set_initial_guess()
for _ in range(150):
    started = time.perf_counter()
    control = mpc.make_step(state)
    times.append(time.perf_counter() - started)
    state = plant(state, control).full().ravel()
print(
    json.dumps(
        {"seconds": np.median(times), "miss": np.linalg.norm((state - eight(150 * STEP))[:3])}
    )
)
