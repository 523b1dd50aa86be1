"""What the blocks of one model share while they are traced: a graph, the time and the parameters.

It gives each block its fields and its context as traced values.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ...ir import arrays
from ...ir.graph import ZERO, Node, Ref, Refs, run_of
from ...ir.ops import Op
from ...model.block import Block, fields_of, is_library
from ...model.calls import Call, Calls, is_same_function
from ...model.context import Context, Shape
from ...model.parameters import SEED, ParameterKey, Reader, is_data, is_numeric
from ...tracing.control import TracedFlow
from ...tracing.dispatch import dispatch
from ...tracing.originals import reads_a_signal
from ...tracing.python import PythonNumber, is_python_number
from ...tracing.refusals import Untraceable
from ...tracing.standins import StandIns
from ...tracing.traceable import same
from ...tracing.traced import FLOAT, INT, DType, Traced, Tracer, is_live
from ..model import Instance, Model
from .template import InputShapes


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

    def leaf(self, op: Op, shape: Shape, name: Any = None, dtype: DType = FLOAT) -> Traced:
        return Traced(self.tracer, self.graph.leaf(op, shape, name), dtype)

    def _parameter(self, name: ParameterKey, value: Any) -> Any:
        if name in self.model.structural or not is_numeric(value):
            return value
        leaf = self.leaf(Op.PARAMETER, np.shape(value), name)
        self.parameters[name], self.first_values[name] = leaf.refs, value
        return leaf

    def tunable(self, instance: Instance) -> list[str]:
        return [key for key, names in instance.sources.items() if names - self.model.structural]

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
            is_adaptive=self.model.settings.is_adaptive,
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
