"""Traces one block, with placeholders for its inputs and its state."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...ir import arrays
from ...ir.graph import ZERO, Node, Ref, Refs, run_of
from ...ir.ops import Op
from ...model.block import Block, Trait, defines, fields_of, is_library
from ...model.calls import Call, Calls, is_same_function
from ...model.context import Context, Shape
from ...model.parameters import SEED, ParameterKey, Reader, is_data, is_numeric
from ...tracing.branches import Outcome, explore
from ...tracing.control import TracedFlow
from ...tracing.dispatch import dispatch
from ...tracing.originals import reads_a_signal
from ...tracing.purity import Purity
from ...tracing.python import PythonNumber, is_python_number
from ...tracing.refusals import FAILURES, Untraceable
from ...tracing.standins import StandIns
from ...tracing.state_types import FLOATS, READINGS, Reading, StateType
from ...tracing.traceable import assemble, same
from ...tracing.traced import BOOL, FLOAT, INT, DType, Traced, Tracer, is_live
from ..model import Instance, Model

MAX_ELEMENTS = 30_000_000
InputShapes = Mapping[str, Shape | None]


@dataclass
class Template:
    """A block's methods as graphs of the leaves `input`, `own`, `continuous` and `enabled`."""

    state: dict[str, Shape] = field(default_factory=dict)
    types: dict[str, StateType] = field(default_factory=dict)
    decisions: dict[str, set[Ref]] = field(default_factory=dict)
    """By method: the conditions of its `if`s."""
    methods: dict[str, Outcome] = field(default_factory=dict)
    failures: list[tuple[str, Ref, BaseException]] = field(default_factory=list)
    """Each with the method that raises it, and its condition."""
    pinned: Collection[str] = ()
    """The fields that were traced as their values, though they depend on parameters."""
    breaks_ties: set[str] = field(default_factory=set)
    """The methods that make a choice which NumPy leaves open."""
    block: Block | None = None
    """The user's block as it was traced, with its caches filled. None if it is tunable."""

    @property
    def outputs(self) -> Outcome:
        return self.methods.get("output", {})


class BlockTracer:
    """Traces the blocks of one model into one graph.

    `earlier` are its blocks from an earlier compile. One with the same fields keeps their caches.
    """

    def __init__(
        self, model: Model, calls: Calls, quiet: bool, earlier: Mapping[str, Block] | None = None
    ) -> None:
        self.model = model
        self._earlier = earlier or {}
        self.tracer = Tracer(dispatch)
        self.graph = self.tracer.graph
        self.stand_ins = StandIns(self.tracer, quiet)
        self.parameters: dict[ParameterKey, Refs] = {}
        self.first_values: dict[ParameterKey, Any] = {}
        """Those of the parameters."""
        self.calls: list[Call] = []
        self._call_numbers: dict[object, list[int]] = {}
        self.shape_of = calls.shape_of
        self._reader = Reader(model.definitions, self._parameter)
        self._seed = self._parameter(SEED, model.settings.seed)
        self._tick = PythonNumber(self.tracer, self.graph.leaf(Op.TICK, ()), INT)
        self._tick_time = model.settings.time(self._tick)
        self._stage = PythonNumber(self.tracer, self.graph.leaf(Op.STAGE, ()))
        self.time = self.tracer.floats(model.settings.time(self._tick + self._stage))
        self._enabled = int(self.graph.leaf(Op.ENABLED, ()))

    def leaf(self, op: Op, shape: Shape, data: Any = None, dtype: DType = FLOAT) -> Traced:
        return Traced(self.tracer, self.graph.leaf(op, shape, data), dtype)

    def _parameter(self, name: ParameterKey, value: Any) -> Any:
        if name in self.model.structural or not is_numeric(value):
            return value
        leaf = self.leaf(Op.PARAMETER, np.shape(value), name)
        self.parameters[name], self.first_values[name] = leaf.refs, value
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
            return self._trace_in_some_type(instance, shapes, state or {}, fields)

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

    def _trace_in_some_type(
        self,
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
            tracing = Tracing(self, instance, shapes, pinned, reading)
            try:
                return tracing.run(state)
            except FAILURES as error:
                failed = tracing.template.types.values()
                # These only say that the next reading is wrong too.
                if not (errors and isinstance(error, TypeError | IndexError)):
                    errors.append(error)
        raise errors[-1]

    def fields(self, instance: Instance, pinned: Collection[str]) -> dict[str, Any]:
        values = instance.values(self.model.settings)
        live = {
            key: self._reader.read(instance.formulas[key], instance.scope)[0]
            for key in self.tunable(instance)
            if key not in pinned
        }
        fields = fields_of(instance.kind)
        return {
            key: self._shaped_like(live.get(key), value) if fields[key].is_traced else value
            for key, value in values.items()
        }

    def caches(self, instance: Instance) -> dict[str, Any]:
        """What the block's cached properties gave before. They need not be repeatable."""
        if instance.name not in self._earlier:
            return {}
        before, values = vars(self._earlier[instance.name]), instance.values(self.model.settings)
        for name, value in values.items():
            if value is not before.get(name) and not (
                is_data(value) and same(value, before.get(name))
            ):
                return {}
        cached = before.keys() - values.keys() - {"context"}
        return {name: self.stand_ins.of(before[name]) for name in cached}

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
        return (PythonNumber if is_python_number(value) else Traced)(self.tracer, refs)

    def context(self, instance: Instance, method: str, shapes: InputShapes) -> Context:
        numbers = itertools.count()

        def call(function: Any, shape: Shape | None, *values: Any, when: Any = True) -> Any:
            if method != "update" and not (method == "output" and instance.held):
                raise ValueError("only a sampled block can call Python. Give it a sample_time")
            inputs = [self.tracer.refs(value) for value in values]
            function, shapes = self.stand_ins.original(function), tuple(i.shape for i in inputs)
            if reads_a_signal(function):
                raise Untraceable(
                    "the function of a call cannot reach a signal. Pass it as a value"
                )
            made = Call.of(instance.name, method, next(numbers), function, shape, shapes)
            return self._call_node(made, inputs, int(self.tracer.refs(when)))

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
            moving=lambda port: self.leaf(Op.CONTINUOUS, shapes[port] or (), port),
            in_loop=instance.in_loop,
            call=call,
            flow=TracedFlow(self.tracer),
        )

    def _number(self, call: Call) -> int:
        def is_new(value: Any) -> bool:
            return not self.stand_ins.is_from_outside(value)

        numbers = self._call_numbers.setdefault((call.key, call.input_shapes), [])
        for number in numbers:
            if is_same_function(self.calls[number].function, call.function, is_new):
                return number
        numbers.append(len(self.calls))
        return numbers[-1]

    def _call_node(self, call: Call, inputs: list[Refs], when: Ref) -> Traced:
        # A call that `output` and `update` both make is one node, and so runs once.
        number = self._number(call)
        self.calls[number : number + 1] = [call]
        shape = self.shape_of(call)
        flat = np.concatenate([refs.ravel() for refs in inputs] or [run_of(ZERO, 1)])
        wanted = self.graph.scalar(Op.SELECT, self._enabled, self.tracer.reached(), ZERO)
        wanted = self.graph.scalar(Op.SELECT, when, wanted, ZERO)
        args, size = (wanted, arrays.pack(self.graph, flat)), int(np.prod(shape))
        start = self.graph.add(Node(Op.PYTHON, args, size, (1, flat.size), number))
        return Traced(self.tracer, run_of(start, size).reshape(shape))


def has_users_code(instance: Instance) -> bool:
    values, fields = vars(instance.block), fields_of(type(instance.block)).values()
    return not is_library(instance.kind) or any(
        callable(values[each.name]) and each.is_traced for each in fields
    )


class Tracing:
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
        failures = [failure for failure in self.template.failures if failure[0] != method]
        found = [(method, *failure) for failure in self.tracer.failures if failure[0] != ZERO]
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
            for part, shape in parts if method != "output" else ():
                if part not in returned:
                    unchanged[part] = self.value(Op.OWN, part, shape) if method == "update" else 0.0
        changed.update(returned)
        self.template.decisions[method].update(self.tracer.path.taken)
        outcome = {name: self.tracer.refs(v).copy() for name, v in (unchanged | returned).items()}
        for part, value in returned.items() if method != "output" else ():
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
