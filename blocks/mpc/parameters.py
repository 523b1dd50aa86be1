"""The parameters and the ports that every model predictive controller has."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import BeforeValidator, Field

from ...engine import (
    TOLERANCE,
    Array,
    Block,
    DiagramError,
    Limit,
    NonNegativeArray,
    Positive,
    PositiveArray,
    Signal,
    Trait,
    format_time,
)
from ..common import require, require_length, require_ordered, vector
from ..control import require_weight, square

MAX_UNKNOWNS = 1000
"""Of the dense QP."""
LONG_HORIZON = 300
"""From about so many unknowns on, the sparse QP is quicker."""
Share = Annotated[float, Field(ge=0, le=1)]
_WEIGHTS = ("Q", "R", "R_change", "P")


def _migrated(solver: Any) -> Any:
    """Stored diagrams may name DAQP, which was the dense solver."""
    return "active_set" if solver == "daqp" else solver


class Wires(NamedTuple):
    """The inputs. From `u_min` on, each replaces the parameter of its name."""

    state: Signal = None
    reference: Signal = None
    measurement: Signal = None
    u_min: Signal = None
    u_max: Signal = None
    x_min: Signal = None
    x_max: Signal = None
    Q: Signal = None
    R: Signal = None
    R_change: Signal = None
    P: Signal = None
    disturbance: Signal = None
    y_min: Signal = None
    y_max: Signal = None


class Parameters(Block, listed=False):
    Q: Array = 1.0
    R: Array = 1.0
    P: Array | None = None
    horizon: Annotated[int, Field(ge=1, le=5000)] = 20
    control_horizon: Annotated[int, Field(ge=1)] | None = None
    u_min: Limit | None = None
    u_max: Limit | None = None
    x_min: Limit | None = None
    x_max: Limit | None = None
    slack_weight: Positive | None = 1e4
    R_change: Array = 0.0
    u_rate: Limit | None = None
    u_trim: Array | None = None
    disturbance_gain: Share = 0.0
    integral_gain: NonNegativeArray = 0.0
    solver: Annotated[Literal["active_set", "osqp"], BeforeValidator(_migrated)] = "active_set"
    max_iterations: Annotated[int, Field(ge=1, le=100_000)] | None = None
    on_failure: Literal["stop", "continue"] = "stop"
    measurement_noise: NonNegativeArray | None = None
    process_noise: PositiveArray | None = None

    inputs = ()
    optional_inputs = Wires._fields[: Wires._fields.index("disturbance")]
    alternative_inputs = ("state", "measurement")
    outputs = ("control", "status", "slack", "plan", "prediction", "estimate")
    default_output = "control"
    traits = Trait.NEEDS_RATE

    @property
    def sizes(self) -> tuple[int, int]:
        """How many states and inputs the plant has."""
        raise NotImplementedError

    @property
    def tracked(self) -> int:
        """How many elements the reference and the measurement have."""
        return self.sizes[0]

    @property
    def moves(self) -> int:
        return self.control_horizon or self.horizon

    def change_weight(self) -> Any:
        return self.R_change

    def structural_fields(self) -> Collection[str]:
        return (*_WEIGHTS, "slack_weight")

    def _size_of(self, field: str) -> int:
        if field.startswith(("u_", "R")):
            return self.sizes[1]
        return self.sizes[0] if field.startswith(("x_", "process")) else self.tracked

    def check_parameters(self) -> None:
        inputs = self.sizes[1]
        for field in _WEIGHTS:
            if getattr(self, field) is not None:
                require_weight(self, field, self._size_of(field))
        both = square(self.R, inputs) + square(self.change_weight(), inputs)
        unweighted = "give each input a weight, here or in R_change"
        require(np.linalg.eigvalsh(both)[0] > 0, self, "R", unweighted)
        self.check_vectors(
            "u_rate", "u_trim", "integral_gain", "measurement_noise", "process_noise"
        )
        self.check_limits("u")
        self.check_limits("x")
        require(self.u_rate is None or self.u_rate > 0, self, "u_rate", "it should be above 0")
        if self.measurement_noise is not None and self.process_noise is None:
            exact = "with a 0 in it, give process_noise too"
            require(self.measurement_noise > 0, self, "measurement_noise", exact)
        require(self.moves <= self.horizon, self, "control_horizon", "it should not exceed horizon")
        too_long = f"the QP would have over {MAX_UNKNOWNS} unknowns. Lower control_horizon, or "
        fits = self.solver == "osqp" or self.moves * inputs <= MAX_UNKNOWNS
        require(fits, self, "horizon", too_long + "give solver='osqp'")

    def check_vectors(self, *fields: str) -> None:
        for field in fields:
            if getattr(self, field) is not None:
                require_length(self, self._size_of(field), field, or_scalar=True)

    def check_limits(self, kind: str) -> None:
        low, high = f"{kind}_min", f"{kind}_max"
        self.check_vectors(low, high)
        if getattr(self, low) is not None and getattr(self, high) is not None:
            require_ordered(self, low, high)

    def check_export(self) -> None:
        require(self.solver != "osqp", self, "solver", "OSQP runs in Python. Use active_set")

    def advice(self) -> str | None:
        unknowns = self.moves * self.sizes[1]
        if self.solver == "active_set" and unknowns >= LONG_HORIZON:
            return f"its QP has {unknowns} unknowns, so `solver: osqp` may be quicker"
        if self.solver == "osqp" and unknowns < LONG_HORIZON:
            return f"its QP has only {unknowns} unknowns, so `solver: active_set` is quicker"
        return None

    def require_sample_time(self, fitted: float | None, within: float = 2 * TOLERANCE) -> None:
        if (
            fitted
            and self.sample_time
            and not math.isclose(fitted, self.sample_time, rel_tol=within)
        ):
            raise DiagramError(
                f"its model is for a sample time of {format_time(fitted)}, not "
                f"{format_time(self.sample_time)}. Use that, or make the model again",
                "sample_time",
            )

    def wires(self, inputs: Sequence[Signal]) -> Wires:
        return Wires(**dict(zip(self.optional_inputs, inputs, strict=False)))

    def weight(self, wires: Wires, field: str, default: Any = None) -> Signal:
        """As a matrix: the signal, or else the parameter, or else `default`."""
        size, signal = self._size_of(field), getattr(wires, field)
        if signal is None:
            return square(default if getattr(self, field) is None else getattr(self, field), size)
        if np.shape(signal) not in ((), (size,), (size, size)):
            raise ValueError(
                f"input '{field}' should be a number, {size} numbers or a {size} × {size} matrix"
            )
        return (signal + signal.T) / 2 if np.ndim(signal) == 2 else square(signal, size)

    def limits(self, wires: Wires, kind: str) -> tuple[Signal, Signal]:
        """The lower and the upper ones: in one row, or in a row for each step."""
        found = []
        for field, unlimited in ((f"{kind}_min", -np.inf), (f"{kind}_max", np.inf)):
            value = getattr(self, field) if getattr(wires, field) is None else getattr(wires, field)
            value = unlimited if value is None else value
            found.append(self.rows(value, self._size_of(field), field))
        return found[0], found[1]

    def rows(self, signal: Signal, count: int, port: str) -> Signal:
        """An input with `count` elements: one row, or with a preview a row for each step."""
        if np.ndim(signal) < 2 and (count > 1 or np.size(signal) == 1):
            return vector(0.0 if signal is None else signal, count, port)[None]
        rows = np.reshape(signal, (len(signal), -1))
        if rows.shape[1] != count:
            raise ValueError(f"input '{port}' should have {count} columns, and a row for each step")
        return rows[np.minimum(np.arange(self.horizon), len(rows) - 1)]
