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

    d = bl.Diagram(step=step, stop=stop, **options)
    d.add("x", Jumping() if jump else System())
    return d


def robertson(t, y):
    a, b, c = 0.04 * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
    return np.array([b - a, a - b - c, c])


def brusselator(cells):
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
    return derivative, np.concatenate([1 + np.sin(2 * np.pi * places), np.full(cells, 3.0)])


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
