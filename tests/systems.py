"""Small systems for the tests of the solver `auto`."""

import numpy as np

import blockloop as bl


def ode(derivative, start, step, stop, jump=None, **options):
    """The block `x` has the state, and `derivative(t, x)` and `jump(t, x)` as its methods."""

    class System(bl.Block):
        inputs = ()

        def initial_state(self):
            return np.array(start, dtype=float)

        def derivative(self, t, x):
            return derivative(t, x)

    class Jumping(System):
        def jump(self, t, x):
            return jump(t, x)

    d = bl.Diagram(step=step, stop=stop, solver="auto", **options)
    d.add("x", Jumping() if jump else System())
    return d


def robertson(t, y):
    a, b, c = 0.04 * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
    return np.array([b - a, a - b - c, c])


def hires(t, y):
    bound = 280 * y[5] * y[7]
    linear = np.array(
        [
            [-1.71, 0.43, 8.32, 0, 0, 0, 0],
            [1.71, -8.75, 0, 0, 0, 0, 0],
            [0, 0, -10.03, 0.43, 0.035, 0, 0],
            [0, 8.32, 1.71, -1.12, 0, 0, 0],
            [0, 0, 0, 0, -1.745, 0.43, 0.43],
            [0, 0, 0, 0.69, 1.71, -0.43, 0.69],
            [0, 0, 0, 0, 0, 0, -1.81],
            [0, 0, 0, 0, 0, 0, 1.81],
        ]
    )
    return linear @ y[:7] + 0.0007 * np.eye(8)[0] + bound * np.array([0, 0, 0, 0, 0, -1, 1, -1])


def arenstorf(t, y):
    """A satellite between the earth and the moon, in axes that turn with them."""
    moon, place, speed = 0.012277471, y[:2], y[2:]
    pull = place + 2 * np.array([speed[1], -speed[0]])
    for mass, centre in ((1 - moon, -moon), (moon, 1 - moon)):
        away = place - np.array([centre, 0])
        pull = pull - mass * away / (away @ away) ** 1.5
    return np.concatenate([speed, pull])


def brusselator(cells, wave=1.0):
    """Hairer and Wanner's, with diffusion. Returns the derivative and the start."""
    rate = (cells + 1) ** 2 / 50

    def spread(values, edge):
        padded = np.concatenate([[edge], values, [edge]])
        return rate * (padded[:-2] - 2 * values + padded[2:])

    def derivative(t, y):
        u, v = y[:cells], y[cells:]
        made = u * u * v
        return np.concatenate([1 + made - 4 * u + spread(u, 1.0), 3 * u - made + spread(v, 3.0)])

    places = np.arange(1, cells + 1) / (cells + 1)
    return derivative, np.concatenate([1 + wave * np.sin(2 * np.pi * places), np.full(cells, 3.0)])


def ball(step, stop, restitution=0.7, height=1.0, gravity=9.81, **options):
    def jump(t, x):
        return np.array([0, -restitution * x[1]]) if x[0] <= 0 and x[1] < 0 else x

    return ode(lambda t, x: np.array([x[1], -gravity]), [height, 0], step, stop, jump, **options)


def ball_heights(times, restitution=0.7):
    """The closed form, from 1 m."""
    fall = np.sqrt(2 / 9.81)
    flights = 2 * fall * restitution ** np.arange(1, 2000)
    impacts = fall + np.cumsum([0, *flights])
    bounce = np.searchsorted(impacts, times)
    since = times - np.append(-fall, impacts)[bounce]
    flight = np.concatenate([[2 * fall], flights, [0]])[bounce]
    return np.maximum(9.81 / 2 * since * (flight - since), 0)


def sliding(t):
    """The solution of x' = t/2 − sign x from 0.75."""
    return np.where(t < 1, 0.75 - t + t * t / 4, np.maximum(t - 2, 0) ** 2 / 4)


def together(step, stop, **systems):
    """One diagram of several, to compile once. Each is a derivative, a start and perhaps a jump."""
    d = bl.Diagram(step=step, stop=stop, solver="auto")
    for name, (derivative, start, *jump) in systems.items():
        d.add(name, ode(derivative, start, step, stop, *jump).entries["x"].block)
    return d
