"""A model's parameters: which blocks read each, and whether compiled code can take a new value."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import DiagramError
from ..model.block import Block, fields_of
from ..model.parameters import SEED, Definition, ParameterKey, Reader, Validated, is_numeric
from ..model.timing import parse_time
from .flatten import evaluate_fields, unknown_parameter
from .model import Instance, Model
from .stability import check_timing


class Structural(DiagramError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"'{name}' is structural: the compiled code depends on its value, so it cannot be set "
            "in a run. Give it in `parameters` to a new Simulation",
            name,
        )


class ParameterTable:
    """It only reads the model. Its methods take a name in any spelling that a user may give."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._readers: dict[str, list[Instance]] = {}
        for instance in model.instances.values():
            for name in set().union(*instance.sources.values()):
                self._readers.setdefault(name, []).append(instance)

    def full_name(self, name: str) -> str:
        """`motor.R` is `motor/R`, and an Input block stands for its value."""
        for spelling in (name, name.replace(".", "/"), f"{name}.value"):
            if spelling in self.model.definitions:
                return spelling
        return name

    def definition(self, name: str) -> Definition | None:
        return self.model.definitions.get(self.full_name(name))

    def readers(self, name: str) -> list[Instance]:
        """The blocks whose fields depend on a parameter."""
        return self._readers.get(self.full_name(name), [])

    def values(self) -> dict[ParameterKey, Any]:
        """All that compiled code may read, with the values that a run starts from."""
        values: dict[ParameterKey, Any] = {
            name: item.value
            for name, item in self.model.definitions.items()
            if is_numeric(item.value)
        }
        for instance in self.model.instances.values():
            values |= validated_values(instance, instance.block)
        return values | {SEED: self.model.settings.seed}

    def value_of(self, name: str) -> Any:
        """The value of a diagram's or a block's parameter, with a time in seconds."""
        block, _, field = name.rpartition(".")
        instance = self.model.instances.get(block)
        if self.definition(name):
            value, _ = Reader(self.model.definitions).parameter(self.full_name(name))
        elif instance and field in fields_of(type(instance.block)):
            value = _as_given(instance.block, field)
        else:
            raise unknown_parameter(name, self.model.definitions, self.model.instances)
        if isinstance(value, str):
            with contextlib.suppress(ValueError):
                value = float(parse_time(value))
        return np.asarray(value).tolist()

    def is_count(self, name: str) -> bool:
        """Whether some block takes the parameter as a whole number."""
        values = [getattr(instance.block, key) for instance, key in self._fields(name)]
        block, _, field = name.rpartition(".")
        if block in self.model.instances:
            values.append(getattr(self.model.instances[block].block, field, None))
        return any(type(value) is int for value in values)

    def _fields(self, name: str) -> list[tuple[Instance, str]]:
        """The fields that depend on a parameter."""
        full = self.full_name(name)
        return [
            (instance, key)
            for instance in self.readers(name)
            for key, sources in instance.sources.items()
            if full in sources
        ]

    def is_structural(self, name: str) -> bool:
        definition = self.definition(name)
        if definition is None or not is_numeric(definition.value):
            return True
        return self.full_name(name) in self.model.structural

    def refuse_if_structural(self, name: str) -> None:
        if self.is_structural(name):
            raise Structural(name)

    def refuse_if_validated(self, name: str) -> None:
        """For what needs the derivative by a parameter, which a validator's Python hides."""
        for instance, key in self._fields(name):
            if isinstance(instance.formulas[key], Validated):
                raise instance.error(
                    f"'{name}' passes through the validator of {key}, which has no "
                    "derivative. Free an Input block, or convert the value in a method",
                    key,
                )

    def block_at(self, instance: Instance, values: Mapping[Any, Any], blamed: str = "") -> Block:
        """The block at other `values`, by their full names, unless it refuses them.

        If it would need other code, the error names `blamed`, by default the first of `values`.
        """
        reader = Reader(self.model.definitions, plain=values.get)
        block, _ = evaluate_fields(instance, reader)
        check_timing([replace(instance, block=block)], self.model.settings)
        before, after = (validated_values(instance, each) for each in (instance.block, block))
        keeps_shapes = all(has_shape_of(after[key], before[key]) for key in before)
        newly_structural = set(block.structural_fields()) - set(instance.block.structural_fields())
        if newly_structural or not keeps_shapes:
            raise Structural(blamed or next(iter(values)))
        return block


def validated_values(instance: Instance, block: Block) -> dict[ParameterKey, Any]:
    """What the user's validators returned for the fields of `block`, a copy of the instance's."""
    formulas = instance.formulas.items()
    return {item.key: getattr(block, key) for key, item in formulas if isinstance(item, Validated)}


def with_validators_built_in(model: Model) -> Model:
    """For code that runs no Python: what passes through a user's validator becomes structural."""
    instances, structural = dict(model.instances), model.structural
    for name, instance in model.instances.items():
        for key, item in instance.formulas.items():
            if isinstance(item, Validated):
                formulas = {**instances[name].formulas, key: item.formula}
                instances[name] = replace(instance, formulas=formulas)
                structural |= instance.sources[key]
    return replace(model, instances=instances, structural=structural)


def has_shape_of(value: Any, other: Any) -> bool:
    return is_numeric(value) and np.shape(value) == np.shape(other)


def _as_given(block: Block, name: str) -> Any:
    """A field's value in the units that `set` takes."""
    field = fields_of(type(block))[name]
    if field.has_own_validator:
        return block.given_parameters.get(name, field.default)
    return getattr(block, name)
