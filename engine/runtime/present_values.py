"""The present values of one run's parameters, and its blocks at those values."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from ..errors import DiagramError, shown
from ..frontend.model import Instance
from ..frontend.parameter_table import ParameterTable, has_shape_of, validated_values
from ..model.block import Block
from ..model.formula import has_formula
from ..model.parameters import ParameterKey, read_value
from ..model.ports import Input
from ..tracing.traceable import assemble


class PresentValues:
    def __init__(self, table: ParameterTable, overrides: Mapping[str, Any]) -> None:
        self.table = table
        self.overrides = dict(overrides)
        """Everything that was given or set, by the name that the user gave."""
        self.blocks = {name: instance.block for name, instance in table.model.instances.items()}
        self.changes: dict[ParameterKey, Any] = {}
        """All that the runner has been told since compiling."""
        self._changed: dict[str, Any] = {}
        """What was set since compiling, by its full name."""

    def change(self, name: str, value: Any) -> dict[ParameterKey, Any] | None:
        """Take a new value. Returns what the runner must be told, or None if it takes a compile."""
        full = self.table.full_name(name)
        definition = self.table.model.definitions.get(full)
        if definition is None or has_formula(definition.value):
            return None
        if not _is_finite_float(value):
            try:
                value = read_value(value)
            except ValueError as error:
                raise DiagramError(f"parameter '{name}' = {shown(value)}: {error}", name) from None
        self.table.refuse_if_structural(full)
        old = self._changed.get(full, definition.value)
        if not (type(value) is type(old) is float) and not has_shape_of(value, old):
            raise DiagramError(
                f"'{name}' = {shown(value)} is not numbers in the shape of {shown(old)}. "
                "Give a value of that shape, or start a new Simulation",
                name,
            )
        changes: dict[ParameterKey, Any] = {full: value}
        blocks: dict[str, Block] = {}
        for instance in self.table.readers(full):
            if _is_finite_float(value) and _is_plain_input(instance):
                # Stepping from Python sets these on every tick, and any float is valid.
                blocks[instance.name] = assemble(Input, {**vars(instance.block), "value": value})
            else:
                blocks[instance.name] = self._block_at(instance, {full: value}, name)
                changes |= validated_values(instance, blocks[instance.name])
        self.blocks.update(blocks)
        self.changes.update(changes)
        self._changed[full] = value
        self.overrides.pop(full, None)
        self.overrides[name] = value
        return changes

    def _block_at(self, instance: Instance, new: dict[str, Any], name: str) -> Block:
        sources = set().union(*instance.sources.values())
        earlier = {source: self._changed[source] for source in sources if source in self._changed}
        return self.table.block_at(instance, earlier | new, blamed=name)


def _is_finite_float(value: Any) -> bool:
    return type(value) is float and math.isfinite(value)


def _is_plain_input(instance: Instance) -> bool:
    return instance.kind is Input and instance.sources == {"value": {f"{instance.name}.value"}}
