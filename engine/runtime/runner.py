"""What a Simulation asks of the machine code and of the interpreter alike."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ..errors import StopRun
from ..model.calls import ShapeFound
from ..model.nan import NotFinite
from ..model.parameters import ParameterKey
from ..model.signals import Port
from ..model.variables import Memory
from ..tracing.frames import users_line


@dataclass
class Fault:
    """Why a run ended early."""

    block: str
    error: BaseException
    tick: int
    recorded: bool
    """Whether the row of that tick is whole."""
    origin: str = ""
    """For a NaN: the block where it arose, if that is known."""

    def message(self, time: float) -> str:
        return f"block '{self.block}' at t = {time:.12g} s: {self.describe()}"

    def describe(self) -> str:
        if isinstance(self.error, ShapeFound):
            return "its function returned an array after the start. Give the block its `shape`"
        if isinstance(self.error, StopRun):
            return "it stopped the run"
        if isinstance(self.error, NotFinite):
            is_passed_on = self.origin not in ("", self.block)
            source = f"It arose in block '{self.origin}'. " if is_passed_on else ""
            return (
                f"{self.error}. {source}Look for a division by zero, the root or logarithm of a "
                "negative number, an unstable loop, or a step that is too long"
            )
        is_worded = isinstance(self.error, ValueError | FloatingPointError) and str(self.error)
        cause = str(self.error) if is_worded else f"{type(self.error).__name__}: {self.error}"
        return cause.removesuffix(": ") + users_line(self.error)


class Runner(Protocol):
    stale: bool
    """Whether the outputs of the present tick are still to be computed."""

    @property
    def tick(self) -> int: ...

    def configure(self, values: Mapping[ParameterKey, Any]) -> None:
        """Take new values of parameters that are not structural."""

    def restart(self) -> Fault | None:
        """Go to tick 0 and the initial state."""

    def record_into(self, rows: np.ndarray, first_row: int) -> None:
        """Write row `first_row` and the later ones into `rows`."""

    def advance(self, until: int, last: bool = False) -> Fault | None:
        """Run until the outputs of that tick are computed. `last` records it in any case."""

    def read(self, port: Port) -> np.ndarray: ...

    def dump(self) -> Memory: ...

    def load(self, tick: int, memory: Memory) -> None: ...
