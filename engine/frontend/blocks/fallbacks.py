"""What can still be learned about a block when tracing it fails."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...ir import arrays
from ...ir.graph import ONE, Refs
from ...ir.ops import Op
from ...model.block import Block
from ...model.context import Context, Shape
from ...tracing.branches import Outcome
from ...tracing.refusals import FAILURES
from ...tracing.state_types import FLOATS, StateType
from ...tracing.surroundings import Surroundings
from ...tracing.traceable import assemble
from ...tracing.traced import INT, Traced
from ...tracing.unknown import Unknown
from .attempt import Attempt
from .template import Failure, Template


def _irregular(shape: Shape) -> Any:
    """Numbers between 0 and 1 that make no matrix singular."""
    return (np.sqrt(np.arange(2, 2 + np.prod(shape, dtype=int)) * np.pi) % 1).reshape(shape)[()]


class Guessing(Attempt):
    """Finds what shapes it can, taking each scalar as a signal whose shape is not known yet."""

    def value(self, op: Op, name: str, shape: Shape) -> Any:
        return super().value(op, name, shape) if shape else Unknown(self.tracer)

    def trace(self, method: str) -> None:
        self.template.methods.setdefault(method, {})
        with contextlib.suppress(*FAILURES):
            super().trace(method)

    def fit(self, method: str, part: str, refs: Refs) -> None:
        pass


class Sampling(Attempt):
    """Finds the shapes and the feedthrough of a block that only runs on numbers."""

    live_input = ""
    is_mistraced = False
    """Whether tracing it is known to give a wrong graph, which then says nothing of feedthrough."""

    def run(self, grown: Mapping[str, Shape]) -> Template:
        traceable = self.block
        self.fields = self.instance.values(self.owner.model.settings)
        self.block, self.time = assemble(self.instance.kind, self.fields), 0.0
        self.is_tunable, self.purity = False, None
        # These calls are not the run's, so what they change is put back.
        surroundings = Surroundings(self.owner.stand_ins.is_users)
        surroundings.add(self.block)
        try:
            return self._sampled(grown, type(traceable))
        finally:
            surroundings.restore()

    def _sampled(self, grown: Mapping[str, Shape], traceable: type[Block]) -> Template:
        template = super().run(grown)
        outputs = dict(template.outputs)
        self.block = assemble(traceable, self.fields)
        for name, shape in self.shapes.items():
            if shape is not None:
                self.live_input = name
                reads = self.owner.leaf(Op.INPUT, shape, self.live_input).refs.reshape(-1)[0, ...]
                for port in self._fed_outputs(outputs):
                    outputs[port] = arrays.elementwise(
                        self.owner.graph, Op.ADD, outputs[port], reads
                    )
        # What is hidden from the graph may vary at any time.
        for port, refs in outputs.items():
            outputs[port] = self.tracer.refs(Traced(self.tracer, refs) + self.owner.time)
        template.methods["output"] = outputs
        template.failures.append(Failure("output", ONE, ValueError()))
        return template

    def _fed_outputs(self, outputs: Outcome) -> list[str]:
        if self.is_mistraced:
            return list(outputs)
        try:
            with self.owner.stand_ins.handlers.watched():
                self.trace("output")
        except FAILURES:
            return list(outputs)
        traced = self.template.outputs
        return [port for port in outputs if self.owner.graph.values(traced[port]) is None]

    def value(self, op: Op, name: str, shape: Shape) -> Any:
        if op is Op.OWN:
            initial = self.owner.graph.values(self.template.methods["initial_state"][name])
            return self.template.types[name].of(np.full(shape, initial))
        return super().value(op, name, shape) if name == self.live_input else _irregular(shape)

    def state_type(self, method: str, part: str, value: Any) -> StateType:
        # Among numbers, nothing would tell that an array of integers has cut a fraction off.
        found = super().state_type(method, part, value)
        return FLOATS if found.dtype == INT and np.ndim(value) else found

    def context(self, method: str) -> Context:
        settings = self.owner.model.settings
        return Context(step=float(settings.step), is_adaptive=settings.is_adaptive)
