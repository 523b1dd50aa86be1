"""Diagram parameters: how they are declared, and their values in one run."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..errors import DiagramError, Origin, shown, suggest
from .fields import to_array
from .formula import evaluate, has_formula, map_leaves, read_formulas
from .signals import Port

MAX_CHAIN = 100
SEED = "$seed"
"""The parameter that holds a run's seed. No user's parameter can have this name."""
DISTRIBUTIONS = {
    "uniform": "[low, high]",
    "log_uniform": "[low, high], both above 0",
    "normal": "[mean, standard deviation]",
    "choice": "a list of values",
}


@dataclass
class Parameter:
    value: Any
    range: list[float] | None = None
    distribution: tuple[str, Any] | None = None
    """Its name and its numbers."""
    identity: bytes = field(default_factory=lambda: os.urandom(16), repr=False)
    """Tells it from others of its name, also in a copy of its diagram."""

    @classmethod
    def declare(cls, value: Any, details: Mapping[str, Any]) -> Parameter:
        parameter = cls(read_value(value))
        for key, detail in details.items():
            if key == "range":
                bounds = to_array(detail)
                if np.shape(bounds) != (2,) or not -math.inf < bounds[0] < bounds[1] < math.inf:
                    raise ValueError(f"its range {shown(detail)} should be [low, high]")
                parameter.range = bounds.tolist()
            elif key not in DISTRIBUTIONS:
                raise ValueError(
                    f"it has no key '{key}'. {suggest(key, ['value', 'range', *DISTRIBUTIONS])}"
                )
            elif parameter.distribution:
                raise ValueError("it has two distributions. Keep one")
            elif _fits(key, read_value(detail), parameter.value):
                parameter.distribution = key, read_value(detail)
            else:
                raise ValueError(
                    f"{key} = {shown(detail)} should be {DISTRIBUTIONS[key]}, in numbers"
                )
        return parameter

    def details(self) -> dict[str, Any]:
        """What was declared, by the names that `Diagram.parameter` takes."""
        bounds = {"range": self.range} if self.range else {}
        return {"value": self.value, **bounds, **dict(filter(None, [self.distribution]))}


def _fits(kind: str, numbers: Any, nominal: Any) -> bool:
    if not isinstance(numbers, list | tuple) or not numbers or has_formula([numbers, nominal]):
        return False
    if kind == "choice":
        return True
    if len(numbers) != 2 or not is_numeric(nominal) or not all(map(is_numeric, numbers)):
        return False
    first, second = map(np.asarray, numbers)
    if {first.shape, second.shape} - {(), np.shape(nominal)} or not np.isfinite(
        first + second
    ).all():
        return False
    return bool(
        np.all(second >= (0 if kind == "normal" else first))
        and (kind != "log_uniform" or np.all(first > 0))
    )


def read_value(value: Any) -> Any:
    """A parameter's value as plain numbers, text, formulas and lists of them."""

    def check(item: Any) -> Any:
        if isinstance(item, np.ndarray | np.generic):
            return map_leaves(item.tolist(), check)
        if isinstance(item, float) and math.isnan(item):
            raise ValueError("it holds NaN. Give a number")
        if item is None or not (isinstance(item, int | float | str) or has_formula(item)):
            raise ValueError("it should be a number, a list of numbers or text")
        return item

    return map_leaves(read_formulas(value), check)


def is_data(value: Any) -> bool:
    """Whether a value is of the kinds that a diagram parameter can have."""
    if isinstance(value, list | tuple):
        return all(map(is_data, value))
    return isinstance(value, int | float | str | np.ndarray | np.generic) or has_formula(value)


def is_numeric(value: Any) -> bool:
    """Whether a value could change during a run: a float or a regular array of them."""
    if isinstance(value, list | tuple):
        return all(map(is_numeric, value)) and len({np.shape(item) for item in value}) == 1
    return isinstance(value, int | float) or (
        isinstance(value, np.ndarray) and value.dtype.kind == "f"
    )


@dataclass(frozen=True)
class Scope:
    """The names that formulas can use in one diagram: its own parameters, then the outer ones."""

    prefix: str
    names: set[str]
    outer: Scope | None = None
    aliases: Mapping[str, str] = field(default_factory=dict)
    """Short names for the overridden fields of one block."""

    def find(self, name: str, asking: str = "") -> str:
        """A parameter's full name. The parameter `asking` for its own name gets the outer one."""
        if name in self.aliases:
            return self.aliases[name]
        known: list[str] = []
        scope: Scope | None = self
        while scope:
            if name in scope.names and not (scope.prefix + name == asking and scope.outer):
                return scope.prefix + name
            known += sorted(scope.names)
            scope = scope.outer
        raise ValueError(f"there is no parameter '{name}'. {suggest(name, known)}")


@dataclass(frozen=True)
class Definition:
    """A parameter of a flattened diagram. `origin[key]` is where it was written."""

    value: Any
    scope: Scope
    origin: Origin
    key: str
    distribution: tuple[str, Any] | None = None


@dataclass(frozen=True)
class FieldKey:
    block: str
    field: str


ParameterKey = str | FieldKey | Port
"""What compiled code reads and a run sets: a parameter by its full name, the result of a field's
validator, or an input of an exported part."""


@dataclass(frozen=True)
class Validated:
    """A field whose formula passes through the user's validator, which cannot be compiled.

    So the compiled code reads the validator's result, as a parameter of its own under `key`.
    """

    key: FieldKey
    formula: Any
    first_value: Any


@dataclass
class Reader:
    """Computes formulas, each parameter once, and notes the plain parameters behind them."""

    definitions: Mapping[str, Definition]
    """Every parameter of a flattened diagram, by its full name."""
    plain: Callable[[ParameterKey, Any], Any] = lambda name, value: value
    """What to use for a parameter that is no formula, given its name and value."""
    _known: dict[str, tuple[Any, set[str]]] = field(default_factory=dict)
    _asking: list[str] = field(default_factory=list)

    def read(self, value: Any, scope: Scope) -> tuple[Any, set[str]]:
        """The value of `value`, and the plain parameters that it depends on."""
        used: set[str] = set()
        if isinstance(value, Validated):
            return self.plain(value.key, value.first_value), used

        def lookup(name: str) -> Any:
            found, sources = self.parameter(scope.find(name, *self._asking[-1:]))
            used.update(sources)
            return found

        return evaluate(value, lookup), used

    def parameter(self, name: str) -> tuple[Any, set[str]]:
        if name not in self._known:
            definition = self.definitions[name]
            if has_formula(definition.value):
                self._known[name] = self._derive(name, definition)
            else:
                self._known[name] = self.plain(name, definition.value), {name}
        return self._known[name]

    def _derive(self, name: str, definition: Definition) -> tuple[Any, set[str]]:
        try:
            if name in self._asking or len(self._asking) > MAX_CHAIN:
                raise ValueError(
                    f"it depends on itself, or on a chain of over {MAX_CHAIN} others "
                    f"({' -> '.join([*self._asking[-5:], name])}). Give one of them a number"
                )
            self._asking.append(name)
            found = self.read(definition.value, definition.scope)
            self._asking.pop()
        except DiagramError:
            raise
        except ValueError as error:
            raise definition.origin.error(f"parameter '{name}': {error}", definition.key) from None
        return found
