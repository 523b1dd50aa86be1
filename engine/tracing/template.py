"""Traces one block, with placeholders for its inputs and its state."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..block import Trait, assemble, is_library, same
from ..calls import Call, Calls
from ..context import Context, Shape
from ..frontend.model import Instance, Model
from ..parameters import Reader, is_numeric
from . import arrays
from .branches import Outcome, explore
from .dispatch import dispatch
from .graph import ZERO, Node, Ref, Refs, run_of
from .loops import scan
from .standins import StandIns
from .traced import FAILURES, Traced, Tracer, Untraceable, is_boolean, is_live

SEED = "$seed"
MAX_ELEMENTS = 30_000_000
InputShapes = Mapping[str, Shape | None]


@dataclass
class Template:
    """A block's methods as graphs of the leaves `input`, `own`, `continuous` and `enabled`."""

    state: dict[str, Shape] = field(default_factory=dict)
    methods: dict[str, Outcome] = field(default_factory=dict)
    failures: list[tuple[str, Ref, BaseException]] = field(default_factory=list)
    """Each with the method that raises it, and its condition."""
    pinned: Collection[str] = ()
    """The fields that were traced as their values, though they depend on parameters."""

    @property
    def outputs(self) -> Outcome:
        return self.methods.get("output", {})


class BlockTracer:
    """Traces the blocks of one model into one graph."""

    def __init__(self, model: Model, calls: Calls, quiet: bool) -> None:
        self.model = model
        self.tracer = Tracer(dispatch)
        self.graph = self.tracer.graph
        self.stand_ins = StandIns(self.tracer, quiet)
        self.parameters: dict[str, Refs] = {}
        self.calls: list[Call] = []
        self._call_numbers: dict[object, int] = {}
        self._shape_of = calls.shape_of
        self._reader = Reader(model.definitions, self._parameter)
        self._seed = self._parameter(SEED, 0)
        self._tick = self.leaf("tick", ())
        self._tick_time = model.settings.time(self._tick)
        self._stage = self.leaf("stage", ())
        self.time = model.settings.time(self._tick + self._stage)
        self._enabled = int(self.graph.leaf("enabled", ()))

    def leaf(self, op: str, shape: Shape, data: Any = None) -> Traced:
        return Traced(self.tracer, self.graph.leaf(op, shape, data))

    def _parameter(self, name: str, value: Any) -> Any:
        if name in self.model.structural or not is_numeric(value):
            return value
        leaf = self.leaf("parameter", np.shape(value), name)
        self.parameters[name] = leaf.refs
        return leaf

    def tunable(self, instance: Instance) -> list[str]:
        return [key for key, names in instance.sources.items() if names - self.model.structural]

    def trace(
        self,
        instance: Instance,
        shapes: InputShapes,
        state: Mapping[str, Shape] | None = None,
        pinned: Collection[str] = (),
    ) -> Template:
        """Trace with as few fields pinned as compiling needs. `state` has shapes to start from."""

        def attempt(fields: Collection[str]) -> Template:
            return Tracing(self, instance, shapes, fields).run(state or {})

        try:
            return attempt(pinned)
        except FAILURES:
            if not (loose := [key for key in self.tunable(instance) if key not in pinned]):
                raise
        template = attempt([*pinned, *loose])
        for key in loose if len(loose) > 1 else ():
            with contextlib.suppress(*FAILURES):
                template = attempt([other for other in template.pinned if other != key])
        return template

    def fields(self, instance: Instance, pinned: Collection[str]) -> dict[str, Any]:
        values = instance.values(self.model.settings)
        live = {
            key: self._reader.read(instance.formulas[key], instance.scope)[0]
            for key in self.tunable(instance)
            if key not in pinned
        }
        return {key: self._shaped_like(live.get(key), value) for key, value in values.items()}

    def _shaped_like(self, live: Any, value: Any) -> Any:
        """The traced form of a field, in the containers that its validated value has."""
        if isinstance(value, Mapping):
            return {key: self._shaped_like(live and live[key], item) for key, item in value.items()}
        if not is_live(live):
            return self.stand_ins.of(value)
        if isinstance(value, list | tuple):
            return type(value)(map(self._shaped_like, live, value))
        refs = self.tracer.refs(live).copy()
        refs.flags.writeable = False
        return Traced(self.tracer, refs)

    def context(self, instance: Instance, method: str, shapes: InputShapes) -> Context:
        numbers, loops = itertools.count(), itertools.count()

        def only_if_sampled(what: str) -> None:
            if method != "update" and not (method == "output" and instance.held):
                raise ValueError(f"only a sampled block can {what}. Give it a sample_time")

        def call(function: Any, shape: Shape | None, *values: Any, when: Any = True) -> Any:
            only_if_sampled("call Python")
            inputs = [self.tracer.refs(value) for value in values]
            function, shapes = self.stand_ins.original(function), tuple(i.shape for i in inputs)
            made = Call.of(instance.name, method, next(numbers), function, shape, shapes)
            return self._call_node(made, inputs, int(self.tracer.refs(when)))

        def loop(*args: Any) -> Any:
            only_if_sampled("have a loop")
            return scan(self.tracer, (instance.name, next(loops)), *args)

        at_start = method == "initial_state"
        return Context(
            name=instance.name,
            method=method,
            step=float(self.model.settings.step),
            tick=0 if at_start else self._tick,
            stage=0.0 if at_start else self._stage,
            tick_time=0.0 if at_start else self._tick_time,
            clock=instance.clock,
            seed=self._seed,
            moving=lambda port: self.leaf("continuous", shapes[port] or (), port),
            in_loop=instance.in_loop,
            call=call,
            scan=loop,
        )

    def _call_node(self, call: Call, inputs: list[Refs], when: Ref) -> Traced:
        # A call that `output` and `update` both make is one node, and so runs once.
        number = self._call_numbers.setdefault((call.key, call.input_shapes), len(self.calls))
        self.calls[number : number + 1] = [call]
        shape = self._shape_of(call)
        flat = np.concatenate([refs.ravel() for refs in inputs] or [run_of(ZERO, 1)])
        wanted = self.graph.scalar("select", self._enabled, self.tracer.condition(), ZERO)
        wanted = self.graph.scalar("select", when, wanted, ZERO)
        args, size = (wanted, arrays.pack(self.graph, flat)), int(np.prod(shape))
        start = self.graph.add(Node("call", args, size, (1, flat.size), number))
        return Traced(self.tracer, run_of(start, size).reshape(shape))


class Tracing:
    """One attempt to trace a block."""

    def __init__(
        self, owner: BlockTracer, instance: Instance, shapes: InputShapes, pinned: Collection[str]
    ) -> None:
        self.owner = owner
        self.tracer = owner.tracer
        self.instance = instance
        self.shapes = shapes
        self.template = Template(pinned=pinned)
        self.tracer.strict_shapes = False
        self.tracer.drop_zero_products = instance.in_loop
        self.fields = owner.fields(instance, pinned)
        self.tracer.strict_shapes = Trait.STRICT_SHAPES in instance.kind.traits
        self.block = assemble(owner.stand_ins.block_type(instance.kind), self.fields)
        self.time: Any = owner.time
        self._flags: set[str] = set()
        """The parts of the state that have only ever been booleans."""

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
            flags = len(self._flags)
            self.trace(method)
            if len(self._flags) < flags:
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

    def value(self, op: str, name: str, shape: Shape) -> Any:
        """What the block gets for an input or a part of its state."""
        leaf = self.owner.leaf(op, shape, name)
        return leaf != 0 if op == "own" and name in self._flags else leaf

    def trace(self, method: str) -> None:
        self.tracer.failures = []
        changed: set[str] = set()
        with np.errstate(all="ignore"):
            outcome = explore(self.tracer, functools.partial(self._path, method, changed))
        self.template.methods[method] = {name: outcome[name] for name in outcome if name in changed}
        failures = [failure for failure in self.template.failures if failure[0] != method]
        found = [(method, *failure) for failure in self.tracer.failures if failure[0] != ZERO]
        self.template.failures = failures + found

    def _path(self, method: str, changed: set[str]) -> Outcome:
        if self.instance.sources:
            # A cached property may have branched on a parameter.
            self.block = assemble(type(self.block), self.fields)
        outcome = self._call(method, changed)
        if not self.tracer.path.script and self.must_be_pure(method):
            known = len(self.tracer.failures)
            if not same(self._call(method, changed), outcome):
                raise Untraceable(
                    f"two calls of {method} with the same arguments differ, and it is compiled "
                    "only once. Keep what changes in the state x, and draw with "
                    "self.context.normal()"
                )
            del self.tracer.failures[known:]
        return outcome

    def must_be_pure(self, method: str) -> bool:
        return method != "initial_state" and not is_library(self.instance.kind)

    def _call(self, method: str, changed: set[str]) -> Outcome:
        block, shapes = self.block, self.shapes.items()
        block.__dict__["context"] = self.context(method)
        unchanged: dict[str, Any] = {}
        if method == "initial_state":
            zeros = [None if shape is None else np.zeros(shape)[()] for _, shape in shapes]
            returned = self.instance.start(block, zeros)
        else:
            inputs = [None if s is None else self.value("input", port, s) for port, s in shapes]
            parts = self.template.state.items()
            state = {part: self.value("own", part, shape) for part, shape in parts}
            returned = self.instance.call(block, method, self.time, state, inputs)
            for part, shape in parts if method != "output" else ():
                if part not in returned:
                    unchanged[part] = self.value("own", part, shape) if method == "update" else 0.0
        changed.update(returned)
        if method == "initial_state":
            self._flags = {part for part, value in returned.items() if is_boolean(value)}
        elif method != "output":
            self._flags -= {part for part, value in returned.items() if not is_boolean(value)}
        return {name: self.tracer.refs(v).copy() for name, v in (unchanged | returned).items()}

    def context(self, method: str) -> Context:
        return self.owner.context(self.instance, method, self.shapes)
