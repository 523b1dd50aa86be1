"""Traces like library blocks once, since tracing takes most of the front end's time.

Blocks are alike if they differ only in their names and in numbers that a run could set. One is
traced with parameters for those numbers, as for a sweep, and each then fills in its own.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..ir.graph import LARGE, ZERO, Node, Refs
from ..ir.ops import Op
from ..ir.rewrite import Rewriter
from ..model.block import field_values, fields_of
from ..model.parameters import FieldKey, Validated
from ..tracing.refusals import FAILURES
from .blocks.attempt import trace_block
from .blocks.template import Failure, InputShapes, Template
from .blocks.tracer import BlockTracer, has_users_code
from .model import Instance

Numbers = Mapping[str, Any]
"""A float or a short array, by field."""
_SAMPLES = 4
"""So many blocks of a family are traced one by one, to test its pattern against."""
_MOST_COMPARED = 1000
"""A field with more elements is equal only to itself."""


@dataclass
class _Family:
    """Blocks that are alike."""

    samples: dict[str, tuple[Numbers, Template]] = field(default_factory=dict)
    pattern: Template | None = None
    """With a parameter for each number."""
    filled: dict[object, Template | None] = field(default_factory=dict)


class SharedTemplates:
    """A pattern serves only if it gives each sample's own template, ref for ref.

    It does not where the block's name matters, as in random draws and calls into Python, or where
    the block takes a shorter way for numbers than for parameters.
    """

    def __init__(self, tracer: BlockTracer) -> None:
        self._tracer = tracer
        self._families: dict[object, _Family] = collections.defaultdict(_Family)

    def trace(self, instance: Instance, shapes: InputShapes) -> Template:
        if instance.formulas or has_users_code(instance):
            return trace_block(self._tracer, instance, shapes)
        numbers, others = _split_fields(instance)
        family = self._families[instance.kind, others, instance.clock, tuple(shapes.items())]
        if family.pattern:
            values = _hashable(list(numbers.values()))
            if values not in family.filled:
                family.filled[values] = self._filled(family.pattern, numbers)
            return family.filled[values] or trace_block(self._tracer, instance, shapes)
        template = trace_block(self._tracer, instance, shapes)
        if len(family.samples) < _SAMPLES:
            family.samples[instance.name] = numbers, template
            if len(family.samples) == _SAMPLES:
                family.pattern = self._pattern(instance, shapes, family)
        return template

    def _pattern(self, instance: Instance, shapes: InputShapes, family: _Family) -> Template | None:
        numbers, _ = family.samples[instance.name]
        formulas = {key: Validated(FieldKey("", key), None, numbers[key]) for key in numbers}
        generic = replace(instance, formulas=formulas, sources={key: {""} for key in numbers})
        try:
            pattern = trace_block(self._tracer, generic, shapes)
        except FAILURES:
            return None
        finally:
            # No run sets them.
            for formula in formulas.values():
                self._tracer.parameters.pop(formula.key, None)
        if pattern.pinned:
            return None
        for numbers, template in family.samples.values():
            filled = self._filled(pattern, numbers)
            if filled is None or _contents(filled) != _contents(template):
                return None
        return pattern

    def _filled(self, pattern: Template, numbers: Numbers) -> Template | None:
        """None if the block is sure to fail with these numbers, which tracing explains better."""
        graph = self._tracer.graph

        def fill(leaf: Node) -> Refs | None:
            if leaf.op is Op.PARAMETER and isinstance(key := leaf.payload.name, FieldKey):
                return np.array(
                    graph.constant(float(np.ravel(numbers[key.field])[leaf.payload.first]))
                )
            return None

        copy = Rewriter(graph, fill)
        methods = {
            method: {name: copy(refs) for name, refs in outcome.items()}
            for method, outcome in pattern.methods.items()
        }
        failures = []
        for method, ref, error in pattern.failures:
            if (condition := int(copy(np.array(ref)))) == ZERO:
                continue
            if graph.value(condition) is not None:
                return None
            failures.append(Failure(method, condition, error))
        return replace(pattern, methods=methods, failures=failures)


def _split_fields(instance: Instance) -> tuple[Numbers, object]:
    """The numbers in which like blocks may differ, and all else of the fields."""
    block, fields = instance.block, fields_of(instance.kind)
    fixed = ("sample_time", "sample_offset", *block.structural_fields())
    numbers: dict[str, Any] = {}
    others: list[object] = []
    for name, value in field_values(block).items():
        if _is_ordinary(value) and name not in fixed and fields[name].is_traced:
            numbers[name] = value
            others.append((type(value), getattr(value, "shape", ())))
        else:
            others.append(_hashable(value))
    return numbers, tuple(others)


def _is_ordinary(value: Any) -> bool:
    """Zero and infinity are not: blocks leave out states and limits for them."""
    if isinstance(value, np.ndarray) and value.ndim == 1 and 0 < value.size < LARGE:
        return all(map(_is_ordinary, value.tolist()))
    return isinstance(value, float) and value != 0 and math.isfinite(value)


def _hashable(value: Any) -> object:
    """Equal only for values that no code can tell apart, as it can 1 and 1.0, or 0.0 and -0.0."""
    if value is None or isinstance(value, float | int | str):
        return type(value), repr(value)
    if isinstance(value, np.ndarray) and value.size <= _MOST_COMPARED and value.dtype != object:
        return value.dtype, value.shape, value.strides, value.tobytes()
    if isinstance(value, list | tuple) and len(value) <= _MOST_COMPARED:
        return type(value), tuple(map(_hashable, value))
    if isinstance(value, dict):
        return dict, _hashable(list(value.items()))
    return id(value)


def _contents(template: Template) -> list[Any]:
    results = [
        (method, name, refs.shape, refs.tobytes())
        for method, outcome in template.methods.items()
        for name, refs in outcome.items()
    ]
    failures = [(method, ref, repr(error)) for method, ref, error in template.failures]
    return [template.state, template.types, results, failures]
