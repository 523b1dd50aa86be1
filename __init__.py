"""A block-diagram simulator: write a block in plain NumPy, get the speed of C."""

from . import blocks, views  # noqa: F401  Importing `views` registers them.
from .analysis.batch import Batch
from .analysis.linearize import linearize
from .analysis.metrics import step_info
from .analysis.runs import Runs
from .analysis.sweep import sweep
from .analysis.trim import trim
from .analysis.tune import tune
from .blocks import c2d
from .diagrams.loading import load
from .diagrams.saving import save
from .engine import (
    Array,
    Block,
    Diagram,
    DiagramError,
    Interrupted,
    Result,
    Simulation,
    SimulationError,
    Snapshot,
    SolverReport,
    StopRun,
    Time,
    Trait,
    export_c,
    simulate,
)
from .scope import draw, live

__all__ = [
    "Array",
    "Batch",
    "Block",
    "Diagram",
    "DiagramError",
    "Interrupted",
    "Result",
    "Runs",
    "Simulation",
    "SimulationError",
    "Snapshot",
    "SolverReport",
    "StopRun",
    "Time",
    "Trait",
    "blocks",
    "c2d",
    "draw",
    "export_c",
    "linearize",
    "live",
    "load",
    "save",
    "simulate",
    "step_info",
    "sweep",
    "trim",
    "tune",
]
