"""What a Simulation asks of the machine code and of the interpreter alike."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from ..model.parameters import ParameterKey
from ..model.signals import Port
from ..model.variables import Memory
from .faults import Fault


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

    def solver_counts(self) -> dict[str, np.ndarray]:
        """The fields of `numerics.progress.Counts`, if the solver keeps them."""

    def load(self, tick: int, memory: Memory) -> None: ...
