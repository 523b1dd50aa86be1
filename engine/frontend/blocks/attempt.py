"""Traces the methods of one block into a Template, with placeholders for its inputs and state."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ...ir.graph import ZERO, Refs
from ...ir.ops import Op
from ...model.block import Trait, defines
from ...model.context import Context, Shape
from ...tracing.branches import Outcome, explore
from ...tracing.control import TracedFlow
from ...tracing.purity import Purity
from ...tracing.refusals import FAILURES
from ...tracing.state_types import FLOATS, READINGS, Reading, StateType
from ...tracing.traceable import assemble
from ...tracing.traced import BOOL, FLOAT, is_live
from ..model import Instance
from .template import Failure, InputShapes, Template
from .tracer import BlockTracer, has_users_code

MAX_ELEMENTS = 30_000_000


def trace_block(
    tracer: BlockTracer,
    instance: Instance,
    shapes: InputShapes,
    state: Mapping[str, Shape] | None = None,
    pinned: Collection[str] = (),
) -> Template:
    """Trace with as few fields pinned as compiling needs. `state` has shapes to start from."""

    def attempt(fields: Collection[str]) -> Template:
        return _trace_in_some_type(tracer, instance, shapes, state or {}, fields)

    try:
        return attempt(pinned)
    except FAILURES:
        if not (loose := [key for key in tracer.tunable(instance) if key not in pinned]):
            raise
    template = attempt([*pinned, *loose])
    if len(loose) == 1:
        return template
    for key in loose:
        with contextlib.suppress(*FAILURES):
            template = attempt([other for other in template.pinned if other != key])
    return template


def _trace_in_some_type(
    tracer: BlockTracer,
    instance: Instance,
    shapes: InputShapes,
    state: Mapping[str, Shape],
    pinned: Collection[str],
) -> Template:
    """The 0 or False that a state starts from may be meant as NumPy's, or as a float."""
    errors: list[BaseException] = []
    failed: Collection[StateType] = ()
    for reading in READINGS:
        if errors and all(reading(each) == each for each in failed):
            continue
        attempt = Attempt(tracer, instance, shapes, pinned, reading)
        try:
            return attempt.run(state)
        except FAILURES as error:
            failed = attempt.template.types.values()
            # These only say that the next reading is wrong too.
            if not (errors and isinstance(error, TypeError | IndexError)):
                errors.append(error)
    raise errors[-1]


class Attempt:
    """One attempt to trace a block."""

    def __init__(
        self,
        owner: BlockTracer,
        instance: Instance,
        shapes: InputShapes,
        pinned: Collection[str],
        reading: Reading = READINGS[0],
    ) -> None:
        self.owner = owner
        self.tracer = owner.tracer
        self.instance = instance
        self.shapes = shapes
        # With no `update`, nothing keeps a state in whole numbers.
        self.reading = READINGS[-1] if instance.methods == ("derivative",) else reading
        self.tracer.strict_shapes = self.tracer.guarded = False
        self.tracer.drop_zero_products = instance.in_loop
        self.fields = owner.fields(instance, pinned)
        self.tracer.strict_shapes = Trait.STRICT_SHAPES in instance.kind.traits
        self.block = assemble(owner.stand_ins.block_type(instance.kind), self.fields)
        self.time: Any = owner.time
        self.is_tunable = bool(instance.sources) and is_live(self.fields)
        self.template = Template(pinned=pinned)
        self.purity: Purity | None = None
        if has_users_code(instance):
            if not self.is_tunable:
                vars(self.block).update(owner.caches(instance))
                self.template.block = self.block
            self.purity = Purity(owner.stand_ins, self.block)
        self._types: dict[str, StateType] = {}
        """Those of the state's parts, with what the method being traced has returned so far."""

    def run(self, grown: Mapping[str, Shape]) -> Template:
        template = self.template
        self.trace("initial_state")
        declared = {part: refs.shape for part, refs in template.methods["initial_state"].items()}
        template.state = {part: shape or grown.get(part, ()) for part, shape in declared.items()}
        if any(np.prod(shape) > MAX_ELEMENTS for shape in declared.values() if shape):
            raise ValueError(f"its state has over {MAX_ELEMENTS:,} elements. Make it smaller")
        while self._dynamics_grow_state():
            pass
        self.trace("output")
        for method in ("initial_state", *self.instance.methods):
            for part, refs in template.methods.get(method, {}).items():
                self.fit(method, part, refs)
        return template

    def _dynamics_grow_state(self) -> bool:
        state = self.template.state
        for method in self.instance.methods:
            types = self.template.types
            self.trace(method)
            if self.template.types != types:
                return True
            for part, refs in self.template.methods.get(method, {}).items():
                if refs.shape and not state[part]:
                    state[part] = refs.shape
                    return True
        return False

    def fit(self, method: str, part: str, refs: Refs) -> None:
        shape = self.template.state[part]
        if refs.shape == shape:
            return
        spreads = method == "initial_state" or self.tracer.strict_shapes or shape == (1,)
        if refs.shape or not spreads:
            raise ValueError(
                f"its state{part and f' {part!r}'} has the shape {shape}, but {method} returns "
                f"{refs.shape}. Make the initial state and the inputs match"
            )
        self.template.methods[method][part] = np.full(shape, refs)

    def value(self, op: Op, name: str, shape: Shape) -> Any:
        """What the block gets for an input or a part of its state."""
        dtype, is_python = self.template.types[name] if op is Op.OWN else FLOATS
        leaf = self.owner.leaf(op, shape, name, FLOAT if dtype == BOOL else dtype)
        value = leaf != 0 if dtype == BOOL else leaf
        return value.item() if is_python and not shape else value

    def trace(self, method: str) -> None:
        self.tracer.failures, self.tracer.breaks_ties = [], False
        self.template.decisions[method] = set()
        changed: set[str] = set()
        with np.errstate(all="ignore"):
            outcome = explore(self.tracer, functools.partial(self._path, method, changed))
        self.template.methods[method] = {name: outcome[name] for name in outcome if name in changed}
        self.template.types = dict(self._types)
        failures = [failure for failure in self.template.failures if failure.method != method]
        found = [Failure(method, ref, error) for ref, error in self.tracer.failures if ref != ZERO]
        self.template.failures = failures + found
        if self.tracer.breaks_ties:
            self.template.breaks_ties.add(method)

    def _path(self, method: str, changed: set[str]) -> Outcome:
        if self.is_tunable:
            # A cached property may have branched on a parameter.
            self.block = assemble(type(self.block), self.fields)
            self.purity = self.purity and Purity(self.owner.stand_ins, self.block)
        if not self.purity or not defines(self.instance.kind, method):
            return self._call(method, changed)
        return self.purity.checked(method, functools.partial(self._call, method, changed))

    def _call(self, method: str, changed: set[str]) -> Outcome:
        block, shapes = self.block, self.shapes.items()
        block.__dict__["context"] = self.context(method)
        unchanged: dict[str, Any] = {}
        if method == "initial_state":
            zeros = [None if shape is None else np.zeros(shape)[()] for _, shape in shapes]
            returned = self.instance.start(block, zeros)
        else:
            inputs = [None if s is None else self.value(Op.INPUT, port, s) for port, s in shapes]
            parts = self.template.state.items()
            state = {part: self.value(Op.OWN, part, shape) for part, shape in parts}
            returned = self.instance.call(block, method, self.time, state, inputs)
            left_out = {part: shape for part, shape in parts if part not in returned}
            if method in ("update", "jump"):
                unchanged = {part: self.value(Op.OWN, part, s) for part, s in left_out.items()}
            elif method == "derivative":
                unchanged = dict.fromkeys(left_out, 0.0)
        changed.update(returned)
        self.template.decisions[method].update(self.tracer.path.taken)
        outcome = {name: self.tracer.refs(v).copy() for name, v in (unchanged | returned).items()}
        if method != "output":
            for part, value in returned.items():
                self._types[part] = self.state_type(method, part, value)
        return outcome

    def state_type(self, method: str, part: str, value: Any) -> StateType:
        """That of a part of the state, now that a method has returned `value` for it."""
        wider = self._types.get(part, StateType()).holding(value)
        return FLOATS if method == "derivative" else self.reading(wider)

    def context(self, method: str) -> Context:
        context = self.owner.context(self.instance, method, self.shapes)
        if self.purity:
            context.flow = TracedFlow(self.tracer, self.purity.pure_body)
        return context
