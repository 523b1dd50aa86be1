"""The options of a run, which a diagram, `simulate` and the command line all name alike."""

from __future__ import annotations

import math
import numbers
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from ..errors import DiagramError, Origin, shown, suggest
from ..numerics.solvers import SOLVERS
from .timing import common_divisor, count_steps, format_time, parse_time, ticks_within

DEFAULT_SOLVER = "auto"
"""For a run that names none. Exported C has its own."""
DEFAULTS: dict[str, Any] = {
    "description": "",
    "step": None,
    "stop": None,
    "solver": None,
    "tolerance": 1e-6,
    "absolute_tolerance": None,
    "max_steps": 100_000,
    "seed": 0,
    "record": None,
    "record_every": None,
}
MAX_TICKS = 2**53
ENDLESS = MAX_TICKS + 1
_FEWEST_TICKS = 1000
"""Of a run that gives no step."""


@dataclass(frozen=True)
class Settings:
    step: Fraction
    last_tick: int
    """ENDLESS if the run has no stop."""
    solver: str
    seed: int
    record: tuple[str, ...] | None
    record_every: int
    tolerance: float = DEFAULTS["tolerance"]
    absolute_tolerance: float | None = None
    max_steps: int = DEFAULTS["max_steps"]
    """In one tick. A fixed solver reads neither this nor the tolerances."""

    @property
    def is_adaptive(self) -> bool:
        """Whether the solver controls its error, and locates switches between ticks."""
        return self.solver == "auto"

    @property
    def stop(self) -> float:
        return math.inf if self.last_tick == ENDLESS else self.time(self.last_tick)

    def ticks_in(self, duration: Any) -> int:
        """The steps to advance by: one, if `duration` is None."""
        try:
            if (ticks := 1 if duration is None else count_steps(duration, self.step)) < 0:
                raise ValueError("time runs only forward")
        except ValueError as error:
            raise DiagramError(f"cannot advance by {shown(duration)}: {error}") from None
        return ticks

    def time(self, tick: Any) -> Any:
        """The float nearest to tick × step."""
        return tick * float(self.step.numerator) / float(self.step.denominator)


def read_option(name: str, value: Any, origin: Origin) -> Any:
    """An option's value in the form that the engine uses."""
    if name not in DEFAULTS:
        raise origin.error(f"there is no option '{name}'. {suggest(name, DEFAULTS)}", name)
    try:
        return None if value is None else _READERS[name](value)
    except ValueError as error:
        raise origin.error(f"{name} = {shown(value)}: {error}", name) from None


def read_seconds(name: str, value: Any) -> float | None:
    """A time above 0 that a function takes as `name`, if one is given."""
    try:
        return None if value is None else float(_period(value))
    except ValueError as error:
        raise DiagramError(f"{name} = {shown(value)}: {error}", name) from None


def read_settings(
    options: Mapping[str, Any], origin: Origin, sample_times: Iterable[float] = ()
) -> Settings:
    """`sample_times`, the offsets among them, are read only if the options give no step."""
    given = {name: value for name, value in options.items() if value is not None}
    values = DEFAULTS | {name: read_option(name, value, origin) for name, value in given.items()}
    solver, stop = values["solver"] or DEFAULT_SOLVER, values["stop"]
    try:
        step = values["step"] or _choose_step(solver, stop, sample_times, values["record_every"])
    except ValueError as error:
        raise origin.error(f"the diagram has no step, {error}", "step") from None
    last_tick = ENDLESS if stop in (None, math.inf) else ticks_within(stop, step)
    if last_tick > MAX_TICKS and stop not in (None, math.inf):
        raise origin.error("the run has more than 2**53 steps. Lower stop or raise step", "stop")
    try:
        every = count_steps(values["record_every"] or step, step)
    except ValueError as error:
        raise origin.error(f"record_every: {error}", "record_every") from None
    limits = {name: values[name] for name in ("tolerance", "absolute_tolerance", "max_steps")}
    return Settings(step, last_tick, solver, values["seed"], values["record"], every, **limits)


def _choose_step(
    solver: str, stop: Any, sample_times: Iterable[float], record_every: Fraction | None
) -> Fraction:
    remedy = "Give one, such as step='1 ms'"
    if solver != "auto":
        raise ValueError(f"which {solver} needs. {remedy}, or name the solver auto")
    if stop is None:
        raise ValueError("and no stop to choose one from. Give either, such as stop='10 s'")
    if stop in (0, math.inf):
        raise ValueError(f"which a run with stop = {stop} needs. {remedy}")
    times = [stop, *(parse_time(time) for time in set(sample_times) if time)]
    step = common_divisor(*times)
    while stop / step < _FEWEST_TICKS:
        step /= 10
    if record_every:
        step = common_divisor(step, record_every)
    # A stop such as 2π is a multiple of no sample time.
    if step < min(times) / 1000 and stop / step > 10**7:
        raise ValueError(
            f"and only one of {format_time(step)} divides its stop and its sample times. {remedy}"
        )
    return step


def _period(value: Any) -> Fraction:
    if (time := parse_time(value)) <= 0:
        raise ValueError("it should be greater than 0")
    if not 1e-15 <= time <= 1e15:
        raise ValueError("it should lie between 1e-15 s and 1e15 s")
    return time


def _stop(value: Any) -> Fraction | float:
    if value in (math.inf, "inf"):
        return math.inf
    if (time := parse_time(value)) < 0:
        raise ValueError("it should not be negative")
    return time


def _solver(value: Any) -> str:
    if (name := str(value).casefold()) not in SOLVERS:
        hint = (
            ". auto stands for Simulink's variable-step solvers" if name.startswith("ode") else ""
        )
        raise ValueError(f"there is no such solver. Choose from: {', '.join(SOLVERS)}{hint}")
    return name


def _seed(value: Any) -> int:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < 2**53 or value % 1:
        raise ValueError("it should be a whole number from 0 to 2**53 - 1")
    return int(float(value))


def _positive(value: Any) -> float:
    if not _is_number(value) or not 0 < value <= sys.float_info.max:
        raise ValueError("it should be a number above 0, such as 1e-6")
    return float(value)


def _tolerance(value: Any) -> float:
    if (tolerance := _positive(value)) >= 1:
        raise ValueError("it is relative, so it should be below 1, such as 1e-6")
    return tolerance


def _max_steps(value: Any) -> int:
    if not _is_number(value) or not 1 <= value < 2**53 or value % 1:
        raise ValueError("it should be a whole number from 1 to 2**53 - 1")
    return int(value)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _record(value: Any) -> tuple[str, ...]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise ValueError("it should be a list of signals, or 'all'")
    return tuple(names)


_READERS: dict[str, Callable[[Any], Any]] = {
    "description": str,
    "step": _period,
    "stop": _stop,
    "solver": _solver,
    "tolerance": _tolerance,
    "absolute_tolerance": _positive,
    "max_steps": _max_steps,
    "seed": _seed,
    "record": _record,
    "record_every": _period,
}
