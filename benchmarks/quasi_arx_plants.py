"""The control tasks of the quasi-ARX benchmark. One step is one sample."""

import numpy as np

import blockloop as bl
from blockloop import blocks

STEPS, SCORED = 3000, 1000
PERIODIC, APERIODIC = (25, 10), (18 * np.sqrt(2), np.pi**2)
ORDERS = {"na": 4, "nb": 3, "delay": 1}
RANGES = {"y_range": [-4, 4], "u_range": [-5, 5]}


class Plant(bl.Block):
    """Plant H or Narendra's plant N, whose input gain becomes `later_gain` halfway."""

    name: str
    later_gain: float = 1.0

    def initial_state(self):
        return {"y": np.zeros(4), "u": np.zeros(2), "e": 0.0}

    def output(self, t, x, u):
        return x["y"][0]

    def update(self, t, x, u1):
        (y1, y2, y3, y4), (u2, u3) = x["y"], x["u"]
        if self.name == "H":
            y = (
                np.exp(-(y2**2)) * y1 / (1 + u3**2 + y2**2)
                + np.cos(0.5 * (u2**2 + y3**2)) * y2 / (1 + u2**2 + y1**2)
                + np.sin(u1 * y3) * y3 / (1 + u1**2 + y3**2)
                + np.sin(u1 * y2) * y4 / (1 + u2**2 + y2**2)
            )
        else:
            y = y1 * y2 * (y1 + 2.5) / (1 + y1**2 + y2**2)
        e = np.sqrt(0.001) * self.context.normal()
        y += np.where(t < STEPS / 2, 1.0, self.later_gain) * u1 + e + 0.25 * x["e"]
        return {"y": np.array([y, y1, y2, y3]), "u": np.array([u1, u2]), "e": e}


def closed_loop(plant, periods=PERIODIC, **settings):
    d = bl.Diagram(step=1, stop=STEPS - 1, record=["wanted", "plant"])
    d.add("waves", blocks.Multisine(1 / np.array(periods), phases=0, sample_time=1))
    d.add("next", blocks.DiscreteTransferFunction([1, 0], [1, -0.6], sample_time=1), "waves")
    d.add("wanted", blocks.UnitDelay(), "next")
    controller = blocks.QuasiARXController(**ORDERS, **RANGES, sample_time=1, **settings)
    d.add("controller", controller, ["plant", "next"])
    d.add("plant", plant, "controller")
    return d


def open_loop(plant, seed):
    """1,000 samples of u, uniform in ±2, and of the plant's answer."""
    u = np.random.default_rng(seed).uniform(-2, 2, 1000)
    d = bl.Diagram(step=1, stop=len(u) - 1, seed=1000 + seed)
    d.add("u", blocks.Breakpoints(np.arange(len(u)), u, "hold"))
    d.add("plant", plant, "u")
    return u, bl.simulate(d)["plant"]
