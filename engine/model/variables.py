"""How the things that a run remembers are named."""

from __future__ import annotations

import enum
from typing import NamedTuple

import numpy as np

from .signals import Port


class Role(enum.StrEnum):
    STATE = "state"
    """A part of a block's state."""
    HOLD = "hold"
    """A sampled output, kept between the hits of its clock."""
    LATCH = "latch"
    """An output, kept while its subsystem is disabled."""
    ROOT = "root"
    """The last solution of a nonlinear algebraic loop, from which the next one starts."""
    SOLVER = "solver"
    """What the solver `auto` keeps. It belongs to no block."""


class VariableKey(NamedTuple):
    block: str
    name: str
    """That of the part of the state, or of the output."""
    role: Role = Role.STATE

    def __str__(self) -> str:
        name = f"{self.block}.{self.name}" if self.name else self.block
        return name if self.role is Role.STATE else f"{self.role} of {name}"

    @classmethod
    def hold(cls, port: Port) -> VariableKey:
        return cls(port.block, port.name, Role.HOLD)

    @classmethod
    def of_solver(cls, name: str) -> VariableKey:
        return cls("", name, Role.SOLVER)

    @classmethod
    def latch(cls, port: Port) -> VariableKey:
        return cls(port.block, port.name, Role.LATCH)


Memory = dict[VariableKey, np.ndarray]
"""The values of all the variables of one run."""
