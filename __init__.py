"""A block-diagram simulator: write a block in plain NumPy, get the speed of C."""

from . import blocks
from .blocks import c2d
from .diagrams.loading import load
from .diagrams.saving import save
from .engine.block import Block, Trait
from .engine.diagram import Diagram
from .engine.errors import DiagramError, Interrupted, SimulationError, StopRun
from .engine.fields import Array, Time
from .engine.result import Result
from .engine.simulation import Simulation, Snapshot, simulate
from .scope import draw, live

__all__ = [
    "Array",
    "Block",
    "Diagram",
    "DiagramError",
    "Interrupted",
    "Result",
    "Simulation",
    "SimulationError",
    "Snapshot",
    "StopRun",
    "Time",
    "Trait",
    "blocks",
    "c2d",
    "draw",
    "live",
    "load",
    "save",
    "simulate",
]
