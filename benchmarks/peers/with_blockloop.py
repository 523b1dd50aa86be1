"""blockloop, timed as its peers are."""

import models
from timing import rerun

import blockloop as bl

from . import harness
from .equations import WATCHED


def chain_diagram(count):
    diagram = models.chain(count)
    diagram.record = [f"lag{i % count}" for i in WATCHED]
    return diagram


def runner(diagram, steps):
    run = rerun(bl.Simulation(diagram, stop=f"{steps} ms"))
    return lambda: run().rows


def quadrotor(steps):
    return runner(models.quadrotor(), steps)


def chain(steps, count):
    return runner(chain_diagram(count), steps)


def stepped(steps):
    simulation = bl.Simulation(models.quadrotor(), record=[])

    def run():
        simulation.reset()
        for _ in range(steps):
            simulation.advance()
        return [simulation["plant.position"]]

    return run


if __name__ == "__main__":
    harness.main("blockloop", quadrotor, chain, stepped)
