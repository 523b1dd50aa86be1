"""Validates a change to a parameter of a compiled model."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import DiagramError, shown
from ..model.block import Block, fields_of
from ..model.formula import has_formula
from ..model.parameters import Definition, Reader, Validated, is_numeric, read_value
from ..model.ports import Input
from ..model.timing import parse_time
from ..tracing.traceable import assemble, same
from .blocks.template import SEED
from .flatten import settle, unknown_parameter
from .model import Instance, Model
from .stability import check_timing


class Structural(DiagramError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"'{name}' is structural: the compiled code depends on its value, so it cannot be set "
            "in a run. Give it in `parameters` to a new Simulation",
            name,
        )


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
        for instance in self.model.instances.values():
            tunable |= validated_values(instance, instance.block)
        return tunable | {SEED: self.model.settings.seed}

    def value_of(self, name: str) -> Any:
        """The present value of a diagram's or a block's parameter, with a time in seconds."""
        block, _, field = name.rpartition(".")
        instance = self.model.instances.get(block)
        if self.full_name(name) in self.model.definitions:
            value = Reader(self.model.definitions).parameter(self.full_name(name))[0]
        elif instance and field in fields_of(type(instance.block)):
            value = _as_given(instance.block, field)
        else:
            raise unknown_parameter(name, self.model.definitions, self.model.instances)
        with contextlib.suppress(ValueError):
            value = float(parse_time(value)) if isinstance(value, str) else value
        return np.asarray(value).tolist()

    def is_count(self, name: str) -> bool:
        """Whether some block takes the parameter as a whole number."""
        block, _, field = name.rpartition(".")
        full, own = self.full_name(name), self.model.instances.get(block)
        fields = [
            (i, key) for i in self._readers[full] for key in i.sources if full in i.sources[key]
        ]
        return any(
            type(getattr(i.block, key, None)) is int
            for i, key in [*fields, *[(own, field)] * bool(own)]
            if i
        )

    def readers(self, name: str) -> list[Instance]:
        """The blocks whose fields depend on a parameter."""
        return self._readers[self.full_name(name)]

    def is_structural(self, name: str) -> bool:
        full = self.full_name(name)
        definition = self.model.definitions.get(full)
        return full in self.model.structural or not definition or not is_numeric(definition.value)

    def matches(self, overrides: dict[str, Any]) -> bool:
        return same(self.overrides, overrides)

    def full_name(self, name: str) -> str:
        """`motor.R` is `motor/R`, and an Input block stands for its value."""
        spellings = (name, name.replace(".", "/"), f"{name}.value")
        return next((full for full in spellings if full in self.model.definitions), name)

    def refuse_if_structural(self, name: str) -> None:
        if self.is_structural(name):
            raise Structural(name)

    def refuse_if_validated(self, name: str) -> None:
        """For what needs the derivative by a parameter, which a validator's Python hides."""
        for instance in self.readers(name):
            for key, item in instance.formulas.items():
                if isinstance(item, Validated) and self.full_name(name) in instance.sources[key]:
                    raise instance.error(
                        f"'{name}' passes through the validator of {key}, which has no "
                        "derivative. Free an Input block, or convert the value in a method",
                        key,
                    )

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
        changes = {full: value}
        for instance, block in zip(self._readers[full], blocks, strict=True):
            instance.block = block
            if instance.kind is not Input:
                changes |= validated_values(instance, block)
        self.overrides.pop(full, None)
        self.overrides[name] = value
        return changes

    def _revalidate(self, instance: Instance, name: str, value: Any) -> Any:
        if (
            instance.kind is Input
            and type(value) is float
            and math.isfinite(value)
            and _is_own(instance)
        ):
            # The hot path of stepping from Python.
            return assemble(Input, {**vars(instance.block), "value": value})
        return self._settled(instance, name, self.model.definitions)

    def _settled(
        self, instance: Instance, name: str, definitions: Mapping[str, Definition]
    ) -> Block:
        block = settle(instance, Reader(definitions))
        check_timing(dataclasses.replace(instance, block=block), self.model.settings)
        if set(block.structural_fields()) - set(instance.block.structural_fields()):
            raise Structural(name)
        before = validated_values(instance, instance.block)
        if not all(_same_shape(v, before[k]) for k, v in validated_values(instance, block).items()):
            raise Structural(name)
        return block

    def try_out(self, instance: Instance, values: dict[str, Any]) -> Block:
        """The block at other values, by their full names, unless it refuses. Nothing changes."""
        known = self.model.definitions
        tried = {name: dataclasses.replace(known[name], value=v) for name, v in values.items()}
        return self._settled(instance, next(iter(values)), collections.ChainMap(tried, known))


def validated_values(instance: Instance, block: Block) -> dict[str, Any]:
    """The parameters that hold what the user's validators return, for that state of the block."""
    formulas = instance.formulas.items()
    return {item.name: getattr(block, key) for key, item in formulas if isinstance(item, Validated)}


def build_in_validated(model: Model) -> None:
    """For code that runs no Python: what the user's validator returns is built in."""
    for instance in model.instances.values():
        for key, item in instance.formulas.items():
            if isinstance(item, Validated):
                instance.formulas[key] = item.formula
                model.structural |= instance.sources[key]


def _as_given(block: Block, name: str) -> Any:
    """A field's value in the units that `set` takes."""
    field = fields_of(type(block))[name]
    if field.has_own_validator:
        return block.given_parameters.get(name, field.default)
    return getattr(block, name)


def _is_own(instance: Instance) -> bool:
    return instance.sources == {"value": {f"{instance.name}.value"}}


def _same_shape(a: Any, b: Any) -> bool:
    return is_numeric(a) and np.shape(a) == np.shape(b)
