"""Validates a change to a parameter of a compiled model."""

from __future__ import annotations

import collections
import dataclasses
import math
from typing import Any

import numpy as np

from .block import assemble, same
from .errors import DiagramError, shown
from .flatten import settle
from .formula import has_formula
from .model import Instance, Model
from .parameters import Reader, is_numeric, read_value
from .ports import Input
from .stability import check_timing
from .tracing.template import SEED


class Tuner:
    def __init__(self, model: Model, overrides: dict[str, Any]) -> None:
        self.model = model
        self.overrides = overrides
        """Everything that was set, by the name that the user gave."""
        self._readers: dict[str, list[Instance]] = collections.defaultdict(list)
        for instance in model.instances.values():
            for name in set().union(*instance.sources.values()):
                self._readers[name].append(instance)

    def values(self) -> dict[str, Any]:
        """The parameters that can change, with their present values."""
        plain = {name: item.value for name, item in self.model.definitions.items()}
        tunable = {name: value for name, value in plain.items() if is_numeric(value)}
        return tunable | {SEED: self.model.settings.seed}

    def matches(self, overrides: dict[str, Any]) -> bool:
        return same(self.overrides, overrides)

    def full_name(self, name: str) -> str:
        """`motor.R` is `motor/R`, and an Input block stands for its value."""
        spellings = (name, name.replace(".", "/"), f"{name}.value")
        return next((full for full in spellings if full in self.model.definitions), name)

    def refuse_if_structural(self, name: str) -> None:
        full = self.full_name(name)
        definition = self.model.definitions.get(full)
        if full in self.model.structural or not definition or not is_numeric(definition.value):
            raise _structural(name)

    def change(self, name: str, value: Any) -> dict[str, Any] | None:
        """Take a new value. Returns what the runner must be told, or None if it must be rebuilt."""
        full = self.full_name(name)
        definition = self.model.definitions.get(full)
        if definition is None or has_formula(definition.value):
            return None
        if type(value) is not float or not math.isfinite(value):
            try:
                value = read_value(value)
            except ValueError as error:
                raise DiagramError(f"parameter '{name}' = {shown(value)}: {error}", name) from None
        self.refuse_if_structural(full)
        old = definition.value
        if not (type(value) is type(old) is float) and not _same_shape(value, old):
            raise DiagramError(
                f"'{name}' = {shown(value)} is not numbers in the shape of {shown(old)}. "
                "Give a value of that shape, or start a new Simulation",
                name,
            )
        definition.value = value
        try:
            blocks = [self._revalidate(instance, name, value) for instance in self._readers[full]]
        except DiagramError:
            definition.value = old
            raise
        for instance, block in zip(self._readers[full], blocks, strict=True):
            instance.block = block
        self.overrides.pop(full, None)
        self.overrides[name] = value
        return {full: value}

    def _revalidate(self, instance: Instance, name: str, value: Any) -> Any:
        if (
            instance.kind is Input
            and type(value) is float
            and math.isfinite(value)
            and _is_own(instance)
        ):
            # The hot path of stepping from Python.
            return assemble(Input, {**vars(instance.block), "value": value})
        changed = dataclasses.replace(
            instance, block=settle(instance, Reader(self.model.definitions))
        )
        check_timing(changed, self.model.settings)
        if set(changed.block.structural_fields()) - set(instance.block.structural_fields()):
            raise _structural(name)
        return changed.block


def _is_own(instance: Instance) -> bool:
    return instance.sources == {"value": {f"{instance.name}.value"}}


def _same_shape(a: Any, b: Any) -> bool:
    return is_numeric(a) and np.shape(a) == np.shape(b)


def _structural(name: str) -> DiagramError:
    return DiagramError(
        f"'{name}' is structural: the compiled code depends on its value, so it cannot be set in a "
        "run. Give it in `parameters` to a new Simulation",
        name,
    )
